//! `PJRT_Error`.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;

use pjrt_sys::*;

use crate::abi::{self, Handle, Shared, handle};

pub type Result<T> = std::result::Result<T, Error>;

#[repr(C)]
pub struct Error {
    /// Clients may call through this in place of the API's functions.
    functions: &'static PJRT_Error_FunctionTable,
    pub code: PJRT_Error_Code,
    pub message: String,
}
handle!(Error, PJRT_Error);

macro_rules! invalid {
    ($($message:tt)*) => {
        $crate::error::Error::new(pjrt_sys::PJRT_Error_Code_INVALID_ARGUMENT, format!($($message)*))
    };
}

macro_rules! unsupported {
    ($($message:tt)*) => {
        $crate::error::Error::new(pjrt_sys::PJRT_Error_Code_UNIMPLEMENTED, format!($($message)*))
    };
}
pub(crate) use {invalid, unsupported};

impl Error {
    pub fn new(code: PJRT_Error_Code, message: String) -> Self {
        Self { functions: &FUNCTIONS.0, code, message }
    }

    /// An error that the client describes.
    pub unsafe fn from_c(code: PJRT_Error_Code, message: *const c_char, size: usize) -> Self {
        Self::new(code, abi::text(message, size).unwrap_or_default())
    }

    /// Null for success.
    pub fn to_c(result: std::result::Result<(), impl Into<Error>>) -> *mut PJRT_Error {
        result.err().map_or(null_mut(), |error| error.into().into_raw())
    }
}

impl From<runtime::Error> for Error {
    fn from(error: runtime::Error) -> Self {
        Self::new(error.code() as PJRT_Error_Code, error.to_string())
    }
}

impl From<Error> for runtime::Error {
    fn from(error: Error) -> Self {
        Self::Frontend { code: error.code as i32, message: error.message }
    }
}

impl From<handlers::Error> for Error {
    fn from(error: handlers::Error) -> Self {
        Self::new(error.code, error.to_string())
    }
}

impl From<pipeline::Error> for Error {
    fn from(error: pipeline::Error) -> Self {
        Self::new(error.code(), error.to_string())
    }
}

impl From<::executable::Error> for Error {
    fn from(error: ::executable::Error) -> Self {
        invalid!("{error}")
    }
}

static FUNCTIONS: Shared<PJRT_Error_FunctionTable> = Shared(PJRT_Error_FunctionTable {
    struct_size: size_of::<PJRT_Error_FunctionTable>(),
    instance_size: size_of::<PJRT_Error>(),
    extension_start: null_mut(),
    destroy: Some(free),
    message: Some(read_message),
    get_code: Some(read_code),
    for_each_payload: Some(visit_payloads),
});

/// How the client's callbacks make the errors that they return.
pub unsafe extern "C" fn make_error(code: PJRT_Error_Code, message: *const c_char, size: usize) -> *mut PJRT_Error {
    Error::from_c(code, message, size).into_raw()
}

pub unsafe extern "C" fn free(error: *mut PJRT_Error) {
    drop(Error::take(error));
}

pub unsafe extern "C" fn read_message(error: *const PJRT_Error, message: *mut *const c_char, size: *mut usize) {
    (*message, *size) = abi::lend_text(Error::get(error).map_or("", |error| &error.message));
}

pub unsafe extern "C" fn read_code(error: *const PJRT_Error) -> PJRT_Error_Code {
    Error::get(error).map_or(PJRT_Error_Code_OK, |error| error.code)
}

/// Our errors have no payloads.
extern "C" fn visit_payloads(_: *const PJRT_Error, _: PJRT_Error_PayloadVisitor, _: *mut c_void) {}

pub unsafe extern "C" fn destroy(args: *mut PJRT_Error_Destroy_Args) {
    free((*args).error);
}

pub unsafe extern "C" fn message(args: *mut PJRT_Error_Message_Args) {
    read_message((*args).error, &raw mut (*args).message, &raw mut (*args).message_size);
}

pub unsafe fn code(args: &mut PJRT_Error_GetCode_Args) -> Result<()> {
    args.code = read_code(args.error);
    Ok(())
}

pub fn for_each_payload(args: &mut PJRT_Error_ForEachPayload_Args) -> Result<()> {
    visit_payloads(args.error, args.visitor, args.user_arg);
    Ok(())
}
