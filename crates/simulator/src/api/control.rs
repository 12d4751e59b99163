//! What the simulator offers beyond HIP: counters and injected failures. These leave the last error alone.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use rustc_hash::FxHashMap;

use super::{Out, Text, devices, errors, memory, modules, programs, properties, streams, transfers};
use crate::device::Counters;
use crate::error::{Error, Result, Status, contain, error};
use crate::machine::machine;
use crate::process;

/// How many of the next calls of each function will fail.
static DOOMED: LazyLock<FxHashMap<&str, AtomicUsize>> = LazyLock::new(|| {
    let lists = [devices::NAMES, memory::NAMES, modules::NAMES, programs::NAMES, properties::NAMES, streams::NAMES];
    let names = lists.into_iter().chain([transfers::NAMES, errors::NAMES, errors::OTHER_NAMES]).flatten();
    names.map(|name| (unversioned(name), AtomicUsize::new(0))).collect()
});

static CALLS: AtomicU64 = AtomicU64::new(0);
static POLLS: AtomicU64 = AtomicU64::new(0);

/// Queries that find work unfinished are counted apart, since their number says only how long the work took.
pub fn count_call(status: Status) {
    let count = if matches!(status, Status::NotReady) { &POLLS } else { &CALLS };
    count.fetch_add(1, Ordering::Relaxed);
}

/// HIP's headers turn `hipGetDeviceProperties` into one of these.
fn unversioned(name: &str) -> &str {
    name.trim_end_matches("R0600").trim_end_matches("R0000")
}

/// Fails if `fail_next` has named this function.
pub fn injected_failure(name: &str) -> Result<()> {
    let take_one = |count: &AtomicUsize| {
        count.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| count.checked_sub(1)).is_ok()
    };
    if !DOOMED.get(unversioned(name)).is_some_and(take_one) {
        return Ok(());
    }
    let status = match name {
        "hipMalloc" | "hipMallocAsync" | "hipHostMalloc" | "hipHostAlloc" => Status::OutOfMemory,
        "hipModuleLaunchKernel" | "hipLaunchKernel" => Status::LaunchFailure,
        _ => Status::Unknown,
    };
    Err(Error { status, message: format!("fail_next made this call of {name} fail") })
}

fn control(body: impl FnOnce() -> Result<()>) -> Status {
    contain(body).map_or_else(errors::explain, |()| Status::Success)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pjrt_rocm_simulator_fail_next(name: Text) -> Status {
    control(|| {
        let name = name.get()?;
        let count = DOOMED.get(unversioned(name));
        count
            .ok_or_else(|| error!(NotFound, "the simulator has no HIP function `{name}`"))?
            .fetch_add(1, Ordering::Relaxed);
        Ok(())
    })
}

/// The counters of a device, once the work that is queued on it has ended.
#[unsafe(no_mangle)]
unsafe extern "C" fn pjrt_rocm_simulator_counters(ordinal: i32, counters: Out<Counters>) -> Status {
    control(|| {
        process::check_caller()?;
        let device = machine()?.listed(ordinal)?;
        device.settle();
        let hip_calls = CALLS.load(Ordering::Relaxed);
        let hip_polls = POLLS.load(Ordering::Relaxed);
        counters.set(Counters { hip_calls, hip_polls, ..*device.counters() })
    })
}
