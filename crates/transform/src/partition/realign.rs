//! Gives each partition any range of a sharded dimension, with traffic only between those whose ranges overlap.

use std::ops::Range;

use ir::{Axis, BinaryOp, CollectiveKind, DType, Value};

use super::local::Tile;
use super::reshard::Mesh;

/// The positions that each partition wants of one dimension, after its elements have been spread `dilation` apart.
pub(super) struct Window {
    pub dim: usize,
    pub dilation: u64,
    pub starts: Vec<i64>,
    pub length: u64,
}

impl Mesh<'_> {
    /// The window of a dimension that has this extent in all, with the scalar `fill` where it has no element.
    pub fn realign(&mut self, mut x: Tile, extent: u64, window: &Window, fill: Value) -> Value {
        let dim = window.dim;
        let length = window.length as i64;
        let starts = &window.starts;
        let mut shape = self.b.ty(x.value).shape.clone();
        let held = std::mem::replace(&mut shape[dim], window.length);
        let mut result = self.b.broadcast(fill, &shape, &[]);
        if extent == 0 || length == 0 {
            return result;
        }
        let reached =
            |part: i64| starts.iter().map(|start| (start.rem_euclid(part) + length - 1) / part + 1).max().unwrap_or(0);
        if reached((held * window.dilation) as i64) > Axis::count(&x.sharding.dims[dim]).max(3) as i64 {
            self.join(&mut x, dim, extent, 0, &[]);
        }
        x.value = self.dilate(x.value, dim, window.dilation, fill);
        let extent = ((extent - 1) * window.dilation + 1) as i64;
        let part = self.b.shape(x.value)[dim] as i64;

        // Each partition takes one piece after another, from the holders of consecutive parts.
        let axes = &x.sharding.dims[dim];
        let groups = self.groups(axes, &x.sharding);
        for piece in 0..if axes.is_empty() { 1 } else { reached(part) } {
            let holder =
                |partition: usize| if axes.is_empty() { 0 } else { starts[partition].div_euclid(part) + piece };
            let wanted = |partition: usize| {
                let start = starts[partition];
                let base = holder(partition) * part;
                let range = start.max(base).max(0) - base..(start + length).min(base + part).min(extent) - base;
                (!range.is_empty()).then_some(range)
            };
            let ranges: Vec<Option<Range<i64>>> = (0..starts.len()).map(wanted).collect();
            let Some(hull) = ranges.iter().flatten().cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            else {
                continue;
            };
            // A partition that wants nothing of this piece is left out.
            let pair = |group: &[u32], to: u32| {
                ranges[to as usize].as_ref().map(|_| vec![group[holder(to as usize) as usize], to])
            };
            let pairs = Vec::from_iter(groups.iter().flat_map(|group| group.iter().filter_map(|&to| pair(group, to))));
            let sent = self.b.slice_dim(x.value, dim, hull.start as u64..hull.end as u64);
            let received = match pairs.iter().all(|pair| pair[0] == pair[1]) {
                true => sent,
                false => self.collective(CollectiveKind::Permute, pairs, sent, self.b.ty(sent).clone()),
            };

            // Where the window starts within the holder's part.
            let offset = |partition: usize| starts[partition] - holder(partition) * part;
            let offsets: Vec<_> =
                (0..starts.len()).map(|each| ranges[each].as_ref().map(|_| offset(each) - hull.start)).collect();
            let placed = self.shift(received, dim, &offsets, &shape, fill);
            let bound = |each: usize, end: fn(&Range<i64>) -> i64| {
                ranges[each].as_ref().map_or(0, |range| (end(range) - offset(each)) as u64)
            };
            let early = self.below(&shape, dim, |each| bound(each, |range| range.start));
            let in_time = self.below(&shape, dim, |each| bound(each, |range| range.end));
            let inside = self.b.xor(early, in_time);
            result = self.b.select(inside, placed, result);
        }
        result
    }

    /// Whether each position of the window holds an element of a dimension of this extent.
    pub fn has_element(&mut self, extent: u64, window: &Window) -> Value {
        // A position before the first wraps around, and so lies beyond the last.
        let start = self.look_up(DType::U64, |each| window.starts[each] as u64);
        let b = &mut *self.b;
        let steps = b.iota(DType::U64, &[window.length], 0);
        let positions = b.add(steps, start);
        let [end, dilation, zero] = [extent * window.dilation, window.dilation, 0].map(|x| b.scalar(DType::U64, x));
        let inside = b.lt(positions, end);
        let offsets = b.binary(BinaryOp::Remainder, positions, dilation);
        let aligned = b.equal(offsets, zero);
        b.and(inside, aligned)
    }

    fn dilate(&mut self, x: Value, dim: usize, dilation: u64, fill: Value) -> Value {
        let mut ty = self.b.ty(x).clone();
        ty.shape[dim] *= dilation;
        let interior = (0..ty.rank()).map(|each| if each == dim { dilation - 1 } else { 0 }).collect();
        self.b.emit(ir::Op::Pad { low: vec![0; ty.rank()], interior }, &[x, fill], ty)
    }

    /// The block of `shape` that starts at each partition's offset along `dim`, and may reach beyond `x`. A partition
    /// without an offset gets anything.
    fn shift(&mut self, x: Value, dim: usize, offsets: &[Option<i64>], shape: &[u64], fill: Value) -> Value {
        let stated = || offsets.iter().flatten().copied();
        let least = stated().min().unwrap_or(0);
        let greatest = stated().max().unwrap_or(0);
        let padded = self.b.pad_dim(x, fill, dim, -least, greatest + shape[dim] as i64 - self.b.shape(x)[dim] as i64);
        let start =
            self.index(self.b.shape(padded)[dim], |each| offsets[each].map_or(0, |offset| (offset - least) as u64));
        let starts = self.starts(shape.len(), dim, start);
        self.b.dynamic_slice(padded, &starts, shape)
    }
}
