//! Work on the devices of a cluster: a program's runs, and arrays that go from one process to another.

use std::sync::Arc;

use executable::{Array, Exchange, Executable, MemoryKind, Step};

use super::link::Link;
use super::session::{Intent, Session};
use super::transport::Message;
use super::wait::Progress;
use super::{Cluster, GlobalDevice};
use crate::error::require;
use crate::fence::Fence;
use crate::watcher::Urgency;
use crate::{Buffer, Device, Error, Event, Result};

/// The devices that a program runs on.
#[derive(Clone)]
pub struct Placement {
    ids: Vec<u32>,
    /// The positions of those of this process.
    local: Vec<usize>,
    /// Present if this process takes part, and the program moves bytes between any two.
    link: Option<Arc<Link>>,
    identity: u64,
}

impl Placement {
    pub(crate) fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// Whether its runs meet those of other processes.
    pub(crate) fn is_linked(&self) -> bool {
        self.link.is_some()
    }

    pub(crate) fn local_indices(&self) -> impl ExactSizeIterator<Item = usize> {
        self.local.iter().copied()
    }

    pub(crate) fn begin<'a>(&'a self, name: &'a str) -> Result<Option<Session<'a>>> {
        let intent = || Intent { identity: Some(self.identity), text: name.into() };
        self.link.as_ref().map(|link| Session::open(link, &self.ids, name, &intent())).transpose()
    }

    /// Tells the other processes, in place of a run, why this one cannot take part.
    pub(crate) fn excuse(&self, why: &Error) {
        if let Some(link) = &self.link {
            excuse(link, why);
        }
    }
}

fn excuse(link: &Arc<Link>, why: &Error) {
    let intent = Intent { identity: None, text: why.to_string() };
    if let Ok(mut session) = Session::open(link, link.ids(), "a program", &intent) {
        // The caller has the better error.
        let _ = session.conclude(Ok(()));
    }
}

impl Cluster {
    /// `ids` are by replica and then by partition.
    pub fn place(&self, executable: &Executable, ids: &[u32]) -> Result<Placement> {
        let devices = ids.iter().map(|&id| self.device(id)).collect::<Result<Vec<_>>>()?;
        let local = Vec::from_iter((0..ids.len()).filter(|&index| devices[index].local.is_some()));
        let crosses =
            |step: &Step| matches!(step, Step::Exchange { exchange, .. } if spans_processes(exchange, &devices));
        let is_linked = !local.is_empty() && executable.variants.iter().any(|variant| variant.schedule.any(crosses));
        let link = is_linked.then(|| self.link(ids));
        Ok(Placement { ids: ids.to_vec(), local, link, identity: super::hash(&(executable.fingerprint(), ids)) })
    }

    /// Sends an array to a device of another process, which calls [`Self::receive`] with the same key. Both wait for the
    /// other to call.
    pub fn send(&self, buffer: &Buffer, to: u32, key: i64) -> Result<Event> {
        hip::process::check()?;
        let device = buffer.device();
        let link = self.link_between(device, to)?;
        let computed = buffer.pin().and_then(|filled| filled.ready.wait().map(|()| filled.storage));
        let storage = computed.inspect_err(|why| excuse(&link, why))?;
        let array = buffer.array();
        let layout = Vec::from_iter(array.layout.iter().flatten().map(|dim| format!(" {dim}"))).concat();
        let text = format!("{}{LAYOUT}{layout}", describe(array));
        let (done, _) = carry(&link, array, key, text, true, |size, tag| Message {
            device: device.clone(),
            address: storage.address(),
            size,
            peer: to,
            tag,
        })?;
        Ok(done.event(Urgency::Relaxed))
    }

    /// The array that the device `from` sends under this key. It keeps the layout that it has there.
    pub fn receive(&self, device: &Device, mut array: Array, from: u32, key: i64) -> Result<Buffer> {
        hip::process::check()?;
        let link = self.link_between(device, from)?;
        let allocate = || device.allocate(MemoryKind::Device, crate::transfer::checked_bytes(&array)?);
        let allocation = allocate().inspect_err(|why| excuse(&link, why))?;
        let (ready, sender) = carry(&link, &array, key, describe(&array), false, |size, tag| Message {
            device: device.clone(),
            address: allocation.address(),
            size,
            peer: from,
            tag,
        })?;
        let dims = sender.split_once(LAYOUT).map(|(_, layout)| layout.split_whitespace().map(str::parse).collect());
        array.layout = match dims {
            Some(Ok(dims)) if Vec::is_empty(&dims) => None,
            Some(Ok(dims)) if dims.len() == array.ty.rank() => Some(dims),
            _ => return Err(Error::Unfit(format!("the layout of an array of {} is too long to send", array.ty))),
        };
        Ok(Buffer::owning(device, Array { memory: MemoryKind::Device, ..array }, allocation, ready))
    }

    fn link_between(&self, own: &Device, other: u32) -> Result<Arc<Link>> {
        require!(self.device(other)?.local.is_none(), "device {other} is of this process, and needs no sending");
        let id = self.devices().iter().position(|device| device.local.as_ref() == Some(own));
        let id = id.ok_or_else(|| Error::InvalidArgument(format!("{own} belongs to another client")))?;
        Ok(self.link(&[id as u32, other]))
    }
}

/// What comes before the dimensions of a layout, minor to major, in a sender's header.
const LAYOUT: &str = " to send";

fn describe(array: &Array) -> String {
    format!("a device_put of {} bytes", array.bytes())
}

/// Moves one array over a link of two devices. Returns the work on this device, and the text of the other's header.
fn carry(
    link: &Arc<Link>,
    array: &Array,
    key: i64,
    text: String,
    is_sender: bool,
    message: impl FnOnce(u64, u64) -> Message,
) -> Result<(Fence, String)> {
    let intent = Intent { identity: Some(super::hash(&(key, &array.ty))), text };
    let mut session = Session::open(link, link.ids(), "a device_put", &intent)?;
    let messages = [message(array.bytes(), session.next_key(&key))];
    let Message { device, peer, size, .. } = &messages[0];
    let queue = device.queue();
    let side = device.collective_queue();
    let begun = queue.end();
    let side_begun = side.end();
    let mut enqueue = || {
        session.agree()?;
        if *size == 0 {
            return Ok(());
        }
        // Earlier work may still be using the memory.
        side.join(queue, queue.submit(begun))?;
        let flight = if is_sender { session.transfer(&messages, &[]) } else { session.transfer(&[], &messages) };
        if let Some(mut flight) = flight? {
            while let waiting @ (Progress::Device | Progress::Moving | Progress::Peers) = flight.poll()? {
                session.pause(waiting)?;
            }
        }
        queue.join(side, side.submit(side_begun))
    };
    let outcome = enqueue();
    session.conclude(outcome).inspect_err(|_| side.drain())?;
    let done = Fence::submit(queue, begun);
    let other = session.intent_of(link.process_of(*peer)).text.clone();
    session.close().map(|()| (done, other))
}

fn spans_processes(exchange: &Exchange, devices: &[&GlobalDevice]) -> bool {
    let differ = |one: u32, other: u32| devices[one as usize].process != devices[other as usize].process;
    match exchange {
        Exchange::Permute { pairs } => pairs.iter().any(|&(from, to)| differ(from, to)),
        _ => exchange.groups().iter().any(|group| group.iter().any(|&member| differ(group[0], member))),
    }
}
