//! What the environment says about work between processes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

pub const TRANSPORT: &str = "PJRT_ROCM_TRANSPORT";
pub const TIMEOUT: &str = "PJRT_ROCM_COLLECTIVE_TIMEOUT";

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TransportKind {
    Rccl,
    Ucx,
}

pub struct Settings {
    pub forced: Option<TransportKind>,
    pub timeout: Duration,
}

impl Settings {
    /// A process may be this much later than another because it is compiling, or writing a checkpoint.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

    pub fn from_environment() -> Result<Self> {
        let read = |name| std::env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
        let forced = match &*read(TRANSPORT) {
            "" => None,
            "rccl" => Some(TransportKind::Rccl),
            "ucx" => Some(TransportKind::Ucx),
            other => return Err(Error::InvalidArgument(format!("{TRANSPORT} is `{other}`, not rccl or ucx"))),
        };
        let timeout = match &*read(TIMEOUT) {
            "" => Self::DEFAULT_TIMEOUT,
            text => (text.parse().ok())
                .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
                .filter(|timeout| !timeout.is_zero())
                .ok_or_else(|| {
                    Error::InvalidArgument(format!("{TIMEOUT} is `{text}`, not a number of seconds above 0"))
                })?,
        };
        Ok(Self { forced, timeout })
    }
}
