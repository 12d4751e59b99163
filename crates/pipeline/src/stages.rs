//! The stages of a compile, each with what it dumps.

use std::time::Instant;

use executable::{Signature, Source, Variant};
use target::DeviceTarget;

use crate::dump::Dump;
use crate::targets::{describe, distinct};
use crate::{Result, request, table};

pub fn read(source: &Source) -> Result<ir::Module> {
    let module = import::import(&source.format, &source.code)?;
    Ok(if module.name.is_empty() { ir::Module { name: "main".into(), ..module } } else { module })
}

/// The stages that all targets share.
pub fn prepare(source: &Source, options: &compiler::Options, dump: &mut Dump) -> Result<compiler::Program> {
    prepare_like(source, options, dump, &[])
}

/// The same, with the layouts that an earlier compile gave the results, which this release might choose otherwise.
pub fn prepare_like(
    source: &Source,
    options: &compiler::Options,
    dump: &mut Dump,
    earlier: &[executable::Output],
) -> Result<compiler::Program> {
    let start = Instant::now();
    let mut module = read(source)?;
    for ((own, &result), other) in module.results.iter_mut().zip(&module.main.results).zip(earlier) {
        if module.main.ty(result).rank() == other.array.ty.rank() {
            own.layout = other.array.layout.as_deref().map(Into::into);
        }
    }
    dump.add_name(&module.name);
    dump.write("imported.ir", || module.to_string())?;
    let program = compiler::Program::new(module, options)?;
    dump.write("simplified.ir", || program.graph().to_string())?;
    tracing::debug!(name = program.signature().name, elapsed = ?start.elapsed(), "imported and simplified");
    Ok(program)
}

pub fn lower(program: &compiler::Program, device: &DeviceTarget, dump: &Dump) -> Result<compiler::Lowered> {
    let id = &device.id;
    let target = &describe(device)?;
    let plan = program.plan(target)?;
    dump.write(&format!("{id}.fusions"), || plan.to_string())?;
    let lowered = program.lower(&plan, target)?;
    if let Some(other) = (!lowered.fits).then(|| program.without_float_atomics()).flatten() {
        return lower(&other, device, dump);
    }
    dump.write(&format!("{id}.schedule"), || lowered.schedule.to_string())?;
    dump.write(&format!("{id}.kernels"), || lowered.kernel_text())?;
    dump.write(&format!("{id}.ll"), || lowered.kernels.join("\n"))?;
    if request::verifies_by_environment() {
        lowered.verify()?;
    }
    Ok(lowered)
}

pub fn build(
    source: &Source,
    targets: &[DeviceTarget],
    options: &compiler::Options,
) -> Result<(Signature, Vec<Variant>)> {
    let mut dump = Dump::by_environment(source)?;
    let program = prepare(source, options, &mut dump)?;
    let mut variants = Vec::new();
    for device in distinct(targets) {
        table::warn_if_foreign(&options.tuning, &compiler::gpu_key(&describe(device)?));
        let start = Instant::now();
        variants.push(generate(&program, device, lower(&program, device, &dump)?, start, &dump)?);
    }
    Ok((program.signature().clone(), variants))
}

/// Generates the code of a program whose lowering began at `start`.
pub fn generate(
    program: &compiler::Program,
    device: &DeviceTarget,
    lowered: compiler::Lowered,
    start: Instant,
    dump: &Dump,
) -> Result<Variant> {
    let compiler::Lowered { schedule, kernels, .. } = lowered;
    let name = &program.signature().name;
    let target = device.id.to_string();
    let lowering = start.elapsed();
    let mut code_object = Vec::new();
    if !kernels.is_empty() {
        code_object = llvm::build(&kernels, &target)?;
        dump.write(&format!("{target}.hsaco"), || &code_object)?;
        dump.write(&format!("{target}.s"), || llvm::assembly(&code_object).unwrap_or_else(|why| why.to_string()))?;
    }
    tracing::info!(name, target, kernels = kernels.len(), ?lowering, llvm = ?start.elapsed() - lowering, "compiled");
    Ok(Variant { target, code_object, schedule })
}
