//! How the dimensions of an operation's arrays belong together. Propagation and partitioning both read nothing else.

use ir::{
    BufferView, CollectiveKind, Convolution, Dims, DotDims, Graph, IndexedDims, Linalg, Node, Op, Spmd, WindowDim,
    other_dims,
};
use smallvec::{SmallVec, smallvec};

use super::neutral;
use crate::shapes::reshape_groups;

/// The most operands of a concatenation along a sharded dimension, since each costs a pass over the result.
const SHIFTED_PARTS: usize = 16;

/// What cutting a factor into parts means for the work.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// Each part is computed by itself.
    Parallel,
    /// Each part gives a term of the results.
    Reduced,
    /// A part of the result reads a range of the operand, which neighbours may hold.
    Shifted,
    /// A dimension of a convolution's kernel. Each part gives a term of the result, from a range of the input.
    Swept,
    /// Indices choose positions along it, and the holder of each reads or writes it.
    Addressed,
    /// The operation needs all of it.
    Whole,
}

/// One loop of an operation. A dimension that belongs to none must be whole.
pub(super) struct Factor {
    pub role: Role,
    pub places: SmallVec<[Place; 3]>,
    /// A number that the count of parts must divide. Without one, the last parts may be shorter.
    pub divides: Option<u64>,
}

/// An array that a factor runs over.
pub(super) struct Place {
    /// Its number, through the operands and then the results.
    pub array: usize,
    /// The dimensions that make up the factor. Only a reshape has several.
    pub dims: Dims,
}

impl Factor {
    /// From an array and a dimension for each place.
    fn new(role: Role, places: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let place = |(array, dim)| Place { array, dims: Dims::from_elem(dim, 1) };
        Self { role, places: places.into_iter().map(place).collect(), divides: None }
    }

    fn dividing(self, number: u64) -> Self {
        Self { divides: Some(number), ..self }
    }
}

fn parallel_if(parallel: bool, otherwise: Role) -> Role {
    if parallel { Role::Parallel } else { otherwise }
}

/// The factors of arrays that share their first `rank` dimensions.
pub(super) fn aligned(arrays: &[usize], rank: usize, role: impl Fn(usize) -> Role) -> Vec<Factor> {
    (0..rank).map(|dim| Factor::new(role(dim), arrays.iter().map(|&array| (array, dim)))).collect()
}

pub(super) fn factors(graph: &Graph, node: &Node) -> Vec<Factor> {
    use Role::*;
    let shapes: Vec<&[u64]> = node.operands.iter().chain(&node.results).map(|&array| graph.shape(array)).collect();
    let result = node.operands.len();
    let rank = shapes.first().map_or(0, |shape| shape.len());
    // Scalars among the operands take no part.
    let arrays: Vec<usize> = (0..shapes.len()).filter(|&array| !shapes[array].is_empty()).collect();
    let kept = |dim: usize| shapes[0][dim] == shapes[result][dim];
    let across = |rank: usize, role: &dyn Fn(usize) -> Role| aligned(&arrays, rank, role);
    match &node.op {
        Op::Constant(_) | Op::Iota { .. } | Op::Transfer(_) => across(rank, &|_| Parallel),
        Op::RngBits(ir::RngAlgorithm::Philox)
            if graph.dtype(node.results[1]).is_integer() && graph.dtype(node.results[1]).bits() >= 8 =>
        {
            aligned(&[2], shapes[2].len(), |_| Parallel)
        }
        Op::Bitcast => across(rank.min(shapes[result].len()), &|_| Parallel),
        op if op.is_elementwise() => across(rank, &|_| Parallel),
        Op::Broadcast { dims } => {
            let source =
                |dim| dims.iter().position(|&place| place == dim).filter(|&own| shapes[0][own] == shapes[1][dim]);
            let factor = |dim| Factor::new(Parallel, source(dim).map(|own| (0, own)).into_iter().chain([(1, dim)]));
            (0..shapes[1].len()).map(factor).collect()
        }
        Op::Reshape => {
            let factor = |(from, to): (Dims, Dims)| {
                let regroups = from.len() > 1 || to.len() > 1;
                let divides = regroups.then(|| from.iter().map(|&dim| shapes[0][dim]).product());
                let places = smallvec![Place { array: 0, dims: from }, Place { array: 1, dims: to }];
                Factor { role: Parallel, places, divides }
            };
            reshape_groups(shapes[0], shapes[1]).into_iter().map(factor).collect()
        }
        Op::Transpose { permutation } => {
            (0..rank).map(|dim| Factor::new(Parallel, [(0, permutation[dim]), (1, dim)])).collect()
        }
        Op::Slice { .. } => across(rank, &|dim| parallel_if(kept(dim), Shifted)),
        Op::Reverse { dims } => across(rank, &|dim| parallel_if(!dims.contains(&dim), Shifted)),
        Op::Pad { low, interior } => {
            across(rank, &|dim| parallel_if(kept(dim) && (low[dim], interior[dim]) == (0, 0), Shifted))
        }
        Op::Concatenate { dim } => {
            across(rank, &|each| parallel_if(each != *dim, if result <= SHIFTED_PARTS { Shifted } else { Whole }))
        }
        Op::DynamicSlice => {
            let factor = |dim: usize| match kept(dim) {
                true => Factor::new(Parallel, [(0, dim), (result, dim)]),
                false => addressed(2 * shapes[result][dim] <= shapes[0][dim], shapes[0][dim], vec![(0, dim)]),
            };
            (0..rank).map(factor).collect()
        }
        Op::DynamicUpdateSlice => {
            let factor = |dim: usize| match shapes[1][dim] == shapes[0][dim] {
                true => Factor::new(Parallel, [(0, dim), (1, dim), (result, dim)]),
                false => addressed(true, shapes[0][dim], vec![(0, dim), (result, dim)]),
            };
            (0..rank).map(factor).collect()
        }
        Op::Gather { dims, .. } => indexed(dims, &shapes, &[0], 1, &[2], Parallel),
        Op::Scatter { dims, combine, .. } => {
            let inputs: Vec<usize> = (0..result / 2).chain(result..shapes.len()).collect();
            let updates: Vec<usize> = (result / 2 + 1..result).collect();
            indexed(
                dims,
                &shapes,
                &inputs,
                result / 2,
                &updates,
                if neutral::identity(combine).is_some() { Reduced } else { Whole },
            )
        }
        Op::Reduce { dims, .. } => {
            let factor = |dim: usize| {
                let inputs = (0..result / 2).map(|input| (input, dim));
                let place = dim - dims.partition_point(|&each| each < dim);
                match dims.contains(&dim) {
                    true => Factor::new(Reduced, inputs),
                    false => Factor::new(Parallel, inputs.chain((result..shapes.len()).map(|output| (output, place)))),
                }
            };
            (0..rank).map(factor).collect()
        }
        Op::ReduceWindow { window, .. } => {
            across(rank, &|dim| sliding(window[dim], shapes[0][dim], shapes[result][dim]))
        }
        Op::SelectAndScatter { window, .. } => {
            across(rank, &|dim| parallel_if(sliding(window[dim], shapes[0][dim], shapes[1][dim]) == Parallel, Whole))
        }
        Op::Scan { dim, .. } | Op::Sort { dim, .. } => across(rank, &|each| parallel_if(each != *dim, Whole)),
        Op::TopK => across(rank - 1, &|_| Parallel),
        Op::Fft { lengths, .. } => across(rank, &|dim| parallel_if(dim < rank - lengths.len(), Whole)),
        Op::Linalg(op) => {
            let columns = matches!(op, Linalg::TriangularSolve { .. })
                .then(|| Factor::new(Parallel, [(1, rank - 1), (2, rank - 1)]));
            across(rank - 2, &|_| Parallel).into_iter().chain(columns).collect()
        }
        Op::CustomCall(call) => {
            let factor = |dim: usize| {
                let place = |&array: &usize| match &call.buffers[array] {
                    BufferView::Transposed(dims) => Some((array, dims.iter().position(|&each| each == dim)?)),
                    BufferView::Packed(_) => None,
                };
                let (array, own) = arrays.iter().find_map(place)?;
                // The function must not see padding.
                Some(Factor::new(Parallel, arrays.iter().filter_map(place)).dividing(shapes[array][own]))
            };
            (0..call.batch_dims).map_while(factor).collect()
        }
        Op::Dot(dims) => dot(dims, rank, shapes[1].len()),
        Op::Convolution(dims) => convolution(dims, &shapes),
        Op::Spmd(op) if **op == Spmd::TileIndices => Vec::new(),
        Op::Spmd(op) => {
            let Spmd::Collective(collective) = &**op else { return across(rank, &|_| Parallel) };
            let moved = match collective.kind {
                CollectiveKind::ReduceScatter { dim, .. } | CollectiveKind::AllGather { dim } => vec![dim],
                CollectiveKind::AllToAll { split, concatenate } => vec![split, concatenate],
                CollectiveKind::RaggedAllToAll => {
                    return aligned(&[0, 1, result], rank, |dim| parallel_if(dim > 0, Whole));
                }
                _ => Vec::new(),
            };
            across(rank, &|dim| parallel_if(!moved.contains(&dim), Whole))
        }
        _ => Vec::new(),
    }
}

fn addressed(pays: bool, extent: u64, places: Vec<(usize, usize)>) -> Factor {
    if pays && extent > 0 {
        Factor::new(Role::Addressed, places).dividing(extent)
    } else {
        Factor::new(Role::Whole, places)
    }
}

fn sliding(window: WindowDim, input: u64, output: u64) -> Role {
    match window {
        WindowDim { size: 1, stride: 1, pad_low: 0, base_dilation: 1, .. } if input == output => Role::Parallel,
        _ if (1..input).contains(&window.size) => Role::Shifted,
        _ => Role::Whole,
    }
}

/// A gather or a scatter. `tables` are the arrays that are indexed, `windows` those that hold a window for each index
/// vector, and `listing` is the role of the dimensions that list index vectors.
fn indexed(
    dims: &IndexedDims,
    shapes: &[&[u64]],
    tables: &[usize],
    indices: usize,
    windows: &[usize],
    listing: Role,
) -> Vec<Factor> {
    let at = |arrays: &[usize], dim: usize| arrays.iter().map(|&array| (array, dim)).collect::<Vec<_>>();
    let table = shapes[0];
    let window = shapes[windows[0]];
    let mut factors = Vec::new();
    for (own, dim) in other_dims(window.len(), &dims.window).into_iter().enumerate() {
        let places = [vec![(indices, own)], at(windows, dim)].concat();
        factors.push(match dims.indices_batch.iter().position(|&batch| batch == own) {
            Some(batch) => Factor::new(Role::Parallel, [places, at(tables, dims.operand_batch[batch])].concat()),
            None if listing == Role::Reduced => Factor::new(listing, places).dividing(window[dim]),
            None => Factor::new(listing, places),
        });
    }
    let spanned = dims.operand_window(table.len());
    for dim in other_dims(table.len(), &dims.operand_batch) {
        let own = spanned.iter().position(|&each| each == dim).map(|number| dims.window[number]);
        factors.push(match own.filter(|&own| window[own] == table[dim]) {
            Some(own) => Factor::new(Role::Parallel, [at(tables, dim), at(windows, own)].concat()),
            None => {
                let is_single = own.is_none_or(|own| window[own] == 1);
                addressed(is_single && dims.index_map.contains(&dim), table[dim], at(tables, dim))
            }
        });
    }
    factors
}

fn dot(dims: &DotDims, lhs_rank: usize, rhs_rank: usize) -> Vec<Factor> {
    let free = |side: usize, rank, batch: &[usize], contracting: &[usize]| {
        other_dims(rank, &[batch, contracting].concat()).into_iter().map(move |dim| vec![(side, dim)])
    };
    let both = |(&lhs, &rhs): (&usize, &usize)| vec![(0, lhs), (1, rhs)];
    let kept = (dims.lhs_batch.iter().zip(&dims.rhs_batch).map(both))
        .chain(free(0, lhs_rank, &dims.lhs_batch, &dims.lhs_contracting))
        .chain(free(1, rhs_rank, &dims.rhs_batch, &dims.rhs_contracting));
    let summed =
        dims.lhs_contracting.iter().zip(&dims.rhs_contracting).map(|pair| Factor::new(Role::Reduced, both(pair)));
    kept.enumerate()
        .map(|(dim, places)| Factor::new(Role::Parallel, places.into_iter().chain([(2, dim)])))
        .chain(summed)
        .collect()
}

fn convolution(dims: &Convolution, shapes: &[&[u64]]) -> Vec<Factor> {
    let Convolution { input, kernel, output, window, feature_groups, batch_groups, .. } = dims;
    let filters = [(1, kernel.outer), (2, output.feature)];
    let batch = Factor::new(Role::Parallel, [(0, input.outer), (2, output.outer)]);
    let features = Factor::new(Role::Reduced, [(0, input.feature), (1, kernel.feature)]);
    let groups = |dim, count| Factor::new(Role::Parallel, filters.into_iter().chain([(0, dim)])).dividing(count);
    let mut factors = match (*feature_groups, *batch_groups) {
        (1, 1) => vec![batch, features, Factor::new(Role::Parallel, filters)],
        (1, count) => vec![features, groups(input.outer, count)],
        (count, _) => vec![batch, groups(input.feature, count)],
    };
    for (number, &window) in window.iter().enumerate() {
        let (from, to) = (input.spatial[number], output.spatial[number]);
        // The kernel is the larger in the gradient with respect to the weights.
        factors.push(match window.size > shapes[2][to].max(1) {
            true => Factor::new(Role::Swept, [(0, from), (1, kernel.spatial[number])]).dividing(window.size),
            false => Factor::new(sliding(window, shapes[0][from], shapes[2][to]), [(0, from), (2, to)]),
        });
    }
    factors
}
