//! The pipelined main loop: later tiles travel from memory while these are multiplied.

use std::cell::{Cell, OnceCell};
use std::ops::Range;

use kernel::{Builder, Index, Var};
use target::Axis;

use crate::fill::InFlight;
use crate::fragments::Fragments;
use crate::{Accumulator, Fill, Operand};

/// A tile in LDS that the loop fills anew for each iteration.
pub struct Input<'a> {
    /// That of iteration zero.
    pub fill: Fill<'a>,
    /// The axis along which the window moves, by the tile's own size in each iteration.
    pub axis: Axis,
}

pub struct Iteration {
    /// Its number in the loop's range.
    pub number: Index,
    /// The stage that holds its inputs.
    pub stage: Index,
}

/// A loop over inputs that all have the same number of stages, and as many less one on their way.
///
/// Its range may be empty and may be known only at run time, but is the same in all threads of the workgroup. When it
/// ends no copy is in flight, and a barrier must come before any later store to its tiles.
pub struct PipelinedLoop<'a> {
    pub inputs: &'a [Input<'a>],
    /// The iterations in one trip.
    pub unroll: u32,
    /// Without that, a tile of one stage is filled between the iterations, which takes fewer registers.
    pub prefetches: bool,
}

/// What a loop does with its tiles.
trait Body {
    /// Once the first stage is filled.
    fn begin(&self) {}
    fn compute(&self, iteration: &Iteration);
    /// The end of an iteration, after the barrier from which its stage may be overwritten and the next one read.
    fn finish(&self, _next_stage: &Index) {}
}

impl<F: Fn(&Iteration)> Body for F {
    fn compute(&self, iteration: &Iteration) {
        self(iteration);
    }
}

impl PipelinedLoop<'_> {
    pub fn run(&self, b: &Builder, range: Range<Index>, compute: impl Fn(&Iteration)) {
        self.run_body(b, range, &compute);
    }

    /// Adds to an accumulator the products of the `operands` of each stage. If it `reads_ahead`, each step's fragments
    /// are read while those of the step before are multiplied, even across the barrier. That needs two stages.
    pub fn multiply<'t>(
        &self,
        b: &Builder,
        range: Range<Index>,
        accumulator: &Accumulator,
        operands: &dyn Fn(&Index) -> [Operand<'t>; 2],
        reads_ahead: bool,
    ) {
        if reads_ahead {
            self.run_body(b, range, &ReadAhead { b, accumulator, operands, carried: OnceCell::new() });
        } else {
            self.run(b, range, |iteration| accumulator.mma(b, &operands(&iteration.stage)));
        }
    }

    fn run_body(&self, b: &Builder, range: Range<Index>, body: &dyn Body) {
        let length = &range.end - &range.start;
        b.when(b.less(0, &length), || {
            let length = if length.min() > 0 { length.clone() } else { b.index(b.value(&length), 1, length.max()) };
            let stages = self.inputs[0].fill.tile.shape.stages;
            assert!(self.inputs.iter().all(|input| input.fill.tile.shape.stages == stages), "the stages differ");
            let run = Run {
                b,
                options: self,
                start: range.start,
                length,
                stages,
                body,
                copies: Cell::new(0),
                has_only_copies: Cell::new(false),
            };
            match self.prefetches {
                false => run.without_prefetch(),
                true if run.length.max() <= stages.into() => run.filled_once(),
                true => run.pipelined(),
            }
        });
        // That includes the copies that were started before the loop.
        if self.has_direct_inputs() {
            b.await_copies(0, 0);
        }
    }

    fn has_direct_inputs(&self) -> bool {
        self.inputs.iter().any(|input| input.fill.is_direct)
    }
}

/// A loop of at least one iteration. Its *steps* count them from zero.
struct Run<'a> {
    b: &'a Builder,
    options: &'a PipelinedLoop<'a>,
    start: Index,
    length: Index,
    stages: u32,
    body: &'a dyn Body,
    /// Those of a wave for one step.
    copies: Cell<u32>,
    /// Whether nothing passes through registers, so that the loads need not be held apart from the arithmetic.
    has_only_copies: Cell<bool>,
}

impl Run<'_> {
    fn without_prefetch(&self) {
        self.each_step(|step| {
            self.b.barrier();
            for input in self.options.inputs {
                self.fill_of(input, &step).in_pieces(self.b, &step);
            }
            self.b.barrier();
            self.body.compute(&self.iteration(&step));
        });
    }

    fn filled_once(&self) {
        self.fill_first(self.length.max() as u32, 0);
        self.each_step(|step| {
            self.body.compute(&self.iteration(&step));
            self.body.finish(&self.b.min_index(&step + 1, self.length.max() - 1));
        });
    }

    fn pipelined(&self) {
        let b = self.b;
        let ahead = (self.stages - 1).max(1);
        self.fill_first(ahead, ahead - 1);
        self.each_step(|step| {
            let later = &step + ahead;
            let compute = || self.body.compute(&self.iteration(&step));
            let in_flight = if self.has_only_copies.get() {
                let in_flight = self.start_fills(&later);
                compute();
                in_flight
            } else {
                b.overlap(|| self.start_fills(&later), compute)
            };
            if self.stages == 1 {
                b.barrier();
            }
            self.end_fills(&later, in_flight);
            self.synchronize(ahead - 1);
            self.body.finish(&(step + 1));
        });
    }

    /// Starts to fill this many stages, and waits for all but the last few.
    fn fill_first(&self, count: u32, left_in_flight: u32) {
        for step in (0..count).map(Index::from) {
            self.end_fills(&step, self.start_fills(&step));
        }
        self.synchronize(left_in_flight);
        self.body.begin();
    }

    fn synchronize(&self, left_in_flight: u32) {
        if self.options.has_direct_inputs() {
            self.b.await_copies(left_in_flight, self.copies.get());
        }
        self.b.barrier();
    }

    fn each_step(&self, iterate: impl Fn(Index)) {
        let unroll = self.options.unroll;
        let trips = &self.length / unroll;
        self.b.repeat(&trips, |trip| {
            for i in 0..unroll {
                iterate(&trip * unroll + i);
            }
        });
        self.b.repeat(&self.length % unroll, |i| iterate(&trips * unroll + i));
    }

    fn iteration(&self, step: &Index) -> Iteration {
        Iteration { number: &self.start + step, stage: step.clone() }
    }

    /// Steps beyond the last fetch its tiles again, which keeps the loop free of branches.
    fn fill_of<'i>(&self, input: &Input<'i>, step: &Index) -> Fill<'i> {
        let axis = input.axis as usize;
        let size = [input.fill.tile.shape.rows, input.fill.tile.shape.columns][axis];
        let number = &self.start + self.b.min_index(step, &self.length - 1);
        let mut fill = input.fill.clone();
        fill.window.origin[axis] = &fill.window.origin[axis] + number * size;
        fill.is_direct &= self.stages > 1 || self.length.max() == 1;
        fill
    }

    fn start_fills(&self, step: &Index) -> Vec<InFlight> {
        let all: Vec<_> =
            self.options.inputs.iter().map(|input| self.fill_of(input, step).start(self.b, step)).collect();
        let copies = all.iter().map(|fill| if let InFlight::Copies(count) = fill { *count } else { 0 }).sum();
        self.has_only_copies.set(all.iter().all(|fill| matches!(fill, InFlight::Copies(_))));
        // Too low a count only waits for longer.
        self.copies.set(if step.as_constant() == Some(0) { copies } else { self.copies.get().min(copies) });
        if self.options.has_direct_inputs() {
            self.b.end_batch();
        }
        all
    }

    fn end_fills(&self, step: &Index, in_flight: Vec<InFlight>) {
        for (input, fill) in self.options.inputs.iter().zip(in_flight) {
            if let InFlight::Registers(tile) = fill {
                input.fill.tile.store(self.b, step, &tile);
            }
        }
    }
}

/// A GEMM's iteration, which finds its first fragments read and leaves its last step until after the barrier.
struct ReadAhead<'a, 't> {
    b: &'a Builder,
    accumulator: &'a Accumulator,
    operands: &'a dyn Fn(&Index) -> [Operand<'t>; 2],
    /// The fragments that have been read and not multiplied.
    carried: OnceCell<[Vec<Vec<Var>>; 2]>,
}

impl ReadAhead<'_, '_> {
    /// Reads a step, and multiplies the one before it.
    fn advance(&self, stage: &Index, step: u32) {
        let b = self.b;
        let carried = self.carried.get().expect("the loop has begun");
        let get = |vars: &Vec<Vec<Var>>| -> Fragments {
            vars.iter().map(|parts| parts.iter().map(|&var| b.get(var)).collect()).collect()
        };
        let earlier = carried.each_ref().map(get);
        let operands = (self.operands)(stage);
        let later = self.accumulator.read(b, &operands, &step.into());
        self.accumulator.multiply(b, &earlier);
        let reads = |side: usize| later[side].len() as u32 * (1 + u32::from(operands[side].is_transposed()));
        b.interleave(reads(0) + reads(1), (later[0].len() * later[1].len() * later[0][0].len()) as u32);
        for (&var, &value) in carried.iter().flatten().flatten().zip(later.iter().flatten().flatten()) {
            b.set(var, value);
        }
    }
}

impl Body for ReadAhead<'_, '_> {
    fn begin(&self) {
        let b = self.b;
        let first = self.accumulator.read(b, &(self.operands)(&Index::zero()), &Index::zero());
        let declare = |fragments: Fragments| {
            fragments.iter().map(|parts| parts.iter().map(|&value| b.var(value)).collect()).collect()
        };
        self.carried.get_or_init(|| first.map(declare));
    }

    fn compute(&self, iteration: &Iteration) {
        for step in 1..self.accumulator.steps(self.b, &(self.operands)(&iteration.stage)) {
            self.advance(&iteration.stage, step);
        }
    }

    fn finish(&self, next_stage: &Index) {
        self.advance(next_stage, 0);
    }
}
