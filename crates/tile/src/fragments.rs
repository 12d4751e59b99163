//! An MMA's operands, and how a wave reads their fragments.
//!
//! K is read a *step* at a time, in which each lane gets at least a chunk of each of its rows. A step feeds one atom
//! along K or several, its *parts*.

use std::collections::BTreeMap;

use kernel::{Builder, Index, Scalar, Val};
use target::FragmentLoad;

use crate::{CHUNK_BYTES, Interleave, Layout, LdsTile, MmaAtom, SLOT_GROUP, Tile};

/// The rows of an operand are M or N, and its columns are K.
#[derive(Clone)]
pub enum Operand<'a> {
    /// One stage of a tile. It may be read transposed if the atom has a load for that.
    Lds { tile: &'a LdsTile, stage: Index, is_transposed: bool },
    /// A alone can be in registers: those of [`MmaGrid::lhs_layout`](crate::MmaGrid::lhs_layout), in any order.
    Registers(&'a Tile),
}

impl LdsTile {
    pub fn operand(&self, stage: &Index, is_transposed: bool) -> Operand<'_> {
        Operand::Lds { tile: self, stage: stage.clone(), is_transposed }
    }
}

impl Operand<'_> {
    /// The rows and the K.
    pub fn shape(&self) -> [u32; 2] {
        match self {
            Operand::Lds { tile, is_transposed: false, .. } => [tile.shape.rows, tile.shape.columns],
            Operand::Lds { tile, is_transposed: true, .. } => [tile.shape.columns, tile.shape.rows],
            Operand::Registers(tile) => tile.layout().shape(),
        }
    }

    /// The order in which its rows reach the atoms.
    pub fn interleave(&self) -> Interleave {
        match self {
            Operand::Lds { tile, is_transposed: false, .. } => tile.shape.interleave,
            _ => Interleave::NONE,
        }
    }

    pub(crate) fn is_transposed(&self) -> bool {
        matches!(self, Operand::Lds { is_transposed: true, .. })
    }

    pub(crate) fn scalar(&self, b: &Builder) -> Scalar {
        match self {
            Operand::Lds { tile, .. } => tile.shape.scalar,
            Operand::Registers(tile) => b.scalar(tile.values()[0]),
        }
    }
}

/// One step's fragments of one operand: for each of a wave's atoms along M or N, its parts.
pub(crate) type Fragments = Vec<Vec<Val>>;

/// The fragments of one step of a tile in the atom's own layout, whose registers go by row, then by step.
pub(crate) fn from_registers(b: &Builder, atom: MmaAtom, tile: &Tile, step: u32) -> Fragments {
    let scalar = b.scalar(tile.values()[0]);
    let part_length = atom.operand_elements(0) as usize;
    let step_length = part_length * (atom.step(scalar) / atom.shape()[2]) as usize;
    let steps = (tile.layout().shape()[1] / atom.step(scalar)) as usize;
    let words = Scalar::I32.vector(part_length as u32 * scalar.bytes() as u32 / 4);
    let parts = |row: &[Val]| {
        let own = &row[step as usize * step_length..][..step_length];
        own.chunks(part_length).map(|part| b.bitcast(b.vector(part), words)).collect()
    };
    tile.values().chunks(steps * step_length).map(parts).collect()
}

/// Reads one operand's fragments from a stage of its tile.
pub(crate) struct FragmentReader<'a> {
    pub b: &'a Builder,
    pub atom: MmaAtom,
    /// 0 for A, and 1 for B.
    pub side: usize,
    pub tile: &'a LdsTile,
    pub stage: &'a Index,
    pub is_transposed: bool,
}

impl FragmentReader<'_> {
    /// For the atoms whose first rows are in these slots.
    pub fn read(&self, slots: &[Index], step: &Index) -> Fragments {
        let k = step * self.atom.step(self.tile.shape.scalar);
        match self.atom.fragment_load(self.is_transposed) {
            None => slots.iter().map(|slot| self.by_chunks(slot, &k)).collect(),
            Some(FragmentLoad::TransposedHalves) => slots.iter().map(|slot| vec![self.by_halves(slot, &k)]).collect(),
            Some(load) => {
                let atoms = (SLOT_GROUP / self.atom.shape()[self.side]) as usize;
                slots.iter().step_by(atoms).flat_map(|slot| self.by_matrices(load, slot, &k, atoms)).collect()
            }
        }
    }

    fn lane(&self) -> Index {
        self.b.thread() % self.atom.wave_size
    }

    /// Where the element of the operand in this slot and at this K is, counted in `unit`s of bytes.
    fn place(&self, slot: &Index, k: &Index, unit: u32) -> Index {
        let tile = self.tile;
        let index = match self.is_transposed {
            true => tile.index(self.b, self.stage, &tile.shape.interleave.slot_of(k), slot),
            false => tile.index(self.b, self.stage, slot, k),
        };
        index * tile.shape.scalar.bytes() / unit
    }

    /// Each group of lanes reads chunks of its own, which may feed several atoms.
    fn by_chunks(&self, first_slot: &Index, k: &Index) -> Vec<Val> {
        let Self { b, atom, tile, .. } = *self;
        let fragment = Layout::of_fragment(&atom.operand(self.side), atom.wave_size);
        let [own_row, own_k] = fragment.first_position(&self.lane());
        let per_lane = atom.step(tile.shape.scalar) / atom.k_groups();
        let first_k = k + own_k / atom.k_per_lane() * per_lane;
        // An instruction takes its operands packed in `I32`s.
        let word = if atom.instruction.is_some() { Scalar::I32 } else { tile.shape.scalar };
        let element_bytes = tile.shape.scalar.bytes() as u32;
        let word_bytes = word.bytes() as u32;
        let rows =
            (0..fragment.register_count()).step_by(atom.k_per_lane() as usize).map(|own| fragment.position(0, own)[0]);
        let mut chunks_read = BTreeMap::new();
        let mut parts = Vec::new();
        for part in 0..per_lane / atom.k_per_lane() {
            let mut words = Vec::new();
            let part_bytes = atom.k_per_lane() * element_bytes;
            for row in rows.clone() {
                for byte in (part * part_bytes..(part + 1) * part_bytes).step_by(word_bytes as usize) {
                    let number = byte / CHUNK_BYTES;
                    let chunk = *chunks_read.entry((row, number)).or_insert_with(|| {
                        let slot = first_slot + &own_row + row;
                        let index = self.place(&slot, &(&first_k + number * tile.shape.chunk()), word_bytes);
                        b.load_vector(None, tile.buffer.view(word), index, CHUNK_BYTES / word_bytes)
                    });
                    words.push(b.extract(chunk, byte % CHUNK_BYTES / word_bytes));
                }
            }
            parts.push(b.vector(&words));
        }
        parts
    }

    /// Two transposing reads give a lane its eight halves.
    fn by_halves(&self, first_slot: &Index, k: &Index) -> Val {
        let b = self.b;
        let lane = self.lane();
        let slot = first_slot + &lane % 4 * 4;
        let own_k = k + &lane / 16 * 8 + &lane / 4 % 4;
        let mut words = Vec::new();
        for half in [0, 4] {
            let index = self.place(&slot, &(&own_k + half), 4);
            let pair = b.load_fragments(FragmentLoad::TransposedHalves, self.tile.buffer, index);
            words.extend([0, 1].map(|word| b.extract(pair, word)));
        }
        b.vector(&words)
    }

    /// One read takes two chunks of a slot group as four matrices, in the order of the `atoms`' registers.
    fn by_matrices(&self, load: FragmentLoad, first_slot: &Index, k: &Index, atoms: usize) -> Fragments {
        let b = self.b;
        let lane = self.lane();
        let digits = [&lane / 8 % 2, &lane / 16];
        let slot = first_slot + &digits[self.side] * 8;
        let own_k = k + &digits[1 - self.side] * self.tile.shape.chunk();
        let index = match self.is_transposed {
            true => self.place(&slot, &(own_k + &lane % 8), 4),
            false => self.place(&(slot + &lane % 8), &own_k, 4),
        };
        let matrices = b.load_fragments(load, self.tile.buffer, index);
        let words: Vec<Val> = (0..load.words()).map(|word| b.extract(matrices, word)).collect();
        words.chunks(words.len() / atoms).map(|own| vec![b.vector(own)]).collect()
    }
}
