//! The types in which the terms of a result travel, where the result's own would change their sum.
//!
//! A [`Tile`](super::local::Tile) that is unreduced may have another element type than its array: a wider float, or
//! unsigned integers with the bits of the numbers. [`decode`] gives the array's type back once the terms are combined.

use ir::{BinaryOp, Builder, DType, Graph, Op, Region, TensorType, Value};

/// The type in which parts of a sum or a product of this type neither overflow nor round early. `BF16` has the range of
/// `F32`, and keeps to half its traffic.
fn wide(dtype: DType) -> DType {
    if dtype.is_float() && dtype.bits() < 32 && dtype != DType::BF16 { DType::F32 } else { dtype }
}

/// Makes an operation give its results in types that suit partial results.
pub(super) fn widen(b: &mut Builder, op: &mut Op, operands: &mut [Value], types: &mut [TensorType]) {
    let count = types.len();
    match op {
        Op::Dot(_) | Op::Convolution(_) if types[0].dtype.is_float() => {
            let is_double = b.dtype(operands[0]) == DType::F64;
            types[0].dtype = if is_double { DType::F64 } else { wide(types[0].dtype) };
        }
        Op::Reduce { combine, .. } | Op::Scatter { combine, .. } => {
            let narrow: Vec<DType> = types.iter().map(|ty| ty.dtype).collect();
            for (number, ty) in
                types.iter_mut().enumerate().filter(|(number, _)| accumulation(combine, *number).is_some())
            {
                ty.dtype = wide(ty.dtype);
                for operand in [number, operands.len() - count + number] {
                    operands[operand] = b.convert(operands[operand], ty.dtype);
                }
            }
            if types.iter().zip(narrow).any(|(ty, narrow)| ty.dtype != narrow) {
                *combine = widened_region(b, combine, types);
            }
        }
        _ => {}
    }
}

/// The operation of a combiner's result, if that is the sum or the product of its own two parameters.
fn accumulation(combine: &Graph, number: usize) -> Option<BinaryOp> {
    let own = [number, combine.results.len() + number].map(|parameter| combine.parameters()[parameter]);
    let node = combine.def(combine.results[number]);
    let Op::Binary(op @ (BinaryOp::Add | BinaryOp::Multiply)) = node.op else { return None };
    own.iter().all(|parameter| node.operands.contains(parameter)).then_some(op)
}

/// A combiner that accumulates in these types, and computes its other results as before.
fn widened_region(b: &mut Builder, combine: &Graph, types: &[TensorType]) -> Region {
    let scalars: Vec<_> = types.iter().chain(types).map(|ty| TensorType::scalar(ty.dtype)).collect();
    b.region(&scalars, |b, x| {
        let narrow: Vec<_> =
            x.iter().zip(combine.parameters()).map(|(&x, &old)| b.convert(x, combine.dtype(old))).collect();
        let mut results = b.inline(combine, &narrow);
        for (number, result) in results.iter_mut().enumerate() {
            if let Some(op) = accumulation(combine, number) {
                *result = b.binary(op, x[number], x[types.len() + number]);
            }
        }
        results
    })
}

/// The bits of floats or complex numbers, as integers whose sum with zeros keeps every NaN and every sign. Those of a
/// `C128` take one more dimension.
pub(super) fn encode(b: &mut Builder, x: Value) -> Value {
    let dtype = b.dtype(x);
    if !dtype.is_float() && !dtype.is_complex() {
        return x;
    }
    let x = b.convert(x, whole_bytes(dtype));
    let bits = match b.dtype(x).bits() {
        8 => DType::U8,
        16 => DType::U16,
        32 => DType::U32,
        _ => DType::U64,
    };
    b.bitcast(x, bits)
}

/// A type with all the values of `dtype`, which have no NaN if they are shorter than a byte.
fn whole_bytes(dtype: DType) -> DType {
    if dtype.bits() < 8 { DType::BF16 } else { dtype }
}

/// Undoes [`widen`] or [`encode`].
pub(super) fn decode(b: &mut Builder, x: Value, dtype: DType) -> Value {
    let is_encoded = b.dtype(x) != dtype && b.dtype(x).is_unsigned();
    let numbers = if is_encoded { b.bitcast(x, whole_bytes(dtype)) } else { x };
    b.convert(numbers, dtype)
}
