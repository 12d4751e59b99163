//! The profiler extension. XLA leaves `struct_size` unset in its calls, so these functions do not read it.

use std::mem::offset_of;
use std::ptr::null_mut;

use pjrt_sys::*;

use crate::abi::{self, Handle, Shared, catch_panic, handle};
use crate::error::{self, Error, Result};

pub static API: Shared<PLUGIN_Profiler_Api> = Shared(PLUGIN_Profiler_Api {
    // jaxlib 0.10 refuses a table that is longer than its own.
    struct_size: offset_of!(PLUGIN_Profiler_Api, consume),
    priv_: null_mut(),
    error_destroy: Some(destroy_error),
    error_message: Some(error_message),
    error_get_code: Some(error_code),
    create: Some(create),
    destroy: Some(destroy),
    start: Some(start),
    stop: Some(stop),
    collect_data: Some(collect),
    consume: None,
    consume_result_destroy: None,
    serialize: None,
});

#[derive(Default)]
struct Profiler {
    running: Option<runtime::Profile>,
    /// A serialized `XSpace`.
    trace: Vec<u8>,
}
handle!(Profiler, PLUGIN_Profiler);

unsafe fn with(
    raw: *mut PLUGIN_Profiler,
    body: impl FnOnce(&mut Profiler) -> Result<()>,
) -> *mut PLUGIN_Profiler_Error {
    let attempt = || body(raw.cast::<Profiler>().as_mut().ok_or_else(|| error::invalid!("the profiler is null"))?);
    Error::to_c(catch_panic(attempt)).cast()
}

unsafe extern "C" fn create(args: *mut PLUGIN_Profiler_Create_Args) -> *mut PLUGIN_Profiler_Error {
    (*args).profiler = Profiler::default().into_raw();
    null_mut()
}

unsafe extern "C" fn destroy(args: *mut PLUGIN_Profiler_Destroy_Args) -> *mut PLUGIN_Profiler_Error {
    Error::to_c(catch_panic(|| Profiler::destroy((*args).profiler))).cast()
}

unsafe extern "C" fn start(args: *mut PLUGIN_Profiler_Start_Args) -> *mut PLUGIN_Profiler_Error {
    with((*args).profiler, |profiler| {
        profiler.running = Some(runtime::Profile::start()?);
        Ok(())
    })
}

unsafe extern "C" fn stop(args: *mut PLUGIN_Profiler_Stop_Args) -> *mut PLUGIN_Profiler_Error {
    with((*args).profiler, |profiler| {
        if let Some(profile) = profiler.running.take() {
            profiler.trace = profile.stop();
        }
        Ok(())
    })
}

unsafe extern "C" fn collect(args: *mut PLUGIN_Profiler_CollectData_Args) -> *mut PLUGIN_Profiler_Error {
    with((*args).profiler, |profiler| {
        let (start, size) = abi::lend(&profiler.trace);
        ((*args).buffer, (*args).buffer_size_in_bytes) = (start.cast_mut(), size);
        Ok(())
    })
}

unsafe extern "C" fn destroy_error(args: *mut PLUGIN_Profiler_Error_Destroy_Args) {
    error::free((*args).error.cast());
}

unsafe extern "C" fn error_message(args: *mut PLUGIN_Profiler_Error_Message_Args) {
    error::read_message((*args).error.cast(), &raw mut (*args).message, &raw mut (*args).message_size);
}

unsafe extern "C" fn error_code(args: *mut PLUGIN_Profiler_Error_GetCode_Args) -> *mut PLUGIN_Profiler_Error {
    (*args).code = error::read_code((*args).error.cast()) as i32;
    null_mut()
}
