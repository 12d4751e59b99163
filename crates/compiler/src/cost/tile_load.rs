//! How an operand of an MMA gets from memory into LDS, and how it lies there.

use target::Target;
use tile::{Axis, BANK_BYTES, CHUNK_BYTES, Contiguity, Interleave, LdsShape, PLANE_BYTES};

use super::mma::Mma;
use crate::scalar::storage;

/// Through registers, one stage is filled while the other is multiplied.
pub const STAGED_STAGES: u32 = 2;
/// The most that a thread holds of tiles on their way to LDS.
pub const MAX_STAGED_BYTES: u32 = 192;

/// What is known of an operand whose rows are M or N, and whose columns are K.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OperandSource {
    pub contiguity: Contiguity,
    /// Whether its elements come from memory as they are, in aligned chunks along that axis.
    pub is_plain: bool,
}

impl OperandSource {
    pub fn transposed(self) -> Self {
        Self { contiguity: self.contiguity.transposed(), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileLoad {
    /// Of the operand.
    pub contiguity: Contiguity,
    /// Whether LDS has K as its rows, so that it takes a transposing read.
    pub is_transposed: bool,
    /// Whether it is copied straight into LDS.
    pub is_direct: bool,
    pub plane_bytes: u32,
    /// Of the rows in LDS.
    pub interleave: Interleave,
}

impl TileLoad {
    /// For a tile of `rows` by `k` that this many threads fill. It lies as it does in memory wherever the atom can read
    /// that. `interleave` is the one that its rows should have.
    pub fn new(
        target: &Target,
        mma: Mma,
        source: OperandSource,
        [rows, k]: [u32; 2],
        threads: u32,
        interleave: Interleave,
    ) -> Self {
        let contiguity = source.contiguity;
        // In a narrow plane, a thread can stage neighbours along K only if it transposes them itself.
        let has_wide_planes = mma.atom.fragment_load(false).is_some();
        let is_transposed =
            contiguity.axis == Axis::Row && mma.atom.reads_transposed() && (source.is_plain || has_wide_planes);
        let is_as_in_memory = is_transposed || contiguity.axis == Axis::Column;
        let bytes = mma.operand_bytes();
        let row_bytes = bytes * if is_transposed { rows } else { k };
        // A wider plane is filled from longer pieces of memory. AMD's reads would have bank conflicts in it.
        let widest = if is_as_in_memory && has_wide_planes { BANK_BYTES } else { PLANE_BYTES };
        let fills_evenly = (rows * k * bytes / CHUNK_BYTES).is_multiple_of(threads);
        Self {
            contiguity,
            is_transposed,
            is_direct: target.copies_to_lds && source.is_plain && is_as_in_memory && fills_evenly,
            plane_bytes: widest.min(1 << row_bytes.trailing_zeros()),
            interleave: if is_transposed {
                mma.atom.interleave_for_operands(storage(mma.operand).0)
            } else {
                interleave
            },
        }
    }

    /// Of the tile in LDS, for an operand of `rows` by `k`.
    pub fn lds_shape(&self, mma: Mma, [rows, k]: [u32; 2], stages: u32) -> LdsShape {
        let [rows, columns] = if self.is_transposed { [k, rows] } else { [rows, k] };
        let Self { plane_bytes, interleave, .. } = *self;
        LdsShape { scalar: storage(mma.operand).0, rows, columns, plane_bytes, stages, interleave }
    }

    /// Whether threads transpose it in their registers.
    pub fn is_transposed_in_registers(&self) -> bool {
        self.contiguity.axis == Axis::Row && !self.is_transposed
    }

    /// The registers of a lane that a tile of this many bytes takes on its way.
    pub fn staging_registers(&self, mma: Mma, bytes: u32, threads: u32) -> u32 {
        // Where rows are not aligned, each loaded element takes a register, and many have an address of their own.
        let bytes_per_register = if self.contiguity.run < 4 { mma.operand_bytes().min(2) } else { 4 };
        if self.is_direct { 0 } else { bytes.div_ceil(threads * bytes_per_register) }
    }

    /// The axis of the load and its longest vector, such as `k8`, given the names of the operand's rows and columns.
    pub fn describe(&self, [rows, columns]: [&str; 2]) -> String {
        let axis = if self.contiguity.axis == Axis::Row { rows } else { columns };
        format!("{axis}{}{}", self.contiguity.run, if self.is_direct { ":direct" } else { "" })
    }
}
