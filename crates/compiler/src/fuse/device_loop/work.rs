//! Describes a loop to the cost model.

use ir::{Op, Value};

use super::{Loop, LoopBlock, Nested, RowSplit};
use crate::analysis::combined_shape;
use crate::cost::device_loop::{ComputeKind, ComputeWork, LoopProblem, LoopWork, RootWork, Row};
use crate::cost::fusion::SMALL_ARRAY;
use crate::fuse::{Root, RootKind};

pub fn describe(outer: &Loop, split: &RowSplit) -> LoopProblem {
    LoopProblem { rows: split.rows, work: loop_work(outer, split) }
}

fn loop_work(Loop { condition, body, trips }: &Loop, split: &RowSplit) -> LoopWork {
    let kept = (0..body.graph.results.len()).filter(|&carry| !body.is_in_place(carry));
    let carries: Vec<Value> = kept.map(|carry| body.parameter(carry)).collect();
    LoopWork {
        trips: *trips,
        carries: rows(body, &carries, split),
        condition: block_work(condition, split),
        body: block_work(body, split),
    }
}

fn rows(block: &LoopBlock, values: &[Value], split: &RowSplit) -> Vec<Row> {
    let row = |&value: &Value| {
        let ty = block.graph.ty(value);
        Row { elements: ty.elements() / split.or_whole(block, value).rows, element_bytes: ty.dtype.bytes() }
    };
    values.iter().map(row).collect()
}

fn block_work(block: &LoopBlock, split: &RowSplit) -> Vec<RootWork> {
    let work = |root: &Root| match block.nested.get(&root.node) {
        Some(Nested::Loop(inner)) => RootWork::Loop(loop_work(inner, split)),
        Some(Nested::Case(branches)) => RootWork::Case {
            results: rows(block, &block.graph.node(root.node).results, split),
            branches: branches.iter().map(|branch| block_work(branch, split)).collect(),
        },
        None => RootWork::Compute(compute_work(block, root, split)),
    };
    block.roots.iter().map(work).collect()
}

fn compute_work(block: &LoopBlock, root: &Root, split: &RowSplit) -> ComputeWork {
    let graph = &block.graph;
    let node = graph.node(root.node);
    let domain = graph.ty(root.domain(graph));
    let is_shared = matches!(root.kind, RootKind::Reduction);
    let is_update = matches!(node.op, Op::DynamicUpdateSlice | Op::Select) && block.sliced.contains(&domain.elements());
    let elements = if is_update { SMALL_ARRAY } else { domain.elements() };
    ComputeWork {
        kind: match root.kind {
            RootKind::Placing => ComputeKind::UpdateInPlace,
            RootKind::Reduction if matches!(node.op, Op::Dot(_)) => ComputeKind::Product,
            RootKind::Reduction => ComputeKind::Reduction,
            _ => ComputeKind::Elementwise,
        },
        elements,
        bytes: elements * domain.dtype.bytes(),
        row_elements: domain.elements() / split.or_whole(block, node.results[0]).rows,
        steps: if is_shared { combined_shape(graph, node).iter().product() } else { 1 },
        instructions: root.executed,
        size: root.size,
        reads: root.reads.iter().map(|read| [graph.dtype(read.value).bytes(), graph.ty(read.value).bytes()]).collect(),
        kept: if block.is_held(root) { rows(block, &node.results, split) } else { Vec::new() },
    }
}
