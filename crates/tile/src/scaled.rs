//! The MMA of block-scaled operands.
//!
//! Their tiles are bytes in LDS. The accumulator has the atom for bytes, whose fragments are what the scaled instruction
//! takes: those of one of its steps where elements have 4 bits, and of two where they have 8.

use kernel::{Builder, Index, Val};
use target::{InputType, MatrixInstruction, ScaledFormat};

use crate::fragments::FragmentReader;
use crate::{Accumulator, Layout, LdsTile};

/// The elements along K that share a scale.
pub const SCALE_BLOCK: u32 = 32;

impl Accumulator {
    /// For each of this lane's fragments of one operand, the row and the block of K whose scale it gives in one step.
    pub fn scale_positions(&self, b: &Builder, side: usize) -> Vec<[Index; 2]> {
        let atom = self.grid.atom;
        let fragment = Layout::of_fragment(&atom.operand(side), atom.wave_size);
        let [row, k] = fragment.first_position(&(b.thread() % atom.wave_size));
        let position = |slot: &Index| [self.grid.interleave[side].row_of(&(slot + &row)), &k / atom.k_per_lane()];
        self.slots[side].iter().map(position).collect()
    }

    /// Adds one step of the instruction's K. `scales` are `I32`s, for [those positions](Self::scale_positions).
    pub fn mma_scaled(
        &self,
        b: &Builder,
        instruction: &'static MatrixInstruction,
        tiles: [&LdsTile; 2],
        (stage, step): (&Index, u32),
        scales: [&[Val]; 2],
    ) {
        let InputType::Scaled(formats) = instruction.input else { unreachable!("the instruction takes no scales") };
        let [lhs, rhs] = [0, 1].map(|side| {
            let reader =
                FragmentReader { b, atom: self.grid.atom, side, tile: tiles[side], stage, is_transposed: false };
            let reads = if formats[side] == ScaledFormat::F4E2M1 { 1 } else { 2 };
            let chunks: Vec<_> =
                (0..reads).map(|read| reader.read(&self.slots[side], &(step * reads + read).into())).collect();
            let with_scale = |(fragment, &scale): (usize, &Val)| {
                let words = chunks.iter().flat_map(|read| (0..4).map(|word| b.extract(read[fragment][0], word)));
                b.vector(&Vec::from_iter(words.chain([scale])))
            };
            Vec::from_iter(scales[side].iter().enumerate().map(with_scale))
        });
        for (row, &x) in self.vars.chunks(rhs.len()).zip(&lhs) {
            for (&sum, &y) in row.iter().zip(&rhs) {
                b.set(sum, b.matrix(instruction, x, y, b.get(sum)));
            }
        }
    }
}
