//! The operation that attention and its gradients become.
//!
//! It has a batch of matrices of *scores*, `[b, m, n]`, which are functions of some products and are never stored.
//! In the forward pass the rows are queries and the columns are keys. For the keys' gradients it is the other way round.

use std::ops::Range;

use crate::{OperandPrecision, Region};

/// Its operands are, in this order:
///
/// - for each product, its rows `[b, m, d]` and its columns `[b, n, d]`;
/// - the values `[b, n, e]` of each weighted sum;
/// - the extras, `[b, m or 1, n or 1]`;
/// - with a mask, four `I32` arrays `[b, m]`: where each row's live columns start and end, and the same for a range of
///   columns in which the mask is true. Outside its live columns, all of a row's weights are zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    pub kind: AttentionKind,
    pub products: usize,
    pub values: usize,
    pub extras: usize,
    /// From the `F32` products, a `Bool` that says that the mask is known to be true, and the extras, to `F32` weights.
    pub weights: Region,
    pub has_mask: bool,
    /// Each row's columns are dealt to this many parts, whose results are apart, along a first dimension.
    pub parts: u64,
    /// Whether later rows tend to have more live columns.
    pub grows: bool,
    pub precision: OperandPrecision,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AttentionKind {
    /// The region gives a score, and with values a factor. The results are each row's greatest score and the sum of the
    /// exponentials from there, `[parts, b, m]`; then any values, weighted by those exponentials times the factor.
    /// In one part, they are divided by the sum.
    ///
    /// Outside the live columns the weights are zero only if the greatest score is above `floor`, an `f32`'s bits.
    Softmax { floor: u32 },
    /// The region gives a weight for each result. The first results are the weighted sums of the values,
    /// `[parts, b, m, e]`, and any other is the sum of a row's weights.
    Sums,
    /// The region gives one weight, and the result `[1, b / group, m, n]` adds up neighbours in the batch.
    Scores { group: u64 },
}

impl Attention {
    /// The operands that are a product's rows and its columns.
    pub fn factors(&self, product: usize) -> [usize; 2] {
        [2 * product, 2 * product + 1]
    }

    pub fn value_operands(&self) -> Range<usize> {
        2 * self.products..2 * self.products + self.values
    }

    pub fn extra_operands(&self) -> Range<usize> {
        self.value_operands().end..self.value_operands().end + self.extras
    }

    pub fn range_operands(&self) -> Range<usize> {
        self.extra_operands().end..self.extra_operands().end + if self.has_mask { 4 } else { 0 }
    }

    /// For scores of this shape, and values of these widths.
    pub fn result_shapes(&self, [b, m, n]: [u64; 3], widths: &[u64]) -> Vec<Vec<u64>> {
        let sums = vec![self.parts, b, m];
        let weighted = widths.iter().map(|&width| vec![self.parts, b, m, width]);
        match self.kind {
            AttentionKind::Softmax { .. } => [sums.clone(), sums].into_iter().chain(weighted).collect(),
            AttentionKind::Sums => weighted.chain(std::iter::repeat(sums)).take(self.weights.results.len()).collect(),
            AttentionKind::Scores { group } => vec![vec![1, b / group.max(1), m, n]],
        }
    }

    /// The result that the first values are summed into.
    pub fn first_weighted_result(&self) -> usize {
        if matches!(self.kind, AttentionKind::Softmax { .. }) { 2 } else { 0 }
    }
}
