//! What a buffer holds: memory with the work that fills it or, at first, the promise of a pending run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use executable::MemoryKind;
use hip::Address;
use parking_lot::Mutex;

use crate::fence::Fence;
use crate::memory::Allocation;
use crate::pending::PendingRun;
use crate::profiler::Route;
use crate::queue::Queue;
use crate::watcher::Urgency;
use crate::{Device, Error, Event, Result};

/// An array's bytes. Whoever enqueues work on them holds a reference until it is submitted, which *pins* them: only
/// bytes that are not pinned are written over, or moved to another memory.
pub enum Storage {
    Own(Allocation),
    Foreign(Loan),
}

/// Another library's memory, which is never written.
pub struct Loan {
    pub address: Address,
    pub memory: MemoryKind,
    pub queue: Arc<Queue>,
    pub give_back: Option<Box<dyn FnOnce() + Send>>,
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

    /// Where the bytes are. Those of an array that has been spilled are not where its memory kind says.
    pub fn memory(&self) -> MemoryKind {
        match self {
            Storage::Own(allocation) => allocation.memory(),
            Storage::Foreign(loan) => loan.memory,
        }
    }
}

/// Bytes that hold an array once some work is over.
#[derive(Clone)]
pub struct Filled {
    pub storage: Arc<Storage>,
    pub ready: Fence,
}

impl Filled {
    pub fn new(allocation: Allocation, ready: Fence) -> Self {
        Self { storage: Arc::new(Storage::Own(allocation)), ready }
    }
}

/// A buffer shares these with the pending runs that read it.
pub struct Contents {
    state: Mutex<State>,
    /// By the clock of the device's [spill](crate::memory::Spill).
    last_use: AtomicU64,
}

enum State {
    Pending(Arc<PendingRun>),
    /// Its run could not be enqueued.
    Failed(Error),
    Enqueued(Filled),
}

impl Contents {
    /// `memory` is the array's memory kind.
    #[inline]
    pub fn enqueued(device: &Device, memory: MemoryKind, filled: Filled) -> Arc<Self> {
        Self::new(device, memory, State::Enqueued(filled))
    }

    pub fn pending(device: &Device, memory: MemoryKind, run: &Arc<PendingRun>) -> Arc<Self> {
        Self::new(device, memory, State::Pending(Arc::clone(run)))
    }

    pub fn failed(device: &Device, memory: MemoryKind, error: Error) -> Arc<Self> {
        Self::new(device, memory, State::Failed(error))
    }

    #[inline]
    fn new(device: &Device, memory: MemoryKind, state: State) -> Arc<Self> {
        let contents = Arc::new(Self { state: Mutex::new(state), last_use: AtomicU64::new(0) });
        if let Some(spill) = device.spill().filter(|_| memory == MemoryKind::Device) {
            spill.register(&contents);
        }
        contents
    }

    pub fn settle(&self, outcome: Result<Filled>) {
        *self.state.lock() = outcome.map_or_else(State::Failed, State::Enqueued);
    }

    #[inline]
    pub fn is_enqueued(&self) -> bool {
        matches!(*self.state.lock(), State::Enqueued(_))
    }

    /// The run that has yet to be enqueued for it, if any.
    pub fn producer(&self) -> Option<Arc<PendingRun>> {
        match &*self.state.lock() {
            State::Pending(run) => Some(Arc::clone(run)),
            _ => None,
        }
    }

    /// Waits until its work is enqueued, and adds that to `work`.
    #[inline]
    pub fn pin(&self, work: &mut Fence) -> Result<Arc<Storage>> {
        loop {
            let run = match &*self.state.lock() {
                State::Pending(run) => Arc::clone(run),
                State::Failed(error) => return Err(error.clone()),
                State::Enqueued(Filled { storage, ready }) => {
                    work.extend(ready);
                    return Ok(Arc::clone(storage));
                }
            };
            run.enqueued().wait()?;
        }
    }

    /// Ends when the array has been computed.
    pub fn ready(&self) -> Event {
        let run = match &*self.state.lock() {
            State::Pending(run) => Arc::clone(run),
            State::Failed(error) => return Event::failed(error.clone()),
            State::Enqueued(filled) => return filled.ready.clone().event(Urgency::Urgent),
        };
        run.await_results()
    }

    /// The bytes, pinned, if they are in this memory and nothing else can see them.
    #[inline]
    pub fn exclusive(self: &Arc<Self>, suits: impl FnOnce(MemoryKind) -> bool) -> Option<Arc<Storage>> {
        let state = self.state.lock();
        let (storage, allocation) = state.unpinned()?;
        (Arc::strong_count(self) == 1 && suits(allocation.memory())).then(|| Arc::clone(storage))
    }

    pub fn last_use(&self) -> u64 {
        self.last_use.load(Ordering::Relaxed)
    }

    pub fn note_use(&self, time: u64) {
        self.last_use.store(time, Ordering::Relaxed);
    }

    /// Its size, if it is in this memory and may be moved out of it.
    pub fn movable_bytes(&self, memory: MemoryKind) -> Option<u64> {
        let state = self.state.lock();
        let (_, allocation) = state.unpinned()?;
        Some(allocation.size()).filter(|&size| size > 0 && allocation.memory() == memory)
    }

    /// Moves the bytes, unless they have been pinned meanwhile. It waits for the copy, so that a failure loses nothing.
    pub fn move_to(&self, device: &Device, destination: Allocation) -> Result<()> {
        let mut state = self.state.lock();
        let Some((_, source)) = state.unpinned() else { return Ok(()) };
        let begun = device.queue().end();
        let route = Route::new(destination.memory(), source.memory());
        device.copy(destination.address(), source.address(), source.size().min(destination.size()), route)?;
        Fence::submit(device.queue(), begun).wait()?;
        if let State::Enqueued(filled) = &mut *state {
            filled.storage = Arc::new(Storage::Own(destination));
        }
        Ok(())
    }
}

impl State {
    #[inline]
    fn unpinned(&self) -> Option<(&Arc<Storage>, &Allocation)> {
        let State::Enqueued(Filled { storage, .. }) = self else { return None };
        match &**storage {
            Storage::Own(allocation) if Arc::strong_count(storage) == 1 => Some((storage, allocation)),
            _ => None,
        }
    }
}
