//! Reductions, windows and products.

use ir::{BinaryOp, Dims, DotDims, Graph, Op, Region, TensorType, Value, Values, WindowDim, extents, other_dims};

use super::Simplifier;

impl Simplifier {
    pub(super) fn combining(&mut self, op: &Op, x: &[Value], types: &[TensorType]) -> Option<Values> {
        let shape = self.b.shape(*x.first()?);
        let (inputs, initial) = x.split_at(x.len() / 2);
        match op {
            Op::Reduce { dims, combine } if dims.iter().all(|&dim| shape[dim] == 1) => {
                let inputs = inputs.iter().map(|&input| self.reshape(input, &types[0].shape)).collect();
                self.with_initial(combine, inputs, initial)
            }
            Op::ReduceWindow { window, combine } if shape == &types[0].shape[..] => {
                let scanned = match *(0..window.len()).filter(|&dim| window[dim] != UNIT).collect::<Dims>() {
                    [] => inputs.into(),
                    [dim] => self.node(as_scan(dim, window[dim], shape[dim], combine)?, inputs, types),
                    _ => return None,
                };
                self.with_initial(combine, scanned, initial)
            }
            Op::Scan { dim, .. } | Op::Sort { dim, .. } if shape[*dim] == 1 => Some(x.into()),
            _ => None,
        }
    }

    /// Combines the initial values of a reduction with each element of `arrays`.
    fn with_initial(&mut self, combine: &Graph, arrays: Values, initial: &[Value]) -> Option<Values> {
        let dtype = self.b.dtype(initial[0]);
        if combine.as_binary().and_then(|op| op.identity(dtype)).is_some_and(|identity| self.is(initial[0], identity)) {
            return Some(arrays);
        }
        let shape = self.b.ty(arrays[0]).shape.clone();
        let mut operands: Values = initial.iter().map(|&scalar| self.broadcast(scalar, &shape, &[])).collect();
        operands.extend(arrays);
        self.map(combine, &operands).map(Values::from)
    }

    pub(super) fn rewrite_dot(&mut self, dims: &DotDims, x: &[Value], ty: &TensorType) -> Option<Value> {
        if dims.lhs_contracting.iter().all(|&dim| self.b.shape(x[0])[dim] == 1) {
            return Some(self.outer_product(dims, x, ty));
        }
        let mut dims = dims.clone();
        let mut operands = [x[0], x[1]];
        self.absorb_transpose(&mut operands[0], &mut dims.lhs_batch, &mut dims.lhs_contracting);
        self.absorb_transpose(&mut operands[1], &mut dims.rhs_batch, &mut dims.rhs_contracting);
        (operands != x).then(|| self.b.emit(Op::Dot(dims.into()), &operands, ty.clone()))
    }

    /// Reads an operand from before its transpose, if that keeps the order of its free dimensions.
    fn absorb_transpose(&self, operand: &mut Value, batch: &mut Dims, contracting: &mut Dims) {
        let node = self.b.def(*operand);
        if let Op::Transpose { permutation } = &node.op
            && free_dims(permutation.len(), batch, contracting).iter().map(|&dim| permutation[dim]).is_sorted()
        {
            for dim in batch.iter_mut().chain(contracting) {
                *dim = permutation[*dim];
            }
            *operand = node.operands[0];
        }
    }

    /// A product that sums nothing is elementwise.
    fn outer_product(&mut self, dims: &DotDims, x: &[Value], ty: &TensorType) -> Value {
        let dtype = if self.b.dtype(x[0]).bits() > ty.dtype.bits() { self.b.dtype(x[0]) } else { ty.dtype };
        let mut next = dims.lhs_batch.len();
        let sides = [(x[0], &dims.lhs_batch, &dims.lhs_contracting), (x[1], &dims.rhs_batch, &dims.rhs_contracting)];
        let operands = sides.map(|(operand, batch, contracting)| {
            let free = free_dims(self.b.ty(operand).rank(), batch, contracting);
            let order = [&batch[..], &free, contracting].concat();
            let kept = extents(self.b.shape(operand), &order[..order.len() - contracting.len()]);
            let places: Dims = (0..batch.len()).chain(next..next + free.len()).collect();
            next += free.len();
            let ordered = self.transpose(operand, &order);
            let squeezed = self.reshape(ordered, &kept);
            let converted = self.single(Op::Convert, &[squeezed], TensorType::new(dtype, &kept));
            self.broadcast(converted, &ty.shape, &places)
        });
        let product = self.single(Op::Binary(BinaryOp::Multiply), &operands, ty.with_dtype(dtype));
        self.single(Op::Convert, &[product], ty.clone())
    }

    /// The transpose of a product that nothing else reads, if that is the product with its operands exchanged.
    pub(super) fn transposed_dot(&mut self, x: Value, permutation: &[usize]) -> Option<Value> {
        let node = self.b.def(x);
        let (Op::Dot(dims), &[lhs, rhs]) = (&node.op, &node.operands[..]) else { return None };
        let batch = dims.lhs_batch.len();
        let split = self.b.ty(lhs).rank() - dims.lhs_contracting.len();
        let exchanged = (0..batch).chain(split..permutation.len()).chain(batch..split);
        if self.shared.contains(&x) || !exchanged.eq(permutation.iter().copied()) {
            return None;
        }
        let mut dims = dims.clone();
        std::mem::swap(&mut dims.lhs_batch, &mut dims.rhs_batch);
        std::mem::swap(&mut dims.lhs_contracting, &mut dims.rhs_contracting);
        let ty = self.b.ty(x).with_shape(&extents(self.b.shape(x), permutation));
        self.b.location = node.location.clone();
        Some(self.b.emit(Op::Dot(dims), &[rhs, lhs], ty))
    }
}

const UNIT: WindowDim = WindowDim { size: 1, stride: 1, pad_low: 0, base_dilation: 1, window_dilation: 1 };

fn free_dims(rank: usize, batch: &[usize], contracting: &[usize]) -> Dims {
    other_dims(rank, &[batch, contracting].concat())
}

/// JAX writes cumulative reductions as windows as long as the array, which would take quadratic time.
fn as_scan(dim: usize, window: WindowDim, extent: u64, combine: &Region) -> Option<Op> {
    let reverse = window.pad_low == 0;
    let cumulative = WindowDim { size: extent, pad_low: if reverse { 0 } else { extent as i64 - 1 }, ..UNIT };
    (window == cumulative).then(|| Op::Scan { dim, reverse, combine: combine.clone() })
}
