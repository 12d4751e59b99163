//! Runs one operation on tiles, adapted to the axes that cut each of its factors.

use ir::{Axes, Axis, BinaryOp, Builder, CollectiveKind, DType, Node, Op, Sharding, TensorType, Value, Values};

use super::axes::{is_even, local_type, tile};
use super::choose::Choice;
use super::factors::{Factor, Place, Role};
use super::local::{Partitioner, Tile, tiles};
use super::neutral::{self, Presence};
use super::terms;

/// An operation on its way to being local.
struct Work {
    op: Op,
    operands: Vec<Tile>,
    /// The axes along which partitions will hold terms of the results.
    reduced: Axes,
    /// The dimensions of the first operand that indices address, each with the axes that cut it.
    addressed: Vec<(usize, Axes)>,
    /// Where the inputs of a reduction with no identity hold elements of the array. With none, that is everywhere.
    presences: Vec<Presence>,
}

impl Partitioner<'_> {
    /// The results of a node, in shardings that are as near to `wanted` as its operands allow.
    pub(super) fn compute(&mut self, node: &Node, wanted: &[Sharding]) -> Vec<Tile> {
        let Choice { factors, operands, mut results } = self.choose(node, wanted);
        let mut op = node.op.clone();
        let mut values = self.tiles_of(&node.operands, &operands);
        let mut types = self.result_types(node, &results);
        let b = &mut *self.mesh.b;
        // The operands of a product may be padded with zeros.
        if matches!(op, Op::Dot(_) | Op::Convolution(_)) && !neutral::has_zero(b.dtype(values[0])) {
            values = values.iter().map(|&operand| b.convert(operand, DType::BF16)).collect();
        }
        if factors.iter().any(|(factor, axes)| matches!(factor.role, Role::Reduced | Role::Swept) && !axes.is_empty()) {
            terms::widen(b, &mut op, &mut values, &mut types);
        }

        let operands = tiles(values, operands);
        let mut work = Work { op, operands, reduced: Axes::new(), addressed: Vec::new(), presences: Vec::new() };
        for (factor, axes) in factors {
            self.adapt(node, &mut work, &factor, axes, &results[0]);
        }

        let Work { mut op, operands, reduced, addressed, presences } = work;
        let mut operands: Values = operands.iter().map(|operand| operand.value).collect();
        resize(&mut op, &types[0], &results[0]);
        let is_term = !results[0].unreduced.is_empty();
        if !reduced.is_empty() {
            let Some(reduction) = self.enter_once(&op, &mut operands, &reduced) else {
                let totals = self.reduce_twice(op, &operands, &presences, &reduced, &results[0]);
                let narrow = |(total, &result)| terms::decode(self.mesh.b, total, self.graph.dtype(result));
                return tiles(totals.into_iter().zip(&node.results).map(narrow).collect(), results);
            };
            results[0].unreduced.extend(reduced);
            results[0].reduction = reduction;
        }
        let values = if matches!(op, Op::RngBits(_)) && results[1].axes().next().is_some() {
            self.mesh.random_bits(operands[0], self.graph.ty(node.results[1]), &results[1])
        } else if !addressed.is_empty() {
            self.addressed(node, op, operands, &types, &addressed, is_term)
        } else if !presences.is_empty() {
            let shape = self.mesh.b.ty(operands[0]).shape.clone();
            let flags = neutral::present(self.mesh.b, &presences, &shape);
            reduce_where(self.mesh.b, op, &operands, flags, &types)
        } else {
            self.local(op, &operands, &types, &results[0])
        };
        tiles(values, results)
    }

    /// It may have no results, and is cut only along its batch.
    pub(super) fn custom_call(&mut self, node: &Node, wanted: &[Sharding]) -> Vec<Tile> {
        let Choice { operands, results, .. } = self.choose(node, wanted);
        let values = self.tiles_of(&node.operands, &operands);
        let types = self.result_types(node, &results);
        tiles(self.mesh.b.emit_many(node.op.clone(), &values, &types), results)
    }

    pub(super) fn result_types(&self, node: &Node, shardings: &[Sharding]) -> Vec<TensorType> {
        node.results.iter().zip(shardings).map(|(&each, to)| local_type(self.graph.ty(each), &to.dims)).collect()
    }

    /// Does what a factor's role asks for where `axes` cut it.
    fn adapt(&mut self, node: &Node, work: &mut Work, factor: &Factor, axes: Axes, result: &Sharding) {
        let first = factor.places[0].dims[0];
        let last = factor.places[factor.places.len() - 1].dims[0];
        let is_cut = |place: &Place| {
            work.operands.get(place.array).is_some_and(|operand| !operand.sharding.dims[place.dims[0]].is_empty())
        };
        match factor.role {
            Role::Shifted if !axes.is_empty() || factor.places.iter().any(is_cut) => {
                work.presences.extend(self.shift(node, &mut work.op, &mut work.operands, first, last, result));
            }
            Role::Reduced => {
                self.mask_padding(node, work, factor, &axes);
                work.reduced.extend(axes);
            }
            Role::Swept if !axes.is_empty() => {
                self.sweep(node, &mut work.op, &mut work.operands[0], first, &axes);
                work.reduced.extend(axes);
            }
            Role::Addressed if !axes.is_empty() => {
                if matches!(work.op, Op::DynamicSlice | Op::Gather { .. }) {
                    work.reduced.extend_from_slice(&axes);
                }
                work.addressed.push((first, axes));
            }
            _ => {}
        }
    }

    /// Keeps the padding at the end of unequal tiles out of the reduction over a factor.
    fn mask_padding(&mut self, node: &Node, work: &mut Work, factor: &Factor, axes: &[Axis]) {
        let first = &factor.places[0];
        let extent = self.graph.shape(node.operands[first.array])[first.dims[0]];
        if is_even(extent, axes) {
            return;
        }
        let length = tile(extent, axes);
        let flags = self.mesh.below(&[length], 0, |each| extent.saturating_sub(Axis::position(axes, each) * length));
        let Some(identity) = work.op.regions().first().map_or(Some(0.into()), |combine| neutral::identity(combine))
        else {
            return work.presences.push(Presence { dim: first.dims[0], flags });
        };
        let b = &mut *self.mesh.b;
        for place in &factor.places {
            let x = &mut work.operands[place.array].value;
            let ty = b.ty(*x).clone();
            let inside = b.broadcast(flags, &ty.shape, &place.dims);
            let identity = b.scalar(ty.dtype, identity);
            *x = b.select(inside, *x, identity);
        }
    }

    /// The operation on tiles that hold all that it reads.
    fn local(&mut self, op: Op, x: &[Value], types: &[TensorType], result: &Sharding) -> Values {
        let value = match op {
            Op::Constant(literal) if !literal.is_splat() => {
                let ty = literal.ty.clone();
                let whole = Tile { value: self.mesh.b.constant(literal), sharding: Sharding::replicated(ty.rank()) };
                self.mesh.reshard(whole, &ty, result)
            }
            Op::Iota { dim } if !result.dims[dim].is_empty() => {
                let axes = &result.dims[dim];
                let ty = &types[0];
                let start = self
                    .mesh
                    .index(ty.shape[dim] * Axis::count(axes), |each| Axis::position(axes, each) * ty.shape[dim]);
                let b = &mut *self.mesh.b;
                let positions = b.iota(b.dtype(start), &ty.shape, dim);
                let positions = b.add(positions, start);
                b.convert(positions, ty.dtype)
            }
            op => return self.mesh.b.emit_many(op, x, types),
        };
        Values::from_elem(value, 1)
    }

    /// Prepares an operation to give one term of its result for each position along `reduced`, and tells how the terms
    /// combine, unless its region has no identity. An initial value, or a scatter's input, enters only the first.
    fn enter_once(&mut self, op: &Op, x: &mut [Value], reduced: &[Axis]) -> Option<BinaryOp> {
        let (combine, initial) = match op {
            Op::Reduce { combine, .. } => (combine, 1),
            Op::Scatter { combine, .. } => (combine, 0),
            _ => return Some(BinaryOp::Add),
        };
        let identity = neutral::identity(combine)?;
        let reduction = combine.as_binary()?;
        let dtype = self.mesh.b.dtype(x[0]);
        let is_usual = |literal: &ir::Literal| {
            literal.is_splat() && reduction.identity(dtype).is_some_and(|usual| dtype.encode(usual) == literal.bits(0))
        };
        if !self.mesh.b.literal(x[initial]).is_some_and(is_usual) {
            let identity = self.mesh.b.scalar(dtype, identity);
            let first = self.mesh.look_up(DType::Bool, |each| (Axis::position(reduced, each) == 0).into());
            x[initial] = self.mesh.b.select(first, x[initial], identity);
        }
        Some(reduction)
    }

    /// A reduction with any region: every partition reduces its part without the initial values, and then the results
    /// of all parts with them.
    fn reduce_twice(
        &mut self,
        op: Op,
        x: &[Value],
        presences: &[Presence],
        reduced: &[Axis],
        sharding: &Sharding,
    ) -> Values {
        let Op::Reduce { dims, combine } = op else { unreachable!("only a reduction is cut without an identity") };
        let b = &mut *self.mesh.b;
        let input = b.ty(x[0]).clone();
        let flags = neutral::present(b, presences, &input.shape);
        let operands = neutral::with_flags(b, x, flags, false);
        let flagged = b.flagged_combiner(&combine);
        let parts = b.infer_many(Op::Reduce { dims, combine: flagged }, &operands);

        let mut operands: Values = parts[1..].iter().map(|&part| self.gather_parts(part, reduced, sharding)).collect();
        operands.extend_from_slice(&x[x.len() / 2..]);
        let again = Op::Reduce { dims: [0][..].into(), combine };
        if presences.is_empty() && input.elements() > 0 {
            return self.mesh.b.infer_many(again, &operands);
        }
        // Some partitions may hold nothing but padding.
        let flags = self.gather_parts(parts[0], reduced, sharding);
        let types = self.mesh.b.types(&parts[1..]);
        reduce_where(self.mesh.b, again, &operands, flags, &types)
    }

    /// The array of each partition along `axes`, in a new first dimension.
    fn gather_parts(&mut self, part: Value, axes: &[Axis], sharding: &Sharding) -> Value {
        let ty = self.mesh.b.ty(part).clone();
        let [row, rows] = [1, Axis::count(axes)].map(|count| ty.with_shape(&[&[count], &ty.shape[..]].concat()));
        let row = self.mesh.b.reshape(part, &row.shape);
        self.mesh.collective(CollectiveKind::AllGather { dim: 0 }, self.mesh.groups(axes, sharding), row, rows)
    }
}

/// A `Reduce` or a `ReduceWindow` of only the elements where `flags` holds.
fn reduce_where(b: &mut Builder, mut op: Op, x: &[Value], flags: Value, types: &[TensorType]) -> Values {
    for combine in op.regions_mut() {
        *combine = b.flagged_combiner(combine);
    }
    let operands = neutral::with_flags(b, x, flags, true);
    let types = [&[types[0].with_dtype(DType::Bool)], types].concat();
    b.emit_many(op, &operands, &types)[1..].into()
}

/// Changes the attributes that depend on sizes to those for a tile of the result.
fn resize(op: &mut Op, tile: &TensorType, sharding: &Sharding) {
    match op {
        Op::Constant(literal) if literal.is_splat() => literal.ty = tile.clone(),
        Op::Gather { dims, slice_sizes } => {
            for (&dim, &own) in dims.operand_window(slice_sizes.len()).iter().zip(&dims.window) {
                slice_sizes[dim] = tile.shape[own];
            }
        }
        Op::Convolution(dims) => {
            let parts = Axis::count(&sharding.dims[dims.output.feature]);
            for groups in [&mut dims.feature_groups, &mut dims.batch_groups] {
                *groups = groups.div_ceil(parts);
            }
        }
        _ => {}
    }
}
