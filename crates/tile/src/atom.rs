//! The MMA atom: the smallest product that a wave computes at once.

use std::fmt;

use kernel::{Builder, Scalar, Val};
use target::{Axis, Call, Digit, FragmentLayout, FragmentLoad, InputType, MatrixInstruction};

use crate::layout::{count, extent_along};
use crate::{CHUNK_BYTES, Interleave, SLOT_GROUP};

/// `C[m, n] += A[m, k] * B[n, k]`, by an MFMA, a WMMA or an `mma.sync`, or by one FMA or packed dot in each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MmaAtom {
    pub instruction: Option<&'static MatrixInstruction>,
    pub wave_size: u32,
    /// Whether the instruction gets B for A and A for B, and so gives C transposed.
    is_swapped: bool,
}

impl MmaAtom {
    pub fn new(instruction: Option<&'static MatrixInstruction>, wave_size: u32) -> Self {
        Self { instruction, wave_size, is_swapped: false }
    }

    /// The same product with as much of a row of C in each lane as can be, as it has of a row of A.
    pub fn with_rows_in_lanes(self) -> Self {
        let is_symmetric = self.instruction.is_some_and(|instruction| instruction.a == instruction.b);
        Self { is_swapped: is_symmetric, ..self }
    }

    /// Whether the lanes work together, each with a part of the operands.
    pub fn is_matrix_unit(&self) -> bool {
        self.instruction.is_some_and(|instruction| instruction.call != Call::Dot)
    }

    /// Whether it can take an operand from LDS whose K is not contiguous.
    pub fn reads_transposed(&self) -> bool {
        self.instruction.is_some_and(|instruction| instruction.transposing_load.is_some())
    }

    /// What reads its fragments, where plain loads do not.
    pub fn fragment_load(&self, is_transposed: bool) -> Option<FragmentLoad> {
        assert!(!is_transposed || self.reads_transposed(), "{self} has no transposing load");
        let instruction = self.instruction?;
        match is_transposed {
            true => instruction.transposing_load,
            false => (instruction.call == Call::MmaSync && instruction.input != InputType::F64)
                .then_some(FragmentLoad::Matrices),
        }
    }

    /// The K that a wave reads at once, of operands of this type.
    pub fn step(&self, scalar: Scalar) -> u32 {
        match self.fragment_load(false) {
            Some(_) => self.shape()[2],
            None => self.k_groups() * self.k_per_lane().max(CHUNK_BYTES / scalar.bytes() as u32),
        }
    }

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
            Some(instruction) if self.is_swapped => instruction.c.transposed(),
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
    pub fn interleave_for_stores(&self, columns: u32, bytes: u32) -> Interleave {
        let already = extent_along(&self.accumulator().registers, Axis::Column);
        let ways = (CHUNK_BYTES / bytes / already).clamp(1, 1 << (columns / SLOT_GROUP).trailing_zeros());
        Interleave::of_rows(ways)
    }

    /// The interleave of B's tile with which a lane's results are what it needs of the next product's A, where any
    /// has that effect. A tile that is read transposed has no bank conflicts with it.
    pub fn interleave_for_operands(&self, scalar: Scalar) -> Interleave {
        let unit = self.with_rows_in_lanes().accumulator().registers[0];
        let ways = self.step(scalar) / SLOT_GROUP;
        if ways > 1 && unit.moves_along(Axis::Column) {
            Interleave { ways, unit: unit.extent }
        } else {
            Interleave::NONE
        }
    }

    /// `c + x * y` on fragments.
    pub(crate) fn multiply_add(&self, b: &Builder, x: Val, y: Val, c: Val) -> Val {
        match self.instruction {
            Some(instruction) if self.is_swapped => b.matrix(instruction, y, x, c),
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
