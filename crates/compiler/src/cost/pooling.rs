//! The gradient of pooling: a launch in which each window chooses, and one in which each element collects.

use std::fmt;

use target::Target;

use super::{Problem, Roofline};

const MAX_VECTOR: u64 = 4;
/// For one tap of one window: its place, which neighbouring channels share, and its comparison.
const PLACE_INSTRUCTIONS: f64 = 10.0;
const TAP_INSTRUCTIONS: f64 = 5.0;

#[derive(Clone, Copy, Debug)]
pub struct PoolingProblem {
    pub elements: u64,
    pub windows: u64,
    pub taps: u64,
    /// The extent of the last dimension if no window spans it, and otherwise one.
    pub channels: u64,
    pub element_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PoolingConfig {
    /// The neighbouring channels that one thread takes.
    pub vector: u64,
}

impl Problem for PoolingProblem {
    type Config = PoolingConfig;

    fn candidates(&self, _: &Target) -> Vec<PoolingConfig> {
        let widest = self.channels.trailing_zeros().min(MAX_VECTOR.ilog2());
        (0..=widest).rev().map(|power| PoolingConfig { vector: 1 << power }).collect()
    }

    fn estimate(&self, target: &Target, &PoolingConfig { vector }: &PoolingConfig) -> f64 {
        let tap = PLACE_INSTRUCTIONS + vector as f64 * TAP_INSTRUCTIONS;
        let bytes = (self.elements + self.windows) as f64 * self.element_bytes as f64;
        let covering = (self.windows * self.taps).div_ceil(self.elements);
        let choosing = Roofline::per_element(self.windows / vector, bytes, self.taps as f64 * tap);
        let collecting = Roofline::per_element(self.elements / vector, bytes, covering as f64 * tap);
        choosing.time(target) + collecting.time(target)
    }
}

impl fmt::Display for PoolingConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "select_and_scatter vector={}", self.vector)
    }
}
