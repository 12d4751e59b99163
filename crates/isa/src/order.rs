//! The order in which workgroups start and waves take their turns. Hardware promises none.

use crate::bits::{GOLDEN_RATIO, low_bits};

/// The order in which the workgroups of a launch, and the waves of a workgroup, run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Ascending,
    Reversed,
    Shuffled { seed: u64 },
}

impl Order {
    /// An order of the same kind, shuffled anew for each `salt`.
    pub(crate) fn varied(self, salt: u64) -> Self {
        match self {
            Self::Shuffled { seed } => Self::Shuffled { seed: mix(seed, salt) },
            fixed => fixed,
        }
    }

    /// Which of `count` items comes at `position`.
    #[inline]
    pub(crate) fn item(self, position: u64, count: u64) -> u64 {
        match self {
            Self::Ascending => position,
            Self::Reversed => count - 1 - position,
            Self::Shuffled { seed } => shuffled(seed, position, count),
        }
    }
}

/// A permutation that needs no table: one of the next power of two, repeated until it lands below `count`.
fn shuffled(seed: u64, position: u64, count: u64) -> u64 {
    let bits = count.next_power_of_two().ilog2();
    let mut item = position;
    loop {
        for round in 0..4 {
            let key = mix(seed, round);
            item = item.wrapping_mul(key | 1).wrapping_add(key >> 32) & low_bits(bits);
            item ^= item >> (bits / 2).max(1);
        }
        if item < count {
            return item;
        }
    }
}

fn mix(seed: u64, salt: u64) -> u64 {
    let mut hash = seed;
    for word in [salt, 1, 2] {
        hash = hash.wrapping_add(word).wrapping_mul(GOLDEN_RATIO);
        hash ^= hash >> 32;
    }
    hash
}
