//! HIP's status codes, and the explanation that goes with a failure.

use std::ffi::CStr;
use std::io::Write;
use std::panic::{self, AssertUnwindSafe};

pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! statuses {
    ($($variant:ident = $code:literal, $name:literal, $description:literal;)*) => {
        /// The values of `hipError_t` that the simulator returns.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u32)]
        pub enum Status {
            $($variant = $code,)*
        }

        /// The name and the description of a status code.
        pub fn describe(code: u32) -> (&'static CStr, &'static CStr) {
            match code {
                $($code => ($name, $description),)*
                _ => describe(Status::Unknown as u32),
            }
        }
    };
}

statuses! {
    Success = 0, c"hipSuccess", c"no error";
    InvalidValue = 1, c"hipErrorInvalidValue", c"invalid argument";
    OutOfMemory = 2, c"hipErrorOutOfMemory", c"out of memory";
    NotInitialized = 3, c"hipErrorNotInitialized", c"initialization error";
    Deinitialized = 4, c"hipErrorDeinitialized", c"driver shutting down";
    InvalidConfiguration = 9, c"hipErrorInvalidConfiguration", c"invalid launch configuration";
    InvalidSymbol = 13, c"hipErrorInvalidSymbol", c"invalid device symbol";
    InvalidMemcpyDirection = 21, c"hipErrorInvalidMemcpyDirection", c"invalid copy direction";
    NoDevice = 100, c"hipErrorNoDevice", c"no ROCm-capable device is detected";
    InvalidDevice = 101, c"hipErrorInvalidDevice", c"invalid device ordinal";
    InvalidImage = 200, c"hipErrorInvalidImage", c"invalid code object";
    NoBinaryForGpu = 209, c"hipErrorNoBinaryForGpu", c"no code object for the device";
    PeerAccessUnsupported = 217, c"hipErrorPeerAccessUnsupported", c"no peer access between these devices";
    FileNotFound = 301, c"hipErrorFileNotFound", c"file not found";
    OperatingSystem = 304, c"hipErrorOperatingSystem", c"a call to the operating system failed";
    InvalidHandle = 400, c"hipErrorInvalidHandle", c"invalid resource handle";
    NotFound = 500, c"hipErrorNotFound", c"symbol not found";
    NotReady = 600, c"hipErrorNotReady", c"device not ready";
    IllegalAddress = 700, c"hipErrorIllegalAddress", c"illegal memory access";
    PeerAccessAlreadyEnabled = 704, c"hipErrorPeerAccessAlreadyEnabled", c"peer access is already enabled";
    PeerAccessNotEnabled = 705, c"hipErrorPeerAccessNotEnabled", c"peer access has not been enabled";
    HostMemoryAlreadyRegistered = 712, c"hipErrorHostMemoryAlreadyRegistered", c"the memory is already pinned";
    HostMemoryNotRegistered = 713, c"hipErrorHostMemoryNotRegistered", c"the memory has not been registered";
    LaunchFailure = 719, c"hipErrorLaunchFailure", c"launch failure";
    NotSupported = 801, c"hipErrorNotSupported", c"operation not supported";
    Unknown = 999, c"hipErrorUnknown", c"unknown error";
}

#[derive(Clone, Debug)]
pub struct Error {
    pub status: Status,
    pub message: String,
}

impl Error {
    /// Also writes the message to standard error, for failures that a status code alone would leave a riddle.
    pub fn printed(self) -> Self {
        let _ = writeln!(std::io::stderr(), "pjrt-rocm simulator: {}", self.message);
        self
    }
}

/// An [`Error`] with a status and a formatted message.
macro_rules! error {
    ($status:ident, $($message:tt)*) => {
        $crate::error::Error { status: $crate::error::Status::$status, message: format!($($message)*) }
    };
}

/// Returns an [`Error`] unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)*) => {
        if !$condition {
            return Err($crate::error::error!($($error)*));
        }
    };
}

pub(crate) use {ensure, error};

/// Runs a call or a stream's work in the default floating-point environment, and turns a panic into an error.
pub fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(|| float_env::with_default(work))).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(error!(Unknown, "internal error in the simulator: {}", text.unwrap_or("a panic")))
    })
}
