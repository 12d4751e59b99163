//! The part of K that a tile of a ragged product has to go through.

use std::ops::Range;

use kernel::{Index, Scalar, Val};

use crate::analysis::contraction::{GROUP_BOUNDS, LHS};
use crate::emit::KernelBuilder;
use crate::generate::At;

/// The groups of a `RaggedDot`, in one product of its batch.
pub struct Groups<'a, 'cx> {
    k: &'a KernelBuilder<'cx>,
    batch: Index,
    pub count: u64,
    rows: u64,
}

impl<'a, 'cx> Groups<'a, 'cx> {
    /// `batch` gives the product's number, from the number of groups.
    pub fn new(k: &'a KernelBuilder<'cx>, batch: impl FnOnce(u64) -> Index) -> Self {
        let shape = |operand: usize| k.cx.graph.shape(k.cx.node.operands[operand]);
        let count = shape(GROUP_BOUNDS[0])[1];
        Self { k, batch: batch(count), count, rows: shape(LHS)[1] }
    }

    /// The rows of a group, as far as they exist.
    pub fn rows_of(&self, group: &Index) -> Range<Index> {
        let k = self.k;
        let [start, end] = GROUP_BOUNDS.map(|operand| {
            let bounds = k.cx.node.operands[operand];
            let at = At::new(k, k.bool(true), &[self.batch.clone(), group.clone()], k.cx.graph.shape(bounds));
            k.generator().start(k, bounds, &at, self.rows)
        });
        start..end
    }

    pub fn has(&self, group: &Index, row: &Index) -> Val {
        let Range { start, end } = self.rows_of(group);
        self.k.and(self.k.less(start - 1, row), self.k.less(row, end))
    }

    /// From the first to the last of the groups that have any of these rows. The lanes of each wave share the search.
    pub fn meeting(&self, rows: Range<Index>) -> Range<Index> {
        let k = self.k;
        let wave_size = k.cx.target.wave_size;
        let [first, last] = [self.count as i64, -1].map(|none| k.var(k.int(Scalar::I32, none)));
        k.repeat(self.count.div_ceil(wave_size.into()), |round| {
            let group = k.min_index(round * wave_size + k.thread() % wave_size, self.count - 1);
            let own = self.rows_of(&group);
            let meets = k.less(k.max_index(own.start, &rows.start), k.min_index(own.end, &rows.end));
            let group = k.value(group);
            k.set(first, k.select(meets, k.binary(kernel::Binary::SMin, k.get(first), group), k.get(first)));
            k.set(last, k.select(meets, group, k.get(last)));
        });
        let first = k.least_in_wave(&k.index(k.get(first), 0, self.count as i64), wave_size);
        let last = -k.least_in_wave(&-k.index(k.get(last), -1, self.count as i64 - 1), wave_size);
        first..last + 1
    }
}
