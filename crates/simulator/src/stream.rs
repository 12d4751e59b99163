//! Streams: queues of work, each with a thread.
//!
//! Work starts as late as it may: when something waits for it, or [`LAG`] after it was submitted. So a program that
//! forgets a wait reads stale data every time, and not once in a thousand runs.
//!
//! A failure takes with it all work submitted to its stream until the host has been told, and spreads to the streams
//! that wait for any of that work.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::device::Device;
use crate::error::{Error, Result, contain, ensure, error};
use crate::{machine, process};

const LAG: Duration = Duration::from_millis(50);

/// A submission to a queue this long blocks, as it does when a hardware queue is full.
const CAPACITY: u64 = 8192;

/// How a stream is ordered with the device's other streams.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamKind {
    /// Waits for the blocking streams.
    Null,
    /// Waits for the null stream.
    Blocking,
    NonBlocking,
}

/// It is given the failure that came before it on the stream, if any.
type Work = Box<dyn FnOnce(Result<()>) -> Result<()> + Send>;

pub struct Stream {
    pub device: &'static Device,
    pub kind: StreamKind,
    state: Mutex<State>,
    /// Wakes the stream's thread.
    wanted: Condvar,
    /// Wakes those who wait for the stream.
    progressed: Condvar,
}

/// Work is numbered from 1.
#[derive(Default)]
struct State {
    /// With the time at which each item starts unasked.
    queue: VecDeque<(Instant, Work)>,
    submitted: u64,
    requested: u64,
    completed: u64,
    /// Where threads are blocked.
    awaited: Vec<u64>,
    /// The work that each failure took. The range is open-ended until it has been reported.
    failures: Vec<(RangeInclusive<u64>, Error)>,
    destroyed: bool,
}

impl State {
    fn outcome(&self, number: u64) -> Result<()> {
        let latest = self.failures.iter().rfind(|(range, _)| *range.start() <= number);
        latest.filter(|(range, _)| range.contains(&number)).map_or(Ok(()), |(_, error)| Err(error.clone()))
    }
}

impl Stream {
    pub fn start(device: &'static Device, kind: StreamKind) -> Result<Arc<Self>> {
        let stream = Arc::new(Self {
            device,
            kind,
            state: Mutex::default(),
            wanted: Condvar::new(),
            progressed: Condvar::new(),
        });
        let served = stream.clone();
        let thread = thread::Builder::new().name(format!("gpu{}-stream", device.ordinal));
        thread.spawn(move || served.serve()).map_err(|why| error!(OperatingSystem, "no thread for a stream: {why}"))?;
        Ok(stream)
    }

    /// Lets the thread end once the queue is empty.
    pub fn destroy(&self) {
        self.state.lock().destroyed = true;
        self.wanted.notify_one();
    }

    pub fn is_retired(&self) -> bool {
        let state = self.state.lock();
        state.destroyed && state.completed == state.submitted && state.outcome(u64::MAX).is_ok()
    }

    /// The point after all work so far.
    pub fn end(self: &Arc<Self>) -> Point {
        Point { stream: self.clone(), number: self.state.lock().submitted }
    }

    /// Queues work that is skipped after a failure.
    pub fn submit(self: &Arc<Self>, work: impl FnOnce() -> Result<()> + Send + 'static) -> Point {
        self.submit_always(|before| before.and_then(|()| work()))
    }

    /// Queues work that runs in any case, and is told whether the stream has failed.
    pub fn submit_always(self: &Arc<Self>, work: impl FnOnce(Result<()>) -> Result<()> + Send + 'static) -> Point {
        if self.kind != StreamKind::NonBlocking {
            let other = if self.kind == StreamKind::Null { StreamKind::Blocking } else { StreamKind::Null };
            let ends: Vec<_> = self.device.streams().iter().filter(|s| s.kind == other).map(Stream::end).collect();
            for end in ends {
                self.wait_for(end);
            }
        }
        self.push(Box::new(work))
    }

    /// Makes later work wait for a point of any stream.
    pub fn wait_for(self: &Arc<Self>, point: Point) {
        if !point.has_succeeded() {
            self.push(Box::new(move |_| {
                point.reach();
                point.outcome()
            }));
        }
    }

    pub fn synchronize(self: &Arc<Self>) -> Result<()> {
        // An empty piece of work brings in the streams that the null stream waits for.
        if self.kind == StreamKind::Null { self.submit(|| Ok(())) } else { self.end() }.synchronize()
    }

    fn push(self: &Arc<Self>, work: Work) -> Point {
        let mut state = self.state.lock();
        if state.submitted - state.completed >= CAPACITY {
            let half = state.submitted - CAPACITY / 2;
            self.reach(&mut state, half);
        }
        if state.destroyed {
            // Another thread got there first, and the stream's own may have ended.
            return Point { stream: self.clone(), number: state.submitted };
        }
        if state.queue.is_empty() {
            self.wanted.notify_one();
        }
        state.queue.push_back((Instant::now() + LAG, work));
        state.submitted += 1;
        Point { stream: self.clone(), number: state.submitted }
    }

    fn request(&self, state: &mut State, number: u64) {
        if number > state.requested.max(state.completed) {
            state.requested = number;
            self.wanted.notify_one();
        }
    }

    fn reach(&self, state: &mut MutexGuard<State>, number: u64) {
        self.request(state, number);
        if state.completed < number {
            state.awaited.push(number);
            self.progressed.wait_while(state, |state| state.completed < number);
        }
    }

    fn serve(&self) {
        process::enter_stream();
        let mut state = self.state.lock();
        while let Some(work) = self.next(&mut state) {
            let number = state.completed + 1;
            let before = state.outcome(number);
            let was_sound = before.is_ok();
            let after =
                MutexGuard::unlocked(&mut state, || process::check_running().and_then(|()| contain(|| work(before))));
            if let (true, Err(error)) = (was_sound, after) {
                machine::note_failure(&error);
                state.failures.push((number..=u64::MAX, error));
            }
            state.completed = number;
            if state.awaited.contains(&number) {
                state.awaited.retain(|&awaited| awaited != number);
                self.progressed.notify_all();
            }
        }
    }

    /// Blocks until the first item is due. `None` ends the thread.
    fn next(&self, state: &mut MutexGuard<State>) -> Option<Work> {
        loop {
            match state.queue.front() {
                Some(&(due, _)) if state.requested <= state.completed && Instant::now() < due => {
                    self.wanted.wait_until(state, due);
                }
                Some(_) => return state.queue.pop_front().map(|(_, work)| work),
                None if state.destroyed => return None,
                None => self.wanted.wait(state),
            }
        }
    }
}

/// The moment at which a stream has finished a piece of work.
#[derive(Clone)]
pub struct Point {
    stream: Arc<Stream>,
    number: u64,
}

impl Point {
    /// Lets the work up to here start.
    pub fn request(&self) {
        self.stream.request(&mut self.stream.state.lock(), self.number);
    }

    /// Blocks until the stream is here.
    pub fn reach(&self) {
        self.stream.reach(&mut self.stream.state.lock(), self.number);
    }

    fn has_succeeded(&self) -> bool {
        let state = self.stream.state.lock();
        state.completed >= self.number && state.outcome(self.number).is_ok()
    }

    fn outcome(&self) -> Result<()> {
        self.stream.state.lock().outcome(self.number)
    }

    /// The outcome of a point that has been reached, for the host. Work submitted from now on runs again.
    pub fn report(&self) -> Result<()> {
        let state = &mut *self.stream.state.lock();
        if let Some((range, _)) = state.failures.last_mut()
            && range.contains(&self.number)
            && *range.end() == u64::MAX
        {
            *range = *range.start()..=state.submitted;
            // The end of the stream moves past the failure.
            state.submitted += 1;
            if state.completed == *range.end() {
                state.completed += 1;
            } else {
                state.queue.push_back((Instant::now(), Box::new(|_| Ok(()))));
            }
        }
        state.outcome(self.number)
    }

    /// A wait of the host.
    pub fn synchronize(&self) -> Result<()> {
        self.stream.device.counters().host_waits += 1;
        self.reach();
        self.report()
    }

    pub fn query(&self) -> Result<()> {
        let reached = self.stream.state.lock().completed >= self.number;
        self.request();
        ensure!(reached, NotReady, "the work has not finished");
        self.report()
    }
}
