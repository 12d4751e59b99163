//! Finds which arrays lie in host memory. A frontend says only where it moves one.
//!
//! An array is *resident* there if it is such a parameter or has been moved there, or is a reshape, an update, a carry or
//! a branch's result of one that is. A slice of it is only a *view*, which is read from there. Any other operation gives
//! an array on the device, and its kernel reads its operands wherever they are.
//!
//! In the result:
//! - no transfer to the device is left that would move nothing, so none stands in the way of fusion;
//! - an update of a resident array takes its part from the device, and is followed by a transfer to the host, which moves
//!   nothing if the update is made in place;
//! - a carry is in one memory before, in and after each iteration, and so is a result in each branch.

use std::sync::Arc;

use ir::{Builder, Graph, MemoryKind, Module, Node, Op, Region, Transfer, Value, Values};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Result;

const TO_HOST: Op = Op::Transfer(Transfer::To(MemoryKind::PinnedHost));
const TO_DEVICE: Op = Op::Transfer(Transfer::To(MemoryKind::Device));

/// `None` for a program that never touches host memory.
pub(crate) fn place(module: &Module) -> Result<Option<Graph>> {
    let is_resident =
        |number| module.parameters.get(number).is_some_and(|it: &ir::Placement| it.memory != MemoryKind::Device);
    let parameters = Vec::from_iter((0..module.main.parameters().len()).map(is_resident));
    if !parameters.contains(&true) && !has_transfers(&module.main) {
        return Ok(None);
    }
    Ok(Some(Placed::new(&module.main, &parameters, &mut Memo::default())?.graph))
}

fn has_transfers(graph: &Graph) -> bool {
    graph.any_op(&|op| matches!(op, Op::Transfer(_)))
}

/// A graph in that form, and which of its results are resident.
#[derive(Clone)]
struct Placed {
    graph: Graph,
    results: Vec<bool>,
}

/// By a region and its resident parameters. A body is placed twice, and nested ones would be so at each level.
type Memo = FxHashMap<(*const Graph, Vec<bool>), Placed>;

impl Placed {
    fn new(graph: &Graph, resident: &[bool], memo: &mut Memo) -> Result<Self> {
        let mut b = Builder::new();
        let parameters = b.copy_parameters(graph);
        let resident = parameters.iter().zip(resident).filter(|pair| *pair.1).map(|pair| *pair.0).collect();
        let mut placer = Placer { graph, memo, resident, views: FxHashSet::default() };
        let mut failure = None;
        let results = b.inline_with(graph, &parameters, |b, node, operands| {
            b.location = node.location.clone();
            placer.node(b, node, operands).unwrap_or_else(|error| {
                failure = Some(error);
                b.copy_node(graph, node, operands)
            })
        });
        failure.map_or(Ok(()), Err)?;
        Ok(Self { graph: b.finish(&results)?, results: placer.are_resident(&results) })
    }

    /// The graph, with its results moved to where they are wanted.
    fn delivering(mut self, wanted: &[bool]) -> Region {
        for (number, &is_resident) in wanted.iter().enumerate().filter(|(number, is)| self.results[*number] != **is) {
            let result = self.graph.results[number];
            let types = [self.graph.ty(result).clone()];
            let location = self.graph.def(result).location.clone();
            let moved = self.graph.push(if is_resident { TO_HOST } else { TO_DEVICE }, &[result], types, location);
            self.graph.results[number] = self.graph.node(moved).results[0];
        }
        Arc::new(self.graph)
    }
}

struct Placer<'a> {
    graph: &'a Graph,
    memo: &'a mut Memo,
    /// Values of the new graph.
    resident: FxHashSet<Value>,
    views: FxHashSet<Value>,
}

impl Placer<'_> {
    fn are_resident(&self, values: &[Value]) -> Vec<bool> {
        values.iter().map(|value| self.resident.contains(value)).collect()
    }

    fn is_in_host(&self, value: &Value) -> bool {
        self.resident.contains(value) || self.views.contains(value)
    }

    fn in_host(&mut self, b: &mut Builder, x: Value) -> Value {
        let moved = if self.resident.contains(&x) { x } else { b.infer(TO_HOST, &[x]) };
        self.resident.insert(moved);
        moved
    }

    fn on_device(&self, b: &mut Builder, x: Value) -> Value {
        if self.is_in_host(&x) { b.infer(TO_DEVICE, &[x]) } else { x }
    }

    fn node(&mut self, b: &mut Builder, node: &Node, x: &[Value]) -> Result<Values> {
        let in_host = x.iter().any(|operand| self.is_in_host(operand));
        let value = match &node.op {
            op if *op == TO_HOST => self.in_host(b, x[0]),
            op if *op == TO_DEVICE => self.on_device(b, x[0]),
            Op::While { condition, body } if in_host || has_transfers(body) || has_transfers(condition) => {
                return self.repeat(b, condition, body, x);
            }
            Op::Case { branches } if in_host || branches.iter().any(|branch| has_transfers(branch)) => {
                return self.branch(b, branches, x);
            }
            _ if !in_host => return Ok(b.copy_node(self.graph, node, x)),
            Op::Barrier => return Ok(self.barrier(b, x)),
            Op::DynamicUpdateSlice if self.is_in_host(&x[0]) || self.is_in_host(&x[1]) => self.update(b, node, x, 1),
            Op::Scatter { combine, .. }
                if x.len() == 3 && self.resident.contains(&x[0]) && combine.results[0] == combine.parameters()[1] =>
            {
                self.update(b, node, x, 2)
            }
            Op::Concatenate { .. } if x.iter().all(|part| self.is_in_host(part)) => {
                let parts: Values = x.iter().map(|&part| before_transfer(b, part).unwrap_or(part)).collect();
                let joined = b.copy_node(self.graph, node, &parts)[0];
                self.in_host(b, joined)
            }
            Op::Reshape if self.resident.contains(&x[0]) => {
                let reshaped = b.copy_node(self.graph, node, x)[0];
                self.resident.insert(reshaped);
                reshaped
            }
            Op::Reshape | Op::Transpose { .. } | Op::Slice { .. } | Op::DynamicSlice | Op::Gather { .. }
                if self.is_in_host(&x[0]) =>
            {
                let view = b.copy_node(self.graph, node, x)[0];
                self.views.insert(view);
                view
            }
            _ => return Ok(b.copy_node(self.graph, node, x)),
        };
        Ok(Values::from_elem(value, 1))
    }

    /// `part` is the number of the operand that is written.
    fn update(&mut self, b: &mut Builder, node: &Node, x: &[Value], part: usize) -> Value {
        let mut operands = Values::from(x);
        operands[0] = self.in_host(b, x[0]);
        operands[part] = before_transfer(b, x[part]).unwrap_or(x[part]);
        let updated = b.copy_node(self.graph, node, &operands)[0];
        self.in_host(b, updated)
    }

    /// A view goes round it, since it would have to be stored. What it is moved to is shared with nothing anyway.
    fn barrier(&mut self, b: &mut Builder, x: &[Value]) -> Values {
        let held: Values = x.iter().copied().filter(|operand| !self.views.contains(operand)).collect();
        let passed = b.infer_many(Op::Barrier, &held);
        self.mark(&passed, &self.are_resident(&held));
        let mut passed = passed.into_iter();
        x.iter()
            .filter_map(|operand| if self.views.contains(operand) { Some(*operand) } else { passed.next() })
            .collect()
    }

    fn mark(&mut self, values: &[Value], are_resident: &[bool]) {
        self.resident.extend(values.iter().zip(are_resident).filter(|pair| *pair.1).map(|pair| *pair.0));
    }

    fn region(&mut self, region: &Region, resident: &[bool]) -> Result<Placed> {
        let key = (Arc::as_ptr(region), resident.to_vec());
        if let Some(known) = self.memo.get(&key) {
            return Ok(known.clone());
        }
        let placed = Placed::new(region, resident, self.memo)?;
        self.memo.insert(key, placed.clone());
        Ok(placed)
    }

    /// A carry is where the first iteration leaves it.
    fn repeat(&mut self, b: &mut Builder, condition: &Region, body: &Region, x: &[Value]) -> Result<Values> {
        let mut resident = self.are_resident(x);
        let carries = self.region(body, &resident)?.results;
        resident[..carries.len()].copy_from_slice(&carries);
        let mut operands = Values::from(x);
        for (operand, &is_resident) in operands.iter_mut().zip(&carries) {
            *operand = if is_resident { self.in_host(b, *operand) } else { self.on_device(b, *operand) };
        }
        let condition = self.region(condition, &resident)?.delivering(&[false]);
        let body = self.region(body, &resident)?.delivering(&carries);
        let results = b.infer_many(Op::While { condition, body }, &operands);
        self.mark(&results, &carries);
        Ok(results)
    }

    /// A result is resident if it is so in any branch.
    fn branch(&mut self, b: &mut Builder, branches: &[Region], x: &[Value]) -> Result<Values> {
        let arguments = self.are_resident(&x[1..]);
        let placed = branches.iter().map(|branch| self.region(branch, &arguments)).collect::<Result<Vec<_>>>()?;
        let is_resident = |number: usize| placed.iter().any(|branch| branch.results[number]);
        let resident = Vec::from_iter((0..placed[0].results.len()).map(is_resident));
        let branches = placed.into_iter().map(|branch| branch.delivering(&resident)).collect();
        let results = b.infer_many(Op::Case { branches }, x);
        self.mark(&results, &resident);
        Ok(results)
    }
}

/// The same array on the device, if it has only been moved from there and rearranged.
fn before_transfer(b: &mut Builder, x: Value) -> Option<Value> {
    let node = b.def(x).clone();
    match node.op {
        op if op == TO_HOST => Some(node.operands[0]),
        Op::Reshape | Op::Transpose { .. } => {
            let source = before_transfer(b, node.operands[0])?;
            let ty = b.ty(x).clone();
            Some(b.emit(node.op, &[source], ty))
        }
        _ => None,
    }
}
