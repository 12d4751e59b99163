//! Finds races in global memory: two waves of a launch touch one byte in no certain order, and one changes it.
//!
//! As in LDS, atomics do not race with each other, nor do stores of the value that another wave has stored. The
//! history is kept by lines of 64 bytes, since a wave usually treats all the bytes of a line alike.

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::timeline::{Stamp, Timeline};
use super::transfer::{Kind, Transfer};
use crate::bits::{GOLDEN_RATIO, lanes_of, low_bits};
use crate::fault::FaultKind;
use crate::wave::{Step, Stop};

const LINE_BYTES: u64 = 64;
const PAGE_LINES: u64 = 64;
const SHARDS: usize = 32;

/// Covers the first 256 MiB that a launch touches, and takes 160 MiB or more to do so.
const MAX_SHARD_PAGES: usize = (1 << 16) / SHARDS;

/// The last access of one kind to some bytes of a line, which have a bit each.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    stamp: Stamp,
    bytes: u64,
}

/// A byte is in at most one entry of each kind.
type Line = SmallVec<[Entry; 2]>;

/// Pages of lines, by their numbers.
type Shard = FxHashMap<u64, Box<[Line; PAGE_LINES as usize]>>;

/// The history of the memory that one launch has touched, which all its threads share.
pub(crate) struct GlobalShadow {
    shards: [Mutex<Shard>; SHARDS],
    grid: [u32; 3],
}

/// Some bytes of a line, and the lanes of an instruction that may touch them.
#[derive(Clone, Copy)]
struct Piece {
    line: u64,
    bytes: u64,
    lanes: u64,
}

/// The bytes that one instruction touches.
#[derive(Default)]
pub(super) struct Footprint(Vec<Piece>);

/// What the check needs to know of an instruction beside its footprint.
pub(super) struct Access<'a> {
    pub transfer: &'a Transfer,
    pub stamp: Stamp,
    /// For each lane.
    pub addresses: &'a [u64],
    /// Whether a lane's store leaves the byte at an index of its data as it is.
    pub repeats: &'a dyn Fn(usize, usize) -> bool,
}

/// Keeps other threads from the bytes of an access, so that they never see it recorded but not carried out.
pub(super) type Locks<'a> = SmallVec<[MutexGuard<'a, Shard>; 4]>;

impl Footprint {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline(always)]
    pub fn add(&mut self, mut address: u64, length: usize, lanes: u64) {
        let end = address + length as u64;
        while address < end {
            let line = address / LINE_BYTES;
            let next = end.min((line + 1) * LINE_BYTES);
            let bytes = low_bits((next - address) as u32) << (address % LINE_BYTES);
            match self.0.last_mut() {
                Some(last) if last.line == line => {
                    last.bytes |= bytes;
                    last.lanes |= lanes;
                }
                _ => self.0.push(Piece { line, bytes, lanes }),
            }
            address = next;
        }
    }

    /// Adds `length` bytes at the address of each of some lanes.
    #[inline(always)]
    pub fn add_lanes(&mut self, addresses: &[u64; 64], length: usize, lanes: u64) {
        let mut run = 0..0;
        let mut members = 0;
        for lane in lanes_of(lanes) {
            let address = addresses[lane];
            if address < run.start || address > run.end {
                self.add(run.start, (run.end - run.start) as usize, members);
                run = address..address;
                members = 0;
            }
            run.end = run.end.max(address + length as u64);
            members |= 1 << lane;
        }
        self.add(run.start, (run.end - run.start) as usize, members);
    }
}

/// How a transfer takes part in races. Those with which waves synchronise take none.
#[inline(always)]
pub(super) fn kind_of(transfer: &Transfer) -> Option<Kind> {
    match transfer {
        Transfer::Load { shape, .. } => (!shape.is_coherent).then_some(Kind::Read),
        Transfer::Store { shape, .. } => (!shape.is_coherent).then_some(Kind::Write),
        Transfer::Atomic(atomic) => (!atomic.is_compare_and_swap && !atomic.is_swap).then_some(Kind::Update),
    }
}

/// Pages are dealt out in runs, so that an instruction needs few locks.
#[inline(always)]
fn shard_of(line: u64) -> u32 {
    let run = line / PAGE_LINES / 4;
    (run.wrapping_mul(GOLDEN_RATIO) >> (64 - SHARDS.ilog2())) as u32
}

impl GlobalShadow {
    pub fn new(grid: [u32; 3]) -> Self {
        Self { shards: Default::default(), grid }
    }

    /// Checks and notes an access that is about to happen.
    pub(super) fn record(&self, footprint: &Footprint, access: &Access, timeline: &Timeline) -> Step<Locks<'_>> {
        let needed = footprint.0.iter().fold(0, |shards, piece| shards | 1 << shard_of(piece.line));
        let mut locks = Locks::new();
        for shard in lanes_of(needed) {
            locks.push(self.shards[shard].lock());
        }
        for pieces in footprint.0.chunk_by(|a, b| a.line / PAGE_LINES == b.line / PAGE_LINES) {
            let first = pieces[0].line;
            let shard = &mut *locks[(needed & low_bits(shard_of(first))).count_ones() as usize];
            let page = if shard.len() < MAX_SHARD_PAGES {
                Some(shard.entry(first / PAGE_LINES).or_insert_with(new_page))
            } else {
                shard.get_mut(&(first / PAGE_LINES))
            };
            let Some(page) = page else { continue };
            for piece in pieces {
                let line = &mut page[(piece.line % PAGE_LINES) as usize];
                if let Err(rival) = enter(line, piece, access, timeline) {
                    return Err(self.race(piece, access, rival, timeline));
                }
            }
        }
        Ok(locks)
    }

    #[cold]
    fn race(&self, piece: &Piece, access: &Access, rival: Entry, timeline: &Timeline) -> Stop {
        let lane = access.bytes_among(piece, rival.bytes).next().map_or(0, |(lane, _)| lane);
        let rival = timeline.describe(rival.stamp, self.grid);
        let detail = format!("{} at {:#x} follows {rival}", access.transfer.describe(), access.addresses[lane]);
        Stop::fault(FaultKind::GlobalRace, lane, detail)
    }
}

#[inline(never)]
fn new_page() -> Box<[Line; PAGE_LINES as usize]> {
    Box::new(std::array::from_fn(|_| Line::new()))
}

impl Access<'_> {
    /// Each lane that touches one of some bytes of a piece, with the index of that byte in the lane's data.
    fn bytes_among(&self, piece: &Piece, bytes: u64) -> impl Iterator<Item = (usize, usize)> {
        let all = lanes_of(piece.lanes).flat_map(|lane| (0..self.transfer.bytes()).map(move |index| (lane, index)));
        all.filter(move |&(lane, index)| {
            let address = self.addresses[lane] + index as u64;
            address / LINE_BYTES == piece.line && bytes >> (address % LINE_BYTES) & 1 == 1
        })
    }

    /// The bytes of a piece in which it races with an access that is not ordered before it.
    #[inline(always)]
    fn racing_bytes(&self, line: &Line, piece: &Piece, rival: &Entry) -> u64 {
        let common = rival.bytes & piece.bytes;
        match (rival.stamp.kind, self.stamp.kind) {
            (Kind::Read, Kind::Read) | (Kind::Update, Kind::Update) => 0,
            // Several writers all wrote one value, and the reader may be any of them.
            (Kind::Write, Kind::Read) if rival.stamp.may_include(self.stamp) => 0,
            (Kind::Read | Kind::Write, Kind::Write) => common & !self.repeated_bytes(line, piece, common),
            _ => common,
        }
    }

    /// Those of some bytes that this store gives the value which an earlier store of the launch gave them.
    #[inline(never)]
    fn repeated_bytes(&self, line: &Line, piece: &Piece, bytes: u64) -> u64 {
        let writes = line.iter().filter(|entry| entry.stamp.kind == Kind::Write);
        let mut repeated = bytes & writes.fold(0, |written, entry| written | entry.bytes);
        for (lane, index) in self.bytes_among(piece, repeated) {
            if !(self.repeats)(lane, index) {
                repeated &= !(1 << ((self.addresses[lane] + index as u64) % LINE_BYTES));
            }
        }
        repeated
    }
}

/// Adds a piece of an access to the history of its line. On a race, gives the other access and the bytes at stake.
#[inline(always)]
fn enter(line: &mut Line, piece: &Piece, access: &Access, timeline: &Timeline) -> Result<(), Entry> {
    let stamp = access.stamp;
    // The bytes that need no other stamp than they have, and those that have one of this kind which must change.
    let mut settled = 0;
    let mut outdated = 0;
    for entry in line.iter().filter(|entry| entry.bytes & piece.bytes != 0) {
        let is_ordered = timeline.orders(entry.stamp, stamp);
        if !is_ordered {
            let bytes = access.racing_bytes(line, piece, entry);
            if bytes != 0 {
                return Err(Entry { stamp: entry.stamp, bytes });
            }
        }
        if entry.stamp.kind != stamp.kind {
            continue;
        }
        if entry.stamp == if is_ordered { stamp } else { entry.stamp.shared_with(stamp) } {
            settled |= entry.bytes;
        } else {
            outdated |= entry.bytes & piece.bytes;
        }
    }
    if outdated != 0 {
        restamp(line, outdated, stamp, timeline);
    }
    let fresh = piece.bytes & !settled & !outdated;
    if fresh != 0 {
        insert(line, Entry { stamp, bytes: fresh });
    }
    Ok(())
}

/// Brings up to date the entries of some bytes that an access of the same kind has touched before.
fn restamp(line: &mut Line, mut bytes: u64, stamp: Stamp, timeline: &Timeline) {
    while let Some(index) = line.iter().position(|entry| entry.stamp.kind == stamp.kind && entry.bytes & bytes != 0) {
        let earlier = line[index].stamp;
        let common = line[index].bytes & bytes;
        bytes &= !common;
        line[index].bytes &= !common;
        if line[index].bytes == 0 {
            line.swap_remove(index);
        }
        let stamp = if timeline.orders(earlier, stamp) { stamp } else { earlier.shared_with(stamp) };
        insert(line, Entry { stamp, bytes: common });
    }
}

#[inline(always)]
fn insert(line: &mut Line, new: Entry) {
    match line.iter_mut().find(|entry| entry.stamp == new.stamp) {
        Some(entry) => entry.bytes |= new.bytes,
        None => line.push(new),
    }
}
