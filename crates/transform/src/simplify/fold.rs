//! Constant folding. It covers index arithmetic and the constants of formulas, and only operations that every device
//! computes exactly; the rest of a program runs as kernels even where its inputs are constants.

use ir::{BinaryOp, DType, Literal, Number, Op, TensorType, UnaryOp, Value};
use smallvec::SmallVec;

use super::Simplifier;

/// The most elements of a constant that is folded or copied into a region.
pub(super) const SMALL: u64 = 64;

impl Simplifier {
    pub(super) fn fold(&mut self, op: &Op, operands: &[Value], ty: &TensorType) -> Option<Value> {
        if let Op::Constant(literal) = op {
            let first = literal.bytes.get(..ty.dtype.bytes() as usize).filter(|_| !literal.is_splat())?;
            return literal.bytes.chunks(first.len()).all(|each| each == first).then(|| self.refill(literal, ty));
        }
        let literals: SmallVec<[&Literal; 3]> = operands.iter().map(|&x| self.b.literal(x)).collect::<Option<_>>()?;
        let dtype = literals.first()?.ty.dtype;
        let splats = literals.iter().all(|literal| literal.is_splat());
        let small = ty.elements() <= SMALL && literals.iter().all(|literal| literal.ty.elements() <= SMALL);
        let folds = match op {
            _ if op.is_elementwise() && splats => is_exact(op, dtype),
            _ if op.is_elementwise() => small && is_whole(ty.dtype) && is_whole(dtype),
            Op::Bitcast | Op::Slice { .. } | Op::Concatenate { .. } => small,
            _ => false,
        };
        let folded = folds.then(|| ir::evaluate(op, &literals, std::slice::from_ref(ty)))??.pop()?;
        drop(literals);
        Some(self.single(Op::Constant(folded), &[], ty.clone()))
    }

    /// An array of type `ty` filled with the first element of `literal`.
    pub(super) fn refill(&mut self, literal: &Literal, ty: &TensorType) -> Value {
        self.b.constant(Literal::from_bits(ty.clone(), [literal.bits(0)]))
    }

    /// If `x` is a splat, the same in another shape.
    pub(super) fn resized_splat(&mut self, x: Value, shape: &[u64]) -> Option<Value> {
        let literal = self.b.literal(x).filter(|literal| literal.is_splat())?.clone();
        Some(self.refill(&literal, &literal.ty.with_shape(shape)))
    }

    pub(super) fn splat(&self, x: Value) -> Option<Number> {
        self.b.literal(x)?.as_splat()
    }

    /// Whether all of `x` is `number`, to the bit.
    pub(super) fn is(&self, x: Value, number: impl Into<Number>) -> bool {
        let dtype = self.b.dtype(x);
        let number = number.into();
        // A type without a zero, say, encodes it as something else.
        let held = is_whole(dtype) || dtype.decode(dtype.encode(number)).parts() == number.parts();
        held && self.b.literal(x).is_some_and(|literal| literal.is_splat() && literal.bits(0) == dtype.encode(number))
    }
}

/// Whether arithmetic on this type never rounds.
pub(super) fn is_whole(dtype: DType) -> bool {
    dtype.is_integer() || dtype == DType::Bool
}

fn is_exact(op: &Op, operand: DType) -> bool {
    use {BinaryOp::*, UnaryOp::*};
    match op {
        Op::Convert | Op::Select | Op::Compare { .. } | Op::Unary(Negate | Real | Imag) | Op::Binary(Complex) => true,
        Op::Unary(Abs | Ceil | Floor | IsFinite | Sign | Sqrt)
        | Op::Binary(Add | Subtract | Multiply | Divide | Max | Min) => !operand.is_complex(),
        _ => is_whole(operand),
    }
}
