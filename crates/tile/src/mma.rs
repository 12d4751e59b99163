//! A workgroup's accumulator, and the MMA that adds to it the product of two tiles in LDS.

use std::collections::BTreeMap;
use std::ops::Deref;

use kernel::{Builder, Index, Scalar, Val};
use target::{Axis, Digit};

use crate::layout::count;
use crate::{CHUNK_BYTES, Layout, LdsShape, LdsTile, MmaAtom, SLOT_GROUP, Tile, TileVar};

/// A tile of M by N sums, in the fragments of an MMA atom. It dereferences to the variable that holds them.
pub struct Accumulator {
    sums: TileVar,
    atom: MmaAtom,
    operands: [LdsShape; 2],
    /// For A and for B, the first slot of each fragment that this wave multiplies.
    slots: [Vec<Index>; 2],
}

impl Deref for Accumulator {
    type Target = TileVar;

    fn deref(&self) -> &TileVar {
        &self.sums
    }
}

impl Accumulator {
    /// Zeros, for products of tiles shaped as `operands` are. The workgroup is a grid of `waves`, along M and N.
    pub fn new(b: &Builder, atom: MmaAtom, scalar: Scalar, waves: [u32; 2], operands: [&LdsTile; 2]) -> Self {
        let operands = operands.map(LdsTile::shape);
        let [m, n, _] = atom.shape();
        let [height, width] = [0, 1].map(|side| operands[side].rows / waves[side]);
        assert!(height.is_multiple_of(m) && width.is_multiple_of(n), "a wave's tile is not made of whole atoms");
        // Waves take turns along M, and each has one range of N.
        let repeats = [Digit::columns(width / n, n), Digit::rows(height / m, m * waves[0])];
        let wave_digits = [Digit::columns(waves[1], width), Digit::rows(waves[0], m)];

        let first = Layout::new(&[], &wave_digits, 1).first_position(&(b.thread() / atom.wave_size));
        let slots_along = |first: &Index, repeat: Digit| (0..repeat.extent).map(|i| first + i * repeat.step).collect();
        let slots = [slots_along(&first[0], repeats[1]), slots_along(&first[1], repeats[0])];

        let fragment = atom.accumulator();
        let registers = [&fragment.registers[..], &repeats].concat();
        let threads = [fragment.lanes, wave_digits].concat();
        let layout = Layout::new(&registers, &threads, atom.wave_size)
            .interleaved(Axis::Row, SLOT_GROUP, operands[0].interleave)
            .interleaved(Axis::Column, SLOT_GROUP, operands[1].interleave);
        let zeros = Tile::splat(&layout, b.bits(scalar, 0));
        let sums = TileVar::in_vectors(b, &zeros, count(&fragment.registers) as usize);
        Self { sums, atom, operands, slots }
    }

    /// Adds `A[m, k] * B[n, k]` over all the K of one stage of each tile.
    pub fn mma(&self, b: &Builder, operands: [&LdsTile; 2], stage: &Index) {
        assert_eq!(operands.map(LdsTile::shape), self.operands, "an accumulator is for other operands");
        let shape = self.operands[0];
        assert_eq!((shape.k, shape.scalar), (self.operands[1].k, self.operands[1].scalar), "the operands do not match");
        let lane = b.thread() % self.atom.wave_size;
        let readers = [0, 1].map(|side| FragmentReader::new(b, self.atom, side, operands[side], stage, &lane));
        // In one step each group of lanes reads chunks of its own, which may feed several atoms.
        let groups = self.atom.k_groups();
        let chunks = readers[0].chunks;
        let group = &readers[1].lane_position[1] / self.atom.k_per_lane();
        let step = |number: Index| {
            let first_chunk = (number * groups + &group) * chunks;
            let [lhs, rhs] = [0, 1].map(|side| -> Vec<Vec<Val>> {
                self.slots[side].iter().map(|slot| readers[side].read(slot, &first_chunk)).collect()
            });
            self.multiply(b, &lhs, &rhs);
        };
        let steps = shape.k / (shape.chunk() * groups * chunks);
        if self.atom.instruction.is_some() {
            for number in 0..steps {
                step(number.into());
            }
        } else {
            // Unrolled, plain FMAs are slow to compile, and all their reads move to the front and spill.
            b.repeat(steps, step);
        }
    }

    /// Each operand comes by slot, and then as the fragments of successive parts of K.
    fn multiply(&self, b: &Builder, lhs: &[Vec<Val>], rhs: &[Vec<Val>]) {
        let mut sums: Vec<Val> = self.sums.vars.iter().map(|&var| b.get(var)).collect();
        for part in 0..lhs[0].len() {
            for (row, x) in sums.chunks_mut(rhs.len()).zip(lhs) {
                for (sum, y) in row.iter_mut().zip(rhs) {
                    *sum = self.atom.multiply_add(b, x[part], y[part], *sum);
                }
            }
        }
        for (&var, sum) in self.sums.vars.iter().zip(sums) {
            b.set(var, sum);
        }
    }
}

/// Reads one operand's fragments from a stage of its tile.
struct FragmentReader<'a> {
    b: &'a Builder,
    tile: &'a LdsTile,
    stage: &'a Index,
    fragment: Layout,
    /// The slot and the K of this lane's first element in a fragment.
    lane_position: [Index; 2],
    k_per_lane: u32,
    /// The chunks of a slot that a lane reads in one step.
    chunks: u32,
    /// What fragments are made of: a matrix instruction takes its operands packed in `I32`s.
    word: Scalar,
}

impl<'a> FragmentReader<'a> {
    fn new(b: &'a Builder, atom: MmaAtom, side: usize, tile: &'a LdsTile, stage: &'a Index, lane: &Index) -> Self {
        let fragment = Layout::of_fragment(&atom.operand(side), atom.wave_size);
        Self {
            b,
            tile,
            stage,
            lane_position: fragment.first_position(lane),
            fragment,
            k_per_lane: atom.k_per_lane(),
            chunks: atom.k_per_lane().div_ceil(tile.shape().chunk()),
            word: if atom.instruction.is_some() { Scalar::I32 } else { tile.shape().scalar },
        }
    }

    /// One step's fragments for the slots from `first_slot`.
    fn read(&self, first_slot: &Index, first_chunk: &Index) -> Vec<Val> {
        let b = self.b;
        let element_bytes = self.tile.shape().scalar.bytes() as u32;
        let word_bytes = self.word.bytes() as u32;
        let slot = first_slot + &self.lane_position[0];
        let mut chunks_read = BTreeMap::new();
        let mut fragments = Vec::new();
        for part in 0..self.chunks * self.tile.shape().chunk() / self.k_per_lane {
            let mut words = Vec::new();
            for register in (0..self.fragment.register_count()).step_by((word_bytes / element_bytes).max(1) as usize) {
                let [row, k] = self.fragment.position(0, register);
                let start = (part * self.k_per_lane + k) * element_bytes;
                for byte in (start..start + element_bytes).step_by(word_bytes as usize) {
                    let number = byte / CHUNK_BYTES;
                    let read =
                        || self.tile.read_chunk(b, self.stage, &(&slot + row), &(first_chunk + number), self.word);
                    let chunk = *chunks_read.entry((row, number)).or_insert_with(read);
                    words.push(b.extract(chunk, byte % CHUNK_BYTES / word_bytes));
                }
            }
            fragments.push(b.vector(&words));
        }
        fragments
    }
}
