//! The address space that the caller lends to a dispatch.

/// What a [`Region`] is to the device that runs the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegionKind {
    /// Memory of this device.
    Device,
    /// Memory of another device, which this one may reach.
    Peer,
    /// Pinned host memory, where native float atomics do not work.
    Host,
    /// The code and constants of a loaded image.
    ReadOnly,
    /// Memory of a device that this one may not reach.
    Foreign,
    /// An allocation that has been freed.
    Freed,
}

/// One allocation.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    /// Where kernels see it. Addresses from 2^48 up belong to the executor.
    pub address: u64,
    /// Its exact size in bytes.
    pub size: u64,
    /// Where the host holds it, equal to `address` modulo 8. Unused for `Foreign` and `Freed`.
    pub host: *mut u8,
    pub kind: RegionKind,
}

/// The allocations that a kernel may touch. Each worker caches what it looks up until the dispatch ends.
///
/// # Safety
///
/// For a region of any kind but `Foreign` and `Freed`, `host` must point to `size` bytes that stay readable (and
/// writable, but for `ReadOnly`) until the dispatch returns.
pub unsafe trait AddressSpace: Sync {
    /// The region with the highest start at or below `address`, whether or not it reaches `address`.
    fn region_at_or_below(&self, address: u64) -> Option<Region>;
}
