//! The transport that serves any GPU: down to pinned memory, through UCX, and up again.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hip::Address;
use transport::ucx::{Transfer, Worker};

use super::link::Link;
use super::transport::{Announcement, Flight, Header, Message, Transport};
use super::wait::{Progress, Wait};
use crate::fence::Fence;
use crate::memory::Staging;
use crate::profiler::Route;
use crate::queue::StreamKind;
use crate::watcher::Urgency;
use crate::{Device, Result, background};

/// How often UCX gets a turn while no run gives it one.
const IDLE_INTERVAL: Duration = Duration::from_millis(5);

pub struct Ucx {
    worker: Arc<Worker>,
}

/// Starts a worker, and a thread that keeps it going. A peer may still wait for the end of a message, or for an answer,
/// that UCX has taken from us and not yet sent.
pub fn start_worker() -> Result<Arc<Worker>> {
    let worker = Worker::start()?;
    let weak: Weak<Worker> = Arc::downgrade(&worker);
    let keep_going = move || {
        while let Ok(Some(moved)) = hip::process::delay_exit(|| weak.upgrade().map(|worker| worker.progress())) {
            if !moved {
                std::thread::sleep(IDLE_INTERVAL);
            }
        }
    };
    background::start("ucx", keep_going)?;
    Ok(worker)
}

impl Ucx {
    /// `addresses` are those of the workers of the link's processes.
    pub fn connect(link: &Link, worker: &Arc<Worker>, addresses: &[Vec<u8>]) -> Result<Self> {
        for (&process, address) in link.processes().iter().zip(addresses) {
            if process != link.shared().coordinator.process() {
                worker.connect(process, address)?;
            }
        }
        Ok(Self { worker: Arc::clone(worker) })
    }
}

impl Transport for Ucx {
    fn is_host_driven(&self) -> bool {
        true
    }

    fn announce(&self, link: &Link, key: u64, header: &Header, _: &mut Wait) -> Result<Box<dyn Announcement>> {
        let own = link.shared().coordinator.process();
        let tag = |sender: u32| super::hash(&(key, sender));
        let mut receivers = Vec::new();
        let mut transfers = Vec::new();
        for (place, &process) in link.processes().iter().enumerate().filter(|(_, process)| **process != own) {
            receivers.push((process, tag(own)));
            transfers.push((Some(place), self.worker.receive(*header, process, tag(process))?));
        }
        transfers.push((None, self.worker.send(*header, &receivers)?));
        let headers = vec![*header; link.processes().len()];
        Ok(Box::new(Headers { worker: Arc::clone(&self.worker), transfers, headers }))
    }

    fn transfer(&self, link: &Link, sends: &[Message], receives: &[Message], _: &mut Wait) -> Result<Box<dyn Flight>> {
        let worker = Arc::clone(&self.worker);
        let mut flight = Staged { worker, downloads: Vec::new(), sends: Vec::new(), receives: Vec::new() };
        // Bytes that several devices of a process want cross the network once.
        for messages in by_tag(receives) {
            let first = messages[0];
            let staging = Staging::new(first.device.collective_staging(), first.size)?;
            let transfer = self.worker.receive(staging, link.process_of(first.peer), first.tag)?;
            flight.receives.push((transfer, messages.iter().map(|each| (each.device.clone(), each.address)).collect()));
        }
        for messages in by_tag(sends) {
            let Message { device, address, size, tag, .. } = messages[0];
            let mut receivers = Vec::from_iter(messages.iter().map(|each| (link.process_of(each.peer), *tag)));
            receivers.sort_unstable();
            receivers.dedup();
            let staging = Staging::new(device.collective_staging(), *size)?;
            let ready = copy(device, staging.address(), *address, *size, Route::Download)?;
            flight.downloads.push(Download { staging, ready, receivers });
        }
        Ok(Box::new(flight))
    }
}

fn by_tag(messages: &[Message]) -> impl Iterator<Item = Vec<&Message>> {
    let mut classes = BTreeMap::<u64, Vec<&Message>>::new();
    for message in messages {
        classes.entry(message.tag).or_default().push(message);
    }
    classes.into_values()
}

fn copy(device: &Device, to: Address, from: Address, size: u64, route: Route) -> Result<Fence> {
    let queue = device.collective_queue();
    let begun = queue.end();
    device.copy_on(StreamKind::Collective, to, from, size, route)?;
    Ok(Fence::submit(queue, begun))
}

fn waiting(moved: bool) -> Progress {
    if moved { Progress::Moving } else { Progress::Peers }
}

struct Headers {
    worker: Arc<Worker>,
    /// The unfinished ones, each with the place of the header that it brings.
    transfers: Vec<(Option<usize>, Transfer<Header>)>,
    headers: Vec<Header>,
}

impl Flight for Headers {
    fn poll(&mut self) -> Result<Progress> {
        let moved = self.worker.progress();
        for (place, mut transfer) in std::mem::take(&mut self.transfers) {
            match (transfer.poll()?, place) {
                (None, _) => self.transfers.push((place, transfer)),
                (Some(header), Some(place)) => self.headers[place] = header,
                (Some(_), None) => {}
            }
        }
        Ok(if self.transfers.is_empty() { Progress::Done } else { waiting(moved) })
    }
}

impl Announcement for Headers {
    fn headers(&mut self) -> Vec<Header> {
        std::mem::take(&mut self.headers)
    }
}

type Destination = (Device, Address);

struct Download {
    staging: Staging,
    ready: Fence,
    /// Processes, each with the message's tag.
    receivers: Vec<(u32, u64)>,
}

struct Staged {
    worker: Arc<Worker>,
    downloads: Vec<Download>,
    sends: Vec<Transfer<Staging>>,
    /// Each with the places that its bytes go to. The memory is that of the first device.
    receives: Vec<(Transfer<Staging>, Vec<Destination>)>,
}

impl Flight for Staged {
    fn poll(&mut self) -> Result<Progress> {
        for download in std::mem::take(&mut self.downloads) {
            match download.ready.poll().transpose()? {
                Some(()) => self.sends.push(self.worker.send(download.staging, &download.receivers)?),
                None => self.downloads.push(download),
            }
        }
        let moved = self.worker.progress();
        for mut send in std::mem::take(&mut self.sends) {
            match send.poll()? {
                Some(staging) => staging.free_unused(),
                None => self.sends.push(send),
            }
        }
        for (mut receive, places) in std::mem::take(&mut self.receives) {
            match receive.poll()? {
                Some(staging) => upload(staging, &places)?,
                None => self.receives.push((receive, places)),
            }
        }
        Ok(match (self.downloads.len(), self.sends.len() + self.receives.len()) {
            (0, 0) => Progress::Done,
            (1.., _) if !moved => Progress::Device,
            _ => waiting(moved),
        })
    }
}

fn upload(mut staging: Staging, places: &[Destination]) -> Result<()> {
    let size = staging.bytes().len() as u64;
    let mut uploads = Fence::default();
    let copied = places.iter().try_for_each(|(device, to)| {
        copy(device, *to, staging.address(), size, Route::Upload).map(|upload| uploads.extend(&upload))
    });
    // The memory comes free in the order of its own device's queue, which says nothing of the others.
    if places.len() > 1 {
        uploads.then(Urgency::Relaxed, Box::new(move |_| drop(staging)));
    }
    copied
}
