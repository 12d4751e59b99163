//! How a user's kernel runs: a workgroup takes a program, and goes through its body in *steps*.
//!
//! Most values are never kept: a step computes the elements that it needs, back to the inputs. The results of reductions,
//! products and loops, and what is loaded from memory that may change, are kept in *slots*. A slot is in registers if
//! every thread reads only what it has written itself. Otherwise it is in LDS, or in device memory once that is full.

mod control;
mod pipeline;
mod placement;
mod product;
mod reads;
mod steps;
mod sweep;

use std::collections::BTreeSet;
use std::fmt;

pub use control::{Assignment, Branch, Loop};
use ir::{Graph, Grid, Location, Node, NodeId, TensorType, Value};
pub use product::{Product, Staging, Timing};
pub use reads::within;
pub use sweep::{Sweep, place};
use tile::Axis;

use crate::context::CompileContext;
use crate::cost::Choice;
use crate::error::Error;
use crate::rewrite::ExcessPrecision;

pub struct GridConfig {
    pub threads: u32,
    /// With fewer than there are programs, each takes several in turn.
    pub workgroups: u64,
    pub body: Block,
    /// The grid's scratch comes first.
    pub slots: Vec<Slot>,
    /// The bytes of device memory that each workgroup has for its slots.
    pub workspace: u64,
}

pub struct Slot {
    pub ty: TensorType,
    /// How the threads share it.
    pub sweep: Sweep,
    pub home: Home,
    /// Of the operation that it is the result of.
    location: Location,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Home {
    Registers,
    Lds,
    /// At this byte of the workgroup's workspace.
    Workspace(u64),
}

/// What a step may read or write.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Slot(usize),
    /// One of the grid's own.
    Result(usize),
}

#[derive(Clone, Default)]
pub struct Uses {
    pub reads: BTreeSet<Place>,
    pub writes: BTreeSet<Place>,
}

impl Uses {
    pub fn add(&mut self, other: &Uses) {
        self.reads.extend(&other.reads);
        self.writes.extend(&other.writes);
    }
}

/// The body of the grid, of a loop or of a branch.
pub struct Block {
    pub graph: Graph,
    pub excess: ExcessPrecision,
    pub steps: Vec<Step>,
}

pub struct Step {
    pub node: NodeId,
    pub action: Action,
    /// The values that it keeps, and their slots.
    pub kept: Vec<(Value, usize)>,
    pub uses: Uses,
}

pub enum Action {
    /// Keeps the node's results as their elements are computed one by one.
    Compute,
    /// A store or an atomic.
    Write(Sweep),
    /// The sweep is over the operands, and is reduced along these axes.
    Reduce(Sweep, Vec<Axis>),
    /// A thread takes each line.
    Scan,
    Product(Box<Product>),
    Loop(Box<Loop>),
    Branch(Vec<Branch>),
}

pub fn configure(
    graph: &Graph,
    node: &Node,
    grid: &Grid,
    context: CompileContext,
) -> Result<Choice<GridConfig>, Error> {
    let types = |values: &[Value]| Vec::from_iter(values.iter().map(|&value| graph.ty(value).clone()));
    let memories = grid.memories(&types(&node.operands), &types(&node.results));
    let body = transform::simplify(&grid.body)?;
    let sweeps = sweep::Sweeps::of(&body, grid.waves, context.target);
    let planner = steps::Planner::new(grid, &memories, node, &sweeps, context.target);
    let (body, ()) = planner.block(&body, None, |_| Ok(()))?;
    placement::place(planner, body, node)
}

impl Block {
    /// Visits its steps, and those of the blocks within it.
    fn each_step(&self, visit: &mut impl FnMut(&Step)) {
        for step in &self.steps {
            visit(step);
            match &step.action {
                Action::Loop(own) => {
                    own.condition.each_step(visit);
                    own.body.each_step(visit);
                }
                Action::Branch(branches) => {
                    for branch in branches {
                        branch.block.each_step(visit);
                    }
                }
                _ => {}
            }
        }
    }

    pub fn uses(&self) -> Uses {
        let mut all = Uses::default();
        self.each_step(&mut |step| all.add(&step.uses));
        all
    }
}

impl fmt::Display for GridConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "grid workgroups={} threads={}", self.workgroups, self.threads)?;
        let mut parts = Vec::new();
        self.body.each_step(&mut |step| match &step.action {
            Action::Loop(own) if own.stages > 0 => parts.push(format!("stages={}", own.stages)),
            Action::Product(product) => parts.push(format!("({product})")),
            _ => {}
        });
        let listed = |name: &str, is_there: fn(Home) -> bool| {
            let types =
                Vec::from_iter(self.slots.iter().filter(|slot| is_there(slot.home)).map(|slot| slot.ty.to_string()));
            (!types.is_empty()).then(|| format!("{name}={}", types.join(",")))
        };
        parts.extend(listed("lds", |home| home == Home::Lds));
        parts.extend(listed("workspace", |home| matches!(home, Home::Workspace(_))));
        parts.iter().try_for_each(|part| write!(f, " {part}"))
    }
}

impl fmt::Debug for GridConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
