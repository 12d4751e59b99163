//! Operations on integers and truth values.

use ir::{BinaryOp, DType, UnaryOp};
use kernel::{Binary, Cast, Compare, Scalar, Unary};

use super::Expr;

/// The bits of the register that the type does not use.
fn spare_bits(x: Expr, dtype: DType) -> i64 {
    (x.scalar().bits() - dtype.bits()).into()
}

/// The type's own bits, extended with zeros.
pub(super) fn unsigned(x: Expr, dtype: DType) -> Expr {
    x & (u64::MAX >> (64 - dtype.bits())) as i64
}

/// The type's own bits, extended with the highest.
fn signed(x: Expr, dtype: DType) -> Expr {
    let spare = spare_bits(x, dtype);
    (x << spare).binary(Binary::AShr, spare)
}

/// The register form of the type's own bits.
pub(super) fn wrap(x: Expr, dtype: DType) -> Expr {
    if dtype.is_signed() { signed(x, dtype) } else { unsigned(x, dtype) }
}

/// The cast that widens an integer of this type.
pub fn extension(dtype: DType) -> Cast {
    if dtype.is_signed() { Cast::Signed } else { Cast::Unsigned }
}

pub(super) fn unary(op: UnaryOp, x: Expr, dtype: DType) -> Expr {
    let value = match op {
        UnaryOp::Not => !x,
        UnaryOp::Negate => -x,
        UnaryOp::Abs if dtype.is_signed() => x.binary(Binary::SMax, -x),
        UnaryOp::Abs => x,
        UnaryOp::Sign if dtype.is_signed() => x.binary(Binary::SMax, -1).binary(Binary::SMin, 1),
        UnaryOp::Sign => x.binary(Binary::UMin, 1),
        UnaryOp::PopulationCount => unsigned(x, dtype).unary(Unary::PopCount),
        UnaryOp::CountLeadingZeros => unsigned(x, dtype).unary(Unary::LeadingZeros) - spare_bits(x, dtype),
        _ => unreachable!("{op:?} is not defined on {dtype}"),
    };
    wrap(value, dtype)
}

pub(super) fn binary<'b>(op: BinaryOp, x: Expr<'b>, y: Expr<'b>, dtype: DType) -> Expr<'b> {
    let width = i64::from(dtype.bits());
    let by_sign = |signed, unsigned| x.binary(if dtype.is_signed() { signed } else { unsigned }, y);
    let shift = || unsigned(y, dtype).binary(Binary::UMin, width - 1);
    let shifts_all_out = || !unsigned(y, dtype).compare(Compare::ULt, width);
    let value = match op {
        BinaryOp::Add | BinaryOp::Max if dtype == DType::Bool => x | y,
        BinaryOp::Multiply | BinaryOp::Min if dtype == DType::Bool => x & y,
        BinaryOp::Add => x + y,
        BinaryOp::Subtract => x - y,
        BinaryOp::Multiply => x * y,
        BinaryOp::MultiplyHigh => multiply_high(x, y, dtype),
        BinaryOp::Divide | BinaryOp::Remainder => divide(op, x, y, dtype),
        BinaryOp::Power => power(x, y, dtype),
        BinaryOp::Max => by_sign(Binary::SMax, Binary::UMax),
        BinaryOp::Min => by_sign(Binary::SMin, Binary::UMin),
        BinaryOp::And => x & y,
        BinaryOp::Or => x | y,
        BinaryOp::Xor => x ^ y,
        BinaryOp::ShiftLeft => (x << shift()).unless(shifts_all_out(), 0),
        BinaryOp::ShiftRightLogical => (unsigned(x, dtype) >> shift()).unless(shifts_all_out(), 0),
        BinaryOp::ShiftRightArithmetic => signed(x, dtype).binary(Binary::AShr, shift()),
        BinaryOp::Atan2 | BinaryOp::Complex => unreachable!("{op:?} is not defined on {dtype}"),
    };
    wrap(value, dtype)
}

/// Dividing by zero gives all ones and leaves `x`; the one quotient that overflows wraps.
fn divide<'b>(op: BinaryOp, x: Expr<'b>, y: Expr<'b>, dtype: DType) -> Expr<'b> {
    let by_zero = y.eq(0);
    let (quotient, remainder, undefined) = if dtype.is_signed() {
        let overflows = y.eq(-1) & x.eq(i64::MIN >> (64 - x.scalar().bits()));
        (Binary::SDiv, Binary::SRem, by_zero | overflows)
    } else {
        (Binary::UDiv, Binary::URem, by_zero)
    };
    let divisor = y.unless(undefined, 1);
    match op {
        BinaryOp::Divide => x.binary(quotient, divisor).unless(by_zero, -1),
        _ => x.binary(remainder, divisor).unless(by_zero, x),
    }
}

fn multiply_high<'b>(x: Expr<'b>, y: Expr<'b>, dtype: DType) -> Expr<'b> {
    if dtype.bits() < 64 {
        let wide = if dtype.bits() == 32 { Scalar::I64 } else { Scalar::I32 };
        let product = x.cast(extension(dtype), wide) * y.cast(extension(dtype), wide);
        return (product >> i64::from(dtype.bits())).cast(Cast::Unsigned, x.scalar());
    }
    let low = |v: Expr<'b>| v & 0xffff_ffff;
    let high = |v: Expr<'b>| v >> 32;
    let first = high(x) * low(y) + high(low(x) * low(y));
    let second = low(x) * high(y) + low(first);
    let product = high(x) * high(y) + high(first) + high(second);
    if dtype.is_signed() {
        product - (x.binary(Binary::AShr, 63) & y) - (y.binary(Binary::AShr, 63) & x)
    } else {
        product
    }
}

/// A negative power is truncated, like a quotient.
fn power<'b>(x: Expr<'b>, y: Expr<'b>, dtype: DType) -> Expr<'b> {
    let b = x.b;
    let [result, square, exponent] = [x.constant(1), x, unsigned(y, dtype)].map(|initial| b.var(initial.val));
    let get = |var| x.with(b.get(var));
    b.repeat_while(
        || get(exponent).ne(0).val,
        || {
            let factor = get(square);
            let bits = get(exponent);
            b.set(result, (get(result) * factor.unless((bits & 1).eq(0), 1)).val);
            b.set(square, (factor * factor).val);
            b.set(exponent, (bits >> 1).val);
        },
    );
    if dtype.is_signed() { get(result).unless(y.lt(0) & x.ne(1) & x.ne(-1), 0) } else { get(result) }
}
