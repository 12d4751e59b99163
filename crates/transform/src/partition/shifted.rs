//! Slices, pads, reversals, concatenations and windows along dimensions that are sharded. Each partition fetches the
//! range of the operand that its part of the result reads, and then runs the operation without an offset.

use ir::{Axis, Node, Op, Sharding, Value, WindowDim};

use super::axes::tile;
use super::local::{Partitioner, Tile};
use super::neutral::{self, Presence};
use super::realign::Window;

/// What the elements of a result read along one dimension: element `i` reads `span` positions from `first + i * step`.
struct Reads {
    first: i64,
    step: i64,
    span: u64,
    dilation: u64,
}

impl Reads {
    const SAME: Reads = Reads { first: 0, step: 1, span: 1, dilation: 1 };

    /// Takes the offset and the base dilation out of a window.
    fn of_window(window: &mut WindowDim) -> Reads {
        let span = (window.size - 1) * window.window_dilation + 1;
        let reads = Reads { first: -window.pad_low, step: window.stride as i64, span, dilation: window.base_dilation };
        (window.pad_low, window.base_dilation) = (0, 1);
        reads
    }

    /// Whether any of `count` elements, with a positive step, reads a position where an array of this extent has none.
    fn meets_padding(&self, extent: i64, count: u64) -> bool {
        self.first < 0 || self.dilation > 1 || self.first + (count as i64 - 1) * self.step + self.span as i64 > extent
    }

    /// What each partition reads, where `axes` cut the result into parts of one extent.
    fn window(&self, dim: usize, axes: &[Axis], part: u64, partitions: u32) -> Window {
        let reach = part.saturating_sub(1) as i64 * self.step;
        let start = |partition| self.first + (Axis::position(axes, partition) * part) as i64 * self.step + reach.min(0);
        let length = if part == 0 { 0 } else { reach.unsigned_abs() + self.span };
        Window { dim, dilation: self.dilation, starts: (0..partitions as usize).map(start).collect(), length }
    }
}

impl Partitioner<'_> {
    /// Realigns dimension `dim` of the operands to dimension `place` of the result, which is sharded as `to`, and
    /// changes `op` to match. For a window with no identity to fill its padding with, tells where that is.
    pub(super) fn shift(
        &mut self,
        node: &Node,
        op: &mut Op,
        operands: &mut Vec<Tile>,
        dim: usize,
        place: usize,
        to: &Sharding,
    ) -> Option<Presence> {
        let axes = &to.dims[place];
        let result = self.graph.ty(node.results[0]);
        let part = tile(result.shape[place], axes);
        let extent = self.graph.shape(node.operands[0])[dim] as i64;
        let dtype = self.mesh.b.dtype(operands[0].value);
        let zero = self.mesh.b.scalar(dtype, 0);
        let mut presence = None;
        let (reads, fills) = match op {
            Op::Slice { starts, strides } => (
                Reads { first: std::mem::take(&mut starts[dim]) as i64, step: strides[dim] as i64, ..Reads::SAME },
                vec![zero],
            ),
            Op::Reverse { .. } => (Reads { first: extent - 1, step: -1, ..Reads::SAME }, vec![zero]),
            Op::Pad { low, interior } => {
                let first = -std::mem::take(&mut low[dim]);
                let dilation = std::mem::take(&mut interior[dim]) + 1;
                (Reads { first, dilation, ..Reads::SAME }, vec![operands[1].value])
            }
            Op::ReduceWindow { window, combine } => {
                let reads = Reads::of_window(&mut window[dim]);
                if let Some(identity) = neutral::identity(combine) {
                    (reads, vec![self.mesh.b.scalar(dtype, identity)])
                } else {
                    if reads.meets_padding(extent, result.shape[place]) {
                        let window = reads.window(dim, axes, part, self.mesh.partitions);
                        presence = Some(Presence { dim, flags: self.mesh.has_element(extent as u64, &window) });
                    }
                    (reads, operands[operands.len() / 2..].iter().map(|initial| initial.value).collect())
                }
            }
            Op::Convolution(dims) => {
                let number = dims.input.spatial.iter().position(|&each| each == dim).unwrap_or_default();
                (Reads::of_window(&mut dims.window[number]), vec![zero])
            }
            _ => {
                self.interleave(node, operands, dim, axes, zero);
                return None;
            }
        };
        for ((operand, &global), fill) in operands.iter_mut().zip(&node.operands).zip(fills) {
            operand.value = self.fetch(operand.clone(), global, dim, &reads, (axes, part), fill);
            operand.sharding.dims[dim] = axes.clone();
        }
        presence
    }

    /// Realigns dimension `dim` of a convolution's input to the part of the kernel that `axes` cut, and changes `op` to
    /// match.
    pub(super) fn sweep(&mut self, node: &Node, op: &mut Op, input: &mut Tile, dim: usize, axes: &[Axis]) {
        let Op::Convolution(dims) = op else { return };
        let number = dims.input.spatial.iter().position(|&each| each == dim).unwrap_or_default();
        let window = &mut dims.window[number];
        let outputs = self.graph.shape(node.results[0])[dims.output.spatial[number]];
        let step = window.window_dilation as i64;
        let span = outputs.saturating_sub(1) * window.stride + 1;
        let reads = Reads { step, span, ..Reads::of_window(window) };
        window.size = tile(window.size, axes);
        let zero = self.mesh.b.scalar(self.mesh.b.dtype(input.value), 0);
        input.value = self.fetch(input.clone(), node.operands[0], dim, &reads, (axes, window.size), zero);
    }

    /// What this partition's part of a result reads of `global`, where `axes` cut the result into parts of one extent.
    fn fetch(
        &mut self,
        x: Tile,
        global: Value,
        dim: usize,
        reads: &Reads,
        (axes, part): (&[Axis], u64),
        fill: Value,
    ) -> Value {
        let window = reads.window(dim, axes, part, self.mesh.partitions);
        self.mesh.realign(x, self.graph.shape(global)[dim], &window, fill)
    }

    /// Leaves a concatenation one operand, which is this partition's part of its result.
    fn interleave(&mut self, node: &Node, operands: &mut Vec<Tile>, dim: usize, axes: &[Axis], zero: Value) {
        let part = tile(self.graph.shape(node.results[0])[dim], axes);
        let mut offset = 0;
        let mut joined = None;
        for (operand, &global) in operands.iter().zip(&node.operands) {
            let reads = Reads { first: -(offset as i64), ..Reads::SAME };
            let placed = self.fetch(operand.clone(), global, dim, &reads, (axes, part), zero);
            let shape = self.mesh.b.ty(placed).shape.clone();
            let before =
                self.mesh.below(&shape, dim, |each| u64::saturating_sub(offset, Axis::position(axes, each) * part));
            joined = Some(joined.map_or(placed, |earlier| self.mesh.b.select(before, earlier, placed)));
            offset += self.graph.shape(global)[dim];
        }
        operands.truncate(1);
        operands[0].value = joined.unwrap_or(zero);
    }
}
