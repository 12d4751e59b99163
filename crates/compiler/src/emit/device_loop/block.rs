//! The regions of a loop, cut into the stages that a team computes one after another.

use std::cell::Cell;

use ir::{BinaryOp, Builder, DType, Graph, Node, NodeId, Op, Value};
use rustc_hash::FxHashMap;

use crate::Setting;
use crate::emit::direct_scatter;
use crate::fuse::{Role, Stage, cut_resident, unshaped};
use crate::generate::{combined_shape, is_pointwise};
use crate::rewrite::{ExcessPrecision, shares_predicate};
use crate::schedule::Counter;

/// The most nodes of a loop, its nested regions included, and the most operands and tables.
const MOST_NODES: usize = 3000;
const MOST_OPERANDS: usize = 160;
/// The longest reduction or product that is never shared among threads.
const SHORT: u64 = 8;
/// A carry with more elements than this is better changed where it lies, if a turn changes only a part of it.
const FEW_ELEMENTS: u64 = 8;

pub struct Block {
    /// Tells it from the other blocks of its loop.
    pub number: usize,
    pub graph: Graph,
    pub excess: ExcessPrecision,
    pub stages: Vec<Stage>,
    pub nested: FxHashMap<NodeId, Nested>,
    /// For each result, whether it is an update of its parameter that is made in device memory.
    pub in_place: Vec<bool>,
}

pub enum Nested {
    Loop(Box<Loop>),
    Case(Vec<Block>),
}

pub struct Loop {
    /// Its result is a scalar, or else has an element for each row, which then stops by itself.
    pub condition: Block,
    pub body: Block,
    pub trips: Option<u64>,
}

struct Reader<'a> {
    setting: Setting<'a>,
    /// Whether a carry may be updated in device memory even though the loop also reads it.
    may_read_updated: bool,
    blocks: Cell<usize>,
    nodes: Cell<usize>,
    arguments: Cell<usize>,
}

impl Loop {
    pub fn outermost(graph: &Graph, node: &Node, setting: Setting, may_read_updated: bool) -> Option<Loop> {
        let (blocks, nodes, arguments) = (Cell::new(0), Cell::new(0), Cell::new(node.operands.len()));
        let reader = Reader { setting, may_read_updated, blocks, nodes, arguments };
        reader.read_loop(graph, node, true).filter(|_| reader.arguments.get() <= MOST_OPERANDS)
    }
}

impl Block {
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

    /// The array that a stage goes through: its root, or the update that it makes in place.
    pub fn domain(&self, stage: &Stage) -> Value {
        stage.domain(&self.graph)
    }

    /// Whether a stage has to be kept, rather than computed as the results are handed on.
    pub fn is_held(&self, stage: &Stage) -> bool {
        let results = &self.graph.node(stage.node).results;
        let reads =
            |other: &Stage| other.reads.iter().map(|read| &read.value).chain(&other.needs).any(|x| results.contains(x));
        match stage.role {
            Role::Pointwise => self.stages.iter().any(reads),
            Role::Placing => false,
            _ => true,
        }
    }
}

impl Reader<'_> {
    fn read_loop(&self, graph: &Graph, node: &Node, is_outermost: bool) -> Option<Loop> {
        let Op::While { condition, body } = &node.op else { return None };
        let trips = Counter::find(graph, node).map(|counter| counter.trips);
        // A kernel can hand back to the host only between turns of the outermost loop.
        if trips.is_none() && !is_outermost {
            return None;
        }
        self.nodes.set(self.nodes.get() + condition.nodes().len() + body.nodes().len());
        if self.nodes.get() > MOST_NODES {
            return None;
        }
        let (condition, body) = match unmasked(condition, body) {
            Some(graphs) => graphs,
            None if shares_predicate(condition, body) => return None,
            None => ((**condition).clone(), (**body).clone()),
        };
        let body = self.read_block(&body, is_outermost)?;
        Some(Loop { condition: self.read_block(&condition, false)?, body, trips })
    }

    fn read_block(&self, original: &Graph, may_update: bool) -> Option<Block> {
        let graph = without_scatters(original)?;
        let tables = graph.nodes().filter(|(_, node)| matches!(&node.op, Op::Constant(table) if !table.is_splat()));
        self.arguments.set(self.arguments.get() + tables.count());
        let is_update = |(number, &result): (usize, &Value)| {
            let node = graph.def(result);
            may_update
                && node.op == Op::DynamicUpdateSlice
                && node.operands[0] == graph.parameters()[number]
                && graph.ty(result).elements() > FEW_ELEMENTS
                && count_uses(&graph, result) == 1
                && (self.may_read_updated || count_uses(&graph, node.operands[0]) == 1)
        };
        let in_place: Vec<bool> = graph.results.iter().enumerate().map(is_update).collect();
        let role = |node: &Node| {
            let is_in_place = graph.results.iter().zip(&in_place).any(|(&x, &flag)| flag && x == node.results[0]);
            match &node.op {
                _ if node.results.iter().any(|&result| graph.ty(result).bytes() == 0) => None,
                Op::Parameter(_) | Op::Constant(_) | Op::Iota { .. } => Some(Role::Given),
                Op::While { .. } | Op::Case { .. } => Some(Role::Host),
                _ if is_in_place => Some(Role::Placing),
                Op::Dot(_) if !accumulates_well(graph.dtype(node.operands[0]), graph.dtype(node.results[0])) => None,
                Op::Reduce { .. } | Op::Dot(_) if combined_shape(&graph, node).iter().product::<u64>() > SHORT => {
                    Role::has_simple_regions(node).then_some(Role::Reduction)
                }
                op => (is_pointwise(op) && Role::has_simple_regions(node)).then_some(Role::Pointwise),
            }
        };
        let stages = cut_resident(&graph, self.setting, role)?;
        let mut nested = FxHashMap::default();
        for stage in stages.iter().filter(|stage| matches!(stage.role, Role::Host)) {
            let node = graph.node(stage.node);
            let inner = match &node.op {
                Op::Case { branches } => {
                    self.nodes
                        .set(self.nodes.get() + branches.iter().map(|branch| branch.nodes().len()).sum::<usize>());
                    let read = |branch: &ir::Region| {
                        (self.nodes.get() <= MOST_NODES).then(|| self.read_block(branch, false))?
                    };
                    Nested::Case(branches.iter().map(read).collect::<Option<_>>()?)
                }
                _ => Nested::Loop(self.read_loop(&graph, node, false)?.into()),
            };
            nested.insert(stage.node, inner);
        }
        let mut excess = ExcessPrecision::of(&graph);
        for &root in stages.iter().flat_map(|stage| &graph.node(stage.node).results) {
            excess.round(root);
        }
        Some(Block { number: self.blocks.replace(self.blocks.get() + 1), graph, excess, stages, nested, in_place })
    }
}

pub fn count_uses(graph: &Graph, value: Value) -> usize {
    graph.nodes().flat_map(|(_, node)| &node.operands).chain(&graph.results).filter(|&&used| used == value).count()
}

/// Whether summing products in the result's registers loses nothing.
fn accumulates_well(factor: DType, result: DType) -> bool {
    factor.bits() <= result.bits() && !(result.is_float() && result.bits() < 16)
}

fn without_scatters(graph: &Graph) -> Option<Graph> {
    let mut b = Builder::new();
    let parameters: Vec<Value> = graph.parameters().iter().map(|&x| b.parameter(graph.ty(x).clone())).collect();
    let results = b.inline_with(graph, &parameters, |b, node, operands| match node.op {
        Op::Barrier => operands.into(),
        _ => direct_scatter::rewrite(b, node, operands, true)
            .map_or_else(|| b.copy_node(graph, node, operands), |x| [x][..].into()),
    });
    b.finish(&results).ok()
}

/// A batch of loops arrives as one that goes on while any of them does, and that keeps the old carries of the
/// others. This gives the condition of each, and the body without that masking.
fn unmasked(condition: &Graph, body: &Graph) -> Option<(Graph, Graph)> {
    let any = condition.def(condition.results[0]);
    let Op::Reduce { combine, .. } = &any.op else { return None };
    if combine.as_binary() != Some(BinaryOp::Or) || condition.literal(any.operands[1])?.bits(0) != 0 {
        return None;
    }
    let mut each = condition.clone();
    each.results = vec![any.operands[0]];

    // In one graph, the body's copy of the condition becomes the same value.
    let mut b = Builder::new();
    let parameters: Vec<Value> = body.parameters().iter().map(|&x| b.parameter(body.ty(x).clone())).collect();
    let goes_on = b.inline(&each, &parameters)[0];
    let (goes_on, masked) = (unshaped(&b, goes_on), b.inline(body, &parameters));
    let mut plain = body.clone();
    for (number, &result) in masked.iter().enumerate() {
        let select = b.def(result);
        if select.op != Op::Select || select.operands[2] != parameters[number] {
            return None;
        }
        // The mask has to run along the leading dimensions, which is where the rows will be taken to be.
        let mask = match b.def(unshaped(&b, select.operands[0])) {
            Node { op: Op::Broadcast { dims }, operands, results, .. }
                if dims.is_sorted()
                    && dims.last().is_some_and(|&last| {
                        b.shape(results[0])[..=last].iter().product::<u64>() == b.ty(operands[0]).elements()
                    }) =>
            {
                operands[0]
            }
            node => node.results[0],
        };
        if unshaped(&b, mask) != goes_on {
            return None;
        }
        plain.results[number] = body.def(body.results[number]).operands[1];
    }
    Some((each, plain))
}
