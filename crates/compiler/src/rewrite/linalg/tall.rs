//! Factorisations of very tall matrices, whose panels are too much for one workgroup. The whole device takes one column
//! at a time, with the conventions of the kernels for other shapes.

use ir::Direction::{Eq, Ge, Gt, Lt, Ne};
use ir::{BinaryOp, Builder, DType, IndexedDims, Linalg, Op, Value};

use super::matrices::{
    COLUMNS, ROWS, abs_squared, adjoint, at, encodings, extents, identity_like, magnitude, or_zero, positions,
    real_part, reduce, repeat, scale, stretch, triangle,
};

/// Computes [`Linalg::Lu`].
pub fn lu(b: &mut Builder, a: Value) -> Vec<Value> {
    let [count, rows, columns] = extents(b, a);
    let steps = rows.min(columns);
    let pivots = b.splat(DType::I32, &[count, 1, steps], 0);
    let permutation = b.iota(DType::I32, &[count, rows, 1], ROWS);
    repeat(b, steps, &[a, pivots, permutation], |b, j, carries| {
        let column = line(b, carries[0], COLUMNS, j);
        let pivot_row = choose_pivot(b, column, j);
        let [a, column, permutation] = [carries[0], column, carries[2]].map(|x| swap_rows(b, x, j, pivot_row));
        let row = row_of_each(b, carries[0], pivot_row);

        let pivot = line(b, row, COLUMNS, j);
        let pivot = stretch(b, pivot, column);
        let zero = b.full_like(pivot, 0);
        let is_singular = b.equal(pivot, zero);
        let quotients = b.div(column, pivot);
        let multipliers = b.select(is_singular, column, quotients);

        let updated = subtract_outer_product(b, a, multipliers, row, j);
        let updated = with_column(b, updated, j, multipliers);
        let below = at(b, a, ROWS, Gt, j);
        vec![b.select(below, updated, a), with_column(b, carries[1], j, pivot_row), permutation]
    })
}

/// Computes [`Linalg::Qr`].
pub fn qr(b: &mut Builder, a: Value) -> Vec<Value> {
    let [count, rows, columns] = extents(b, a);
    let steps = rows.min(columns);
    let taus = b.splat(b.dtype(a), &[count, 1, steps], 0);
    repeat(b, steps, &[a, taus], |b, j, carries| {
        let a = carries[0];
        let column = line(b, a, COLUMNS, j);
        let Reflector { packed, tau } = Reflector::of(b, column, j);
        let on_diagonal = at(b, packed, ROWS, Eq, j);
        let one = b.full_like(packed, 1);
        let vector = b.select(on_diagonal, one, packed);

        let reached = at(b, a, ROWS, Ge, j);
        let conjugate = b.conj(vector);
        let conjugate = stretch(b, conjugate, a);
        let terms = b.mul(conjugate, a);
        let terms = or_zero(b, reached, terms);
        let sums = reduce(b, BinaryOp::Add, terms, &[ROWS]);
        let factor = b.conj(tau);
        let factor = stretch(b, factor, sums);
        let weights = b.mul(factor, sums);

        let updated = subtract_outer_product(b, a, vector, weights, j);
        let updated = with_column(b, updated, j, packed);
        vec![b.select(reached, updated, a), with_column(b, carries[1], j, tau)]
    })
}

/// Computes [`Linalg::HouseholderProduct`] as `I - V W`, where `W` follows from `V^H` by substitution with `V^H V`.
pub fn householder_product(b: &mut Builder, packed: Value, taus: Value) -> Value {
    let [count, _, columns] = extents(b, packed);
    let reflectors = b.shape(taus)[1];
    let identity = identity_like(b, packed);
    let below = triangle(b, packed, Gt);
    let vectors = b.select(below, packed, identity);
    let vectors = b.slice_dim(vectors, COLUMNS, 0..reflectors);
    // The last reflector is applied first, so this order makes the system lower triangular.
    let vectors = b.reverse(vectors, &[COLUMNS]);
    let taus = b.reshape(taus, &[count, reflectors, 1]);
    let taus = b.reverse(taus, &[ROWS]);

    let conjugates = adjoint(b, vectors);
    let products = b.matmul(conjugates, vectors);
    let given = b.slice_dim(conjugates, COLUMNS, 0..columns);
    let system = [products, given].map(|x| {
        let taus = stretch(b, taus, x);
        b.mul(taus, x)
    });
    let weights = b.infer(Op::Linalg(Linalg::LowerSolve { unit_diagonal: true }), &system);
    let reflected = b.matmul(vectors, weights);
    b.sub(identity, reflected)
}

/// The reflector that clears a column below row `j`.
struct Reflector {
    /// From row `j` down: the element that is left on the diagonal, and the rest of the reflector's vector.
    packed: Value,
    tau: Value,
}

impl Reflector {
    fn of(b: &mut Builder, column: Value, j: Value) -> Self {
        let alpha = line(b, column, ROWS, j);
        let below = at(b, column, ROWS, Gt, j);
        let rest = or_zero(b, below, column);
        let sizes = magnitude(b, BinaryOp::Max, rest);
        let largest = reduce(b, BinaryOp::Max, sizes, &[ROWS]);
        let alpha_size = magnitude(b, BinaryOp::Max, alpha);
        let unit = b.max(largest, alpha_size);
        let [rest_squares, alpha_square] = [rest, alpha].map(|x| {
            let scaled = scale(b, BinaryOp::Divide, x, unit);
            abs_squared(b, scaled)
        });
        let sum = reduce(b, BinaryOp::Add, rest_squares, &[ROWS]);
        let sum = b.add(sum, alpha_square);
        let root = b.sqrt(sum);
        let length = b.mul(root, unit);

        let zero = b.full_like(length, 0);
        let real_alpha = real_part(b, alpha);
        let is_negative = b.infer(Op::Compare { direction: Lt, total_order: true }, &[real_alpha, zero]);
        let negated = b.neg(length);
        let real_beta = b.select(is_negative, length, negated);
        let beta = b.convert(real_beta, b.dtype(column));
        let gap = b.sub(beta, alpha);
        let tau = scale(b, BinaryOp::Divide, gap, real_beta);

        let divisor = b.neg(gap);
        let [divisor, beta] = [divisor, beta].map(|x| stretch(b, x, column));
        let vector = b.div(column, divisor);
        let packed = b.select(below, vector, beta);

        let mut is_needed = b.compare(Ne, largest, zero);
        if b.dtype(alpha).is_complex() {
            let imaginary = b.imag(alpha);
            let is_complex = b.compare(Ne, imaginary, zero);
            is_needed = b.or(is_needed, is_complex);
        }
        let changes = stretch(b, is_needed, column);
        Self { packed: b.select(changes, packed, column), tau: or_zero(b, is_needed, tau) }
    }
}

/// Row or column `j`.
fn line(b: &mut Builder, a: Value, dim: usize, j: Value) -> Value {
    let mut shape = extents(b, a);
    let mut starts = [b.scalar(DType::I32, 0); 3];
    shape[dim] = 1;
    starts[dim] = j;
    b.dynamic_slice(a, &starts, &shape)
}

fn with_column(b: &mut Builder, a: Value, j: Value, column: Value) -> Value {
    let is_replaced = at(b, a, COLUMNS, Eq, j);
    let column = stretch(b, column, a);
    b.select(is_replaced, column, a)
}

/// Subtracts `column * row` from the columns after `j`.
fn subtract_outer_product(b: &mut Builder, a: Value, column: Value, row: Value, j: Value) -> Value {
    let [column, row] = [column, row].map(|x| stretch(b, x, a));
    let product = b.mul(column, row);
    let difference = b.sub(a, product);
    let is_after = at(b, a, COLUMNS, Gt, j);
    b.select(is_after, difference, a)
}

/// The first row from `j` down with the largest element of `column`.
fn choose_pivot(b: &mut Builder, column: Value, j: Value) -> Value {
    // As integers, sizes keep their order, and NaN has a place in it.
    let sizes = magnitude(b, BinaryOp::Add, column);
    let sizes = b.abs(sizes);
    let sizes = encodings(b, sizes);
    let is_candidate = at(b, column, ROWS, Ge, j);
    let lowest = b.full_like(sizes, -1);
    let sizes = b.select(is_candidate, sizes, lowest);
    let largest = reduce(b, BinaryOp::Max, sizes, &[ROWS]);
    let largest = stretch(b, largest, sizes);
    let is_largest = b.equal(sizes, largest);
    let rows = positions(b, column, ROWS);
    let last = b.full_like(rows, extents(b, column)[ROWS] - 1);
    let rows = b.select(is_largest, rows, last);
    reduce(b, BinaryOp::Min, rows, &[ROWS])
}

/// From each matrix, the row that `numbers` gives for it.
fn row_of_each(b: &mut Builder, a: Value, numbers: Value) -> Value {
    let dims = IndexedDims {
        window: [COLUMNS][..].into(),
        collapsed: [ROWS][..].into(),
        index_map: [ROWS][..].into(),
        operand_batch: [0][..].into(),
        indices_batch: [0][..].into(),
    };
    let slice_sizes = vec![1, 1, extents(b, a)[COLUMNS]];
    b.infer(Op::Gather { dims: dims.into(), slice_sizes }, &[a, numbers])
}

/// Exchanges row `j` of each matrix with the row that `others` gives for it.
fn swap_rows(b: &mut Builder, a: Value, j: Value, others: Value) -> Value {
    let upper = line(b, a, ROWS, j);
    let lower = row_of_each(b, a, others);
    let [upper, lower, others] = [upper, lower, others].map(|x| stretch(b, x, a));
    let [is_upper, is_lower] = [j, others].map(|row| at(b, a, ROWS, Eq, row));
    let lowered = b.select(is_lower, upper, a);
    b.select(is_upper, lower, lowered)
}
