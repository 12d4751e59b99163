//! Keeps a long sum of large products from being one kernel, which would need all of its terms in memory at once.
//!
//! Each partial sum is stored instead. It can then be the epilogue of the next term, so no more bytes move than with one kernel.

use cranelift_entity::{EntitySet, SecondaryMap};
use ir::{Builder, Graph, Node, Op, Value};
use rustc_hash::FxHashSet;

use super::parameters_like;
use crate::analysis::{Users, is_pointwise};
use crate::error::Error;

const MIN_TERMS: u32 = 4;
const MIN_TERM_BYTES: u64 = 4 << 20;

/// The graph with such sums taken a term at a time, if it has any. Any elementwise operation counts as a sum.
pub fn term_by_term(graph: &Graph) -> Result<Option<Graph>, Error> {
    let users = Users::of_graph(graph);
    let results = FxHashSet::from_iter(graph.results.iter().copied());
    let is_step = |node: &Node| node.op.is_elementwise() || node.op == Op::Reshape;
    let is_inner = |value: Value| users.of(value).len() == 1 && !results.contains(&value);
    let inner_operands = |node: &Node| {
        let mut operands = node.operands.clone();
        operands.dedup();
        operands.into_iter().filter(|&operand| is_inner(operand))
    };
    // The terms that only this value needs, and then those of the whole sum that it is a part of.
    let mut terms = SecondaryMap::<Value, u32>::new();
    for (_, node) in graph.nodes() {
        for &result in &node.results {
            terms[result] = match &node.op {
                _ if is_step(node) => inner_operands(node).map(|operand| terms[operand]).sum(),
                Op::Parameter(_) | Op::Barrier => 0,
                op => u32::from(
                    (matches!(op, Op::Dot(_)) || !is_pointwise(op)) && graph.ty(result).bytes() >= MIN_TERM_BYTES,
                ),
            };
        }
    }
    let mut whole = terms.clone();
    let mut stored = EntitySet::new();
    for (_, node) in graph.nodes().rev().filter(|(_, node)| is_step(node)) {
        let result = node.results[0];
        let joins = inner_operands(node).filter(|&operand| terms[operand] > 0).count() > 1;
        if joins && whole[result] >= MIN_TERMS && whole[result] > terms[result] {
            stored.insert(result);
        }
        for operand in inner_operands(node) {
            whole[operand] = whole[result];
        }
    }
    if stored.is_empty() {
        return Ok(None);
    }
    let mut b = Builder::new();
    let parameters = parameters_like(&mut b, graph);
    let results = b.inline_with(graph, &parameters, |b, node, operands| {
        let copies = b.copy_node(graph, node, operands);
        if node.results.iter().any(|&result| stored.contains(result)) {
            b.infer_many(Op::Barrier, &copies)
        } else {
            copies
        }
    });
    Ok(Some(b.finish(&results)?))
}
