//! The regions of a loop, cut into the roots that a thread group computes one after another.

use ir::{DType, Graph, Node, NodeId, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use target::Target;

use crate::analysis::{Counter, combined_shape, count_uses, is_pointwise, unshaped};
use crate::cost::device_loop::{MAX_COPIED_CARRY, MAX_LOOP_NODES, MAX_LOOP_OPERANDS, MAX_WASTE};
use crate::cost::fusion::SMALL_ARRAY;
use crate::cost::split_reduction::SHORT_REDUCTION;
use crate::fuse::kind::check_regions;
use crate::fuse::roots::cut_in_kernel;
use crate::fuse::{Root, RootKind};
use crate::rewrite::{
    ExcessPrecision, in_place, is_update, shares_predicate, unmasked, with_row_stores, without_scatters,
};

pub struct LoopBlock {
    /// Tells it from the other blocks of its loop.
    pub number: usize,
    pub graph: Graph,
    pub excess: ExcessPrecision,
    pub roots: Vec<Root>,
    pub nested: FxHashMap<NodeId, Nested>,
    /// For each result, the updates of its parameter that make it in device memory, in order. Most have none.
    pub updates: Vec<Vec<Value>>,
    /// The sizes of the large arrays that it updates, which kernels of the host's would do in place.
    pub sliced: Vec<u64>,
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
    /// Without them it is *open*, as is a loop around one that is: a kernel may have to stop in the middle of it.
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
        !self.updates[result].is_empty()
    }

    /// The scatter that updates a result in place, if one does. Each of its rows writes only its own part.
    pub fn row_stores(&self, result: usize) -> Option<&Node> {
        Some(self.graph.def(*self.updates[result].first()?)).filter(|node| matches!(node.op, Op::Scatter { .. }))
    }

    /// The open loops within it, at any depth.
    pub fn open_loops(&self) -> Vec<&Loop> {
        let mut loops = Vec::new();
        for nested in self.roots.iter().filter_map(|root| self.nested.get(&root.node)) {
            match nested {
                Nested::Loop(inner) if inner.trips.is_some() => {}
                Nested::Loop(inner) => loops.extend([&**inner].into_iter().chain(inner.body.open_loops())),
                Nested::Case(branches) => loops.extend(branches.iter().flat_map(LoopBlock::open_loops)),
            }
        }
        loops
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
        let (condition, body) = match unmasked(condition, body) {
            Some(graphs) => graphs,
            None if shares_predicate(condition, body) => return None,
            None => (Graph::clone(condition), Graph::clone(body)),
        };
        let changed = in_place(&body, node.results.len()).ok()?;
        // Only the outermost loop leaves carries in device memory, so such a loop had better be the outermost.
        if !is_outermost && changed.as_ref().is_some_and(writes_a_sliver) {
            return None;
        }
        let body = changed.filter(|_| is_outermost).unwrap_or(body);
        let body = self.read_block(&body, is_outermost)?;
        let condition = self.read_block(&condition, false).filter(|condition| condition.open_loops().is_empty())?;
        let trips = Counter::find(graph, node).filter(|_| body.open_loops().is_empty()).map(|counter| counter.trips);
        Some(Loop { condition, body, trips })
    }

    fn read_block(&mut self, original: &Graph, may_update: bool) -> Option<LoopBlock> {
        let tables = original.nodes().filter(|(_, node)| matches!(&node.op, Op::Constant(table) if !table.is_splat()));
        self.arguments += tables.count();
        self.nodes += original.nodes().len();
        if self.nodes > MAX_LOOP_NODES || self.arguments > MAX_LOOP_OPERANDS {
            return None;
        }
        let with_stores = (may_update && self.may_read_updated).then(|| with_row_stores(original)).flatten();
        let (source, stored) = with_stores.as_ref().map_or((original, &[][..]), |(graph, stored)| (graph, stored));
        let mut graph = without_scatters(source)?;
        let carries = graph.results.len();
        let mut updates = vec![Vec::new(); carries];
        for carry in (0..carries).filter(|_| may_update) {
            updates[carry] = match stored.get(carry) {
                Some(true) => vec![unshaped(&graph, graph.results[carry])],
                _ => self.updates_in_place(&mut graph, carry),
            };
        }
        let placed = updates.concat();
        graph.results.extend(updates.iter().flat_map(|chain| chain.iter().rev().skip(1)));
        let roots = cut_in_kernel(&graph, self.target, |node| kind_in_kernel(&graph, node, &placed))?;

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
        graph.results.truncate(carries);
        let sliced = original.nodes().filter(|(_, node)| is_update(original, node));
        let sliced = sliced.map(|(_, node)| original.ty(node.results[0]).elements()).collect();
        self.blocks += 1;
        Some(LoopBlock { number: self.blocks, graph, excess, roots, nested, updates, sliced, read })
    }

    fn read_nested(&mut self, graph: &Graph, node: &Node) -> Option<Nested> {
        let Op::Case { branches } = &node.op else {
            return Some(Nested::Loop(self.read_loop(graph, node, false)?.into()));
        };
        branches.iter().map(|branch| self.read_block(branch, false)).collect::<Option<_>>().map(Nested::Case)
    }

    /// The updates of a carry, if a body changes only parts of it. It is then better left in device memory.
    ///
    /// Several in a row are each made an update of the parameter, and their readers compute what they read from that.
    fn updates_in_place(&self, body: &mut Graph, carry: usize) -> Vec<Value> {
        let result = body.results[carry];
        let parameter = body.parameters()[carry];
        let earlier =
            |&value: &Value| (body.def(value).op == Op::DynamicUpdateSlice).then(|| body.def(value).operands[0]);
        let mut chain = Vec::from_iter(std::iter::successors(Some(result), earlier));
        if chain.pop() != Some(parameter) || chain.is_empty() || body.ty(result).elements() <= MAX_COPIED_CARRY {
            return Vec::new();
        }
        if chain.len() == 1
            && count_uses(body, result) == 1
            && (self.may_read_updated || count_uses(body, parameter) == 1)
        {
            return chain;
        }
        if !self.may_read_updated || body.ty(result).elements() <= SMALL_ARRAY {
            return Vec::new();
        }
        let separate = |update: Value| {
            let Node { op, mut operands, location, .. } = body.def(update).clone();
            operands[0] = parameter;
            let id = body.push(op, &operands, [body.ty(result).clone()], location);
            body.results[carry] = body.node(id).results[0];
            body.results[carry]
        };
        chain.into_iter().rev().map(separate).collect()
    }
}

/// Whether a body changes a very small part of a large carry.
fn writes_a_sliver(body: &Graph) -> bool {
    let is_sliver = |node: &Node| {
        let elements = |operand: usize| body.ty(node.operands[operand]).elements();
        node.op == Op::DynamicUpdateSlice && is_update(body, node) && elements(1) < elements(0) / MAX_WASTE
    };
    body.results.iter().any(|&result| is_sliver(body.def(result)))
}

/// How a node is carried out in a loop's kernel, if it can be. `updates` are made in device memory.
fn kind_in_kernel(graph: &Graph, node: &Node, updates: &[Value]) -> Option<RootKind> {
    let kind = match &node.op {
        _ if node.results.iter().any(|&result| graph.ty(result).bytes() == 0) => return None,
        Op::Parameter(_) | Op::Constant(_) | Op::Iota { .. } => RootKind::Given,
        Op::While { .. } | Op::Case { .. } => return Some(RootKind::Host),
        Op::DynamicUpdateSlice | Op::Scatter { .. } if updates.contains(&node.results[0]) => RootKind::Placing,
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
