//! Things that end, well or badly.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::fence::Fence;
use crate::watcher::{Callback, Urgency};
use crate::{Error, Result};

#[derive(Clone)]
pub struct Event(Kind);

#[derive(Clone)]
enum Kind {
    Work(Fence, Urgency),
    Promised(Arc<Slot>),
}

#[derive(Default)]
struct Slot {
    state: Mutex<(Option<Result<()>>, Vec<Callback>)>,
    settled: Condvar,
}

impl Fence {
    pub fn event(self, urgency: Urgency) -> Event {
        Event(Kind::Work(self, urgency))
    }
}

impl Event {
    pub fn ready() -> Self {
        Fence::default().event(Urgency::Relaxed)
    }

    pub fn failed(error: Error) -> Self {
        let (promise, event) = Self::pending();
        promise.settle(Err(error));
        event
    }

    /// An event that the host ends.
    pub fn pending() -> (Promise, Self) {
        let slot = Arc::new(Slot::default());
        (Promise(Some(Arc::clone(&slot))), Self(Kind::Promised(slot)))
    }

    /// How it ended, or `None` if it has not.
    pub fn poll(&self) -> Option<Result<()>> {
        match &self.0 {
            Kind::Work(fence, _) => fence.poll(),
            Kind::Promised(slot) => slot.state.lock().0.clone().or(hip::process::check().err().map(|e| Err(e.into()))),
        }
    }

    pub fn wait(&self) -> Result<()> {
        match &self.0 {
            Kind::Work(fence, _) => fence.wait(),
            Kind::Promised(slot) => {
                let mut state = slot.state.lock();
                loop {
                    if let Some(outcome) = &state.0 {
                        return outcome.clone();
                    }
                    hip::process::check()?;
                    slot.settled.wait(&mut state);
                }
            }
        }
    }

    /// As [`Self::poll`], but gives an event that the host ends up to this long.
    pub(crate) fn wait_for(&self, patience: Duration) -> Option<Result<()>> {
        if let Kind::Promised(slot) = &self.0 {
            slot.settled.wait_while_for(&mut slot.state.lock(), |state| state.0.is_none(), patience);
        }
        self.poll()
    }

    /// Calls back once, perhaps before returning. The callback should not wait for other events.
    pub fn on_ready(&self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        match &self.0 {
            Kind::Work(fence, urgency) => fence.clone().then(*urgency, Box::new(callback)),
            Kind::Promised(slot) => {
                let mut state = slot.state.lock();
                if state.0.is_none() && hip::process::check().is_ok() {
                    return state.1.push(Box::new(callback));
                }
                drop(state);
                callback(self.wait());
            }
        }
    }
}

/// The right to end an [`Event`]. Dropping it fails the event, so that nobody waits for ever.
pub struct Promise(Option<Arc<Slot>>);

impl Promise {
    pub fn settle(mut self, outcome: Result<()>) {
        if let Some(slot) = self.0.take() {
            slot.settle(outcome);
        }
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        if let Some(slot) = self.0.take() {
            slot.settle(Err(Error::Internal("the work that this event stands for was abandoned".into())));
        }
    }
}

impl Slot {
    fn settle(&self, outcome: Result<()>) {
        let (_, callbacks) = std::mem::replace(&mut *self.state.lock(), (Some(outcome.clone()), Vec::new()));
        self.settled.notify_all();
        for callback in callbacks {
            callback(outcome.clone());
        }
    }
}
