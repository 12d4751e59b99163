//! Special functions of `F64`s, from their series.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, TAU};

use ir::BinaryOp::Power;
use ir::UnaryOp::{Erf, IsFinite, Log1p, RoundToEven, Sign, Sin, Tan};

use crate::lower::formula::Term;

/// The Bernoulli numbers 2, 4, 6 and so on.
const BERNOULLI: [f64; 7] = [1. / 6., -1. / 30., 1. / 42., -1. / 30., 5. / 66., -691. / 2730., 7. / 6.];

/// From here on, the asymptotic series with those numbers are exact. Recurrences bring smaller arguments here.
const SHIFT: u32 = 12;

/// The polynomial with these coefficients, the constant one first.
fn polynomial(x: Term, coefficients: impl DoubleEndedIterator<Item = f64>) -> Term {
    coefficients.rev().fold(x.constant(0.0), |sum, coefficient| sum * x + coefficient)
}

/// Each Bernoulli number, divided by a function of its index.
fn bernoulli_over(divisor: fn(f64) -> f64) -> impl DoubleEndedIterator<Item = f64> {
    BERNOULLI.into_iter().enumerate().map(move |(position, number)| number / divisor(2.0 * position as f64 + 2.0))
}

/// The derivative of `erf`.
fn slope(x: Term) -> Term {
    (-(x * x)).exp() * FRAC_2_SQRT_PI
}

/// Beyond 2 it is a continued fraction, since `1 - erf` would lose its digits.
pub(super) fn erfc(x: Term) -> Term {
    let denominator = (1..=48).rev().fold(x, |rest, term| x + f64::from(term) / 2.0 / rest);
    x.gt(2.0).select(slope(x) / (denominator * 2.0), 1.0 - x.apply(Erf))
}

/// Halley's method, from a first guess with two good digits.
pub(super) fn inverse_erf(y: Term) -> Term {
    const SHAPE: f64 = 0.147;
    let size = y.abs();
    let logarithm = (-size).apply(Log1p) + size.apply(Log1p);
    let centre = logarithm * 0.5 + 2.0 / (PI * SHAPE);
    let mut x = ((centre * centre - logarithm / SHAPE).sqrt() - centre).abs().sqrt();
    for _ in 0..3 {
        let excess = size.gt(0.5).select(1.0 - size - erfc(x), x.apply(Erf) - size);
        x = x - excess / (slope(x) + x * excess);
    }
    size.equals(1.0).select(f64::INFINITY, x) * y.apply(Sign)
}

/// `pi x`, less a multiple of `pi`.
fn angle(x: Term) -> Term {
    (x - x.apply(RoundToEven)) * PI
}

/// Stirling's series, and the reflection formula for negative arguments.
pub(super) fn log_gamma(x: Term) -> Term {
    let positive = x.lt(0.0).select(1.0 - x, x);
    let is_small = positive.lt(f64::from(SHIFT));
    let z = is_small.select(positive + f64::from(SHIFT), positive);
    let skipped = (1..SHIFT).fold(positive, |product, step| product * (positive + f64::from(step)));
    let tail = polynomial(1.0 / (z * z), bernoulli_over(|n| n * (n - 1.0))) / z;
    let stirling = (z - 0.5) * z.log() - z + TAU.ln() / 2.0 + tail;
    let value = is_small.select(stirling - skipped.abs().log(), stirling);
    let reflected = PI.ln() - angle(x).apply(Sin).abs().log() - value;
    x.apply(IsFinite).select(x.lt(0.0).select(reflected, value), x.abs())
}

pub(super) fn digamma(x: Term) -> Term {
    let positive = x.lt(0.0).select(1.0 - x, x);
    let z = positive + f64::from(SHIFT);
    let series = z.log() - 0.5 / z - polynomial(1.0 / (z * z), bernoulli_over(|n| n)) / (z * z);
    let value = (0..SHIFT).rev().fold(series, |sum, step| sum - 1.0 / (positive + f64::from(step)));
    let is_pole = x.le(0.0) & x.is_whole();
    is_pole.select(f64::NAN, x.lt(0.0).select(value - PI / angle(x).apply(Tan), value))
}

/// Hurwitz's function, the sum of `(q + k)^-s`, by the Euler-Maclaurin formula.
pub(super) fn zeta<'a>(s: Term<'a>, q: Term<'a>) -> Term<'a> {
    let z = q + f64::from(2 * SHIFT);
    let mut tail = z / (s - 1.0) + 0.5;
    let mut factor = s / (z * 2.0);
    for (position, number) in BERNOULLI.into_iter().enumerate() {
        let n = 2.0 * position as f64 + 2.0;
        tail = tail + factor * number;
        factor = factor * (s + (n - 1.0)) * (s + n) / (z * z * ((n + 1.0) * (n + 2.0)));
    }
    let term = |step: u32| (q + f64::from(step)).combine(Power, -s);
    let sum = (0..2 * SHIFT).rev().fold(term(2 * SHIFT) * tail, |sum, step| sum + term(step));

    let is_pole = q.le(0.0) & q.is_whole();
    let at_pole = (s * 0.5).is_whole().select(f64::INFINITY, s.constant(f64::NAN));
    let is_undefined = s.lt(1.0) | q.le(0.0) & !s.is_whole();
    s.equals(1.0).select(f64::INFINITY, is_undefined.select(f64::NAN, is_pole.select(at_pole, sum)))
}

pub(super) fn polygamma<'a>(n: Term<'a>, x: Term<'a>) -> Term<'a> {
    let magnitude = log_gamma(n + 1.0).exp() * zeta(n + 1.0, x);
    let derivative = n.equals(0.0).select(digamma(x), (n * 0.5).is_whole().select(-magnitude, magnitude));
    (n.lt(0.0) | !n.is_whole()).select(f64::NAN, derivative)
}

/// The power series up to 20, and the asymptotic one beyond.
pub(super) fn bessel_i1e(x: Term) -> Term {
    let size = x.abs();
    let quarter_square = size * size * 0.25;
    let one = size.constant(1.0);
    let near = (1..=40).rev().fold(one, |rest, k| 1.0 + rest * quarter_square * (1.0 / f64::from(k * (k + 1))));
    let ratio = |k: i32| f64::from((2 * k - 1).pow(2) - 4) / f64::from(8 * k);
    let far = (1..=24).rev().fold(one, |rest, k| 1.0 + rest * (1.0 / size) * ratio(k));
    size.gt(20.0).select(far / (size * TAU).sqrt(), near * size * 0.5 * (-size).exp()) * x.apply(Sign)
}
