//! The regions of a loop, cut into the roots that a thread group computes one after another.

use ir::{DType, Graph, Node, NodeId, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use target::Target;

use crate::analysis::{Counter, combined_shape, count_uses, is_pointwise, unshaped};
use crate::cost::device_loop::{MAX_COPIED_CARRY, MAX_LOOP_NODES, MAX_LOOP_OPERANDS};
use crate::cost::split_reduction::SHORT_REDUCTION;
use crate::fuse::kind::check_regions;
use crate::fuse::roots::cut_in_kernel;
use crate::fuse::{Root, RootKind};
use crate::rewrite::{ExcessPrecision, shares_predicate, unmasked, without_scatters};

pub struct LoopBlock {
    /// Tells it from the other blocks of its loop.
    pub number: usize,
    pub graph: Graph,
    pub excess: ExcessPrecision,
    pub roots: Vec<Root>,
    pub nested: FxHashMap<NodeId, Nested>,
    /// For each result, whether it is an update of its parameter that is made in device memory.
    pub in_place: Vec<bool>,
    /// The values that some root reads.
    read: FxHashSet<Value>,
}

pub enum Nested {
    Loop(Box<Loop>),
    Case(Vec<LoopBlock>),
}

pub struct Loop {
    /// Its result is a scalar, or else has an element for each row, which then stops by itself.
    pub condition: LoopBlock,
    pub body: LoopBlock,
    pub trips: Option<u64>,
}

struct Reader<'a> {
    target: &'a Target,
    /// Whether a carry may be updated in device memory even though the loop also reads it.
    may_read_updated: bool,
    /// What has been read so far.
    blocks: usize,
    nodes: usize,
    arguments: usize,
}

impl Loop {
    pub fn outermost(graph: &Graph, node: &Node, target: &Target, may_read_updated: bool) -> Option<Loop> {
        let mut reader = Reader { target, may_read_updated, blocks: 0, nodes: 0, arguments: node.operands.len() };
        reader.read_loop(graph, node, true)
    }
}

impl LoopBlock {
    pub fn parameter(&self, number: usize) -> Value {
        self.graph.parameters()[number]
    }

    /// The value that has the elements of a result.
    pub fn result(&self, number: usize) -> Value {
        unshaped(&self.graph, self.graph.results[number])
    }

    pub fn is_in_place(&self, result: usize) -> bool {
        self.in_place[result]
    }

    /// Whether a root has to be kept, rather than computed as the results are handed on.
    pub fn is_held(&self, root: &Root) -> bool {
        match root.kind {
            RootKind::Pointwise => self.graph.node(root.node).results.iter().any(|result| self.read.contains(result)),
            RootKind::Placing => false,
            _ => true,
        }
    }
}

impl Reader<'_> {
    fn read_loop(&mut self, graph: &Graph, node: &Node, is_outermost: bool) -> Option<Loop> {
        let Op::While { condition, body } = &node.op else { return None };
        let trips = Counter::find(graph, node).map(|counter| counter.trips);
        // A kernel can hand back to the host only between iterations of the outermost loop.
        if trips.is_none() && !is_outermost {
            return None;
        }
        let (condition, body) = match unmasked(condition, body) {
            Some(graphs) => graphs,
            None if shares_predicate(condition, body) => return None,
            None => (Graph::clone(condition), Graph::clone(body)),
        };
        let body = self.read_block(&body, is_outermost)?;
        Some(Loop { condition: self.read_block(&condition, false)?, body, trips })
    }

    fn read_block(&mut self, original: &Graph, may_update: bool) -> Option<LoopBlock> {
        let tables = original.nodes().filter(|(_, node)| matches!(&node.op, Op::Constant(table) if !table.is_splat()));
        self.arguments += tables.count();
        self.nodes += original.nodes().len();
        if self.nodes > MAX_LOOP_NODES || self.arguments > MAX_LOOP_OPERANDS {
            return None;
        }
        let graph = without_scatters(original)?;
        let in_place: Vec<bool> = (0..graph.results.len()).map(|n| may_update && self.is_in_place(&graph, n)).collect();
        let updates: Vec<Value> = (0..in_place.len()).filter(|&n| in_place[n]).map(|n| graph.results[n]).collect();
        let roots = cut_in_kernel(&graph, self.target, |node| kind_in_kernel(&graph, node, &updates))?;

        let mut nested = FxHashMap::default();
        let mut excess = ExcessPrecision::of(&graph);
        let mut read = FxHashSet::default();
        for root in &roots {
            let node = graph.node(root.node);
            if matches!(root.kind, RootKind::Host) {
                nested.insert(root.node, self.read_nested(&graph, node)?);
            }
            for &result in &node.results {
                excess.round(result);
            }
            read.extend(root.reads.iter().map(|read| &read.value).chain(&root.needs));
        }
        self.blocks += 1;
        Some(LoopBlock { number: self.blocks, graph, excess, roots, nested, in_place, read })
    }

    fn read_nested(&mut self, graph: &Graph, node: &Node) -> Option<Nested> {
        let Op::Case { branches } = &node.op else {
            return Some(Nested::Loop(self.read_loop(graph, node, false)?.into()));
        };
        branches.iter().map(|branch| self.read_block(branch, false)).collect::<Option<_>>().map(Nested::Case)
    }

    /// Whether a body changes only a part of a carry, which is then better left in device memory.
    fn is_in_place(&self, body: &Graph, carry: usize) -> bool {
        let result = body.results[carry];
        let node = body.def(result);
        node.op == Op::DynamicUpdateSlice
            && node.operands[0] == body.parameters()[carry]
            && body.ty(result).elements() > MAX_COPIED_CARRY
            && count_uses(body, result) == 1
            && (self.may_read_updated || count_uses(body, node.operands[0]) == 1)
    }
}

/// How a node is carried out in a loop's kernel, if it can be. `updates` are made in device memory.
fn kind_in_kernel(graph: &Graph, node: &Node, updates: &[Value]) -> Option<RootKind> {
    let kind = match &node.op {
        _ if node.results.iter().any(|&result| graph.ty(result).bytes() == 0) => return None,
        Op::Parameter(_) | Op::Constant(_) | Op::Iota { .. } => RootKind::Given,
        Op::While { .. } | Op::Case { .. } => return Some(RootKind::Host),
        Op::DynamicUpdateSlice if updates.contains(&node.results[0]) => RootKind::Placing,
        Op::Dot(_) if !accumulates_well(graph.dtype(node.operands[0]), graph.dtype(node.results[0])) => return None,
        Op::Reduce { .. } | Op::Dot(_) if combined_shape(graph, node).iter().product::<u64>() > SHORT_REDUCTION => {
            RootKind::Reduction
        }
        op if is_pointwise(op) => RootKind::Pointwise,
        _ => return None,
    };
    check_regions(node).is_ok().then_some(kind)
}

/// Whether summing products in the result's registers loses nothing.
fn accumulates_well(operand: DType, result: DType) -> bool {
    operand.bits() <= result.bits() && !(result.is_float() && result.bits() < 16)
}
