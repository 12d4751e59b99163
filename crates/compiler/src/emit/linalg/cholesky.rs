//! Cholesky's factorisation.
//!
//! A pivot that is not positive and finite becomes NaN, and so does every later one: the last tells whether any failed.

use super::matrix::{Matrix, MatrixGroup};
use crate::analysis::MatrixBatch;
use crate::emit::number::{Number, Total};

pub fn emit(group: &MatrixGroup, batch: MatrixBatch) {
    let k = group.k;
    let a = group.shared(batch);
    group.load(batch, &a);
    k.barrier();
    factor(group, &a, batch.rows);
    let last = a.get(batch.rows - 1, batch.rows - 1);
    group.store(batch, 0, |i, j| a.get(i, j).unless(last.re.is_nan().val, last));
}

/// Takes a column at a time. A thread has whole rows, and works out each pivot for itself.
fn factor(group: &MatrixGroup, a: &Matrix, side: u64) {
    let k = group.k;
    let dtype = a.dtype();
    k.repeat(side, |j| {
        let pivot = Total::new(dtype, Number::zero(k, dtype));
        group.threads.each(&j, side, |i| {
            let rest = Total::new(dtype, a.get(&i, &j));
            let square = Total::new(dtype, a.get(&j, &j));
            k.repeat(&j, |p| {
                let above = a.get(&j, &p);
                rest.update(|rest| rest - a.get(&i, &p) * above.conj());
                square.update(|square| square.real(square.re - above.abs_squared()));
            });
            let square = square.get();
            let is_positive = square.re.gt(0.0) & square.re.lt(f64::INFINITY);
            let root = square.real(square.re.sqrt()).map(|part| part.unless(!is_positive, f64::NAN));
            pivot.update(|_| root);
            k.when(k.less(&j, &i), || a.set(&i, &j, rest.get().map(|part| part / root.re)));
        });
        k.barrier();
        k.when(group.is_leader(), || a.set(&j, &j, pivot.get()));
    });
    k.barrier();
}
