//! Moves a tile from one layout to another.

use kernel::{Buffer, Builder, Cast, Compare, Index, Scalar, Val};

use crate::{Layout, Tile};

impl Tile {
    /// The same elements in another layout. They go through LDS unless each thread holds its own already.
    pub fn convert_layout(&self, b: &Builder, layout: &Layout) -> Tile {
        let [rows, columns] = layout.shape();
        assert_eq!(self.layout().shape(), [rows, columns], "layouts differ in shape");
        if let Some(tile) = self.renumber_registers(layout) {
            return tile;
        }
        // With an odd pitch, a column is spread over the banks as a row is.
        let pitch = columns | 1;
        let scratch = Scratch::new(b, b.scalar(self.values()[0]), rows * pitch);
        for (register, [row, column]) in self.layout().positions(b).into_iter().enumerate() {
            scratch.store_if(b, self.layout().is_owner(b, register), row * pitch + column, self.values()[register]);
        }
        b.barrier();
        let values = layout.positions(b).into_iter().map(|[row, column]| scratch.load(b, row * pitch + column));
        let tile = Tile::new(layout, values.collect());
        // In a loop, the next iteration stores to the same place.
        b.barrier();
        tile
    }

    pub(crate) fn renumber_registers(&self, layout: &Layout) -> Option<Tile> {
        let registers = self.layout().registers_for(layout)?;
        Some(Tile::new(layout, registers.into_iter().map(|register| self.values()[register]).collect()))
    }
}

/// LDS through which threads pass scalars of any type to each other.
pub(crate) struct Scratch {
    buffer: Buffer,
    scalar: Scalar,
}

impl Scratch {
    pub fn new(b: &Builder, scalar: Scalar, length: u32) -> Self {
        let stored = if scalar == Scalar::Bool { Scalar::I8 } else { scalar };
        Self { buffer: b.shared(stored, length.into()), scalar }
    }

    pub fn store_if(&self, b: &Builder, mask: Val, index: Index, value: Val) {
        b.store_if(mask, self.buffer, index, b.cast(Cast::Unsigned, value, self.buffer.scalar));
    }

    pub fn load(&self, b: &Builder, index: Index) -> Val {
        let stored = b.load(self.buffer, index);
        if self.scalar == Scalar::Bool { b.compare(Compare::Ne, stored, b.int(Scalar::I8, 0)) } else { stored }
    }
}
