//! An epilogue that reads its hero's result through a transpose. The hero then writes it transposed.

use std::cmp::Reverse;

use ir::Shape;
use kernel::Index;

use super::symbols::{Symbol, SymbolDigit};
use crate::analysis::{dim_with_stride, reshaped};

/// The result, seen in the shape `from`, is written with its dimensions in this `order`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutputPermutation {
    pub from: Shape,
    pub order: Vec<usize>,
}

fn sole_digit(index: &Index, symbol: Symbol) -> Option<SymbolDigit> {
    match (index.terms(), index.offset()) {
        ([(atom, 1)], 0) => symbol.digit(atom, sole_digit),
        _ => None,
    }
}

impl OutputPermutation {
    /// How a read at `position` rearranges an array of this many elements, if that is all that it does.
    pub fn of(position: &Index, elements: u64) -> Option<Self> {
        // Each digit of the reader's own position, with the stride at which it is read.
        let mut digits = Vec::new();
        for (atom, factor) in position.terms() {
            digits.push((u64::try_from(*factor).ok()?, Symbol::Position.digit(atom, sole_digit)?));
        }
        digits.sort_unstable_by_key(|&digit| Reverse(digit));
        let from: Shape = digits.iter().map(|(_, digit)| digit.count).collect();
        let mut order: Vec<usize> = (0..digits.len()).collect();
        order.sort_unstable_by_key(|&dim| Reverse(digits[dim].1));
        let to: Shape = order.iter().map(|&dim| from[dim]).collect();

        let is_whole = position.offset() == 0 && from.iter().product::<u64>() == elements;
        let reads_each = digits.iter().map(|&(stride, _)| stride).eq(ir::strides(&from));
        let writes_each = order.iter().map(|&dim| digits[dim].1.stride).eq(ir::strides(&to));
        (is_whole && reads_each && writes_each).then_some(Self { from, order })
    }

    /// The dimension of a result of this shape that becomes contiguous.
    pub fn contiguous_dim(&self, shape: &[u64]) -> Option<usize> {
        dim_with_stride(shape, ir::strides(&self.from)[*self.order.last()?])
    }

    /// Where the element at `coordinates` of `shape` goes in an array of the shape `to`.
    pub fn place(&self, coordinates: &[Index], shape: &[u64], to: &[u64]) -> Vec<Index> {
        let digits = reshaped(coordinates, shape, &self.from);
        let (digits, extents): (Vec<Index>, Shape) =
            self.order.iter().map(|&dim| (digits[dim].clone(), self.from[dim])).unzip();
        reshaped(&digits, &extents, to)
    }
}
