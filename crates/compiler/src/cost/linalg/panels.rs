//! The sizes of a blocked algorithm's blocks, and the shapes of the kernels that work on its panels.
//!
//! A panel that fits the registers of one workgroup is factored there, since a barrier costs a tenth of a launch. A
//! taller one is spread over the device, and takes a launch for each column.

use target::Target;

use super::STEP_INSTRUCTIONS;
use crate::analysis::MatrixBatch;
use crate::cost::{Machine, Roofline, THREADS, VECTOR_BYTES};

const MAX_TRIANGLE_SIDE: u64 = 64;
const MIN_THREADS: u64 = 64;
/// The columns of a panel that has pivots or reflectors. No wave has fewer lanes.
const MAX_PANEL_WIDTH: u64 = 32;
/// With fewer columns in a panel, the launches between panels cost as much as one for each column.
const MIN_PANEL_WIDTH: u64 = 8;
/// Panels of up to this many rows share their kernel.
const MIN_HELD_ROWS: u64 = 256;
/// The most workgroups that share a panel. Each reads what all have found.
const MAX_SHARING_WORKGROUPS: u64 = 512;
/// The columns of a right-hand side that a thread solves for.
const MAX_STRIP: u64 = 8;
/// The most columns of a right-hand side whose other rows are updated without a GEMM.
const MAX_FEW_COLUMNS: u64 = 64;
const MIN_BLOCK: u64 = 64;
const MAX_BLOCK: u64 = 512;
/// The blocks that a large matrix has. More would each move the rest of it for too few products, and with fewer, more
/// of the work would be in products too small to fill the device.
const BLOCKS: u64 = 16;
const MIN_K_OF_PART: u64 = 128;
const MAX_PARTS: u64 = 64;
/// Of a compute unit in one launch. Desktop drivers reset a GPU that stays in one kernel for long, and the slowest takes
/// a twentieth of a second for this many in double precision.
const MAX_MULTIPLY_ADDS: u64 = 1 << 28;
/// The vectors that the reduction to a condensed form gathers before a GEMM applies them.
pub const PENDING_VECTORS: u64 = 64;

/// How a workgroup lies on a panel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PanelShape {
    /// The panel's columns.
    pub width: u64,
    pub threads: u64,
    /// The rows that a thread has a part of at one time.
    pub rows: u64,
}

impl PanelShape {
    /// The rows of a workgroup in which each thread has one column.
    pub fn rows_by_columns(self) -> u64 {
        self.threads / self.width * self.rows
    }
}

/// The columns whose update of the rest of the matrix is one GEMM.
pub fn block(steps: u64) -> u64 {
    (1 << (steps / BLOCKS).max(1).ilog2()).clamp(MIN_BLOCK, MAX_BLOCK)
}

/// The elements that a thread can keep in its registers. LLVM takes as many again for their next values.
fn capacity(target: &Target, batch: MatrixBatch) -> u64 {
    let registers = target.register_limit(THREADS as u32) / if target.schedules_greedily() { 4 } else { 2 };
    4 * u64::from(registers) / batch.dtype.bytes()
}

/// The side of a triangle of which each thread holds a row.
pub fn triangle_side(target: &Target, batch: MatrixBatch) -> u64 {
    capacity(target, batch).min(MAX_TRIANGLE_SIDE)
}

/// For a workgroup that has such a triangle and some of the rows beyond it, where this many of those are to be done.
pub fn beyond_triangle(target: &Target, batch: MatrixBatch, rows: u64) -> PanelShape {
    let width = triangle_side(target, batch);
    let threads = if rows <= target.units() * (THREADS / 2 - width) { THREADS / 2 } else { THREADS };
    PanelShape { width, threads, rows: 1 }
}

pub fn strip(batch: MatrixBatch) -> u64 {
    batch.columns.next_power_of_two().min(MAX_STRIP).min(4 * VECTOR_BYTES / batch.dtype.bytes())
}

/// Whether the kernel that solves with a block on the diagonal should update the other rows of these sides too.
pub fn has_few_sides(target: &Target, sides: MatrixBatch) -> bool {
    let strips = sides.columns.div_ceil(strip(sides));
    strips == 1 || sides.columns <= MAX_FEW_COLUMNS && sides.count * strips * sides.rows <= target.filling_threads()
}

fn panel_width(batch: MatrixBatch) -> u64 {
    batch.steps().next_power_of_two().min(MAX_PANEL_WIDTH)
}

/// The rows to make room for, so that few different kernels serve all of a matrix's panels.
fn held_rows(batch: MatrixBatch, rows: u64) -> u64 {
    rows.next_power_of_two().max(MIN_HELD_ROWS).min(batch.rows)
}

/// For a panel of this many rows in one workgroup, whose threads have whole rows.
pub fn held_by_rows(target: &Target, batch: MatrixBatch, rows: u64) -> Option<PanelShape> {
    let rows = held_rows(batch, rows);
    let threads = rows.next_power_of_two().clamp(MIN_THREADS, THREADS);
    let own = rows.div_ceil(threads);
    let fitting = capacity(target, batch) / own.next_power_of_two();
    let width = panel_width(batch).min(fitting);
    (width >= MIN_PANEL_WIDTH.min(panel_width(batch))).then_some(PanelShape { width, threads, rows: own })
}

/// The same, where each thread has a part of one column.
pub fn held_by_columns(target: &Target, batch: MatrixBatch, rows: u64) -> Option<PanelShape> {
    let width = panel_width(batch);
    let elements = held_rows(batch, rows) * width;
    let capacity = capacity(target, batch);
    let threads = (8 * elements / capacity).next_power_of_two().clamp(MIN_THREADS, THREADS);
    let own = elements.div_ceil(threads).next_multiple_of(4);
    (own <= capacity).then_some(PanelShape { width, threads, rows: own })
}

/// For a panel that several workgroups share, and the most of them.
pub fn spread(target: &Target, batch: MatrixBatch) -> (PanelShape, u64) {
    let width = panel_width(batch);
    let few = (2 * VECTOR_BYTES / batch.dtype.bytes()).max(4);
    let is_large = batch.count * batch.rows * width > target.units() * THREADS * few;
    let shape =
        PanelShape { width, threads: THREADS, rows: if is_large && batch.dtype.bytes() <= 8 { 2 * few } else { few } };
    let filling = (target.filling_workgroups() / batch.count).clamp(1, MAX_SHARING_WORKGROUPS);
    (shape, batch.rows.div_ceil(shape.rows_by_columns()).min(filling))
}

/// The rows to give one launch, where each takes this many multiply-adds. It is a multiple of `unit`.
pub fn rows_in_launch(target: &Target, multiply_adds: u64, unit: u64) -> u64 {
    (target.units() * MAX_MULTIPLY_ADDS / multiply_adds.max(1) / unit).max(1) * unit
}

/// The parts to cut K into, for each of a batch of products with few results.
pub fn parts_of_k(target: &Target, count: u64, [m, n, k]: [u64; 3]) -> u64 {
    let tiles = count * m.div_ceil(MIN_BLOCK) * n.div_ceil(MIN_BLOCK);
    (target.filling_workgroups() / tiles).min(k / MIN_K_OF_PART).clamp(1, MAX_PARTS)
}

/// How a matrix is multiplied by a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixVectorShape {
    /// The lanes that share some rows, and how many those are.
    pub lanes: u64,
    pub rows: u64,
    /// The neighbours that a lane loads at once, and its loads of one row that are in flight.
    pub vector: u64,
    pub loads: u64,
}

pub fn matrix_vector(target: &Target, batch: MatrixBatch) -> MatrixVectorShape {
    let vector = VECTOR_BYTES / batch.dtype.bytes();
    let vectors = batch.columns.div_ceil(vector);
    let lanes = (vectors / 4).next_power_of_two().min(target.wave_size.into());
    let rows = if target.fills_device(batch.count * batch.rows * lanes / 2) { 4 } else { 2 };
    MatrixVectorShape { lanes, rows, vector, loads: vectors.div_ceil(lanes).min(8 / rows) }
}

/// Of a launch whose threads each go through this many steps, one after another, and move this many bytes.
pub fn time(target: &Target, workgroups: u64, threads: u64, steps: u64, bytes: u64) -> f64 {
    let launch = Roofline {
        workgroups,
        threads,
        bytes: (workgroups * threads) as f64 * bytes as f64,
        instructions: 2.0 * STEP_INSTRUCTIONS * steps as f64,
        round_trips: 2.0,
        barriers: steps as f64,
    };
    launch.time(target)
}
