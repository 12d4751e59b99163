//! LLVM's target machines. One takes milliseconds to set up, so they are kept for the next compile.

use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::Once;

use llvm_sys::target::{self, LLVMCopyStringRepOfTargetData, LLVMDisposeTargetData};
use llvm_sys::target_machine::*;
use parking_lot::Mutex;

use crate::Error;
use crate::module::take_message;

/// A target ID in LLVM's terms.
#[derive(Clone, PartialEq)]
pub(crate) struct Processor {
    name: String,
    features: String,
    /// As `__oclc_ISA_version` wants it; `None` for PTX.
    pub isa_version: Option<u32>,
}

impl Processor {
    pub fn parse(target_id: &str) -> Result<Self, Error> {
        let unknown = || Error::UnknownTarget(target_id.to_owned());
        if cfg!(feature = "nvptx") && target_id == "sm_90" {
            // Only with the suffix may a kernel declare more than 48 KiB of shared memory.
            return Ok(Self { name: "sm_90a".into(), features: "+ptx87".into(), isa_version: None });
        }
        let mut parts = target_id.split(':');
        let name = parts.next().unwrap_or_default().to_owned();
        let isa_version = Some(disassembler::isa_version(&name).map_err(|_| unknown())?);
        let feature = |part| match part {
            "xnack+" => Ok("+xnack"),
            "xnack-" => Ok("-xnack"),
            "sramecc+" => Ok("+sramecc"),
            "sramecc-" => Ok("-sramecc"),
            _ => Err(unknown()),
        };
        let mut features = parts.map(feature).collect::<Result<Vec<_>, _>>()?;
        // LLVM 22 forms `v_dot4` from a sum of products of bytes even where one of them is masked, and gets it wrong.
        features.push("-dot7-insts");
        Ok(Self { name, features: features.join(","), isa_version })
    }

    pub fn is_ptx(&self) -> bool {
        self.isa_version.is_none()
    }

    pub fn triple(&self) -> &'static CStr {
        if self.is_ptx() { c"nvptx64-nvidia-cuda" } else { disassembler::TRIPLE }
    }

    /// Version 6 needs ROCm 6.3, so only generic targets, which cannot do without, get it.
    pub fn code_object_version(&self) -> u32 {
        if self.name.ends_with("-generic") { 600 } else { 500 }
    }
}

pub(crate) struct Machine {
    pub raw: LLVMTargetMachineRef,
    pub processor: Processor,
    pub data_layout: String,
}

// SAFETY: a target machine is tied to no thread, and only its one owner uses it.
unsafe impl Send for Machine {}

static IDLE: Mutex<Vec<Machine>> = Mutex::new(Vec::new());

impl Machine {
    /// An idle machine for the processor, or a new one.
    pub fn take(processor: &Processor) -> Result<Self, Error> {
        let mut idle = IDLE.lock();
        match idle.iter().position(|machine| machine.processor == *processor) {
            Some(index) => Ok(idle.swap_remove(index)),
            None => {
                drop(idle);
                Self::new(processor).ok_or_else(|| Error::UnknownTarget(processor.name.clone()))
            }
        }
    }

    pub fn put_back(self) {
        IDLE.lock().push(self);
    }

    fn new(processor: &Processor) -> Option<Self> {
        initialize();
        let name = CString::new(&*processor.name).ok()?;
        let features = CString::new(&*processor.features).ok()?;
        let mut target = ptr::null_mut();
        let mut message = ptr::null_mut();
        // SAFETY: the strings end in NUL, and each thing that LLVM returns is checked, then owned or freed.
        unsafe {
            if LLVMGetTargetFromTriple(processor.triple().as_ptr(), &mut target, &mut message) != 0 {
                take_message(message);
                return None;
            }
            let raw = LLVMCreateTargetMachine(
                target,
                processor.triple().as_ptr(),
                name.as_ptr(),
                features.as_ptr(),
                LLVMCodeGenOptLevel::LLVMCodeGenLevelDefault,
                LLVMRelocMode::LLVMRelocPIC,
                LLVMCodeModel::LLVMCodeModelDefault,
            );
            if raw.is_null() {
                return None;
            }
            let layout = LLVMCreateTargetDataLayout(raw);
            let data_layout = take_message(LLVMCopyStringRepOfTargetData(layout));
            LLVMDisposeTargetData(layout);
            Some(Self { raw, processor: processor.clone(), data_layout })
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // SAFETY: the machine is ours and is not used again.
        unsafe { LLVMDisposeTargetMachine(self.raw) }
    }
}

fn initialize() {
    static ONCE: Once = Once::new();
    disassembler::initialize();
    // SAFETY: the registry is written by one thread, before any use.
    ONCE.call_once(|| unsafe {
        llvm_sys::error_handling::LLVMInstallFatalErrorHandler(Some(crate::workers::on_fatal_error));
        target::LLVMInitializeAMDGPUTarget();
        target::LLVMInitializeAMDGPUAsmPrinter();
        target::LLVMInitializeAMDGPUAsmParser();
        #[cfg(feature = "nvptx")]
        {
            target::LLVMInitializeNVPTXTargetInfo();
            target::LLVMInitializeNVPTXTarget();
            target::LLVMInitializeNVPTXTargetMC();
            target::LLVMInitializeNVPTXAsmPrinter();
        }
    });
}
