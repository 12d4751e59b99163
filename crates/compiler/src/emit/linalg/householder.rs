//! QR factorisation by Householder reflectors `I - tau v v^H`, and the product of such reflectors, as in LAPACK.

use ir::BinaryOp;
use kernel::Index;

use super::matrix::{Matrix, MatrixGroup};
use crate::analysis::MatrixBatch;
use crate::emit::number::{Number, Total};
use crate::emit::thread_group::strided;

pub fn factor(group: &MatrixGroup, batch: MatrixBatch) {
    let list = batch.vectors(batch.steps());
    let a = group.shared(batch);
    let taus = group.shared(list);
    group.load(batch, &a);
    group.k.barrier();
    make_reflectors(group, batch, &a, &taus);
    group.store(batch, 0, |i, j| a.get(i, j));
    group.store(list, 1, |_, j| taus.get(0, j));
}

/// The product is built from the last reflector to the first, so that each touches only the corner that it starts.
pub fn product(group: &MatrixGroup, batch: MatrixBatch, count: u64) {
    let k = group.k;
    let q = group.shared(batch);
    let matrix = &group.threads.task;
    group.each_element(batch, |i, j| q.set(i, j, Number::identity(k, batch.dtype, i, j)));
    k.barrier();
    k.repeat(count, |iteration| {
        let j = -iteration + count - 1;
        let tau = batch.vectors(count).operand(k, 1, matrix, &Index::zero(), &j);
        let vector = |i: &Index| batch.operand(k, 0, matrix, i, &j).of_reflector(i, &j);
        reflect(group, batch, &q, &j, [j.clone(), batch.columns.into()], tau, vector);
    });
    group.store(batch, 0, |i, j| q.get(i, j));
}

/// Applies each to the later columns.
fn make_reflectors(group: &MatrixGroup, batch: MatrixBatch, a: &Matrix, taus: &Matrix) {
    let k = group.k;
    k.repeat(batch.steps(), |j| {
        let alpha = a.get(&j, &j);
        let below = [&j + 1, batch.rows.into()];
        let largest = group.reduce(BinaryOp::Max, batch.dtype, below.clone(), |i| a.get(i, &j).largest_part());
        let is_needless = alpha.im.map_or(largest.eq(0.0), |im| largest.eq(0.0) & im.eq(0.0)).val;
        let scale = largest.binary(kernel::Binary::Maximum, alpha.largest_part());
        let square = |x: Number<'_>| Number::of(k, x.element(batch.dtype)).map(|part| part / scale).abs_squared();
        let sum = group.reduce(BinaryOp::Add, batch.dtype, below, |i| square(a.get(i, &j))) + square(alpha);
        let beta = alpha.real(-(sum.sqrt() * scale).copysign(alpha.re));
        let tau = (beta - alpha).map(|part| part / beta.re).unless(is_needless, alpha.constant(0.0));
        k.barrier();
        k.when(k.not(is_needless), || {
            let scaled = |i: &Index| (a.get(i, &j) / (alpha - beta)).unless(k.equal(i, &j), beta);
            group.threads.each(&j, batch.rows, |i| a.set(&i, &j, scaled(&i)));
        });
        k.when(group.is_leader(), || taus.set(0, &j, tau));
        k.barrier();
        reflect(group, batch, a, &j, [&j + 1, batch.columns.into()], tau.conj(), |i| a.get(i, &j).of_reflector(i, &j));
    });
}

/// Applies a reflector whose vector starts at row `top` to some columns, and ends with a barrier.
fn reflect<'k>(
    group: &MatrixGroup<'k, '_>,
    batch: MatrixBatch,
    a: &Matrix<'k>,
    top: &Index,
    [left, right]: [Index; 2],
    tau: Number<'k>,
    vector: impl Fn(&Index) -> Number<'k>,
) {
    let k = group.k;
    let lane = &group.threads.lane;
    let width = group.config.width;
    let height = group.config.size / width;
    let partial = (height > 1).then(|| group.shared(batch.vectors(height * width)));
    strided(k, left, right.clone(), width, |first| {
        let column = first + lane % width;
        let exists = k.less(&column, &right);
        let rows = [top.clone(), batch.rows.into()];
        let sum = Total::new(batch.dtype, tau.constant(0.0));
        let term = |i: &Index| vector(i).conj() * a.get(i, &column);
        k.when(exists, || group.down_column(rows.clone(), |i| sum.update(|sum| sum + term(&i))));
        if let Some(partial) = &partial {
            partial.set(0, lane, sum.get());
            k.barrier();
            sum.update(|sum| sum.constant(0.0));
            k.repeat(height, |row| sum.update(|sum| sum + partial.get(0, row * width + lane % width)));
        }
        let weight = tau * sum.get();
        k.when(exists, || group.down_column(rows, |i| a.set(&i, &column, a.get(&i, &column) - vector(&i) * weight)));
        k.barrier();
    });
}
