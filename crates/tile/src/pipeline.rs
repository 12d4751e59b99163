//! The pipelined main loop: the next tiles travel from memory while these are multiplied.

use std::ops::Range;

use kernel::{Builder, Index};
use target::Axis;

use crate::{LdsTile, Source, Tile, Window};

/// A tile in LDS that the loop fills anew for each iteration.
pub struct Input<'a> {
    pub tile: &'a LdsTile,
    pub source: Source<'a>,
    /// The window of iteration zero.
    pub window: Window,
    /// The axis along which the window moves, by the tile's own size in each iteration.
    pub axis: Axis,
}

/// A part of each iteration. A GEMM has one, and attention has one for each of its two products.
pub struct Phase<'a> {
    /// The tiles that `compute` finds filled. No other phase may read them.
    pub inputs: &'a [Input<'a>],
    /// What it stores in LDS, the next phase sees.
    pub compute: &'a dyn Fn(&Iteration),
}

pub struct Iteration {
    /// Its number in the loop's range.
    pub number: Index,
    /// The stage that holds its inputs.
    pub stage: Index,
}

/// Runs the phases in turn for each number in `range`, `unroll` iterations to a trip. While one phase computes, the
/// inputs of the next are loaded.
///
/// The range may be empty and may be known only at run time, but is the same in all threads of the workgroup.
/// A barrier must come between the loop and any later store to its tiles.
pub fn pipelined_loop(b: &Builder, range: Range<Index>, unroll: u32, phases: &[Phase]) {
    let length = &range.end - &range.start;
    b.when(b.less(0, &length), || {
        let length = if length.min() > 0 { length.clone() } else { b.index(b.value(&length), 1, length.max()) };
        let pipeline = Pipeline { b, start: range.start, length, phases };
        pipeline.run(unroll);
    });
}

/// A loop of at least one iteration. Its *steps* count them from zero.
struct Pipeline<'a> {
    b: &'a Builder,
    start: Index,
    length: Index,
    phases: &'a [Phase<'a>],
}

impl Pipeline<'_> {
    fn run(&self, unroll: u32) {
        let first = &self.phases[0];
        self.store(first, &Index::zero(), &self.fetch(first, &Index::zero()));
        let trips = &self.length / unroll;
        self.b.repeat(&trips, |trip| {
            for i in 0..unroll {
                self.iterate(&trip * unroll + i);
            }
        });
        self.b.repeat(&self.length % unroll, |i| self.iterate(&trips * unroll + i));
    }

    fn iterate(&self, step: Index) {
        let b = self.b;
        let iteration = Iteration { number: &self.start + &step, stage: step.clone() };
        for (place, phase) in self.phases.iter().enumerate() {
            let compute = || (phase.compute)(&iteration);
            b.barrier();
            if let Some(next) = self.phases.get(place + 1) {
                let tiles = b.overlap(|| self.fetch(next, &step), compute);
                self.store(next, &step, &tiles);
            } else if self.length.max() == 1 {
                compute();
            } else {
                // The last iteration fetches its own tiles again, which keeps the loop free of branches.
                let next = &self.phases[0];
                let tiles = b.overlap(|| self.fetch(next, &b.min_index(&step + 1, &self.length - 1)), compute);
                let overwrites_own_inputs =
                    place == 0 && next.inputs.iter().any(|input| input.tile.shape().stages == 1);
                if overwrites_own_inputs {
                    b.barrier();
                }
                self.store(next, &(&step + 1), &tiles);
            }
        }
    }

    fn fetch(&self, phase: &Phase, step: &Index) -> Vec<Tile> {
        let fetch = |input: &Input| {
            let axis = input.axis as usize;
            let size = [input.tile.shape().rows, input.tile.shape().k][axis];
            let mut window = input.window.clone();
            window.origin[axis] = &window.origin[axis] + (&self.start + step) * size;
            input.tile.fetch(self.b, &input.source, &window)
        };
        phase.inputs.iter().map(fetch).collect()
    }

    fn store(&self, phase: &Phase, stage: &Index, tiles: &[Tile]) {
        for (input, tile) in phase.inputs.iter().zip(tiles) {
            input.tile.store(self.b, stage, tile);
        }
    }
}
