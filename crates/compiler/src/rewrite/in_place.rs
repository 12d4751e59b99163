//! Has a step that changes a slice of a large array cost only that slice.
//!
//! `vmap`, `where` and `grad` each wrap an update in a pass over the whole array: a choice between the updated array and
//! the old one, or a sum with zeros that have been updated. Here that pass is moved into the update's window.

use ir::{BinaryOp, Builder, Direction, Graph, Node, Op, Shape, TensorType, Value, Values};
use rustc_hash::FxHashSet;

use super::accumulators::with_shared_accumulators;
use super::early_reads::with_early_reads;
use super::parameters_like;
use crate::analysis::{ScatterCombiner, live_nodes, unshaped, use_counts};
use crate::cost::fusion::{SMALL_ARRAY, updates_in_place};
use crate::error::Error;

/// The most updates that are followed back from one array.
const MAX_UPDATES: usize = 16;
const ADD: ScatterCombiner = ScatterCombiner::Associative { op: BinaryOp::Add, negated: false };

/// The graph in that form, unless it has nothing to gain. Its first parameters are a loop's `carries`.
pub fn in_place(graph: &Graph, carries: usize) -> Result<Option<Graph>, Error> {
    let with_accumulators = with_shared_accumulators(graph, carries)?;
    let graph = with_accumulators.as_ref().unwrap_or(graph);
    let is_large = |value: Value| graph.ty(value).elements() > SMALL_ARRAY;
    let has_carry = graph.parameters()[..carries].iter().any(|&carry| is_large(carry));
    if !has_carry && !graph.nodes().any(|(_, node)| is_update(graph, node)) {
        return Ok(None);
    }
    let uses = use_counts(graph);
    let live = live_nodes(graph);
    let mut b = Builder::new();
    let parameters = parameters_like(&mut b, graph);
    let mut shared = FxHashSet::default();
    let results = b.inline_with(graph, &parameters, |b, node, x| {
        let mut results = b.copy_node(graph, node, x);
        let &[old] = &node.results[..] else { return results };
        let mut step = Step { b, carries, shared: &shared };
        let replacement = match node.op {
            _ if !is_large(old) || !live[graph.producer(old)] => None,
            Op::Select => step.choice(x[0], x[1], x[2]).or_else(|| step.one_hot_choice(x[0], x[1], x[2])),
            Op::Binary(BinaryOp::Add) => step.sum(x[0], x[1]).or_else(|| step.sum(x[1], x[0])),
            _ => None,
        };
        results[0] = replacement.unwrap_or(results[0]);
        if uses[old] > 1 {
            shared.insert(unshaped(b, results[0]));
        }
        results
    });
    with_early_reads(&b.finish(&results)?).map(Some)
}

/// Whether a node changes a small part of one large array.
pub fn is_update(graph: &Graph, node: &Node) -> bool {
    let part = match (&node.op, &node.operands[..]) {
        (Op::DynamicUpdateSlice, &[_, part, ..]) | (Op::Scatter { .. }, &[_, _, part]) => part,
        _ => return false,
    };
    let whole = node.operands[0];
    graph.dtype(part) == graph.dtype(whole) && updates_in_place(graph.ty(part).elements(), graph.ty(whole).elements())
}

/// An array, the one that it is an update of, and so on.
fn history(graph: &Graph, value: Value) -> Vec<Value> {
    let earlier = |&value: &Value| {
        Some(graph.def(value)).filter(|node| is_update(graph, node)).map(|node| unshaped(graph, node.operands[0]))
    };
    std::iter::successors(Some(unshaped(graph, value)), earlier).take(MAX_UPDATES).collect()
}

fn combiner(update: &Node) -> ScatterCombiner {
    update.op.regions().first().map_or(ScatterCombiner::Overwrite, |combine| ScatterCombiner::of(combine))
}

pub(super) fn is_zero(graph: &Graph, value: Value) -> bool {
    graph.literal(unshaped(graph, value)).is_some_and(|literal| literal.is_splat() && literal.bits(0) == 0)
}

struct Step<'a> {
    b: &'a mut Builder,
    carries: usize,
    /// The values with more than one use.
    shared: &'a FxHashSet<Value>,
}

impl Step<'_> {
    fn comes_of_carry(&self, value: Value) -> bool {
        let is_carry = |&value: &Value| matches!(self.b.def(value).op, Op::Parameter(number) if number < self.carries);
        history(self.b, value).last().is_some_and(is_carry)
    }

    fn shaped_like(&mut self, value: Value, model: Value) -> Value {
        let shape = Shape::from(self.b.shape(model));
        self.b.reshape(value, &shape)
    }

    fn window(&mut self, update: &Node, array: Value) -> Value {
        let array = self.shaped_like(array, update.operands[0]);
        gather_windows(self.b, update, array)
    }

    /// The like of an update, of another array and by another part.
    fn updated(&mut self, update: &Node, array: Value, part: Value) -> Value {
        let mut operands = update.operands.clone();
        operands[0] = self.shaped_like(array, operands[0]);
        operands[part_number(update)] = part;
        let ty = self.b.ty(operands[0]).clone();
        self.b.emit(update.op.clone(), &operands, ty)
    }

    /// A choice between two arrays that differ only by updates.
    fn choice(&mut self, mask: Value, on_true: Value, on_false: Value) -> Option<Value> {
        let mut sides = [on_true, on_false].map(|side| history(self.b, side));
        let base = *sides[0].iter().find(|value| sides[1].contains(value))?;
        for side in &mut sides {
            side.truncate(side.iter().position(|&value| value == base)?);
        }
        let can_mask = |value: &Value| {
            !self.shared.contains(value) && [ScatterCombiner::Overwrite, ADD].contains(&combiner(self.b.def(*value)))
        };
        let can_mask = sides.iter().flatten().all(can_mask);
        let masks = [mask, self.b.not(mask)];
        let result = if can_mask {
            let updates =
                sides.iter().zip(masks).flat_map(|(side, mask)| side.iter().rev().map(move |&update| (update, mask)));
            updates.fold(base, |array, (update, mask)| self.masked(update, array, mask))
        } else {
            let side = 1 - sides.iter().position(Vec::is_empty)?;
            let latest = *sides[side].first()?;
            sides[side].iter().fold(latest, |array, &update| self.undone(update, array, masks[side]))
        };
        Some(self.shaped_like(result, on_true))
    }

    /// Repeats an update on `array`, only where the mask holds.
    fn masked(&mut self, update: Value, array: Value, mask: Value) -> Value {
        let update = self.b.def(update).clone();
        let part = update.operands[part_number(&update)];
        let neutral = match combiner(&update) {
            ScatterCombiner::Overwrite => self.window(&update, array),
            _ => self.b.full_like(part, -0.0),
        };
        let mask = self.window(&update, mask);
        let part = self.b.select(mask, part, neutral);
        self.updated(&update, array, part)
    }

    /// Takes an update back from `array`, except where the mask holds. Others can read the updated array meanwhile.
    fn undone(&mut self, update: Value, array: Value, mask: Value) -> Value {
        let mut update = self.b.def(update).clone();
        let [mask, new, old] = [mask, array, update.operands[0]].map(|array| self.window(&update, array));
        let part = self.b.select(mask, new, old);
        let scalar = TensorType::scalar(self.b.dtype(array));
        for combine in update.op.regions_mut() {
            *combine = self.b.region(&[scalar.clone(), scalar.clone()], |_, x| vec![x[1]]);
        }
        self.updated(&update, array, part)
    }

    /// `where(arange(n) == i, new, carry)`.
    fn one_hot_choice(&mut self, mask: Value, new: Value, old: Value) -> Option<Value> {
        let (dim, index) = one_hot(self.b, mask).filter(|_| self.comes_of_carry(old))?;
        let mut shape = Shape::from(self.b.shape(old));
        shape[dim] = 1;
        let index = self.b.reshape(index, &[]);
        let mut starts = vec![self.b.full_like(index, 0); shape.len()];
        starts[dim] = index;
        let [mask, new, kept] = [mask, new, old].map(|array| self.b.dynamic_slice(array, &starts, &shape));
        let part = self.b.select(mask, new, kept);
        Some(self.b.dynamic_update_slice(old, part, &starts))
    }

    /// A carry plus an array that is mostly zeros. The carry's other elements keep the sign of a zero.
    fn sum(&mut self, dense: Value, sparse: Value) -> Option<Value> {
        let mut terms = Vec::new();
        if !self.comes_of_carry(dense) || !sparse_terms(self.b, sparse, &mut terms, &mut { 2 * MAX_UPDATES }) {
            return None;
        }
        let sum = terms.into_iter().fold(dense, |sum, term| self.add_term(sum, term));
        Some(self.shaped_like(sum, dense))
    }

    fn add_term(&mut self, sum: Value, term: Value) -> Value {
        let mut update = self.b.def(term).clone();
        if let Op::Pad { low, .. } = &update.op {
            let starts = low.iter().map(|&low| self.b.scalar(ir::DType::I64, low));
            update.operands = [term, update.operands[0]].into_iter().chain(starts).collect::<Values>();
            update.op = Op::DynamicUpdateSlice;
        }
        let mut part = update.operands[part_number(&update)];
        if update.op == Op::DynamicUpdateSlice {
            let old = self.window(&update, sum);
            part = self.b.add(old, part);
        }
        self.updated(&update, sum, part)
    }
}

/// The elements of `array` at the places that an update writes.
pub(super) fn gather_windows(b: &mut Builder, update: &Node, array: Value) -> Value {
    let ty = b.ty(update.operands[part_number(update)]).with_dtype(b.dtype(array));
    let Op::Scatter { dims, .. } = &update.op else { return b.dynamic_slice(array, &update.operands[2..], &ty.shape) };
    let mut slice_sizes = vec![1; b.ty(array).rank()];
    for (dim, &own) in dims.operand_window(slice_sizes.len()).into_iter().zip(&dims.window) {
        slice_sizes[dim] = ty.shape[own];
    }
    b.emit(Op::Gather { dims: dims.clone(), slice_sizes }, &[array, update.operands[1]], ty)
}

fn part_number(update: &Node) -> usize {
    if update.op == Op::DynamicUpdateSlice { 1 } else { 2 }
}

/// Whether an array is a sum of small parts among zeros. It adds the value that places each to `terms`.
fn sparse_terms(graph: &Graph, value: Value, terms: &mut Vec<Value>, budget: &mut usize) -> bool {
    let value = unshaped(graph, value);
    let node = graph.def(value);
    *budget = budget.saturating_sub(1);
    let is_term = match &node.op {
        _ if *budget == 0 => false,
        Op::Binary(BinaryOp::Add) => return node.operands.iter().all(|&term| sparse_terms(graph, term, terms, budget)),
        Op::DynamicUpdateSlice => is_update(graph, node) && is_zero(graph, node.operands[0]),
        Op::Scatter { .. } => {
            is_update(graph, node) && combiner(node) == ADD && sparse_terms(graph, node.operands[0], terms, budget)
        }
        Op::Pad { low, interior } => {
            let [part, whole] = [node.operands[0], value].map(|value| graph.ty(value));
            let fits = |dim: usize| {
                low[dim] >= 0 && interior[dim] == 0 && low[dim] as u64 + part.shape[dim] <= whole.shape[dim]
            };
            is_zero(graph, node.operands[1])
                && (0..low.len()).all(fits)
                && updates_in_place(part.elements(), whole.elements())
        }
        _ => return is_zero(graph, value),
    };
    terms.push(value);
    is_term
}

/// A dimension along which a mask holds in at most one position, and the integer that is that position.
fn one_hot(graph: &Graph, mask: Value) -> Option<(usize, Value)> {
    let is_index = |&value: &Value| graph.ty(value).elements() == 1 && graph.dtype(value).is_integer();
    (0..graph.ty(mask).rank()).filter(|&dim| graph.shape(mask)[dim] > 1).find_map(|dim| {
        let (test, own) = along(graph, mask, dim)?;
        let (Op::Compare { direction: Direction::Eq, .. }, &[x, y]) = (&test.op, &test.operands[..]) else {
            return None;
        };
        let counts = |side: Value| {
            let holds_all =
                graph.dtype(side).is_integer() && graph.dtype(side).integer_range().1 >= graph.shape(side)[own].into();
            holds_all && along(graph, side, own).is_some_and(|(node, dim)| node.op == Op::Iota { dim })
        };
        let other = [(x, y), (y, x)].into_iter().find(|&(side, _)| counts(side))?.1;
        let spread = |&value: &Value| {
            matches!(graph.def(value).op, Op::Broadcast { .. } | Op::Reshape).then(|| graph.def(value).operands[0])
        };
        Some((dim, std::iter::successors(Some(other), spread).find(is_index)?))
    })
}

/// The node that an array is a broadcast of, and the dimension there that one of its own runs along.
fn along(graph: &Graph, value: Value, dim: usize) -> Option<(&Node, usize)> {
    let node = graph.def(value);
    let shape = graph.shape(value);
    let own = match &node.op {
        Op::Broadcast { dims } => dims.iter().position(|&place| place == dim)?,
        Op::Reshape => {
            let stride = ir::strides(shape)[dim];
            ir::strides(graph.shape(node.operands[0])).iter().position(|&own| own == stride)?
        }
        _ => return Some((node, dim)),
    };
    (graph.shape(node.operands[0])[own] == shape[dim]).then(|| along(graph, node.operands[0], own))?
}
