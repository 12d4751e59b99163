//! Every decision about a graph's kernels: its rewritten form, its fusions, and the configuration of each.

pub mod blocked;
mod config;
pub mod grid;
mod problems;
mod text;

pub use config::*;
use cranelift_entity::EntitySet;
use ir::{Graph, Node, Op, Value};
use rustc_hash::FxHashMap;

use crate::analysis::{Counter, Induction};
use crate::context::CompileContext;
use crate::cost::elementwise::ElementwiseProblem;
use crate::cost::{Choice, Problem};
use crate::error::Error;
use crate::fuse::device_loop::DeviceLoop;
use crate::fuse::{self, Fusion, FusionKind};
use crate::rewrite::{self, ExcessPrecision, HostLoop};

/// It displays as the text form of its fusions.
pub struct Plan {
    pub(crate) graph: Graph,
    pub(crate) excess: ExcessPrecision,
    /// The values that are in memory.
    pub(crate) stored: EntitySet<Value>,
    /// How those are written that are made from nothing.
    pub(crate) fills: FxHashMap<Value, ElementwiseConfig>,
    /// In an order of execution.
    pub(crate) fusions: Vec<(Fusion, Action)>,
}

/// How a fusion runs.
pub enum Action {
    Kernels(Box<Choice<Config>>),
    /// The host queues every iteration without waiting. If the counter `is_idle`, the body leaves it alone.
    Repeat {
        counter: Counter,
        is_idle: bool,
        body: Box<Plan>,
    },
    /// The host waits for each iteration's flags. See [`HostLoop`].
    While {
        condition: Box<Plan>,
        body: Box<Plan>,
        tests: bool,
    },
    Case(Vec<Plan>),
    /// A transfer, or a node that only orders others.
    Host,
}

impl Plan {
    pub(crate) fn of(graph: &Graph, context: CompileContext) -> Result<Plan, Error> {
        let with_slots = rewrite::with_slots(&Induction::once(graph))?;
        let graph = with_slots.as_ref().unwrap_or(graph);
        let mut graph = rewrite::rewrite(rewrite::in_place(graph, 0)?.as_ref().unwrap_or(graph), context)?;
        graph = rewrite::term_by_term(&graph)?.unwrap_or(graph);
        let fits_kernel = |graph: &Graph, node: &Node| DeviceLoop::find(graph, node, context).is_some();
        graph = rewrite::branches_as_loops(&graph, fits_kernel)?.unwrap_or(graph);
        let mut fused = fuse::fuse(&graph, context)?;
        // Only now is it known which loops are the host's.
        let on_host = fused.list.iter().filter(|fusion| matches!(fusion.kind, FusionKind::Host));
        if let Some(in_strips) = rewrite::in_strips(&graph, &Vec::from_iter(on_host.map(|fusion| fusion.node)))? {
            graph = in_strips;
            fused = fuse::fuse(&graph, context)?;
        }
        let fuse::Fusions { list, stored } = fused;
        let mut excess = ExcessPrecision::of(&graph);
        let mut fills = FxHashMap::default();
        for value in stored.keys().filter(|&value| stored.contains(value)) {
            excess.round(value);
            let ty = graph.ty(value);
            let is_filled = match &graph.def(value).op {
                Op::Constant(literal) => literal.is_splat() && ty.elements() > 1,
                Op::Iota { .. } => ty.elements() > 0,
                _ => false,
            };
            if is_filled {
                fills.insert(value, ElementwiseProblem::fill(ty.elements(), ty.dtype.bytes()).choose(context).config);
            }
        }
        let mut fusions = Vec::new();
        for fusion in list {
            let node = graph.node(fusion.node);
            let action = match (&fusion.kind, &node.op) {
                (FusionKind::Host, _) => host_action(&graph, node, context)?,
                (FusionKind::Hero(..), Op::Grid(own)) => Action::Kernels(
                    grid::configure(&graph, node, own, context)?.map(|config| Config::Grid(config.into())).into(),
                ),
                _ => Action::Kernels(problems::choose(&graph, &fusion, &stored, context).into()),
            };
            fusions.push((fusion, action));
        }
        Ok(Plan { graph, excess, stored, fills, fusions })
    }

    /// Every fusion that has kernels, with the plan that it is in: this one, or that of a loop or a branch.
    pub(crate) fn choices(&self) -> Vec<(&Plan, &Fusion, &Choice<Config>)> {
        let mut found = Vec::new();
        for (fusion, action) in &self.fusions {
            match action {
                Action::Kernels(choice) => found.push((self, fusion, &**choice)),
                Action::Repeat { body, .. } => found.extend(body.choices()),
                Action::While { condition, body, .. } => {
                    found.extend([condition, body].into_iter().flat_map(|plan| plan.choices()))
                }
                Action::Case(branches) => found.extend(branches.iter().flat_map(Plan::choices)),
                Action::Host => {}
            }
        }
        found
    }

    /// Each fusion's configuration in its text form, and the nanoseconds that one run of it is expected to take.
    pub fn estimates(&self) -> Vec<(String, f64)> {
        self.choices().into_iter().map(|(_, _, choice)| (choice.config.to_string(), choice.estimate)).collect()
    }
}

fn host_action(graph: &Graph, node: &Node, context: CompileContext) -> Result<Action, Error> {
    let plan = |region: &Graph| Plan::of(region, context);
    let in_place = |body: Graph| rewrite::in_place(&body, node.results.len()).map(|changed| changed.unwrap_or(body));
    let (condition, body) = match &node.op {
        Op::While { condition, body } => (condition, body),
        Op::Case { branches } => {
            return Ok(Action::Case(branches.iter().map(|branch| plan(branch)).collect::<Result<_, _>>()?));
        }
        _ => return Ok(Action::Host),
    };
    let Some(counter) = Counter::find(graph, node) else {
        let HostLoop { condition, body, tests } = HostLoop::new(condition, body)?;
        return Ok(Action::While { condition: plan(&condition)?.into(), body: plan(&in_place(body)?)?.into(), tests });
    };
    let with_slots = Induction::of(graph, node).map(|induction| rewrite::with_slots(&induction)).transpose()?.flatten();
    let mut body = in_place(with_slots.unwrap_or_else(|| Graph::clone(body)))?;
    let is_idle = counter.only_counts(&body);
    if is_idle {
        body.results[counter.carry] = body.parameters()[counter.carry];
    }
    Ok(Action::Repeat { counter, is_idle, body: plan(&body)?.into() })
}
