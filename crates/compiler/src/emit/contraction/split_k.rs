//! Where sums go: to the result or, under split-K, to scratch that a second launch adds up in a fixed order.

use ir::{DType, TensorType};
use kernel::{Index, Val, Var, delinearize, linearize};

use super::from_accumulator;
use crate::command::Array;
use crate::emit::{EmitContext, KernelBuilder};
use crate::plan::SplitK;
use crate::scalar::storage;

pub struct Destination<'a> {
    cx: &'a EmitContext<'a>,
    result: &'a TensorType,
    accumulator: DType,
    split_k: SplitK,
    /// The partial sums, by part and then as the result lies.
    scratch: Option<Array>,
}

impl<'a> Destination<'a> {
    pub fn new(cx: &'a EmitContext<'a>, accumulator: DType, split_k: SplitK) -> Self {
        let result = cx.graph.ty(cx.node.results[0]);
        let scratch = (split_k.parts > 1).then(|| cx.scratch(accumulator, split_k.parts * result.elements()));
        Self { cx, result, accumulator, split_k, scratch }
    }

    /// Gives one part's share of an element.
    pub fn write(&self, k: &KernelBuilder, mask: Val, part: &Index, coordinates: &[Index], sum: Val) {
        let Some(scratch) = self.scratch else { return self.write_result(k, mask, coordinates, sum) };
        let position = part * self.result.elements() + linearize(coordinates, &self.result.shape);
        k.store_if(mask, k.output(scratch).buffer, position, sum);
    }

    fn write_result(&self, k: &KernelBuilder, mask: Val, coordinates: &[Index], sum: Val) {
        k.write_if(mask, 0, coordinates, from_accumulator(k, sum, self.accumulator, self.result.dtype));
    }

    /// Appends the second launch, if there is one.
    pub fn finish(self) {
        let Some(scratch) = self.scratch else { return };
        let SplitK { parts, threads, vector, unroll } = self.split_k;
        let count = self.result.elements();
        self.cx.launch((count / vector).div_ceil(threads.into()), threads, |k| {
            let first = k.global_thread() * vector;
            let partial_sums = k.input(scratch).buffer;
            k.when(k.less(&first, count), || {
                let sums: Vec<Var> = (0..vector).map(|_| k.var(k.bits(storage(self.accumulator).0, 0))).collect();
                let add_part = |part: Index| {
                    for (i, &sum) in sums.iter().enumerate() {
                        k.set(sum, k.add(k.get(sum), k.load(partial_sums, &part * count + &first + i)));
                    }
                };
                k.repeat(parts / unroll, |iteration| {
                    for i in 0..unroll {
                        add_part(&iteration * unroll + i);
                    }
                });
                for part in parts / unroll * unroll..parts {
                    add_part(part.into());
                }
                for (i, &sum) in sums.iter().enumerate() {
                    self.write_result(k, k.bool(true), &delinearize(&(&first + i), &self.result.shape), k.get(sum));
                }
            });
        });
    }
}
