//! A loop that counts up to a bound which is known only at run time, in strips of a fixed number of iterations.
//!
//! The host waits once for each strip, and queues its iterations without waiting. A second loop runs what is left.

use ir::{Builder, DType, Graph, Node, NodeId, Op, Region, TensorType, Value, Values};

use super::parameters_like;
use crate::analysis::counts_up;
use crate::error::Error;

const STRIP: i64 = 8;
/// A longer body hides a wait, and is not worth planning twice.
const MAX_NODES: usize = 400;

/// The graph with those of the given loops in strips that can be, if any can.
pub fn in_strips(graph: &Graph, loops: &[NodeId]) -> Result<Option<Graph>, Error> {
    let counted: Vec<(&Node, [usize; 2])> =
        loops.iter().map(|&id| graph.node(id)).filter_map(|node| Some((node, counter_and_bound(node)?))).collect();
    if counted.is_empty() {
        return Ok(None);
    }
    let mut b = Builder::new();
    let parameters = parameters_like(&mut b, graph);
    let results = b.inline_with(graph, &parameters, |b, node, operands| {
        let mut operands = Values::from(operands);
        if let Some(&(_, places)) = counted.iter().find(|(own, _)| std::ptr::eq(*own, node)) {
            b.location = node.location.clone();
            let carries = whole_strips(b, node, &operands, places);
            operands[..carries.len()].copy_from_slice(&carries);
        }
        b.copy_node(graph, node, &operands)
    });
    Ok(Some(b.finish(&results)?))
}

/// The operands that a loop compares, if it runs while a carry is less than an invariant and adds one to that carry.
fn counter_and_bound(node: &Node) -> Option<[usize; 2]> {
    let Op::While { condition, body } = &node.op else { return None };
    let (counter, bound) = counts_up(condition, body)?;
    let Op::Parameter(bound) = condition.def(bound).op else { return None };
    let is_wide = matches!(body.dtype(body.results[counter]), DType::I32 | DType::I64);
    let is_plain = body.nodes().len() <= MAX_NODES
        && body.nodes().all(|(_, inner)| !inner.op.takes_tokens() || matches!(inner.op, Op::Parameter(_)));
    (is_wide && is_plain && bound >= node.results.len() && !node.op.has_effects()).then_some([counter, bound])
}

/// The carries after as many whole strips as fit.
fn whole_strips(b: &mut Builder, node: &Node, operands: &[Value], [counter, bound]: [usize; 2]) -> Values {
    let Op::While { body, .. } = &node.op else { unreachable!("{} is no loop", node.op.name()) };
    let types: Vec<TensorType> = operands.iter().map(|&operand| b.ty(operand).clone()).collect();
    let condition = b.region(&types, |b, x| {
        // Where the difference wraps, the second loop does it all.
        let left = b.sub(x[bound], x[counter]);
        let strip = b.full_like(left, STRIP);
        let tests = [b.lt(x[counter], x[bound]), b.ge(left, strip)];
        vec![b.and(tests[0], tests[1])]
    });
    let strip = b.region(&types, |b, x| one_strip(b, body, x));
    b.infer_many(Op::While { condition, body: strip }, operands)
}

fn one_strip(b: &mut Builder, body: &Region, operands: &[Value]) -> Vec<Value> {
    let operands = [&[b.scalar(DType::I32, 0)], operands].concat();
    let types: Vec<TensorType> = operands.iter().map(|&operand| b.ty(operand).clone()).collect();
    let condition = b.region(&types, |b, x| {
        let strip = b.full_like(x[0], STRIP);
        vec![b.lt(x[0], strip)]
    });
    let body = b.region(&types, |b, x| {
        let one = b.full_like(x[0], 1);
        [vec![b.add(x[0], one)], b.inline(body, &x[1..])].concat()
    });
    b.infer_many(Op::While { condition, body }, &operands)[1..].into()
}
