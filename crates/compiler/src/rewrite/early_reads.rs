//! Moves small reads of an array ahead of its update. Otherwise the array would have to be copied for their sake.

use cranelift_entity::{EntitySet, SecondaryMap};
use ir::{Builder, Graph, NodeId, Op, Value, Values};
use rustc_hash::FxHashMap;

use super::in_place::is_update;
use super::parameters_like;
use crate::analysis::{is_pointwise, live_nodes, unshaped};
use crate::error::Error;

/// The most nodes that are moved for one update.
const MAX_MOVED: usize = 256;

/// The graph in that order, and without dead nodes.
pub(super) fn with_early_reads(graph: &Graph) -> Result<Graph, Error> {
    let live = live_nodes(graph);
    let nodes = || graph.nodes().filter(|(id, node)| live[*id] && !matches!(node.op, Op::Parameter(_)));
    let mut reads = SecondaryMap::<Value, Vec<NodeId>>::new();
    for (id, node) in
        nodes().filter(|(_, node)| matches!(node.op, Op::Slice { .. } | Op::DynamicSlice | Op::Gather { .. }))
    {
        if graph.ty(node.results[0]).elements() <= graph.ty(node.operands[0]).elements() / 2 {
            reads[unshaped(graph, node.operands[0])].push(id);
        }
    }
    let mut b = Builder::new();
    let mut copies: FxHashMap<Value, Value> =
        graph.parameters().iter().copied().zip(parameters_like(&mut b, graph)).collect();
    let mut moved = EntitySet::new();
    for (id, node) in nodes() {
        let mut next = Vec::new();
        if is_update(graph, node) {
            let late =
                std::mem::take(&mut reads[unshaped(graph, node.operands[0])]).into_iter().filter(|&read| read > id);
            for read in late.take(MAX_MOVED) {
                next.extend(pending_steps(graph, read, id, &copies).unwrap_or_default());
            }
            next.sort_unstable();
        }
        for node in next.into_iter().chain([id]).filter(|&id| moved.insert(id)).map(|id| graph.node(id)) {
            let operands: Values = node.operands.iter().map(|operand| copies[operand]).collect();
            b.location = node.location.clone();
            copies.extend(node.results.iter().copied().zip(b.copy_node(graph, node, &operands)));
        }
    }
    Ok(b.finish(&Vec::from_iter(graph.results.iter().map(|result| copies[result])))?)
}

/// A read and the nodes that it still waits for, if those are few and simple, and the update is not among them.
fn pending_steps(graph: &Graph, read: NodeId, update: NodeId, done: &FxHashMap<Value, Value>) -> Option<Vec<NodeId>> {
    let mut steps = vec![read];
    let mut seen = 0;
    while let Some(&id) = steps.get(seen) {
        if id == update || !is_pointwise(&graph.node(id).op) || steps.len() > MAX_MOVED {
            return None;
        }
        for &operand in graph.node(id).operands.iter().filter(|operand| !done.contains_key(operand)) {
            steps.extend(Some(graph.producer(operand)).filter(|producer| !steps.contains(producer)));
        }
        seen += 1;
    }
    Some(steps)
}
