//! Formulas on batches of matrices, `[count, rows, columns]`.
//!
//! A row, a column or a number for each matrix keeps all three dimensions, and [`stretch`] repeats it.

use ir::{BinaryOp, Builder, DType, Direction, IndexedDims, Linalg, Op, Value};

pub const ROWS: usize = 1;
pub const COLUMNS: usize = 2;
/// Up to this many rows, the product of reflectors costs less than applying them by panels.
const MAX_TINY_ROWS: u64 = 64;

pub fn extents(b: &Builder, x: Value) -> [u64; 3] {
    b.shape(x).try_into().expect("a batch of matrices has three dimensions")
}

/// Repeats `x` along its dimensions of one element, up to the shape of `model`.
pub fn stretch(b: &mut Builder, x: Value, model: Value) -> Value {
    let shape = extents(b, model);
    b.broadcast(x, &shape, &[0, ROWS, COLUMNS])
}

/// Reduces `dims` to one element each.
pub fn reduce(b: &mut Builder, op: BinaryOp, x: Value, dims: &[usize]) -> Value {
    let mut shape = extents(b, x);
    for &dim in dims {
        shape[dim] = 1;
    }
    let reduced = b.reduce(op, x, dims);
    b.reshape(reduced, &shape)
}

/// Where the row of an element of `model` compares so with its column.
pub fn triangle(b: &mut Builder, model: Value, direction: Direction) -> Value {
    let shape = extents(b, model);
    let [rows, columns] = [ROWS, COLUMNS].map(|dim| b.iota(DType::I32, &shape, dim));
    b.compare(direction, rows, columns)
}

/// The vectors `[count, length]` as rows.
pub fn as_rows(b: &mut Builder, vectors: Value) -> Value {
    let shape = [b.shape(vectors)[0], 1, b.shape(vectors)[1]];
    b.reshape(vectors, &shape)
}

/// The inverse of that.
pub fn as_vectors(b: &mut Builder, rows: Value) -> Value {
    let [count, _, length] = extents(b, rows);
    b.reshape(rows, &[count, length])
}

/// `x` where `keep` holds, and zero elsewhere.
pub fn or_zero(b: &mut Builder, keep: Value, x: Value) -> Value {
    let zero = b.full_like(x, 0);
    b.select(keep, x, zero)
}

pub fn adjoint(b: &mut Builder, x: Value) -> Value {
    let transposed = b.transpose(x, &[0, COLUMNS, ROWS]);
    b.conj(transposed)
}

/// A complex number's two parts, or a real number by itself.
fn parts(b: &mut Builder, x: Value) -> Vec<Value> {
    if b.dtype(x).is_complex() { vec![b.real(x), b.imag(x)] } else { vec![x] }
}

pub fn real_part(b: &mut Builder, x: Value) -> Value {
    parts(b, x)[0]
}

/// Multiplies or divides `x` by the real numbers `factors`, stretched to its shape.
pub fn scale(b: &mut Builder, op: BinaryOp, x: Value, factors: Value) -> Value {
    let factors = stretch(b, factors, x);
    let scaled: Vec<Value> = parts(b, x).into_iter().map(|part| b.binary(op, part, factors)).collect();
    scaled.into_iter().reduce(|re, im| b.complex(re, im)).expect("a number has a part")
}

/// The larger of the magnitudes of each element's parts.
pub fn largest_part(b: &mut Builder, x: Value) -> Value {
    let sizes: Vec<Value> = parts(b, x).into_iter().map(|part| b.abs(part)).collect();
    sizes.into_iter().reduce(|re, im| b.max(re, im)).expect("a number has a part")
}

pub fn abs_squared(b: &mut Builder, x: Value) -> Value {
    let squares: Vec<Value> = parts(b, x).into_iter().map(|part| b.mul(part, part)).collect();
    squares.into_iter().reduce(|re, im| b.add(re, im)).expect("a number has a part")
}

/// From each matrix, the columns that its vector of `numbers` names.
pub fn take_columns(b: &mut Builder, x: Value, numbers: Value) -> Value {
    let shape = [b.shape(numbers), &[1]].concat();
    let indices = b.reshape(numbers, &shape);
    let dims = IndexedDims {
        window: [ROWS][..].into(),
        collapsed: [COLUMNS][..].into(),
        index_map: [COLUMNS][..].into(),
        operand_batch: [0][..].into(),
        indices_batch: [0][..].into(),
    };
    let slice_sizes = vec![1, extents(b, x)[ROWS], 1];
    b.infer(Op::Gather { dims: dims.into(), slice_sizes }, &[x, indices])
}

/// The results of a factorisation that has `N`.
pub fn factor<const N: usize>(b: &mut Builder, op: Linalg, operands: &[Value]) -> [Value; N] {
    let results = b.infer_many(Op::Linalg(op), operands);
    std::array::from_fn(|number| results[number.min(results.len() - 1)])
}

pub fn is_tiny(b: &Builder, packed: Value) -> bool {
    b.shape(packed).iter().rev().take(2).all(|&side| side <= MAX_TINY_ROWS)
}

/// The first `columns` of the `q` of packed factors and their taus.
pub fn basis(b: &mut Builder, [packed, taus]: [Value; 2], columns: u64) -> Value {
    let [count, rows, _] = extents(b, packed);
    let zero = b.scalar(b.dtype(packed), 0);
    let resized = b.pad(packed, zero, &[0; 3], &[count, rows, columns]);
    b.infer(Op::Linalg(Linalg::HouseholderProduct), &[resized, taus])
}
