//! Counts LDS bank conflicts.
//!
//! LDS serves a wave in phases, each of as many lanes as would fill every bank once. A phase takes as many cycles as
//! its busiest bank has distinct words, and every cycle after the first is a conflict.

use super::lds::Access;
use crate::bits::{GOLDEN_RATIO, lanes_of, low_bits};
use crate::family::Family;
use crate::registers::Row;

/// The banks that an instruction sees.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Banks {
    /// gfx950 reads 8 or 16 bytes a lane from 64 banks. Everything else uses 32.
    has_wide_reads: bool,
}

/// The lanes of the phases of a 16-byte read, within each half of a wave. They are not consecutive.
const QUAD_WORD_PHASES: [u64; 4] = [0x00f0_000f, 0x000f_00f0, 0xf000_0f00, 0x0f00_f000];
const WIDE_QUAD_WORD_PHASES: [u64; 2] = [0x0ff0_f00f, 0xf00f_0ff0];

impl Banks {
    pub fn of(family: Family) -> Self {
        Self { has_wide_reads: family == Family::Gfx950 }
    }
}

/// An access as the banks see it. Moving all its lanes by whole units changes nothing, so its offsets start near zero.
#[derive(Clone, Copy, PartialEq)]
struct Pattern {
    banks: Banks,
    /// In a unit: what one lane moves, rounded up to a power of two.
    words: u32,
    writes: bool,
    lanes: u64,
    offsets: Row,
}

/// The conflicts of recent patterns. A kernel has few.
pub(super) struct Conflicts(Vec<Option<(Pattern, u64)>>);

impl Default for Conflicts {
    fn default() -> Self {
        Self(vec![None; 64])
    }
}

impl Conflicts {
    #[inline(always)]
    pub fn count(&mut self, banks: Banks, access: &Access, lowest: u32, halves: usize) -> u64 {
        let words = access.transfer.bytes().div_ceil(4).next_power_of_two() as u32;
        let writes = access.transfer.writes();
        let base = lowest & !(4 * words - 1);
        let mut pattern = Pattern { banks, words, writes, lanes: access.lanes, offsets: [0; 64] };
        let mut sum = 0u32;
        for (relative, offset) in pattern.offsets.iter_mut().zip(&access.offsets[..32 * halves]) {
            *relative = offset - base;
            sum = sum.wrapping_add(*relative);
        }
        let hash =
            (u64::from(sum) ^ access.lanes ^ u64::from(2 * words + u32::from(writes)) << 24).wrapping_mul(GOLDEN_RATIO);
        match &mut self.0[(hash >> 58) as usize] {
            Some((known, conflicts)) if *known == pattern => *conflicts,
            entry => entry.insert((pattern, pattern.conflicts())).1,
        }
    }
}

impl Pattern {
    fn conflicts(&self) -> u64 {
        let Self { words, writes, lanes, ref offsets, .. } = *self;
        let banks = if self.banks.has_wide_reads && words > 1 && !writes { 64 } else { 32 };
        let phase_lanes = (banks / words).min(32);
        let phase = |index: u32| match (words, writes, banks) {
            (4, false, 32) => QUAD_WORD_PHASES[index as usize % 4] << (index / 4 * 32),
            (4, false, _) => WIDE_QUAD_WORD_PHASES[index as usize % 2] << (index / 2 * 32),
            _ => low_bits(phase_lanes) << (index * phase_lanes),
        };
        // An aligned access fills a group of neighbouring banks, so groups conflict as their first banks do.
        let units = |index| lanes_of(phase(index) & lanes).map(|lane| offsets[lane] >> (4 * words).trailing_zeros());
        (0..64 / phase_lanes).map(|index| extra_cycles(units(index), banks / words)).sum()
    }
}

/// For at most 32 units, in up to 32 groups of banks.
fn extra_cycles(units: impl Iterator<Item = u32>, groups: u32) -> u64 {
    let mut seen = [u32::MAX; 32];
    let mut cycles = [0; 32];
    for (index, unit) in units.enumerate() {
        cycles[(unit & (groups - 1)) as usize] += u64::from(!seen.contains(&unit));
        seen[index] = unit;
    }
    cycles.into_iter().fold(1, u64::max) - 1
}
