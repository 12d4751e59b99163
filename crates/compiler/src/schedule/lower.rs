//! Turns a graph into work: the kernels of each fused group, and the host's loops, branches and transfers.
//!
//! Wherever an array has to become another, such as a loop's carry, this writes a copy. Most of those vanish when
//! the two are given the same memory.

use cranelift_entity::SecondaryMap;
use executable::Base;
use ir::{DType, Graph, Literal, Node, Op, Region, Value};
use rustc_hash::FxHashSet;

use super::{Array, Arrays, Counter, Work, repeat};
use crate::emit::{self, Job, Reading};
use crate::expand::expand;
use crate::fuse::{self, Group, Plan, Role, Shape, unshaped};
use crate::rewrite::{ExcessPrecision, HostLoop};
use crate::{Error, Setting};

struct Lowering<'a> {
    graph: &'a Graph,
    setting: Setting<'a>,
    arrays: &'a Arrays,
    stored: SecondaryMap<Value, Option<Array>>,
    excess: ExcessPrecision,
    work: Vec<Work>,
}

/// The work that computes a graph from `parameters` and leaves its results in `results`.
pub fn into(
    graph: &Graph,
    parameters: &[Array],
    results: &[Array],
    arrays: &Arrays,
    setting: Setting,
) -> Result<Vec<Work>, Error> {
    let graph = &expand(graph, setting)?;
    let plan = fuse::plan(graph, setting)?;
    let mut excess = ExcessPrecision::of(graph);
    for value in plan.stored.keys().filter(|&value| plan.stored.contains(value)) {
        excess.round(value);
    }
    let mut lowering = Lowering { graph, setting, arrays, excess, stored: SecondaryMap::new(), work: Vec::new() };
    for (_, node) in graph.nodes() {
        match node.op {
            Op::Parameter(number) => lowering.stored[node.results[0]] = Some(parameters[number]),
            Op::DeviceIndex => lowering.stored[node.results[0]] = Some(arrays.placed(DType::U32, 1, Base::DeviceIndex)),
            _ => {}
        }
    }
    plan.groups.iter().try_for_each(|group| lowering.group(group, &plan))?;
    lowering.assign(&graph.results, results);
    Ok(lowering.work)
}

impl Lowering<'_> {
    fn temporary(&self, value: Value) -> Array {
        self.arrays.temporary(self.graph.dtype(value), self.graph.ty(value).elements())
    }

    fn copy(&mut self, from: Array, to: Array) {
        if from.id != to.id && self.arrays.bytes(to.id) > 0 {
            self.work.push(Work::Copy { from: from.id, to: to.id });
        }
    }

    /// The array that holds `value`. One that is made from nothing is written anew for each that asks.
    fn array(&mut self, value: Value) -> Array {
        let source = unshaped(self.graph, value);
        let node = self.graph.def(source);
        match (self.stored[source], &node.op) {
            (Some(array), _) => array,
            _ if self.graph.ty(source).bytes() == 0 => self.temporary(source),
            (None, Op::Constant(literal)) if !literal.is_splat() || literal.ty.elements() == 1 => {
                self.arrays.constant(literal)
            }
            (None, _) => {
                let (array, group) = (self.temporary(source), Group::of_node(self.graph.producer(source)));
                let job = Job::new(self.graph, self.setting, &group, &self.stored, &self.excess, self.arrays);
                emit::map::fill(&job, source, array);
                self.work.extend(job.finish());
                array
            }
        }
    }

    /// A new array that starts as `value`.
    fn own_copy(&mut self, value: Value) -> Array {
        let (from, to) = (self.array(value), self.temporary(value));
        self.copy(from, to);
        to
    }

    /// Copies all the values to their targets at once: a value may be in another's target.
    fn assign(&mut self, values: &[Value], targets: &[Array]) {
        let overwritten: FxHashSet<_> = targets.iter().map(|target| target.id).collect();
        let mut sources = Vec::new();
        for (&value, target) in values.iter().zip(targets) {
            let array = self.array(value);
            sources.push(if array.id != target.id && overwritten.contains(&array.id) {
                self.own_copy(value)
            } else {
                array
            });
        }
        sources.into_iter().zip(targets).for_each(|(from, &to)| self.copy(from, to));
    }

    fn group(&mut self, group: &Group, plan: &Plan) -> Result<(), Error> {
        let (graph, setting, node) = (self.graph, self.setting, self.graph.node(group.node));
        match &group.shape {
            Shape::Node(Role::Host) => return self.host(node),
            Shape::Node(role) => {
                let unfused = usize::from(role.has_epilogue(graph, node, setting));
                node.results[unfused..].iter().for_each(|&result| self.stored[result] = Some(self.temporary(result)));
                for (number, &operand) in node.operands.iter().enumerate() {
                    match role.reading(graph, node, number, setting) {
                        Reading::Fused(_) | Reading::Stored => {}
                        Reading::Updated => self.stored[node.results[number]] = Some(self.own_copy(operand)),
                    }
                }
            }
            _ => {}
        }
        for &root in group.placing.iter().filter(|&&root| graph.def(root).op == Op::DynamicUpdateSlice) {
            self.stored[root] = Some(self.own_copy(graph.def(root).operands[0]));
        }
        for &root in group.roots.iter().filter(|&&root| plan.stored.contains(root)) {
            self.stored[root] = self.stored[root].or_else(|| Some(self.temporary(root)));
        }
        let job = Job::new(graph, setting, group, &self.stored, &self.excess, self.arrays);
        match &group.shape {
            Shape::Map => emit::map::emit(&job),
            Shape::Rows(frame, members) => emit::reduce::emit_rows(&job, *frame, members),
            Shape::Node(role) => role.emitter().emit(&job, node)?,
        }
        self.work.extend(job.finish());
        Ok(())
    }

    fn region(&self, region: &Graph, parameters: &[Array], results: &[Array]) -> Result<Vec<Work>, Error> {
        into(region, parameters, results, self.arrays, self.setting)
    }

    fn host(&mut self, node: &Node) -> Result<(), Error> {
        if let Op::While { condition, body } = &node.op {
            return self.host_loop(node, condition, body);
        }
        let operands: Vec<Array> = node.operands.iter().map(|&operand| self.array(operand)).collect();
        let mut results: Vec<Array> = node.results.iter().map(|&result| self.temporary(result)).collect();
        match &node.op {
            Op::Barrier => results = operands,
            Op::Case { branches } => {
                let lower = |branch: &Region| self.region(branch, &operands[1..], &results);
                let branches = branches.iter().map(lower).collect::<Result<_, _>>()?;
                self.work.push(Work::Case { index: operands[0].id, branches });
            }
            &Op::Send { channel } => self.work.push(Work::Send { channel, from: operands[0].id }),
            &Op::Receive { channel } => self.work.push(Work::Receive { channel, to: results[0].id }),
            Op::Exchange(exchange) => {
                self.work.push(Work::Exchange { exchange: exchange.clone(), from: operands[0].id, to: results[0].id });
            }
            _ => {}
        }
        node.results.iter().zip(results).for_each(|(&result, array)| self.stored[result] = Some(array));
        Ok(())
    }

    fn host_loop(&mut self, node: &Node, condition: &Graph, body: &Graph) -> Result<(), Error> {
        let counter = Counter::find(self.graph, node);
        let idle = counter.filter(|counter| counter.only_counts(body));
        let mut operands = Vec::new();
        for (number, &operand) in node.operands.iter().enumerate() {
            operands.push(match idle {
                Some(counter) if counter.carry == number => {
                    self.arrays.constant(&Literal::scalar(self.graph.dtype(operand), counter.last))
                }
                _ if number < node.results.len() => self.own_copy(operand),
                _ => self.array(operand),
            });
        }
        let carries = &operands[..node.results.len()];
        node.results.iter().zip(carries).for_each(|(&result, &carry)| self.stored[result] = Some(carry));
        let mut body = body.clone();
        if let Some(counter) = idle {
            body.results[counter.carry] = body.parameters()[counter.carry];
        }
        if let Some(counter) = counter {
            let body = self.region(&body, &operands, carries)?;
            self.work.extend(repeat::repeat(counter.trips, body, carries, self.arrays));
            return Ok(());
        }
        let HostLoop { condition, body, tests } = HostLoop::new(condition, &body)?;
        let types = condition.results.iter().map(|&flag| condition.ty(flag));
        let flags: Vec<Array> = types.map(|ty| self.arrays.temporary(ty.dtype, ty.elements())).collect();
        let mut test = self.region(&condition, &operands, &flags)?;
        let mut results = carries.to_vec();
        if tests {
            self.work.append(&mut test);
            results.extend(&flags);
        }
        let body = self.region(&body, &[&operands[..], &flags].concat(), &results)?;
        self.work.push(Work::While { condition: test, predicate: flags[0].id, body });
        Ok(())
    }
}
