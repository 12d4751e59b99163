//! Kernels that compute each element by itself.

use ir::Value;
use kernel::{Index, delinearize};

use super::output::{Output, store_elements};
use super::{EmitContext, KernelBuilder};
use crate::command::Array;
use crate::context::THREADS;
use crate::generate::At;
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
        &ElementwiseConfig::Staged { shape, side } => through_lds(cx, &outputs[0], shape, side),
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

/// Neighbouring threads compute neighbours down a column of a tile, and write neighbours along a row.
fn through_lds(cx: &EmitContext, output: &Output, [batch, rows, columns]: [u64; 3], side: u64) {
    let grid = [batch, rows.div_ceil(side), columns.div_ceil(side)];
    let dtype = cx.graph.dtype(output.value);
    // With one more bank in each line, a wave meets no bank twice either way.
    let pitch = side + (4 / dtype.bytes()).max(1);
    cx.launch(grid.iter().product(), THREADS as u32, |k| {
        let tile = k.shared_elements(dtype, side * pitch);
        let corner = delinearize(&k.workgroup(), &grid);
        let lane = k.thread() % side;
        let lines = (0..side).step_by((THREADS / side) as usize).map(|first| k.thread() / side + first);
        // The last tile each way is moved back inside. Where two overlap, only the earlier one writes.
        let [top, left] =
            [(1, rows), (2, columns)].map(|(dim, extent)| k.min_index(&corner[dim] * side, extent - side));
        let at = |row: &Index, column: &Index| {
            let position = (&corner[0] * rows + &top + row) * columns + &left + column;
            At::position(k, k.bool(true), &position, cx.graph.shape(output.value))
        };
        let computed = Vec::from_iter(lines.clone().map(|column| k.element(output.value, &at(&lane, &column))));
        for (column, element) in lines.clone().zip(computed) {
            tile.store(k, column * pitch + &lane, element);
        }
        k.barrier();
        let is_own_column = k.not(k.less(&left + &lane, &corner[2] * side));
        for row in lines {
            let is_own = k.and(is_own_column, k.not(k.less(&top + &row, &corner[1] * side)));
            output.store_if(k, is_own, output.position(k, &at(&row, &lane)), tile.load(k, &lane * pitch + &row));
        }
    });
}
