//! What the Python package needs beside PJRT's API. Both ship together, so these are no interface for others.

use std::ffi::{CStr, c_char};

use executable::Source;
use handlers::{Callback, Function};
use pjrt_sys::PJRT_Error;
use pjrt_sys::proto::Message;

use crate::abi;
use crate::compile::unless_forked;
use crate::error::Error;

/// Registers a Python function for the legacy custom calls with this name.
#[unsafe(no_mangle)]
unsafe extern "C" fn pjrt_rocm_register_callback(name: *const c_char, callback: Callback) -> *mut PJRT_Error {
    let name = CStr::from_ptr(name).to_string_lossy();
    Error::to_c(handlers::register(&name, Function::Frontend(callback as usize)))
}

/// Finds the ordinal of the device whose memory an address is in. A client exists, so HIP is loaded.
#[unsafe(no_mangle)]
unsafe extern "C" fn pjrt_rocm_device_of(address: usize, ordinal: *mut u32) -> *mut PJRT_Error {
    let found = hip::Library::locate(&hip::Search::default()).and_then(|library| library.device_of(address));
    Error::to_c(found.map(|own| *ordinal = own).map_err(runtime::Error::from))
}

/// Calls `answer` with the number of each `sdy.sharding_group` of a program, and the `OpSharding` that it would get.
#[unsafe(no_mangle)]
unsafe extern "C" fn pjrt_rocm_group_shardings(
    code: *const c_char,
    length: usize,
    partitions: u32,
    answer: unsafe extern "C" fn(i64, *const u8, usize),
) -> *mut PJRT_Error {
    Error::to_c(abi::catch_panic(|| {
        let source = Source { format: "mlir".into(), code: abi::bytes(code, length)?.to_vec() };
        for (group, tiling) in unless_forked(|| pipeline::group_tilings(&source, partitions))? {
            let proto = crate::executable::sharding(Some(&tiling)).encode_to_vec();
            answer(group, proto.as_ptr(), proto.len());
        }
        Ok(())
    }))
}
