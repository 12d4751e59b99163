//! `PJRT_Device`.

use std::ptr::null_mut;
use std::sync::Arc;

use executable::MemoryKind;
use pjrt_sys::*;

use crate::abi::{self, Handle, handle};
use crate::description::Description;
use crate::error::{Result, invalid};
use crate::memory::Memory;
use crate::types::MEMORY_KINDS;

pub struct Device {
    /// `None` in a device of another process.
    local: Option<runtime::Device>,
    pub description: Description,
    memories: Vec<Memory>,
    pub raw_memories: Vec<*mut PJRT_Memory>,
}
handle!(Device, PJRT_Device);

// SAFETY: a device never changes, and its pointers lead only to itself and to what it owns.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

impl Device {
    pub fn new(description: Description, local: Option<runtime::Device>) -> Arc<Self> {
        Arc::new_cyclic(|this| {
            let memories = Vec::from(MEMORY_KINDS.map(|kind| Memory::new(this, description.id, kind)));
            let raw_memories = memories.iter().map(Memory::as_raw).collect();
            Self { local, description, memories, raw_memories }
        })
    }

    pub fn id(&self) -> u32 {
        self.description.id
    }

    pub fn as_local(&self) -> Option<&runtime::Device> {
        self.local.as_ref()
    }

    #[inline]
    pub fn local(&self) -> Result<&runtime::Device> {
        self.as_local()
            .ok_or_else(|| invalid!("device {} belongs to process {}", self.id(), self.description.site.process))
    }

    pub fn memory(&self, kind: MemoryKind) -> &Memory {
        &self.memories[kind as usize]
    }

    pub fn share(&self) -> Result<Arc<Self>> {
        self.memory(MemoryKind::Device).device()
    }
}

pub unsafe fn description(args: &mut PJRT_Device_GetDescription_Args) -> Result<()> {
    args.device_description = Device::get(args.device)?.description.as_raw();
    Ok(())
}

pub unsafe fn attributes(args: &mut PJRT_Device_GetAttributes_Args) -> Result<()> {
    extern "C" fn keep(_: *mut PJRT_Device_Attributes) {}
    (args.attributes, args.num_attributes) = Device::get(args.device)?.description.attributes().lend();
    args.device_attributes = null_mut();
    args.attributes_deleter = Some(keep);
    Ok(())
}

pub unsafe fn is_addressable(args: &mut PJRT_Device_IsAddressable_Args) -> Result<()> {
    args.is_addressable = Device::get(args.device)?.local.is_some();
    Ok(())
}

pub unsafe fn local_hardware_id(args: &mut PJRT_Device_LocalHardwareId_Args) -> Result<()> {
    args.local_hardware_id = Device::get(args.device)?.as_local().map_or(-1, |device| device.id() as i32);
    Ok(())
}

pub unsafe fn memories(args: &mut PJRT_Device_AddressableMemories_Args) -> Result<()> {
    (args.memories, args.num_memories) = abi::lend(&Device::get(args.device)?.raw_memories);
    Ok(())
}

pub unsafe fn default_memory(args: &mut PJRT_Device_DefaultMemory_Args) -> Result<()> {
    args.memory = Device::get(args.device)?.memory(MemoryKind::Device).as_raw();
    Ok(())
}

pub unsafe fn memory_stats(args: &mut PJRT_Device_MemoryStats_Args) -> Result<()> {
    let stats = Device::get(args.device)?.local()?.memory_stats();
    let PJRT_Device_MemoryStats_Args { struct_size, extension_start, device, .. } = *args;
    *args = PJRT_Device_MemoryStats_Args { struct_size, extension_start, device, ..std::mem::zeroed() };
    let set = |bytes: u64| (bytes as i64, true);
    args.bytes_in_use = stats.bytes_in_use as i64;
    (args.peak_bytes_in_use, args.peak_bytes_in_use_is_set) = set(stats.peak_bytes_in_use);
    (args.num_allocs, args.num_allocs_is_set) = set(stats.allocations);
    (args.largest_alloc_size, args.largest_alloc_size_is_set) = set(stats.largest_allocation);
    (args.bytes_limit, args.bytes_limit_is_set) = set(stats.limit);
    (args.pool_bytes, args.pool_bytes_is_set) = set(stats.pool_bytes);
    (args.peak_pool_bytes, args.peak_pool_bytes_is_set) = set(stats.peak_pool_bytes);
    Ok(())
}

/// The stream that a DLPack producer must order its array before.
pub unsafe fn stream(args: &mut PJRT_Get_Stream_For_External_Ready_Events_Args) -> Result<()> {
    args.stream = Device::get(args.device)?.local()?.raw_stream()? as isize;
    Ok(())
}
