//! What it takes for a root to be part of a kernel that works row by row.

use ir::{Graph, NodeId};
use kernel::Index;

use super::{Read, Root, RootKind, Symbol};
use crate::analysis::ReductionDomain;
use crate::cost::split_reduction::reduces_across;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowOp {
    /// Computes a row of the root.
    Map,
    /// Reduces a row of the inputs to one element.
    Reduce,
    /// Reduces this many rows of the inputs to one row.
    Across { rows: u64 },
}

/// A root as part of such a kernel.
#[derive(Clone, Copy, Debug)]
pub struct RowTask {
    pub node: NodeId,
    pub op: RowOp,
    /// Of the rows that the task goes through.
    pub length: u64,
    /// How many reductions, one after another, come before it.
    pub phase: u32,
}

impl RowTask {
    /// The root as a task on the rows of a domain, in the first phase, if it can be one.
    pub fn of(graph: &Graph, root: &Root, domain: ReductionDomain) -> Option<RowTask> {
        let node = graph.node(root.node);
        let task = |op, length| RowTask { node: root.node, op, length, phase: 0 };
        match root.kind {
            RootKind::Pointwise => {
                let elements = graph.ty(node.results[0]).elements();
                elements.is_multiple_of(domain.rows()).then(|| task(RowOp::Map, elements / domain.rows()))
            }
            RootKind::Reduction => {
                let (own, length) = ReductionDomain::of(graph, node);
                if own == domain {
                    return Some(task(RowOp::Reduce, length));
                }
                let is_across = own.outer > 1 && own.outer * length == domain.outer;
                (is_across && reduces_across(domain, length, own.inner))
                    .then(|| task(RowOp::Across { rows: length }, own.inner))
            }
            _ => None,
        }
    }

    /// The rows that it reduces to one, if it does that.
    pub fn rows_across(&self) -> Option<u64> {
        match self.op {
            RowOp::Across { rows } => Some(rows),
            _ => None,
        }
    }

    /// Whether it reads just the elements of an array of this size that its own thread has at hand: the one in the
    /// same place, or the only one of its row. A task of one element may read anywhere in its row.
    pub(super) fn has_at_hand(&self, domain: ReductionDomain, read: &Read, elements: u64) -> bool {
        if !elements.is_multiple_of(domain.rows()) {
            return false;
        }
        let length = elements / domain.rows();
        let outer = Symbol::Outer.below(domain.outer);
        let column = Symbol::Column.below(self.length);
        let inner = Symbol::Inner.below(domain.inner);
        let place = |length: u64, column: &Index| (&outer * length + column) * domain.inner + &inner;
        let (own, step) = match self.op {
            RowOp::Map => (place(self.length, &column), Index::zero()),
            RowOp::Reduce => (place(1, &Index::zero()), column.clone()),
            RowOp::Across { rows } => (&outer / rows * self.length + &column, &outer % rows),
        };
        let position = read.position_at(&[(Symbol::Position, &own), (Symbol::Step, &step)]);
        match (length, self.length) {
            (1, _) => position == place(1, &Index::zero()),
            (_, 1) => &position / (length * domain.inner) == outer && &position % domain.inner == inner,
            _ => length == self.length && position == place(length, &column),
        }
    }
}
