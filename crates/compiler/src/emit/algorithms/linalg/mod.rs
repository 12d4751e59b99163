//! Factorisations and solves.
//!
//! A small matrix belongs to one team, which works in LDS, or in the result's memory if that is too tight; the whole
//! batch takes one launch and no workspace. A large one advances a panel at a time, in the result's memory, with
//! the rest of the matrix updated by the whole chip. What would still leave too much to one workgroup is first
//! rewritten by [`expansions`].

mod blocked;
mod cholesky;
mod expansions;
mod householder;
mod jacobi;
mod lu;
mod matrix;
mod number;
mod solve;

pub use expansions::expand;
use ir::{Graph, Linalg, Node};
use matrix::{Batch, Crews};
use target::Target;

use crate::emit::Job;

/// The largest side of a matrix that one team handles even where it does not fit in LDS.
const SMALL: u64 = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    FitsLds,
    Small,
    Large,
}

/// The LDS that one team needs.
fn working_set(op: Linalg, batch: Batch) -> u64 {
    match op {
        Linalg::LowerSolve { .. } => solve::share(batch).shared_bytes(),
        Linalg::Lu => batch.shared_bytes() + lu::pivots_of(batch).shared_bytes(),
        Linalg::Qr => batch.shared_bytes() + householder::taus_of(batch).shared_bytes(),
        _ => batch.shared_bytes(),
    }
}

pub fn size(graph: &Graph, node: &Node, op: Linalg, target: &Target) -> Size {
    let batch = Batch::of(graph.ty(node.results[0]));
    match op {
        Linalg::Eigh | Linalg::Orthogonalize => Size::Small,
        Linalg::LowerSolve { .. } if batch.rows > SMALL => Size::Large,
        _ if working_set(op, batch) <= matrix::lds_budget(target) => Size::FitsLds,
        _ if batch.rows.max(batch.columns) <= SMALL => Size::Small,
        _ => Size::Large,
    }
}

pub fn emit(job: &Job, node: &Node, op: Linalg) {
    let batch = Batch::of(job.result_type(0));
    let reflectors = || *job.operand_type(1).shape.last().expect("the rule asks for a vector");
    let crews = || Crews::new(job, batch, working_set(op, batch));
    match (op, size(job.graph, node, op, job.target) == Size::Large) {
        (Linalg::Eigh, _) => jacobi::emit(job, batch, jacobi::Sides::Both),
        (Linalg::Orthogonalize, _) => jacobi::emit(job, batch, jacobi::Sides::Right),
        (Linalg::Cholesky, false) => crews().launch(job, |crew| cholesky::in_one_launch(crew, batch)),
        (Linalg::Cholesky, true) => cholesky::in_panels(job, batch),
        (Linalg::LowerSolve { unit_diagonal }, false) => solve::in_one_launch(job, batch, unit_diagonal),
        (Linalg::LowerSolve { unit_diagonal }, true) => solve::in_panels(job, batch, unit_diagonal),
        (Linalg::Lu, false) => crews().launch(job, |crew| lu::in_one_launch(crew, batch)),
        (Linalg::Lu, true) => lu::in_panels(job, batch),
        (Linalg::Qr, false) => crews().launch(job, |crew| householder::factor_in_one_launch(crew, batch)),
        (Linalg::Qr, true) => householder::factor_in_panels(job, batch),
        (Linalg::HouseholderProduct, false) => {
            crews().launch(job, |crew| householder::product_in_one_launch(crew, batch, reflectors()))
        }
        (Linalg::HouseholderProduct, true) => householder::product_in_panels(job, batch, reflectors()),
    }
}
