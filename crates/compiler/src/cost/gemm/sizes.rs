//! What a product's sizes alone say of how to arrange it, before it has a kernel.

use ir::DType;
use target::Target;

use crate::analysis::contraction::GemmSizes;
use crate::cost::Machine;
use crate::cost::split_reduction::SHORT_REDUCTION;

const MAX_SKINNY_ROWS: u64 = 32;
const MIN_STREAMED_SIDE: u64 = 256;
const MIN_STREAMED_BYTES: u64 = 1 << 20;
pub(super) const STREAMED_TILE_SIDE: u64 = 64;
const MIN_K_OF_PART: u64 = 64;
const MIN_TRANSPOSED_SIDE: u64 = 32;
const MIN_TRANSPOSED_ELEMENTS: u64 = 1 << 20;
const MIN_ALIGNED_SIDE: u64 = 128;
const MIN_ALIGNED_PRODUCTS: u64 = 1 << 30;
/// With fewer multiplications, the launches that split a convolution over a dilated input cost more than they save.
pub const MIN_PRODUCTS_FOR_PHASES: u64 = 1 << 22;

/// Whether a tile would save no reads, or be nearly empty.
pub fn is_thin(GemmSizes { m, n, k, .. }: GemmSizes) -> bool {
    m.min(n) == 1 || k <= 4 || m.saturating_mul(n) <= 64
}

/// Whether to copy an operand so that a dimension of this extent becomes a whole number of chunks. The copy must be
/// small beside the product, and single words move well enough as they are.
pub fn is_worth_aligning(GemmSizes { m, n, k, .. }: GemmSizes, operands: DType, extent: u64) -> bool {
    operands.bytes() <= 2
        && operands.bits() >= 8
        && m.min(n).min(k) >= MIN_ALIGNED_SIDE
        && extent >= MIN_ALIGNED_SIDE
        && m.saturating_mul(n).saturating_mul(k) >= MIN_ALIGNED_PRODUCTS
}

/// Whether to store an array of a batch of products again, in the order that its tiles or its readers want.
pub fn is_worth_transposing(GemmSizes { batch, m, n, k }: GemmSizes) -> bool {
    m.min(n).min(k) >= MIN_TRANSPOSED_SIDE && batch >= 8 && (batch * m).saturating_mul(n) >= MIN_TRANSPOSED_ELEMENTS
}

/// The operand that takes all the time, if a product has so few rows that it runs at the speed of memory.
pub fn streamed_operand(sizes: GemmSizes, operands: DType) -> Option<usize> {
    let large = usize::from(sizes.n > sizes.m);
    let bytes = (sizes.batch * sizes.k).saturating_mul(sizes.free(large) * operands.bytes());
    (sizes.free(1 - large) <= MAX_SKINNY_ROWS
        && sizes.free(large).min(sizes.k) >= MIN_STREAMED_SIDE
        && bytes >= MIN_STREAMED_BYTES)
        .then_some(large)
}

/// The parts of K that such a product is cut into, so that every compute unit has some of that operand to load.
pub fn parts_of_k(target: &Target, sizes: GemmSizes, operands: DType) -> u64 {
    let Some(large) = streamed_operand(sizes, operands).filter(|_| sizes.batch == 1) else { return 1 };
    let tiles = sizes.free(large).div_ceil(STREAMED_TILE_SIDE);
    let mut parts = 1;
    while parts < SHORT_REDUCTION
        && 2 * tiles * parts < 3 * target.units()
        && sizes.k.is_multiple_of(2 * parts * MIN_K_OF_PART)
    {
        parts *= 2;
    }
    parts
}
