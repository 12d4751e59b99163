//! The largest elements of each row, by sorting or by radix selection.

use std::fmt;

use target::Target;

use super::sort::{SortConfig, SortProblem};
use super::{Machine, Problem, Roofline, THREADS};

/// The most winners that selection ranks in LDS.
const MAX_SELECTED: u64 = 512;
/// Up to this length sorting is cheaper than clearing and scanning the histograms.
const SHORT_ROW: u64 = 256;
/// Fewer chunks are not worth a launch, and a chunk has this many times the elements that it keeps.
const MIN_CHUNKS: u64 = 4;
const MIN_CHUNK_RATIO: u64 = 32;
/// The passes of a selection over its row, and its instructions for an element in each.
pub const SELECTION_PASSES: u64 = 3;
const PASS_INSTRUCTIONS: u64 = 10;

#[derive(Clone, Copy, Debug)]
pub struct TopKProblem {
    pub rows: u64,
    pub length: u64,
    pub wanted: u64,
    pub element_bytes: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TopKConfig {
    Sort(SortConfig),
    /// For each launch, the chunks that it cuts a row into. Their winners are the next one's row, and the last has one.
    Select {
        chunks: Vec<u64>,
    },
}

impl TopKProblem {
    /// Each element is sorted with its position.
    fn as_sort(&self) -> SortProblem {
        SortProblem { lines: self.rows, length: self.length, element_bytes: self.element_bytes + 4, instructions: 4 }
    }

    fn selection(&self, target: &Target) -> TopKConfig {
        let mut all = Vec::new();
        let mut length = self.length;
        loop {
            let longest = length / (MIN_CHUNK_RATIO * self.wanted.max(THREADS));
            let chunks = (target.filling_workgroups() / self.rows).min(longest);
            if chunks < MIN_CHUNKS {
                all.push(1);
                return TopKConfig::Select { chunks: all };
            }
            all.push(chunks);
            length = chunks * self.wanted;
        }
    }
}

impl Problem for TopKProblem {
    type Config = TopKConfig;

    fn candidates(&self, target: &Target) -> Vec<TopKConfig> {
        let sort = TopKConfig::Sort(self.as_sort().best(target));
        if self.length > SHORT_ROW && self.wanted <= MAX_SELECTED {
            vec![self.selection(target), sort]
        } else {
            vec![sort]
        }
    }

    fn estimate(&self, target: &Target, config: &TopKConfig) -> f64 {
        let all = match config {
            TopKConfig::Sort(sort) => return self.as_sort().estimate(target, sort),
            TopKConfig::Select { chunks } => chunks,
        };
        let mut length = self.length;
        let mut time = 0.0;
        for &chunks in all {
            let visits = SELECTION_PASSES * length.div_ceil(chunks * THREADS);
            let launch = Roofline {
                workgroups: self.rows * chunks,
                threads: THREADS,
                bytes: (self.rows * length) as f64 * self.element_bytes as f64,
                instructions: ((visits + self.wanted) * PASS_INSTRUCTIONS) as f64,
                // Only the first pass misses the cache, and it takes four elements at a time.
                round_trips: visits.div_ceil(4 * SELECTION_PASSES) as f64,
                barriers: 5.0 * SELECTION_PASSES as f64,
            };
            time += launch.time(target);
            length = chunks * self.wanted;
        }
        time
    }
}

impl fmt::Display for TopKConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sort(sort) => write!(f, "top_k by {sort}"),
            Self::Select { chunks } => write!(f, "top_k by radix selection chunks={chunks:?}"),
        }
    }
}
