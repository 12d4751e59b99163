//! Replaces the products that tiles do not suit with operations that fuse better or are simpler.

use ir::{BinaryOp, Builder, Dims, DotDims, Op, TensorType, Value, other_dims};

use super::phases::by_phases;
use crate::contraction::{GemmSizes, Geometry, accumulator_type};

/// What stands for a `Dot` or a `Convolution`, if it should not stay as it is.
pub fn rewrite(b: &mut Builder, op: &Op, factors: [Value; 2], result: &TensorType) -> Option<Value> {
    if factors.iter().any(|&factor| b.ty(factor).elements() == 0) || result.elements() == 0 {
        return Some(b.splat(result.dtype, &result.shape, 0));
    }
    let complex = b.dtype(factors[0]).is_complex() || result.dtype.is_complex();
    let sums = match op {
        Op::Dot(dims) if is_thin(&Geometry::dot(dims, [b.shape(factors[0]), b.shape(factors[1]), &result.shape])) => {
            as_reduction(b, dims, factors, result)
        }
        _ if complex => by_parts(b, op, factors, result),
        Op::Convolution(dims) => by_phases(b, dims, factors, result)?,
        _ => return None,
    };
    Some(b.convert(sums, result.dtype))
}

/// Whether a tile would save no reads, or be nearly empty.
fn is_thin(geometry: &Geometry) -> bool {
    let GemmSizes { m, n, k, .. } = geometry.sizes();
    m.min(n) == 1 || k <= 4 || m.saturating_mul(n) <= 64
}

fn as_reduction(b: &mut Builder, dims: &DotDims, factors: [Value; 2], result: &TensorType) -> Value {
    let dtype = b.dtype(factors[0]);
    let sum = accumulator_type(dtype.real(), result.dtype.real());
    let sum = sum.complex().filter(|_| dtype.is_complex()).unwrap_or(sum);
    let bound = [[&dims.lhs_batch[..], &dims.lhs_contracting], [&dims.rhs_batch, &dims.rhs_contracting]];
    // The products are laid out as the larger factor is, inside the free dimensions of the smaller.
    let large = usize::from(b.ty(factors[1]).elements() > b.ty(factors[0]).elements());
    let (small, shapes) = (1 - large, factors.map(|factor| b.shape(factor).to_vec()));
    let free = [0, 1].map(|side| other_dims(shapes[side].len(), &bound[side].concat()));
    let outer = free[small].len();
    let shape: Vec<u64> = free[small].iter().map(|&dim| shapes[small][dim]).chain(shapes[large].clone()).collect();
    let mut places = shapes.each_ref().map(|shape| (outer..outer + shape.len()).collect::<Dims>());
    free[small].iter().enumerate().for_each(|(place, &dim)| places[small][dim] = place);
    for (mine, theirs) in bound[small].concat().into_iter().zip(bound[large].concat()) {
        places[small][mine] = outer + theirs;
    }
    let [x, y] = [0, 1].map(|side| {
        let repeated = b.broadcast(factors[side], &shape, &places[side]);
        b.convert(repeated, sum)
    });
    let products = b.mul(x, y);
    let mut reduced: Dims = bound[0][1].iter().map(|&dim| places[0][dim]).collect();
    reduced.sort_unstable();
    let sums = if reduced.is_empty() { products } else { b.reduce(BinaryOp::Add, products, &reduced) };
    let wanted = bound[0][0].iter().chain(&free[0]).map(|&dim| places[0][dim]);
    let wanted = wanted.chain(free[1].iter().map(|&dim| places[1][dim]));
    let permutation: Dims = wanted.map(|place| place - reduced.partition_point(|&dim| dim < place)).collect();
    b.transpose(sums, &permutation)
}

/// A complex product from real ones.
fn by_parts(b: &mut Builder, op: &Op, factors: [Value; 2], result: &TensorType) -> Value {
    let dtype = b.dtype(factors[0]);
    let part = result.with_dtype(accumulator_type(dtype.real(), result.dtype.real()));
    if !dtype.is_complex() {
        return b.emit(op.clone(), &factors, part);
    }
    let [[a, bi], [c, di]] = factors.map(|factor| [b.real(factor), b.imag(factor)]);
    let [ac, bd, ad, bc] = [[a, c], [bi, di], [a, di], [bi, c]].map(|pair| b.emit(op.clone(), &pair, part.clone()));
    let (real, imaginary) = (b.sub(ac, bd), b.add(ad, bc));
    b.complex(real, imaginary)
}
