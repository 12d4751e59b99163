//! Which list of commands each temporary lives in, and how much memory a list needs for its own.

use executable::Base;
use rustc_hash::{FxHashMap, FxHashSet};

use super::assign::Places;
use crate::command::{ArrayId, Arrays, Command, Tier};

/// For each command of a list, [its footprint](Command::footprint) without the arrays that live inside it.
pub type Footprints = Vec<Vec<(ArrayId, bool)>>;

pub struct Scopes<'a> {
    pub arrays: &'a Arrays,
    /// How the arrays would share memory as the commands stand.
    places: &'a Places,
    /// How often the whole program touches each array.
    touches: FxHashMap<ArrayId, usize>,
}

fn touches(commands: &[Command]) -> FxHashMap<ArrayId, usize> {
    let mut counts = FxHashMap::default();
    for command in commands {
        command.walk(&mut |inner| {
            for (id, _) in inner.accesses() {
                *counts.entry(id).or_default() += 1;
            }
        });
    }
    counts
}

impl<'a> Scopes<'a> {
    pub fn new(program: &[Command], arrays: &'a Arrays, places: &'a Places) -> Self {
        Self { arrays, places, touches: touches(program) }
    }

    pub fn class(&self, id: ArrayId) -> ArrayId {
        self.places.classes.get(id).copied().unwrap_or(id)
    }

    /// What an array takes of the device's temporaries.
    pub fn bytes(&self, id: ArrayId) -> u64 {
        let is_result = self.places.slices.get(id).is_some_and(|slice| matches!(slice.base, Base::Result(_)));
        if is_result { 0 } else { self.arrays.temporary_bytes(id) }
    }

    /// The device's temporaries that nothing outside a list touches.
    pub fn locals(&self, commands: &[Command]) -> FxHashSet<ArrayId> {
        let is_local = |(id, count): &(ArrayId, usize)| {
            self.touches.get(id) == Some(count) && self.arrays.temporary_bytes(*id) > 0
        };
        touches(commands).into_iter().filter(is_local).map(|(id, _)| id).collect()
    }

    pub fn footprints(&self, commands: &[Command]) -> Footprints {
        let footprint = |command: &Command| {
            let inside: FxHashSet<_> = command.nested().into_iter().flat_map(|inner| self.locals(inner)).collect();
            Vec::from_iter(command.footprint().into_iter().filter(|(id, _)| !inside.contains(id)))
        };
        commands.iter().map(footprint).collect()
    }

    /// For each command of a list, the classes of the list's locals that it touches.
    fn classes(&self, commands: &[Command]) -> Vec<Vec<ArrayId>> {
        let locals = self.locals(commands);
        let classes = |footprint: Vec<(ArrayId, bool)>| {
            let own = footprint.into_iter().filter(|(id, _)| locals.contains(id));
            let mut classes = Vec::from_iter(own.map(|(id, _)| self.class(id)));
            classes.sort_unstable();
            classes.dedup();
            classes
        };
        self.footprints(commands).into_iter().map(classes).collect()
    }

    /// The most bytes of a list's locals that are live at one time.
    pub fn peak(&self, commands: &[Command]) -> u64 {
        let classes = self.classes(commands);
        let mut remaining = FxHashMap::<ArrayId, usize>::default();
        for &class in classes.iter().flatten() {
            *remaining.entry(class).or_default() += 1;
        }
        let mut begun = FxHashSet::default();
        let mut live = 0;
        let mut peak = 0;
        for (command, classes) in commands.iter().zip(classes) {
            live += classes.iter().filter(|&&class| begun.insert(class)).map(|&class| self.bytes(class)).sum::<u64>();
            peak = command.nested().into_iter().map(|inner| live + self.peak(inner)).fold(peak.max(live), u64::max);
            for class in classes {
                let count = remaining.entry(class).or_default();
                *count -= 1;
                live -= if *count == 0 { self.bytes(class) } else { 0 };
            }
        }
        peak
    }

    /// The commands with those arrays in host memory for good that a command, or a loop, has no room to work on in the
    /// device's. The largest go first, and none of `atomics` goes.
    pub fn banish(&self, mut commands: Vec<Command>, budget: u64, atomics: &[ArrayId]) -> Vec<Command> {
        let staying = atomics.iter().map(|&id| self.class(id)).collect();
        let mut banished = FxHashSet::default();
        self.choose_banished(&commands, budget, &staying, &mut banished);
        let mut names = FxHashMap::default();
        for command in &mut commands {
            command.rename(&mut |id| match banished.contains(&self.class(id)) {
                true => *names.entry(id).or_insert_with(|| self.arrays.twin_in(Tier::Spill, id)),
                false => id,
            });
        }
        commands
    }

    fn choose_banished(
        &self,
        list: &[Command],
        budget: u64,
        staying: &FxHashSet<ArrayId>,
        banished: &mut FxHashSet<ArrayId>,
    ) {
        for (command, mut classes) in list.iter().zip(self.classes(list)) {
            // What a loop's body computes is used more often than what the loop keeps.
            let inside = command.nested().into_iter().map(|inner| self.peak(inner)).max().unwrap_or(0);
            let room = budget - inside.min(budget / 2);
            classes.retain(|class| !banished.contains(class));
            classes.sort_by_key(|&class| self.bytes(class));
            let mut used: u64 = classes.iter().map(|&class| self.bytes(class)).sum();
            for &class in classes.iter().rev().filter(|&&class| !staying.contains(&class) && self.bytes(class) > 0) {
                if used > room {
                    used -= self.bytes(class);
                    banished.insert(class);
                }
            }
            for inner in command.nested() {
                self.choose_banished(inner, budget.saturating_sub(used), staying, banished);
            }
        }
    }
}
