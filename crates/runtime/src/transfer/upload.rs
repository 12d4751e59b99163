//! Copies from the host. The caller's thread fills pinned pieces while the device takes the earlier ones.

use executable::{Array, DType, MemoryKind, TensorType};
use hip::Address;

use super::nibbles::DeviceBytes;
use super::strides::Reader;
use super::{HostArray, chunks};
use crate::fence::Fence;
use crate::memory::{Allocation, Staging};
use crate::profiler::{self, Activity, Route};
use crate::{Device, Result};

/// An array of this size or more is copied beside the device's pending work. A smaller one is not worth the events.
const OVERLAPPED: u64 = 1 << 20;

pub fn upload(device: &Device, array: &Array, from: HostArray) -> Result<(Allocation, Fence)> {
    hip::process::check()?;
    let reader = Reader::new(&array.ty, from, array.layout.as_deref())?;
    let reader = DeviceBytes { reader, packed: array.is_packed.then(|| array.ty.elements()) };
    let size = array.bytes();
    let allocation = device.allocate_array(array.memory, size)?;
    if allocation.memory() == MemoryKind::PinnedHost {
        // A block of the spill may still be in use. A tick that has failed is over too.
        let _ = device.queue().wait(allocation.previous_use());
        hip::process::check()?;
        let mut staging = Staging::over(allocation, size);
        reader.read(0, staging.bytes());
        return Ok((staging.into_allocation(), Fence::default()));
    }
    let allocation = device.memory().exchange_for_upload(allocation, size);
    let ready = if size >= OVERLAPPED {
        send_overlapped(device, &allocation, &reader, size)?
    } else {
        send_in_order(device, allocation.address(), &reader, size)?
    };
    Ok((allocation, ready))
}

/// Writes bytes to device memory, after all pending work.
pub fn upload_bytes(device: &Device, to: Address, bytes: &[u8]) -> Result<Fence> {
    let size = bytes.len() as u64;
    let reader = Reader::new(&TensorType::new(DType::U8, &[size]), HostArray { bytes, strides: None }, None)?;
    send_in_order(device, to, &DeviceBytes { reader, packed: None }, size)
}

fn send_in_order(device: &Device, to: Address, reader: &DeviceBytes, size: u64) -> Result<Fence> {
    let queue = device.queue();
    let begun = queue.end();
    let mut ready = Fence::default();
    for (offset, size) in chunks(size) {
        let mut staging = Staging::new(device.pinned(), size)?;
        reader.read(offset, staging.bytes());
        device.copy(to.offset(offset), staging.address(), size, Route::Upload)?;
        ready = Fence::submit(queue, begun);
    }
    Ok(ready)
}

/// The copies wait only for the work that used the memory before, and each frees its piece as soon as it is over.
fn send_overlapped(device: &Device, to: &Allocation, reader: &DeviceBytes, size: u64) -> Result<Fence> {
    let queue = device.queue();
    let upload_queue = device.upload_queue();
    let begun = queue.end();
    let stream = upload_queue.stream()?;
    if let Some(event) = queue.event(to.previous_use()) {
        stream.wait(&event)?;
    }
    let sent = chunks(size).try_for_each(|(offset, size)| {
        let mut staging = Staging::new(device.staging(), size)?;
        reader.read(offset, staging.bytes());
        let copy_begun = upload_queue.end();
        let copy = || stream.copy(to.address().offset(offset), staging.address(), size);
        profiler::record(device, stream, Activity::Copy(Route::Upload, size), copy)?;
        queue.join(upload_queue, upload_queue.submit(copy_begun))
    });
    let ready = Fence::submit(queue, begun);
    sent.map(|()| ready)
}
