//! Operations on real floats.
//!
//! Most functions are the device library's. The ones written here are those that neural networks lean on and that
//! the library spends branches or extended precision on; they are good to a few units in the last place.

use std::f64::consts::{LN_2, LOG2_E};

use ir::{BinaryOp, UnaryOp};
use kernel::{Binary, Builder, Scalar, Unary};

use super::{Element, Expr, is_narrow_float};

pub(super) fn unary(b: &Builder, op: UnaryOp, element: Element) -> Expr<'_> {
    use UnaryOp::*;
    let x = element.expr(b);
    let coarse = is_narrow_float(element.dtype);
    match op {
        Real => x,
        Imag => x.constant(0.0),
        Abs => x.abs(),
        Negate => -element.addend(b),
        Sqrt => x.sqrt(),
        Ceil => element.exact(b).unary(Unary::Ceil),
        Floor => element.exact(b).unary(Unary::Floor),
        RoundAwayFromZero => element.exact(b).unary(Unary::Round),
        RoundToEven => element.exact(b).unary(Unary::RoundEven),
        IsFinite => element.exact(b).is_finite(),
        Sign => sign(element.exact(b)),
        Exp => exp(x, coarse),
        Log1p => log1p(x),
        Logistic => logistic(x, coarse),
        Tanh => tanh(x, coarse),
        Acos => element.exact(b).call("acos"),
        Acosh => element.exact(b).call("acosh"),
        Asin => element.exact(b).call("asin"),
        Atanh => element.exact(b).call("atanh"),
        Asinh => x.call("asinh"),
        Cbrt => x.call("cbrt"),
        Cos => x.call("cos"),
        Cosh => x.call("cosh"),
        Erf => x.call("erf"),
        Exp2 => x.call("exp2"),
        Expm1 => x.call("expm1"),
        Log => x.call("log"),
        Log2 => x.call("log2"),
        Rsqrt => x.call("rsqrt"),
        Sin => x.call("sin"),
        Sinh => x.call("sinh"),
        Tan => x.call("tan"),
        CountLeadingZeros | Not | PopulationCount => unreachable!("{op:?} is not defined on floats"),
    }
}

pub(super) fn binary(b: &Builder, op: BinaryOp, left: Element, right: Element) -> Expr<'_> {
    let x = left.expr(b);
    let y = right.expr(b);
    match op {
        BinaryOp::Add => left.addend(b) + right.addend(b),
        BinaryOp::Subtract => left.addend(b) - right.addend(b),
        BinaryOp::Multiply => x * y,
        BinaryOp::Divide => x / y,
        BinaryOp::Max => x.binary(Binary::Maximum, y),
        BinaryOp::Min => x.binary(Binary::Minimum, y),
        BinaryOp::Atan2 => x.call_with("atan2", y),
        BinaryOp::Remainder => left.exact(b).call_with("fmod", right.exact(b)),
        BinaryOp::Power => small_power(x, y).unwrap_or_else(|| x.call_with("pow", right.exact(b))),
        _ => unreachable!("{op:?} is not defined on floats"),
    }
}

/// The highest power comes first.
pub fn polynomial<'b>(x: Expr<'b>, coefficients: &[f64]) -> Expr<'b> {
    coefficients[1..].iter().fold(x.constant(coefficients[0]), |sum, &coefficient| sum.fma(x, coefficient))
}

fn sign(x: Expr) -> Expr {
    x.unless(x.abs().gt(0.0), x.constant(1.0).copysign(x))
}

/// `coarse` asks only for the precision of a 16-bit float.
fn exp(x: Expr, coarse: bool) -> Expr {
    if !coarse {
        return x.call("exp");
    }
    // The square reaches the denormals, which the instruction does not.
    let root = (x * (LOG2_E / 2.0)).unary(Unary::ApproxExp2);
    root * root
}

pub(super) fn log1p(x: Expr) -> Expr {
    /// A minimax fit of `(2 atanh(s) - 2 s) / s^3` in `s^2` up to a third.
    const SERIES: [f64; 4] = [0.280244794, 0.279991368, 0.400216993, 0.666664131];
    if x.scalar() == Scalar::F64 {
        return x.call("log1p");
    }
    // With `s = x / (2 + x)`, the logarithm is `2 atanh(s)`, and `2 s = x - s x`.
    let s = x * (x + 2.0).unary(Unary::ApproxRcp);
    let near = s.fma(polynomial(s * s, &SERIES).fma(s * s, -x), x);
    ((x + 1.0).unary(Unary::ApproxLog2) * LN_2).unless((x - 0.25).abs().lt(0.75), near).copysign(x)
}

fn logistic(x: Expr, coarse: bool) -> Expr {
    let small = exp(-x.abs(), coarse);
    let sum = small + 1.0;
    let upper = if x.scalar() == Scalar::F64 { sum.recip() } else { sum.unary(Unary::ApproxRcp) };
    upper.unless(x.lt(0.0), small * upper)
}

fn tanh(x: Expr, coarse: bool) -> Expr {
    /// A minimax fit of `(tanh(x) - x) / x^3` in `x^2` up to 0.625.
    const SERIES: [f64; 5] = [-0.00570497435, 0.0206390753, -0.0537397111, 0.133314421, -0.333332819];
    if x.scalar() == Scalar::F64 {
        return x.call("tanh");
    }
    let size = x.abs();
    let growth = (size * (2.0 * LOG2_E)).unary(Unary::ApproxExp2);
    let far = (growth + 1.0).unary(Unary::ApproxRcp).fma(-2.0, 1.0);
    let magnitude = if coarse {
        far.unless(size.lt(1.0 / 128.0), size)
    } else {
        let square = x * x;
        far.unless(size.lt(0.625), (polynomial(square, &SERIES) * square).fma(size, size))
    };
    magnitude.copysign(x)
}

/// `x` to a constant power that is a small multiple of a half, by roots and products.
fn small_power<'b>(x: Expr<'b>, exponent: Expr<'b>) -> Option<Expr<'b>> {
    let exponent = exponent.as_float().filter(|y| y.abs() <= 3.0 && y.abs() != 2.5 && (2.0 * y).fract() == 0.0)?;
    let (factor, count) = if exponent.fract() == 0.0 {
        (if exponent < 0.0 { x.recip() } else { x }, exponent.abs())
    } else {
        // Unlike the roots, the power ignores the sign of zero and of infinity.
        let base = x.abs().unless(x.lt(0.0) & x.is_finite(), f64::NAN);
        (if exponent < 0.0 { base.call("rsqrt") } else { base.sqrt() }, 2.0 * exponent.abs())
    };
    Some((0..count as u32).map(|_| factor).reduce(|product, factor| product * factor).unwrap_or(x.constant(1.0)))
}
