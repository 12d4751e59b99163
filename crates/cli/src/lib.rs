//! The `pjrt-rocm` command.
#![forbid(unsafe_code)]

mod compile;
mod doctor;
mod inspect;
mod npy;
mod run;
mod self_test;
mod troubles;

pub use run::execute;

use std::ffi::OsString;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use executable::Executable;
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
        Command::Run(arguments) => run::main(&arguments, &surroundings, out),
    }
}

/// The contents of a file, or of standard input for `-`.
fn read(path: &Path) -> Result<Vec<u8>> {
    let standard_input = || {
        let mut bytes = Vec::new();
        std::io::stdin().read_to_end(&mut bytes).map(|_| bytes)
    };
    let bytes = if path == Path::new("-") { standard_input() } else { std::fs::read(path) };
    bytes.with_context(|| format!("cannot read {}", path.display()))
}

fn read_executable(path: &Path) -> Result<Executable> {
    Executable::from_bytes(&read(path)?).with_context(|| path.display().to_string())
}

/// Writes a file, or standard output for `-`.
fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let written = if path == Path::new("-") { std::io::stdout().write_all(bytes) } else { std::fs::write(path, bytes) };
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn write_json(out: &mut dyn Write, value: &impl Serialize) -> Result<()> {
    Ok(writeln!(out, "{}", serde_json::to_string_pretty(value)?)?)
}
