//! The device memory that handlers take during a run.

use executable::MemoryKind;
use parking_lot::Mutex;

use crate::error::require;
use crate::memory::{Allocation, GRANULE};
use crate::{Device, Error, Result, pending};

pub struct Scratch<'a> {
    device: &'a Device,
    /// The end of the queue before the run.
    begun: u64,
    /// Whether the run is pending. A handler that returns a future may allocate on any thread.
    is_in_job: bool,
    /// Each with the address that its handler has.
    held: Mutex<Vec<(usize, Allocation)>>,
    freed: Mutex<Vec<Allocation>>,
}

impl<'a> Scratch<'a> {
    pub fn new(device: &'a Device) -> Self {
        Self {
            device,
            begun: device.queue().end(),
            is_in_job: pending::is_in_job(),
            held: Mutex::default(),
            freed: Mutex::default(),
        }
    }

    /// Memory that lasts until the [release](Self::release) after the present call.
    pub fn temporary(&self, size: u64) -> Result<hip::Address> {
        let allocation = self.device.allocate(MemoryKind::Device, size)?;
        let address = allocation.address();
        self.freed.lock().push(allocation);
        Ok(address)
    }

    /// Gives back what has been freed, once a tick stands for the work that uses it.
    pub fn release(&self) {
        let freed = std::mem::take(&mut *self.freed.lock());
        if !freed.is_empty() {
            self.device.queue().submit(self.begun);
        }
    }

    fn hold(&self, size: u64, alignment: u64) -> Result<usize> {
        let alignment = alignment.max(1);
        require!(alignment.is_power_of_two(), "{alignment} is no alignment for scratch memory");
        let padded = size.max(1).saturating_add(alignment.saturating_sub(GRANULE));
        let allocation = self.device.allocate(MemoryKind::Device, padded)?;
        let address = allocation.address().raw().next_multiple_of(alignment as usize);
        self.held.lock().push((address, allocation));
        Ok(address)
    }
}

impl handlers::Scratch for Scratch<'_> {
    fn allocate(&self, size: u64, alignment: u64) -> handlers::Result<usize> {
        let hold = || self.hold(size, alignment);
        Ok(if self.is_in_job { pending::in_job(hold) } else { hold() }?)
    }

    fn free(&self, address: usize) -> handlers::Result<()> {
        let mut held = self.held.lock();
        let place = held.iter().position(|(own, _)| *own == address);
        let place =
            place.ok_or_else(|| Error::InvalidArgument(format!("{address:#x} is no scratch memory of this run")))?;
        self.freed.lock().push(held.swap_remove(place).1);
        Ok(())
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        self.freed.get_mut().extend(self.held.get_mut().drain(..).map(|(_, allocation)| allocation));
        self.release();
    }
}
