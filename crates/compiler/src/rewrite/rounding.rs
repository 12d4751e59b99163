//! Where each value rounds.
//!
//! A value has *excess precision* if it is a 16-bit float that is still an `f32`, or a product that an addition may
//! take unrounded, in a fused multiply-add. Only a value with one reader keeps it. Any other is rounded where it is
//! computed, so all its readers see the same bits, whether they compute it again or load it.

use cranelift_entity::SecondaryMap;
use ir::{Graph, NodeId, Op, Value};

#[derive(Clone, Copy, Default, PartialEq)]
enum Readers {
    #[default]
    None,
    One(NodeId),
    /// Several, or one that may put the value in memory.
    Rounding,
}

/// The values of a graph that reach their reader unrounded.
#[derive(Clone)]
pub struct ExcessPrecision(SecondaryMap<Value, Readers>);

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
        let mut readers = SecondaryMap::<Value, Readers>::new();
        for (id, node) in graph.nodes() {
            for &operand in &node.operands {
                let is_alone = readers[operand] == Readers::None || readers[operand] == Readers::One(id);
                readers[operand] =
                    if is_alone && takes_excess(&node.op) { Readers::One(id) } else { Readers::Rounding };
            }
        }
        for &result in &graph.results {
            if readers[result] != Readers::None {
                readers[result] = Readers::Rounding;
            }
        }
        Self(readers)
    }

    /// Rounds a value that passes through memory.
    pub fn round(&mut self, value: Value) {
        self.0[value] = Readers::Rounding;
    }

    pub fn contains(&self, value: Value) -> bool {
        self.0[value] != Readers::Rounding
    }
}

/// Whether an operation takes an operand from registers in the same way, in whichever kernel it is computed.
fn takes_excess(op: &Op) -> bool {
    use Op::*;
    op.is_elementwise()
        || matches!(op, Reduce { .. } | Broadcast { .. } | Reshape | Transpose { .. } | Slice { .. } | Reverse { .. })
}
