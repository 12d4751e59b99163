//! Fourier transforms. A length with small prime factors takes Stockham's stages, as many in one launch as fit in
//! LDS. Any other becomes a convolution of such a length, by Bluestein's method.

use std::fmt;

use target::Target;

use super::{MAX_THREADS, Machine, Problem, Roofline, THREADS};
use crate::analysis::Lines;

const ODD_RADICES: [u64; 5] = [13, 11, 7, 5, 3];
/// The lines that lie side by side in one access to memory, where a transform runs across them.
const NEIGHBOURS: u64 = 16;
/// For each value: in each doubling of a transform's length, and in each stage, for its root of unity and its place.
const DOUBLING_INSTRUCTIONS: f64 = 4.0;
const STAGE_INSTRUCTIONS: f64 = 12.0;

#[derive(Clone, Debug)]
pub struct FftProblem {
    /// The transforms along each dimension, in the order in which they are done.
    pub transforms: Vec<Lines>,
    /// Of a complex number.
    pub element_bytes: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FftConfig {
    pub transforms: Vec<TransformConfig>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TransformConfig {
    Stockham(Vec<PassConfig>),
    /// Transforms of the padded length: one of the filter, and two of the lines.
    Bluestein {
        padded: u64,
        filter: Vec<PassConfig>,
        lines: Vec<PassConfig>,
    },
}

/// One launch, which multiplies the length of the finished sub-transforms by `size`.
#[derive(Clone, Debug, PartialEq)]
pub struct PassConfig {
    pub size: u64,
    /// Of its stages.
    pub radices: Vec<u64>,
    /// The transforms of that size that one workgroup holds.
    pub held: u64,
    pub threads: u64,
}

impl FftProblem {
    /// `capacity` is how many values a workgroup holds.
    fn transform(lines: Lines, capacity: u64) -> TransformConfig {
        if let Some(passes) = Self::passes(lines, capacity) {
            return TransformConfig::Stockham(passes);
        }
        let padded = (2 * lines.length - 1).next_power_of_two();
        let passes = |lines| Self::passes(lines, capacity).expect("a power of two has small factors");
        let filter = passes(Lines { outer: 1, length: padded, inner: 1 });
        TransformConfig::Bluestein { padded, filter, lines: passes(Lines { length: padded, ..lines }) }
    }

    fn passes(lines: Lines, capacity: u64) -> Option<Vec<PassConfig>> {
        let primes = small_primes(lines.length)?;
        let fits = lines.length * lines.inner.min(4) <= capacity;
        let sizes = if fits { vec![lines.length] } else { split(&primes, capacity / NEIGHBOURS) };
        let pass = |size: u64| {
            let radices = radices(size);
            let widest = radices.iter().copied().fold(1, u64::max);
            let spacing = lines.length / size;
            let wanted = (THREADS * widest / size).max(if spacing * lines.inner > 1 { NEIGHBOURS } else { 1 });
            let held = (1 << wanted.min(capacity / size).ilog2()).min(lines.count() * spacing);
            PassConfig { size, radices, held, threads: (held * size / widest).min(MAX_THREADS / 2) }
        };
        Some(sizes.into_iter().map(pass).collect())
    }

    fn time(&self, target: &Target, elements: u64, passes: &[PassConfig]) -> f64 {
        let time = |pass: &PassConfig| {
            let stages = pass.radices.len() as f64;
            let each = DOUBLING_INSTRUCTIONS * (pass.size as f64).log2() + STAGE_INSTRUCTIONS * stages;
            let launch = Roofline {
                workgroups: elements.div_ceil(pass.held * pass.size),
                threads: pass.threads,
                bytes: 2.0 * elements as f64 * self.element_bytes as f64,
                instructions: (pass.held * pass.size).div_ceil(pass.threads) as f64 * each,
                round_trips: 1.0,
                barriers: 2.0 * (stages - 1.0),
            };
            launch.time(target)
        };
        passes.iter().map(time).sum()
    }
}

impl Problem for FftProblem {
    type Config = FftConfig;

    fn candidates(&self, target: &Target) -> Vec<FftConfig> {
        let config = |lds_bytes: u64| FftConfig {
            transforms: self.transforms.iter().map(|&x| Self::transform(x, lds_bytes / self.element_bytes)).collect(),
        };
        let mut all = vec![config(target.lds_budget() / 2), config(target.lds_budget() / 4)];
        all.dedup();
        all
    }

    fn estimate(&self, target: &Target, config: &FftConfig) -> f64 {
        let time = |(given, transform): (&Lines, &TransformConfig)| match transform {
            TransformConfig::Stockham(passes) => self.time(target, given.elements(), passes),
            TransformConfig::Bluestein { padded, filter, lines } => {
                self.time(target, *padded, filter) + 2.0 * self.time(target, given.count() * padded, lines)
            }
        };
        self.transforms.iter().zip(&config.transforms).map(time).sum()
    }
}

/// The prime factors, descending, if each has a butterfly.
fn small_primes(mut length: u64) -> Option<Vec<u64>> {
    let mut primes = Vec::new();
    for prime in ODD_RADICES.into_iter().chain([2]) {
        while length.is_multiple_of(prime) {
            primes.push(prime);
            length /= prime;
        }
    }
    (length == 1).then_some(primes)
}

/// Deals descending primes into few, even products of at most `limit`.
fn split(primes: &[u64], limit: u64) -> Vec<u64> {
    let deal = |count: usize| {
        let mut products = vec![1; count];
        for prime in primes {
            *products.iter_mut().min().expect("there is a product") *= prime;
        }
        products
    };
    (1..).map(deal).find(|products| products.iter().all(|&product| product <= limit)).expect("each prime fits")
}

/// The radices of the stages of one pass.
fn radices(size: u64) -> Vec<u64> {
    let twos = size.trailing_zeros();
    let stages = twos.div_ceil(3);
    let mut radices = small_primes(size >> twos).expect("the size has small factors");
    radices.extend((0..stages).map(|stage| 1 << ((twos + stages - 1 - stage) / stages)));
    if radices.is_empty() { vec![1] } else { radices }
}

impl fmt::Display for FftConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let radices = |passes: &[PassConfig]| passes.iter().map(|pass| pass.radices.clone()).collect::<Vec<_>>();
        f.write_str("fft")?;
        for transform in &self.transforms {
            match transform {
                TransformConfig::Stockham(passes) => write!(f, " stockham={:?}", radices(passes))?,
                TransformConfig::Bluestein { lines, .. } => write!(f, " bluestein={:?}", radices(lines))?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_and_stages_multiply_up_to_the_length() {
        for length in (1..3000).chain([1 << 24, 13 * 13 * 13 * 1024]) {
            let Some(primes) = small_primes(length) else { continue };
            let passes = split(&primes, 128);
            assert!(passes.iter().all(|&size| size <= 128), "{length}: {passes:?}");
            assert_eq!(passes.iter().flat_map(|&size| radices(size)).product::<u64>(), length);
        }
    }
}
