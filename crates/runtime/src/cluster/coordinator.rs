//! The store that all processes share, with a time limit on every use of it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{name_processes, settings};
use crate::{Error, Result, background};

/// A long wait for a key is made of waits of this length, between which the news is read.
const SLICE: Duration = Duration::from_secs(1);

/// Keys are written once and never removed.
pub trait Store: Send + Sync {
    /// Tells whether the key was new. If it was not, it keeps its value.
    fn put(&self, key: &str, value: &[u8]) -> Result<bool>;
    /// The key's value, if it has one by the end of the wait.
    fn get(&self, key: &str, wait: Duration) -> Result<Option<Vec<u8>>>;
}

/// What a process brings to a gathering: its bytes, or why it cannot take part.
type Offer = std::result::Result<Vec<u8>, String>;
/// Everyone's bytes, or why the gathering has failed.
type Gathered = std::result::Result<Vec<Vec<u8>>, String>;

pub struct Coordinator {
    store: Arc<dyn Store>,
    /// Keeps apart the keys of the clients that a process makes one after another.
    generation: u32,
    process: u32,
    timeout: Duration,
    deaths: Mutex<BTreeMap<u32, String>>,
    /// Whether a call has not returned. Later ones then fail at once, so that the limit is waited out only once.
    is_stuck: Arc<AtomicBool>,
}

impl Coordinator {
    pub fn new(store: Arc<dyn Store>, process: u32, timeout: Duration) -> Self {
        static GENERATION: AtomicU32 = AtomicU32::new(0);
        Self {
            store,
            generation: GENERATION.fetch_add(1, Ordering::Relaxed),
            process,
            timeout,
            deaths: Mutex::default(),
            is_stuck: Arc::default(),
        }
    }

    pub fn process(&self) -> u32 {
        self.process
    }

    pub fn report_death(&self, process: u32, why: &str) {
        self.deaths.lock().entry(process).or_insert_with(|| why.into());
    }

    /// Fails if one of these is known to have died.
    pub fn check_alive(&self, processes: &[u32]) -> Result<()> {
        match self.deaths.lock().iter().find(|(process, _)| processes.contains(process)) {
            Some((process, why)) => Err(Error::Peer(format!("process {process} has died: {why}"))),
            None => Ok(()),
        }
    }

    pub fn put(&self, key: &str, value: &[u8]) -> Result<bool> {
        let value = value.to_vec();
        self.call(key, Duration::ZERO, move |store, key| store.put(key, &value))
    }

    pub fn get(&self, key: &str, wait: Duration) -> Result<Option<Vec<u8>>> {
        self.call(key, wait, move |store, key| store.get(key, wait))
    }

    /// The store's own calls never return if the process that serves it has stopped, so each gets a thread.
    fn call<T: Send + 'static>(
        &self,
        key: &str,
        wait: Duration,
        work: impl FnOnce(&dyn Store, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let unreachable =
            |why: &str| Error::Peer(format!("the coordinator, which process 0 runs, cannot be reached: {why}"));
        if self.is_stuck.load(Ordering::Relaxed) {
            return Err(unreachable("it does not answer"));
        }
        let key = format!("{}/{key}", self.generation);
        let store = Arc::clone(&self.store);
        let is_stuck = Arc::clone(&self.is_stuck);
        let (sender, answer) = mpsc::channel();
        background::start("store", move || {
            let _ = sender.send(work(&*store, &key));
            is_stuck.store(false, Ordering::Relaxed);
        })?;
        match answer.recv_timeout(wait.saturating_add(self.timeout.max(SLICE))) {
            Ok(outcome) => outcome.map_err(|why| unreachable(&why.to_string())),
            Err(_) => {
                self.is_stuck.store(true, Ordering::Relaxed);
                Err(unreachable("it does not answer"))
            }
        }
    }

    /// Those of `processes` that have not written their key under `topic`.
    pub fn absent(&self, topic: &str, processes: &[u32]) -> Result<Vec<u32>> {
        let mut absent = Vec::new();
        for &process in processes {
            if self.get(&format!("{topic}/{process}"), Duration::ZERO)?.is_none() {
                absent.push(process);
            }
        }
        Ok(absent)
    }

    /// Gives each of `processes` the values of all. The first of them collects those, so that the store is asked a number
    /// of times in proportion to the processes. `purpose` completes "did not".
    pub fn gather<T: DeserializeOwned>(
        &self,
        topic: &str,
        processes: &[u32],
        own: &impl Serialize,
        purpose: &str,
    ) -> Result<Vec<T>> {
        let start = Instant::now();
        let fetch = |key: &dyn std::fmt::Display| loop {
            hip::process::check()?;
            let left = self.timeout.saturating_sub(start.elapsed());
            if let Some(value) = self.get(&format!("{topic}/{key}"), left.min(SLICE))? {
                return Ok(value);
            }
            self.check_alive(processes)?;
            if left.is_zero() {
                let absent = self.absent(topic, processes)?;
                let late = name_processes(if absent.is_empty() { &processes[..1] } else { &absent });
                let limit = format!("{:?} ({})", self.timeout, settings::TIMEOUT);
                return Err(Error::Peer(format!("{late} did not {purpose} within {limit}")));
            }
        };
        self.put(&format!("{topic}/{}", self.process), &encode(&Offer::Ok(encode(own))))?;
        let gathered: Gathered = if self.process == processes[0] {
            let offer_of =
                |process: &u32| fetch(process).and_then(|bytes| decode(&bytes)).map_err(|why| why.to_string())?;
            let gathered: Gathered = processes.iter().map(offer_of).collect();
            self.put(&format!("{topic}/all"), &encode(&gathered))?;
            gathered
        } else {
            decode(&fetch(&"all")?)?
        };
        gathered.map_err(Error::Peer)?.iter().map(|bytes| decode(bytes)).collect()
    }

    /// Makes a gathering fail for all the others, without waiting for them.
    pub fn withdraw(&self, topic: &str, processes: &[u32], why: &str) {
        let failure = encode(&Offer::Err(why.into()));
        for key in [self.process.to_string(), "all".into()] {
            if let Err(error) = self.put(&format!("{topic}/{key}"), &failure) {
                tracing::warn!("{} could not be told that {why}: {error}", name_processes(processes));
            }
        }
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(value).expect("plain data can be written to memory")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let unreadable = |why| Error::Peer(format!("another process has written what this release cannot read: {why}"));
    rmp_serde::from_slice(bytes).map_err(unreadable)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its calls return only once the sender is gone, and it counts them.
    struct Stopped(Mutex<mpsc::Receiver<()>>, AtomicU32);

    impl Store for Stopped {
        fn put(&self, key: &str, _: &[u8]) -> Result<bool> {
            self.get(key, Duration::ZERO).map(|_| true)
        }

        fn get(&self, _: &str, _: Duration) -> Result<Option<Vec<u8>>> {
            self.1.fetch_add(1, Ordering::Relaxed);
            let _ = self.0.lock().recv();
            Ok(None)
        }
    }

    #[test]
    fn a_store_that_has_stopped_is_waited_for_once() {
        let (_sender, receiver) = mpsc::channel();
        let store = Arc::new(Stopped(Mutex::new(receiver), AtomicU32::new(0)));
        let coordinator = Coordinator::new(store.clone(), 1, Duration::from_millis(1));
        for _ in 0..2 {
            let error = coordinator.gather::<u8>("topic", &[0, 1], &0, "come").unwrap_err();
            assert!(error.to_string().contains("process 0 runs, cannot be reached"), "{error}");
        }
        assert!(store.1.load(Ordering::Relaxed) <= 1);
    }
}
