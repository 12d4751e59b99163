//! Drops what no result and no effect depends on: nodes, and the carries, arguments and results of loops and branches.

use std::sync::Arc;

use cranelift_entity::{EntitySet, SecondaryMap};
use ir::{Graph, Node, Op, Region, Value, Values};

pub(crate) fn sweep(graph: &Graph) -> Graph {
    Live::find(graph, graph.results.clone()).build(|_| true)
}

/// The part of a graph that some of its values need.
struct Live<'a> {
    graph: &'a Graph,
    results: Vec<Value>,
    values: EntitySet<Value>,
    /// Last first, and narrowed to what is live of them.
    nodes: Vec<Node>,
}

impl<'a> Live<'a> {
    fn find(graph: &'a Graph, results: Vec<Value>) -> Self {
        let mut live = Live { graph, values: EntitySet::new(), results, nodes: Vec::new() };
        for &result in &live.results {
            live.values.insert(result);
        }
        for (_, node) in graph.nodes().rev().filter(|(_, node)| !matches!(node.op, Op::Parameter(_))) {
            let read: Vec<bool> = node.results.iter().map(|&result| live.values.contains(result)).collect();
            if read.contains(&true) || node.op.has_effects() {
                let node = narrowed(node, read);
                for &operand in &node.operands {
                    live.values.insert(operand);
                }
                live.nodes.push(node);
            }
        }
        live
    }

    fn reads(&self, parameter: usize) -> bool {
        self.values.contains(self.graph.parameters()[parameter])
    }

    /// The live part as a graph, with the parameters whose numbers are `kept`.
    fn build(self, kept: impl Fn(usize) -> bool) -> Graph {
        let mut graph = Graph::default();
        let mut copies = SecondaryMap::with_default(Value::from_u32(0));
        for (_, &parameter) in self.graph.parameters().iter().enumerate().filter(|(number, _)| kept(*number)) {
            copies[parameter] = graph.add_parameter(self.graph.ty(parameter).clone());
        }
        for Node { op, operands, results, location } in self.nodes.into_iter().rev() {
            let operands: Values = operands.iter().map(|&operand| copies[operand]).collect();
            let id = graph.push(op, &operands, results.iter().map(|&result| self.graph.ty(result).clone()), location);
            for (&old, &new) in results.iter().zip(&graph.node(id).results) {
                copies[old] = new;
            }
        }
        graph.results = self.results.iter().map(|&result| copies[result]).collect();
        graph
    }
}

fn chosen<Chosen: FromIterator<Value>>(values: &[Value], flags: &[bool]) -> Chosen {
    values.iter().zip(flags).filter(|(_, flag)| **flag).map(|(&value, _)| value).collect()
}

/// A node without the results that are not `read`, where it can do without them, and without their operands.
fn narrowed(node: &Node, mut read: Vec<bool>) -> Node {
    let (op, taken) = match &node.op {
        Op::While { condition, body } => {
            let condition = Live::find(condition, condition.results.clone());
            for (number, is_read) in read.iter_mut().enumerate() {
                *is_read |= condition.reads(number);
            }
            close_over_iterations(body, &mut read);
            let body = Live::find(body, chosen(&body.results, &read));
            let passed =
                |number| read.get(number).copied().unwrap_or_else(|| condition.reads(number) || body.reads(number));
            let taken: Vec<bool> = (0..node.operands.len()).map(passed).collect();
            let [condition, body] = [condition, body].map(|live| Arc::new(live.build(|number| taken[number])));
            (Op::While { condition, body }, taken)
        }
        Op::Case { branches } => {
            let branches: Vec<_> = branches.iter().map(|each| Live::find(each, chosen(&each.results, &read))).collect();
            let passed = |number| number == 0 || branches.iter().any(|branch| branch.reads(number - 1));
            let taken: Vec<bool> = (0..node.operands.len()).map(passed).collect();
            let branches = branches.into_iter().map(|live| Arc::new(live.build(|number| taken[number + 1]))).collect();
            (Op::Case { branches }, taken)
        }
        &Op::Sort { dim, stable, ref less } => {
            let less = Live::find(less, less.results.clone());
            for (number, is_read) in read.iter_mut().enumerate() {
                *is_read |= less.reads(2 * number) || less.reads(2 * number + 1);
            }
            (Op::Sort { dim, stable, less: Arc::new(less.build(|number| read[number / 2])) }, read.clone())
        }
        Op::Barrier => (Op::Barrier, read.clone()),
        _ => return node.clone(),
    };
    Node {
        op,
        operands: chosen(&node.operands, &taken),
        results: chosen(&node.results, &read),
        location: node.location.clone(),
    }
}

/// Marks the carries that the live ones and the effects depend on, through any number of iterations.
fn close_over_iterations(body: &Region, live: &mut [bool]) {
    let mut pending: Vec<Value> = chosen(&body.results, live);
    pending.extend(body.nodes().filter(|(_, node)| node.op.has_effects()).flat_map(|(_, node)| &node.operands));
    let mut visited = EntitySet::new();
    while let Some(value) = pending.pop() {
        if visited.insert(body.producer(value)) {
            match body.def(value).op {
                Op::Parameter(number) if number < live.len() => {
                    live[number] = true;
                    pending.push(body.results[number]);
                }
                _ => pending.extend(&body.def(value).operands),
            }
        }
    }
}
