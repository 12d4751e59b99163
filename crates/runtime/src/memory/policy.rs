//! How much an allocator may hold, and how much of that may be idle.

use hip::Space;
use target::Target;

use super::pool::Packing;
use crate::Options;

const PREALLOCATED_FRACTION: f64 = 0.75;

/// The idle memory that is kept even where memory is the system's, so that small programs never allocate twice.
const KEPT_IDLE: u64 = 16 << 20;

/// A cache does not grow into this last part of a device's memory. ROCm takes code and scratch from there, and ends
/// the process if it finds no room for scratch.
const HEADROOM: u64 = 64;

pub struct Policy {
    pub space: Space,
    pub packing: Packing,
    pub limit: u64,
    /// The largest segment that HIP gives.
    pub max_segment: u64,
    /// How much idle memory to keep, if not all.
    pub kept_idle: Option<u64>,
    /// Idle memory goes back before a new segment leaves HIP fewer bytes than this.
    pub headroom: u64,
    /// Whether the host writes a new block without asking, so that it must be out of the queue's use.
    pub cools: bool,
}

impl Policy {
    pub fn for_device(
        properties: &hip::Properties,
        target: &Target,
        version: hip::Version,
        options: &Options,
        spills: bool,
    ) -> Self {
        let fraction = options.memory_fraction.or(options.preallocates().then_some(PREALLOCATED_FRACTION));
        let limit = (properties.memory_bytes as f64 * fraction.unwrap_or(1.0).min(1.0)) as u64;
        let headroom = properties.memory_bytes / HEADROOM;
        // A device that spills is kept full.
        let limit = if spills { limit.min(properties.memory_bytes - headroom) } else { limit };
        let max_segment = version.max_allocation(properties.memory_bytes);
        let is_system_memory = target.borrows_host_memory(properties.integrated);
        Self { headroom, max_segment, ..Self::new(Space::Device, limit, is_system_memory, options) }
    }

    pub fn for_pinned(options: &Options) -> Self {
        Self { cools: true, ..Self::new(Space::Pinned, u64::MAX, true, options) }
    }

    /// For pinned memory that stands in for device memory, and like that is handed out again in the queue's order.
    pub fn for_offload(limit: u64, options: &Options) -> Self {
        Self::new(Space::Pinned, limit, true, options)
    }

    fn new(space: Space, limit: u64, is_system_memory: bool, options: &Options) -> Self {
        let (packing, kept_idle) = if options.platform_allocator {
            (Packing::Exact, Some(0))
        } else {
            (Packing::within(limit), is_system_memory.then_some(KEPT_IDLE))
        };
        Self { space, limit, max_segment: u64::MAX, packing, kept_idle, headroom: 0, cools: false }
    }
}
