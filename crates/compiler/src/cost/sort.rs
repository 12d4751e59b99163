//! Merge sorts: tiles in LDS, and then a launch for each doubling of the sorted runs.

use std::fmt;

use target::Target;

use super::{MAX_THREADS, MIN_FOR_DEEP_LOADS, Machine, Problem, Roofline, THREADS};

/// The elements of one thread. An odd number keeps neighbouring threads in different banks.
const RUNS: [u64; 3] = [3, 5, 9];
/// The instructions of one step of a merge, beside its comparison.
const STEP_INSTRUCTIONS: u64 = 12;

/// Whether keys of this size, for one element, move with it. Larger ones would leave LDS room for too few.
pub fn moves_keys(bytes: u64) -> bool {
    bytes <= 256
}

#[derive(Clone, Copy, Debug)]
pub struct SortProblem {
    pub lines: u64,
    pub length: u64,
    /// Of all that moves with one element.
    pub element_bytes: u64,
    /// Of the comparator.
    pub instructions: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SortConfig {
    /// The elements of one thread.
    pub run: u64,
    /// The threads that sort a tile, and those of a workgroup if it has several groups.
    pub group_size: u64,
    pub threads: u64,
    /// The loads that a thread has in flight.
    pub loads: u64,
    /// The launches that merge tiles.
    pub merges: u32,
}

impl SortConfig {
    pub fn tile(&self) -> u64 {
        self.run * self.group_size
    }
}

impl SortProblem {
    fn config(&self, target: &Target, run: u64) -> SortConfig {
        let fitting = (target.lds_budget() * 3 / 4 / (run * self.element_bytes.max(1))).clamp(2, MAX_THREADS / 2);
        let threads = fitting.min(THREADS);
        let group_size = if self.length <= run * fitting { self.length.div_ceil(run) } else { threads };
        SortConfig {
            run,
            group_size,
            threads,
            loads: if self.lines * self.length >= MIN_FOR_DEEP_LOADS { run } else { 1 },
            merges: self.length.div_ceil(run * group_size).next_power_of_two().ilog2(),
        }
    }
}

impl Problem for SortProblem {
    type Config = SortConfig;

    fn candidates(&self, target: &Target) -> Vec<SortConfig> {
        let longest = match self.element_bytes {
            _ if self.length <= 64 => 0,
            ..=8 => 2,
            9..=32 => 1,
            _ => 0,
        };
        RUNS[..=longest].iter().rev().map(|&run| self.config(target, run)).collect()
    }

    fn estimate(&self, target: &Target, config: &SortConfig) -> f64 {
        let groups = self.lines * self.length.div_ceil(config.tile());
        let groups_per_workgroup = (config.threads / config.group_size).clamp(1, groups);
        let levels = f64::from(config.group_size.next_power_of_two().ilog2());
        // A thread finds its share of a merge by bisection, and then takes it step by step.
        let steps = config.run + u64::from(config.tile().ilog2());
        let merging = (steps * (STEP_INSTRUCTIONS + self.instructions)) as f64;
        let loading = config.run.div_ceil(config.loads) as f64;
        let tiles = Roofline {
            workgroups: groups.div_ceil(groups_per_workgroup),
            threads: groups_per_workgroup * config.group_size,
            bytes: 2.0 * (self.lines * self.length) as f64 * self.element_bytes as f64,
            instructions: (levels + config.run as f64 / 2.0) * merging,
            round_trips: loading,
            barriers: 2.0 * levels + 2.0,
        };
        let round_trips = loading + f64::from(self.length.ilog2()) / 2.0;
        let merge = Roofline { instructions: merging, round_trips, barriers: 4.0, ..tiles };
        tiles.time(target) + f64::from(config.merges) * merge.time(target)
    }
}

impl fmt::Display for SortConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { run, group_size, loads, merges, .. } = self;
        write!(f, "sort run={run} group={group_size} loads={loads} merges={merges}")
    }
}
