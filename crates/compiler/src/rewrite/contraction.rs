//! Replaces the products that tiles do not suit with operations that fuse better or are simpler.

use ir::{BinaryOp, Builder, Dims, DotDims, Node, Op, TensorType, Value};

use super::dilation::by_phases;
use super::{Rewriter, alignment, block_scaled, precision, ragged, siblings, storage};
use crate::analysis::contraction::{Contraction, OperandDims, accumulator_type};
use crate::cost::gemm::{self, is_thin};

/// What stands for a `Dot` or a `Convolution`, if it should not stay as it is.
pub fn rewrite(b: &mut Rewriter, node: &Node, operands: [Value; 2]) -> Option<Value> {
    let op = &node.op;
    let result = b.old.ty(node.results[0]);
    if operands.iter().any(|&operand| b.ty(operand).elements() == 0) || result.elements() == 0 {
        return Some(b.splat(result.dtype, &result.shape, 0));
    }
    let complex = b.dtype(operands[0]).is_complex() || result.dtype.is_complex();
    let sizes = Contraction::of(b.old, node).sizes();
    let target = b.context.target;
    let dtype = b.dtype(operands[0]);
    let split = |b: &mut Builder| precision::split(b, target, op, operands, sizes, result);
    let sums = match op {
        Op::Dot(dims) if is_thin(sizes) => as_reduction(b, dims, operands, result),
        _ if complex => by_parts(b, op, operands, result),
        Op::Dot(dims) => ragged::recognize(b, node)
            .or_else(|| block_scaled::recognize(b, node, dims))
            .or_else(|| split(b))
            .or_else(|| storage::batch_outermost(b, node, dims, operands))
            .or_else(|| alignment::pad(b, dims, operands, sizes, result))
            .or_else(|| siblings::join(b, node, dims, operands[0]))
            .or_else(|| {
                let partial = in_parts(b, dims, operands, gemm::parts_of_k(target, sizes, dtype), result)?;
                Some(b.reduce(BinaryOp::Add, partial, &[0]))
            })?,
        Op::Convolution(dims) => by_phases(b, dims, operands, result).or_else(|| split(b))?,
        _ => return None,
    };
    Some(b.convert(sums, result.dtype))
}

fn as_reduction(b: &mut Builder, dims: &DotDims, operands: [Value; 2], result: &TensorType) -> Value {
    let dtype = b.dtype(operands[0]);
    let sum = accumulator_type(dtype.real(), result.dtype.real());
    let sum = sum.complex().filter(|_| dtype.is_complex()).unwrap_or(sum);

    // The products are laid out as the larger operand is, inside the free dimensions of the smaller.
    let large = usize::from(b.ty(operands[1]).elements() > b.ty(operands[0]).elements());
    let small = 1 - large;
    let shapes = operands.map(|operand| b.shape(operand).to_vec());
    let sides = [0, 1].map(|side| OperandDims::of(dims, side, shapes[side].len()));
    let shared = |side: usize| [sides[side].batch, sides[side].contracting].concat();
    let outer = sides[small].free.len();
    let shape: Vec<u64> =
        sides[small].free.iter().map(|&dim| shapes[small][dim]).chain(shapes[large].clone()).collect();
    let mut places = shapes.each_ref().map(|shape| (outer..outer + shape.len()).collect::<Dims>());
    for (place, &dim) in sides[small].free.iter().enumerate() {
        places[small][dim] = place;
    }
    for (mine, theirs) in shared(small).into_iter().zip(shared(large)) {
        places[small][mine] = outer + theirs;
    }
    let [x, y] = [0, 1].map(|side| {
        let repeated = b.broadcast(operands[side], &shape, &places[side]);
        b.convert(repeated, sum)
    });
    let products = b.mul(x, y);
    let mut reduced: Dims = sides[0].contracting.iter().map(|&dim| places[0][dim]).collect();
    reduced.sort_unstable();
    let sums = if reduced.is_empty() { products } else { b.reduce(BinaryOp::Add, products, &reduced) };
    let wanted = sides[0].batch.iter().chain(&sides[0].free).map(|&dim| places[0][dim]);
    let wanted = wanted.chain(sides[1].free.iter().map(|&dim| places[1][dim]));
    let permutation: Dims = wanted.map(|place| place - reduced.partition_point(|&dim| dim < place)).collect();
    b.transpose(sums, &permutation)
}

/// A batch of products over parts of K. Unlike that of a GEMM's own split, their sum fuses into its readers.
pub(super) fn in_parts(
    b: &mut Builder,
    dims: &DotDims,
    operands: [Value; 2],
    parts: u64,
    result: &TensorType,
) -> Option<Value> {
    let mut dims = dims.clone();
    let DotDims { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting, .. } = &mut dims;
    if parts == 1 || !b.shape(operands[0])[lhs_contracting[0]].is_multiple_of(parts) {
        return None;
    }
    let mut factors = Vec::new();
    for (operand, batch, contracting) in
        [(operands[0], lhs_batch, lhs_contracting), (operands[1], rhs_batch, rhs_contracting)]
    {
        let cut = contracting[0];
        let mut shape = b.shape(operand).to_vec();
        shape[cut] /= parts;
        shape.insert(cut, parts);
        for dim in batch.iter_mut().chain(contracting).filter(|dim| **dim >= cut) {
            *dim += 1;
        }
        batch.insert(0, cut);
        factors.push(b.reshape(operand, &shape));
    }
    let sums =
        TensorType::new(accumulator_type(b.dtype(operands[0]), result.dtype), &[&[parts], &result.shape[..]].concat());
    Some(b.emit(Op::Dot(dims.into()), &factors, sums))
}

/// A complex product from real ones.
fn by_parts(b: &mut Builder, op: &Op, operands: [Value; 2], result: &TensorType) -> Value {
    let dtype = b.dtype(operands[0]);
    let part = result.with_dtype(accumulator_type(dtype.real(), result.dtype.real()));
    if !dtype.is_complex() {
        return b.emit(op.clone(), &operands, part);
    }
    let [[a, bi], [c, di]] = operands.map(|operand| [b.real(operand), b.imag(operand)]);
    let [ac, bd, ad, bc] = [[a, c], [bi, di], [a, di], [bi, c]].map(|pair| b.emit(op.clone(), &pair, part.clone()));
    let real = b.sub(ac, bd);
    let imaginary = b.add(ad, bc);
    b.complex(real, imaginary)
}
