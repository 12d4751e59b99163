//! Device memory and pinned host memory.

use std::ptr;

use crate::library::call;
use crate::{Device, Result, sys};

/// Kernels read pinned memory that the host writes. Without the second flag, they could find it stale in their caches.
const PINNED_FLAGS: u32 = sys::HOST_MALLOC_PORTABLE | sys::HOST_MALLOC_COHERENT;

/// A place in memory that a GPU can reach. The default is the address of an empty allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Address(usize);

impl Address {
    /// # Safety
    /// The memory must have come from HIP, and stay allocated for as long as the address is used.
    pub unsafe fn from_raw(address: usize) -> Self {
        Self(address)
    }

    pub fn raw(self) -> usize {
        self.0
    }

    #[inline]
    pub fn offset(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes as usize))
    }

    pub(crate) fn handle(self) -> sys::Handle {
        ptr::with_exposed_provenance_mut(self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Device,
    /// Host memory that every GPU can reach.
    Pinned,
}

/// One allocation from HIP. Dropping it waits for the whole device.
pub struct Memory {
    device: Device,
    space: Space,
    address: Address,
}

impl Memory {
    pub fn new(device: Device, space: Space, size: u64) -> Result<Self> {
        let _scope = device.enter()?;
        let mut pointer = ptr::null_mut();
        let size = size as usize;
        // SAFETY: the pointer is to a live pointer.
        unsafe {
            match space {
                Space::Device => call!(device.library, hipMalloc(&mut pointer, size)),
                Space::Pinned => call!(device.library, hipHostMalloc(&mut pointer, size, PINNED_FLAGS)),
            }
        }?;
        Ok(Self { device, space, address: Address(pointer.expose_provenance()) })
    }

    pub fn address(&self) -> Address {
        self.address
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the address is ours, and came from the function that matches.
        self.device.release(|| unsafe {
            match self.space {
                Space::Device => call!(self.device.library, hipFree(self.address.handle())),
                Space::Pinned => call!(self.device.library, hipHostFree(self.address.handle())),
            }
        });
    }
}
