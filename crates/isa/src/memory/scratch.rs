//! Scratch: the private memory of each lane.

use std::ptr;

use super::transfer::{Places, Transfer};
use crate::bits::lanes_of;
use crate::fault::FaultKind;
use crate::registers::Row;
use crate::wave::{Step, Stop, Wave};

/// Carries out a transfer for some lanes, each at an offset in its own scratch.
pub(super) fn access(wave: &mut Wave, transfer: &Transfer, offsets: &Row, lanes: u64) -> Step {
    let size = 4 * wave.scratch.len() / wave.lanes;
    let memory = wave.scratch.as_mut_ptr().cast::<u8>();
    let mut pointers = [ptr::null_mut(); 64];
    let lanes = lanes & wave.all_lanes;
    for lane in lanes_of(lanes) {
        let offset = offsets[lane] as usize;
        if offset + transfer.bytes() > size {
            let access = transfer.describe();
            let detail = format!("{access} is at offset {} of the work-item's {size} bytes of scratch", offset as i32);
            return Err(Stop::fault(FaultKind::OutOfBounds, lane, detail));
        }
        pointers[lane] = memory.wrapping_add(lane * size + offset);
    }
    // SAFETY: each lane's bytes are in its part of the scratch, which a transfer does not reallocate.
    unsafe { transfer.apply(wave, &Places::Scattered { pointers: &pointers, lanes }) }
}
