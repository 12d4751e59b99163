//! Times single kernels, for `measure.py --kernels`.

use std::ffi::{CStr, c_int};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{mem, ptr};

use hip::sys::{Handle, Status};

use crate::cuda::Driver;

const LOCAL_BYTES: c_int = 3;
const REGISTERS: c_int = 4;

static RUNNING: AtomicBool = AtomicBool::new(false);
/// Each launch's kernel, its workgroups, and the events before and after it.
static LAUNCHES: Mutex<Vec<(String, u32, [usize; 2])>> = Mutex::new(Vec::new());

#[unsafe(no_mangle)]
pub extern "C" fn pjrt_rocm_rig_start_timing() {
    RUNNING.store(true, Ordering::Relaxed);
}

/// Prints a line for each kernel that was launched since the start, with its launches and their total time.
#[unsafe(no_mangle)]
pub extern "C" fn pjrt_rocm_rig_print_timing() -> Status {
    RUNNING.store(false, Ordering::Relaxed);
    let launches = LAUNCHES.lock().map(|mut launches| mem::take(&mut *launches)).unwrap_or_default();
    crate::cuda::with_driver(|cu| {
        let mut totals: Vec<(&str, u32, u32, f32)> = Vec::new();
        // SAFETY: this waits for the device and touches no memory.
        let status = unsafe { (cu.cuCtxSynchronize)() };
        for (kernel, workgroups, events) in &launches {
            let mut milliseconds = 0.0;
            let [start, stop] = events.map(|event| event as Handle);
            // SAFETY: `launch` made the events, and nothing else has them.
            unsafe {
                (cu.cuEventElapsedTime)(&mut milliseconds, start, stop);
                (cu.cuEventDestroy_v2)(start);
                (cu.cuEventDestroy_v2)(stop);
            }
            match totals.iter_mut().find(|total| total.0 == kernel) {
                Some(total) => *total = (kernel, total.1.max(*workgroups), total.2 + 1, total.3 + milliseconds),
                None => totals.push((kernel, *workgroups, 1, milliseconds)),
            }
        }
        for (kernel, workgroups, count, milliseconds) in totals {
            println!("    {:9.1} us in {count:4} x {kernel}, up to {workgroups} workgroups", milliseconds * 1e3);
        }
        status
    })
}

/// Calls `launch`, between two events if the stopwatch is running.
///
/// # Safety
/// `function` and `stream` are the driver's, and alive.
pub unsafe fn launch(
    cu: &Driver,
    function: Handle,
    stream: Handle,
    [workgroups, threads]: [u32; 2],
    launch: impl FnOnce() -> Status,
) -> Status {
    if !RUNNING.load(Ordering::Relaxed) {
        return launch();
    }
    let mut name = c"?".as_ptr();
    let mut registers = 0;
    let mut local = 0;
    let mut events = [ptr::null_mut(); 2];
    // SAFETY: the handles are alive, and each pointer is a place for a result.
    unsafe {
        (cu.cuFuncGetName)(&mut name, function);
        (cu.cuFuncGetAttribute)(&mut registers, REGISTERS, function);
        (cu.cuFuncGetAttribute)(&mut local, LOCAL_BYTES, function);
        (cu.cuEventCreate)(&mut events[0], 0);
        (cu.cuEventCreate)(&mut events[1], 0);
        (cu.cuEventRecord)(events[0], stream);
        let status = launch();
        (cu.cuEventRecord)(events[1], stream);
        let name = CStr::from_ptr(name).to_string_lossy();
        let kernel = format!("{name}: {threads} threads, {registers} registers, {local} B of scratch");
        if let Ok(mut launches) = LAUNCHES.lock() {
            launches.push((kernel, workgroups, events.map(|event| event as usize)));
        }
        status
    }
}
