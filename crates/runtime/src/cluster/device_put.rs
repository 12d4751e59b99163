//! Arrays that go from one process to another, outside any program.

use std::sync::Arc;

use executable::{Array, MemoryKind};

use super::Cluster;
use super::link::Link;
use super::session::{Intent, Session, excuse};
use super::transport::Message;
use super::wait::Progress;
use crate::error::require;
use crate::fence::Fence;
use crate::watcher::Urgency;
use crate::{Buffer, Device, Error, Event, Result};

impl Cluster {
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
