//! Floating-point arithmetic.

use super::operation::{Denormals, Implicit, Lane, Operation, Outcome, Type, fast, rare};
use super::{division, transcendental};
use crate::family::Family;
use crate::float::{Real, from_f16, lesser, minimum_number, sum_error, to_f16};
use crate::wave::mode;

/// A float that a lane's function takes and returns.
pub(super) trait Float: Real + Lane + Outcome {}
impl<T: Real + Lane + Outcome> Float for T {}

/// How a minimum or a maximum treats NaNs.
#[derive(Clone, Copy)]
struct NanRule {
    /// Any NaN is the result.
    propagates: bool,
    /// In IEEE mode, a signaling NaN is the result.
    signals: bool,
}

impl NanRule {
    #[inline(always)]
    fn min<T: Real>(self, a: T, b: T, mode: u32) -> T {
        let signals = self.signals & (mode & mode::IEEE != 0);
        let wins = |x: T| (self.propagates & x.is_nan()) | (signals & x.is_signaling());
        let nan = if wins(a) { a } else { b };
        if wins(nan) { nan.quieted() } else { minimum_number(a, b) }
    }

    /// The maximum if `greatest`, and otherwise the minimum.
    #[inline(always)]
    fn extreme<T: Real>(self, greatest: bool, a: T, b: T, mode: u32) -> T {
        let orient = |x: T| if greatest { -x } else { x };
        orient(self.min(orient(a), orient(b), mode))
    }
}

/// Whether each step of a mnemonic such as `minmax_num` or `maximum3` takes the greater, and its rule for NaNs.
fn extremes(stem: &str) -> Option<(bool, Option<bool>, NanRule)> {
    let rule = NanRule { propagates: stem.contains("imum"), signals: !stem.ends_with("_num") };
    let (first, second) = match stem.trim_end_matches("_num") {
        "min" | "minimum" => (false, None),
        "max" | "maximum" => (true, None),
        "min3" | "minimum3" => (false, Some(false)),
        "max3" | "maximum3" => (true, Some(true)),
        "minmax" | "minimummaximum" => (false, Some(true)),
        "maxmin" | "maximumminimum" => (true, Some(false)),
        _ => return None,
    };
    Some((first, second, rule))
}

/// What rounding took from a sum. Where the sum overflowed, that has the other sign. Where it is an exact zero, this
/// is the zero that rounding down gives.
fn addition_error<T: Real>(a: T, b: T) -> T {
    let sum = a + b;
    if sum == T::ZERO {
        -(-a - b)
    } else if sum.abs() == T::INFINITY && a.abs() < T::INFINITY && b.abs() < T::INFINITY {
        -sum
    } else {
        sum_error(a, b)
    }
}

/// A value with the sign of what rounding took from `a * b + c`.
fn fma_error<T: Real>(a: T, b: T, c: T) -> T {
    let result = a.fma(b, c);
    if ![a, b, c].iter().all(|x| x.abs() < T::INFINITY) {
        return T::ZERO;
    } else if result.abs() == T::INFINITY {
        return -result;
    } else if a == T::ZERO || b == T::ZERO {
        return addition_error(a * b, c);
    }
    // Scaled so that the product is near one, nothing below underflows. Past these limits, one term decides alone.
    let ((a, first), (b, second)) = (a.frexp(), b.frexp());
    let scale = -first - second;
    let gap = c.frexp().1 - first - second;
    if c != T::ZERO && gap > T::PRECISION + 2 {
        return a * b;
    }
    let is_negligible = gap < -3 * T::PRECISION;
    let c = if is_negligible { c.frexp().0.ldexp(-3 * T::PRECISION) } else { c.ldexp(scale) };
    let product = a * b;
    let low = a.fma(b, -product);
    let (partial, lowest) = (c + low, sum_error(c, low));
    let (sum, lower) = (product + partial, sum_error(product, partial));
    let error = ((sum - result.ldexp(scale)) + lower) + lowest;
    if error == T::ZERO { -T::ZERO } else { error }
}

/// `a * b + c` for f16 sources, rounded to odd so that narrowing it rounds only once.
#[inline(always)]
fn fma_to_odd(a: f32, b: f32, c: f32) -> f32 {
    let (sum, error) = (a * b + c, sum_error(a * b, c));
    let is_inexact = error.abs() > 0.0;
    let overshoots = is_inexact & (error.is_negative() != sum.is_negative());
    f32::from_bits((sum.to_bits() - u32::from(overshoots)) | u32::from(is_inexact))
}

fn fraction<T: Float>(limit: T) -> Operation {
    fast(move |a: T| {
        let fraction = a - a.floor();
        if fraction > limit { limit } else { fraction }
    })
}

/// `v_mad_f32`, which rounds twice and has no denormals.
#[inline(always)]
fn unfused(a: f32, b: f32, c: f32) -> f32 {
    ((a.flushed() * b.flushed()).flushed() + c.flushed()).flushed()
}

fn any_precision<T: Float>(stem: &str) -> Option<Operation> {
    Some(match stem {
        "add" => fast(|a: T, b: T| a + b).error(addition_error::<T>).sum(),
        "mul" => fast(|a: T, b: T| a * b).error(|a: T, b: T| fma_error(a, b, -T::ZERO)),
        "fma" | "fmaak" | "fmamk" => fast(|a: T, b: T, c: T| a.fma(b, c)).error(fma_error::<T>).sum(),
        "fmac" => any_precision::<T>("fma")?.with(Implicit::Destination),
        "floor" => fast(|a: T| a.floor()),
        "ceil" => fast(|a: T| a.ceil()),
        "trunc" => fast(|a: T| a.trunc()),
        "rndne" => fast(|a: T| a.round_even()),
        "fract" => fraction(T::BELOW_ONE),
        "ldexp" => fast(
            #[inline(always)]
            |a: T, power: i32| a.ldexp(power),
        ),
        "frexp_mant" => fast(|a: T| a.frexp().0),
        "frexp_exp_i32" | "frexp_exp_i16" => fast(|a: T| a.frexp().1),
        "div_scale" => fast(division::scale::<T>),
        "div_fmas" => division::fused_multiply_add::<T>(),
        "div_fixup" | "div_fixup_legacy" => fast(division::fix_up::<T>),
        _ => match extremes(stem)? {
            (false, None, rule) => fast(move |a: T, b: T, mode: u32| rule.min(a, b, mode)).with(Implicit::Mode),
            (true, None, rule) => fast(move |a: T, b: T, mode: u32| -rule.min(-a, -b, mode)).with(Implicit::Mode),
            _ => return None,
        },
    })
}

/// A product in which zero times anything is zero.
fn legacy_factors(a: f32, b: f32) -> (f32, f32) {
    if a == 0.0 || b == 0.0 { (0.0, 0.0) } else { (a, b) }
}

fn single(stem: &str) -> Option<Operation> {
    Some(match stem {
        "sub" => fast(|a: f32, b: f32| a - b).error(|a: f32, b: f32| addition_error(a, -b)).sum(),
        "subrev" => single("sub")?.reversed(),
        "mad" | "madak" | "madmk" => fast(unfused),
        "mul_legacy" | "mul_dx9_zero" => rare(|a: f32, b: f32| legacy_factors(a, b).0 * legacy_factors(a, b).1),
        "mad_legacy" => rare(|a: f32, b: f32, c: f32| {
            let (a, b) = legacy_factors(a, b);
            unfused(a, b, c)
        }),
        "fma_legacy" | "fma_dx9_zero" => rare(|a: f32, b: f32, c: f32| {
            let (a, b) = legacy_factors(a, b);
            a.fma(b, c)
        }),
        "mac" => single("mad")?.with(Implicit::Destination),
        "mac_legacy" => single("mad_legacy")?.with(Implicit::Destination),
        "fmac_legacy" | "fmac_dx9_zero" => single("fma_legacy")?.with(Implicit::Destination),
        // The transcendental unit flushes f32 denormals whatever MODE says. No f16 is one.
        "rcp" | "rcp_iflag" => fast(|a: f32| (1.0 / a.flushed()).flushed()),
        "sqrt" => fast(|a: f32| a.flushed().sqrt()),
        "rsq" => fast(|a: f32| (1.0 / f64::from(a.flushed()).sqrt()) as f32),
        "exp" | "exp_legacy" => fast(transcendental::exp2),
        "log" | "log_legacy" => fast(transcendental::log2),
        "sin" => rare(|turns: f32| transcendental::sine(turns, 0.0)),
        "cos" => rare(|turns: f32| transcendental::sine(turns, 0.25)),
        "med3" | "med3_num" => {
            let rule = NanRule { propagates: false, signals: stem == "med3" };
            fast(
                #[inline(always)]
                move |a: f32, b: f32, c: f32, mode: u32| {
                    let median = -lesser(-lesser(a, b), -lesser(-lesser(-a, -b), c));
                    if a.is_nan() | b.is_nan() | c.is_nan() { rule.min(rule.min(a, b, mode), c, mode) } else { median }
                },
            )
            .with(Implicit::Mode)
        }
        _ => match extremes(stem) {
            Some((first, Some(second), rule)) => fast(
                #[inline(always)]
                move |a: f32, b: f32, c: f32, mode: u32| rule.extreme(second, rule.extreme(first, a, b, mode), c, mode),
            )
            .with(Implicit::Mode),
            _ => any_precision::<f32>(stem)?,
        },
    })
}

fn half(stem: &str) -> Option<Operation> {
    let operation = match stem {
        "fma" | "fma_legacy" | "fmaak" | "fmamk" => {
            fast(fma_to_odd).error(|a: f32, b: f32, c: f32| addition_error(a * b, c)).sum()
        }
        "mad" | "mad_legacy" | "madak" | "madmk" => rare(|a: f32, b: f32, c: f32| from_f16(to_f16(a * b)) + c),
        "fmac" => return Some(half("fma")?.with(Implicit::Destination)),
        "mac" => return Some(half("mad")?.with(Implicit::Destination)),
        "fract" => fraction(1.0 - f32::power_of_two(-11)),
        "pack_b32" => {
            let pack = fast(|low: u32, high: u32| low | high << 16);
            return Some(pack.from(&[Type::F16; 2]).denormals(Denormals::Untouched));
        }
        _ => single(stem)?,
    };
    Some(operation.narrow())
}

/// Hardware gives only about half of an f64's bits, and code that needs the rest must refine them.
#[inline(always)]
fn estimate(exact: f64) -> f64 {
    const UNKNOWN_BITS: u32 = 26;
    f64::from_bits(exact.to_bits() >> UNKNOWN_BITS << UNKNOWN_BITS)
}

fn double(stem: &str) -> Option<Operation> {
    Some(match stem {
        "rcp" => fast(|a: f64| estimate(1.0 / a)),
        "sqrt" => fast(|a: f64| estimate(a.sqrt())),
        "rsq" => fast(|a: f64| estimate(1.0 / a.sqrt())),
        "trig_preop" => rare(transcendental::segment_of_two_over_pi),
        _ => any_precision::<f64>(stem)?,
    })
}

pub(super) fn lookup(name: &str, _: Family) -> Option<Operation> {
    match name.rsplit_once('_')? {
        (stem, "f16") => half(stem),
        (stem, "f32") => single(stem),
        (stem, "f64") => double(stem),
        _ => None,
    }
}
