//! A plain interpreter, written to be evidently right: it folds small constants, and tests compare passes and kernels
//! with it. It never runs a user's program.
//!
//! It gives `None` for what it leaves out: effects, collectives, FFTs, factorisations, bit generators,
//! `reduce_precision`, most complex functions, and whatever takes more than a fixed number of steps.

mod combining;
mod elementwise;
mod movement;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{Graph, Literal, Number, Op, Shape, TensorType, Value};

/// How many nodes one call may evaluate, so that an endless loop ends.
const STEP_LIMIT: u64 = 1 << 24;

/// The results of a verified graph.
pub fn interpret(graph: &Graph, arguments: &[Literal]) -> Option<Vec<Literal>> {
    Interpreter { steps_left: STEP_LIMIT }.graph(graph, arguments)
}

/// The results, of the given types, of one operation that keeps its rule.
pub fn evaluate(op: &Op, operands: &[&Literal], types: &[TensorType]) -> Option<Vec<Literal>> {
    Interpreter { steps_left: STEP_LIMIT }.node(op, operands, types)
}

struct Interpreter {
    steps_left: u64,
}

impl Interpreter {
    fn graph(&mut self, graph: &Graph, arguments: &[Literal]) -> Option<Vec<Literal>> {
        let mut values: FxHashMap<Value, Literal> = FxHashMap::default();
        for (_, node) in graph.nodes() {
            let results = match node.op {
                Op::Parameter(number) => vec![arguments.get(number)?.clone()],
                _ => {
                    let operands: Vec<_> = node.operands.iter().map(|operand| &values[operand]).collect();
                    let types = graph.types(&node.results);
                    self.node(&node.op, &operands, &types)?
                }
            };
            values.extend(node.results.iter().copied().zip(results));
        }
        Some(graph.results.iter().map(|result| values[result].clone()).collect())
    }

    fn node(&mut self, op: &Op, operands: &[&Literal], types: &[TensorType]) -> Option<Vec<Literal>> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        let owned = |literals: &[&Literal]| literals.iter().copied().cloned().collect::<Vec<_>>();
        let single = match op {
            Op::While { condition, body } => {
                let mut state = owned(operands);
                while self.graph(condition, &state)?[0].bits(0) != 0 {
                    self.steps_left = self.steps_left.checked_sub(1)?;
                    let carries = self.graph(body, &state)?;
                    state.splice(..types.len(), carries);
                }
                state.truncate(types.len());
                return Some(state);
            }
            Op::Case { branches } => {
                let branch = branches.get(operands[0].bits(0) as usize).or(branches.last())?;
                return self.graph(branch, &owned(&operands[1..]));
            }
            Op::Barrier | Op::Transfer(crate::Transfer::To(_)) => return Some(owned(operands)),
            _ if !op.takes_tokens() && types.iter().all(|ty| ty.elements() == 0) => {
                return Some(types.iter().map(|ty| Literal::splat(ty.clone(), 0)).collect());
            }

            Op::Reduce { dims, combine } => return self.reduce(dims, combine, operands, types),
            Op::ReduceWindow { window, combine } => return self.reduce_window(window, combine, operands, types),
            Op::Scatter { dims, combine, .. } => return self.scatter(dims, combine, operands),
            Op::Scan { dim, reverse, combine } => return self.scan(*dim, *reverse, combine, operands),
            Op::Sort { dim, less, .. } => return self.sort(*dim, less, operands),
            Op::TopK => return combining::top_k(operands[0], types),
            Op::SelectAndScatter { window, select, scatter } => {
                self.select_and_scatter(window, select, scatter, operands, &types[0])?
            }
            Op::Dot(dims) => combining::dot(dims, operands[0], operands[1], &types[0])?,
            Op::Convolution(dims) => combining::convolution(dims, operands[0], operands[1], &types[0])?,

            Op::Constant(literal) => literal.clone(),
            Op::Iota { dim } => generate(&types[0], |i| Some(types[0].dtype.encode(Number::from(i[*dim]))))?,
            _ if op.is_elementwise() => map(op, operands, &types[0])?,
            _ => movement::apply(op, operands, types.first()?)?,
        };
        Some(vec![single])
    }
}

fn map(op: &Op, operands: &[&Literal], ty: &TensorType) -> Option<Literal> {
    let dtype = operands.last()?.ty.dtype;
    let count = if operands.iter().all(|operand| operand.is_splat()) { 1 } else { ty.elements() };
    let element = |position| {
        let bits: SmallVec<[u128; 3]> = operands.iter().map(|operand| operand.bits(position)).collect();
        elementwise::apply(op, dtype, &bits, ty.dtype)
    };
    Some(Literal::from_bits(ty.clone(), (0..count).map(element).collect::<Option<Vec<_>>>()?))
}

/// Every position of an array, in row-major order.
fn positions(shape: &[u64]) -> impl Iterator<Item = Shape> + use<> {
    let strides = crate::strides(shape);
    let shape = Shape::from(shape);
    (0..shape.iter().product()).map(move |flat: u64| strides.iter().zip(&shape).map(|(s, n)| flat / s % n).collect())
}

fn flatten(shape: &[u64], position: &[u64]) -> u64 {
    shape.iter().zip(position).fold(0, |flat, (extent, coordinate)| flat * extent + coordinate)
}

fn at(array: &Literal, position: &[u64]) -> u128 {
    array.bits(flatten(&array.ty.shape, position))
}

fn generate(ty: &TensorType, mut element: impl FnMut(&[u64]) -> Option<u128>) -> Option<Literal> {
    let elements: Option<Vec<_>> = positions(&ty.shape).map(|position| element(&position)).collect();
    Some(Literal::from_bits(ty.clone(), elements?))
}
