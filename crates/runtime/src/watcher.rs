//! Calls back when a queue's ticks pass.
//!
//! Frontends ask to be told of the end of every run, though they seldom wait for it. Waking a thread for each would
//! cost more than the launch, so such callbacks are served in batches by polling.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hip::process::{self, delay_exit};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::queue::Queue;
use crate::{Result, background};

const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// An urgent callback comes late by at most this part of the time that it has waited.
const URGENT_PRECISION: u32 = 16;

pub type Callback = Box<dyn FnOnce(Result<()>) + Send>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// Somebody is probably blocked.
    Urgent,
    Relaxed,
}

#[derive(Default)]
pub struct Watcher {
    state: Mutex<State>,
    wake: Condvar,
}

#[derive(Default)]
struct State {
    /// In the order of their ticks.
    waiters: VecDeque<Waiter>,
    thread: Thread,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Thread {
    #[default]
    Absent,
    Polling,
    Parked,
}

struct Waiter {
    tick: u64,
    urgent_since: Option<Instant>,
    callback: Callback,
}

impl Queue {
    /// Calls back once the tick has passed or failed: on this thread if it is known to have, else on another.
    pub fn after(self: &Arc<Self>, tick: u64, urgency: Urgency, callback: Callback) {
        if let Some(outcome) = self.outcome(tick).or_else(|| process::check().err().map(|why| Err(why.into()))) {
            return callback(outcome);
        }
        let mut state = self.watcher.state.lock();
        if state.thread == Thread::Absent {
            if background::spawn("events", self, Queue::watch).is_err() {
                drop(state);
                return callback(self.wait(tick));
            }
            state.thread = Thread::Polling;
        }
        let place = match state.waiters.back() {
            Some(last) if last.tick > tick => state.waiters.partition_point(|waiter| waiter.tick <= tick),
            _ => state.waiters.len(),
        };
        let urgent_since = (urgency == Urgency::Urgent).then(Instant::now);
        state.waiters.insert(place, Waiter { tick, urgent_since, callback });
        let wake = urgency == Urgency::Urgent || state.thread == Thread::Parked;
        drop(state);
        if wake {
            self.watcher.wake.notify_one();
        }
    }

    /// Keeps a value until the work submitted so far is over.
    pub fn retire(self: &Arc<Self>, value: impl Send + 'static) {
        self.after(self.end(), Urgency::Relaxed, Box::new(|_| drop(value)));
    }

    fn watch(&self) {
        let mut state = self.watcher.state.lock();
        loop {
            if state.waiters.is_empty() {
                state.thread = Thread::Parked;
                self.watcher.wake.wait_for(&mut state, background::LINGER);
                if state.waiters.is_empty() {
                    state.thread = Thread::Absent;
                    return;
                }
                state.thread = Thread::Polling;
            }
            if MutexGuard::unlocked(&mut state, || delay_exit(|| self.serve())).is_err() {
                return;
            }
            match state.most_urgent() {
                Some((tick, _)) if self.is_due(tick) => {}
                urgent => {
                    let nap = urgent.map_or(POLL_INTERVAL, |(_, since)| since.elapsed() / URGENT_PRECISION);
                    self.watcher.wake.wait_for(&mut state, nap.min(POLL_INTERVAL));
                }
            }
        }
    }

    /// Whether no earlier tick is pending, so that blocking on this one delays nobody.
    fn is_due(&self, tick: u64) -> bool {
        tick <= self.completed() + 1
    }

    fn serve(&self) {
        let urgent = self.watcher.state.lock().most_urgent();
        match urgent {
            Some((tick, _)) if self.is_due(tick) => drop(self.wait(tick)),
            _ => self.poll(),
        }
        let mut state = self.watcher.state.lock();
        let outcomes: Vec<_> = state.waiters.iter().map_while(|waiter| self.outcome(waiter.tick)).collect();
        let served: Vec<_> = state.waiters.drain(..outcomes.len()).collect();
        drop(state);
        for (waiter, outcome) in served.into_iter().zip(outcomes) {
            (waiter.callback)(outcome);
        }
    }
}

impl State {
    fn most_urgent(&self) -> Option<(u64, Instant)> {
        self.waiters.iter().find_map(|waiter| Some((waiter.tick, waiter.urgent_since?)))
    }
}
