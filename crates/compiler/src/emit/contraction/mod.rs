//! Products, convolutions and attention.

pub mod attention;
pub mod direct_convolution;
pub mod gemm;
pub mod operand_tile;
mod ragged;
pub mod scaled_gemm;
mod split_k;
pub mod tile_product;

use std::ops::Range;

use ir::DType;
use kernel::{Builder, Index, Scalar, Val};
use tile::Masked;

use super::KernelBuilder;
use crate::analysis::contraction::Contraction;
use crate::scalar::Element;

/// An element of an accumulator as one of a result. A 16-bit float keeps its excess precision.
pub fn from_accumulator(b: &Builder, sum: Val, accumulator: DType, result: DType) -> Element {
    let has_excess = matches!(result, DType::F16 | DType::BF16) && accumulator == DType::F32;
    Element::from_parts(if has_excess { result } else { accumulator }, &[sum]).as_type(b, result)
}

/// An element of an operand, as a `dtype` is stored.
fn operand_as(k: &KernelBuilder, operand: usize, coordinates: &[Index], dtype: DType) -> Val {
    k.operand(operand, coordinates).as_type(k, dtype).to_storage(k)[0]
}

/// The same where the loops of a contraction stand at `counters`, which may be in a convolution's padding.
fn operand_at(
    k: &KernelBuilder,
    contraction: &Contraction,
    operand: usize,
    counters: &[Index],
    dtype: DType,
) -> Masked {
    let (coordinates, mask) = contraction.operand_coordinates(k, operand, counters);
    Masked { value: operand_as(k, operand, &coordinates, dtype), mask }
}

/// One of the nearly equal `parts` of a range that is known only at run time.
fn share_of(b: &Builder, range: Range<Index>, part: &Index, parts: u64) -> Range<Index> {
    if parts == 1 {
        return range;
    }
    let length = b.max_index(&range.end - &range.start, 0);
    let offset = |part: Index| {
        let product = b.mul(b.value_as(part, Scalar::I64), b.value_as(&length, Scalar::I64));
        b.index(product, 0, length.max() * parts as i64) / parts
    };
    let bound =
        |part| b.index(b.value(&range.start + offset(part)), range.start.min(), range.start.max().max(range.end.max()));
    bound(part.clone())..bound(part + 1)
}
