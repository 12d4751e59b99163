//! Sums of padded arrays that do not overlap. The gradient of several slices of one array arrives so.

use ir::{BinaryOp, Op, TensorType, Value, Values};

use super::Simplifier;

/// An array with zeros before and after it along one dimension.
struct Padded {
    inner: Value,
    zero: Value,
    dim: usize,
    start: u64,
    end: u64,
}

impl Simplifier {
    /// `x + y` as a concatenation, if the two are padded arrays of which one ends where the other begins.
    pub(super) fn join_padded(&mut self, x: Value, y: Value) -> Option<Value> {
        let mut pair = [self.padded(x)?, self.padded(y)?];
        let ty = self.b.ty(x).clone();
        pair.sort_by_key(|each| each.start);
        let [first, second] = pair;
        if first.dim != second.dim || first.end != second.start {
            return None;
        }
        let dim = first.dim;
        let mut shape = ty.shape.clone();
        let mut low = vec![0; ty.rank()];
        (shape[dim], low[dim]) = (second.end - first.start, first.start as i64);
        let parts = [first.inner, second.inner].map(|inner| self.parts(inner, dim)).concat();
        let parts: Values = parts.into_iter().map(|part| self.plus_zero(part)).collect();
        let joined = self.single(Op::Concatenate { dim }, &parts, TensorType::new(ty.dtype, &shape));
        Some(self.single(Op::Pad { low, interior: vec![0; ty.rank()] }, &[joined, first.zero], ty))
    }

    fn padded(&self, x: Value) -> Option<Padded> {
        let node = self.b.def(x);
        let (Op::Pad { low, interior }, &[inner, zero]) = (&node.op, &node.operands[..]) else { return None };
        let (shape, own) = (self.b.shape(inner), self.b.shape(x));
        let mut changed = (0..own.len()).filter(|&dim| own[dim] != shape[dim] || low[dim] != 0 || interior[dim] != 0);
        let (Some(dim), None) = (changed.next(), changed.next()) else { return None };
        let start = u64::try_from(low[dim]).ok()?;
        let is_plain = interior[dim] == 0 && start + shape[dim] <= own[dim] && self.is(zero, 0);
        is_plain.then(|| Padded { inner, zero, dim, start, end: start + shape[dim] })
    }

    /// What `x` is a concatenation of along `dim`, if there are only a few; otherwise itself.
    fn parts(&self, x: Value, dim: usize) -> Vec<Value> {
        let node = self.b.def(x);
        if node.op == (Op::Concatenate { dim }) && node.operands.len() < 8 { node.operands.to_vec() } else { vec![x] }
    }

    /// The padding of the other array still turns a negative zero into a positive one.
    fn plus_zero(&mut self, x: Value) -> Value {
        let node = self.b.def(x);
        let add = Op::Binary(BinaryOp::Add);
        let ty = self.b.ty(x).clone();
        if node.op == add && self.is(node.operands[1], 0) {
            return x;
        }
        let zero = self.b.splat(ty.dtype, &ty.shape, 0);
        self.single(add, &[x, zero], ty)
    }
}
