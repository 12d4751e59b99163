//! What fusion weighs: computing a value again against storing it, and the size of a kernel against its launch.

use target::Target;

use super::Machine;
use crate::analysis::ReductionDomain;

/// The most elements for which computing an array anew costs no more than changing a part of it.
pub const SMALL_ARRAY: u64 = 4096;

/// The most elements of a dynamic slice that is ever stored for the sake of its readers.
pub const MAX_COPIED_SLICE: u64 = 1 << 16;

/// How much code a kernel has. LLVM's time grows faster than that does, so it is bounded.
#[derive(Clone, Copy, Debug, Default)]
pub struct CodeSize {
    pub nodes: u64,
    pub instructions: u64,
}

/// The most that is computed for one root, for one fusion, and in an epilogue, which is written out for each of a
/// thread's many results.
pub const MAX_ROOT_SIZE: CodeSize = CodeSize { nodes: 500, instructions: 4000 };
pub const MAX_FUSION_SIZE: CodeSize = CodeSize { nodes: 1000, instructions: 6000 };
pub const MAX_EPILOGUE_SIZE: CodeSize = CodeSize { nodes: 48, instructions: 1000 };
pub const MAX_ROOTS: usize = 64;
/// The most reads of memory for one root, and the most terms in the position of one.
pub const MAX_READS: usize = 160;
pub const MAX_INDEX_TERMS: u32 = 200;
/// The most arrays of one fusion: HIP's 4 KiB of pointers, less a margin for constants and scratch.
pub const MAX_FUSION_ARRAYS: usize = 440;
/// The most nodes that are written a second time to save a trip through memory.
pub const MAX_REPEATED_NODES: u64 = 24;
/// About how often the code for an operand of a hero is written out.
pub const OPERAND_COPIES: u64 = 4;
/// The same for a step of a loop that is too long to be written out.
pub const LOOP_COPIES: u64 = 4;
/// About how many neighbouring elements a thread computes.
pub const NEIGHBOURS: u64 = 4;
/// Instructions on iotas, constants and scalars that cost no more than a load would.
pub const FREE_INSTRUCTIONS: u64 = 4;

/// Arithmetic in a kernel that waits on memory is partly hidden. This share of it is not.
const EXPOSED_ARITHMETIC: f64 = 0.5;
/// A kernel that reads its operands many times is short of instruction slots, and pays this much more for them.
const ISSUE_BOUND_PENALTY: u64 = 4;
/// The most arrays that one thread places, and the fewest bytes of one that lie together, so that stores fill sectors.
const MAX_PLACED: usize = 8;
const MIN_PLACED_RUN: u64 = 64;
/// Without a reduction, only rows as short as this are worth keeping to one thread group.
const SHORT_ROW: u64 = 16;
/// While rows are too few to fill the device, a group reads no more than this many arrays' rows, or this many elements.
const FEW_ARRAYS: u64 = 4;
const FEW_ELEMENTS: u64 = 1 << 16;
/// The neighbouring rows that share a workgroup.
const ROWS_IN_WORKGROUP: u64 = 16;
/// The instructions that one workgroup gets through in about the time of a launch.
const WORKGROUP_INSTRUCTIONS: u64 = 1 << 18;

impl CodeSize {
    pub fn exceeds(self, limit: CodeSize) -> bool {
        self.nodes > limit.nodes || self.instructions > limit.instructions
    }
}

impl std::ops::Add for CodeSize {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { nodes: self.nodes + other.nodes, instructions: self.instructions + other.instructions }
    }
}

impl std::iter::Sum for CodeSize {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |total, size| total + size)
    }
}

/// What computing an operand is charged, in passes over it, in a kernel that reads each element this many times.
pub fn passes_if_reread(reads: u64) -> u64 {
    if reads > 1 { ISSUE_BOUND_PENALTY.saturating_mul(reads) } else { 1 }
}

/// The same in a GEMM's main loop, which has so few waves to hide arithmetic that even one pass costs more.
pub fn passes_in_main_loop(reads: u64) -> u64 {
    passes_if_reread(reads.max(2))
}

/// Whether the readers of a value with several are likely to compute it for themselves, from this many nodes and arrays.
pub fn is_likely_recomputed(nodes: u64, arrays: usize) -> bool {
    nodes <= 8 && arrays <= 3
}

/// A value that its readers could compute for themselves.
pub struct Recomputation {
    /// To compute all of it once: the instructions, and the bytes that are read.
    pub instructions: f64,
    pub bytes_read: f64,
    /// Its own size.
    pub bytes: f64,
    /// How often it would be computed, and how often its inputs would come from memory rather than the cache.
    pub passes: f64,
    pub trips: f64,
}

impl Recomputation {
    /// What it takes to compute it more than once.
    pub fn time(&self, target: &Target) -> f64 {
        EXPOSED_ARITHMETIC * target.compute_time(self.instructions * (self.passes - 1.0))
            + target.memory_time(self.bytes_read * (self.trips - 1.0))
    }

    /// What it takes to store it and load it instead.
    pub fn storing_time(&self, target: &Target) -> f64 {
        target.memory_time(self.bytes * (1.0 + self.trips)) + target.launch_time()
    }
}

/// Inside a loop's kernel, whether this many more instructions take less time than a barrier.
pub fn beats_barrier(target: &Target, instructions: f64) -> bool {
    instructions * target.instruction_latency() < target.barrier_time()
}

/// Whether a concatenation of this many arrays is better computed element by element, each of which then goes through
/// the code of every operand.
pub fn concatenates_pointwise(operands: usize, elements: u64) -> bool {
    operands <= if elements <= SMALL_ARRAY { 16 } else { 4 }
}

/// Whether one thread had better compute an element of each of some like arrays, and store it into their concatenation.
pub fn places_parts(parts: usize, run_bytes: u64, elements: u64) -> bool {
    parts <= MAX_PLACED && run_bytes >= MIN_PLACED_RUN && elements > SMALL_ARRAY
}

/// Whether an update is better made where the array lies than by computing the array anew.
pub fn updates_in_place(update: u64, whole: u64) -> bool {
    whole > SMALL_ARRAY && (1..=whole / 2).contains(&update)
}

/// A fusion that would give each row of a domain to one thread group, and what it may take in without losing by it.
pub struct RowFusion<'a> {
    pub target: &'a Target,
    pub domain: ReductionDomain,
    /// The longest row that is reduced, if any is.
    pub reduced: Option<u64>,
}

impl RowFusion<'_> {
    fn rows_in_workgroup(&self) -> u64 {
        self.domain.inner.min(ROWS_IN_WORKGROUP)
    }

    /// Half of the workgroups will do, since a long row gets a large one.
    fn fills_device(&self) -> bool {
        self.domain.rows() >= self.target.filling_workgroups() / 2 * self.rows_in_workgroup()
    }

    /// Whether it may read this many elements from memory.
    pub fn may_read(&self, elements: u64) -> bool {
        let allowed = (FEW_ARRAYS * self.reduced.unwrap_or(0)).max(FEW_ELEMENTS);
        self.fills_device() || elements / self.domain.rows() <= allowed
    }

    /// Whether it may go through rows of this length, with this many instructions an element.
    pub fn may_compute(&self, length: u64, instructions: u64) -> bool {
        let Some(longest) = self.reduced else { return length <= SHORT_ROW };
        let work = length.saturating_mul(self.rows_in_workgroup() * (instructions + FREE_INSTRUCTIONS));
        length <= longest || self.fills_device() || work <= WORKGROUP_INSTRUCTIONS
    }

    /// Whether one group may add up the results of this many rows. They may be the pieces of a long row, which was split
    /// to fill the device.
    pub fn may_join(&self, rows: u64) -> bool {
        self.domain.rows() / rows >= self.target.filling_workgroups()
            || rows * self.reduced.unwrap_or(0) <= FEW_ELEMENTS / FEW_ARRAYS
    }
}
