//! The integers of a counted loop that change by the same step in every iteration, and the slots that they address.

use ir::{BinaryOp, Direction, Graph, MemoryKind, Node, Op, Transfer, Value};

use super::counter::increment;
use super::{Counter, use_counts};

/// The most nodes that are looked at for one index.
const MAX_NODES: u32 = 64;

/// In iteration `i` it is `first + i * step`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Affine {
    pub first: i128,
    pub step: i128,
}

impl Affine {
    pub fn constant(first: i128) -> Self {
        Self { first, step: 0 }
    }

    /// This plus `factor` times the other.
    pub fn plus(self, factor: i128, other: Self) -> Option<Self> {
        let term = |own: i128, other: i128| own.checked_add(other.checked_mul(factor)?);
        Some(Self { first: term(self.first, other.first)?, step: term(self.step, other.step)? })
    }
}

/// A graph that runs `trips` times, with what is known of its parameters.
pub struct Induction<'a> {
    pub body: &'a Graph,
    pub trips: u64,
    parameters: Vec<Option<Affine>>,
}

impl<'a> Induction<'a> {
    pub fn once(body: &'a Graph) -> Self {
        Self { body, trips: 1, parameters: vec![None; body.parameters().len()] }
    }

    /// Of a loop that is counted, and runs at least once.
    pub fn of(graph: &Graph, node: &'a Node) -> Option<Self> {
        let Op::While { body, .. } = &node.op else { return None };
        let trips = Counter::find(graph, node).filter(|counter| counter.trips > 0)?.trips;
        let outside = Induction::once(graph);
        let initial = Vec::from_iter(node.operands.iter().map(|&operand| outside.affine(operand)));
        let mut invariants = Self { body, trips, parameters: initial.clone() };
        invariants.parameters[..node.results.len()].fill(None);
        let advancing = |(number, first): (usize, &Option<Affine>)| {
            let Some(&result) = body.results.get(number) else { return *first };
            if result == body.parameters()[number] {
                return Some(Affine { step: 0, ..(*first)? });
            }
            let (sign, step) = increment(body, number)?;
            Some(Affine { step: sign * invariants.affine(step)?.first, ..(*first)? })
        };
        Some(Self { body, trips, parameters: initial.iter().enumerate().map(advancing).collect() })
    }

    /// The least and the greatest value over all iterations.
    fn range(&self, affine: Affine) -> Option<(i128, i128)> {
        let last = affine.first.checked_add(affine.step.checked_mul(i128::from(self.trips) - 1)?)?;
        Some((affine.first.min(last), affine.first.max(last)))
    }

    /// Of an integer array with one element.
    fn affine(&self, value: Value) -> Option<Affine> {
        self.element(value, None, &mut { MAX_NODES }).filter(|_| self.body.ty(value).elements() == 1)
    }

    /// Where a slice starts, if that is never clamped by `most`.
    pub fn start(&self, value: Value, most: u64) -> Option<Affine> {
        if most == 0 {
            return Some(Affine::constant(0));
        }
        self.within(self.affine(value)?, (0, most.into()))
    }

    fn within(&self, affine: Affine, (least, most): (i128, i128)) -> Option<Affine> {
        self.range(affine).filter(|&(low, high)| least <= low && high <= most).map(|_| affine)
    }

    /// Of a vector at the position `at`, or else of an array with one element.
    fn element(&self, value: Value, at: Option<Affine>, budget: &mut u32) -> Option<Affine> {
        let body = self.body;
        let node = body.def(value);
        *budget = budget.checked_sub(1).filter(|_| body.dtype(value).is_integer())?;
        let operand = |number: usize, budget: &mut u32| self.element(node.operands[number], at, budget);
        let affine = match &node.op {
            &Op::Parameter(number) => self.parameters[number]?,
            Op::Constant(literal) if literal.ty.elements() == 1 => Affine::constant(literal.get(0).as_i128()),
            Op::Constant(literal) => Affine::constant(literal.as_splat()?.as_i128()),
            Op::Iota { .. } => at?,
            Op::Convert => operand(0, budget)?,
            Op::Reshape if at.is_none() => operand(0, budget)?,
            Op::Binary(BinaryOp::Add) => operand(0, budget)?.plus(1, operand(1, budget)?)?,
            Op::Binary(BinaryOp::Subtract) => operand(0, budget)?.plus(-1, operand(1, budget)?)?,
            Op::Binary(BinaryOp::Multiply) => match [operand(0, budget)?, operand(1, budget)?] {
                [Affine { first, step: 0 }, other] | [other, Affine { first, step: 0 }] => {
                    Affine::constant(0).plus(first, other)?
                }
                _ => return None,
            },
            // NumPy's negative indices.
            Op::Select => {
                let test = body.def(node.operands[0]);
                let Op::Compare { direction: Direction::Lt, .. } = test.op else { return None };
                let left = self.element(test.operands[0], at, budget)?;
                let (low, high) = self.range(left.plus(-1, self.element(test.operands[1], at, budget)?)?)?;
                operand([high < 0, low >= 0].iter().position(|&holds| holds)? + 1, budget)?
            }
            Op::DynamicSlice if at.is_none() && node.operands.len() == 2 => {
                let last = i128::from(body.ty(node.operands[0]).elements()) - 1;
                let position = self.within(operand(1, budget)?, (0, last))?;
                self.element(node.operands[0], Some(position), budget)?
            }
            _ => return None,
        };
        self.within(affine, body.dtype(value).integer_range())
    }

    /// Whether a `DynamicUpdateSlice` writes every element of its array as the loop runs.
    pub fn covers(&self, update: &Node) -> bool {
        let [whole, part] = [0, 1].map(|number| self.body.shape(update.operands[number]));
        let &[dim] = &Vec::from_iter((0..whole.len()).filter(|&dim| part[dim] != whole[dim]))[..] else { return false };
        let start = self.start(update.operands[2 + dim], whole[dim] - part[dim]);
        part[dim].checked_mul(self.trips) == Some(whole[dim])
            && start.is_some_and(|start| start.step.abs() == part[dim].into())
    }
}

/// For each of a node's results, whether it is a loop's carry that is all overwritten and never read, as a scan's outputs are.
pub fn overwritten_carries(graph: &Graph, node: &Node) -> Vec<bool> {
    let (Op::While { condition, body }, Some(induction)) = (&node.op, Induction::of(graph, node)) else {
        return vec![false; node.results.len()];
    };
    let uses = use_counts(body);
    let tests = use_counts(condition);
    let is_overwritten = |(carry, &result): (usize, &Value)| {
        let current = body.parameters()[carry];
        let update = match body.def(result) {
            Node { op: Op::Transfer(Transfer::To(MemoryKind::PinnedHost)), operands, .. } => body.def(operands[0]),
            update => update,
        };
        update.op == Op::DynamicUpdateSlice
            && update.operands[0] == current
            && [current, update.results[0], result].iter().all(|&value| uses[value] == 1)
            && tests[condition.parameters()[carry]] == 0
            && induction.covers(update)
    };
    body.results.iter().enumerate().map(is_overwritten).collect()
}
