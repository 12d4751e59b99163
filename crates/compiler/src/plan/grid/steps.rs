//! Cuts a graph into steps, and finds the slots that cannot be in registers.

use std::cell::RefCell;

use ir::{AccessKind, Graph, Grid, Node, NodeId, Op, TensorType, Value, other_dims};
use kernel::Index;
use target::Target;
use tile::Axis;

use super::product::{self, mma_of};
use super::reads::{self, Reads, Scope};
use super::sweep::{Sweeps, varying};
use super::{Action, Block, Home, Place, Slot, Step, Sweep, Uses};
use crate::analysis::{count_uses, is_pointwise};
use crate::error::Error;
use crate::fuse::check_regions;
use crate::rewrite::{ExcessPrecision, without_scatters};

pub struct Planner<'a> {
    pub grid: &'a Grid,
    pub memories: &'a [TensorType],
    /// How many of those are the grid's results.
    results: usize,
    pub sweeps: &'a Sweeps,
    pub target: &'a Target,
    /// Until they are placed, all that are not in registers are in LDS.
    pub slots: RefCell<Vec<Slot>>,
    /// Pairs of slots that are both in registers, or neither.
    pub twins: RefCell<Vec<[usize; 2]>>,
}

impl<'a> Planner<'a> {
    pub fn new(
        grid: &'a Grid,
        memories: &'a [TensorType],
        node: &Node,
        sweeps: &'a Sweeps,
        target: &'a Target,
    ) -> Self {
        let results = node.results.len();
        let planner =
            Self { grid, memories, results, sweeps, target, slots: RefCell::default(), twins: RefCell::default() };
        for ty in &grid.scratch {
            planner.share(planner.slot(ty, node));
        }
        planner
    }

    pub fn slot(&self, ty: &TensorType, node: &Node) -> usize {
        let sweep = self.sweeps.natural(&ty.shape);
        let home = if sweep.is_whole() { Home::Registers } else { Home::Lds };
        let mut slots = self.slots.borrow_mut();
        slots.push(Slot { ty: ty.clone(), sweep, home, location: node.location.clone() });
        slots.len() - 1
    }

    /// Puts a slot where all threads can reach it.
    pub fn share(&self, slot: usize) {
        self.slots.borrow_mut()[slot].home = Home::Lds;
    }

    pub fn sweep_of(&self, slot: usize) -> Sweep {
        self.slots.borrow()[slot].sweep.clone()
    }

    /// A memory that may change. The others are inputs.
    fn place_of(&self, memory: usize) -> Option<Place> {
        let scratch = memory.checked_sub(self.memories.len() - self.grid.scratch.len());
        scratch.map(Place::Slot).or((memory < self.results).then_some(Place::Result(memory)))
    }

    /// Notes what a sweep reads. With no sweep, any thread may read any element.
    pub fn note(&self, found: &Reads, sweep: Option<&Sweep>, uses: &mut Uses) {
        for (slot, position) in &found.slots {
            uses.reads.insert(Place::Slot(*slot));
            let own = self.sweep_of(*slot);
            if own.extents() != [1, 1] && !sweep.is_some_and(|sweep| reads::is_own(sweep, &own, position)) {
                self.share(*slot);
            }
        }
    }

    /// Notes that a sweep takes the elements of these values, which are of its shape or scalars.
    pub fn read(&self, scope: &Scope, values: &[Value], sweep: &Sweep, uses: &mut Uses) {
        let at = sweep.coordinates(&reads::symbols(sweep.extents()));
        let mut found = Reads::default();
        for &value in values {
            found.follow(scope, value, &at[..scope.graph.ty(value).rank()]);
        }
        self.note(&found, Some(sweep), uses);
    }

    /// A new slot for a value, whose elements this sweep gives. With none, any thread may give any.
    pub fn keep(&self, scope: &Scope, value: Value, sweep: Option<&Sweep>, step: &mut Step) {
        let slot = self.slot(scope.graph.ty(value), scope.graph.def(value));
        if !sweep.is_some_and(|sweep| reads::fills(sweep, &self.sweep_of(slot))) {
            self.share(slot);
        }
        step.uses.writes.insert(Place::Slot(slot));
        step.kept.push((value, slot));
    }

    /// Plans a graph. Some of its parameters may be kept already, in the slots that come with `outside`. `finish` plans
    /// what is done with its results.
    pub fn block<T>(
        &self,
        graph: &Graph,
        outside: Option<(&Scope, &[Value], &[usize])>,
        finish: impl FnOnce(&Scope) -> Result<T, Error>,
    ) -> Result<(Block, T), Error> {
        let graph = without_scatters(graph).unwrap_or_else(|| graph.clone());
        let held = outside.map_or(&[][..], |outside| outside.2).iter().copied();
        let kept = RefCell::new(graph.parameters().iter().copied().zip(held).collect());
        let scope = Scope { graph: &graph, kept, outside: outside.map(|(scope, passed, _)| (scope, passed)) };
        let additions = product::additions(&graph, self.target);
        let mut steps = Vec::new();
        for (id, _) in graph.nodes().filter(|(id, _)| !additions.values().any(|dot| dot == id)) {
            let step = match additions.get(&id) {
                Some(&dot) => Some(self.product(&scope, dot, Some(id))),
                None => self.step(&scope, id)?,
            };
            scope.kept.borrow_mut().extend(step.iter().flat_map(|step| step.kept.iter().copied()));
            steps.extend(step);
        }
        let finished = finish(&scope)?;
        Ok((Block { excess: ExcessPrecision::of(&graph), graph, steps }, finished))
    }

    fn step(&self, scope: &Scope, id: NodeId) -> Result<Option<Step>, Error> {
        let node = scope.graph.node(id);
        let mut step = Step { node: id, action: Action::Compute, kept: Vec::new(), uses: Uses::default() };
        if !matches!(node.op, Op::While { .. } | Op::Case { .. }) {
            check_regions(node)?;
        }
        match &node.op {
            Op::Parameter(_) => return Ok(None),
            Op::While { condition, body } => self.repeat(scope, node, [condition, body], &mut step)?,
            Op::Case { branches } => self.branch(scope, node, branches, &mut step)?,
            Op::Access(access) => match (self.place_of(access.memory), access.kind) {
                (None, _) => return Ok(None),
                (Some(place), AccessKind::Load) => self.load(scope, node, place, &mut step),
                (Some(place), _) => self.write(scope, node, place, &mut step),
            },
            Op::Reduce { dims, .. } => self.reduce(scope, node, dims, &mut step),
            Op::Scan { .. } => self.scan(scope, node, &mut step),
            Op::Dot(_) if mma_of(scope.graph, node, self.target).is_some() => step = self.product(scope, id, None),
            Op::Dot(_) | Op::ReduceWindow { .. } => self.compute(scope, node, &mut step),
            op if is_pointwise(op) => return Ok(None),
            op => return Err(Error::unimplemented(node, format!("`{}` in a Pallas kernel", op.name()))),
        }
        Ok(Some(step))
    }

    fn compute(&self, scope: &Scope, node: &Node, step: &mut Step) {
        let sweep = self.sweeps.natural(scope.graph.shape(node.results[0]));
        self.read(scope, &node.results, &sweep, &mut step.uses);
        for &result in &node.results {
            self.keep(scope, result, Some(&sweep), step);
        }
    }

    fn load(&self, scope: &Scope, node: &Node, place: Place, step: &mut Step) {
        self.compute(scope, node, step);
        step.uses.reads.insert(place);
        // A scalar may decide a branch, so all threads must see one value while other programs write it.
        if matches!(place, Place::Result(_)) && scope.graph.ty(node.results[0]).elements() == 1 {
            self.share(step.kept[0].1);
        }
    }

    fn write(&self, scope: &Scope, node: &Node, place: Place, step: &mut Step) {
        let graph = scope.graph;
        let sweep = self.sweeps.natural(graph.shape(node.operands[0]));
        self.read(scope, &node.operands, &sweep, &mut step.uses);
        step.uses.writes.insert(place);
        if let Some(&old) = node.results.first().filter(|&&old| count_uses(graph, old) > 0) {
            self.keep(scope, old, None, step);
        }
        step.action = Action::Write(sweep);
    }

    fn reduce(&self, scope: &Scope, node: &Node, dims: &[usize], step: &mut Step) {
        let shape = scope.graph.shape(node.operands[0]);
        let left = varying(shape, other_dims(shape.len(), dims));
        let reduced = varying(shape, dims.iter().copied());
        let natural = self.sweeps.natural(shape);
        let (sweep, axes) = if left.is_empty() {
            (natural, vec![Axis::Column, Axis::Row])
        } else if natural.dims[0] == reduced {
            (natural, vec![Axis::Row])
        } else {
            (self.sweeps.sweep(shape, [left, reduced]), vec![Axis::Column])
        };
        self.read(scope, &node.operands, &sweep, &mut step.uses);
        let results = axes.iter().fold(sweep.clone(), |sweep, &axis| sweep.reduced(axis));
        for &result in &node.results {
            self.keep(scope, result, Some(&results), step);
        }
        step.action = Action::Reduce(sweep, axes);
    }

    /// Any thread may take any element of the operands, and give any of the results.
    fn scan(&self, scope: &Scope, node: &Node, step: &mut Step) {
        let mut found = Reads::default();
        for &operand in &node.operands {
            let at: Vec<Index> = scope.graph.shape(operand).iter().map(|&extent| found.unknown(extent)).collect();
            found.follow(scope, operand, &at);
        }
        self.note(&found, None, &mut step.uses);
        for &result in &node.results {
            self.keep(scope, result, None, step);
        }
        step.action = Action::Scan;
    }
}
