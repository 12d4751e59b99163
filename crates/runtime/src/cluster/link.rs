//! A set of devices in several processes, with the transport between them.
//!
//! A failure in the middle of a run leaves its messages in disorder, so it ends the link for good. The first process to
//! fail raises an alarm in the store, which the others see as soon as they wait, and each of them answers. The first
//! then writes the verdict that all report: the cause and, if that names nobody, who has not answered.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use hip::process::delay_exit;
use parking_lot::{Mutex, MutexGuard};

use super::transport::{Flight, Transport};
use super::wait::Wait;
use super::{Shared, name_processes, setup};
use crate::{Device, Error, Result, background};

/// How long the processes have to answer an alarm. No transport is aborted sooner, because an aborted kernel may pass
/// on bytes that mean nothing, and its peers must know by then.
const ROLL_CALL: Duration = Duration::from_secs(2);

pub struct Link {
    shared: Arc<Shared>,
    /// Both are sorted.
    ids: Vec<u32>,
    processes: Vec<u32>,
    name: u64,
    /// How many runs there have been. Its lock is held for the whole of one.
    runs: Mutex<u64>,
    transport: OnceLock<Result<Box<dyn Transport>>>,
    failure: Mutex<Option<Error>>,
    watched: Mutex<Watched>,
}

/// The flights that are on the devices, oldest first, each with the name of its program.
#[derive(Default)]
struct Watched {
    flights: VecDeque<(Box<dyn Flight>, Arc<str>)>,
    has_thread: bool,
}

impl Link {
    pub(super) fn new(shared: &Arc<Shared>, ids: Vec<u32>) -> Self {
        let mut link = Self {
            shared: Arc::clone(shared),
            name: super::hash(&ids),
            ids,
            processes: Vec::new(),
            runs: Mutex::new(0),
            transport: OnceLock::new(),
            failure: Mutex::new(None),
            watched: Mutex::default(),
        };
        link.processes = link.processes_of(&link.ids);
        link
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.shared
    }

    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    pub fn processes(&self) -> &[u32] {
        &self.processes
    }

    pub fn process_of(&self, id: u32) -> u32 {
        self.shared.devices[id as usize].process
    }

    /// Sorted, and each once.
    pub fn processes_of(&self, ids: &[u32]) -> Vec<u32> {
        let mut processes = Vec::from_iter(ids.iter().map(|&id| self.process_of(id)));
        processes.sort_unstable();
        processes.dedup();
        processes
    }

    pub fn local_device(&self, id: u32) -> Option<&Device> {
        self.shared.devices[id as usize].local.as_ref()
    }

    pub fn local_devices(&self) -> impl Iterator<Item = &Device> {
        self.ids.iter().filter_map(|&id| self.local_device(id))
    }

    /// The link's own key in the store for a topic.
    pub fn key(&self, topic: &str) -> String {
        format!("{:016x}/{topic}", self.name)
    }

    pub fn wait<'a>(&'a self, activity: &'a str) -> Wait<'a> {
        Wait::new(self, activity, self.key("alarm"))
    }

    /// The right to run, with the count of runs so far.
    pub fn take_turn(&self) -> Result<MutexGuard<'_, u64>> {
        let timeout = self.shared.settings.timeout;
        let busy = || {
            Error::Unfit(format!(
                "another program has been running on {self} for {timeout:?}, on another thread or around this call"
            ))
        };
        let turn = self.runs.try_lock_for(timeout).ok_or_else(busy)?;
        self.check().map(|()| turn)
    }

    /// The first call chooses it, together with the other processes.
    pub fn transport(&self) -> Result<&dyn Transport> {
        let choose = || {
            setup::choose(self).map_err(|error| match error {
                // All processes come to this one alike.
                Error::Unfit(_) => error,
                _ => self.fail(&error, "connecting"),
            })
        };
        self.transport.get_or_init(choose).as_deref().map_err(Error::clone)
    }

    pub fn check(&self) -> Result<()> {
        self.failure.lock().clone().map_or(Ok(()), Err)
    }

    /// Ends the link in all its processes, unless it has ended, and returns the error that they report.
    pub fn fail(&self, error: &Error, activity: &str) -> Error {
        let mut failure = self.failure.lock();
        if let Some(known) = &*failure {
            return known.clone();
        }
        let own = self.shared.coordinator.process();
        let cause = match error {
            Error::Peer(cause) | Error::Stalled(cause) => cause.clone(),
            _ => format!("process {own} failed in {activity}: {error}"),
        };
        let on_devices = self.transport.get().and_then(|chosen| chosen.as_ref().ok()).filter(|it| !it.is_host_driven());
        let condemn = |error: Error| {
            for device in self.local_devices().filter(|_| on_devices.is_some()) {
                device.queue().condemn(&error);
            }
            error
        };
        condemn(Error::Peer(cause.clone()));
        let alarmed = Instant::now();
        let verdict = self.confer(&cause, matches!(error, Error::Stalled(_)), on_devices.is_some());
        if verdict.is_err() && on_devices.is_some() {
            std::thread::sleep(ROLL_CALL.saturating_sub(alarmed.elapsed()));
        }
        let verdict =
            verdict.unwrap_or_else(|why| if why.to_string() == cause { cause } else { format!("{cause}; {why}") });
        let error = condemn(Error::Peer(format!("{verdict}. No more programs can run on {self} together")));
        if let Some(transport) = on_devices {
            transport.abort();
        }
        failure.insert(error).clone()
    }

    /// Raises the alarm or answers it, and returns the verdict.
    fn confer(&self, cause: &str, needs_culprit: bool, needs_grace: bool) -> Result<String> {
        let coordinator = &self.shared.coordinator;
        let is_first = coordinator.put(&self.key("alarm"), cause.as_bytes())?;
        coordinator.put(&self.key(&format!("answer/{}", coordinator.process())), b"")?;
        if !is_first {
            let verdict = coordinator.get(&self.key("verdict"), 4 * ROLL_CALL)?;
            let verdict =
                verdict.map_or_else(|| coordinator.get(&self.key("alarm"), Duration::ZERO), |it| Ok(Some(it)))?;
            return Ok(verdict.map_or(cause.into(), |text| String::from_utf8_lossy(&text).into()));
        }
        let mut verdict = cause.to_owned();
        if needs_culprit || needs_grace {
            std::thread::sleep(ROLL_CALL);
        }
        if needs_culprit {
            verdict += &match &*coordinator.absent(&self.key("answer"), &self.processes)? {
                [] => "; all processes were waiting, so their devices may have taken different paths".into(),
                absent => format!("; {} did not answer", name_processes(absent)),
            };
        }
        coordinator.put(&self.key("verdict"), verdict.as_bytes())?;
        Ok(verdict)
    }

    /// Has a thread see to it that work on the devices ends, which it would not if a peer were gone.
    pub fn watch(self: &Arc<Self>, flight: Box<dyn Flight>, program: &Arc<str>) -> Result<()> {
        let mut watched = self.watched.lock();
        if !watched.has_thread {
            background::spawn("watchdog", self, Self::keep_watch)?;
            watched.has_thread = true;
        }
        watched.flights.push_back((flight, Arc::clone(program)));
        Ok(())
    }

    fn keep_watch(&self) {
        loop {
            let mut watched = self.watched.lock();
            let Some((mut flight, program)) = watched.flights.pop_front() else {
                watched.has_thread = false;
                return;
            };
            drop(watched);
            let _ = delay_exit(move || {
                if let Err(error) = self.wait(&program).until(|| flight.poll())
                    && hip::process::check().is_ok()
                {
                    self.fail(&error, &program);
                }
            });
        }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ids[..] {
            [first, .., last] if self.ids.len() > 8 => {
                write!(f, "the {} devices from {first} to {last}", self.ids.len())
            }
            _ => write!(f, "the devices {:?}", self.ids),
        }
    }
}
