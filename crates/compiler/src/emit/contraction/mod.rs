//! Products, convolutions and attention.

pub mod attention;
pub mod direct_convolution;
pub mod gemm;
mod split_k;

use ir::{DType, Op};
use kernel::{Builder, Index, Val};
use tile::Masked;

use super::KernelBuilder;
use crate::analysis::contraction::Contraction;
use crate::scalar::{self, Element};

fn convert(b: &Builder, element: Element, to: DType) -> Element {
    if element.dtype == to { element } else { scalar::apply(b, &Op::Convert, &[element], to) }
}

/// An element of an accumulator as one of a result. A 16-bit float keeps its excess precision.
fn from_accumulator(b: &Builder, sum: Val, accumulator: DType, result: DType) -> Element {
    let has_excess = matches!(result, DType::F16 | DType::BF16) && accumulator == DType::F32;
    convert(b, Element::from_parts(if has_excess { result } else { accumulator }, &[sum]), result)
}

/// An element of an operand, as a `dtype` is stored.
fn operand_as(k: &KernelBuilder, operand: usize, coordinates: &[Index], dtype: DType) -> Val {
    convert(k, k.operand(operand, coordinates), dtype).to_storage(k)[0]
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
