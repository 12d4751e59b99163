//! A convolution over a dilated input, as the gradient of a strided one is, without the products with the holes.
//!
//! Along a dimension with dilation `d`, only every `d`th tap meets an element, and which ones depends on the result's
//! position modulo `d`: its *phase*. The phases that have equally many taps are the filters of one plain convolution.

use ir::{Builder, Convolution, Op, Shape, TensorType, Value, WindowDim};

use crate::cost::gemm::MIN_PRODUCTS_FOR_PHASES;

/// Takes the holes out of one dimension. What it adds may have them in another.
pub fn by_phases(b: &mut Builder, dims: &Convolution, operands: [Value; 2], result: &TensorType) -> Option<Value> {
    let has_holes = |window: &WindowDim| window.base_dilation > 1 && window.stride == 1 && window.window_dilation == 1;
    let axis = dims.window.iter().position(has_holes)?;
    let k = b.ty(operands[1]).elements() / result.shape[dims.output.feature];
    let window = dims.window[axis];
    let along = dims.output.spatial[axis];
    let dilation = window.base_dilation;
    let extent = result.shape[along];
    if dims.feature_groups * dims.batch_groups > 1
        || result.elements().saturating_mul(k) < MIN_PRODUCTS_FOR_PHASES
        || dilation > extent
    {
        return None;
    }
    // The results are counted from the first phase of the position whose taps begin at the input's first element.
    let first = dilation as i64 - 1 - window.pad_low;
    let skipped = first.rem_euclid(dilation as i64) as u64;
    let positions = (skipped + extent).div_ceil(dilation);
    let phases = Phases { dims, axis, operands, result, positions, pad_low: -first.div_euclid(dilation as i64) };

    let taps = window.size / dilation;
    let longer = window.size % dilation;
    let kinds = [(longer..dilation, taps), (0..longer, taps + 1)].into_iter().filter(|kind| !kind.0.is_empty());
    let parts: Vec<Value> = kinds.map(|(first_taps, taps)| phases.convolve(b, first_taps, taps)).collect();
    let joined = b.concatenate(&parts, along + 1);
    let interleaved = b.reshape(joined, &replaced(&result.shape, along, &[positions * dilation]));
    Some(b.slice_dim(interleaved, along, skipped..skipped + extent))
}

struct Phases<'a> {
    dims: &'a Convolution,
    /// Which of the spatial dimensions.
    axis: usize,
    operands: [Value; 2],
    result: &'a TensorType,
    /// The results of each phase, and the padding before the first.
    positions: u64,
    pad_low: i64,
}

impl Phases<'_> {
    /// The results of the phases that begin with the given taps, the last first, in a dimension after the spatial one.
    fn convolve(&self, b: &mut Builder, first_taps: std::ops::Range<u64>, taps: u64) -> Value {
        let Phases { dims, axis, result, positions, pad_low, .. } = *self;
        let count = first_taps.end - first_taps.start;
        let along = dims.output.spatial[axis];
        let feature = dims.output.feature;
        if taps == 0 {
            return b.splat(result.dtype, &replaced(&result.shape, along, &[positions, count]), 0);
        }
        let kernel = self.filters(b, first_taps, taps);
        let mut plain = dims.clone();
        plain.window[axis] = WindowDim { size: taps, pad_low, base_dilation: 1, ..dims.window[axis] };
        let shape = replaced(&result.shape, along, &[positions]);
        let merged = result.with_shape(&replaced(&shape, feature, &[count * shape[feature]]));
        let sums = b.emit(Op::Convolution(plain.into()), &[self.operands[0], kernel], merged);
        let apart = b.reshape(sums, &replaced(&shape, feature, &[count, shape[feature]]));
        b.move_dim(apart, feature, along + 1)
    }

    /// The kernel, with each of those phases as filters of its own.
    fn filters(&self, b: &mut Builder, first_taps: std::ops::Range<u64>, taps: u64) -> Value {
        let kernel = self.operands[1];
        let window = self.dims.window[self.axis];
        let along = self.dims.kernel.spatial[self.axis];
        let outer = self.dims.kernel.outer;
        let shape = replaced(b.shape(kernel), along, &[taps]);
        let zero = b.scalar(b.dtype(kernel), 0);
        let count = first_taps.end - first_taps.start;
        // The slice drops whatever padding this adds.
        let whole = b.pad_dim(kernel, zero, along, 0, (taps * window.base_dilation) as i64 - window.size as i64);
        let by_phase = b.reshape(whole, &replaced(&shape, along, &[taps, window.base_dilation]));
        let own = b.slice_dim(by_phase, along + 1, first_taps);
        let ordered = b.reverse(own, &[along + 1]);
        let beside = b.move_dim(ordered, along + 1, outer);
        b.reshape(beside, &replaced(&shape, outer, &[count * shape[outer]]))
    }
}

/// The shape with other extents in place of one dimension.
fn replaced(shape: &[u64], dim: usize, extents: &[u64]) -> Shape {
    [&shape[..dim], extents, &shape[dim + 1..]].concat().into()
}
