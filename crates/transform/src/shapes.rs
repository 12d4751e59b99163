//! Arithmetic on shapes.

use ir::Dims;

/// The dimensions whose extent is not one.
pub(crate) fn long_dims(shape: &[u64]) -> Dims {
    (0..shape.len()).filter(|&dim| shape[dim] != 1).collect()
}

/// The shortest runs of dimensions, unit ones aside, that hold the same elements before and after a reshape. An
/// empty array has none.
pub(crate) fn reshape_groups(from: &[u64], to: &[u64]) -> Vec<(Dims, Dims)> {
    let mut groups = Vec::new();
    let mut sources = long_dims(from).into_iter();
    let mut targets = long_dims(to).into_iter();
    let mut group = (Dims::new(), Dims::new());
    let mut counts = (1, 1);
    while !from.contains(&0) {
        let (dims, shape, members, count) = match counts.0 <= counts.1 {
            true => (&mut sources, from, &mut group.0, &mut counts.0),
            false => (&mut targets, to, &mut group.1, &mut counts.1),
        };
        let Some(dim) = dims.next() else { break };
        members.push(dim);
        *count *= shape[dim];
        if counts.0 == counts.1 {
            groups.push(std::mem::take(&mut group));
        }
    }
    groups
}
