//! `pjrt-rocm compile`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use executable::Source;

use crate::files;

#[derive(clap::Args)]
pub struct Arguments {
    /// StableHLO as text or bytecode, or a serialized HloModuleProto; `-` for standard input
    program: PathBuf,
    /// The targets, such as gfx908,gfx90a:xnack-,gfx11-generic
    #[arg(long, required = true, value_name = "TARGETS")]
    arch: Vec<String>,
    /// The executable to write, or `-` for standard output; with `--emit text`, the folder
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Embed the program, so that a GPU of another target can compile it when it runs
    #[arg(long)]
    with_source: bool,
    /// What to write
    #[arg(long, value_enum, default_value_t = Emit::Executable)]
    emit: Emit,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Emit {
    Executable,
    /// A folder with each stage's text, up to the LLVM IR. No code is generated.
    Text,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let targets = pipeline::parse_targets(&arguments.arch.join(","))?;
    files::ensure_distinct(&arguments.output, &[&arguments.program])?;
    let code = files::read(&arguments.program)?;
    let name = arguments.program.display();
    ensure!(!executable::is_executable(&code), "{name} is compiled already");
    let source = Source { format: format_of(&code).into(), code };
    if arguments.emit == Emit::Text {
        ensure!(!arguments.with_source, "`--with-source` is for an executable, which `--emit text` does not write");
        ensure!(arguments.output != Path::new("-"), "`--emit text` writes a folder, which standard output is not");
        for entry in arguments.output.read_dir().into_iter().flatten().flatten() {
            if pipeline::is_text_output(&entry.path(), &targets) {
                files::ensure_distinct(&entry.path(), &[&arguments.program])?;
            }
        }
        return pipeline::write_text(&source, &targets, &arguments.output).with_context(|| name.to_string());
    }
    let mut compiled = pipeline::compile(source, &targets, &[]).with_context(|| name.to_string())?;
    compiled.source.take_if(|_| !arguments.with_source);
    files::write(&arguments.output, &compiled.to_bytes())
}

/// A module's proto starts with the tag of one of its first fields. Its instructions have the tag 0x12, which is a
/// character that no text has.
fn format_of(code: &[u8]) -> &'static str {
    if code.contains(&0x12) && matches!(code[0], 0x0a | 0x12 | 0x1a) { "hlo" } else { "mlir" }
}
