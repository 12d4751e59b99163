//! Finding the machine's GPUs.

use crate::error::require;
use crate::memory::spill_limit;
use crate::transfer::PeerPolicy;
use crate::{Device, Error, Result};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub search: hip::Search,
    /// The ordinals to use, of those that HIP shows.
    pub visible_devices: Option<Vec<u32>>,
    /// The part of each device's memory that may be held.
    pub memory_fraction: Option<f64>,
    /// Take that part, or three quarters, at the start.
    pub preallocate: bool,
    /// Give each buffer an allocation of exactly its size from HIP, and keep none that is idle.
    pub platform_allocator: bool,
    /// The bytes of pinned host memory that may stand in for each device's, unless `PJRT_ROCM_HOST_SPILL` says.
    pub host_spill: Option<u64>,
}

impl Options {
    pub(crate) fn preallocates(&self) -> bool {
        self.preallocate && !self.platform_allocator
    }
}

/// A GPU that is not used.
#[derive(Clone, Debug)]
pub struct Skipped {
    pub ordinal: u32,
    pub reason: String,
}

pub struct Runtime {
    library: &'static hip::Library,
    devices: Vec<Device>,
    skipped: Vec<Skipped>,
}

impl Runtime {
    /// Lists the GPUs that can be used, of which there must be one. Unless asked to preallocate, it only reads their
    /// properties.
    pub fn new(options: &Options) -> Result<Self> {
        if let Some(fraction) = options.memory_fraction {
            require!(fraction > 0.0 && fraction.is_finite(), "the memory fraction is {fraction}, and must be above 0");
        }
        let peers = PeerPolicy::from_environment()?;
        let spill_limit = spill_limit(options)?;
        let library = hip::Library::load(&options.search)?;
        let mut found = library.devices()?;
        let version = library.version()?;
        if let Some(visible) = &options.visible_devices {
            let count = found.len();
            found.retain(|device| visible.contains(&device.ordinal()));
            require!(!found.is_empty(), "none of the visible devices {visible:?} is among the {count} that HIP shows");
        }

        let mut devices = Vec::new();
        let mut skipped = Vec::new();
        for device in found {
            match Device::new(device, version, options, peers, &spill_limit) {
                Ok(device) => devices.push(device),
                Err(why) => skipped.push(Skipped { ordinal: device.ordinal(), reason: why.to_string() }),
            }
        }
        let notices =
            skipped.iter().map(|Skipped { ordinal, reason }| format!("device {ordinal} is skipped: {reason}"));
        if devices.is_empty() {
            let cause = format!("no AMD GPU can be used ({})", notices.collect::<Vec<_>>().join("; "));
            return Err(Error::Hip(hip::Error::Unavailable(cause)));
        }
        for notice in notices {
            tracing::warn!("{notice}");
        }
        Ok(Self { library, devices, skipped })
    }

    pub fn library(&self) -> &'static hip::Library {
        self.library
    }

    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    pub fn skipped(&self) -> &[Skipped] {
        &self.skipped
    }
}
