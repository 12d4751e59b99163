//! What the environment asks for.

use std::env;
use std::fmt::Write;

pub use isa::Order;

use crate::error::{Result, ensure, error};
use crate::products::{self, Features, PRODUCTS, Product};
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

/// One entry of `PJRT_ROCM_SIMULATE`.
#[derive(Clone, Debug)]
pub struct DeviceConfig {
    /// Its place in the list, hidden devices included.
    pub slot: usize,
    pub product: Product,
    pub processor: String,
    /// `None` where the processor lacks the feature.
    pub sramecc: Option<bool>,
    pub xnack: Option<bool>,
    pub memory_bytes: u64,
    pub peer_access: bool,
    pub broken: bool,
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

        let sanitizer = match variable("PJRT_ROCM_SANITIZE").as_deref() {
            Some("0") => Sanitizer::Memory,
            None | Some("" | "1") => Sanitizer::Races,
            Some("strict") => Sanitizer::Strict,
            Some(other) => {
                return Err(error!(InvalidValue, "PJRT_ROCM_SANITIZE={other:?} is not 0, 1 or strict").printed());
            }
        };
        let is_portable = variable("PJRT_ROCM_SIMULATOR_AVX2").is_some_and(|value| value == "0");
        let order = setting("PJRT_ROCM_SIMULATOR_ORDER", "ascending, reversed or shuffled:SEED", parse_order)?;
        let faults_stay = setting("PJRT_ROCM_SIMULATOR_FAULTS", "sticky", |text| (text == "sticky").then_some(true))?;
        Ok(Self {
            devices,
            sanitizer,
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

impl DeviceConfig {
    fn parse(slot: usize, entry: &str) -> Result<Self, String> {
        let (target, memory) = entry.split_once('@').map_or((entry, None), |(target, memory)| (target, Some(memory)));
        let mut parts = target.split(':');
        let processor = parts.next().unwrap_or_default();
        let features: Vec<_> = parts.collect();
        let product = match Product::find(processor) {
            Some(product) => product,
            None if features.contains(&"unknown+") && is_processor_name(processor) => products::UNKNOWN,
            None if processor.is_empty() => return Err("an entry has no target".into()),
            None => {
                let known: Vec<_> = PRODUCTS.iter().map(|product| product.processor).collect();
                return Err(format!("`{processor}` is not one of the targets {}", known.join(", ")));
            }
        };
        let mut device = Self {
            slot,
            product,
            processor: processor.into(),
            sramecc: (product.features == Features::Both).then_some(true),
            xnack: (product.features != Features::Neither).then_some(false),
            memory_bytes: memory.map_or(Ok(product.memory_gib << 30), parse_size)?,
            peer_access: true,
            broken: false,
        };
        let mut seen = Vec::new();
        for feature in features {
            let count = feature.strip_prefix("cus=");
            let name = if count.is_some() { Some("cus") } else { feature.strip_suffix(['+', '-']) };
            let name = name.ok_or_else(|| format!("the feature `{feature}` does not end in + or -"))?;
            if seen.contains(&name) {
                return Err(format!("`{entry}` sets `{name}` twice"));
            }
            seen.push(name);
            match count {
                Some(count) => device.set_compute_units(count)?,
                None => device.set(name, feature.ends_with('+'))?,
            }
        }
        Ok(device)
    }

    fn set(&mut self, feature: &str, on: bool) -> Result<(), String> {
        match feature {
            "sramecc" if self.sramecc.is_some() => self.sramecc = Some(on),
            "xnack" if self.xnack.is_some() => self.xnack = Some(on),
            "integrated" => self.product.integrated = on,
            "peer" => self.peer_access = on,
            "broken" => self.broken = on,
            "name" if on => {}
            "name" => self.product.name = products::PLAIN_NAME,
            "unknown" if self.product.processor.is_empty() => {}
            _ => return Err(format!("{} has no feature `{feature}`", self.processor)),
        }
        Ok(())
    }

    fn set_compute_units(&mut self, text: &str) -> Result<(), String> {
        const MAX_COMPUTE_UNITS: u32 = 4096;
        let count = text.parse().ok().filter(|count| (1..=MAX_COMPUTE_UNITS).contains(count));
        let count = count.ok_or_else(|| format!("`{text}` is not a count between 1 and {MAX_COMPUTE_UNITS}"))?;
        if self.is_rdna() && count % 2 == 1 {
            return Err(format!("the compute units of {} come in pairs, so it cannot have {count}", self.processor));
        }
        self.product.compute_units = count;
        Ok(())
    }

    /// From gfx10 on, a processor's number has four digits.
    pub fn is_rdna(&self) -> bool {
        self.processor.len() > "gfx942".len()
    }

    /// The target ID, such as `gfx90a:sramecc+:xnack-`.
    pub fn target(&self) -> String {
        target_id(&self.processor, self.sramecc, self.xnack)
    }

    /// Sixteen hexadecimal digits.
    pub fn uuid(&self) -> String {
        format!("{:016x}", self.slot + 1)
    }
}

pub fn target_id(processor: &str, sramecc: Option<bool>, xnack: Option<bool>) -> String {
    let mut id = processor.to_owned();
    for (name, setting) in [("sramecc", sramecc), ("xnack", xnack)] {
        if let Some(on) = setting {
            let _ = write!(id, ":{name}{}", if on { '+' } else { '-' });
        }
    }
    id
}

fn is_processor_name(name: &str) -> bool {
    let number = name.strip_prefix("gfx").unwrap_or_default();
    (3..=5).contains(&number.len()) && number.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn parse_size(text: &str) -> Result<u64, String> {
    const LARGEST: f64 = (4u64 << 40) as f64;
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => Some(1u64),
        "kib" => Some(1 << 10),
        "mib" => Some(1 << 20),
        "gib" => Some(1 << 30),
        "tib" => Some(1 << 40),
        "kb" => Some(1000),
        "mb" => Some(1000u64.pow(2)),
        "gb" => Some(1000u64.pow(3)),
        "tb" => Some(1000u64.pow(4)),
        _ => None,
    };
    let bytes = number.parse::<f64>().ok().zip(unit).map(|(number, unit)| number * unit as f64);
    let bytes = bytes.filter(|bytes| (1.0..=LARGEST).contains(bytes));
    bytes.map(|bytes| bytes as u64).ok_or_else(|| format!("`{text}` is not a memory size between 1B and 4TiB"))
}
