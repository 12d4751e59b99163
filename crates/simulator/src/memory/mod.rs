//! The one address space that the host and all devices share.
//!
//! Pinned memory and code lie at their host addresses. Device memory has addresses that the host cannot have, with
//! gaps between allocations, and an address is not handed out again until all others have been.

mod backing;
mod view;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;

pub use self::backing::{Backing, PAGE, read_untrusted};
pub use self::view::DeviceView;
use crate::device::Device;
use crate::error::{Result, ensure, error};

const DEVICE_ADDRESSES: Range<u64> = 0x8000_0000_0000..0xa000_0000_0000;

/// The alignment of device allocations, and the least gap between two.
const GAP: u64 = 2 << 20;

/// How many freed allocations are remembered. A use of an older one is reported as out of bounds.
const REMEMBERED: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// From `hipMalloc`.
    Device,
    /// From `hipHostMalloc`.
    Pinned,
    /// From `hipHostRegister`.
    Registered,
    /// A loaded code object, which is writable from an offset on.
    Image { writable_from: u64 },
}

pub struct Allocation {
    pub address: u64,
    pub size: u64,
    pub kind: Kind,
    /// For host memory, the device that was current when it was pinned.
    pub device: &'static Device,
    backing: Backing,
    freed: AtomicBool,
}

impl Allocation {
    /// The device that holds it, or `None` for host memory.
    pub fn owner(&self) -> Option<&'static Device> {
        matches!(self.kind, Kind::Device | Kind::Image { .. }).then_some(self.device)
    }

    /// Where the host holds the byte at `address`.
    pub fn host(&self, address: u64) -> *mut u8 {
        self.backing.start().wrapping_add((address - self.address) as usize)
    }

    pub fn is_freed(&self) -> bool {
        self.freed.load(Ordering::Acquire)
    }
}

#[derive(Clone)]
enum Entry {
    Live(Arc<Allocation>),
    Freed { size: u64 },
}

impl Entry {
    fn size(&self) -> u64 {
        match self {
            Self::Live(allocation) => allocation.size,
            Self::Freed { size } => *size,
        }
    }
}

#[derive(Default)]
pub struct Memory(RwLock<Map>);

#[derive(Default)]
struct Map {
    /// By address. No two overlap.
    entries: BTreeMap<u64, Entry>,
    /// The addresses of the freed entries, oldest first.
    freed: VecDeque<u64>,
    /// Where the search for device addresses goes on.
    cursor: u64,
}

impl Map {
    /// The entries that overlap a range, highest first.
    fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = (u64, &Entry)> {
        let below = self.entries.range(..range.end).rev().map(|(&address, entry)| (address, entry));
        below.take_while(move |(address, entry)| address + entry.size() > range.start)
    }

    /// The end of the highest live allocation that overlaps a range.
    fn obstacle(&self, range: Range<u64>) -> Option<u64> {
        let live = self.overlapping(range).find(|(_, entry)| matches!(entry, Entry::Live(_)));
        live.map(|(address, entry)| address + entry.size())
    }

    fn find_device_addresses(&mut self, size: u64) -> Option<u64> {
        for mut address in [self.cursor.max(DEVICE_ADDRESSES.start), DEVICE_ADDRESSES.start] {
            loop {
                address = address.next_multiple_of(GAP) + GAP;
                if address + size + GAP > DEVICE_ADDRESSES.end {
                    break;
                }
                let Some(end) = self.obstacle(address - GAP..address + size + GAP) else {
                    self.cursor = address + size;
                    return Some(address);
                };
                address = end;
            }
        }
        None
    }

    fn insert(&mut self, address: u64, size: u64, kind: Kind, device: &'static Device, backing: Backing) {
        let stale: Vec<_> = self.overlapping(address..address + size).map(|(address, _)| address).collect();
        for address in stale {
            self.entries.remove(&address);
        }
        let allocation = Allocation { address, size, kind, device, backing, freed: AtomicBool::new(false) };
        self.entries.insert(address, Entry::Live(Arc::new(allocation)));
    }
}

impl Memory {
    pub fn allocate(&self, device: &'static Device, size: u64) -> Result<u64> {
        device.reserve(size)?;
        let placed = Backing::poisoned(size, 64).and_then(|backing| {
            let mut map = self.0.write();
            let address =
                map.find_device_addresses(size).ok_or_else(|| error!(OutOfMemory, "no addresses are left"))?;
            map.insert(address, size, Kind::Device, device, backing);
            Ok(address)
        });
        placed.inspect_err(|_| device.release(size))
    }

    pub fn allocate_pinned(&self, device: &'static Device, size: u64) -> Result<u64> {
        // SAFETY: the call takes no pointers.
        let [pages, page_size] = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
        let physical = pages as u64 * page_size as u64;
        ensure!(size < physical, OutOfMemory, "{size} bytes cannot be pinned on a host that has {physical}");
        self.pin(device, Kind::Pinned, Backing::poisoned(size, PAGE)?, size)
    }

    /// Makes host memory reachable by devices, at its own address.
    pub fn pin(&self, device: &'static Device, kind: Kind, backing: Backing, size: u64) -> Result<u64> {
        let address = backing.start() as u64;
        let end = address.saturating_add(size);
        ensure!(!is_device_address(address) && end < u64::MAX, InvalidValue, "{address:#x} is not host memory");
        let mut map = self.0.write();
        ensure!(map.obstacle(address..end).is_none(), HostMemoryAlreadyRegistered, "{address:#x} is already pinned");
        map.insert(address, size, kind, device, backing);
        Ok(address)
    }

    /// Frees the allocation that starts at `address`. Work that is using its bytes keeps them until it ends.
    pub fn free(&self, address: u64) -> Result<()> {
        let mut map = self.0.write();
        let Some(Entry::Live(allocation)) = map.entries.get(&address).cloned() else {
            return Err(error!(InvalidValue, "no allocation starts at {address:#x}"));
        };
        allocation.freed.store(true, Ordering::Release);
        if allocation.kind == Kind::Device {
            allocation.device.release(allocation.size);
        }
        map.entries.insert(address, Entry::Freed { size: allocation.size });
        map.freed.push_back(address);
        if map.freed.len() > REMEMBERED
            && let Some(oldest) = map.freed.pop_front()
            && let Some(Entry::Freed { .. }) = map.entries.get(&oldest)
        {
            map.entries.remove(&oldest);
        }
        Ok(())
    }

    /// Frees a device's allocations. Its images go with their modules.
    pub fn free_all(&self, device: &Device) -> Result<()> {
        let own = |entry: &Entry| match entry {
            Entry::Live(live) if live.device == device && !matches!(live.kind, Kind::Image { .. }) => {
                Some(live.address)
            }
            _ => None,
        };
        let addresses: Vec<_> = self.0.read().entries.values().filter_map(own).collect();
        addresses.into_iter().try_for_each(|address| self.free(address))
    }

    fn at_or_below(&self, address: u64) -> Option<(u64, Entry)> {
        self.0.read().entries.range(..=address).next_back().map(|(&start, entry)| (start, entry.clone()))
    }

    /// The allocation that holds `address`, or `None` for pageable host memory.
    pub fn find(&self, address: u64) -> Result<Option<Arc<Allocation>>> {
        ensure!(address != 0, InvalidValue, "a pointer is null");
        match self.at_or_below(address).filter(|(start, entry)| address - start < entry.size()) {
            Some((_, Entry::Live(allocation))) => Ok(Some(allocation)),
            _ if !is_device_address(address) => Ok(None),
            Some(_) => Err(error!(InvalidValue, "use after free: {address:#x} is device memory that has been freed")),
            None => Err(error!(InvalidValue, "{address:#x} is out of bounds of every device allocation")),
        }
    }

    /// The allocation that holds `address`.
    pub fn get(&self, address: u64) -> Result<Arc<Allocation>> {
        self.find(address)?.ok_or_else(|| error!(InvalidValue, "{address:#x} is neither device nor pinned memory"))
    }
}

fn is_device_address(address: u64) -> bool {
    DEVICE_ADDRESSES.contains(&address)
}
