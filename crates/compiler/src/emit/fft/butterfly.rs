//! Roots of unity, and short transforms in registers.

use std::f64::consts::{FRAC_PI_2, TAU};

use kernel::{Builder, Cast, Index, Scalar};

use crate::scalar::{Complex, Expr, polynomial};

/// `exp(-2 pi i step / period)` for `0 <= step < period`. The angle is reduced in integers, which is exact.
pub fn root<'b>(b: &'b Builder, scalar: Scalar, step: &Index, period: u64) -> Complex<'b> {
    let quadrant = (step * 4 + period / 2) / period;
    let angle = Expr::new(b, b.value(step * 4 - &quadrant * period)).cast(Cast::Signed, scalar);
    let angle = angle * (FRAC_PI_2 / period as f64);
    // Taylor series, which within an eighth of a turn reach the type's precision by this power.
    let degree = if scalar == Scalar::F64 { 17 } else { 9 };
    let series = |lowest: u32| {
        let term = |power: u32| (1..=power).fold(if power % 4 < 2 { 1.0 } else { -1.0 }, |x, i| x / f64::from(i));
        polynomial(angle * angle, &(lowest..degree + 2).step_by(2).map(term).rev().collect::<Vec<_>>())
    };
    let z = Complex { re: series(0), im: -(series(1) * angle) };
    let turns = |bit: i64| (Expr::of(b, &quadrant, Scalar::I32) & bit).ne(0);
    let z = z.unless(turns(1), -z.times_i());
    z.unless(turns(2), -z)
}

/// Multiplies each value by the power of `root` that its position is.
pub fn twist<'b>(values: &mut [Complex<'b>], root: Complex<'b>) {
    let mut powers = vec![root, root];
    for (i, value) in values.iter_mut().enumerate().skip(1) {
        if i > 1 {
            powers.push(powers[i / 2] * powers[i - i / 2]);
        }
        *value = *value * powers[i];
    }
}

/// The forward transform of a number of values that is odd or a power of two.
pub fn transform<'b>(values: &[Complex<'b>]) -> Vec<Complex<'b>> {
    let n = values.len();
    if n % 2 == 1 {
        return transform_odd(values);
    }
    let half = |first: usize| transform(&values[first..].iter().step_by(2).copied().collect::<Vec<_>>());
    let even = half(0);
    let odd = half(1);
    let turned = |i: usize| match odd[i] {
        z if i == 0 => z,
        z if 4 * i == n => -z.times_i(),
        z => z * Complex { re: z.re.constant(cosine(i, n)), im: z.re.constant(-sine(i, n)) },
    };
    (0..n).map(|i| if i < n / 2 { even[i] + turned(i) } else { even[i - n / 2] - turned(i - n / 2) }).collect()
}

/// Pairs each value with its mirror image, which halves the products.
fn transform_odd<'b>(values: &[Complex<'b>]) -> Vec<Complex<'b>> {
    let n = values.len();
    let pairs = || (1..=n / 2).map(|j| (j, values[j] + values[n - j], values[j] - values[n - j]));
    let mut results = vec![pairs().fold(values[0], |total, (_, sum, _)| total + sum); n];
    for i in 1..=n / 2 {
        let even = pairs().fold(values[0], |total, (j, sum, _)| total + sum.map(|part| part * cosine(i * j, n)));
        let terms = pairs().map(|(j, _, difference)| difference.map(|part| part * sine(i * j, n)));
        let odd = terms.reduce(|total, term| total + term).expect("there is a pair").times_i();
        (results[i], results[n - i]) = (even - odd, even + odd);
    }
    results
}

fn cosine(step: usize, period: usize) -> f64 {
    libm::cos(TAU * (step % period) as f64 / period as f64)
}

fn sine(step: usize, period: usize) -> f64 {
    libm::sin(TAU * (step % period) as f64 / period as f64)
}
