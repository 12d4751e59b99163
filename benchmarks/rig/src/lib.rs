//! Answers the HIP calls that the plugin makes with NVIDIA's driver, for one GPU. Not shipped.
//!
//! A code object here is a list of PTX modules, each ending in NUL, and then one more NUL.
#![allow(non_snake_case, clippy::missing_safety_doc, reason = "the names and the contracts are HIP's")]

mod assemble;
mod cuda;
mod stopwatch;

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::{ptr, thread};

use cuda::with_driver;
use hip::sys::{DeviceProperties, HOST_MALLOC_COHERENT, Handle, SUCCESS, Status};

const ERROR_INVALID_DEVICE: Status = 101;
const ERROR_NOT_FOUND: Status = 500;
const ERROR_UNKNOWN: Status = 999;

macro_rules! export {
    ($(fn $name:ident($($parameter:ident: $ty:ty),*) = |$driver:pat_param| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        pub unsafe extern "C" fn $name($($parameter: $ty),*) -> Status {
            // SAFETY: the caller keeps HIP's contract, which for each of these functions is also CUDA's.
            with_driver(|$driver| unsafe { $body })
        }
    )*};
}

export! {
    fn hipInit(_flags: c_uint) = |_| SUCCESS;
    fn hipGetLastError() = |_| SUCCESS;
    fn hipRuntimeGetVersion(version: *mut c_int) = |_| answer(version, 70_000_000);
    fn hipGetDeviceCount(count: *mut c_int) = |_| answer(count, 1);
    fn hipGetDevice(device: *mut c_int) = |_| answer(device, 0);
    fn hipSetDevice(device: c_int) = |_| if device == 0 { SUCCESS } else { ERROR_INVALID_DEVICE };
    fn hipDeviceCanAccessPeer(can: *mut c_int, _device: c_int, _peer: c_int) = |_| answer(can, 0);
    fn hipDeviceEnablePeerAccess(_peer: c_int, _flags: c_uint) = |_| ERROR_INVALID_DEVICE;
    fn hipGetDevicePropertiesR0600(out: *mut DeviceProperties, _device: c_int) = |cu| describe(cu, out);

    fn hipMemGetInfo(free: *mut usize, total: *mut usize) = |cu| (cu.cuMemGetInfo_v2)(free, total);
    fn hipMalloc(out: *mut Handle, size: usize) = |cu| (cu.cuMemAlloc_v2)(out, size);
    fn hipFree(pointer: Handle) = |cu| (cu.cuCtxSynchronize)().max((cu.cuMemFree_v2)(pointer));
    fn hipHostMalloc(out: *mut Handle, size: usize, flags: c_uint) =
        |cu| (cu.cuMemHostAlloc)(out, size, flags & !HOST_MALLOC_COHERENT); // All of CUDA's is, and it has no such flag.
    fn hipHostFree(pointer: Handle) = |cu| (cu.cuMemFreeHost)(pointer);
    fn hipMemcpyAsync(to: Handle, from: Handle, size: usize, _kind: c_uint, stream: Handle) =
        |cu| (cu.cuMemcpyAsync)(to, from, size, stream);
    fn hipMemcpyPeerAsync(_to: Handle, _a: c_int, _from: Handle, _b: c_int, _size: usize, _stream: Handle) =
        |_| ERROR_INVALID_DEVICE;
    fn hipMemsetD8Async(to: Handle, value: u8, count: usize, stream: Handle) =
        |cu| (cu.cuMemsetD8Async)(to, value, count, stream);

    fn hipStreamCreateWithFlags(out: *mut Handle, flags: c_uint) = |cu| (cu.cuStreamCreate)(out, flags);
    fn hipStreamDestroy(stream: Handle) = |cu| (cu.cuStreamDestroy_v2)(stream);
    fn hipStreamSynchronize(stream: Handle) = |cu| (cu.cuStreamSynchronize)(stream);
    fn hipStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint) = |cu| (cu.cuStreamWaitEvent)(stream, event, flags);

    fn hipEventCreateWithFlags(out: *mut Handle, flags: c_uint) = |cu| (cu.cuEventCreate)(out, flags);
    fn hipEventDestroy(event: Handle) = |cu| (cu.cuEventDestroy_v2)(event);
    fn hipEventRecord(event: Handle, stream: Handle) = |cu| (cu.cuEventRecord)(event, stream);
    fn hipEventQuery(event: Handle) = |cu| (cu.cuEventQuery)(event);
    fn hipEventSynchronize(event: Handle) = |cu| (cu.cuEventSynchronize)(event);
    fn hipEventElapsedTime(out: *mut f32, start: Handle, stop: Handle) = |cu| (cu.cuEventElapsedTime)(out, start, stop);

    fn hipModuleLoadData(out: *mut Handle, image: *const c_char) = |_| load(out, image);
    fn hipModuleUnload(module: Handle) = |cu| {
        let parts = Box::from_raw(module.cast::<Parts>());
        parts.iter().map(|&part| (cu.cuModuleUnload)(part as Handle)).max().unwrap_or(SUCCESS)
    };
    fn hipModuleGetFunction(out: *mut Handle, module: Handle, name: *const c_char) = |cu| {
        let mut statuses = (*module.cast::<Parts>()).iter().map(|&part| (cu.cuModuleGetFunction)(out, part as Handle, name));
        statuses.find(|&status| status != ERROR_NOT_FOUND).unwrap_or(ERROR_NOT_FOUND)
    };
    fn hipModuleLaunchKernel(
        function: Handle, gx: c_uint, gy: c_uint, gz: c_uint, x: c_uint, y: c_uint, z: c_uint, shared: c_uint,
        stream: Handle, parameters: *mut Handle, extra: *mut Handle
    ) = |cu| stopwatch::launch(cu, function, stream, [gx, x], || {
        (cu.cuLaunchKernel)(function, gx, gy, gz, x, y, z, shared, stream, parameters, extra)
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetErrorName(status: Status) -> *const c_char {
    let mut name = ptr::null();
    // SAFETY: `name` is a place for a static string.
    with_driver(|cu| unsafe { (cu.cuGetErrorName)(status, &mut name) });
    if name.is_null() { c"no NVIDIA driver".as_ptr() } else { name }
}

unsafe fn answer(out: *mut c_int, value: c_int) -> Status {
    // SAFETY: the caller passes a place for the result.
    unsafe { out.write(value) };
    SUCCESS
}

unsafe fn describe(cu: &cuda::Driver, out: *mut DeviceProperties) -> Status {
    const WARP_SIZE: c_int = 10;
    const CLOCK_RATE: c_int = 13;
    const MULTIPROCESSOR_COUNT: c_int = 16;
    const TARGET: &[u8] = b"sm_90";
    // SAFETY: the caller passes room for the struct, and zeros are a valid one.
    unsafe {
        out.write_bytes(0, 1);
        let out = &mut *out;
        out.gcnArchName[..TARGET.len()].copy_from_slice(TARGET);
        (cu.cuDeviceGetName)(out.name.as_mut_ptr(), out.name.len() as c_int, 0)
            .max((cu.cuDeviceTotalMem_v2)(&mut out.totalGlobalMem, 0))
            .max((cu.cuDeviceGetAttribute)(&mut out.warpSize, WARP_SIZE, 0))
            .max((cu.cuDeviceGetAttribute)(&mut out.clockRate, CLOCK_RATE, 0))
            .max((cu.cuDeviceGetAttribute)(&mut out.multiProcessorCount, MULTIPROCESSOR_COUNT, 0))
    }
}

/// The driver's modules that make up one of HIP's.
type Parts = Vec<usize>;

/// Each module is assembled by a thread of its own.
unsafe fn load(out: *mut Handle, mut image: *const c_char) -> Status {
    let mut texts = Vec::new();
    // SAFETY: the image is a list of strings that ends with an empty one.
    unsafe {
        while *image != 0 {
            let text = CStr::from_ptr(image);
            image = image.add(text.count_bytes() + 1);
            texts.push(text);
        }
    }
    let load_one = |text: &CStr| {
        let code = assemble::cubin(text).map_err(|error| {
            eprintln!("the rig cannot assemble a module: {error}");
            ERROR_UNKNOWN
        })?;
        let mut part = ptr::null_mut();
        // SAFETY: the text ends in NUL, and `part` is a place for the result.
        match with_driver(|cu| unsafe { (cu.cuModuleLoadData)(&mut part, code.as_ptr().cast()) }) {
            SUCCESS => Ok(part as usize),
            error => Err(error),
        }
    };
    let parts: Result<Parts, Status> = thread::scope(|scope| {
        let threads: Vec<_> = texts.iter().map(|&text| scope.spawn(move || load_one(text))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap_or(Err(ERROR_UNKNOWN))).collect()
    });
    parts.map_or_else(
        |error| error,
        |parts| {
            // SAFETY: the caller passes a place for the result.
            unsafe { out.write(Box::into_raw(Box::new(parts)).cast()) };
            SUCCESS
        },
    )
}
