//! Turns collectives into [`Exchange`]s and local arithmetic. Sums stay whole, since a transport may have its own.

mod agree;
mod combine;
mod groups;
mod hoist;

use ir::{
    BinaryOp, Builder, Collective, CollectiveKind, DType, Exchange, Graph, Literal, Op, Region, Spmd, TensorType,
    Value, Values,
};

pub(crate) use self::agree::agree;
use self::groups::Groups;
use crate::rewrite::rewrite;
use crate::{Devices, Error, Result};

/// Up to this many bytes, an all-reduce takes one exchange of whole arrays rather than two of parts.
const GATHERED_BYTES: u64 = 512;
/// Two devices move no more bytes that way, but need scratch for both arrays.
const PAIR_BYTES: u64 = 16 << 20;

/// The rows of a sum are padded to a multiple of this, so that a kernel can be given any of them as an array.
const ROW_ALIGNMENT: u64 = 16;

/// A graph without any [`Spmd`] operation. Those about shardings must be trivial, as on one partition.
pub(crate) fn expand(graph: &Graph, devices: &Devices) -> Result<Graph> {
    rewrite(&hoist::hoist_reductions(&combine::combine(graph)?)?, &mut |b, op, operands, types| {
        let by_partitions = |b: &mut Builder, op| {
            let device = b.infer(Op::DeviceIndex, &[]);
            let partitions = b.scalar(DType::U32, devices.partitions);
            b.binary(op, device, partitions)
        };
        let result = match op.spmd() {
            Some(Spmd::ReplicaId) if devices.replicas == 1 => b.scalar(DType::U32, 0),
            Some(Spmd::ReplicaId) => by_partitions(b, BinaryOp::Divide),
            Some(Spmd::PartitionId) if devices.partitions == 1 => b.scalar(DType::U32, 0),
            Some(Spmd::PartitionId) if devices.replicas == 1 => b.infer(Op::DeviceIndex, &[]),
            Some(Spmd::PartitionId) => by_partitions(b, BinaryOp::Remainder),
            Some(Spmd::Collective(collective)) => exchange(b, collective, operands, &types[0], devices)?,
            _ => return drop_annotation(b, op, operands, types),
        };
        Ok(Some(Values::from_elem(result, 1)))
    })
}

/// A graph with the collectives that [`expand`] would expand, and no operation about shardings.
pub(crate) fn without_annotations(graph: &Graph) -> Result<Graph> {
    rewrite(&combine::combine(graph)?, &mut drop_annotation)
}

/// What stands for an operation about shardings on one partition.
fn drop_annotation(b: &mut Builder, op: &Op, operands: &[Value], types: &[TensorType]) -> Result<Option<Values>> {
    Ok(Some(match op.spmd() {
        Some(Spmd::Constrain(_) | Spmd::Alike(_)) => operands.into(),
        Some(Spmd::TileIndices) => Values::from_elem(b.splat(DType::I32, &types[0].shape, 0), 1),
        Some(Spmd::Manual(manual)) if manual.axes.is_empty() => b.inline(&manual.body, operands).into(),
        Some(Spmd::Manual(manual)) => {
            let count = manual.axes[0].coordinates.len();
            let location = &b.location;
            let problem = format!("the manual region from {location} is for {count} devices, and is compiled for one");
            return Err(Error::Invalid(problem));
        }
        _ => return Ok(None),
    }))
}

/// The entry of `table` that a scalar `index` names.
pub(crate) fn look_up(b: &mut Builder, dtype: DType, table: &[u64], index: Value) -> Value {
    if table.iter().all(|&entry| entry == table[0]) {
        return b.scalar(dtype, table[0]);
    }
    let table = b.constant(Literal::from_numbers(TensorType::new(dtype, &[table.len() as u64]), table.iter().copied()));
    let entry = b.dynamic_slice(table, &[index], &[1]);
    b.reshape(entry, &[])
}

fn exchange(
    b: &mut Builder,
    collective: &Collective,
    operands: &[Value],
    ty: &TensorType,
    devices: &Devices,
) -> Result<Value> {
    let groups = Groups::new(collective, devices)?;
    let x = operands[0];
    let result = match (&collective.kind, groups.size()) {
        (CollectiveKind::Permute, _) => permute(b, x, groups.pairs(1), devices),
        (CollectiveKind::Broadcast, _) => permute(b, x, groups.pairs(0), devices),
        (CollectiveKind::AllReduce(combine), Some(size)) => all_reduce(b, x, combine, &groups, size)?,
        (CollectiveKind::AllReduce(combine), None) => uneven_all_reduce(b, x, combine, &groups, devices)?,
        (_, None) => {
            return Err(Error::Invalid(format!("the groups of a collective from {} differ in size", b.location)));
        }
        (CollectiveKind::RaggedAllToAll, _) => {
            let row_bytes = ty.bytes() / ty.shape[0].max(1);
            b.infer(Op::Exchange(Exchange::RaggedAllToAll { groups: groups.0, row_bytes }), operands)
        }
        (&CollectiveKind::AllGather { dim }, _) => {
            let rows = gather_rows(b, x, &groups);
            join_rows(b, rows, dim)
        }
        (CollectiveKind::ReduceScatter { dim, combine }, Some(size)) => {
            let rows = split_rows(b, x, *dim, size);
            reduce_scatter(b, rows, combine, &groups)?
        }
        (&CollectiveKind::AllToAll { split, concatenate }, Some(size)) => {
            let rows = split_rows(b, x, split, size);
            let rows = swap_rows(b, rows, &groups);
            join_rows(b, rows, concatenate)
        }
    };
    b.status()?;
    match b.ty(result) == ty {
        true => Ok(result),
        false => Err(Error::Invalid(format!("a collective from {} gives {}, not {ty}", b.location, b.ty(result)))),
    }
}

fn permute(b: &mut Builder, x: Value, pairs: Vec<(u32, u32)>, devices: &Devices) -> Value {
    if pairs.is_empty() {
        b.full_like(x, 0)
    } else if pairs.len() == devices.count() && pairs.iter().all(|(from, to)| from == to) {
        x
    } else {
        b.infer(Op::Exchange(Exchange::Permute { pairs }), &[x])
    }
}

/// The array of each member of the group, along a new first dimension.
fn gather_rows(b: &mut Builder, x: Value, groups: &Groups) -> Value {
    match groups.size() {
        Some(1) => b.reshape(x, &[&[1], b.shape(x)].concat()),
        _ => b.infer(Op::Exchange(Exchange::AllGather { groups: groups.0.clone() }), &[x]),
    }
}

/// Cuts `dim` into a part for each member, along a new first dimension.
fn split_rows(b: &mut Builder, x: Value, dim: usize, size: u64) -> Value {
    let mut shape = b.ty(x).shape.clone();
    shape[dim] /= size;
    shape.insert(dim, size);
    let parts = b.reshape(x, &shape);
    b.move_dim(parts, dim, 0)
}

/// This member's row from each of the members.
fn swap_rows(b: &mut Builder, rows: Value, groups: &Groups) -> Value {
    match groups.size() {
        Some(1) => rows,
        _ => b.infer(Op::Exchange(Exchange::AllToAll { groups: groups.0.clone() }), &[rows]),
    }
}

/// Whether an exchange can do the arithmetic itself.
fn is_plain_sum(combine: &Graph, dtype: DType) -> bool {
    use DType::*;
    combine.as_binary() == Some(BinaryOp::Add)
        && matches!(dtype, I8 | U8 | I32 | U32 | I64 | U64 | F16 | BF16 | F32 | F64)
}

/// The fewest elements, of `length` or more, that make an aligned row.
fn aligned_length(length: u64, dtype: DType) -> u64 {
    length.next_multiple_of((ROW_ALIGNMENT / dtype.bytes().max(1)).max(1))
}

/// Combines this member's row from each of the members.
fn reduce_scatter(b: &mut Builder, rows: Value, combine: &Graph, groups: &Groups) -> Result<Value> {
    b.status()?;
    let TensorType { dtype, shape } = b.ty(rows).clone();
    let size = shape[0];
    let length = b.ty(rows).elements() / size;
    if size == 1 || length == 0 || !is_plain_sum(combine, dtype) {
        let rows = swap_rows(b, rows, groups);
        return reduce_rows(b, rows, combine);
    }
    let flat = b.reshape(rows, &[size, length]);
    let zero = b.scalar(dtype, 0);
    let padded = b.pad(flat, zero, &[0, 0], &[size, aligned_length(length, dtype)]);
    let total = b.infer(Op::Exchange(Exchange::ReduceScatter { groups: groups.0.clone(), dtype }), &[padded]);
    let total = b.slice(total, &[0], &[length]);
    Ok(b.reshape(total, &shape[1..]))
}

/// Concatenates the rows along their dimension `dim`.
fn join_rows(b: &mut Builder, rows: Value, dim: usize) -> Value {
    let parts = b.move_dim(rows, 0, dim);
    let mut shape = b.ty(parts).shape.clone();
    if dim + 1 < shape.len() {
        let extent = shape.remove(dim + 1);
        shape[dim] *= extent;
    }
    b.reshape(parts, &shape)
}

fn apply(b: &mut Builder, combine: &Graph, x: Value, y: Value) -> Result<Value> {
    let results = b.map(combine, &[x, y]);
    Ok(results.ok_or_else(|| Error::Unimplemented("a collective whose region is not elementwise".into()))?[0])
}

/// The combiner that accumulates in `F32`, if this one is a plain operation on narrower floats.
fn widened(b: &mut Builder, combine: &Graph, dtype: DType) -> Option<Region> {
    combine.as_binary().filter(|_| dtype.is_float() && dtype.bits() < 32).map(|op| b.combiner(op, DType::F32))
}

/// Combines the rows one after another, so that the order of rounding is the same on every target.
fn reduce_rows(b: &mut Builder, rows: Value, combine: &Graph) -> Result<Value> {
    b.status()?;
    let TensorType { dtype, shape } = b.ty(rows).clone();
    let widened = widened(b, combine, dtype);
    let rows = if widened.is_some() { b.convert(rows, DType::F32) } else { rows };
    let mut total = b.slice_dim(rows, 0, 0..1);
    for member in 1..shape[0] {
        let row = b.slice_dim(rows, 0, member..member + 1);
        total = apply(b, widened.as_deref().unwrap_or(combine), total, row)?;
    }
    let total = b.convert(total, dtype);
    Ok(b.reshape(total, &shape[1..]))
}

fn all_reduce(b: &mut Builder, x: Value, combine: &Graph, groups: &Groups, size: u64) -> Result<Value> {
    let ty = b.ty(x).clone();
    // Where every member combines all the rows, they agree only if no target rounds the combination differently.
    let exact = combine.as_binary().is_some_and(|op| op != BinaryOp::Multiply || !ty.dtype.is_complex());
    let is_sum = is_plain_sum(combine, ty.dtype);
    let sum = |in_parts| Op::Exchange(Exchange::AllReduce { groups: groups.0.clone(), dtype: ty.dtype, in_parts });
    if size == 1 || exact && ty.bytes() <= if size == 2 { PAIR_BYTES } else { GATHERED_BYTES } {
        if is_sum && size > 1 && ty.bytes() > 0 {
            return Ok(b.infer(sum(false), &[x]));
        }
        let rows = gather_rows(b, x, groups);
        return reduce_rows(b, rows, combine);
    }
    let flat = b.reshape(x, &[ty.elements()]);
    let zero = b.scalar(ty.dtype, 0);
    let padded = b.pad(flat, zero, &[0], &[size * aligned_length(ty.elements().div_ceil(size), ty.dtype)]);
    let rows = split_rows(b, padded, 0, size);
    let parts = if is_sum {
        b.infer(sum(true), &[rows])
    } else {
        let part = reduce_scatter(b, rows, combine, groups)?;
        gather_rows(b, part, groups)
    };
    let whole = join_rows(b, parts, 0);
    let flat = b.slice(whole, &[0], &[ty.elements()]);
    Ok(b.reshape(flat, &ty.shape))
}

/// Exchanges take groups of one size, so here every device receives from each member of its group in turn.
fn uneven_all_reduce(b: &mut Builder, x: Value, combine: &Graph, groups: &Groups, devices: &Devices) -> Result<Value> {
    let device = b.infer(Op::DeviceIndex, &[]);
    let dtype = b.dtype(x);
    let widened = widened(b, combine, dtype);
    let sum_type = if widened.is_some() { DType::F32 } else { dtype };
    let mut total = b.convert(x, sum_type);
    for member in 0..groups.0.iter().map(Vec::len).max().unwrap_or(0) {
        let long_enough = groups.0.iter().filter(|group| member < group.len());
        let pairs: Vec<_> = long_enough.flat_map(|group| group.iter().map(|&to| (group[member], to))).collect();
        let mut receives = vec![0; devices.count()];
        for &(_, to) in &pairs {
            receives[to as usize] = 1;
        }
        let term = permute(b, x, pairs, devices);
        let receives = look_up(b, DType::Bool, &receives, device);
        let term = b.convert(term, sum_type);
        let combined = if member == 0 { term } else { apply(b, widened.as_deref().unwrap_or(combine), total, term)? };
        total = b.select(receives, combined, total);
    }
    Ok(b.convert(total, dtype))
}
