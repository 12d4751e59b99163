//! Reads the entry that describes one simulated device.

use std::fmt::Write;

use crate::products::{self, Features, PRODUCTS, Product};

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

impl DeviceConfig {
    pub(super) fn parse(slot: usize, entry: &str) -> Result<Self, String> {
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
