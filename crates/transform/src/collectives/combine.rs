//! Merges small all-reduces that do not depend on each other, since each costs launches and events whatever its size.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use ir::{Builder, Collective, CollectiveKind, Graph, Node, Op, Spmd, Value, Values};
use rustc_hash::FxHashMap;

use crate::Result;

/// The most bytes of an all-reduce that is merged with others.
const SMALL_BYTES: u64 = 256 << 10;

/// The most arrays in one merged all-reduce.
const MERGED_ARRAYS: usize = 32;

pub(super) fn combine(graph: &Graph) -> Result<Graph> {
    // A node's stage is the length of the longest chain of small all-reduces before it, so those of one stage are
    // independent. Each stage has its other nodes first, in their old order.
    let mut stages = SecondaryMap::<Value, usize>::new();
    let mut schedule: Vec<(Vec<&Node>, Vec<&Node>)> = Vec::new();
    let mut last_effect = 0;
    for (_, node) in graph.nodes().filter(|(_, node)| !matches!(node.op, Op::Parameter(_))) {
        let mut stage = node.operands.iter().map(|&operand| stages[operand]).max().unwrap_or(0);
        if node.op.has_effects() {
            stage = stage.max(last_effect);
            last_effect = stage;
        }
        let small = is_all_reduce(&node.op) && graph.ty(node.operands[0]).bytes() <= SMALL_BYTES;
        schedule.resize_with(schedule.len().max(stage + 1), Default::default);
        if small { &mut schedule[stage].1 } else { &mut schedule[stage].0 }.push(node);
        for &result in &node.results {
            stages[result] = stage + usize::from(small);
        }
    }

    let mut b = Builder::new();
    let mut copies: FxHashMap<_, _> = graph.parameters().iter().copied().zip(b.copy_parameters(graph)).collect();
    for (others, reductions) in schedule {
        for node in others {
            let mut node = node.clone();
            let operands: Values = node.operands.iter().map(|x| copies[x]).collect();
            if node.op.takes_tokens() {
                for region in node.op.regions_mut() {
                    *region = Arc::new(combine(region)?);
                }
            }
            copies.extend(node.results.iter().copied().zip(b.copy_node(graph, &node, &operands)));
        }
        for alike in by_operation(reductions).iter().flat_map(|alike| alike.chunks(MERGED_ARRAYS)) {
            let operands: Values = alike.iter().map(|node| copies[&node.operands[0]]).collect();
            copies.extend(alike.iter().map(|node| node.results[0]).zip(merged(&mut b, alike[0], &operands)));
        }
    }
    Ok(b.finish(&graph.results.iter().map(|result| copies[result]).collect::<Values>())?)
}

fn is_all_reduce(op: &Op) -> bool {
    matches!(op.spmd(), Some(Spmd::Collective(Collective { kind: CollectiveKind::AllReduce(_), .. })))
}

/// The nodes with the same groups and region, and so the same element type, in the order of their first.
fn by_operation(nodes: Vec<&Node>) -> Vec<Vec<&Node>> {
    let mut numbers = FxHashMap::default();
    let mut classes = Vec::new();
    for node in nodes {
        let number = *numbers.entry(&node.op).or_insert(classes.len());
        classes.resize_with(classes.len().max(number + 1), Vec::new);
        classes[number].push(node);
    }
    classes
}

/// The all-reduce of `model` on each of `arrays`.
fn merged(b: &mut Builder, model: &Node, arrays: &[Value]) -> Values {
    b.location = model.location.clone();
    if let [_] = arrays {
        return b.infer_many(model.op.clone(), arrays);
    }
    let flat: Values = arrays.iter().map(|&array| b.reshape(array, &[b.ty(array).elements()])).collect();
    let joined = b.concatenate(&flat, 0);
    let reduced = b.infer(model.op.clone(), &[joined]);
    let mut start = 0;
    let part = |&array: &Value| {
        let ty = b.ty(array).clone();
        start += ty.elements();
        let part = b.slice_dim(reduced, 0, start - ty.elements()..start);
        b.reshape(part, &ty.shape)
    };
    arrays.iter().map(part).collect()
}
