//! The `pjrt-rocm` command.
#![forbid(unsafe_code)]

mod bench;
mod compile;
mod doctor;
mod files;
mod inspect;
mod jax_probe;
mod npy;
mod run;
mod self_test;
mod troubles;

pub use run::execute;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use serde::{Deserialize, Serialize};

const SUCCESS: i32 = 0;
pub const FAILURE: i32 = 1;

/// Compiles and runs programs for AMD GPUs, and checks that a machine is ready for them.
#[derive(Parser)]
#[command(name = "pjrt-rocm", version, propagate_version = true)]
#[command(after_help = "Exit status: 0 for success, 1 for a failure, 2 for a wrong command line.")]
enum Command {
    /// Show what was found, explain what is wrong, and test each device.
    Doctor(doctor::Arguments),
    /// Compile a program for one or more targets. No GPU is needed.
    Compile(compile::Arguments),
    /// Show an executable's targets, kernels, registers, schedules and assembly.
    Inspect(inspect::Arguments),
    /// Run an executable on arrays from .npy files.
    Run(run::Arguments),
    /// Measure each device, beside what the compiler expects of it.
    Bench(bench::Arguments),
}

/// What the Python that started the command knows.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Surroundings {
    python: Option<String>,
    jax: Option<String>,
    jaxlib: Option<String>,
    other_plugins: Vec<String>,
    #[serde(skip_serializing)]
    directories: Vec<PathBuf>,
    /// The command that starts this Python again, and its `sys.path`.
    #[serde(skip_serializing)]
    interpreter: Option<PathBuf>,
    #[serde(skip_serializing)]
    module_path: Vec<PathBuf>,
}

impl Surroundings {
    fn runtime_options(&self) -> runtime::Options {
        runtime::Options { search: hip::Search { directories: self.directories.clone() }, ..Default::default() }
    }
}

/// Runs a command line, whose first word is the command's own name, and returns its exit status.
pub fn main(arguments: Vec<OsString>, surroundings: &str) -> i32 {
    let command = match Command::try_parse_from(arguments) {
        Ok(command) => command,
        Err(message) => return message.print().map_or(FAILURE, |()| message.exit_code()),
    };
    let mut out = std::io::stdout();
    match dispatch(command, surroundings, &mut out).and_then(|()| Ok(out.flush()?)) {
        Ok(()) => SUCCESS,
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "error: {error:#}");
            FAILURE
        }
    }
}

fn dispatch(command: Command, surroundings: &str, out: &mut dyn Write) -> Result<()> {
    let surroundings = serde_json::from_str(surroundings)?;
    match command {
        Command::Doctor(arguments) => doctor::main(&arguments, &surroundings, out),
        Command::Compile(arguments) => compile::main(&arguments),
        Command::Inspect(arguments) => inspect::main(&arguments, out),
        Command::Bench(arguments) => bench::main(&arguments, &surroundings, out),
        Command::Run(arguments) => run::main(&arguments, &surroundings, out),
    }
}

fn write_json(out: &mut dyn Write, value: &impl Serialize) -> Result<()> {
    Ok(writeln!(out, "{}", serde_json::to_string_pretty(value)?)?)
}
