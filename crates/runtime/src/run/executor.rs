//! One device's way through its schedule.

use std::sync::atomic::{AtomicU64, Ordering};

use executable::{SEED_CHANNEL, Slice, Step};
use hip::Address;
use smallvec::{SmallVec, smallvec};

use super::HostChannels;
use super::frame::Frame;
use crate::memory::Staging;
use crate::profiler::{self, Activity, Route};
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
        remaining: u64,
    },
    /// The condition of this `While` is over.
    Test(&'a Step, &'a Slice),
    /// The body of this `While` is over.
    Reenter(&'a Step),
}

pub struct DeviceExecutor<'a> {
    pub frame: Frame<'a>,
    host: Option<&'a dyn HostChannels>,
    levels: SmallVec<[Level<'a>; 2]>,
    pause: Pause<'a>,
    /// The end of the queue before the first step.
    begun: u64,
    /// What the host is to read.
    inbox: Option<Staging>,
}

impl<'a> DeviceExecutor<'a> {
    pub fn new(frame: Frame<'a>, host: Option<&'a dyn HostChannels>) -> Self {
        let levels = smallvec![Level { rest: &frame.loaded.schedule().steps, then: Then::Return }];
        Self { begun: frame.device.queue().end(), frame, host, levels, pause: Pause::End, inbox: None }
    }

    pub fn pause(&self) -> Pause<'a> {
        self.pause
    }

    pub fn start(&mut self) -> Result<()> {
        self.frame.begin()?;
        self.advance()
    }

    /// Enqueues steps up to the next pause.
    pub fn advance(&mut self) -> Result<()> {
        let _scope = self.frame.device.hip().enter()?;
        let stream = self.frame.device.queue().stream()?;
        self.pause = loop {
            let Some(level) = self.levels.last_mut() else {
                self.frame.end()?;
                break Pause::End;
            };
            let step = match (level.rest.split_off_first(), &mut level.then) {
                (Some(step), _) => step,
                (None, Then::Repeat { body, remaining: remaining @ 1.. }) => {
                    *remaining -= 1;
                    level.rest = body;
                    continue;
                }
                (None, _) => match self.levels.pop().map(|level| level.then) {
                    Some(Then::Test(step, predicate)) => break self.fetch(step, predicate, 1)?,
                    Some(Then::Reenter(step)) => step,
                    _ => continue,
                },
            };
            if let Some(pause) = self.enqueue(step, stream)? {
                break pause;
            }
        };
        Ok(())
    }

    #[inline]
    fn enqueue(&mut self, step: &'a Step, stream: &hip::Stream) -> Result<Option<Pause<'a>>> {
        let frame = &self.frame;
        match step {
            Step::Launch { kernel, grid, arguments, label } => {
                let function = frame.loaded.functions[*kernel as usize];
                let kernel = &frame.loaded.schedule().kernels[*kernel as usize];
                let mut arguments: SmallVec<[Address; 32]> = arguments.iter().map(|a| frame.address(a)).collect();
                let activity = Activity::Kernel { program: frame.program().name(), label, kernel, grid: *grid };
                let launch = || stream.launch(function, *grid, kernel.threads, &mut arguments);
                profiler::record(frame.device, stream, activity, launch)
                    .map_err(|why| Error::Internal(format!("{label} could not be run on {}: {why}", frame.device)))?;
            }
            Step::Copy { from, to } => {
                frame.device.copy(frame.address(to), frame.address(from), from.size, Route::Local)?;
            }
            Step::Repeat { body, .. } if body.is_empty() => {}
            Step::Repeat { count, body } => self.enter(&[], Then::Repeat { body, remaining: *count }),
            Step::While { condition, predicate, .. } => self.enter(condition, Then::Test(step, predicate)),
            Step::Case { index, .. } => return self.fetch(step, index, size_of::<i32>() as u64).map(Some),
            Step::Send { from, .. } => return self.fetch(step, from, from.size).map(Some),
            Step::Receive { .. } => return Ok(Some(Pause::Host { step, tick: None })),
            Step::Exchange { .. } => return Ok(Some(Pause::Peers(step))),
        }
        Ok(None)
    }

    fn enter(&mut self, rest: &'a [Step], then: Then<'a>) {
        self.levels.push(Level { rest, then });
    }

    /// Starts copying the first bytes of a slice to the inbox.
    fn fetch(&mut self, step: &'a Step, slice: &Slice, size: u64) -> Result<Pause<'a>> {
        let frame = &self.frame;
        let inbox = self.inbox.insert(Staging::new(frame.device.pinned(), size)?);
        frame.device.copy(inbox.address(), frame.address(slice), size, Route::Download)?;
        Ok(Pause::Host { step, tick: Some(frame.device.queue().submit(self.begun)) })
    }

    /// Does the host's part of the step at which the executor has paused, and goes on.
    pub fn serve_host(&mut self) -> Result<()> {
        let Pause::Host { step, tick } = self.pause else { return Ok(()) };
        let device = self.frame.device;
        let share = self.frame.index;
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
                let index = bytes.first_chunk().map_or(u32::MAX, |&bytes| u32::from_le_bytes(bytes));
                self.enter(&branches[(index as usize).min(branches.len() - 1)], Then::Return);
            }
            Step::Send { channel, .. } => self.host(*channel)?.send(share, *channel, bytes)?,
            Step::Receive { channel, to } => {
                let mut outbox = Staging::new(device.pinned(), to.size)?;
                match *channel {
                    SEED_CHANNEL => write_seed(outbox.bytes()),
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
        self.advance()
    }

    fn host(&self, channel: i64) -> Result<&'a dyn HostChannels> {
        let name = self.frame.program().name();
        self.host.ok_or_else(|| Error::InvalidArgument(format!("{name} needs a host callback for channel {channel}")))
    }
}

/// Seeds count up, so a process that does the same again draws the same numbers.
fn write_seed(into: &mut [u8]) {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let seed = NEXT.fetch_add(1, Ordering::Relaxed).to_le_bytes();
    for (byte, value) in into.iter_mut().zip(seed.into_iter().cycle()) {
        *byte = value;
    }
}
