//! Global memory: checks each access against the caller's allocations, and counts it.

use std::ptr;

use super::global_races::{Access, Footprint, GlobalShadow, kind_of};
use super::sectors::{run_traffic, scattered_traffic};
use super::timeline::{Stamp, Timeline};
use super::transfer::{Places, Shape, Transfer};
use super::{AddressSpace, DISPATCH_DATA, Region, RegionKind};
use crate::bits::lanes_of;
use crate::fault::FaultKind;
use crate::registers::POISON;
use crate::simd::vectorized;
use crate::wave::{Step, Stop, Wave};
use crate::workgroup::Workgroup;

/// An address for each lane.
pub(super) type Addresses = [u64; 64];

const NO_REGION: Region = Region { address: 0, size: 0, host: ptr::null_mut(), kind: RegionKind::Freed };

pub(crate) struct Global<'a> {
    space: &'a dyn AddressSpace,
    dispatch_data: &'a [u8],
    /// The regions used last, the oldest at `next_replaced`.
    recent: [Region; 16],
    next_replaced: usize,
    /// Present if races are looked for.
    shadow: Option<&'a GlobalShadow>,
    pub timeline: Timeline,
    /// That of the instruction being checked.
    footprint: Footprint,
}

impl Region {
    #[inline(always)]
    fn holds(&self, address: u64, bytes: usize) -> bool {
        let offset = address.wrapping_sub(self.address);
        offset < self.size && bytes as u64 <= self.size - offset
    }

    #[inline(always)]
    fn pointer(&self, address: u64) -> *mut u8 {
        self.host.wrapping_add(address.wrapping_sub(self.address) as usize)
    }

    #[inline(always)]
    fn allows(&self, transfer: &Transfer) -> bool {
        match self.kind {
            RegionKind::Device | RegionKind::Peer => true,
            RegionKind::Host => !matches!(transfer, Transfer::Atomic(atomic) if atomic.is_float),
            RegionKind::ReadOnly => !transfer.writes(),
            RegionKind::Foreign | RegionKind::Freed => false,
        }
    }
}

impl<'a> Global<'a> {
    pub fn new(
        space: &'a dyn AddressSpace,
        dispatch_data: &'a [u8],
        shadow: Option<&'a GlobalShadow>,
        timeline: Timeline,
    ) -> Self {
        let footprint = Footprint::default();
        Self { space, dispatch_data, recent: [NO_REGION; 16], next_replaced: 0, shadow, timeline, footprint }
    }

    /// If a transfer is to be checked for races, empties the footprint for it and tells how.
    #[inline(always)]
    fn start_check(&mut self, wave: u32, transfer: &Transfer) -> Option<(&'a GlobalShadow, Stamp)> {
        let shadow = self.shadow?;
        let stamp = self.timeline.stamp(wave, kind_of(transfer)?)?;
        self.footprint.clear();
        Some((shadow, stamp))
    }

    /// Carries out a transfer unless it races.
    ///
    /// # Safety
    ///
    /// As for [`Transfer::apply`].
    #[inline(always)]
    unsafe fn apply(&mut self, wave: &mut Wave, transfer: &Transfer, addresses: &Addresses, places: &Places) -> Step {
        let Some((shadow, stamp)) = self.start_check(wave.index, transfer) else {
            // SAFETY: the caller vouches for the places.
            return unsafe { transfer.apply(wave, places) };
        };
        let bytes = transfer.bytes();
        match places {
            Places::Run(_) => self.footprint.add(addresses[0], bytes * wave.lanes, wave.all_lanes),
            Places::Scattered { lanes, .. } => self.footprint.add_lanes(addresses, bytes, *lanes),
        }
        let repeats = |lane: usize, index: usize| {
            // SAFETY: the caller vouches for the place.
            transfer.stored_byte(wave, lane, index) == Some(unsafe { places.of(lane, bytes).add(index).read() })
        };
        let access = Access { transfer, stamp, addresses, repeats: &repeats };
        let _locks = shadow.record(&self.footprint, &access, &self.timeline)?;
        // SAFETY: the caller vouches for the places.
        unsafe { transfer.apply(wave, places) }
    }

    /// The region that holds an address or, if none does, the nearest one below it.
    #[inline(always)]
    fn region(&mut self, address: u64) -> Region {
        match self.recent.iter().find(|region| address.wrapping_sub(region.address) < region.size) {
            Some(region) => *region,
            None => self.look_up(address),
        }
    }

    fn look_up(&mut self, address: u64) -> Region {
        let region = if address >> 32 == DISPATCH_DATA >> 32 {
            let size = self.dispatch_data.len() as u64;
            let host = self.dispatch_data.as_ptr().cast_mut();
            Region { address: DISPATCH_DATA, size, host, kind: RegionKind::ReadOnly }
        } else {
            self.space.region_at_or_below(address).unwrap_or(NO_REGION)
        };
        self.recent[self.next_replaced] = region;
        self.next_replaced = (self.next_replaced + 1) % self.recent.len();
        region
    }

    /// The region in which an access is allowed.
    #[inline(always)]
    fn checked_region(&mut self, address: u64, transfer: &Transfer, lane: usize) -> Step<Region> {
        let region = self.region(address);
        let is_allowed = region.holds(address, transfer.bytes()) && region.allows(transfer);
        if is_allowed { Ok(region) } else { Err(refusal(&region, address, transfer, lane)) }
    }
}

#[cold]
fn refusal(region: &Region, address: u64, transfer: &Transfer, lane: usize) -> Stop {
    /// Farther than this from the end of an allocation, an address has nothing to do with it.
    const NEAR: u64 = 1 << 20;
    let offset = address.wrapping_sub(region.address);
    let access = format!("{} at {address:#x}", transfer.describe());
    let place = format!("at offset {offset} of the {} bytes at {:#x}", region.size, region.address);
    let (kind, detail) = match region.kind {
        _ if region.size == 0 || offset >= region.size + NEAR => (FaultKind::OutOfBounds, "in no allocation".into()),
        RegionKind::Freed if offset < region.size => (FaultKind::UseAfterFree, format!("{place}, which were freed")),
        _ if !region.holds(address, transfer.bytes()) => (FaultKind::OutOfBounds, place),
        RegionKind::Foreign => (FaultKind::IllegalAccess, format!("{place}, which belong to another device")),
        RegionKind::Host => (FaultKind::IllegalAccess, format!("{place}: float atomics do not work on host memory")),
        _ => (FaultKind::IllegalAccess, format!("{place}, which are read-only")),
    };
    Stop::fault(kind, lane, format!("{access} is {detail}"))
}

impl Workgroup<'_> {
    /// `bytes` are those of whole sectors, and `exact` those that were asked for.
    #[inline(always)]
    fn count_traffic(&mut self, region: &Region, transfer: &Transfer, bytes: u64, exact: usize) {
        if region.address != DISPATCH_DATA {
            self.counters.global_bytes_read += if transfer.reads() { bytes } else { 0 };
            self.counters.peer_bytes_read +=
                if transfer.reads() && region.kind == RegionKind::Peer { exact as u64 } else { 0 };
            self.counters.global_bytes_written += if transfer.writes() { bytes } else { 0 };
        }
    }

    /// A scalar load into `words`, which has room for `shape`.
    #[inline(always)]
    pub(super) fn load_uniform(&mut self, wave: u32, address: u64, shape: Shape, words: &mut [u32]) -> Step {
        let transfer = Transfer::Load { row: 0, shape };
        if address & (shape.bytes.min(4) as u64 - 1) != 0 {
            let detail = format!("{} at {address:#x} is misaligned for the scalar cache", transfer.describe());
            return Err(Stop::fault(FaultKind::IllegalAccess, 0, detail));
        }
        let region = self.global.region(address);
        // LLVM widens a scalar load up to its alignment, and may then merge it with those before it. So the last aligned
        // piece, which cannot cross a page, need only begin in range. What lies past the end is poison.
        let piece = 1 << address.trailing_zeros().min(shape.bytes.next_power_of_two().ilog2());
        let needed = if piece >= shape.bytes.min(8) { (shape.bytes - 1) / piece * piece + 1 } else { shape.bytes };
        if !region.allows(&transfer) || !region.holds(address, needed) {
            return Err(refusal(&region, address, &transfer, 0));
        }
        if region.kind != RegionKind::ReadOnly
            && let Some((shadow, stamp)) = self.global.start_check(wave, &transfer)
        {
            self.global.footprint.add(address, needed, 1);
            let access = Access { transfer: &transfer, stamp, addresses: &[address], repeats: &|_, _| false };
            shadow.record(&self.global.footprint, &access, &self.global.timeline)?;
        }
        let present = (region.address + region.size - address).min(shape.bytes.min(4 * words.len()) as u64) as usize;
        if present < 4 * words.len() {
            words.fill(if shape.bytes < 4 { 0 } else { POISON });
        }
        // SAFETY: the region is readable, and both it and `words` have `present` bytes.
        unsafe { ptr::copy_nonoverlapping(region.pointer(address), words.as_mut_ptr().cast(), present) };
        words[0] = shape.loaded(0, words[0]);
        self.count_traffic(&region, &transfer, run_traffic(address, shape.bytes), present);
        Ok(())
    }
}

vectorized! {
    /// Carries out a transfer for some lanes.
    pub(super) fn access(
        workgroup: &mut Workgroup,
        wave: &mut Wave,
        transfer: &Transfer,
        addresses: &Addresses,
        lanes: u64
    ) -> Step {
        let Some(first_lane) = lanes_of(lanes).next() else { return Ok(()) };
        let bytes = transfer.bytes();
        let first = addresses[first_lane];
        let mut region = workgroup.global.checked_region(first, transfer, first_lane)?;
        let halves = &addresses.as_chunks::<32>().0[..wave.halves()];
        let strays = |half: &[u64; 32], start: u64| {
            (0..32).fold(0, |bits, lane| bits | half[lane].wrapping_sub(u64::from(lane as u32 * bytes as u32)) ^ start)
        };
        if lanes == wave.all_lanes
            && region.holds(first, bytes * wave.lanes)
            && halves.iter().zip([first, first + 32 * bytes as u64]).all(|(half, start)| strays(half, start) == 0)
        {
            workgroup.count_traffic(&region, transfer, run_traffic(first, bytes * wave.lanes), bytes * wave.lanes);
            // SAFETY: the region holds the whole run, and allows the transfer.
            return unsafe { workgroup.global.apply(wave, transfer, addresses, &Places::Run(region.pointer(first))) };
        }
        let mut pointers = [ptr::null_mut(); 64];
        for lane in lanes_of(lanes) {
            if !region.holds(addresses[lane], bytes) {
                region = workgroup.global.checked_region(addresses[lane], transfer, lane)?;
            }
            pointers[lane] = region.pointer(addresses[lane]);
        }
        let traffic = scattered_traffic(lanes_of(lanes).map(|lane| addresses[lane]), bytes);
        workgroup.count_traffic(&region, transfer, traffic, bytes * lanes.count_ones() as usize);
        let places = Places::Scattered { pointers: &pointers, lanes };
        // SAFETY: each lane's bytes are in a region that allows the transfer.
        unsafe { workgroup.global.apply(wave, transfer, addresses, &places) }
    }
}
