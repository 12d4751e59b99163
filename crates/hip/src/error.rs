//! What can go wrong between us and HIP.

use crate::sys;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{function} failed with {description}")]
    Call { function: &'static str, status: sys::Status, description: String },
    /// A device has had a fault that HIP fails every later call with. The text is the call that found it.
    #[error(
        "{0}. HIP keeps this error for the whole process, so the arrays on all GPUs are lost and no more work can run: \
         restart the process"
    )]
    Lost(String),
    /// There is no HIP library or no GPU. The text is the cause.
    #[error(
        "{0}. To run without an AMD GPU, set PJRT_ROCM_SIMULATE to the GPUs to simulate, for example \
         PJRT_ROCM_SIMULATE=gfx942"
    )]
    Unavailable(String),
    #[error(
        "this process was forked from one that uses the GPUs, and cannot use them itself; start it with the `spawn` \
         method, or pass it NumPy arrays"
    )]
    Forked,
    #[error("the process is exiting")]
    Exiting,
}

/// Repeats an attempt that fails, a few times. A fault on the device fails them all, where a passing trouble does not.
pub fn persist<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    const RETRIES: usize = 3;
    for _ in 0..RETRIES {
        match attempt() {
            Err(error @ Error::Call { .. }) => tracing::debug!("{error}; trying again"),
            outcome => return outcome,
        }
    }
    attempt()
}

impl Error {
    pub fn is_out_of_memory(&self) -> bool {
        self.status() == Some(sys::ERROR_OUT_OF_MEMORY)
    }

    pub(crate) fn status(&self) -> Option<sys::Status> {
        match self {
            Error::Call { status, .. } => Some(*status),
            _ => None,
        }
    }
}
