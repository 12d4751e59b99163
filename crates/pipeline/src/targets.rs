//! The GPUs that a program is compiled for.

use target::{DeviceTarget, Target, TargetId};

use crate::{Error, Result};

/// Reads a list such as `gfx906,gfx90a:xnack-`, in which every processor must be one that the compiler knows.
pub fn parse_targets(list: &str) -> Result<Vec<DeviceTarget>> {
    let parse = |text: &str| {
        let device = text.trim().parse::<TargetId>()?.into();
        describe(&device).map(|_| device)
    };
    list.split(',').map(parse).collect()
}

/// Whether a mesh of these GPUs is mixed.
pub fn differ(targets: &[DeviceTarget]) -> bool {
    targets.iter().any(|target| target.id != targets[0].id)
}

pub fn describe(device: &DeviceTarget) -> Result<Target> {
    device.describe().ok_or_else(|| Error::UnknownTarget(device.id.processor.clone()))
}

/// One GPU for each target ID. The code is shared, so it is planned for the one with the fewest compute units.
pub fn distinct(targets: &[DeviceTarget]) -> Vec<&DeviceTarget> {
    let mut found: Vec<&DeviceTarget> = Vec::new();
    for device in targets {
        match found.iter_mut().find(|known| known.id == device.id) {
            Some(known) if device.compute_units < known.compute_units => *known = device,
            Some(_) => {}
            None => found.push(device),
        }
    }
    found
}
