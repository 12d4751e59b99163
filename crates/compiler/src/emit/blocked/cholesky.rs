//! The panels of Cholesky's factorisation.
//!
//! A thread holds one row. Every workgroup factors the block on the diagonal for itself, along with rows of its own below
//! it. A pivot that is not positive and finite becomes NaN, and so does every later one: the last tells whether any failed.

use kernel::Index;
use tile::CHUNK_BYTES;

use super::Task;
use super::task::{either, in_stretches};
use crate::emit::number::{Number, Total};
use crate::emit::thread_group::strided;
use crate::plan::PanelShape;
use crate::plan::blocked::{COLUMN_GROUP, View};

/// The steps of one loop. A row moves up one register in each, so that all are the same code, and each loop has that many
/// columns fewer than the one before it.
const STAGE: u64 = 16;

pub fn panel(task: &Task, view: View, PanelShape { width, threads, .. }: PanelShape) {
    let k = task.k;
    let n = view.batch.rows;
    let dtype = view.batch.dtype;
    let [current, below] = task.arguments();
    let is_below = k.less(&task.number, &below);
    let earlier = &current + &below - &task.number - 1;
    let start = either(k, is_below, &current, &earlier, n.div_ceil(width)) * width;
    let thread = k.thread();
    let is_in_block = k.less(&thread, width);
    let further_row = &start + &task.number * (threads - width) + &thread;
    let stores_block = k.and(k.not(is_below), k.and(is_in_block, k.less(&start + &thread, n)));
    let stores_below = k.and(is_below, k.and(k.not(is_in_block), k.less(&further_row, n)));
    let row = either(k, stores_below, &further_row, &k.min_index(&start + &thread % width, n - 1), n);

    let loaded = task.reader(view).run(&row, &(start.clone()..n.into()), width);
    let own: Vec<Total> = loaded.into_iter().map(|x| Total::new(dtype, x)).collect();
    let a = task.writer(view);
    // The column of each step, from the diagonal down. Even and odd steps have their own, which saves a barrier.
    let columns = task.shared(dtype, 2 * width);
    // The last few results, until they make a whole vector.
    let vector = u64::from(CHUNK_BYTES) / dtype.bytes();
    let results: Vec<Total> = (0..vector).map(|_| Total::new(dtype, Number::zero(k, dtype))).collect();
    let step = |j: Index, length: usize| {
        let first = &j % 2 * width;
        let element = own[0].get();
        k.when(is_in_block, || columns.set(&first + (&thread - &j + width) % width, element));
        k.barrier();
        let square = columns.get(&first).re;
        let square = square.unless(!(square.gt(0.0) & square.lt(f64::INFINITY)), f64::NAN);
        let inverse_root = square.call("rsqrt");
        let result = element.scaled(inverse_root);

        let latest: Vec<Number> = results[1..].iter().map(Total::get).chain([result]).collect();
        for (variable, &value) in results.iter().zip(&latest) {
            variable.set(value);
        }
        let has_vector = k.and(stores_below, k.equal(&j % vector, vector - 1));
        k.when(has_vector, || a.set_run(&row, &(&start + &j / vector * vector..n.into()), latest));
        let column = &start + &j;
        k.when(k.and(stores_block, k.less(&column, &row + 1)), || {
            a.set(&row, &column, result.unless(k.equal(&row, &column), result.real(square.sqrt())));
        });

        let factor = result.scaled(inverse_root);
        in_stretches(k, length, |c| {
            if c > 0 {
                own[c - 1].set(own[c].get().less_product(factor, columns.get(&first + c).conj()));
            }
        });
    };
    for stage in (0..width).step_by(STAGE as usize) {
        k.when(k.less(&start + stage, n), || k.repeat(STAGE, |j| step(j + stage, (width - stage) as usize)));
    }
}

pub fn spread_nan(task: &Task, view: View) {
    let k = task.k;
    let n = view.batch.rows;
    let a = task.writer(View { is_transposed: false, ..view });
    let last: Number = a.get(n - 1, n - 1);
    k.when(last.re.is_nan().val, || {
        let end = k.min_index((&task.number + 1) * (COLUMN_GROUP * n), n * n - 1);
        let first = &task.number * (COLUMN_GROUP * n) + k.thread();
        strided(k, first, end, k.threads().into(), |at| a.set(&at / n, &at % n, last.map(|_| last.re)));
    });
}
