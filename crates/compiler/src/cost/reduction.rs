//! The kernel in which a group of threads takes a row through several reductions.

use std::fmt;

use target::Target;

use super::{MAX_THREADS, Machine, Problem, Roofline, THREADS};
use crate::analysis::ReductionDomain;

/// The most elements of a row that one thread keeps in registers.
const MAX_RESIDENT: u64 = 32;
/// The instructions beyond which a row is not written out element by element.
const MAX_UNROLLED_INSTRUCTIONS: u64 = 6000;
/// Roughly how many of an element's instructions keep one more value alive.
const INSTRUCTIONS_PER_REGISTER: u64 = 16;
/// The accesses that a thread has in flight in a loop over a long row.
const LOOP_VECTORS: u64 = 4;
/// The instructions in one step of combining across lanes, for each word.
const SHUFFLE_INSTRUCTIONS: f64 = 2.0;

#[derive(Clone, Copy, Debug)]
pub struct ReductionProblem {
    pub domain: ReductionDomain,
    /// The longest row.
    pub length: u64,
    /// The rows that a group reduces to one, column by column. One if none does.
    pub rows_across: u64,
    pub reductions: usize,
    /// Of all the reductions' accumulators for one row.
    pub accumulator_bytes: u64,
    /// Whether a row is gone through again after a reduction, and is better kept in registers.
    pub is_reread: bool,
    /// Whether an array with the longest rows is written.
    pub is_stored: bool,
    /// Whether every array that is read or written is much smaller than that.
    pub is_broadcast: bool,
    pub max_vector: u64,
    /// For one element.
    pub instructions: u64,
    pub reads: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReductionConfig {
    /// The threads that share a row, and the distance between them in the workgroup. Both are powers of two.
    pub group_size: u64,
    pub spacing: u64,
    pub threads: u32,
    pub groups: u64,
    /// The neighbouring rows, along the domain's inner dimension, that a group works on at once.
    pub width: u64,
    /// The rows that a group works on one after another.
    pub iterations: u64,
    /// The most neighbours along a row that a thread takes at once.
    pub max_vector: u64,
    /// The most elements of a row that a thread goes through without a loop.
    pub unrolled: u64,
}

impl ReductionConfig {
    /// The neighbours along a row of this length that a thread takes at once.
    pub fn vector(&self, length: u64) -> u64 {
        1 << length.trailing_zeros().min(self.max_vector.ilog2())
    }

    /// The vectors in each iteration of the loop over a row that is too long to be written out.
    pub fn loop_vectors(&self, length: u64) -> u64 {
        (self.unrolled / self.vector(length)).clamp(1, LOOP_VECTORS)
    }

    pub fn workgroups(&self) -> u64 {
        self.groups.div_ceil(u64::from(self.threads) / self.group_size)
    }

    /// The threads of a group that share a wave.
    fn in_wave(&self, target: &Target) -> u64 {
        self.group_size.min((u64::from(target.wave_size) / self.spacing).max(1))
    }
}

impl ReductionProblem {
    /// Whether registers are short. GCN's largest workgroup has 64, which is enough for a softmax and no more.
    fn is_tight(&self, target: &Target) -> bool {
        target.wave_size == 64 && target.registers <= 256 && self.reductions > 2
    }

    /// The configuration whose groups have this many threads.
    fn config(&self, target: &Target, group_size: u64) -> ReductionConfig {
        let inner = self.domain.inner;
        let width = if inner <= 4 { inner } else { 1 << inner.trailing_zeros().min(self.max_vector.min(4).ilog2()) };
        let groups = self.domain.rows() / width / self.rows_across;
        // Neighbouring groups read neighbouring addresses: as many as still leave workgroups for every unit.
        let spacing = match inner / width {
            1 => 1,
            vectors => {
                let ample = (groups / (target.filling_workgroups() / 2)).next_power_of_two();
                ample.clamp(16 / width, 32).min(vectors.next_power_of_two())
            }
        };
        let threads = THREADS.max(group_size * spacing);
        let resident = match self.is_reread {
            _ if self.is_tight(target) && threads * width.min(2) >= MAX_THREADS => MAX_RESIDENT / 4,
            true => MAX_RESIDENT,
            false => MAX_RESIDENT / 2,
        };
        let mut unrolled = (MAX_UNROLLED_INSTRUCTIONS / self.instructions.max(1)).min(resident);
        let mut max_vector = if inner == 1 { self.max_vector } else { 1 };
        // Such a scheduler starts the loads and the long computations of all the elements at once.
        if target.schedules_greedily() && !self.is_reread && threads >= MAX_THREADS {
            let registers = u64::from(target.register_limit(threads as u32)) / 2;
            unrolled = unrolled.min(registers / (self.reads + self.instructions / INSTRUCTIONS_PER_REGISTER).max(1));
            max_vector = max_vector.min(1 << unrolled.max(1).ilog2());
        }
        ReductionConfig {
            group_size,
            spacing,
            threads: threads as u32,
            groups,
            width,
            iterations: self.rows_across,
            max_vector,
            unrolled: unrolled / width,
        }
    }

    fn usual_group_size(&self, target: &Target) -> u64 {
        let alone = self.config(target, 1);
        let ReductionConfig { spacing, groups, width, max_vector, .. } = alone;
        // A thread that has a row of broadcasts to itself keeps its own operands, and shares the others with its wave.
        if self.is_broadcast && !self.is_reread && target.fills_device(2 * groups) {
            return 1;
        }
        let elements = self.domain.rows().saturating_mul(self.length);
        let share = match !target.fills_device(elements / 16) || self.instructions * 16 > MAX_UNROLLED_INSTRUCTIONS {
            _ if self.rows_across > 1 => 8,
            true => 4,
            false => 16,
        };
        // Stores want whole sectors at once. Loads find in the cache what a neighbouring load brought.
        let vectors = self.length / if self.is_stored { alone.vector(self.length) } else { max_vector };
        // A group with many idle threads would cost more than that saves.
        let coalescing = (vectors * 3 / 4 + 1).min(vectors).min(8 / spacing);
        let wanted = (self.length * width).div_ceil(share.max(max_vector * width)).max(coalescing);
        // With rows to spare, a smaller group in a loop spends less on combining.
        let threads = match target.fills_device(groups * THREADS / spacing) && !self.is_reread {
            true => THREADS,
            false if self.is_tight(target) && width > 1 => MAX_THREADS / 2,
            false => MAX_THREADS,
        };
        let enough = if self.is_reread { wanted } else { (8 * target.filling_threads() / groups).max(32 / spacing) };
        wanted.min(enough).next_power_of_two().min(threads / spacing)
    }

    fn fits(&self, target: &Target, config: &ReductionConfig) -> bool {
        // Where a group spans waves, each wave's part of it leaves its accumulators in LDS.
        let slots = u64::from(config.threads) / config.in_wave(target);
        let spans_waves = config.group_size > config.in_wave(target);
        let lds_bytes = if spans_waves { slots.max(4) * config.width * self.accumulator_bytes } else { 0 };
        u64::from(config.threads) <= MAX_THREADS && lds_bytes <= target.lds_budget()
    }
}

impl Problem for ReductionProblem {
    type Config = ReductionConfig;

    fn candidates(&self, target: &Target) -> Vec<ReductionConfig> {
        let fitting = |size: u64| Some(self.config(target, size)).filter(|config| self.fits(target, config));
        let halvings = std::iter::successors(Some(self.usual_group_size(target)), |size| Some(size / 2));
        let usual = halvings.filter_map(fitting).next().expect("one thread needs no LDS");
        let mut all = vec![usual];
        if usual.group_size < self.length && !self.is_tight(target) {
            all.extend(fitting(usual.group_size * 2));
        }
        if usual.group_size > 1 && !self.is_reread {
            all.extend(fitting(usual.group_size / 2));
        }
        all
    }

    fn estimate(&self, target: &Target, config: &ReductionConfig) -> f64 {
        let vector = config.vector(self.length);
        let vectors = self.length.div_ceil(config.group_size * vector);
        let is_resident = vectors * vector <= config.unrolled;
        let passes = if self.is_reread && !is_resident { 2.0 } else { 1.0 };
        let round_trips = if is_resident { 1 } else { vectors.div_ceil(config.loop_vectors(self.length)) };
        let computing = (vectors * vector) as f64 * (self.instructions + 1) as f64;
        let combining = f64::from(config.group_size.ilog2()) * self.accumulator_bytes.div_ceil(4) as f64;
        let barriers = if config.group_size > config.in_wave(target) { self.reductions.min(2) } else { 0 };
        let iterations = config.iterations as f64;
        let launch = Roofline {
            workgroups: config.workgroups(),
            threads: config.threads.into(),
            bytes: self.bytes as f64,
            instructions: iterations * config.width as f64 * (computing + SHUFFLE_INSTRUCTIONS * combining),
            round_trips: iterations * passes * round_trips as f64,
            barriers: iterations * barriers as f64,
        };
        launch.time(target)
    }
}

impl fmt::Display for ReductionConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { group_size, spacing, threads, width, iterations, max_vector, unrolled, .. } = self;
        write!(f, "reduction group={group_size} spacing={spacing} threads={threads} ")?;
        write!(f, "rows={width}x{iterations} vector={max_vector} unrolled={unrolled}")
    }
}
