//! LDS: the memory that a workgroup shares.

use std::ptr;

use super::banks::{Banks, Conflicts};
use super::lds_loads::{Destination, LdsLoads};
use super::lds_races::Shadow;
use super::transfer::{Places, Shape, Transfer};
use crate::bits::lanes_of;
use crate::fault::FaultKind;
use crate::registers::{M0, POISON, Row, TRANSIT};
use crate::simd::vectorized;
use crate::wave::{Step, Stop, Wave};
use crate::workgroup::Workgroup;

const POISONED: u64 = POISON as u64 * (1 << 32 | 1);

#[derive(Default)]
pub(crate) struct Lds {
    /// In units that are aligned for any atomic.
    memory: Vec<u64>,
    bytes: usize,
    is_checked: bool,
    shadow: Shadow,
    conflicts: Conflicts,
    pub(super) loads: LdsLoads,
}

/// What the checks look at.
#[derive(Clone, Copy)]
pub(super) struct Access<'a> {
    pub transfer: &'a Transfer,
    pub offsets: &'a Row,
    pub lanes: u64,
    pub wave: u32,
}

impl Lds {
    pub fn configure(&mut self, bytes: u32, is_checked: bool) {
        self.bytes = bytes as usize;
        self.is_checked = is_checked;
        self.memory.resize(self.bytes.div_ceil(8), POISONED);
        if is_checked {
            self.shadow.cover(self.bytes);
        }
    }

    pub fn start_workgroup(&mut self) {
        self.memory.fill(POISONED);
        self.loads.start_workgroup();
        self.pass_barrier();
    }

    pub fn pass_barrier(&mut self) {
        self.shadow.forget();
        self.loads.pass_barrier();
    }
}

vectorized! {
    /// Carries out a transfer for some lanes.
    pub(super) fn access(
        workgroup: &mut Workgroup,
        wave: &mut Wave,
        transfer: &Transfer,
        offsets: &Row,
        lanes: u64,
        banks: Banks
    ) -> Step {
        let lds = &mut *workgroup.lds;
        let bytes = transfer.bytes();
        let lanes = lanes & wave.all_lanes;
        let is_outside = |offset: u32| offset as usize + bytes > lds.bytes;
        let wave_offsets = &offsets[..wave.halves() * 32];
        let (mut lowest, mut highest) = (u32::MAX, 0);
        for &offset in wave_offsets {
            (lowest, highest) = (lowest.min(offset), highest.max(offset));
        }
        if is_outside(highest)
            && let Some(lane) = lanes_of(lanes).find(|&lane| is_outside(offsets[lane]))
        {
            let access = transfer.describe();
            let offset = offsets[lane] as i32;
            let detail = format!("{access} is at offset {offset} of the workgroup's {} bytes of LDS", lds.bytes);
            return Err(Stop::fault(FaultKind::OutOfBounds, lane, detail));
        }
        if lds.is_checked {
            let memory = &lds.memory;
            let access = Access { transfer, offsets, lanes, wave: wave.index };
            let repeats = |lane: usize, offset: usize| {
                let present = memory[offset / 8].to_ne_bytes()[offset % 8];
                transfer.stored_byte(wave, lane, offset - offsets[lane] as usize) == Some(present)
            };
            if !lds.loads.is_empty() && transfer.reads() {
                lds.loads.check(&access, [lowest, highest])?;
            }
            lds.shadow.record(&access, [lowest, highest], &repeats)?;
            workgroup.counters.lds_bank_conflicts += lds.conflicts.count(banks, &access, lowest, wave.halves());
        }
        let memory = lds.memory.as_mut_ptr().cast::<u8>();
        let strays = |bits, (at, lane): (&u32, u32)| bits | at.wrapping_sub(lane * bytes as u32) ^ offsets[0];
        if lanes == wave.all_lanes && wave_offsets.iter().zip(0..).fold(0, strays) == 0 {
            // SAFETY: every lane's bytes are in the LDS.
            return unsafe { transfer.apply(wave, &Places::Run(memory.wrapping_add(offsets[0] as usize))) };
        }
        let mut pointers = [ptr::null_mut(); 64];
        for (pointer, &offset) in pointers.iter_mut().zip(wave_offsets) {
            *pointer = memory.wrapping_add(offset as usize);
        }
        // SAFETY: the bytes of each lane that takes part are in the LDS.
        unsafe { transfer.apply(wave, &Places::Scattered { pointers: &pointers, lanes }) }
    }
}

/// The second half of a load straight into LDS: stores the transit rows, lane after lane, from M0 on.
pub(super) fn store_transit(
    workgroup: &mut Workgroup,
    wave: &mut Wave,
    loaded: usize,
    offset: u32,
    banks: Banks,
) -> Step {
    let shape = Shape::plain(loaded.max(4));
    let first = (wave.word(M0) & 0x3ffff).wrapping_add(offset);
    let stride = shape.bytes.next_power_of_two();
    let offsets = std::array::from_fn(|lane| first.wrapping_add((lane * stride) as u32));
    let destination = Destination { first: first as usize, stride, bytes: shape.bytes, lanes: wave.exec() };
    workgroup.lds.loads.start(wave.index, destination);
    access(workgroup, wave, &Transfer::Store { row: TRANSIT, shape }, &offsets, wave.exec(), banks)
}
