//! Pinned memory that the host reads and writes.

use std::sync::Arc;

use executable::MemoryKind;
use hip::Address;

use super::{Allocation, Allocator};
use crate::Result;

/// The host may look at it only while no stream is writing it, and write it only while none is using it.
pub struct Staging {
    allocation: Allocation,
    size: usize,
}

impl Staging {
    /// Takes a block from an allocator of pinned memory.
    pub fn new(allocator: &Arc<Allocator>, size: u64) -> Result<Self> {
        Ok(Self::over(allocator.allocate(size)?, size))
    }

    /// Takes a block of pinned memory that no stream is using.
    pub fn over(allocation: Allocation, size: u64) -> Self {
        assert!(size == 0 || allocation.memory() == MemoryKind::PinnedHost && size <= allocation.size());
        Self { allocation, size: size as usize }
    }

    pub fn address(&self) -> Address {
        self.allocation.address()
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        if self.size == 0 {
            return &mut [];
        }
        // SAFETY: the block is host memory of at least this size, and only this value has it.
        unsafe {
            std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(self.address().raw()), self.size)
        }
    }

    pub fn into_allocation(self) -> Allocation {
        self.allocation
    }

    /// Frees it for use at once, as no stream is using it.
    pub fn free_unused(self) {
        self.allocation.free_unused();
    }
}

impl AsMut<[u8]> for Staging {
    fn as_mut(&mut self) -> &mut [u8] {
        self.bytes()
    }
}
