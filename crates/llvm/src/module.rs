//! LLVM's contexts and modules behind safe types: parse, link, optimise, emit.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};
use std::{mem, ptr, slice};

use llvm_sys::analysis::{LLVMVerifierFailureAction, LLVMVerifyModule};
use llvm_sys::core::*;
use llvm_sys::error::{LLVMDisposeErrorMessage, LLVMGetErrorMessage};
use llvm_sys::prelude::*;
use llvm_sys::target_machine::{LLVMCodeGenFileType, LLVMTargetMachineEmitToMemoryBuffer};
use llvm_sys::transforms::pass_builder::*;
use llvm_sys::{LLVMDiagnosticSeverity, LLVMLinkage, LLVMVisibility, bit_reader, ir_reader, linker};

use crate::Error;
use crate::machine::Machine;

/// Kernels arrive fused, tiled and unrolled, so little is left to do: inline the math library once its switches are
/// folded, turn variables into registers, and clean up. The code generator has its own passes over the IR.
const PASSES: &CStr = c"always-inline,globaldce,\
    function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),adce)";

const LIBRARY_PASSES: &CStr = c"sroa,instsimplify,simplifycfg";

pub(crate) struct Context {
    raw: LLVMContextRef,
    /// Errors that LLVM has reported. Without a handler it would print them and exit.
    errors: Box<RefCell<Vec<String>>>,
}

pub(crate) struct Module<'c> {
    pub raw: LLVMModuleRef,
    pub context: &'c Context,
}

/// Copies and frees a string that LLVM allocated.
///
/// # Safety
/// `message` is null, or a message of LLVM's that is not used again.
pub(crate) unsafe fn take_message(message: *mut c_char) -> String {
    if message.is_null() {
        return String::new();
    }
    // SAFETY: as the caller promises.
    unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().trim_end().to_owned();
        LLVMDisposeMessage(message);
        text
    }
}

/// The members of one of LLVM's lists.
///
/// # Safety
/// `first` is null or alive, and no member is removed while the iterator is in use.
pub(crate) unsafe fn chain<T>(
    first: *mut T,
    next: unsafe extern "C" fn(*mut T) -> *mut T,
) -> impl Iterator<Item = *mut T> {
    let present = |member: *mut T| (!member.is_null()).then_some(member);
    // SAFETY: as the caller promises.
    std::iter::successors(present(first), move |&member| present(unsafe { next(member) }))
}

extern "C" fn on_diagnostic(info: LLVMDiagnosticInfoRef, errors: *mut c_void) {
    // SAFETY: `errors` is the list of the context that reports, which outlives it.
    unsafe {
        if LLVMGetDiagInfoSeverity(info) == LLVMDiagnosticSeverity::LLVMDSError {
            (*errors.cast::<RefCell<Vec<String>>>()).borrow_mut().push(take_message(LLVMGetDiagInfoDescription(info)));
        }
    }
}

impl Context {
    pub fn new() -> Self {
        let errors = Box::<RefCell<Vec<String>>>::default();
        // SAFETY: the box keeps its address, and is dropped after the context.
        unsafe {
            let raw = LLVMContextCreate();
            LLVMContextSetDiagnosticHandler(raw, Some(on_diagnostic), ptr::from_ref(&*errors).cast_mut().cast());
            Self { raw, errors }
        }
    }

    /// Fails if the last call did, or if it reported an error.
    fn check(&self, failed: bool, message: String) -> Result<(), String> {
        let mut errors = self.errors.take();
        errors.dedup();
        if !failed && errors.is_empty() {
            return Ok(());
        }
        errors.extend((!message.is_empty()).then_some(message));
        Err(errors.join("; "))
    }

    pub fn empty_module(&self, machine: &Machine) -> Result<Module<'_>, Error> {
        let version = machine.processor.code_object_version();
        let flags =
            format!("!llvm.module.flags = !{{!0}}\n!0 = !{{i32 1, !\"amdhsa_code_object_version\", i32 {version}}}");
        self.parse(&flags, machine)
    }

    /// Parses and verifies a module's text, for the machine's target.
    pub fn parse(&self, text: &str, machine: &Machine) -> Result<Module<'_>, Error> {
        let triple = machine.processor.triple().to_string_lossy();
        // On the first line, so that the line numbers in messages are those of `text`.
        let text = format!("target datalayout = \"{}\" target triple = \"{triple}\" {text}\0", machine.data_layout);
        let mut raw = ptr::null_mut();
        let mut message = ptr::null_mut();
        // SAFETY: `text` ends in the NUL that the parser wants, and outlives the buffer.
        unsafe {
            let buffer =
                LLVMCreateMemoryBufferWithMemoryRange(text.as_ptr().cast(), text.len() - 1, c"kernels".as_ptr(), 1);
            let failed = ir_reader::LLVMParseIRInContext2(self.raw, buffer, &mut raw, &mut message) != 0;
            LLVMDisposeMemoryBuffer(buffer);
            self.check(failed, take_message(message)).map_err(Error::InvalidIr)?;
            let module = Module { raw, context: self };
            let failed = LLVMVerifyModule(raw, LLVMVerifierFailureAction::LLVMReturnStatusAction, &mut message) != 0;
            self.check(failed, take_message(message)).map_err(Error::InvalidIr)?;
            Ok(module)
        }
    }

    /// A module whose functions are read, and linked, only when something calls them.
    pub fn load_library(&self, bitcode: &'static [u8]) -> Result<Module<'_>, Error> {
        let mut raw = ptr::null_mut();
        // SAFETY: the bitcode lives for ever, and the module takes the buffer.
        let failed = unsafe {
            let buffer = LLVMCreateMemoryBufferWithMemoryRange(bitcode.as_ptr().cast(), bitcode.len(), c"".as_ptr(), 0);
            bit_reader::LLVMGetBitcodeModuleInContext2(self.raw, buffer, &mut raw) != 0
        };
        self.check(failed, String::new()).map_err(Error::InvalidIr)?;
        let library = Module { raw, context: self };
        for function in library.functions() {
            // SAFETY: the function is alive.
            unsafe {
                if LLVMIsDeclaration(function) == 0 && LLVMGetLinkage(function) == LLVMLinkage::LLVMExternalLinkage {
                    LLVMSetLinkage(function, LLVMLinkage::LLVMLinkOnceODRLinkage);
                }
            }
        }
        Ok(library)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every module borrows the context, so none is left.
        unsafe { LLVMContextDispose(self.raw) }
    }
}

impl Module<'_> {
    /// Moves `other` into this module. Of its `linkonce` definitions, only those that are used come along.
    pub fn link(&mut self, other: Module<'_>) -> Result<(), Error> {
        // SAFETY: LLVM destroys the second module, which is therefore not dropped here.
        let failed = unsafe { linker::LLVMLinkModules2(self.raw, mem::ManuallyDrop::new(other).raw) != 0 };
        self.context.check(failed, String::new()).map_err(Error::InvalidIr)
    }

    pub fn functions(&self) -> impl Iterator<Item = LLVMValueRef> {
        // SAFETY: the module is alive, and no caller removes a function meanwhile.
        unsafe { chain(LLVMGetFirstFunction(self.raw), LLVMGetNextFunction) }
    }

    /// Whether a function whose name starts with `prefix` is called and not defined.
    pub fn needs(&self, prefix: &str) -> bool {
        // SAFETY: the function is alive, and its name has the length that LLVM gives.
        self.functions().any(|function| unsafe {
            let mut length = 0;
            let name = LLVMGetValueName2(function, &mut length);
            LLVMIsDeclaration(function) != 0
                && !LLVMGetFirstUse(function).is_null()
                && slice::from_raw_parts(name.cast::<u8>(), length).starts_with(prefix.as_bytes())
        })
    }

    /// Makes each `linkonce` function, which is what a library brings, private, small and ready to be inlined.
    pub fn adopt_library_functions(&mut self, machine: &Machine) -> Result<(), Error> {
        let index = llvm_sys::LLVMAttributeFunctionIndex;
        // SAFETY: the functions and the context are alive, and each string comes with its length.
        unsafe {
            let kind = |name: &str| LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len());
            let always_inline = LLVMCreateEnumAttribute(self.context.raw, kind("alwaysinline"), 0);
            let from_library = |&f: &LLVMValueRef| LLVMGetLinkage(f) == LLVMLinkage::LLVMLinkOnceODRLinkage;
            for function in self.functions().filter(from_library) {
                LLVMSetVisibility(function, LLVMVisibility::LLVMDefaultVisibility);
                LLVMSetLinkage(function, LLVMLinkage::LLVMInternalLinkage);
                for key in ["target-cpu", "target-features"] {
                    LLVMRemoveStringAttributeAtIndex(function, index, key.as_ptr().cast(), key.len() as u32);
                }
                LLVMRemoveEnumAttributeAtIndex(function, index, kind("noinline"));
                LLVMAddAttributeAtIndex(function, index, always_inline);
                self.run(|options| LLVMRunPassesOnFunction(function, LIBRARY_PASSES.as_ptr(), machine.raw, options))?;
            }
            for global in chain(LLVMGetFirstGlobal(self.raw), LLVMGetNextGlobal).filter(from_library) {
                LLVMSetVisibility(global, LLVMVisibility::LLVMDefaultVisibility);
                LLVMSetLinkage(global, LLVMLinkage::LLVMInternalLinkage);
            }
        }
        Ok(())
    }

    pub fn optimize(&mut self, machine: &Machine) -> Result<(), Error> {
        self.run_passes(PASSES, machine)
    }

    pub fn run_passes(&mut self, passes: &CStr, machine: &Machine) -> Result<(), Error> {
        // SAFETY: the module and the machine are alive, and used by this thread alone.
        self.run(|options| unsafe { LLVMRunPasses(self.raw, passes.as_ptr(), machine.raw, options) })
    }

    fn run(
        &self,
        passes: impl FnOnce(LLVMPassBuilderOptionsRef) -> llvm_sys::error::LLVMErrorRef,
    ) -> Result<(), Error> {
        // SAFETY: the options outlive the run, and an error is read once and freed.
        unsafe {
            let options = LLVMCreatePassBuilderOptions();
            let error = passes(options);
            LLVMDisposePassBuilderOptions(options);
            let mut message = String::new();
            if !error.is_null() {
                let text = LLVMGetErrorMessage(error);
                message = CStr::from_ptr(text).to_string_lossy().into_owned();
                LLVMDisposeErrorMessage(text);
            }
            self.context.check(!error.is_null(), message).map_err(Error::CodeGeneration)
        }
    }

    /// A relocatable object, or PTX text.
    pub fn emit(self, machine: &Machine) -> Result<Vec<u8>, Error> {
        let kind = match machine.processor.is_ptx() {
            true => LLVMCodeGenFileType::LLVMAssemblyFile,
            false => LLVMCodeGenFileType::LLVMObjectFile,
        };
        let mut buffer = ptr::null_mut();
        let mut message = ptr::null_mut();
        // SAFETY: LLVM returns a buffer whether or not it fails, which is copied and then freed.
        unsafe {
            let failed =
                LLVMTargetMachineEmitToMemoryBuffer(machine.raw, self.raw, kind, &mut message, &mut buffer) != 0;
            let bytes = slice::from_raw_parts(LLVMGetBufferStart(buffer).cast(), LLVMGetBufferSize(buffer)).to_vec();
            LLVMDisposeMemoryBuffer(buffer);
            self.context.check(failed, take_message(message)).map_err(Error::CodeGeneration)?;
            Ok(bytes)
        }
    }
}

impl Drop for Module<'_> {
    fn drop(&mut self) {
        // SAFETY: the module is ours and is not used again.
        unsafe { LLVMDisposeModule(self.raw) }
    }
}
