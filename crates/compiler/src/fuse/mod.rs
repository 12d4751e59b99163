//! Decides which values go to memory, and which are computed together in one kernel.
//!
//! [`roots`] cuts the graph at the values that are not worth computing again wherever they are read. [`merge`] then
//! joins roots that can pass their values in registers, and puts the fusions in an order of execution.

pub mod device_loop;
mod hero;
mod kind;
mod merge;
mod permutation;
mod reasons;
mod recompute;
mod roots;
mod rows;
mod sharing;
mod symbols;

use std::rc::Rc;

use cranelift_entity::EntitySet;
pub use hero::{Hero, OperandUse, ResultUse};
use ir::{Graph, NodeId, Value};
pub use kind::{RootKind, check_regions, placed_operands};
pub use permutation::OutputPermutation;
pub use reasons::{Cut, Refusal};
pub use roots::Root;
pub use rows::{RowOp, RowTask};
pub use symbols::{Read, Symbol};

use crate::analysis::ReductionDomain;
use crate::context::CompileContext;
use crate::error::Error;

/// What gives a fusion's kernels their shape.
pub enum FusionKind {
    /// One element of each root, or of what it places, at a time. All have this many.
    Elementwise { elements: u64 },
    /// Row by row, with these tasks in order.
    Rows(ReductionDomain, Vec<RowTask>),
    /// The fusion's node, with an epilogue for each of its results.
    Hero(Rc<Hero>, Vec<Epilogue>),
    /// A step of the schedule that is no kernel.
    Host,
}

/// What is computed from a hero's result, element by element, before it reaches memory.
#[derive(Default)]
pub struct Epilogue {
    /// The roots of the fusion that go with this result, the result itself first.
    pub roots: Vec<Value>,
    /// How the others rearrange it, if they do.
    pub permutation: Option<OutputPermutation>,
}

pub struct Fusion {
    /// The node that matters most: the one that sets the kind and gives its name.
    pub node: NodeId,
    pub kind: FusionKind,
    /// The values that only this fusion computes, in order.
    pub roots: Vec<Value>,
    /// The roots whose nodes are [`RootKind::Placing`].
    pub placing: Vec<Value>,
    /// What the fusion reads from memory.
    pub reads: Vec<Read>,
    /// Roughly, for one element of every root.
    pub instructions: u64,
    /// All that it computes, in order. Each root's node comes with the reason why it is one.
    pub nodes: Vec<(NodeId, Option<Cut>)>,
    /// The roots of earlier fusions that it could not join.
    pub refusals: Vec<(Value, Refusal)>,
}

impl Fusion {
    /// Writes out a value that is made from nothing.
    pub fn of_constant(graph: &Graph, value: Value) -> Fusion {
        Fusion {
            node: graph.producer(value),
            kind: FusionKind::Elementwise { elements: graph.ty(value).elements() },
            roots: Vec::new(),
            placing: Vec::new(),
            reads: Vec::new(),
            instructions: 0,
            nodes: Vec::new(),
            refusals: Vec::new(),
        }
    }
}

pub struct Fusions {
    /// In an order of execution.
    pub list: Vec<Fusion>,
    /// The values that something outside their fusion needs.
    pub stored: EntitySet<Value>,
}

pub fn fuse(graph: &Graph, context: CompileContext) -> Result<Fusions, Error> {
    let roots = roots::cut(graph, context)?;
    Ok(merge::merge(graph, &roots, context.target))
}
