//! Arithmetic that is written once for real and complex matrices.

use std::ops;

use ir::DType;
use kernel::{Binary, Builder, Val};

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

impl<'b> Number<'b> {
    pub fn of(b: &'b Builder, element: Element) -> Self {
        Self { re: element.expr(b), im: element.parts().get(1).map(|&im| Expr::new(b, im)) }
    }

    pub fn zero(b: &'b Builder, dtype: DType) -> Self {
        Self::of(b, crate::generate::zero(b, dtype))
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

    pub fn largest_part(self) -> Expr<'b> {
        self.im.map_or(self.re.abs(), |im| self.re.abs().binary(Binary::Maximum, im.abs()))
    }
}
