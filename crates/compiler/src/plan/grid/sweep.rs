//! How a workgroup goes through an array: as a matrix, one tile of a layout at a time.
//!
//! The layout follows from the matrix's size alone. So steps on arrays of one shape agree on who holds what.

use ir::{Dims, Graph, Node, Op, Shape, extents};
use kernel::{Index, delinearize};
use target::Target;
use tile::{Axis, Digit, Interleave, Layout, MmaGrid, SLOT_GROUP};

use super::product::{Matrices, mma_of};
use crate::context::THREADS;
use crate::cost::MAX_THREADS;
use crate::cost::mma::Mma;
use crate::scalar::storage;

/// The most elements of a matrix that a thread takes in one tile, and what it takes of a larger one at a time.
const WHOLE_REGISTERS: u64 = 32;
const PART_REGISTERS: u64 = 16;
/// The same for the sums of a product.
const WHOLE_SUMS: u64 = 128;
const PART_SUMS: u64 = 64;
const PART_ROWS: u64 = 128;
/// The waves of a kernel with products, which are doubled if a lane would have more than [`PART_SUMS`].
const PRODUCT_WAVES: u32 = 4;

#[derive(Clone)]
pub struct Sweep {
    pub shape: Shape,
    /// The dimensions that make up the rows and the columns. None has a single element.
    pub dims: [Dims; 2],
    pub layout: Layout,
}

impl Sweep {
    pub fn extents(&self) -> [u64; 2] {
        self.dims.each_ref().map(|dims| extents(&self.shape, dims).iter().product())
    }

    /// How many tiles cover each axis.
    pub fn tiles(&self) -> [u64; 2] {
        [0, 1].map(|axis| self.extents()[axis].div_ceil(self.layout.shape()[axis].into()))
    }

    pub fn is_whole(&self) -> bool {
        self.tiles() == [1, 1]
    }

    /// Those of the array at a row and a column. Any other dimensions are zero.
    pub fn coordinates(&self, position: &[Index; 2]) -> Vec<Index> {
        let mut coordinates = vec![Index::zero(); self.shape.len()];
        for (dims, position) in self.dims.iter().zip(position) {
            place(&mut coordinates, &self.shape, dims, position);
        }
        coordinates
    }

    /// The sweep over what a reduction along an axis leaves, as an array that has lost no dimension.
    pub fn reduced(&self, axis: Axis) -> Sweep {
        let mut reduced = Sweep { layout: self.layout.reduced(axis), ..self.clone() };
        for dim in std::mem::take(&mut reduced.dims[axis as usize]) {
            reduced.shape[dim] = 1;
        }
        reduced
    }
}

/// Sets the coordinates of some dimensions from a position that runs over them.
pub fn place(coordinates: &mut [Index], shape: &[u64], dims: &[usize], position: &Index) {
    for (&dim, coordinate) in dims.iter().zip(delinearize(position, &extents(shape, dims))) {
        coordinates[dim] = coordinate;
    }
}

/// Those of `dims` that have more than one element.
pub fn varying(shape: &[u64], dims: impl IntoIterator<Item = usize>) -> Dims {
    dims.into_iter().filter(|&dim| shape[dim] > 1).collect()
}

/// The sweeps of one kernel.
pub struct Sweeps {
    pub threads: u32,
    wave_size: u32,
    /// The rows of each product's result, and how it multiplies.
    products: Vec<(u64, Mma)>,
    /// The most waves that share the rows of a product.
    row_waves: u32,
    /// The sizes of the matrices whose rows are reduced, and then of all others.
    matrices: Vec<[u64; 2]>,
}

impl Sweeps {
    pub fn of(body: &Graph, waves: Option<u32>, target: &Target) -> Self {
        let mut products = Vec::new();
        let mut reduced = Vec::new();
        let mut matrices = Vec::new();
        let mut largest = [1, 1];
        let mut most_elements = 1;
        body.walk(&mut |graph: &Graph, node: &Node| {
            for &value in node.operands.iter().chain(&node.results) {
                most_elements = graph.ty(value).elements().max(most_elements);
                if let [leading @ .., last] =
                    &extents(graph.shape(value), &varying(graph.shape(value), 0..graph.ty(value).rank()))[..]
                    && !leading.is_empty()
                {
                    let list = if matches!(node.op, Op::Reduce { .. }) { &mut reduced } else { &mut matrices };
                    list.push([leading.iter().product(), *last]);
                }
            }
            if let Some(mma) = mma_of(graph, node, target) {
                let [m, n] = Matrices::of(graph, node).sizes;
                products.push((m, mma));
                if m * n > largest[0] * largest[1] {
                    largest = [m, n];
                }
            }
        });
        let wave_size = target.wave_size;
        let is_crowded = largest[0] * largest[1] > PART_SUMS * u64::from(PRODUCT_WAVES * wave_size);
        let usual = match products.is_empty() {
            true => (most_elements.next_power_of_two().min(THREADS) as u32).div_ceil(wave_size),
            false => PRODUCT_WAVES << u32::from(is_crowded),
        };
        let waves = waves.unwrap_or(usual).min(MAX_THREADS as u32 / wave_size);
        // A wave that has whole rows reduces them by itself, and has them ready for a further product.
        let wants_rows = !reduced.is_empty() || products.len() > 1;
        let squarish = |rows: &u32| u64::from(*rows * *rows) * largest[1] <= 2 * u64::from(waves) * largest[0];
        let row_waves = (0..=waves.ilog2()).rev().map(|bits| 1 << bits).find(|rows| wants_rows || squarish(rows));
        reduced.extend(matrices);
        Self { threads: waves * wave_size, wave_size, products, row_waves: row_waves.unwrap_or(1), matrices: reduced }
    }

    /// With the last dimension for the columns. A vector is a column if some matrix has a row for each element.
    pub fn natural(&self, shape: &[u64]) -> Sweep {
        let mut rows = varying(shape, 0..shape.len());
        let width = self.matrices.iter().find(|matrix| matches!(rows[..], [dim] if shape[dim] == matrix[0]));
        if let Some(&matrix) = width {
            return Sweep {
                shape: shape.into(),
                dims: [rows, Dims::new()],
                layout: self.layout(matrix).reduced(Axis::Column),
            };
        }
        let columns = rows.pop().into_iter().collect();
        self.sweep(shape, [rows, columns])
    }

    /// Along an axis of one element, all threads have copies.
    pub fn sweep(&self, shape: &[u64], dims: [Dims; 2]) -> Sweep {
        let sizes = dims.each_ref().map(|dims| extents(shape, dims).iter().product());
        let single = Axis::BOTH.into_iter().filter(|&axis| sizes[axis as usize] == 1);
        Sweep {
            shape: shape.into(),
            dims,
            layout: single.fold(self.layout(sizes), |layout, axis| layout.reduced(axis)),
        }
    }

    fn layout(&self, sizes: [u64; 2]) -> Layout {
        match self.products.iter().find(|product| product.0 == sizes[0] && sizes[0] > 1) {
            Some(&(_, mma)) => self.mma_grid(mma, sizes).layout(),
            None => self.blocked(sizes),
        }
    }

    /// One tile of a product of this M and N.
    pub fn mma_grid(&self, mma: Mma, [m, n]: [u64; 2]) -> MmaGrid {
        let threads = u64::from(self.threads);
        let row_waves = self.row_waves.min(1 << m.div_ceil(SLOT_GROUP.into()).ilog2());
        let waves = [row_waves, self.threads / self.wave_size / row_waves];
        let units = waves.map(|waves| u64::from(waves * SLOT_GROUP));
        let mut sides = [m.next_multiple_of(units[0]), n.next_multiple_of(units[1])];
        if sides[0] * sides[1] > WHOLE_SUMS * threads || sides[0] + sides[1] > 4 * PART_ROWS {
            sides[0] = sides[0].min(PART_ROWS.next_multiple_of(units[0]));
            sides[1] = sides[1].min((PART_SUMS * threads / sides[0]).min(PART_ROWS).next_multiple_of(units[1]));
        }
        // A right operand that is read transposed cannot be interleaved along N.
        let for_operands = mma.atom.interleave_for_operands(storage(mma.operand).0);
        let is_interleaved = mma.atom.is_matrix_unit()
            && !mma.atom.reads_transposed()
            && (sides[1] as u32 / waves[1]).is_multiple_of(for_operands.span());
        let interleave = [Interleave::NONE, if is_interleaved { for_operands } else { Interleave::NONE }];
        MmaGrid { atom: mma.atom, extents: sides.map(|side| side as u32), waves, interleave }
    }

    /// Neighbouring threads have neighbouring runs of columns. A row stays within a wave if there are enough rows.
    fn blocked(&self, [rows, columns]: [u64; 2]) -> Layout {
        let threads = u64::from(self.threads);
        let run = [8, 4, 2]
            .into_iter()
            .find(|&run| columns.is_multiple_of(run) && rows * columns >= threads * run)
            .unwrap_or(1);
        let widest = (threads / rows.next_power_of_two()).max(self.wave_size.into());
        let across = columns.div_ceil(run).next_power_of_two().min(widest);
        let down = threads / across;
        let mut repeats = [rows.div_ceil(down), columns.div_ceil(across * run)];
        if repeats[0] * repeats[1] * run > WHOLE_REGISTERS {
            repeats[1] = repeats[1].min(PART_REGISTERS / run);
            repeats[0] = repeats[0].min(PART_REGISTERS / run / repeats[1]);
        }
        let [run, across, down] = [run, across, down].map(|number| number as u32);
        let registers = [
            Digit::columns(run, 1),
            Digit::columns(repeats[1] as u32, across * run),
            Digit::rows(repeats[0] as u32, down),
        ];
        Layout::new(&registers, &[Digit::columns(across, run), Digit::rows(down, 1)], self.wave_size)
    }
}
