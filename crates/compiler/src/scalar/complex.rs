//! Operations on complex numbers, arranged so that nothing overflows or cancels before the result does.

use std::f64::consts::{LN_2, LOG2_E};
use std::ops;

use ir::{BinaryOp, DType, UnaryOp};
use kernel::{Binary, Builder, Compare, Scalar};

use super::{Element, Expr, float, register};

#[derive(Clone, Copy)]
pub struct Complex<'b> {
    pub re: Expr<'b>,
    pub im: Expr<'b>,
}

pub(super) fn unary(op: UnaryOp, z: Complex) -> Complex {
    use UnaryOp::*;
    match op {
        Real => z,
        Imag => Complex::real(z.im),
        Abs => Complex::real(z.abs()),
        Negate => -z,
        Sign => z.map(|part| part / z.abs()).unless(z.is_zero(), Complex::real(z.re.constant(0.0))),
        Exp => z.exp(),
        Exp2 => z.map(|part| part * LN_2).exp(),
        Expm1 => z.expm1(),
        Log => z.log(),
        Log2 => z.log().map(|part| part * LOG2_E),
        Log1p => z.log1p(),
        Logistic => z.one() / (z.one() + (-z).exp()),
        Sqrt => z.sqrt(),
        Rsqrt => z.rsqrt(),
        Cbrt => Complex::polar(z.abs().call("cbrt"), z.arg() / 3.0),
        Sin => z.sin(),
        Cos => z.cos(),
        Tan => z.swapped().tanh().swapped(),
        Tanh => z.tanh(),
        _ => unreachable!("{op:?} is not defined on complex numbers"),
    }
}

pub(super) fn binary<'b>(op: BinaryOp, z: Complex<'b>, w: Complex<'b>) -> Complex<'b> {
    match op {
        BinaryOp::Add => z + w,
        BinaryOp::Subtract => z - w,
        BinaryOp::Multiply => z * w,
        BinaryOp::Divide => z / w,
        BinaryOp::Power => z.power(w),
        BinaryOp::Max => w.unless(w.compare(Compare::Le, z), z),
        BinaryOp::Min => w.unless(z.compare(Compare::Le, w), z),
        BinaryOp::Atan2 => -((w + z.times_i()) / (z * z + w * w).sqrt()).log().times_i(),
        _ => unreachable!("{op:?} is not defined on complex numbers"),
    }
}

impl ops::Add for Complex<'_> {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { re: self.re + other.re, im: self.im + other.im }
    }
}

impl ops::Sub for Complex<'_> {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self { re: self.re - other.re, im: self.im - other.im }
    }
}

impl ops::Neg for Complex<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.map(|part| -part)
    }
}

impl ops::Mul for Complex<'_> {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        Self { re: self.re * other.re - self.im * other.im, im: self.re * other.im + self.im * other.re }
    }
}

impl ops::Div for Complex<'_> {
    type Output = Self;

    /// Smith's method, and C's rules where that gives no number at all.
    fn div(self, divisor: Self) -> Self {
        let is_turned = divisor.re.abs().lt(divisor.im.abs());
        let z = self.unless(is_turned, self.times_i());
        let w = divisor.unless(is_turned, divisor.times_i());
        let ratio = w.im / w.re;
        let scale = w.im * ratio + w.re;
        let quotient = Self { re: (z.im * ratio + z.re) / scale, im: (z.im - z.re * ratio) / scale };

        let direction = |z: Self| z.map(|part| part.constant(0.0).unless(part.is_infinite(), 1.0).copysign(part));
        let huge = self.is_infinite() & divisor.is_finite();
        let tiny = self.is_finite() & divisor.is_infinite();
        let limit = self.unless(huge, direction(self)) * divisor.unless(tiny, direction(divisor)).conj();
        let infinity = scale.constant(f64::INFINITY);
        let special = quotient
            .unless(huge | tiny, limit.map(|part| part * infinity.unless(tiny, 0.0)))
            .unless(divisor.is_zero(), self.map(|part| part * infinity.copysign(divisor.re)));
        quotient.unless(quotient.re.is_nan() & quotient.im.is_nan(), special)
    }
}

impl<'b> Complex<'b> {
    pub fn of(b: &'b Builder, element: Element) -> Self {
        Self { re: Expr::new(b, element.parts[0]), im: Expr::new(b, element.parts[1]) }
    }

    /// The number as a complex element, or its real part as a real one.
    pub fn element(self, dtype: DType) -> Element {
        Element::from_parts(dtype, &[self.re.val, self.im.val][..register(dtype).1])
    }

    pub fn real(re: Expr<'b>) -> Self {
        Self { re, im: re.constant(0.0) }
    }

    pub fn map(self, f: impl Fn(Expr<'b>) -> Expr<'b>) -> Self {
        Self { re: f(self.re), im: f(self.im) }
    }

    pub fn unless(self, condition: Expr<'b>, replacement: Self) -> Self {
        Self { re: self.re.unless(condition, replacement.re), im: self.im.unless(condition, replacement.im) }
    }

    pub fn conj(self) -> Self {
        Self { im: -self.im, ..self }
    }

    pub fn times_i(self) -> Self {
        Self { re: -self.im, im: self.re }
    }

    pub fn swapped(self) -> Self {
        Self { re: self.im, im: self.re }
    }

    pub fn abs(self) -> Expr<'b> {
        self.re.call_with("hypot", self.im)
    }

    /// Orders by the real part, then by the imaginary.
    pub(super) fn compare(self, test: Compare, other: Self) -> Expr<'b> {
        self.re.compare(test, other.re).unless(self.re.eq(other.re), self.im.compare(test, other.im))
    }

    fn one(self) -> Self {
        Self::real(self.re.constant(1.0))
    }

    fn is_zero(self) -> Expr<'b> {
        self.re.eq(0.0) & self.im.eq(0.0)
    }

    fn is_infinite(self) -> Expr<'b> {
        self.re.is_infinite() | self.im.is_infinite()
    }

    fn is_finite(self) -> Expr<'b> {
        self.re.is_finite() & self.im.is_finite()
    }

    fn arg(self) -> Expr<'b> {
        self.im.call_with("atan2", self.re)
    }

    fn polar(radius: Expr<'b>, angle: Expr<'b>) -> Self {
        Self { re: radius * angle.call("cos"), im: (radius * angle.call("sin")).unless(angle.eq(0.0), angle) }
    }

    /// The magnitudes of the parts, the larger first.
    fn magnitudes(self) -> (Expr<'b>, Expr<'b>) {
        let x = self.re.abs();
        let y = self.im.abs();
        (x.binary(Binary::Maximum, y), x.binary(Binary::Minimum, y))
    }

    /// Where the modulus vanishes, the angle need not be a number.
    fn exp(self) -> Self {
        self.exp_at_angle().unless(self.re.eq(f64::NEG_INFINITY), Self::real(self.re.constant(0.0)))
    }

    fn exp_at_angle(self) -> Self {
        let whole = self.re.call("exp");
        let overflows = whole.is_infinite();
        let root = (self.re * 0.5).call("exp");
        let value = Self::polar(whole.unless(overflows, root), self.im);
        value.map(|part| part.unless(overflows & part.ne(0.0), part * root))
    }

    fn expm1(self) -> Self {
        let exp = self.exp_at_angle();
        let half_sine = (self.im * 0.5).call("sin");
        let near = self.re.call("expm1") * self.im.call("cos") - half_sine * half_sine * 2.0;
        Self { re: (exp.re - 1.0).unless(self.re.abs().lt(1.0), near), ..exp }
    }

    /// The logarithm of the absolute value.
    fn log_abs(self) -> Expr<'b> {
        let (large, small) = self.magnitudes();
        let ratio = (small / large).unless(small.eq(large), 1.0);
        let near_one = large.gt(0.5) & large.lt(1.5);
        let excess = (ratio * ratio).unless(near_one, exact_sum_of_squares(large.constant(-1.0), large, small));
        let value = float::log1p(excess) * 0.5 + large.call("log").unless(near_one, 0.0);
        value.unless(self.is_infinite(), f64::INFINITY)
    }

    fn log(self) -> Self {
        Self { re: self.log_abs(), im: self.arg() }
    }

    fn log1p(self) -> Self {
        let far = Self { re: self.re + 1.0, ..self }.log();
        let near = float::log1p(exact_sum_of_squares(self.re * 2.0, self.re, self.im)) * 0.5;
        Self { re: far.re.unless(self.re.abs().lt(0.5) & self.im.abs().lt(2.0), near), ..far }
    }

    fn sqrt(self) -> Self {
        let large = self.magnitudes().0;
        let by_size =
            |huge: f64, tiny: f64| large.constant(1.0).unless(large.gt(1e30), huge).unless(large.lt(1e-30), tiny);
        let scaled = self.map(|part| part * by_size(0.25, 2f64.powi(60)));
        let major = ((scaled.abs() + scaled.re.abs()) * 0.5).sqrt() * by_size(2.0, 2f64.powi(-30));
        let minor = (self.im.abs() / (major * 2.0)).unless(self.is_zero(), 0.0);
        let minor = minor.unless(self.im.is_infinite(), f64::INFINITY);
        let left = self.re.lt(0.0);
        Self { re: major.unless(left, minor), im: minor.unless(left, major).copysign(self.im) }
    }

    fn rsqrt(self) -> Self {
        let root = self.sqrt();
        let length = root.abs();
        let value = root.conj().map(|part| (part / length / length).unless(self.is_infinite(), 0.0));
        Self { re: value.re.unless(self.is_zero(), f64::INFINITY), ..value }
    }

    /// `(even * cosh(im), odd * sinh(im))`, where a zero factor wins over an infinite one.
    fn hyperbolic(self, even: Expr<'b>, odd: Expr<'b>) -> Self {
        let product = |factor: Expr<'b>, name| (factor * self.im.call(name)).unless(factor.eq(0.0), factor);
        Self { re: product(even, "cosh"), im: product(odd, "sinh") }
    }

    fn sin(self) -> Self {
        self.hyperbolic(self.re.call("sin"), self.re.call("cos"))
    }

    fn cos(self) -> Self {
        self.hyperbolic(self.re.call("cos"), -self.re.call("sin"))
    }

    fn tanh(self) -> Self {
        let saturation = if self.re.scalar() == Scalar::F64 { 22.0 } else { 11.0 };
        let sinh = self.re.call("sinh");
        let sin = self.im.call("sin");
        let cos = self.im.call("cos");
        let scale = sinh * sinh + cos * cos;
        let near = Self { re: sinh * sinh.fma(sinh, 1.0).sqrt() / scale, im: sin * cos / scale };
        let decay = (self.re.abs() * -2.0).call("exp");
        let far = Self {
            re: sinh.constant(1.0).copysign(self.re),
            im: (sin * cos * 4.0 * decay).unless(self.re.is_infinite(), 0.0),
        };
        let value = near.unless(self.re.abs().gt(saturation) & (self.im.is_finite() | self.re.is_infinite()), far);
        Self { im: value.im.unless(self.im.eq(0.0), self.im), ..value }
    }

    fn power(self, exponent: Self) -> Self {
        let length = self.abs();
        let angle = self.arg();
        let radius = length.call_with("pow", exponent.re) * (-exponent.im * angle).call("exp");
        let rotation = (exponent.im * length.call("log")).unless(exponent.im.eq(0.0), 0.0);
        let zero = Self::real(length.constant(0.0));
        Self::polar(radius, exponent.re * angle + rotation)
            .unless(self.is_zero() & exponent.re.gt(0.0), zero)
            .unless(exponent.is_zero() | self.compare(Compare::Eq, self.one()), self.one())
    }
}

/// `start + x^2 + y^2` with the rounding errors carried along, for a sum that nearly cancels.
fn exact_sum_of_squares<'b>(start: Expr<'b>, x: Expr<'b>, y: Expr<'b>) -> Expr<'b> {
    let (sum, error) = [x, y].into_iter().fold((start, start.constant(0.0)), |(sum, error), term| {
        // Unlike a product, this is never fused with the sums that use it.
        let square = term.fma(term, 0.0);
        let next = sum + square;
        let added = next - sum;
        (next, error + term.fma(term, -square) + ((sum - (next - added)) + (square - added)))
    });
    sum + error
}
