//! The gradient of pooling, without atomics: each window notes its choice, and each element then asks the windows
//! that cover it.

use ir::{DType, Graph, Op, Shape, WindowDim};
use kernel::{Builder, Index, Scalar, Val, delinearize, linearize};

use super::tuple;
use crate::analysis::{UNROLLED_STEPS, counting_type};
use crate::command::Array;
use crate::emit::{EmitContext, KernelBuilder};
use crate::generate::{Variables, select_all, zero};
use crate::plan::PoolingConfig;
use crate::scalar::{self, Expr};

pub fn emit(cx: &EmitContext, &PoolingConfig { vector }: &PoolingConfig) {
    let Op::SelectAndScatter { window, select, scatter } = &cx.node.op else { unreachable!("not a pooling") };
    let [shape, windows] = [0, 1].map(|i| cx.operand_type(i).shape.clone());
    let sizes: Shape = window.iter().map(|dim| dim.size).collect();
    let taps: u64 = sizes.iter().product();
    let tap_type = if taps <= i8::MAX as u64 { DType::I8 } else { counting_type(taps) };
    let choices = cx.scratch(tap_type, windows.iter().product());
    let pooling = Pooling { window, shape, windows, sizes, choices, vector };
    cx.each(choices.length / vector, |k, thread| pooling.choose(k, &(thread * vector), select));
    cx.each(cx.operand_type(0).elements() / vector, |k, thread| pooling.collect(k, &(thread * vector), scatter));
}

struct Pooling<'a> {
    window: &'a [WindowDim],
    /// The shapes of the operand, of the array of windows, and of one window.
    shape: Shape,
    windows: Shape,
    sizes: Shape,
    /// The tap that each window chooses; negative if it covers only padding.
    choices: Array,
    /// The neighbouring channels that one thread takes.
    vector: u64,
}

impl Pooling<'_> {
    fn tap_register(&self) -> Scalar {
        scalar::register(counting_type(self.sizes.iter().product())).0
    }

    /// The coordinates of this thread's channels, from those of the first.
    fn channels<'s>(&self, first: &'s [Index]) -> impl Iterator<Item = Vec<Index>> + use<'s> {
        (0..self.vector).map(move |channel| {
            let mut coordinates = first.to_vec();
            if let Some(last) = coordinates.last_mut() {
                *last = &*last + channel;
            }
            coordinates
        })
    }

    fn choose(&self, k: &KernelBuilder, first: &Index, select: &Graph) {
        let origin = delinearize(first, &self.windows);
        let none = [zero(k, k.cx.operand_type(0).dtype), tuple::integer(Expr::of(k, -1, self.tap_register()))];
        let best: Vec<_> = (0..self.vector).map(|_| Variables::new(k, &none)).collect();
        each_step(k, self.sizes.iter().product(), |tap| {
            let offset = delinearize(&tap, &self.sizes);
            let (inside, coordinates) = all_steps(k, &self.shape, |d| {
                let dim = self.window[d];
                (&origin[d] * dim.stride + &offset[d] * dim.window_dilation - dim.pad_low, dim.base_dilation)
            });
            let tap = tuple::integer(Expr::of(k, tap, self.tap_register()));
            for (best, at) in best.iter().zip(self.channels(&coordinates)) {
                let old = best.get(k);
                let candidate = k.operand_if(inside, 0, &at);
                let keeps = k.apply(select, &[old[0], candidate])[0].expr(k) & old[1].expr(k).ge(0);
                best.set(k, &select_all(k, k.and(inside, (!keeps).val), &[candidate, tap], &old));
            }
        });
        for (channel, best) in best.iter().enumerate() {
            k.output(self.choices).store(k, first + channel, scalar::convert(k, best.get(k)[1], self.choices.dtype));
        }
    }

    fn collect(&self, k: &KernelBuilder, first: &Index, scatter: &Graph) {
        let window = self.window;
        let windows = &self.windows;
        // At most this many windows cover an element along each dimension.
        let covering: Shape = (window.iter().zip(windows))
            .map(|(dim, &count)| ((dim.size - 1) * dim.window_dilation / dim.stride + 1).min(count))
            .collect();
        let padded: Vec<_> = (delinearize(first, &self.shape).iter().zip(window))
            .map(|(coordinate, dim)| coordinate * dim.base_dilation + dim.pad_low)
            .collect();
        let sums: Vec<_> = (0..self.vector).map(|_| Variables::new(k, &[k.operand(2, &[])])).collect();
        each_step(k, covering.iter().product(), |iteration| {
            let origin: Vec<_> = (delinearize(&iteration, &covering).iter().enumerate())
                .map(|(d, step)| k.min_index(&padded[d] / window[d].stride, windows[d] - 1) + step - (covering[d] - 1))
                .collect();
            let (covers, offset) =
                all_steps(k, &self.sizes, |d| (&padded[d] - &origin[d] * window[d].stride, window[d].window_dilation));
            let covers = k.and(covers, all_steps(k, windows, |d| (origin[d].clone(), 1)).0);
            let tap = tuple::integer(Expr::of(k, linearize(&offset, &self.sizes), self.tap_register()));
            for (sum, at) in sums.iter().zip(self.channels(&origin)) {
                let choice = k.input(self.choices).load_if(k, covers, linearize(&at, windows));
                let is_chosen = scalar::convert(k, choice, tap.dtype).expr(k).eq(tap.expr(k));
                let added = k.apply(scatter, &[sum.get(k)[0], k.operand_if(covers, 1, &at)]);
                sum.set(k, &select_all(k, k.and(covers, is_chosen.val), &added, &sum.get(k)));
            }
        });
        for (channel, sum) in sums.iter().enumerate() {
            k.write_at(k.bool(true), 0, first + channel, sum.get(k)[0]);
        }
    }
}

/// A short loop is written out, so that its loads are in flight together.
fn each_step(b: &Builder, count: u64, body: impl Fn(Index)) {
    if count > UNROLLED_STEPS {
        return b.repeat(count, body);
    }
    for step in 0..count {
        body(step.into());
    }
}

/// Divides a distance by a step along each dimension, and says whether all go evenly and stay within `shape`.
fn all_steps(b: &Builder, shape: &[u64], along: impl Fn(usize) -> (Index, u64)) -> (Val, Vec<Index>) {
    let mut fits = b.bool(true);
    let mut steps = |dim| {
        let (distance, step) = along(dim);
        let quotient = &distance / step;
        fits = b.and(fits, b.and(b.equal(distance % step, 0), b.in_range(&quotient, shape[dim])));
        quotient
    };
    let coordinates = (0..shape.len()).map(&mut steps).collect();
    (fits, coordinates)
}
