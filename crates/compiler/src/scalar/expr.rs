//! A kernel value with its builder, so that formulas can be written with operators.
//!
//! In a formula, a product of floats that is added or subtracted becomes a fused multiply-add. LLVM fuses nothing.

use std::ops;

use kernel::{Binary, Builder, Cast, Compare, Index, Scalar, Unary, Val};

/// A scalar of any machine type. Integers compare as signed, and `>>` shifts zeros in.
#[derive(Clone, Copy)]
pub struct Expr<'b> {
    pub b: &'b Builder,
    pub val: Val,
    /// What it is the rounded product of, if that is known.
    pub(super) factors: Option<[Val; 2]>,
}

/// The second operand of an operation: a value, or a number that takes the first operand's type.
pub trait IntoExpr: Copy {
    fn like(self, other: Expr) -> Val;

    fn factors(self) -> Option<[Val; 2]> {
        None
    }
}

impl IntoExpr for Expr<'_> {
    fn like(self, _: Expr) -> Val {
        self.val
    }

    fn factors(self) -> Option<[Val; 2]> {
        self.factors
    }
}

impl IntoExpr for f64 {
    fn like(self, other: Expr) -> Val {
        other.b.float(other.scalar(), self)
    }
}

impl IntoExpr for i64 {
    fn like(self, other: Expr) -> Val {
        other.b.int(other.scalar(), self)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'b, T: IntoExpr> ops::$trait<T> for Expr<'b> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}

operators!(Div div Div, Shl shl Shl, Shr shr LShr);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

impl<T: IntoExpr> ops::Mul<T> for Expr<'_> {
    type Output = Self;
    fn mul(self, other: T) -> Self {
        let factors = self.scalar().is_float().then(|| [self.val, other.like(self)]);
        Self { factors, ..self.binary(Binary::Mul, other) }
    }
}

impl<T: IntoExpr> ops::Add<T> for Expr<'_> {
    type Output = Self;
    fn add(self, other: T) -> Self {
        self.sum(Binary::Add, other)
    }
}

impl<T: IntoExpr> ops::Sub<T> for Expr<'_> {
    type Output = Self;
    fn sub(self, other: T) -> Self {
        self.sum(Binary::Sub, other)
    }
}

impl ops::Neg for Expr<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        if !self.scalar().is_float() {
            return self.constant(0) - self;
        }
        let factors = self.factors.map(|[x, y]| [self.b.unary(Unary::Neg, x), y]);
        Self { factors, ..self.unary(Unary::Neg) }
    }
}

impl ops::Not for Expr<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.with(self.b.not(self.val))
    }
}

impl<'b> Expr<'b> {
    pub fn new(b: &'b Builder, val: Val) -> Self {
        Self { b, val, factors: None }
    }

    /// An index as an integer of the given type.
    pub fn of(b: &'b Builder, index: impl Into<Index>, scalar: Scalar) -> Self {
        Self::new(b, b.value_as(index, scalar))
    }

    /// An integer that is known to lie in `0..extent`, as an index.
    pub fn below(self, extent: u64) -> Index {
        self.b.index(self.val, 0, extent as i64 - 1)
    }

    /// Another value of the same kernel.
    pub fn with(self, val: Val) -> Self {
        Self::new(self.b, val)
    }

    pub fn scalar(self) -> Scalar {
        self.b.scalar(self.val)
    }

    /// A number of this value's type.
    pub fn constant(self, value: impl IntoExpr) -> Self {
        self.with(value.like(self))
    }

    /// The value of an `F32` or `F64` constant.
    pub fn as_float(self) -> Option<f64> {
        let bits = self.b.as_constant(self.val)?;
        Some(if self.scalar() == Scalar::F64 { f64::from_bits(bits) } else { f32::from_bits(bits as u32).into() })
    }

    pub fn unary(self, op: Unary) -> Self {
        self.with(self.b.unary(op, self.val))
    }

    pub fn binary(self, op: Binary, other: impl IntoExpr) -> Self {
        self.with(self.b.binary(op, self.val, other.like(self)))
    }

    /// An addition or a subtraction, fused with the first operand that is a product.
    fn sum(self, op: Binary, other: impl IntoExpr) -> Self {
        let right = other.like(self);
        let signed = |val: Val| if op == Binary::Sub { self.b.unary(Unary::Neg, val) } else { val };
        match (self.factors, other.factors()) {
            // A product less itself is zero, and not its rounding error.
            _ if self.val == right => self.binary(op, other),
            (Some([x, y]), _) => self.with(self.b.fma(x, y, signed(right))),
            (None, Some([x, y])) => self.with(self.b.fma(signed(x), y, self.val)),
            (None, None) => self.binary(op, other),
        }
    }

    pub fn compare(self, op: Compare, other: impl IntoExpr) -> Self {
        self.with(self.b.compare(op, self.val, other.like(self)))
    }

    pub fn eq(self, other: impl IntoExpr) -> Self {
        self.compare(Compare::Eq, other)
    }

    pub fn ne(self, other: impl IntoExpr) -> Self {
        self.compare(Compare::Ne, other)
    }

    pub fn lt(self, other: impl IntoExpr) -> Self {
        self.compare(Compare::Lt, other)
    }

    pub fn le(self, other: impl IntoExpr) -> Self {
        self.compare(Compare::Le, other)
    }

    pub fn gt(self, other: impl IntoExpr) -> Self {
        self.constant(other).lt(self)
    }

    pub fn ge(self, other: impl IntoExpr) -> Self {
        self.constant(other).le(self)
    }

    /// `replacement` where `condition` holds, and this value elsewhere.
    pub fn unless(self, condition: Self, replacement: impl IntoExpr) -> Self {
        self.with(self.b.select(condition.val, replacement.like(self), self.val))
    }

    pub fn cast(self, op: Cast, to: Scalar) -> Self {
        self.with(self.b.cast(op, self.val, to))
    }

    /// The encoding of a float, as an integer.
    pub fn bits(self) -> Self {
        self.cast(Cast::Bits, self.scalar().as_integer())
    }

    pub fn abs(self) -> Self {
        self.unary(Unary::Abs)
    }

    pub fn sqrt(self) -> Self {
        self.unary(Unary::Sqrt)
    }

    pub fn recip(self) -> Self {
        self.constant(1.0) / self
    }

    pub fn copysign(self, sign: Self) -> Self {
        self.binary(Binary::CopySign, sign)
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl IntoExpr, addend: impl IntoExpr) -> Self {
        self.with(self.b.fma(self.val, factor.like(self), addend.like(self)))
    }

    pub fn is_nan(self) -> Self {
        self.compare(Compare::Unordered, self)
    }

    pub fn is_infinite(self) -> Self {
        self.abs().eq(f64::INFINITY)
    }

    pub fn is_finite(self) -> Self {
        self.abs().lt(f64::INFINITY)
    }

    /// A function of the device's maths library.
    pub fn call(self, name: &'static str) -> Self {
        self.with(self.b.library(name, &[self.val]))
    }

    pub fn call_with(self, name: &'static str, other: Self) -> Self {
        self.with(self.b.library(name, &[self.val, other.val]))
    }
}
