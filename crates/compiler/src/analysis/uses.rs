//! Which values a graph needs.

use cranelift_entity::SecondaryMap;
use ir::{Graph, Node, NodeId, Op, Value};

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

/// How often each value is an operand of a live node, or a result.
pub fn use_counts(graph: &Graph) -> SecondaryMap<Value, u32> {
    let live = live_nodes(graph);
    let mut counts = SecondaryMap::new();
    for &value in graph.nodes().filter(|(id, _)| live[*id]).flat_map(|(_, node)| &node.operands).chain(&graph.results) {
        counts[value] += 1;
    }
    counts
}

/// The value that `value` is a reshape of, which has the same bytes.
pub fn unshaped(graph: &Graph, mut value: Value) -> Value {
    while graph.def(value).op == Op::Reshape {
        value = graph.def(value).operands[0];
    }
    value
}

/// The live nodes that read each value, in order.
pub struct Users(SecondaryMap<Value, Vec<NodeId>>);

impl Users {
    pub fn of_graph(graph: &Graph) -> Self {
        let live = live_nodes(graph);
        let mut users = SecondaryMap::<Value, Vec<NodeId>>::new();
        for (id, node) in graph.nodes().filter(|(id, _)| live[*id]) {
            for &operand in &node.operands {
                if users[operand].last() != Some(&id) {
                    users[operand].push(id);
                }
            }
        }
        Self(users)
    }

    pub fn of(&self, value: Value) -> &[NodeId] {
        &self.0[value]
    }
}

/// Whether devices or the host meet in a node, or it has a side effect, so that all such nodes have to stay in their order.
pub fn is_ordered(node: &Node) -> bool {
    matches!(node.op, Op::Exchange(_) | Op::Send { .. } | Op::Receive { .. })
        || matches!(&node.op, Op::CustomCall(call) if call.has_side_effect)
        || node.op.regions().iter().any(|region| region.nodes().any(|(_, inner)| is_ordered(inner)))
}
