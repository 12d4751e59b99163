//! What moves bytes between processes. All its work on a device goes on that device's collective queue.

use executable::Exchange;
use hip::Address;

use super::link::Link;
use super::wait::{Progress, Wait};
use crate::{Device, Result};

/// What each process tells the others before a run.
pub type Header = [u8; 192];

/// Bytes that a device of this process sends or receives.
pub struct Message {
    pub device: Device,
    pub address: Address,
    pub size: u64,
    /// The ID of the device at the other end.
    pub peer: u32,
    /// The same at both ends. Messages with one tag hold the same bytes.
    pub tag: u64,
}

/// The operand and the result of a collective, on a device of this process.
pub struct Part {
    pub device: Device,
    pub from: Address,
    pub to: Address,
}

/// Work that a transport has started.
pub trait Flight: Send {
    fn poll(&mut self) -> Result<Progress>;
}

pub trait Announcement: Flight {
    /// The header of each process, in their order, once it is done.
    fn headers(&mut self) -> Vec<Header>;

    /// Its part that waits for peers on the devices, if it has one.
    fn on_devices(&self) -> Option<Box<dyn Flight>> {
        None
    }
}

/// The processes of a link make the same calls in the same order, as far as each takes part. `wait` is for a call that
/// must connect first.
pub trait Transport: Send + Sync {
    /// Whether the host moves the bytes, so that later work may be enqueued only once a flight is done. Otherwise a
    /// flight is on the queues from the start, and is polled only to see it fail.
    fn is_host_driven(&self) -> bool;

    /// Gives every process this one's header. `key` is new, and the same in all.
    fn announce(&self, link: &Link, key: u64, header: &Header, wait: &mut Wait) -> Result<Box<dyn Announcement>>;

    fn transfer(
        &self,
        link: &Link,
        sends: &[Message],
        receives: &[Message],
        wait: &mut Wait,
    ) -> Result<Box<dyn Flight>>;

    /// Starts one group's exchange of operands of `size` bytes, if the transport has a collective of its own for it.
    /// `ids` are the group's devices.
    fn collective(
        &self,
        _link: &Link,
        _exchange: &Exchange,
        _ids: &[u32],
        _size: u64,
        _parts: &[Part],
        _wait: &mut Wait,
    ) -> Result<Option<Box<dyn Flight>>> {
        Ok(None)
    }

    /// Ends all work that waits for a peer on a device. Its results mean nothing.
    fn abort(&self) {}
}
