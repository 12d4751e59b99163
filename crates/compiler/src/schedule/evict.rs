//! Keeps the temporaries that are live at one time within a budget, by evicting some between their uses.
//!
//! It goes through each list as the device would. When a command finds no room, the array goes that costs least to have
//! back, for the bytes that it frees and the time until its next use. It comes back either by its launch running again,
//! after those of its inputs that are gone too, or from host memory. Both give the same bits.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::scopes::{Footprints, Scopes};
use crate::command::{ArrayId, Arrays, Command, Tier, Transfer};

/// What the link to the host carries in a nanosecond, which is about PCIe 4's.
const LINK_RATE: f64 = 25.0;
/// The most launches that bring back one array, and the most for each command of a list in all.
const MAX_CHAIN: usize = 256;
const MAX_GROWTH: usize = 8;
/// The most arrays whose costs are compared for one eviction.
const MAX_RIVALS: usize = 48;
/// An array that frees less than this part of the budget stays.
const MIN_SHARE: u64 = 8192;

/// What may be done to bring an array back.
#[derive(Clone, Copy, PartialEq)]
pub enum Means {
    Recomputing,
    /// Only where that is faster than a trip to the host.
    CheapRecomputing,
    /// The same, and that trip elsewhere.
    Spilling,
}

/// The result may still exceed the budget.
pub fn evict(commands: &[Command], scopes: &Scopes, budget: u64, means: Means) -> Vec<Command> {
    Walk::new(commands, scopes, budget, means).run()
}

/// An array whose whole life is within the list.
struct Local {
    /// The positions of the commands that touch it.
    uses: Vec<usize>,
    /// The array that holds it now.
    name: ArrayId,
    is_resident: bool,
    /// A copy in host memory.
    backup: Option<ArrayId>,
    /// How many commands that are about to run need it.
    locks: u32,
}

struct Walk<'a> {
    commands: &'a [Command],
    footprints: Footprints,
    scopes: &'a Scopes<'a>,
    arrays: &'a Arrays,
    budget: u64,
    means: Means,
    locals: FxHashMap<ArrayId, Local>,
    /// The positions of the commands that write each array.
    writes: FxHashMap<ArrayId, Vec<usize>>,
    /// The resident locals that are worth evicting.
    candidates: BTreeSet<ArrayId>,
    used: u64,
    position: usize,
    written: Vec<Command>,
}

impl<'a> Walk<'a> {
    fn new(commands: &'a [Command], scopes: &'a Scopes<'a>, budget: u64, means: Means) -> Self {
        let footprints = scopes.footprints(commands);
        let own = scopes.locals(commands);
        let mut locals = FxHashMap::<ArrayId, Local>::default();
        let mut writes = FxHashMap::<ArrayId, Vec<usize>>::default();
        for (position, footprint) in footprints.iter().enumerate() {
            for &(id, is_written) in footprint {
                writes.entry(id).or_default().extend(is_written.then_some(position));
                if own.contains(&id) {
                    let new = || Local { uses: Vec::new(), name: id, is_resident: false, backup: None, locks: 0 };
                    locals.entry(id).or_insert_with(new).uses.push(position);
                }
            }
        }
        let arrays = scopes.arrays;
        let candidates = BTreeSet::new();
        let written = Vec::new();
        Self {
            commands,
            footprints,
            scopes,
            arrays,
            budget,
            means,
            locals,
            writes,
            candidates,
            used: 0,
            position: 0,
            written,
        }
    }

    fn run(mut self) -> Vec<Command> {
        for (position, command) in self.commands.iter().enumerate() {
            self.position = position;
            let touched = self.locals_of(position);
            let (new, old): (Vec<_>, Vec<_>) = touched.iter().partition(|(id, _)| self.locals[id].uses[0] == position);
            self.lock(&old);
            // An array that is written over another takes no more room.
            let is_last = |id: &ArrayId| self.locals[id].uses.last() == Some(&position);
            let freed = old.iter().filter(|(id, _)| is_last(id)).map(|&(id, _)| self.scopes.class(id));
            let freed: FxHashSet<_> = freed.collect();
            let added = new.iter().filter(|&&(id, _)| !freed.contains(&self.scopes.class(id)));
            let added: u64 = added.map(|&(id, _)| self.scopes.bytes(id)).sum();
            let inside = command.nested().into_iter().map(|inner| self.scopes.peak(inner)).max().unwrap_or(0);
            self.make_room(added + inside);

            let mut command = command.clone();
            for inner in command.nested_mut() {
                *inner = evict(inner, self.scopes, self.budget.saturating_sub(self.used + added), self.means);
            }
            for &(id, _) in &new {
                self.admit(id, id);
            }
            self.write(command, &FxHashMap::default());
            self.unlock(&old, position + 1);
            for &(id, is_written) in &touched {
                self.local(id).backup.take_if(|_| is_written);
                self.drop_if_dead(id, position + 1);
            }
        }
        self.written
    }

    fn locals_of(&self, position: usize) -> Vec<(ArrayId, bool)> {
        self.footprints[position].iter().copied().filter(|(id, _)| self.locals.contains_key(id)).collect()
    }

    fn local(&mut self, id: ArrayId) -> &mut Local {
        self.locals.get_mut(&id).expect("the array is local")
    }

    fn next_use(&self, id: ArrayId, from: usize) -> Option<usize> {
        let uses = &self.locals[&id].uses;
        uses.get(uses.partition_point(|&position| position < from)).copied()
    }

    fn write(&mut self, mut command: Command, others: &FxHashMap<ArrayId, ArrayId>) {
        let name = |id| others.get(&id).copied().or(self.locals.get(&id).map(|local| local.name)).unwrap_or(id);
        command.rename(&mut { name });
        self.written.push(command);
    }

    fn admit(&mut self, id: ArrayId, name: ArrayId) {
        let local = self.local(id);
        local.name = name;
        local.is_resident = true;
        let bytes = self.scopes.bytes(name);
        self.used += bytes;
        if bytes > self.budget / MIN_SHARE {
            self.candidates.insert(id);
        }
    }

    fn dismiss(&mut self, id: ArrayId) {
        self.local(id).is_resident = false;
        self.used -= self.scopes.bytes(self.locals[&id].name);
        self.candidates.remove(&id);
    }

    fn drop_if_dead(&mut self, id: ArrayId, from: usize) {
        let local = &self.locals[&id];
        if local.is_resident && local.locks == 0 && self.next_use(id, from).is_none() {
            self.dismiss(id);
        }
    }

    /// Brings arrays back, and keeps them.
    fn lock(&mut self, arrays: &[(ArrayId, bool)]) {
        for &(id, _) in arrays {
            self.local(id).locks += 1;
        }
        for &(id, _) in arrays {
            if !self.locals[&id].is_resident {
                self.bring_back(id);
            }
        }
    }

    fn unlock(&mut self, arrays: &[(ArrayId, bool)], from: usize) {
        for &(id, _) in arrays {
            self.local(id).locks -= 1;
            self.drop_if_dead(id, from);
        }
    }

    fn bring_back(&mut self, id: ArrayId) {
        if let Some(backup) = self.locals[&id].backup {
            self.make_room(self.arrays.bytes(id));
            let name = self.arrays.twin(id);
            self.written.push(Transfer::whole(backup, name).into());
            return self.admit(id, name);
        }
        let recipe = self.writes[&id][0];
        let (outputs, inputs): (Vec<_>, Vec<_>) = self.locals_of(recipe).into_iter().partition(|access| access.1);
        self.lock(&inputs);
        self.make_room(outputs.iter().map(|&(output, _)| self.arrays.temporary_bytes(output)).sum());
        let names: FxHashMap<_, _> = outputs.iter().map(|&(output, _)| (output, self.arrays.twin(output))).collect();
        self.write(self.commands[recipe].clone(), &names);
        for &(output, _) in &outputs {
            if !self.locals[&output].is_resident {
                self.admit(output, names[&output]);
                self.drop_if_dead(output, self.position);
            }
        }
        self.unlock(&inputs, self.position);
    }

    fn make_room(&mut self, bytes: u64) {
        let is_full = |walk: &Self| walk.used.saturating_add(bytes) > walk.budget;
        if !is_full(self) || self.written.len() > MAX_GROWTH * self.commands.len() + MAX_CHAIN {
            return;
        }
        let benefit = |&id: &ArrayId| {
            let needed = self.next_use(id, self.position).filter(|_| self.locals[&id].locks == 0)?;
            Some((u128::from(self.arrays.bytes(id)) * (needed - self.position + 1) as u128, id, needed))
        };
        let mut rivals = Vec::from_iter(self.candidates.iter().filter_map(benefit));
        rivals.sort_by_key(|&(benefit, ..)| Reverse(benefit));
        while is_full(self) {
            let priced = rivals.iter().enumerate().filter_map(|(number, &(benefit, id, needed))| {
                let (time, is_spilled) = self.price(id, needed)?;
                Some((time / benefit as f64, number, is_spilled))
            });
            let Some((_, number, is_spilled)) = priced.take(MAX_RIVALS).min_by(|a, b| a.0.total_cmp(&b.0)) else {
                return;
            };
            let (_, id, _) = rivals.remove(number);
            if is_spilled {
                let backup = self.arrays.twin_in(Tier::Spill, id);
                self.written.push(Transfer::whole(self.locals[&id].name, backup).into());
                self.local(id).backup = Some(backup);
            }
            self.dismiss(id);
        }
    }

    fn transfer_time(&self, id: ArrayId) -> f64 {
        self.arrays.bytes(id) as f64 / LINK_RATE
    }

    /// The time that it takes to have an array back at a position, and whether it must be copied to the host for that.
    fn price(&self, id: ArrayId, needed: usize) -> Option<(f64, bool)> {
        if self.locals[&id].backup.is_some() {
            return Some((self.transfer_time(id), false));
        }
        let trip = 2.0 * self.transfer_time(id);
        let recomputing =
            self.recomputing_time(id, needed).filter(|&time| self.means == Means::Recomputing || time <= trip);
        recomputing.map(|time| (time, false)).or((self.means == Means::Spilling).then_some((trip, true)))
    }

    /// `None` if the array, or an input that will be gone by then, cannot be computed again at that position.
    fn recomputing_time(&self, id: ArrayId, needed: usize) -> Option<f64> {
        let mut time = 0.0;
        let mut recipes = FxHashSet::default();
        let mut open = vec![id];
        while let Some(id) = open.pop() {
            let &[recipe] = &self.writes[&id][..] else { return None };
            let Command::Launch(launch) = &self.commands[recipe] else { return None };
            if !recipes.insert(recipe) {
                continue;
            }
            time += launch.time;
            for &(other, is_written) in &self.footprints[recipe] {
                let writes = &self.writes[&other];
                let is_sound = match is_written {
                    true => writes.len() == 1 && self.locals.contains_key(&other),
                    false => {
                        writes.get(writes.partition_point(|&write| write < recipe)).is_none_or(|&next| next >= needed)
                    }
                };
                if !is_sound || recipes.len() > MAX_CHAIN {
                    return None;
                }
                match self.locals.get(&other).filter(|_| !is_written) {
                    Some(Local { is_resident: true, .. }) if self.next_use(other, needed).is_some() => {}
                    Some(Local { backup: Some(_), .. }) => time += self.transfer_time(other),
                    Some(_) => open.push(other),
                    None => {}
                }
            }
        }
        Some(time)
    }
}
