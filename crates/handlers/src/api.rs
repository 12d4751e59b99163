//! The table of functions that a handler calls back through.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use crate::attributes::Encoded;
use crate::bindings::*;
use crate::objects::{State, register_type};
use crate::site::Run;
use crate::{Error, Result, RunState, error, future};

/// What a handler's context points to.
pub struct Context<'a> {
    pub instance: &'a State,
    /// There is none while the handler is instantiated.
    pub run: Option<(&'a Run<'a>, &'a RunState)>,
}

impl<'a> Context<'a> {
    unsafe fn of(raw: *mut XLA_FFI_InvokeContext) -> Result<&'a Self> {
        raw.cast::<Self>().as_ref().ok_or_else(|| error!(XLA_FFI_Error_Code_INVALID_ARGUMENT, "the context is null"))
    }

    fn running(&self) -> Result<(&'a Run<'a>, &'a RunState)> {
        let message = "a handler has no device and no run while it is instantiated";
        self.run.ok_or_else(|| Error::new(XLA_FFI_Error_Code_FAILED_PRECONDITION, message))
    }

    fn state(&self, stage: XLA_FFI_ExecutionStage) -> Result<&'a State> {
        match stage {
            XLA_FFI_ExecutionStage_INSTANTIATE => Ok(self.instance),
            XLA_FFI_ExecutionStage_PREPARE => Ok(&self.running()?.1.0[0]),
            XLA_FFI_ExecutionStage_INITIALIZE => Ok(&self.running()?.1.0[1]),
            _ => Err(error!(XLA_FFI_Error_Code_INVALID_ARGUMENT, "stage {stage} has no state")),
        }
    }
}

unsafe fn run<'a>(context: *mut XLA_FFI_InvokeContext) -> Result<&'a Run<'a>> {
    Ok(Context::of(context)?.running()?.0)
}

/// Fills a slot with a function whose body gives a `Result`.
macro_rules! entry {
    (|$args:ident: $ty:ty| $body:expr) => {{
        unsafe fn body($args: &mut $ty) -> Result<()> {
            $body
        }
        unsafe extern "C" fn entry(args: *mut $ty) -> *mut XLA_FFI_Error {
            let outcome = catch_unwind(AssertUnwindSafe(|| body(&mut *args)));
            let outcome = outcome.unwrap_or_else(|_| Err(error!(XLA_FFI_Error_Code_INTERNAL, "pjrt-rocm has a bug")));
            outcome.err().map_or(null_mut(), Error::into_raw)
        }
        Some(entry)
    }};
}

/// Later versions add functions at the end, and a handler that was built for one does not look whether they are there.
#[repr(C)]
pub struct Table {
    pub api: XLA_FFI_Api,
    later: [Option<unsafe extern "C" fn(*mut c_void) -> *mut XLA_FFI_Error>; 64],
}

// SAFETY: it never changes.
unsafe impl Sync for Table {}

pub static TABLE: Table = Table {
    api: XLA_FFI_Api {
        struct_size: XLA_FFI_Api_STRUCT_SIZE as usize,
        extension_start: null_mut(),
        api_version: XLA_FFI_Api_Version {
            struct_size: XLA_FFI_Api_Version_STRUCT_SIZE as usize,
            extension_start: null_mut(),
            major_version: XLA_FFI_API_MAJOR as i32,
            minor_version: XLA_FFI_API_MINOR as i32,
        },
        internal_api: null(),
        XLA_FFI_Error_Create: Some(create_error),
        XLA_FFI_Error_GetDetails: Some(describe_error),
        XLA_FFI_Error_Destroy: Some(destroy_error),
        XLA_FFI_Handler_Register: entry!(|_args: XLA_FFI_Handler_Register_Args| absent("registering from a handler")),
        XLA_FFI_Stream_Get: entry!(|args: XLA_FFI_Stream_Get_Args| {
            run(args.ctx).map(|run| args.stream = run.stream as *mut c_void)
        }),
        XLA_FFI_Type_Register: entry!(|args: XLA_FFI_Type_Register_Args| add_type(args)),
        XLA_FFI_InvokeContext_Get: entry!(|args: XLA_FFI_InvokeContext_Get_Args| user_data(args)),
        XLA_FFI_State_Set: entry!(|args: XLA_FFI_State_Set_Args| {
            Context::of(args.ctx)?.state(args.stage)?.set((*args.type_id).type_id, args.state as usize)
        }),
        XLA_FFI_State_Get: entry!(|args: XLA_FFI_State_Get_Args| {
            let address = Context::of(args.ctx)?.state(args.stage)?.get((*args.type_id).type_id);
            address.map(|address| args.state = address as *mut c_void)
        }),
        XLA_FFI_DeviceMemory_Allocate: entry!(|args: XLA_FFI_DeviceMemory_Allocate_Args| {
            let address = run(args.ctx)?.scratch.allocate(args.size as u64, args.alignment as u64);
            address.map(|address| args.data = address as *mut c_void)
        }),
        XLA_FFI_DeviceMemory_Free: entry!(|args: XLA_FFI_DeviceMemory_Free_Args| {
            run(args.ctx)?.scratch.free(args.data as usize)
        }),
        XLA_FFI_ThreadPool_Schedule: entry!(|_args: XLA_FFI_ThreadPool_Schedule_Args| absent("a thread pool")),
        XLA_FFI_ThreadPool_NumThreads: entry!(|_args: XLA_FFI_ThreadPool_NumThreads_Args| absent("a thread pool")),
        XLA_FFI_Future_Create: entry!(|args: XLA_FFI_Future_Create_Args| {
            args.future = future::create();
            Ok(())
        }),
        XLA_FFI_Future_SetAvailable: entry!(|args: XLA_FFI_Future_SetAvailable_Args| {
            future::complete(args.future, Ok(()));
            Ok(())
        }),
        XLA_FFI_Future_SetError: entry!(|args: XLA_FFI_Future_SetError_Args| {
            future::complete(args.future, Error::take(args.error));
            Ok(())
        }),
        XLA_FFI_RunId_Get: entry!(|args: XLA_FFI_RunId_Get_Args| run(args.ctx).map(|run| args.run_id = run.id)),
        XLA_FFI_DeviceOrdinal_Get: entry!(|args: XLA_FFI_DeviceOrdinal_Get_Args| {
            run(args.ctx).map(|run| args.device_ordinal = run.ordinal as i32)
        }),
        XLA_FFI_InvokeContext_FindExtension: entry!(|args: XLA_FFI_InvokeContext_FindExtension_Args| {
            args.extension = null();
            Ok(())
        }),
        XLA_FFI_CustomOptions_Get: entry!(|args: XLA_FFI_CustomOptions_Get_Args| {
            static NONE: LazyLock<Encoded> = LazyLock::new(|| Encoded::new(&Default::default()));
            args.attrs = &NONE.root;
            Ok(())
        }),
        XLA_FFI_LogicalDeviceInfo_Get: entry!(|args: XLA_FFI_LogicalDeviceInfo_Get_Args| logical_device(args)),
    },
    later: [entry!(|_args: c_void| absent("a function of a later version of XLA's FFI")); 64],
};

fn absent(what: &str) -> Result<()> {
    Err(error!(XLA_FFI_Error_Code_UNIMPLEMENTED, "pjrt-rocm does not offer {what}"))
}

unsafe extern "C" fn create_error(args: *mut XLA_FFI_Error_Create_Args) -> *mut XLA_FFI_Error {
    Error::from_c((*args).errc, (*args).message).into_raw()
}

/// Before version 0.5 the arguments end with the message.
unsafe extern "C" fn describe_error(args: *mut XLA_FFI_Error_GetDetails_Args) {
    let error = (*args).error.cast::<Error>().as_ref();
    (*args).message = error.map_or(c"", |error| &error.message).as_ptr();
    if (*args).struct_size >= XLA_FFI_Error_GetDetails_Args_STRUCT_SIZE as usize {
        (*args).errc = error.map_or(XLA_FFI_Error_Code_OK, |error| error.code);
    }
}

unsafe extern "C" fn destroy_error(args: *mut XLA_FFI_Error_Destroy_Args) {
    drop(Error::take((*args).error));
}

unsafe fn add_type(args: &mut XLA_FFI_Type_Register_Args) -> Result<()> {
    let name = if args.name.len == 0 { &[] } else { std::slice::from_raw_parts(args.name.ptr.cast(), args.name.len) };
    let deleter = args.type_info.as_ref().and_then(|info| info.deleter);
    let id = &mut (*args.type_id).type_id;
    *id = register_type(&String::from_utf8_lossy(name), *id, deleter)?;
    Ok(())
}

unsafe fn user_data(args: &mut XLA_FFI_InvokeContext_Get_Args) -> Result<()> {
    let id = (*args.type_id).type_id;
    let address = run(args.ctx)?.user_data.and_then(|data| data.get(id));
    let address =
        address.ok_or_else(|| error!(XLA_FFI_Error_Code_NOT_FOUND, "the run has no user data of type {id}"))?;
    args.data = address as *mut c_void;
    Ok(())
}

unsafe fn logical_device(args: &mut XLA_FFI_LogicalDeviceInfo_Get_Args) -> Result<()> {
    let &Run { index, replicas, partitions, .. } = run(args.ctx)?;
    args.replica_id = (index / partitions) as i32;
    args.partition_id = (index % partitions) as i32;
    args.replica_count = replicas as i32;
    args.partition_count = partitions as i32;
    Ok(())
}
