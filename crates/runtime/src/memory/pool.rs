//! Which block of which segment serves a request. A segment is one allocation from the driver, of any type `S`.
//!
//! Small blocks share segments. A large one has a segment to itself and little slack in it, so a live array never
//! keeps much idle memory from going back to the driver, and memory that is free is never too fragmented to use.

use std::collections::{BTreeMap, BTreeSet};

/// Blocks start at multiples of this, which suits the widest accesses and the caches' lines.
pub const GRANULE: u64 = 256;
/// A block is small if a shared segment holds this many.
const SMALL_BLOCKS: u64 = 4;
/// Large segments are multiples of this part of a shared one.
const LARGE_GRANULES: u64 = 32;
/// A large block may be smaller than its segment by this part of its own size.
const SLACK: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// Small blocks share segments of this size.
    BySize(u64),
    /// Every block is cut from the segments that were allocated at the start.
    Arena,
    /// Every block is a segment of exactly its size.
    Exact,
}

impl Packing {
    /// Shared segments are small beside the limit, since one live block keeps a whole one from other use.
    pub fn within(limit: u64) -> Self {
        Self::BySize((limit / 256).clamp(64 << 10, 2 << 20).next_power_of_two())
    }
}

/// Ordered by size first, so that the first block that fits is the best one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Block {
    pub size: u64,
    segment: usize,
    pub offset: u64,
}

struct Segment<S> {
    storage: S,
    size: u64,
    shared: bool,
    /// No work after this tick touches its free parts.
    last_use: u64,
    /// If all of it is free, the number of sweeps since its last use was over.
    idle_age: Option<u32>,
}

pub struct Pool<S> {
    packing: Packing,
    segments: BTreeMap<usize, Segment<S>>,
    next_segment: usize,
    /// The free parts of shared segments.
    holes: BTreeSet<Block>,
    /// The size of each of them, by its segment and offset.
    holes_by_place: BTreeMap<(usize, u64), u64>,
    /// The free segments that are not shared.
    spare: BTreeSet<Block>,
    held: u64,
    idle: u64,
}

impl<S> Pool<S> {
    pub fn new(packing: Packing) -> Self {
        Self {
            packing,
            segments: BTreeMap::new(),
            next_segment: 0,
            holes: BTreeSet::new(),
            holes_by_place: BTreeMap::new(),
            spare: BTreeSet::new(),
            held: 0,
            idle: 0,
        }
    }

    /// The bytes of all segments.
    pub fn held(&self) -> u64 {
        self.held
    }

    /// The bytes that could go back to the driver.
    pub fn returnable(&self) -> u64 {
        if self.packing == Packing::Arena { 0 } else { self.idle }
    }

    /// The largest free block of the segments that stay.
    pub fn largest_hole(&self) -> u64 {
        self.holes.last().map_or(0, |hole| hole.size)
    }

    pub fn storage(&self, block: Block) -> &S {
        &self.segments[&block.segment].storage
    }

    /// A tick after which no work touches a block that has just been taken.
    pub fn last_use(&self, block: Block) -> u64 {
        self.segments[&block.segment].last_use
    }

    /// The size of the block that serves a request.
    pub fn block_size(&self, request: u64) -> u64 {
        match self.packing {
            Packing::Exact => request,
            _ => request.checked_next_multiple_of(GRANULE).unwrap_or(request),
        }
    }

    /// The size of the segment that is best added for a block.
    pub fn segment_size(&self, size: u64) -> u64 {
        match self.packing {
            Packing::BySize(shared) if self.shares(size) => shared,
            Packing::BySize(shared) => size.checked_next_multiple_of(shared / LARGE_GRANULES).unwrap_or(size),
            Packing::Arena | Packing::Exact => size,
        }
    }

    fn shares(&self, size: u64) -> bool {
        match self.packing {
            Packing::BySize(shared) => size <= shared / SMALL_BLOCKS,
            Packing::Arena => true,
            Packing::Exact => false,
        }
    }

    /// Adds a segment for blocks like one of `block_size`.
    pub fn add(&mut self, storage: S, size: u64, block_size: u64) {
        let segment = self.next_segment;
        self.next_segment += 1;
        self.held += size;
        let shared = self.shares(block_size);
        self.segments.insert(segment, Segment { storage, size, shared, last_use: 0, idle_age: None });
        self.give_back(Block { size, segment, offset: 0 }, 0);
    }

    pub fn take(&mut self, size: u64) -> Option<Block> {
        let smallest = Block { size, segment: 0, offset: 0 };
        let found = if self.shares(size) {
            let hole = *self.holes.range(smallest..).next()?;
            self.remove_hole(hole);
            if hole.size > size {
                self.insert_hole(Block { size: hole.size - size, offset: hole.offset + size, ..hole });
            }
            hole
        } else {
            let slack = if self.packing == Packing::Exact { 0 } else { size / SLACK };
            let spare = *self.spare.range(smallest..).next().filter(|spare| spare.size - size <= slack)?;
            self.spare.remove(&spare);
            spare
        };
        let segment = self.segments.get_mut(&found.segment)?;
        if segment.idle_age.take().is_some() {
            self.idle -= segment.size;
        }
        Some(Block { size, ..found })
    }

    /// Frees a block, which work up to the tick `last_use` may still touch.
    pub fn give_back(&mut self, mut block: Block, last_use: u64) {
        let Segment { size, shared, .. } = self.segments[&block.segment];
        if shared {
            let place = (block.segment, block.offset);
            if let Some((&(segment, offset), &size)) = self.holes_by_place.range(..place).next_back()
                && (segment, offset + size) == place
            {
                self.remove_hole(Block { size, segment, offset });
                block = Block { size: size + block.size, segment, offset };
            }
            let end = block.offset + block.size;
            if let Some(&size) = self.holes_by_place.get(&(block.segment, end)) {
                self.remove_hole(Block { size, offset: end, ..block });
                block.size += size;
            }
            self.insert_hole(block);
        } else {
            block.size = size;
            self.spare.insert(block);
        }
        let segment = self.segments.get_mut(&block.segment).expect("a block keeps its segment");
        segment.last_use = segment.last_use.max(last_use);
        if block.size == size {
            segment.idle_age = Some(0);
            self.idle += size;
        }
    }

    /// Removes every idle segment.
    pub fn drain(&mut self) -> Vec<S> {
        self.sweep(u64::MAX, 0, 0)
    }

    /// Ages the idle segments whose last use is over, and removes those that have reached `lifetime`, largest first,
    /// until at most `keep` bytes are idle.
    pub fn sweep(&mut self, completed: u64, lifetime: u32, keep: u64) -> Vec<S> {
        let mut old = Vec::new();
        for (&segment, Segment { size, last_use, idle_age, .. }) in &mut self.segments {
            if let Some(age) = idle_age.as_mut().filter(|_| *last_use <= completed) {
                *age = age.saturating_add(1);
                old.extend((*age >= lifetime).then_some(Block { size: *size, segment, offset: 0 }));
            }
        }
        old.sort_unstable();
        let mut removed = Vec::new();
        while let Some(block) = old.pop().filter(|_| self.returnable() > keep) {
            self.remove_hole(block);
            self.spare.remove(&block);
            self.held -= block.size;
            self.idle -= block.size;
            removed.extend(self.segments.remove(&block.segment).map(|segment| segment.storage));
        }
        removed
    }

    fn insert_hole(&mut self, hole: Block) {
        self.holes.insert(hole);
        self.holes_by_place.insert((hole.segment, hole.offset), hole.size);
    }

    fn remove_hole(&mut self, hole: Block) {
        self.holes.remove(&hole);
        self.holes_by_place.remove(&(hole.segment, hole.offset));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MIB: u64 = 1 << 20;

    /// Its segments are their own sizes.
    fn allocate(pool: &mut Pool<u64>, request: u64) -> Block {
        let size = pool.block_size(request);
        pool.take(size).unwrap_or_else(|| {
            let segment = pool.segment_size(size);
            pool.add(segment, segment, size);
            pool.take(size).unwrap()
        })
    }

    #[test]
    fn a_small_array_never_pins_a_large_segment() {
        let mut pool = Pool::new(Packing::within(u64::MAX));
        let large = allocate(&mut pool, 1024 * MIB);
        pool.give_back(large, 0);
        allocate(&mut pool, 4);
        allocate(&mut pool, 600 * MIB);
        assert_eq!(pool.drain(), [1024 * MIB]);
    }

    #[test]
    fn an_idle_segment_ages_only_once_its_last_use_is_over() {
        let mut pool = Pool::new(Packing::within(u64::MAX));
        let block = allocate(&mut pool, 8 * MIB);
        pool.give_back(block, 7);
        assert!((0..5).all(|_| pool.sweep(6, 2, 0).is_empty()));
        assert!(pool.sweep(7, 2, 0).is_empty());
        assert!(pool.sweep(7, 2, 8 * MIB).is_empty());
        assert_eq!(pool.sweep(7, 2, 0), [8 * MIB]);
    }

    #[test]
    fn a_block_tells_the_last_use_of_all_that_it_was_cut_from() {
        let mut pool = Pool::new(Packing::within(u64::MAX));
        let [first, second, _kept] = [1024; 3].map(|size| allocate(&mut pool, size));
        pool.give_back(first, 9);
        pool.give_back(second, 4);
        let both = allocate(&mut pool, 2048);
        let fresh = allocate(&mut pool, 8 * MIB);
        assert_eq!((both.offset, pool.last_use(both), pool.last_use(fresh)), (first.offset, 9, 0));
    }

    #[test]
    fn an_arena_mends_its_holes_and_is_never_returned() {
        let mut pool = Pool::new(Packing::Arena);
        pool.add(0, 9 * MIB, 9 * MIB);
        let [first, second, third] = [3 * MIB; 3].map(|size| pool.take(size).unwrap());
        for block in [first, third] {
            pool.give_back(block, 0);
        }
        assert_eq!(pool.take(4 * MIB), None);
        pool.give_back(second, 0);
        assert!(pool.drain().is_empty());
        assert!(pool.take(9 * MIB).is_some());
    }

    proptest! {
            /// Each step allocates a size and may free an earlier block.
            #[test]
            fn blocks_stay_apart_a_repeat_needs_no_more_and_all_goes_back(
                packing in prop_oneof![Just(Packing::within(u64::MAX)), Just(Packing::Exact)],
                steps in prop::collection::vec((0..23u32, 1..=4u64, any::<Option<prop::sample::Index>>()), 1..40),
            ) {
                let mut pool = Pool::new(packing);
                let mut held = Vec::new();
                for _ in 0..4 {
                    let mut live = Vec::<Block>::new();
                    for (scale, factor, freed) in &steps {
                        let block = allocate(&mut pool, factor << scale);
                        prop_assert!(block.size >= factor << scale && block.offset.is_multiple_of(GRANULE));
                        prop_assert!(block.offset + block.size <= *pool.storage(block));
                        for other in live.iter().filter(|other| other.segment == block.segment) {
                            prop_assert!(other.offset + other.size <= block.offset || block.offset + block.size <= other.offset);
                        }
                        live.push(block);
                        if let Some(freed) = freed {
                            pool.give_back(live.swap_remove(freed.index(live.len())), 0);
                        }
                    }
                    for block in live {
    pool.give_back(block, 0);
    }
                    held.push(pool.held());
                }
                prop_assert_eq!(held[2], held[3]);
                prop_assert_eq!(pool.drain().iter().sum::<u64>(), held[3]);
                prop_assert_eq!(pool.held(), 0);
            }
        }
}
