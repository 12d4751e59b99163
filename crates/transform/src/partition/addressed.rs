//! Dynamic slices, gathers and scatters along dimensions that are sharded. Each partition works on the positions that
//! fall within its own part, so only what is read has to travel.

use ir::{Axes, Axis, Builder, DType, IndexedDims, Node, Number, Op, Shape, TensorType, Value, Values, other_dims};

use super::local::Partitioner;
use super::terms;

/// The positions that this partition holds of a dimension of the first operand.
struct Part {
    dim: usize,
    first: Value,
    length: u64,
    /// Of the whole dimension.
    extent: u64,
}

impl Partitioner<'_> {
    /// Runs an operation whose first operand is cut along each dimension of `cuts` by its axes. One that reads gives a
    /// term of its result: zeros, but for the positions that this partition holds. That is [encoded](terms::encode),
    /// unless the operand `is_term` of a sum itself.
    pub(super) fn addressed(
        &mut self,
        node: &Node,
        op: Op,
        mut x: Values,
        types: &[TensorType],
        cuts: &[(usize, Axes)],
        is_term: bool,
    ) -> Values {
        let part = |(dim, axes): &(usize, Axes)| {
            let extent = self.graph.shape(node.operands[0])[*dim];
            let length = self.mesh.b.shape(x[0])[*dim];
            Part {
                dim: *dim,
                first: self.mesh.look_up(DType::I64, |each| Axis::position(axes, each) * length),
                length,
                extent,
            }
        };
        let parts: Vec<Part> = cuts.iter().map(part).collect();
        let b = &mut *self.mesh.b;
        let (read, held) = match &op {
            Op::DynamicSlice => read_block(b, &parts, x[0], &mut x[1..].to_vec(), &types[0].shape),
            Op::DynamicUpdateSlice => {
                return Values::from_elem(write_block(b, &parts, x[0], x[1], &mut x[2..].to_vec()), 1);
            }
            Op::Gather { dims, .. } => {
                let held = localise(b, &parts, dims, &mut x[1], true);
                let held = b.broadcast(held, &types[0].shape, &other_dims(types[0].rank(), &dims.window));
                (b.emit(op, &x, types[0].clone()), held)
            }
            Op::Scatter { dims, .. } => {
                localise(b, &parts, dims, &mut x[types.len()], false);
                return b.emit_many(op, &x, types);
            }
            _ => return b.emit_many(op, &x, types),
        };
        let read = if is_term { read } else { terms::encode(b, read) };
        Values::from_elem(or_zeros(b, held, read), 1)
    }
}

/// Negative zeros, since adding one changes no number.
fn or_zeros(b: &mut Builder, held: Value, x: Value) -> Value {
    let ty = b.ty(x).clone();
    let held = b.broadcast(held, &ty.shape, &other_dims(b.ty(held).rank(), &[]));
    let zero = b.scalar(ty.dtype, Number::Complex(-0.0, -0.0));
    b.select(held, x, zero)
}

/// Positions of any integer type as `I64`, moved into `0..=last`.
fn clamp(b: &mut Builder, positions: Value, last: u64) -> Value {
    let wide = if b.dtype(positions).is_signed() { DType::I64 } else { DType::U64 };
    let positions = b.convert(positions, wide);
    let first = b.scalar(wide, 0);
    let last = b.scalar(wide, last);
    let raised = b.max(positions, first);
    let clamped = b.min(raised, last);
    b.convert(clamped, DType::I64)
}

fn within(b: &mut Builder, positions: Value, length: u64) -> Value {
    let unsigned = b.convert(positions, DType::U64);
    let length = b.scalar(DType::U64, length);
    b.lt(unsigned, length)
}

/// The block of `shape` that begins at `starts`, which along `dims` may lie outside `x`, and where it does not.
fn overhanging(b: &mut Builder, mut x: Value, starts: &mut [Value], shape: &[u64], dims: &[usize]) -> (Value, Value) {
    let mut inside = b.splat(DType::Bool, shape, true);
    let zero = b.scalar(b.dtype(x), 0);
    for &dim in dims {
        let steps = b.iota(DType::I64, shape, dim);
        let positions = b.add(steps, starts[dim]);
        let own = within(b, positions, b.shape(x)[dim]);
        inside = b.and(inside, own);
        let margin = shape[dim].saturating_sub(1) as i64;
        let shift = b.scalar(DType::I64, margin);
        (x, starts[dim]) = (b.pad_dim(x, zero, dim, margin, margin), b.add(starts[dim], shift));
    }
    (b.dynamic_slice(x, starts, shape), inside)
}

impl Part {
    /// Where a block of `size` positions begins, counted from this part.
    fn start(&self, b: &mut Builder, stated: Value, size: u64) -> Value {
        let start = clamp(b, stated, self.extent - size);
        b.sub(start, self.first)
    }
}

/// A block, and where this partition holds it.
fn read_block(b: &mut Builder, parts: &[Part], x: Value, starts: &mut [Value], shape: &[u64]) -> (Value, Value) {
    for part in parts.iter() {
        starts[part.dim] = part.start(b, starts[part.dim], shape[part.dim]);
    }
    overhanging(b, x, starts, shape, &parts.iter().map(|part| part.dim).collect::<Vec<_>>())
}

/// Rewrites the block of this part that is nearest to the update, with the update where they overlap.
fn write_block(b: &mut Builder, parts: &[Part], x: Value, update: Value, starts: &mut [Value]) -> Value {
    let mut shape = Shape::from(b.shape(update));
    let mut offsets = vec![b.scalar(DType::I64, 0); shape.len()];
    for part in parts {
        let start = part.start(b, starts[part.dim], shape[part.dim]);
        shape[part.dim] = shape[part.dim].min(part.length);
        starts[part.dim] = clamp(b, start, part.length - shape[part.dim]);
        offsets[part.dim] = b.sub(starts[part.dim], start);
    }
    let (new, inside) =
        overhanging(b, update, &mut offsets, &shape, &parts.iter().map(|part| part.dim).collect::<Vec<_>>());
    let old = b.dynamic_slice(x, starts, &shape);
    let block = b.select(inside, new, old);
    b.dynamic_update_slice(x, block, starts)
}

/// Makes index vectors count from this partition's parts, and tells which of them point into those.
fn localise(b: &mut Builder, parts: &[Part], dims: &IndexedDims, indices: &mut Value, clamps: bool) -> Value {
    let last = b.ty(*indices).rank() - 1;
    let batch = Shape::from(&b.shape(*indices)[..last]);
    let mut held = b.splat(DType::Bool, &batch, true);
    let mut components = Values::new();
    for (number, dim) in (0..).zip(&dims.index_map) {
        let stated = b.slice_dim(*indices, last, number..number + 1);
        let part = parts.iter().find(|part| part.dim == *dim);
        let mut component = match clamps {
            true => clamp(b, stated, part.map_or(ir::MAX_ELEMENTS, |part| part.extent - 1)),
            false => b.convert(stated, DType::I64),
        };
        if let Some(part) = part {
            component = b.sub(component, part.first);
            let own = within(b, component, part.length);
            let own = b.reshape(own, &batch);
            held = b.and(held, own);
        }
        components.push(component);
    }
    *indices = b.concatenate(&components, last);
    held
}
