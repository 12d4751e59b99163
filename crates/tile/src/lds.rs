//! An MMA operand's tile in LDS, and where its elements lie.
//!
//! Its columns are contiguous. They are cut into *planes*, and those into *chunks* of 16 bytes, which is what a lane
//! moves at once. In a plane each row has a *slot*. The chunks of a slot are swizzled by the slot's number, so that no
//! read or write has a bank conflict and no padding is needed.

use std::cell::Cell;

use kernel::{Buffer, Builder, Index, Scalar, Val};
use target::Axis;

use crate::{Interleave, Layout, Tile};

pub const CHUNK_BYTES: u32 = kernel::COPY_BYTES;
/// The width of a plane that suits the reads of AMD's matrix instructions.
pub const PLANE_BYTES: u32 = 4 * CHUNK_BYTES;
/// The width of all the banks together, and of the widest plane.
pub const BANK_BYTES: u32 = 8 * CHUNK_BYTES;
/// The slots that the lanes of a wave read together.
pub const SLOT_GROUP: u32 = 16;

/// The LDS of a kernel's tiles. When they are done with, an epilogue can have it.
pub struct LdsPool {
    buffer: Buffer,
    used: Cell<u32>,
}

impl LdsPool {
    pub fn new(b: &Builder) -> Self {
        Self { buffer: b.shared(Scalar::I8, 0), used: Cell::new(0) }
    }

    /// Lets new tiles have the LDS of all earlier ones, as those of another branch may.
    pub fn clear(&self) {
        self.used.set(0);
    }

    /// Runs `work`, whose tiles give their LDS back when it ends.
    pub fn lend<T>(&self, work: impl FnOnce() -> T) -> T {
        let used = self.used.get();
        let result = work();
        self.used.set(used);
        result
    }

    /// The buffer, and the index in it of `length` elements that nothing else has.
    fn take(&self, b: &Builder, scalar: Scalar, length: u32) -> (Buffer, u32) {
        let start = self.used.get();
        self.used.set((start + length * scalar.bytes() as u32).next_multiple_of(BANK_BYTES));
        b.reserve(self.buffer, self.used.get().into());
        (self.buffer.view(scalar), start / scalar.bytes() as u32)
    }

    /// The first `length` elements, whatever they held. A barrier must come between the two uses.
    pub(crate) fn reuse(&self, b: &Builder, scalar: Scalar, length: u32) -> Buffer {
        b.reserve(self.buffer, u64::from(length) * scalar.bytes());
        self.buffer.view(scalar)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LdsShape {
    pub scalar: Scalar,
    /// A multiple of the interleave's span.
    pub rows: u32,
    /// A whole number of planes.
    pub columns: u32,
    /// A power of two, up to [`BANK_BYTES`].
    pub plane_bytes: u32,
    /// How many copies of the tile there are, so that some can be filled while another is read.
    pub stages: u32,
    /// The order of the rows among the slots.
    pub interleave: Interleave,
}

impl LdsShape {
    /// The elements of a chunk.
    pub(crate) fn chunk(&self) -> u32 {
        CHUNK_BYTES / self.scalar.bytes() as u32
    }

    pub(crate) fn chunks_in_plane(&self) -> u32 {
        self.plane_bytes / CHUNK_BYTES
    }

    /// The columns of a plane.
    pub(crate) fn plane(&self) -> u32 {
        self.chunks_in_plane() * self.chunk()
    }

    pub(crate) fn planes(&self) -> u32 {
        self.columns / self.plane()
    }

    /// Of one stage.
    pub(crate) fn elements(&self) -> u32 {
        self.rows * self.columns
    }
}

pub struct LdsTile {
    pub(crate) shape: LdsShape,
    pub(crate) buffer: Buffer,
    start: u32,
    /// How the threads share the tile on its way from device memory through their registers.
    pub(crate) staging_layout: Layout,
    /// Whether odd and even slots trade places in every other group of eight.
    pub(crate) swizzles_slots: bool,
}

impl LdsTile {
    pub(crate) fn in_pool(b: &Builder, pool: &LdsPool, shape: LdsShape, staging_layout: Layout) -> Self {
        assert!(shape.columns.is_multiple_of(shape.plane()), "a plane is cut short in {shape:?}");
        assert!(shape.rows.is_multiple_of(shape.interleave.span()), "a slot group is cut short in {shape:?}");
        // Neighbouring threads then write every second slot, which must still use both halves of the banks.
        let swizzles_slots =
            shape.plane_bytes < BANK_BYTES && staging_layout.registers_along(Axis::Row) > shape.interleave.ways;
        let (buffer, start) = pool.take(b, shape.scalar, shape.stages * shape.elements());
        Self { shape, buffer, start, staging_layout, swizzles_slots }
    }

    /// Stores a tile of any layout. Stages are counted round and round. Other threads see it after a barrier.
    pub fn store(&self, b: &Builder, stage: &Index, tile: &Tile) {
        let layout = tile.layout();
        assert_eq!(layout.shape(), [self.shape.rows, self.shape.columns], "a tile does not fill its place in LDS");
        let positions = layout.positions(b);
        let width = (1 << layout.run_along(Axis::Column).trailing_zeros()).min(self.shape.chunk());
        for line in layout.lines(Axis::Column) {
            let is_owner = layout.is_owner(b, line[0]);
            for registers in line.chunks(width as usize) {
                let [row, column] = &positions[registers[0]];
                let index = self.index(b, stage, &self.shape.interleave.slot_of(row), column);
                let values: Vec<Val> = registers.iter().map(|&register| tile.values()[register]).collect();
                b.store_if(is_owner, self.buffer, index, b.vector(&values));
            }
        }
    }

    /// Where a stage begins in the buffer.
    pub(crate) fn stage_start(&self, stage: &Index) -> Index {
        stage % self.shape.stages * self.shape.elements() + self.start
    }

    /// The place in its slot of a plane's chunk. It is also the chunk at that place.
    pub(crate) fn swizzle(&self, b: &Builder, slot: &Index, chunk: &Index) -> Index {
        let chunks = self.shape.chunks_in_plane();
        b.xor_index(&(chunk % chunks), &(slot / (BANK_BYTES / self.shape.plane_bytes) % chunks))
    }

    /// Where an element is in the buffer.
    pub(crate) fn index(&self, b: &Builder, stage: &Index, slot: &Index, column: &Index) -> Index {
        let shape = self.shape;
        let chunk = column / shape.chunk();
        let swizzled_slot = match self.swizzles_slots {
            true => slot / 2 * 2 + b.xor_index(&(slot % 2), &(slot / 8 % 2)),
            false => slot.clone(),
        };
        let line = &chunk / shape.chunks_in_plane() * shape.rows + swizzled_slot;
        let within = line * shape.plane() + self.swizzle(b, slot, &chunk) * shape.chunk() + column % shape.chunk();
        self.stage_start(stage) + within
    }
}
