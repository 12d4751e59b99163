//! The GEMM on blocks of matrices.
//!
//! A complex product is one real product with twice the N and twice the K. The rows of A and of C are taken as they
//! lie, and each element of B stands for two by two real ones.

use kernel::{Builder, Index, Unary, Val};
use tile::{Accumulator, Edge, LdsPool, Masked, Source, Tile, Window};

use super::Task;
use super::access::Access;
use super::task::{divide, in_batches};
use crate::emit::contraction::tile_product::TileProduct;
use crate::emit::number::{Number, Total};
use crate::plan::GemmConfig;
use crate::plan::blocked::{Part, Product, View};

pub fn multiply(task: &Task, product: &Product, config: &GemmConfig) {
    let k = task.k;
    let parts = product.c.parts();
    let arguments = task.arguments::<12>();
    let range = |number: usize, unit: u64| [&arguments[2 * number] * unit, &arguments[2 * number + 1] * unit];
    let [m, n, depth] = config.tile.map(u64::from);
    let [rows, columns] = [range(0, 1), range(1, parts)];
    let along_n = k.max_index(&columns[1] - &columns[0] + (n - 1), n) / n;
    let [tile_row, tile_column] = divide(k, &task.number, &along_n);
    let offsets = [tile_row * m, tile_column * n];
    let window = |[top, bottom]: [Index; 2], [left, right]: [Index; 2], offsets: [&Index; 2]| Window {
        origin: [top + offsets[0], left + offsets[1]],
        extents: [bottom, right],
    };
    let own = window(rows, columns, offsets.each_ref());
    let [top, left] = &own.origin;
    let (has_results, is_whole) = match product.part {
        Part::All => (k.bool(true), k.bool(true)),
        Part::Lower => (k.less(left / parts, top + m), k.less((left + (n - 1)) / parts, top + 1)),
        Part::Upper => (k.less(top, (left + n) / parts), k.less(top + (m - 1), left / parts + 1)),
    };
    if config.has_sums_apart {
        k.keep_sums_apart();
    }

    let is_inside = k.and(k.less(top, &own.extents[0]), k.less(left, &own.extents[1]));
    k.when(k.and(is_inside, has_results), || {
        let zero = Index::zero();
        let windows = [
            window(range(2, 1), range(3, parts), [&offsets[0], &zero]),
            window(range(4, parts), range(5, parts), [&offsets[1], &zero]),
        ];
        let [first, end] = range(3, parts);
        let iterations = k.max_index(end - first + (depth - 1), depth) / depth;
        let factors = product.factors.map(|view| task.reader(view));
        let element = |side: usize, row: &Index, column: &Index| Masked {
            value: real_element(k, &factors[side], [if side == 0 { 1 } else { parts }, parts], row, column),
            mask: k.bool(true),
        };
        let batch = product.c.batch;
        let pitch = batch.columns * parts;
        let start = &task.matrix * (batch.rows * pitch);
        let buffer = |access: Access| access.memory.expect("C is in memory").buffer;
        // The sums start from the negative of C, whose loads then overlap those of the operands.
        let signed = |value: Val| if product.subtracts { k.unary(Unary::Neg, value) } else { value };
        let initialize = |sums: &Accumulator| {
            if product.subtracts {
                let c = Source::Address {
                    buffer: buffer(task.reader(product.c)),
                    start: start.clone(),
                    strides: [pitch, 1],
                };
                sums.set(k, &Tile::load(k, sums.layout(), &c, &own, [Edge::Repeat; 2]).map(signed));
            }
        };
        let tile = TileProduct { b: k, config, pool: &LdsPool::new(k) };
        let sums = tile.multiply(windows, zero..iterations, element, initialize);

        let c = buffer(task.writer(product.c));
        let store = |part: Part| {
            tile.store(&sums, &own, |mask, [row, column], sum| {
                let is_in_part = match part {
                    Part::All => k.bool(true),
                    Part::Lower => k.less(column / parts, row + 1),
                    Part::Upper => k.less(row, column / parts + 1),
                };
                k.store_if(k.and(mask, is_in_part), c, &start + row * pitch + column, signed(sum));
            });
        };
        k.branch(is_whole, || store(Part::All), || store(product.part));
    });
}

/// An element of a matrix whose rows and columns each stand for this many real ones.
fn real_element(b: &Builder, matrix: &Access, parts: [u64; 2], row: &Index, column: &Index) -> Val {
    let Number { re, im } = matrix.get(row / parts[0], column / parts[1]);
    let Some(im) = im else { return re.val };
    let gives_real = b.equal(row % parts[0], 0);
    let by_imaginary = b.select(gives_real, if parts[0] == 1 { im.val } else { (-im).val }, re.val);
    b.select(b.equal(column % 2, 0), b.select(gives_real, re.val, im.val), by_imaginary)
}

pub fn sum_parts(task: &Task, view: View) {
    const LOADS: u64 = 8;
    let k = task.k;
    let [rows, start, end, parts] = task.arguments();
    let [row, column] = divide(k, &task.thread(), &k.max_index(&end - &start, 1));
    let column = k.min_index(start + column, view.batch.columns - 1);
    k.when(k.less(&row, &rows), || {
        let sums = task.writer(view);
        let total = Total::new(view.batch.dtype, Number::zero(k, view.batch.dtype));
        in_batches(k, [&Index::zero(), &parts], [1, LOADS], |places| {
            let term = |(part, exists): &(Index, Val)| {
                let top = k.mul(k.value(part), k.value(&rows));
                let own = k.index(k.add(top, k.value(&row)), 0, view.batch.rows as i64 - 1);
                sums.get(own, &column).only_if(*exists)
            };
            total.update(|total| places.iter().map(term).fold(total, |sum, term| sum + term));
        });
        sums.set(&row, &column, total.get());
    });
}
