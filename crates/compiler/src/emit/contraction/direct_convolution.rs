//! A convolution with no tiles, such as a depthwise one: a thread sums its own results.

use ir::Node;
use kernel::{Index, Var, delinearize};
use tile::{clamp_run, multiply_add};

use super::operand_at;
use super::split_k::Destination;
use crate::contraction::{Geometry, LHS, RHS};
use crate::cost::direct_convolution::DirectConvolutionConfig;
use crate::emit::{Code, Job};
use crate::scalar::storage;

pub fn emit(job: &Job, node: &Node, config: &DirectConvolutionConfig) {
    let geometry = Geometry::of(job.graph, node);
    let result = job.graph.ty(node.results[0]);
    let destination = Destination::new(job, node, config.accumulator, config.split_k);
    let threads = config.threads_in_grid(result.elements());
    let vectors = result.elements() / config.vector;
    job.launch(threads.div_ceil(config.threads.into()), config.threads, |k| {
        k.when(k.less(k.global_thread(), threads), || {
            let thread = k.index(k.value(k.global_thread()), 0, threads as i64 - 1);
            let split = &thread / vectors;
            let first = &thread % vectors * config.vector;
            let results: Vec<_> = (0..config.vector).map(|i| delinearize(&(&first + i), &result.shape)).collect();
            let sums = accumulate(k, config, &geometry, &split, &results);
            for (coordinates, sum) in results.iter().zip(sums) {
                destination.write(k, k.bool(true), &split, coordinates, k.get(sum));
            }
        });
    });
    destination.finish();
}

/// The sums over one part of K, for the results at the given coordinates.
fn accumulate(
    k: &Code,
    config: &DirectConvolutionConfig,
    geometry: &Geometry,
    split: &Index,
    results: &[Vec<Index>],
) -> Vec<Var> {
    let extent = geometry.sizes().k;
    let iterations = config.iterations(extent);
    let zero = k.bits(storage(config.accumulator).0, 0);
    let sums: Vec<Var> = results.iter().map(|_| k.var(zero)).collect();
    k.repeat(iterations, |iteration| {
        let start = (split * iterations + iteration) * config.unroll;
        let inside = k.less(&start, extent);
        let start = clamp_run(k, &start, extent, config.unroll as u32);
        for offset in 0..config.unroll {
            for (coordinates, &sum) in results.iter().zip(&sums) {
                let counters = geometry.counters_at(coordinates, &(&start + offset));
                let [x, y] = [LHS, RHS].map(|operand| {
                    let element = operand_at(k, geometry, operand, &counters, config.accumulator);
                    k.select(k.and(inside, element.mask), element.value, zero)
                });
                k.set(sum, multiply_add(k, x, y, k.get(sum)));
            }
        }
    });
    sums
}
