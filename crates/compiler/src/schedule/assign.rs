//! Gives every array a place: the same one as another where that saves a copy, and otherwise an offset in the one
//! allocation of temporaries that is free for as long as the array lives.

use std::collections::{BTreeMap, BTreeSet};

use cranelift_entity::{PrimaryMap, SecondaryMap};
use executable::{ALIGNMENT, Base, Slice};
use kernel::Space;

use super::liveness::Liveness;
use crate::command::{ArrayId, Command, Storage};
use crate::error::Error;

/// Smaller arrays are not worth a kernel that has to allow for an output on top of its input.
const MIN_BYTES_OVERWRITTEN: u64 = 1 << 18;
/// Arrays of at least this size start at a multiple of it, so that no access straddles more cache lines than it must.
const LINE_BYTES: u64 = 256;
const MAX_BYTES: u64 = 1 << 60;

pub struct Places {
    pub slices: PrimaryMap<ArrayId, Slice>,
    pub temporary_bytes: u64,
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
    steps: &'a [&'a Command],
    class_of: PrimaryMap<ArrayId, ArrayId>,
    classes: SecondaryMap<ArrayId, Class>,
}

pub fn assign(storage: &PrimaryMap<ArrayId, Storage>, liveness: Liveness) -> Result<Places, Error> {
    let mut all = Classes { steps: &liveness.steps, class_of: storage.keys().collect(), classes: SecondaryMap::new() };
    for (id, array) in storage {
        let ranges = liveness.ranges[id].iter().map(|range| (range.start, (range.end, id))).collect();
        all.classes[id] = Class { members: vec![id], ranges, place: array.place };
    }
    // The last copies are those at the ends of loops and of the program, which matter most.
    for command in liveness.steps.iter().rev() {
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
    let temporary_bytes = all.place_temporaries(storage)?;
    let place =
        |&class: &ArrayId| all.classes[class].place.unwrap_or(Slice { base: Base::Temporaries, offset: 0, size: 0 });
    Ok(Places { slices: all.class_of.values().map(place).collect(), temporary_bytes })
}

impl Classes<'_> {
    /// Whether the two arrays share their memory afterwards.
    fn try_join(&mut self, a: ArrayId, b: ArrayId) -> bool {
        let mut pair = [self.class_of[a], self.class_of[b]];
        pair.sort_by_key(|&class| self.classes[class].members.len());
        let [small, large] = pair.map(|class| &self.classes[class]);
        let can_be_placed = match (small.place, large.place) {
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
        let launch = match self.steps[start / 2] {
            Command::Launch(launch) => launch,
            other => return matches!(other, Command::Copy { .. }),
        };
        let mut users =
            launch.parts.iter().filter(|part| part.arguments.iter().any(|&id| id == earlier || id == later));
        let (Some(part), None) = (users.next(), users.next()) else { return false };
        let memory = |id| Some(part.kernel.arguments().zip(&part.arguments).find(|argument| *argument.1 == id)?.0);
        memory(earlier).zip(memory(later)).is_some_and(|(input, output)| {
            part.kernel.memories[input].space == Space::Input && part.kernel.can_overwrite(input, output)
        })
    }

    fn place_temporaries(&mut self, storage: &PrimaryMap<ArrayId, Storage>) -> Result<u64, Error> {
        // Within a step, all that it touches is allocated, largest first, before anything is freed.
        let mut events = Vec::new();
        for (id, class) in self.classes.iter().filter(|(id, class)| class.place.is_none() && storage[*id].bytes > 0) {
            if let Some(((start, _), (_, (end, _)))) = class.ranges.first_key_value().zip(class.ranges.last_key_value())
            {
                let order = u64::MAX - storage[id].bytes;
                events.extend([(start / 2, false, order, id), ((end - 1) / 2, true, order, id)]);
            }
        }
        events.sort_unstable();
        let mut heap = Heap::default();
        for (_, is_freed, _, id) in events {
            let size = storage[id].bytes;
            let alignment = if size >= LINE_BYTES { LINE_BYTES } else { ALIGNMENT };
            match self.classes[id].place {
                Some(place) if is_freed => heap.free(place.offset, size.next_multiple_of(alignment)),
                _ => {
                    let offset = heap.allocate(size.next_multiple_of(alignment), alignment);
                    self.classes[id].place = Some(Slice { base: Base::Temporaries, offset, size });
                }
            }
            if heap.top > MAX_BYTES {
                return Err(Error::TooLarge);
            }
        }
        Ok(heap.top)
    }
}

/// Best fit among the gaps, in a space that grows.
#[derive(Default)]
struct Heap {
    top: u64,
    gaps: BTreeMap<u64, u64>,
    by_size: BTreeSet<(u64, u64)>,
}

impl Heap {
    fn take_gap(&mut self, offset: u64) -> u64 {
        let size = self.gaps.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(size, offset));
        size
    }

    /// The start of the gap that ends at `end`, or `end` itself.
    fn gap_before(&self, end: u64) -> u64 {
        self.gaps.range(..end).next_back().filter(|(offset, size)| *offset + *size == end).map_or(end, |gap| *gap.0)
    }

    fn allocate(&mut self, size: u64, alignment: u64) -> u64 {
        let fits = |&&(gap, offset): &&(u64, u64)| offset.next_multiple_of(alignment) + size <= offset + gap;
        let start = self.by_size.range((size, 0)..).take(32).find(fits).map_or(self.gap_before(self.top), |gap| gap.1);
        let end = start + self.take_gap(start);
        let offset = start.next_multiple_of(alignment);
        self.top = self.top.max(offset + size);
        self.free(start, offset - start);
        self.free(offset + size, end.saturating_sub(offset + size));
        offset
    }

    fn free(&mut self, offset: u64, size: u64) {
        if size > 0 {
            let start = self.gap_before(offset);
            let size = if start < offset { self.take_gap(start) } else { 0 } + size + self.take_gap(offset + size);
            self.gaps.insert(start, size);
            self.by_size.insert((size, start));
        }
    }
}
