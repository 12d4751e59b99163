//! Jacobi's methods for eigenvectors and singular vectors, with all the rotations of a round applied at once.

use ir::BinaryOp;
use kernel::{Atomic, Binary, Index, Scalar};

use super::matrix::{Matrix, MatrixGroup};
use crate::analysis::MatrixBatch;
use crate::emit::number::{Number, Total, power_of_two_below, roundoff};
use crate::scalar::Expr;

/// Convergence is quadratic, and takes about ten.
const MAX_SWEEPS: i64 = 40;

/// Where the rotations multiply the matrix.
#[derive(Clone, Copy, PartialEq)]
pub enum Sides {
    /// A Hermitian `a` becomes diagonal.
    Both,
    /// `a^H a` becomes diagonal, without being formed.
    Right,
}

pub fn emit(group: &MatrixGroup, batch: MatrixBatch, sides: Sides) {
    let k = group.k;
    let padded = batch.with_even_sides();
    let n = batch.rows;
    let even = padded.rows;
    let [a, vectors, rotations] = [padded, padded, batch.rotations()].map(|batch| group.shared(batch));
    group.each_element(padded, |i, j| {
        let given = batch.operand(k, 0, &group.threads.task, &k.min_index(i, n - 1), &k.min_index(j, n - 1));
        a.set(i, j, given.unless(k.or(k.equal(i, n), k.equal(j, n)), given.constant(0.0)));
        vectors.set(i, j, Number::identity(k, batch.dtype, i, j));
    });
    k.barrier();
    let all = [Index::zero(), (even * even).into()];
    let largest = group.reduce(BinaryOp::Max, batch.dtype, all, |at| a.get(at / even, at % even).largest_part());
    k.barrier();
    // Scaling by a power of two is exact, and keeps the squares and the thresholds in range.
    let unit = power_of_two_below(largest);
    let factor = unit.recip();
    group.each_element(padded, |i, j| a.set(i, j, a.get(i, j).scaled(factor)));
    k.barrier();
    Jacobi { group, a: &a, vectors: &vectors, rotations: &rotations, even, largest: largest * factor, sides }
        .converge();
    let checked =
        |x: Number<'_>| Number::of(k, x.element(batch.dtype)).map(|part| part.unless(!largest.is_finite(), f64::NAN));
    group.store(batch, usize::from(sides == Sides::Right), |i, j| checked(vectors.get(i, j)));
    match sides {
        Sides::Both => group.store(batch.vectors(n), 1, |_, j| checked(a.get(j, j).scaled(unit))),
        Sides::Right => group.store(batch, 0, |i, j| checked(a.get(i, j).scaled(unit))),
    }
}

struct Jacobi<'a, 'k, 'j> {
    group: &'a MatrixGroup<'k, 'j>,
    a: &'a Matrix<'k>,
    vectors: &'a Matrix<'k>,
    /// For each pair of a round, its rotation's sine, and how much that moves the diagonal.
    rotations: &'a Matrix<'k>,
    even: u64,
    largest: Expr<'k>,
    sides: Sides,
}

/// The matrix `[[c, s], [-conj(s), c]]`.
#[derive(Clone, Copy)]
struct Rotation<'k> {
    sine: Number<'k>,
    /// `1 - c`, with which a small rotation adds little rounding error.
    versine: Expr<'k>,
}

impl<'k> Rotation<'k> {
    fn new(sine: Number<'k>) -> Self {
        let square = sine.abs_squared();
        Self { sine, versine: square / ((-square + 1.0).sqrt() + 1.0) }
    }

    /// A row of two elements times the rotation.
    fn apply(self, [x, y]: [Number<'k>; 2]) -> [Number<'k>; 2] {
        [x - (x.scaled(self.versine) + self.sine.conj() * y), y + (self.sine * x - y.scaled(self.versine))]
    }

    fn conj(self) -> Self {
        Self { sine: self.sine.conj(), ..self }
    }
}

impl<'k> Jacobi<'_, 'k, '_> {
    /// Sweeps until no matrix of the workgroup rotates any more.
    fn converge(&self) {
        let k = self.group.k;
        let word = |value| k.int(Scalar::I32, value);
        let last_active = k.shared(Scalar::I32, 1);
        let sweep = k.var(word(0));
        k.when(k.equal(k.thread(), 0), || k.store(last_active, 0, word(0)));
        k.barrier();
        let goes_on = || {
            let done = Expr::new(k, k.get(sweep));
            let active = Expr::new(k, k.load(last_active, 0));
            k.barrier();
            (done.eq(active) & done.lt(MAX_SWEEPS)).val
        };
        k.repeat_while(goes_on, || {
            k.set(sweep, k.add(k.get(sweep), word(1)));
            k.repeat(self.even - 1, |round| {
                self.choose_rotations(&round, || _ = k.atomic(Atomic::SMax, last_active, 0, k.get(sweep)));
                k.barrier();
                self.rotate(&round);
                k.barrier();
            });
        });
    }

    fn pair(&self, round: &Index, number: &Index) -> [Index; 2] {
        let k = self.group.k;
        let others = self.even - 1;
        let moving = k.value_as((round - number + others) % others, Scalar::I32);
        let second = k.select(k.equal(number, 0), k.value_as(others, Scalar::I32), moving);
        [(round + number) % others, k.index(second, 0, others as i64)]
    }

    /// The elements `pp`, `qq` and `pq` of the matrix that is to become diagonal.
    fn block(&self, [p, q]: &[Index; 2]) -> [Number<'k>; 3] {
        let k = self.group.k;
        let a = self.a;
        if self.sides == Sides::Both {
            return [(p, p), (q, q), (p, q)].map(|(i, j)| a.get(i, j));
        }
        let sums = [(); 3].map(|()| Total::new(a.dtype(), Number::zero(k, a.dtype())));
        k.repeat(self.even, |row| {
            let x = a.get(&row, p);
            let y = a.get(&row, q);
            for (sum, (x, y)) in sums.iter().zip([(x, x), (y, y), (x, y)]) {
                sum.update(|sum| sum + x.conj() * y);
            }
        });
        sums.map(|sum| sum.get())
    }

    fn choose_rotations(&self, round: &Index, note_activity: impl FnOnce()) {
        let k = self.group.k;
        let a = self.a;
        let roundoff = roundoff(a.dtype());
        // A coupling is negligible beside its two diagonal elements, or beside the rounding error of the largest.
        let noise = self.largest * roundoff;
        let (floor, tolerance) = match self.sides {
            Sides::Both => (noise, roundoff),
            Sides::Right => (noise * noise, roundoff * (self.even as f64).sqrt().max(3.0)),
        };
        self.group.threads.each(0, self.even / 2, |number| {
            let [Number { re: upper, .. }, Number { re: lower, .. }, coupling] = self.block(&self.pair(round, &number));
            let size = coupling.abs();
            let matters = size.gt((upper.abs().sqrt() * lower.abs().sqrt()).binary(Binary::Maximum, floor) * tolerance);
            let cotangent = (lower * 0.5 - upper * 0.5) / size;
            let tangent = (cotangent.abs() + cotangent.fma(cotangent, 1.0).sqrt()).recip().copysign(cotangent);
            let sine = coupling.map(|part| part / size * (tangent / tangent.fma(tangent, 1.0).sqrt()));
            for (row, value) in [sine, sine.real(tangent * size)].into_iter().enumerate() {
                self.rotations.set(row, &number, value.unless((!matters).val, value.constant(0.0)));
            }
            k.when(matters.val, note_activity);
        });
    }

    /// Each thread takes the blocks where two pairs cross, in the matrix and in the vectors.
    fn rotate(&self, round: &Index) {
        let k = self.group.k;
        let pairs = self.even / 2;
        self.group.threads.each(0, pairs * pairs, |at| {
            let numbers = [&at / pairs, at % pairs];
            let [rows, columns] = numbers.each_ref().map(|number| self.pair(round, number));
            let [left, right] = numbers.each_ref().map(|number| Rotation::new(self.rotations.get(0, number)));
            let block = |matrix: &Matrix<'k>| rows.each_ref().map(|i| columns.each_ref().map(|j| matrix.get(i, j)));
            let put = |matrix: &Matrix, block: [[Number; 2]; 2]| {
                for at in 0..4 {
                    matrix.set(&rows[at / 2], &columns[at % 2], block[at / 2][at % 2]);
                }
            };
            put(self.vectors, block(self.vectors).map(|row| right.apply(row)));
            let old = block(self.a);
            if self.sides == Sides::Right {
                return put(self.a, old.map(|row| right.apply(row)));
            }
            let on_diagonal = || {
                let shift = self.rotations.get(1, &numbers[0]);
                let zero = old[0][0].constant(0.0);
                put(self.a, [[old[0][0] - shift, zero], [zero, old[1][1] + shift]]);
            };
            k.branch(k.equal(&numbers[0], &numbers[1]), on_diagonal, || {
                let [upper, lower] = old.map(|row| right.apply(row));
                let [first, second] = [0, 1].map(|j| left.conj().apply([upper[j], lower[j]]));
                put(self.a, [[first[0], second[0]], [first[1], second[1]]]);
            });
        });
    }
}
