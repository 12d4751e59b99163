//! Rebuilds a graph with some of its operations replaced.

use std::sync::Arc;

use ir::{Builder, Graph, Op, TensorType, Value, Values};

use crate::Result;

/// Gives what stands for an operation on these operands with these result types, or `None` to keep it.
pub(crate) type Rule<'a> = dyn FnMut(&mut Builder, &Op, &[Value], &[TensorType]) -> Result<Option<Values>> + 'a;

/// Applies `rule` to every node, after those in its regions.
pub(crate) fn rewrite(graph: &Graph, rule: &mut Rule) -> Result<Graph> {
    let mut b = Builder::new();
    let mut copies = Vec::new();
    for (_, node) in graph.nodes() {
        let types = graph.types(&node.results);
        if let Op::Parameter(_) = node.op {
            copies.push(b.parameter(types[0].clone()));
            continue;
        }
        let operands: Values = node.operands.iter().map(|operand| copies[operand.as_u32() as usize]).collect();
        let mut op = node.op.clone();
        for region in op.regions_mut() {
            *region = Arc::new(rewrite(region, rule)?);
        }
        b.location = node.location.clone();
        match rule(&mut b, &op, &operands, &types)? {
            Some(results) => copies.extend(results),
            None => copies.extend(b.try_node(op, &operands, Some(&types))?),
        }
    }
    Ok(b.finish(&graph.results.iter().map(|result| copies[result.as_u32() as usize]).collect::<Values>())?)
}
