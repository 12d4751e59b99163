//! The operations that are algorithms of their own: scatter, scan, sort, top-k, bit generators, Fourier transforms
//! and factorisations. None of them sees an array without elements.

mod fft;
mod flat;
mod linalg;
mod rng;
mod scan;
mod scatter;
mod select_and_scatter;
mod sort;
mod team;
mod top_k;
mod tuple;

use ir::{DType, Graph, Linalg, Node, Op, Value, Values};
use kernel::Index;

use super::{Emitter, Job, Reading};
use crate::expand::Expansion;
use crate::{Error, Setting};

const THREADS: u64 = super::THREADS as u64;

pub struct Algorithms;

impl Emitter for Algorithms {
    fn expand(&self, x: &mut Expansion, node: &Node, operands: &[Value]) -> Result<Option<Values>, Error> {
        let Op::Linalg(op) = node.op else { return Ok(None) };
        let results: Vec<_> = node.results.iter().map(|&result| x.old.ty(result).clone()).collect();
        Ok(linalg::expand(x, op, operands, &results))
    }

    fn reading(&self, graph: &Graph, node: &Node, operand: usize, _: Setting) -> Reading {
        match node.op {
            Op::Scatter { .. } if operand < node.results.len() => Reading::Updated,
            Op::Scatter { .. } if operand == node.results.len() => {
                let [indices, updates] = [operand, operand + 1].map(|i| graph.ty(node.operands[i]).elements());
                Reading::Fused(2 * updates.div_ceil(indices.max(1)))
            }
            Op::Scan { .. } | Op::SelectAndScatter { .. } => Reading::Fused(2),
            Op::TopK => Reading::Fused(3),
            Op::RngBits(_) => Reading::Stored,
            Op::Linalg(Linalg::HouseholderProduct) => Reading::Fused(graph.ty(node.results[0]).elements().isqrt()),
            Op::Linalg(Linalg::LowerSolve { .. }) if operand == 0 => {
                Reading::Fused(graph.shape(node.results[0]).last().map_or(1, |columns| columns.div_ceil(16)))
            }
            _ => Reading::Fused(1),
        }
    }

    fn has_epilogue(&self, graph: &Graph, node: &Node, setting: Setting) -> bool {
        match node.op {
            Op::Linalg(op) => linalg::size(graph, node, op, setting.target) == linalg::Size::FitsLds,
            _ => matches!(node.op, Op::Scan { .. } | Op::Sort { .. } | Op::Fft { .. } | Op::SelectAndScatter { .. }),
        }
    }

    fn can_write_along(&self, graph: &Graph, node: &Node, dim: usize) -> bool {
        matches!(node.op, Op::Linalg(_)) && dim + 2 >= graph.ty(node.results[0]).rank()
    }

    fn emit(&self, job: &Job, node: &Node) -> Result<(), Error> {
        match &node.op {
            Op::Fft { kind, lengths } => fft::emit(job, *kind, lengths),
            Op::Linalg(op) => linalg::emit(job, node, *op),
            Op::RngBits(algorithm) => rng::emit(job, *algorithm),
            Op::Scan { dim, reverse, combine } => scan::emit(job, *dim, *reverse, combine),
            Op::Scatter { dims, unique_indices, combine } => scatter::emit(job, dims, *unique_indices, combine),
            Op::SelectAndScatter { window, select, scatter } => select_and_scatter::emit(job, window, select, scatter),
            Op::Sort { dim, less, .. } => sort::emit(job, *dim, less),
            Op::TopK => top_k::emit(job),
            other => unreachable!("{other:?} has another emitter"),
        }
        Ok(())
    }
}

/// An array seen as `[outer, length, inner]`, whose lines run along the middle dimension.
#[derive(Clone, Copy)]
struct Lines {
    outer: u64,
    length: u64,
    inner: u64,
}

impl Lines {
    fn along(shape: &[u64], dim: usize) -> Self {
        Self { outer: shape[..dim].iter().product(), length: shape[dim], inner: shape[dim + 1..].iter().product() }
    }

    fn count(self) -> u64 {
        self.outer * self.inner
    }

    /// The row-major position of an element of a line.
    fn place(self, line: &Index, at: &Index) -> Index {
        (line / self.inner * self.length + at) * self.inner + line % self.inner
    }
}

/// The integer type for positions up to `extent`, with room for sums of a few of them.
fn counting_type(extent: u64) -> DType {
    if extent < 1 << 28 { DType::I32 } else { DType::I64 }
}
