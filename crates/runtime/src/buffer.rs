//! An array in a device's memory, or in pinned host memory.

use std::sync::{Arc, mpsc};

use executable::{ALIGNMENT, Array, MemoryKind};
use hip::{Address, ForeignStream};
use parking_lot::Mutex;

use crate::error::require;
use crate::fence::Fence;
use crate::memory::Allocation;
use crate::profiler::Route;
use crate::queue::{Queue, StreamKind};
use crate::transfer::{self, Move, PeerCopier, Place};
use crate::watcher::Urgency;
use crate::{Device, Error, Event, HostArray, Result};

/// A buffer's bytes. Whoever enqueues work on them holds a reference until it is submitted, so a sole holder may
/// enqueue writes.
pub(crate) enum Storage {
    Own(Allocation),
    Foreign(Loan),
}

/// Another library's memory, which is never written.
pub(crate) struct Loan {
    address: Address,
    queue: Arc<Queue>,
    give_back: Option<Box<dyn FnOnce() + Send>>,
}

// SAFETY: the closure is only reached through `&mut self`.
unsafe impl Sync for Loan {}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(give_back) = self.give_back.take() {
            self.queue.after(self.queue.end(), Urgency::Relaxed, Box::new(|_| give_back()));
        }
    }
}

impl Storage {
    #[inline]
    pub fn address(&self) -> Address {
        match self {
            Storage::Own(allocation) => allocation.address(),
            Storage::Foreign(loan) => loan.address,
        }
    }
}

pub struct Buffer {
    device: Device,
    array: Arc<Array>,
    ready: Fence,
    state: Mutex<State>,
}

struct State {
    /// `None` once deleted or donated.
    storage: Option<Arc<Storage>>,
    /// One for each library that has been given the address.
    external: Vec<Arc<Storage>>,
}

impl Buffer {
    pub(crate) fn new(device: &Device, array: Arc<Array>, storage: Arc<Storage>, ready: Fence) -> Self {
        let state = Mutex::new(State { storage: Some(storage), external: Vec::new() });
        Self { device: device.clone(), array, ready, state }
    }

    pub(crate) fn owning(device: &Device, array: Array, allocation: Allocation, ready: Fence) -> Self {
        Self::new(device, Arc::new(array), Arc::new(Storage::Own(allocation)), ready)
    }

    /// Copies an array from the host, which has been read when this returns.
    pub fn upload(device: &Device, array: Array, from: HostArray) -> Result<Self> {
        let (allocation, ready) = transfer::upload(device, &array, from)?;
        Ok(Self::owning(device, array, allocation, ready))
    }

    pub fn uninitialized(device: &Device, array: Array) -> Result<Self> {
        let allocation = device.allocate(array.memory, transfer::checked_bytes(&array)?)?;
        Ok(Self::owning(device, array, allocation, Fence::default()))
    }

    /// Views another library's memory, which holds the array once the work now on `stream` is over. `give_back` is
    /// called when we are done with it, unless this fails. Memory that kernels could not read as it is aligned is
    /// copied.
    pub fn foreign(
        device: &Device,
        array: Array,
        address: Address,
        stream: Option<ForeignStream>,
        give_back: Box<dyn FnOnce() + Send>,
    ) -> Result<Self> {
        hip::process::check()?;
        let queue = device.queue();
        let size = transfer::checked_bytes(&array)?;
        require!(size == 0 || address != Address::default(), "the address of an array of {} is null", array.ty);
        let begun = queue.end();
        if let Some(stream) = stream {
            let written = hip::Event::new(device.hip())?;
            stream.record(&written)?;
            queue.stream()?.wait(&written)?;
        }
        let is_aligned = size == 0 || (address.raw() as u64).is_multiple_of(ALIGNMENT);
        let copy = if is_aligned { None } else { Some(device.allocate(array.memory, size)?) };
        if let Some(copy) = &copy {
            device.copy(copy.address(), address, size, Route::Local)?;
        }
        let ready = Fence::submit(queue, begun);
        let loan = Loan { address, queue: Arc::clone(queue), give_back: Some(give_back) };
        let storage = copy.map_or(Storage::Foreign(loan), Storage::Own);
        Ok(Self::new(device, Arc::new(array), Arc::new(storage), ready))
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn array(&self) -> &Array {
        &self.array
    }

    /// Ends when the contents have been computed.
    pub fn ready(&self) -> Event {
        match self.storage() {
            Ok(_) => self.ready.clone().event(Urgency::Urgent),
            Err(deleted) => Event::failed(deleted),
        }
    }

    /// Frees the memory once pending work and other libraries are done with it.
    pub fn delete(&self) {
        drop(self.take_storage());
    }

    pub fn is_deleted(&self) -> bool {
        self.state.lock().storage.is_none()
    }

    /// Starts a copy to the host, in `layout` (minor to major) or else row-major.
    pub fn download(&self, layout: Option<Vec<usize>>, to: Box<dyn AsMut<[u8]> + Send>) -> Result<Event> {
        hip::process::check()?;
        transfer::download(self, self.storage()?, layout, to)
    }

    /// Waits for the contents, and gives them in row-major order.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        struct Destination(Vec<u8>, mpsc::Sender<Vec<u8>>);
        impl AsMut<[u8]> for Destination {
            fn as_mut(&mut self) -> &mut [u8] {
                &mut self.0
            }
        }
        impl Drop for Destination {
            fn drop(&mut self) {
                let _ = self.1.send(std::mem::take(&mut self.0));
            }
        }
        let (sender, receiver) = mpsc::channel();
        self.download(None, Box::new(Destination(vec![0; self.array.ty.bytes() as usize], sender)))?.wait()?;
        Ok(receiver.recv().unwrap_or_default())
    }

    /// A copy through the host, if a program wants its 4-bit elements stored otherwise, as those before format 3 do.
    pub fn repacked_for(&self, wanted: &Array) -> Result<Option<Self>> {
        if self.array.is_packed == wanted.is_packed || self.array.ty != wanted.ty {
            return Ok(None);
        }
        let array = Array { is_packed: wanted.is_packed, ..self.array().clone() };
        Self::upload(&self.device, array, HostArray { bytes: &self.to_bytes()?, strides: None }).map(Some)
    }

    pub fn copy_to(&self, device: &Device, memory: MemoryKind) -> Result<Self> {
        hip::process::check()?;
        let storage = self.storage()?;
        let size = self.array.bytes();
        let allocation = device.allocate(memory, size)?;
        let from = Place { device: 0, memory: self.array.memory, address: storage.address() };
        let to = Place { device: usize::from(*device != self.device), memory, address: allocation.address() };
        let mut copier = PeerCopier::new([&self.device, device].into_iter().take(to.device + 1));
        let copied = copier.copy(StreamKind::Compute, &[Move { from, to, size }]);
        let mut ready = copier.finish(copied)?;
        ready.extend(&self.ready);
        Ok(Self::owning(device, Array { memory, ..self.array().clone() }, allocation, ready))
    }

    /// The address, which stays valid while an external reference is held.
    pub fn address(&self) -> Result<usize> {
        let state = self.state.lock();
        state.storage.as_ref().or(state.external.last()).map(|storage| storage.address().raw()).ok_or_else(deleted)
    }

    /// Keeps the memory allocated and unchanged, even if the buffer is deleted or donated.
    pub fn add_external_reference(&self) -> Result<()> {
        let storage = self.storage()?;
        self.state.lock().external.push(storage);
        Ok(())
    }

    pub fn remove_external_reference(&self) -> Result<()> {
        let reference = self.state.lock().external.pop();
        require!(reference.is_some(), "the buffer has no external reference to remove");
        Ok(())
    }

    /// Makes later work on another library's stream wait for the contents.
    pub fn order_before(&self, stream: ForeignStream) -> Result<()> {
        hip::process::check()?;
        self.ready.check()?;
        for event in self.ready.timepoints().iter().filter_map(|timepoint| timepoint.queue.event(timepoint.tick)) {
            stream.wait(self.device.hip(), &event)?;
        }
        Ok(())
    }

    pub(crate) fn fence(&self) -> &Fence {
        &self.ready
    }

    #[inline]
    pub(crate) fn storage(&self) -> Result<Arc<Storage>> {
        self.state.lock().storage.clone().ok_or_else(deleted)
    }

    pub(crate) fn take_storage(&self) -> Result<Arc<Storage>> {
        self.state.lock().storage.take().ok_or_else(deleted)
    }

    /// Undoes [`Self::take_storage`].
    pub(crate) fn restore(&self, storage: Arc<Storage>) {
        self.state.lock().storage = Some(storage);
    }
}

fn deleted() -> Error {
    Error::InvalidArgument("the buffer has been deleted or donated".into())
}
