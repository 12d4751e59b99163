//! Graph to graph: turns operations into those that have good kernels on the target, and fixes where values round.

mod accumulators;
mod alignment;
mod attention;
mod axes;
mod batched_loop;
mod block_scaled;
mod branches;
mod contraction;
mod dilation;
mod early_reads;
mod host_loop;
mod in_place;
mod linalg;
mod packing;
mod precision;
mod ragged;
mod reduction;
mod residuals;
mod rounding;
mod rounds;
mod scatter;
mod siblings;
mod slots;
mod storage;
mod stores;
mod strips;
mod sums;

pub use batched_loop::unmasked;
pub use branches::branches_as_loops;
pub use host_loop::{HostLoop, shares_predicate};
pub use in_place::{in_place, is_update};
use ir::{Builder, Graph, Node, Op, Value, Values};
pub use packing::pack;
pub use rounding::{ExcessPrecision, Precision};
use rounds::Rewriter;
pub use scatter::without_scatters;
pub use slots::with_slots;
pub use stores::with_row_stores;
pub use strips::in_strips;
pub use sums::term_by_term;

use crate::context::CompileContext;
use crate::error::Error;

/// The graph with all its operations rewritten, but not those in the regions of its loops and branches.
pub fn rewrite(graph: &Graph, context: CompileContext) -> Result<Graph, Error> {
    let with_fewer_residuals = residuals::recompute_scores(graph)?;
    let graph = with_fewer_residuals.as_ref().unwrap_or(graph);
    let with_attention = attention::rewrite(graph, context)?;
    rounds::until_settled(with_attention.as_ref().unwrap_or(graph), context, replacement)
}

/// What stands for a node, on its new operands, if it should not stay as it is.
fn replacement(x: &mut Rewriter, node: &Node, operands: &[Value]) -> Option<Values> {
    let single = |value: Value| Values::from_elem(value, 1);
    match node.op {
        Op::Scatter { .. } => scatter::if_cheap(x, node, operands).map(single),
        Op::Reduce { .. } => reduction::rewrite(x, node, operands),
        Op::Dot(_) | Op::Convolution(_) => contraction::rewrite(x, node, [operands[0], operands[1]]).map(single),
        Op::Convert => storage::narrow_early(x, node).or_else(|| storage::narrow_parts(x, node)).map(single),
        Op::Transpose { ref permutation } => linalg::transposed_factor(x, node, permutation)
            .or_else(|| storage::batch_innermost(x, node, permutation, operands[0]))
            .map(single),
        Op::Linalg(op) => linalg::rewrite(x, node, op, operands),
        Op::CustomCall(ref call) => {
            let old = x.old;
            packing::call_on_bytes(x, old, node, call, operands)
        }
        _ => None,
    }
}

/// New parameters of the types that a graph's have.
fn parameters_like(b: &mut Builder, graph: &Graph) -> Vec<Value> {
    graph.parameters().iter().map(|&parameter| b.parameter(graph.ty(parameter).clone())).collect()
}
