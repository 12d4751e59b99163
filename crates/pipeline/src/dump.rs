//! A folder for one compile, filled stage by stage, so that a failure leaves its input behind.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fs, io};

use executable::Source;
use target::DeviceTarget;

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
        let Some(root) = std::env::var_os("PJRT_ROCM_DUMP").filter(|root| !root.is_empty()) else {
            return Ok(Self::Off);
        };
        let root = Path::new(&root);
        let folder = match create_new_folder(root) {
            Ok(folder) => folder,
            Err(error) => {
                warn(unwritable(root, error));
                return Ok(Self::Off);
            }
        };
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

/// Whether the text of a compile for `targets` may get a file of this name.
pub fn is_text_output(name: &Path, targets: &[DeviceTarget]) -> bool {
    let Some(extension) = name.extension() else { return false };
    let is_of_target =
        targets.iter().any(|target| name.file_stem().is_some_and(|stem| *stem == *target.id.to_string()));
    let is_program = ["mlir", "mlirbc", "pb"].iter().any(|known| extension == *known);
    extension == "ir" || (is_of_target && !is_program)
}

/// Process IDs come round again, and the folder of an earlier process may hold the very program that is compiled.
fn create_new_folder(root: &Path) -> io::Result<PathBuf> {
    static COMPILES: AtomicU32 = AtomicU32::new(0);
    fs::create_dir_all(root)?;
    loop {
        let folder = root.join(format!("{}-{:04}", std::process::id(), COMPILES.fetch_add(1, Ordering::Relaxed)));
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => return created.map(|()| folder),
        }
    }
}

fn unwritable(path: &Path, error: io::Error) -> Error {
    Error::Unavailable(format!("cannot write {}: {error}", path.display()))
}

fn warn(error: Error) {
    tracing::warn!("PJRT_ROCM_DUMP: {error}");
}
