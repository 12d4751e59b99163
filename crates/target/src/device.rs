//! Real devices: how they differ from their target's typical product, and where the driver's answers mislead.

use crate::{Family, Target, TargetId};

/// The targets that exist only beside a CPU, on the memory that programs on the host use too.
const APUS: &[&str] = &[
    "gfx902", "gfx909", "gfx90c", "gfx1013", "gfx1033", "gfx1035", "gfx1036", "gfx1103", "gfx1150", "gfx1151",
    "gfx1152", "gfx1153",
];

/// The targets whose integrated products, such as the MI300A, are accelerators with memory meant for the GPU's work.
const INTEGRATED_ACCELERATORS: &[&str] = &["gfx942"];

/// What a compile knows of a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceTarget {
    pub id: TargetId,
    /// `None` stands for the count of the target's typical product.
    pub compute_units: Option<u32>,
}

impl From<TargetId> for DeviceTarget {
    fn from(id: TargetId) -> Self {
        Self { id, compute_units: None }
    }
}

impl DeviceTarget {
    /// The target's row, with as many compute units of the same speed as this GPU has.
    pub fn describe(&self) -> Option<Target> {
        let row = self.id.target()?;
        let compute_units = self.compute_units.filter(|&count| count > 0).unwrap_or(row.compute_units);
        let scaled = |whole: u32| (u64::from(whole) * u64::from(compute_units)).div_ceil(row.compute_units.into());
        Some(Target {
            compute_units,
            dies: scaled(row.dies).min(row.dies.into()) as u32,
            gflops: scaled(row.gflops).try_into().unwrap_or(u32::MAX),
            ..row.clone()
        })
    }
}

impl Target {
    /// Whether a device borrows its memory from the host, given whether its driver calls it integrated. Old drivers
    /// never do, and an APU may pose as a discrete target.
    pub fn borrows_host_memory(&self, is_integrated: bool) -> bool {
        APUS.contains(&self.name) || (is_integrated && !INTEGRATED_ACCELERATORS.contains(&self.name))
    }

    /// The compute units of a device whose driver counts this many multiprocessors. On RDNA it counts pairs.
    pub fn compute_units_in(&self, multiprocessors: u32) -> u32 {
        match self.family {
            Family::Gfx9 | Family::Nvidia => multiprocessors,
            Family::Gfx10 | Family::Gfx11 | Family::Gfx12 => multiprocessors.saturating_mul(2),
        }
    }
}
