//! Finds attention and its gradients in plain operations, and replaces them with passes that store no scores.
//!
//! No one spelling is matched. From an exponential, [`scores`] collects all that is computed element by element from
//! products of queries by keys. If the rest of the graph reads that only through sums and products, its *sinks*, then
//! each of those can compute its scores again, tile by tile. [`passes`] groups the sinks, and [`write`] adds the kernels.

mod copier;
mod formula;
mod mask;
mod passes;
mod ranges;
mod scores;
mod softmax;
mod write;

use copier::Copier;
use ir::{Graph, NodeId, Op, UnaryOp, Value};
use mask::Mask;
use passes::Planner;
use rustc_hash::{FxHashMap, FxHashSet};
use scores::{Miss, Scores, Sink};

use super::axes::{Axes, Space, View};
use crate::analysis::{Users, is_ordered};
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
