//! The simulated machine: its devices, and everything that a handle can name.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use crate::config::{Config, Order, Sanitizer};
use crate::device::Device;
use crate::error::{Error, Result, Status, ensure, error};
use crate::event::Event;
use crate::handles::{Handle, Handles};
use crate::memory::Memory;
use crate::module::{Function, Module};
use crate::process;
use crate::release::Release;
use crate::stream::{Stream, StreamKind};

pub struct Machine {
    pub devices: Vec<Device>,
    pub sanitizer: Sanitizer,
    pub order: Order,
    pub release: Release,
    faults_stay: bool,
    pub memory: Memory,
    pub streams: Handles<Stream>,
    pub events: Handles<Event>,
    pub modules: Handles<Module>,
    pub functions: Handles<Function>,
}

static MACHINE: OnceLock<Machine> = OnceLock::new();

/// The fault that every later call of the process fails with.
static LASTING_FAULT: OnceLock<Error> = OnceLock::new();

thread_local! {
    static CURRENT_DEVICE: Cell<i32> = const { Cell::new(0) };
}

/// The machine, which starts at the first call that finds a valid configuration.
pub fn machine() -> Result<&'static Machine> {
    if let Some(machine) = MACHINE.get() {
        return Ok(machine);
    }
    let Config { devices, sanitizer, is_portable, order, release, faults_stay } = Config::from_environment()?;
    Ok(MACHINE.get_or_init(|| {
        process::watch();
        if !is_portable {
            isa::allow_avx2();
        }
        Machine {
            devices: devices.into_iter().enumerate().map(|(ordinal, config)| Device::new(ordinal, config)).collect(),
            sanitizer,
            order,
            release,
            faults_stay,
            memory: Memory::default(),
            streams: Handles::new("stream"),
            events: Handles::new("event"),
            modules: Handles::new("module"),
            functions: Handles::new("function"),
        }
    }))
}

/// Makes the failure of a stream's work last, if it is a device's fault and those stay.
pub fn note_failure(error: &Error) {
    let is_fault = matches!(error.status, Status::IllegalAddress | Status::LaunchFailure);
    if is_fault && MACHINE.get().is_some_and(|machine| machine.faults_stay) {
        LASTING_FAULT.get_or_init(|| error.clone());
    }
}

pub fn check_lasting_fault() -> Result<()> {
    LASTING_FAULT.get().cloned().map_or(Ok(()), Err)
}

impl Machine {
    /// A device, whether or not it works.
    pub fn listed(&self, ordinal: i32) -> Result<&Device> {
        let device = usize::try_from(ordinal).ok().and_then(|index| self.devices.get(index));
        device.ok_or_else(|| error!(InvalidDevice, "there is no device {ordinal} among {}", self.devices.len()))
    }

    pub fn device(&self, ordinal: i32) -> Result<&Device> {
        let device = self.listed(ordinal)?;
        ensure!(!device.config.broken, NotInitialized, "{device} failed to initialise");
        Ok(device)
    }

    pub fn current_ordinal(&self) -> i32 {
        CURRENT_DEVICE.get()
    }

    pub fn current(&self) -> Result<&Device> {
        self.device(CURRENT_DEVICE.get())
    }

    pub fn set_current(&self, ordinal: i32) -> Result<()> {
        self.listed(ordinal).map(|_| CURRENT_DEVICE.set(ordinal))
    }

    /// Destroys what has been created on the current device.
    pub fn reset(&self) -> Result<()> {
        let device = self.current()?;
        // A failure that was still to be reported goes too.
        let _ = device.synchronize();
        for stream in self.streams.remove_if(|stream| stream.device == device) {
            stream.destroy();
        }
        self.events.remove_if(|event| event.device == device);
        self.modules.remove_if(|module| module.device() == device);
        self.memory.free_all(device)
    }

    pub fn create_stream(&'static self, kind: StreamKind) -> Result<Arc<Stream>> {
        ensure!(
            kind == StreamKind::NonBlocking || self.sanitizer < Sanitizer::Strict,
            NotSupported,
            "PJRT_ROCM_SANITIZE=strict allows only streams created with hipStreamNonBlocking"
        );
        let device = self.current()?;
        let mut streams = device.streams();
        if let Some(null) = streams.iter().find(|stream| kind == StreamKind::Null && stream.kind == kind) {
            return Ok(null.clone());
        }
        let stream = Stream::start(device, kind)?;
        streams.push(stream.clone());
        Ok(stream)
    }

    /// A stream by its handle. Null, `hipStreamLegacy` and `hipStreamPerThread` name the current device's null stream.
    pub fn stream(&'static self, handle: Handle) -> Result<Arc<Stream>> {
        if handle <= 2 {
            return self.create_stream(StreamKind::Null);
        }
        let stream = self.streams.get(handle);
        if stream.is_err() && !self.release.checks_streams() {
            let release = self.release;
            let crash = error!(IllegalAddress, "{handle:#x} is not a live stream, and {release} would crash on it");
            return Err(LASTING_FAULT.get_or_init(|| crash.printed()).clone());
        }
        stream
    }
}
