//! The functions that users register for custom calls, and the host's side of XLA's FFI.
//!
//! Every `unsafe fn` here has the same contract: its pointers are what XLA's `c_api.h` says they are.
#![allow(unsafe_op_in_unsafe_fn, non_upper_case_globals)]

mod api;
mod attributes;
/// The output of `generate.sh`.
#[allow(dead_code, non_camel_case_types, non_snake_case, clippy::undocumented_unsafe_blocks)]
mod bindings;
mod future;
mod objects;
mod registry;
mod site;

use std::ffi::{CStr, c_char};

use bindings::*;
pub use objects::{Deleter, RunState, UserData, register_type};
pub use registry::{Callback, Function, register};
pub use site::{Run, Scratch, Site, Stage};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", message.to_string_lossy())]
pub struct Error {
    /// As PJRT, gRPC and Abseil number them.
    pub code: u32,
    message: std::ffi::CString,
}

impl Error {
    pub fn new(code: u32, message: &str) -> Self {
        Self { code, message: std::ffi::CString::new(message.replace('\0', "\\0")).unwrap_or_default() }
    }

    unsafe fn from_c(code: u32, message: *const c_char) -> Self {
        let message = if message.is_null() { c"" } else { CStr::from_ptr(message) };
        let is_failure = (XLA_FFI_Error_Code_CANCELLED..=XLA_FFI_Error_Code_UNAUTHENTICATED).contains(&code);
        Self { code: if is_failure { code } else { XLA_FFI_Error_Code_UNKNOWN }, message: message.into() }
    }

    fn into_raw(self) -> *mut XLA_FFI_Error {
        Box::into_raw(Box::new(self)).cast()
    }

    /// Takes back what `into_raw` gave. Null stands for success.
    unsafe fn take(raw: *mut XLA_FFI_Error) -> Result<()> {
        if raw.is_null() { Ok(()) } else { Err(*Box::from_raw(raw.cast())) }
    }
}

macro_rules! error {
    ($code:ident, $($message:tt)*) => {
        $crate::Error::new($crate::bindings::$code, &format!($($message)*))
    };
}
use error;
