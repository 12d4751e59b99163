//! Joins products of a few rows that have those rows in common, as a layer's projections do, so that they share a launch.

use ir::{BinaryOp, DotDims, Node, Op, Value};

use super::Rewriter;
use super::contraction::in_parts;
use crate::analysis::contraction::{Contraction, RHS};
use crate::cost::gemm::{MAX_PIECES, PIECE_UNIT, parts_of_k, streamed_operand};

/// A slice of the product with all the siblings' right operands side by side. The GEMM reads those where they are.
pub fn join(x: &mut Rewriter, node: &Node, dims: &DotDims, lhs: Value) -> Option<Value> {
    let graph = x.old;
    let ([contracted], []) = (&dims.rhs_contracting[..], &dims.rhs_batch[..]) else { return None };
    let free = usize::from(*contracted == 0);
    let width = |sibling: &Node| graph.shape(sibling.operands[RHS])[free];
    let is_sibling = |other: &&Node| {
        other.op == node.op
            && other.operands[0] == node.operands[0]
            && graph.ty(other.operands[RHS]).rank() == 2
            && graph.dtype(other.results[0]) == graph.dtype(node.results[0])
            && !matches!(graph.def(other.operands[RHS]).op, Op::Concatenate { .. })
            && width(other).is_multiple_of(PIECE_UNIT)
            && streamed_operand(Contraction::of(graph, other).sizes(), graph.dtype(other.operands[RHS])) == Some(RHS)
    };
    if !is_sibling(&node) {
        return None;
    }
    let readers = x.readers(node.operands[0]).iter().map(|&reader| graph.node(reader));
    let mut siblings: Vec<&Node> = readers.filter(is_sibling).collect();
    let first = graph.producer(siblings[0].results[0]);
    siblings.retain(|sibling| x.is_near(sibling.operands[RHS], first));
    let siblings = siblings.chunks(MAX_PIECES).find(|group| group.len() > 1 && group.contains(&node))?;

    let pieces: Vec<Value> = siblings.iter().map(|sibling| x.copy_ahead(sibling.operands[RHS])).collect();
    let rhs = x.concatenate(&pieces, free);
    let result = graph.ty(node.results[0]);
    let mut shape = result.shape.clone();
    shape[result.rank() - 1] = x.shape(rhs)[free];
    let joined = result.with_shape(&shape);
    let start: u64 = siblings.iter().take_while(|&&sibling| sibling != node).map(|sibling| width(sibling)).sum();
    let own = start..start + width(node);
    let sizes = Contraction::dot(dims, [x.shape(lhs), x.shape(rhs), &shape]).sizes();
    let parts = parts_of_k(x.context.target, sizes, x.dtype(lhs));
    // Each sibling's readers add up its own parts.
    Some(match in_parts(x, dims, [lhs, rhs], parts, &joined) {
        Some(partial) => {
            let partial = x.slice_dim(partial, result.rank(), own);
            x.reduce(BinaryOp::Add, partial, &[0])
        }
        None => {
            let whole = x.emit(node.op.clone(), &[lhs, rhs], joined);
            x.slice_dim(whole, result.rank() - 1, own)
        }
    })
}
