//! The counter-based bit generators. A thread computes one block of bits, which leaves nothing to choose.

use std::fmt;

use ir::RngAlgorithm;
use target::Target;

use super::{Problem, Roofline};

/// Of all the rounds of either generator.
const BLOCK_INSTRUCTIONS: f64 = 100.0;

#[derive(Clone, Copy, Debug)]
pub struct RandomBitsProblem {
    pub algorithm: RngAlgorithm,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RandomBitsConfig {
    pub algorithm: RngAlgorithm,
}

impl Problem for RandomBitsProblem {
    type Config = RandomBitsConfig;

    fn candidates(&self, _: &Target) -> Vec<RandomBitsConfig> {
        vec![RandomBitsConfig { algorithm: self.algorithm }]
    }

    fn estimate(&self, target: &Target, config: &RandomBitsConfig) -> f64 {
        let block_bytes = if config.algorithm == RngAlgorithm::ThreeFry { 8 } else { 16 };
        Roofline::per_element(self.bytes.div_ceil(block_bytes), self.bytes as f64, BLOCK_INSTRUCTIONS).time(target)
    }
}

impl fmt::Display for RandomBitsConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "random bits by {:?}", self.algorithm)
    }
}
