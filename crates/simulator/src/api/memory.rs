//! Allocations. Pointers are `u64` here, since few of them may be followed.

use super::{Out, export};
use crate::config::Sanitizer;
use crate::error::{Result, ensure};
use crate::handles::Handle;
use crate::machine::machine;
use crate::memory::{Backing, Kind};

/// `hipPointerAttribute_t`.
#[repr(C)]
struct PointerAttributes {
    memory_type: u32,
    device: i32,
    device_pointer: u64,
    host_pointer: u64,
    is_managed: i32,
    flags: u32,
}

fn allocate(size: u64) -> Result<u64> {
    let machine = machine()?;
    let device = machine.current()?;
    let limit = machine.release.max_allocation(device.config.memory_bytes);
    ensure!(
        size <= limit,
        OutOfMemory,
        "{size} bytes were asked of {device}, where one allocation has at most {limit}"
    );
    if size == 0 { Ok(0) } else { machine.memory.allocate(device, size) }
}

fn allocate_pinned(size: u64, flags: u32) -> Result<u64> {
    const MAPPED: u32 = 2;
    const COHERENT: u32 = 0x4000_0000;
    const NON_COHERENT: u32 = 0x8000_0000;

    let machine = machine()?;
    let device = machine.current()?;
    ensure!(flags & COHERENT == 0 || flags & NON_COHERENT == 0, InvalidValue, "the flags contradict each other");
    // A GPU caches coarse-grained memory, and sees what the host writes only after a system-scope fence.
    let is_fine_grained = flags == 0 || flags & (COHERENT | MAPPED) != 0;
    ensure!(
        is_fine_grained || machine.sanitizer < Sanitizer::Strict,
        NotSupported,
        "PJRT_ROCM_SANITIZE=strict allows no coarse-grained pinned memory: add hipHostMallocCoherent to {flags:#x}"
    );
    if size == 0 { Ok(0) } else { machine.memory.allocate_pinned(device, size) }
}

/// Waits for the whole device, as HIP does, and then frees.
fn free(address: u64, kind: Kind, allocator: &str) -> Result<()> {
    let memory = &machine()?.memory;
    if address == 0 {
        return Ok(());
    }
    let allocation = memory.get(address)?;
    let is_whole = allocation.address == address && allocation.kind == kind;
    ensure!(is_whole, InvalidValue, "{address:#x} did not come from {allocator}");
    allocation.device.drain();
    memory.free(address)
}

export! {
    fn hipMemGetInfo(free: Out<u64>, total: Out<u64>) {
        let device = machine()?.current()?;
        free.set_if_wanted(device.config.memory_bytes - device.counters().allocated_bytes);
        total.set_if_wanted(device.config.memory_bytes);
        Ok(())
    }

    fn hipMalloc(pointer: Out<u64>, size: u64) {
        pointer.create(|| allocate(size))
    }

    fn hipFree(pointer: u64) {
        free(pointer, Kind::Device, "hipMalloc")
    }

    fn hipMallocAsync(pointer: Out<u64>, size: u64, stream: Handle) {
        machine()?.stream(stream)?;
        pointer.create(|| allocate(size))
    }

    /// Unlike HIP's, it waits, so that a later use of the memory is found.
    fn hipFreeAsync(pointer: u64, stream: Handle) {
        machine()?.stream(stream)?;
        free(pointer, Kind::Device, "hipMallocAsync")
    }

    fn hipHostMalloc(pointer: Out<u64>, size: u64, flags: u32) {
        pointer.create(|| allocate_pinned(size, flags))
    }

    fn hipHostAlloc(pointer: Out<u64>, size: u64, flags: u32) {
        pointer.create(|| allocate_pinned(size, flags))
    }

    fn hipHostFree(pointer: u64) {
        free(pointer, Kind::Pinned, "hipHostMalloc")
    }

    fn hipHostRegister(pointer: *mut u8, size: u64, _flags: u32) {
        ensure!(!pointer.is_null() && size > 0, InvalidValue, "there is nothing to register");
        let machine = machine()?;
        // SAFETY: the caller keeps the memory until it has been unregistered.
        let backing = unsafe { Backing::borrowed(pointer) };
        machine.memory.pin(machine.current()?, Kind::Registered, backing, size).map(drop)
    }

    fn hipHostUnregister(pointer: u64) {
        ensure!(machine()?.memory.find(pointer)?.is_some(), HostMemoryNotRegistered, "{pointer:#x} is pageable");
        free(pointer, Kind::Registered, "hipHostRegister")
    }

    fn hipHostGetDevicePointer(result: Out<u64>, pointer: u64, _flags: u32) {
        ensure!(machine()?.memory.get(pointer)?.owner().is_none(), InvalidValue, "{pointer:#x} is not host memory");
        result.set(pointer)
    }

    fn hipMemGetAddressRange(base: Out<u64>, size: Out<u64>, pointer: u64) {
        let allocation = machine()?.memory.get(pointer)?;
        base.set_if_wanted(allocation.address);
        size.set_if_wanted(allocation.size);
        Ok(())
    }

    fn hipPointerGetAttributes(attributes: Out<PointerAttributes>, pointer: u64) {
        let (memory_type, device, device_pointer, host_pointer) = match machine()?.memory.find(pointer)? {
            None => (0, -2, 0, 0),
            Some(pinned) if pinned.owner().is_none() => (1, pinned.device.ordinal as i32, pointer, pointer),
            Some(allocation) => (2, allocation.device.ordinal as i32, pointer, 0),
        };
        attributes.set(PointerAttributes { memory_type, device, device_pointer, host_pointer, is_managed: 0, flags: 0 })
    }
}
