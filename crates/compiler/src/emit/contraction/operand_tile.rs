//! An MMA operand's tile in LDS, as its configuration has it.

use kernel::{Builder, Index};
use tile::{Axis, Edge, Fill, Input, LdsPool, LdsTile, Masked, Operand, Source, Window};

use crate::plan::{Mma, TileLoad};

type Generator<'a> = Box<dyn Fn(&[Index; 2]) -> Masked + 'a>;

/// Its positions, windows and axes are the operand's, whose columns are K, however it lies in LDS.
pub struct OperandTile<'a> {
    pub tile: LdsTile,
    load: TileLoad,
    /// Of the positions in LDS.
    generator: Generator<'a>,
}

impl<'a> OperandTile<'a> {
    pub fn new(
        b: &Builder,
        pool: &LdsPool,
        (mma, load): (Mma, TileLoad),
        extents: [u32; 2],
        stages: u32,
        element: impl Fn(&Index, &Index) -> Masked + 'a,
    ) -> Self {
        let contiguity = if load.is_transposed { load.contiguity.transposed() } else { load.contiguity };
        let tile = LdsTile::new(b, pool, mma.atom.wave_size, load.lds_shape(mma, extents, stages), contiguity);
        let generator = move |[row, column]: &[Index; 2]| match load.is_transposed {
            true => element(column, row),
            false => element(row, column),
        };
        Self { tile, load, generator: Box::new(generator) }
    }

    /// Beyond the last K it is zero, and beyond the last row it repeats earlier ones.
    pub fn fill(&self, window: Window) -> Fill<'_> {
        let (window, edges) = match self.load.is_transposed {
            true => (window.transposed(), [Edge::Zero, Edge::Repeat]),
            false => (window, [Edge::Repeat, Edge::Zero]),
        };
        Fill {
            tile: &self.tile,
            source: Source::Generator(&self.generator),
            window,
            edges,
            is_direct: self.load.is_direct,
        }
    }

    pub fn input(&self, window: Window, axis: Axis) -> Input<'_> {
        Input { fill: self.fill(window), axis: if self.load.is_transposed { axis.other() } else { axis } }
    }

    pub fn operand(&self, stage: &Index) -> Operand<'_> {
        self.tile.operand(stage, self.load.is_transposed)
    }

    /// The operand with its rows for K.
    pub fn transposed_operand(&self, stage: &Index) -> Operand<'_> {
        self.tile.operand(stage, !self.load.is_transposed)
    }
}
