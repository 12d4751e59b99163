//! A small branch as a loop of one iteration, which a kernel can run without the host waiting for its index.

use ir::{Builder, DType, Graph, Node, Op, TensorType, Value, Values};

use super::parameters_like;
use crate::error::Error;

/// The most bytes of a branch's results.
const MAX_BYTES: u64 = 64 << 10;

/// The graph with such a loop for each branch whose loop `fits_kernel`, if any does.
pub fn branches_as_loops(graph: &Graph, fits_kernel: impl Fn(&Graph, &Node) -> bool) -> Result<Option<Graph>, Error> {
    let is_small = |node: &Node| {
        matches!(node.op, Op::Case { .. })
            && !node.op.has_effects()
            && (1..=MAX_BYTES).contains(&node.results.iter().map(|&result| graph.ty(result).bytes()).sum())
            && node.operands.iter().chain(&node.results).all(|&value| graph.dtype(value) != DType::Token)
    };
    if !graph.nodes().any(|(_, node)| is_small(node)) {
        return Ok(None);
    }
    let mut b = Builder::new();
    let parameters = parameters_like(&mut b, graph);
    let mut has_changed = false;
    let results = b.inline_with(graph, &parameters, |b, node, operands| {
        b.location = node.location.clone();
        let carries = is_small(node).then(|| one_iteration(b, graph, node, operands));
        let Some(carries) = carries.filter(|carries| fits_kernel(b, b.def(carries[0]))) else {
            return b.copy_node(graph, node, operands);
        };
        has_changed = true;
        carries[1..].into()
    });
    Ok(has_changed.then(|| b.finish(&results)).transpose()?)
}

/// Gives the counter, and then the branch's results.
fn one_iteration(b: &mut Builder, graph: &Graph, node: &Node, operands: &[Value]) -> Values {
    let mut all = vec![b.scalar(DType::I32, 0)];
    all.extend(node.results.iter().map(|&result| b.splat(graph.dtype(result), graph.shape(result), 0)));
    let carries = all.len();
    all.extend(operands);
    let types: Vec<TensorType> = all.iter().map(|&operand| b.ty(operand).clone()).collect();
    let condition = b.region(&types, |b, x| {
        let one = b.full_like(x[0], 1);
        vec![b.lt(x[0], one)]
    });
    let body = b.region(&types, |b, x| {
        let one = b.full_like(x[0], 1);
        [&[b.add(x[0], one)], &b.copy_node(graph, node, &x[carries..])[..]].concat()
    });
    b.infer_many(Op::While { condition, body }, &all)
}
