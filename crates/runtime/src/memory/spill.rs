//! Pinned host memory that stands in for a full device.
//!
//! Arrays move there, the least recently used first, when something else needs their room. Kernels read and write them
//! where they are, and a run brings its arguments back as far as colder arrays can make way.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once, Weak};

use executable::MemoryKind;
use parking_lot::Mutex;

use super::{Allocation, Allocator};
use crate::contents::Contents;
use crate::error::Bytes;
use crate::{Device, Error, Options, Result};

const VARIABLE: &str = "PJRT_ROCM_HOST_SPILL";
const UNIFIED_MEMORY: &str = "TF_FORCE_UNIFIED_MEMORY";

/// How much may be spilled for a device with this much memory.
pub fn spill_limit(options: &Options) -> Result<impl Fn(u64) -> u64 + use<>> {
    let read = |name| std::env::var_os(name).unwrap_or_default().to_string_lossy().trim().to_owned();
    let stated = match &*read(VARIABLE) {
        "" => options.host_spill,
        text => Some(parse_size(text).ok_or_else(|| {
            Error::InvalidArgument(format!("{VARIABLE} is `{text}`, not a size such as 32GiB, 500MB or 0"))
        })?),
    };
    let is_unified = ["1", "true"].contains(&&*read(UNIFIED_MEMORY).to_lowercase());
    let beyond = options.memory_fraction.filter(|_| is_unified).map_or(0.0, |fraction| fraction - 1.0);
    Ok(move |device_bytes: u64| stated.unwrap_or((device_bytes as f64 * beyond) as u64))
}

fn parse_size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0)?;
    let unit = unit.to_lowercase();
    if number == 0.0 && unit.is_empty() || unit == "b" {
        return Some(number as u64);
    }
    let (prefix, base) =
        unit.strip_suffix("ib").map(|it| (it, 1024.0)).or(unit.strip_suffix('b').map(|it| (it, 1e3)))?;
    let power = ["k", "m", "g", "t"].iter().position(|&known| known == prefix)?;
    Some((number * f64::powi(base, power as i32 + 1)) as u64)
}

pub struct Spill {
    allocator: Arc<Allocator>,
    /// The device's arrays, wherever they are now, and some that are gone.
    arrays: Mutex<Vec<Weak<Contents>>>,
    /// Advances with each new array and each run.
    clock: AtomicU64,
}

impl Spill {
    pub fn new(allocator: Arc<Allocator>) -> Self {
        Self { allocator, arrays: Mutex::default(), clock: AtomicU64::new(0) }
    }

    /// A time that is later than every use so far.
    pub fn now(&self) -> u64 {
        self.clock.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn register(&self, contents: &Arc<Contents>) {
        contents.note_use(self.now());
        let mut arrays = self.arrays.lock();
        if arrays.len() == arrays.capacity() {
            arrays.retain(|array| array.strong_count() > 0);
            let live = arrays.len();
            arrays.reserve(live);
        }
        arrays.push(Arc::downgrade(contents));
    }

    pub fn allocate(&self, device: &Device, size: u64) -> Result<Allocation> {
        static WARNING: Once = Once::new();
        let allocation = self.allocator.allocate(size)?;
        if size > 0 {
            WARNING.call_once(|| {
                let limit = Bytes(self.allocator.stats().limit);
                tracing::warn!(
                    "{device} is full, and spills to up to {limit} of pinned host memory, which is much slower"
                );
            });
        }
        Ok(allocation)
    }

    /// The arrays on the device that may be moved and were last used before this time, with their sizes, coldest first.
    fn candidates(&self, used_before: u64) -> Vec<(Weak<Contents>, u64)> {
        let arrays = self.arrays.lock().clone();
        let describe = |array: Weak<Contents>| {
            let contents = array.upgrade().filter(|contents| contents.last_use() < used_before)?;
            Some((contents.last_use(), contents.movable_bytes(MemoryKind::Device)?, array))
        };
        let mut found = Vec::from_iter(arrays.into_iter().filter_map(describe));
        found.sort_by_key(|&(last_use, ..)| last_use);
        found.into_iter().map(|(_, size, array)| (array, size)).collect()
    }

    /// What the device would have room for with every array moved that may be.
    pub fn attainable_bytes(&self, device: &Device, used_before: u64) -> u64 {
        device.memory().usable_bytes() + self.candidates(used_before).iter().map(|(_, size)| size).sum::<u64>()
    }

    /// Device memory, for which arrays that were last used before this time make way.
    pub fn make_room(&self, device: &Device, size: u64, used_before: u64) -> Result<Allocation> {
        let memory = device.memory();
        let candidates = self.candidates(used_before);
        let stats = memory.stats();
        let movable: u64 = candidates.iter().map(|(_, size)| size).sum();
        if stats.limit.saturating_sub(stats.bytes_in_use) + movable < size {
            return Err(memory.exhausted(size));
        }
        let mut refusal = None;
        for (array, bytes) in candidates {
            if memory.usable_bytes() >= size {
                match memory.allocate(size) {
                    Err(Error::OutOfMemory(_)) => {}
                    outcome => return outcome,
                }
            }
            let Some(contents) = array.upgrade() else { continue };
            match self.allocate(device, bytes) {
                Ok(destination) => contents.move_to(device, destination)?,
                // A smaller one may still fit.
                Err(full @ Error::OutOfMemory(_)) => refusal = Some(full),
                Err(other) => return Err(other),
            }
        }
        memory.allocate(size).map_err(|why| refusal.map_or(why.clone(), |full| why.and(&full)))
    }

    /// Moves an array back to the device, if it has been spilled and those last used before this time can make way.
    pub fn bring_back(&self, device: &Device, contents: &Contents, used_before: u64) -> Result<()> {
        let Some(size) = contents.movable_bytes(MemoryKind::PinnedHost) else { return Ok(()) };
        match self.make_room(device, size, used_before) {
            Err(Error::OutOfMemory(_)) => Ok(()),
            destination => contents.move_to(device, destination?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::parse_size;

    #[test]
    fn a_size_needs_its_unit() {
        let sizes = ["32GiB", "1.5 kib", "500MB", "7B", "0"].map(parse_size);
        assert_eq!(sizes, [32 << 30, 1536, 500_000_000, 7, 0].map(Some));
        assert_eq!(["32", "GiB", "-1GiB", "3 parsecs", "1e9", "4G"].map(parse_size), [None; 6]);
    }
}
