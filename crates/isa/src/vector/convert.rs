//! Conversions between number formats.

use super::operation::{Implicit, Operation, Type, fast, rare};
use crate::bits::join_words;
use crate::family::Family;
use crate::float::{Real, from_bf16, from_f16, to_bf16, to_f16, to_f16_toward_zero};
use crate::minifloat::Minifloat;
use crate::wave::mode;

/// Rust's saturating cast, in a form that vectorises.
#[inline(always)]
fn to_integer(value: f64, least: f64, most: f64) -> u32 {
    let clamped = if value.is_nan() { 0.0 } else { value.clamp(least, most) };
    // The sum holds the integer in its lowest bits.
    (clamped.trunc() + 1.5 * f64::power_of_two(52)).to_bits() as u32
}

fn from_single(least: f64, most: f64) -> Operation {
    fast(move |a: f32| to_integer(a.into(), least, most))
}

fn from_double(least: f64, most: f64) -> Operation {
    fast(move |a: f64| to_integer(a, least, most))
}

/// A value with the sign of what rounding to f32 takes from `exact`.
fn narrowing_error(exact: f64) -> f32 {
    exact.partial_cmp(&f64::from(exact as f32)).map_or(0.0, |order| f32::from(order as i8))
}

fn pack_halves(low: u32, high: u32) -> u32 {
    low & 0xffff | high << 16
}

fn pack_singles(low: f32, high: f32) -> u64 {
    join_words(low.to_bits(), high.to_bits())
}

/// A float in `[least, 1]` as a 16-bit fraction of that range.
fn normalized(value: f32, signed: bool) -> u32 {
    let (least, one) = if signed { (-1.0, 32767.0) } else { (0.0, 65535.0) };
    (f64::from(value).clamp(least, 1.0) * one).round_ties_even() as i32 as u32
}

fn single_value(name: &str) -> Option<Operation> {
    const I32: (f64, f64) = (i32::MIN as f64, i32::MAX as f64);
    let from_signed = || fast(|a: i32| a as f32).error(|a: i32| narrowing_error(a.into()));
    let byte = |index: u32| fast(move |a: u32| (a >> (8 * (index & 3)) & 0xff) as i32 as f32);
    let same_float = || fast(|a: f32| a.quieted()).error(|_: f32| 0f32);
    Some(match name {
        "f32_i32" => from_signed(),
        "f32_u32" => fast(|a: u32| a as f32).error(|a: u32| narrowing_error(a.into())),
        "f16_i16" => from_signed().narrow(),
        "f16_u16" => from_signed().narrow().from(&[Type::U16]),
        "f64_i32" => fast(|a: i32| f64::from(a)),
        "f64_u32" => fast(|a: u32| f64::from(a)),
        "i32_f32" => from_single(I32.0, I32.1),
        "u32_f32" => from_single(0.0, u32::MAX.into()),
        "i16_f16" => from_single(i16::MIN.into(), i16::MAX.into()).narrow(),
        "u16_f16" => from_single(0.0, u16::MAX.into()).narrow(),
        "i32_f64" => from_double(I32.0, I32.1),
        "u32_f64" => from_double(0.0, u32::MAX.into()),
        "flr_i32_f32" | "floor_i32_f32" => rare(|a: f32| a.floor() as i32),
        "rpi_i32_f32" | "nearest_i32_f32" => rare(|a: f32| (f64::from(a) + 0.5).floor() as i32),
        "f32_f64" => fast(|a: f64| a as f32).error(narrowing_error),
        "f64_f32" => fast(|a: f32| f64::from(a)),
        "f16_f32" => same_float().to(Type::F16),
        "f32_f16" => same_float().from(&[Type::F16]),
        "f32_bf16" => same_float().from(&[Type::Bf16]),
        "f32_ubyte0" => byte(0),
        "f32_ubyte1" => byte(1),
        "f32_ubyte2" => byte(2),
        "f32_ubyte3" => byte(3),
        "i32_i16" => fast(|a: u32| a).from(&[Type::I16]),
        "u32_u16" => fast(|a: u32| a).from(&[Type::U16]),
        "off_f32_i4" => rare(|a: i32| (a << 28 >> 28) as f32 / 16.0),
        "norm_i16_f16" => rare(|a: f32| normalized(a, true)).narrow(),
        "norm_u16_f16" => rare(|a: f32| normalized(a, false)).narrow(),
        _ => return None,
    })
}

fn packing(name: &str) -> Option<Operation> {
    let signed = name.contains("i16");
    let normalize = || rare(move |a: f32, b: f32| pack_halves(normalized(a, signed), normalized(b, signed)));
    Some(match name {
        "pk_f16_f32" => fast(|a: f32, b: f32| pack_halves(to_f16(a), to_f16(b))),
        "pk_bf16_f32" => fast(|a: f32, b: f32| pack_halves(to_bf16(a), to_bf16(b))),
        "pkrtz_f16_f32" | "pk_rtz_f16_f32" => {
            rare(|a: f32, b: f32| pack_halves(to_f16_toward_zero(a), to_f16_toward_zero(b)))
        }
        "pk_u16_u32" => rare(|a: u32, b: u32| pack_halves(a.min(0xffff), b.min(0xffff))),
        "pk_i16_i32" => {
            rare(|a: i32, b: i32| pack_halves(a.clamp(-0x8000, 0x7fff) as u32, b.clamp(-0x8000, 0x7fff) as u32))
        }
        "pk_u16_f32" => rare(|a: f32, b: f32| pack_halves((a as u16).into(), (b as u16).into())),
        "pk_i16_f32" => rare(|a: f32, b: f32| pack_halves(a as i16 as u32, b as i16 as u32)),
        "pknorm_i16_f32" | "pk_norm_i16_f32" | "pknorm_u16_f32" | "pk_norm_u16_f32" => normalize(),
        "pknorm_i16_f16" | "pk_norm_i16_f16" | "pknorm_u16_f16" | "pk_norm_u16_f16" => {
            normalize().from(&[Type::F16; 2])
        }
        "pk_u8_f32" => rare(|a: f32, byte: u32, word: u32| {
            word & !(0xff << (8 * (byte & 3))) | u32::from(a.round_ties_even() as u8) << (8 * (byte & 3))
        }),
        _ => return None,
    })
}

fn saturates(mode: u32) -> bool {
    mode & mode::SATURATE_NARROW != 0
}

/// Between f32 and 8-bit floats.
fn eight_bit(name: &str, family: Family) -> Option<Operation> {
    let words: Vec<_> = name.split('_').collect();
    Some(match words[..] {
        ["f32", from] => {
            let format = Minifloat::named(from, family)?;
            rare(move |a: u32| format.decode(a)).from(&[Type::U8])
        }
        ["pk", "f32", from] => {
            let format = Minifloat::named(from, family)?;
            rare(move |a: u32| pack_singles(format.decode(a), format.decode(a >> 8))).from(&[Type::U16])
        }
        ["pk", to, "f32"] => {
            let format = Minifloat::named(to, family)?;
            let encode = move |value: f32, mode: u32| format.encode(value, None, saturates(mode));
            rare(move |a: f32, b: f32, mode: u32| encode(a, mode) | encode(b, mode) << 8)
                .with(Implicit::Mode)
                .to(Type::U16)
        }
        ["sr", to, "f32"] => {
            let format = Minifloat::named(to, family)?;
            let operation = rare(move |a: f32, random: u32, mode: u32| format.encode(a, Some(random), saturates(mode)));
            operation.with(Implicit::Mode).to(Type::U8)
        }
        _ => return None,
    })
}

/// The power of two that a scale operand stands for: only its exponent counts.
fn scale_factor(scale: f32) -> f64 {
    if scale.is_finite() { f64::power_of_two(scale.exponent() - f32::BIAS) } else { f64::NAN }
}

/// `v_cvt_scalef32_*`: widening multiplies by the scale, and narrowing divides by it.
fn scaled(name: &str, family: Family) -> Option<Operation> {
    let words: Vec<_> = name.split('_').collect();
    let widen =
        |format: Minifloat, code: u32, scale: f32| (f64::from(format.decode(code)) * scale_factor(scale)) as f32;
    let narrow_pair = |format: Minifloat, [a, b]: [f32; 2], scale: f32, mode: u32| {
        let encode = |value| format.encode((f64::from(value) / scale_factor(scale)) as f32, None, saturates(mode));
        encode(a) | encode(b) << format.bits
    };
    let pair_type = |format: Minifloat| if format.bits == 8 { Type::U16 } else { Type::U8 };
    let (is_pair, to, from) = match words[..] {
        [to, from] => (false, to, from),
        ["pk", to, from] => (true, to, from),
        _ => return None,
    };
    if let Some(format) = Minifloat::named(from, family) {
        let pair = move |a: u32, scale: f32| [widen(format, a, scale), widen(format, a >> format.bits, scale)];
        let operation = match (is_pair, to) {
            (false, "f32" | "f16") => {
                let operation = rare(move |a: u32, scale: f32| widen(format, a, scale)).from(&[Type::U8]);
                return Some(if to == "f16" { operation.to(Type::F16) } else { operation });
            }
            (true, "f32") => rare(move |a: u32, scale: f32| pack_singles(pair(a, scale)[0], pair(a, scale)[1])),
            (true, "f16" | "bf16") => {
                let encode = if to == "f16" { to_f16 } else { to_bf16 };
                rare(move |a: u32, scale: f32| pack_halves(encode(pair(a, scale)[0]), encode(pair(a, scale)[1])))
            }
            _ => return None,
        };
        return Some(operation.from(&[pair_type(format)]));
    }
    let format = Minifloat::named(to, family)?;
    let operation = match (is_pair, from) {
        (true, "f32") => rare(move |a: f32, b: f32, scale: f32, mode: u32| narrow_pair(format, [a, b], scale, mode)),
        (true, "f16" | "bf16") => {
            let decode = if from == "f16" { from_f16 } else { from_bf16 };
            rare(move |a: u32, scale: f32, mode: u32| narrow_pair(format, [decode(a), decode(a >> 16)], scale, mode))
        }
        _ => return None,
    };
    Some(operation.with(Implicit::Mode).to(pair_type(format)))
}

pub(super) fn lookup(name: &str, family: Family) -> Option<Operation> {
    let name = name.strip_prefix("cvt_")?;
    match name.strip_prefix("scalef32_") {
        Some(name) => scaled(name, family),
        None => single_value(name).or_else(|| packing(name)).or_else(|| eight_bit(name, family)),
    }
}
