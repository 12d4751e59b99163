//! Kernels that compute each element by itself.

use ir::Value;
use kernel::{Index, delinearize};

use super::output::{Output, store_elements};
use super::{EmitContext, KernelBuilder};
use crate::command::Array;
use crate::context::THREADS;
use crate::plan::{ElementwiseConfig, TransposeConfig};

/// Computes the outputs of a fusion, which all have this many elements.
pub fn emit(cx: &EmitContext, elements: u64, config: &ElementwiseConfig) {
    launch(cx, &Output::all(cx, &cx.fusion.roots), elements, config);
}

/// Writes the elements of a value that is made from nothing.
pub fn fill(cx: &EmitContext, value: Value, array: Array, config: &ElementwiseConfig) {
    launch(cx, &[Output::whole(value, array)], array.length, config);
}

/// Each of many arrays is put into its place by a kernel of its own.
pub fn concatenate(cx: &EmitContext, parts: &[(usize, ElementwiseConfig)]) {
    cx.side_by_side(|| {
        for (operand, config) in parts {
            let output = Output::placed(cx, cx.node.results[0], *operand);
            launch(cx, &[output], cx.operand_type(*operand).elements(), config);
        }
    });
}

fn launch(cx: &EmitContext, outputs: &[Output], elements: u64, config: &ElementwiseConfig) {
    let write = |k: &KernelBuilder, positions: &[Index]| store_elements(k, outputs, positions);
    match config {
        ElementwiseConfig::Linear { vector } => in_order(cx, elements, *vector, write),
        ElementwiseConfig::Tiled(config) => in_tiles(cx, config, write),
    }
}

/// Gives `write` each position below `elements` once: whole vectors, and then the rest one by one.
fn in_order(cx: &EmitContext, elements: u64, vector: u64, write: impl Fn(&KernelBuilder, &[Index])) {
    let vectors = elements / vector;
    let rest = elements % vector;
    cx.launch((vectors + rest).div_ceil(THREADS), THREADS as u32, |k| {
        let thread = k.global_thread();
        k.within(&thread, vectors, |own| write(k, &(0..vector).map(|lane| &own * vector + lane).collect::<Vec<_>>()));
        k.within(&(thread - vectors), rest, |extra| write(k, &[extra + vectors * vector]));
    });
}

/// The same, a block of rows and columns at a time.
fn in_tiles(cx: &EmitContext, config: &TransposeConfig, write: impl Fn(&KernelBuilder, &[Index])) {
    let TransposeConfig { shape: [_, rows, columns], block: [height, width], threads, neighbours, blocks } = *config;
    let [batches, down, across] = threads;
    let counts = config.counts();
    cx.launch(config.grid().iter().product(), THREADS as u32, |k| {
        let corner = delinearize(&k.workgroup(), &config.grid());
        let thread = delinearize(&k.thread(), &[batches, across / neighbours, down, neighbours]);
        let offsets = [thread[0].clone(), thread[2].clone(), &thread[1] * neighbours + &thread[3]];
        let [matrix, row, column] = [0, 1, 2].map(|dim| &corner[dim] * config.tile()[dim] + &offsets[dim]);
        k.within(&matrix, counts[0], |matrix| {
            k.within(&row, counts[1], |row| {
                let write_blocks = |column: &Index, count: u64| {
                    k.within(column, counts[2] - (count - 1) * across, |column| {
                        let first = (&matrix * rows + &row * height) * columns + column * width;
                        let block = || (0..height * width).map(|n| &first + n / width * columns + n % width);
                        let all = (0..count).flat_map(|number| block().map(move |at| at + number * across * width));
                        write(k, &all.collect::<Vec<_>>());
                    });
                };
                write_blocks(&column, blocks);
                k.when(k.not(k.less(&column, counts[2] - (blocks - 1) * across)), || {
                    k.repeat(blocks - 1, |number| write_blocks(&(number * across + &column), 1));
                });
            });
        });
    });
}
