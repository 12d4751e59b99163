//! Convolutions with too few filters in a group to fill a tile, such as depthwise ones: a thread sums its own results.

use std::fmt;

use ir::{DType, Graph, Node, Op};
use target::Target;

use super::split_k::{SplitK, widest_vector};
use super::{Machine, Problem, THREADS};
use crate::analysis::contraction::{Contraction, GemmDim, GemmSizes, accumulator_type};

/// With a shorter M or N, a GEMM's tile would be nearly empty.
const MIN_GEMM_SIDE: u64 = 4;
const MAX_UNROLL: u64 = 9;
const MIN_K_PER_SPLIT: u64 = 256;
const MAX_SPLITS: u64 = 1024;
/// The most results of a thread that takes several rows, and the most rows.
const MAX_SUMS: u64 = 16;
const MAX_ROWS: u64 = 8;
/// The instructions that address, mask and load a vector of each operand.
const LOAD_INSTRUCTIONS: f64 = 8.0;
/// Those that turn an element of each into the type of the sums.
const WIDENING_INSTRUCTIONS: f64 = 2.0;

#[derive(Clone, Debug, PartialEq)]
pub struct DirectConvolutionProblem {
    /// The extents of the loops over K, outermost first.
    pub k_loops: Vec<u64>,
    pub results: u64,
    /// The innermost extent of the result that is not one.
    pub row: u64,
    /// The next such extent, if windows slide along it.
    pub sliding_rows: u64,
    pub operands: DType,
    pub result: DType,
}

impl DirectConvolutionProblem {
    pub fn of(graph: &Graph, node: &Node) -> Self {
        let result = graph.ty(node.results[0]);
        let mut long_dims = (0..result.rank()).rev().filter(|&dim| result.shape[dim] > 1);
        let row = long_dims.next().map_or(1, |dim| result.shape[dim]);
        let slides = |dim: &usize| matches!(&node.op, Op::Convolution(dims) if dims.output.spatial.contains(dim));
        Self {
            k_loops: Contraction::of(graph, node).extents_of(GemmDim::K),
            results: result.elements(),
            row,
            sliding_rows: long_dims.next().filter(slides).map_or(1, |dim| result.shape[dim]),
            operands: graph.dtype(node.operands[0]),
            result: result.dtype,
        }
    }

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
    /// The neighbouring rows in which it has those, and how long a row is. They share the filter, and most of a window.
    pub rows: u64,
    pub row: u64,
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
        self.split_k.parts * results / self.vector / self.rows
    }
}

impl fmt::Display for DirectConvolutionConfig {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { threads, vector, rows, unroll, split_k, .. } = self;
        write!(f, "direct_convolution threads={threads} vector={vector} rows={rows} unroll={unroll} {split_k}")
    }
}

/// Whether a contraction of these sizes is computed this way, and not as a GEMM.
pub fn suits(sizes: GemmSizes) -> bool {
    sizes.m.min(sizes.n) < MIN_GEMM_SIDE
}

impl Problem for DirectConvolutionProblem {
    type Config = DirectConvolutionConfig;

    /// Splits up to the one that fills the device, each with vectors up to the widest that leaves no compute unit idle.
    fn candidates(&self, target: &Target) -> Vec<DirectConvolutionConfig> {
        let accumulator = accumulator_type(self.operands, self.result);
        let unroll = unroll(&self.k_loops);
        let iterations = self.k() / unroll;
        let max_parts = (target.filling_threads() / self.results).min(self.k() / MIN_K_PER_SPLIT).clamp(1, MAX_SPLITS);
        let mut candidates = Vec::new();
        for halvings in 0..=max_parts.ilog2() {
            let parts = iterations.div_ceil(iterations.div_ceil(max_parts >> halvings));
            let split_k = SplitK::new(target, parts, self.results, accumulator);
            let widest = widest_vector(target, self.row, self.results * parts, self.operands);
            for halvings in 0..=widest.ilog2() {
                let vector = widest >> halvings;
                let most_rows = if parts == 1 { (MAX_SUMS / vector).clamp(1, MAX_ROWS) } else { 1 };
                for rows in (1..=most_rows).filter(|&rows| self.sliding_rows.is_multiple_of(rows)) {
                    if rows == 1 || target.fills_device(self.results / vector / rows) {
                        candidates.push(DirectConvolutionConfig {
                            accumulator,
                            threads: THREADS as u32,
                            vector,
                            rows,
                            row: self.row,
                            unroll,
                            split_k,
                        });
                    }
                }
            }
        }
        candidates
    }

    fn estimate(&self, target: &Target, config: &DirectConvolutionConfig) -> f64 {
        let results = self.results as f64;
        // Each iteration waits for its loads, in as many rounds as the device needs to hold all the threads.
        let rounds = (config.threads_in_grid(self.results) as f64 / target.resident_threads() as f64).max(1.0);
        let waiting = rounds * config.iterations(self.k()) as f64 * target.memory_latency();
        let loads = (config.unroll + config.rows - 1) as f64 / (config.unroll * config.rows) as f64;
        let per_product = 1.0 + loads * (LOAD_INSTRUCTIONS / config.vector as f64 + WIDENING_INSTRUCTIONS);
        let arithmetic = target.compute_time(results * self.k() as f64 * per_product);
        let memory = target.memory_time(results * (self.operands.bytes() + self.result.bytes()) as f64);
        let partial_bytes = results * (config.split_k.parts * config.accumulator.bytes()) as f64;
        target.launch_time() + waiting.max(memory) + arithmetic + config.split_k.time(target, partial_bytes)
    }

    fn rank(&self, target: &Target, _: usize, config: &DirectConvolutionConfig) -> f64 {
        self.estimate(target, config)
    }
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
