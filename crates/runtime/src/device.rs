//! One GPU, with its queue and its memory.

use std::fmt;
use std::sync::Arc;

use executable::{MemoryKind, Variant};
use target::{DeviceTarget, Target, TargetId};

use crate::memory::{Allocation, Allocator, Policy};
use crate::queue::{Queue, StreamKind};
use crate::transfer::{Downloader, PeerPolicy, Peers};
use crate::{Error, MemoryStats, Options, Result};

#[derive(Clone)]
pub struct Device(Arc<Parts>);

struct Parts {
    properties: hip::Properties,
    hip_version: hip::Version,
    target: TargetId,
    /// The target's row in the table.
    architecture: &'static Target,
    queue: Arc<Queue>,
    /// For uploads that overlap the work of `queue`.
    upload_queue: Arc<Queue>,
    /// For exchanges that overlap it, and for all those with other processes.
    collective_queue: Arc<Queue>,
    memory: Arc<Allocator>,
    pinned: Arc<Allocator>,
    /// Pinned memory in the order of the upload queue.
    staging: Arc<Allocator>,
    /// Pinned memory in the order of the collective queue.
    collective_staging: Arc<Allocator>,
    downloader: Arc<Downloader>,
    peers: Peers,
}

impl Device {
    pub(crate) fn new(
        device: hip::Device,
        hip_version: hip::Version,
        options: &Options,
        peers: PeerPolicy,
    ) -> Result<Self> {
        let properties = device.properties()?;
        let unknown = || {
            Error::Unfit(format!("the compiler does not know its target {} ({})", properties.target, properties.name))
        };
        let target: TargetId = properties.target.parse().map_err(|_| unknown())?;
        let architecture = target.target().ok_or_else(unknown)?;
        // A GPU that is listed may still refuse to be used.
        drop(device.enter()?);

        let upload_queue = Arc::new(Queue::new(device, Vec::new()));
        let collective_queue = Arc::new(Queue::new(device, Vec::new()));
        let queue = Arc::new(Queue::new(device, vec![Arc::clone(&upload_queue), Arc::clone(&collective_queue)]));
        let policy = Policy::for_device(&properties, architecture, hip_version, options);
        let memory = Allocator::new(&queue, &queue, policy);
        if options.preallocates()
            && let Err(why) = memory.preallocate()
        {
            tracing::warn!("device {} allocates on demand, as preallocation failed: {why}", device.ordinal());
        }
        Ok(Self(Arc::new(Parts {
            properties,
            hip_version,
            target,
            architecture,
            memory,
            pinned: Allocator::new(&queue, &queue, Policy::for_pinned(options)),
            staging: Allocator::new(&upload_queue, &queue, Policy::for_pinned(options)),
            collective_staging: Allocator::new(&collective_queue, &queue, Policy::for_pinned(options)),
            queue,
            upload_queue,
            collective_queue,
            downloader: Arc::new(Downloader::new(device)),
            peers: Peers::new(peers),
        })))
    }

    /// HIP's ordinal.
    pub fn id(&self) -> u32 {
        self.hip().ordinal()
    }

    pub fn properties(&self) -> &hip::Properties {
        &self.0.properties
    }

    pub fn target(&self) -> &TargetId {
        &self.0.target
    }

    pub fn compute_units(&self) -> u32 {
        self.0.architecture.compute_units_in(self.properties().multiprocessors)
    }

    /// What a program for it is compiled for.
    pub fn compile_target(&self) -> DeviceTarget {
        DeviceTarget { id: self.target().clone(), compute_units: Some(self.compute_units()) }
    }

    /// Whether its memory is the system's.
    pub fn is_integrated(&self) -> bool {
        self.properties().integrated || self.0.architecture.borrows_host_memory(false)
    }

    /// The position of the variant that suits it best, of those that its HIP can load.
    pub fn best_variant<'a>(&self, variants: impl IntoIterator<Item = &'a Variant>) -> Option<usize> {
        let variants = Vec::from_iter(variants);
        let best = executable::best_variant(variants.iter().copied(), self.target())?;
        // A generic target is the last choice, so there is no other to fall back on.
        let id: TargetId = variants[best].target.parse().ok()?;
        let is_generic = id.target().is_some_and(Target::is_generic);
        (!is_generic || self.hip_version() >= hip::Version::GENERIC_TARGETS).then_some(best)
    }

    pub(crate) fn hip_version(&self) -> hip::Version {
        self.0.hip_version
    }

    pub fn memory_stats(&self) -> MemoryStats {
        self.0.memory.stats()
    }

    /// The `hipStream_t` that all work goes on. Another library orders its writes before it to share a buffer.
    pub fn raw_stream(&self) -> Result<usize> {
        Ok(self.queue().stream()?.raw())
    }

    pub(crate) fn hip(&self) -> hip::Device {
        self.queue().device()
    }

    pub(crate) fn queue(&self) -> &Arc<Queue> {
        &self.0.queue
    }

    pub(crate) fn upload_queue(&self) -> &Arc<Queue> {
        &self.0.upload_queue
    }

    pub(crate) fn collective_queue(&self) -> &Arc<Queue> {
        &self.0.collective_queue
    }

    pub(crate) fn queue_for(&self, stream: StreamKind) -> &Arc<Queue> {
        match stream {
            StreamKind::Compute => self.queue(),
            StreamKind::Collective => self.collective_queue(),
        }
    }

    pub(crate) fn allocate(&self, kind: MemoryKind, size: u64) -> Result<Allocation> {
        match kind {
            MemoryKind::Device => self.0.memory.allocate(size),
            MemoryKind::PinnedHost => self.0.pinned.allocate(size),
        }
    }

    pub(crate) fn memory(&self) -> &Arc<Allocator> {
        &self.0.memory
    }

    pub(crate) fn pinned(&self) -> &Arc<Allocator> {
        &self.0.pinned
    }

    pub(crate) fn staging(&self) -> &Arc<Allocator> {
        &self.0.staging
    }

    pub(crate) fn collective_staging(&self) -> &Arc<Allocator> {
        &self.0.collective_staging
    }

    pub(crate) fn downloader(&self) -> &Arc<Downloader> {
        &self.0.downloader
    }

    pub(crate) fn peers(&self) -> &Peers {
        &self.0.peers
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device {} ({}, {})", self.id(), self.properties().name, self.target())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
