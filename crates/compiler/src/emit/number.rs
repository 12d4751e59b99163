//! Arithmetic that is written once for real and complex matrices.

use std::ops;

use ir::DType;
use kernel::{Binary, Builder, Cast, Index, Scalar, Val};

use crate::generate::{Variable, select_all};
use crate::scalar::{self, Complex, Element, Expr};

/// The operands of an operation are all real or all complex.
#[derive(Clone, Copy)]
pub struct Number<'b> {
    pub re: Expr<'b>,
    pub im: Option<Expr<'b>>,
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl ops::$trait for Number<'_> {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                match self.complex().zip(other.complex()) {
                    Some((z, w)) => z.$method(w).into(),
                    None => Self { re: self.re.$method(other.re), im: None },
                }
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<'b> From<Complex<'b>> for Number<'b> {
    fn from(z: Complex<'b>) -> Self {
        Self { re: z.re, im: Some(z.im) }
    }
}

impl<'b> From<Expr<'b>> for Number<'b> {
    fn from(re: Expr<'b>) -> Self {
        Self { re, im: None }
    }
}

impl<'b> Number<'b> {
    pub fn of(b: &'b Builder, element: Element) -> Self {
        Self { re: element.expr(b), im: element.parts().get(1).map(|&im| Expr::new(b, im)) }
    }

    pub fn zero(b: &'b Builder, dtype: DType) -> Self {
        Self::of(b, crate::generate::zero(b, dtype))
    }

    /// An element of the identity matrix.
    pub fn identity(b: &'b Builder, dtype: DType, row: &Index, column: &Index) -> Self {
        let zero = Self::zero(b, dtype);
        zero.unless(b.equal(row, column), zero.constant(1.0))
    }

    /// From what is stored there, an element of a reflector's vector, which is 1 on the diagonal and 0 above.
    pub fn of_reflector(self, row: &Index, column: &Index) -> Self {
        let b = self.re.b;
        self.unless(b.equal(row, column), self.constant(1.0)).unless(b.less(row, column), self.constant(0.0))
    }

    /// The number as an element of a type that is held in the same registers.
    pub fn element(self, dtype: DType) -> Element {
        Element::from_parts(dtype, &[self.re.val, self.im.unwrap_or(self.re).val][..scalar::register(dtype).1])
    }

    fn complex(self) -> Option<Complex<'b>> {
        self.im.map(|im| Complex { re: self.re, im })
    }

    /// A real value, as a number of this one's kind.
    pub fn real(self, re: Expr<'b>) -> Self {
        Self { re, im: self.im.map(|im| im.constant(0.0)) }
    }

    pub fn constant(self, value: f64) -> Self {
        self.real(self.re.constant(value))
    }

    pub fn map(self, f: impl Fn(Expr<'b>) -> Expr<'b>) -> Self {
        Self { re: f(self.re), im: self.im.map(f) }
    }

    pub fn scaled(self, factor: Expr<'b>) -> Self {
        self.map(|part| part * factor)
    }

    pub fn conj(self) -> Self {
        Self { im: self.im.map(|im| -im), ..self }
    }

    pub fn unless(self, condition: Val, replacement: Self) -> Self {
        let choose = |(own, other): (Expr<'b>, Expr<'b>)| own.unless(own.with(condition), other);
        Self { re: choose((self.re, replacement.re)), im: self.im.zip(replacement.im).map(choose) }
    }

    /// Zero unless `condition` holds.
    pub fn only_if(self, condition: Val) -> Self {
        self.constant(0.0).unless(condition, self)
    }

    /// `self + x * y`, in multiply-adds.
    pub fn plus_product(self, x: Self, y: Self) -> Self {
        let re = x.re.fma(y.re, self.re);
        match (self.im, x.im, y.im) {
            (Some(im), Some(x_im), Some(y_im)) => {
                Self { re: (-x_im).fma(y_im, re), im: Some(x_im.fma(y.re, x.re.fma(y_im, im))) }
            }
            _ => re.into(),
        }
    }

    pub fn less_product(self, x: Self, y: Self) -> Self {
        self.plus_product(x.map(|part| -part), y)
    }

    pub fn abs(self) -> Expr<'b> {
        self.complex().map_or(self.re.abs(), Complex::abs)
    }

    pub fn abs_squared(self) -> Expr<'b> {
        self.im.map_or(self.re * self.re, |im| self.re * self.re + im * im)
    }

    /// The sum of the parts' magnitudes, by which LAPACK chooses pivots.
    pub fn size(self) -> Expr<'b> {
        self.im.map_or(self.re.abs(), |im| self.re.abs() + im.abs())
    }

    /// That as an integer that is not negative. Sizes keep their order, and NaN has a place in it.
    pub fn pivot_key(self) -> Expr<'b> {
        self.size().abs().bits()
    }

    pub fn largest_part(self) -> Expr<'b> {
        self.im.map_or(self.re.abs(), |im| self.re.abs().binary(Binary::Maximum, im.abs()))
    }
}

/// Of two candidates that begin with a [key](Number::pivot_key) and a row, the larger, or else the one higher up.
pub fn better_pivot(b: &Builder, x: &[Element], y: &[Element]) -> Vec<Element> {
    let [key, row, other_key, other_row] = [x[0], x[1], y[0], y[1]].map(|element| element.expr(b));
    select_all(b, key.gt(other_key).unless(key.eq(other_key), row.lt(other_row)).val, x, y)
}

/// The unit roundoff of a type that matrices are computed in.
pub fn roundoff(dtype: DType) -> f64 {
    let epsilon = if dtype.real() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    epsilon / 2.0
}

/// The least normal number of the type of `x`.
pub fn min_normal(x: Expr) -> f64 {
    if x.scalar() == Scalar::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() }
}

/// The largest normal power of two up to `x`, or the smallest if there is none.
pub fn power_of_two_below(x: Expr) -> Expr {
    let power = (x.bits() & x.constant(f64::INFINITY).bits()).cast(Cast::Bits, x.scalar());
    power.binary(Binary::Maximum, min_normal(x))
}

/// A number that a thread changes as it loops.
pub struct Total<'b> {
    b: &'b Builder,
    dtype: DType,
    variable: Variable,
}

impl<'b> Total<'b> {
    pub fn new(dtype: DType, initial: Number<'b>) -> Self {
        Self { b: initial.re.b, dtype, variable: Variable::new(initial.re.b, initial.element(dtype)) }
    }

    pub fn get(&self) -> Number<'b> {
        Number::of(self.b, self.variable.get(self.b))
    }

    pub fn set(&self, value: Number<'b>) {
        self.variable.set(self.b, value.element(self.dtype));
    }

    pub fn update(&self, change: impl FnOnce(Number<'b>) -> Number<'b>) {
        self.set(change(self.get()));
    }
}

/// Divides by multiplying, as LAPACK does, so that many quotients take one division.
#[derive(Clone, Copy)]
pub struct Divisor<'b> {
    reciprocal: Number<'b>,
    /// The power of two that the divisor was multiplied by, so that its reciprocal is a normal number.
    scale: Option<Expr<'b>>,
}

impl<'b> Divisor<'b> {
    pub fn of(divisor: Number<'b>) -> Self {
        const SHIFT: f64 = (1u64 << 60) as f64;
        let size = divisor.largest_part();
        let tiny = min_normal(size) * 4.0;
        let scale = size.constant(1.0).unless(size.lt(tiny), SHIFT).unless(size.gt(tiny.recip()), 0.125);
        Self { reciprocal: divisor.constant(1.0) / divisor.scaled(scale), scale: Some(scale) }
    }

    pub fn with_reciprocal(reciprocal: Number<'b>) -> Self {
        Self { reciprocal, scale: None }
    }

    pub fn apply(self, x: Number<'b>) -> Number<'b> {
        let quotient = x * self.reciprocal;
        self.scale.map_or(quotient, |scale| quotient.scaled(scale))
    }
}
