//! Eigenvectors and singular vectors.
//!
//! A matrix beyond LDS is condensed to a tridiagonal one, whose eigenvectors are then reflected back. A smaller one has
//! Jacobi's rotations.

use ir::{BinaryOp, Builder, CondensedForm, Direction, Linalg, Op, SingularVectors, TensorType, Value};
use target::Target;

use super::matrices::{
    COLUMNS, ROWS, abs_squared, adjoint, as_rows, as_vectors, basis, extents, factor, or_zero, real_part, reduce,
    scale, stretch, take_columns, triangle,
};
use super::scaling::Magnitude;
use crate::analysis::MatrixBatch;
use crate::cost::linalg::LinalgProblem;

pub fn eigh(b: &mut Builder, a: Value) -> Vec<Value> {
    let magnitude = Magnitude::of(b, a);
    let normalized = magnitude.normalize(b, a);
    let [packed, taus, diagonal, couplings] = factor(b, Linalg::Condense(CondensedForm::Tridiagonal), &[normalized]);
    let [vectors, values] = tridiagonal_eigh(b, diagonal, couplings);
    let vectors = reflect(b, [packed, taus], vectors);
    vec![magnitude.or_nan(b, vectors), magnitude.restore(b, values)]
}

pub fn tridiagonalize(b: &mut Builder, a: Value) -> Vec<Value> {
    let magnitude = Magnitude::of(b, a);
    let normalized = magnitude.normalize(b, a);
    let [packed, vectors @ ..] = factor::<4>(b, Linalg::Condense(CondensedForm::Tridiagonal), &[normalized]);
    let [taus, diagonal, couplings] = vectors.map(|vector| as_rows(b, vector));
    let [packed, taus] = [packed, taus].map(|x| magnitude.or_nan(b, x));
    vec![packed, taus, magnitude.restore(b, diagonal), magnitude.restore(b, couplings)]
}

pub fn svd(b: &mut Builder, target: &Target, a: Value, vectors: SingularVectors) -> Vec<Value> {
    let [_, rows, columns] = extents(b, a);
    let tall = if rows < columns { adjoint(b, a) } else { a };
    let found = Triplets::of_tall(b, target, tall, vectors == SingularVectors::Full);
    let [left, right] = if rows < columns { [found.right, found.left] } else { [found.left, found.right] };
    vec![found.values, left, adjoint(b, right)]
}

pub fn orthogonalize(b: &mut Builder, target: &Target, a: Value) -> Vec<Value> {
    let found = Triplets::of_tall(b, target, a, false);
    vec![scale(b, BinaryOp::Multiply, found.left, found.values), found.right]
}

/// The singular values, as a row, and the vectors, as columns.
struct Triplets {
    values: Value,
    left: Value,
    right: Value,
}

impl Triplets {
    /// A QR factorisation first makes the matrices square.
    fn of_tall(b: &mut Builder, target: &Target, a: Value, is_full: bool) -> Self {
        let [_, rows, columns] = extents(b, a);
        let magnitude = Magnitude::of(b, a);
        let normalized = magnitude.normalize(b, a);
        let found = if rows == columns {
            Self::of_square(b, target, normalized)
        } else {
            let factors = factor(b, Linalg::Qr, &[normalized]);
            let top = b.slice_dim(factors[0], ROWS, 0..columns);
            let is_upper = triangle(b, top, Direction::Le);
            let upper = or_zero(b, is_upper, top);
            let found = Self::of_square(b, target, upper);
            let q = basis(b, factors, if is_full { rows } else { columns });
            let spanning = b.slice_dim(q, COLUMNS, 0..columns);
            let mut left = b.matmul(spanning, found.left);
            if is_full {
                let rest = b.slice_dim(q, COLUMNS, columns..rows);
                left = b.concatenate(&[left, rest], COLUMNS);
            }
            Self { left, ..found }
        };
        let [left, right] = [found.left, found.right].map(|vectors| magnitude.or_nan(b, vectors));
        Self { values: magnitude.restore(b, found.values), left, right }
    }

    fn of_square(b: &mut Builder, target: &Target, a: Value) -> Self {
        let rotations = LinalgProblem { op: Linalg::Orthogonalize, batch: MatrixBatch::of(b.ty(a)) };
        if rotations.is_blocked(target) { Self::by_bidiagonal_form(b, a) } else { Self::by_rotations(b, a) }
    }

    /// Once the columns are orthogonal, their lengths are the values.
    fn by_rotations(b: &mut Builder, a: Value) -> Self {
        let [rotated, right] = factor(b, Linalg::Orthogonalize, &[a]);
        let squares = abs_squared(b, rotated);
        let sums = reduce(b, BinaryOp::Add, squares, &[ROWS]);
        let lengths = b.sqrt(sums);
        let [values, order] = largest(b, lengths, extents(b, a)[COLUMNS]);
        let [left, right] = [rotated, right].map(|vectors| take_columns(b, vectors, order));
        Self { values, left: orthonormalize(b, left), right }
    }

    /// The eigenvalues of Golub and Kahan's form are the singular values and their negatives. An eigenvector has the
    /// elements of the right and the left vector by turns.
    fn by_bidiagonal_form(b: &mut Builder, a: Value) -> Self {
        let [count, n, _] = extents(b, a);
        let [packed, taus, diagonal, couplings] = factor(b, Linalg::Condense(CondensedForm::Bidiagonal), &[a]);
        let [vectors, values] = tridiagonal_eigh(b, diagonal, couplings);
        let [values, order] = largest(b, values, n);
        let zero = b.full_like(values, 0);

        // From here on, the left and the right vectors are two matrices of one batch.
        let by_turns = take_columns(b, vectors, order);
        let by_turns = b.reshape(by_turns, &[count, n, 2, n]);
        let apart = b.transpose(by_turns, &[0, 2, 1, 3]);
        let apart = b.reverse(apart, &[1]);
        let both = b.reshape(apart, &[2 * count, n, n]);
        // Near zero, a value's vector mixes with its negative's, and the two halves are no longer orthogonal by themselves.
        let both = orthonormalize(b, both);
        let factors = [b.reshape(packed, &[2 * count, n, n]), b.reshape(taus, &[2 * count, n])];
        let both = reflect(b, factors, both);
        let both = b.reshape(both, &[count, 2 * n, n]);
        Self {
            values: b.max(values, zero),
            left: b.slice_dim(both, ROWS, 0..n),
            right: b.slice_dim(both, ROWS, n..2 * n),
        }
    }
}

/// The vectors, and the values as a row.
fn tridiagonal_eigh(b: &mut Builder, diagonal: Value, couplings: Value) -> [Value; 2] {
    let bands = [diagonal, couplings].map(|band| as_rows(b, band));
    let both = b.concatenate(&bands, ROWS);
    let magnitude = Magnitude::of(b, both);
    let bands = bands.map(|band| {
        let normalized = magnitude.normalize(b, band);
        as_vectors(b, normalized)
    });
    let [vectors, values] = factor(b, Linalg::TridiagonalEigh, &bands);
    let values = as_rows(b, values);
    [vectors, magnitude.restore(b, values)]
}

/// Multiplies real vectors by the `q` of packed factors and their taus.
fn reflect(b: &mut Builder, [packed, taus]: [Value; 2], vectors: Value) -> Value {
    let vectors = b.convert(vectors, b.dtype(packed));
    b.infer(Op::Linalg(Linalg::Reflect { adjoint: false }), &[vectors, packed, taus])
}

/// The `wanted` largest of each row in descending order, as a row, and their places, as a vector.
fn largest(b: &mut Builder, rows: Value, wanted: u64) -> [Value; 2] {
    let vectors = as_vectors(b, rows);
    let ty = TensorType::new(b.dtype(rows), &[b.shape(rows)[0], wanted]);
    let found = b.emit_many(Op::TopK, &[vectors], &[ty.clone(), ty.with_dtype(ir::DType::I32)]);
    [as_rows(b, found[0]), found[1]]
}

/// Makes each column of a square matrix orthogonal to those before it, and of length 1, even if nothing is left of it.
fn orthonormalize(b: &mut Builder, a: Value) -> Value {
    let factors = factor(b, Linalg::Qr, &[a]);
    let q = basis(b, factors, extents(b, a)[COLUMNS]);
    let on_diagonal = triangle(b, a, Direction::Eq);
    let real = real_part(b, factors[0]);
    let diagonal = or_zero(b, on_diagonal, real);
    let diagonal = reduce(b, BinaryOp::Add, diagonal, &[ROWS]);
    let zero = b.full_like(diagonal, 0);
    let is_reversed = b.lt(diagonal, zero);
    let is_reversed = stretch(b, is_reversed, q);
    let reversed = b.neg(q);
    b.select(is_reversed, reversed, q)
}
