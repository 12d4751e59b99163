//! Runs the waves of one workgroup in turn, from barrier to barrier.

use crate::dispatch::Counters;
use crate::fault::{Fault, FaultKind};
use crate::kernel::{Kernel, Slot};
use crate::listing::index_at;
use crate::memory::{Global, Lds};
use crate::order::Order;
use crate::startup::Startup;
use crate::wave::{Stop, Violation, Wave};

/// A workgroup has at most 1,024 work-items, and a wave at least 32 lanes.
pub(crate) const MAX_WAVES: usize = 32;

/// The instructions that a wave runs before the next one has its turn, so that one may wait for another in a loop.
const TURN: u64 = 1 << 14;

/// The buffers of a host thread, which outlive dispatches since they are costly to make.
#[derive(Default)]
pub(crate) struct Workspace {
    pub waves: Vec<Box<Wave>>,
    pub lds: Lds,
}

/// What instructions reach beside their own wave.
pub(crate) struct Workgroup<'a> {
    pub global: Global<'a>,
    pub lds: &'a mut Lds,
    pub counters: Counters,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    AtBarrier,
    Ended,
}

/// Runs one workgroup after another on one host thread.
pub(crate) struct Scheduler<'a> {
    pub kernel: &'a Kernel,
    pub startup: &'a Startup<'a>,
    pub waves: &'a mut [Box<Wave>],
    pub workgroup: Workgroup<'a>,
    pub check_barriers: bool,
}

impl Scheduler<'_> {
    /// Runs a workgroup to its end. `proceed` is asked between turns, and stops it by answering false.
    pub fn run(
        &mut self,
        id: [u32; 3],
        mut order: Order,
        proceed: &mut dyn FnMut(&Counters) -> bool,
    ) -> Result<(), Box<Fault>> {
        self.workgroup.lds.start_workgroup();
        for (wave, index) in self.waves.iter_mut().zip(0..) {
            self.startup.start(wave, id, index);
        }
        let mut states = [State::Running; MAX_WAVES];
        let states = &mut states[..self.waves.len()];
        loop {
            order = order.varied(1);
            let count = states.len() as u64;
            for position in 0..count {
                let index = order.item(position, count) as usize;
                if states[index] != State::Running {
                    continue;
                }
                let wave = &mut self.waves[index];
                if !proceed(&self.workgroup.counters) {
                    let detail = "the dispatch was stopped".into();
                    let violation = Violation { kind: FaultKind::Cancelled, lane: 0, detail };
                    return Err(self.kernel.fault(id, wave.index, wave.pc, violation));
                }
                states[index] = self
                    .kernel
                    .take_turn(wave, &mut self.workgroup)
                    .map_err(|violation| self.kernel.fault(id, wave.index, wave.stopped_at, *violation))?;
            }
            if states.contains(&State::Running) {
                continue;
            }
            let Some(first) = states.iter().position(|state| *state == State::AtBarrier) else { return Ok(()) };
            if self.check_barriers {
                self.check_barrier(id, states, first)?;
            }
            self.workgroup.lds.pass_barrier();
            self.workgroup.global.timeline.pass_barrier();
            for state in states.iter_mut().filter(|state| **state == State::AtBarrier) {
                *state = State::Running;
            }
        }
    }

    /// Fails unless every work-item waits where the wave `first` does.
    fn check_barrier(&self, id: [u32; 3], states: &[State], first: usize) -> Result<(), Box<Fault>> {
        let barrier = self.waves[first].stopped_at;
        for (wave, state) in self.waves.iter().zip(states) {
            let absent = wave.launched & !wave.exec();
            let (lane, detail) = if *state == State::Ended {
                (0, format!("the wave ended while wave {first} waits at this barrier"))
            } else if wave.stopped_at != barrier {
                let offset = self.kernel.listing[wave.stopped_at].offset;
                (0, format!("the wave waits at the barrier at {offset:#x} while wave {first} waits at this one"))
            } else if absent != 0 {
                (absent.trailing_zeros() as usize, format!("the lanes {absent:#x} of the wave do not take part"))
            } else {
                continue;
            };
            let violation = Violation { kind: FaultKind::DivergentBarrier, lane, detail };
            return Err(self.kernel.fault(id, wave.index, barrier, violation));
        }
        Ok(())
    }
}

impl Kernel {
    fn take_turn(&self, wave: &mut Wave, workgroup: &mut Workgroup) -> Result<State, Box<Violation>> {
        let code = &self.code[..];
        let mut executed = 0;
        let step = loop {
            let index = wave.pc;
            let Slot { instruction, advance } = &code[index];
            wave.pc += advance;
            executed += *advance as u64;
            let step = instruction(wave, workgroup);
            if step.is_err() || executed >= TURN {
                wave.stopped_at = index;
                break step;
            }
        };
        workgroup.counters.instructions += executed;
        match step {
            Ok(()) | Err(Stop::Sleep) => Ok(State::Running),
            Err(Stop::End) => Ok(State::Ended),
            Err(Stop::Barrier) => Ok(State::AtBarrier),
            Err(Stop::Fault(violation)) => Err(violation),
            Err(Stop::Jump(address)) => {
                wave.pc = index_at(&self.listing, address.wrapping_sub(self.image_address)).ok_or_else(|| {
                    Violation { kind: FaultKind::Trap, lane: 0, detail: format!("there is no code at {address:#x}") }
                })?;
                Ok(State::Running)
            }
        }
    }

    pub(crate) fn fault(&self, workgroup: [u32; 3], wave: u32, index: usize, violation: Violation) -> Box<Fault> {
        let line = &self.listing[index];
        Box::new(Fault {
            kind: violation.kind,
            kernel: self.name.clone(),
            instruction: line.text.clone(),
            offset: line.offset,
            workgroup,
            wave,
            lane: violation.lane as u32,
            detail: violation.detail,
        })
    }
}
