//! Copies a graph with some nodes replaced, again and again until none is.

use std::cell::OnceCell;
use std::ops::{Deref, DerefMut};

use cranelift_entity::SecondaryMap;
use cranelift_entity::packed_option::PackedOption;
use ir::{Builder, Graph, Node, NodeId, Op, Value, Values};
use rustc_hash::FxHashMap;

use crate::analysis::{ReductionDomain, Users, is_movement, is_pointwise, live_nodes};
use crate::context::CompileContext;
use crate::error::Error;

/// Gives what stands for a node of the old graph, on its new operands. What it adds is rewritten in the next round.
type Rule = fn(&mut Rewriter, &Node, &[Value]) -> Option<Values>;

/// Far more rounds than an operation that halves its problem in each can take.
const MAX_ROUNDS: usize = 200;
const MAX_STEPS_AHEAD: u32 = 32;

/// A graph being rewritten. It dereferences to the builder of the new one.
pub struct Rewriter<'a> {
    /// The graph that the node being rewritten belongs to.
    pub old: &'a Graph,
    pub context: CompileContext<'a>,
    builder: Builder,
    copies: SecondaryMap<Value, PackedOption<Value>>,
    reductions: Vec<(ReductionDomain, u64)>,
    users: OnceCell<Users>,
    /// What [`Rewriter::stored`] has given.
    stored: FxHashMap<Value, Value>,
}

impl Deref for Rewriter<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Rewriter<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl Rewriter<'_> {
    /// What stands in the new graph for a value that the node being rewritten depends on.
    pub fn copy_of(&self, old: Value) -> Value {
        self.copies[old].expect("operands come before their users")
    }

    /// Whether a value comes before a node, or a few pointwise steps from what does.
    pub fn is_near(&self, old: Value, node: NodeId) -> bool {
        fn search(graph: &Graph, value: Value, node: NodeId, budget: &mut u32) -> bool {
            let own = graph.def(value);
            if graph.producer(value) < node || matches!(own.op, Op::Parameter(_)) {
                return true;
            }
            *budget = budget.saturating_sub(1);
            let is_step =
                own.op.is_elementwise() || is_movement(&own.op) || own.operands.is_empty() && is_pointwise(&own.op);
            *budget > 0 && is_step && own.operands.iter().all(|&operand| search(graph, operand, node, budget))
        }
        search(self.old, old, node, &mut { MAX_STEPS_AHEAD })
    }

    /// [`Rewriter::copy_of`] for a value that [is near](Rewriter::is_near) the node being rewritten.
    pub fn copy_ahead(&mut self, old: Value) -> Value {
        self.copies[old].expand().unwrap_or_else(|| {
            let node = self.old.def(old);
            let operands: Values = node.operands.iter().map(|&operand| self.copy_ahead(operand)).collect();
            self.builder.copy_node(self.old, node, &operands)[0]
        })
    }

    /// The nodes of the old graph that read one of its values.
    pub fn readers(&self, old: Value) -> &[NodeId] {
        self.users.get_or_init(|| Users::of_graph(self.old)).of(old)
    }

    pub fn has_one_reader(&self, old: Value) -> bool {
        self.readers(old).len() == 1 && !self.old.results.contains(&old)
    }

    /// A value of the new graph, as one that its readers find in memory.
    pub fn stored(&mut self, value: Value) -> Value {
        *self.stored.entry(value).or_insert_with(|| self.builder.infer(Op::Barrier, &[value]))
    }

    /// Whether the graph has a reduction of these rows, of this length.
    pub fn reduces(&self, domain: ReductionDomain, length: u64) -> bool {
        self.reductions.binary_search(&(domain, length)).is_ok()
    }
}

pub fn until_settled(graph: &Graph, context: CompileContext, rule: Rule) -> Result<Graph, Error> {
    let mut current: Option<Graph> = None;
    for _ in 0..MAX_ROUNDS {
        let (next, changed) = round(current.as_ref().unwrap_or(graph), context, rule)?;
        if !changed {
            return Ok(next);
        }
        current = Some(next);
    }
    unreachable!("a rule rewrites its operation without end")
}

fn round(old: &Graph, context: CompileContext, rule: Rule) -> Result<(Graph, bool), Error> {
    let reductions = old.nodes().filter(|(_, node)| matches!(node.op, Op::Reduce { .. }));
    let mut reductions: Vec<_> = reductions.map(|(_, node)| ReductionDomain::of(old, node)).collect();
    reductions.sort_unstable();
    let mut x = Rewriter {
        old,
        context,
        builder: Builder::new(),
        copies: SecondaryMap::new(),
        reductions,
        users: OnceCell::new(),
        stored: FxHashMap::default(),
    };
    for &parameter in old.parameters() {
        x.copies[parameter] = x.parameter(old.ty(parameter).clone()).into();
    }
    let live = live_nodes(old);
    let mut changed = false;
    for (_, node) in old.nodes().filter(|(id, node)| live[*id] && !matches!(node.op, Op::Parameter(_))) {
        let operands: Values = node.operands.iter().map(|&operand| x.copy_of(operand)).collect();
        x.location = node.location.clone();
        let replacement = rule(&mut x, node, &operands);
        changed |= replacement.is_some();
        let results = replacement.unwrap_or_else(|| x.copy_node(old, node, &operands));
        for (&old, new) in node.results.iter().zip(results) {
            x.copies[old] = new.into();
        }
    }
    let results: Vec<Value> = old.results.iter().map(|&result| x.copy_of(result)).collect();
    Ok((x.builder.finish(&results)?, changed))
}
