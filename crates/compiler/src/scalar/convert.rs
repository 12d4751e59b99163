//! Changes of type and of precision.

use ir::DType;
use kernel::{Binary, Builder, Cast, Scalar};
use smallvec::SmallVec;

use super::{Element, Expr, integer, is_narrow_float, narrow, register, storage};

pub fn convert(b: &Builder, x: Element, to: DType) -> Element {
    let value = x.exact(b);
    if x.dtype.is_complex() && to.is_complex() {
        Element::from_parts(to, &x.parts.map(|part| b.cast(Cast::Signed, part, register(to).0)))
    } else if x.dtype.is_complex() && to == DType::Bool {
        Element::of(to, value.ne(0.0) | value.with(x.parts[1]).ne(0.0))
    } else if value.scalar().is_float() {
        from_float(value, to)
    } else if x.dtype.bits() <= 8 && matches!(to, DType::F16 | DType::BF16) {
        // Every byte is one of those.
        Element::of(to, value.cast(integer::extension(x.dtype), Scalar::F32))
    } else {
        from_integer(value, integer::extension(x.dtype), to)
    }
}

pub(super) fn from_integer(x: Expr, extension: Cast, to: DType) -> Element {
    match to {
        DType::Bool => Element::of(to, x.ne(0)),
        _ if to.is_integer() => Element::of(to, integer::wrap(x.cast(extension, register(to).0), to)),
        _ => from_float(x.cast(extension, register(to).0), to),
    }
}

fn from_float(x: Expr, to: DType) -> Element {
    let scalar = register(to).0;
    match to {
        DType::Bool => Element::of(to, x.ne(0.0)),
        _ if to.is_integer() && to.bits() < 32 => {
            let least = if to.is_signed() { -1i64 << (to.bits() - 1) } else { 0 };
            let wide = x.cast(Cast::Signed, Scalar::I32);
            let saturated = wide.binary(Binary::SMax, least).binary(Binary::SMin, least + (1 << to.bits()) - 1);
            Element::of(to, saturated.cast(Cast::Signed, scalar))
        }
        _ if to.is_integer() => Element::of(to, x.cast(integer::extension(to), scalar)),
        _ if to.is_complex() => Element::from_parts(to, &[x.cast(Cast::Signed, scalar).val, x.b.float(scalar, 0.0)]),
        _ if is_narrow_float(to) && x.scalar() == Scalar::F64 => from_float(narrow::round_to_odd(x), to),
        _ => Element::of(to, x.cast(Cast::Signed, scalar)).rounded(x.b),
    }
}

/// Between types of one width.
pub(super) fn bitcast(b: &Builder, x: Element, to: DType) -> Element {
    let (scalar, count) = storage(to);
    let whole = b.bitcast(b.vector(&x.to_storage(b)), scalar.vector(count as u32));
    let stored: SmallVec<[_; 2]> = (0..count as u32).map(|part| b.extract(whole, part)).collect();
    Element::from_storage(b, to, &stored)
}

/// Rounds the mantissa, then sends what the exponent cannot hold to infinity or zero.
pub(super) fn reduce_precision(b: &Builder, x: Element, exponent_bits: u32, mantissa_bits: u32) -> Element {
    if x.dtype.bits() < 16 {
        return convert(b, reduce_precision(b, convert(b, x, DType::F32), exponent_bits, mantissa_bits), x.dtype);
    }
    let format = x.dtype.float_format().expect("the type is a float");
    let stored = Expr::new(b, x.to_storage(b)[0]);
    let mut magnitude = stored.bits() & format.magnitude_mask() as i64;
    let is_nan = magnitude.gt(format.overflow() as i64);
    if mantissa_bits < format.mantissa_bits {
        let dropped = format.mantissa_bits - mantissa_bits;
        magnitude = narrow::round_off(magnitude, dropped) & -1 << dropped;
    }
    if exponent_bits < format.exponent_bits {
        let exponent = magnitude >> i64::from(format.mantissa_bits);
        let reach = (1 << (exponent_bits - 1)) - 1;
        magnitude = magnitude
            .unless(exponent.gt(i64::from(format.bias + reach)), format.overflow() as i64)
            .unless(exponent.le(i64::from(format.bias - reach)), 0);
    }
    let bits = (magnitude | stored.bits() & format.sign_mask() as i64).unless(is_nan, stored.bits());
    Element::from_storage(b, x.dtype, &[bits.cast(Cast::Bits, stored.scalar()).val])
}
