//! Rewrites a graph to a smaller, canonical one that computes the same bits.
//!
//! A round visits each node once, in order, and rebuilds it from operands that are canonical already; the builder
//! merges equal nodes, and a sweep drops dead ones. The number of rounds is fixed, so time is linear in size.
//!
//! In the result:
//! - an empty array is a splat constant that only results, loops, branches and transfers read;
//! - a `Broadcast` grows its operand, which has no unit dimension, and its `dims` ascend;
//! - an elementwise operation has an operand that is no broadcast, or broadcasts that cover all its dimensions;
//! - a constant operand of a commutative operation is the second;
//! - every carry of a loop changes, and splats and small constants are inside the regions that read them.

mod algebra;
mod combining;
mod control;
mod empty;
mod fold;
mod hoist;
mod indexed;
mod movement;
mod padded_sums;
mod slices;

use std::sync::Arc;

use ir::{Builder, Graph, Op, Region, TensorType, Value, Values};
use rustc_hash::FxHashSet;

use crate::Result;
use crate::sweep::sweep;

/// Some rules look at a loop's body before it is simplified, so a later round finds what an earlier one exposed.
const ROUNDS_WITH_CONTROL_FLOW: usize = 3;

pub fn simplify(graph: &Graph) -> Result<Graph> {
    let nests = graph.nodes().any(|(_, node)| matches!(node.op, Op::While { .. } | Op::Case { .. }));
    let mut graph = round(graph)?;
    for _ in 1..if nests { ROUNDS_WITH_CONTROL_FLOW } else { 1 } {
        graph = round(&graph)?;
    }
    Ok(graph)
}

fn round(graph: &Graph) -> Result<Graph> {
    Ok(sweep(&rebuild(graph)?))
}

fn rebuild(graph: &Graph) -> Result<Graph> {
    let mut simplifier = Simplifier::default();
    let parameters = simplifier.b.copy_parameters(graph);
    let results = simplifier.inline(graph, &parameters);
    simplifier.finish(&results)
}

#[derive(Default)]
struct Simplifier {
    b: Builder,
    /// The values that may have several readers. A rule that would compute one of them again leaves it alone.
    shared: FxHashSet<Value>,
    /// The first error in a nested graph.
    error: Option<crate::Error>,
}

impl Simplifier {
    fn finish(self, results: &[Value]) -> Result<Graph> {
        self.error.map_or(Ok(()), Err)?;
        Ok(self.b.finish(results)?)
    }

    /// Adds the simplified nodes of `graph`, and returns its results.
    fn inline(&mut self, graph: &Graph, arguments: &[Value]) -> Vec<Value> {
        self.inline_with(graph, arguments, |_| None)
    }

    /// As [`Self::inline`], but for the values that `known` has a stand-in for.
    fn inline_with(
        &mut self,
        graph: &Graph,
        arguments: &[Value],
        known: impl Fn(Value) -> Option<Value>,
    ) -> Vec<Value> {
        let readers = graph.reader_counts();
        let mut copies = Vec::new();
        let mut seen = FxHashSet::default();
        for (_, node) in graph.nodes() {
            let stand_ins: Option<Values> = node.results.iter().map(|&result| known(result)).collect();
            let results = match (&node.op, stand_ins) {
                (&Op::Parameter(number), _) => Values::from_elem(arguments[number], 1),
                (_, Some(stand_ins)) if !stand_ins.is_empty() => stand_ins,
                (op, _) => {
                    self.b.location = node.location.clone();
                    let operands: Values =
                        node.operands.iter().map(|operand| copies[operand.as_u32() as usize]).collect();
                    self.node(op.clone(), &operands, &graph.types(&node.results))
                }
            };
            for (&old, new) in node.results.iter().zip(results) {
                let new = self.unless_empty(new);
                if readers[old] > 1 || !seen.insert(new) {
                    self.shared.insert(new);
                }
                copies.push(new);
            }
        }
        graph.results.iter().map(|result| copies[result.as_u32() as usize]).collect()
    }

    /// The canonical form of an operation on canonical operands.
    fn node(&mut self, mut op: Op, operands: &[Value], types: &[TensorType]) -> Values {
        if let Some(results) = self.on_empty_arrays(&op, operands, types) {
            return results;
        }
        match &op {
            Op::While { condition, body } => return self.repeat(condition, body, operands),
            Op::Case { branches } => return self.branch(branches, operands, types),
            _ => {}
        }
        for region in op.regions_mut() {
            let simplified = round(region);
            *region = self.nested(simplified, region);
        }
        let single = match types {
            [ty] => self.fold(&op, operands, ty).or_else(|| self.rewrite(&op, operands, ty)),
            _ => None,
        };
        let results = single.map(|value| Values::from_elem(value, 1)).or_else(|| self.combining(&op, operands, types));
        results.unwrap_or_else(|| self.b.emit_many(op, operands, types))
    }

    fn rewrite(&mut self, op: &Op, x: &[Value], ty: &TensorType) -> Option<Value> {
        match op {
            Op::Iota { dim } if ty.shape[*dim] == 1 => Some(self.b.splat(ty.dtype, &ty.shape, 0)),
            Op::Broadcast { dims } => Some(self.broadcast(x[0], &ty.shape, dims)),
            Op::Reshape => Some(self.reshape(x[0], &ty.shape)),
            Op::Transpose { permutation } => Some(self.transpose(x[0], permutation)),
            Op::Reverse { dims } => Some(self.reverse(x[0], dims)),
            Op::Slice { starts, strides } => self.rewrite_slice(x[0], starts, strides, ty),
            Op::Pad { low, interior } => self.rewrite_pad(x, low, interior, ty),
            Op::Concatenate { dim } => self.rewrite_concatenate(x, *dim, ty),
            Op::DynamicSlice => self.rewrite_dynamic_slice(x[0], &x[1..], ty),
            Op::DynamicUpdateSlice => (self.b.ty(x[1]) == ty).then_some(x[1]),
            Op::Gather { dims, slice_sizes } => self.rewrite_gather(dims, slice_sizes, x, ty),
            Op::Scatter { dims, combine, .. } => self.rewrite_scatter(dims, combine, x),
            Op::Dot(dims) => self.rewrite_dot(dims, x, ty),
            Op::Bitcast if self.b.shape(x[0]) != &ty.shape[..] => None,
            _ if op.is_elementwise() || *op == Op::Bitcast => {
                self.algebra(op, x, ty).or_else(|| self.sink_broadcasts(op, x, ty))
            }
            _ => None,
        }
    }

    fn single(&mut self, op: Op, operands: &[Value], ty: TensorType) -> Value {
        self.node(op, operands, &[ty])[0]
    }

    /// Applies a region of scalars to arrays, if it is elementwise.
    fn map(&mut self, region: &Graph, arrays: &[Value]) -> Option<Vec<Value>> {
        let mut widened = Builder::new();
        widened.location = self.b.location.clone();
        let parameters: Values = arrays.iter().map(|&array| widened.parameter(self.b.ty(array).clone())).collect();
        let results = widened.map(region, &parameters)?;
        Some(self.inline(&widened.finish(&results).ok()?, arrays))
    }

    /// A graph that another simplifier built. If it failed, `original` stands in until this one finishes.
    fn nested(&mut self, built: Result<Graph>, original: &Region) -> Region {
        built.map(Arc::new).unwrap_or_else(|error| {
            self.error.get_or_insert(error);
            original.clone()
        })
    }
}
