//! The operations that move elements: each finds, for a position of the result, the element that goes there.

use super::{at, generate};
use crate::{IndexedDims, Literal, Op, Shape, TensorType, other_dims};

pub(super) fn apply(op: &Op, operands: &[&Literal], ty: &TensorType) -> Option<Literal> {
    let x = *operands.first()?;
    let rank = x.ty.rank();
    let extents = &x.ty.shape;
    let read = |coordinate: &dyn Fn(usize) -> u64| at(x, &(0..rank).map(coordinate).collect::<Shape>());
    let clamped = |start: i128, dim: usize, size: u64| start.clamp(0, (extents[dim] - size).into()) as u64;
    let starts = |scalars: &[&Literal], sizes: &[u64]| -> Shape {
        (0..rank).map(|dim| clamped(scalars[dim].get(0).as_i128(), dim, sizes[dim])).collect()
    };
    match op {
        Op::Reshape => Some(Literal { ty: ty.clone(), bytes: x.bytes.clone() }),
        Op::Bitcast => Some(bitcast(x, ty)),
        Op::Broadcast { dims } => generate(ty, |i| Some(read(&|d| if extents[d] == 1 { 0 } else { i[dims[d]] }))),
        Op::Transpose { permutation } => {
            let inverse = crate::inverse_permutation(permutation);
            generate(ty, |i| Some(read(&|d| i[inverse[d]])))
        }
        Op::Slice { starts, strides } => generate(ty, |i| Some(read(&|d| starts[d] + i[d] * strides[d]))),
        Op::Reverse { dims } => {
            generate(ty, |i| Some(read(&|d| if dims.contains(&d) { extents[d] - 1 - i[d] } else { i[d] })))
        }
        Op::Pad { low, interior } => generate(ty, |i| {
            let source = (0..rank).map(|d| undilate(i[d] as i64 - low[d], interior[d] + 1, extents[d]));
            Some(source.collect::<Option<Shape>>().map_or(operands[1].bits(0), |source| at(x, &source)))
        }),
        Op::Concatenate { dim } => generate(ty, |i| {
            let mut source = Shape::from(i);
            operands.iter().find_map(|part| match source[*dim].checked_sub(part.ty.shape[*dim]) {
                Some(beyond) => {
                    source[*dim] = beyond;
                    None
                }
                None => Some(at(part, &source)),
            })
        }),
        Op::DynamicSlice => {
            let starts = starts(&operands[1..], &ty.shape);
            generate(ty, |i| Some(read(&|d| starts[d] + i[d])))
        }
        Op::DynamicUpdateSlice => {
            let sizes = &operands[1].ty.shape;
            let starts = starts(&operands[2..], sizes);
            generate(ty, |i| {
                let source = (0..rank).map(|d| undilate(i[d] as i64 - starts[d] as i64, 1, sizes[d]));
                Some(source.collect::<Option<Shape>>().map_or(at(x, i), |source| at(operands[1], &source)))
            })
        }
        Op::Gather { dims, slice_sizes } if x.ty.elements() > 0 => generate(ty, |i| {
            let (starts, offsets) = window_of(dims, operands[1], rank, i);
            Some(read(&|d| clamped(starts[d], d, slice_sizes[d].max(1)) + offsets[d]))
        }),
        _ => None,
    }
}

/// The element of `extent`, spaced `dilation` apart, that lies at `position`.
pub(super) fn undilate(position: i64, dilation: u64, extent: u64) -> Option<u64> {
    let position = u64::try_from(position).ok()?;
    (position.is_multiple_of(dilation) && position / dilation < extent).then_some(position / dilation)
}

/// For a position of a gather's result or a scatter's updates: where its window starts in the operand, and its offset
/// in that window.
pub(super) fn window_of(dims: &IndexedDims, indices: &Literal, rank: usize, position: &[u64]) -> (Vec<i128>, Vec<u64>) {
    let batch: Shape = other_dims(position.len(), &dims.window).iter().map(|&dim| position[dim]).collect();
    let mut starts = vec![0; rank];
    let mut offsets = vec![0; rank];
    for (component, &dim) in dims.index_map.iter().enumerate() {
        starts[dim] = indices.ty.dtype.decode(at(indices, &[&batch[..], &[component as u64]].concat())).as_i128();
    }
    for (&dim, &indices_dim) in dims.operand_batch.iter().zip(&dims.indices_batch) {
        starts[dim] = batch[indices_dim].into();
    }
    for (&dim, &window_dim) in dims.operand_window(rank).iter().zip(&dims.window) {
        offsets[dim] = position[window_dim];
    }
    (starts, offsets)
}

fn bitcast(x: &Literal, ty: &TensorType) -> Literal {
    let (from, to) = (u64::from(x.ty.dtype.bits()), u64::from(ty.dtype.bits()));
    let element = |position: u64| match from >= to {
        true => (x.bits(position * to / from) >> (position * to % from)) & (u128::MAX >> (128 - to)),
        false => (0..to / from).map(|part| x.bits(position * (to / from) + part) << (part * from)).sum(),
    };
    Literal::from_bits(ty.clone(), (0..ty.elements()).map(element))
}
