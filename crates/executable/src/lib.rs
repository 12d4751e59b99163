//! The schedule, the fat binary and their format on disk.
#![forbid(unsafe_code)]

mod bundle;
mod elf;
mod format;
mod program;
mod schedule;
mod text;
mod validate;

pub use elf::is_whole_elf;
pub use format::{FORMAT_VERSION, is_executable};
pub use ir::{
    Attribute, Attributes, CallConfig, Callee, DType, Exchange, MAX_DEVICES, MemoryKind, SEED_CHANNEL, TensorType,
    Tiling, is_permutation,
};
pub use program::*;
pub use schedule::*;
pub use validate::MAX_NESTING;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("this is not a pjrt-rocm executable, or its start is corrupt")]
    NotAnExecutable,
    #[error("the executable is truncated or corrupt: its trailer is missing")]
    Truncated,
    #[error("the executable is corrupt: {0}")]
    Corrupt(String),
    #[error(
        "the executable has format version {0}, newer than this release's {FORMAT_VERSION} (or it is corrupt); \
         upgrade pjrt-rocm, or compile the program again"
    )]
    Newer(u32),
    #[error("the executable is invalid: {0}")]
    Invalid(String),
}
