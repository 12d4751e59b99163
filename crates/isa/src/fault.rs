//! What stops a dispatch.

use std::fmt;

/// The class of a [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// An access outside every allocation, the workgroup's LDS or the work-item's scratch.
    OutOfBounds,
    UseAfterFree,
    /// An access that the memory does not allow: another device's memory, a write to code, a misaligned atomic or
    /// scalar load, or a native float atomic on host memory.
    IllegalAccess,
    /// Two waves touched one byte of LDS with no barrier between them, and at least one wrote it.
    LdsRace,
    /// Two waves of a launch touched one byte of global memory in no certain order, and at least one wrote it.
    GlobalRace,
    /// Not every work-item of a workgroup reached the same barrier.
    DivergentBarrier,
    /// An instruction relied on a load, or a barrier on a store to LDS, that had not been waited for.
    MissingWait,
    /// An instruction, or a use of one, that the simulator lacks.
    Unsupported,
    /// The kernel executed `s_trap`, or jumped to where there is no code.
    Trap,
    Cancelled,
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OutOfBounds => "out-of-bounds access",
            Self::UseAfterFree => "use after free",
            Self::IllegalAccess => "illegal access",
            Self::LdsRace => "LDS race",
            Self::GlobalRace => "device memory race",
            Self::DivergentBarrier => "divergent barrier",
            Self::MissingWait => "missing wait",
            Self::Unsupported => "unsupported instruction",
            Self::Trap => "trap",
            Self::Cancelled => "cancellation",
        })
    }
}

/// Why a dispatch stopped, and where.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{kind} in kernel `{kernel}`, instruction `{instruction}` at {offset:#x}, workgroup {workgroup:?}, wave {wave}, \
     lane {lane}: {detail}"
)]
pub struct Fault {
    pub kind: FaultKind,
    pub kernel: String,
    /// The instruction, as LLVM prints it.
    pub instruction: String,
    /// The instruction's offset in the image, which is the address that `llvm-objdump` shows.
    pub offset: u64,
    pub workgroup: [u32; 3],
    pub wave: u32,
    /// The first lane at fault; 0 for a scalar instruction.
    pub lane: u32,
    pub detail: String,
}
