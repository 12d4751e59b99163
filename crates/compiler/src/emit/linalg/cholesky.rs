//! Cholesky's factorisation.
//!
//! A pivot that is not positive becomes NaN, and so does every later one: the last tells whether any failed.

use kernel::Index;

use super::blocked::{Panel, Substitution, UpdateTile};
use super::matrix::{Matrix, MatrixGroup, Total};
use super::number::Number;
use crate::analysis::MatrixBatch;
use crate::emit::EmitContext;
use crate::emit::thread_group::strided;
use crate::plan::{MatrixGroupConfig, PANEL};

pub fn in_one_launch(group: &MatrixGroup, batch: MatrixBatch) {
    let k = group.k;
    let a = group.workspace(batch, Some(0));
    group.load(batch, &a);
    k.barrier();
    factor(group, &a, &[Index::zero(), batch.rows.into()]);
    let last = a.get(batch.rows - 1, batch.rows - 1);
    k.barrier();
    group.store(batch, 0, |i, j| a.get(i, j).unless(last.re.is_nan().val, last));
}

pub fn in_panels(cx: &EmitContext, batch: MatrixBatch, groups: &MatrixGroupConfig) {
    let work = batch.stored(cx, Some(0));
    let n = batch.rows;
    work.load(cx, 0);
    Panel::each(cx, n, false, |panel| {
        let block = MatrixBatch { rows: PANEL, columns: PANEL, ..batch };
        MatrixGroup::launch(cx, groups, |group| {
            let k = group.k;
            let [start, end] = panel.range(group.k);
            let a = work.matrix(k, &group.threads.task);
            let diagonal = group.shared(block);
            let each = |body: &dyn Fn(&Index, &Index)| {
                group.each_element(block, |i, j| {
                    k.when(k.and(k.less(&start + i, &end), k.less(j, i + 1)), || body(i, j))
                });
            };
            each(&|i, j| diagonal.set(i, j, a.get(&start + i, &start + j)));
            k.barrier();
            factor(group, &diagonal, &[Index::zero(), k.min_index(&end - &start, PANEL)]);
            k.when(group.threads.is_needed, || each(&|i, j| a.set(&start + i, &start + j, diagonal.get(i, j))));
        });
        Substitution::launch(cx, batch, |solver| {
            let k = solver.k;
            let row = &solver.vector;
            let a = work.matrix(k, &solver.matrix);
            let range = panel.range(k);
            let finish = |j: &Index, rest, pivot: Number| a.keep(row, j, Number::map(rest, |part| part / pivot.re));
            solver.fetch(&range, |j, p| a.get(j, p).conj());
            solver.solve(k.less(&range[1], row + 1), &range, |j| a.get(row, j), finish);
        });
        UpdateTile::launch(cx, batch, |tile| {
            let k = tile.k;
            let a = work.matrix(tile.k, &tile.matrix);
            let range = panel.range(tile.k);
            k.when(k.less(&tile.offset[1], &tile.offset[0] + 1), || {
                let subtract = |i: &Index, j: &Index, sum| k.when(k.less(j, i + 1), || a.set(i, j, a.get(i, j) - sum));
                tile.multiply([&range[1]; 2], &range, |i, p| a.get(i, p), |p, j| a.get(j, p).conj(), subtract);
            });
        });
    });
    work.each_element(cx, |k, [matrix, i, j]| {
        let a = work.matrix(k, matrix);
        let last = a.get(n - 1, n - 1);
        k.when(k.and(last.re.is_nan().val, k.less(i + j, 2 * (n - 1))), || a.set(i, j, last));
    });
    work.store(cx, 0);
}

/// Factors a diagonal block, a column at a time. A thread has whole rows, and works out each pivot for itself.
fn factor(group: &MatrixGroup, a: &Matrix, [start, end]: &[Index; 2]) {
    let k = group.k;
    let dtype = a.dtype();
    strided(k, start.clone(), end.clone(), 1, |j| {
        let pivot = Total::new(dtype, Number::zero(k, dtype));
        group.threads.each(&j, end, |i| {
            let rest = Total::new(dtype, a.get(&i, &j));
            let square = Total::new(dtype, a.get(&j, &j));
            strided(k, start.clone(), j.clone(), 1, |p| {
                let above = a.get(&j, &p);
                rest.update(|rest| rest - a.get(&i, &p) * above.conj());
                square.update(|square| square.real(square.re - above.abs_squared()));
            });
            let square = square.get();
            let root = square.real(square.re.sqrt()).map(|part| part.unless(!square.re.gt(0.0), f64::NAN));
            pivot.update(|_| root);
            k.when(k.less(&j, &i), || a.set(&i, &j, rest.get().map(|part| part / root.re)));
        });
        k.barrier();
        k.when(group.is_leader(), || a.set(&j, &j, pivot.get()));
    });
    k.barrier();
}
