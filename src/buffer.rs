//! `PJRT_Buffer`, and the client's functions that make one.

use std::ptr::{null, null_mut};
use std::sync::{Arc, OnceLock};

use executable::{Array, MemoryKind, TensorType};
use pjrt_sys::*;

use crate::abi::{self, Handle, Shared, handle};
use crate::device::Device;
use crate::error::{Result, invalid};
use crate::layout::{self, Layout};
use crate::memory::Memory;
use crate::{event, types};

pub struct Buffer {
    pub inner: runtime::Buffer,
    pub device: Arc<Device>,
    layout: OnceLock<Layout>,
}
handle!(Buffer, PJRT_Buffer);

impl Buffer {
    fn ty(&self) -> &TensorType {
        &self.inner.array().ty
    }

    fn copy_to(&self, memory: &Memory) -> Result<*mut PJRT_Buffer> {
        let device = memory.device()?;
        Ok(give(self.inner.copy_to(device.local()?, memory.kind)?, device))
    }
}

pub fn give(inner: runtime::Buffer, device: Arc<Device>) -> *mut PJRT_Buffer {
    Buffer { inner, device, layout: OnceLock::new() }.into_raw()
}

/// The device and the description of a buffer that the client asks for.
unsafe fn place(
    ty: TensorType,
    layout: *const PJRT_Buffer_MemoryLayout,
    memory: &Memory,
) -> Result<(Arc<Device>, Array)> {
    Ok((memory.device()?, Array { layout: layout::read(layout, &ty)?, ..Array::new(ty, memory.kind) }))
}

pub unsafe fn from_host(args: &mut PJRT_Client_BufferFromHostBuffer_Args) -> Result<()> {
    let ty = types::tensor_type(args.type_, args.dims, args.num_dims)?;
    let strides = Some(abi::slice(args.byte_strides, args.num_byte_strides)?).filter(|strides| !strides.is_empty());
    let span = runtime::host_span(&ty, strides)?;
    let start = if args.data.is_null() { null() } else { args.data.cast::<u8>().wrapping_offset(span.start) };
    let host = runtime::HostArray { bytes: abi::slice(start, span.len())?, strides };
    let (device, array) = place(ty, args.device_layout, Memory::chosen(args.memory, args.device)?)?;
    args.buffer = give(runtime::Buffer::upload(device.local()?, array, host)?, device);
    args.done_with_host_buffer = event::give(runtime::Event::ready());
    Ok(())
}

pub unsafe fn uninitialized(args: &mut PJRT_Client_CreateUninitializedBuffer_Args) -> Result<()> {
    let ty = types::tensor_type(args.shape_element_type, args.shape_dims, args.shape_num_dims)?;
    let (device, array) = place(ty, args.shape_layout, Memory::chosen(args.memory, args.device)?)?;
    args.buffer = give(runtime::Buffer::uninitialized(device.local()?, array)?, device);
    Ok(())
}

pub unsafe fn view(args: &mut PJRT_Client_CreateViewOfDeviceBuffer_Args) -> Result<()> {
    let ty = types::tensor_type(args.element_type, args.dims, args.num_dims)?;
    let (device, array) = place(ty, args.layout, Memory::chosen(args.memory, args.device)?)?;
    let address = hip::Address::from_raw(args.device_buffer_ptr as usize);
    let stream = if args.stream == 0 { None } else { foreign_stream(args.stream)? };
    let callback = args.on_delete_callback;
    let arguments = Shared((args.device_buffer_ptr, args.on_delete_callback_arg));
    let release = move || {
        let (pointer, argument) = arguments.get();
        if let Some(callback) = callback {
            callback(pointer, argument);
        }
    };
    args.buffer = give(runtime::Buffer::foreign(device.local()?, array, address, stream, Box::new(release))?, device);
    Ok(())
}

/// The client's memory, which it leaves to us until a download's event is ready.
struct Destination(Shared<*mut [u8]>);

impl AsMut<[u8]> for Destination {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: see above.
        unsafe { &mut *self.0.get() }
    }
}

pub unsafe fn to_host(args: &mut PJRT_Buffer_ToHostBuffer_Args) -> Result<()> {
    let buffer = Buffer::get(args.src)?;
    let size = buffer.ty().bytes() as usize;
    if args.dst.is_null() {
        // An empty array's destination may be null too, and then the client waits for the event.
        (args.dst_size, args.event) = (size, if size == 0 { event::give(buffer.inner.ready()) } else { null_mut() });
        return Ok(());
    }
    if args.dst_size < size {
        return Err(invalid!("{} takes {size} bytes, and the destination has {}", buffer.ty(), args.dst_size));
    }
    let own_layout = || Ok(buffer.inner.array().layout.clone());
    let order = if args.host_layout.is_null() { own_layout() } else { layout::read(args.host_layout, buffer.ty()) }?;
    let destination = Destination(Shared(std::ptr::slice_from_raw_parts_mut(args.dst.cast(), size)));
    args.event = event::give(buffer.inner.download(order, Box::new(destination))?);
    Ok(())
}

pub unsafe fn copy_to_device(args: &mut PJRT_Buffer_CopyToDevice_Args) -> Result<()> {
    args.dst_buffer = Buffer::get(args.buffer)?.copy_to(Device::get(args.dst_device)?.memory(MemoryKind::Device))?;
    Ok(())
}

pub unsafe fn copy_to_memory(args: &mut PJRT_Buffer_CopyToMemory_Args) -> Result<()> {
    args.dst_buffer = Buffer::get(args.buffer)?.copy_to(Memory::get(args.dst_memory)?)?;
    Ok(())
}

pub unsafe fn destroy(args: &mut PJRT_Buffer_Destroy_Args) -> Result<()> {
    Buffer::destroy(args.buffer)
}

pub unsafe fn delete(args: &mut PJRT_Buffer_Delete_Args) -> Result<()> {
    Buffer::get(args.buffer)?.inner.delete();
    Ok(())
}

pub unsafe fn is_deleted(args: &mut PJRT_Buffer_IsDeleted_Args) -> Result<()> {
    args.is_deleted = Buffer::get(args.buffer)?.inner.is_deleted();
    Ok(())
}

pub unsafe fn element_type(args: &mut PJRT_Buffer_ElementType_Args) -> Result<()> {
    args.type_ = types::element_type(Buffer::get(args.buffer)?.ty().dtype);
    Ok(())
}

pub unsafe fn dimensions(args: &mut PJRT_Buffer_Dimensions_Args) -> Result<()> {
    (args.dims, args.num_dims) = types::lend_dimensions(&Buffer::get(args.buffer)?.ty().shape);
    Ok(())
}

pub unsafe fn unpadded_dimensions(args: &mut PJRT_Buffer_UnpaddedDimensions_Args) -> Result<()> {
    (args.unpadded_dims, args.num_dims) = types::lend_dimensions(&Buffer::get(args.buffer)?.ty().shape);
    Ok(())
}

pub fn dynamic_dimensions(args: &mut PJRT_Buffer_DynamicDimensionIndices_Args) -> Result<()> {
    (args.dynamic_dim_indices, args.num_dynamic_dims) = abi::lend(&[]);
    Ok(())
}

pub unsafe fn memory_layout(args: &mut PJRT_Buffer_GetMemoryLayout_Args) -> Result<()> {
    let buffer = Buffer::get(args.buffer)?;
    let (minor_to_major, minor_to_major_size) = buffer.layout.get_or_init(|| Layout::of(buffer.inner.array())).lend();
    let tiled = PJRT_Buffer_MemoryLayout_Tiled {
        minor_to_major,
        minor_to_major_size,
        tile_dims: [].as_ptr(),
        tile_dim_sizes: [].as_ptr(),
        ..abi::sized()
    };
    args.layout = PJRT_Buffer_MemoryLayout { type_: PJRT_Buffer_MemoryLayout_Type_Tiled, ..abi::sized() };
    args.layout.__bindgen_anon_1.tiled = tiled;
    Ok(())
}

pub unsafe fn size(args: &mut PJRT_Buffer_OnDeviceSizeInBytes_Args) -> Result<()> {
    args.on_device_size_in_bytes = Buffer::get(args.buffer)?.inner.array().bytes() as usize;
    Ok(())
}

pub unsafe fn device(args: &mut PJRT_Buffer_Device_Args) -> Result<()> {
    args.device = Buffer::get(args.buffer)?.device.as_raw();
    Ok(())
}

pub unsafe fn memory(args: &mut PJRT_Buffer_Memory_Args) -> Result<()> {
    let buffer = Buffer::get(args.buffer)?;
    args.memory = buffer.device.memory(buffer.inner.array().memory).as_raw();
    Ok(())
}

/// With this, NumPy views a pinned array in place of keeping a copy of it.
pub unsafe fn is_on_cpu(args: &mut PJRT_Buffer_IsOnCpu_Args) -> Result<()> {
    args.is_on_cpu = Buffer::get(args.buffer)?.inner.array().memory == MemoryKind::PinnedHost;
    Ok(())
}

pub unsafe fn ready_event(args: &mut PJRT_Buffer_ReadyEvent_Args) -> Result<()> {
    args.event = event::give(Buffer::get(args.buffer)?.inner.ready());
    Ok(())
}

pub unsafe fn unsafe_pointer(args: &mut PJRT_Buffer_UnsafePointer_Args) -> Result<()> {
    args.buffer_pointer = Buffer::get(args.buffer)?.inner.address()?;
    Ok(())
}

pub unsafe fn opaque_pointer(args: &mut PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args) -> Result<()> {
    args.device_memory_ptr = Buffer::get(args.buffer)?.inner.address()? as *mut _;
    Ok(())
}

pub unsafe fn add_reference(args: &mut PJRT_Buffer_IncreaseExternalReferenceCount_Args) -> Result<()> {
    Ok(Buffer::get(args.buffer)?.inner.add_external_reference()?)
}

pub unsafe fn remove_reference(args: &mut PJRT_Buffer_DecreaseExternalReferenceCount_Args) -> Result<()> {
    Ok(Buffer::get(args.buffer)?.inner.remove_external_reference()?)
}

pub unsafe fn order_before_stream(args: &mut PJRT_Wait_Until_Buffer_Ready_On_Stream_Args) -> Result<()> {
    let buffer = Buffer::get(args.buffer)?;
    if let Some(stream) = foreign_stream(args.stream)? {
        buffer.inner.order_before(stream)?;
    }
    Ok(())
}

/// A stream as DLPack names it, where -1 asks for no synchronisation. ROCm 7 follows any pointer that it is given.
unsafe fn foreign_stream(stream: isize) -> Result<Option<hip::ForeignStream>> {
    /// Null, `hipStreamLegacy` and `hipStreamPerThread` are 0 to 2, and nothing else lies in the first page.
    const PAGE: isize = 4096;
    match stream {
        -1 => Ok(None),
        0..=2 | PAGE.. => Ok(Some(hip::ForeignStream::from_raw(stream as usize))),
        _ => Err(invalid!("{stream} is not a HIP stream, nor the -1 that asks for no synchronisation")),
    }
}
