//! Scatters. What differs from one strategy to the next is how collisions are settled.

use std::fmt;

use ir::DType;
use target::Target;

use super::scan::{ScanConfig, ScanProblem};
use super::sort::{SortConfig, SortProblem};
use super::{MIN_FOR_DEEP_LOADS, Machine, Problem, Roofline, THREADS};
use crate::analysis::{Lines, ScatterCombiner, counting_type};

/// The largest array that a workgroup keeps a copy of, and how many updates it needs for each element to do so.
const MAX_PRIVATE_BYTES: u64 = 32 << 10;
const MIN_CROWDING: u64 = 4;
/// The most rivals that each update compares itself with: always, and if that takes few comparisons in all.
const FEW_RIVALS: u64 = 8;
const MAX_RIVALS: u64 = 128;
const MAX_COMPARISONS: u64 = 1 << 22;
/// The table of an election has no more slots than this many for each item, or than this many in all.
const MAX_SLOTS_PER_ITEM: u64 = 64;
const FEW_SLOTS: u64 = 1 << 20;
/// To find where an update lands.
const UPDATE_INSTRUCTIONS: f64 = 16.0;

/// The counts are those of [`crate::analysis::ScatterShape`].
#[derive(Clone, Copy, Debug)]
pub struct ScatterProblem {
    pub batches: u64,
    pub rivals: u64,
    pub lanes: u64,
    pub slots: u64,
    /// The first result's elements and type, and the bytes of one element of every result.
    pub elements: u64,
    pub dtype: DType,
    pub element_bytes: u64,
    pub may_collide: bool,
    pub combiner: ScatterCombiner,
    /// Whether float sums have to come out the same in every run.
    pub is_deterministic: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ScatterConfig {
    /// No two updates collide.
    Unique,
    /// The first update that is meant for an element applies all that are.
    FirstRival,
    Atomic(AtomicConfig),
    /// Each slot that is overwritten first learns which of its rivals comes last.
    Election,
    /// The updates are sorted by slot, and merged by a segmented scan, or else in turn by the first of each slot.
    Sorted(SortConfig, Option<ScanConfig>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AtomicConfig {
    /// The type that the atomics work on.
    pub dtype: DType,
    /// Whether each workgroup gathers its updates in a copy in LDS, since atomics on one address wait for each other.
    pub is_privatized: bool,
    /// The updates of one workgroup, and the loads that a thread has in flight.
    pub share: u64,
    pub loads: u64,
}

impl ScatterProblem {
    fn items(&self) -> u64 {
        self.batches * self.rivals
    }

    fn updates(&self) -> u64 {
        self.items() * self.lanes
    }

    fn atomic(&self, target: &Target) -> Option<AtomicConfig> {
        let dtype = self.combiner.atomic_type(self.dtype, self.is_deterministic)?;
        let updates = self.updates();
        let least_share = MIN_CROWDING * self.elements.max(THREADS);
        let is_privatized = self.elements * dtype.bytes() <= MAX_PRIVATE_BYTES && updates >= 2 * least_share;
        let loads = if updates >= MIN_FOR_DEEP_LOADS { 4 } else { 1 };
        let workgroups = match is_privatized {
            true => (updates / least_share).min(target.filling_workgroups()),
            false => updates.div_ceil(loads * THREADS),
        };
        let share = updates.div_ceil(workgroups).next_multiple_of(loads * THREADS);
        Some(AtomicConfig { dtype, is_privatized, share, loads })
    }

    /// Each item's slot and its number are sorted.
    fn sort(&self) -> SortProblem {
        let element_bytes = counting_type(self.slots).bytes() + counting_type(self.rivals).bytes();
        SortProblem { lines: self.batches, length: self.rivals, element_bytes, instructions: 1 }
    }

    fn scan(&self) -> Option<ScanProblem> {
        let lines = Lines { outer: self.batches, length: self.rivals, inner: self.lanes };
        let element_bytes = counting_type(self.slots).bytes() + self.element_bytes;
        (self.combiner != ScatterCombiner::Other).then_some(ScanProblem { lines, element_bytes, instructions: 3 })
    }
}

impl Problem for ScatterProblem {
    type Config = ScatterConfig;

    fn candidates(&self, target: &Target) -> Vec<ScatterConfig> {
        if !self.may_collide {
            return vec![ScatterConfig::Unique];
        }
        let atomic = self.atomic(target);
        let is_native = atomic.is_some_and(|atomic| atomic.dtype == self.dtype);
        let is_quick = self.rivals <= MAX_RIVALS && self.rivals * self.updates() <= MAX_COMPARISONS;
        let has_table = self.slots <= (MAX_SLOTS_PER_ITEM * self.items()).max(FEW_SLOTS);

        let mut all = Vec::new();
        if self.rivals <= FEW_RIVALS || is_quick && !is_native {
            all.push(ScatterConfig::FirstRival);
        }
        all.extend(atomic.map(ScatterConfig::Atomic));
        if self.combiner == ScatterCombiner::Overwrite && has_table {
            all.push(ScatterConfig::Election);
        }
        all.push(ScatterConfig::Sorted(self.sort().best(target), self.scan().map(|scan| scan.best(target))));
        all
    }

    fn estimate(&self, target: &Target, config: &ScatterConfig) -> f64 {
        // Each update is read, and its element is read and written.
        let bytes = 3.0 * self.updates() as f64 * self.element_bytes as f64;
        let applying =
            Roofline { round_trips: 2.0, ..Roofline::per_element(self.updates(), bytes, UPDATE_INSTRUCTIONS) };
        match config {
            ScatterConfig::Unique => applying.time(target),
            // The rivals' indices come from the cache.
            ScatterConfig::FirstRival => {
                Roofline { instructions: self.rivals as f64 * UPDATE_INSTRUCTIONS / 2.0, ..applying }.time(target)
            }
            ScatterConfig::Atomic(atomic) => {
                let each = atomic.share.div_ceil(THREADS) as f64;
                let launch = Roofline {
                    workgroups: self.updates().div_ceil(atomic.share),
                    instructions: each * UPDATE_INSTRUCTIONS,
                    round_trips: 1.0 + each / atomic.loads as f64,
                    ..applying
                };
                let converted = self.elements as f64 * (self.dtype.bytes() + atomic.dtype.bytes()) as f64;
                let conversion = Roofline::per_element(self.elements, converted, 2.0).time(target);
                launch.time(target) + if atomic.dtype == self.dtype { 0.0 } else { 2.0 * conversion }
            }
            ScatterConfig::Election => {
                let round = Roofline::per_element(self.items(), 12.0 * self.items() as f64, UPDATE_INSTRUCTIONS);
                2.0 * round.time(target) + applying.time(target)
            }
            ScatterConfig::Sorted(sort, scan) => {
                let merging = self.scan().zip(scan.as_ref()).map(|(problem, scan)| problem.estimate(target, scan));
                self.sort().estimate(target, sort) + merging.unwrap_or(0.0).max(applying.time(target))
            }
        }
    }
}

impl fmt::Display for ScatterConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unique => f.write_str("scatter without collisions"),
            Self::FirstRival => f.write_str("scatter by first rival"),
            Self::Atomic(AtomicConfig { dtype, is_privatized, share, loads }) => {
                write!(f, "scatter by atomics on {dtype} privatized={is_privatized} share={share} loads={loads}")
            }
            Self::Election => f.write_str("scatter by election"),
            Self::Sorted(sort, None) => write!(f, "scatter by {sort}"),
            Self::Sorted(sort, Some(scan)) => write!(f, "scatter by {sort} and {scan}"),
        }
    }
}
