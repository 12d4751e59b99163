//! The `buffer_` instructions, which reach memory through a resource descriptor and its range check.

use super::banks::Banks;
use super::transfer::Transfer;
use super::{flat, global, lds, scratch, take_cache_policy};
use crate::bits::{lanes_of, low_bits};
use crate::decode::{Decoded, Site, UNKNOWN};
use crate::family::Family;
use crate::fault::FaultKind;
use crate::registers::Row;
use crate::scalar::Uniform;
use crate::simd::vectorized;
use crate::syntax::Syntax;
use crate::wave::{Step, Stop, Wave};
use crate::workgroup::Workgroup;

const SWIZZLE: u32 = 1 << 31;
const ADD_LANE_TO_INDEX: u32 = 1 << 23;

/// The resource through which a kernel reaches scratch where it has no `scratch_` instructions.
pub(crate) fn scratch_resource() -> [u32; 4] {
    [0, SWIZZLE, u32::MAX, ADD_LANE_TO_INDEX]
}

/// A resource descriptor.
pub(super) struct Resource {
    pub base: u64,
    pub stride: u32,
    pub records: u32,
    is_swizzled: bool,
    flags: u32,
}

impl Resource {
    #[inline(always)]
    pub fn read(wave: &Wave, first: u8) -> Self {
        let high = wave.word(first + 1);
        Self {
            base: wave.double(first) & low_bits(48),
            stride: high >> 16 & 0x3fff,
            records: wave.word(first + 2),
            is_swizzled: high & SWIZZLE != 0,
            flags: wave.word(first + 3),
        }
    }

    /// The limits that an index and the end of an access must keep.
    fn limits(&self, family: Family, is_indexed: bool) -> (u64, u64) {
        let records = u64::from(self.records);
        let stride = u64::from(self.stride);
        match (family.is_rdna(), self.flags >> 28 & 3) {
            (false, _) if is_indexed && stride != 0 => (records, u64::MAX),
            (true, 0) => (records, stride),
            (true, 1) => (records, u64::MAX),
            (true, 2) => (u64::MAX, if records == 0 { 0 } else { u64::MAX }),
            _ => (u64::MAX, records),
        }
    }
}

struct Access {
    transfer: Transfer,
    resource: u8,
    index_row: Option<u16>,
    offset_row: Option<u16>,
    constant: u32,
    /// Added after the range check.
    scalar_offset: Uniform,
    family: Family,
}

pub(crate) fn decode(syntax: &mut Syntax, site: &Site) -> Decoded {
    let name = &syntax.mnemonic["buffer_".len()..];
    let policy = take_cache_policy(syntax);
    let returns = policy.returns && name.starts_with("atomic");
    let is_indexed = syntax.flag("idxen");
    let has_offset = syntax.flag("offen");
    let into_lds = syntax.flag("lds");
    let constant = syntax.integer("offset").unwrap_or(0) as u32;
    let [data @ .., vector, resource, scalar_offset] = &syntax.operands[..] else { return Err(UNKNOWN.into()) };
    let data = data.first();
    let is_load = name.starts_with("load");
    let result = data.filter(|_| is_load && !into_lds || returns);
    let access = Access {
        transfer: flat::transfer(name, data.filter(|_| !is_load), result, policy, site.family)?,
        resource: resource.scalar()?,
        index_row: is_indexed.then(|| vector.row()).transpose()?,
        offset_row: has_offset.then(|| vector.row().map(|row| row + u16::from(is_indexed))).transpose()?,
        constant,
        scalar_offset: Uniform::word(scalar_offset)?,
        family: site.family,
    };
    let banks = Banks::of(site.family);
    Ok(Box::new(move |wave, workgroup| {
        execute(&access, wave, workgroup)?;
        if into_lds { lds::store_transit(workgroup, wave, access.transfer.bytes(), constant, banks) } else { Ok(()) }
    }))
}

vectorized! {
    fn execute(access: &Access, wave: &mut Wave, workgroup: &mut Workgroup) -> Step {
        let transfer = &access.transfer;
        let exec = wave.exec();
        let resource = Resource::read(wave, access.resource);
        let base = resource.base + access.scalar_offset.read(wave);
        let row = |row: Option<u16>| -> Row { row.map_or([0; 64], |row| *wave.row(row)) };
        let indices = row(access.index_row);
        let mut offsets = row(access.offset_row);
        for offset in &mut offsets {
            *offset = offset.wrapping_add(access.constant);
        }
        if resource.is_swizzled || resource.flags & ADD_LANE_TO_INDEX != 0 {
            if !resource.is_swizzled || resource.flags & ADD_LANE_TO_INDEX == 0 || resource.base >> 32 != 0 {
                return Err(Stop::fault(FaultKind::Unsupported, 0, "only scratch may be a swizzled buffer"));
            }
            // The scalar offset counts the bytes of the whole wave.
            let frame = base as u32 / wave.lanes as u32;
            return scratch::access(wave, transfer, &offsets.map(|offset| offset.wrapping_add(frame)), exec);
        }

        let (index_limit, end_limit) = resource.limits(access.family, access.index_row.is_some());
        let lanes = wave.halves() * 32;
        let fits = |index: u32, offset: u32, bytes: usize| {
            u64::from(index) < index_limit && u64::from(offset) + bytes as u64 <= end_limit
        };
        let in_range = |bytes: usize| {
            lanes_of(exec).fold(0, |mask, lane| mask | u64::from(fits(indices[lane], offsets[lane], bytes)) << lane)
        };
        let mut addresses = [0; 64];
        let mut last_index = 0;
        let mut last_offset = 0;
        for lane in 0..lanes {
            addresses[lane] = base + u64::from(indices[lane]) * u64::from(resource.stride) + u64::from(offsets[lane]);
            last_index = last_index.max(indices[lane]);
            last_offset = last_offset.max(offsets[lane]);
        }
        let whole = if fits(last_index, last_offset, transfer.bytes()) { exec } else { in_range(transfer.bytes()) };
        global::access(workgroup, wave, transfer, &addresses, whole)?;
        if whole == exec {
            return Ok(());
        }
        transfer.read_zeros(wave, exec & !whole);
        // Each word of a load or a store is checked on its own.
        let words = if matches!(transfer, Transfer::Atomic(_)) { 0 } else { transfer.bytes() / 4 };
        for word in 1..words {
            let partial = in_range(4 * word) & !whole;
            if partial != 0 {
                let addresses = addresses.map(|address| address + 4 * (word as u64 - 1));
                global::access(workgroup, wave, &transfer.word(word as u16 - 1), &addresses, partial)?;
            }
        }
        Ok(())
    }
}
