//! How the releases of HIP differ.

use std::fmt;

/// A major and a minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(u32, u32);

impl Release {
    pub const DEFAULT: Self = Self(6, 4);

    /// Reads a text such as `6.3`. HIP packs its version into one `int`, which has two digits for each part.
    pub fn parse(text: &str) -> Option<Self> {
        let part = |digits: &str| digits.parse().ok().filter(|&number| number < 100);
        let (major, minor) = text.split_once('.')?;
        Some(Self(part(major)?, part(minor)?))
    }

    /// What `hipRuntimeGetVersion` answers.
    pub fn packed(self) -> i32 {
        (self.0 * 10_000_000 + self.1 * 100_000) as i32
    }

    /// Whether it lists GPUs of this processor.
    pub fn knows(self, processor: &str) -> bool {
        self >= Self(6, 4) || !["gfx950", "gfx1152", "gfx1153"].contains(&processor)
    }

    pub fn loads_generic_targets(self) -> bool {
        self >= Self(6, 4)
    }

    pub fn reports_integrated(self) -> bool {
        self >= Self(6, 1)
    }

    /// The largest `hipMalloc` on a device with this much memory.
    pub fn max_allocation(self, memory_bytes: u64) -> u64 {
        if self >= Self(6, 3) { memory_bytes } else { memory_bytes * 85 / 100 }
    }

    /// Whether it looks a stream up among the live ones before it follows the pointer.
    pub fn checks_streams(self) -> bool {
        self < Self(7, 0)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HIP {}.{}", self.0, self.1)
    }
}
