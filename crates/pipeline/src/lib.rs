//! A program's bytes into an executable: import, compile for each target, and generate code.
//!
//! The code generator's threads do not survive a fork, so a forked child must not call in here.
#![forbid(unsafe_code)]

mod autotune;
mod cost;
mod dump;
mod error;
mod request;
mod stages;
mod table;
mod targets;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use executable::{Executable, MemoryLimit, Source, Tiling, Variant};
use target::DeviceTarget;

pub use autotune::autotune;
pub use cost::Cost;
use dump::Dump;
pub use dump::is_text_output;
pub use error::{Error, Result};
pub use request::{Request, autotunes_by_environment, deterministic_by_environment, is_on};
use stages::{build, generate, lower, prepare, read};
pub use table::fingerprint as tuning_fingerprint;
use targets::describe;
pub use targets::{differ, distinct, parse_targets};

/// The readers and passes recurse, and a caller's thread may have little stack. Only what is touched is committed.
const STACK_BYTES: usize = 512 << 20;

/// Compiles one variant for each distinct target. `options` is a serialized `CompileOptionsProto`, or empty.
pub fn compile(source: Source, targets: &[DeviceTarget], options: &[u8]) -> Result<Executable> {
    compile_within(source, targets, options, None)
}

/// The same, for devices with this much memory. A program that cannot be made to fit is compiled as if there were no limit.
pub fn compile_within(
    source: Source,
    targets: &[DeviceTarget],
    options: &[u8],
    memory: Option<MemoryLimit>,
) -> Result<Executable> {
    let request = Request::decode(options)?;
    let settings = compiler::Options { memory, ..request.compiler_options(request.size() > 1 && differ(targets))? };
    let (signature, variants) = on_big_stack(|| build(&source, targets, &settings))?;
    Ok(Executable { signature, variants, source: Some(source), options: options.to_vec() })
}

/// Writes into `folder` all that a dump holds up to the LLVM IR, and generates no code.
pub fn write_text(source: &Source, targets: &[DeviceTarget], folder: &Path) -> Result<()> {
    let options = Request::decode(&[])?.compiler_options(false)?;
    on_big_stack(|| {
        let mut dump = Dump::into_folder(folder)?;
        let program = prepare(source, &options, &mut dump)?;
        for device in distinct(targets) {
            lower(&program, device, &dump)?;
        }
        Ok(())
    })
}

/// The executable that devices of these targets can run together. A cache may offer a mixed mesh a program that was
/// compiled for like devices, and does not keep them in step: that one is compiled again.
pub fn for_mesh(executable: Arc<Executable>, targets: &[DeviceTarget]) -> Result<Arc<Executable>> {
    if executable.signature.devices() > 1 && differ(targets) && !is_for_mixed_mesh(&executable) {
        return Ok(compile(original(&executable)?.0.clone(), targets, &executable.options)?.into());
    }
    Ok(executable)
}

/// Compiles an executable's source for one more target, or for less memory. `None` if it cannot stay within that.
pub fn compile_variant(
    executable: &Executable,
    target: &DeviceTarget,
    memory: Option<MemoryLimit>,
) -> Result<Option<Variant>> {
    let (source, options) = original(executable)?;
    let options = compiler::Options { memory, ..options };
    on_big_stack(|| {
        let mut dump = Dump::by_environment(source)?;
        let program = quietly(|| stages::prepare_like(source, &options, &mut dump, &executable.signature.results))?;
        let program = program.with_signature(&executable.signature).ok_or(Error::StaleSource)?;
        let start = Instant::now();
        let lowered = lower(&program, target, &dump)?;
        lowered.fits.then(|| generate(&program, target, lowered, start, &dump)).transpose()
    })
}

/// Estimates one device's work in a run of `variant`.
pub fn cost(executable: &Executable, variant: &Variant) -> Result<Cost> {
    reread(executable, |module, options| {
        Ok(Cost::of(compiler::Program::new(module, options)?.graph(), &variant.schedule.steps))
    })
}

/// The configuration of each fusion of a program for one device, and the nanoseconds that it is expected to take.
pub fn estimates(source: &Source, device: &DeviceTarget) -> Result<Vec<(String, f64)>> {
    let options = Request::decode(&[])?.compiler_options(false)?;
    on_big_stack(|| Ok(prepare(source, &options, &mut Dump::Off)?.plan(&describe(device)?)?.estimates()))
}

/// The program of one device as StableHLO text: partitioned and simplified, but not yet fused.
pub fn optimized_text(executable: &Executable) -> Result<String> {
    reread(executable, |module, &compiler::Options { replicas, partitions, mixed, .. }| {
        let module = transform::outline(module, &transform::Devices { replicas, partitions, mixed });
        Ok(export::stablehlo(&module.map_err(compiler::Error::from)?, replicas, partitions))
    })
}

/// How each `sdy.sharding_group` of a program would be tiled, with the group's number.
pub fn group_tilings(source: &Source, partitions: u32) -> Result<Vec<(i64, Tiling)>> {
    on_big_stack(|| Ok(transform::group_tilings(&read(source)?, partitions).map_err(compiler::Error::from)?))
}

/// Works out from an executable's source what it does not store. The compile has logged all that there is to say.
fn reread<T: Send>(
    executable: &Executable,
    work: impl FnOnce(ir::Module, &compiler::Options) -> Result<T> + Send,
) -> Result<T> {
    let (source, options) = original(executable)?;
    on_big_stack(|| quietly(|| work(read(source)?, &options)))
}

fn quietly<T>(work: impl FnOnce() -> T) -> T {
    tracing::dispatcher::with_default(&tracing::Dispatch::none(), work)
}

/// Runs `work` where it can recurse deeply and fold constants by IEEE's rules, and turns a panic into an error.
fn on_big_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("pjrt-rocm-compile".into()).stack_size(STACK_BYTES);
        let running = thread.spawn_scoped(scope, || float_env::with_default(work));
        let running =
            running.map_err(|error| Error::Unavailable(format!("cannot start a thread to compile on: {error}")))?;
        running.join().unwrap_or_else(|panic| Err(Error::from_panic(panic)))
    })
}

fn is_for_mixed_mesh(executable: &Executable) -> bool {
    executable.signature.devices() > 1 && executable.variants.len() > 1
}

/// What an executable was compiled from.
fn original(executable: &Executable) -> Result<(&Source, compiler::Options)> {
    let options = Request::decode(&executable.options)?.compiler_options(is_for_mixed_mesh(executable))?;
    Ok((executable.source.as_ref().ok_or(Error::NoSource)?, options))
}
