//! Factorisations and solves of matrices that fit in LDS. Each belongs to a thread group, and the batch takes one launch.

mod cholesky;
mod householder;
mod jacobi;
mod lu;
mod matrix;
mod solve;

use ir::{Linalg, Op};
use jacobi::Sides;
pub(super) use lu::origin;
use matrix::MatrixGroup;

use super::EmitContext;
use crate::analysis::MatrixBatch;
use crate::plan::MatrixGroupConfig;

pub fn emit(cx: &EmitContext, config: &MatrixGroupConfig) {
    let Op::Linalg(op) = cx.node.op else { unreachable!("not a factorisation") };
    let batch = MatrixBatch::of(cx.result_type(0));
    MatrixGroup::launch(cx, config, |group| match op {
        Linalg::Eigh => jacobi::emit(group, batch, Sides::Both),
        Linalg::Orthogonalize => jacobi::emit(group, batch, Sides::Right),
        Linalg::Cholesky => cholesky::emit(group, batch),
        Linalg::TriangularSolve { lower, unit_diagonal } => solve::emit(group, batch, lower, unit_diagonal),
        Linalg::Lu => lu::emit(group, batch),
        Linalg::Qr => householder::factor(group, batch),
        Linalg::HouseholderProduct => {
            householder::product(group, batch, *cx.operand_type(1).shape.last().expect("the rule asks for a vector"));
        }
        _ => unreachable!("{op:?} is always blocked"),
    });
}
