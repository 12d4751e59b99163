//! One device's way through its schedule.

use std::sync::atomic::{AtomicU64, Ordering};

use executable::{MemoryKind, SEED_CHANNEL, Slice, Step, Sweep};
use handlers::UserData;
use hip::Address;
use smallvec::{SmallVec, smallvec};

use super::HostChannels;
use super::frame::Frame;
use crate::calls::CallRun;
use crate::memory::Staging;
use crate::profiler::Route;
use crate::queue::StreamKind;
use crate::{Error, Result};

/// Why an executor has stopped enqueuing.
#[derive(Clone, Copy)]
pub enum Pause<'a> {
    /// The step needs the host, which may look at the inbox once the tick has passed.
    Host {
        step: &'a Step,
        tick: Option<u64>,
    },
    /// The step is an exchange.
    Peers(&'a Step),
    /// The exchange or transfer with this ticket, or the exchange that has just been started with none, must be over first.
    Done(Option<u32>),
    End,
}

/// A list of steps that is being enqueued.
struct Level<'a> {
    rest: &'a [Step],
    then: Then<'a>,
}

enum Then<'a> {
    Return,
    Repeat {
        body: &'a [Step],
        count: u64,
        /// How many iterations have begun.
        begun: u64,
    },
    /// The condition of this `While` is over.
    Test(&'a Step, &'a Slice),
    /// The body of this `While` is over.
    Reenter(&'a Step),
}

/// What a run needs of whoever drives it.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub channels: Option<&'a dyn HostChannels>,
    pub user_data: Option<&'a UserData>,
    /// It is asked in each iteration of a loop, and stops the run by failing.
    pub go_on: &'a dyn Fn() -> Result<()>,
}

/// The end of some work on a side stream.
pub type SideTick = (StreamKind, u64);

pub struct DeviceExecutor<'a> {
    pub frame: &'a Frame,
    /// Its position among the devices of this process that take part.
    share: usize,
    host: Host<'a>,
    levels: SmallVec<[Level<'a>; 2]>,
    pause: Pause<'a>,
    /// The end of the queue before the first step.
    begun: u64,
    /// What the host is to read.
    inbox: Option<Staging>,
    /// The tickets of the exchanges and transfers that are wholly enqueued, each with its tick if that is on a side stream.
    enqueued: Vec<(Option<u32>, Option<SideTick>)>,
    /// Only if the schedule has custom calls.
    calls: Option<Box<CallRun<'a>>>,
}

impl<'a> DeviceExecutor<'a> {
    pub fn new(frame: &'a Frame, share: usize, host: Host<'a>) -> Self {
        let levels = smallvec![Level { rest: &frame.loaded.schedule().steps, then: Then::Return }];
        let begun = frame.device().queue().end();
        Self { begun, frame, share, host, levels, pause: Pause::End, inbox: None, enqueued: Vec::new(), calls: None }
    }

    pub fn pause(&self) -> Pause<'a> {
        self.pause
    }

    /// `run` tells this run from the process's others.
    pub fn start(&mut self, run: i64) -> Result<()> {
        self.frame.begin()?;
        if !self.frame.loaded.calls.is_empty() {
            self.calls = Some(Box::new(CallRun::begin(self.frame, run, self.host.user_data)?));
        }
        self.advance()
    }

    /// Goes past the exchange at which it has paused, which has been started.
    pub fn leave_exchange(&mut self) -> Result<()> {
        if let Pause::Peers(Step::Exchange { ticket: None, .. }) = self.pause {
            self.pause = Pause::Done(None);
            return Ok(());
        }
        self.advance()
    }

    /// Notes that an exchange is wholly enqueued.
    pub fn note_enqueued(&mut self, ticket: Option<u32>, tick: Option<SideTick>) {
        self.enqueued.push((ticket, tick));
    }

    /// Goes on if the host is what it waits for, or an exchange that is enqueued by now. Tells whether it did.
    pub fn resume(&mut self) -> Result<bool> {
        match self.pause {
            Pause::Host { step, tick } => self.serve_host(step, tick)?,
            Pause::Done(ticket) => {
                let Some(place) = self.enqueued.iter().position(|known| known.0 == ticket) else { return Ok(false) };
                if let (_, Some((stream, tick))) = self.enqueued.swap_remove(place) {
                    let device = self.frame.device();
                    device.queue().join(device.queue_for(stream), tick)?;
                }
            }
            Pause::Peers(_) | Pause::End => return Ok(false),
        }
        self.advance().map(|()| true)
    }

    /// Enqueues steps up to the next pause.
    fn advance(&mut self) -> Result<()> {
        let mut scope = None;
        let stream = self.frame.device().queue().stream()?;
        self.pause = loop {
            let Some(level) = self.levels.last_mut() else {
                self.frame.end()?;
                break Pause::End;
            };
            let step = match (level.rest.split_off_first(), &mut level.then) {
                (Some(step), _) => step,
                (None, Then::Repeat { body, count, begun }) if *begun < *count => {
                    (self.host.go_on)()?;
                    *begun += 1;
                    level.rest = body;
                    continue;
                }
                (None, _) => match self.levels.pop().map(|level| level.then) {
                    Some(Then::Test(step, predicate)) => break self.fetch(step, predicate, 1)?,
                    Some(Then::Reenter(step)) => step,
                    _ => continue,
                },
            };
            if matches!(step, Step::Call { .. }) {
                scope = None;
            } else if scope.is_none() && !matches!(step, Step::Exchange { .. } | Step::Done { .. }) {
                scope = Some(self.frame.device().hip().enter()?);
            }
            if let Some(pause) = self.enqueue(step, stream)? {
                break pause;
            }
        };
        Ok(())
    }

    #[inline]
    fn enqueue(&mut self, step: &'a Step, stream: &hip::Stream) -> Result<Option<Pause<'a>>> {
        let frame = self.frame;
        match step {
            Step::Launch { kernel, grid, arguments, label } => {
                let mut arguments: SmallVec<[Address; 32]> = arguments.iter().map(|a| frame.address(a)).collect();
                frame.loaded.launch(stream, *kernel, *grid, &mut arguments, label)?;
            }
            Step::Call { call, arguments, label } => {
                self.calls.iter().try_for_each(|calls| calls.execute(*call, arguments, label))?;
            }
            Step::Copy { from, to } => {
                frame.device().copy(frame.address(to), frame.address(from), from.size, Route::Local)?;
            }
            Step::Transfer { from, to, sweep, ticket } => {
                let tick = self.transfer([*from, *to], sweep.as_ref(), ticket.is_some())?;
                self.enqueued.extend(ticket.is_some().then_some((*ticket, tick)));
            }
            Step::Repeat { body, .. } if body.is_empty() => {}
            Step::Repeat { count, body } => self.enter(&[], Then::Repeat { body, count: *count, begun: 0 }),
            Step::While { condition, predicate, .. } => self.enter(condition, Then::Test(step, predicate)),
            Step::Case { index, .. } => return self.fetch(step, index, index.size.min(4)).map(Some),
            Step::Send { from, .. } => return self.fetch(step, from, from.size).map(Some),
            Step::Receive { .. } => return Ok(Some(Pause::Host { step, tick: None })),
            Step::Exchange { .. } => return Ok(Some(Pause::Peers(step))),
            Step::Done { ticket } => return Ok(Some(Pause::Done(Some(*ticket)))),
        }
        Ok(None)
    }

    fn transfer(&self, slices: [Slice; 2], sweep: Option<&Sweep>, overlaps: bool) -> Result<Option<SideTick>> {
        let slices = match (sweep, self.levels.last()) {
            (Some(sweep), Some(Level { then: Then::Repeat { begun, .. }, .. })) => sweep.at(begun - 1, slices),
            _ => Some(slices),
        };
        let Some([from, to]) = slices else { return Ok(None) };
        let frame = self.frame;
        let device = frame.device();
        let [source, destination] = [from, to].map(|slice| frame.address(&slice));
        let memory = frame.memory_at(destination);
        let route = Route::new(memory, frame.memory_at(source));
        if !overlaps {
            return device.copy(destination, source, from.size, route).map(|()| None);
        }
        let stream = if memory == MemoryKind::Device { StreamKind::Prefetch } else { StreamKind::Offload };
        let queue = device.queue_for(stream);
        let begun = queue.end();
        device.follow_compute(stream)?;
        device.copy_on(stream, destination, source, from.size, route)?;
        Ok(Some((stream, queue.submit(begun))))
    }

    fn enter(&mut self, rest: &'a [Step], then: Then<'a>) {
        self.levels.push(Level { rest, then });
    }

    /// Starts copying the first bytes of a slice to the inbox.
    fn fetch(&mut self, step: &'a Step, slice: &Slice, size: u64) -> Result<Pause<'a>> {
        let device = self.frame.device();
        let inbox = self.inbox.insert(Staging::new(device.pinned(), size)?);
        device.copy(inbox.address(), self.frame.address(slice), size, Route::Download)?;
        Ok(Pause::Host { step, tick: Some(device.queue().submit(self.begun)) })
    }

    /// Does the host's part of the step at which the executor has paused.
    fn serve_host(&mut self, step: &'a Step, tick: Option<u64>) -> Result<()> {
        (self.host.go_on)()?;
        let device = self.frame.device();
        let share = self.share;
        if let Some(tick) = tick {
            device.queue().wait(tick)?;
            // The host must not act on what came of another device's failure.
            self.frame.inputs().wait()?;
        }
        let mut inbox = self.inbox.take();
        let bytes: &[u8] = inbox.as_mut().map_or(&[], |inbox| inbox.bytes());
        match step {
            Step::While { body, .. } if bytes != [0] => self.enter(body, Then::Reenter(step)),
            Step::Case { branches, .. } => {
                let index = bytes.iter().rev().fold(0, |index, &byte| index << 8 | u32::from(byte));
                self.enter(&branches[(index as usize).min(branches.len() - 1)], Then::Return);
            }
            Step::Send { channel, .. } => self.host(*channel)?.send(share, *channel, bytes)?,
            Step::Receive { channel, to } => {
                let mut outbox = Staging::new(device.pinned(), to.size)?;
                match *channel {
                    SEED_CHANNEL => write_seed(outbox.bytes(), self.frame.index - share),
                    channel => self.host(channel)?.receive(share, channel, outbox.bytes())?,
                }
                device.copy(self.frame.address(to), outbox.address(), to.size, Route::Upload)?;
                device.queue().submit(self.begun);
            }
            _ => {}
        }
        if let Some(inbox) = inbox {
            inbox.free_unused();
        }
        Ok(())
    }

    fn host(&self, channel: i64) -> Result<&'a dyn HostChannels> {
        let name = self.frame.loaded.name();
        self.host
            .channels
            .ok_or_else(|| Error::InvalidArgument(format!("{name} needs a host callback for channel {channel}")))
    }
}

/// Seeds count up, so a process that does the same again draws the same numbers. `remote` is how many earlier devices of the
/// run belong to other processes, which count too.
fn write_seed(into: &mut [u8], remote: usize) {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let seed = (NEXT.fetch_add(1, Ordering::Relaxed) + ((remote as u64) << 40)).to_le_bytes();
    for (byte, value) in into.iter_mut().zip(seed.into_iter().cycle()) {
        *byte = value;
    }
}
