//! Slices and updates of arrays in host memory, as copies that a side stream can make.
//!
//! That takes one run of elements, whose place is known ahead for every iteration. A kernel reads or writes any other.

use ir::{Builder, Graph, MemoryKind, Op, Transfer, Value};

use super::parameters_like;
use crate::analysis::{Affine, Induction, use_counts};
use crate::error::Error;

/// The induction's graph with such copies, if it has transfers.
pub fn with_slots(induction: &Induction) -> Result<Option<Graph>, Error> {
    let graph = induction.body;
    if !graph.nodes().any(|(_, node)| matches!(node.op, Op::Transfer(Transfer::To(_)))) {
        return Ok(None);
    }
    let uses = use_counts(graph);
    let mut b = Builder::new();
    let parameters = parameters_like(&mut b, graph);
    let results = b.inline_with(graph, &parameters, |b, node, operands| {
        let copy = match node.op {
            Op::Transfer(Transfer::To(MemoryKind::Device)) => load(induction, node.operands[0], b, operands[0]),
            Op::Transfer(Transfer::To(_)) if uses[node.operands[0]] == 1 => {
                store(induction, node.operands[0], b, operands[0])
            }
            _ => None,
        };
        let Some((transfer, operands)) = copy else { return b.copy_node(graph, node, operands) };
        b.location = node.location.clone();
        b.emit_many(Op::Transfer(transfer), &operands, &[graph.ty(node.results[0]).clone()])
    });
    Ok(Some(b.finish(&results)?))
}

/// `view` is of the old graph, and `copy` stands for it in the new one.
fn load(induction: &Induction, view: Value, new: &Graph, mut copy: Value) -> Option<(Transfer, Vec<Value>)> {
    let graph = induction.body;
    let mut source = view;
    let mut offset = Affine::constant(0);
    loop {
        let node = graph.def(source);
        let run = |start: &dyn Fn(usize, u64) -> Option<Affine>| {
            offset.plus(1, run_offset(graph.shape(node.operands[0]), graph.shape(source), start)?)
        };
        offset = match &node.op {
            Op::Reshape => offset,
            Op::Slice { starts, strides } if strides.iter().all(|&stride| stride == 1) => {
                run(&|dim, _| Some(Affine::constant(starts[dim].into())))?
            }
            Op::DynamicSlice => run(&|dim, most| induction.start(node.operands[1 + dim], most))?,
            Op::Slice { .. } | Op::Transpose { .. } | Op::Gather { .. } => return None,
            _ => break,
        };
        source = node.operands[0];
        copy = new.def(copy).operands[0];
    }
    let transfer = Transfer::Load { first: offset.first.try_into().ok()?, step: offset.step.try_into().ok()? };
    (graph.ty(view).elements() < graph.ty(source).elements()).then(|| (transfer, vec![copy]))
}

fn store(induction: &Induction, updated: Value, new: &Graph, copy: Value) -> Option<(Transfer, Vec<Value>)> {
    let graph = induction.body;
    let node = Some(graph.def(updated)).filter(|node| node.op == Op::DynamicUpdateSlice)?;
    let start = |dim: usize, most| induction.start(node.operands[2 + dim], most);
    let offset = run_offset(graph.shape(updated), graph.shape(node.operands[1]), &start)?;
    let transfer = Transfer::Store { first: offset.first.try_into().ok()?, step: offset.step.try_into().ok()? };
    Some((transfer, new.def(copy).operands[..2].to_vec()))
}

/// The position of a block's first element, if all follow it without a gap. `start` is given a dimension and its last start.
fn run_offset(whole: &[u64], part: &[u64], start: &dyn Fn(usize, u64) -> Option<Affine>) -> Option<Affine> {
    let inner = part.iter().position(|&extent| extent != 1).map_or(part.len(), |dim| dim + 1);
    if part.contains(&0) || part[inner..] != whole[inner..] {
        return None;
    }
    let strides = ir::strides(whole);
    (0..inner)
        .try_fold(Affine::constant(0), |sum, dim| sum.plus(strides[dim].into(), start(dim, whole[dim] - part[dim])?))
}
