//! LU factorisation with partial pivoting.

use kernel::{Index, Scalar};

use super::blocked::{Panel, Substitution, UpdateTile};
use super::matrix::{Matrix, MatrixGroup};
use super::number::Number;
use crate::analysis::MatrixBatch;
use crate::emit::thread_group::strided;
use crate::emit::tuple;
use crate::emit::{EmitContext, KernelBuilder};
use crate::generate::{Variables, select_all};
use crate::plan::MatrixGroupConfig;
use crate::scalar::{Element, Expr};

pub fn in_one_launch(group: &MatrixGroup, batch: MatrixBatch) {
    let k = group.k;
    let list = batch.row_numbers(batch.steps());
    let a = group.workspace(batch, Some(0));
    let pivots = group.workspace(list, Some(1));
    group.load(batch, &a);
    k.barrier();
    factor(group, &a, &pivots, batch.rows, [Index::zero(), list.columns.into()], batch.columns.into());
    group.store(batch, 0, |i, j| a.get(i, j));
    group.store(batch.row_numbers(batch.rows), 2, |_, row| origin(k, &pivots, list.columns, row));
    k.barrier();
    group.store(list, 1, |_, j| pivots.get(0, j));
}

pub fn in_panels(cx: &EmitContext, batch: MatrixBatch, groups: &MatrixGroupConfig) {
    let work = batch.stored(cx, Some(0));
    let pivots = batch.row_numbers(batch.steps()).stored(cx, Some(1));
    let steps = pivots.batch.columns;
    work.load(cx, 0);
    Panel::each(cx, steps, false, |panel| {
        MatrixGroup::launch(cx, groups, |group| {
            let [a, pivots] = [work, pivots].map(|x| x.matrix(group.k, &group.threads.task));
            let range = panel.range(group.k);
            factor(group, &a, &pivots, batch.rows, range.clone(), range[1].clone());
        });
        Substitution::launch(cx, batch, |solver| {
            let k = solver.k;
            let column = &solver.vector;
            let range = panel.range(solver.k);
            let [a, pivots] = [work, pivots].map(|x| x.matrix(k, &solver.matrix));
            let is_after = k.less(&range[1], column + 1);
            solver.fetch(&range, |i, j| a.get(i, j));
            k.when(k.and(solver.exists, k.or(k.less(column, &range[0]), is_after)), || {
                strided(k, range[0].clone(), range[1].clone(), 1, |j| {
                    a.swap_rows([&j, &pivots.get(0, &j).re.below(batch.rows)], column);
                });
            });
            solver.solve(is_after, &range, |i| a.get(i, column), |i, x, _| a.keep(i, column, x));
        });
        UpdateTile::launch(cx, batch, |tile| {
            let a = work.matrix(tile.k, &tile.matrix);
            let range = panel.range(tile.k);
            let subtract = |i: &Index, j: &Index, sum| a.set(i, j, a.get(i, j) - sum);
            tile.multiply([&range[1]; 2], &range, |i, p| a.get(i, p), |p, j| a.get(p, j), subtract);
        });
    });
    work.store(cx, 0);
    let permutation = batch.row_numbers(batch.rows).stored(cx, Some(2));
    permutation.fill(cx, |k, matrix, _, row| origin(k, &pivots.matrix(k, matrix), steps, row));
}

/// The row that the exchanges have brought to `row`, found by undoing them.
fn origin<'k>(k: &'k KernelBuilder, pivots: &Matrix<'k>, steps: u64, row: &Index) -> Number<'k> {
    let place = k.var(k.value_as(row, Scalar::I32));
    k.repeat(steps, |iteration| {
        let j = -iteration + steps - 1;
        let at = Expr::new(k, k.get(place));
        let upper = Expr::of(k, &j, Scalar::I32);
        let lower = pivots.get(0, &j).re;
        k.set(place, at.unless(at.eq(upper), lower).unless(at.eq(lower), upper).val);
    });
    Number { re: Expr::new(k, k.get(place)), im: None }
}

/// Eliminates below the diagonal in columns `start..end`, and touches only the columns from `start` up to `right`.
fn factor<'k>(
    group: &MatrixGroup<'k, '_>,
    a: &Matrix<'k>,
    pivots: &Matrix,
    rows: u64,
    [start, end]: [Index; 2],
    right: Index,
) {
    let k = group.k;
    strided(k, start.clone(), end, 1, |j| {
        let row = choose_pivot(group, a, &j, rows);
        k.barrier();
        k.when(group.is_leader(), || pivots.set(0, &j, Number { re: Expr::of(k, &row, Scalar::I32), im: None }));
        group.threads.each(&start, &right, |column| a.swap_rows([&j, &row], &column));
        k.barrier();
        let pivot = a.get(&j, &j);
        let below = [&j + 1, rows.into()];
        k.when(pivot.size().ne(0.0).val, || {
            group.each_row(below.clone(), |i| a.get(i, &j) / pivot, |i, x| a.set(i, &j, x))
        });
        k.barrier();
        group.subtract_outer_product(a, below, [&j + 1, right], |i| a.get(i, &j), |column| a.get(&j, column));
        k.barrier();
    });
}

/// The first row from the diagonal down with the largest element in column `j`.
fn choose_pivot(group: &MatrixGroup, a: &Matrix, j: &Index, rows: u64) -> Index {
    let k = group.k;
    // As integers, sizes keep their order, and NaN has a place in it.
    let candidate = |i: &Index| [a.get(i, j).size().abs().bits(), Expr::of(k, i, Scalar::I32)].map(tuple::integer);
    let better = |x: &[Element], y: &[Element]| {
        let [size, row, other_size, other_row] = [x[0], x[1], y[0], y[1]].map(|element| element.expr(k));
        select_all(k, size.gt(other_size).unless(size.eq(other_size), row.lt(other_row)).val, x, y)
    };
    let best = Variables::new(k, &candidate(j));
    group.each_row([j + 1, rows.into()], candidate, |_, next| best.set(k, &better(&best.get(k), &next)));
    group.threads.reduce(best.get(k), better)[1].expr(k).below(rows)
}
