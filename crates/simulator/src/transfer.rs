//! Copies and fills.

use std::ptr;
use std::sync::Arc;

use crate::device::Device;
use crate::error::{Result, ensure, error};
use crate::memory::{Allocation, Memory};
use crate::stream::{Point, Stream};

/// Where the caller says that one end of a copy is.
#[derive(Clone, Copy)]
pub enum Side {
    Host,
    Device,
    Either,
    /// On this device, which the stream's device need not have been given access to.
    Peer(&'static Device),
}

/// A checked range of memory.
struct Span {
    address: u64,
    /// `None` for pageable memory.
    allocation: Option<Arc<Allocation>>,
}

impl Span {
    fn new(memory: &Memory, stream: &Stream, (address, side): (u64, Side), size: u64) -> Result<Self> {
        let span = Self { address, allocation: memory.find(address)? };
        if let Some(allocation) = &span.allocation {
            let offset = address - allocation.address;
            let whole = allocation.size;
            ensure!(
                size <= whole - offset,
                InvalidValue,
                "{size} bytes at offset {offset} are out of bounds of an allocation of {whole} bytes"
            );
        }
        let user = stream.device;
        match (side, span.owner()) {
            (Side::Host, Some(_)) => Err(error!(InvalidMemcpyDirection, "{address:#x} is not host memory")),
            (Side::Device, None) if span.is_pageable() => {
                Err(error!(InvalidValue, "{address:#x} is not device memory"))
            }
            (Side::Peer(named), owner) if owner != Some(named) => {
                Err(error!(InvalidValue, "{address:#x} is not memory of {named}"))
            }
            (Side::Peer(named), _) if user != named && !user.is_linked_to(named) => {
                Err(error!(PeerAccessUnsupported, "{user} has no peer access to {named}"))
            }
            (Side::Device | Side::Either, Some(owner)) if !user.reaches(owner) => {
                Err(error!(InvalidValue, "{address:#x} is memory of {owner}, but the stream is of {user}"))
            }
            _ => Ok(span),
        }
    }

    fn owner(&self) -> Option<&'static Device> {
        self.allocation.as_ref()?.owner()
    }

    fn is_pageable(&self) -> bool {
        self.allocation.is_none()
    }

    /// Where the host holds it, when the stream gets to it.
    fn host(&self) -> Result<*mut u8> {
        let address = self.address;
        match &self.allocation {
            None => Ok(address as *mut u8),
            Some(allocation) if allocation.is_freed() => {
                Err(error!(IllegalAddress, "use after free: {address:#x} was freed with a transfer pending").printed())
            }
            Some(allocation) => Ok(allocation.host(address)),
        }
    }
}

/// Queues a copy, and waits for it if it touches pageable memory or if `blocking` is set.
///
/// # Safety
/// An address of pageable memory must be valid for `size` bytes.
pub unsafe fn copy(
    memory: &Memory,
    stream: &Arc<Stream>,
    to: (u64, Side),
    from: (u64, Side),
    size: u64,
    blocking: bool,
) -> Result<()> {
    if size == 0 {
        return Ok(());
    }
    let (to, from) = (Span::new(memory, stream, to, size)?, Span::new(memory, stream, from, size)?);
    ensure!(to.address.abs_diff(from.address) >= size, InvalidValue, "the two ranges of a copy overlap");
    let blocking = blocking || to.is_pageable() || from.is_pageable();
    let done = stream.submit(move || {
        // SAFETY: each span is within an allocation that it holds, or is the caller's, who waits for this.
        unsafe { ptr::copy(from.host()?, to.host()?, size as usize) };
        if let (Some(receiver), Some(sender)) = (to.owner(), from.owner())
            && receiver != sender
        {
            receiver.counters().peer_bytes_received += size;
        }
        Ok(())
    });
    finish(&done, blocking)
}

/// Queues the writing of `count` copies of `pattern`, and waits for it if `blocking` is set.
pub fn fill<const N: usize>(
    memory: &Memory,
    stream: &Arc<Stream>,
    to: u64,
    pattern: [u8; N],
    count: u64,
    blocking: bool,
) -> Result<()> {
    if count == 0 {
        return Ok(());
    }
    ensure!(to.is_multiple_of(N as u64), InvalidValue, "{to:#x} is not aligned to {N} bytes");
    let size = count.saturating_mul(N as u64);
    let to = Span::new(memory, stream, (to, Side::Device), size)?;
    let done = stream.submit(move || {
        let start = to.host()?;
        let size = size as usize;
        // SAFETY: the span is within an allocation that it holds, and each step doubles the part that is filled.
        unsafe {
            start.copy_from(pattern.as_ptr(), N);
            let mut filled = N;
            while filled < size {
                start.add(filled).copy_from(start, filled.min(size - filled));
                filled *= 2;
            }
        }
        Ok(())
    });
    finish(&done, blocking)
}

fn finish(done: &Point, blocking: bool) -> Result<()> {
    if blocking { done.synchronize() } else { Ok(()) }
}
