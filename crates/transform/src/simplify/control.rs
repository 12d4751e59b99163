//! Loops and branches: what is passed in is narrowed to what must be.

use ir::{Graph, Op, Region, TensorType, Value, Values};
use rustc_hash::FxHashMap;

use super::Simplifier;
use super::fold::SMALL;

/// The operands of a loop or a branch, as its regions are to see them.
#[derive(Default)]
struct Inputs {
    operands: Vec<Value>,
    /// The number among `operands` of each value that is passed unchanged.
    numbers: FxHashMap<Value, usize>,
}

/// How a region comes by a value from outside.
enum Source {
    Parameter(usize),
    /// It is cheaper to make again than to read.
    Copy(Op, TensorType),
    Broadcast(usize, Op, TensorType),
}

impl Inputs {
    fn carry(&mut self, initial: Value) -> Source {
        self.operands.push(initial);
        Source::Parameter(self.operands.len() - 1)
    }

    fn number(&mut self, value: Value) -> usize {
        *self.numbers.entry(value).or_insert_with(|| {
            self.operands.push(value);
            self.operands.len() - 1
        })
    }

    fn constant(&mut self, graph: &Graph, value: Value) -> Source {
        let node = graph.def(value);
        let ty = graph.ty(value).clone();
        match &node.op {
            Op::Constant(literal) if literal.is_splat() || ty.elements() <= SMALL => Source::Copy(node.op.clone(), ty),
            Op::Iota { .. } => Source::Copy(node.op.clone(), ty),
            Op::Broadcast { .. } => Source::Broadcast(self.number(node.operands[0]), node.op.clone(), ty),
            _ => Source::Parameter(self.number(value)),
        }
    }
}

impl Simplifier {
    /// Simplifies a region that takes `inputs`. Its old parameters come from the first of `sources`, and the values
    /// `hoisted` from the rest. Only the results with the numbers `kept` remain.
    fn region(
        &mut self,
        region: &Region,
        inputs: &Inputs,
        sources: &[&Source],
        hoisted: &[Value],
        kept: &[usize],
    ) -> Region {
        let mut inner = Simplifier::default();
        inner.b.location = self.b.location.clone();
        let parameters: Values =
            inputs.operands.iter().map(|&each| inner.b.parameter(self.b.ty(each).clone())).collect();
        let value = |source: &&Source| match source {
            Source::Parameter(number) => parameters[*number],
            Source::Copy(op, ty) => inner.b.emit(op.clone(), &[], ty.clone()),
            Source::Broadcast(number, op, ty) => inner.b.emit(op.clone(), &[parameters[*number]], ty.clone()),
        };
        let values: Values = sources.iter().map(value).collect();
        let (arguments, stand_ins) = values.split_at(region.parameters().len());
        let known: FxHashMap<_, _> = hoisted.iter().zip(stand_ins).collect();
        let results = inner.inline_with(region, arguments, |value| known.get(&value).map(|&&stand_in| stand_in));
        let results: Values = kept.iter().map(|&number| results[number]).collect();
        self.nested(inner.finish(&results), region)
    }

    /// Whether a loop's operand has the same value in every iteration.
    fn stays(&self, body: &Graph, operands: &[Value], number: usize) -> bool {
        let Some(&next) = body.results.get(number) else { return true };
        self.is_empty(operands[number])
            || match &body.def(next).op {
                &Op::Parameter(other) => {
                    other == number || other >= body.results.len() && operands[other] == operands[number]
                }
                Op::Constant(literal) => self.b.literal(operands[number]) == Some(literal),
                _ => false,
            }
    }

    pub(super) fn repeat(&mut self, condition: &Region, body: &Region, operands: &[Value]) -> Values {
        let location = self.b.location.clone();
        let stays: Vec<bool> = (0..operands.len()).map(|number| self.stays(body, operands, number)).collect();
        let carried: Vec<usize> = (0..operands.len()).filter(|&number| !stays[number]).collect();
        let mut inputs = Inputs::default();
        let carries: Vec<Source> = carried.iter().map(|&number| inputs.carry(operands[number])).collect();
        let mut carries = carries.into_iter();
        let source = |(&operand, &stays): (&Value, &bool)| match stays {
            true => Some(inputs.constant(&self.b, operand)),
            false => carries.next(),
        };
        let sources: Vec<Source> = operands.iter().zip(&stays).filter_map(source).collect();
        let (hoisted, outside) = self.hoist(body, operands, &stays);
        let stand_ins: Vec<Source> = outside.iter().map(|&value| inputs.constant(&self.b, value)).collect();
        self.b.location = location;

        let all: Vec<&Source> = sources.iter().chain(&stand_ins).collect();
        let condition = self.region(condition, &inputs, &all[..operands.len()], &[], &[0]);
        let mut results = Values::from(&operands[..body.results.len()]);
        if condition.literal(condition.results[0]).is_some_and(|verdict| verdict.bits(0) == 0)
            && !has_effects(&condition)
        {
            return results;
        }
        let body = self.region(body, &inputs, &all, &hoisted, &carried);
        let types: Vec<_> = carried.iter().map(|&number| self.b.ty(operands[number]).clone()).collect();
        for (&number, last) in
            carried.iter().zip(self.b.emit_many(Op::While { condition, body }, &inputs.operands, &types))
        {
            results[number] = last;
        }
        results
    }

    pub(super) fn branch(&mut self, branches: &[Region], operands: &[Value], types: &[TensorType]) -> Values {
        let index = operands[0];
        let arguments = &operands[1..];
        if let Some(index) = self.splat(index).map(|index| index.as_i128()).or((branches.len() == 1).then_some(0)) {
            let taken = usize::try_from(index).unwrap_or(usize::MAX).min(branches.len() - 1);
            return self.inline(&branches[taken], arguments).into();
        }
        // What every branch passes through needs no branch.
        let passed = |branch: &Region, number: usize| match branch.def(branch.results[number]).op {
            Op::Parameter(parameter) => Some(arguments[parameter]),
            _ => None,
        };
        let common = |number| {
            passed(&branches[0], number).filter(|&x| branches.iter().all(|each| passed(each, number) == Some(x)))
        };
        let common: Vec<Option<Value>> = (0..types.len()).map(common).collect();
        let kept: Vec<usize> = (0..types.len()).filter(|&number| common[number].is_none()).collect();

        let mut inputs = Inputs::default();
        let sources: Vec<Source> = arguments.iter().map(|&argument| inputs.constant(&self.b, argument)).collect();
        let sources: Vec<&Source> = sources.iter().collect();
        let branches = branches.iter().map(|branch| self.region(branch, &inputs, &sources, &[], &kept)).collect();
        let types: Vec<_> = kept.iter().map(|&number| types[number].clone()).collect();
        let operands = [&[index], &inputs.operands[..]].concat();
        let mut chosen = self.b.emit_many(Op::Case { branches }, &operands, &types).into_iter();
        common.into_iter().filter_map(|passed| passed.or_else(|| chosen.next())).collect()
    }
}

fn has_effects(graph: &Graph) -> bool {
    graph.nodes().any(|(_, node)| node.op.has_effects())
}
