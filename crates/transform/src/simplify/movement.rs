//! Canonical chains of broadcasts, reshapes, transposes and reversals.

use ir::{Dims, Literal, Op, Shape, Value, extents};

use super::Simplifier;
use crate::shapes::{long_dims, reshape_groups};

impl Simplifier {
    /// If `x` only repeats an array or gives it unit dimensions: that array, and the places in `x` of its dimensions
    /// that are longer than one.
    pub(super) fn spread(&self, x: Value) -> Option<(Value, Dims)> {
        let node = self.b.def(x);
        let source = *node.operands.first()?;
        let shape = self.b.shape(x);
        match &node.op {
            Op::Broadcast { dims } => Some((source, dims.clone())),
            Op::Reshape if squeezed(self.b.shape(source)) == squeezed(shape) => Some((source, long_dims(shape))),
            _ => None,
        }
    }

    pub(super) fn squeeze(&mut self, x: Value) -> Value {
        self.reshape(x, &squeezed(self.b.shape(x)))
    }

    pub(super) fn broadcast(&mut self, x: Value, shape: &[u64], dims: &[usize]) -> Value {
        if let Some(splat) = self.resized_splat(x, shape) {
            return splat;
        }
        let mut places: Dims = long_dims(self.b.shape(x)).iter().map(|&dim| dims[dim]).collect();
        let mut x = self.squeeze(x);
        if !places.is_sorted() {
            let mut order: Dims = (0..places.len()).collect();
            order.sort_unstable_by_key(|&dim| places[dim]);
            places.sort_unstable();
            x = self.transpose(x, &order);
        }
        let node = self.b.def(x);
        match &node.op {
            &Op::Iota { dim } => self.b.iota(self.b.dtype(x), shape, places[dim]),
            _ if self.b.ty(x).elements() == shape.iter().product() => self.reshape(x, shape),
            Op::Broadcast { dims } => {
                let places: Dims = dims.iter().map(|&dim| places[dim]).collect();
                self.b.broadcast(node.operands[0], shape, &places)
            }
            _ => self.b.broadcast(x, shape, &places),
        }
    }

    pub(super) fn reshape(&mut self, x: Value, shape: &[u64]) -> Value {
        let node = self.b.def(x);
        let from = self.b.shape(x);
        match &node.op {
            _ if from == shape => x,
            Op::Constant(Literal { ty, bytes }) => {
                self.b.constant(Literal { ty: ty.with_shape(shape), bytes: bytes.clone() })
            }
            Op::Reshape => self.reshape(node.operands[0], shape),
            &Op::Iota { dim } => match reshaped_dims(from, shape, &[dim]).as_deref() {
                Some(&[dim]) => self.b.iota(self.b.dtype(x), shape, dim),
                _ => self.b.reshape(x, shape),
            },
            Op::Broadcast { dims } => match reshaped_dims(from, shape, dims) {
                Some(places) => {
                    let source = self.reshape(node.operands[0], &extents(shape, &places));
                    self.broadcast(source, shape, &places)
                }
                None => self.b.reshape(x, shape),
            },
            _ => self.b.reshape(x, shape),
        }
    }

    pub(super) fn transpose(&mut self, x: Value, permutation: &[usize]) -> Value {
        let shape = extents(self.b.shape(x), permutation);
        if long_dims(&shape).iter().map(|&dim| permutation[dim]).is_sorted() {
            return self.reshape(x, &shape);
        }
        let node = self.b.def(x);
        let places = ir::inverse_permutation(permutation);
        match &node.op {
            Op::Transpose { permutation: first } => {
                let both: Dims = permutation.iter().map(|&dim| first[dim]).collect();
                self.transpose(node.operands[0], &both)
            }
            Op::Broadcast { dims } => {
                let dims: Dims = dims.iter().map(|&dim| places[dim]).collect();
                self.broadcast(node.operands[0], &shape, &dims)
            }
            &Op::Iota { dim } => self.b.iota(self.b.dtype(x), &shape, places[dim]),
            _ => (self.resized_splat(x, &shape).or_else(|| self.transposed_dot(x, permutation)))
                .unwrap_or_else(|| self.b.transpose(x, permutation)),
        }
    }

    pub(super) fn reverse(&mut self, x: Value, dims: &[usize]) -> Value {
        let node = self.b.def(x);
        let (source, earlier) = match &node.op {
            Op::Constant(literal) if literal.is_splat() => return x,
            Op::Reverse { dims } => (node.operands[0], &dims[..]),
            _ => (x, &[][..]),
        };
        let mut flipped = long_dims(self.b.shape(x));
        flipped.retain(|dim| dims.contains(dim) != earlier.contains(dim));
        self.b.reverse(source, &flipped)
    }
}

fn squeezed(shape: &[u64]) -> Shape {
    extents(shape, &long_dims(shape))
}

/// The dimensions of `to` that a reshape makes of `dims`, if it mixes no others into them.
fn reshaped_dims(from: &[u64], to: &[u64], dims: &[usize]) -> Option<Dims> {
    let mut places = Dims::new();
    for (sources, targets) in reshape_groups(from, to) {
        match sources.iter().filter(|dim| dims.contains(dim)).count() {
            0 => {}
            count if count == sources.len() => places.extend(targets),
            _ => return None,
        }
    }
    Some(places)
}
