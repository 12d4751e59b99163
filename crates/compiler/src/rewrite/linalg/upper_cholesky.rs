//! Computes a large Cholesky factor transposed where only its transpose is wanted, which saves a second array.

use ir::{Linalg, Node, Op, Value};

use crate::analysis::MatrixBatch;
use crate::cost::linalg::LinalgProblem;
use crate::rewrite::Rewriter;

/// The most elementwise operations between the factor and its transposition.
const MAX_STEPS: u32 = 4;

/// What stands for a `Transpose` of such a factor.
pub fn transposed_factor(b: &mut Rewriter, node: &Node, permutation: &[usize]) -> Option<Value> {
    let rows = permutation.len().checked_sub(2)?;
    if !permutation.iter().copied().eq((0..rows).chain([rows + 1, rows])) {
        return None;
    }
    transposed(b, node.operands[0], permutation, MAX_STEPS)
}

/// Moves the transposition up to the factor, if this value of the old graph comes from one.
fn transposed(b: &mut Rewriter, value: Value, permutation: &[usize], steps: u32) -> Option<Value> {
    let graph = b.old;
    let node = graph.def(value);
    let plain = |b: &mut Rewriter, operand: Value| {
        let copy = b.copy_of(operand);
        b.transpose(copy, permutation)
    };
    if node.op == Op::Linalg(Linalg::Cholesky) {
        let problem = LinalgProblem { op: Linalg::Cholesky, batch: MatrixBatch::of(graph.ty(value)) };
        if !problem.is_blocked(b.context.target) || !b.has_one_reader(value) {
            return None;
        }
        let a = plain(b, node.operands[0]);
        return Some(b.infer(Op::Linalg(Linalg::UpperCholesky), &[a]));
    }
    if steps == 0 || !node.op.is_elementwise() || !b.has_one_reader(value) {
        return None;
    }
    let moved: Vec<_> = node.operands.iter().map(|&operand| transposed(b, operand, permutation, steps - 1)).collect();
    moved.iter().flatten().next()?;
    let operands: Vec<Value> = moved
        .into_iter()
        .zip(&node.operands)
        .map(|(moved, &operand)| moved.unwrap_or_else(|| plain(b, operand)))
        .collect();
    let ty = b.ty(operands[0]).with_dtype(graph.dtype(value));
    Some(b.emit(node.op.clone(), &operands, ty))
}
