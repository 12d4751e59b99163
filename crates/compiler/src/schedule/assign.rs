//! Gives every array a place: the same one as another where that saves a copy, and otherwise an offset that is free for
//! as long as the array lives, in its memory's one allocation of temporaries or in a result that is yet to be written.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use cranelift_entity::{PrimaryMap, SecondaryMap};
use executable::{Base, Slice};
use kernel::Space;
use rustc_hash::FxHashSet;

use super::liveness::Liveness;
use super::pack::{Block, Shelter, pack};
use crate::command::{ArrayId, Call, Command, LINE_BYTES, Launch, Storage, Tier};
use crate::error::Error;

/// Smaller arrays are not worth a kernel that has to allow for an output on top of its input.
const MIN_BYTES_OVERWRITTEN: u64 = 1 << 18;

pub struct Places {
    pub slices: PrimaryMap<ArrayId, Slice>,
    /// Arrays that share their memory have the same.
    pub classes: PrimaryMap<ArrayId, ArrayId>,
    pub temporary_bytes: u64,
    pub host_bytes: u64,
    pub spill_bytes: u64,
    /// The classes in the device's temporaries, each with its steps.
    pub lives: Vec<(ArrayId, RangeInclusive<usize>)>,
}

/// Arrays that share their memory. It is known by one of them.
#[derive(Clone, Default)]
struct Class {
    members: Vec<ArrayId>,
    /// By its first moment, the end of each range and the member that it is of.
    ranges: BTreeMap<usize, (usize, ArrayId)>,
    place: Option<Slice>,
}

struct Classes<'a> {
    storage: &'a PrimaryMap<ArrayId, Storage>,
    steps: &'a [&'a Command],
    class_of: PrimaryMap<ArrayId, ArrayId>,
    classes: SecondaryMap<ArrayId, Class>,
}

/// If it `shelters`, temporaries may lie in the memory of results.
pub fn assign(storage: &PrimaryMap<ArrayId, Storage>, liveness: Liveness, shelters: bool) -> Result<Places, Error> {
    let mut all =
        Classes { storage, steps: &liveness.steps, class_of: storage.keys().collect(), classes: SecondaryMap::new() };
    for (id, array) in storage {
        let ranges = liveness.ranges[id].iter().map(|range| (range.start, (range.end, id))).collect();
        all.classes[id] = Class { members: vec![id], ranges, place: array.place };
    }
    // The last copies are those at the ends of loops and of the program, which matter most. Those that leave a loop run
    // only once, and must not keep others from sharing.
    let exits = liveness.steps.iter().flat_map(|command| match command {
        Command::Case { branches, is_exit: true, .. } => &branches[0][..],
        _ => &[],
    });
    let exits = Vec::from_iter(exits);
    let is_exit: FxHashSet<_> = exits.iter().map(|&copy| std::ptr::from_ref(copy)).collect();
    let others = liveness.steps.iter().rev().filter(|&&command| !is_exit.contains(&std::ptr::from_ref(command)));
    for command in others.chain(&exits) {
        if let Command::Copy { from, to } = **command {
            all.try_join(from, to);
        }
    }
    for command in liveness.steps.iter().rev().filter(|command| matches!(command, Command::Launch(_))) {
        let mut accesses = command.accesses();
        accesses.retain(|&(id, _)| storage[id].bytes >= MIN_BYTES_OVERWRITTEN);
        for &(output, _) in accesses.iter().filter(|access| access.1) {
            let inputs = accesses.iter().filter(|access| !access.1 && storage[access.0].bytes == storage[output].bytes);
            inputs.take(8).any(|&(input, _)| all.try_join(input, output));
        }
    }
    let lives = all.lives(Tier::Device);
    let temporary_bytes = all.place(&lives, Base::Temporaries, shelters)?;
    let host_bytes = all.place(&all.lives(Tier::Host), Base::Host, false)?;
    let spill_bytes = all.place(&all.lives(Tier::Spill), Base::Spill, false)?;
    let place =
        |&class: &ArrayId| all.classes[class].place.unwrap_or(Slice { base: Base::Temporaries, offset: 0, size: 0 });
    let slices = all.class_of.values().map(place).collect();
    Ok(Places { slices, classes: all.class_of, temporary_bytes, host_bytes, spill_bytes, lives })
}

/// Whether a launch may write one array over another, which it is the last to read.
pub fn may_overwrite(launch: &Launch, input: ArrayId, output: ArrayId) -> bool {
    let mut users = launch.parts.iter().filter(|part| part.arguments.iter().any(|&id| id == input || id == output));
    let (Some(part), None) = (users.next(), users.next()) else { return false };
    let memory = |id| Some(part.kernel.arguments().zip(&part.arguments).find(|argument| *argument.1 == id)?.0);
    memory(input).zip(memory(output)).is_some_and(|(input, output)| {
        part.kernel.memories[input].space == Space::Input && part.kernel.can_overwrite(input, output)
    })
}

impl Classes<'_> {
    /// Whether the two arrays share their memory afterwards.
    fn try_join(&mut self, a: ArrayId, b: ArrayId) -> bool {
        let mut pair = [self.class_of[a], self.class_of[b]];
        pair.sort_by_key(|&class| self.classes[class].members.len());
        let [small, large] = pair.map(|class| &self.classes[class]);
        let can_be_placed = match (small.place, large.place) {
            _ if self.storage[a].tier != self.storage[b].tier => false,
            (None, None) => true,
            (Some(place), None) | (None, Some(place)) => matches!(place.base, Base::Result(_)),
            (Some(_), Some(_)) => false,
        };
        let fits = |(&start, &(end, id)): (&usize, &(usize, ArrayId))| {
            let before = large.ranges.range(..start).next_back();
            let after = large.ranges.range(start..).next();
            before.is_none_or(|(_, &(until, other))| self.may_follow(other, until, id, start))
                && after.is_none_or(|(&from, &(_, other))| self.may_follow(id, end, other, from))
        };
        if pair[0] == pair[1] || !can_be_placed || !small.ranges.iter().all(fits) {
            return pair[0] == pair[1];
        }
        let small = std::mem::take(&mut self.classes[pair[0]]);
        for &member in &small.members {
            self.class_of[member] = pair[1];
        }
        let large = &mut self.classes[pair[1]];
        large.members.extend(small.members);
        large.ranges.extend(small.ranges);
        large.place = large.place.or(small.place);
        true
    }

    /// Whether `later`, which lives from `start`, may take the memory of `earlier`, which lives until `end`.
    fn may_follow(&self, earlier: ArrayId, end: usize, later: ArrayId, start: usize) -> bool {
        if end != start || start.is_multiple_of(2) {
            return end <= start;
        }
        match self.steps[start / 2] {
            Command::Launch(launch) => may_overwrite(launch, earlier, later),
            other => matches!(other, Command::Copy { .. }),
        }
    }

    /// The classes of one memory that have no place yet, each with its steps from the first to the last.
    fn lives(&self, tier: Tier) -> Vec<(ArrayId, RangeInclusive<usize>)> {
        let life = |(id, class): (ArrayId, &Class)| {
            let (start, _) = class.ranges.first_key_value()?;
            let (_, (end, _)) = class.ranges.last_key_value()?;
            let array = &self.storage[id];
            (class.place.is_none() && array.bytes > 0 && array.tier == tier).then_some((id, start / 2..=(end - 1) / 2))
        };
        self.classes.iter().filter_map(life).collect()
    }

    /// Gives these classes their places, and tells how much of `base` they take.
    fn place(&mut self, lives: &[(ArrayId, RangeInclusive<usize>)], base: Base, shelters: bool) -> Result<u64, Error> {
        let shelter = |(id, class): (ArrayId, &Class)| {
            let result = class.place.filter(|place| shelters && matches!(place.base, Base::Result(_)))?;
            let busy = class.ranges.iter().map(|(start, (end, _))| start / 2..=(end - 1) / 2).collect();
            (self.storage[id].tier == Tier::Device).then_some((result.base, Shelter { bytes: result.size, busy }))
        };
        let (results, shelters): (Vec<_>, Vec<_>) = self.classes.iter().filter_map(shelter).unzip();
        let called =
            self.steps.iter().filter_map(|step| if let Command::Call(call) = step { Some(call) } else { None });
        let called: FxHashSet<_> = called.flat_map(Call::arrays).map(|id| self.class_of[id]).collect();
        let blocks = lives.iter().map(|(id, steps)| {
            let least = if called.contains(id) { LINE_BYTES } else { 0 };
            Block { bytes: self.storage[*id].bytes.max(least), steps: steps.clone() }
        });
        let packing = pack(&Vec::from_iter(blocks), &shelters)?;
        for (&(id, _), (shelter, offset)) in lives.iter().zip(packing.places) {
            let base = shelter.map_or(base, |number| results[number]);
            self.classes[id].place = Some(Slice { base, offset, size: self.storage[id].bytes });
        }
        Ok(packing.bytes)
    }
}
