//! `pjrt-rocm inspect`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use executable::Variant;
use serde::Serialize;

use crate::files;

#[derive(clap::Args)]
pub struct Arguments {
    /// An executable from `pjrt-rocm compile`, or one serialized through PJRT
    file: PathBuf,
    /// Leave the assembly out
    #[arg(long)]
    no_assembly: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    name: String,
    replicas: u32,
    partitions: u32,
    parameters: Vec<String>,
    results: Vec<String>,
    has_source: bool,
    targets: Vec<TargetReport>,
}

#[derive(Serialize)]
struct TargetReport {
    target: String,
    code_bytes: usize,
    constant_bytes: usize,
    temporary_bytes: u64,
    kernels: Vec<KernelReport>,
    schedule: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    assembly: Option<String>,
}

#[derive(Serialize)]
struct KernelReport {
    name: String,
    workgroup_size: u32,
    wave_size: u32,
    vgprs: u32,
    sgprs: u32,
    spilled_vgprs: u32,
    lds_bytes: u32,
    scratch_bytes: u32,
}

pub fn main(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    files::ensure_distinct(Path::new(files::STANDARD), &[&arguments.file])?;
    let compiled = files::read_executable(&arguments.file)?;
    let signature = compiled.signature;
    let variants = compiled.variants.iter();
    let report = Report {
        name: signature.name,
        replicas: signature.replicas,
        partitions: signature.partitions,
        parameters: signature.parameters.iter().map(|parameter| parameter.array.ty.to_string()).collect(),
        results: signature.results.iter().map(|result| result.array.ty.to_string()).collect(),
        has_source: compiled.source.is_some(),
        targets: variants.map(|variant| describe(variant, !arguments.no_assembly)).collect::<Result<_>>()?,
    };
    if arguments.json { crate::write_json(out, &report) } else { print(&report, out) }
}

fn describe(variant: &Variant, with_assembly: bool) -> Result<TargetReport> {
    let code = Some(&variant.code_object[..]).filter(|code| !code.is_empty());
    let kernels = code.map(llvm::kernels).transpose()?.into_iter().flatten().map(|kernel| KernelReport {
        name: kernel.name,
        workgroup_size: kernel.workgroup_size,
        wave_size: kernel.wave_size,
        vgprs: kernel.vector_registers,
        sgprs: kernel.scalar_registers,
        spilled_vgprs: kernel.spilled_vector_registers,
        lds_bytes: kernel.lds_bytes,
        scratch_bytes: kernel.scratch_bytes,
    });
    Ok(TargetReport {
        target: variant.target.clone(),
        code_bytes: variant.code_object.len(),
        constant_bytes: variant.schedule.constants.len(),
        temporary_bytes: variant.schedule.temporary_bytes,
        kernels: kernels.collect(),
        schedule: variant.schedule.to_string(),
        assembly: code.filter(|_| with_assembly).map(llvm::assembly).transpose()?,
    })
}

fn print(report: &Report, out: &mut dyn Write) -> Result<()> {
    let Report { name, replicas, partitions, parameters, results, .. } = report;
    writeln!(out, "{}({}) -> ({})", name.escape_debug(), parameters.join(", "), results.join(", "))?;
    let source = if report.has_source { "embedded" } else { "not embedded" };
    writeln!(out, "replicas: {replicas}, partitions: {partitions}, source: {source}")?;
    for TargetReport { target, code_bytes, constant_bytes, temporary_bytes, kernels, schedule, .. } in &report.targets {
        writeln!(
            out,
            "\n{target}: {code_bytes} bytes of code, {constant_bytes} of constants, {temporary_bytes} of temporaries"
        )?;
        writeln!(out, "  threads  wave  VGPRs  SGPRs  spills     LDS  scratch  kernel")?;
        for kernel in kernels {
            let KernelReport { name, workgroup_size, wave_size, vgprs, sgprs, spilled_vgprs, lds_bytes, scratch_bytes } =
                kernel;
            write!(out, "  {workgroup_size:7}  {wave_size:4}  {vgprs:5}  {sgprs:5}  {spilled_vgprs:6}")?;
            writeln!(out, "  {lds_bytes:6}  {scratch_bytes:7}  {}", name.escape_debug())?;
        }
        write!(out, "\n{schedule}")?;
    }
    for TargetReport { target, assembly, .. } in &report.targets {
        if let Some(assembly) = assembly {
            write!(out, "\n; Assembly for {target}\n\n{assembly}")?;
        }
    }
    Ok(())
}
