//! Keeps arrays of 4-bit elements two to a byte where they pass into and out of a program, its loops, its branches
//! and its custom calls.
//!
//! Such a parameter becomes bytes and their unpacking, which fuses into its readers.

use ir::{BufferView, Builder, CustomCall, DType, Graph, Node, Op, Region, TensorType, Value, Values};

use crate::analysis::unshaped;
use crate::error::Error;

/// The graph with bytes for the parameters and the results that are marked.
pub fn pack(graph: &Graph, parameters: &[bool], results: &[bool]) -> Result<Graph, Error> {
    let mut b = Builder::new();
    let given: Vec<Value> =
        types_of(graph, graph.parameters(), parameters).into_iter().map(|ty| b.parameter(ty)).collect();
    let values = inline(&mut b, graph, &given, results);
    Ok(b.finish(&values)?)
}

/// Pairs are neighbours in row-major order, low bits first. Rows keep to themselves if they can.
fn bytes_type(ty: &TensorType) -> TensorType {
    match ty.shape.split_last() {
        Some((&last, rows)) if last.is_multiple_of(2) => TensorType::new(DType::U8, &[rows, &[last / 2]].concat()),
        _ => TensorType::new(DType::U8, &[ty.elements().div_ceil(2)]),
    }
}

fn types_of(graph: &Graph, values: &[Value], packed: &[bool]) -> Vec<TensorType> {
    let stored = |(&value, &is_packed)| if is_packed { bytes_type(graph.ty(value)) } else { graph.ty(value).clone() };
    values.iter().zip(packed).map(stored).collect()
}

/// The array of this type that some value holds, which may be its bytes.
fn unpacked(b: &mut Builder, stored: Value, ty: &TensorType) -> Value {
    if b.ty(stored) == ty {
        return stored;
    }
    let mut elements = b.bitcast(stored, ty.dtype);
    if b.ty(elements).elements() > ty.elements() {
        let flat = b.reshape(elements, &[ty.elements() + 1]);
        elements = b.slice_dim(flat, 0, 0..ty.elements());
    }
    b.reshape(elements, &ty.shape)
}

/// The bytes that an array was unpacked from.
fn source_bytes(graph: &Graph, value: Value) -> Option<Value> {
    let node = graph.def(unshaped(graph, value));
    (graph.dtype(value).bits() == 4 && node.op == Op::Bitcast && graph.dtype(node.operands[0]) == DType::U8)
        .then(|| node.operands[0])
}

/// Whether a node replaces whole rows of whole bytes.
fn updates_bytes(graph: &Graph, node: &Node) -> bool {
    let length = |operand: usize| graph.shape(node.operands[operand]).last().copied();
    node.op == Op::DynamicUpdateSlice
        && length(0) == length(1)
        && length(0).is_some_and(|length| length.is_multiple_of(2))
}

/// An array of 4-bit elements as its bytes. One that is updated in place still is.
pub(super) fn as_bytes(b: &mut Builder, value: Value) -> Value {
    let ty = bytes_type(b.ty(value));
    let node = b.def(value).clone();
    if let Some(bytes) = source_bytes(b, value) {
        return b.reshape(bytes, &ty.shape);
    }
    if updates_bytes(b, &node) {
        let [whole, part] = [0, 1].map(|operand| as_bytes(b, node.operands[operand]));
        return b.dynamic_update_slice(whole, part, &node.operands[2..]);
    }
    let mut even = value;
    if !b.ty(value).elements().is_multiple_of(2) {
        let zero = b.scalar(b.dtype(value), 0);
        let flat = b.reshape(value, &[b.ty(value).elements()]);
        even = b.pad_dim(flat, zero, 0, 0, 1);
    }
    let pairs = b.reshape(even, &[&ty.shape[..], &[2]].concat());
    b.bitcast(pairs, DType::U8)
}

fn stored(b: &mut Builder, values: &[Value], packed: &[bool]) -> Vec<Value> {
    values.iter().zip(packed).map(|(&value, &is_packed)| if is_packed { as_bytes(b, value) } else { value }).collect()
}

/// `given` are the parameters, or their bytes.
fn inline(b: &mut Builder, graph: &Graph, given: &[Value], results: &[bool]) -> Vec<Value> {
    let arguments: Vec<Value> =
        given.iter().zip(graph.parameters()).map(|(&own, &old)| unpacked(b, own, graph.ty(old))).collect();
    let values = b.inline_with(graph, &arguments, |b, node, operands| {
        through_regions(b, graph, node, operands).unwrap_or_else(|| b.copy_node(graph, node, operands))
    });
    stored(b, &values, results)
}

/// A loop, a branch, a barrier or a transfer that takes bytes for the operands that come as such.
fn through_regions(b: &mut Builder, graph: &Graph, node: &Node, operands: &[Value]) -> Option<Values> {
    let mut packed: Vec<bool> = operands.iter().map(|&operand| source_bytes(b, operand).is_some()).collect();
    let count = node.results.len();
    let results = match &node.op {
        Op::While { body, .. } => {
            for (number, is_packed) in packed[..count].iter_mut().enumerate() {
                *is_packed &= stays_packed(body, number);
            }
            packed[..count].to_vec()
        }
        Op::Case { .. } => vec![false; count],
        Op::Barrier | Op::Transfer(_) => packed.clone(),
        _ => return None,
    };
    if !packed.contains(&true) {
        return None;
    }
    let types = types_of(graph, &node.operands, &packed);
    let mut region = |old: &Region, types: &[TensorType], results: &[bool]| {
        b.region(types, |b, given| inline(b, old, given, results))
    };
    let op = match &node.op {
        Op::While { condition, body } => {
            Op::While { condition: region(condition, &types, &[false]), body: region(body, &types, &results) }
        }
        Op::Case { branches } => {
            Op::Case { branches: branches.iter().map(|branch| region(branch, &types[1..], &results)).collect() }
        }
        other => other.clone(),
    };
    let operands = stored(b, operands, &packed);
    b.location = node.location.clone();
    let values = b.emit_many(op, &operands, &types_of(graph, &node.results, &results));
    Some(values.iter().zip(&node.results).map(|(&own, &old)| unpacked(b, own, graph.ty(old))).collect())
}

/// A custom call that takes and gives bytes for its arrays of 4-bit elements, if it has any.
pub(super) fn call_on_bytes(
    b: &mut Builder,
    graph: &Graph,
    node: &Node,
    call: &CustomCall,
    operands: &[Value],
) -> Option<Values> {
    let arrays = [&node.operands[..], &node.results].concat();
    let packed = Vec::from_iter(arrays.iter().map(|&array| graph.dtype(array).bits() == 4));
    if !packed.contains(&true) {
        return None;
    }
    let mut call = call.clone();
    for ((view, &array), _) in call.buffers.iter_mut().zip(&arrays).zip(&packed).filter(|(_, is_packed)| **is_packed) {
        *view = BufferView::Packed(view.buffer_type(graph.ty(array)));
    }
    let types = types_of(graph, &node.results, &packed[operands.len()..]);
    let operands = stored(b, operands, &packed);
    let values = b.emit_many(Op::CustomCall(call.into()), &operands, &types);
    Some(values.iter().zip(&node.results).map(|(&own, &old)| unpacked(b, own, graph.ty(old))).collect())
}

/// Whether a carry changes only in ways that leave the rest of its bytes alone.
fn stays_packed(body: &Graph, carry: usize) -> bool {
    let mut value = body.results[carry];
    while updates_bytes(body, body.def(value)) {
        value = body.def(value).operands[0];
    }
    value == body.parameters()[carry]
}
