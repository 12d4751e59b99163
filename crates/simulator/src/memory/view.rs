//! Memory as one dispatch sees it.

use std::ptr;
use std::sync::Arc;

use isa::{AddressSpace, Region, RegionKind};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{Allocation, Entry, Kind, Memory};
use crate::device::Device;

pub struct DeviceView<'a> {
    memory: &'a Memory,
    device: &'a Device,
    /// What the dispatch has looked up, so that another thread's `hipFree` cannot take the bytes from under it.
    held: Mutex<FxHashMap<usize, Arc<Allocation>>>,
}

impl<'a> DeviceView<'a> {
    pub fn new(memory: &'a Memory, device: &'a Device) -> Self {
        Self { memory, device, held: Mutex::default() }
    }
}

// SAFETY: `held` keeps the bytes of every region that is handed out for as long as the view lives.
unsafe impl AddressSpace for DeviceView<'_> {
    fn region_at_or_below(&self, address: u64) -> Option<Region> {
        let allocation = match self.memory.at_or_below(address)? {
            (_, Entry::Live(allocation)) => allocation,
            (address, Entry::Freed { size }) => {
                return Some(Region { address, size, host: ptr::null_mut(), kind: RegionKind::Freed });
            }
        };
        let whole = 0..allocation.size;
        let (part, kind) = match allocation.kind {
            Kind::Pinned | Kind::Registered => (whole, RegionKind::Host),
            _ if !self.device.reaches(allocation.device) => (whole, RegionKind::Foreign),
            Kind::Device if allocation.device != self.device => (whole, RegionKind::Peer),
            Kind::Device => (whole, RegionKind::Device),
            Kind::Image { writable_from } if address - allocation.address < writable_from => {
                (0..writable_from, RegionKind::ReadOnly)
            }
            Kind::Image { writable_from } => (writable_from..allocation.size, RegionKind::Device),
        };
        let address = allocation.address + part.start;
        let region = Region { address, size: part.end - part.start, host: allocation.host(address), kind };
        self.held.lock().insert(Arc::as_ptr(&allocation).addr(), allocation);
        Some(region)
    }
}
