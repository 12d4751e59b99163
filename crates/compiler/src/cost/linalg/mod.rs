//! Factorisations and solves.
//!
//! A matrix that fits in LDS belongs to one thread group. A larger one has a blocked algorithm, whose kernels get their
//! shapes in [`panels`] and [`products`].

pub mod panels;
pub mod products;

use std::fmt;

use ir::Linalg;
use target::Target;

use super::{MIN_FOR_DEEP_LOADS, Machine, Problem, Roofline, THREADS};
use crate::analysis::MatrixBatch;

/// The columns of a right-hand side that one group solves for.
pub const STRIP: u64 = 16;

/// The largest triangle that one group solves with.
const MAX_SMALL_SIDE: u64 = 128;
/// The LDS that is left to reductions, and the most that the triangle of a solve takes.
const SPARE_LDS: u64 = 12 << 10;
const MAX_TRIANGLE_BYTES: u64 = 8 << 10;
/// To update one element in one step, and to find a step's pivot, reflector or rotation.
const UPDATE_INSTRUCTIONS: f64 = 6.0;
const STEP_INSTRUCTIONS: f64 = 60.0;
const STEP_BARRIERS: f64 = 4.0;
const JACOBI_SWEEPS: u64 = 8;

/// As a [`Problem`], it is one that is not [blocked](LinalgProblem::is_blocked).
#[derive(Clone, Copy, Debug)]
pub struct LinalgProblem {
    pub op: Linalg,
    /// Of the first result.
    pub batch: MatrixBatch,
}

/// How a launch gives each matrix to one thread group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatrixGroupConfig {
    pub matrices: u64,
    /// The threads of a group, and how many of them lie along a row.
    pub size: u64,
    pub width: u64,
    pub groups_per_workgroup: u64,
    /// The loads of an operand that a thread has in flight.
    pub operand_loads: u64,
    /// The same for the triangle of a solve, if that is copied to LDS.
    pub triangle_loads: Option<u64>,
}

fn operand_loads(batch: MatrixBatch) -> u64 {
    if batch.elements() >= MIN_FOR_DEEP_LOADS { 4 } else { 1 }
}

fn matrix_lds(target: &Target) -> u64 {
    target.lds_budget() - SPARE_LDS
}

impl LinalgProblem {
    /// What one group works on, and the LDS that it would need, if the operation has a kernel for small matrices.
    fn working_set(&self) -> Option<(MatrixBatch, u64)> {
        let batch = self.batch;
        let (own, further) = match self.op {
            Linalg::TriangularSolve { .. } if batch.rows <= MAX_SMALL_SIDE => {
                (batch.in_strips(STRIP), self.held_triangle().map_or(0, MatrixBatch::lds_bytes))
            }
            Linalg::Lu => (batch, batch.row_numbers(batch.steps()).lds_bytes()),
            Linalg::Qr => (batch, batch.vectors(batch.steps()).lds_bytes()),
            Linalg::Eigh | Linalg::Orthogonalize => {
                (batch.with_even_sides(), batch.with_even_sides().lds_bytes() + batch.rotations().lds_bytes())
            }
            Linalg::Cholesky | Linalg::HouseholderProduct => (batch, 0),
            _ => return None,
        };
        Some((own, own.lds_bytes() + further))
    }

    fn held_triangle(&self) -> Option<MatrixBatch> {
        let triangle = self.batch.with_sides(self.batch.rows, self.batch.rows);
        let is_solve = matches!(self.op, Linalg::TriangularSolve { .. });
        (is_solve && triangle.lds_bytes() <= MAX_TRIANGLE_BYTES).then_some(triangle)
    }

    pub fn is_blocked(&self, target: &Target) -> bool {
        self.working_set().is_none_or(|(_, bytes)| bytes > matrix_lds(target))
    }
}

impl Problem for LinalgProblem {
    type Config = MatrixGroupConfig;

    fn candidates(&self, target: &Target) -> Vec<MatrixGroupConfig> {
        let (batch, lds_bytes) = self.working_set().expect("it is not blocked");
        let fitting = (matrix_lds(target) / 2 / lds_bytes).max(1);
        let config = |size: u64| MatrixGroupConfig {
            matrices: batch.count,
            size,
            width: batch.columns.next_power_of_two().min(size),
            groups_per_workgroup: (THREADS.min(size << fitting.ilog2()) / size).clamp(1, batch.count),
            operand_loads: operand_loads(batch),
            triangle_loads: self.held_triangle().map(operand_loads),
        };
        let per_thread = if batch.count * batch.rows >= target.resident_threads() / 4 { 32 } else { 8 };
        let size = (batch.rows * batch.columns / per_thread).max(batch.rows).next_power_of_two().min(THREADS);
        [size, size / 2].into_iter().filter(|&size| size > 0).map(config).collect()
    }

    /// Each group takes its matrix through some steps, which on average update half of it.
    fn estimate(&self, target: &Target, config: &MatrixGroupConfig) -> f64 {
        let steps = match self.op {
            Linalg::TriangularSolve { .. } => self.batch.rows,
            // Each round rotates the whole of two matrices.
            Linalg::Eigh | Linalg::Orthogonalize => 4 * JACOBI_SWEEPS * self.batch.rows,
            _ => self.batch.steps(),
        } as f64;
        let (batch, _) = self.working_set().expect("it is not blocked");
        let share = (batch.rows * batch.columns).div_ceil(config.size) as f64;
        let parts = if batch.dtype.is_complex() { 4.0 } else { 1.0 };
        let launch = Roofline {
            workgroups: config.matrices.div_ceil(config.groups_per_workgroup),
            threads: config.size * config.groups_per_workgroup,
            bytes: 2.0 * batch.elements() as f64 * batch.dtype.bytes() as f64,
            instructions: steps * (STEP_INSTRUCTIONS + parts * UPDATE_INSTRUCTIONS * share / 2.0),
            round_trips: share / config.operand_loads as f64,
            barriers: steps * STEP_BARRIERS,
        };
        launch.time(target)
    }
}

impl fmt::Display for MatrixGroupConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { size, width, groups_per_workgroup, .. } = self;
        write!(f, "linalg group={}x{width} groups={groups_per_workgroup}", size / width)
    }
}
