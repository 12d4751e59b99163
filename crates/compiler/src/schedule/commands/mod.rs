//! Turns a plan into commands: the kernels of each fusion, and the host's loops, branches and transfers.
//!
//! Wherever an array has to become another, such as a loop's carry, this writes a copy. Most of those vanish when
//! the two are given the same memory.

mod control;
mod exchange;
mod host;

use std::cell::OnceCell;

use cranelift_entity::SecondaryMap;
use executable::Base;
use ir::{DType, Graph, MemoryKind, Node, NodeId, Op, TensorType, Value};
use rustc_hash::FxHashSet;
use target::Target;

use crate::analysis::{ScatterCombiner, Users, overwritten_carries, unshaped};
use crate::command::{Array, Arrays, Command, Tier, Transfer};
use crate::emit::{self, EmitContext};
use crate::fuse::{Fusion, FusionKind, OperandUse};
use crate::plan::{Action, Config, Plan};

struct Lowering<'a> {
    plan: &'a Plan,
    graph: &'a Graph,
    target: &'a Target,
    arrays: &'a Arrays,
    stored: SecondaryMap<Value, Option<Array>>,
    users: OnceCell<Users>,
    /// Of the counted loop whose body this is, or else one.
    trips: u64,
    commands: Vec<Command>,
}

const TO_HOST: Op = Op::Transfer(ir::Transfer::To(MemoryKind::PinnedHost));

/// The commands that compute a plan's graph from `parameters` and leave its results in `results`.
pub fn of_plan(plan: &Plan, parameters: &[Array], results: &[Array], arrays: &Arrays, target: &Target) -> Vec<Command> {
    Lowering::new(plan, arrays, target).run(parameters, results)
}

/// The commands of some of a plan's fusions, which find what else they read in `inputs`.
pub fn of_fusions(
    plan: &Plan,
    fusions: &[(&Fusion, &Config)],
    inputs: &[(Value, Array)],
    arrays: &Arrays,
    target: &Target,
) -> Vec<Command> {
    let mut lowering = Lowering::new(plan, arrays, target);
    for &(value, array) in inputs {
        lowering.stored[value] = Some(array);
    }
    for &(fusion, config) in fusions {
        lowering.kernels(fusion, config);
    }
    lowering.commands
}

impl<'a> Lowering<'a> {
    fn new(plan: &'a Plan, arrays: &'a Arrays, target: &'a Target) -> Self {
        let graph = &plan.graph;
        Self {
            plan,
            graph,
            target,
            arrays,
            stored: SecondaryMap::new(),
            users: OnceCell::new(),
            trips: 1,
            commands: Vec::new(),
        }
    }

    fn run(mut self, parameters: &[Array], results: &[Array]) -> Vec<Command> {
        let graph = self.graph;
        let device_index = || self.arrays.placed(Tier::Device, &TensorType::scalar(DType::U32), Base::DeviceIndex);
        for (_, node) in graph.nodes() {
            match node.op {
                Op::Parameter(number) => self.stored[node.results[0]] = Some(parameters[number]),
                Op::DeviceIndex => self.stored[node.results[0]] = Some(device_index()),
                _ => {}
            }
        }
        for (fusion, action) in &self.plan.fusions {
            let node = graph.node(fusion.node);
            self.arrays.location.replace(node.location.clone());
            match action {
                Action::Kernels(choice) => self.timed_kernels(fusion, &choice.config, choice.estimate),
                Action::Repeat { counter, is_idle, body } => self.counted_loop(node, *counter, *is_idle, body),
                Action::While { condition, body, tests } => self.conditional_loop(node, condition, body, *tests),
                Action::Case(branches) => self.case(node, branches),
                Action::Host => match node.op {
                    // The array is made when a loop asks for it, which may not need it filled.
                    Op::Transfer(_) if self.is_only_carried(node) => {}
                    Op::Transfer(transfer) => self.transfer(node, transfer),
                    Op::CustomCall(ref call) => self.custom_call(node, call),
                    _ => self.meeting(node),
                },
            }
        }
        self.assign(&graph.results, results);
        self.commands
    }

    /// What only repeats or joins arrays on their way to the host is written straight there. It may be larger than the device.
    fn temporary(&self, value: Value) -> Array {
        let assembles =
            matches!(self.graph.def(value).op, Op::Broadcast { .. } | Op::Concatenate { .. } | Op::Pad { .. });
        let is_for_host = assembles && matches!(self.users().of(value), &[only] if self.graph.node(only).op == TO_HOST);
        self.temporary_in(if is_for_host { Tier::Host } else { Tier::Device }, value)
    }

    fn temporary_in(&self, tier: Tier, value: Value) -> Array {
        self.arrays.temporary_in(tier, self.graph.ty(value))
    }

    fn copy(&mut self, from: Array, to: Array) {
        if from.id != to.id && self.arrays.bytes(to.id) > 0 {
            self.commands.push(match self.arrays.tier(from.id) == self.arrays.tier(to.id) {
                true => Command::Copy { from: from.id, to: to.id },
                false => Transfer::whole(from.id, to.id).into(),
            });
        }
    }

    fn emit(&mut self, fusion: &Fusion, write: impl FnOnce(&EmitContext)) {
        let cx = EmitContext::new(self.plan, fusion, self.target, &self.stored, self.arrays);
        write(&cx);
        self.commands.extend(cx.finish());
    }

    /// If a value is made from nothing, what that is and in which memory.
    fn filling(&self, value: Value) -> Option<(Value, Tier)> {
        let source = unshaped(self.graph, value);
        let node = self.graph.def(source);
        let (source, tier) = if node.op == TO_HOST {
            (unshaped(self.graph, node.operands[0]), Tier::Host)
        } else {
            (source, Tier::Device)
        };
        self.plan.fills.contains_key(&source).then_some((source, tier))
    }

    /// Whether a node moves to the host what is made from nothing, and only for the host's loops to carry.
    fn is_only_carried(&self, node: &Node) -> bool {
        let moved = node.results[0];
        let carries = |&reader: &NodeId| {
            let own = self.graph.node(reader);
            let is_host_loop = |(fusion, action): &(Fusion, Action)| {
                fusion.node == reader && matches!(action, Action::Repeat { .. } | Action::While { .. })
            };
            self.plan.fusions.iter().any(is_host_loop) && !own.operands[own.results.len()..].contains(&moved)
        };
        node.op == TO_HOST && self.filling(moved).is_some() && self.users().of(moved).iter().all(carries)
    }

    fn users(&self) -> &Users {
        self.users.get_or_init(|| Users::of_graph(self.graph))
    }

    /// The array that holds `value`. One that is made from nothing is written anew for each that asks.
    fn array(&mut self, value: Value) -> Array {
        let is_made = |tier| tier == Tier::Host && self.stored[unshaped(self.graph, value)].is_some();
        if let Some((source, tier)) = self.filling(value).filter(|&(_, tier)| !is_made(tier)) {
            let array = self.temporary_in(tier, source);
            let config = &self.plan.fills[&source];
            self.emit(&Fusion::of_constant(self.graph, source), |cx| emit::fill(cx, source, array, config));
            return array;
        }
        let source = unshaped(self.graph, value);
        match (self.stored[source], self.graph.literal(source)) {
            (Some(array), _) => array,
            _ if self.graph.ty(source).bytes() == 0 => self.temporary(source),
            (None, literal) => self.arrays.constant(literal.expect("all else is stored before it is needed")),
        }
    }

    /// A new array that starts as `value`, in the given memory or else in the same.
    fn own_copy(&mut self, value: Value, tier: Option<Tier>) -> Array {
        let from = self.array(value);
        let to = self.temporary_in(tier.unwrap_or(self.arrays.tier(from.id)), value);
        self.copy(from, to);
        to
    }

    /// The array of a loop's carry. It is left as it comes if the loop overwrites all of it unread.
    fn carry(&mut self, initial: Value, is_overwritten: bool) -> Array {
        let Some((_, tier)) = self.filling(initial).filter(|_| is_overwritten) else {
            return self.own_copy(initial, None);
        };
        let array = self.temporary_in(tier, initial);
        self.commands.push(Command::Allocate(array.id));
        array
    }

    /// Copies all the values to their targets at once: a value may be in another's target.
    fn assign(&mut self, values: &[Value], targets: &[Array]) {
        let overwritten: FxHashSet<_> = targets.iter().map(|target| target.id).collect();
        let mut sources = Vec::new();
        for (&value, target) in values.iter().zip(targets) {
            let array = self.array(value);
            let is_endangered = array.id != target.id && overwritten.contains(&array.id);
            sources.push(if is_endangered { self.own_copy(value, None) } else { array });
        }
        for (from, &to) in sources.into_iter().zip(targets) {
            self.copy(from, to);
        }
    }

    fn timed_kernels(&mut self, fusion: &Fusion, config: &Config, time: f64) {
        let first = self.commands.len();
        self.kernels(fusion, config);
        let launches = self.commands[first..].iter_mut().filter_map(|command| match command {
            Command::Launch(launch) => Some(launch),
            _ => None,
        });
        let launches = Vec::from_iter(launches);
        let share = time / launches.len() as f64;
        for launch in launches {
            launch.time = share;
        }
    }

    fn kernels(&mut self, fusion: &Fusion, config: &Config) {
        let graph = self.graph;
        if let FusionKind::Hero(hero, _) = &fusion.kind {
            let node = graph.node(fusion.node);
            let overwritten = overwritten_carries(graph, node);
            for (number, &result) in node.results.iter().enumerate() {
                if hero.operands.get(number) == Some(&OperandUse::Updated) {
                    let operand = node.operands[number];
                    self.stored[result] = Some(match &node.op {
                        Op::While { .. } => {
                            let is_in_place =
                                hero.device_loop.as_ref().is_some_and(|it| it.outer.body.is_in_place(number));
                            self.carry(operand, overwritten[number] && is_in_place)
                        }
                        Op::Scatter { combine, .. } if ScatterCombiner::of(combine) == ScatterCombiner::Overwrite => {
                            self.own_copy(operand, None)
                        }
                        // Its kernels may use atomics.
                        _ => self.own_copy(operand, Some(Tier::Device)),
                    });
                } else if !hero.is_streamed(number) {
                    self.stored[result] = Some(self.temporary(result));
                }
            }
        }
        for &root in fusion.placing.iter().filter(|&&root| graph.def(root).op == Op::DynamicUpdateSlice) {
            self.stored[root] = Some(self.own_copy(graph.def(root).operands[0], None));
        }
        for &root in fusion.roots.iter().filter(|&&root| self.plan.stored.contains(root)) {
            self.stored[root] = self.stored[root].or_else(|| Some(self.temporary(root)));
        }
        self.emit(fusion, |cx| emit::emit(cx, config));
    }

    fn operands(&mut self, node: &Node) -> Vec<Array> {
        node.operands.iter().map(|&operand| self.array(operand)).collect()
    }

    fn set_results(&mut self, node: &Node, arrays: &[Array]) {
        for (&result, &array) in node.results.iter().zip(arrays) {
            self.stored[result] = Some(array);
        }
    }
}
