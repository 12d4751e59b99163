//! A workgroup's accumulator, and the MMA that adds to it the product of two tiles.

use std::ops::Deref;

use kernel::{Builder, Index, Scalar, Val};
use target::{Axis, Digit};

use crate::fragments::{FragmentReader, Fragments, from_registers};
use crate::layout::count;
use crate::{Interleave, Layout, MmaAtom, Operand, Tile, TileVar};

/// How the waves of a workgroup share a product. They take turns along M, and each has one range of N.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MmaGrid {
    pub atom: MmaAtom,
    /// Each pair is for M and N.
    pub extents: [u32; 2],
    pub waves: [u32; 2],
    /// Those of the operands.
    pub interleave: [Interleave; 2],
}

impl MmaGrid {
    pub fn of(atom: MmaAtom, waves: [u32; 2], operands: &[Operand; 2]) -> Self {
        let extents = operands.each_ref().map(|operand| operand.shape()[0]);
        Self { atom, extents, waves, interleave: operands.each_ref().map(Operand::interleave) }
    }

    /// A wave's atoms along M and along N.
    fn repeats(&self) -> [Digit; 2] {
        let [m, n, _] = self.atom.shape();
        let [height, width] = [0, 1].map(|side| self.extents[side] / self.waves[side]);
        assert!(height.is_multiple_of(m) && width.is_multiple_of(n), "a wave's tile is not made of whole atoms");
        [Digit::rows(height / m, m * self.waves[0]), Digit::columns(width / n, n)]
    }

    fn wave_digits(&self) -> [Digit; 2] {
        let width = self.extents[1] / self.waves[1];
        [Digit::columns(self.waves[1], width), Digit::rows(self.waves[0], self.atom.shape()[0])]
    }

    /// Of the sums.
    pub fn layout(&self) -> Layout {
        let fragment = self.atom.accumulator();
        let [rows, columns] = self.repeats();
        let registers = [&fragment.registers[..], &[columns, rows]].concat();
        let threads = [fragment.lanes, self.wave_digits()].concat();
        Layout::new(&registers, &threads, self.atom.wave_size)
            .interleaved(Axis::Row, self.interleave[0])
            .interleaved(Axis::Column, self.interleave[1])
    }

    /// The layout in which A needs no LDS, where it has `k` columns of `scalar`. The atom is a matrix unit's.
    pub fn lhs_layout(&self, scalar: Scalar, k: u32) -> Layout {
        let fragment = self.atom.operand(0);
        let step = self.atom.step(scalar);
        let parts = step / self.atom.shape()[2];
        let mut lanes = fragment.lanes;
        for digit in lanes.iter_mut().filter(|digit| digit.axis == Axis::Column) {
            digit.step *= parts;
        }
        let mut registers = fragment.registers.to_vec();
        registers[0].extent *= parts;
        registers.extend([Digit::columns(k / step, step), self.repeats()[0]]);
        let threads = [lanes, [Digit::copies(self.waves[1]), self.wave_digits()[1]]].concat();
        Layout::new(&registers, &threads, self.atom.wave_size)
    }
}

/// A tile of M by N sums, in the fragments of an MMA atom. It dereferences to the variable that holds them.
pub struct Accumulator {
    sums: TileVar,
    pub(crate) grid: MmaGrid,
    /// For A and for B, the first slot of each fragment that this wave multiplies.
    pub(crate) slots: [Vec<Index>; 2],
}

impl Deref for Accumulator {
    type Target = TileVar;

    fn deref(&self) -> &TileVar {
        &self.sums
    }
}

impl Accumulator {
    /// Zeros.
    pub fn new(b: &Builder, grid: MmaGrid, scalar: Scalar) -> Self {
        let first = Layout::new(&[], &grid.wave_digits(), 1).first_position(&(b.thread() / grid.atom.wave_size));
        let repeats = grid.repeats();
        let slots =
            [0, 1].map(|side| (0..repeats[side].extent).map(|i| &first[side] + i * repeats[side].step).collect());
        let zeros = Tile::splat(&grid.layout(), b.bits(scalar, 0));
        let sums = TileVar::in_vectors(b, &zeros, count(&grid.atom.accumulator().registers) as usize);
        Self { sums, grid, slots }
    }

    /// Adds `A[m, k] * B[n, k]`.
    pub fn mma(&self, b: &Builder, operands: &[Operand; 2]) {
        let step = |number: Index| self.multiply(b, &self.read(b, operands, &number));
        let steps = self.steps(b, operands);
        if self.grid.atom.is_matrix_unit() {
            for number in 0..steps {
                step(number.into());
            }
        } else {
            // Unrolled, plain FMAs are slow to compile, and all their reads move to the front and spill.
            b.repeat(steps, step);
        }
    }

    pub(crate) fn steps(&self, b: &Builder, operands: &[Operand; 2]) -> u32 {
        let [lhs, rhs] = operands.each_ref().map(|operand| (operand.shape()[1], operand.scalar(b)));
        assert_eq!(lhs, rhs, "the operands do not match");
        assert_eq!(
            self.grid,
            MmaGrid::of(self.grid.atom, self.grid.waves, operands),
            "the operands are for other sums"
        );
        lhs.0 / self.grid.atom.step(lhs.1)
    }

    pub(crate) fn read(&self, b: &Builder, operands: &[Operand; 2], step: &Index) -> [Fragments; 2] {
        let atom = self.grid.atom;
        [0, 1].map(|side| match operands[side] {
            Operand::Lds { tile, ref stage, is_transposed } => {
                FragmentReader { b, atom, side, tile, stage, is_transposed }.read(&self.slots[side], step)
            }
            Operand::Registers(tile) => {
                let layout = self.grid.lhs_layout(b.scalar(tile.values()[0]), tile.layout().shape()[1]);
                let tile = tile.renumber_registers(&layout).filter(|_| side == 0).expect("each lane has its part of A");
                from_registers(
                    b,
                    atom,
                    &tile,
                    step.as_constant().expect("a matrix unit's steps are written out") as u32,
                )
            }
        })
    }

    pub(crate) fn multiply(&self, b: &Builder, [lhs, rhs]: &[Fragments; 2]) {
        let mut sums: Vec<Val> = self.sums.vars.iter().map(|&var| b.get(var)).collect();
        for part in 0..lhs[0].len() {
            for (row, x) in sums.chunks_mut(rhs.len()).zip(lhs) {
                for (sum, y) in row.iter_mut().zip(rhs) {
                    *sum = self.grid.atom.multiply_add(b, x[part], y[part], *sum);
                }
            }
        }
        for (&var, sum) in self.sums.vars.iter().zip(sums) {
            b.set(var, sum);
        }
    }
}
