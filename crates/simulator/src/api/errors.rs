//! The thread's last error.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char};

use super::{Out, call, export};
use crate::error::{Error, Status, describe};

thread_local! {
    /// Calls that succeed leave it alone: only `hipGetLastError` clears it.
    static LAST_STATUS: Cell<Status> = const { Cell::new(Status::Success) };
    static LAST_MESSAGE: RefCell<CString> = RefCell::default();
}

/// These cannot fail in the usual way, so `export!` does not list them.
pub const OTHER_NAMES: &[&str] = &["hipGetLastError", "hipPeekAtLastError", "hipGetErrorName", "hipGetErrorString"];

/// Makes a failure the thread's last error.
pub fn remember(error: Error) -> Status {
    if error.status == Status::NotReady {
        return error.status;
    }
    LAST_STATUS.set(error.status);
    explain(error)
}

/// Keeps only the message of a failure.
pub fn explain(Error { status, message }: Error) -> Status {
    // A thread that is ending may have lost its storage already.
    let _ = LAST_MESSAGE.try_with(|last| last.replace(CString::new(message.replace('\0', "")).unwrap_or_default()));
    status
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> Status {
    call("hipGetLastError", || Ok(()));
    LAST_STATUS.replace(Status::Success)
}

#[unsafe(no_mangle)]
extern "C" fn hipPeekAtLastError() -> Status {
    call("hipPeekAtLastError", || Ok(()));
    LAST_STATUS.get()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(code: u32) -> *const c_char {
    describe(unless_failing("hipGetErrorName", code)).0.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(code: u32) -> *const c_char {
    describe(unless_failing("hipGetErrorString", code)).1.as_ptr()
}

/// A function that returns text fails by not knowing the code.
fn unless_failing(name: &str, code: u32) -> u32 {
    super::control::count_call(Status::Success);
    super::control::injected_failure(name).map_or(Status::Unknown as u32, |()| code)
}

/// The details of this thread's last failure. The text stays valid until the next one.
#[unsafe(no_mangle)]
extern "C" fn pjrt_rocm_simulator_last_message() -> *const c_char {
    LAST_MESSAGE.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

export! {
    fn hipDrvGetErrorName(code: u32, name: Out<*const c_char>) {
        name.set(describe(code).0.as_ptr())
    }

    fn hipDrvGetErrorString(code: u32, text: Out<*const c_char>) {
        text.set(describe(code).1.as_ptr())
    }
}
