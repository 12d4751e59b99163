//! The table of functions, and the chain of extensions.

use std::ffi::c_void;
use std::mem::offset_of;
use std::ptr::null_mut;

use pjrt_sys::*;

use crate::abi::{self, Handle, Shared};
use crate::error::{Result, unsupported};
use crate::{
    buffer, client, cross_host, custom_call, description, device, error, event, executable, execute, host_transfer,
    layout, loaded, memory, plugin, profiler, topology,
};

type Slot<A> = Option<unsafe extern "C" fn(*mut A) -> *mut PJRT_Error>;

/// Fills a slot. If its arguments have grown since API 0.54, give the offset of the first new field.
macro_rules! entry {
    ($body:path) => {
        entry!($body, usize::MAX)
    };
    ($body:path, $required:expr) => {{
        unsafe extern "C" fn entry(args: *mut c_void) -> *mut PJRT_Error {
            abi::enter(args.cast(), $required, $body)
        }
        slot($body, entry)
    }};
}

/// Gives `entry` the type of argument that `body` takes, so that the table is checked against the header.
const fn slot<A>(
    _body: unsafe fn(&mut A) -> Result<()>,
    entry: unsafe extern "C" fn(*mut c_void) -> *mut PJRT_Error,
) -> Slot<A> {
    // SAFETY: all thin pointers are passed alike.
    unsafe { std::mem::transmute(entry) }
}

/// Fills a slot with a function that reports its own name.
macro_rules! absent {
    ($name:ident) => {{
        extern "C" fn absent<A>(_: *mut A) -> *mut PJRT_Error {
            unsupported!("pjrt-rocm does not implement {}", stringify!($name)).into_raw()
        }
        Some(absent)
    }};
}

pub static API: Shared<PJRT_Api> = Shared(PJRT_Api {
    struct_size: size_of::<PJRT_Api>(),
    extension_start: (&raw const LAYOUTS.0.base).cast_mut(),
    pjrt_api_version: PJRT_Api_Version {
        struct_size: size_of::<PJRT_Api_Version>(),
        extension_start: null_mut(),
        major_version: PJRT_API_MAJOR as i32,
        minor_version: PJRT_API_MINOR as i32,
    },

    PJRT_Error_Destroy: Some(error::destroy),
    PJRT_Error_Message: Some(error::message),
    PJRT_Error_GetCode: entry!(error::code),
    PJRT_Error_ForEachPayload: entry!(error::for_each_payload),

    PJRT_Plugin_Initialize: entry!(plugin::initialize),
    PJRT_Plugin_Attributes: Some(plugin::attributes),

    PJRT_Event_Create: entry!(event::create),
    PJRT_Event_Set: entry!(event::set),
    PJRT_Event_Destroy: entry!(event::destroy),
    PJRT_Event_IsReady: entry!(event::is_ready),
    PJRT_Event_Error: entry!(event::error),
    PJRT_Event_Await: entry!(event::wait),
    PJRT_Event_OnReady: entry!(event::on_ready),

    PJRT_Client_Create: entry!(client::create, offset_of!(PJRT_Client_Create_Args, kv_try_get_callback)),
    PJRT_Client_Destroy: entry!(client::destroy),
    PJRT_Client_PlatformName: entry!(client::platform_name),
    PJRT_Client_PlatformVersion: entry!(client::platform_version),
    PJRT_Client_ProcessIndex: entry!(client::process_index),
    PJRT_Client_UpdateGlobalProcessInfo: entry!(client::update_process_info),
    PJRT_Client_TopologyDescription: entry!(client::topology),
    PJRT_Client_Devices: entry!(client::devices),
    PJRT_Client_AddressableDevices: entry!(client::addressable_devices),
    PJRT_Client_LookupDevice: entry!(client::lookup_device),
    PJRT_Client_LookupAddressableDevice: entry!(client::lookup_addressable_device),
    PJRT_Client_AddressableMemories: entry!(client::memories),
    PJRT_Client_DefaultDeviceAssignment: entry!(client::default_assignment),
    PJRT_Client_Compile: entry!(client::compile),
    PJRT_Client_Load: entry!(client::load),
    PJRT_Client_BufferFromHostBuffer: entry!(buffer::from_host),
    PJRT_Client_CreateUninitializedBuffer: entry!(buffer::uninitialized),
    PJRT_Client_CreateViewOfDeviceBuffer: entry!(
        buffer::view,
        offset_of!(PJRT_Client_CreateViewOfDeviceBuffer_Args, memory)
    ),

    PJRT_DeviceDescription_Id: entry!(description::id),
    PJRT_DeviceDescription_ProcessIndex: entry!(description::process_index),
    PJRT_DeviceDescription_Attributes: entry!(description::attributes),
    PJRT_DeviceDescription_Kind: entry!(description::kind),
    PJRT_DeviceDescription_DebugString: entry!(description::debug_string),
    PJRT_DeviceDescription_ToString: entry!(description::to_string),

    PJRT_Device_GetDescription: entry!(device::description),
    PJRT_Device_GetAttributes: entry!(device::attributes),
    PJRT_Device_IsAddressable: entry!(device::is_addressable),
    PJRT_Device_LocalHardwareId: entry!(device::local_hardware_id),
    PJRT_Device_AddressableMemories: entry!(device::memories),
    PJRT_Device_DefaultMemory: entry!(device::default_memory),
    PJRT_Device_MemoryStats: entry!(
        device::memory_stats,
        offset_of!(PJRT_Device_MemoryStats_Args, peak_allocated_bytes)
    ),

    PJRT_Memory_Id: entry!(memory::id),
    PJRT_Memory_Kind: entry!(memory::kind),
    PJRT_Memory_Kind_Id: entry!(memory::kind_id),
    PJRT_Memory_DebugString: entry!(memory::debug_string),
    PJRT_Memory_ToString: entry!(memory::to_string),
    PJRT_Memory_AddressableByDevices: entry!(memory::addressable_by),

    PJRT_Executable_Destroy: entry!(executable::destroy),
    PJRT_Executable_Name: entry!(executable::name),
    PJRT_Executable_NumReplicas: entry!(executable::replicas),
    PJRT_Executable_NumPartitions: entry!(executable::partitions),
    PJRT_Executable_NumOutputs: entry!(executable::result_count),
    PJRT_Executable_OutputElementTypes: entry!(executable::result_types),
    PJRT_Executable_OutputDimensions: entry!(executable::result_dimensions),
    PJRT_Executable_OutputMemoryKinds: entry!(executable::result_memory_kinds),
    PJRT_Executable_ParameterMemoryKinds: entry!(executable::parameter_memory_kinds),
    PJRT_Executable_SizeOfGeneratedCodeInBytes: entry!(executable::code_size),
    PJRT_Executable_GetCompiledMemoryStats: entry!(
        executable::memory_stats,
        offset_of!(PJRT_Executable_GetCompiledMemoryStats_Args, peak_memory_in_bytes)
    ),
    PJRT_Executable_GetCostAnalysis: entry!(executable::cost_analysis),
    PJRT_Executable_OptimizedProgram: entry!(executable::optimized_program),
    PJRT_Executable_Fingerprint: entry!(executable::fingerprint),
    PJRT_Executable_GetCompileOptions: entry!(executable::compile_options),
    PJRT_Executable_Serialize: entry!(executable::serialize),
    PJRT_Executable_DeserializeAndLoad: entry!(
        client::deserialize_and_load,
        offset_of!(PJRT_Executable_DeserializeAndLoad_Args, overridden_serialized_compile_options)
    ),

    PJRT_LoadedExecutable_Destroy: entry!(loaded::destroy),
    PJRT_LoadedExecutable_Delete: entry!(loaded::delete),
    PJRT_LoadedExecutable_IsDeleted: entry!(loaded::is_deleted),
    PJRT_LoadedExecutable_GetExecutable: entry!(loaded::executable),
    PJRT_LoadedExecutable_AddressableDevices: entry!(loaded::devices),
    PJRT_LoadedExecutable_AddressableDeviceLogicalIds: entry!(loaded::logical_ids),
    PJRT_LoadedExecutable_GetDeviceAssignment: entry!(loaded::assignment),
    PJRT_LoadedExecutable_Fingerprint: entry!(loaded::fingerprint),
    PJRT_LoadedExecutable_Execute: entry!(execute::execute),

    PJRT_ExecuteContext_Create: entry!(custom_call::create_context),
    PJRT_ExecuteContext_Destroy: entry!(custom_call::destroy_context),

    PJRT_Buffer_Destroy: entry!(buffer::destroy),
    PJRT_Buffer_Delete: entry!(buffer::delete),
    PJRT_Buffer_IsDeleted: entry!(buffer::is_deleted),
    PJRT_Buffer_ElementType: entry!(buffer::element_type),
    PJRT_Buffer_Dimensions: entry!(buffer::dimensions),
    PJRT_Buffer_UnpaddedDimensions: entry!(buffer::unpadded_dimensions),
    PJRT_Buffer_DynamicDimensionIndices: entry!(buffer::dynamic_dimensions),
    PJRT_Buffer_GetMemoryLayout: entry!(buffer::memory_layout),
    PJRT_Buffer_OnDeviceSizeInBytes: entry!(buffer::size),
    PJRT_Buffer_Device: entry!(buffer::device),
    PJRT_Buffer_Memory: entry!(buffer::memory),
    PJRT_Buffer_IsOnCpu: entry!(buffer::is_on_cpu),
    PJRT_Buffer_ReadyEvent: entry!(buffer::ready_event),
    PJRT_Buffer_ToHostBuffer: entry!(buffer::to_host),
    PJRT_Buffer_CopyToDevice: entry!(buffer::copy_to_device),
    PJRT_Buffer_CopyToMemory: entry!(buffer::copy_to_memory),
    PJRT_Buffer_UnsafePointer: entry!(buffer::unsafe_pointer),
    PJRT_Buffer_OpaqueDeviceMemoryDataPointer: entry!(buffer::opaque_pointer),
    PJRT_Buffer_IncreaseExternalReferenceCount: entry!(buffer::add_reference),
    PJRT_Buffer_DecreaseExternalReferenceCount: entry!(buffer::remove_reference),

    PJRT_CopyToDeviceStream_Destroy: entry!(host_transfer::destroy),
    PJRT_CopyToDeviceStream_AddChunk: entry!(host_transfer::add_chunk),
    PJRT_CopyToDeviceStream_TotalBytes: entry!(host_transfer::total_bytes),
    PJRT_CopyToDeviceStream_GranuleSize: entry!(host_transfer::granule_size),
    PJRT_CopyToDeviceStream_CurrentBytes: entry!(host_transfer::current_bytes),

    PJRT_TopologyDescription_Create: entry!(topology::create),
    PJRT_TopologyDescription_Destroy: entry!(topology::destroy),
    PJRT_TopologyDescription_PlatformName: entry!(topology::platform_name),
    PJRT_TopologyDescription_PlatformVersion: entry!(topology::platform_version),
    PJRT_TopologyDescription_GetDeviceDescriptions: entry!(topology::descriptions),
    PJRT_TopologyDescription_Attributes: entry!(topology::attributes),
    PJRT_TopologyDescription_GetMemorySpaceKindIds: entry!(topology::memory_kind_ids),
    PJRT_TopologyDescription_Serialize: entry!(topology::serialize),
    PJRT_TopologyDescription_Deserialize: entry!(topology::deserialize),
    PJRT_TopologyDescription_Fingerprint: entry!(topology::fingerprint),

    PJRT_Compile: entry!(topology::compile),

    PJRT_AsyncHostToDeviceTransferManager_AddMetadata: absent!(PJRT_AsyncHostToDeviceTransferManager_AddMetadata),
    PJRT_AsyncHostToDeviceTransferManager_BufferCount: absent!(PJRT_AsyncHostToDeviceTransferManager_BufferCount),
    PJRT_AsyncHostToDeviceTransferManager_BufferSize: absent!(PJRT_AsyncHostToDeviceTransferManager_BufferSize),
    PJRT_AsyncHostToDeviceTransferManager_Destroy: absent!(PJRT_AsyncHostToDeviceTransferManager_Destroy),
    PJRT_AsyncHostToDeviceTransferManager_Device: absent!(PJRT_AsyncHostToDeviceTransferManager_Device),
    PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer: absent!(PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer),
    PJRT_AsyncHostToDeviceTransferManager_SetBufferError: absent!(PJRT_AsyncHostToDeviceTransferManager_SetBufferError),
    PJRT_AsyncHostToDeviceTransferManager_TransferData: absent!(PJRT_AsyncHostToDeviceTransferManager_TransferData),
    PJRT_AsyncHostToDeviceTransferManager_TransferLiteral: absent!(
        PJRT_AsyncHostToDeviceTransferManager_TransferLiteral
    ),
    PJRT_AsyncTrackingEvent_Destroy: absent!(PJRT_AsyncTrackingEvent_Destroy),
    PJRT_Buffer_Bitcast: absent!(PJRT_Buffer_Bitcast),
    PJRT_Buffer_CopyRawToHost: absent!(PJRT_Buffer_CopyRawToHost),
    PJRT_Buffer_CopyRawToHostFuture: absent!(PJRT_Buffer_CopyRawToHostFuture),
    PJRT_Buffer_DonateWithControlDependency: absent!(PJRT_Buffer_DonateWithControlDependency),
    PJRT_Client_CreateAliasBuffer: absent!(PJRT_Client_CreateAliasBuffer),
    PJRT_Client_CreateBuffersForAsyncHostToDevice: absent!(PJRT_Client_CreateBuffersForAsyncHostToDevice),
    PJRT_Client_CreateErrorBuffer: absent!(PJRT_Client_CreateErrorBuffer),
    PJRT_Client_DmaMap: absent!(PJRT_Client_DmaMap),
    PJRT_Client_DmaUnmap: absent!(PJRT_Client_DmaUnmap),
    PJRT_Client_FulfillAliasBuffer: absent!(PJRT_Client_FulfillAliasBuffer),
    PJRT_Device_ClearMemoryStats: absent!(PJRT_Device_ClearMemoryStats),
    PJRT_Device_CreateAsyncTrackingEvent: absent!(PJRT_Device_CreateAsyncTrackingEvent),
    PJRT_Device_PoisonExecution: absent!(PJRT_Device_PoisonExecution),
    PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace: absent!(
        PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace
    ),
});

const fn base<Extension>(kind: PJRT_Extension_Type, next: *const PJRT_Extension_Base) -> PJRT_Extension_Base {
    PJRT_Extension_Base { struct_size: size_of::<Extension>(), type_: kind, next: next.cast_mut() }
}

static LAYOUTS: Shared<PJRT_Layouts_Extension> = Shared(PJRT_Layouts_Extension {
    base: base::<PJRT_Layouts_Extension>(PJRT_Extension_Type_Layouts, &SHARDINGS.0.base),
    PJRT_Layouts_MemoryLayout_Destroy: entry!(layout::destroy),
    PJRT_Layouts_MemoryLayout_Serialize: entry!(layout::serialize),
    PJRT_Layouts_PJRT_Client_GetDefaultLayout: entry!(layout::client_default),
    PJRT_Layouts_PJRT_Topology_GetDefaultLayout: entry!(layout::topology_default),
    PJRT_Layouts_PJRT_Buffer_MemoryLayout: entry!(layout::of_buffer),
    PJRT_Layouts_PJRT_Executable_GetParameterLayouts: entry!(layout::of_parameters),
    PJRT_Layouts_PJRT_Executable_GetOutputLayouts: entry!(layout::of_results),
});

static SHARDINGS: Shared<PJRT_Shardings_Extension> = Shared(PJRT_Shardings_Extension {
    base: base::<PJRT_Shardings_Extension>(PJRT_Extension_Type_Shardings, &STREAM.0.base),
    PJRT_Shardings_PJRT_Executable_ParameterShardings: entry!(executable::parameter_shardings),
    PJRT_Shardings_PJRT_Executable_OutputShardings: entry!(executable::result_shardings),
});

static STREAM: Shared<PJRT_Stream_Extension> = Shared(PJRT_Stream_Extension {
    base: base::<PJRT_Stream_Extension>(PJRT_Extension_Type_Stream, &CROSS_HOST.0.base),
    get_stream: entry!(device::stream),
    wait_stream: entry!(buffer::order_before_stream),
});

static CROSS_HOST: Shared<pjrt_sys::cross_host::Extension> = Shared(pjrt_sys::cross_host::Extension {
    base: base::<pjrt_sys::cross_host::Extension>(PJRT_Extension_Type_CrossHostTransfers, &CUSTOM_CALL.0.base),
    make_receive_buffers: absent!(PJRT_Transfers_PJRT_Client_MakeCrossHostReceiveBuffers),
    copy_to_remote_device: None,
    receive_buffers: entry!(cross_host::receive),
    send_buffers: entry!(cross_host::send),
});

static CUSTOM_CALL: Shared<PJRT_Gpu_Custom_Call> = Shared(PJRT_Gpu_Custom_Call {
    base: base::<PJRT_Gpu_Custom_Call>(PJRT_Extension_Type_Gpu_Custom_Call, &FFI.0.base),
    custom_call: entry!(custom_call::register_stages, offset_of!(PJRT_Gpu_Register_Custom_Call_Args, traits)),
    custom_call_handles_traits: true,
});

static FFI: Shared<PJRT_FFI_Extension> = Shared(PJRT_FFI_Extension {
    base: base::<PJRT_FFI_Extension>(PJRT_Extension_Type_FFI, &PROFILER.0.base),
    type_register: entry!(custom_call::register_type, offset_of!(PJRT_FFI_Type_Register_Args, type_info)),
    user_data_add: entry!(custom_call::add_user_data),
    register_handler: entry!(custom_call::register_handler),
});

static PROFILER: Shared<PJRT_Profiler_Extension> = Shared(PJRT_Profiler_Extension {
    base: base::<PJRT_Profiler_Extension>(PJRT_Extension_Type_Profiler, null_mut()),
    profiler_api: (&raw const profiler::API.0).cast_mut(),
    traceme_context_id: 0,
});
