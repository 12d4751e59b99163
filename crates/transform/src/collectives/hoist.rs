//! Moves each large reduction up to where its operand is computed.
//!
//! A program reduces its gradients at its end, in any order. The scheduler starts exchanges early but keeps their order,
//! which must be the same on every target, so here they get the order in which their operands are ready.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use ir::{Builder, Collective, CollectiveKind, Graph, Node, Op, Spmd, Value, Values};

use crate::Result;

/// A smaller reduction stays where it is, since it would not be worth overlapping.
const MIN_BYTES: u64 = 16 << 10;

pub(super) fn hoist_reductions(graph: &Graph) -> Result<Graph> {
    let nodes = Vec::from_iter(graph.nodes().map(|(_, node)| node));
    let mut numbers = SecondaryMap::<Value, usize>::new();
    // For each value, the last node that it needs and that does not move along with its users.
    let mut anchors = SecondaryMap::<Value, Option<usize>>::new();
    let mut followers = vec![Vec::new(); nodes.len()];
    for (number, node) in nodes.iter().enumerate() {
        let anchor = node.operands.iter().filter_map(|&operand| anchors[operand]).max();
        if let Some(anchor) = anchor.filter(|_| is_large_reduction(graph, node)) {
            followers[anchor].push(number);
        }
        for &result in &node.results {
            numbers[result] = number;
            anchors[result] = if moves_along(&node.op) { anchor } else { Some(number) };
        }
    }

    let mut b = Builder::new();
    let mut copies = SecondaryMap::<Value, Option<Value>>::new();
    let mut is_copied = vec![false; nodes.len()];
    for &parameter in graph.parameters() {
        copies[parameter] = Some(b.parameter(graph.ty(parameter).clone()));
        is_copied[numbers[parameter]] = true;
    }
    for next in 0..nodes.len() {
        let mut wanted = vec![next];
        while let Some(&number) = wanted.last() {
            let missing = nodes[number].operands.iter().filter(|&&operand| copies[operand].is_none());
            let waiting = wanted.len();
            wanted.extend(missing.map(|&operand| numbers[operand]));
            if wanted.len() > waiting {
                continue;
            }
            wanted.pop();
            if std::mem::replace(&mut is_copied[number], true) {
                continue;
            }
            let mut node = nodes[number].clone();
            if node.op.takes_tokens() {
                for region in node.op.regions_mut() {
                    *region = Arc::new(hoist_reductions(region)?);
                }
            }
            let operands: Values = node.operands.iter().filter_map(|&operand| copies[operand]).collect();
            for (&old, new) in node.results.iter().zip(b.copy_node(graph, &node, &operands)) {
                copies[old] = Some(new);
            }
            // One that has itself moved up brings nothing along, which could drag fixed nodes out of their order.
            if number == next {
                wanted.extend(followers[number].iter().rev());
            }
        }
    }
    Ok(b.finish(&graph.results.iter().filter_map(|&result| copies[result]).collect::<Values>())?)
}

fn is_large_reduction(graph: &Graph, node: &Node) -> bool {
    let Some(Spmd::Collective(Collective { kind, .. })) = node.op.spmd() else { return false };
    matches!(kind, CollectiveKind::AllReduce(_) | CollectiveKind::ReduceScatter { .. })
        && graph.ty(node.operands[0]).bytes() >= MIN_BYTES
}

/// Whether an operation is cheap, and fuses with its neighbours wherever it stands.
fn moves_along(op: &Op) -> bool {
    use Op::*;
    op.is_elementwise()
        || matches!(op, Parameter(_) | Constant(_) | Iota { .. } | Broadcast { .. } | Reshape | Transpose { .. })
        || matches!(op, Slice { .. } | Pad { .. } | Concatenate { .. })
}
