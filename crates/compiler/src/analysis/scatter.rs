//! Where each update of a scatter lands.
//!
//! The operand's dimensions that the indices choose among, batch dimensions included, number its *slots*; the
//! others number the *lanes* of a slot. The updates likewise are *items* of that many lanes each. Two items of one
//! batch are *rivals*: they may land in the same slot, and then they collide in every lane.

use ir::{BinaryOp, DType, Dims, Graph, IndexedDims, Node, Op, Shape, other_dims};
use kernel::{Index, delinearize, linearize};

pub struct ScatterShape<'a> {
    dims: &'a IndexedDims,
    operand_shape: Shape,
    update_shape: Shape,
    /// For each dimension of the operand, the dimension of the updates that runs along it within a window.
    window_dim: Vec<Option<usize>>,
    slot_dims: Dims,
    /// These four are dimensions of the updates. Rivals are numbered in the order that the CPU applies them in.
    index_dims: Dims,
    batch_dims: Dims,
    rival_dims: Dims,
    lane_dims: Dims,
}

fn pick<T: Clone>(values: &[T], dims: &[usize]) -> Vec<T> {
    dims.iter().map(|&dim| values[dim].clone()).collect()
}

fn count(shape: &[u64], dims: &[usize]) -> u64 {
    pick(shape, dims).iter().product()
}

fn number(coordinates: &[Index], shape: &[u64], dims: &[usize]) -> Index {
    linearize(&pick(coordinates, dims), &pick(shape, dims))
}

impl<'a> ScatterShape<'a> {
    pub fn of(graph: &Graph, node: &'a Node) -> Self {
        let Op::Scatter { dims, .. } = &node.op else { unreachable!("{} is no scatter", node.op.name()) };
        let operand_shape = graph.shape(node.operands[0]);
        let update_shape = graph.shape(node.operands[node.results.len() + 1]);
        let along = dims.operand_window(operand_shape.len());
        let (indexed, whole): (Vec<_>, Vec<_>) =
            along.iter().zip(&dims.window).partition(|(dim, _)| dims.index_map.contains(dim));
        let index_dims = other_dims(update_shape.len(), &dims.window);
        let free = pick(&index_dims, &other_dims(index_dims.len(), &dims.indices_batch));
        let window_dim = |dim| along.iter().position(|&other| other == dim).map(|i| dims.window[i]);
        Self {
            dims,
            operand_shape: operand_shape.into(),
            update_shape: update_shape.into(),
            window_dim: (0..operand_shape.len()).map(window_dim).collect(),
            slot_dims: dims.operand_batch.iter().chain(&dims.index_map).copied().collect(),
            batch_dims: pick(&index_dims, &dims.indices_batch).into(),
            rival_dims: free.into_iter().chain(indexed.iter().map(|pair| *pair.1)).collect(),
            lane_dims: whole.iter().map(|pair| *pair.1).collect(),
            index_dims,
        }
    }

    pub fn slots(&self) -> u64 {
        count(&self.operand_shape, &self.slot_dims)
    }

    pub fn lanes(&self) -> u64 {
        count(&self.update_shape, &self.lane_dims)
    }

    pub fn batches(&self) -> u64 {
        count(&self.update_shape, &self.batch_dims)
    }

    /// The number of items in one batch.
    pub fn rivals(&self) -> u64 {
        count(&self.update_shape, &self.rival_dims)
    }

    pub fn updates(&self) -> u64 {
        self.update_shape.iter().product()
    }

    /// Whether each batch has just one index vector.
    pub fn has_one_window(&self) -> bool {
        count(&self.update_shape, &self.index_dims) == self.batches()
    }

    /// The update at a row-major position.
    pub fn at(&self, position: &Index) -> Update<'_> {
        Update { shape: self, coordinates: delinearize(position, &self.update_shape) }
    }

    pub fn update(&self, batch: &Index, rival: &Index, lane: &Index) -> Update<'_> {
        self.at(&Index::zero()).with(&self.batch_dims, batch).with(&self.lane_dims, lane).with_rival(rival)
    }
}

/// One element of the updates.
#[derive(Clone)]
pub struct Update<'a> {
    shape: &'a ScatterShape<'a>,
    pub coordinates: Vec<Index>,
}

impl Update<'_> {
    fn with(mut self, dims: &[usize], number: &Index) -> Self {
        for (&dim, coordinate) in dims.iter().zip(delinearize(number, &pick(&self.shape.update_shape, dims))) {
            self.coordinates[dim] = coordinate;
        }
        self
    }

    /// The same lane of another item of the batch.
    pub fn with_rival(&self, rival: &Index) -> Self {
        self.clone().with(&self.shape.rival_dims, rival)
    }

    pub fn rival(&self) -> Index {
        number(&self.coordinates, &self.shape.update_shape, &self.shape.rival_dims)
    }

    /// The slot and the row-major position of the element that this is meant for. `start` gives the index at a
    /// position among the indices, somewhere from zero up to the bound that it is given.
    pub fn target(&self, mut start: impl FnMut(Index, u64) -> Index) -> (Index, Index) {
        let ScatterShape { dims, operand_shape, update_shape, window_dim, .. } = self.shape;
        let mut target: Vec<_> =
            window_dim.iter().map(|dim| dim.map_or_else(Index::zero, |dim| self.coordinates[dim].clone())).collect();
        for (&dim, &batch_dim) in dims.operand_batch.iter().zip(&self.shape.batch_dims) {
            target[dim] = self.coordinates[batch_dim].clone();
        }
        let vector = number(&self.coordinates, update_shape, &self.shape.index_dims) * dims.index_map.len();
        for (component, &dim) in dims.index_map.iter().enumerate() {
            let last = operand_shape[dim] - window_dim[dim].map_or(1, |dim| update_shape[dim]);
            target[dim] = &target[dim] + start(&vector + component, last);
        }
        (number(&target, operand_shape, &self.shape.slot_dims), linearize(&target, operand_shape))
    }
}

/// What a scatter does with an old element and its update.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScatterCombiner {
    Overwrite,
    /// A subtraction is the addition of the negated update.
    Associative {
        op: BinaryOp,
        negated: bool,
    },
    Other,
}

impl ScatterCombiner {
    pub fn of(combine: &Graph) -> Self {
        let parameters = combine.parameters();
        let node = combine.def(combine.results[0]);
        match combine.as_binary() {
            Some(op) => Self::Associative { op, negated: false },
            None if combine.results == parameters[combine.results.len()..] => Self::Overwrite,
            None if node.op == Op::Binary(BinaryOp::Subtract) && *node.operands == *parameters => {
                Self::Associative { op: BinaryOp::Add, negated: true }
            }
            None => Self::Other,
        }
    }

    /// The type in which atomics apply it to elements of `dtype`, if they can. Narrow types are widened, since the
    /// word around an element may reach beyond the array.
    pub fn atomic_type(self, dtype: DType, is_deterministic: bool) -> Option<DType> {
        let Self::Associative { op, .. } = self else { return None };
        let is_supported = match op {
            BinaryOp::Add => !(is_deterministic && dtype.real().is_float()),
            BinaryOp::And | BinaryOp::Or | BinaryOp::Xor => true,
            BinaryOp::Max | BinaryOp::Min => !dtype.is_complex(),
            _ => false,
        };
        is_supported.then_some(match dtype {
            _ if dtype.bits() >= 32 => dtype,
            _ if dtype.is_float() => DType::F32,
            _ if dtype.is_signed() => DType::I32,
            _ => DType::U32,
        })
    }
}
