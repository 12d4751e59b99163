//! Finds reads of LDS that a load straight into LDS may not have filled yet.
//!
//! A pipelined kernel reads one buffer while another is on its way, so this takes addresses, and is done as it runs.

use super::lds::Access;
use crate::bits::lanes_of;
use crate::fault::FaultKind;
use crate::wave::{Step, Stop};
use crate::workgroup::MAX_WAVES;

/// The highest value of `vmcnt`. A wave with that many accesses in flight stalls until one ends.
const MAX_IN_FLIGHT: u64 = 63;

/// The part of LDS that one load fills: `bytes` for each of `lanes`, `stride` apart.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Destination {
    pub first: usize,
    pub stride: usize,
    pub bytes: usize,
    pub lanes: u64,
}

impl Destination {
    fn holds(&self, offset: usize) -> bool {
        let Some(distance) = offset.checked_sub(self.first) else { return false };
        let lane = distance / self.stride;
        lane < 64 && self.lanes >> lane & 1 == 1 && distance % self.stride < self.bytes
    }

    fn may_overlap(&self, start: usize, bytes: usize) -> bool {
        start < self.first + 64 * self.stride && self.first < start + bytes
    }
}

struct Load {
    destination: Destination,
    wave: u32,
    /// Its place among the wave's accesses to vector memory, from one.
    number: u64,
    /// Whether its own wave has waited for it. The others learn of that at the next barrier.
    has_landed: bool,
}

/// The loads into a workgroup's LDS that some wave cannot rely on yet.
#[derive(Default)]
pub(crate) struct LdsLoads {
    loads: Vec<Load>,
    /// The accesses to vector memory that each wave has started.
    issued: [u64; MAX_WAVES],
}

impl LdsLoads {
    pub(super) fn start_workgroup(&mut self) {
        self.loads.clear();
        self.issued.fill(0);
    }

    pub(super) fn pass_barrier(&mut self) {
        self.loads.retain(|load| !load.has_landed);
    }

    /// Counts an access of any kind that `vmcnt` counts.
    pub(super) fn count_access(&mut self, wave: u32) {
        self.issued[wave as usize] += 1;
    }

    /// Notes that the access which was counted last is a load into LDS. In code that counts none, it does nothing.
    pub(super) fn start(&mut self, wave: u32, destination: Destination) {
        let number = self.issued[wave as usize];
        if number > 0 {
            self.loads.retain(|load| load.wave != wave || load.destination != destination);
            self.loads.push(Load { destination, wave, number, has_landed: false });
            self.wait(wave, MAX_IN_FLIGHT);
        }
    }

    /// A wave waits until at most `in_flight` of its accesses have not ended.
    pub(super) fn wait(&mut self, wave: u32, in_flight: u64) {
        let ended = self.issued[wave as usize].saturating_sub(in_flight);
        for load in &mut self.loads {
            load.has_landed |= load.wave == wave && load.number <= ended;
        }
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.loads.is_empty()
    }

    /// Checks a read whose offsets lie from `lowest` to `highest`.
    pub(super) fn check(&self, access: &Access, [lowest, highest]: [u32; 2]) -> Step {
        let bytes = access.transfer.bytes();
        for Load { destination, wave, has_landed, .. } in &self.loads {
            let is_visible = *has_landed && *wave == access.wave;
            if is_visible || !destination.may_overlap(lowest as usize, (highest - lowest) as usize + bytes) {
                continue;
            }
            for lane in lanes_of(access.lanes) {
                let start = access.offsets[lane] as usize;
                if destination.may_overlap(start, bytes) && (start..start + bytes).any(|at| destination.holds(at)) {
                    let lacking = if *wave == access.wave { "a wait" } else { "its wait and then a barrier" };
                    let read = access.transfer.describe();
                    let detail =
                        format!("{read} at offset {start} follows a load into LDS by wave {wave} without {lacking}");
                    return Err(Stop::fault(FaultKind::MissingWait, lane, detail));
                }
            }
        }
        Ok(())
    }
}
