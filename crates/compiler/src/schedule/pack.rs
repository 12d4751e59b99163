//! Gives blocks that live at the same time offsets that keep them apart.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use crate::command::alignment;
use crate::error::Error;

const MAX_BYTES: u64 = 1 << 60;
/// Each of the largest blocks is compared with all the others, and with the largest shelters. These bound the time.
const MIN_LARGE_BYTES: u64 = 128 << 10;
const MAX_LARGE_BLOCKS: usize = 1024;
const MAX_SHELTERS: usize = 256;

pub struct Block {
    pub bytes: u64,
    pub steps: RangeInclusive<usize>,
}

impl Block {
    fn alignment(&self) -> u64 {
        alignment(self.bytes)
    }

    fn padded(&self) -> u64 {
        self.bytes.next_multiple_of(self.alignment())
    }
}

/// Memory that is there anyway, and holds nothing outside some steps.
pub struct Shelter {
    pub bytes: u64,
    pub busy: Vec<RangeInclusive<usize>>,
}

pub struct Packing {
    /// For each block, the number of its shelter if it has one, and its offset.
    pub places: Vec<(Option<usize>, u64)>,
    /// What the others take.
    pub bytes: u64,
}

/// The tightest of a few ways.
pub fn pack(blocks: &[Block], shelters: &[Shelter]) -> Result<Packing, Error> {
    let mut best = Packing { places: vec![(None, 0); blocks.len()], bytes: 0 };
    in_order_of_time(blocks, 0..blocks.len(), &mut best)?;

    let mut numbers = Vec::from_iter(0..blocks.len());
    numbers.sort_by_key(|&number| Reverse(blocks[number].bytes));
    let count = numbers.iter().take(MAX_LARGE_BLOCKS).take_while(|&&it| blocks[it].bytes >= MIN_LARGE_BYTES).count();
    let (large, small) = numbers.split_at_mut(count);
    let measures: [fn(u128, u128) -> [u128; 2]; 3] =
        [|bytes, steps| [bytes, steps], |bytes, steps| [bytes * steps, 0], |bytes, steps| [steps, bytes]];
    for measure in measures.into_iter().filter(|_| count > 0) {
        large.sort_by_key(|&number| {
            let Block { bytes, steps } = &blocks[number];
            Reverse(measure((*bytes).into(), (steps.end() - steps.start() + 1) as u128))
        });
        let mut packing = Packing { places: vec![(None, 0); blocks.len()], bytes: 0 };
        in_given_order(blocks, large, shelters, &mut packing);
        let is_valid =
            packing.bytes <= MAX_BYTES && in_order_of_time(blocks, small.iter().copied(), &mut packing).is_ok();
        if is_valid && packing.bytes + MIN_LARGE_BYTES / 2 <= best.bytes {
            best = packing;
        }
    }
    Ok(best)
}

fn overlap(one: &RangeInclusive<usize>, other: &RangeInclusive<usize>) -> bool {
    one.start() <= other.end() && other.start() <= one.end()
}

/// The blocks of one stretch of memory, by their offsets.
#[derive(Clone, Default)]
struct Placed<'a>(Vec<(u64, &'a Block)>);

impl<'a> Placed<'a> {
    /// The start of the smallest gap below `limit` that has room for a block for as long as it lives. Without one, the
    /// error is the end of all that lives then.
    fn gap(&self, block: &Block, limit: u64) -> Result<u64, u64> {
        let rivals = self.0.iter().filter(|(_, other)| overlap(&other.steps, &block.steps));
        let mut best = None;
        let mut end = 0;
        for (start, bytes) in rivals.map(|&(offset, other)| (offset, other.padded())).chain([(limit, 0)]) {
            let room = start.saturating_sub(end);
            if room >= block.bytes && best.is_none_or(|(least, _)| room < least) {
                best = Some((room, end));
            }
            end = if bytes > 0 { end.max(start.saturating_add(bytes)) } else { end };
        }
        best.map(|(_, offset)| offset).ok_or(end)
    }

    fn add(&mut self, offset: u64, block: &'a Block) {
        self.0.insert(self.0.partition_point(|other| other.0 < offset), (offset, block));
    }
}

/// Each block goes into the smallest shelter that has room, or else into the best gap among those before it.
fn in_given_order(blocks: &[Block], order: &[usize], shelters: &[Shelter], packing: &mut Packing) {
    let mut roomiest = Vec::from_iter((0..shelters.len()).map(|number| (number, Placed::default())));
    roomiest.sort_by_key(|&(number, _)| Reverse(shelters[number].bytes));
    roomiest.truncate(MAX_SHELTERS);
    let mut rest = Placed::default();
    for &number in order {
        let block = &blocks[number];
        let sheltered = roomiest.iter_mut().rev().find_map(|(own, placed)| {
            let Shelter { bytes, busy } = &shelters[*own];
            let is_free = *bytes >= block.bytes && !busy.iter().any(|steps| overlap(steps, &block.steps));
            let offset = is_free.then(|| placed.gap(block, *bytes).ok())??;
            placed.add(offset, block);
            Some((Some(*own), offset))
        });
        packing.places[number] = sheltered.unwrap_or_else(|| {
            let offset = rest.gap(block, packing.bytes).unwrap_or_else(|end| end);
            rest.add(offset, block);
            packing.bytes = packing.bytes.max(offset.saturating_add(block.padded()));
            (None, offset)
        });
    }
}

/// Places blocks above all that is packed so far, as an allocator would while the steps run.
fn in_order_of_time(
    blocks: &[Block],
    numbers: impl Iterator<Item = usize>,
    packing: &mut Packing,
) -> Result<(), Error> {
    // Within a step, all that it touches is allocated, largest first, before anything is freed.
    let mut events = Vec::new();
    for number in numbers {
        let Block { bytes, steps } = &blocks[number];
        events.extend([(*steps.start(), false, Reverse(bytes), number), (*steps.end(), true, Reverse(bytes), number)]);
    }
    events.sort_unstable();
    let mut heap = Heap { top: packing.bytes, ..Heap::default() };
    for (_, is_freed, _, number) in events {
        let block = &blocks[number];
        if is_freed {
            heap.free(packing.places[number].1, block.padded());
        } else {
            packing.places[number] = (None, heap.allocate(block.padded(), block.alignment()));
        }
        if heap.top > MAX_BYTES {
            return Err(Error::TooLarge);
        }
    }
    packing.bytes = heap.top;
    Ok(())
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
