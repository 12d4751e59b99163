//! Work that another thread enqueues, so that its caller need not wait: a run whose loops or branches the host decides,
//! and whatever reads the results of one before it is enqueued.
//!
//! Each device has a *line* of such jobs, which a thread takes in order. So one run's temporaries are free before the next
//! asks for its own. A job only ever waits for earlier ones, and no lines can deadlock.
//!
//! A caller who has waited for a run and then calls again has given up, as after Ctrl-C, or is another thread. Later jobs
//! therefore get a new line. Such a run is stopped once nobody has its results. One that was never waited for is always
//! finished, as it is on any backend: a loop of calls that is being timed drops all results but the last. So is one
//! with side effects.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use executable::MemoryKind;
use hip::process::delay_exit;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::contents::{Contents, Filled};
use crate::fence::Fence;
use crate::watcher::Urgency;
use crate::{Device, Error, Event, Promise, Result, background};

/// A caller who finds this many jobs in line waits for one to end, but no longer than lets Python answer a signal.
const MAX_QUEUED: usize = 32;
const MAX_HOLD_UP: Duration = Duration::from_millis(200);
/// How often a job asks whether it is still wanted.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

thread_local! {
    static IS_IN_JOB: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread works for a job, and so must not wait for a [`Backlog`], which may hold that very job.
pub fn is_in_job() -> bool {
    IS_IN_JOB.get()
}

/// Does a part of a job on a thread that is not its line's.
pub fn in_job<T>(work: impl FnOnce() -> T) -> T {
    let outer = IS_IN_JOB.replace(true);
    let outcome = work();
    IS_IN_JOB.set(outer);
    outcome
}

/// What a job has enqueued: its results, and all its work.
pub type Enqueued = (Vec<Filled>, Fence);

/// It calls its argument now and then, and gives up if that fails.
type Work = Box<dyn FnOnce(&dyn Fn() -> Result<()>) -> Result<Enqueued> + Send>;

/// A job, as its results know it.
pub struct PendingRun {
    enqueued: Event,
    work: OnceLock<Fence>,
    is_awaited: AtomicBool,
    /// The jobs whose results it reads.
    producers: Vec<Weak<PendingRun>>,
}

impl PendingRun {
    /// Ends once its results are settled. The caller is about to wait for that.
    pub fn enqueued(self: &Arc<Self>) -> &Event {
        let mut open = vec![Arc::clone(self)];
        while let Some(run) = open.pop() {
            if !run.is_awaited.swap(true, Ordering::Relaxed) {
                open.extend(run.producers.iter().filter_map(Weak::upgrade));
            }
        }
        &self.enqueued
    }

    /// Ends once its results are computed.
    pub fn await_results(self: &Arc<Self>) -> Event {
        self.enqueued();
        self.done(Urgency::Urgent)
    }

    /// The same, for those who may never look.
    pub fn done(self: &Arc<Self>, urgency: Urgency) -> Event {
        let (promise, event) = Event::pending();
        let run = Arc::clone(self);
        self.enqueued.on_ready(move |outcome| match (outcome, run.work.get()) {
            (Ok(()), Some(work)) => work.clone().then(urgency, Box::new(|outcome| promise.settle(outcome))),
            (failure, _) => promise.settle(failure),
        });
        event
    }

    fn is_awaited(&self) -> bool {
        self.is_awaited.load(Ordering::Relaxed)
    }
}

struct Job {
    results: Results,
    work: Work,
}

struct Results {
    run: Arc<PendingRun>,
    promise: Promise,
    contents: Vec<Weak<Contents>>,
    has_side_effects: bool,
}

impl Results {
    fn are_abandoned(&self) -> bool {
        !self.has_side_effects
            && self.run.is_awaited()
            && self.contents.iter().all(|contents| contents.strong_count() == 0)
    }

    fn settle(self, outcome: Result<Enqueued>) {
        let contents = self.contents.iter().map(Weak::upgrade);
        match outcome {
            Ok((results, work)) => {
                for (contents, filled) in contents.zip(results) {
                    if let Some(contents) = contents {
                        contents.settle(Ok(filled));
                    }
                }
                self.run.work.get_or_init(|| work);
                self.promise.settle(Ok(()));
            }
            Err(error) => {
                for contents in contents.flatten() {
                    contents.settle(Err(error.clone()));
                }
                self.promise.settle(Err(error));
            }
        }
    }
}

/// A device's pending work.
#[derive(Default)]
pub struct Backlog {
    line: Mutex<Arc<Line>>,
    /// The last job that involves the device, which may be in another's line.
    latest: Mutex<Weak<PendingRun>>,
}

impl Backlog {
    /// The line that a new job joins.
    pub fn line(&self) -> Arc<Line> {
        let mut line = self.line.lock();
        if line.is_awaited() {
            *line = Arc::default();
        }
        Arc::clone(&line)
    }

    /// Waits for the jobs so far, which give back their temporaries and arguments. Tells whether there were any.
    pub fn wait(&self) -> bool {
        let latest = self.latest.lock().upgrade();
        let Some(run) = latest.filter(|run| !is_in_job() && !run.is_awaited() && run.enqueued.poll().is_none()) else {
            return false;
        };
        // A failure is for the results to report.
        let _ = run.enqueued.wait();
        true
    }
}

#[derive(Default)]
pub struct Line {
    state: Mutex<LineState>,
    filled: Condvar,
    shortened: Condvar,
}

#[derive(Default)]
struct LineState {
    current: Option<Arc<PendingRun>>,
    jobs: VecDeque<Job>,
    has_thread: bool,
}

impl Line {
    pub fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.current.is_none() && state.jobs.is_empty()
    }

    fn is_awaited(&self) -> bool {
        let state = self.state.lock();
        state.current.iter().chain(state.jobs.iter().map(|job| &job.results.run)).any(|run| run.is_awaited())
    }

    /// Has `work` done after the `producers`. Gives the contents of its results, which lie on these devices and in these
    /// memories.
    pub fn push<'a>(
        self: &Arc<Self>,
        mut producers: Vec<Arc<PendingRun>>,
        devices: impl Iterator<Item = &'a Device>,
        results: impl Iterator<Item = (&'a Device, MemoryKind)>,
        has_side_effects: bool,
        work: Work,
    ) -> (Arc<PendingRun>, Vec<Arc<Contents>>) {
        producers.dedup_by(|one, other| Arc::ptr_eq(one, other));
        let (promise, enqueued) = Event::pending();
        let run = Arc::new(PendingRun {
            enqueued,
            work: OnceLock::new(),
            is_awaited: AtomicBool::new(false),
            producers: producers.iter().map(Arc::downgrade).collect(),
        });
        for device in devices {
            *device.backlog().latest.lock() = Arc::downgrade(&run);
        }
        let contents = Vec::from_iter(results.map(|(device, memory)| Contents::pending(device, memory, &run)));
        let results = Results {
            run: Arc::clone(&run),
            promise,
            contents: contents.iter().map(Arc::downgrade).collect(),
            has_side_effects,
        };
        self.append(Job { results, work });
        (run, contents)
    }

    fn append(self: &Arc<Self>, job: Job) {
        let mut state = self.state.lock();
        if state.jobs.len() >= MAX_QUEUED {
            self.shortened.wait_for(&mut state, MAX_HOLD_UP);
        }
        if !state.has_thread && background::spawn("runs", self, Self::serve).is_err() {
            drop(state);
            return in_job(|| self.perform(job));
        }
        state.has_thread = true;
        state.jobs.push_back(job);
        drop(state);
        self.filled.notify_one();
    }

    fn serve(&self) {
        IS_IN_JOB.set(true);
        let mut state = self.state.lock();
        loop {
            if state.jobs.is_empty() {
                self.filled.wait_for(&mut state, background::LINGER);
            }
            let Some(job) = state.jobs.pop_front() else {
                state.has_thread = false;
                return;
            };
            state.current = Some(Arc::clone(&job.results.run));
            self.shortened.notify_all();
            // At exit the job is dropped, which fails its event.
            let _ = MutexGuard::unlocked(&mut state, || delay_exit(|| self.perform(job)));
        }
    }

    fn perform(&self, Job { results, work }: Job) {
        let checked = Cell::new(Instant::now());
        let go_on = || {
            if results.run.is_awaited() && checked.get().elapsed() >= CHECK_INTERVAL {
                checked.set(Instant::now());
                self.drop_abandoned();
            }
            if results.are_abandoned() { Err(Error::Abandoned) } else { Ok(()) }
        };
        let attempt = || {
            for producer in results.run.producers.iter().filter_map(Weak::upgrade) {
                while producer.enqueued.wait_for(CHECK_INTERVAL).is_none() {
                    go_on()?;
                }
            }
            work(&go_on)
        };
        let outcome = catch_unwind(AssertUnwindSafe(attempt));
        self.state.lock().current = None;
        results.settle(outcome.unwrap_or_else(|_| Err(Error::Internal("pjrt-rocm panicked in a pending run".into()))));
    }

    /// The last go first, since they may hold the results of those before them.
    fn drop_abandoned(&self) {
        loop {
            let mut state = self.state.lock();
            let place = state.jobs.iter().rposition(|job| job.results.are_abandoned());
            let Some(Job { results, work }) = place.and_then(|place| state.jobs.remove(place)) else { return };
            drop(state);
            drop(work);
            results.settle(Err(Error::Abandoned));
        }
    }
}
