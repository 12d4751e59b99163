//! `pjrt-rocm run`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use executable::Executable;
use ir::{Literal, Number};
use runtime::{Buffer, Device, HostArray, Program, RunOptions, Runtime, Share};

use crate::{Surroundings, files, npy};

const SHOWN_ELEMENTS: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// An executable for one device
    file: PathBuf,
    /// One array for each parameter, of its type and shape
    #[arg(value_name = "IN.npy")]
    inputs: Vec<PathBuf>,
    /// The device's number, as `doctor` shows it [default: the first that the executable has code for]
    #[arg(long, value_name = "N")]
    device: Option<u32>,
    /// Save the results, as arr_0, arr_1 and so on, in place of printing their first elements
    #[arg(short, long, value_name = "OUT.npz")]
    output: Option<PathBuf>,
}

pub fn main(arguments: &Arguments, surroundings: &Surroundings, out: &mut dyn Write) -> Result<()> {
    let mut read = vec![arguments.file.as_path()];
    read.extend(arguments.inputs.iter().map(PathBuf::as_path));
    files::ensure_distinct(arguments.output.as_deref().unwrap_or(Path::new(files::STANDARD)), &read)?;
    let compiled = files::read_executable(&arguments.file)?;
    let parameters = &compiled.signature.parameters;
    let devices = compiled.signature.devices();
    ensure!(devices == 1, "the program is for {devices} devices, and this command runs on one");
    let types = Vec::from_iter(parameters.iter().map(|parameter| parameter.array.ty.to_string()));
    let given = arguments.inputs.len();
    ensure!(
        given == types.len(),
        "the program takes {} arrays ({}), and was given {given}",
        types.len(),
        types.join(", ")
    );
    let inputs = arguments.inputs.iter().zip(parameters).map(|(path, parameter)| {
        npy::read(&files::read(path)?, &parameter.array.ty).with_context(|| path.display().to_string())
    });
    let inputs = inputs.collect::<Result<Vec<_>>>()?;

    let runtime = Runtime::new(&surroundings.runtime_options())?;
    let device = choose(&runtime, &compiled, arguments.device)?;
    let results = execute(&runtime, compiled, device, runtime.devices(), &inputs)?;
    match &arguments.output {
        Some(path) => files::write(path, &npy::archive(&results)?),
        None => results.iter().try_for_each(|result| Ok(writeln!(out, "{}", preview(result))?)),
    }
}

fn choose<'a>(runtime: &'a Runtime, compiled: &Executable, number: Option<u32>) -> Result<&'a Device> {
    let devices = runtime.devices();
    let Some(number) = number else {
        return Ok(devices
            .iter()
            .find(|device| device.best_variant(&compiled.variants).is_some())
            .unwrap_or(&devices[0]));
    };
    numbered(runtime, number)
}

/// The device that `doctor` shows with this number.
pub fn numbered(runtime: &Runtime, number: u32) -> Result<&Device> {
    let devices = runtime.devices();
    let usable = Vec::from_iter(devices.iter().map(Device::to_string)).join("; ");
    let found = devices.iter().find(|device| device.id() == number);
    found.ok_or_else(|| anyhow!("there is no usable device {number}, only {usable}"))
}

/// Loads on `candidates` and runs on `device`. The inputs and results are dense.
pub fn execute(
    runtime: &Runtime,
    compiled: Executable,
    device: &Device,
    candidates: &[Device],
    inputs: &[Literal],
) -> Result<Vec<Literal>> {
    let compiler = |executable: &Executable, device: &Device, limit| {
        pipeline::compile_variant(executable, &device.compile_target(), limit)
            .map_err(|why| runtime::Error::Unfit(why.to_string()))
    };
    let program = Program::load(runtime, Arc::new(compiled), candidates, Some(Box::new(compiler)))?;
    let uploads = program.executable().signature.parameters.iter().zip(inputs).map(|(parameter, input)| {
        Buffer::upload(device, parameter.array.clone(), HostArray { bytes: &input.bytes, strides: None })
    });
    let buffers = uploads.collect::<runtime::Result<Vec<_>>>()?;
    let share = Share { device, arguments: &Vec::from_iter(&buffers) };
    let outcome = program.run(&[share], &RunOptions::default())?.remove(0);
    outcome.done.wait()?;
    outcome.results.iter().map(download).collect()
}

fn download(buffer: &Buffer) -> Result<Literal> {
    Ok(Literal { ty: buffer.array().ty.clone(), bytes: buffer.to_bytes()?.into() })
}

fn preview(array: &Literal) -> String {
    let mut shown = Vec::from_iter(array.numbers().take(SHOWN_ELEMENTS).map(|number| match number {
        Number::Int(value) => value.to_string(),
        Number::Float(value) if array.ty.dtype.bits() <= 32 => format!("{:?}", value as f32),
        Number::Float(value) => format!("{value:?}"),
        Number::Complex(real, imaginary) => format!("{real:?}{imaginary:+?}j"),
    }));
    shown.extend((array.ty.elements() > SHOWN_ELEMENTS as u64).then(|| "...".into()));
    format!("{} = [{}]", array.ty, shown.join(", "))
}
