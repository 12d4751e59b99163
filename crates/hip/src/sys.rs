//! The part of HIP's C ABI that we use, which is the same in ROCm 6 and 7.
#![allow(non_snake_case)]

use std::ffi::{c_char, c_int, c_uint, c_void};

pub type Status = c_uint;
pub type Handle = *mut c_void;

pub const SUCCESS: Status = 0;
pub const ERROR_OUT_OF_MEMORY: Status = 2;
pub const ERROR_NO_DEVICE: Status = 100;
pub const ERROR_NOT_READY: Status = 600;
pub const ERROR_PEER_ACCESS_ALREADY_ENABLED: Status = 704;

pub const EVENT_DEFAULT: c_uint = 0;
pub const EVENT_DISABLE_TIMING: c_uint = 2;
pub const HOST_MALLOC_PORTABLE: c_uint = 1;
pub const HOST_MALLOC_COHERENT: c_uint = 0x4000_0000;
pub const MEMCPY_DEFAULT: c_uint = 4;
pub const STREAM_NON_BLOCKING: c_uint = 1;

/// `hipDeviceProp_tR0600`, with the fields that we do not read left as padding.
#[repr(C)]
pub struct DeviceProperties {
    pub name: [u8; 256],
    before_memory: [u8; 32],
    pub totalGlobalMem: usize,
    before_warp_size: [u8; 12],
    pub warpSize: c_int,
    before_clock_rate: [u8; 36],
    pub clockRate: c_int,
    before_processor_count: [u8; 36],
    pub multiProcessorCount: c_int,
    before_integrated: [u8; 4],
    pub integrated: c_int,
    before_arch_name: [u8; 760],
    pub gcnArchName: [u8; 256],
    rest: [u8; 56],
}

macro_rules! functions {
    ($(fn $name:ident($($parameter:ident: $ty:ty),*) -> $result:ty;)*) => {
        /// Every HIP function that we call.
        pub(crate) struct Functions {
            $(pub $name: unsafe extern "C" fn($($parameter: $ty),*) -> $result,)*
        }

        /// Each function's name, and the size in bytes of each of its parameters.
        pub const FUNCTIONS: &[(&str, &[usize])] = &[$((stringify!($name), &[$(size_of::<$ty>()),*])),*];

        impl Functions {
            /// Fails with the name of the first function that is missing.
            ///
            /// # Safety
            /// The library must implement HIP's ABI, and stay loaded for as long as the table is used.
            pub unsafe fn resolve(library: &libloading::Library) -> Result<Self, &'static str> {
                // SAFETY: the caller promises that these names have these types.
                unsafe {
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes()).or(Err(stringify!($name)))?,)* })
                }
            }
        }
    };
}

functions! {
    fn hipInit(flags: c_uint) -> Status;
    fn hipRuntimeGetVersion(version: *mut c_int) -> Status;
    fn hipGetLastError() -> Status;
    fn hipGetErrorName(status: Status) -> *const c_char;

    fn hipGetDeviceCount(count: *mut c_int) -> Status;
    fn hipGetDevicePropertiesR0600(properties: *mut DeviceProperties, device: c_int) -> Status;
    fn hipGetDevice(device: *mut c_int) -> Status;
    fn hipSetDevice(device: c_int) -> Status;
    fn hipDeviceCanAccessPeer(can: *mut c_int, device: c_int, peer: c_int) -> Status;
    fn hipDeviceEnablePeerAccess(peer: c_int, flags: c_uint) -> Status;

    fn hipMemGetInfo(free: *mut usize, total: *mut usize) -> Status;
    fn hipMalloc(pointer: *mut Handle, size: usize) -> Status;
    fn hipFree(pointer: Handle) -> Status;
    fn hipHostMalloc(pointer: *mut Handle, size: usize, flags: c_uint) -> Status;
    fn hipHostFree(pointer: Handle) -> Status;
    fn hipMemcpyAsync(to: Handle, from: Handle, size: usize, kind: c_uint, stream: Handle) -> Status;
    fn hipMemcpyPeerAsync(to: Handle, to_device: c_int, from: Handle, from_device: c_int, size: usize, stream: Handle) -> Status;
    fn hipMemsetD8Async(to: Handle, value: u8, count: usize, stream: Handle) -> Status;

    fn hipStreamCreateWithFlags(stream: *mut Handle, flags: c_uint) -> Status;
    fn hipStreamDestroy(stream: Handle) -> Status;
    fn hipStreamSynchronize(stream: Handle) -> Status;
    fn hipStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint) -> Status;

    fn hipEventCreateWithFlags(event: *mut Handle, flags: c_uint) -> Status;
    fn hipEventDestroy(event: Handle) -> Status;
    fn hipEventRecord(event: Handle, stream: Handle) -> Status;
    fn hipEventQuery(event: Handle) -> Status;
    fn hipEventSynchronize(event: Handle) -> Status;
    fn hipEventElapsedTime(milliseconds: *mut f32, start: Handle, stop: Handle) -> Status;

    fn hipModuleLoadData(module: *mut Handle, image: *const c_void) -> Status;
    fn hipModuleUnload(module: Handle) -> Status;
    fn hipModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) -> Status;
    fn hipModuleLaunchKernel(
        function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: Handle, parameters: *mut Handle, extra: *mut Handle
    ) -> Status;
}
