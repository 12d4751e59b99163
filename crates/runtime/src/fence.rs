//! The work on devices that an array or a run depends on.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::Result;
use crate::queue::Queue;
use crate::watcher::{Callback, Urgency};

/// A tick of a queue.
#[derive(Clone)]
pub struct Timepoint {
    pub queue: Arc<Queue>,
    pub tick: u64,
}

impl Timepoint {
    #[inline]
    fn outcome(&self) -> Option<Result<()>> {
        self.queue.outcome(self.tick)
    }

    fn has_failed(&self) -> bool {
        matches!(self.outcome(), Some(Err(_)))
    }
}

/// At most one timepoint a queue. A failure of any of it is a failure of the whole.
#[derive(Clone, Default)]
pub struct Fence(SmallVec<[Timepoint; 1]>);

impl Fence {
    /// The work that has been enqueued since the queue's end was `begun`.
    pub fn submit(queue: &Arc<Queue>, begun: u64) -> Self {
        Self(smallvec![Timepoint { tick: queue.submit(begun), queue: Arc::clone(queue) }])
    }

    pub fn timepoints(&self) -> &[Timepoint] {
        &self.0
    }

    /// Adds the timepoints of `other` that have not been seen to pass. Of two on one queue, a failed one prevails, or else
    /// the later.
    #[inline]
    pub fn extend(&mut self, other: &Fence) {
        for timepoint in other.0.iter().filter(|timepoint| !matches!(timepoint.outcome(), Some(Ok(())))) {
            match self.0.iter_mut().find(|own| Arc::ptr_eq(&own.queue, &timepoint.queue)) {
                Some(own) if (timepoint.has_failed(), timepoint.tick) > (own.has_failed(), own.tick) => {
                    own.tick = timepoint.tick
                }
                Some(_) => {}
                None => self.0.push(timepoint.clone()),
            }
        }
    }

    /// The failure that has been seen, if any.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.0.iter().filter_map(Timepoint::outcome).collect()
    }

    /// How it ended, or `None` if it has not, after asking the devices.
    pub fn poll(&self) -> Option<Result<()>> {
        let outcomes = self.0.iter().map(|Timepoint { queue, tick }| {
            queue.outcome(*tick).or_else(|| match hip::process::check() {
                Ok(()) => {
                    queue.poll();
                    queue.outcome(*tick)
                }
                Err(why) => Some(Err(why.into())),
            })
        });
        outcomes.collect()
    }

    pub fn wait(&self) -> Result<()> {
        self.0.iter().try_for_each(|timepoint| timepoint.queue.wait(timepoint.tick))
    }

    /// Calls back once all of it has passed, or some has failed.
    pub fn then(mut self, urgency: Urgency, callback: Callback) {
        let Some(Timepoint { queue, tick }) = self.0.pop() else { return callback(Ok(())) };
        if self.0.is_empty() {
            return queue.after(tick, urgency, callback);
        }
        let rest = move |outcome: Result<()>| match outcome {
            Ok(()) => self.then(urgency, callback),
            failure => callback(failure),
        };
        queue.after(tick, urgency, Box::new(rest));
    }
}
