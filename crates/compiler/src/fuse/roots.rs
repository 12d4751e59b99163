//! Cuts a graph at its roots. Every other node is computed by the roots that read it, as they need its elements.
//!
//! The nodes are taken last to first, so each one is judged with the symbolic coordinates of all its uses at hand.

use std::rc::Rc;

use cranelift_entity::SecondaryMap;
use ir::{Graph, Node, NodeId, Op, Value};
use kernel::{Index, delinearize, linearize};
use rustc_hash::{FxHashMap, FxHashSet};
use target::Target;

use super::recompute::{RecomputeCost, is_free, recompute_costs};
use super::{Cut, OperandUse, Read, RootKind, Symbol, placed_operands};
use crate::analysis::{UNROLLED_STEPS, combined_shape, is_movement, live_nodes, sources, unshaped};
use crate::context::CompileContext;
use crate::cost::fusion::{self as model, CodeSize, Recomputation};
use crate::cost::instructions;
use crate::error::Error;

/// A node whose elements are computed once, with the nodes that are computed on its behalf.
pub struct Root {
    pub node: NodeId,
    pub kind: RootKind,
    pub cut: Cut,
    /// The other nodes, last to first.
    pub inlined: Vec<NodeId>,
    pub reads: Vec<Read>,
    /// Values that have to be in memory, or just to be done, before it starts.
    pub needs: Vec<Value>,
    /// The code for one element, and the instructions that are run for one.
    pub size: CodeSize,
    pub executed: u64,
    /// The uses that have yet to be judged, each of which may become a read.
    open_uses: usize,
}

impl Root {
    /// The array that it goes through: its result, or one that it places.
    pub fn domain(&self, graph: &Graph) -> Value {
        let node = graph.node(self.node);
        match self.kind {
            RootKind::Placing => node.operands[placed_operands(node).start],
            _ => node.results[0],
        }
    }
}

/// A root's wish for elements of a value.
#[derive(Clone)]
struct Use {
    root: usize,
    value: Value,
    coordinates: Rc<[Index]>,
    position: Index,
    /// How many elements are asked for in all, and how often the code for one is written.
    count: f64,
    copies: u64,
    /// How many are asked for on behalf of one element of the root.
    runs: u64,
    is_in_every_iteration: bool,
}

struct Cutter<'a> {
    graph: &'a Graph,
    target: &'a Target,
    /// Whether a root costs a barrier, rather than a launch and a trip through memory.
    is_in_kernel: bool,
    roots: Vec<Root>,
    uses: SecondaryMap<NodeId, Vec<Use>>,
    /// The nodes whose results have to be in memory, and why.
    required: SecondaryMap<NodeId, Option<Cut>>,
    /// For an array that is updated in place, the first node that does so.
    updater: FxHashMap<Value, NodeId>,
    unknowns: FxHashMap<(Value, Vec<Index>), usize>,
}

/// The roots, in the graph's order.
pub fn cut(graph: &Graph, context: CompileContext) -> Result<Vec<Root>, Error> {
    cut_with(graph, context.target, false, |node| RootKind::of(graph, node, context))
}

/// The same for a graph that stays inside one kernel, if every node has a kind there.
pub fn cut_in_kernel(graph: &Graph, target: &Target, kind: impl Fn(&Node) -> Option<RootKind>) -> Option<Vec<Root>> {
    cut_with(graph, target, true, |node| kind(node).ok_or(())).ok()
}

fn cut_with<E>(
    graph: &Graph,
    target: &Target,
    is_in_kernel: bool,
    kind: impl Fn(&Node) -> Result<RootKind, E>,
) -> Result<Vec<Root>, E> {
    let live = live_nodes(graph);
    let mut kinds = SecondaryMap::<NodeId, RootKind>::new();
    for (id, node) in graph.nodes().filter(|(id, _)| live[*id]) {
        kinds[id] = kind(node)?;
    }
    let costs = recompute_costs(graph, &kinds);

    let mut cutter = Cutter {
        graph,
        target,
        is_in_kernel,
        roots: Vec::new(),
        uses: SecondaryMap::new(),
        required: SecondaryMap::new(),
        updater: FxHashMap::default(),
        unknowns: FxHashMap::default(),
    };
    for &result in &graph.results {
        cutter.require(result, Cut::Result);
    }
    for (id, _) in graph.nodes().rev().filter(|(id, _)| live[*id]) {
        cutter.visit(id, &kinds[id], &costs[id]);
    }
    cutter.roots.reverse();
    Ok(cutter.roots)
}

/// How often the code for one step of a node's own loop is written.
fn step_copies(steps: u64) -> u64 {
    if steps <= UNROLLED_STEPS { steps.max(1) } else { model::LOOP_COPIES }
}

/// Deciding.
impl Cutter<'_> {
    fn require(&mut self, value: Value, reason: Cut) {
        self.required[self.graph.producer(unshaped(self.graph, value))].get_or_insert(reason);
    }

    fn visit(&mut self, id: NodeId, kind: &RootKind, cost: &RecomputeCost) {
        let node = self.graph.node(id);
        let mut uses = std::mem::take(&mut self.uses[id]);
        for wish in &uses {
            self.roots[wish.root].open_uses -= 1;
        }
        if uses.len() > 1 {
            let mut seen = FxHashSet::default();
            uses.retain(|wish| seen.insert((wish.root, wish.value, wish.position.clone())));
        }
        let cut = match kind {
            RootKind::Pointwise => self.required[id].or_else(|| self.reason_to_cut(node, cost, &uses)),
            _ => Some(Cut::NotPointwise),
        };
        let Some(cut) = cut else {
            for wish in &uses {
                self.inline(id, wish, None);
            }
            return;
        };
        let kind = if self.is_better_placed(node, &uses) { &RootKind::Placing } else { kind };
        let is_unused = uses.is_empty() && self.required[id].is_none() && !matches!(kind, RootKind::Host);
        for wish in uses {
            self.roots[wish.root].reads.push(Read { value: wish.value, position: wish.position });
        }
        if !matches!(kind, RootKind::Given) && !is_unused {
            self.begin_root(id, kind, cut);
        }
    }

    fn reason_to_cut(&self, node: &Node, cost: &RecomputeCost, uses: &[Use]) -> Option<Cut> {
        if node.op == Op::Reshape || uses.is_empty() {
            return None;
        }
        if uses.iter().any(|wish| wish.position.size() > model::MAX_INDEX_TERMS) {
            return Some(Cut::IndexTooLong);
        }
        if self.outlives_update(node, uses) {
            return Some(Cut::ReadBeforeUpdate);
        }
        let own = instructions::of_node(self.graph, node);
        // Readers of a small slice would each wait for where it starts.
        let is_large = !self.is_in_kernel && self.graph.ty(node.results[0]).elements() > model::MAX_COPIED_SLICE;
        if is_movement(&node.op) && own == 0 && (node.op != Op::DynamicSlice || is_large) {
            return None;
        }
        for wish in uses {
            let root = &self.roots[wish.root];
            let added = CodeSize { nodes: wish.copies, instructions: wish.copies * own };
            if (root.size + added).exceeds(model::MAX_ROOT_SIZE) {
                return Some(Cut::TooMuchCode);
            }
            if root.reads.len() + root.open_uses > model::MAX_READS {
                return Some(Cut::TooManyReads);
            }
        }
        self.reason_not_to_recompute(node, cost, uses)
    }

    fn reason_not_to_recompute(&self, node: &Node, cost: &RecomputeCost, uses: &[Use]) -> Option<Cut> {
        let graph = self.graph;
        let elements = graph.ty(node.results[0]).elements();
        let passes = uses.iter().map(|wish| wish.count).sum::<f64>() / elements as f64;
        let is_in_every_iteration = uses.iter().any(|wish| wish.is_in_every_iteration);
        // A reader of the same size may join the epilogue itself, and rearrange it.
        let may_join = |wish: &Use| {
            let root = &self.roots[wish.root];
            matches!(root.kind, RootKind::Pointwise) && graph.ty(root.domain(graph)).elements() == elements
        };
        let saves_bytes = cost.is_narrowed && elements > model::SMALL_ARRAY && !uses.iter().all(may_join);
        if uses.len() == 1 && passes <= 1.0 && !is_in_every_iteration && !saves_bytes {
            return None;
        }
        if cost.is_epilogue {
            return Some(Cut::Epilogue);
        }
        let copies = uses.iter().map(|wish| wish.copies);
        let repeats = copies.clone().sum::<u64>() - copies.max().unwrap_or(0);
        if cost.nodes.saturating_mul(repeats) > model::MAX_REPEATED_NODES {
            return Some(Cut::RepeatsCode);
        }
        if self.is_in_kernel {
            let is_cheap = model::beats_barrier(self.target, cost.instructions as f64 * (passes - 1.0));
            return (!is_cheap).then_some(Cut::CostlierThanBarrier);
        }
        let bytes_read = cost.bytes_read(graph, elements);
        let is_trivial = cost.instructions <= model::FREE_INSTRUCTIONS;
        if is_trivial && (bytes_read == 0.0 || is_in_every_iteration && elements == 1) {
            return None;
        }
        if is_in_every_iteration {
            return Some(Cut::EveryIteration);
        }

        // Within one root, a second read of an element finds it in the cache.
        let mut per_root: FxHashMap<usize, f64> = FxHashMap::default();
        for wish in uses {
            *per_root.entry(wish.root).or_default() += wish.count / elements as f64;
        }
        let recomputation = Recomputation {
            instructions: cost.instructions as f64 * elements as f64,
            bytes_read,
            bytes: node.results.iter().map(|&result| graph.ty(result).bytes() as f64).sum(),
            passes,
            trips: per_root.values().map(|passes| passes.min(1.0)).sum(),
        };
        let recomputing = recomputation.time(self.target);
        let storing = recomputation.storing_time(self.target);
        (recomputing > storing).then_some(Cut::CostlierThanStoring { recomputing, storing })
    }

    /// Whether this joins a few like arrays for readers that could not share its kernel anyway. One thread then computes
    /// an element of each, with all that they have in common.
    fn is_better_placed(&self, node: &Node, uses: &[Use]) -> bool {
        let graph = self.graph;
        let Op::Concatenate { dim } = node.op else { return false };
        let part = graph.ty(node.operands[0]);
        let run_bytes = part.shape[dim..].iter().product::<u64>() * part.dtype.bytes();
        !self.is_in_kernel
            && model::places_parts(node.operands.len(), run_bytes, graph.ty(node.results[0]).elements())
            && node.operands.iter().all(|&operand| graph.ty(operand) == part)
            && uses.iter().all(|wish| !self.roots[wish.root].kind.is_fusible())
    }

    /// Whether this takes a small part of an array that would have to be copied if the part were taken later.
    fn outlives_update(&self, node: &Node, uses: &[Use]) -> bool {
        let whole = unshaped(self.graph, node.operands[0]);
        let is_small = self.graph.ty(node.results[0]).elements() <= self.graph.ty(whole).elements() / 2;
        let is_late = |&updater: &NodeId| uses.iter().any(|wish| self.roots[wish.root].node >= updater);
        is_small && self.updater.get(&whole).is_some_and(is_late)
    }
}

/// Following indices back.
impl Cutter<'_> {
    fn begin_root(&mut self, id: NodeId, kind: &RootKind, cut: Cut) {
        let graph = self.graph;
        let node = graph.node(id);
        let root = self.roots.len();
        self.roots.push(Root {
            node: id,
            kind: kind.clone(),
            cut,
            inlined: Vec::new(),
            reads: Vec::new(),
            needs: Vec::new(),
            size: CodeSize::default(),
            executed: 0,
            open_uses: 0,
        });
        let whole = |value: Value, symbol: Symbol, passes: u64, copies: u64| {
            let position = symbol.below(graph.ty(value).elements());
            let coordinates = delinearize(&position, graph.shape(value)).into();
            let count = graph.ty(value).elements() as f64 * passes as f64;
            Use { root, value, coordinates, position, count, copies, runs: 1, is_in_every_iteration: false }
        };
        if matches!(kind, RootKind::Pointwise | RootKind::Reduction) {
            let step = matches!(kind, RootKind::Reduction).then_some(Symbol::Step);
            return self.inline(id, &whole(node.results[0], Symbol::Position, 1, 1), step);
        }
        for (number, &operand) in node.operands.iter().enumerate() {
            let fused = |passes: u64| whole(operand, Symbol::Operand(number), passes, model::OPERAND_COPIES);
            match kind.operand_use(node, number) {
                _ if matches!(kind, RootKind::Placing) && placed_operands(node).contains(&number) => {
                    self.roots[root].size.nodes += 1;
                    self.ask(whole(operand, Symbol::Position, 1, 1));
                }
                OperandUse::Once => self.ask(fused(1)),
                OperandUse::Repeatedly(reads) => self.ask(fused(model::passes_if_reread(reads))),
                OperandUse::InMainLoop(reads) => self.ask(fused(model::passes_in_main_loop(reads))),
                OperandUse::EveryIteration => self.ask(Use { is_in_every_iteration: true, ..fused(1) }),
                usage @ (OperandUse::Stored | OperandUse::Updated) => {
                    self.require(operand, Cut::NeededInMemory);
                    self.roots[root].needs.push(unshaped(graph, operand));
                    if usage == OperandUse::Updated {
                        self.updater.insert(unshaped(graph, operand), id);
                    }
                }
            }
        }
    }

    fn ask(&mut self, wish: Use) {
        if !is_free(self.graph, wish.value) {
            self.roots[wish.root].open_uses += 1;
            self.uses[self.graph.producer(wish.value)].push(wish);
        }
    }

    /// The symbol for an element of an array of indices, or for the steps towards a value.
    fn unknown(&mut self, value: Value, at: Vec<Index>) -> Symbol {
        let next = self.unknowns.len();
        Symbol::Unknown(*self.unknowns.entry((value, at)).or_insert(next))
    }

    /// Makes a node part of the root that wishes for it. `shared_step` names the steps of a shared reduction.
    fn inline(&mut self, id: NodeId, wish: &Use, shared_step: Option<Symbol>) {
        let graph = self.graph;
        let node = graph.node(id);
        let loop_shape = combined_shape(graph, node);
        let steps: u64 = loop_shape.iter().product();
        let copies = if shared_step.is_some() { 1 } else { wish.copies * step_copies(steps) };
        let runs = if shared_step.is_some() { 1 } else { wish.runs.saturating_mul(steps) };
        let own = instructions::of_node(graph, node);
        let root = &mut self.roots[wish.root];
        root.size.nodes += if node.op == Op::Reshape { 0 } else { copies };
        root.size.instructions += own * copies;
        root.executed = root.executed.saturating_add(own.saturating_mul(runs)).min(1 << 40);
        if id != root.node && root.inlined.last() != Some(&id) {
            root.inlined.push(id);
        }
        if node.op.is_elementwise() {
            for &value in &node.operands {
                self.ask(Use { value, ..wish.clone() });
            }
            return;
        }

        let count = wish.count * steps as f64 / self.sharing_neighbours(node) as f64;
        let step = match shared_step {
            _ if steps <= 1 => Index::zero(),
            Some(symbol) => symbol.below(steps),
            None => self.unknown(node.results[0], Vec::new()).below(steps),
        };
        let wish_for = |value: Value, coordinates: Vec<Index>, count: f64| {
            let position = linearize(&coordinates, graph.shape(value));
            Use { value, position, coordinates: coordinates.into(), count, copies, runs, ..*wish }
        };
        let mut start = |indices: Value, at: Vec<Index>, max: u64| {
            if max == 0 {
                return Index::zero();
            }
            self.ask(wish_for(indices, at.clone(), count / model::NEIGHBOURS as f64));
            self.unknown(indices, at).below(max + 1)
        };
        for mut source in sources(graph, node, &wish.coordinates, &delinearize(&step, &loop_shape), &mut start) {
            // Only coordinates in range are read, and a remainder says so without changing them.
            for &dim in &source.checked {
                source.coordinates[dim] = &source.coordinates[dim] % graph.shape(source.value)[dim].max(1);
            }
            self.ask(wish_for(source.value, source.coordinates, count));
        }
        if matches!(node.op, Op::Reduce { .. } | Op::ReduceWindow { .. }) {
            for &initial in &node.operands[node.results.len()..] {
                self.ask(wish_for(initial, Vec::new(), wish.count));
            }
        }
    }

    /// The neighbours that one thread computes share what is broadcast along them.
    fn sharing_neighbours(&self, node: &Node) -> u64 {
        match (&node.op, self.graph.shape(node.results[0])) {
            (Op::Broadcast { dims }, shape @ [.., last]) if !self.is_in_kernel => {
                let source = dims.iter().position(|&dim| dim == shape.len() - 1);
                let varies = source.is_some_and(|dim| self.graph.shape(node.operands[0])[dim] > 1);
                if varies { 1 } else { model::NEIGHBOURS.min(*last) }
            }
            _ => 1,
        }
    }
}
