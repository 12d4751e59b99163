//! The process's functions, by their names.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_void};

use parking_lot::Mutex;

use crate::{Result, error};

/// A frontend's own function. It takes the stream, HIP's number for the device, the buffers, and the call's string with
/// its length. If it fails, it hands a message to the function that comes next, with the pointer that comes last.
pub type Callback = unsafe extern "C" fn(
    usize,
    i32,
    *const usize,
    *const u8,
    usize,
    unsafe extern "C" fn(*mut c_void, *const c_char),
    *mut c_void,
);

/// Functions are held as addresses, of which zero stands for none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Function {
    /// A handler for each [`Stage`](crate::Stage).
    Typed([usize; 4]),
    Legacy(usize),
    /// A [`Callback`], which has to run on the thread that has started the run.
    Frontend(usize),
}

static FUNCTIONS: Mutex<BTreeMap<String, Function>> = Mutex::new(BTreeMap::new());

/// A name keeps its first function, which may be registered again.
///
/// # Safety
/// The addresses must be those of functions of their kinds, which stay loaded.
pub unsafe fn register(name: &str, function: Function) -> Result<()> {
    let (Function::Typed([.., address]) | Function::Legacy(address) | Function::Frontend(address)) = function;
    let quoted = name.escape_debug();
    if address == 0 {
        return Err(error!(XLA_FFI_Error_Code_INVALID_ARGUMENT, "the handler `{quoted}` has no execute stage"));
    }
    if *FUNCTIONS.lock().entry(name.into()).or_insert(function) != function {
        return Err(error!(XLA_FFI_Error_Code_ALREADY_EXISTS, "another handler is registered as `{quoted}` already"));
    }
    Ok(())
}

pub fn find(name: &str) -> Result<Function> {
    FUNCTIONS.lock().get(name).copied().ok_or_else(|| {
        error!(
            XLA_FFI_Error_Code_NOT_FOUND,
            "no handler is registered for the custom call `{}`; register one for the platform ROCM, as with \
             `jax.ffi.register_ffi_target`, before the program is compiled or loaded",
            name.escape_debug()
        )
    })
}
