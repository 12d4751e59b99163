//! Local simplifications, made as values are defined. They keep the code that LLVM has to read short, and let
//! masks that are known vanish before accesses are merged.

use crate::{Binary, Builder, Cast, Compare, Op, Scalar, Type, Val};

/// An existing or simpler value that equals `op`.
pub(crate) fn simplify(b: &Builder, op: &Op, ty: Type) -> Option<Val> {
    match *op {
        Op::Binary(op, x, y) if !ty.scalar.is_float() => integer_binary(b, op, x, y, ty.scalar),
        Op::Compare(op, x, y) if !b.scalar(x).is_float() => integer_compare(b, op, x, y),
        Op::Select(_, x, y) if x == y => Some(x),
        Op::Select(condition, x, y) => b.as_constant(condition).map(|holds| if holds != 0 { x } else { y }),
        Op::Cast(op, x) => cast(b, op, x, ty),
        Op::Extract(x, _) if b.ty(x).lanes == 1 => Some(x),
        Op::Extract(x, lane) => match b.op(x) {
            Op::Vector(lanes) => Some(lanes[lane as usize]),
            Op::Constant(bits) => Some(b.bits(ty, bits)),
            _ => None,
        },
        Op::Vector(ref lanes) => vector(b, lanes, ty),
        _ => None,
    }
}

fn integer_binary(b: &Builder, op: Binary, x: Val, y: Val, scalar: Scalar) -> Option<Val> {
    use Binary::*;
    let ones = scalar.mask();
    match (op, b.as_constant(x), b.as_constant(y)) {
        (_, Some(x), Some(y)) => {
            let sx = scalar.sign_extend(x);
            let sy = scalar.sign_extend(y);
            let shift = (y < scalar.bits().into()).then_some(y);
            let bits = match op {
                Add => x.wrapping_add(y),
                Sub => x.wrapping_sub(y),
                Mul => x.wrapping_mul(y),
                And => x & y,
                Or => x | y,
                Xor => x ^ y,
                Shl => x << shift?,
                LShr => x >> shift?,
                AShr => (sx >> shift?) as u64,
                SMin => sx.min(sy) as u64,
                SMax => sx.max(sy) as u64,
                UMin => x.min(y),
                UMax => x.max(y),
                _ => return None,
            };
            Some(b.bits(scalar, bits))
        }
        (Add | Mul | And | Or | Xor, Some(_), None) => Some(b.binary(op, y, x)),
        (Add | Sub | Or | Xor | Shl | LShr | AShr, _, Some(0)) | (Mul, _, Some(1)) => Some(x),
        (Mul | And, _, Some(0)) => Some(y),
        (And, _, Some(bits)) if bits == ones => Some(x),
        (Or, _, Some(bits)) if bits == ones => Some(y),
        (And | Or, ..) if x == y => Some(x),
        _ => None,
    }
}

fn integer_compare(b: &Builder, op: Compare, x: Val, y: Val) -> Option<Val> {
    let scalar = b.scalar(x);
    let x = b.as_constant(x)?;
    let y = b.as_constant(y)?;
    Some(b.bool(match op {
        Compare::Eq => x == y,
        Compare::Ne => x != y,
        Compare::Lt => scalar.sign_extend(x) < scalar.sign_extend(y),
        Compare::Le => scalar.sign_extend(x) <= scalar.sign_extend(y),
        Compare::ULt => x < y,
        Compare::ULe => x <= y,
        Compare::Unordered => false,
    }))
}

fn cast(b: &Builder, op: Cast, x: Val, to: Type) -> Option<Val> {
    let from = b.ty(x);
    if from == to {
        return Some(x);
    }
    let same_class = from.scalar.is_float() == to.scalar.is_float();
    match b.op(x) {
        Op::Constant(bits) if from.lanes == to.lanes => match op {
            Cast::Bits => Some(b.bits(to, bits)),
            Cast::Signed if same_class && !to.scalar.is_float() => {
                Some(b.bits(to, from.scalar.sign_extend(bits) as u64))
            }
            Cast::Unsigned if same_class && !to.scalar.is_float() => Some(b.bits(to, bits)),
            _ => None,
        },
        Op::Cast(Cast::Bits, source) if op == Cast::Bits => Some(b.bitcast(source, to)),
        // Widening loses nothing, so narrowing again gives the source.
        Op::Cast(Cast::Signed | Cast::Unsigned, source)
            if op != Cast::Bits && same_class && b.ty(source) == to && to.scalar.bits() < from.scalar.bits() =>
        {
            Some(source)
        }
        _ => None,
    }
}

fn vector(b: &Builder, lanes: &[Val], ty: Type) -> Option<Val> {
    match b.op(lanes[0]) {
        _ if lanes.len() == 1 => Some(lanes[0]),
        Op::Constant(bits) if lanes.iter().all(|&lane| lane == lanes[0]) => Some(b.bits(ty, bits)),
        Op::Extract(whole, 0) if b.ty(whole) == ty => {
            (0..).zip(lanes).all(|(number, &lane)| b.op(lane) == Op::Extract(whole, number)).then_some(whole)
        }
        _ => None,
    }
}
