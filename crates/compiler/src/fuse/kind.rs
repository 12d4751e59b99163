//! How each operation is carried out.

use std::ops::Range;
use std::rc::Rc;

use ir::{Graph, Node, Op, Value};

use super::{Hero, OperandUse};
use crate::analysis::{is_pointwise, is_scalar_control};
use crate::context::CompileContext;
use crate::cost::fusion::{concatenates_pointwise, updates_in_place};
use crate::cost::split_reduction::reduces_pointwise;
use crate::error::Error;

#[derive(Clone, Default)]
pub enum RootKind {
    /// In memory from the start, or made from nothing wherever it is read.
    #[default]
    Given,
    /// Computed element by element, in whichever kernel wants it.
    Pointwise,
    /// Puts operands of one size into their places in a larger array, element by element, in whichever kernel has them.
    Placing,
    /// A reduction that threads share.
    Reduction,
    /// It has kernels of its own.
    Hero(Rc<Hero>),
    /// A step of the schedule that is no kernel.
    Host,
}

impl RootKind {
    pub fn of(graph: &Graph, node: &Node, context: CompileContext) -> Result<RootKind, Error> {
        use Op::*;
        let elements = |value: Value| graph.ty(value).elements();
        let hero = || Hero::of(graph, node, context).map(|hero| RootKind::Hero(Rc::new(hero)));
        let kind = match &node.op {
            Parameter(_) | Constant(_) | Iota { .. } | DeviceIndex => return Ok(RootKind::Given),
            While { .. } => return Ok(hero().unwrap_or(RootKind::Host)),
            Case { .. }
            | Barrier
            | Sink
            | AfterAll
            | Send { .. }
            | Receive { .. }
            | Exchange(_)
            | Transfer(_)
            | CustomCall(_) => return Ok(RootKind::Host),
            _ if node.results.iter().all(|&result| elements(result) == 0) => return Ok(RootKind::Given),
            DynamicUpdateSlice if updates_in_place(elements(node.operands[1]), elements(node.operands[0])) => {
                RootKind::Placing
            }
            Concatenate { .. } if concatenates_pointwise(node.operands.len(), elements(node.results[0])) => {
                RootKind::Pointwise
            }
            Reduce { .. } if !reduces_pointwise(graph, node) => RootKind::Reduction,
            op => match hero() {
                Some(hero) => hero,
                None if is_pointwise(op) => RootKind::Pointwise,
                None => return Err(Error::unimplemented(node, op.name())),
            },
        };
        check_regions(node)?;
        Ok(kind)
    }

    /// Whether it can share a kernel with others of its kind.
    pub fn is_fusible(&self) -> bool {
        matches!(self, RootKind::Pointwise | RootKind::Placing | RootKind::Reduction)
    }

    pub fn operand_use(&self, node: &Node, operand: usize) -> OperandUse {
        match self {
            RootKind::Hero(hero) => hero.operands[operand],
            RootKind::Host if matches!(node.op, Op::While { .. }) && operand < node.results.len() => {
                OperandUse::Updated
            }
            RootKind::Host if matches!(node.op, Op::Transfer(ir::Transfer::Store { .. })) && operand == 0 => {
                OperandUse::Updated
            }
            RootKind::Host => OperandUse::Stored,
            RootKind::Placing if !placed_operands(node).contains(&0) && operand == 0 => OperandUse::Updated,
            _ => OperandUse::Once,
        }
    }
}

/// The operands that a [`RootKind::Placing`] node puts into place.
pub fn placed_operands(node: &Node) -> Range<usize> {
    match node.op {
        Op::DynamicUpdateSlice => 1..2,
        Op::Scatter { .. } => 1..3,
        _ => 0..node.operands.len(),
    }
}

/// Which of its node's results a value is.
pub fn result_number(graph: &Graph, value: Value) -> usize {
    graph.def(value).results.iter().position(|&result| result == value).expect("a value is a result of its node")
}

/// One thread has to be able to evaluate a combiner or a comparator.
pub fn check_regions(node: &Node) -> Result<(), Error> {
    for region in node.op.regions() {
        for (_, inner) in region.nodes() {
            if !is_pointwise(&inner.op) && !matches!(inner.op, Op::Parameter(_)) && !is_scalar_control(region, inner) {
                return Err(Error::unimplemented(node, format!("{} inside {}", inner.op.name(), node.op.name())));
            }
            check_regions(inner)?;
        }
    }
    Ok(())
}
