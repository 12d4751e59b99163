//! Waiting for other processes, for no longer than the limit.

use std::time::{Duration, Instant};

use super::link::Link;
use super::settings;
use crate::{Error, Result};

/// How often a process that waits asks the store whether another has given up.
const NEWS_INTERVAL: Duration = Duration::from_millis(400);
/// How long a wait only yields between polls. After that it naps for a part of the time that it has waited.
const YIELD: Duration = Duration::from_micros(500);
const NAP_FRACTION: u32 = 16;
const MAX_NAP: Duration = Duration::from_millis(1);

/// How something that is polled is doing, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Done,
    /// It waits for work on a device of this process, which may take as long as it likes.
    Device,
    /// It waits for other processes, and bytes have just moved.
    Moving,
    Peers,
}

pub struct Wait<'a> {
    link: &'a Link,
    /// What the processes are doing, for messages.
    activity: &'a str,
    /// The key under which a process that gives up says why.
    alarm: String,
    since: Instant,
    /// The last time that it was not other processes that were waited for.
    peers_since: Instant,
    last_news: Instant,
}

impl<'a> Wait<'a> {
    pub fn new(link: &'a Link, activity: &'a str, alarm: String) -> Self {
        let now = Instant::now();
        Self { link, activity, alarm, since: now, peers_since: now, last_news: now }
    }

    /// Starts the time limit anew.
    pub fn restart(&mut self) {
        let now = Instant::now();
        self.since = now;
        self.peers_since = now;
    }

    /// What to do between two polls. Fails if there is no more hope.
    pub fn pause(&mut self, progress: Progress) -> Result<()> {
        match progress {
            Progress::Done => {
                self.restart();
                return Ok(());
            }
            Progress::Device => self.peers_since = Instant::now(),
            Progress::Moving => self.since = Instant::now(),
            Progress::Peers => {}
        }
        self.check()?;
        let shared = self.link.shared();
        if self.peers_since.elapsed() >= shared.settings.timeout {
            let process = shared.coordinator.process();
            let limit = format!("{:?} ({})", shared.settings.timeout, settings::TIMEOUT);
            return Err(Error::Stalled(format!("process {process} waited {limit} in {}", self.activity)));
        }
        match self.since.elapsed() {
            _ if progress == Progress::Moving => {}
            waited if waited < YIELD => std::thread::yield_now(),
            waited => std::thread::sleep(MAX_NAP.min(waited / NAP_FRACTION)),
        }
        Ok(())
    }

    /// Fails if a process is known to have died or given up. The news is never much older than [`NEWS_INTERVAL`].
    pub fn check(&mut self) -> Result<()> {
        hip::process::check()?;
        self.link.check()?;
        if self.last_news.elapsed() < NEWS_INTERVAL {
            return Ok(());
        }
        self.last_news = Instant::now();
        let coordinator = &self.link.shared().coordinator;
        coordinator.check_alive(self.link.processes())?;
        match coordinator.get(&self.alarm, Duration::ZERO)? {
            Some(why) => Err(Error::Peer(String::from_utf8_lossy(&why).into())),
            None => Ok(()),
        }
    }

    /// Polls until the answer is [`Progress::Done`].
    pub fn until(&mut self, mut poll: impl FnMut() -> Result<Progress>) -> Result<()> {
        self.restart();
        loop {
            let progress = poll()?;
            self.pause(progress)?;
            if progress == Progress::Done {
                return Ok(());
            }
        }
    }
}
