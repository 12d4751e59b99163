//! Finding and loading RCCL.

use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::OnceLock;

use libloading::os::unix;

use super::bindings::*;
use super::{CONFIG_VERSION, Rank, UniqueId};
use crate::{Error, Result, text};

const VARIABLE: &str = "PJRT_ROCM_RCCL_LIBRARY";
const NAME: &str = "librccl.so.1";

pub struct Rccl {
    pub(super) functions: Functions,
    path: PathBuf,
    /// `10000 * major + 100 * minor + patch`.
    version: u32,
}

impl Rccl {
    /// The RCCL that goes with this HIP. The simulator has none, unless one is named.
    pub fn load(hip: &hip::Library) -> Result<&'static Self> {
        static LOADED: OnceLock<Result<Rccl>> = OnceLock::new();
        LOADED.get_or_init(|| Self::find(hip).map_err(Error::Unavailable)).as_ref().map_err(Error::clone)
    }

    fn find(hip: &hip::Library) -> std::result::Result<Self, String> {
        if let Some(path) = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
            let opened = Self::open(path.as_ref(), hip);
            return opened.map_err(|why| format!("the library that {VARIABLE} names cannot be used: {why}"));
        }
        if hip.is_simulator() {
            return Err("RCCL does not run on simulated GPUs".into());
        }
        Self::open(&beside(hip.path()).unwrap_or_else(|| NAME.into()), hip)
    }

    fn open(path: &Path, hip: &hip::Library) -> std::result::Result<Self, String> {
        // SAFETY: the file is ROCm's, or one that the user named as implementing RCCL. It is never unloaded.
        unsafe {
            let flags = unix::RTLD_NOW | unix::RTLD_LOCAL | libc::RTLD_NODELETE;
            let library = unix::Library::open(Some(path), flags).map_err(|why| why.to_string())?;
            // Our streams would mean nothing to a second HIP.
            if library.get::<*const ()>(b"hipInit").is_ok_and(|entry| !hip.exports_init(*entry)) {
                return Err(format!("{} is linked to another HIP than {}", path.display(), hip.path().display()));
            }
            let functions = Functions::from_library(library).map_err(|why| why.to_string())?;
            let mut version = 0;
            if functions.ncclGetVersion(&mut version) != ncclSuccess || (version as u32) < CONFIG_VERSION {
                return Err(format!("{} has the version code {version}, and 2.17 or later is needed", path.display()));
            }
            Ok(Self { functions, path: path.into(), version: version as u32 })
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn version(&self) -> String {
        format!("{}.{}.{}", self.version / 10_000, self.version / 100 % 100, self.version % 100)
    }

    pub fn unique_id(&self) -> Result<UniqueId> {
        let mut id = ncclUniqueId { internal: [0; NCCL_UNIQUE_ID_BYTES as usize] };
        // SAFETY: the pointer is to a live struct.
        self.check("ncclGetUniqueId", unsafe { self.functions.ncclGetUniqueId(&mut id) })?;
        Ok(id.internal.map(|byte| byte as _))
    }

    /// Makes the calls of `body` one, so that none waits for another.
    pub(super) fn group(&self, body: impl FnOnce() -> Result<()>) -> Result<()> {
        // SAFETY: the call takes no pointers.
        self.check("ncclGroupStart", unsafe { self.functions.ncclGroupStart() })?;
        let outcome = body();
        // SAFETY: as above.
        let status = unsafe { self.functions.ncclGroupEnd() };
        outcome.and_then(|()| self.check("ncclGroupEnd", status))
    }

    pub(super) fn abort(&self, rank: Rank) {
        // SAFETY: the handle is live, and the caller has the only copy.
        let status = unsafe { self.functions.ncclCommAbort(rank.handle) };
        if let Err(error) = self.check("ncclCommAbort", status) {
            tracing::debug!("{error}");
        }
    }

    /// Work that is still in progress is no failure.
    pub(super) fn check(&self, function: &'static str, status: ncclResult_t) -> Result<()> {
        if status == ncclSuccess || status == ncclInProgress {
            return Ok(());
        }
        // SAFETY: both return C strings, and the second ignores its argument.
        let (name, detail) = unsafe {
            (text(self.functions.ncclGetErrorString(status)), text(self.functions.ncclGetLastError(ptr::null_mut())))
        };
        let description = if detail.is_empty() { name } else { format!("{name}: {}", detail.trim()) };
        Err(Error::Call { function, description })
    }
}

/// The copy in HIP's folder or, if HIP is that of AMD's wheels, in the wheel of libraries.
fn beside(hip: &Path) -> Option<PathBuf> {
    let folder = hip.parent().filter(|_| hip.is_absolute())?;
    let packages = folder.ancestors().nth(2).and_then(|packages| packages.read_dir().ok()).into_iter().flatten();
    let wheels =
        packages.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with("_rocm_sdk_libraries"));
    let mut wheels = Vec::from_iter(wheels.map(|wheel| wheel.path().join("lib").join(NAME)));
    wheels.sort();
    [folder.join(NAME), folder.join("librccl.so")].into_iter().chain(wheels).find(|path| path.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rccl_is_found_beside_hip_or_in_the_wheel_of_libraries() {
        let root = tempfile::tempdir().unwrap();
        let pairs = [
            ("opt/rocm/lib/libamdhip64.so.7", "opt/rocm/lib/librccl.so.1"),
            ("site/torch/lib/libamdhip64.so", "site/torch/lib/librccl.so"),
            ("site/_rocm_sdk_core/lib/libamdhip64.so.7", "site/_rocm_sdk_libraries_gfx94X_dcgpu/lib/librccl.so.1"),
        ];
        for (hip, rccl) in pairs.map(|(hip, rccl)| (root.path().join(hip), root.path().join(rccl))) {
            assert_eq!(beside(&hip), None);
            std::fs::create_dir_all(rccl.parent().unwrap()).unwrap();
            std::fs::write(&rccl, "").unwrap();
            assert_eq!(beside(&hip), Some(rccl));
        }
    }
}
