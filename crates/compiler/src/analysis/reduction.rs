//! The rows of a reduction, and whether threads can share one.

use ir::{BinaryOp, Graph, Node, Op, Value};

/// Sees arrays as `[outer, length, inner]`, each with a length of its own. A row is the elements with one outer and
/// one inner coordinate, and one thread group computes that row of every array of a fusion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReductionDomain {
    pub outer: u64,
    pub inner: u64,
}

impl ReductionDomain {
    /// The domain of a reduction, and the length of its rows.
    pub fn of(graph: &Graph, node: &Node) -> (Self, u64) {
        let Op::Reduce { dims, .. } = &node.op else { unreachable!("{} is no reduction", node.op.name()) };
        let shape = graph.shape(node.operands[0]);
        let after = dims.iter().rev().find(|&&dim| shape[dim] != 1).map_or(shape.len(), |last| last + 1);
        let inner = shape[after..].iter().product::<u64>().max(1);
        let outer = graph.ty(node.results[0]).elements() / inner;
        (Self { outer, inner }, dims.iter().map(|&dim| shape[dim]).product())
    }

    pub fn rows(self) -> u64 {
        self.outer * self.inner
    }
}

/// Whether the result stays the same if the initial values enter many times, as they do when threads share a row.
pub fn may_repeat(graph: &Graph, combine: &Graph, initial: &[Value]) -> bool {
    let (left, right) = combine.parameters().split_at(initial.len());
    let steps = || {
        combine.results.iter().zip(left.iter().zip(right)).map(|(&result, (&a, &b))| {
            let node = combine.def(result);
            (node.operands.ends_with(&[a, b]) || node.operands.ends_with(&[b, a])).then_some(&node.op)
        })
    };
    use BinaryOp::{And, Max, Min, Or};
    let is_neutral = |(step, &value): (Option<&Op>, &Value)| match (step, graph.literal(value)) {
        (Some(Op::Binary(op)), Some(literal)) => {
            op.identity(literal.ty.dtype).is_some_and(|identity| literal.ty.dtype.encode(identity) == literal.bits(0))
        }
        _ => false,
    };
    steps().all(|step| matches!(step, Some(Op::Select | Op::Binary(And | Or | Max | Min))))
        || steps().zip(initial).all(is_neutral)
        || is_flagged(graph, combine, initial)
}

/// Whether this is a reduction of the form that [`ir::Builder::flagged_combiner`] makes, which ignores what has no flag.
fn is_flagged(graph: &Graph, combine: &Graph, initial: &[Value]) -> bool {
    let (left, right) = combine.parameters().split_at(initial.len());
    let choice = |value: Value, flag: Value, otherwise: Value| {
        let node = combine.def(value);
        (node.op == Op::Select && node.operands[0] == flag && node.operands[2] == otherwise).then(|| node.operands[1])
    };
    let ignores = |n: usize| choice(combine.results[n], right[0], left[n]).and_then(|x| choice(x, left[0], right[n]));
    let either = combine.def(combine.results[0]);
    graph.literal(initial[0]).is_some_and(|flag| flag.bits(0) == 0)
        && (either.op == Op::Binary(BinaryOp::Or) && either.operands[..] == [left[0], right[0]])
        && (1..initial.len()).all(|n| ignores(n).is_some())
}
