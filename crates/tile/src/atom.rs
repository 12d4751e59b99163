//! The MMA atom: the smallest product that a wave computes at once.

use std::fmt;

use kernel::{Builder, Val};
use target::{Axis, Digit, FragmentLayout, MatrixInstruction};

use crate::layout::{count, extent_along};
use crate::{CHUNK_BYTES, SLOT_GROUP};

/// `C[m, n] += A[m, k] * B[n, k]`, by an MFMA, a WMMA or an `mma.sync`, or by one plain FMA in each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MmaAtom {
    pub instruction: Option<&'static MatrixInstruction>,
    pub wave_size: u32,
}

impl MmaAtom {
    /// M, N and K.
    pub fn shape(&self) -> [u32; 3] {
        match self.instruction {
            Some(instruction) => [instruction.m, instruction.n, instruction.k],
            None => [self.wave_size / SLOT_GROUP, SLOT_GROUP, 1],
        }
    }

    /// The fragment of A, for side 0, or of B. Its columns are K.
    pub fn operand(&self, side: usize) -> FragmentLayout {
        let [m, n, _] = self.shape();
        match (self.instruction, side) {
            (Some(instruction), 0) => instruction.a,
            (Some(instruction), _) => instruction.b,
            (None, 0) => FragmentLayout::new([Digit::copies(n), Digit::rows(m, 1)], Digit::copies(1)),
            (None, _) => FragmentLayout::new([Digit::rows(n, 1), Digit::copies(m)], Digit::copies(1)),
        }
    }

    /// The fragment of C.
    pub fn accumulator(&self) -> FragmentLayout {
        let [m, n, _] = self.shape();
        match self.instruction {
            Some(instruction) => instruction.c,
            None => FragmentLayout::new([Digit::columns(n, 1), Digit::rows(m, 1)], Digit::copies(1)),
        }
    }

    /// The elements that a lane holds of an operand.
    pub fn operand_elements(&self, side: usize) -> u32 {
        count(&self.operand(side).registers)
    }

    /// How much of K a lane holds of each operand.
    pub fn k_per_lane(&self) -> u32 {
        self.instruction.map_or(1, |instruction| extent_along(&instruction.b.registers, Axis::Column))
    }

    /// How many groups of lanes hold different parts of K.
    pub fn k_groups(&self) -> u32 {
        self.shape()[2] / self.k_per_lane()
    }

    /// How many lanes hold different parts of a row of C.
    pub fn lanes_in_row(&self) -> u32 {
        extent_along(&self.accumulator().lanes, Axis::Column)
    }

    /// The interleave of B's tile that gives a lane the longest run of results, of `bytes` each, that one store
    /// takes, where a wave has `columns` of them.
    pub fn interleave_for_stores(&self, columns: u32, bytes: u32) -> u32 {
        let already = extent_along(&self.accumulator().registers, Axis::Column);
        (CHUNK_BYTES / bytes / already).clamp(1, 1 << (columns / SLOT_GROUP).trailing_zeros())
    }

    /// `c + x * y` on fragments.
    pub(crate) fn multiply_add(&self, b: &Builder, x: Val, y: Val, c: Val) -> Val {
        match self.instruction {
            Some(instruction) => b.matrix(instruction, x, y, c),
            None => multiply_add(b, x, y, c),
        }
    }
}

impl fmt::Display for MmaAtom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.instruction {
            Some(instruction) => f.write_str(&instruction.name()),
            None => f.write_str("fma"),
        }
    }
}

/// `sum + x * y` on scalars, which is rounded once if they are floats.
pub fn multiply_add(b: &Builder, x: Val, y: Val, sum: Val) -> Val {
    if b.scalar(sum).is_float() { b.fma(x, y, sum) } else { b.add(sum, b.mul(x, y)) }
}
