//! `pjrt-rocm bench`.

use std::io::Write;

use anyhow::{Context, Result};
use executable::Source;
use runtime::{Device, Runtime};
use serde::Serialize;

use crate::{Surroundings, run, write_json};

const USUAL_SIZE: u64 = 4096;
const SIMULATED_SIZE: u64 = 64;
const FEW_ROWS: u64 = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// The device's number, as `doctor` shows it [default: all]
    #[arg(long, value_name = "N")]
    device: Option<u32>,
    /// The side of the matrices, and the length of attention's sequence [default: 4096, or 64 on the simulator]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(16..=32768))]
    size: Option<u64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    version: &'static str,
    simulated: bool,
    size: u64,
    devices: Vec<DeviceReport>,
}

#[derive(Serialize)]
struct DeviceReport {
    index: u32,
    name: String,
    target: String,
    compute_units: u32,
    clock_mhz: u32,
    measurements: Vec<Measurement>,
}

#[derive(Serialize)]
struct Measurement {
    name: String,
    microseconds: f64,
    estimated_microseconds: f64,
    rate: f64,
    unit: &'static str,
    /// The configuration of each fusion.
    kernels: Vec<String>,
}

struct Benchmark {
    name: String,
    text: String,
    /// What one run does, in the unit's quantity.
    work: f64,
    unit: &'static str,
}

fn benchmarks(size: u64) -> Vec<Benchmark> {
    let area = (size * size) as f64;
    let of = |name: &str, text: &str, work, unit| Benchmark {
        name: name.into(),
        text: text.replace("SIZE", &size.to_string()),
        work,
        unit,
    };
    let gemm =
        |rows: u64, element| include_str!("gemm.mlir").replace("ROWS", &rows.to_string()).replace("ELEMENT", element);
    let mut all = vec![
        of("launch", include_str!("launch.mlir"), 1e-3, "thousand/s"),
        of("bandwidth", include_str!("stream.mlir"), 64e-9 * area, "GB/s"),
    ];
    for element in ["f64", "f32", "f16", "bf16"] {
        all.push(of(&format!("gemm {element}"), &gemm(size, element), 2e-12 * area * size as f64, "TFLOP/s"));
    }
    all.push(of(&format!("gemm bf16, {FEW_ROWS} rows"), &gemm(FEW_ROWS, "bf16"), 2e-9 * area, "GB/s"));
    all.push(of("attention bf16", include_str!("attention.mlir"), 4e-12 * 16.0 * 128.0 * area, "TFLOP/s"));
    all
}

pub fn main(arguments: &Arguments, surroundings: &Surroundings, out: &mut dyn Write) -> Result<()> {
    let runtime = Runtime::new(&surroundings.runtime_options())?;
    let devices = match arguments.device {
        Some(number) => std::slice::from_ref(run::numbered(&runtime, number)?),
        None => runtime.devices(),
    };
    let simulated = runtime.library().is_simulator();
    let size = arguments.size.unwrap_or(if simulated { SIMULATED_SIZE } else { USUAL_SIZE });
    let devices = devices.iter().map(|device| measure_device(&runtime, device, size)).collect::<Result<_>>()?;
    let report = Report { version: env!("CARGO_PKG_VERSION"), simulated, size, devices };
    if arguments.json { write_json(out, &report) } else { write_text(out, &report) }
}

fn measure_device(runtime: &Runtime, device: &Device, size: u64) -> Result<DeviceReport> {
    let measure = |benchmark: &Benchmark| {
        measure(runtime, device, benchmark).with_context(|| format!("{} of size {size} on {device}", benchmark.name))
    };
    Ok(DeviceReport {
        index: device.id(),
        name: device.properties().name.clone(),
        target: device.target().to_string(),
        compute_units: device.compute_units(),
        clock_mhz: device.properties().clock_khz / 1000,
        measurements: benchmarks(size).iter().map(measure).collect::<Result<_>>()?,
    })
}

fn measure(runtime: &Runtime, device: &Device, benchmark: &Benchmark) -> Result<Measurement> {
    let source = Source { format: "mlir".into(), code: benchmark.text.as_bytes().into() };
    let target = device.compile_target();
    let (kernels, nanoseconds): (_, Vec<f64>) = pipeline::estimates(&source, &target)?.into_iter().unzip();
    let seconds = runtime::time(runtime, device, vec![pipeline::compile(source, &[target], &[])?])?[0].as_secs_f64();
    Ok(Measurement {
        name: benchmark.name.clone(),
        microseconds: seconds * 1e6,
        estimated_microseconds: nanoseconds.iter().sum::<f64>() / 1e3,
        rate: benchmark.work / seconds,
        unit: benchmark.unit,
        kernels,
    })
}

fn write_text(out: &mut dyn Write, report: &Report) -> Result<()> {
    writeln!(out, "pjrt-rocm {}, size {}", report.version, report.size)?;
    if report.simulated {
        writeln!(out, "These devices are simulated, so their times say nothing of any GPU.")?;
    }
    for DeviceReport { index, name, target, compute_units, clock_mhz, measurements } in &report.devices {
        writeln!(out, "\nDevice {index}: {name}, {target}, {compute_units} compute units at {clock_mhz} MHz")?;
        writeln!(out, "  {:<20}{:>14}{:>14}{:>12}", "", "measured us", "estimated us", "rate")?;
        for Measurement { name, microseconds, estimated_microseconds, rate, unit, .. } in measurements {
            writeln!(out, "  {name:<20}{microseconds:>14.1}{estimated_microseconds:>14.1}{rate:>12.1} {unit}")?;
        }
    }
    Ok(())
}
