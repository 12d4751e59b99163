//! A convolution with no tiles, such as a depthwise one: a thread sums its own results.

use kernel::{Index, Var, delinearize};
use tile::{clamp_run, multiply_add};

use super::operand_at;
use super::split_k::Destination;
use crate::analysis::contraction::{Contraction, LHS, RHS};
use crate::emit::{EmitContext, KernelBuilder};
use crate::plan::DirectConvolutionConfig;
use crate::scalar::storage;

pub fn emit(cx: &EmitContext, config: &DirectConvolutionConfig) {
    let contraction = Contraction::of(cx.graph, cx.node);
    let result = cx.graph.ty(cx.node.results[0]);
    let destination = Destination::new(cx, config.accumulator, config.split_k);
    let threads = config.threads_in_grid(result.elements());
    let vectors = result.elements() / config.vector / config.rows;
    cx.launch(threads.div_ceil(config.threads.into()), config.threads, |k| {
        k.when(k.less(k.global_thread(), threads), || {
            let thread = k.index(k.value(k.global_thread()), 0, threads as i64 - 1);
            let split = &thread / vectors;
            let first = &thread % vectors * config.vector;
            let first = match config.rows {
                1 => first,
                rows => &first / config.row * (rows * config.row) + &first % config.row,
            };
            let offsets = (0..config.rows).flat_map(|row| (0..config.vector).map(move |i| row * config.row + i));
            let results: Vec<_> = offsets.map(|offset| delinearize(&(&first + offset), &result.shape)).collect();
            let sums = accumulate(k, config, &contraction, &split, &results);
            for (coordinates, sum) in results.iter().zip(sums) {
                destination.write(k, k.bool(true), &split, coordinates, k.get(sum));
            }
        });
    });
    destination.finish();
}

/// The sums over one part of K, for the results at the given coordinates.
fn accumulate(
    k: &KernelBuilder,
    config: &DirectConvolutionConfig,
    contraction: &Contraction,
    split: &Index,
    results: &[Vec<Index>],
) -> Vec<Var> {
    let extent = contraction.sizes().k;
    let iterations = config.iterations(extent);
    let zero = k.bits(storage(config.accumulator).0, 0);
    let sums: Vec<Var> = results.iter().map(|_| k.var(zero)).collect();
    k.repeat(iterations, |iteration| {
        let start = (split * iterations + iteration) * config.unroll;
        let inside = k.less(&start, extent);
        let start = clamp_run(k, &start, extent, config.unroll as u32);
        for offset in 0..config.unroll {
            for (coordinates, &sum) in results.iter().zip(&sums) {
                let counters = contraction.counters_at(coordinates, &(&start + offset));
                let [x, y] = [LHS, RHS].map(|operand| {
                    let element = operand_at(k, contraction, operand, &counters, config.accumulator);
                    k.select(k.and(inside, element.mask), element.value, zero)
                });
                k.set(sum, multiply_add(k, x, y, k.get(sum)));
            }
        }
    });
    sums
}
