//! What the environment asks for.

mod device;

use std::env;

pub use isa::Order;

pub use self::device::{DeviceConfig, target_id};
use crate::error::{Result, ensure, error};
use crate::release::Release;

pub struct Config {
    /// The visible devices, in order.
    pub devices: Vec<DeviceConfig>,
    pub sanitizer: Sanitizer,
    /// Whether kernels run as they would on a host without AVX2.
    pub is_portable: bool,
    pub order: Order,
    /// Whether a kernel's fault fails every later call of the process, as on ROCm 7.
    pub faults_stay: bool,
    /// The release of HIP to pass for.
    pub release: Release,
}

/// Each level adds checks to the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sanitizer {
    /// Bounds and lifetimes.
    Memory,
    /// Races, divergent barriers and missing waits.
    Races,
    /// What works, but not on every ROCm or beside other libraries: blocking streams, coarse-grained pinned memory,
    /// and code object version 6.
    Strict,
}

impl Config {
    pub fn from_environment() -> Result<Self> {
        let list = variable("PJRT_ROCM_SIMULATE").filter(|list| !list.trim().is_empty());
        let list = list.ok_or_else(|| error!(NoDevice, "PJRT_ROCM_SIMULATE is not set"))?;
        let devices = list.split(',').enumerate().map(|(slot, entry)| DeviceConfig::parse(slot, entry.trim()));
        let mut devices = devices.collect::<Result<Vec<_>, _>>().map_err(|why| {
            let form = "target[:feature+|-][:cus=count][@memory], such as gfx906,gfx90a:xnack+,gfx1151@96GiB";
            error!(InvalidValue, "PJRT_ROCM_SIMULATE={list:?} is not a list of {form}: {why}").printed()
        })?;

        let release = release()?;
        devices.retain(|device| release.knows(&device.processor));
        ensure!(!devices.is_empty(), NoDevice, "{release} knows none of the simulated devices");

        let hip =
            if variable("HIP_VISIBLE_DEVICES").is_some() { "HIP_VISIBLE_DEVICES" } else { "CUDA_VISIBLE_DEVICES" };
        for name in ["ROCR_VISIBLE_DEVICES", hip] {
            if let Some(selection) = variable(name) {
                devices = select(devices, &selection);
                ensure!(!devices.is_empty(), NoDevice, "{name}={selection:?} hides every simulated device");
            }
        }

        let sanitizer = setting("PJRT_ROCM_SANITIZE", "0, 1 or strict", parse_sanitizer)?;
        let is_portable = variable("PJRT_ROCM_SIMULATOR_AVX2").is_some_and(|value| value == "0");
        let order = setting("PJRT_ROCM_SIMULATOR_ORDER", "ascending, reversed or shuffled:SEED", parse_order)?;
        let faults_stay = setting("PJRT_ROCM_SIMULATOR_FAULTS", "sticky", |text| (text == "sticky").then_some(true))?;
        Ok(Self {
            devices,
            sanitizer: sanitizer.unwrap_or(Sanitizer::Races),
            is_portable,
            order: order.unwrap_or(Order::Ascending),
            faults_stay: faults_stay.unwrap_or(false),
            release,
        })
    }
}

/// The release to pass for, which HIP tells even where it has no device.
pub fn release() -> Result<Release> {
    let chosen = setting("PJRT_ROCM_SIMULATOR_HIP_VERSION", "a release such as 6.3", Release::parse)?;
    Ok(chosen.unwrap_or(Release::DEFAULT))
}

/// The value of a variable, unless it is unset or empty. `form` tells the user what `parse` accepts.
fn setting<T>(name: &str, form: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let Some(text) = variable(name).filter(|text| !text.is_empty()) else { return Ok(None) };
    parse(&text).map(Some).ok_or_else(|| error!(InvalidValue, "{name}={text:?} is not {form}").printed())
}

fn parse_sanitizer(text: &str) -> Option<Sanitizer> {
    match text {
        "0" => Some(Sanitizer::Memory),
        "1" => Some(Sanitizer::Races),
        "strict" => Some(Sanitizer::Strict),
        _ => None,
    }
}

fn parse_order(text: &str) -> Option<Order> {
    match text {
        "ascending" => Some(Order::Ascending),
        "reversed" => Some(Order::Reversed),
        _ => Some(Order::Shuffled { seed: text.strip_prefix("shuffled:")?.parse().ok()? }),
    }
}

fn variable(name: &str) -> Option<String> {
    env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// Applies a list of indices and UUIDs. As in ROCm, the list ends at the first entry that names no new device.
fn select(devices: Vec<DeviceConfig>, selection: &str) -> Vec<DeviceConfig> {
    let mut left: Vec<_> = devices.into_iter().map(Some).collect();
    let mut take = |entry: &str| {
        let has_uuid = |device: &DeviceConfig| entry.strip_prefix("GPU-") == Some(&device.uuid());
        let by_uuid = left.iter().position(|device| device.as_ref().is_some_and(has_uuid));
        left.get_mut(by_uuid.or(entry.parse().ok())?)?.take()
    };
    selection.split(',').map_while(|entry| take(entry.trim())).collect()
}
