//! Arithmetic on axes, and on the tiles that they cut.

use ir::{Axes, Axis, Shape, Sharding, TensorType};

/// The extent of each part of a dimension. Where they do not divide it, the last parts end in padding of any value.
pub(super) fn tile(extent: u64, axes: &[Axis]) -> u64 {
    extent.div_ceil(Axis::count(axes))
}

/// How many different tiles there are.
pub(super) fn parts(sharding: &Sharding) -> u64 {
    sharding.dims.iter().map(Axis::count).product()
}

pub(super) fn local_type(ty: &TensorType, dims: &[Axes]) -> TensorType {
    ty.with_shape(&ty.shape.iter().zip(dims).map(|(&extent, axes)| tile(extent, axes)).collect::<Shape>())
}

pub(super) fn is_even(extent: u64, axes: &[Axis]) -> bool {
    extent.is_multiple_of(Axis::count(axes))
}

/// The longest beginning of `axes` of which all beginnings are `allowed`.
pub(super) fn prefix_where(axes: &[Axis], allowed: impl Fn(&[Axis]) -> bool) -> &[Axis] {
    &axes[..(1..=axes.len()).take_while(|&length| allowed(&axes[..length])).count()]
}

pub(super) fn common_prefix<'a>(one: &'a [Axis], other: &[Axis]) -> &'a [Axis] {
    &one[..one.iter().zip(other).take_while(|(one, other)| one == other).count()]
}

pub(super) fn without(axes: &[Axis], dropped: &[Axis]) -> Axes {
    axes.iter().filter(|axis| !dropped.contains(axis)).cloned().collect()
}

/// A sharding as a region sees it that is manual along some axes.
pub(super) fn within(sharding: &Sharding, manual: &[Axis]) -> Sharding {
    let dims = sharding.dims.iter().map(|axes| without(axes, manual)).collect();
    Sharding { dims, unreduced: without(&sharding.unreduced, manual), ..sharding.clone() }
}

/// The axes that cut the dimensions `dims`, read as one, into consecutive parts.
pub(super) fn joined(shape: &[u64], sharded: &[Axes], dims: &[usize]) -> Axes {
    let mut axes = Axes::new();
    for &dim in dims {
        axes.extend_from_slice(prefix_where(&sharded[dim], |prefix| dims.len() == 1 || is_even(shape[dim], prefix)));
        if Axis::count(&sharded[dim]) != shape[dim] {
            break;
        }
    }
    axes
}

/// The inverse of [`joined`]: the axes of each of `dims`, as far as they fit.
pub(super) fn distributed<'a>(shape: &[u64], mut axes: &'a [Axis], dims: &[usize]) -> Vec<&'a [Axis]> {
    let share = |&dim: &usize| {
        let own = prefix_where(axes, |prefix| dims.len() == 1 || is_even(shape[dim], prefix));
        axes = if Axis::count(own) == shape[dim] { &axes[own.len()..] } else { &[] };
        own
    };
    dims.iter().map(share).collect()
}

/// The partitions in groups that run along `axes`, in order, and have one position along `fixed`.
pub(super) fn groups(partitions: u32, axes: &[Axis], fixed: &[Axis]) -> Vec<Vec<u32>> {
    let mut order: Vec<u32> = (0..partitions).collect();
    order.sort_by_key(|&partition| Axis::position(fixed, partition as usize));
    Axis::groups(axes, &order)
}
