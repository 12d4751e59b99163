//! What can go wrong at run time.

use std::fmt;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    InvalidArgument(String),
    #[error("{0}")]
    OutOfMemory(String),
    /// The machine cannot do what was asked, such as run a program that has no code for it.
    #[error("{0}")]
    Unfit(String),
    #[error("{0}")]
    Internal(String),
    #[error(transparent)]
    Hip(#[from] hip::Error),
    /// Another process has failed, and the text names it.
    #[error("{0}")]
    Peer(String),
    /// An exchange with other processes has come to nothing, and it is not known yet which of them is to blame.
    #[error("{0}")]
    Stalled(String),
    #[error("the run was stopped, since all its results were dropped")]
    Abandoned,
    /// The failure of a frontend's callback or a user's handler, with its own status code.
    #[error("{message}")]
    Frontend { code: i32, message: String },
}

impl Error {
    /// The status code, as PJRT, gRPC and Abseil number them.
    pub fn code(&self) -> i32 {
        const CANCELLED: i32 = 1;
        const INVALID_ARGUMENT: i32 = 3;
        const RESOURCE_EXHAUSTED: i32 = 8;
        const FAILED_PRECONDITION: i32 = 9;
        const INTERNAL: i32 = 13;
        const UNAVAILABLE: i32 = 14;
        match self {
            Error::Abandoned => CANCELLED,
            Error::Peer(_) | Error::Stalled(_) => UNAVAILABLE,
            Error::InvalidArgument(_) => INVALID_ARGUMENT,
            Error::OutOfMemory(_) => RESOURCE_EXHAUSTED,
            Error::Hip(error) if error.is_out_of_memory() => RESOURCE_EXHAUSTED,
            Error::Internal(_) | Error::Hip(hip::Error::Call { .. } | hip::Error::Lost(_)) => INTERNAL,
            Error::Unfit(_) | Error::Hip(_) => FAILED_PRECONDITION,
            Error::Frontend { code, .. } => *code,
        }
    }

    /// Adds a sentence to a report of too little memory.
    pub(crate) fn and(self, more: &dyn fmt::Display) -> Self {
        match self {
            Error::OutOfMemory(message) => Error::OutOfMemory(format!("{message}. {more}")),
            other => other,
        }
    }
}

impl From<handlers::Error> for Error {
    fn from(error: handlers::Error) -> Self {
        Error::Frontend { code: error.code as i32, message: error.to_string() }
    }
}

impl From<Error> for handlers::Error {
    fn from(error: Error) -> Self {
        Self::new(error.code() as u32, &error.to_string())
    }
}

impl From<transport::Error> for Error {
    fn from(error: transport::Error) -> Self {
        match error {
            transport::Error::Hip(error) => Error::Hip(error),
            transport::Error::Unavailable(why) => Error::Unfit(why),
            transport::Error::Broken { .. } => Error::Peer(error.to_string()),
            transport::Error::Call { .. } => Error::Stalled(error.to_string()),
        }
    }
}

/// Returns an [`Error::InvalidArgument`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::Error::InvalidArgument(format!($($message)*)));
        }
    };
}
pub(crate) use require;

/// A size in a message: `1.50 MiB (1572864 bytes)`.
pub(crate) struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        match self.0.max(1).ilog2() / 10 {
            0 => write!(f, "{} bytes", self.0),
            power => {
                let scaled = self.0 as f64 / (1u64 << (10 * power)) as f64;
                write!(f, "{scaled:.2} {} ({} bytes)", UNITS[power as usize - 1], self.0)
            }
        }
    }
}
