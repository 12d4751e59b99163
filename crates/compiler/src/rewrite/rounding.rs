//! Where each value rounds.
//!
//! A value has *excess precision* if it is a 16-bit float that is still an `f32`, or a product that an addition may
//! take unrounded, in a fused multiply-add. How much it keeps is decided here, from all its readers. So those see the
//! same bits, whether they compute it again or load it.

use cranelift_entity::SecondaryMap;
use ir::{BinaryOp, Graph, NodeId, Op, UnaryOp, Value};

/// How a value reaches its readers.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    /// As it is computed. It has one reader at most.
    #[default]
    Unrounded,
    /// A 16-bit float stays an `f32`, but no addition fuses with it. It has several readers, and all do arithmetic.
    Wide,
    /// As memory would hold it.
    Rounded,
}

#[derive(Clone)]
pub struct ExcessPrecision(SecondaryMap<Value, Precision>);

impl ExcessPrecision {
    /// For a graph whose results are stored, or carried to a loop's next iteration.
    pub fn of(graph: &Graph) -> Self {
        let mut excess = Self::of_combiner(graph);
        for &result in &graph.results {
            excess.round(result);
        }
        excess
    }

    /// For a region of scalars, whose results stay in registers: an accumulator need not round at every step.
    pub fn of_combiner(graph: &Graph) -> Self {
        let mut precisions = SecondaryMap::<Value, Precision>::new();
        let mut first_readers = SecondaryMap::<Value, Option<NodeId>>::new();
        for (id, node) in graph.nodes() {
            for &operand in &node.operands {
                let first = *first_readers[operand].get_or_insert(id);
                let allowed = match first == id {
                    true if takes_excess(&node.op) => Precision::Unrounded,
                    false if is_smooth(&node.op) && is_smooth(&graph.node(first).op) => Precision::Wide,
                    _ => Precision::Rounded,
                };
                precisions[operand] = precisions[operand].max(allowed);
            }
        }
        for &result in graph.results.iter().filter(|&&result| first_readers[result].is_some()) {
            precisions[result] = Precision::Rounded;
        }
        Self(precisions)
    }

    /// Rounds a value that passes through memory.
    pub fn round(&mut self, value: Value) {
        self.0[value] = Precision::Rounded;
    }

    pub fn of_value(&self, value: Value) -> Precision {
        self.0[value]
    }
}

/// Whether an operation takes an operand from registers in the same way, in whichever kernel it is computed.
fn takes_excess(op: &Op) -> bool {
    use Op::*;
    op.is_elementwise()
        || matches!(op, Reduce { .. } | Broadcast { .. } | Reshape | Transpose { .. } | Slice { .. } | Reverse { .. })
}

/// Whether an operation makes a new number of its operands. One that compares them, rounds them or hands them on could
/// show that they were wider than their type.
fn is_smooth(op: &Op) -> bool {
    use {BinaryOp::*, UnaryOp::*};
    matches!(
        op,
        Op::Binary(Add | Subtract | Multiply | Divide) | Op::Unary(Erf | Exp | Log | Logistic | Rsqrt | Sqrt | Tanh)
    )
}
