//! Slices, pads and concatenations.

use ir::{Op, TensorType, Value, Values, extents};

use super::Simplifier;

/// The most operands of a concatenation that each slice of it searches through.
const SEARCHED_PARTS: usize = 64;

impl Simplifier {
    pub(super) fn slice(&mut self, x: Value, starts: Vec<u64>, strides: Vec<u64>, shape: &[u64]) -> Value {
        self.single(Op::Slice { starts, strides }, &[x], self.b.ty(x).with_shape(shape))
    }

    pub(super) fn rewrite_slice(
        &mut self,
        x: Value,
        starts: &[u64],
        strides: &[u64],
        ty: &TensorType,
    ) -> Option<Value> {
        let node = self.b.def(x);
        let shape = &ty.shape;
        let dims = 0..ty.rank();
        if self.b.ty(x) == ty {
            return Some(x);
        }
        if dims.clone().any(|dim| shape[dim] == 1 && strides[dim] != 1) {
            let strides = dims.map(|dim| if shape[dim] == 1 { 1 } else { strides[dim] }).collect();
            return Some(self.slice(x, starts.into(), strides, shape));
        }
        let last = |dim: usize| starts[dim] + (shape[dim] - 1) * strides[dim];
        let source = node.operands.first().copied();
        match &node.op {
            Op::Slice { starts: offsets, strides: steps } => {
                let starts = dims.clone().map(|dim| offsets[dim] + starts[dim] * steps[dim]).collect();
                Some(self.slice(source?, starts, dims.map(|dim| strides[dim] * steps[dim]).collect(), shape))
            }
            Op::Broadcast { dims } => {
                let dims = dims.clone();
                let [starts, strides, part] = [starts, strides, shape].map(|each| extents(each, &dims).to_vec());
                let part = self.slice(source?, starts, strides, &part);
                Some(self.broadcast(part, shape, &dims))
            }
            &Op::Iota { dim } if (starts[dim], strides[dim]) == (0, 1) => {
                Some(self.single(Op::Iota { dim }, &[], ty.clone()))
            }
            &Op::Iota { dim } if shape[dim] == 1 => Some(self.b.splat(ty.dtype, shape, starts[dim])),
            Op::Pad { low, interior } if interior.iter().all(|&gap| gap == 0) => {
                let inside = |dim: usize| {
                    let fits = last(dim).checked_add_signed(-low[dim])? < self.b.shape(source?)[dim];
                    starts[dim].checked_add_signed(-low[dim]).filter(|_| fits)
                };
                let starts = dims.map(inside).collect::<Option<_>>()?;
                Some(self.slice(source?, starts, strides.into(), shape))
            }
            &Op::Concatenate { dim } if node.operands.len() <= SEARCHED_PARTS => {
                let mut end = 0;
                let part = *node.operands.iter().find(|&&part| {
                    end += self.b.shape(part)[dim];
                    last(dim) < end
                })?;
                let mut starts = starts.to_vec();
                starts[dim] = starts[dim].checked_sub(end - self.b.shape(part)[dim])?;
                Some(self.slice(part, starts, strides.into(), shape))
            }
            _ => self.resized_splat(x, shape),
        }
    }

    pub(super) fn rewrite_pad(&mut self, x: &[Value], low: &[i64], interior: &[u64], ty: &TensorType) -> Option<Value> {
        let shape = self.b.shape(x[0]);
        let only_cuts = (0..ty.rank()).all(|dim| {
            let dense = interior[dim] == 0 || shape[dim] == 1;
            dense && low[dim] <= 0 && low[dim].unsigned_abs() + ty.shape[dim] <= shape[dim]
        });
        if only_cuts {
            return Some(self.slice(
                x[0],
                low.iter().map(|low| low.unsigned_abs()).collect(),
                vec![1; ty.rank()],
                &ty.shape,
            ));
        }
        self.one_splat(x, ty)
    }

    pub(super) fn rewrite_concatenate(&mut self, parts: &[Value], dim: usize, ty: &TensorType) -> Option<Value> {
        let filled: Values = parts.iter().copied().filter(|&part| self.b.shape(part)[dim] > 0).collect();
        match filled[..] {
            [only] => Some(only),
            _ if filled.len() < parts.len() => Some(self.single(Op::Concatenate { dim }, &filled, ty.clone())),
            _ => self.one_splat(parts, ty),
        }
    }

    /// A splat of type `ty`, if all of `parts` are splats of one value.
    fn one_splat(&mut self, parts: &[Value], ty: &TensorType) -> Option<Value> {
        let bits =
            |&part: &Value| self.b.literal(part).filter(|literal| literal.is_splat()).map(|literal| literal.bits(0));
        let first = bits(&parts[0])?;
        parts.iter().all(|part| bits(part) == Some(first)).then(|| self.resized_splat(parts[0], &ty.shape))?
    }

    pub(super) fn rewrite_dynamic_slice(&mut self, x: Value, starts: &[Value], ty: &TensorType) -> Option<Value> {
        let start = |dim: usize| match self.b.shape(x)[dim] - ty.shape[dim] {
            0 => Some(0),
            room => self.splat(starts[dim]).map(|start| start.as_i128().clamp(0, room.into()) as u64),
        };
        match (0..ty.rank()).map(start).collect() {
            Some(starts) => Some(self.slice(x, starts, vec![1; ty.rank()], &ty.shape)),
            None => self.resized_splat(x, &ty.shape),
        }
    }
}
