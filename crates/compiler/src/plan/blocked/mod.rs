//! The blocked algorithms for large matrices, each as a list of launches.
//!
//! A *routine* is a kernel that takes its ranges of rows and columns at run time, so that a few kernels serve
//! thousands of *calls*. The rest of the matrix is updated by the GEMM. No workgroup waits for another: whatever one
//! needs of the others, it gets in the next launch.

mod calls;
mod factors;
mod routine;
mod spectral;
mod view;

use std::fmt;
use std::rc::Rc;

use calls::Calls;
use ir::Linalg;
pub use routine::*;
pub use view::{Storage, View};

use super::GemmConfig;
use crate::analysis::MatrixBatch;
use crate::context::CompileContext;
use crate::cost::Choice;

#[derive(Debug)]
pub struct BlockedConfig {
    /// The matrices of the batch.
    pub count: u64,
    pub scratch: Vec<MatrixBatch>,
    /// Each with its configuration, if it is a product.
    pub routines: Vec<(Routine, Option<GemmConfig>)>,
    pub calls: Vec<Call>,
}

#[derive(Debug)]
pub struct Call {
    pub routine: usize,
    /// The workgroups for each matrix and each list of arguments.
    pub workgroups: u64,
    /// One launch may run the routine on several of these.
    pub arguments: Vec<Vec<u64>>,
}

/// `operands` and `results` are those of the operation's node.
pub(super) fn plan(
    op: Linalg,
    operands: &[View],
    results: &[View],
    context: CompileContext,
) -> Choice<Rc<BlockedConfig>> {
    let mut calls = Calls::new(context, results[0].batch.count);
    match op {
        Linalg::Cholesky => calls.cholesky(results[0]),
        Linalg::UpperCholesky => calls.cholesky(results[0].transposed()),
        Linalg::TriangularSolve { lower, unit_diagonal } => {
            let diagonal = if unit_diagonal { Diagonal::Unit } else { Diagonal::Stored };
            calls.triangular_solve(Triangle { view: operands[0], is_lower: lower, diagonal }, operands[1], results[0]);
        }
        Linalg::Lu => calls.lu(results[0], results[1], results[2]),
        Linalg::Qr => calls.qr(results[0], results[1]),
        Linalg::HouseholderProduct => calls.householder_product(operands[0], operands[1], results[0]),
        Linalg::Reflect { adjoint } => calls.reflect(operands[1], operands[2], results[0], adjoint),
        Linalg::Condense(form) => calls.condense(form, operands[0], results),
        Linalg::TridiagonalEigh => calls.tridiagonal_eigh([operands[0], operands[1]], results[0], results[1]),
        _ => unreachable!("{op:?} is rewritten"),
    }
    calls.finish().map(Rc::new)
}

impl fmt::Display for BlockedConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("blocked")?;
        for (number, (routine, config)) in self.routines.iter().enumerate() {
            write!(f, " {}*{routine}", self.calls.iter().filter(|call| call.routine == number).count())?;
            if let Some(GemmConfig { tile: [m, n, k], mma, .. }) = config {
                write!(f, "({m}x{n}x{k},{})", mma.atom)?;
            }
        }
        Ok(())
    }
}
