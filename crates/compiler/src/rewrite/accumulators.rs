//! Has inner loops and branches add straight to a carry of the loop around them.
//!
//! In a gradient each of those starts an array of zeros, adds a few slices to it, and has all of it added to the carry.

use std::sync::Arc;

use ir::{BinaryOp, Builder, Graph, Node, Op, Region, Value, Values};
use rustc_hash::FxHashMap;

use super::in_place::{in_place, is_zero};
use super::parameters_like;
use crate::analysis::use_counts;
use crate::cost::fusion::SMALL_ARRAY;
use crate::error::Error;

/// A loop's body in that form, if it has any such sums.
pub(super) fn with_shared_accumulators(body: &Graph, carries: usize) -> Result<Option<Graph>, Error> {
    let uses = use_counts(body);
    // For each result of a loop or a branch that is only added to a carry, that carry's number.
    let mut accumulators = FxHashMap::default();
    for (_, node) in body.nodes().filter(|(_, node)| node.op == Op::Binary(BinaryOp::Add)) {
        for [sum, term] in [[0, 1], [1, 0]].map(|sides| sides.map(|side| node.operands[side])) {
            let Op::Parameter(carry) = body.def(sum).op else { continue };
            let is_private = [sum, term].iter().all(|&value| uses[value] == 1) && uses[node.results[0]] > 0;
            if carry < carries && is_private && body.ty(sum).elements() > SMALL_ARRAY && can_take_sum(body, term) {
                accumulators.insert(term, carry);
            }
        }
    }
    if accumulators.is_empty() {
        return Ok(None);
    }
    let mut b = Builder::new();
    let parameters = parameters_like(&mut b, body);
    let mut failure = None;
    let results = b.inline_with(body, &parameters, |b, node, operands| {
        if let Some(side) = node.operands.iter().position(|operand| accumulators.contains_key(operand))
            && node.op == Op::Binary(BinaryOp::Add)
        {
            return Values::from_elem(operands[side], 1);
        }
        let sum = |(number, result)| Some((number, parameters[*accumulators.get(result)?]));
        let sums = Vec::from_iter(node.results.iter().enumerate().filter_map(sum));
        let mut node = node.clone();
        let mut operands = Values::from(operands);
        if let (Op::Case { branches }, [_, ..]) = (&mut node.op, &sums[..]) {
            operands.insert_many(1, sums.iter().map(|sum| sum.1));
            for branch in branches {
                match adding(branch, &Vec::from_iter(sums.iter().map(|sum| sum.0))) {
                    Ok(changed) => *branch = changed,
                    Err(error) => failure = Some(error),
                }
            }
        } else {
            for (number, sum) in sums {
                operands[number] = sum;
            }
        }
        b.copy_node(body, &node, &operands)
    });
    failure.map_or(Ok(()), Err)?;
    Ok(Some(b.finish(&results)?))
}

/// Whether a value is a branch's result, or a loop's carry that starts as zeros and is only added to.
fn can_take_sum(graph: &Graph, value: Value) -> bool {
    let node = graph.def(value);
    let Op::While { condition, body } = &node.op else { return matches!(node.op, Op::Case { .. }) };
    let Some(carry) = node.results.iter().position(|&result| result == value) else { return false };
    let uses = use_counts(body);
    let mut sum = body.parameters()[carry];
    let is_addition = |node: &Node| node.op == Op::Binary(BinaryOp::Add);
    for (_, addition) in body.nodes().filter(|(_, node)| is_addition(node) && uses[node.results[0]] > 0) {
        if uses[sum] == 1 && addition.operands.contains(&sum) {
            sum = addition.results[0];
        }
    }
    is_zero(graph, node.operands[carry])
        && (sum, uses[sum]) == (body.results[carry], 1)
        && use_counts(condition)[condition.parameters()[carry]] == 0
}

/// A branch with a new first parameter for each of these results, which is added to it.
fn adding(branch: &Graph, numbers: &[usize]) -> Result<Region, Error> {
    let mut b = Builder::new();
    let sums = Vec::from_iter(numbers.iter().map(|&number| b.parameter(branch.ty(branch.results[number]).clone())));
    let parameters = parameters_like(&mut b, branch);
    let mut results = b.inline(branch, &parameters);
    for (&number, sum) in numbers.iter().zip(sums) {
        results[number] = b.add(sum, results[number]);
    }
    let graph = b.finish(&results)?;
    Ok(Arc::new(in_place(&graph, numbers.len())?.unwrap_or(graph)))
}
