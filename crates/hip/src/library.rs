//! Loading HIP, and calling it.

use std::ffi::{CStr, c_char, c_int};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once, OnceLock, PoisonError};

use libloading::os::unix;

use crate::search::{self, Plan};
use crate::sys::{self, Functions};
use crate::{Device, Error, Result, Search, Version, missing_function, process};

/// Calls a HIP function and turns its status into a `Result`. It must stand in an `unsafe` block.
macro_rules! call {
    ($library:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $library.check().and_then(|()| match ($library.functions.$function)($($argument),*) {
            $crate::sys::SUCCESS => Ok(()),
            status => Err($library.failure(stringify!($function), status)),
        })
    };
}
pub(crate) use call;

/// Gives something back to HIP. Nobody can act on a failure, so it is only logged.
pub(crate) fn release(attempt: impl Fn() -> Result<()>) {
    if let Err(error @ Error::Call { .. }) = crate::persist(attempt) {
        tracing::debug!("{error}");
    }
}

/// A HIP library. It is never unloaded, since it has threads of its own.
pub struct Library {
    pub(crate) functions: Functions,
    /// The simulator's account of this thread's last failure.
    last_message: Option<unsafe extern "C" fn() -> *const c_char>,
    /// `hipPointerGetAttributes`, which only importing an array by its address needs.
    pointer_attributes: Option<unsafe extern "C" fn(*mut [c_int; 16], usize) -> sys::Status>,
    path: PathBuf,
    started: Once,
    /// The failure that showed a fault which HIP never clears.
    lasting_fault: OnceLock<String>,
}

impl Library {
    /// Finds the process's HIP library, or returns the one found before. It may have no GPU to offer.
    pub fn locate(search: &Search) -> Result<&'static Library> {
        static FOUND: Mutex<Option<&'static Library>> = Mutex::new(None);

        process::check()?;
        let mut found = FOUND.lock().unwrap_or_else(PoisonError::into_inner);
        match *found {
            Some(library) => Ok(library),
            None => Ok(*found.insert(Box::leak(Box::new(Self::find(search)?)))),
        }
    }

    /// Locates the library and initialises it.
    pub fn load(search: &Search) -> Result<&'static Library> {
        let library = Self::locate(search)?;
        // SAFETY: the call takes no pointers.
        unsafe { call!(library, hipInit(0)) }.map_err(|error| library.explain_start(error))?;
        library.started.call_once(process::watch);
        Ok(library)
    }

    fn find(search: &Search) -> Result<Library> {
        let library = match search.plan() {
            Plan::Named(path) => Self::open(&path)
                .map_err(|why| format!("the HIP library that PJRT_ROCM_HIP_LIBRARY names cannot be used: {why}")),
            Plan::Simulator(path) => Self::open(&path).map_err(|why| format!("the simulator cannot be loaded: {why}")),
            Plan::FirstOf(candidates) => Self::open_first(&candidates),
        };
        let library = library.map_err(Error::Unavailable)?;
        if !library.is_simulator() && search::variable("PJRT_ROCM_SIMULATE").is_some() {
            tracing::warn!(
                "PJRT_ROCM_SIMULATE is set, but PJRT_ROCM_HIP_LIBRARY names a library other than the simulator"
            );
        }
        tracing::info!("using {}", library.path.display());
        Ok(library)
    }

    fn open_first(candidates: &[PathBuf]) -> std::result::Result<Library, String> {
        let mut refusals = Vec::new();
        for path in candidates {
            if let Some(missing) = path.is_absolute().then(|| missing_function(path)).flatten() {
                refusals.push(explain_missing(path, missing));
                continue;
            }
            match Self::open(path) {
                Ok(library) => return Ok(library),
                // The system's loader has nothing of this name, which is no news.
                Err(why) if why.starts_with(&format!("{}: cannot open", path.display())) && !path.exists() => {}
                Err(why) => refusals.push(why),
            }
        }
        refusals.dedup();
        Err(if refusals.is_empty() {
            "the HIP library libamdhip64 of ROCm 6 or later was not found under ROCM_PATH, in PyTorch, a rocm-sdk \
             wheel or the conda environment, under /opt/rocm or on the system's library path; install ROCm, or set \
             PJRT_ROCM_HIP_LIBRARY to the file"
                .into()
        } else {
            format!("no HIP library (libamdhip64) can be used: {}", refusals.join("; "))
        })
    }

    fn open(path: &Path) -> std::result::Result<Library, String> {
        // A symbol that was bound lazily, and missing, would end the process at its first use.
        const FLAGS: c_int = unix::RTLD_NOW | unix::RTLD_LOCAL;
        // SAFETY: the file is ROCm's, ours, or one that the user named as implementing HIP. It is never unloaded.
        unsafe {
            let loaded = unix::Library::open(Some(path), FLAGS).map_err(|why| explain_open(path, &why))?;
            let loaded = std::mem::ManuallyDrop::new(libloading::Library::from(loaded));
            Ok(Library {
                functions: Functions::resolve(&loaded).map_err(|missing| explain_missing(path, missing))?,
                last_message: loaded.get(b"pjrt_rocm_simulator_last_message").ok().map(|symbol| *symbol),
                pointer_attributes: loaded.get(b"hipPointerGetAttributes").ok().map(|symbol| *symbol),
                path: path.into(),
                started: Once::new(),
                lasting_fault: OnceLock::new(),
            })
        }
    }

    fn explain_start(&self, error: Error) -> Error {
        let path = self.path.display();
        match error.status() {
            Some(sys::ERROR_NO_DEVICE) => Error::Unavailable(format!("{path} found no AMD GPU: {error}")),
            _ if self.is_simulator() => Error::Unavailable(format!("the simulator did not start: {error}")),
            _ => Error::Unavailable(format!("{path} did not start: {error}")),
        }
    }

    /// Fails where HIP must not be called, or would only repeat a fault.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        process::check()?;
        match self.lasting_fault.get() {
            None => Ok(()),
            Some(fault) => Err(Error::Lost(fault.clone())),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether this is the address of our own `hipInit`, and not of another copy's.
    pub fn exports_init(&self, entry: *const ()) -> bool {
        self.functions.hipInit as *const () == entry
    }

    pub fn is_simulator(&self) -> bool {
        self.last_message.is_some()
    }

    pub fn version(&self) -> Result<Version> {
        let mut packed = 0;
        // SAFETY: the pointer is to a live integer.
        crate::persist(|| unsafe { call!(self, hipRuntimeGetVersion(&mut packed)) })?;
        Ok(Version::unpack(packed as u32))
    }

    /// The GPUs that this process may see. There is at least one.
    pub fn devices(&'static self) -> Result<Vec<Device>> {
        let mut count = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(self, hipGetDeviceCount(&mut count)) }.map_err(|error| self.explain_start(error))?;
        if count <= 0 {
            return Err(Error::Unavailable(format!("{} found no AMD GPU", self.path.display())));
        }
        Ok((0..count).map(|ordinal| Device { library: self, ordinal }).collect())
    }

    /// The ordinal of the device whose memory an address is in.
    pub fn device_of(&self, address: usize) -> Result<u32> {
        const DEVICE_MEMORY: c_int = 2;
        const FUNCTION: &str = "hipPointerGetAttributes";
        self.check()?;
        let query = self.pointer_attributes.ok_or_else(|| Error::Unavailable(explain_missing(&self.path, FUNCTION)))?;
        // It begins with the kind of memory and the device.
        let mut attributes = Aligned([0; 16]);
        // SAFETY: there is room for HIP's struct, and the address is only looked up.
        match (unsafe { query(&raw mut attributes.0, address) }, attributes.0) {
            (sys::SUCCESS, [DEVICE_MEMORY, ordinal, ..]) => Ok(ordinal as u32),
            (sys::SUCCESS, _) => Err(Error::Unavailable(format!("the address {address:#x} is not in a GPU's memory"))),
            (status, _) => Err(self.failure(FUNCTION, status)),
        }
    }

    /// Describes a failed call, and clears the error that it left on the thread.
    #[cold]
    pub(crate) fn failure(&self, function: &'static str, status: sys::Status) -> Error {
        if status == sys::ERROR_NOT_READY {
            // This status leaves no error, so the one on the thread is another library's.
            return Error::Call { function, status, description: "hipErrorNotReady".into() };
        }
        let error = Error::Call { function, status, description: self.describe(status) };
        let lasts = self.started.is_completed() && self.fails_everything_with(status);
        // SAFETY: the call takes no pointers.
        unsafe { (self.functions.hipGetLastError)() };
        if lasts { Error::Lost(self.lasting_fault.get_or_init(|| error.to_string()).clone()) } else { error }
    }

    /// The name of a status, with the simulator's account of this thread's last failure.
    fn describe(&self, status: sys::Status) -> String {
        // SAFETY: both functions return null or a C string that stays valid until this thread's next failure.
        let (name, message) = unsafe {
            let text =
                |text: *const c_char| (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned());
            let message = self.last_message.and_then(|last_message| text(last_message()));
            (text((self.functions.hipGetErrorName)(status)), message)
        };
        let name = name.unwrap_or_else(|| format!("status {status}"));
        match message.filter(|message| !message.is_empty()) {
            Some(message) => format!("{name}: {message}"),
            None => name,
        }
    }

    /// Whether even calls that touch no device fail so, as they do on ROCm 7 after a kernel's fault.
    fn fails_everything_with(&self, status: sys::Status) -> bool {
        let probes = [self.functions.hipGetDevice, self.functions.hipGetDeviceCount];
        // SAFETY: each is given a pointer to a live integer.
        probes.iter().all(|probe| unsafe { probe(&mut 0) } == status)
    }
}

#[repr(align(8))]
struct Aligned<T>(T);

fn explain_missing(path: &Path, function: &str) -> String {
    format!("{} has no {function}, so it is not the HIP library of ROCm 6 or later", path.display())
}

/// Conda's HIP needs conda's C++ library, and a Python from elsewhere has loaded the system's by now.
fn explain_open(path: &Path, why: &libloading::Error) -> String {
    let why = why.to_string();
    let own_cxx = path.with_file_name("libstdc++.so.6");
    if why.contains("libstdc++.so.6: version") && own_cxx.exists() {
        return format!("{why} (start the process with LD_PRELOAD={})", own_cxx.display());
    }
    why
}
