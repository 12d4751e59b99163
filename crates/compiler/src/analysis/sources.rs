//! Which elements of its operands one element of a result is made from.
//!
//! The generator follows these maps to write code, and fusion follows them to learn what a kernel will read.

use ir::{Dims, Graph, Node, Op, Shape, Value, other_dims};
use kernel::{Index, delinearize, linearize};
use smallvec::{SmallVec, smallvec};

use super::contraction::OperandDims;

/// The longest loop of one thread that is written out step by step.
pub const UNROLLED_STEPS: u64 = 16;

/// An element of an operand.
pub struct SourceElement {
    pub value: Value,
    pub coordinates: Vec<Index>,
    /// The element takes part only where its coordinates in these dimensions are in range,
    pub checked: Dims,
    /// and these are zero.
    pub remainders: Vec<Index>,
}

impl SourceElement {
    fn plain(value: Value, coordinates: Vec<Index>) -> Self {
        Self { value, coordinates, checked: Dims::new(), remainders: Vec::new() }
    }

    /// From coordinates in the operand as it is with `spacing - 1` holes between neighbours.
    fn spaced(value: Value, positions: impl Iterator<Item = (Index, u64)>) -> Self {
        let (coordinates, remainders): (Vec<_>, _) =
            positions.map(|(at, spacing)| (&at / spacing, at % spacing)).unzip();
        Self { value, checked: (0..coordinates.len()).collect(), coordinates, remainders }
    }
}

/// Whether the generator can compute one element of this operation's results without the others.
pub fn is_pointwise(op: &Op) -> bool {
    use Op::*;
    op.is_elementwise()
        || is_movement(op)
        || matches!(op, Constant(_) | Iota { .. } | Bitcast | Reduce { .. } | ReduceWindow { .. } | Dot(_))
}

/// Whether each element of the result is one of an operand.
pub fn is_movement(op: &Op) -> bool {
    use Op::*;
    matches!(op, Broadcast { .. } | Reshape | Transpose { .. } | Slice { .. } | Reverse { .. } | Pad { .. })
        || matches!(op, Concatenate { .. } | DynamicSlice | DynamicUpdateSlice | Gather { .. })
}

/// Whether a node of a region is a loop or a branch that takes and gives only scalars.
pub fn is_scalar_control(region: &Graph, node: &Node) -> bool {
    let is_scalar = |&value| region.ty(value).rank() == 0;
    matches!(node.op, Op::While { .. } | Op::Case { .. })
        && !node.op.has_effects()
        && node.operands.iter().chain(&node.results).all(is_scalar)
}

/// The shape of the loop that combines many elements into one; empty for an operation that has none.
pub fn combined_shape(graph: &Graph, node: &Node) -> Shape {
    let extents = |dims: &Dims| dims.iter().map(|&dim| graph.shape(node.operands[0])[dim]).collect();
    match &node.op {
        Op::Reduce { dims, .. } => extents(dims),
        Op::Dot(dims) => extents(&dims.lhs_contracting),
        Op::ReduceWindow { window, .. } => window.iter().map(|dim| dim.size).collect(),
        Op::Bitcast if graph.ty(node.operands[0]).rank() > graph.ty(node.results[0]).rank() => {
            graph.shape(node.operands[0]).last().copied().into_iter().collect()
        }
        _ => Shape::new(),
    }
}

/// The sources of the element at `at`, for one `step` of the loop that [`combined_shape`] describes.
///
/// Of a movement's sources, the last that takes part is the element. Initial values are left out. `start` gives the
/// index that an element of an integer array stands for, clamped between zero and a bound.
pub fn sources(
    graph: &Graph,
    node: &Node,
    at: &[Index],
    step: &[Index],
    start: &mut dyn FnMut(Value, Vec<Index>, u64) -> Index,
) -> SmallVec<[SourceElement; 2]> {
    let Some(&first) = node.operands.first() else { return smallvec![] };
    let shape = graph.shape(first);
    let own_shape = graph.shape(node.results[0]);
    let each_dim = |coordinate: &mut dyn FnMut(usize) -> Index| (0..shape.len()).map(coordinate).collect::<Vec<_>>();
    let inputs = &node.operands[..node.results.len()];
    let coordinates = match &node.op {
        Op::Broadcast { dims } => each_dim(&mut |d| if shape[d] == 1 { Index::zero() } else { at[dims[d]].clone() }),
        Op::Reshape => reshaped(at, own_shape, shape),
        Op::Transpose { permutation } => placed(shape.len(), &[(permutation, at)]),
        Op::Slice { starts, strides } => each_dim(&mut |d| &at[d] * strides[d] + starts[d]),
        Op::Reverse { dims } => {
            each_dim(&mut |d| if dims.contains(&d) { -&at[d] + shape[d] - 1 } else { at[d].clone() })
        }
        Op::DynamicSlice => {
            each_dim(&mut |d| start(node.operands[1 + d], Vec::new(), shape[d] - own_shape[d]) + &at[d])
        }
        Op::Gather { dims, slice_sizes } => {
            let indices = node.operands[1];
            let batch: Vec<Index> = other_dims(at.len(), &dims.window).iter().map(|&d| at[d].clone()).collect();
            let window: Vec<Index> = dims.window.iter().map(|&d| at[d].clone()).collect();
            let shared: Vec<Index> = dims.indices_batch.iter().map(|&d| batch[d].clone()).collect();
            let mut from =
                placed(shape.len(), &[(&dims.operand_window(shape.len()), &window), (&dims.operand_batch, &shared)]);
            for (component, &d) in dims.index_map.iter().enumerate() {
                let place = batch.iter().cloned().chain([component.into()]).collect();
                from[d] = start(indices, place, shape[d] - slice_sizes[d].max(1)) + &from[d];
            }
            from
        }
        Op::Bitcast => at.iter().chain(step).take(shape.len()).cloned().collect(),
        Op::Pad { low, interior } => {
            let mut inside = SourceElement::spaced(first, (0..shape.len()).map(|d| (&at[d] - low[d], interior[d] + 1)));
            inside.checked.retain(|&mut d| low[d] != 0 || own_shape[d] != shape[d] || interior[d] != 0);
            return smallvec![SourceElement::plain(node.operands[1], Vec::new()), inside];
        }
        Op::Concatenate { dim } => {
            if let Some((whole, shift)) = as_rotation(graph, node, *dim) {
                let mut coordinates = at.to_vec();
                coordinates[*dim] = (&at[*dim] + shift) % own_shape[*dim];
                return smallvec![SourceElement::plain(whole, coordinates)];
            }
            let mut offset = 0;
            let part = |&value: &Value| {
                let mut coordinates = at.to_vec();
                coordinates[*dim] = &at[*dim] - offset;
                offset += graph.shape(value)[*dim];
                SourceElement { checked: smallvec![*dim], ..SourceElement::plain(value, coordinates) }
            };
            return node.operands.iter().map(part).collect();
        }
        Op::DynamicUpdateSlice => {
            let update = node.operands[1];
            let extents = graph.shape(node.operands[1]);
            let within = each_dim(&mut |d| &at[d] - start(node.operands[2 + d], Vec::new(), shape[d] - extents[d]));
            let checked = (0..shape.len()).filter(|&d| extents[d] != shape[d]).collect();
            return smallvec![
                SourceElement::plain(first, at.to_vec()),
                SourceElement { checked, ..SourceElement::plain(update, within) }
            ];
        }
        Op::Reduce { dims, .. } => {
            let from = placed(shape.len(), &[(&other_dims(shape.len(), dims), at), (dims, step)]);
            return inputs.iter().map(|&input| SourceElement::plain(input, from.clone())).collect();
        }
        Op::ReduceWindow { window, .. } => {
            let positions = window.iter().enumerate().map(|(d, dim)| {
                (&at[d] * dim.stride + &step[d] * dim.window_dilation - dim.pad_low, dim.base_dilation)
            });
            return inputs.iter().map(|&input| SourceElement::spaced(input, positions.clone())).collect();
        }
        Op::Dot(dims) => {
            let (batch, mut free) = at.split_at(dims.lhs_batch.len());
            let operand = |(side, &value): (usize, &Value)| {
                let rank = graph.ty(value).rank();
                let dims = OperandDims::of(dims, side, rank);
                let own;
                (own, free) = free.split_at(dims.free.len());
                let coordinates = placed(rank, &[(dims.batch, batch), (dims.contracting, step), (&dims.free, own)]);
                SourceElement::plain(value, coordinates)
            };
            return node.operands.iter().enumerate().map(operand).collect();
        }
        _ => return node.operands.iter().map(|&operand| SourceElement::plain(operand, at.to_vec())).collect(),
    };
    smallvec![SourceElement::plain(first, coordinates)]
}

/// The array, and where it is cut, if a concatenation only exchanges the two parts of one.
fn as_rotation(graph: &Graph, node: &Node, dim: usize) -> Option<(Value, u64)> {
    let &[tail, head] = &node.operands[..] else { return None };
    let whole = *graph.def(head).operands.first()?;
    let begins_at = |part: Value, start: u64| match &graph.def(part).op {
        Op::Slice { starts, strides } => {
            graph.def(part).operands[0] == whole && starts[dim] == start && strides.iter().all(|&stride| stride == 1)
        }
        _ => false,
    };
    let cut = graph.shape(head)[dim];
    (graph.ty(whole) == graph.ty(node.results[0]) && begins_at(head, 0) && begins_at(tail, cut)).then_some((whole, cut))
}

/// Coordinates that are given for some dimensions at a time, and zero in the rest.
fn placed(rank: usize, parts: &[(&[usize], &[Index])]) -> Vec<Index> {
    let mut coordinates = vec![Index::zero(); rank];
    for (&dim, coordinate) in parts.iter().flat_map(|(dims, given)| dims.iter().zip(*given)) {
        coordinates[dim] = coordinate.clone();
    }
    coordinates
}

/// The same element in another shape. Each run of dimensions that the shapes share is converted by itself, so that a
/// coordinate with loose bounds costs the others no division.
pub fn reshaped(at: &[Index], from: &[u64], to: &[u64]) -> Vec<Index> {
    let mut coordinates = Vec::with_capacity(to.len());
    let mut used = 0;
    while used < from.len() && coordinates.len() < to.len() {
        let mut end = used + 1;
        let mut to_end = coordinates.len() + 1;
        let mut size = from[used];
        let mut to_size = to[to_end - 1];
        while size != to_size {
            if size < to_size {
                size *= from[end];
                end += 1;
            } else {
                to_size *= to[to_end];
                to_end += 1;
            }
        }
        let position = linearize(&at[used..end], &from[used..end]);
        coordinates.extend(delinearize(&position, &to[coordinates.len()..to_end]));
        used = end;
    }
    coordinates.resize(to.len(), Index::zero());
    coordinates
}

/// The dimension that has this stride, and more than one element.
pub fn dim_with_stride(shape: &[u64], stride: u64) -> Option<usize> {
    ir::strides(shape).iter().zip(shape).position(|(&own, &extent)| own == stride && extent > 1)
}
