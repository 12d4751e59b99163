//! LU factorisation with partial pivoting.

use kernel::{Builder, Index, Scalar};

use super::matrix::{Matrix, MatrixGroup};
use crate::analysis::MatrixBatch;
use crate::emit::number::{Number, better_pivot};
use crate::emit::tuple;
use crate::generate::Variables;
use crate::scalar::Expr;

pub fn emit(group: &MatrixGroup, batch: MatrixBatch) {
    let k = group.k;
    let list = batch.row_numbers(batch.steps());
    let a = group.shared(batch);
    let pivots = group.shared(list);
    group.load(batch, &a);
    k.barrier();
    k.repeat(batch.steps(), |j| eliminate(group, batch, &a, &pivots, j));
    group.store(batch, 0, |i, j| a.get(i, j));
    group
        .store(batch.row_numbers(batch.rows), 2, |_, row| origin(k, list.columns, row, |j| pivots.get(0, j).re).into());
    group.store(list, 1, |_, j| pivots.get(0, j));
}

/// The row that this many exchanges have brought to `row`, found by undoing them.
pub fn origin<'b>(b: &'b Builder, steps: u64, row: &Index, pivot: impl FnOnce(&Index) -> Expr<'b>) -> Expr<'b> {
    let place = b.var(b.value_as(row, Scalar::I32));
    b.repeat(steps, |iteration| {
        let j = -iteration + steps - 1;
        let at = Expr::new(b, b.get(place));
        let upper = Expr::of(b, &j, Scalar::I32);
        let lower = pivot(&j);
        b.set(place, at.unless(at.eq(upper), lower).unless(at.eq(lower), upper).val);
    });
    Expr::new(b, b.get(place))
}

fn eliminate<'k>(group: &MatrixGroup<'k, '_>, batch: MatrixBatch, a: &Matrix<'k>, pivots: &Matrix, j: Index) {
    let k = group.k;
    let row = choose_pivot(group, a, &j, batch.rows);
    k.barrier();
    k.when(group.is_leader(), || pivots.set(0, &j, Number::from(Expr::of(k, &row, Scalar::I32))));
    group.threads.each(0, batch.columns, |column| a.swap_rows([&j, &row], &column));
    k.barrier();
    let pivot = a.get(&j, &j);
    k.when(pivot.size().ne(0.0).val, || {
        group.threads.each(&j + 1, batch.rows, |i| a.set(&i, &j, a.get(&i, &j) / pivot))
    });
    k.barrier();
    let [below, after] = [batch.rows, batch.columns].map(|end| [&j + 1, end.into()]);
    group.subtract_outer_product(a, below, after, |i| a.get(i, &j), |column| a.get(&j, column));
    k.barrier();
}

/// The first row from the diagonal down with the largest element in column `j`.
fn choose_pivot(group: &MatrixGroup, a: &Matrix, j: &Index, rows: u64) -> Index {
    let k = group.k;
    let candidate = |i: &Index| [a.get(i, j).pivot_key(), Expr::of(k, i, Scalar::I32)].map(tuple::integer);
    let best = Variables::new(k, &candidate(j));
    group.threads.each(j + 1, rows, |i| best.set(k, &better_pivot(k, &best.get(k), &candidate(&i))));
    group.threads.reduce(best.get(k), |x, y| better_pivot(k, x, y))[1].expr(k).below(rows)
}
