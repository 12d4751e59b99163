//! A folder for one compile, filled stage by stage, so that a failure leaves its input behind.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fs, io};

use executable::Source;

use crate::{Error, Result};

pub(crate) enum Dump {
    Off,
    /// Under `PJRT_ROCM_DUMP`. A file that cannot be written is no reason to fail the compile.
    Aside(PathBuf),
    /// The files are what the caller asked for.
    Output(PathBuf),
}

impl Dump {
    pub fn by_environment(source: &Source) -> Result<Self> {
        static COMPILES: AtomicU32 = AtomicU32::new(0);
        let Some(root) = std::env::var_os("PJRT_ROCM_DUMP").filter(|root| !root.is_empty()) else {
            return Ok(Self::Off);
        };
        let name = format!("{}-{:04}", std::process::id(), COMPILES.fetch_add(1, Ordering::Relaxed));
        let folder = Path::new(&root).join(name);
        if let Err(error) = fs::create_dir_all(&folder) {
            warn(unwritable(&folder, error));
            return Ok(Self::Off);
        }
        let input = match source.format.as_str() {
            "mlir" if import::is_bytecode(&source.code) => "input.mlirbc",
            "mlir" => "input.mlir",
            _ => "input.pb",
        };
        let dump = Self::Aside(folder);
        dump.write(input, || &source.code)?;
        Ok(dump)
    }

    pub fn into_folder(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder).map_err(|error| unwritable(folder, error))?;
        Ok(Self::Output(folder.into()))
    }

    /// Appends the program's name to that of a folder that we named, as far as it is safe in a file name.
    pub fn add_name(&mut self, name: &str) {
        let Self::Aside(folder) = self else { return };
        let safe: String = name.chars().take(64).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        let mut named = folder.clone().into_os_string();
        named.push(format!("-{safe}"));
        if fs::rename(&folder, &named).is_ok() {
            *folder = named.into();
        }
    }

    pub fn write<T: AsRef<[u8]>>(&self, name: &str, contents: impl FnOnce() -> T) -> Result<()> {
        let (Self::Aside(folder) | Self::Output(folder)) = self else { return Ok(()) };
        let path = folder.join(name);
        let written = fs::write(&path, contents()).map_err(|error| unwritable(&path, error));
        if let Self::Aside(_) = self {
            written.unwrap_or_else(warn);
            return Ok(());
        }
        written
    }
}

fn unwritable(path: &Path, error: io::Error) -> Error {
    Error::Unavailable(format!("cannot write {}: {error}", path.display()))
}

fn warn(error: Error) {
    tracing::warn!("PJRT_ROCM_DUMP: {error}");
}
