//! The counters of loops, and their trip counts.

use ir::{BinaryOp, Direction, Graph, Literal, Node, Op, Value};

/// The carry that decides, by itself, how often a loop runs.
#[derive(Clone, Copy, Debug)]
pub struct Counter {
    pub carry: usize,
    pub trips: u64,
    /// Its value after the loop.
    pub last: i128,
}

impl Counter {
    pub fn find(graph: &Graph, node: &Node) -> Option<Counter> {
        let Op::While { condition, body } = &node.op else { return None };
        let integer = |graph: &Graph, value: Value| {
            graph.literal(value).filter(|literal| literal.ty.dtype.is_integer()).map(|literal| literal.get(0).as_i128())
        };
        let known = |region: &Graph, value: Value| match region.def(value).op {
            Op::Parameter(number) if number >= node.results.len() => integer(graph, node.operands[number]),
            _ => integer(region, value),
        };
        let test = condition.def(condition.results[0]);
        let Op::Compare { direction, .. } = test.op else { return None };
        let side = (0..2).find(|&side| known(condition, test.operands[1 - side]).is_some())?;
        let Op::Parameter(carry) = condition.def(test.operands[side]).op else { return None };
        let limit = known(condition, test.operands[1 - side])?;
        let (sign, step) = increment(body, carry)?;
        let step = sign * known(body, step)?;
        let first = integer(graph, node.operands[carry])?;
        let rises = matches!(direction, Direction::Lt | Direction::Le) == (side == 0);
        let (distance, stride) = if rises { (limit - first, step) } else { (first - limit, -step) };
        let trips = match direction {
            Direction::Ne if step != 0 && (limit - first) % step == 0 => u64::try_from((limit - first) / step).ok()?,
            Direction::Lt | Direction::Gt if stride > 0 => ((distance + stride - 1) / stride).max(0) as u64,
            Direction::Le | Direction::Ge if stride > 0 => u64::try_from(((distance + stride) / stride).max(0)).ok()?,
            _ => return None,
        };
        let last = first + i128::from(trips) * step;
        let (least, most) = body.dtype(body.parameters()[carry]).integer_range();
        ((least..=most).contains(&last) && !condition.nodes().any(|(_, inner)| inner.op.has_effects()))
            .then_some(Counter { carry, trips, last })
    }

    /// Whether the body reads the counter only to advance it.
    pub fn only_counts(&self, body: &Graph) -> bool {
        let values = [body.parameters()[self.carry], body.results[self.carry]];
        let uses = body.nodes().flat_map(|(_, node)| &node.operands).chain(&body.results);
        uses.filter(|value| values.contains(value)).count() == 2
    }
}

/// What a body adds to a carry, with a sign of 1, or subtracts from it, with a sign of -1.
pub(super) fn increment(body: &Graph, carry: usize) -> Option<(i128, Value)> {
    let update = body.def(*body.results.get(carry)?);
    let current = body.parameters()[carry];
    match (&update.op, &update.operands[..]) {
        (Op::Binary(BinaryOp::Add), &[x, step] | &[step, x]) if x == current => Some((1, step)),
        (Op::Binary(BinaryOp::Subtract), &[x, step]) if x == current => Some((-1, step)),
        _ => None,
    }
}

/// The integer carry that a loop adds one to, and the value in its condition that it runs while that is less than.
pub fn counts_up(condition: &Graph, body: &Graph) -> Option<(usize, Value)> {
    let test = condition.def(condition.results[0]);
    let (Op::Compare { direction: Direction::Lt, .. }, &[counter, bound]) = (&test.op, &test.operands[..]) else {
        return None;
    };
    let Op::Parameter(carry) = condition.def(counter).op else { return None };
    let update = body.def(*body.results.get(carry)?);
    let counts = condition.dtype(counter).is_integer()
        && update.op == Op::Binary(BinaryOp::Add)
        && update.operands[0] == body.parameters()[carry]
        && body.literal(update.operands[1]).and_then(Literal::as_splat).is_some_and(|step| step.as_i128() == 1);
    counts.then_some((carry, bound))
}
