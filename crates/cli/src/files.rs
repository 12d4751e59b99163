//! The files that a command reads and writes, where `-` is standard input or output.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use executable::Executable;

pub const STANDARD: &str = "-";

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let standard_input = || {
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes).map(|_| bytes)
    };
    let bytes = if path == Path::new(STANDARD) { standard_input() } else { fs::read(path) };
    bytes.with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_executable(path: &Path) -> Result<Executable> {
    Executable::from_bytes(&read(path)?).with_context(|| path.display().to_string())
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let written = if path == Path::new(STANDARD) { io::stdout().write_all(bytes) } else { fs::write(path, bytes) };
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Refuses an output that is one of the inputs, by whatever name, link or redirection.
pub fn ensure_distinct(output: &Path, inputs: &[&Path]) -> Result<()> {
    let Some(written) = identity(output, io::stdout()) else { return Ok(()) };
    for &input in inputs {
        let is_same = identity(input, io::stdin()) == Some(written);
        ensure!(!is_same, "the output {} would overwrite the input {}", output.display(), input.display());
    }
    Ok(())
}

/// The device and inode of a regular file. Terminals and pipes can be read and written at once, so they have none.
fn identity(path: &Path, standard: impl AsFd) -> Option<(u64, u64)> {
    let metadata = if path == Path::new(STANDARD) {
        File::from(standard.as_fd().try_clone_to_owned().ok()?).metadata()
    } else {
        fs::metadata(path)
    };
    metadata.ok().filter(Metadata::is_file).map(|file| (file.dev(), file.ino()))
}
