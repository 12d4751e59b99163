//! An MMA operand's tile in LDS: where its elements lie, and how a workgroup copies them there.
//!
//! Its rows are M or N, and its columns are K. K is cut into *planes* of 64 bytes, and those into four *chunks* of 16,
//! which is what a lane reads at once. In a plane each row has a *slot*. The chunks of a slot are swizzled by the slot's
//! number, so that no read or write has a bank conflict and no padding is needed.

use kernel::{Buffer, Builder, Index, Scalar, Val};
use target::{Axis, Digit};

use crate::{Edge, Layout, Source, Tile, Window};

pub const CHUNK_BYTES: u32 = 16;
const CHUNKS_IN_PLANE: u32 = 4;
pub const PLANE_BYTES: u32 = CHUNKS_IN_PLANE * CHUNK_BYTES;
/// The slots that the lanes of a wave read together.
pub const SLOT_GROUP: u32 = 16;
/// The neighbouring threads that copy neighbouring runs of rows.
const THREADS_ALONG_ROWS: u32 = 8;

/// How an operand lies in device memory: along which axis of its tile, and in aligned runs of how many elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contiguity {
    pub axis: Axis,
    pub run: u32,
}

impl Contiguity {
    /// No two elements are known to be neighbours.
    pub const NONE: Self = Self { axis: Axis::Column, run: 1 };

    /// For a contiguous dimension of this extent.
    pub fn along(axis: Axis, extent: u64) -> Self {
        Self { axis, run: 1 << extent.trailing_zeros().min(CHUNK_BYTES.ilog2()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LdsShape {
    pub scalar: Scalar,
    /// A multiple of `interleave` slot groups.
    pub rows: u32,
    /// A whole number of planes.
    pub k: u32,
    /// How many copies of the tile there are, so that one can be filled while another is read.
    pub stages: u32,
    /// This many neighbouring rows lie a slot group apart, which puts their products in one lane of the accumulator.
    /// It is a power of two, and is lowered to the rows that a thread copies at once where those are contiguous.
    pub interleave: u32,
}

impl LdsShape {
    /// The elements of a chunk.
    pub(crate) fn chunk(&self) -> u32 {
        CHUNK_BYTES / self.scalar.bytes() as u32
    }

    fn plane(&self) -> u32 {
        CHUNKS_IN_PLANE * self.chunk()
    }

    fn planes(&self) -> u32 {
        self.k / self.plane()
    }
}

pub struct LdsTile {
    shape: LdsShape,
    buffer: Buffer,
    /// How the threads share the tile on its way from device memory.
    copy_layout: Layout,
    /// Whether odd and even slots trade places in every other group of eight.
    swizzles_slots: bool,
}

impl LdsTile {
    /// Declares a tile that is filled from an operand of this contiguity.
    pub fn new(b: &Builder, wave_size: u32, mut shape: LdsShape, contiguity: Contiguity) -> Self {
        assert!(shape.k.is_multiple_of(shape.plane()), "K is not a whole number of planes in {shape:?}");
        assert!(shape.rows.is_multiple_of(SLOT_GROUP * shape.interleave), "a slot group is cut short in {shape:?}");
        let elements = shape.rows * shape.k;
        let per_thread = 1 << (elements / b.threads()).max(1).ilog2();
        let run = contiguity.run.min(shape.chunk());
        let copy_layout = match contiguity.axis {
            Axis::Column => copy_along_k(&shape, run.min(per_thread), wave_size),
            Axis::Row => {
                // A thread transposes its piece in registers, and should store at least a word of each row.
                let word = (4 / shape.scalar.bytes() as u32).max(1);
                let rows = run.min(2 * shape.interleave).min((per_thread / word).max(1));
                shape.interleave = shape.interleave.min(rows);
                copy_along_rows(&shape, [rows, (per_thread / rows).min(shape.chunk())], wave_size)
            }
        };
        // Neighbouring threads then write every second slot, which must still use both halves of the banks.
        let swizzles_slots = copy_layout.registers_along(Axis::Row) > shape.interleave;
        let buffer = b.shared(shape.scalar, (shape.stages * elements).into());
        Self { shape, buffer, copy_layout: copy_layout.dealt_to(b.threads()), swizzles_slots }
    }

    pub fn shape(&self) -> LdsShape {
        self.shape
    }

    /// Loads a window into registers, in the layout that suits both the source and [`LdsTile::store`].
    /// Beyond the last K it is zero, and beyond the last row it repeats earlier ones.
    pub fn fetch(&self, b: &Builder, source: &Source, window: &Window) -> Tile {
        Tile::load(b, &self.copy_layout, source, window, [Edge::Repeat, Edge::Zero])
    }

    /// Stores a tile of any layout. Stages are counted round and round. Other threads see it after a barrier.
    pub fn store(&self, b: &Builder, stage: &Index, tile: &Tile) {
        let layout = tile.layout();
        assert_eq!(layout.shape(), [self.shape.rows, self.shape.k], "a tile does not fill its place in LDS");
        let positions = layout.positions(b);
        let width = (1 << layout.run_along(Axis::Column).trailing_zeros()).min(self.shape.chunk());
        for line in layout.lines(Axis::Column) {
            let is_owner = layout.is_owner(b, line[0]);
            for registers in line.chunks(width as usize) {
                let [row, k] = &positions[registers[0]];
                let index = self.index(b, stage, &self.slot_of(row), k);
                let values: Vec<Val> = registers.iter().map(|&register| tile.values()[register]).collect();
                b.store_if(is_owner, self.buffer, index, b.vector(&values));
            }
        }
    }

    /// One chunk of a slot, as a vector of `scalar`.
    pub(crate) fn read_chunk(&self, b: &Builder, stage: &Index, slot: &Index, chunk: &Index, scalar: Scalar) -> Val {
        let lanes = CHUNK_BYTES / scalar.bytes() as u32;
        let place = self.index(b, stage, slot, &(chunk * self.shape.chunk())) / self.shape.chunk();
        b.load_vector(None, self.buffer.view(scalar), place * lanes, lanes)
    }

    fn slot_of(&self, row: &Index) -> Index {
        let interleave = self.shape.interleave;
        let span = SLOT_GROUP * interleave;
        row / span * span + row % interleave * SLOT_GROUP + row / interleave % SLOT_GROUP
    }

    /// Where an element is in the buffer.
    fn index(&self, b: &Builder, stage: &Index, slot: &Index, k: &Index) -> Index {
        let shape = self.shape;
        let chunk = k / shape.chunk();
        let plane = stage % shape.stages * shape.planes() + &chunk / CHUNKS_IN_PLANE;
        let swizzled_chunk = b.xor_index(&(chunk % CHUNKS_IN_PLANE), &(slot / 2 % CHUNKS_IN_PLANE));
        let swizzled_slot = match self.swizzles_slots {
            true => slot / 2 * 2 + b.xor_index(&(slot % 2), &(slot / 8 % 2)),
            false => slot.clone(),
        };
        ((plane * shape.rows + swizzled_slot) * CHUNKS_IN_PLANE + swizzled_chunk) * shape.chunk() + k % shape.chunk()
    }
}

/// Each thread copies a `run` of K. Neighbours fill one plane of two slots, which is as wide as the banks.
fn copy_along_k(shape: &LdsShape, run: u32, wave_size: u32) -> Layout {
    let threads = [
        Digit::columns(shape.plane() / run, run),
        Digit::rows(2, 1),
        Digit::columns(shape.planes(), shape.plane()),
        Digit::rows(shape.rows / 2, 2),
    ];
    Layout::new(&[Digit::columns(run, 1)], &threads, wave_size).interleaved(Axis::Row, SLOT_GROUP, shape.interleave)
}

/// Each thread copies a piece of `rows` by `k`, which it loads in runs of rows.
fn copy_along_rows(shape: &LdsShape, [rows, k]: [u32; 2], wave_size: u32) -> Layout {
    let together = THREADS_ALONG_ROWS * rows;
    let threads = [
        Digit::rows(THREADS_ALONG_ROWS, rows),
        Digit::columns(shape.chunk() / k, k),
        Digit::rows(shape.rows / together, together),
        Digit::columns(shape.k / shape.chunk(), shape.chunk()),
    ];
    Layout::new(&[Digit::rows(rows, 1), Digit::columns(k, 1)], &threads, wave_size)
}
