//! One run on a link.
//!
//! It opens with a header from each process, which says what that process is about to run. No array moves until all
//! agree, so processes that run different programs get an error in place of each other's bytes, and the link stays good.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use executable::Exchange;
use parking_lot::MutexGuard;

use super::link::Link;
use super::transport::{Announcement, Flight, Header, Message, Part, Transport};
use super::wait::{Progress, Wait};
use crate::{Error, Result};

/// What a header says.
#[derive(Clone, PartialEq)]
pub struct Intent {
    /// A hash of all that the processes must agree on, or `None` if this one cannot take part.
    pub identity: Option<u64>,
    /// The name of what it runs, or why it cannot.
    pub text: String,
}

impl Intent {
    fn to_header(&self) -> Header {
        let mut header = [0; size_of::<Header>()];
        let identity = self.identity.map_or(0, |identity| identity | 1);
        for (place, byte) in header.iter_mut().zip(identity.to_le_bytes().into_iter().chain(self.text.bytes())) {
            *place = byte;
        }
        header
    }

    fn from_header(header: &Header) -> Self {
        let (identity, text) = header.split_first_chunk().expect("a header is longer than a hash");
        let text = String::from_utf8_lossy(text).trim_end_matches('\0').into();
        Self { identity: Some(u64::from_le_bytes(*identity)).filter(|&identity| identity != 0), text }
    }
}

enum State {
    Announced(Box<dyn Announcement>),
    Agreed,
    /// Every process knows that the run does not take place.
    CalledOff,
}

pub struct Session<'a> {
    link: &'a Arc<Link>,
    transport: &'a dyn Transport,
    /// The IDs of the run's devices.
    ids: &'a [u32],
    name: Arc<str>,
    key: u64,
    state: State,
    intents: Vec<Intent>,
    /// How often each kind of exchange has been started.
    counts: HashMap<u64, u64>,
    wait: Wait<'a>,
    _turn: MutexGuard<'a, u64>,
}

impl<'a> Session<'a> {
    /// Sends the header, and does not wait for those of the others.
    pub(super) fn open(link: &'a Arc<Link>, ids: &'a [u32], name: &'a str, intent: &Intent) -> Result<Self> {
        let mut turn = link.take_turn()?;
        let transport = link.transport()?;
        *turn += 1;
        let key = super::hash(&(link.ids(), *turn));
        let mut wait = link.wait(name);
        let shared_name = Arc::from(name);
        let announced = transport.announce(link, key, &intent.to_header(), &mut wait).and_then(|announcement| {
            // This thread may wait for a whole device, as a free does, before it next polls.
            announcement.on_devices().map(|flight| link.watch(flight, &shared_name)).transpose()?;
            Ok(announcement)
        });
        let announcement = announced.map_err(|error| link.fail(&error, name))?;
        Ok(Self {
            link,
            transport,
            ids,
            name: shared_name,
            key,
            state: State::Announced(announcement),
            intents: Vec::new(),
            counts: HashMap::new(),
            wait,
            _turn: turn,
        })
    }

    /// Waits until all processes are known to run the same. Tells whether that is news.
    pub fn agree(&mut self) -> Result<bool> {
        let State::Announced(announcement) = &mut self.state else { return Ok(false) };
        self.wait.until(|| announcement.poll())?;
        self.intents = announcement.headers().iter().map(Intent::from_header).collect();
        let objection = self.objection();
        self.state = if objection.is_some() { State::CalledOff } else { State::Agreed };
        objection.map_or(Ok(true), |why| Err(Error::Peer(why)))
    }

    fn objection(&self) -> Option<String> {
        let own_process = self.link.shared().coordinator.process();
        let all = || self.link.processes().iter().copied().zip(&self.intents);
        if let Some((process, Intent { text, .. })) = all().find(|(_, intent)| intent.identity.is_none()) {
            return Some(format!("process {process} cannot run {}: {text}", self.name));
        }
        let own = self.intent_of(own_process);
        let (process, other) = all().find(|(_, intent)| intent.identity != own.identity)?;
        let difference = match other.text == own.text {
            true => format!("another {} than process {own_process}, with other shapes, constants or devices", own.text),
            false => format!("{} where process {own_process} runs {}", other.text, own.text),
        };
        Some(format!("process {process} runs {difference}; all processes must run the same programs in the same order"))
    }

    /// What a process has announced, once all have agreed.
    pub(super) fn intent_of(&self, process: u32) -> &Intent {
        &self.intents[self.link.processes().partition_point(|&earlier| earlier < process)]
    }

    pub fn is_host_driven(&self) -> bool {
        self.transport.is_host_driven()
    }

    /// A number for the next exchange of this kind, which is new and which all its processes come to.
    pub fn next_key(&mut self, kind: &impl Hash) -> u64 {
        let kind = super::hash(kind);
        let count = self.counts.entry(kind).or_default();
        *count += 1;
        super::hash(&(self.key, kind, *count))
    }

    /// Starts messages. Returns their flight if later work must not be enqueued until that is done.
    pub fn transfer(&mut self, sends: &[Message], receives: &[Message]) -> Result<Option<Box<dyn Flight>>> {
        let flight = self.transport.transfer(self.link, sends, receives, &mut self.wait)?;
        self.wait.restart();
        if self.is_host_driven() {
            return Ok(Some(flight));
        }
        self.link.watch(flight, &self.name).map(|()| None)
    }

    /// Enqueues the transport's own collective for a group, and tells whether it has one.
    pub fn collective(&mut self, exchange: &Exchange, group: &[u32], size: u64, parts: &[Part]) -> Result<bool> {
        let ids = Vec::from_iter(group.iter().map(|&index| self.ids[index as usize]));
        match self.transport.collective(self.link, exchange, &ids, size, parts, &mut self.wait)? {
            Some(flight) => self.link.watch(flight, &self.name).map(|()| true),
            None => Ok(false),
        }
    }

    /// What to do between two polls.
    pub fn pause(&mut self, progress: Progress) -> Result<()> {
        self.wait.pause(progress)
    }

    /// Takes the outcome of enqueuing the run. After a failure, nothing on a device waits for a peer any more.
    pub fn conclude(&mut self, outcome: Result<()>) -> Result<()> {
        match outcome.and_then(|()| self.agree().map(drop)) {
            Err(error) if !matches!(self.state, State::CalledOff) => {
                let verdict = self.link.fail(&error, &self.name);
                Err(if matches!(error, Error::Peer(_) | Error::Stalled(_)) { verdict } else { error })
            }
            outcome => outcome,
        }
    }

    /// Ends the session once the run's work is submitted. A failure from now on finds that work on the queues.
    pub fn close(self) -> Result<()> {
        self.link.check()
    }
}

/// Tells the other processes, in place of a session, why this one cannot take part.
pub(super) fn excuse(link: &Arc<Link>, why: &Error) {
    let intent = Intent { identity: None, text: why.to_string() };
    if let Ok(mut session) = Session::open(link, link.ids(), "a program", &intent) {
        // The caller has the better error.
        let _ = session.conclude(Ok(()));
    }
}
