//! Jacobi's methods for large matrices, with blocks of rows in the place of rows.
//!
//! A round pairs each block with its neighbour, diagonalises a small Hermitian matrix for each pair, and applies the
//! eigenvectors by matrix products. The blocks then move on as in a round-robin tournament. After a sweep of rounds,
//! every two have met and all are back in their places. The zeros that pad a matrix are coupled with nothing, so
//! they never rotate.

use ir::{BinaryOp, Builder, DType, Direction, IndexedDims, Linalg, Literal, Op, TensorType, UnaryOp, Value};

use super::matrices::{
    COLUMNS, ROWS, abs_squared, adjoint, encodings, extents, identity_like, magnitude, or_zero, positions, real_part,
    reduce, repeat, repeat_while, scale, stretch, triangle,
};

/// Convergence is quadratic in the end, and takes about ten.
const MAX_SWEEPS: u64 = 60;

/// Computes [`Linalg::Eigh`].
pub fn eigh(b: &mut Builder, a: Value) -> Vec<Value> {
    let blocks = Blocks::of(b, a);
    let range = Range::of(b, a);
    let normalized = range.normalize(b, a);
    let found = blocks.converge(b, normalized, is_far_from_diagonal, |b, a| {
        let diagonal_blocks = blocks.diagonal(b, a);
        let (rotations, values) = diagonalize(b, diagonal_blocks);
        let half_rotated = blocks.rotate(b, rotations, a);
        let half_rotated = adjoint(b, half_rotated);
        let rotated = blocks.rotate(b, rotations, half_rotated);
        let rotated = blocks.with_diagonal(b, rotated, values);
        (rotations, blocks.advance(b, rotated, COLUMNS))
    });
    // Rayleigh quotients of the given matrix are free of the rounding errors that the rounds have piled up.
    let transform = make_unitary(b, found.transform);
    let images = b.matmul(transform, normalized);
    let conjugates = b.conj(transform);
    let terms = b.mul(images, conjugates);
    let terms = real_part(b, terms);
    let values = reduce(b, BinaryOp::Add, terms, &[COLUMNS]);
    let vectors = adjoint(b, transform);
    vec![range.or_nan(b, vectors), range.restore(b, values)]
}

/// Computes [`Linalg::Orthogonalize`], on the rows of the adjoint.
pub fn orthogonalize(b: &mut Builder, a: Value) -> Vec<Value> {
    let blocks = Blocks::of(b, a);
    let range = Range::of(b, a);
    let normalized = range.normalize(b, a);
    let rows = adjoint(b, normalized);
    let found = blocks.converge(b, rows, has_oblique_rows, |b, rows| {
        let pairs = blocks.pairs(b, rows);
        let products = gram(b, pairs);
        let (rotations, _) = diagonalize(b, products);
        (rotations, blocks.rotate(b, rotations, rows))
    });
    // Rounding has stretched each row of the matrix as much as that of the transform.
    let squares = abs_squared(b, found.transform);
    let sums = reduce(b, BinaryOp::Add, squares, &[COLUMNS]);
    let lengths = b.sqrt(sums);
    let [columns, vectors] = [found.matrix, found.transform].map(|rows| {
        let corrected = scale(b, BinaryOp::Divide, rows, lengths);
        adjoint(b, corrected)
    });
    vec![range.restore(b, columns), range.or_nan(b, vectors)]
}

fn epsilon(dtype: DType) -> f64 {
    if dtype.real() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() }
}

/// The real part of the diagonal, as a column.
fn diagonal(b: &mut Builder, a: Value) -> Value {
    let on_diagonal = triangle(b, a, Direction::Eq);
    let real = real_part(b, a);
    let kept = or_zero(b, on_diagonal, real);
    reduce(b, BinaryOp::Add, kept, &[COLUMNS])
}

/// The inner products of the rows.
fn gram(b: &mut Builder, rows: Value) -> Value {
    let columns = adjoint(b, rows);
    b.matmul(rows, columns)
}

/// One Newton-Schulz step, for matrices that are nearly unitary.
fn make_unitary(b: &mut Builder, rows: Value) -> Value {
    let products = gram(b, rows);
    let identity = identity_like(b, products);
    let error = b.sub(products, identity);
    let error = halve(b, error);
    let correction = b.matmul(error, rows);
    b.sub(rows, correction)
}

fn halve(b: &mut Builder, x: Value) -> Value {
    let half = b.splat(b.dtype(x).real(), &[1; 3], 0.5);
    scale(b, BinaryOp::Multiply, x, half)
}

/// The adjoint of the eigenvectors, and the eigenvalues, of matrices that are Hermitian but for rounding.
fn diagonalize(b: &mut Builder, a: Value) -> (Value, Value) {
    let mirrored = adjoint(b, a);
    let sum = b.add(a, mirrored);
    let hermitian = halve(b, sum);
    let found = b.infer_many(Op::Linalg(Linalg::Eigh), &[hermitian]);
    (adjoint(b, found[0]), found[1])
}

/// Where all that is off the diagonal weighs more than the rounding errors of the whole matrix.
fn is_far_from_diagonal(b: &mut Builder, a: Value) -> Value {
    let squares = abs_squared(b, a);
    let off_diagonal = triangle(b, a, Direction::Ne);
    let couplings = or_zero(b, off_diagonal, squares);
    let [coupled, whole] = [couplings, squares].map(|terms| reduce(b, BinaryOp::Add, terms, &[ROWS, COLUMNS]));
    let tolerance = b.full_like(whole, epsilon(b.dtype(a)).powi(2));
    let negligible = b.mul(whole, tolerance);
    b.gt(coupled, negligible)
}

/// Where the inner product of two rows is more than a rounding error, beside their lengths or the longest row's.
fn has_oblique_rows(b: &mut Builder, rows: Value) -> Value {
    let epsilon = epsilon(b.dtype(rows));
    let products = gram(b, rows);
    let squares = diagonal(b, products);
    let lengths = b.sqrt(squares);
    let other_lengths = adjoint(b, lengths);
    let [lengths, other_lengths] = [lengths, other_lengths].map(|x| stretch(b, x, products));
    let own = b.mul(lengths, other_lengths);

    let largest = reduce(b, BinaryOp::Max, squares, &[ROWS]);
    let roundoff = b.full_like(largest, epsilon);
    let noise = b.mul(largest, roundoff);
    let noise = stretch(b, noise, products);
    let measure = b.max(own, noise);
    let tolerance = b.full_like(measure, epsilon * (extents(b, rows)[COLUMNS] as f64).sqrt());
    let negligible = b.mul(measure, tolerance);

    let sizes = magnitude(b, BinaryOp::Max, products);
    let matters = b.gt(sizes, negligible);
    let off_diagonal = triangle(b, products, Direction::Ne);
    b.and(matters, off_diagonal)
}

/// How large each matrix's elements are.
struct Range {
    is_finite: Value,
    /// The largest part of an element, rounded down to a normal power of two.
    unit: Value,
}

impl Range {
    fn of(b: &mut Builder, a: Value) -> Self {
        let sizes = magnitude(b, BinaryOp::Max, a);
        let largest = reduce(b, BinaryOp::Max, sizes, &[ROWS, COLUMNS]);
        let dtype = b.dtype(largest);
        let infinity = b.full_like(largest, f64::INFINITY);
        let [bits, exponent_mask] = [largest, infinity].map(|x| encodings(b, x));
        let exponent = b.and(bits, exponent_mask);
        let power = b.bitcast(exponent, dtype);
        let min_normal =
            b.full_like(power, if dtype == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() });
        Self { is_finite: b.unary(UnaryOp::IsFinite, largest), unit: b.max(power, min_normal) }
    }

    /// Brings each matrix near 1, or to zero if it is not finite.
    fn normalize(&self, b: &mut Builder, a: Value) -> Value {
        let scaled = scale(b, BinaryOp::Divide, a, self.unit);
        let is_finite = stretch(b, self.is_finite, a);
        or_zero(b, is_finite, scaled)
    }

    fn restore(&self, b: &mut Builder, x: Value) -> Value {
        let scaled = scale(b, BinaryOp::Multiply, x, self.unit);
        self.or_nan(b, scaled)
    }

    fn or_nan(&self, b: &mut Builder, x: Value) -> Value {
        let [one, nan] = [1.0, f64::NAN].map(|number| b.full_like(self.unit, number));
        let factors = b.select(self.is_finite, one, nan);
        scale(b, BinaryOp::Multiply, x, factors)
    }
}

/// How the rows of the padded matrices fall into pairs of blocks.
#[derive(Clone, Copy)]
struct Blocks {
    count: u64,
    pairs: u64,
    /// The rows of two blocks.
    pair_side: u64,
}

struct Converged {
    matrix: Value,
    /// The product of all the rotations.
    transform: Value,
}

impl Blocks {
    fn of(b: &Builder, a: Value) -> Self {
        let [count, n, _] = extents(b, a);
        // A pair's matrix and its eigenvectors fit in LDS.
        let max_pair_side = if b.dtype(a).bytes() <= 4 { 64 } else { 32 };
        let pairs = n.div_ceil(max_pair_side);
        Self { count, pairs, pair_side: n.div_ceil(pairs).next_multiple_of(4) }
    }

    fn side(self) -> u64 {
        self.pairs * self.pair_side
    }

    /// Sweeps while `is_unfinished` holds anywhere. `round` gives the pairs' rotations, and the rotated matrices.
    fn converge(
        self,
        b: &mut Builder,
        a: Value,
        is_unfinished: fn(&mut Builder, Value) -> Value,
        round: impl FnOnce(&mut Builder, Value) -> (Value, Value),
    ) -> Converged {
        let shape = extents(b, a);
        let zero = b.scalar(b.dtype(a), 0);
        let padded = b.pad(a, zero, &[0; 3], &[self.count, self.side(), self.side()]);
        let identity = identity_like(b, padded);
        let goes_on = |b: &mut Builder, carries: &[Value]| {
            let unfinished = is_unfinished(b, carries[0]);
            Some(b.reduce(BinaryOp::Or, unfinished, &[0, ROWS, COLUMNS]))
        };
        let last = repeat_while(b, MAX_SWEEPS, &[padded, identity], goes_on, |b, _, carries| {
            repeat(b, 2 * self.pairs - 1, carries, |b, _, carries| {
                let (rotations, rotated) = round(b, carries[0]);
                let transform = self.rotate(b, rotations, carries[1]);
                vec![self.advance(b, rotated, ROWS), self.advance(b, transform, ROWS)]
            })
        });
        Converged { matrix: b.slice(last[0], &[0; 3], &shape), transform: b.slice(last[1], &[0; 3], &shape) }
    }

    /// The rows of each pair, as a matrix of their own.
    fn pairs(self, b: &mut Builder, a: Value) -> Value {
        b.reshape(a, &[self.count * self.pairs, self.pair_side, self.side()])
    }

    /// Multiplies the rows of each pair by its rotation.
    fn rotate(self, b: &mut Builder, rotations: Value, a: Value) -> Value {
        let pairs = self.pairs(b, a);
        let rotated = b.matmul(rotations, pairs);
        b.reshape(rotated, &[self.count, self.side(), self.side()])
    }

    /// The square where each pair's rows meet its columns.
    fn diagonal(self, b: &mut Builder, a: Value) -> Value {
        let Self { count, pairs, pair_side } = self;
        let squares = b.reshape(a, &[count, pairs, pair_side, pairs, pair_side]);
        let numbers = b.iota(DType::I32, &[pairs, 2], 0);
        let dims = IndexedDims {
            window: [0, 2, 3][..].into(),
            collapsed: [1, 3][..].into(),
            index_map: [1, 3][..].into(),
            ..IndexedDims::default()
        };
        let slice_sizes = vec![count, 1, pair_side, 1, pair_side];
        let picked = b.infer(Op::Gather { dims: dims.into(), slice_sizes }, &[squares, numbers]);
        b.reshape(picked, &[count * pairs, pair_side, pair_side])
    }

    /// Makes those squares exactly diagonal. The products leave rounding errors there that no sweep would remove.
    fn with_diagonal(self, b: &mut Builder, a: Value, values: Value) -> Value {
        let values = b.reshape(values, &[self.count, self.side(), 1]);
        let values = b.convert(values, b.dtype(a));
        let values = stretch(b, values, a);
        let on_diagonal = triangle(b, a, Direction::Eq);
        let squares = or_zero(b, on_diagonal, values);
        let pair_side = b.scalar(DType::I32, self.pair_side);
        let [row_pair, column_pair] = [ROWS, COLUMNS].map(|dim| {
            let own = positions(b, a, dim);
            b.div(own, pair_side)
        });
        let in_square = b.equal(row_pair, column_pair);
        b.select(in_square, squares, a)
    }

    /// Moves the blocks of rows or of columns to their places in the next round. The first stays, the other even ones
    /// move up, and the odd ones move down.
    fn advance(self, b: &mut Builder, a: Value, dim: usize) -> Value {
        let shape = extents(b, a);
        let blocks = 2 * self.pairs;
        let source = |block: u64| match block {
            0 => 0,
            2 => 1,
            _ if block == blocks - 1 => block - 1,
            _ if block.is_multiple_of(2) => block - 2,
            _ => block + 2,
        };
        let sources =
            b.constant(Literal::from_numbers(TensorType::new(DType::I32, &[blocks, 1]), (0..blocks).map(source)));
        let outer: u64 = shape[..dim].iter().product();
        let inner = b.ty(a).elements() / outer / blocks;
        let split = b.reshape(a, &[outer, blocks, inner]);
        let dims = IndexedDims {
            window: [0, 2][..].into(),
            collapsed: [1][..].into(),
            index_map: [1][..].into(),
            ..IndexedDims::default()
        };
        let moved = b.infer(Op::Gather { dims: dims.into(), slice_sizes: vec![outer, 1, inner] }, &[split, sources]);
        b.reshape(moved, &shape)
    }
}
