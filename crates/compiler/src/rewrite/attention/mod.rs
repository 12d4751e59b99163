//! Finds attention in plain operations: a product, elementwise steps, a softmax, and a second product.
//!
//! The dimensions of the softmax's result are the *axes*. Every array in the pattern is followed with the axis that
//! each of its dimensions runs along, so transposes and broadcasts may stand anywhere.

mod softmax;
mod view;

use ir::{Builder, DType, DotDims, Graph, Node, Op, TensorType, Value, other_dims};
use rustc_hash::{FxHashMap, FxHashSet};
use softmax::softmax_input;
use view::{AxisView, is_float};

use super::Rewriter;
use crate::analysis::attention::AttentionSizes;
use crate::cost::attention;

/// The most operations that are searched for the first product.
const MAX_STEPS: usize = 64;
const MAX_FORMULA_STEPS: usize = 8;

/// The elementwise steps from a product to `view`, in an order of execution. The product comes first.
fn steps_from_product(graph: &Graph, view: &AxisView, key: usize) -> Option<Vec<AxisView>> {
    fn search(
        graph: &Graph,
        view: AxisView,
        key: usize,
        seen: &mut FxHashSet<AxisView>,
        steps: &mut Vec<AxisView>,
    ) -> bool {
        if seen.len() >= MAX_STEPS || !seen.insert(view.clone()) {
            return steps.contains(&view);
        }
        let node = graph.def(view.value);
        let mut depends = matches!(node.op, Op::Dot(_)) && view.has(key) && steps.is_empty();
        if node.op.is_elementwise() {
            for number in 0..node.operands.len() {
                depends |= search(graph, view.operand(graph, number).unmoved(graph), key, seen, steps);
            }
        }
        steps.extend(depends.then_some(view));
        depends
    }
    let mut steps = Vec::new();
    search(graph, view.unmoved(graph), key, &mut FxHashSet::default(), &mut steps).then_some(steps)
}

/// Whether a mask is a short formula of the coordinates, which costs less to compute than to read. Appends its steps.
fn add_formula(graph: &Graph, view: &AxisView, steps: &mut Vec<AxisView>, budget: &mut usize) -> bool {
    let node = graph.def(view.value);
    match &node.op {
        Op::Iota { .. } => true,
        Op::Constant(literal) => literal.is_splat(),
        op if op.is_elementwise() && *budget > 0 => {
            *budget -= 1;
            let mut operands = (0..node.operands.len()).map(|number| view.operand(graph, number).unmoved(graph));
            let is_formula = operands.all(|operand| add_formula(graph, &operand, steps, budget));
            steps.extend(is_formula.then(|| view.clone()));
            is_formula
        }
        _ => false,
    }
}

/// For each dimension of a product's result, the dimension that it is of each operand.
fn result_dims(graph: &Graph, node: &Node, dims: &DotDims) -> Vec<[Option<usize>; 2]> {
    let free = |side: usize, bound: [&[usize]; 2]| other_dims(graph.ty(node.operands[side]).rank(), &bound.concat());
    let batch = dims.lhs_batch.iter().zip(&dims.rhs_batch).map(|(&l, &r)| [Some(l), Some(r)]);
    let lhs = free(0, [&dims.lhs_batch, &dims.lhs_contracting]).into_iter().map(|dim| [Some(dim), None]);
    let rhs = free(1, [&dims.rhs_batch, &dims.rhs_contracting]).into_iter().map(|dim| [None, Some(dim)]);
    batch.chain(lhs).chain(rhs).collect()
}

/// An operand of a product whose result runs along `axes`, and which contracts the axis `contracted`.
fn product_operand(
    graph: &Graph,
    node: &Node,
    side: usize,
    axes: &[Option<usize>],
    contracted: usize,
) -> Option<AxisView> {
    let Op::Dot(dims) = &node.op else { return None };
    let sources = result_dims(graph, node, dims);
    let axis =
        |dim| sources.iter().position(|source| source[side] == Some(dim)).map_or(Some(contracted), |at| axes[at]);
    let view = AxisView::new(graph, node.operands[side], axis);
    let distinct: FxHashSet<_> = view.axes.iter().flatten().collect();
    (distinct.len() == view.axes.iter().flatten().count()).then_some(view)
}

/// Whether anything needs `value` once `replaced` reads only `inputs`.
fn is_still_needed(graph: &Graph, value: Value, replaced: &Node, inputs: &[Value]) -> bool {
    let mut needed: FxHashSet<Value> = graph.results.iter().chain(inputs).copied().collect();
    for (_, node) in graph.nodes().rev().take_while(|(id, _)| *id != graph.producer(value)) {
        let live = node.op.has_effects() || node.results.iter().any(|result| needed.contains(result));
        if live && node.results != replaced.results {
            needed.extend(&node.operands);
        }
    }
    needed.contains(&value)
}

/// What stands for a product, if it is the last step of an attention whose scores nothing else needs.
pub fn recognize(x: &mut Rewriter, node: &Node) -> Option<Value> {
    (0..2).find_map(|side| Pattern::find(x.old, node, side)?.build(x, node))
}

struct Pattern {
    /// The axes are the dimensions of the weights, then the head dimension of a query, then that of a value.
    extents: Vec<u64>,
    key: usize,
    /// The queries, the keys and the values.
    operands: [AxisView; 3],
    steps: Vec<AxisView>,
    result: AxisView,
}

impl Pattern {
    /// The attention whose weights are the operand of `node` on this side.
    fn find(graph: &Graph, node: &Node, side: usize) -> Option<Pattern> {
        let Op::Dot(dims) = &node.op else { return None };
        let &[key] = &[&dims.lhs_contracting, &dims.rhs_contracting][side][..] else { return None };
        let weights = AxisView::new(graph, node.operands[side], Some);
        let steps = steps_from_product(graph, &softmax_input(graph, &weights, key)?, key)?;

        let head = weights.axes.len();
        let value_head = weights.axes.len() + 1;
        let sources = result_dims(graph, node, dims);
        let result = AxisView::new(graph, node.results[0], |dim| sources[dim][side].or(Some(value_head)));
        let values = product_operand(graph, node, 1 - side, &result.axes, key)?;
        let [lhs, rhs] =
            [0, 1].map(|side| product_operand(graph, graph.def(steps[0].value), side, &steps[0].axes, head));
        let [queries, keys] = if lhs.as_ref()?.has(key) { [rhs?, lhs?] } else { [lhs?, rhs?] };
        let extent =
            |view: &AxisView, axis| Some(graph.shape(view.value)[view.axes.iter().position(|&a| a == Some(axis))?]);
        let extents = [graph.shape(weights.value), &[extent(&keys, head)?, extent(&values, value_head)?]].concat();
        let floats = [&queries, &values, &steps[0], &steps[steps.len() - 1], &result];
        let suits = floats.iter().all(|view| is_float(graph, view.value)) && !queries.has(key) && !extents.contains(&0);
        let mut pattern = Pattern { extents, key, operands: [queries, keys, values], steps, result };
        for extra in pattern.extras(graph) {
            let mut formula = Vec::new();
            if add_formula(graph, &extra, &mut formula, &mut { MAX_FORMULA_STEPS }) {
                pattern.steps.splice(1..1, formula);
            }
        }
        suits.then_some(pattern)
    }

    /// The operands of the steps that do not come from the product.
    fn extras(&self, graph: &Graph) -> Vec<AxisView> {
        let operands =
            |step: &AxisView| (0..graph.def(step.value).operands.len()).map(|n| step.operand(graph, n)).collect();
        let operands = self.steps[1..].iter().flat_map::<Vec<AxisView>, _>(operands).map(|view| view.unmoved(graph));
        operands.filter(|view| !self.steps.contains(view)).collect()
    }

    fn build(&self, x: &mut Rewriter, node: &Node) -> Option<Value> {
        let graph = x.old;
        let [queries, keys, values] = &self.operands;
        let key = [self.key];
        let head = [self.extents.len() - 2];
        let value_head = [self.extents.len() - 1];
        let (batch, rows): (Vec<usize>, Vec<usize>) =
            (0..head[0]).filter(|&axis| axis != self.key).partition(|&axis| keys.has(axis) || values.has(axis));
        let [b, q, s, d, e] = [&batch[..], &rows, &key, &head, &value_head].map(|axes| self.size(axes));
        let sizes = AttentionSizes { batch: b, queries: q, keys: s, head: d, value_head: e };
        let precisions = [node, graph.def(self.steps[0].value)].map(|product| match &product.op {
            Op::Dot(dims) => dims.precision,
            _ => Default::default(),
        });
        let precision = if precisions[0] == precisions[1] { precisions[0] } else { Default::default() };
        let dtype = graph.dtype(values.value);
        let dtype = if dtype == graph.dtype(keys.value) { dtype } else { DType::F32 };
        if !attention::is_worth_a_kernel(x.context.target, sizes, dtype, precision) {
            return None;
        }
        let extras = self.extras(graph);
        let inputs: Vec<Value> = self.operands.iter().chain(&extras).map(|view| view.value).collect();
        if is_still_needed(graph, self.steps[0].value, node, &inputs) {
            return None;
        }

        let mut operands = Vec::new();
        for (view, groups) in [(queries, [&rows[..], &head]), (keys, [&key, &head]), (values, [&key, &value_head])] {
            let operand = x.copy_of(view.value);
            let operand = x.convert(operand, dtype);
            operands.push(self.gather(x, operand, view, [&batch, groups[0], groups[1]]));
        }
        for view in &extras {
            let extra = x.copy_of(view.value);
            operands.push(self.gather(x, extra, view, [&batch, &rows, &key]));
        }
        let op = Op::Attention { score: self.score(x, graph, &extras), precision };
        let result = graph.ty(node.results[0]);
        let attended = x.emit(op, &operands, result.with_shape(&[b, q, e]));
        let axes: Vec<usize> =
            [&batch[..], &rows, &value_head].concat().into_iter().filter(|&a| self.result.has(a)).collect();
        let attended = x.reshape(attended, &axes.iter().map(|&axis| self.extents[axis]).collect::<Vec<_>>());
        let attended = x.transpose(attended, &places(&self.result, &axes));
        Some(x.reshape(attended, &result.shape))
    }

    fn size(&self, axes: &[usize]) -> u64 {
        axes.iter().map(|&axis| self.extents[axis]).product()
    }

    /// The copy of a view's array, with one dimension for each group of axes.
    fn gather(&self, b: &mut Builder, array: Value, view: &AxisView, groups: [&[usize]; 3]) -> Value {
        let axes = groups.concat();
        let extents = |axes: &mut dyn Iterator<Item = &usize>| axes.map(|&axis| self.extents[axis]).collect::<Vec<_>>();
        let squeezed = b.reshape(array, &extents(&mut view.axes.iter().flatten()));
        let whole = b.broadcast(squeezed, &extents(&mut axes.iter()), &places(view, &axes));
        b.reshape(whole, &groups.map(|group| self.size(group)))
    }

    /// The steps as a function of one product and one element of each extra.
    fn score(&self, b: &mut Builder, graph: &Graph, extras: &[AxisView]) -> ir::Region {
        let inputs = || [&self.steps[0]].into_iter().chain(extras);
        let scalar = |view: &AxisView| TensorType::scalar(graph.dtype(view.value));
        b.region(&inputs().map(scalar).collect::<Vec<_>>(), |b, parameters| {
            let mut known: FxHashMap<AxisView, Value> = inputs().cloned().zip(parameters.iter().copied()).collect();
            let mut last = parameters[0];
            // The kernel's product is an `f32`, which has to overflow where the program's does.
            if b.dtype(last) == DType::F16 {
                let rounded = b.convert(last, DType::F32);
                last = b.convert(rounded, DType::F16);
                known.insert(self.steps[0].clone(), last);
            }
            for step in &self.steps[1..] {
                let node = graph.def(step.value);
                let operand = |number| known[&step.operand(graph, number).unmoved(graph)];
                last =
                    b.emit(node.op.clone(), &(0..node.operands.len()).map(operand).collect::<Vec<_>>(), scalar(step));
                known.insert(step.clone(), last);
            }
            vec![b.convert(last, DType::F32)]
        })
    }
}

/// Where each of a view's axes stands among `axes`.
fn places(view: &AxisView, axes: &[usize]) -> Vec<usize> {
    view.axes.iter().flatten().filter_map(|axis| axes.iter().position(|other| other == axis)).collect()
}
