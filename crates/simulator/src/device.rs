//! One simulated GPU.

use std::fmt;
use std::sync::Arc;

use disassembler::Disassembler;
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use crate::config::DeviceConfig;
use crate::error::{Result, ensure, error};
use crate::stream::{Point, Stream};

pub struct Device {
    pub ordinal: usize,
    pub config: DeviceConfig,
    /// The devices whose memory this one has been given access to.
    peers: Mutex<Vec<usize>>,
    streams: Mutex<Vec<Arc<Stream>>>,
    counters: Mutex<Counters>,
    /// By wave size.
    disassemblers: Mutex<FxHashMap<u32, Disassembler>>,
}

/// The order of the fields is part of the interface to `pjrt_rocm.simulator`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Counters {
    pub launches: u64,
    pub host_waits: u64,
    pub global_bytes_read: u64,
    pub global_bytes_written: u64,
    pub peer_bytes_received: u64,
    pub matrix_instructions: u64,
    pub allocated_bytes: u64,
    pub peak_allocated_bytes: u64,
    pub max_scratch_bytes: u64,
    pub instructions: u64,
    pub lds_bank_conflicts: u64,
    /// These two are the whole process's.
    pub hip_calls: u64,
    pub hip_polls: u64,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device {} ({})", self.ordinal, self.config.target())
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.ordinal == other.ordinal
    }
}

impl Device {
    pub fn new(ordinal: usize, config: DeviceConfig) -> Self {
        Self {
            ordinal,
            config,
            peers: Mutex::default(),
            streams: Mutex::default(),
            counters: Mutex::default(),
            disassemblers: Mutex::default(),
        }
    }

    pub fn counters(&self) -> MutexGuard<'_, Counters> {
        self.counters.lock()
    }

    pub fn with_disassembler<T>(&self, wave_size: u32, work: impl FnOnce(&Disassembler) -> T) -> Result<T> {
        let idle = self.disassemblers.lock().remove(&wave_size);
        let disassembler = idle.map_or_else(|| Disassembler::with_wave_size(&self.config.processor, wave_size), Ok);
        let disassembler = disassembler.map_err(|why| error!(NotSupported, "{why}"))?;
        let result = work(&disassembler);
        self.disassemblers.lock().insert(wave_size, disassembler);
        Ok(result)
    }

    /// Takes `bytes` from the device's free memory.
    pub fn reserve(&self, bytes: u64) -> Result<()> {
        let mut counters = self.counters();
        let free = self.config.memory_bytes - counters.allocated_bytes;
        ensure!(bytes <= free, OutOfMemory, "{bytes} bytes were asked of {self}, which has {free} free");
        counters.allocated_bytes += bytes;
        counters.peak_allocated_bytes = counters.peak_allocated_bytes.max(counters.allocated_bytes);
        Ok(())
    }

    pub fn release(&self, bytes: u64) {
        self.counters().allocated_bytes -= bytes;
    }

    pub fn is_linked_to(&self, peer: &Device) -> bool {
        self != peer && self.config.peer_access && peer.config.peer_access
    }

    /// Whether this device may touch the memory of `owner`.
    pub fn reaches(&self, owner: &Device) -> bool {
        self == owner || self.peers.lock().contains(&owner.ordinal)
    }

    pub fn enable_peer(&self, peer: &Device) -> Result<()> {
        ensure!(self.is_linked_to(peer), InvalidDevice, "{self} has no peer access to {peer}");
        let mut peers = self.peers.lock();
        ensure!(!peers.contains(&peer.ordinal), PeerAccessAlreadyEnabled, "{self} already reaches {peer}");
        peers.push(peer.ordinal);
        Ok(())
    }

    pub fn disable_peer(&self, peer: &Device) -> Result<()> {
        let mut peers = self.peers.lock();
        ensure!(peers.contains(&peer.ordinal), PeerAccessNotEnabled, "{self} does not reach {peer}");
        peers.retain(|&ordinal| ordinal != peer.ordinal);
        Ok(())
    }

    /// Its streams, with those that were destroyed but still have work or a failure to report.
    pub fn streams(&self) -> MutexGuard<'_, Vec<Arc<Stream>>> {
        let mut streams = self.streams.lock();
        streams.retain(|stream| !stream.is_retired());
        streams
    }

    /// Waits for the work so far on every stream, and leaves any failure to be reported later.
    pub fn settle(&self) -> Vec<Point> {
        let ends: Vec<_> = self.streams().iter().map(Stream::end).collect();
        for end in &ends {
            end.request();
        }
        for end in &ends {
            end.reach();
        }
        ends
    }

    /// [`Self::settle`], as a wait of the host.
    pub fn drain(&self) -> Vec<Point> {
        self.counters().host_waits += 1;
        self.settle()
    }

    pub fn synchronize(&self) -> Result<()> {
        let outcomes: Vec<_> = self.drain().iter().map(Point::report).collect();
        outcomes.into_iter().collect()
    }
}
