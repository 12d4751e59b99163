//! Pads a large product whose rows start at odd addresses, so that its tiles move in whole chunks.

use ir::{Builder, DotDims, Op, TensorType, Value};

use crate::analysis::contraction::{GemmSizes, OperandDims};
use crate::cost::VECTOR_BYTES;
use crate::cost::gemm::is_worth_aligning;

/// The product with zeros after the last dimension of each of its three arrays, and without them in the result.
pub fn pad(
    b: &mut Builder,
    dims: &DotDims,
    operands: [Value; 2],
    sizes: GemmSizes,
    result: &TensorType,
) -> Option<Value> {
    let dtype = b.dtype(operands[0]);
    let unit = VECTOR_BYTES / dtype.bytes();

    let mut shapes = operands.map(|operand| b.shape(operand).to_vec());
    let sides = [0, 1].map(|side| OperandDims::of(dims, side, shapes[side].len()));
    let last_dims = [(0, shapes[0].len() - 1), (1, shapes[1].len() - 1)];
    for (side, dim) in last_dims.into_iter().chain(sides[1].free.last().map(|&dim| (1, dim))) {
        let extent = shapes[side][dim];
        if sides[side].batch.contains(&dim) || !is_worth_aligning(sizes, dtype, extent) {
            continue;
        }
        shapes[side][dim] = extent.next_multiple_of(unit);
        if let Some(place) = sides[side].contracting.iter().position(|&contracted| contracted == dim) {
            shapes[1 - side][sides[1 - side].contracting[place]] = shapes[side][dim];
        }
    }
    if shapes.iter().zip(operands).all(|(shape, operand)| shape == b.shape(operand)) {
        return None;
    }
    let zero = b.scalar(dtype, 0);
    let padded = [0, 1].map(|side| match shapes[side] == b.shape(operands[side]) {
        true => operands[side],
        false => b.pad(operands[side], zero, &vec![0; shapes[side].len()], &shapes[side]),
    });
    let of_result = [(0, sides[0].batch), (0, &sides[0].free), (1, &sides[1].free)];
    let shape: Vec<u64> = of_result.into_iter().flat_map(|(side, dims)| ir::extents(&shapes[side], dims)).collect();
    let product = b.emit(Op::Dot(dims.clone().into()), &padded, result.with_shape(&shape));
    Some(b.slice(product, &vec![0; shape.len()], &result.shape))
}
