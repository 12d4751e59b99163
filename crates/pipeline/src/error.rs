//! Why a program did not compile.

use std::any::Any;

use pjrt_sys::{
    PJRT_Error_Code, PJRT_Error_Code_FAILED_PRECONDITION, PJRT_Error_Code_INTERNAL, PJRT_Error_Code_INVALID_ARGUMENT,
    PJRT_Error_Code_UNIMPLEMENTED,
};
use target::Target;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("invalid compile options: {0}")]
    Options(String),
    #[error(transparent)]
    TargetId(#[from] target::ParseError),
    #[error("the compiler does not know the target `{0}`; it knows {known}", known = known_targets())]
    UnknownTarget(String),
    #[error(transparent)]
    Import(#[from] import::Error),
    #[error(transparent)]
    Compiler(#[from] compiler::Error),
    #[error("{0}{REPORT}")]
    Llvm(#[from] llvm::Error),
    #[error(
        "the executable cannot be compiled for another GPU by this release of pjrt-rocm; compile the program again"
    )]
    StaleSource,
    #[error("the executable does not carry its source program")]
    NoSource,
    #[error(
        "cannot use the tuning table {path:?}: {source}. Mend or delete it, or set PJRT_ROCM_TUNING to another file"
    )]
    Table { path: std::path::PathBuf, source: std::io::Error },
    #[error("{0}")]
    Unavailable(String),
    #[error("pjrt-rocm panicked: {0}{REPORT}")]
    Panic(String),
}

const REPORT: &str =
    ". This is a bug in pjrt-rocm: set PJRT_ROCM_DUMP to a folder, and report it with what is saved there";

fn known_targets() -> String {
    Vec::from_iter(Target::all().iter().map(|target| target.name)).join(", ")
}

impl Error {
    pub fn from_panic(panic: Box<dyn Any + Send>) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Self::Panic(text.unwrap_or("no message").into())
    }

    pub fn code(&self) -> PJRT_Error_Code {
        match self {
            Error::Import(cause) if cause.is_unimplemented() => PJRT_Error_Code_UNIMPLEMENTED,
            Error::Compiler(cause) if cause.is_unimplemented() => PJRT_Error_Code_UNIMPLEMENTED,
            Error::Compiler(compiler::Error::Unverified { .. }) => PJRT_Error_Code_INTERNAL,
            Error::Options(_)
            | Error::TargetId(_)
            | Error::UnknownTarget(_)
            | Error::Import(_)
            | Error::Compiler(_) => PJRT_Error_Code_INVALID_ARGUMENT,
            Error::StaleSource | Error::NoSource | Error::Table { .. } | Error::Unavailable(_) => {
                PJRT_Error_Code_FAILED_PRECONDITION
            }
            Error::Llvm(_) | Error::Panic(_) => PJRT_Error_Code_INTERNAL,
        }
    }
}
