//! Removes the operations that read or give arrays without elements, so that no kernel has to.

use ir::{DType, Direction, IndexedDims, Linalg, Op, TensorType, Value, Values};

use super::Simplifier;

impl Simplifier {
    fn zeros(&mut self, ty: &TensorType) -> Value {
        self.b.splat(ty.dtype, &ty.shape, 0)
    }

    pub(super) fn is_empty(&self, x: Value) -> bool {
        self.b.shape(x).contains(&0)
    }

    /// `x`, or a constant if it is empty.
    pub(super) fn unless_empty(&mut self, x: Value) -> Value {
        if self.is_empty(x) { self.zeros(&self.b.ty(x).clone()) } else { x }
    }

    pub(super) fn on_empty_arrays(&mut self, op: &Op, x: &[Value], types: &[TensorType]) -> Option<Values> {
        let empty_results = types.iter().filter(|ty| ty.shape.contains(&0)).count();
        if op.takes_tokens() || empty_results == 0 && !x.iter().any(|&operand| self.is_empty(operand)) {
            return None;
        }
        let filled = |this: &mut Self, scalars: &[Value]| {
            scalars.iter().zip(types).map(|(&scalar, ty)| this.broadcast(scalar, &ty.shape, &[])).collect()
        };
        let inputs = types.len();
        Some(match op {
            _ if empty_results == types.len() => types.iter().map(|ty| self.zeros(ty)).collect(),
            Op::Concatenate { .. } | Op::Grid(_) => return None,
            Op::Pad { .. } | Op::Reduce { .. } | Op::ReduceWindow { .. } => filled(self, &x[inputs..]),
            Op::SelectAndScatter { .. } => filled(self, &x[2..]),
            Op::DynamicUpdateSlice => x[..1].into(),
            Op::Scatter { .. } if self.is_empty(x[inputs + 1]) => x[..inputs].into(),
            Op::Gather { .. } | Op::Scatter { .. } if !self.is_empty(x[0]) => self.without_components(op, x, types),
            Op::RngBits(_) => [x[0], self.zeros(&types[1])][..].into(),
            Op::Linalg(Linalg::Lu) => {
                let order = Op::Iota { dim: types[2].rank() - 1 };
                [self.zeros(&types[0]), self.zeros(&types[1]), self.single(order, &[], types[2].clone())][..].into()
            }
            Op::Linalg(Linalg::HouseholderProduct) => Values::from_elem(self.identity_matrices(&types[0]), 1),
            Op::Linalg(Linalg::Reflect { .. }) => x[..1].into(),
            Op::Linalg(Linalg::Svd(_)) => {
                [self.zeros(&types[0]), self.identity_matrices(&types[1]), self.identity_matrices(&types[2])][..].into()
            }
            _ => types.iter().map(|ty| self.zeros(ty)).collect(),
        })
    }

    fn identity_matrices(&mut self, ty: &TensorType) -> Value {
        let positions =
            [2, 1].map(|back| self.single(Op::Iota { dim: ty.rank() - back }, &[], ty.with_dtype(DType::I32)));
        let equal = Op::Compare { direction: Direction::Eq, total_order: false };
        let diagonal = self.single(equal, &positions, ty.with_dtype(DType::Bool));
        self.single(Op::Convert, &[diagonal], ty.clone())
    }

    /// Gives a gather or a scatter whose index vectors are empty a new unit dimension to index, with zeros.
    fn without_components(&mut self, op: &Op, x: &[Value], types: &[TensorType]) -> Values {
        let widen = |dims: &mut IndexedDims| {
            for dim in dims.collapsed.iter_mut().chain(&mut dims.operand_batch) {
                *dim += 1;
            }
            dims.collapsed.insert(0, 0);
            dims.index_map.push(0);
        };
        let inputs = types.len();
        let mut op = op.clone();
        let mut operands = Values::from(x);
        for input in &mut operands[..inputs] {
            *input = self.reshape(*input, &[&[1], self.b.shape(*input)].concat());
        }
        let batch = &self.b.shape(x[inputs])[..self.b.ty(x[inputs]).rank() - 1];
        operands[inputs] = self.zeros(&TensorType::new(DType::I32, &[batch, &[1]].concat()));
        let mut widened = types.to_vec();
        match &mut op {
            Op::Gather { dims, slice_sizes } => {
                widen(dims);
                slice_sizes.insert(0, 1);
            }
            Op::Scatter { dims, .. } => {
                widen(dims);
                for ty in &mut widened {
                    ty.shape.insert(0, 1);
                }
            }
            _ => {}
        }
        let results = self.node(op, &operands, &widened);
        results.into_iter().zip(types).map(|(result, ty)| self.reshape(result, &ty.shape)).collect()
    }
}
