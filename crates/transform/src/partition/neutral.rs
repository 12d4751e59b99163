//! Keeps out of a reduction what only the partitioning has added: padding, halos beyond the array, and the initial
//! values of all partitions but one.

use ir::{BinaryOp, Builder, DType, Graph, Number, Value};

/// Whether zeros can be written in this type.
pub(super) fn has_zero(dtype: DType) -> bool {
    dtype.float_format().is_none_or(|format| format.has_zero())
}

/// The number that leaves any other as it is under a combiner, signed zeros and infinities included, if one is known.
pub(super) fn identity(combine: &Graph) -> Option<Number> {
    let op = combine.as_binary()?;
    let dtype = combine.dtype(combine.results[0]);
    match op {
        BinaryOp::Add => has_zero(dtype).then_some(Number::Complex(-0.0, -0.0)),
        BinaryOp::Multiply if dtype.is_complex() => None,
        _ => op.identity(dtype),
    }
}

/// The operands for a [flagged](Builder::flagged_combiner) combiner, from inputs and initial values. `flags` tells which elements count.
pub(super) fn with_flags(b: &mut Builder, operands: &[Value], flags: Value, initial_counts: bool) -> Vec<Value> {
    let (inputs, initial) = operands.split_at(operands.len() / 2);
    [&[flags], inputs, &[b.scalar(DType::Bool, initial_counts)], initial].concat()
}

/// Whether each position along one dimension holds an element of the array.
pub(super) struct Presence {
    pub dim: usize,
    pub flags: Value,
}

/// Where an array of this shape has an element along all the dimensions.
pub(super) fn present(b: &mut Builder, presences: &[Presence], shape: &[u64]) -> Value {
    let mut all = b.splat(DType::Bool, shape, true);
    for presence in presences {
        let flags = b.broadcast(presence.flags, shape, &[presence.dim]);
        all = b.and(all, flags);
    }
    all
}
