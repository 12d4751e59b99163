//! Rewrites reductions until a thread group can share each row, and the rows fill the device.

use ir::{BinaryOp, DType, Dims, Node, Op, Region, Shape, UnaryOp, Value, Values};

use super::Rewriter;
use crate::analysis::{ReductionDomain, may_repeat};
use crate::cost::split_reduction::{has_short_runs, piece_length, reduces_pointwise};

pub fn rewrite(x: &mut Rewriter, node: &Node, operands: &[Value]) -> Option<Values> {
    let Op::Reduce { dims, combine } = &node.op else { unreachable!("not a reduction") };
    let (inputs, initial) = operands.split_at(node.results.len());
    if reduces_pointwise(x.old, node) || x.ty(inputs[0]).elements() == 0 {
        return None;
    }
    if let Some(shorter) = combine.as_binary().and_then(|op| without_zeros(x, node, op)) {
        return Some(x.infer_many(node.op.clone(), &[shorter, initial[0]]));
    }
    let is_narrow = matches!(x.dtype(inputs[0]), DType::F16 | DType::BF16);
    match combine.as_binary() {
        Some(op @ (BinaryOp::Add | BinaryOp::Multiply)) if is_narrow => Some(widen(x, op, operands, dims)),
        _ if !may_repeat(x, combine, initial) => Some(set_initial_aside(x, combine, operands, dims)),
        _ if has_short_runs(x.old, node) => Some(outer_first(x, combine, operands, dims)),
        _ => {
            let piece = piece_length(x.context.target, x.old, node, |domain, length| x.reduces(domain, length))?;
            Some(split(x, node, operands, piece))
        }
    }
}

/// If this sums rows of zeros with one element scattered into each, as the gradient of a lookup has them, the same
/// rows with the zeros left out.
fn without_zeros(x: &mut Rewriter, node: &Node, op: BinaryOp) -> Option<Value> {
    let old = x.old;
    let input = x.old.def(node.operands[0]);
    let is_negated = input.op == Op::Unary(UnaryOp::Negate);
    let scatter = if is_negated { old.def(input.operands[0]) } else { input };
    let Op::Reduce { dims: summed, .. } = &node.op else { return None };
    let Op::Scatter { dims, .. } = &scatter.op else { return None };
    let [dim] = dims.index_map[..] else { return None };
    let [zeros, indices, updates] = scatter.operands[..] else { return None };
    let mut shape = Shape::from(old.shape(zeros));
    let length = std::mem::replace(&mut shape[dim], 1);
    let applies = op == BinaryOp::Add
        && summed.contains(&dim)
        && dims.collapsed.contains(&dim)
        && dims.indices_batch.iter().map(|&batch| old.shape(indices)[batch]).product::<u64>()
            == old.ty(indices).elements()
        && old.literal(zeros).is_some_and(|literal| literal.is_splat() && literal.bits(0) == 0)
        && (2..=old.dtype(indices).integer_range().1).contains(&length.into());
    if !applies {
        return None;
    }
    let indices = x.copy_of(indices);
    let updates = x.copy_of(updates);
    let [first, beyond, end] = [0, 1, length].map(|number| x.full_like(indices, number));
    let bounds = [x.ge(indices, first), x.lt(indices, end)];
    let inside = x.and(bounds[0], bounds[1]);
    let indices = x.select(inside, first, beyond);
    let zeros = x.splat(old.dtype(zeros), &shape, 0);
    let rows = x.infer(scatter.op.clone(), &[zeros, indices, updates]);
    Some(if is_negated { x.neg(rows) } else { rows })
}

/// Accumulates in `F32`.
fn widen(x: &mut Rewriter, op: BinaryOp, operands: &[Value], dims: &Dims) -> Values {
    let dtype = x.dtype(operands[0]);
    let combine = x.combiner(op, DType::F32);
    let input = x.convert(operands[0], DType::F32);
    let initial = match x.literal(operands[1]).map(|literal| literal.get(0)) {
        Some(number) => x.scalar(DType::F32, number),
        None => x.convert(operands[1], DType::F32),
    };
    let total = x.infer(Op::Reduce { dims: dims.clone(), combine }, &[input, initial]);
    [x.convert(total, dtype)][..].into()
}

/// Reduces with a flag that tells the elements from the padding, and lets the initial values enter afterwards.
fn set_initial_aside(x: &mut Rewriter, combine: &Region, operands: &[Value], dims: &Dims) -> Values {
    let (inputs, initial) = operands.split_at(operands.len() / 2);
    let flagged = x.flagged_combiner(combine);
    let shape = x.shape(inputs[0]).to_vec();
    let present = x.splat(DType::Bool, &shape, 1);
    let absent = x.scalar(DType::Bool, 0);
    let all = [&[present], inputs, &[absent], initial].concat();
    let totals = x.infer_many(Op::Reduce { dims: dims.clone(), combine: flagged }, &all);
    x.infer_many(Op::Reduce { dims: Dims::new(), combine: combine.clone() }, &[&totals[1..], initial].concat())
}

/// Reduces the longest of the other dimensions, which is a sum down whole lines of memory, and then the rest.
fn outer_first(x: &mut Rewriter, combine: &Region, operands: &[Value], dims: &Dims) -> Values {
    let (inputs, initial) = operands.split_at(operands.len() / 2);
    let shape = x.shape(inputs[0]);
    let outer = dims.iter().copied().filter(|&dim| dim + 1 < shape.len());
    let first = outer.max_by_key(|&dim| shape[dim]).expect("a row has several runs");
    let partial = x.infer_many(Op::Reduce { dims: [first][..].into(), combine: combine.clone() }, operands);
    let rest = dims.iter().filter(|&&dim| dim != first).map(|&dim| dim - usize::from(dim > first)).collect();
    x.infer_many(Op::Reduce { dims: rest, combine: combine.clone() }, &[&partial[..], initial].concat())
}

/// Reduces pieces of each row, and then their results.
fn split(x: &mut Rewriter, node: &Node, operands: &[Value], piece: u64) -> Values {
    let Op::Reduce { dims, combine } = &node.op else { unreachable!("not a reduction") };
    let (ReductionDomain { outer, inner }, length) = ReductionDomain::of(x.old, node);
    let (inputs, initial) = operands.split_at(node.results.len());
    let shape = x.shape(inputs[0]).to_vec();
    let last = dims.iter().copied().rfind(|&dim| shape[dim] != 1).unwrap_or(0);
    let mut order: Vec<usize> = (0..shape.len()).collect();
    order.sort_by_key(|dim| (*dim > last, dims.contains(dim)));
    let pieces = length.div_ceil(piece);
    let mut arrange = |(&input, &padding): (&Value, &Value)| {
        let ordered = x.transpose(input, &order);
        let rows = x.reshape(ordered, &[outer, length, inner]);
        let padded = x.pad_dim(rows, padding, 1, 0, (pieces * piece - length) as i64);
        x.reshape(padded, &[outer, pieces, piece, inner])
    };
    let mut values: Values = inputs.iter().zip(initial).map(&mut arrange).collect();
    for dim in [2, 1] {
        let op = Op::Reduce { dims: [dim][..].into(), combine: combine.clone() };
        values = x.infer_many(op, &[&values[..], initial].concat());
    }
    let result_shape = x.old.shape(node.results[0]);
    values.iter().map(|&value| x.reshape(value, result_shape)).collect()
}
