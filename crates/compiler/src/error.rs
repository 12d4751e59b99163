//! Why a program could not be compiled.

use ir::{Location, Node};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Transform(#[from] transform::Error),
    #[error(transparent)]
    Invalid(#[from] ir::Error),
    #[error("{what} is not supported (from {location})")]
    Unimplemented { what: String, location: Location },
    #[error("the program needs more than 2^60 bytes of temporary memory")]
    TooLarge,
    #[error("the verifier rejects the kernel {symbol}, at {source}")]
    Unverified { symbol: String, source: kernel::VerifyError },
    #[error(
        "{label} combines too many arrays at once: its kernel needs {needed} bytes of LDS, and the GPU has {available}"
    )]
    TooMuchLds { label: String, needed: u64, available: u32 },
}

impl Error {
    /// `what` is a noun phrase that names the operation.
    pub(crate) fn unimplemented(node: &Node, what: impl Into<String>) -> Self {
        Error::Unimplemented { what: what.into(), location: node.location.clone() }
    }

    pub fn is_unimplemented(&self) -> bool {
        match self {
            Error::Transform(error) => error.is_unimplemented(),
            Error::Unimplemented { .. } => true,
            _ => false,
        }
    }
}
