//! Turns a plan into commands: the kernels of each fusion, and the host's loops, branches and transfers.
//!
//! Wherever an array has to become another, such as a loop's carry, this writes a copy. Most of those vanish when
//! the two are given the same memory.

use cranelift_entity::SecondaryMap;
use executable::Base;
use ir::{DType, Graph, Literal, Node, Op, Value};
use rustc_hash::FxHashSet;
use target::Target;

use super::{double_buffer, exchange};
use crate::analysis::{Counter, unshaped};
use crate::command::{Array, Arrays, Command};
use crate::emit::{self, EmitContext};
use crate::fuse::{Fusion, FusionKind, OperandUse};
use crate::plan::{Action, Config, Plan};

struct Lowering<'a> {
    plan: &'a Plan,
    graph: &'a Graph,
    target: &'a Target,
    arrays: &'a Arrays,
    stored: SecondaryMap<Value, Option<Array>>,
    commands: Vec<Command>,
}

/// The commands that compute a plan's graph from `parameters` and leave its results in `results`.
pub fn of_plan(plan: &Plan, parameters: &[Array], results: &[Array], arrays: &Arrays, target: &Target) -> Vec<Command> {
    let graph = &plan.graph;
    let mut lowering = Lowering { plan, graph, target, arrays, stored: SecondaryMap::new(), commands: Vec::new() };
    for (_, node) in graph.nodes() {
        match node.op {
            Op::Parameter(number) => lowering.stored[node.results[0]] = Some(parameters[number]),
            Op::DeviceIndex => lowering.stored[node.results[0]] = Some(arrays.placed(DType::U32, 1, Base::DeviceIndex)),
            _ => {}
        }
    }
    for (fusion, action) in &plan.fusions {
        let node = graph.node(fusion.node);
        match action {
            Action::Kernels(choice) => lowering.kernels(fusion, &choice.config),
            Action::Repeat { counter, is_idle, body } => lowering.counted_loop(node, *counter, *is_idle, body),
            Action::While { condition, body, tests } => lowering.conditional_loop(node, condition, body, *tests),
            Action::Case(branches) => lowering.case(node, branches),
            Action::Host => lowering.transfer(node),
        }
    }
    lowering.assign(&graph.results, results);
    lowering.commands
}

/// The commands of some of a plan's fusions, which find what else they read in `inputs`.
pub fn of_fusions(
    plan: &Plan,
    fusions: &[(&Fusion, &Config)],
    inputs: &[(Value, Array)],
    arrays: &Arrays,
    target: &Target,
) -> Vec<Command> {
    let mut lowering =
        Lowering { plan, graph: &plan.graph, target, arrays, stored: SecondaryMap::new(), commands: Vec::new() };
    for &(value, array) in inputs {
        lowering.stored[value] = Some(array);
    }
    for &(fusion, config) in fusions {
        lowering.kernels(fusion, config);
    }
    lowering.commands
}

impl Lowering<'_> {
    fn temporary(&self, value: Value) -> Array {
        self.arrays.temporary(self.graph.dtype(value), self.graph.ty(value).elements())
    }

    fn copy(&mut self, from: Array, to: Array) {
        if from.id != to.id && self.arrays.bytes(to.id) > 0 {
            self.commands.push(Command::Copy { from: from.id, to: to.id });
        }
    }

    fn emit(&mut self, fusion: &Fusion, write: impl FnOnce(&EmitContext)) {
        let cx = EmitContext::new(self.plan, fusion, self.target, &self.stored, self.arrays);
        write(&cx);
        self.commands.extend(cx.finish());
    }

    /// The array that holds `value`. One that is made from nothing is written anew for each that asks.
    fn array(&mut self, value: Value) -> Array {
        let source = unshaped(self.graph, value);
        if let Some(config) = self.plan.fills.get(&source) {
            let array = self.temporary(source);
            self.emit(&Fusion::of_constant(self.graph, source), |cx| emit::fill(cx, source, array, config));
            return array;
        }
        match (self.stored[source], self.graph.literal(source)) {
            (Some(array), _) => array,
            _ if self.graph.ty(source).bytes() == 0 => self.temporary(source),
            (None, literal) => self.arrays.constant(literal.expect("all else is stored before it is needed")),
        }
    }

    /// A new array that starts as `value`.
    fn own_copy(&mut self, value: Value) -> Array {
        let from = self.array(value);
        let to = self.temporary(value);
        self.copy(from, to);
        to
    }

    /// Copies all the values to their targets at once: a value may be in another's target.
    fn assign(&mut self, values: &[Value], targets: &[Array]) {
        let overwritten: FxHashSet<_> = targets.iter().map(|target| target.id).collect();
        let mut sources = Vec::new();
        for (&value, target) in values.iter().zip(targets) {
            let array = self.array(value);
            let is_endangered = array.id != target.id && overwritten.contains(&array.id);
            sources.push(if is_endangered { self.own_copy(value) } else { array });
        }
        for (from, &to) in sources.into_iter().zip(targets) {
            self.copy(from, to);
        }
    }

    fn kernels(&mut self, fusion: &Fusion, config: &Config) {
        let graph = self.graph;
        if let FusionKind::Hero(hero, _) = &fusion.kind {
            let node = graph.node(fusion.node);
            for (number, &result) in node.results.iter().enumerate() {
                if hero.operands.get(number) == Some(&OperandUse::Updated) {
                    self.stored[result] = Some(self.own_copy(node.operands[number]));
                } else if !hero.is_streamed(number) {
                    self.stored[result] = Some(self.temporary(result));
                }
            }
        }
        for &root in fusion.placing.iter().filter(|&&root| graph.def(root).op == Op::DynamicUpdateSlice) {
            self.stored[root] = Some(self.own_copy(graph.def(root).operands[0]));
        }
        for &root in fusion.roots.iter().filter(|&&root| self.plan.stored.contains(root)) {
            self.stored[root] = self.stored[root].or_else(|| Some(self.temporary(root)));
        }
        self.emit(fusion, |cx| emit::emit(cx, config));
    }

    fn region(&self, plan: &Plan, parameters: &[Array], results: &[Array]) -> Vec<Command> {
        of_plan(plan, parameters, results, self.arrays, self.target)
    }

    fn operands(&mut self, node: &Node) -> Vec<Array> {
        node.operands.iter().map(|&operand| self.array(operand)).collect()
    }

    fn new_results(&mut self, node: &Node) -> Vec<Array> {
        let arrays: Vec<Array> = node.results.iter().map(|&result| self.temporary(result)).collect();
        self.set_results(node, &arrays);
        arrays
    }

    fn set_results(&mut self, node: &Node, arrays: &[Array]) {
        for (&result, &array) in node.results.iter().zip(arrays) {
            self.stored[result] = Some(array);
        }
    }

    fn transfer(&mut self, node: &Node) {
        if let (Op::Exchange(op), &[operand, output, table]) = (&node.op, &node.operands[..]) {
            let operands = [self.array(operand), self.array(table)];
            let result = self.own_copy(output);
            self.commands.push(exchange::command(op, &operands, result, self.arrays));
            return self.set_results(node, &[result]);
        }
        let operands = self.operands(node);
        if node.op == Op::Barrier {
            return self.set_results(node, &operands);
        }
        let results = self.new_results(node);
        self.commands.push(match &node.op {
            &Op::Send { channel } => Command::Send { channel, from: operands[0].id },
            &Op::Receive { channel } => Command::Receive { channel, to: results[0].id },
            Op::Exchange(op) => exchange::command(op, &operands, results[0], self.arrays),
            _ => return,
        });
    }

    fn case(&mut self, node: &Node, branches: &[Plan]) {
        let operands = self.operands(node);
        let results = self.new_results(node);
        let branches = branches.iter().map(|branch| self.region(branch, &operands[1..], &results)).collect();
        self.commands.push(Command::Case { index: operands[0].id, branches });
    }

    /// The arrays of a loop's operands, of which the first are its carries. An `idle` counter has its last value.
    fn loop_operands(&mut self, node: &Node, idle: Option<Counter>) -> Vec<Array> {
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
        self.set_results(node, &operands);
        operands
    }

    fn counted_loop(&mut self, node: &Node, counter: Counter, is_idle: bool, body: &Plan) {
        let operands = self.loop_operands(node, is_idle.then_some(counter));
        let carries = &operands[..node.results.len()];
        let body = self.region(body, &operands, carries);
        self.commands.extend(double_buffer::repeat(counter.trips, body, carries, self.arrays));
    }

    fn conditional_loop(&mut self, node: &Node, condition: &Plan, body: &Plan, body_tests: bool) {
        let operands = self.loop_operands(node, None);
        let types = condition.graph.results.iter().map(|&flag| condition.graph.ty(flag));
        let flags: Vec<Array> = types.map(|ty| self.arrays.temporary(ty.dtype, ty.elements())).collect();
        let mut test = self.region(condition, &operands, &flags);
        let mut results = operands[..node.results.len()].to_vec();
        if body_tests {
            self.commands.append(&mut test);
            results.extend(&flags);
        }
        let body = self.region(body, &[&operands[..], &flags].concat(), &results);
        self.commands.push(Command::While { condition: test, predicate: flags[0].id, body });
    }
}
