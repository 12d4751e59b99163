//! Masks, and other small matters of bits.

/// 2^64 over the golden ratio. The high bits of a product with it are a hash.
pub(crate) const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// The 64-bit value in two words.
#[inline(always)]
pub(crate) fn join_words(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

/// The lanes of a mask, in ascending order.
#[inline(always)]
pub(crate) fn lanes_of(mut mask: u64) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        (mask != 0).then(|| {
            let lane = mask.trailing_zeros() as usize % 64;
            mask &= mask - 1;
            lane
        })
    })
}

/// A mask of the lowest `count` bits, for a count up to 64.
pub(crate) fn low_bits(count: u32) -> u64 {
    1u64.checked_shl(count).map_or(u64::MAX, |bit| bit - 1)
}
