//! The graphs of a loop that the host runs.
//!
//! A batch of loops computes its condition twice: once to go on while any member does, and once in the body, to leave
//! the finished members alone. If the two disagreed by a rounding, the loop would never end. So the condition hands
//! such predicates to the body.

use ir::{Builder, DType, Graph, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::parameters_like;
use crate::analysis::{is_pointwise, live_nodes};
use crate::error::Error;

/// The most nodes of a condition that is compiled a second time, at the end of the body.
const MAX_REPEATED_NODES: usize = 64;

/// A loop whose trip count is not known. Its *flags* are whether to go on, and the predicates that the body needs.
pub struct HostLoop {
    /// From the loop's operands to the flags.
    pub condition: Graph,
    /// From the loop's operands and the flags to the carries, and then to the next flags if it `tests`.
    pub body: Graph,
    /// Whether the body ends with the condition, which then shares its kernels and runs by itself only at first.
    pub tests: bool,
}

impl HostLoop {
    pub fn new(condition: &Graph, body: &Graph) -> Result<HostLoop, Error> {
        let shared = shared_predicates(condition, body);
        let mut flagging = condition.clone();
        flagging.results.extend(shared.iter().map(|pair| pair[0]));

        let mut b = Builder::new();
        let operands = parameters_like(&mut b, body);
        let flags: Vec<Value> = flagging.results.iter().map(|&flag| b.parameter(flagging.ty(flag).clone())).collect();
        let given: FxHashMap<Value, Value> = shared.iter().map(|pair| pair[1]).zip(flags[1..].to_vec()).collect();
        let mut results = b.inline_with(body, &operands, |b, node, operands| {
            match node.results.first().and_then(|result| given.get(result)) {
                Some(&flag) => [flag][..].into(),
                None => b.copy_node(body, node, operands),
            }
        });
        let tests = is_cheap_and_local(condition);
        if tests {
            let next_operands = [&results, &operands[results.len()..]].concat();
            results.extend(b.inline(&flagging, &next_operands));
        }
        Ok(HostLoop { condition: flagging, body: b.finish(&results)?, tests })
    }
}

/// Whether the body repeats a comparison of floats that the condition makes.
pub fn shares_predicate(condition: &Graph, body: &Graph) -> bool {
    !shared_predicates(condition, body).is_empty()
}

/// Each comparison of floats that both graphs make, as a value of the condition and as one of the body.
fn shared_predicates(condition: &Graph, body: &Graph) -> Vec<[Value; 2]> {
    // In one graph, the two copies of a comparison become one value.
    let mut b = Builder::new();
    let parameters = parameters_like(&mut b, body);
    let mut comparisons = |graph: &Graph| {
        let live = live_nodes(graph);
        let mut found = Vec::new();
        b.inline_with(graph, &parameters, |b, node, operands| {
            let copies = b.copy_node(graph, node, operands);
            let is_test = node.op.is_elementwise() && graph.dtype(node.results[0]) == DType::Bool;
            if is_test && graph.dtype(node.operands[0]).real().is_float() && live[graph.producer(node.results[0])] {
                found.push((copies[0], node.results[0]));
            }
            copies
        });
        found
    };
    let in_condition: FxHashMap<Value, Value> = comparisons(condition).into_iter().collect();
    let mut seen = FxHashSet::default();
    let in_body = comparisons(body).into_iter().filter(|&(copy, _)| seen.insert(copy));
    in_body.filter_map(|(copy, own)| Some([*in_condition.get(&copy)?, own])).collect()
}

/// Whether a condition is cheap to compile a second time, and involves nothing but its own device.
fn is_cheap_and_local(condition: &Graph) -> bool {
    let is_local = |op: &Op| is_pointwise(op) || matches!(op, Op::Parameter(_));
    condition.nodes().len() <= MAX_REPEATED_NODES && condition.nodes().all(|(_, node)| is_local(&node.op))
}
