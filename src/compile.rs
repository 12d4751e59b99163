//! Joins the compiler to the runtime, of which neither knows the other.

use std::sync::Arc;

use executable::{Executable, MemoryLimit, Source};
use runtime::{Device, Program, Runtime};
use target::DeviceTarget;

use crate::error::Result;

/// Makes a call into `pipeline`, unless this is a forked child, which the code generator's threads did not survive.
pub fn unless_forked<T>(call: impl FnOnce() -> pipeline::Result<T>) -> Result<T> {
    hip::process::check().map_err(runtime::Error::from)?;
    Ok(call()?)
}

/// Loads an executable. A device that has no variant gets one, from the executable's source, when it first runs,
/// and so does one that has too little room for its own.
/// `targets` are those of the devices of all processes.
pub fn load(
    runtime: &Runtime,
    executable: Arc<Executable>,
    targets: &[DeviceTarget],
    devices: &[Device],
) -> Result<Arc<Program>> {
    let executable = unless_forked(|| pipeline::for_mesh(executable, targets))?;
    let compiler = |executable: &Executable, device: &Device, limit: Option<MemoryLimit>| {
        Ok(unless_forked(|| pipeline::compile_variant(executable, &device.compile_target(), limit))?)
    };
    Ok(Program::load(runtime, executable, devices, Some(Box::new(compiler)))?)
}

/// Tunes a program's kernels on one device of each of these targets.
pub fn autotune(
    runtime: &Runtime,
    source: &Source,
    targets: &[DeviceTarget],
    request: &pipeline::Request,
) -> Result<()> {
    let is_mixed = request.size() > 1 && pipeline::differ(targets);
    for target in pipeline::distinct(targets) {
        let Some(device) = runtime.devices().iter().find(|device| device.compile_target() == *target) else { continue };
        let time = |executables| runtime::time(runtime, device, executables).map_err(|why| why.to_string());
        unless_forked(|| pipeline::autotune(source, target, is_mixed, request, &time))?;
    }
    Ok(())
}
