//! HIP's version, and what older releases lack.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

impl Version {
    /// The first release that loads code for targets such as `gfx11-generic`.
    pub const GENERIC_TARGETS: Self = Self { major: 6, minor: 4 };

    /// From what `hipRuntimeGetVersion` answers.
    pub(crate) fn unpack(packed: u32) -> Self {
        Self { major: packed / 10_000_000, minor: packed / 100_000 % 100 }
    }

    /// The largest single allocation on a device with this much memory.
    pub fn max_allocation(self, memory_bytes: u64) -> u64 {
        const UNCAPPED: Version = Version { major: 6, minor: 3 };
        if self >= UNCAPPED { memory_bytes } else { memory_bytes / 100 * 85 }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
