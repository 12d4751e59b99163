//! Finds attention and its gradients in plain operations, and replaces them with passes that store no scores.
//!
//! No one spelling is matched. From an exponential, [`scores`] collects all that is computed element by element from
//! products of queries by keys. If the rest of the graph reads that only through sums and products, its *sinks*, then
//! each of those can compute its scores again, tile by tile. [`passes`] groups the sinks, and [`write`] adds the kernels.

mod formula;
mod mask;
mod passes;
mod ranges;
mod scores;
mod softmax;
mod write;

use cranelift_entity::SecondaryMap;
use cranelift_entity::packed_option::PackedOption;
use ir::{Builder, Graph, NodeId, Op, UnaryOp, Value, Values};
use mask::Mask;
use passes::{Pass, Planner};
use rustc_hash::{FxHashMap, FxHashSet};
use scores::{Miss, Scores, Sink, SinkKind};
use write::{SoftmaxResults, Writer};

use super::axes::{Axes, Space, View};
use crate::analysis::{Users, is_ordered, live_nodes};
use crate::context::CompileContext;
use crate::error::Error;

/// How often an axis is cut in two to follow a reshape.
const MAX_REFINEMENTS: usize = 3;
/// The most nodes that are computed earlier than the graph has them, so that two sinks can share a pass.
const MAX_HOISTED: usize = 2000;
/// The bytes of stored scores from which a near miss is logged, and from which it is a warning.
const LOGGED_BYTES: u64 = 1 << 20;
const WARNING_BYTES: u64 = 1 << 30;

/// The graph with its attention replaced, if it has any.
pub fn rewrite(graph: &Graph, context: CompileContext) -> Result<Option<Graph>, Error> {
    if !graph.nodes().any(|(_, node)| matches!(node.op, Op::Dot(_))) {
        return Ok(None);
    }
    let users = Users::of_graph(graph);
    let spaces = find_spaces(graph, &users);
    let mut found = Vec::new();
    for (exp, space) in &spaces {
        if let Ok(mut scores) = Scores::around(space, &users, *exp) {
            let mask = Mask::of(&scores);
            // With the mask's axes outermost, a key's live queries are neighbours.
            let varying = mask.as_ref().map_or(Axes::new(), |mask| mask.formula(&scores).1);
            scores.queries.sort_by_key(|axis| !varying.contains(axis));
            found.push((scores, mask));
        }
    }
    let owners: FxHashMap<NodeId, Value> =
        found.iter().flat_map(|(scores, _)| scores.sinks.iter().map(|sink| (sink.node, scores.exp.value))).collect();
    let readiness: Vec<_> = found
        .iter()
        .map(|(scores, _)| {
            |needed: &[&View], sink: &Sink| can_precede(graph, needed, sink.node, scores.exp.value, &owners)
        })
        .collect();

    let mut sites = Vec::new();
    for ((scores, mask), is_ready) in found.iter().zip(&readiness) {
        let (operands, precision) = scores.operand_type();
        match (Planner { scores, mask: mask.as_ref(), context, operands, precision, is_ready }).passes() {
            Ok(passes) => sites.push((scores, passes)),
            Err(reason) => log_near_miss(graph, scores.exp.value, &reason),
        }
    }
    if sites.is_empty() {
        return Ok(None);
    }
    Copier::new(graph, &sites).copy_all().map(Some)
}

/// The exponentials that are of attention's scores, each with the space that its scores can be followed in. No two
/// have a score in common.
fn find_spaces<'a>(graph: &'a Graph, users: &Users) -> Vec<(Value, Space<'a>)> {
    let mut spaces = Vec::new();
    let mut taken = FxHashSet::default();
    for (_, node) in graph.nodes().filter(|(_, node)| node.op == Op::Unary(UnaryOp::Exp)) {
        let exp = node.results[0];
        if taken.contains(&exp) || graph.ty(exp).elements() == 0 || users.of(exp).is_empty() {
            continue;
        }
        let mut space = Space::new(graph, graph.shape(exp));
        for refinements in 0.. {
            let members = Scores::around(&space, users, exp).map(|scores| scores.members);
            match (members, space.refined().filter(|_| refinements < MAX_REFINEMENTS)) {
                (Ok(members), _) if members.keys().any(|member| taken.contains(member)) => {}
                (Ok(members), _) => {
                    taken.extend(members.into_keys());
                    spaces.push((exp, space));
                }
                (Err(_), Some(finer)) => {
                    space = finer;
                    continue;
                }
                (Err(Miss::Near(reason)), None) => log_near_miss(graph, exp, &reason),
                (Err(Miss::Unrelated), None) => {}
            }
            break;
        }
    }
    spaces
}

fn log_near_miss(graph: &Graph, exp: Value, reason: &str) {
    let scores = graph.ty(exp);
    let message =
        || format!("the attention at {} stores its scores, {scores}, because {reason}", graph.def(exp).location);
    match scores.bytes() {
        WARNING_BYTES.. => tracing::warn!("{}", message()),
        LOGGED_BYTES.. => tracing::info!("{}", message()),
        _ => {}
    }
}

/// Whether some arrays can be computed before a sink of the scores around `exp`.
fn can_precede(graph: &Graph, needed: &[&View], sink: NodeId, exp: Value, owners: &FxHashMap<NodeId, Value>) -> bool {
    let mut seen = FxHashSet::default();
    let mut open: Vec<NodeId> = needed.iter().map(|view| graph.producer(view.value)).collect();
    while let Some(id) = open.pop() {
        if id < sink || !seen.insert(id) {
            continue;
        }
        let is_foreign = owners.get(&id).is_some_and(|&owner| owner != exp);
        if id == sink || is_foreign || is_ordered(graph.node(id)) || seen.len() > MAX_HOISTED {
            return false;
        }
        open.extend(graph.node(id).operands.iter().map(|&operand| graph.producer(operand)));
    }
    true
}

/// Copies a graph in its own order, but for what a pass needs sooner.
struct Copier<'s, 'a> {
    old: &'a Graph,
    builder: Builder,
    copies: SecondaryMap<Value, PackedOption<Value>>,
    is_copied: SecondaryMap<NodeId, bool>,
    /// For each sink's node: its scores, its pass and its number.
    sinks: FxHashMap<NodeId, (&'s Scores<'a>, &'s Pass<'s, 'a>, usize)>,
    scores: FxHashSet<NodeId>,
    /// By the exponential.
    softmaxes: FxHashMap<Value, SoftmaxResults>,
    /// For the results of some sinks, by their exponential, an array of the new graph with the same elements, and its axes.
    unmoved: FxHashMap<(Value, View), (Value, Axes)>,
}

impl<'s, 'a> Copier<'s, 'a> {
    fn new(old: &'a Graph, sites: &'s [(&'s Scores<'a>, Vec<Pass<'s, 'a>>)]) -> Self {
        let mut sinks = FxHashMap::default();
        for &(scores, ref passes) in sites {
            for pass in passes {
                let served = pass.softmax.iter().flat_map(|softmax| &softmax.uses).map(|(number, _)| number);
                sinks.extend(
                    served.chain(&pass.sinks).map(|&number| (scores.sinks[number].node, (scores, pass, number))),
                );
            }
        }
        Self {
            old,
            builder: Builder::new(),
            copies: SecondaryMap::new(),
            is_copied: SecondaryMap::new(),
            sinks,
            scores: sites
                .iter()
                .flat_map(|(scores, _)| scores.members.keys())
                .map(|&member| old.producer(member))
                .collect(),
            softmaxes: FxHashMap::default(),
            unmoved: FxHashMap::default(),
        }
    }

    fn copy_all(mut self) -> Result<Graph, Error> {
        let old = self.old;
        for &parameter in old.parameters() {
            self.copies[parameter] = self.builder.parameter(old.ty(parameter).clone()).into();
            self.is_copied[old.producer(parameter)] = true;
        }
        let live = live_nodes(old);
        for (id, _) in old.nodes().filter(|(id, _)| live[*id]) {
            if !self.scores.contains(&id) {
                self.copy_node(id);
            }
        }
        let results: Vec<Value> = old.results.iter().map(|&result| self.copy_of(result)).collect();
        Ok(self.builder.finish(&results)?)
    }

    fn copy_of(&mut self, old: Value) -> Value {
        let location = self.builder.location.clone();
        self.copy_node(self.old.producer(old));
        self.builder.location = location;
        self.copies[old].expect("no value depends on itself")
    }

    fn copy_node(&mut self, id: NodeId) {
        if std::mem::replace(&mut self.is_copied[id], true) {
            return;
        }
        let node = self.old.node(id);
        self.builder.location = node.location.clone();
        if let Some(&(scores, pass, number)) = self.sinks.get(&id) {
            return self.replace(scores, pass, number);
        }
        let operands: Values = node.operands.iter().map(|&operand| self.copy_of(operand)).collect();
        for (&old, new) in node.results.iter().zip(self.builder.copy_node(self.old, node, &operands)) {
            self.copies[old] = new.into();
        }
    }

    fn replace(&mut self, scores: &'s Scores<'a>, pass: &Pass, number: usize) {
        // A kernel is named for its product.
        let served = pass.softmax.iter().flat_map(|softmax| &softmax.uses).map(|(number, _)| &scores.sinks[*number]);
        if let Some(product) = served.into_iter().find(|sink| matches!(sink.kind, SinkKind::Weighted(_))) {
            self.builder.location = self.old.node(product.node).location.clone();
        }
        let (operands, precision) = scores.operand_type();
        let mut writer = Writer { copier: self, scores, operands, precision };
        let replacements: Vec<(usize, Value)> = match &pass.softmax {
            None => pass.sinks.iter().copied().zip(writer.sums(pass)).collect(),
            Some(softmax) => {
                let known = writer.copier.softmaxes.get(&scores.exp.value).copied();
                let found = known.unwrap_or_else(|| writer.softmax(pass, softmax));
                writer.copier.softmaxes.insert(scores.exp.value, found);
                let (_, usage) = softmax.uses.iter().find(|(own, _)| *own == number).expect("the pass serves the sink");
                vec![(number, writer.use_softmax(pass, found, number, usage))]
            }
        };
        for (number, value) in replacements {
            self.is_copied[scores.sinks[number].node] = true;
            self.copies[scores.sinks[number].result.value] = value.into();
        }
    }
}
