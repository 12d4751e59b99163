//! `PJRT_Memory`: one kind of memory of one device.

use std::ptr::null;
use std::sync::{Arc, Weak};

use executable::MemoryKind;
use pjrt_sys::*;

use crate::abi::{self, Handle, handle};
use crate::device::Device;
use crate::error::{Result, invalid};
use crate::types::{MEMORY_KINDS, memory_kind_name};

/// Clients read the first three fields directly.
#[repr(C)]
pub struct Memory {
    functions: *const PJRT_Memory_FunctionTable,
    device_id: i32,
    kind_id: i32,
    pub kind: MemoryKind,
    device: Weak<Device>,
    addressable_by: [*mut PJRT_Device; 1],
    name: String,
}
handle!(Memory, PJRT_Memory);

impl Memory {
    pub fn new(device: &Weak<Device>, device_id: u32, kind: MemoryKind) -> Self {
        Self {
            functions: null(),
            device_id: device_id as i32,
            kind_id: kind as i32,
            kind,
            device: device.clone(),
            addressable_by: [device.as_ptr().cast_mut().cast()],
            name: format!("RocmMemory(device={device_id}, kind={})", memory_kind_name(kind)),
        }
    }

    pub fn device(&self) -> Result<Arc<Device>> {
        self.device.upgrade().ok_or_else(|| invalid!("the client has been destroyed"))
    }

    /// The memory that a call names, or else the default one of the device that it names.
    pub unsafe fn chosen<'a>(memory: *const PJRT_Memory, device: *const PJRT_Device) -> Result<&'a Self> {
        if memory.is_null() { Ok(Device::get(device)?.memory(MemoryKind::Device)) } else { Self::get(memory) }
    }
}

pub unsafe fn id(args: &mut PJRT_Memory_Id_Args) -> Result<()> {
    let memory = Memory::get(args.memory)?;
    args.id = memory.device_id * MEMORY_KINDS.len() as i32 + memory.kind_id;
    Ok(())
}

pub unsafe fn kind(args: &mut PJRT_Memory_Kind_Args) -> Result<()> {
    (args.kind, args.kind_size) = abi::lend_text(memory_kind_name(Memory::get(args.memory)?.kind));
    Ok(())
}

pub unsafe fn kind_id(args: &mut PJRT_Memory_Kind_Id_Args) -> Result<()> {
    args.kind_id = Memory::get(args.memory)?.kind_id;
    Ok(())
}

pub unsafe fn debug_string(args: &mut PJRT_Memory_DebugString_Args) -> Result<()> {
    (args.debug_string, args.debug_string_size) = abi::lend_text(&Memory::get(args.memory)?.name);
    Ok(())
}

pub unsafe fn to_string(args: &mut PJRT_Memory_ToString_Args) -> Result<()> {
    (args.to_string, args.to_string_size) = abi::lend_text(&Memory::get(args.memory)?.name);
    Ok(())
}

pub unsafe fn addressable_by(args: &mut PJRT_Memory_AddressableByDevices_Args) -> Result<()> {
    (args.devices, args.num_devices) = abi::lend(&Memory::get(args.memory)?.addressable_by);
    Ok(())
}
