//! Finds ragged products, which JAX writes as dense ones with a copy of one operand for each group, and zeros in each
//! copy outside the group's rows.

use ir::{BinaryOp, DType, Direction, Node, Op, Ragged, TensorType, Value};

use super::Rewriter;
use super::axes::{Axes, Axis, Space, View, only};
use crate::analysis::contraction::{accumulator_type, precision_of};

/// An array that is zero unless `starts <= position + offset < ends`, where the position counts along `rows`.
#[derive(PartialEq)]
struct Groups {
    starts: View,
    ends: View,
    offset: Option<View>,
    rows: Axis,
}

/// What stands for a `Dot`, if it is ragged.
pub fn recognize(x: &mut Rewriter, node: &Node) -> Option<Value> {
    (0..2).find_map(|side| {
        let space = Space::new(x.old, x.old.shape(node.operands[side]));
        let masked = View { value: node.operands[side], axes: space.own_axes() };
        let (lhs, groups) = unmasked(&space, &masked)?;
        let [rhs, result] = space.multiplied_to(&masked, node, side)?;
        build(x, &space, &groups, [&lhs, &rhs, &result])
    })
}

fn unmasked(space: &Space, view: &View) -> Option<(View, Groups)> {
    let select = space.unmoved(view);
    if space.node(&select).op != Op::Select || space.splat(&space.operand(&select, 2)) != Some(0.0) {
        return None;
    }
    let tests: [View; 2] = space.operands_of(&space.operand(&select, 0), Op::Binary(BinaryOp::And))?;
    // Each test as `lesser <= greater` or `lesser < greater`.
    let ordered = |[rising, falling]: [Direction; 2]| {
        tests.iter().find_map(|test| match space.node(test).op {
            Op::Compare { direction, .. } if direction == rising => {
                Some([0, 1].map(|number| space.operand(test, number)))
            }
            Op::Compare { direction, .. } if direction == falling => {
                Some([1, 0].map(|number| space.operand(test, number)))
            }
            _ => None,
        })
    };
    let [starts, position] = ordered([Direction::Le, Direction::Ge])?;
    let [same, ends] = ordered([Direction::Lt, Direction::Gt])?;
    // A device that has some of the rows adds its first one's number.
    let (iota, offset) = match space.operands_of(&position, Op::Binary(BinaryOp::Add)) {
        Some([iota, offset]) if space.counted(&iota).is_some() => (iota, Some(offset)),
        Some([offset, iota]) => (iota, Some(offset)),
        None => (position.clone(), None),
    };
    let [rows] = space.counted(&iota)?[..] else { return None };
    let dtype = space.dtype(&iota);
    let counts_all =
        dtype.is_integer() && i128::from(space.size(&[rows])) <= dtype.integer_range().1.min(i32::MAX.into());
    let is_constant = [&starts, &ends].into_iter().chain(&offset).all(|view| !view.has(rows));
    (position == same && counts_all && is_constant && dtype != DType::U64)
        .then(|| (space.operand(&select, 1), Groups { starts, ends, offset, rows }))
}

fn build(x: &mut Rewriter, space: &Space, groups: &Groups, [lhs, rhs, result]: [&View; 3]) -> Option<Value> {
    let Groups { starts, ends, offset, rows } = groups;
    let all = space.own_axes();
    let bounds_have = |axis| [starts, ends].into_iter().chain(offset).any(|view| view.has(axis));
    let group = only(&all, |axis| bounds_have(axis) && !lhs.has(axis));
    let rhs = match unmasked(space, rhs) {
        Some((plain, same)) if same == *groups => plain,
        _ => space.unmoved(rhs),
    };
    let kind = match result.has(*rows) {
        true if !result.has_any(&group) && !rhs.has(*rows) => Ragged::Rows,
        false if result.has_all(&group) && !rhs.has_any(&group) => Ragged::Contracted,
        _ => return None,
    };
    let dtype = space.dtype(lhs);
    if group.is_empty()
        || dtype.is_complex()
        || space.dtype(result).is_complex()
        || space.size(&result.axes) * space.size(&all) == 0
    {
        return None;
    }
    let rest = only(&all, |axis| axis != *rows && !group.contains(&axis));
    let inner = only(&rest, |axis| match kind {
        _ if bounds_have(axis) => false,
        Ragged::Rows => !result.has(axis),
        Ragged::Contracted => result.has(axis) && !rhs.has(axis),
    });
    let batch = only(&rest, |axis| !inner.contains(&axis));
    let features = space.features_of(result);
    let rows = &[*rows][..];
    let (of_rhs, of_result): (&[&[Axis]], &[&[Axis]]) = match kind {
        Ragged::Rows => (&[&batch, &group, &inner, &features], &[&batch, rows, &features]),
        Ragged::Contracted => (&[&batch, rows, &features], &[&batch, &group, &inner, &features]),
    };

    let arranged = |x: &mut Rewriter, view: &View, dims: &[&[Axis]]| {
        let copy = x.copy_of(view.value);
        space.arrange(x, copy, &view.axes, dims)
    };
    let mut operands = vec![arranged(x, lhs, &[&batch, rows, &inner]), arranged(x, &rhs, of_rhs)];
    for bound in [starts, ends] {
        let wide = |x: &mut Rewriter, view: &View| {
            let array = arranged(x, view, &[&batch, &group]);
            x.convert(array, DType::I64)
        };
        let mut bound = wide(x, bound);
        if let Some(offset) = offset {
            let offset = wide(x, offset);
            bound = x.sub(bound, offset);
        }
        for (op, limit) in [(BinaryOp::Max, 0), (BinaryOp::Min, space.size(rows) as i64)] {
            let limit = x.full_like(bound, limit);
            bound = x.binary(op, bound, limit);
        }
        operands.push(x.convert(bound, DType::I32));
    }
    let is_whole = result.has_all(&batch);
    let sums = if is_whole { space.dtype(result) } else { accumulator_type(dtype, space.dtype(result)) };
    let shape: Vec<u64> = of_result.iter().map(|axes| space.size(axes)).collect();
    let op = Op::RaggedDot { kind, precision: precision_of(&space.node(result).op) };
    let product = x.emit(op, &operands, TensorType::new(sums, &shape));
    Some(space.restore(x, product, &Axes::from(of_result.concat()), result))
}
