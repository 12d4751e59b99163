//! Changes the sharding of an array, with as little traffic as it can.

use ir::{
    Axes, Axis, BinaryOp, Builder, Collective, CollectiveKind, DType, Members, Op, Sharding, Spmd, TensorType, Value,
};
use rustc_hash::FxHashMap;

use super::axes::{common_prefix, groups, is_even, local_type, parts, prefix_where, tile, without};
use super::local::Tile;
use super::terms;
use super::warnings::{MIN_LARGE_BYTES, Warnings};
use crate::collectives::look_up;

/// Builds the work of one partition among others.
pub(super) struct Mesh<'a> {
    pub b: &'a mut Builder,
    pub partitions: u32,
    /// The axes along which partitions work on unrelated arrays.
    pub manual: &'a [Axis],
    pub warnings: &'a Warnings,
}

impl Mesh<'_> {
    /// A scalar that depends on the partition.
    pub fn look_up(&mut self, dtype: DType, entry: impl Fn(usize) -> u64) -> Value {
        let partition = self.b.infer(Op::Spmd(Spmd::PartitionId.into()), &[]);
        look_up(self.b, dtype, &(0..self.partitions as usize).map(entry).collect::<Vec<_>>(), partition)
    }

    /// As [`Self::look_up`], of a type that holds positions up to `limit`.
    pub fn index(&mut self, limit: u64, entry: impl Fn(usize) -> u64) -> Value {
        self.look_up(if limit <= i32::MAX as u64 { DType::I32 } else { DType::I64 }, entry)
    }

    /// Whether the position along `dim` in a tile of this shape is below a bound that depends on the partition.
    pub fn below(&mut self, shape: &[u64], dim: usize, bound: impl Fn(usize) -> u64) -> Value {
        let bound = self.index(shape[dim], |partition| bound(partition).min(shape[dim]));
        let position = self.b.iota(self.b.dtype(bound), shape, dim);
        self.b.lt(position, bound)
    }

    /// The partitions that differ along `axes`, and agree along the other axes of `sharding`.
    pub fn groups(&self, axes: &[Axis], sharding: &Sharding) -> Vec<Vec<u32>> {
        groups(self.partitions, axes, &without(&sharding.axes().chain(self.manual).cloned().collect::<Axes>(), axes))
    }

    pub fn collective(&mut self, kind: CollectiveKind, groups: Vec<Vec<u32>>, x: Value, ty: TensorType) -> Value {
        self.b.emit(
            Op::Spmd(Spmd::Collective(Collective { kind, groups, members: Members::Partitions }).into()),
            &[x],
            ty,
        )
    }

    /// Where a block begins that starts at `start` along `dim`.
    pub fn starts(&mut self, rank: usize, dim: usize, start: Value) -> Vec<Value> {
        let zero = self.b.full_like(start, 0);
        (0..rank).map(|each| if each == dim { start } else { zero }).collect()
    }

    /// The tile of an array of type `ty` under the sharding `to`.
    pub fn reshard(&mut self, mut x: Tile, ty: &TensorType, to: &Sharding) -> Value {
        self.reduce(&mut x, ty, to);
        x.value = terms::decode(self.b, x.value, ty.dtype);
        for dim in 0..ty.rank() {
            self.cut(&mut x, ty, dim, &to.dims[dim]);
        }
        self.permute(&mut x, to);
        for from in 0..ty.rank() {
            for dim in (0..ty.rank()).filter(|&dim| dim != from) {
                self.transfer(&mut x, ty, from, dim, to);
            }
        }
        if ty.bytes() >= MIN_LARGE_BYTES && swells(ty, &x.sharding, to) {
            self.rebalance(&mut x, ty, to);
            if swells(ty, &x.sharding, to) {
                let what = "passes through a larger part of the array than either sharding has, up to all of it";
                self.warnings.made_whole("a change of sharding", &self.b.location, what, ty);
            }
        }
        for (dim, &extent) in ty.shape.iter().enumerate() {
            let kept = kept(extent, &x.sharding.dims[dim], &to.dims[dim]);
            let unreduced = if to.reduction == BinaryOp::Add { &to.unreduced[..] } else { &[] };
            self.join(&mut x, dim, extent, kept, unreduced);
        }
        for dim in 0..ty.rank() {
            self.cut(&mut x, ty, dim, &to.dims[dim]);
        }

        // A sum of one term and zeros; a maximum or a minimum of equal terms.
        let spread = without(&to.unreduced, &x.sharding.unreduced);
        if spread.is_empty() || to.reduction != BinaryOp::Add {
            return x.value;
        }
        let first = self.look_up(DType::Bool, |partition| (Axis::position(&spread, partition) == 0).into());
        let zeros = self.b.full_like(x.value, 0);
        self.b.select(first, x.value, zeros)
    }

    /// Combines the terms that `to` does not keep apart. Where it cuts a dimension by their axes, each partition
    /// gets only its own part of the sum.
    fn reduce(&mut self, x: &mut Tile, ty: &TensorType, to: &Sharding) {
        let apart = if to.reduction == x.sharding.reduction { &to.unreduced[..] } else { &[] };
        if without(&x.sharding.unreduced, apart).is_empty() {
            return;
        }
        let combine = self.b.combiner(x.sharding.reduction, self.b.dtype(x.value));
        for dim in (0..ty.rank()).filter(|&dim| is_even(ty.shape[dim], &to.dims[dim])) {
            let further = to.dims[dim].strip_prefix(&x.sharding.dims[dim][..]).unwrap_or_default();
            let axes = prefix_where(further, |axes| without(axes, &x.sharding.unreduced).is_empty());
            if !axes.is_empty() {
                x.sharding.dims[dim].extend_from_slice(axes);
                x.sharding.unreduced = without(&x.sharding.unreduced, axes);
                self.exchange(CollectiveKind::ReduceScatter { dim, combine: combine.clone() }, axes, x, ty);
            }
        }
        let axes = without(&x.sharding.unreduced, apart);
        if !axes.is_empty() {
            x.sharding.unreduced = without(&x.sharding.unreduced, &axes);
            self.exchange(CollectiveKind::AllReduce(combine), &axes, x, ty);
        }
    }

    /// Runs a collective along `axes` that gives `x` the sharding which it already states.
    fn exchange(&mut self, kind: CollectiveKind, axes: &[Axis], x: &mut Tile, ty: &TensorType) {
        // Terms may have another type than the array, and one more dimension.
        let mut result = self.b.ty(x.value).clone();
        result.shape[..ty.rank()].copy_from_slice(&local_type(ty, &x.sharding.dims).shape);
        x.value = self.collective(kind, self.groups(axes, &x.sharding), x.value, result);
    }

    /// Cuts a dimension further towards `wanted`, as far as each partition has its new part already.
    fn cut(&mut self, x: &mut Tile, ty: &TensorType, dim: usize, wanted: &[Axis]) {
        let Some(further) = wanted.strip_prefix(&x.sharding.dims[dim][..]) else { return };
        let axes = prefix_where(further, |axes| Axis::independent(x.sharding.axes().chain(self.manual).chain(axes)));
        if axes.is_empty() || !is_even(ty.shape[dim], wanted) && axes != wanted {
            return;
        }
        x.sharding.dims[dim].extend_from_slice(axes);
        let shape = local_type(ty, &x.sharding.dims).shape;
        let zero = self.b.scalar(ty.dtype, 0);
        let extent = shape[dim] * Axis::count(axes);
        let padded = self.b.pad_dim(x.value, zero, dim, 0, extent as i64 - self.b.shape(x.value)[dim] as i64);
        let start = self.index(extent, |partition| Axis::position(axes, partition) * shape[dim]);
        let starts = self.starts(ty.rank(), dim, start);
        x.value = self.b.dynamic_slice(padded, &starts, &shape);
    }

    /// Gives `x` tiles of the shape that `to` has, by whichever axes are at hand, and then hands them over.
    fn rebalance(&mut self, x: &mut Tile, ty: &TensorType, to: &Sharding) {
        let is_regular =
            |dim: usize| is_even(ty.shape[dim], &x.sharding.dims[dim]) && is_even(ty.shape[dim], &to.dims[dim]);
        if !(0..ty.rank()).all(is_regular) || !x.sharding.unreduced.is_empty() || !to.unreduced.is_empty() {
            return;
        }
        let divides = |axes: &[Axis], dim: usize| is_even(Axis::count(&to.dims[dim]), axes);
        let further =
            |x: &Tile, dim: usize, axis: &Axis| [&x.sharding.dims[dim][..], std::slice::from_ref(axis)].concat();
        for (dim, axis) in (0..ty.rank()).flat_map(|dim| to.axes().map(move |axis| (dim, axis))) {
            let wanted = further(x, dim, axis);
            if parts(&x.sharding) < parts(to) && divides(&wanted, dim) {
                self.cut(x, ty, dim, &wanted);
            }
        }
        for (from, dim) in (0..ty.rank()).flat_map(|from| (0..ty.rank()).map(move |dim| (from, dim))) {
            let mut left = x.sharding.dims[from].clone();
            let mut grown = x.sharding.dims[dim].clone();
            while from != dim && !divides(&left, from) && divides(&[&grown[..], &left[left.len() - 1..]].concat(), dim)
            {
                grown.insert(x.sharding.dims[dim].len(), left.remove(left.len() - 1));
            }
            let axes = x.sharding.dims[from].split_off(left.len());
            if !axes.is_empty() {
                x.sharding.dims[dim] = grown;
                self.exchange(CollectiveKind::AllToAll { split: dim, concatenate: from }, &axes, x, ty);
            }
        }
        for (dim, &extent) in ty.shape.iter().enumerate() {
            let kept = prefix_where(&x.sharding.dims[dim], |axes| divides(axes, dim)).len();
            self.join(x, dim, extent, kept, &[]);
        }
        self.permute(x, to);
    }

    /// Hands whole tiles to the partitions that want them, if `to` has tiles of the same shape.
    fn permute(&mut self, x: &mut Tile, to: &Sharding) {
        let same_tiles = x.sharding.dims.iter().map(Axis::count).eq(to.dims.iter().map(Axis::count));
        if !same_tiles || x.sharding.dims == to.dims {
            return;
        }
        let moved = Sharding { dims: to.dims.clone(), ..x.sharding.clone() };
        let key = |sharding: &Sharding, partition: u32| {
            Axis::position(sharding.axes().chain(self.manual), partition as usize)
        };
        let (staying, moving): (Vec<u32>, Vec<u32>) =
            (0..self.partitions).partition(|&each| key(&x.sharding, each) == key(&moved, each));
        let mut holders: FxHashMap<u64, Vec<u32>> = FxHashMap::default();
        for &each in &moving {
            holders.entry(key(&x.sharding, each)).or_default().push(each);
        }
        let pairs = moving.iter().filter_map(|&each| Some(vec![holders.get_mut(&key(&moved, each))?.pop()?, each]));
        let pairs = pairs.chain(staying.iter().map(|&each| vec![each, each])).collect();
        *x = Tile {
            value: self.collective(CollectiveKind::Permute, pairs, x.value, self.b.ty(x.value).clone()),
            sharding: moved,
        };
    }

    /// Moves the last axes of dimension `from` to dimension `dim`, if `to` has them next there.
    fn transfer(&mut self, x: &mut Tile, ty: &TensorType, from: usize, dim: usize, to: &Sharding) {
        let held = &x.sharding.dims[from];
        let further = to.dims[dim].strip_prefix(&x.sharding.dims[dim][..]).unwrap_or_default();
        let Some(start) = (0..held.len()).find(|&start| further.starts_with(&held[start..])) else { return };
        if is_even(ty.shape[from], held) && is_even(ty.shape[dim], &to.dims[dim]) {
            let axes = x.sharding.dims[from].split_off(start);
            x.sharding.dims[dim].extend_from_slice(&axes);
            self.exchange(CollectiveKind::AllToAll { split: dim, concatenate: from }, &axes, x, ty);
        }
    }

    /// Undoes the cuts of a dimension by all but its first `kept` axes. Along `unreduced`, terms of a sum will do.
    pub fn join(&mut self, x: &mut Tile, dim: usize, extent: u64, kept: usize, unreduced: &[Axis]) {
        let axes = x.sharding.dims[dim].split_off(kept);
        if axes.is_empty() {
            return;
        }
        let mut joined = self.b.ty(x.value).clone();
        let part = joined.shape[dim];
        joined.shape[dim] *= Axis::count(&axes);
        let whole = if without(&axes, unreduced).is_empty() {
            // Each partition's own part among zeros is a term of the whole.
            let start = self.index(joined.shape[dim], |partition| Axis::position(&axes, partition) * part);
            let zeros = self.b.splat(joined.dtype, &joined.shape, 0);
            let starts = self.starts(joined.rank(), dim, start);
            x.sharding.unreduced.extend(axes);
            self.b.dynamic_update_slice(zeros, x.value, &starts)
        } else {
            self.collective(CollectiveKind::AllGather { dim }, self.groups(&axes, &x.sharding), x.value, joined)
        };
        x.value = self.b.slice_dim(whole, dim, 0..tile(extent, &x.sharding.dims[dim]));
    }
}

/// Whether joining tiles and cutting them again would go through larger ones than those at either end.
fn swells(ty: &TensorType, from: &Sharding, to: &Sharding) -> bool {
    let between = |dim: usize| Axis::count(&from.dims[dim][..kept(ty.shape[dim], &from.dims[dim], &to.dims[dim])]);
    (0..ty.rank()).map(between).product::<u64>() < parts(from).min(parts(to))
}

/// How many axes a dimension keeps on its way from one sharding to another. Unequal tiles do not nest.
fn kept(extent: u64, from: &[Axis], to: &[Axis]) -> usize {
    if from == to || is_even(extent, from) && is_even(extent, to) { common_prefix(from, to).len() } else { 0 }
}
