//! Between `F32` and the stored form of the narrower floats.

use ir::{DType, FloatFormat, Specials};
use kernel::{Binary, Cast, Scalar};

use super::{Expr, storage};

const MANTISSA_BITS: u32 = 23;
const BIAS: i32 = 127;
const INFINITY: i64 = 0x7f80_0000;
const NAN: i64 = 0x7fc0_0000;

fn format(dtype: DType) -> FloatFormat {
    dtype.float_format().expect("the type is a float")
}

fn sign_distance(format: FloatFormat) -> i64 {
    (31 - format.exponent_bits - format.mantissa_bits).into()
}

pub(super) fn decode(stored: Expr, dtype: DType) -> Expr {
    let format = format(dtype);
    if let Some(number) = stored.b.as_constant(stored.val).map(|bits| format.decode(bits)) {
        return stored.with(stored.b.float(Scalar::F32, number));
    }
    if dtype.bits() == 16 {
        return stored.cast(Cast::Signed, Scalar::F32);
    }
    let word = stored.cast(Cast::Unsigned, Scalar::I32);
    let magnitude = word & format.magnitude_mask() as i64;
    let aligned = magnitude << i64::from(MANTISSA_BITS - format.mantissa_bits);
    let finite = if format.has_zero() {
        // Scaling corrects the bias, and makes denormals normal.
        (aligned.cast(Cast::Bits, Scalar::F32) * 2f64.powi(BIAS - format.bias)).bits()
    } else {
        aligned.binary(Binary::UMax, 1 << (MANTISSA_BITS - 1))
    };
    let unsigned = match format.specials {
        Specials::Ieee => finite.unless(magnitude.gt(format.largest() as i64), aligned | INFINITY),
        Specials::AllOnesNan => finite.unless(magnitude.eq(format.nan() as i64), NAN),
        Specials::NegativeZeroNan => finite.unless(word.eq(format.nan() as i64), NAN),
        Specials::None => finite,
    };
    (unsigned | (word & format.sign_mask() as i64) << sign_distance(format)).cast(Cast::Bits, Scalar::F32)
}

/// The nearest number, ties to even, as [`FloatFormat::encode`] has it.
pub(super) fn encode(x: Expr, dtype: DType) -> Expr {
    if dtype.bits() == 16 {
        return x.cast(Cast::Signed, storage(dtype).0);
    }
    let format = format(dtype);
    let bits = x.abs().bits();
    let finite = if format.has_zero() {
        let dropped = MANTISSA_BITS - format.mantissa_bits;
        let rebias = i64::from(BIAS - format.bias) << format.mantissa_bits;
        let normal = (round_off(bits, dropped) >> i64::from(dropped)) - rebias;
        // Adding a number whose last place is the smallest denormal makes the hardware round.
        let anchor = x.constant(2f64.powi(format.min_exponent() + dropped as i32));
        let denormal = (x.abs() + anchor).bits() - anchor.bits();
        normal.unless(x.abs().lt(2f64.powi(format.min_exponent())), denormal)
    } else {
        let half = 1i64 << (MANTISSA_BITS - 1);
        ((bits + half) >> i64::from(MANTISSA_BITS)).unless(bits.lt(half + half / 2), 0)
    };
    let nan = format.nan() as i64;
    let magnitude = finite.binary(Binary::UMin, format.overflow() as i64).unless(x.is_nan(), nan);
    let signed = magnitude | (x.bits() >> sign_distance(format)) & format.sign_mask() as i64;
    let word = match format.specials {
        Specials::NegativeZeroNan => signed.unless(magnitude.eq(0), 0),
        _ if !format.has_zero() => signed.unless(x.le(0.0), nan),
        _ if !format.signed => signed.unless(x.lt(0.0), nan),
        _ => signed,
    };
    word.cast(Cast::Unsigned, Scalar::I8)
}

/// An integer that is rounded to nearest, ties to even, once its `dropped` low bits are cleared.
pub(super) fn round_off(bits: Expr, dropped: u32) -> Expr {
    bits + ((bits >> i64::from(dropped)) & 1) + ((1 << (dropped - 1)) - 1)
}

/// An `F64` as an `F32` whose last bit is set if anything was lost, so that rounding it again is as good as
/// rounding once.
pub(super) fn round_to_odd(x: Expr) -> Expr {
    let nearest = x.cast(Cast::Signed, Scalar::F32);
    let back = nearest.cast(Cast::Signed, Scalar::F64).abs();
    let above = back.gt(x.abs());
    let below = back.lt(x.abs());
    let truncated = nearest.bits() - above.cast(Cast::Unsigned, Scalar::I32);
    (truncated | (above | below).cast(Cast::Unsigned, Scalar::I32)).cast(Cast::Bits, Scalar::F32)
}
