//! Rewrites the factorisations and solves that have no kernels of their own in terms of those that have.

mod matrices;
mod scaling;
mod spectral;
mod tridiagonal_solve;
mod upper_cholesky;

use ir::{Builder, DType, Linalg, Node, Value, Values};
use target::Target;
pub use upper_cholesky::transposed_factor;

use super::Rewriter;
use crate::analysis::MatrixBatch;
use crate::cost::linalg::LinalgProblem;

/// What stands for a factorisation, if it should not stay as it is.
pub fn rewrite(b: &mut Rewriter, node: &Node, op: Linalg, operands: &[Value]) -> Option<Values> {
    let target = b.context.target;
    let graph = b.old;
    let is_narrow = b.dtype(operands[0]).bits() < 32;
    let is_blocked = || LinalgProblem { op, batch: MatrixBatch::of(graph.ty(node.results[0])) }.is_blocked(target);
    let changes = match op {
        Linalg::Svd(_) | Linalg::Tridiagonalize | Linalg::TridiagonalSolve { .. } => true,
        Linalg::Eigh | Linalg::Orthogonalize => is_blocked(),
        Linalg::Reflect { .. } if matrices::is_tiny(b, operands[1]) => true,
        _ => is_narrow && is_blocked(),
    };
    if !changes {
        return None;
    }

    // The algorithms see one batch dimension, and numbers of at least 32 bits.
    let batch_rank = b.ty(operands[0]).rank() - 2;
    let count: u64 = b.shape(operands[0])[..batch_rank].iter().product();
    let mut batches = Vec::new();
    for &operand in operands {
        let shape = [&[count], &b.shape(operand)[batch_rank..]].concat();
        let flat = b.reshape(operand, &shape);
        batches.push(if is_narrow { b.convert(flat, DType::F32) } else { flat });
    }
    let mut values = Values::new();
    for (value, &result) in expand(b, target, op, &batches).into_iter().zip(&node.results) {
        let shaped = b.reshape(value, graph.shape(result));
        values.push(b.convert(shaped, graph.dtype(result)));
    }
    Some(values)
}

fn expand(b: &mut Builder, target: &Target, op: Linalg, x: &[Value]) -> Vec<Value> {
    match op {
        Linalg::Eigh => spectral::eigh(b, x[0]),
        Linalg::Svd(vectors) => spectral::svd(b, target, x[0], vectors),
        Linalg::Orthogonalize => spectral::orthogonalize(b, target, x[0]),
        Linalg::Tridiagonalize => spectral::tridiagonalize(b, x[0]),
        Linalg::TridiagonalSolve { perturb_singular } => {
            vec![tridiagonal_solve::solve(b, x[0], [x[1], x[2], x[3]], perturb_singular)]
        }
        Linalg::Reflect { adjoint } if matrices::is_tiny(b, x[1]) => {
            let q = matrices::basis(b, [x[1], x[2]], b.shape(x[0])[matrices::ROWS]);
            let q = if adjoint { matrices::adjoint(b, q) } else { q };
            vec![b.matmul(q, x[0])]
        }
        _ => b.infer_many(ir::Op::Linalg(op), x).to_vec(),
    }
}
