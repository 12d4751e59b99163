//! Factorisations and solves.
//!
//! In one launch, each matrix belongs to a thread group, and the batch takes no workspace. A blocked one advances a
//! panel at a time, in the result's memory, with the rest of the matrix updated by the whole device.

mod blocked;
mod cholesky;
mod householder;
mod jacobi;
mod lu;
mod matrix;
mod number;
mod solve;

use ir::{Linalg, Op};
use jacobi::Sides;
use matrix::MatrixGroup;

use super::EmitContext;
use crate::analysis::MatrixBatch;
use crate::plan::{LinalgConfig, MatrixGroupConfig};

pub fn emit(cx: &EmitContext, config: &LinalgConfig) {
    let Op::Linalg(op) = cx.node.op else { unreachable!("not a factorisation") };
    let batch = MatrixBatch::of(cx.result_type(0));
    match config {
        LinalgConfig::OneLaunch(groups) => MatrixGroup::launch(cx, groups, |group| in_one_launch(group, op, batch)),
        LinalgConfig::Blocked(panel) => in_panels(cx, op, batch, panel.as_ref()),
    }
}

fn in_one_launch(group: &MatrixGroup, op: Linalg, batch: MatrixBatch) {
    match op {
        Linalg::Eigh => jacobi::emit(group, batch, Sides::Both),
        Linalg::Orthogonalize => jacobi::emit(group, batch, Sides::Right),
        Linalg::Cholesky => cholesky::in_one_launch(group, batch),
        Linalg::LowerSolve { unit_diagonal } => solve::in_one_launch(group, batch, unit_diagonal),
        Linalg::Lu => lu::in_one_launch(group, batch),
        Linalg::Qr => householder::factor_in_one_launch(group, batch),
        Linalg::HouseholderProduct => householder::product_in_one_launch(group, batch, reflectors(group.k.cx)),
    }
}

fn in_panels(cx: &EmitContext, op: Linalg, batch: MatrixBatch, panel: Option<&MatrixGroupConfig>) {
    match (op, panel) {
        (Linalg::Cholesky, Some(groups)) => cholesky::in_panels(cx, batch, groups),
        (Linalg::Lu, Some(groups)) => lu::in_panels(cx, batch, groups),
        (Linalg::Qr, Some(groups)) => householder::factor_in_panels(cx, batch, groups),
        (Linalg::LowerSolve { unit_diagonal }, None) => solve::in_panels(cx, batch, unit_diagonal),
        (Linalg::HouseholderProduct, None) => householder::product_in_panels(cx, batch, reflectors(cx)),
        _ => unreachable!("{op:?} has no such blocked form"),
    }
}

fn reflectors(cx: &EmitContext) -> u64 {
    *cx.operand_type(1).shape.last().expect("the rule asks for a vector")
}
