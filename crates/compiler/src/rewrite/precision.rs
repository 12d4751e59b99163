//! An `F32` product that accepts less precision, as one of `BF16`s where the target is faster at that.
//!
//! Each operand is the sum of a high and a low `BF16`. Three of the four products of those are laid end to end along a
//! contracted dimension, and the product of the two low parts is left out.

use ir::{Builder, DType, Op, OperandPrecision, TensorType, UnaryOp, Value};
use target::Target;

use crate::analysis::contraction::{GemmSizes, precision_of};
use crate::cost::mma::is_faster_split;

pub fn split(
    b: &mut Builder,
    target: &Target,
    op: &Op,
    operands: [Value; 2],
    sizes: GemmSizes,
    result: &TensorType,
) -> Option<Value> {
    let precision = precision_of(op);
    if precision == OperandPrecision::Full
        || b.dtype(operands[0]) != DType::F32
        || !is_faster_split(target, sizes, precision)
    {
        return None;
    }
    let mut op = op.clone();
    let dims = match &mut op {
        Op::Dot(dims) => {
            dims.precision = OperandPrecision::Full;
            [*dims.lhs_contracting.first()?, *dims.rhs_contracting.first()?]
        }
        Op::Convolution(dims) if dims.feature_groups == 1 => {
            dims.precision = OperandPrecision::Full;
            [dims.input.feature, dims.kernel.feature]
        }
        _ => return None,
    };
    let [lhs, rhs] = operands.map(|operand| Parts::of(b, operand));
    let lhs = b.concatenate(&[lhs.low, lhs.finite_high, lhs.high], dims[0]);
    let rhs = b.concatenate(&[rhs.finite_high, rhs.low, rhs.high], dims[1]);
    Some(b.emit(op, &[lhs, rhs], result.clone()))
}

struct Parts {
    high: Value,
    low: Value,
    /// Zero in place of an infinity, which a low part of zero would turn into NaN.
    finite_high: Value,
}

impl Parts {
    fn of(b: &mut Builder, x: Value) -> Self {
        let is_finite = b.unary(UnaryOp::IsFinite, x);
        let zero = b.full_like(x, 0.0);
        let finite = b.select(is_finite, x, zero);
        // The largest numbers would round to infinity.
        let [least, greatest] = [-1.0, 1.0].map(|sign| {
            b.full_like(x, sign * DType::BF16.float_format().map_or(0.0, |format| format.decode(format.largest())))
        });
        let bounded = b.binary(ir::BinaryOp::Max, finite, least);
        let bounded = b.binary(ir::BinaryOp::Min, bounded, greatest);
        let finite_high = b.convert(bounded, DType::BF16);
        let rounded = b.convert(finite_high, DType::F32);
        let rest = b.sub(finite, rounded);
        let special = b.convert(x, DType::BF16);
        Self { high: b.select(is_finite, finite_high, special), low: b.convert(rest, DType::BF16), finite_high }
    }
}
