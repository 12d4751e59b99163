//! Copies a graph with some nodes replaced, again and again until none is.

use std::ops::{Deref, DerefMut};

use cranelift_entity::SecondaryMap;
use cranelift_entity::packed_option::PackedOption;
use ir::{Builder, Graph, Node, Op, Value, Values};

use crate::analysis::{ReductionDomain, live_nodes};
use crate::context::CompileContext;
use crate::error::Error;

/// Gives what stands for a node of the old graph, on its new operands. What it adds is rewritten in the next round.
type Rule = fn(&mut Rewriter, &Node, &[Value]) -> Option<Values>;

/// Far more rounds than an operation that halves its problem in each can take.
const MAX_ROUNDS: usize = 200;

/// A graph being rewritten. It dereferences to the builder of the new one.
pub struct Rewriter<'a> {
    /// The graph that the node being rewritten belongs to.
    pub old: &'a Graph,
    pub context: CompileContext<'a>,
    builder: Builder,
    copies: SecondaryMap<Value, PackedOption<Value>>,
    reductions: Vec<(ReductionDomain, u64)>,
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
    let mut x = Rewriter { old, context, builder: Builder::new(), copies: SecondaryMap::new(), reductions };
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
