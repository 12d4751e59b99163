//! Convolutions with too few filters in a group to fill a tile, such as depthwise ones: a thread sums its own results.

use std::fmt;

use ir::DType;
use target::Target;

use super::split_k::{SplitK, widest_vector};
use super::{Machine, THREADS};
use crate::contraction::{GemmSizes, accumulator_type};

/// With a shorter M or N, a GEMM's tile would be nearly empty.
const MIN_GEMM_SIDE: u64 = 4;
const MAX_UNROLL: u64 = 9;
const MIN_K_PER_SPLIT: u64 = 256;
const MAX_SPLITS: u64 = 1024;
/// The instructions that address, mask and load a vector of each operand.
const LOAD_INSTRUCTIONS: f64 = 8.0;

#[derive(Clone, Debug, PartialEq)]
pub struct DirectConvolutionProblem {
    /// The extents of the loops over K, outermost first.
    pub k_loops: Vec<u64>,
    pub results: u64,
    /// The innermost extent of the result that is not one.
    pub row: u64,
    pub operands: DType,
    pub result: DType,
}

impl DirectConvolutionProblem {
    fn k(&self) -> u64 {
        self.k_loops.iter().product()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct DirectConvolutionConfig {
    pub accumulator: DType,
    pub threads: u32,
    /// The neighbouring results of a thread.
    pub vector: u64,
    /// The K of an iteration, which divides the whole.
    pub unroll: u64,
    pub split_k: SplitK,
}

impl DirectConvolutionConfig {
    /// Of one thread.
    pub fn iterations(&self, k: u64) -> u64 {
        (k / self.unroll).div_ceil(self.split_k.parts)
    }

    pub fn threads_in_grid(&self, results: u64) -> u64 {
        self.split_k.parts * results / self.vector
    }
}

impl fmt::Display for DirectConvolutionConfig {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { threads, vector, unroll, split_k, .. } = self;
        write!(f, "direct_convolution threads={threads} vector={vector} unroll={unroll} {split_k}")
    }
}

/// Whether a contraction of these sizes is computed this way, and not as a GEMM.
pub fn suits(sizes: GemmSizes) -> bool {
    sizes.m.min(sizes.n) < MIN_GEMM_SIDE
}

/// Splits up to the one that fills the device, each with vectors up to the widest that leaves no compute unit idle.
pub fn candidates(target: &Target, problem: &DirectConvolutionProblem) -> Vec<DirectConvolutionConfig> {
    let accumulator = accumulator_type(problem.operands, problem.result);
    let unroll = unroll(&problem.k_loops);
    let iterations = problem.k() / unroll;
    let max_parts =
        (target.filling_threads() / problem.results).min(problem.k() / MIN_K_PER_SPLIT).clamp(1, MAX_SPLITS);
    let mut candidates = Vec::new();
    for halvings in 0..=max_parts.ilog2() {
        let parts = iterations.div_ceil(iterations.div_ceil(max_parts >> halvings));
        let split_k = SplitK::new(target, parts, problem.results, accumulator);
        let widest = widest_vector(target, problem.row, problem.results * parts, problem.operands);
        for halvings in 0..=widest.ilog2() {
            let vector = widest >> halvings;
            candidates.push(DirectConvolutionConfig { accumulator, threads: THREADS as u32, vector, unroll, split_k });
        }
    }
    candidates
}

/// From the start of the first launch to the end of the last.
pub fn estimate(target: &Target, problem: &DirectConvolutionProblem, config: &DirectConvolutionConfig) -> f64 {
    let results = problem.results as f64;
    // Each iteration waits for its loads, in as many rounds as the device needs to hold all the threads.
    let rounds = (config.threads_in_grid(problem.results) as f64 / target.resident_threads() as f64).max(1.0);
    let waiting = rounds * config.iterations(problem.k()) as f64 * target.memory_latency();
    let per_product = 1.0 + LOAD_INSTRUCTIONS / config.vector as f64;
    let arithmetic = target.compute_time(results * problem.k() as f64 * per_product);
    let memory = target.memory_time(results * (problem.operands.bytes() + problem.result.bytes()) as f64);
    let partial_bytes = results * (config.split_k.parts * config.accumulator.bytes()) as f64;
    waiting.max(memory) + arithmetic + config.split_k.time(target, partial_bytes)
}

pub fn best(target: &Target, problem: &DirectConvolutionProblem) -> DirectConvolutionConfig {
    let cost = |config: &DirectConvolutionConfig| estimate(target, problem, config);
    super::cheapest(candidates(target, problem), cost).expect("one part and one result a thread is a candidate")
}

/// An iteration covers whole inner loops, or an even part of one, so that their counters are constants in it.
fn unroll(k_loops: &[u64]) -> u64 {
    let mut unroll = 1;
    for &extent in k_loops.iter().rev() {
        let part = (1..=MAX_UNROLL / unroll).rfind(|&part| extent.is_multiple_of(part)).unwrap_or(1);
        unroll *= part;
        if part < extent {
            break;
        }
    }
    unroll
}
