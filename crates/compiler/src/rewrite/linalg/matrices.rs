//! Formulas and loops on batches of matrices, `[count, rows, columns]`.
//!
//! A row, a column or a number for each matrix keeps all three dimensions, and [`stretch`] repeats it.

use ir::{BinaryOp, Builder, DType, Direction, Op, TensorType, Value};

pub const ROWS: usize = 1;
pub const COLUMNS: usize = 2;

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

/// The row or the column of each element of `model`.
pub fn positions(b: &mut Builder, model: Value, dim: usize) -> Value {
    let shape = extents(b, model);
    b.iota(DType::I32, &shape, dim)
}

/// Where the row or the column of an element of `model` compares so with `position`.
pub fn at(b: &mut Builder, model: Value, dim: usize, direction: Direction, position: Value) -> Value {
    let own = positions(b, model, dim);
    b.compare(direction, own, position)
}

/// Where the row of an element of `model` compares so with its column.
pub fn triangle(b: &mut Builder, model: Value, direction: Direction) -> Value {
    let columns = positions(b, model, COLUMNS);
    at(b, model, ROWS, direction, columns)
}

pub fn identity_like(b: &mut Builder, model: Value) -> Value {
    let on_diagonal = triangle(b, model, Direction::Eq);
    let one = b.full_like(model, 1);
    or_zero(b, on_diagonal, one)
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

/// The sum or the maximum of the magnitudes of each element's parts.
pub fn magnitude(b: &mut Builder, op: BinaryOp, x: Value) -> Value {
    let sizes: Vec<Value> = parts(b, x).into_iter().map(|part| b.abs(part)).collect();
    sizes.into_iter().reduce(|re, im| b.binary(op, re, im)).expect("a number has a part")
}

pub fn abs_squared(b: &mut Builder, x: Value) -> Value {
    let squares: Vec<Value> = parts(b, x).into_iter().map(|part| b.mul(part, part)).collect();
    squares.into_iter().reduce(|re, im| b.add(re, im)).expect("a number has a part")
}

/// The encodings of `F32` or `F64` numbers, as signed integers.
pub fn encodings(b: &mut Builder, x: Value) -> Value {
    let integer = if b.dtype(x) == DType::F64 { DType::I64 } else { DType::I32 };
    b.bitcast(x, integer)
}

/// Runs `body` on the iteration's number and the carries, `count` times, and gives the last carries.
pub fn repeat(
    b: &mut Builder,
    count: u64,
    carries: &[Value],
    body: impl FnOnce(&mut Builder, Value, &[Value]) -> Vec<Value>,
) -> Vec<Value> {
    repeat_while(b, count, carries, |_, _| None, body)
}

/// As [`repeat`], but stops early where `goes_on` gives a predicate of the carries, and that is false.
pub fn repeat_while(
    b: &mut Builder,
    max_count: u64,
    carries: &[Value],
    goes_on: impl FnOnce(&mut Builder, &[Value]) -> Option<Value>,
    body: impl FnOnce(&mut Builder, Value, &[Value]) -> Vec<Value>,
) -> Vec<Value> {
    let operands = [&[b.scalar(DType::I32, 0)], carries].concat();
    let types: Vec<TensorType> = operands.iter().map(|&operand| b.ty(operand).clone()).collect();
    let condition = b.region(&types, |b, x| {
        let limit = b.full_like(x[0], max_count);
        let has_time = b.lt(x[0], limit);
        vec![goes_on(b, &x[1..]).map_or(has_time, |wanted| b.and(has_time, wanted))]
    });
    let body = b.region(&types, |b, x| {
        let one = b.full_like(x[0], 1);
        [vec![b.add(x[0], one)], body(b, x[0], &x[1..])].concat()
    });
    b.emit_many(Op::While { condition, body }, &operands, &types)[1..].to_vec()
}
