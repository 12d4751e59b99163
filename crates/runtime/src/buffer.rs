//! An array in a device's memory, or in pinned host memory.

use std::sync::{Arc, mpsc};

use executable::{ALIGNMENT, Array, MemoryKind};
use hip::{Address, ForeignStream};
use parking_lot::Mutex;

use crate::contents::{Contents, Filled, Loan, Storage};
use crate::error::require;
use crate::fence::Fence;
use crate::memory::Allocation;
use crate::profiler::Route;
use crate::queue::StreamKind;
use crate::transfer::{self, Move, PeerCopier, Place};
use crate::{Device, Error, Event, HostArray, Result};

pub struct Buffer {
    device: Device,
    array: Arc<Array>,
    state: Mutex<State>,
}

struct State {
    /// `None` once deleted or donated.
    contents: Option<Arc<Contents>>,
    /// One for each library that has been given the address.
    external: Vec<Arc<Storage>>,
}

impl Buffer {
    #[inline]
    pub(crate) fn new(device: &Device, array: Arc<Array>, contents: Arc<Contents>) -> Self {
        Self {
            device: device.clone(),
            array,
            state: Mutex::new(State { contents: Some(contents), external: Vec::new() }),
        }
    }

    #[inline]
    pub(crate) fn filled(device: &Device, array: Arc<Array>, filled: Filled) -> Self {
        let contents = Contents::enqueued(device, array.memory, filled);
        Self::new(device, array, contents)
    }

    pub(crate) fn owning(device: &Device, array: Array, allocation: Allocation, ready: Fence) -> Self {
        Self::filled(device, Arc::new(array), Filled::new(allocation, ready))
    }

    /// Copies an array from the host, which has been read when this returns.
    pub fn upload(device: &Device, array: Array, from: HostArray) -> Result<Self> {
        let (allocation, ready) = transfer::upload(device, &array, from)?;
        Ok(Self::owning(device, array, allocation, ready))
    }

    pub fn uninitialized(device: &Device, array: Array) -> Result<Self> {
        let allocation = device.allocate_array(array.memory, transfer::checked_bytes(&array)?)?;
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
        let loan = Loan { address, memory: array.memory, queue: Arc::clone(queue), give_back: Some(give_back) };
        let storage = copy.map_or(Storage::Foreign(loan), Storage::Own);
        Ok(Self::filled(device, Arc::new(array), Filled { storage: Arc::new(storage), ready }))
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn array(&self) -> &Array {
        &self.array
    }

    /// Ends when the contents have been computed.
    pub fn ready(&self) -> Event {
        self.contents().map_or_else(Event::failed, |contents| contents.ready())
    }

    /// Frees the memory once pending work and other libraries are done with it.
    pub fn delete(&self) {
        drop(self.take_contents());
    }

    pub fn is_deleted(&self) -> bool {
        self.state.lock().contents.is_none()
    }

    /// Starts a copy to the host, in `layout` (minor to major) or else row-major.
    pub fn download(&self, layout: Option<Vec<usize>>, to: Box<dyn AsMut<[u8]> + Send>) -> Result<Event> {
        hip::process::check()?;
        transfer::download(self, self.contents()?, layout, to)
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
        let contents = self.contents()?;
        let array = Arc::new(Array { memory, ..self.array().clone() });
        let size = array.bytes();
        if contents.is_enqueued() {
            return Ok(Self::filled(device, array, copy(&contents, [&self.device, device], memory, size)?));
        }
        let producers = Vec::from_iter(contents.producer());
        let ends = [self.device.clone(), device.clone()];
        let work = move |_: &dyn Fn() -> Result<()>| {
            let filled = copy(&contents, ends.each_ref(), memory, size)?;
            let work = filled.ready.clone();
            Ok((vec![filled], work))
        };
        let line = self.device.backlog().line();
        let (_, mut results) =
            line.push(producers, [device].into_iter(), [(device, memory)].into_iter(), false, Box::new(work));
        Ok(Self::new(device, array, results.remove(0)))
    }

    /// The address, which stays valid while an external reference is held. Those of a pending run's results are waited for.
    pub fn address(&self) -> Result<usize> {
        let external = self.state.lock().external.last().cloned();
        let storage = external.map_or_else(|| self.pin().map(|filled| filled.storage), Ok)?;
        Ok(storage.address().raw())
    }

    /// Keeps the memory allocated and unchanged, even if the buffer is deleted or donated.
    pub fn add_external_reference(&self) -> Result<()> {
        let storage = self.pin()?.storage;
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
        let ready = self.pin()?.ready;
        ready.check()?;
        for event in ready.timepoints().iter().filter_map(|timepoint| timepoint.queue.event(timepoint.tick)) {
            stream.wait(self.device.hip(), &event)?;
        }
        Ok(())
    }

    /// Waits until the work that fills it is enqueued.
    pub(crate) fn pin(&self) -> Result<Filled> {
        let mut ready = Fence::default();
        let storage = self.contents()?.pin(&mut ready)?;
        Ok(Filled { storage, ready })
    }

    #[inline]
    pub(crate) fn contents(&self) -> Result<Arc<Contents>> {
        self.state.lock().contents.clone().ok_or_else(deleted)
    }

    pub(crate) fn take_contents(&self) -> Result<Arc<Contents>> {
        self.state.lock().contents.take().ok_or_else(deleted)
    }

    /// Undoes [`Self::take_contents`].
    pub(crate) fn restore(&self, contents: Arc<Contents>) {
        self.state.lock().contents = Some(contents);
    }
}

/// Enqueues a copy of an array to this memory of the receiver.
fn copy(contents: &Contents, [sender, receiver]: [&Device; 2], memory: MemoryKind, size: u64) -> Result<Filled> {
    let mut source_ready = Fence::default();
    let storage = contents.pin(&mut source_ready)?;
    let allocation = receiver.allocate_array(memory, size)?;
    let from = Place { device: 0, memory: storage.memory(), address: storage.address() };
    let to =
        Place { device: usize::from(receiver != sender), memory: allocation.memory(), address: allocation.address() };
    let mut copier = PeerCopier::new([sender, receiver].into_iter().take(to.device + 1));
    let copied = copier.copy(StreamKind::Compute, &[Move { from, to, size }]);
    let mut ready = copier.finish(copied)?;
    ready.extend(&source_ready);
    Ok(Filled::new(allocation, ready))
}

fn deleted() -> Error {
    Error::InvalidArgument("the buffer has been deleted or donated".into())
}
