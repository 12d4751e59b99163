//! Finds attention in plain operations: a product, elementwise steps, a softmax, and a second product.
//!
//! The dimensions of the softmax's result are the *axes*. Every array in the pattern is followed with the axis that
//! each of its dimensions runs along, so transposes and broadcasts may stand anywhere.

use ir::{BinaryOp, Builder, DType, DotDims, Graph, Node, Op, TensorType, UnaryOp, Value, other_dims};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::cost::attention::{self, AttentionSizes};
use crate::expand::Expansion;

/// With fewer queries or keys the scores are small, and separate kernels have more to do side by side.
const LEAST_LENGTH: u64 = 16;
/// The most operations that are searched for the first product.
const MOST_STEPS: usize = 64;
const MOST_FORMULA_STEPS: usize = 8;

#[derive(Clone, PartialEq, Eq, Hash)]
struct View {
    value: Value,
    /// `None` for a dimension of one element.
    axes: Vec<Option<usize>>,
}

impl View {
    fn new(graph: &Graph, value: Value, axis: impl Fn(usize) -> Option<usize>) -> View {
        let axes = graph.shape(value).iter().enumerate().map(|(dim, &extent)| axis(dim).filter(|_| extent > 1));
        View { value, axes: axes.collect() }
    }

    fn has(&self, axis: usize) -> bool {
        self.axes.contains(&Some(axis))
    }

    /// An operand of the elementwise operation that computes this.
    fn operand(&self, graph: &Graph, number: usize) -> View {
        View { value: graph.def(self.value).operands[number], axes: self.axes.clone() }
    }

    /// What this is a transposed, broadcast or squeezed form of.
    fn unmoved(&self, graph: &Graph) -> View {
        let node = graph.def(self.value);
        let long = |value| graph.shape(value).iter().copied().filter(|&extent| extent != 1);
        let view = |axis: &dyn Fn(usize) -> Option<usize>| View::new(graph, node.operands[0], axis).unmoved(graph);
        match &node.op {
            Op::Broadcast { dims } => view(&|dim| self.axes[dims[dim]]),
            Op::Transpose { permutation } => {
                view(&|dim| self.axes[permutation.iter().position(|&from| from == dim)?])
            }
            Op::Reshape if long(self.value).eq(long(node.operands[0])) => view(&|dim| {
                let before = graph.shape(node.operands[0])[..dim].iter().filter(|&&extent| extent != 1).count();
                self.axes.iter().flatten().nth(before).copied()
            }),
            _ => self.clone(),
        }
    }

    /// The same, and before any changes between float types.
    fn origin(&self, graph: &Graph) -> View {
        let view = self.unmoved(graph);
        let node = graph.def(view.value);
        let converted = node.op == Op::Convert && [view.value, node.operands[0]].iter().all(|&x| is_float(graph, x));
        if converted { view.operand(graph, 0).origin(graph) } else { view }
    }

    /// The operands of the operation at the origin, if it is `op`.
    fn of<const N: usize>(&self, graph: &Graph, op: Op) -> Option<[View; N]> {
        let origin = self.origin(graph);
        (graph.def(origin.value).op == op).then(|| std::array::from_fn(|number| origin.operand(graph, number)))
    }

    /// The same, and before any conversions that lose nothing.
    fn exact_origin(&self, graph: &Graph) -> View {
        let view = self.unmoved(graph);
        let node = graph.def(view.value);
        let widens =
            node.op == Op::Convert && graph.dtype(view.value) == DType::F32 && is_float(graph, node.operands[0]);
        if widens { view.operand(graph, 0).exact_origin(graph) } else { view }
    }

    /// What this is the reduction of by `op` along `axis`, and the initial value.
    fn reduced(&self, graph: &Graph, op: BinaryOp, axis: usize) -> Option<(View, f64)> {
        let node = graph.def(self.value);
        let Op::Reduce { dims, combine } = &node.op else { return None };
        let (&[dim], &[input, initial]) = (&dims[..], &node.operands[..]) else { return None };
        let mut axes = self.axes.clone();
        axes.insert(dim, Some(axis));
        let initial = splat(graph, initial)?;
        (combine.as_binary() == Some(op)).then(|| (View::new(graph, input, |dim| axes[dim]), initial))
    }
}

fn splat(graph: &Graph, value: Value) -> Option<f64> {
    Some(graph.literal(value)?.as_splat()?.as_f64())
}

fn is_float(graph: &Graph, value: Value) -> bool {
    matches!(graph.dtype(value), DType::F16 | DType::BF16 | DType::F32)
}

/// The input of the softmax along `key` that gives `weights`.
fn softmax_input(graph: &Graph, weights: &View, key: usize) -> Option<View> {
    let [powers, total] = weights.of(graph, Op::Binary(BinaryOp::Divide))?;
    let [shifted] = powers.of(graph, Op::Unary(UnaryOp::Exp))?;
    let [scores, shift] = shifted.of(graph, Op::Binary(BinaryOp::Subtract))?;
    let (terms, initial) = total.origin(graph).reduced(graph, BinaryOp::Add, key)?;
    let is_normalised = initial == 0.0 && terms.origin(graph) == powers.origin(graph);
    (is_normalised && is_row_maximum(graph, &shift, &scores, key)).then_some(scores)
}

/// Whether `shift` is the greatest of the `scores` along `key`, wherever that is finite.
///
/// The kernel subtracts that maximum. Any other shift cancels only while it is finite and near the scores: otherwise
/// the program's exponentials overflow or all vanish, and its NaN would be lost.
fn is_row_maximum(graph: &Graph, shift: &View, scores: &View, key: usize) -> bool {
    let shift = shift.exact_origin(graph);
    let node = graph.def(shift.value);
    let operand = |number| shift.operand(graph, number);
    let least_finite = match graph.dtype(shift.value) {
        DType::F16 => -65504.0,
        DType::BF16 => f32::from_bits(f32::MIN.to_bits() & 0xffff_0000),
        _ => f32::MIN,
    };
    let is_least = |bound: f64| bound <= least_finite.into();
    match node.op {
        Op::Binary(BinaryOp::Max) => {
            splat(graph, node.operands[1]).is_some_and(is_least) && is_row_maximum(graph, &operand(0), scores, key)
        }
        // A row whose maximum is not finite gives NaN, whatever is subtracted from it.
        Op::Select => {
            let test = operand(0).of(graph, Op::Unary(UnaryOp::IsFinite));
            test.is_some_and(|[tested]| tested.exact_origin(graph) == operand(1).exact_origin(graph))
                && is_row_maximum(graph, &operand(1), scores, key)
        }
        _ => shift.reduced(graph, BinaryOp::Max, key).is_some_and(|(input, initial)| {
            is_least(initial) && input.exact_origin(graph) == scores.exact_origin(graph)
        }),
    }
}

/// The elementwise steps from a product to `view`, in an order of execution. The product comes first.
fn steps_from_product(graph: &Graph, view: &View, key: usize) -> Option<Vec<View>> {
    fn search(graph: &Graph, view: View, key: usize, seen: &mut FxHashSet<View>, steps: &mut Vec<View>) -> bool {
        if seen.len() >= MOST_STEPS || !seen.insert(view.clone()) {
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
fn add_formula(graph: &Graph, view: &View, steps: &mut Vec<View>, budget: &mut usize) -> bool {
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

/// For each dimension of a product's result, the dimension that it is of each factor.
fn result_dims(graph: &Graph, node: &Node, dims: &DotDims) -> Vec<[Option<usize>; 2]> {
    let free = |side: usize, bound: [&[usize]; 2]| other_dims(graph.ty(node.operands[side]).rank(), &bound.concat());
    let batch = dims.lhs_batch.iter().zip(&dims.rhs_batch).map(|(&l, &r)| [Some(l), Some(r)]);
    let lhs = free(0, [&dims.lhs_batch, &dims.lhs_contracting]).into_iter().map(|dim| [Some(dim), None]);
    let rhs = free(1, [&dims.rhs_batch, &dims.rhs_contracting]).into_iter().map(|dim| [None, Some(dim)]);
    batch.chain(lhs).chain(rhs).collect()
}

/// A factor of a product whose result runs along `axes`, and which contracts the axis `contracted`.
fn factor(graph: &Graph, node: &Node, side: usize, axes: &[Option<usize>], contracted: usize) -> Option<View> {
    let Op::Dot(dims) = &node.op else { return None };
    let sources = result_dims(graph, node, dims);
    let axis =
        |dim| sources.iter().position(|source| source[side] == Some(dim)).map_or(Some(contracted), |at| axes[at]);
    let view = View::new(graph, node.operands[side], axis);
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
pub fn attention(x: &mut Expansion, node: &Node) -> Option<Value> {
    (0..2).find_map(|side| Pattern::find(x.old, node, side)?.build(x, node))
}

struct Pattern {
    /// The axes are the dimensions of the weights, then the depth of a query, then the width of a value.
    extents: Vec<u64>,
    key: usize,
    /// The queries, the keys and the values.
    factors: [View; 3],
    steps: Vec<View>,
    result: View,
}

impl Pattern {
    /// The attention whose weights are the factor of `node` on this side.
    fn find(graph: &Graph, node: &Node, side: usize) -> Option<Pattern> {
        let Op::Dot(dims) = &node.op else { return None };
        let &[key] = &[&dims.lhs_contracting, &dims.rhs_contracting][side][..] else { return None };
        let weights = View::new(graph, node.operands[side], Some);
        let steps = steps_from_product(graph, &softmax_input(graph, &weights, key)?, key)?;

        let (depth, width) = (weights.axes.len(), weights.axes.len() + 1);
        let sources = result_dims(graph, node, dims);
        let result = View::new(graph, node.results[0], |dim| sources[dim][side].or(Some(width)));
        let values = factor(graph, node, 1 - side, &result.axes, key)?;
        let [lhs, rhs] = [0, 1].map(|side| factor(graph, graph.def(steps[0].value), side, &steps[0].axes, depth));
        let [queries, keys] = if lhs.as_ref()?.has(key) { [rhs?, lhs?] } else { [lhs?, rhs?] };
        let extent =
            |view: &View, axis| Some(graph.shape(view.value)[view.axes.iter().position(|&a| a == Some(axis))?]);
        let extents = [graph.shape(weights.value), &[extent(&keys, depth)?, extent(&values, width)?]].concat();
        let floats = [&queries, &values, &steps[0], &steps[steps.len() - 1], &result];
        let suits = floats.iter().all(|view| is_float(graph, view.value)) && !queries.has(key) && !extents.contains(&0);
        let mut pattern = Pattern { extents, key, factors: [queries, keys, values], steps, result };
        for extra in pattern.extras(graph) {
            let mut formula = Vec::new();
            if add_formula(graph, &extra, &mut formula, &mut { MOST_FORMULA_STEPS }) {
                pattern.steps.splice(1..1, formula);
            }
        }
        suits.then_some(pattern)
    }

    /// The operands of the steps that do not come from the product.
    fn extras(&self, graph: &Graph) -> Vec<View> {
        let operands =
            |step: &View| (0..graph.def(step.value).operands.len()).map(|n| step.operand(graph, n)).collect();
        let operands = self.steps[1..].iter().flat_map::<Vec<View>, _>(operands).map(|view| view.unmoved(graph));
        operands.filter(|view| !self.steps.contains(view)).collect()
    }

    fn build(&self, x: &mut Expansion, node: &Node) -> Option<Value> {
        let (graph, [queries, keys, values]) = (x.old, &self.factors);
        let (key, depth, width) = ([self.key], [self.extents.len() - 2], [self.extents.len() - 1]);
        let (batch, rows): (Vec<usize>, Vec<usize>) =
            (0..depth[0]).filter(|&axis| axis != self.key).partition(|&axis| keys.has(axis) || values.has(axis));
        let [b, q, s, d, e] = [&batch[..], &rows, &key, &depth, &width].map(|axes| self.size(axes));
        let sizes = AttentionSizes { batch: b, queries: q, keys: s, head: d, value_head: e };
        let precisions = [node, graph.def(self.steps[0].value)].map(|product| match &product.op {
            Op::Dot(dims) => dims.precision,
            _ => Default::default(),
        });
        let precision = if precisions[0] == precisions[1] { precisions[0] } else { Default::default() };
        let dtype = graph.dtype(values.value);
        let dtype = if dtype == graph.dtype(keys.value) { dtype } else { DType::F32 };
        if q.min(s) < LEAST_LENGTH || !attention::has_kernel(x.setting.target, sizes, dtype, precision) {
            return None;
        }
        let extras = self.extras(graph);
        let inputs: Vec<Value> = self.factors.iter().chain(&extras).map(|view| view.value).collect();
        if is_still_needed(graph, self.steps[0].value, node, &inputs) {
            return None;
        }

        let mut operands = Vec::new();
        for (view, groups) in [(queries, [&rows[..], &depth]), (keys, [&key, &depth]), (values, [&key, &width])] {
            let factor = x.copy_of(view.value);
            let factor = x.convert(factor, dtype);
            operands.push(self.gather(x, factor, view, [&batch, groups[0], groups[1]]));
        }
        for view in &extras {
            let extra = x.copy_of(view.value);
            operands.push(self.gather(x, extra, view, [&batch, &rows, &key]));
        }
        let op = Op::Attention { score: self.score(x, graph, &extras), precision };
        let result = graph.ty(node.results[0]);
        let attended = x.emit(op, &operands, result.with_shape(&[b, q, e]));
        let axes: Vec<usize> =
            [&batch[..], &rows, &width].concat().into_iter().filter(|&a| self.result.has(a)).collect();
        let attended = x.reshape(attended, &axes.iter().map(|&axis| self.extents[axis]).collect::<Vec<_>>());
        let attended = x.transpose(attended, &places(&self.result, &axes));
        Some(x.reshape(attended, &result.shape))
    }

    fn size(&self, axes: &[usize]) -> u64 {
        axes.iter().map(|&axis| self.extents[axis]).product()
    }

    /// The copy of a view's array, with one dimension for each group of axes.
    fn gather(&self, b: &mut Builder, array: Value, view: &View, groups: [&[usize]; 3]) -> Value {
        let axes = groups.concat();
        let extents = |axes: &mut dyn Iterator<Item = &usize>| axes.map(|&axis| self.extents[axis]).collect::<Vec<_>>();
        let squeezed = b.reshape(array, &extents(&mut view.axes.iter().flatten()));
        let whole = b.broadcast(squeezed, &extents(&mut axes.iter()), &places(view, &axes));
        b.reshape(whole, &groups.map(|group| self.size(group)))
    }

    /// The steps as a function of one product and one element of each extra.
    fn score(&self, b: &mut Builder, graph: &Graph, extras: &[View]) -> ir::Region {
        let inputs = || [&self.steps[0]].into_iter().chain(extras);
        let scalar = |view: &View| TensorType::scalar(graph.dtype(view.value));
        b.region(&inputs().map(scalar).collect::<Vec<_>>(), |b, parameters| {
            let mut known: FxHashMap<View, Value> = inputs().cloned().zip(parameters.iter().copied()).collect();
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
fn places(view: &View, axes: &[usize]) -> Vec<usize> {
    view.axes.iter().flatten().filter_map(|axis| axes.iter().position(|other| other == axis)).collect()
}
