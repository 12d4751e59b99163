//! What a target says about a real device, where the driver's answers mislead.

use crate::{Family, Target};

/// The targets that exist only beside a CPU, on the memory that programs on the host use too.
const APUS: &[&str] = &[
    "gfx902", "gfx909", "gfx90c", "gfx1013", "gfx1033", "gfx1035", "gfx1036", "gfx1103", "gfx1150", "gfx1151",
    "gfx1152", "gfx1153",
];

/// The targets whose integrated products, such as the MI300A, are accelerators with memory meant for the GPU's work.
const INTEGRATED_ACCELERATORS: &[&str] = &["gfx942"];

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
