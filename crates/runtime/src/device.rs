//! One GPU, with its queue and its memory.

use std::fmt;
use std::sync::Arc;

use executable::{MemoryKind, MemoryLimit, Variant};
use target::{DeviceTarget, Target, TargetId};

use crate::memory::{Allocation, Allocator, Policy, Spill};
use crate::pending::Backlog;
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
    prefetch_queue: Arc<Queue>,
    offload_queue: Arc<Queue>,
    backlog: Backlog,
    memory: Arc<Allocator>,
    pinned: Arc<Allocator>,
    /// Pinned memory for the temporaries that programs offload.
    offload: Arc<Allocator>,
    spill: Option<Spill>,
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
        spill_limit: &impl Fn(u64) -> u64,
    ) -> Result<Self> {
        let properties = device.properties()?;
        let unknown = || {
            Error::Unfit(format!("the compiler does not know its target {} ({})", properties.target, properties.name))
        };
        let target: TargetId = properties.target.parse().map_err(|_| unknown())?;
        let architecture = target.target().ok_or_else(unknown)?;
        // A GPU that is listed may still refuse to be used.
        drop(device.enter()?);

        let sides = [(); 4].map(|()| Arc::new(Queue::new(device, Vec::new())));
        let queue = Arc::new(Queue::new(device, sides.to_vec()));
        let [upload_queue, collective_queue, prefetch_queue, offload_queue] = sides;
        let offload = |limit| Allocator::new(&queue, &queue, Policy::for_offload(limit, options));
        let spill_bytes = spill_limit(properties.memory_bytes);
        let spill = (spill_bytes > 0).then(|| Spill::new(offload(spill_bytes)));
        let policy = Policy::for_device(&properties, architecture, hip_version, options, spill.is_some());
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
            offload: offload(u64::MAX),
            spill,
            queue,
            upload_queue,
            collective_queue,
            prefetch_queue,
            offload_queue,
            backlog: Backlog::default(),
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

    /// What a program may take if it has the device to itself.
    pub fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit { device_bytes: self.memory_stats().limit, may_spill: self.spill().is_some() }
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
            StreamKind::Prefetch => &self.0.prefetch_queue,
            StreamKind::Offload => &self.0.offload_queue,
        }
    }

    /// Waits for what runs have started beside their kernels.
    pub(crate) fn drain_run_queues(&self) {
        for stream in [StreamKind::Collective, StreamKind::Prefetch, StreamKind::Offload] {
            self.queue_for(stream).drain();
        }
    }

    /// Makes later work on a side stream wait for the kernels so far.
    pub(crate) fn follow_compute(&self, stream: StreamKind) -> Result<()> {
        let _scope = self.hip().enter()?;
        let mark = self.queue().mark()?;
        self.queue_for(stream).stream()?.wait(&mark)?;
        self.queue().recycle(mark);
        Ok(())
    }

    pub(crate) fn backlog(&self) -> &Backlog {
        &self.0.backlog
    }

    #[inline]
    pub(crate) fn spill(&self) -> Option<&Spill> {
        self.0.spill.as_ref()
    }

    /// Memory of just this kind.
    #[inline]
    pub(crate) fn allocate(&self, kind: MemoryKind, size: u64) -> Result<Allocation> {
        match kind {
            MemoryKind::Device => self.allocate_on_device(size, u64::MAX),
            MemoryKind::PinnedHost => self.0.pinned.allocate(size),
        }
    }

    /// Memory for an array, which may be spilled from the start.
    pub(crate) fn allocate_array(&self, kind: MemoryKind, size: u64) -> Result<Allocation> {
        self.allocate_beside(kind, size, u64::MAX)
    }

    /// The same, but no array that was used at this time or later makes way for it.
    #[inline]
    pub(crate) fn allocate_beside(&self, kind: MemoryKind, size: u64, used_from: u64) -> Result<Allocation> {
        match (kind, self.spill()) {
            (MemoryKind::Device, Some(spill)) => match self.allocate_on_device(size, used_from) {
                Err(Error::OutOfMemory(_)) => {
                    spill.allocate(self, size).map_err(|why| self.0.memory.exhausted(size).and(&why))
                }
                outcome => outcome,
            },
            _ => self.allocate(kind, size),
        }
    }

    #[inline]
    fn allocate_on_device(&self, size: u64, used_before: u64) -> Result<Allocation> {
        let mut outcome = self.0.memory.allocate(size);
        let is_full = |outcome: &Result<Allocation>| matches!(outcome, Err(Error::OutOfMemory(_)));
        if is_full(&outcome) && size <= self.memory_stats().limit && self.backlog().wait() {
            outcome = self.0.memory.allocate(size);
        }
        match self.spill() {
            Some(spill) if is_full(&outcome) => spill.make_room(self, size, used_before),
            _ => outcome,
        }
    }

    pub(crate) fn offload(&self) -> &Arc<Allocator> {
        &self.0.offload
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
