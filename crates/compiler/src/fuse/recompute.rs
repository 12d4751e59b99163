//! What it costs to compute one element of a value again, from the nearest values that are likely to be in memory.

use cranelift_entity::SecondaryMap;
use ir::{Graph, NodeId, Op, Value};
use smallvec::SmallVec;

use super::RootKind;
use super::kind::result_number;
use crate::analysis::{combined_shape, live_nodes};
use crate::cost::fusion::{LOOP_COPIES, is_likely_recomputed};
use crate::cost::instructions;

/// The arrays that are counted towards what a value reads.
const MAX_LEAVES: usize = 12;

#[derive(Clone, Default)]
pub struct RecomputeCost {
    pub instructions: u64,
    pub nodes: u64,
    /// The arrays that are read.
    leaves: SmallVec<[Value; 4]>,
    /// Whether one of those has no other use, and its own kernel could as well compute this value in its stead.
    pub is_epilogue: bool,
    /// Whether it is that array in a narrower type.
    pub is_narrowed: bool,
}

impl RecomputeCost {
    /// The bytes that are read to compute a whole array of this many elements.
    pub fn bytes_read(&self, graph: &Graph, elements: u64) -> f64 {
        let bytes = |&leaf: &Value| (graph.ty(leaf).elements().min(elements) * graph.dtype(leaf).bytes()) as f64;
        self.leaves.iter().map(bytes).sum()
    }

    fn add_leaves(&mut self, leaves: &[Value]) {
        for leaf in leaves {
            if self.leaves.len() < MAX_LEAVES && !self.leaves.contains(leaf) {
                self.leaves.push(*leaf);
            }
        }
    }
}

/// For each pointwise node.
pub fn recompute_costs(graph: &Graph, kinds: &SecondaryMap<NodeId, RootKind>) -> SecondaryMap<NodeId, RecomputeCost> {
    let users = count_users(graph);
    let mut costs = SecondaryMap::<NodeId, RecomputeCost>::new();
    for (id, node) in graph.nodes().filter(|(id, _)| matches!(kinds[*id], RootKind::Pointwise)) {
        let mut cost =
            RecomputeCost { instructions: instructions::of_node(graph, node), nodes: 1, ..Default::default() };
        let elements = graph.ty(node.results[0]).elements();
        let keeps_places = node.op.is_elementwise() || node.op == Op::Reshape;
        for (number, &operand) in node.operands.iter().enumerate() {
            let is_repeated = number > 0 && node.operands[number - 1] == operand;
            if is_repeated || is_free(graph, operand) {
                continue;
            }
            let producer = graph.producer(operand);
            let inner = &costs[producer];
            let is_alone = users[operand] == 1;
            // Rather than store a value beside its negation, readers negate it themselves.
            let is_negated = node.op == Op::Unary(ir::UnaryOp::Negate);
            let is_light = !is_negated && !inner.is_epilogue && is_likely_recomputed(inner.nodes, inner.leaves.len());
            let is_much_smaller = graph.ty(operand).elements() <= elements / 16;
            if matches!(kinds[producer], RootKind::Pointwise) && (is_alone || is_light) && !is_much_smaller {
                cost.add_leaves(&inner.leaves);
                cost.instructions = cost.instructions.saturating_add(inner.instructions);
                cost.nodes = cost.nodes.saturating_add(inner.nodes);
            } else {
                cost.add_leaves(&[operand]);
                cost.instructions = cost.instructions.saturating_add(1);
            }
            let is_streamed =
                matches!(&kinds[producer], RootKind::Hero(hero) if hero.is_streamed(result_number(graph, operand)));
            let [from, to] = [operand, node.results[0]].map(|value| graph.dtype(value).bytes());
            // Widening costs a reader nothing, and would cost memory.
            let is_widened = node.op == Op::Convert && to > from;
            cost.is_epilogue |= keeps_places && is_alone && !is_widened && (inner.is_epilogue || is_streamed);
            cost.is_narrowed = node.op == Op::Convert && to < from && cost.is_epilogue;
        }
        let steps: u64 = combined_shape(graph, node).iter().product();
        cost.instructions = cost.instructions.saturating_mul(steps);
        cost.nodes = cost.nodes.saturating_mul(steps.min(LOOP_COPIES));
        costs[id] = cost;
    }
    costs
}

/// The live nodes that read each value, and the results that it is.
fn count_users(graph: &Graph) -> SecondaryMap<Value, u32> {
    let live = live_nodes(graph);
    let mut users = SecondaryMap::new();
    for (_, node) in graph.nodes().filter(|(id, _)| live[*id]) {
        for same in node.operands.chunk_by(|a, b| a == b) {
            users[same[0]] += 1;
        }
    }
    for &result in &graph.results {
        users[result] += 1;
    }
    users
}

/// Whether a kernel gets the elements of `value` without reading anything.
pub fn is_free(graph: &Graph, value: Value) -> bool {
    match &graph.def(value).op {
        Op::Constant(literal) if literal.is_splat() => true,
        Op::Iota { .. } => true,
        _ => graph.ty(value).elements() == 0,
    }
}
