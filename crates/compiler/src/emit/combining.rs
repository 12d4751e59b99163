//! Reductions of elements across the threads of a group, which the tile layer does on scalars.

use ir::{BinaryOp, Graph};
use kernel::{Index, Val};
use tile::{Axis, Combiner, Layout};

use super::{KernelBuilder, tuple};
use crate::scalar::Element;

/// A workgroup as thread groups of `size` threads that are `spacing` apart. Both are powers of two.
pub struct GroupLayout {
    layout: Layout,
    /// The running thread's group in the workgroup, and its number in that.
    pub group: Index,
    pub member: Index,
}

/// One thread's part of a reduction.
pub struct PartialReduction<'a> {
    elements: Vec<Element>,
    combiner: Combiner<'a>,
}

impl<'a> PartialReduction<'a> {
    /// `is_commutative` if the order of the two operands changes no bit of their combination.
    pub fn new(
        elements: Vec<Element>,
        is_commutative: bool,
        combine: impl Fn(&[Element], &[Element]) -> Vec<Element> + 'a,
    ) -> Self {
        let dtypes = tuple::dtypes(&elements);
        let function = move |x: &[Val], y: &[Val]| {
            tuple::parts(&combine(&tuple::from_parts(&dtypes, x), &tuple::from_parts(&dtypes, y)))
        };
        Self {
            elements,
            combiner: if is_commutative { Combiner::commutative(function) } else { Combiner::new(function) },
        }
    }

    pub fn of_region(k: &'a KernelBuilder, elements: Vec<Element>, region: &'a Graph) -> Self {
        // A complex product fuses one of its two multiplications, and which one depends on the order.
        let is_commutative =
            region.as_binary().is_some_and(|op| op == BinaryOp::Add || !elements[0].dtype.is_complex());
        Self::new(elements, is_commutative, move |x, y| k.apply(region, &[x, y].concat()))
    }
}

impl GroupLayout {
    pub fn new(k: &KernelBuilder, size: u64, spacing: u64) -> Self {
        let layout = Layout::thread_groups(size as u32, spacing as u32, k.threads(), k.cx.target.wave_size);
        let [group, member] = layout.first_position(&k.thread());
        Self { layout, group, member }
    }

    /// Whether a group is in several waves. The whole workgroup then has to reach [`GroupLayout::reduce`], and a
    /// barrier before it does so again.
    pub fn spans_waves(&self) -> bool {
        self.layout.spans_waves(Axis::Column)
    }

    /// Gives every member the combination of all members' elements, for each reduction.
    pub fn reduce(&self, k: &KernelBuilder, partials: &[PartialReduction]) -> Vec<Vec<Element>> {
        let own =
            partials.iter().map(|own| tile::Partial { values: tuple::parts(&own.elements), combiner: &own.combiner });
        let mut totals: Vec<_> = own.collect();
        tile::reduce_threads(k, &self.layout, Axis::Column, &mut totals);
        let dtypes = partials.iter().map(|own| tuple::dtypes(&own.elements));
        dtypes.zip(totals).map(|(dtypes, total)| tuple::from_parts(&dtypes, &total.values)).collect()
    }

    pub fn reduce_one(&self, k: &KernelBuilder, partial: PartialReduction) -> Vec<Element> {
        self.reduce(k, &[partial]).remove(0)
    }
}
