//! Identities of elementwise operations. Each holds for every value, signed zeros and infinities included.

use ir::{BinaryOp, DType, Dims, Direction, Op, Shape, TensorType, UnaryOp, Value, Values};

use super::Simplifier;
use super::fold::is_whole;

impl Simplifier {
    pub(super) fn algebra(&mut self, op: &Op, x: &[Value], ty: &TensorType) -> Option<Value> {
        use UnaryOp::*;
        let inner = self.b.def(x[0]);
        let dtype = self.b.dtype(x[0]);
        let source = inner.operands.first().copied();
        match (op, &inner.op) {
            (Op::Binary(BinaryOp::Add), Op::Pad { .. }) => {
                self.join_padded(x[0], x[1]).or_else(|| self.binary(BinaryOp::Add, x[0], x[1]))
            }
            (Op::Binary(op), _) => self.binary(*op, x[0], x[1]),
            (Op::Unary(Negate), Op::Unary(Negate)) if dtype.bits() >= 16 => source,
            (Op::Unary(Not), Op::Unary(Not)) | (Op::Unary(Real), Op::Binary(BinaryOp::Complex)) => source,
            (Op::Unary(Imag), Op::Binary(BinaryOp::Complex)) => Some(inner.operands[1]),
            (Op::Unary(Real), _) if dtype.is_float() => Some(x[0]),
            (Op::Convert | Op::Bitcast, _) if dtype == ty.dtype => Some(x[0]),
            (Op::Convert, Op::Convert) if holds_all(dtype, self.b.dtype(source?)) => {
                Some(self.single(Op::Convert, &[source?], ty.clone()))
            }
            (Op::Bitcast, Op::Bitcast) if self.b.shape(source?) == &ty.shape[..] => {
                Some(self.single(Op::Bitcast, &[source?], ty.clone()))
            }
            (Op::Select, _) if x[1] == x[2] => Some(x[1]),
            (Op::Select, Op::Unary(Not)) => Some(self.single(Op::Select, &[source?, x[2], x[1]], ty.clone())),
            (Op::Select, _) => self.splat(x[0]).map(|chosen| if chosen.as_i128() != 0 { x[1] } else { x[2] }),
            (Op::Compare { direction, .. }, _) if is_whole(dtype) => {
                let verdict = self.decided(*direction, x[0], x[1])?;
                Some(self.b.splat(DType::Bool, &ty.shape, verdict))
            }
            _ => None,
        }
    }

    fn binary(&mut self, op: BinaryOp, x: Value, y: Value) -> Option<Value> {
        use BinaryOp::*;
        let ty = self.b.ty(x).clone();
        let whole = is_whole(ty.dtype);
        let real = ty.dtype.is_float();
        let identity = op.identity(ty.dtype);
        if identity.is_some() && self.b.literal(x).is_some() && self.b.literal(y).is_none() {
            return Some(self.single(Op::Binary(op), &[y, x], ty));
        }
        match op {
            And | Or | Max | Min if x == y => Some(x),
            Add if real => self.is(y, -0.0).then_some(x),
            _ if (whole || real) && identity.is_some_and(|identity| self.is(y, identity)) => Some(x),
            Subtract | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical if self.is(y, 0) => Some(x),
            Divide | Power if (whole || real) && self.is(y, 1) => Some(x),
            Multiply | And if whole && self.is(y, 0) => Some(y),
            Or if self.is(y, -1) => Some(y),
            Power if real && self.is(y, 2) => Some(self.single(Op::Binary(Multiply), &[x, x], ty)),
            Divide if real => {
                let reciprocal = 1.0 / self.splat(y)?.as_f64();
                let power_of_two = reciprocal.is_normal() && reciprocal.to_bits() << 12 == 0;
                let factor = self.b.splat(ty.dtype, &ty.shape, reciprocal);
                (power_of_two && self.is(factor, reciprocal))
                    .then(|| self.single(Op::Binary(Multiply), &[x, factor], ty))
            }
            _ => None,
        }
    }

    /// The outcome of a comparison of integers, where their ranges settle it.
    fn decided(&self, direction: Direction, x: Value, y: Value) -> Option<bool> {
        let ((x_low, x_high), (y_low, y_high)) = if x == y { ((0, 0), (0, 0)) } else { (self.range(x), self.range(y)) };
        let less = x_low < y_high;
        let equal = x_low <= y_high && y_low <= x_high;
        let greater = x_high > y_low;
        let (can_hold, can_fail) = match direction {
            Direction::Eq => (equal, less || greater),
            Direction::Ne => (less || greater, equal),
            Direction::Lt => (less, equal || greater),
            Direction::Le => (less || equal, greater),
            Direction::Gt => (greater, less || equal),
            Direction::Ge => (greater || equal, less),
        };
        (can_hold != can_fail).then_some(can_hold)
    }

    /// Bounds on the elements of an array of integers.
    fn range(&self, x: Value) -> (i128, i128) {
        let whole = self.b.dtype(x).integer_range();
        match (&self.b.def(x).op, self.splat(x)) {
            (_, Some(number)) => (number.as_i128(), number.as_i128()),
            (&Op::Iota { dim }, _) if i128::from(self.b.shape(x)[dim]) <= whole.1 => {
                (0, i128::from(self.b.shape(x)[dim]) - 1)
            }
            _ => whole,
        }
    }

    /// Computes an operation on broadcasts only along the dimensions in which one of them varies.
    pub(super) fn sink_broadcasts(&mut self, op: &Op, operands: &[Value], ty: &TensorType) -> Option<Value> {
        let varying = operands.iter().filter(|&&x| self.splat(x).is_none());
        let spreads: Vec<_> = varying.map(|&x| self.spread(x)).collect::<Option<_>>()?;
        let kept: Dims = (0..ty.rank()).filter(|dim| spreads.iter().any(|(_, dims)| dims.contains(dim))).collect();
        if kept.len() == ty.rank() || spreads.is_empty() {
            return None;
        }
        let shape: Shape = kept.iter().map(|&dim| ty.shape[dim]).collect();
        let mut spreads = spreads.into_iter();
        let mut narrowed = Values::new();
        for &operand in operands {
            narrowed.push(self.resized_splat(operand, &shape).or_else(|| {
                let (source, dims) = spreads.next()?;
                let source = self.squeeze(source);
                let places: Dims = dims.iter().map(|dim| kept.partition_point(|each| each < dim)).collect();
                Some(self.broadcast(source, &shape, &places))
            })?);
        }
        let result = self.single(op.clone(), &narrowed, ty.with_shape(&shape));
        Some(self.broadcast(result, &ty.shape, &kept))
    }
}

/// Whether `wide` has every value of `narrow`, and is of its kind, so that converting on from either is the same.
fn holds_all(wide: DType, narrow: DType) -> bool {
    match (wide, narrow) {
        (_, DType::Bool) => is_whole(wide) || wide.is_float() && wide.bits() >= 16,
        (DType::F64 | DType::F32, _) => narrow.is_float() && narrow.bits() < wide.bits(),
        (DType::C128, DType::C64) => true,
        _ if wide.is_integer() && narrow.is_integer() => {
            let ((low, high), (least, greatest)) = (wide.integer_range(), narrow.integer_range());
            low <= least && greatest <= high
        }
        _ => false,
    }
}
