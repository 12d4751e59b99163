//! The transcendental unit. Like hardware, it is within one unit in the last place.

use std::f64::consts::{LN_2, LOG2_E, SQRT_2, TAU};

use crate::float::Real;

/// The polynomial with these coefficients, the highest first.
#[inline(always)]
fn polynomial<const N: usize>(coefficients: [f32; N], x: f32) -> f32 {
    let mut sum = coefficients[0];
    for coefficient in &coefficients[1..] {
        sum = sum.fma(x, *coefficient);
    }
    sum
}

/// With denormal results flushed.
#[inline(always)]
pub(super) fn exp2(x: f32) -> f32 {
    // The sum holds the nearest integer in its lowest bits.
    const SHIFTER: f32 = 1.5 * (1 << 23) as f32;
    let shifted = x.clamp(-127.0, 128.0) + SHIFTER;
    let whole = shifted.to_bits().wrapping_sub(SHIFTER.to_bits()) as i32;
    let fraction = x - (shifted - SHIFTER);
    let reduced = fraction * LN_2 as f32;
    let tail = polynomial([1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5], reduced);
    let series = 1.0 + fraction.fma(LN_2 as f32, reduced * reduced * tail);
    let scaled = f32::from_bits(series.to_bits().wrapping_add((whole as u32) << 23));
    let finite = if x >= -126.0 { scaled } else { 0.0 };
    if x < 128.0 { finite } else { x * f32::INFINITY }
}

/// With denormal arguments flushed.
#[inline(always)]
pub(super) fn log2(x: f32) -> f32 {
    let is_high = x.with_exponent(f32::BIAS) > SQRT_2 as f32;
    let significand = f64::from(x.with_exponent(f32::BIAS - i32::from(is_high)));
    let ratio = (significand - 1.0) / (significand + 1.0);
    let square = ratio as f32 * ratio as f32;
    let tail = square * polynomial([1.0 / 9.0, 1.0 / 7.0, 1.0 / 5.0, 1.0 / 3.0], square);
    let whole = f64::from(x.exponent() - f32::BIAS + i32::from(is_high));
    let logarithm = whole + 2.0 * LOG2_E * ratio * (1.0 + f64::from(tail));
    let not_positive = if x.flushed() == 0.0 { f32::NEG_INFINITY } else { f32::NAN };
    let finite = if x >= f32::MIN_POSITIVE { logarithm as f32 } else { not_positive };
    if x < f32::INFINITY { finite } else { x.quieted() }
}

/// The sine of `turns + phase` whole turns.
pub(super) fn sine(turns: f32, phase: f64) -> f32 {
    if turns == 0.0 && phase == 0.0 {
        return turns;
    }
    let angle = f64::from(turns) % 1.0 + phase;
    let centred = angle - angle.round();
    let folded = if centred.abs() > 0.25 { 0.5f64.copysign(centred) - centred } else { centred };
    (folded * TAU).sin() as f32
}

/// The first 1201 bits after the point of 2/pi.
const TWO_OVER_PI: [u64; 19] = [
    0xa2f9_836e_4e44_1529,
    0xfc27_57d1_f534_ddc0,
    0xdb62_9599_3c43_9041,
    0xfe51_63ab_debb_c561,
    0xb724_6e3a_424d_d2e0,
    0x0649_2eea_09d1_921c,
    0xfe1d_eb1c_b129_a73e,
    0xe882_35f5_2ebb_4484,
    0xe99c_7026_b45f_7e41,
    0x3991_d639_8353_39f4,
    0x9c84_5f8b_bdf9_283b,
    0x1ff8_97ff_de05_980f,
    0xef2f_118b_5a0a_6d1f,
    0x6d36_7ecf_27cb_09b7,
    0x4f46_3f66_9e5f_ea2d,
    0x7527_bac7_ebe5_f17b,
    0x3d07_39f7_8a52_92ea,
    0x6bfb_5fb1_1f8d_5d08,
    0x5603_3046_fc7b_0000,
];

/// `v_trig_preop_f64`: 53 of the bits of 2/pi that matter when `x` is reduced, at their own magnitude.
pub(super) fn segment_of_two_over_pi(x: f64, segment: u32) -> f64 {
    let skipped = (segment & 31) as i32 * 53 + (x.exponent() - 1077).max(0);
    let word = |index: i32| u128::from(TWO_OVER_PI.get(index as usize).copied().unwrap_or(0));
    let window = (word(skipped / 64) << 64 | word(skipped / 64 + 1)) << (skipped % 64);
    let boost = if x.exponent() >= 1968 { 128 } else { 0 };
    ((window >> 75) as f64).ldexp(boost - 53 - skipped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp2_and_log2_are_within_one_unit_in_the_last_place() {
        let edges = [0.0, 1.0, 127.99999, 128.0, -126.0, -126.00001, f32::INFINITY, f32::NEG_INFINITY];
        for x in (0..=u32::MAX).step_by(4099).map(f32::from_bits).chain(edges) {
            for (actual, exact) in [(exp2(x), f64::from(x).exp2()), (log2(x), f64::from(x.flushed()).log2())] {
                let nearest = (exact as f32).flushed();
                let is_close = (f64::from(actual) - exact).abs() < f64::from(nearest.abs().next_up() - nearest.abs());
                assert!(is_close || actual == nearest || actual.is_nan() && exact.is_nan(), "{x:e} gives {actual:e}");
            }
        }
    }
}
