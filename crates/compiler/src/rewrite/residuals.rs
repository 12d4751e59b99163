//! Has the gradient of a `scan` compute attention's scores again, where the forward loop would stack them for it.
//!
//! The forward loop stacks what the scores are computed from instead. Each loop then has attention of its own to find.

use cranelift_entity::{EntitySet, SecondaryMap};
use ir::{Builder, Graph, Node, NodeId, Op, Region, TensorType, UnaryOp, Value, Values};
use rustc_hash::FxHashMap;

use crate::analysis::{Induction, Users, live_nodes, unshaped};
use crate::cost::attention::MAX_HEAD;
use crate::error::Error;

/// The graph with no stacks of scores between its loops, if it had any.
pub fn recompute_scores(graph: &Graph) -> Result<Option<Graph>, Error> {
    let mut current: Option<Graph> = None;
    while let Some(pair) = first_pair(current.as_ref().unwrap_or(graph)) {
        current = Some(pair.rewrite()?);
    }
    Ok(current)
}

fn first_pair(graph: &Graph) -> Option<LoopPair<'_>> {
    let has_exp = |body: &Region| body.nodes().any(|(_, node)| node.op == Op::Unary(UnaryOp::Exp));
    let mut loops = graph.nodes().filter(|(_, node)| matches!(&node.op, Op::While { body, .. } if has_exp(body)));
    let users = std::cell::LazyCell::new(|| Users::of_graph(graph));
    loops.find_map(|(id, _)| LoopPair::find(graph, &users, id))
}

fn regions(node: &Node) -> [&Graph; 2] {
    let Op::While { condition, body } = &node.op else { unreachable!("{} is no loop", node.op.name()) };
    [condition, body]
}

/// Whether each element of a node's result is computed from one of each operand.
fn is_step(op: &Op) -> bool {
    op.is_elementwise() || matches!(op, Op::Reshape | Op::Transpose { .. } | Op::Broadcast { .. } | Op::Bitcast)
}

/// The products that lead through an exponential to another product, and the elements of the smallest.
fn score_products(body: &Graph) -> (EntitySet<Value>, u64) {
    // For each value, the product that it comes of, and whether by way of an exponential.
    let mut origins = SecondaryMap::<Value, Option<(Value, bool)>>::new();
    let mut products = EntitySet::new();
    let mut least = u64::MAX;
    for (_, node) in body.nodes() {
        let origin = node.operands.iter().filter_map(|&operand| origins[operand]).max_by_key(|&(_, is_exp)| is_exp);
        let elements = |value: &Value| body.ty(*value).elements();
        match (&node.op, origin) {
            (Op::Dot(_), Some((product, true))) => {
                products.insert(product);
                least = least.min(elements(&product));
            }
            (Op::Dot(dims), _) => {
                let head: u64 = ir::extents(body.shape(node.operands[0]), &dims.lhs_contracting).iter().product();
                let expands = elements(&node.results[0]) > node.operands.iter().map(elements).sum() && head <= MAX_HEAD;
                origins[node.results[0]] = expands.then_some((node.results[0], false));
            }
            (op, Some((product, is_exp))) if is_step(op) => {
                origins[node.results[0]] = Some((product, is_exp || *op == Op::Unary(UnaryOp::Exp)));
            }
            _ => {}
        }
    }
    (products, least)
}

/// A forward loop, and a later one that reads its stacks.
struct LoopPair<'a> {
    graph: &'a Graph,
    ids: [NodeId; 2],
    /// The forward body's values that are stacked, each with its carry. They have one slot for each iteration.
    stacks: Vec<(Value, usize)>,
    /// Those that are no longer to be.
    dropped: Vec<(Value, usize)>,
    slot: Value,
    trips: u64,
    /// What they are computed again by, and from: arrays that are stacked, and the forward loop's invariants.
    recomputed: EntitySet<Value>,
    inputs: Vec<Value>,
    invariants: Vec<Value>,
}

impl<'a> LoopPair<'a> {
    fn find(graph: &'a Graph, users: &Users, id: NodeId) -> Option<Self> {
        let forward = graph.node(id);
        let [condition, body] = regions(forward);
        let (products, scores) = score_products(body);
        let induction = Induction::of(graph, forward)?;
        let body_users = Users::of_graph(body);
        let condition_users = Users::of_graph(condition);
        let mut stacks = Vec::new();
        let mut slot = None;
        for (carry, &result) in body.results.iter().enumerate() {
            let node = body.def(result);
            let parameter = body.parameters()[carry];
            let is_stack = node.op == Op::DynamicUpdateSlice
                && node.operands[0] == parameter
                && is_one_slot(body, parameter, node.operands[1])
                && body.shape(parameter)[0] == induction.trips
                && body_users.of(parameter).len() == 1
                && body_users.of(result).is_empty()
                && condition_users.of(condition.parameters()[carry]).is_empty()
                && body.results.iter().filter(|&&other| other == result || other == parameter).count() == 1
                && induction.covers(node);
            if is_stack && *slot.get_or_insert(node.operands[2]) == node.operands[2] {
                stacks.push((unshaped(body, node.operands[1]), carry));
            }
        }

        let is_recomputed = |value: Value| {
            let is_large = body.ty(value).elements() >= scores;
            products.contains(value)
                || is_step(&body.def(value).op) && is_large
                || is_formula(body, forward, value, &mut 16)
        };
        let reader = |carry: usize| match users.of(forward.results[carry]) {
            &[reader] if !graph.results.contains(&forward.results[carry]) => {
                only_takes_slots(graph.node(reader), forward.results[carry]).then_some(reader)
            }
            _ => None,
        };
        let mut dropped = stacks.clone();
        dropped.retain(|&(value, carry)| {
            body.ty(value).elements() >= scores && is_recomputed(value) && reader(carry).is_some()
        });
        // Only where scores are stacked is anything else of their size worth computing again.
        let backward = reader(dropped.iter().find(|(value, _)| comes_of(body, *value, &products))?.1)?;
        dropped.retain(|&(value, carry)| {
            let saves =
                comes_of(body, value, &products) || !has_large_input(body, forward, value, &is_recomputed, scores);
            saves && reader(carry) == Some(backward)
        });
        stacks.retain(|stack| !dropped.contains(stack));

        let mut pair = LoopPair {
            graph,
            ids: [id, backward],
            stacks,
            slot: slot?,
            trips: induction.trips,
            recomputed: EntitySet::new(),
            inputs: Vec::new(),
            invariants: Vec::new(),
            dropped,
        };
        let mut open: Vec<Value> = pair.dropped.iter().map(|&(value, _)| value).collect();
        while let Some(value) = open.pop() {
            let list = match body.def(value).op {
                Op::Parameter(number) if number >= forward.results.len() => &mut pair.invariants,
                ref op if *op == Op::Reshape || is_recomputed(value) => {
                    if pair.recomputed.insert(value) {
                        open.extend(&body.def(value).operands);
                    }
                    continue;
                }
                _ => &mut pair.inputs,
            };
            if !list.contains(&value) {
                list.push(value);
            }
        }
        Some(pair)
    }

    fn forward(&self) -> &'a Node {
        self.graph.node(self.ids[0])
    }

    fn is_dropped(&self, carry: usize) -> bool {
        self.dropped.iter().any(|&(_, own)| own == carry)
    }

    fn rewrite(&self) -> Result<Graph, Error> {
        let graph = self.graph;
        let mut b = Builder::new();
        let mut copies: FxHashMap<Value, Value> = FxHashMap::default();
        for &parameter in graph.parameters() {
            copies.insert(parameter, b.parameter(graph.ty(parameter).clone()));
        }
        let live = live_nodes(graph);
        // What the backward loop computes the scores from: the stacks of the inputs, and the invariants.
        let mut passed = Vec::new();
        for (id, node) in graph.nodes().filter(|(id, node)| live[*id] && !matches!(node.op, Op::Parameter(_))) {
            b.location = node.location.clone();
            let operands: Vec<Option<Value>> =
                node.operands.iter().map(|operand| copies.get(operand).copied()).collect();
            let all: Values = operands.iter().flatten().copied().collect();
            let results = if id == self.ids[0] {
                self.write_forward(&mut b, &all, &mut passed)
            } else if id == self.ids[1] {
                self.write_backward(&mut b, &operands, &passed).into_iter().map(Some).collect()
            } else {
                b.copy_node(graph, node, &all).into_iter().map(Some).collect()
            };
            copies.extend(node.results.iter().zip(results).filter_map(|(&old, new)| Some((old, new?))));
        }
        Ok(b.finish(&Vec::from_iter(graph.results.iter().map(|result| copies[result])))?)
    }

    /// Gives what stands for each of the loop's results, but for the dropped stacks.
    fn write_forward(&self, b: &mut Builder, operands: &[Value], passed: &mut Vec<Value>) -> Vec<Option<Value>> {
        let forward = self.forward();
        let [condition, body] = regions(forward);
        let carries = forward.results.len();
        let kept: Vec<usize> = (0..carries).filter(|&carry| !self.is_dropped(carry)).collect();
        let stack_of = |input: Value| self.stacks.iter().find(|&&(value, _)| value == input).map(|&(_, carry)| carry);
        let added: Vec<Value> = self.inputs.iter().copied().filter(|&input| stack_of(input).is_none()).collect();
        let mut new_operands: Vec<Value> = kept.iter().map(|&carry| operands[carry]).collect();
        new_operands
            .extend(added.iter().map(|&input| b.splat(body.dtype(input), &[self.trips, body.ty(input).elements()], 0)));
        new_operands.extend(&operands[carries..]);

        let types: Vec<TensorType> = new_operands.iter().map(|&operand| b.ty(operand).clone()).collect();
        let arguments = |b: &mut Builder, parameters: &[Value]| -> Vec<Value> {
            let mut own = parameters[..kept.len()].iter().chain(&parameters[kept.len() + added.len()..]);
            let argument = |(number, &old): (usize, &Value)| match self.is_dropped(number) {
                true => b.splat(body.dtype(old), body.shape(old), 0),
                false => *own.next().expect("there is a parameter for each that is kept"),
            };
            body.parameters().iter().enumerate().map(argument).collect()
        };
        let condition = b.region(&types, |b, parameters| {
            let arguments = arguments(b, parameters);
            b.inline(condition, &arguments)
        });
        let new_body = b.region(&types, |b, parameters| {
            let mut wider = body.clone();
            wider.results =
                kept.iter().map(|&carry| body.results[carry]).chain([self.slot]).chain(added.iter().copied()).collect();
            let arguments = arguments(b, parameters);
            let mut results = b.inline(&wider, &arguments);
            let slot = results.remove(kept.len());
            let zero = b.scalar(b.dtype(slot), 0);
            for (result, &stack) in results.iter_mut().zip(parameters).skip(kept.len()) {
                let row = b.reshape(*result, &[1, b.ty(*result).elements()]);
                *result = b.dynamic_update_slice(stack, row, &[slot, zero]);
            }
            results
        });
        let results = b.infer_many(Op::While { condition, body: new_body }, &new_operands);

        let result_of = |carry: usize| kept.iter().position(|&own| own == carry).map(|place| results[place]);
        let mut new_stacks = results[kept.len()..].iter().copied();
        passed.extend(
            self.inputs.iter().filter_map(|&input| stack_of(input).map_or_else(|| new_stacks.next(), result_of)),
        );
        passed.extend(self.invariants.iter().filter_map(|invariant| {
            Some(operands[body.parameters().iter().position(|parameter| parameter == invariant)?])
        }));
        (0..carries).map(result_of).collect()
    }

    /// `operands` has `None` for each dropped stack.
    fn write_backward(&self, b: &mut Builder, operands: &[Option<Value>], passed: &[Value]) -> Values {
        let backward = self.graph.node(self.ids[1]);
        let [condition, body] = regions(backward);
        let mut new_operands: Vec<Value> = operands.iter().flatten().copied().collect();
        let carries = backward.results.len();
        let place_of = |&array: &Value| {
            let known = new_operands[carries..].iter().position(|&operand| operand == array);
            known.map(|place| carries + place).unwrap_or_else(|| {
                new_operands.push(array);
                new_operands.len() - 1
            })
        };
        let places: Vec<usize> = passed.iter().map(place_of).collect();
        let types: Vec<TensorType> = new_operands.iter().map(|&operand| b.ty(operand).clone()).collect();
        let arguments = |b: &mut Builder, parameters: &[Value]| -> Vec<Value> {
            let mut own = parameters.iter().copied();
            let argument = |(operand, &old): (&Option<Value>, &Value)| {
                operand.and_then(|_| own.next()).unwrap_or_else(|| b.splat(body.dtype(old), body.shape(old), 0))
            };
            operands.iter().zip(body.parameters()).map(argument).collect()
        };
        let condition = b.region(&types, |b, parameters| {
            let arguments = arguments(b, parameters);
            b.inline(condition, &arguments)
        });
        let new_body = b.region(&types, |b, parameters| {
            let arguments = arguments(b, parameters);
            let passed: Vec<Value> = places.iter().map(|&place| parameters[place]).collect();
            b.inline_with(body, &arguments, |b, node, operands| {
                let number =
                    node.operands.first().and_then(|first| body.parameters().iter().position(|own| own == first));
                let is_read = |&&(_, carry): &&(Value, usize)| {
                    Some(self.forward().results[carry]) == number.map(|number| backward.operands[number])
                };
                let Some(&(scores, _)) = self.dropped.iter().find(is_read) else {
                    return b.copy_node(body, node, operands);
                };
                let scores = self.recompute(b, scores, operands[1], &passed);
                Values::from_elem(b.reshape(scores, body.shape(node.results[0])), 1)
            })
        });
        b.infer_many(Op::While { condition, body: new_body }, &new_operands)
    }

    /// A value of the forward body, as it was in the iteration that filled a slot.
    fn recompute(&self, b: &mut Builder, value: Value, slot: Value, passed: &[Value]) -> Value {
        let body = regions(self.forward())[1];
        let zero = b.scalar(b.dtype(slot), 0);
        let mut copies: FxHashMap<Value, Value> =
            self.invariants.iter().copied().zip(passed[self.inputs.len()..].to_vec()).collect();
        for (&input, &stack) in self.inputs.iter().zip(passed) {
            let mut shape = b.shape(stack).to_vec();
            let mut starts = vec![zero; shape.len()];
            (shape[0], starts[0]) = (1, slot);
            let row = b.dynamic_slice(stack, &starts, &shape);
            copies.insert(input, b.reshape(row, body.shape(input)));
        }
        for (_, node) in body
            .nodes()
            .filter(|(_, node)| node.results.first().is_some_and(|&result| self.recomputed.contains(result)))
        {
            let operands: Values = node.operands.iter().map(|operand| copies[operand]).collect();
            copies.insert(node.results[0], b.copy_node(body, node, &operands)[0]);
        }
        copies[&value]
    }
}

fn is_one_slot(graph: &Graph, stack: Value, part: Value) -> bool {
    matches!((graph.shape(stack), graph.shape(part)), ([_, whole @ ..], [1, own @ ..]) if whole == own)
}

/// Whether a node is a loop that does nothing with a stack but read single slots of it.
fn only_takes_slots(node: &Node, stack: Value) -> bool {
    if !matches!(node.op, Op::While { .. }) {
        return false;
    }
    let mut places = (0..node.operands.len()).filter(|&number| node.operands[number] == stack);
    places.all(|number| {
        let [condition, body] = regions(node);
        let parameter = body.parameters()[number];
        let mut readers = body.nodes().filter(|(_, inner)| inner.operands.contains(&parameter));
        number >= node.results.len()
            && !body.results.contains(&parameter)
            && Users::of_graph(condition).of(condition.parameters()[number]).is_empty()
            && readers.all(|(_, inner)| inner.op == Op::DynamicSlice && is_one_slot(body, parameter, inner.results[0]))
    })
}

/// Whether a value is the same in every iteration, by a few steps from invariants, iotas and constants.
fn is_formula(body: &Graph, node: &Node, value: Value, budget: &mut u32) -> bool {
    let inner = body.def(value);
    match inner.op {
        Op::Parameter(number) => number >= node.results.len(),
        Op::Constant(_) | Op::Iota { .. } => true,
        ref op if is_step(op) && *budget > 0 => {
            *budget -= 1;
            inner.operands.iter().all(|&operand| is_formula(body, node, operand, budget))
        }
        _ => false,
    }
}

/// Whether any of the values that steps compute `value` from passes a test. `follows` says which steps to go back over.
fn any_source(body: &Graph, value: Value, follows: &dyn Fn(Value) -> bool, test: impl Fn(Value) -> bool) -> bool {
    let mut seen = EntitySet::new();
    let mut open = vec![value];
    while let Some(value) = open.pop() {
        match follows(value) {
            true if seen.insert(value) => open.extend(&body.def(value).operands),
            false if test(value) => return true,
            _ => {}
        }
    }
    false
}

fn comes_of(body: &Graph, value: Value, products: &EntitySet<Value>) -> bool {
    any_source(body, value, &|step| is_step(&body.def(step).op), |source| products.contains(source))
}

/// Whether computing a value again would take a stack of something as large as scores.
fn has_large_input(
    body: &Graph,
    node: &Node,
    value: Value,
    is_recomputed: &dyn Fn(Value) -> bool,
    scores: u64,
) -> bool {
    let is_invariant = |source| is_formula(body, node, source, &mut 0);
    any_source(body, value, is_recomputed, |source| body.ty(source).elements() >= scores && !is_invariant(source))
}
