//! Scaling each matrix by a power of two, which is exact, and keeps squares and thresholds in range.

use ir::{BinaryOp, Builder, DType, UnaryOp, Value};

use super::matrices::{COLUMNS, ROWS, largest_part, or_zero, reduce, scale, stretch};

/// How large each matrix's elements are.
pub struct Magnitude {
    is_finite: Value,
    /// The largest part of an element, rounded down to a normal power of two.
    unit: Value,
}

impl Magnitude {
    pub fn of(b: &mut Builder, a: Value) -> Self {
        let sizes = largest_part(b, a);
        let largest = reduce(b, BinaryOp::Max, sizes, &[ROWS, COLUMNS]);
        let dtype = b.dtype(largest);
        let (integer, min_normal) =
            if dtype == DType::F64 { (DType::I64, f64::MIN_POSITIVE) } else { (DType::I32, f32::MIN_POSITIVE.into()) };
        let infinity = b.full_like(largest, f64::INFINITY);
        let [bits, exponent_mask] = [largest, infinity].map(|x| b.bitcast(x, integer));
        let exponent = b.and(bits, exponent_mask);
        let power = b.bitcast(exponent, dtype);
        let min_normal = b.full_like(power, min_normal);
        Self { is_finite: b.unary(UnaryOp::IsFinite, largest), unit: b.max(power, min_normal) }
    }

    /// Brings each matrix near 1, or to zero if it is not finite.
    pub fn normalize(&self, b: &mut Builder, a: Value) -> Value {
        let one = b.full_like(self.unit, 1);
        let factors = b.div(one, self.unit);
        let scaled = scale(b, BinaryOp::Multiply, a, factors);
        let is_finite = stretch(b, self.is_finite, a);
        or_zero(b, is_finite, scaled)
    }

    pub fn restore(&self, b: &mut Builder, x: Value) -> Value {
        let scaled = scale(b, BinaryOp::Multiply, x, self.unit);
        self.or_nan(b, scaled)
    }

    pub fn or_nan(&self, b: &mut Builder, x: Value) -> Value {
        let [one, nan] = [1.0, f64::NAN].map(|number| b.full_like(self.unit, number));
        let factors = b.select(self.is_finite, one, nan);
        scale(b, BinaryOp::Multiply, x, factors)
    }
}
