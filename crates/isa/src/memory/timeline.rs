//! Which accesses to global memory are sure to have ended before a wave's next one.

use super::transfer::Kind;
use crate::workgroup::MAX_WAVES;

/// Who made an access, and when. It may stand for accesses by several waves or workgroups.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stamp {
    workgroup: u32,
    time: u16,
    wave: u8,
    pub kind: Kind,
}

const SEVERAL_WORKGROUPS: u32 = u32::MAX;
const SEVERAL_WAVES: u8 = u8::MAX;
const NEVER: u16 = u16::MAX;

impl Stamp {
    /// Whether it stands for several waves, of which that of `other` may be one.
    pub fn may_include(self, other: Stamp) -> bool {
        self.wave == SEVERAL_WAVES && [SEVERAL_WORKGROUPS, other.workgroup].contains(&self.workgroup)
    }

    /// What stands for this access and a later one of its kind that is not ordered after it.
    #[inline(always)]
    pub fn shared_with(self, later: Stamp) -> Stamp {
        if self.workgroup == later.workgroup {
            Stamp { wave: SEVERAL_WAVES, ..later }
        } else {
            Stamp { workgroup: SEVERAL_WORKGROUPS, time: 0, wave: SEVERAL_WAVES, kind: self.kind }
        }
    }
}

/// The time of the workgroup that a thread is running. It advances at barriers, and at waits for stores.
#[derive(Default)]
pub(crate) struct Timeline {
    /// Whether a barrier leaves stores in flight, as it does where a workgroup spans two compute units.
    stores_need_waits: bool,
    workgroup: u32,
    /// `NEVER` once the order of the workgroup's accesses is unknown.
    now: u16,
    last_barrier: u16,
    /// For each wave, the time of its oldest store in flight: now, and at the last barrier.
    oldest_store: [u16; MAX_WAVES],
    oldest_store_at_barrier: [u16; MAX_WAVES],
}

impl Timeline {
    pub fn new(stores_need_waits: bool) -> Self {
        Self { stores_need_waits, ..Self::default() }
    }

    pub fn start_workgroup(&mut self, workgroup: u32) {
        *self = Self { workgroup, oldest_store: [NEVER; MAX_WAVES], ..Self::new(self.stores_need_waits) };
    }

    pub fn pass_barrier(&mut self) {
        self.now = self.now.saturating_add(1);
        self.last_barrier = self.now;
        self.oldest_store_at_barrier = self.oldest_store;
    }

    pub fn wait_for_stores(&mut self, wave: u32) {
        if std::mem::replace(&mut self.oldest_store[wave as usize], NEVER) != NEVER {
            self.now = self.now.saturating_add(1);
        }
    }

    /// The workgroup has acquired what others released, so anything may be ordered before what it does next.
    pub fn acquire(&mut self) {
        self.now = NEVER;
    }

    /// The stamp of an access that a wave starts now, if its order is known.
    #[inline(always)]
    pub(super) fn stamp(&mut self, wave: u32, kind: Kind) -> Option<Stamp> {
        if kind == Kind::Write && self.stores_need_waits {
            let oldest = &mut self.oldest_store[wave as usize];
            *oldest = self.now.min(*oldest);
        }
        (self.now != NEVER).then_some(Stamp { workgroup: self.workgroup, time: self.now, wave: wave as u8, kind })
    }

    /// Whether `earlier` is sure to have ended before `later`, which is the present.
    #[inline(always)]
    pub(super) fn orders(&self, earlier: Stamp, later: Stamp) -> bool {
        earlier.workgroup == later.workgroup
            && (earlier.wave == later.wave || earlier.time < self.last_barrier && !self.was_in_flight(earlier))
    }

    /// Whether an access from before the last barrier was a store that may have outlasted it.
    #[inline(always)]
    fn was_in_flight(&self, access: Stamp) -> bool {
        let oldest = self.oldest_store_at_barrier.get(usize::from(access.wave));
        access.kind == Kind::Write && oldest.is_some_and(|&oldest| access.time >= oldest)
    }

    /// Describes an access that is not ordered before the present, such as "a read by wave 1 with no barrier".
    pub(super) fn describe(&self, access: Stamp, grid: [u32; 3]) -> String {
        let kind = access.kind;
        if access.workgroup == SEVERAL_WORKGROUPS {
            format!("{kind} by another workgroup")
        } else if access.workgroup != self.workgroup {
            format!("{kind} by workgroup {:?}", crate::dispatch::workgroup_id(access.workgroup, grid))
        } else if access.wave == SEVERAL_WAVES {
            format!("{kind} by another wave with no barrier")
        } else if access.time < self.last_barrier {
            format!("{kind} by wave {}, which did not wait for its stores before the barrier", access.wave)
        } else {
            format!("{kind} by wave {} with no barrier", access.wave)
        }
    }
}
