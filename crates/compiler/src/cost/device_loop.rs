//! Loops: how long one iteration takes, in a kernel or driven by the host, and whether it fits a kernel.

use std::fmt;

use rustc_hash::FxHashSet;
use target::Target;

use super::fusion::CodeSize;
use super::{Machine, Problem, THREADS};
use crate::analysis::UNROLLED_STEPS;

/// The time after which a kernel hands back to the host. Desktop drivers reset a GPU that stays in one kernel for
/// seconds; this leaves room for a GPU that is many times slower than the model's.
const MAX_KERNEL_TIME: f64 = 50e6;
/// The most nodes of a loop, its nested regions included, and the most operands and tables.
pub const MAX_LOOP_NODES: usize = 8000;
pub const MAX_LOOP_OPERANDS: usize = 160;
/// A carry with more elements than this is better changed where it lies, if an iteration changes only a part of it.
pub const MAX_COPIED_CARRY: u64 = 8;
/// An inner loop that keeps a large carry may go through this many times the elements that it changes.
pub const MAX_WASTE: u64 = 64;

/// The instructions in a step of a reduction, beside its arithmetic: loads and their addresses.
const READ_INSTRUCTIONS: u64 = 2;
/// The host's kernels multiply matrices this much faster than a loop's roots do.
const GEMM_ADVANTAGE: f64 = 8.0;
/// The bytes that a compute unit can keep at hand from one iteration to the next.
const NEAR_BYTES: u64 = 64 << 10;
/// The words that one thread may hold in registers.
const MAX_WORDS: u64 = 96;
const MAX_SIZE: CodeSize = CodeSize { nodes: 6000, instructions: 8000 };
/// Nested open loops and their branches would make the host wait in every iteration, which is worth a slower and longer kernel.
const MAX_NESTED_WORDS: u64 = 224;
const MAX_NESTED_SIZE: CodeSize = CodeSize { nodes: 24000, instructions: 32000 };
/// An inner open loop may be this many times slower than by itself, beyond what this many iterations gain by saving a wait.
const MAX_SLOWDOWN: f64 = 2.0;
const LIKELY_TRIPS: f64 = 8.0;
/// The most steps of all reductions together that one thread has written out.
const MAX_UNROLLED_STEPS: u64 = 48;
const UNROLL: u64 = 8;
/// Every thread of a group has its own copy of a row with no more elements than this.
const MAX_COPIED_ROW: u64 = 4;
/// A workgroup in which each thread has a row, while those are too few to give every compute unit a usual one.
const NARROW_WORKGROUP: u64 = 64;

/// A loop whose arrays fall into rows that never read each other.
pub struct LoopProblem {
    pub rows: u64,
    pub work: LoopWork,
}

pub struct LoopWork {
    pub trips: Option<u64>,
    /// Those that are not updated in device memory.
    pub carries: Vec<Row>,
    pub condition: Vec<RootWork>,
    pub body: Vec<RootWork>,
}

/// One row of an array that the kernel keeps.
#[derive(Clone, Copy)]
pub struct Row {
    pub elements: u64,
    pub element_bytes: u64,
}

pub enum RootWork {
    Loop(LoopWork),
    Case { results: Vec<Row>, branches: Vec<Vec<RootWork>> },
    Compute(ComputeWork),
}

#[derive(Clone, Copy, PartialEq)]
pub enum ComputeKind {
    Elementwise,
    UpdateInPlace,
    Reduction,
    Product,
}

pub struct ComputeWork {
    pub kind: ComputeKind,
    /// The array that the root goes through: all that a kernel of the host's would, and the elements of one row.
    pub elements: u64,
    pub bytes: u64,
    pub row_elements: u64,
    /// The terms of each element, and the instructions that are run for one.
    pub steps: u64,
    pub instructions: u64,
    pub size: CodeSize,
    /// For each array that is read, the bytes of an element and of the whole.
    pub reads: Vec<[u64; 2]>,
    /// The results, if later roots read them.
    pub kept: Vec<Row>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoopConfig {
    /// The threads that share a row: one, or a workgroup.
    pub group_size: u64,
    pub threads: u64,
    /// The longest row of which each thread has a copy in registers. Longer ones are in LDS.
    pub max_copied: u64,
    /// Whether the steps of reductions are written out, so that what never changes stays in registers.
    pub unrolls: bool,
    /// Otherwise, the steps in each iteration of a reduction's own loop.
    pub unroll: u64,
    /// The most iterations in one launch, those of inner open loops included.
    pub max_iterations: u64,
}

/// The sums over the roots of one iteration, for groups of one size.
#[derive(Default)]
struct Totals {
    group_size: u64,
    /// Of one thread.
    instructions: f64,
    barriers: f64,
    /// What one group's reductions read from arrays that are too large to stay near it.
    fetched_bytes: f64,
    size: CodeSize,
    steps: u64,
    max_copied: u64,
    /// Those that are held at this point, and the most so far.
    words: u64,
    peak_words: u64,
    lds_bytes: u64,
    open_loops: u64,
}

impl LoopProblem {
    fn totals(&self, group_size: u64) -> Totals {
        let with = |max_copied| {
            let mut totals = Totals { group_size, max_copied, ..Totals::default() };
            totals.add_loop(&self.work, 1.0);
            totals
        };
        match with(if group_size == 1 { u64::MAX } else { MAX_COPIED_ROW }) {
            totals if group_size > 1 && totals.is_nested() && totals.peak_words > MAX_NESTED_WORDS => with(1),
            totals => totals,
        }
    }

    /// Of one iteration in a kernel.
    pub fn iteration_time(&self, target: &Target, group_size: u64) -> f64 {
        let totals = self.totals(group_size);
        let units = target.units() as f64;
        let threads = match group_size {
            1 => self.rows as f64,
            _ => self.rows.next_multiple_of(target.units()) as f64 * group_size as f64,
        };
        let latency = totals.instructions * target.instruction_latency() + totals.barriers * target.barrier_time();
        let rounds = (threads / target.filling_threads() as f64).ceil();
        // The lanes of a wave that have a row each read the same addresses.
        let readers = self.rows as f64 / if group_size == 1 { f64::from(target.wave_size) } else { 1.0 };
        let fetching = totals.fetched_bytes * (readers / units).ceil() / target.cache_rate();
        let time = (latency * rounds).max(target.compute_time(totals.instructions * threads)).max(fetching);
        // A wider group has to be clearly faster, since its waves meet at every barrier.
        time * (1.0 + group_size as f64 / 2048.0)
    }

    /// Of one iteration if the host launches its kernels.
    pub fn host_iteration_time(&self, target: &Target) -> f64 {
        let LoopWork { trips, condition, body, .. } = &self.work;
        let wait = if trips.is_none() { target.host_wait_time() + host_time(target, condition) } else { 0.0 };
        wait + host_time(target, body)
    }

    /// Whether an open loop is fast enough within another's kernel. An iteration takes `alone` in one of its own.
    pub fn keeps_pace(&self, target: &Target, group_size: u64, alone: f64) -> bool {
        let saved = (target.host_wait_time() + target.launch_time()) / LIKELY_TRIPS;
        self.iteration_time(target, group_size) <= (MAX_SLOWDOWN * alone + saved).min(self.host_iteration_time(target))
    }
}

impl Problem for LoopProblem {
    type Config = LoopConfig;

    /// The fastest comes first. There are none if the loop fits no kernel.
    fn candidates(&self, target: &Target) -> Vec<LoopConfig> {
        let mut timed = Vec::new();
        for group_size in [1, 64, 128, 256, 512, 1024] {
            let totals = self.totals(group_size);
            let time = self.iteration_time(target, group_size);
            let max_iterations = (MAX_KERNEL_TIME / time).min(f64::from(1 << 30)) as u64;
            let (max_words, max_size) =
                if totals.is_nested() { (MAX_NESTED_WORDS, MAX_NESTED_SIZE) } else { (MAX_WORDS, MAX_SIZE) };
            let has_room = totals.peak_words <= max_words && totals.lds_bytes <= target.lds_budget() * 3 / 4;
            if !has_room || totals.size.exceeds(max_size) || max_iterations == 0 {
                continue;
            }
            let threads = match group_size {
                1 if self.rows < THREADS * target.units() => NARROW_WORKGROUP,
                1 => THREADS,
                _ => group_size,
            };
            let max_copied = totals.max_copied;
            let unrolls = totals.steps <= MAX_UNROLLED_STEPS;
            timed.push((time, LoopConfig { group_size, threads, max_copied, unrolls, unroll: UNROLL, max_iterations }));
        }
        timed.sort_by(|a, b| a.0.total_cmp(&b.0));
        timed.into_iter().map(|(_, config)| config).collect()
    }

    /// A loop whose trips are not known is given one.
    fn estimate(&self, target: &Target, config: &LoopConfig) -> f64 {
        let trips = self.work.trips.unwrap_or(1);
        let launches = trips.div_ceil(config.max_iterations).max(1);
        launches as f64 * target.launch_time() + trips as f64 * self.iteration_time(target, config.group_size)
    }
}

impl ComputeWork {
    /// The instructions in each step.
    fn step_instructions(&self) -> u64 {
        self.instructions + READ_INSTRUCTIONS * self.reads.len() as u64 + 1
    }
}

impl Totals {
    fn is_nested(&self) -> bool {
        self.open_loops > 1
    }

    fn hold(&mut self, words: u64) {
        self.words = self.words.saturating_add(words);
        self.peak_words = self.peak_words.max(self.words);
    }

    /// Adds a block whose registers are free again after it.
    fn add_block(&mut self, roots: &[RootWork], times: f64) {
        let words = self.words;
        self.add_roots(roots, times);
        self.words = words;
    }

    fn add_code(&mut self, copies: u64, size: CodeSize) {
        self.size.nodes = self.size.nodes.saturating_add(copies.saturating_mul(size.nodes));
        self.size.instructions = self.size.instructions.saturating_add(copies.saturating_mul(size.instructions));
    }

    fn keep(&mut self, rows: &[Row]) {
        for row in rows {
            if row.elements <= self.max_copied {
                self.hold(row.elements * row.element_bytes.div_ceil(4));
            } else {
                self.lds_bytes = self.lds_bytes.saturating_add(row.elements * row.element_bytes);
            }
            self.add_code(row.elements.div_ceil(self.group_size), CodeSize { nodes: 1, instructions: 1 });
        }
    }

    fn add_loop(&mut self, work: &LoopWork, times: f64) {
        self.keep(&work.carries);
        self.barriers += if self.group_size > 1 { 2.0 * times } else { 0.0 };
        self.instructions += 4.0 * times;
        self.open_loops += u64::from(work.trips.is_none());
        self.add_block(&work.condition, times);
        self.add_block(&work.body, times);
    }

    fn add_roots(&mut self, roots: &[RootWork], times: f64) {
        for root in roots {
            match root {
                RootWork::Loop(inner) => self.add_loop(inner, times * inner.trips.unwrap_or(1) as f64),
                RootWork::Case { results, branches } => {
                    self.keep(results);
                    for branch in branches {
                        self.add_block(branch, times);
                    }
                }
                RootWork::Compute(work) => self.add_compute(work, times),
            }
        }
    }

    fn add_compute(&mut self, work: &ComputeWork, times: f64) {
        let is_alone = self.group_size == 1;
        let terms = work.row_elements.saturating_mul(work.steps);
        let is_copied = work.row_elements <= self.max_copied.min(MAX_COPIED_ROW) && work.steps == 1;
        let each = if is_copied { terms } else { terms.div_ceil(self.group_size) };
        // Reading one of many registers by a number that is not known goes through all of them.
        let choices = if is_alone && work.steps > UNROLLED_STEPS { work.steps } else { 0 };
        self.instructions += times * each as f64 * (work.step_instructions() + choices) as f64;
        for &[element_bytes, whole] in &work.reads {
            let bytes = terms.saturating_mul(element_bytes).min(whole);
            self.fetched_bytes += if bytes > NEAR_BYTES { times * bytes as f64 } else { 0.0 };
        }
        let copies =
            if is_alone { work.row_elements * work.steps.min(UNROLLED_STEPS) } else { each.min(UNROLLED_STEPS) };
        self.add_code(copies, work.size + CodeSize { nodes: choices, instructions: choices });
        self.steps = self.steps.saturating_add(if work.steps > 1 { each } else { 0 });
        if work.kind == ComputeKind::UpdateInPlace {
            self.hold(each);
        } else if !work.kept.is_empty() && !is_alone {
            self.keep(&work.kept);
            self.barriers += times * (f64::from(!is_copied) + f64::from(work.steps > 1));
        }
    }
}

/// Of some roots, if the host launches their kernels.
fn host_time(target: &Target, roots: &[RootWork]) -> f64 {
    let launch = target.launch_time();
    let mut time = 0.0;
    // Elementwise roots of one size share a launch, and scalars go along with any.
    let mut sizes = FxHashSet::default();
    for root in roots {
        time += match root {
            // An inner loop would still be one kernel.
            RootWork::Loop(LoopWork { trips: Some(trips), body, .. }) => {
                launch + *trips as f64 * host_time(target, body).min(launch)
            }
            RootWork::Loop(open) => target.host_wait_time() + host_time(target, &open.body),
            RootWork::Case { branches, .. } => {
                target.host_wait_time() + branches.iter().map(|branch| host_time(target, branch)).sum::<f64>()
            }
            RootWork::Compute(work) => {
                let advantage = if work.kind == ComputeKind::Product { GEMM_ADVANTAGE } else { 1.0 };
                let instructions = work.elements as f64 * work.steps as f64 * work.step_instructions() as f64;
                let start = if work.kind == ComputeKind::Elementwise {
                    sizes.extend((work.elements > 1).then_some(work.elements));
                    work.instructions as f64 * target.instruction_latency()
                } else {
                    launch
                };
                start + target.compute_time(instructions / advantage) + target.memory_time(2.0 * work.bytes as f64)
            }
        };
    }
    time + sizes.len().max(1) as f64 * launch
}

impl fmt::Display for LoopConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { group_size, threads, unrolls, max_iterations, .. } = self;
        write!(f, "loop group={group_size} threads={threads} unrolls={unrolls} iterations_per_launch={max_iterations}")
    }
}
