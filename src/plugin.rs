//! What belongs to the library as a whole: its names, its versions and its log.

use std::sync::{LazyLock, Once};

use pjrt_sys::*;
use tracing_subscriber::EnvFilter;

use crate::abi::{Handle, Shared};
use crate::error::{Result, invalid};
use crate::values::{Attributes, Value};

pub const PLATFORM: &str = "rocm";

/// JAX looks for `rocm` in this, and hashes it into its cache keys, so it names whatever changes the generated code.
pub static PLATFORM_VERSION: LazyLock<String> = LazyLock::new(|| {
    let mode = if pipeline::deterministic_by_environment() { " (deterministic)" } else { "" };
    let autotuned = if pipeline::autotunes_by_environment() { " (autotuned)" } else { "" };
    let table = pipeline::tuning_fingerprint().map_or(String::new(), |hash| format!(" (tuning table {hash:016x})"));
    format!("pjrt-rocm {}{mode}{autotuned}{table}", env!("CARGO_PKG_VERSION"))
});

static ATTRIBUTES: LazyLock<Shared<Attributes>> = LazyLock::new(|| {
    Shared(Attributes::new(vec![
        ("stablehlo_current_version", Value::Integers(vec![1, 25, 3])),
        ("stablehlo_minimum_version", Value::Integers(vec![1, 0, 0])),
        ("supports_cross_host_transfers", Value::Flag(true)),
    ]))
});

/// Sends the log to standard error, once, however often this is called.
pub fn start_logging() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let filter = EnvFilter::builder().with_default_directive(tracing::Level::WARN.into());
        let filter = filter.with_env_var("PJRT_ROCM_LOG").from_env_lossy();
        let _ = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).try_init();
    });
}

pub fn initialize(_: &mut PJRT_Plugin_Initialize_Args) -> Result<()> {
    start_logging();
    Ok(())
}

/// This ignores `struct_size`, which in the header of API 0.54 stops short of the last field by mistake.
pub unsafe extern "C" fn attributes(args: *mut PJRT_Plugin_Attributes_Args) -> *mut PJRT_Error {
    let Some(args) = args.as_mut() else { return invalid!("PJRT_Plugin_Attributes_Args is null").into_raw() };
    (args.attributes, args.num_attributes) = ATTRIBUTES.0.lend();
    std::ptr::null_mut()
}
