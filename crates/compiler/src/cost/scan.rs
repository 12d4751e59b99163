//! Inclusive scans. Lines too few to fill the device are cut into chunks, whose totals are scanned in their turn.

use std::fmt;

use target::Target;

use super::{Machine, Problem, Roofline, THREADS, VECTOR_BYTES};
use crate::analysis::Lines;

/// A line of no more tiles than this is not worth two more launches, and neither are fewer chunks than this.
const FEW_TILES: u64 = 16;
const MIN_CHUNKS: u64 = 4;
const MIN_TILES_PER_CHUNK: u64 = 4;
/// From this many lines side by side, neighbouring threads take neighbouring lines.
const MIN_NEIGHBOURS: u64 = 16;

#[derive(Clone, Copy, Debug)]
pub struct ScanProblem {
    pub lines: Lines,
    /// Of one element of every array.
    pub element_bytes: u64,
    /// Of the combiner.
    pub instructions: u64,
}

/// The lines themselves, then their chunks' totals, and so on, until a level has one chunk.
#[derive(Clone, Debug, PartialEq)]
pub struct ScanConfig {
    pub levels: Vec<ScanLevel>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScanLevel {
    pub group_size: u64,
    /// The consecutive elements that a thread takes from each tile.
    pub vector: u64,
    pub tiles_per_chunk: u64,
    pub chunks: u64,
}

impl ScanProblem {
    fn level(&self, target: &Target, may_cut: bool) -> ScanLevel {
        let Lines { length, inner, .. } = self.lines;
        let vector = (VECTOR_BYTES / self.element_bytes).clamp(1, 4).min(length);
        let group_size =
            if inner >= MIN_NEIGHBOURS { 1 } else { length.div_ceil(vector).next_power_of_two().min(THREADS) };
        let tiles = length.div_ceil(vector * group_size);
        let wanted = target.resident_threads() / (self.lines.count() * group_size);
        let is_cut = may_cut && tiles > FEW_TILES && wanted >= MIN_CHUNKS;
        let tiles_per_chunk = if is_cut { tiles.div_ceil(wanted).max(MIN_TILES_PER_CHUNK) } else { tiles };
        ScanLevel { group_size, vector, tiles_per_chunk, chunks: tiles.div_ceil(tiles_per_chunk) }
    }

    /// The scan of the totals of all chunks but the last.
    fn of_totals(&self, level: &ScanLevel) -> ScanProblem {
        ScanProblem { lines: Lines { length: level.chunks - 1, ..self.lines }, ..*self }
    }
}

impl Problem for ScanProblem {
    type Config = ScanConfig;

    fn candidates(&self, target: &Target) -> Vec<ScanConfig> {
        let mut levels = vec![self.level(target, true)];
        while let Some(level) = levels.last().filter(|level| level.chunks > 1) {
            levels.push(self.of_totals(level).level(target, true));
        }
        let mut all = vec![ScanConfig { levels }, ScanConfig { levels: vec![self.level(target, false)] }];
        all.dedup();
        all
    }

    fn estimate(&self, target: &Target, config: &ScanConfig) -> f64 {
        let mut problem = *self;
        let mut time = 0.0;
        for level in &config.levels {
            let tiles = level.tiles_per_chunk as f64;
            let combinations = 2 * (level.vector + u64::from(level.group_size.ilog2()));
            let launch = Roofline {
                workgroups: (problem.lines.count() * level.chunks * level.group_size).div_ceil(THREADS),
                threads: THREADS,
                bytes: 2.0 * problem.lines.elements() as f64 * self.element_bytes as f64,
                instructions: tiles * (combinations * (self.instructions + 1)) as f64,
                round_trips: tiles,
                barriers: if level.group_size > target.wave_size.into() { 2.0 * tiles } else { 0.0 },
            };
            time += launch.time(target);
            if level.chunks > 1 {
                time += Roofline { bytes: launch.bytes / 2.0, ..launch }.time(target);
                problem = self.of_totals(level);
            }
        }
        time
    }
}

impl fmt::Display for ScanConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("scan")?;
        for ScanLevel { group_size, vector, chunks, .. } in &self.levels {
            write!(f, " (group={group_size} vector={vector} chunks={chunks})")?;
        }
        Ok(())
    }
}
