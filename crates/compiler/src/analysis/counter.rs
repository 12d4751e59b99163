//! The trip count of a loop.

use ir::{BinaryOp, Direction, Graph, Node, Op, Value};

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
        let (Op::Parameter(carry), limit) =
            (&condition.def(test.operands[side]).op, known(condition, test.operands[1 - side])?)
        else {
            return None;
        };
        let update = body.def(*body.results.get(*carry)?);
        let current = body.parameters()[*carry];
        let step = match (&update.op, &update.operands[..]) {
            (Op::Binary(BinaryOp::Add), &[x, step] | &[step, x]) if x == current => known(body, step)?,
            (Op::Binary(BinaryOp::Subtract), &[x, step]) if x == current => -known(body, step)?,
            _ => return None,
        };
        let first = integer(graph, node.operands[*carry])?;
        let rises = matches!(direction, Direction::Lt | Direction::Le) == (side == 0);
        let (distance, stride) = if rises { (limit - first, step) } else { (first - limit, -step) };
        let trips = match direction {
            Direction::Ne if step != 0 && (limit - first) % step == 0 => u64::try_from((limit - first) / step).ok()?,
            Direction::Lt | Direction::Gt if stride > 0 => ((distance + stride - 1) / stride).max(0) as u64,
            Direction::Le | Direction::Ge if stride > 0 => u64::try_from(((distance + stride) / stride).max(0)).ok()?,
            _ => return None,
        };
        let last = first + i128::from(trips) * step;
        let (least, most) = body.dtype(current).integer_range();
        ((least..=most).contains(&last) && !node.op.regions()[0].nodes().any(|(_, inner)| inner.op.has_effects()))
            .then_some(Counter { carry: *carry, trips, last })
    }

    /// Whether the body reads the counter only to advance it.
    pub fn only_counts(&self, body: &Graph) -> bool {
        let values = [body.parameters()[self.carry], body.results[self.carry]];
        let uses = body.nodes().flat_map(|(_, node)| &node.operands).chain(&body.results);
        uses.filter(|value| values.contains(value)).count() == 2
    }
}
