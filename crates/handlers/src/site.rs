//! One custom call of a loaded program, and how its function is called.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;

use executable::{Call, CallConfig};

use crate::api::{Context, TABLE};
use crate::attributes::Encoded;
use crate::bindings::*;
use crate::objects::State;
use crate::registry::{self, Callback, Function};
use crate::{Error, Result, RunState, UserData, error, future};

/// The functions for state took other arguments in earlier versions.
const FIRST_MINOR_VERSION_WITH_STATE: i32 = 3;

type MakeError = unsafe extern "C" fn(*const c_char) -> *mut XLA_FFI_Error;

unsafe extern "C" {
    fn pjrt_rocm_call_typed(make_error: MakeError, handler: usize, frame: *mut XLA_FFI_CallFrame)
    -> *mut XLA_FFI_Error;
    fn pjrt_rocm_call_legacy(
        make_error: MakeError,
        function: usize,
        stream: usize,
        buffers: *mut usize,
        config: *const u8,
        length: usize,
    ) -> *mut XLA_FFI_Error;
}

unsafe extern "C" fn error_of_exception(what: *const c_char) -> *mut XLA_FFI_Error {
    error!(XLA_FFI_Error_Code_UNKNOWN, "it threw an exception: {}", Error::from_c(0, what)).into_raw()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Instantiate = XLA_FFI_ExecutionStage_INSTANTIATE as isize,
    Prepare = XLA_FFI_ExecutionStage_PREPARE as isize,
    Initialize = XLA_FFI_ExecutionStage_INITIALIZE as isize,
    Execute = XLA_FFI_ExecutionStage_EXECUTE as isize,
}

/// Device memory for a handler. What it frees may still be in use by the work that it has enqueued.
pub trait Scratch: Sync {
    fn allocate(&self, size: u64, alignment: u64) -> Result<usize>;
    fn free(&self, address: usize) -> Result<()>;
}

/// One device's share of a run, as a handler sees it.
pub struct Run<'a> {
    /// The `hipStream_t`.
    pub stream: usize,
    pub ordinal: u32,
    /// The same on all devices of the run, in this process.
    pub id: i64,
    /// `replica * partitions + partition`.
    pub index: u32,
    pub replicas: u32,
    pub partitions: u32,
    pub scratch: &'a dyn Scratch,
    pub user_data: Option<&'a UserData>,
}

pub struct Site {
    call: Call,
    function: Function,
    /// Empty for a function that takes a string.
    attributes: Encoded,
    /// Ends in a zero.
    string: Vec<u8>,
    instance: State,
}

impl Site {
    /// Finds the function, and instantiates it.
    pub fn new(call: &Call) -> Result<Self> {
        let function = registry::find(&call.callee.target)?;
        let (attributes, string) = match &call.callee.config {
            CallConfig::Typed(attributes) => (Encoded::new(attributes), Vec::new()),
            CallConfig::Legacy(string) => (Encoded::new(&Default::default()), [string, &[0][..]].concat()),
        };
        let site = Self { call: call.clone(), function, attributes, string, instance: State::default() };
        site.instantiate().map_err(|why| site.blame(&why))?;
        Ok(site)
    }

    fn instantiate(&self) -> Result<()> {
        let mismatch = |how| Err(error!(XLA_FFI_Error_Code_INVALID_ARGUMENT, "{how}"));
        match (self.function, &self.call.callee.config) {
            (Function::Typed(handlers), CallConfig::Typed(_)) => {
                check_version(handlers)?;
                self.call_typed(handlers, Stage::Instantiate, None, &vec![0; self.call.buffers().count()])
            }
            (Function::Typed(_), _) => mismatch("its handler is typed, so it needs `custom_call_api_version=4`"),
            (_, CallConfig::Typed(_)) => {
                mismatch("its function is a legacy one, so it needs `custom_call_api_version=1`")
            }
            _ => Ok(()),
        }
    }

    pub fn has(&self, stage: Stage) -> bool {
        stage == Stage::Execute || matches!(self.function, Function::Typed(handlers) if handlers[stage as usize] != 0)
    }

    /// Whether it has to run on the thread that has started the run.
    pub fn calls_frontend(&self) -> bool {
        matches!(self.function, Function::Frontend(_))
    }

    /// Calls a stage that it [has](Self::has), with the address of each buffer, and waits until that has finished.
    pub fn invoke(&self, stage: Stage, run: &Run, state: &RunState, buffers: &mut [usize]) -> Result<()> {
        let string = self.string.as_ptr();
        let length = self.string.len().saturating_sub(1);
        let outcome = match self.function {
            Function::Typed(handlers) => self.call_typed(handlers, stage, Some((run, state)), buffers),
            // SAFETY: the function was registered as one of this kind.
            Function::Legacy(function) => unsafe {
                Error::take(pjrt_rocm_call_legacy(
                    error_of_exception,
                    function,
                    run.stream,
                    buffers.as_mut_ptr(),
                    string,
                    length,
                ))
            },
            // SAFETY: likewise, and `note_failure` is given what it expects.
            Function::Frontend(function) => unsafe {
                let callback: Callback = std::mem::transmute(function);
                let mut outcome: Result<()> = Ok(());
                let place = (&raw mut outcome).cast();
                callback(run.stream, run.ordinal as i32, buffers.as_ptr(), string, length, note_failure, place);
                outcome
            },
        };
        outcome.map_err(|why| self.blame(&why))
    }

    fn blame(&self, why: &Error) -> Error {
        Error::new(why.code, &format!("the custom call `{}` failed: {why}", self.call.callee.target.escape_debug()))
    }

    fn call_typed(
        &self,
        handlers: [usize; 4],
        stage: Stage,
        run: Option<(&Run, &RunState)>,
        addresses: &[usize],
    ) -> Result<()> {
        if !self.has(stage) {
            return Ok(());
        }
        let buffers = self.call.buffers().zip(addresses).map(|(ty, &address)| XLA_FFI_Buffer {
            struct_size: XLA_FFI_Buffer_STRUCT_SIZE as usize,
            extension_start: null_mut(),
            dtype: ty.dtype.xla_number(),
            data: address as *mut c_void,
            rank: ty.rank() as i64,
            dims: ty.shape.as_ptr().cast_mut().cast(),
        });
        let mut buffers = Vec::from_iter(buffers);
        let mut pointers = Vec::from_iter(buffers.iter_mut().map(|buffer| std::ptr::from_mut(buffer).cast()));
        let (operands, results) = pointers.split_at_mut(self.call.operands.len());
        let mut operand_kinds = vec![XLA_FFI_ArgType_BUFFER; operands.len()];
        let mut result_kinds = vec![XLA_FFI_RetType_BUFFER; results.len()];
        let mut context = Context { instance: &self.instance, run };
        let mut frame = empty_frame(stage);
        frame.ctx = (&raw mut context).cast();
        frame.args.size = operands.len() as i64;
        frame.args.types = operand_kinds.as_mut_ptr();
        frame.args.args = operands.as_mut_ptr();
        frame.rets.size = results.len() as i64;
        frame.rets.types = result_kinds.as_mut_ptr();
        frame.rets.rets = results.as_mut_ptr();
        frame.attrs = self.attributes.root;
        // SAFETY: the handler was registered as one, and all that the frame points to lives until it has finished.
        unsafe {
            Error::take(pjrt_rocm_call_typed(error_of_exception, handlers[stage as usize], &raw mut frame))?;
            if frame.future.is_null() { Ok(()) } else { future::wait(frame.future) }
        }
    }
}

unsafe extern "C" fn note_failure(outcome: *mut c_void, message: *const c_char) {
    *outcome.cast::<Result<()>>() = Err(Error::from_c(XLA_FFI_Error_Code_INTERNAL, message));
}

fn empty_frame(stage: Stage) -> XLA_FFI_CallFrame {
    XLA_FFI_CallFrame {
        struct_size: XLA_FFI_CallFrame_STRUCT_SIZE as usize,
        api: (&raw const TABLE).cast(),
        stage: stage as XLA_FFI_ExecutionStage,
        args: XLA_FFI_Args { struct_size: XLA_FFI_Args_STRUCT_SIZE as usize, ..Default::default() },
        rets: XLA_FFI_Rets { struct_size: XLA_FFI_Rets_STRUCT_SIZE as usize, ..Default::default() },
        attrs: XLA_FFI_Attrs { struct_size: XLA_FFI_Attrs_STRUCT_SIZE as usize, ..Default::default() },
        ..Default::default()
    }
}

/// Asks a handler which version of the interface it was built for.
fn check_version([instantiate, .., execute]: [usize; 4]) -> Result<()> {
    let mut metadata = XLA_FFI_Metadata { struct_size: XLA_FFI_Metadata_STRUCT_SIZE as usize, ..Default::default() };
    let mut query = XLA_FFI_Metadata_Extension {
        extension_base: XLA_FFI_InternalExtension {
            struct_size: XLA_FFI_Metadata_Extension_STRUCT_SIZE as usize,
            type_: XLA_FFI_Extension_Metadata,
            next: null_mut(),
        },
        metadata: &raw mut metadata,
    };
    let mut frame = XLA_FFI_CallFrame { extension_start: (&raw mut query).cast(), ..empty_frame(Stage::Execute) };
    // SAFETY: the handler was registered as one, and only fills in the metadata.
    unsafe { Error::take(pjrt_rocm_call_typed(error_of_exception, execute, &raw mut frame)) }?;
    let XLA_FFI_Api_Version { major_version: major, minor_version: minor, .. } = metadata.api_version;
    let oldest = if instantiate == 0 { 1 } else { FIRST_MINOR_VERSION_WITH_STATE };
    if major != XLA_FFI_API_MAJOR as i32 || minor < oldest {
        return Err(error!(
            XLA_FFI_Error_Code_FAILED_PRECONDITION,
            "its handler was built for version {major}.{minor} of XLA's FFI; build it with the headers of your jaxlib"
        ));
    }
    if minor > XLA_FFI_API_MINOR as i32 {
        tracing::warn!("a handler was built for version {major}.{minor} of XLA's FFI, which is newer than pjrt-rocm");
    }
    Ok(())
}
