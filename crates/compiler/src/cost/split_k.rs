//! Split-K: several workgroups or threads each sum a part of K, and a second launch adds the parts in a fixed order.

use std::fmt;

use ir::DType;
use target::Target;

use super::{Machine, THREADS};

/// The loads of parts that a thread has under way at once.
const UNROLL: u64 = 8;
/// What each part adds to the second launch, as a share of the latency of memory.
const LATENCY_PER_PART: f64 = 1.0 / 40.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SplitK {
    /// With one there is no second launch, and the other fields mean nothing.
    pub parts: u64,
    pub threads: u32,
    /// The neighbouring results that a thread adds up.
    pub vector: u64,
    pub unroll: u64,
}

impl SplitK {
    pub fn new(target: &Target, parts: u64, results: u64, accumulator: DType) -> SplitK {
        let vector = widest_vector(target, results, results, accumulator);
        SplitK { parts, threads: THREADS as u32, vector, unroll: UNROLL }
    }

    /// What it costs to write `bytes` of partial sums, and to add them up.
    pub fn time(&self, target: &Target, bytes: f64) -> f64 {
        if self.parts == 1 {
            return 0.0;
        }
        let waiting = LATENCY_PER_PART * target.memory_latency() * self.parts as f64;
        2.0 * (target.launch_time() + target.memory_time(bytes)) + waiting
    }
}

impl fmt::Display for SplitK {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "split_k={}", self.parts)?;
        if self.parts > 1 {
            write!(f, " reduce_threads={} reduce_vector={} reduce_unroll={}", self.threads, self.vector, self.unroll)?;
        }
        Ok(())
    }
}

/// The most neighbours in a row of `extent` that a thread can take, of `count` in all, and leave a workgroup for each
/// compute unit.
pub(super) fn widest_vector(target: &Target, extent: u64, count: u64, loaded: DType) -> u64 {
    let widths: &[u64] = if loaded.bytes() <= 2 { &[8, 4, 2] } else { &[4, 2] };
    let suits = |&width: &u64| extent.is_multiple_of(width) && count / width >= target.units() * THREADS;
    widths.iter().copied().find(suits).unwrap_or(1)
}
