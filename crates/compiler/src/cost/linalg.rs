//! Factorisations and solves.
//!
//! A small matrix belongs to one thread group, which works in LDS, or in the result's memory if that is too tight. A
//! large one advances a panel at a time, with the rest of the matrix updated by the whole device.

use std::fmt;

use ir::Linalg;
use target::Target;

use super::{MAX_THREADS, Machine, Problem, Roofline, THREADS};
use crate::analysis::MatrixBatch;

/// The columns of a panel.
pub const PANEL: u64 = 32;
/// The columns of a right-hand side that one group solves for.
pub const STRIP: u64 = 16;
/// The largest side of a matrix that one workgroup rotates.
pub const MAX_JACOBI_SIDE: u64 = 256;

/// The largest side of a matrix that one group handles even where it does not fit in LDS.
const MAX_SMALL_SIDE: u64 = 128;
/// From this height the whole device factors a column sooner than one workgroup does, if the columns are few.
const MIN_TALL_ROWS: u64 = 1 << 14;
const MAX_TALL_COLUMNS: u64 = 1 << 10;
/// The tallest panel that one workgroup factors, however many columns there are.
const MAX_PANEL_ROWS: u64 = 1 << 18;
/// The LDS that is left to reductions, and the most that the triangle of a solve takes.
const SPARE_LDS: u64 = 12 << 10;
const MAX_TRIANGLE_BYTES: u64 = 8 << 10;
/// From this many elements on, a thread has several loads of an operand in flight.
const MIN_FOR_DEEP_LOADS: u64 = 1 << 14;
/// To update one element in one step, and to find a step's pivot, reflector or rotation.
const UPDATE_INSTRUCTIONS: f64 = 6.0;
const STEP_INSTRUCTIONS: f64 = 60.0;
const STEP_BARRIERS: f64 = 4.0;
const JACOBI_SWEEPS: u64 = 8;

/// Whether a batch with this many columns in all is better factored a column at a time, by the whole device.
pub fn is_too_tall_for_panels(rows: u64, columns: u64) -> bool {
    rows > MAX_PANEL_ROWS || rows >= MIN_TALL_ROWS && columns <= MAX_TALL_COLUMNS
}

#[derive(Clone, Copy, Debug)]
pub struct LinalgProblem {
    pub op: Linalg,
    /// Of the first result.
    pub batch: MatrixBatch,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LinalgConfig {
    OneLaunch(MatrixGroupConfig),
    /// With the groups that factor each panel, if the operation has that step.
    Blocked(Option<MatrixGroupConfig>),
}

/// How a launch gives each matrix to one thread group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatrixGroupConfig {
    pub matrices: u64,
    /// The threads of a group, and how many of them lie along a row.
    pub size: u64,
    pub width: u64,
    pub groups_per_workgroup: u64,
    pub in_lds: bool,
    /// The loads that a thread has in flight: from its workspace, and from an operand.
    pub workspace_loads: u64,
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

/// The ways of working on matrices that take `lds_bytes` each, if they fit there.
fn groups(target: &Target, batch: MatrixBatch, lds_bytes: u64) -> Vec<MatrixGroupConfig> {
    if lds_bytes > matrix_lds(target) {
        return groups_in_memory(batch);
    }
    let fitting = (matrix_lds(target) / 2 / lds_bytes).max(1);
    let config = |size: u64| MatrixGroupConfig {
        matrices: batch.count,
        size,
        width: batch.columns.next_power_of_two().min(size),
        groups_per_workgroup: (THREADS.min(size << fitting.ilog2()) / size).clamp(1, batch.count),
        in_lds: true,
        workspace_loads: 1,
        operand_loads: operand_loads(batch),
        triangle_loads: None,
    };
    let per_thread = if batch.count * batch.rows >= target.resident_threads() / 4 { 32 } else { 8 };
    let size = (batch.rows * batch.columns / per_thread).max(batch.rows).next_power_of_two().min(THREADS);
    [size, size / 2].into_iter().filter(|&size| size > 0).map(config).collect()
}

fn groups_in_memory(batch: MatrixBatch) -> Vec<MatrixGroupConfig> {
    let config = |size: u64| MatrixGroupConfig {
        matrices: batch.count,
        size,
        width: batch.columns.next_power_of_two().min(64),
        groups_per_workgroup: 1,
        in_lds: false,
        workspace_loads: if size == MAX_THREADS { 8 } else { 4 },
        operand_loads: operand_loads(batch),
        triangle_loads: None,
    };
    let size = match batch.rows * batch.columns {
        0x8000.. if batch.dtype.bytes() <= 4 => MAX_THREADS,
        0x8000.. => MAX_THREADS / 2,
        _ => THREADS,
    };
    vec![config(size), config(size / 2)]
}

impl LinalgProblem {
    fn is_jacobi(&self) -> bool {
        matches!(self.op, Linalg::Eigh | Linalg::Orthogonalize)
    }

    /// What one group works on in one launch, and the LDS that it would need.
    fn working_set(&self) -> (MatrixBatch, u64) {
        let batch = self.batch;
        let (own, further) = match self.op {
            Linalg::LowerSolve { .. } => {
                (batch.in_strips(STRIP), self.held_triangle().map_or(0, MatrixBatch::lds_bytes))
            }
            Linalg::Lu => (batch, batch.row_numbers(batch.steps()).lds_bytes()),
            Linalg::Qr => (batch, batch.vectors(batch.steps()).lds_bytes()),
            Linalg::Eigh | Linalg::Orthogonalize => {
                (batch.with_even_sides(), batch.with_even_sides().lds_bytes() + batch.rotations().lds_bytes())
            }
            Linalg::Cholesky | Linalg::HouseholderProduct => (batch, 0),
        };
        (own, own.lds_bytes() + further)
    }

    fn held_triangle(&self) -> Option<MatrixBatch> {
        let triangle = self.batch.with_sides(self.batch.rows, self.batch.rows);
        let is_solve = matches!(self.op, Linalg::LowerSolve { .. });
        (is_solve && triangle.lds_bytes() <= MAX_TRIANGLE_BYTES).then_some(triangle)
    }

    fn fits_lds(&self, target: &Target) -> bool {
        self.working_set().1 <= matrix_lds(target)
    }

    fn is_blocked(&self, target: &Target) -> bool {
        match self.op {
            _ if self.is_jacobi() => false,
            Linalg::LowerSolve { .. } => self.batch.rows > MAX_SMALL_SIDE,
            _ => !self.fits_lds(target) && self.batch.rows.max(self.batch.columns) > MAX_SMALL_SIDE,
        }
    }

    /// Whether every candidate uses the results' own memory to work in.
    pub fn works_in_results(&self, target: &Target) -> bool {
        !self.is_jacobi() && (self.is_blocked(target) || !self.fits_lds(target))
    }

    fn panel(&self) -> MatrixBatch {
        let batch = self.batch;
        match self.op {
            Linalg::Cholesky => batch.with_sides(PANEL, PANEL),
            Linalg::Lu => batch.with_sides(batch.rows, PANEL.min(batch.steps())),
            _ => batch.with_sides(batch.rows, PANEL.min(batch.columns)),
        }
    }

    /// A launch in which each group takes its matrix through some steps, which on average update half of it.
    fn group_time(target: &Target, batch: MatrixBatch, steps: u64, config: &MatrixGroupConfig) -> f64 {
        let steps = steps as f64;
        let share = (batch.rows * batch.columns).div_ceil(config.size) as f64;
        let parts = if batch.dtype.is_complex() { 4.0 } else { 1.0 };
        let waits = if config.in_lds { 0.0 } else { steps * share / 2.0 / config.workspace_loads as f64 };
        let launch = Roofline {
            workgroups: config.matrices.div_ceil(config.groups_per_workgroup),
            threads: config.size * config.groups_per_workgroup,
            bytes: 2.0 * batch.elements() as f64 * batch.dtype.bytes() as f64,
            instructions: steps * (STEP_INSTRUCTIONS + parts * UPDATE_INSTRUCTIONS * share / 2.0),
            round_trips: share / config.operand_loads as f64 + waits,
            barriers: steps * STEP_BARRIERS,
        };
        launch.time(target)
    }
}

impl Problem for LinalgProblem {
    type Config = LinalgConfig;

    fn candidates(&self, target: &Target) -> Vec<LinalgConfig> {
        if !self.is_blocked(target) {
            let (batch, lds_bytes) = self.working_set();
            let triangle_loads = self.held_triangle().map(operand_loads);
            let whole = |config| LinalgConfig::OneLaunch(MatrixGroupConfig { triangle_loads, ..config });
            return groups(target, batch, lds_bytes).into_iter().map(whole).collect();
        }
        let panel = self.panel();
        let all = match self.op {
            Linalg::Cholesky => groups(target, panel, panel.lds_bytes()),
            Linalg::Lu | Linalg::Qr => groups_in_memory(panel),
            _ => return vec![LinalgConfig::Blocked(None)],
        };
        all.into_iter().map(|config| LinalgConfig::Blocked(Some(config))).collect()
    }

    fn estimate(&self, target: &Target, config: &LinalgConfig) -> f64 {
        let steps = match self.op {
            Linalg::LowerSolve { .. } => self.batch.rows,
            // Each round rotates the whole of two matrices.
            _ if self.is_jacobi() => 4 * JACOBI_SWEEPS * self.batch.rows,
            _ => self.batch.steps(),
        };
        let panel = match config {
            LinalgConfig::OneLaunch(groups) => return Self::group_time(target, self.working_set().0, steps, groups),
            LinalgConfig::Blocked(panel) => panel,
        };
        let factoring = panel.map_or(0.0, |groups| Self::group_time(target, self.panel(), PANEL, &groups));
        let rest = self.batch.elements().div_ceil(2);
        let bytes = 2.0 * rest as f64 * self.batch.dtype.bytes() as f64;
        let updating = Roofline::per_element(rest, bytes, 2.0 * PANEL as f64).time(target);
        let solving = Roofline::per_element(self.batch.count * self.batch.columns, 0.0, (PANEL * PANEL) as f64);
        steps.div_ceil(PANEL) as f64 * (factoring + solving.time(target) + updating)
    }
}

impl fmt::Display for MatrixGroupConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { size, width, groups_per_workgroup, .. } = self;
        let place = if self.in_lds { "lds" } else { "memory" };
        write!(f, "group={}x{width} groups={groups_per_workgroup} workspace={place}", size / width)
    }
}

impl fmt::Display for LinalgConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OneLaunch(groups) => write!(f, "linalg {groups}"),
            Self::Blocked(None) => write!(f, "blocked linalg panel={PANEL}"),
            Self::Blocked(Some(groups)) => write!(f, "blocked linalg panel={PANEL} {groups}"),
        }
    }
}
