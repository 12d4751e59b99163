//! Which values a graph needs.

use cranelift_entity::SecondaryMap;
use ir::{Graph, NodeId, Op, Value};

/// Whether each node's results are needed.
pub fn live_nodes(graph: &Graph) -> SecondaryMap<NodeId, bool> {
    let mut live = SecondaryMap::new();
    for &result in &graph.results {
        live[graph.producer(result)] = true;
    }
    for (id, node) in graph.nodes().rev() {
        if live[id] || node.op.has_effects() {
            live[id] = true;
            for &operand in &node.operands {
                live[graph.producer(operand)] = true;
            }
        }
    }
    live
}

pub fn count_uses(graph: &Graph, value: Value) -> usize {
    graph.nodes().flat_map(|(_, node)| &node.operands).chain(&graph.results).filter(|&&used| used == value).count()
}

/// The value that `value` is a reshape of, which has the same bytes.
pub fn unshaped(graph: &Graph, mut value: Value) -> Value {
    while graph.def(value).op == Op::Reshape {
        value = graph.def(value).operands[0];
    }
    value
}
