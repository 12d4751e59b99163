//! Rewrites the factorisations that would keep one workgroup busy for long as loops of operations that fill the device.

mod block_jacobi;
mod matrices;
mod tall;

use ir::{Builder, DType, Linalg, TensorType, Value, Values};

use crate::cost::linalg::{MAX_JACOBI_SIDE, is_too_tall_for_panels};

/// What stands for a factorisation with these result types, if it should not stay as it is.
pub fn rewrite(b: &mut Builder, op: Linalg, operands: &[Value], results: &[TensorType]) -> Option<Values> {
    let (batch, &[rows, columns]) = b.shape(operands[0]).split_last_chunk()?;
    let batch_rank = batch.len();
    let count: u64 = batch.iter().product();
    let is_tall = is_too_tall_for_panels(rows, count * columns);
    let algorithm: fn(&mut Builder, &[Value]) -> Vec<Value> = match op {
        _ if operands.iter().any(|&operand| b.ty(operand).elements() == 0) => return None,
        Linalg::Eigh if rows > MAX_JACOBI_SIDE => |b, x| block_jacobi::eigh(b, x[0]),
        Linalg::Orthogonalize if rows > MAX_JACOBI_SIDE => |b, x| block_jacobi::orthogonalize(b, x[0]),
        Linalg::Lu if is_tall => |b, x| tall::lu(b, x[0]),
        Linalg::Qr if is_tall => |b, x| tall::qr(b, x[0]),
        Linalg::HouseholderProduct if is_tall => |b, x| vec![tall::householder_product(b, x[0], x[1])],
        _ => return None,
    };

    // The algorithms see one batch dimension, and numbers of at least 32 bits.
    let mut batches = Vec::new();
    for &operand in operands {
        let shape = [&[count], &b.shape(operand)[batch_rank..]].concat();
        let flat = b.reshape(operand, &shape);
        batches.push(if b.dtype(flat).bits() < 32 { b.convert(flat, DType::F32) } else { flat });
    }
    let mut values = Values::new();
    for (value, ty) in algorithm(b, &batches).into_iter().zip(results) {
        let shaped = b.reshape(value, &ty.shape);
        values.push(b.convert(shaped, ty.dtype));
    }
    Some(values)
}
