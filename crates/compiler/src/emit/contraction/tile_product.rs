//! One workgroup's tile of a GEMM, from its operands' windows to its results.

use std::cell::Cell;
use std::ops::Range;

use kernel::{Builder, Index, Val};
use tile::{Accumulator, Axis, Edge, LdsPool, Masked, MmaGrid, PipelinedLoop, Tile, Window};

use super::operand_tile::OperandTile;
use crate::plan::GemmConfig;
use crate::scalar::storage;

pub struct TileProduct<'a> {
    pub b: &'a Builder,
    pub config: &'a GemmConfig,
    pub pool: &'a LdsPool,
}

impl TileProduct<'_> {
    /// Adds up some iterations' products. `element` takes the side, which is 0 for A and 1 for B, a row and a K.
    pub fn multiply(
        &self,
        windows: [Window; 2],
        iterations: Range<Index>,
        element: impl Fn(usize, &Index, &Index) -> Masked,
        initialize: impl FnOnce(&Accumulator),
    ) -> Tile {
        let Self { b, config, pool } = *self;
        let element = &element;
        let tiles = [0, 1].map(|side| {
            let extents = [config.tile[side], config.tile[2]];
            let own = move |row: &Index, column: &Index| element(side, row, column);
            OperandTile::new(b, pool, (config.mma, config.loads[side]), extents, config.stages, own)
        });
        let inputs = [0, 1].map(|side| {
            let mut input = tiles[side].input(windows[side].clone(), Axis::Column);
            // A copy of zeros reads nothing, where much of the tile would repeat its last row.
            if input.fill.is_direct && windows[side].extents[0].max() < config.tile[side].into() {
                input.fill.edges = [Edge::Zero; 2];
            }
            input
        });

        let of_stage = |stage: &Index| tiles.each_ref().map(|tile| tile.operand(stage));
        let grid = MmaGrid::of(config.mma.atom, config.waves, &of_stage(&Index::zero()));
        let accumulator = Accumulator::new(b, grid, storage(config.mma.accumulator).0);
        initialize(&accumulator);
        let main_loop = PipelinedLoop { inputs: &inputs, unroll: config.unroll, prefetches: true };
        main_loop.multiply(b, iterations, &accumulator, &of_stage, config.reads_ahead);
        accumulator.get(b)
    }

    /// As [`Tile::store`].
    pub fn store(&self, sums: &Tile, window: &Window, write: impl Fn(Val, &[Index; 2], Val)) {
        let Self { b, config, pool } = *self;
        let written = Cell::new(0u32);
        let in_batches = |mask: Val, position: &[Index; 2], sum: Val| {
            write(mask, position, sum);
            written.set(written.get() + 1);
            if config.epilogue_batch.is_some_and(|batch| written.get().is_multiple_of(batch)) {
                b.pin();
            }
        };
        match config.drain {
            Some(drain) => sums.store_through_lds(b, pool, drain, window, in_batches),
            None => sums.store(b, window, in_batches),
        }
    }
}
