//! A device's stream, and its progress as a rising number.
//!
//! [`Queue::submit`] ends a piece of work and gives it the next *tick*. HIP does not say which work caused a fault,
//! so one fails every tick that had not been seen to pass. Later work is tried afresh, which fails at once if the
//! fault is one that HIP keeps.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use hip::persist;
use parking_lot::Mutex;

use crate::watcher::Watcher;
use crate::{Error, Result};

/// How many ticks the host may run ahead of the device. It bounds the memory that stands for pending work.
const MAX_PENDING: usize = 512;

/// Which of a device's queues a run's work goes on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamKind {
    Compute,
    /// The one for exchanges that overlap it.
    Collective,
    /// Those for transfers that overlap it. The link carries both ways at once.
    Prefetch,
    Offload,
}

/// A stream that is made on first use.
pub struct LazyStream {
    device: hip::Device,
    stream: OnceLock<hip::Stream>,
}

impl LazyStream {
    pub fn new(device: hip::Device) -> Self {
        Self { device, stream: OnceLock::new() }
    }

    #[inline]
    pub fn get(&self) -> hip::Result<&hip::Stream> {
        match self.stream.get() {
            Some(stream) => Ok(stream),
            None => hip::Stream::new(self.device).map(|stream| self.stream.get_or_init(|| stream)),
        }
    }

    /// Waits until its work is over, well or badly.
    fn drain(&self) {
        if let Some(stream) = self.stream.get() {
            let _ = persist(|| stream.synchronize());
        }
    }
}

pub struct Queue {
    stream: LazyStream,
    /// Queues for work that overlaps this one's. All of it is [joined](Self::join), so a tick here stands for them too.
    sides: Vec<Arc<Queue>>,
    submitted: AtomicU64,
    /// The last tick that was seen to be over, well or badly.
    completed: AtomicU64,
    /// The last tick that failed, or zero.
    last_failed: AtomicU64,
    events: Mutex<PendingEvents>,
    pub watcher: Watcher,
}

#[derive(Default)]
struct PendingEvents {
    /// An event for each tick after `completed`.
    pending: VecDeque<Arc<hip::Event>>,
    spare: Vec<Arc<hip::Event>>,
    faults: Vec<(RangeInclusive<u64>, Error)>,
}

impl PendingEvents {
    fn spare_event(&mut self, device: hip::Device) -> hip::Result<Arc<hip::Event>> {
        self.spare.pop().map_or_else(|| hip::Event::new(device).map(Arc::new), Ok)
    }
}

impl Queue {
    pub fn new(device: hip::Device, sides: Vec<Arc<Queue>>) -> Self {
        Self {
            stream: LazyStream::new(device),
            sides,
            submitted: AtomicU64::new(0),
            completed: AtomicU64::new(0),
            last_failed: AtomicU64::new(0),
            events: Mutex::default(),
            watcher: Watcher::default(),
        }
    }

    pub fn device(&self) -> hip::Device {
        self.stream.device
    }

    /// The stream, to enqueue work on.
    #[inline]
    pub fn stream(&self) -> Result<&hip::Stream> {
        Ok(self.stream.get()?)
    }

    /// Waits until its work is over, well or badly.
    pub fn drain(&self) {
        self.stream.drain();
    }

    /// The last tick that was given out.
    #[inline]
    pub fn end(&self) -> u64 {
        self.submitted.load(Ordering::Acquire)
    }

    #[inline]
    pub fn completed(&self) -> u64 {
        self.completed.load(Ordering::Acquire)
    }

    /// Makes later work wait for a tick of another queue.
    pub fn join(&self, other: &Queue, tick: u64) -> Result<()> {
        let Some(event) = other.event(tick) else { return other.wait(tick) };
        let joined = self.stream.get().and_then(|stream| stream.wait(&event));
        if joined.is_err() {
            // No tick of this queue will stand for the work, and its memory is about to be thought free.
            other.stream.drain();
        }
        Ok(joined?)
    }

    /// Returns a tick that stands for the work enqueued since [`Self::end`] was `begun`.
    pub fn submit(&self, begun: u64) -> u64 {
        let mut events = self.events.lock();
        let recorded = persist(|| {
            let event = events.spare_event(self.device())?;
            self.stream.get()?.record(&event).map(|()| event)
        });
        match recorded {
            Ok(event) => {
                events.pending.push_back(event);
                self.submitted.fetch_add(1, Ordering::AcqRel);
            }
            Err(error) => self.fail(&mut events, error),
        }
        let tick = self.end();
        let last_failed = self.last_failed.load(Ordering::Acquire);
        let crowded = events.pending.len() >= MAX_PENDING;
        drop(events);
        if crowded {
            self.poll();
            // A failure is for the tick's own waiters to report.
            let _ = self.wait(tick - MAX_PENDING as u64 / 2);
        }
        // A fault that another thread found in the meantime may have been this work's.
        if last_failed > begun { last_failed } else { tick }
    }

    /// How a tick ended, as far as has been seen.
    #[inline]
    pub fn outcome(&self, tick: u64) -> Option<Result<()>> {
        if tick > self.completed() {
            return None;
        }
        if tick > self.last_failed.load(Ordering::Acquire) {
            return Some(Ok(()));
        }
        let events = self.events.lock();
        let fault = events.faults.iter().find(|(ticks, _)| ticks.contains(&tick));
        Some(fault.map_or(Ok(()), |(_, error)| Err(error.clone())))
    }

    /// Asks the device how far it has come.
    pub fn poll(&self) {
        self.search(self.end());
    }

    /// Finds the last tick up to `last` that has passed, and fails the next if it has a fault.
    fn search(&self, last: u64) {
        let has_passed = |tick| self.event(tick).map_or(Ok(true), |event| persist(|| event.has_passed()));
        let mut passed = self.completed();
        let mut unfinished = last + 1;
        let mut fault = None;
        // Most often everything is over, so the search starts at the end.
        let mut probe = last;
        while probe > passed {
            match has_passed(probe) {
                Ok(true) => passed = probe,
                other => (unfinished, fault) = (probe, other.err()),
            }
            probe = passed.midpoint(unfinished);
        }
        self.advance(passed);
        if let Some(fault) = fault.filter(|_| hip::process::check().is_ok()) {
            self.fail_from(unfinished, fault);
        }
    }

    pub fn wait(&self, tick: u64) -> Result<()> {
        loop {
            if let Some(outcome) = self.outcome(tick) {
                return outcome;
            }
            hip::process::check()?;
            match self.event(tick).map_or(Ok(()), |event| persist(|| event.synchronize())) {
                Ok(()) => self.advance(tick),
                Err(fault) => {
                    // An exit ends the wait, but not the work.
                    hip::process::check()?;
                    // What passed before the fault stays good.
                    self.search(tick - 1);
                    self.fail_from(tick, fault);
                }
            }
        }
    }

    /// The event that stands for a tick that is still pending.
    pub fn event(&self, tick: u64) -> Option<Arc<hip::Event>> {
        let events = self.events.lock();
        events.pending.get(tick.checked_sub(self.completed() + 1)? as usize).cloned()
    }

    /// An event for another stream to wait for, which is best handed back to [`Self::recycle`] once it has been told to.
    pub fn mark(&self) -> Result<Arc<hip::Event>> {
        let event = self.events.lock().spare_event(self.device())?;
        self.stream.get()?.record(&event)?;
        Ok(event)
    }

    pub fn recycle(&self, mark: Arc<hip::Event>) {
        self.events.lock().spare.push(mark);
    }

    fn advance(&self, tick: u64) {
        let events = &mut *self.events.lock();
        if tick > self.completed() {
            let passed = events.pending.drain(..(tick - self.completed()) as usize);
            // One that another thread is still looking at must not come to stand for later work.
            events.spare.extend(passed.filter(|event| Arc::strong_count(event) == 1));
            self.completed.store(tick, Ordering::Release);
        }
    }

    /// Makes the pending ticks fail once they are over, although the device will see nothing wrong with them. This
    /// error prevails over earlier ones.
    pub fn condemn(&self, error: &Error) {
        let mut events = self.events.lock();
        let ticks = self.completed() + 1..=self.end();
        if !ticks.is_empty() {
            self.last_failed.store(*ticks.end(), Ordering::Release);
            events.faults.insert(0, (ticks, error.clone()));
        }
    }

    /// Reports a fault at a tick, unless another thread has.
    fn fail_from(&self, tick: u64, fault: hip::Error) {
        let mut events = self.events.lock();
        if tick > self.completed() {
            self.fail(&mut events, fault);
        }
    }

    /// Fails the pending ticks, and a new one for the work that has not been submitted yet.
    #[cold]
    fn fail(&self, events: &mut PendingEvents, fault: hip::Error) {
        // The memory that the ticks use is about to be thought free.
        for side in &self.sides {
            side.fail(&mut side.events.lock(), fault.clone());
        }
        self.stream.drain();
        let error = Error::Internal(format!("work on device {} failed: {fault}", self.device().ordinal()));
        let last = self.submitted.fetch_add(1, Ordering::AcqRel) + 1;
        events.pending.clear();
        events.faults.push((self.completed() + 1..=last, error));
        self.last_failed.store(last, Ordering::Release);
        self.completed.store(last, Ordering::Release);
    }
}
