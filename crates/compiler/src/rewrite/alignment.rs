//! Pads a large product whose rows start at odd addresses, so that its tiles move in whole chunks.

use ir::{Builder, DotDims, Op, TensorType, Value, other_dims};

use crate::analysis::contraction::GemmSizes;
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
    let bound = [[&dims.lhs_batch, &dims.lhs_contracting], [&dims.rhs_batch, &dims.rhs_contracting]];
    let mut shapes = operands.map(|operand| b.shape(operand).to_vec());
    let free = [0, 1].map(|side| other_dims(shapes[side].len(), &[&bound[side][0][..], bound[side][1]].concat()));
    let last_dims = [(0, shapes[0].len() - 1), (1, shapes[1].len() - 1)];
    for (side, dim) in last_dims.into_iter().chain(free[1].last().map(|&dim| (1, dim))) {
        let extent = shapes[side][dim];
        if bound[side][0].contains(&dim) || !is_worth_aligning(sizes, dtype, extent) {
            continue;
        }
        shapes[side][dim] = extent.next_multiple_of(unit);
        if let Some(place) = bound[side][1].iter().position(|&contracted| contracted == dim) {
            shapes[1 - side][bound[1 - side][1][place]] = shapes[side][dim];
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
    let of_result = [(0, &dims.lhs_batch), (0, &free[0]), (1, &free[1])];
    let shape: Vec<u64> = of_result.into_iter().flat_map(|(side, dims)| ir::extents(&shapes[side], dims)).collect();
    let product = b.emit(Op::Dot(dims.clone().into()), &padded, result.with_shape(&shape));
    Some(b.slice(product, &vec![0; shape.len()], &result.shape))
}
