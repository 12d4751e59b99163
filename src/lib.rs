//! The plugin's library: PJRT's C API, as a thin layer over `pipeline` and `runtime`, with a file for each object.
//!
//! Every `unsafe fn` here has the same contract: its pointers are what `pjrt_c_api.h` says they are.
#![allow(unsafe_op_in_unsafe_fn, non_upper_case_globals)]

mod abi;
mod api;
mod buffer;
mod client;
mod compile;
mod cross_host;
mod custom_call;
mod description;
mod device;
mod error;
mod event;
mod executable;
mod execute;
mod host_transfer;
mod layout;
mod loaded;
mod memory;
mod plugin;
mod profiler;
mod python;
mod store;
mod topology;
mod types;
mod values;

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

/// The table of PJRT's functions.
#[unsafe(no_mangle)]
pub extern "C" fn GetPjrtApi() -> *const pjrt_sys::PJRT_Api {
    &raw const api::API.0
}

/// The `pjrt-rocm` command, which lives here so that LLVM is shipped once. Returns its exit status.
///
/// # Safety
/// `arguments` must hold `count` C strings. `surroundings` must be a C string: a `cli::Surroundings` in JSON.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pjrt_rocm_main(
    count: c_int,
    arguments: *const *const c_char,
    surroundings: *const c_char,
) -> c_int {
    let run = || {
        plugin::start_logging();
        let arguments = abi::slice(arguments, count.max(0) as usize)?.iter();
        let arguments = arguments.map(|&argument| OsStr::from_bytes(CStr::from_ptr(argument).to_bytes()).to_owned());
        Ok(cli::main(arguments.collect(), &CStr::from_ptr(surroundings).to_string_lossy()))
    };
    abi::catch_panic(run).unwrap_or(cli::FAILURE)
}
