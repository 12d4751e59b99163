//! The builder's short methods for common operations. One that would change nothing returns its operand.

use crate::{
    BinaryOp, Builder, DType, Dims, Direction, DotDims, Graph, Literal, Node, Number, Op, Region, Shape, TensorType,
    UnaryOp, Value,
};

macro_rules! unary_methods {
    ($($method:ident $op:ident),*) => {$(
        pub fn $method(&mut self, x: Value) -> Value {
            self.unary(UnaryOp::$op, x)
        }
    )*};
}

macro_rules! binary_methods {
    ($general:ident, $enum:ident: $($method:ident $op:ident),*) => {$(
        pub fn $method(&mut self, a: Value, b: Value) -> Value {
            self.$general($enum::$op, a, b)
        }
    )*};
}

/// Constants.
impl Builder {
    pub fn constant(&mut self, literal: Literal) -> Value {
        let ty = literal.ty.clone();
        self.emit(Op::Constant(literal), &[], ty)
    }

    pub fn splat(&mut self, dtype: DType, shape: &[u64], number: impl Into<Number>) -> Value {
        self.constant(Literal::splat(TensorType::new(dtype, shape), number))
    }

    pub fn scalar(&mut self, dtype: DType, number: impl Into<Number>) -> Value {
        self.splat(dtype, &[], number)
    }

    /// A splat of the type of `model`.
    pub fn full_like(&mut self, model: Value, number: impl Into<Number>) -> Value {
        self.constant(Literal::splat(self.ty(model).clone(), number))
    }

    pub fn iota(&mut self, dtype: DType, shape: &[u64], dim: usize) -> Value {
        self.emit(Op::Iota { dim }, &[], TensorType::new(dtype, shape))
    }
}

/// Elementwise operations. A scalar among larger operands is broadcast.
impl Builder {
    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Value {
        self.infer(Op::Unary(op), &[x])
    }

    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        self.elementwise(Op::Binary(op), [a, b])
    }

    pub fn compare(&mut self, direction: Direction, a: Value, b: Value) -> Value {
        self.elementwise(Op::Compare { direction, total_order: false }, [a, b])
    }

    pub fn select(&mut self, predicate: Value, on_true: Value, on_false: Value) -> Value {
        self.elementwise(Op::Select, [predicate, on_true, on_false])
    }

    fn elementwise<const N: usize>(&mut self, op: Op, operands: [Value; N]) -> Value {
        let shape = Shape::from(operands.iter().map(|&x| self.shape(x)).find(|s| !s.is_empty()).unwrap_or_default());
        let operands = operands.map(|x| if self.shape(x).is_empty() { self.broadcast(x, &shape, &[]) } else { x });
        self.infer(op, &operands)
    }

    unary_methods!(abs Abs, neg Negate, not Not, sqrt Sqrt, real Real, imag Imag);
    binary_methods!(binary, BinaryOp: add Add, sub Subtract, mul Multiply, div Divide, max Max, min Min);
    binary_methods!(binary, BinaryOp: and And, or Or, xor Xor, shl ShiftLeft, complex Complex);
    binary_methods!(compare, Direction: equal Eq, lt Lt, le Le, gt Gt, ge Ge);

    /// The complex conjugate.
    pub fn conj(&mut self, x: Value) -> Value {
        if !self.dtype(x).is_complex() {
            return x;
        }
        let real = self.real(x);
        let imaginary = self.imag(x);
        let negated = self.neg(imaginary);
        self.complex(real, negated)
    }

    pub fn convert(&mut self, x: Value, dtype: DType) -> Value {
        if self.dtype(x) == dtype { x } else { self.emit(Op::Convert, &[x], self.ty(x).with_dtype(dtype)) }
    }

    pub fn bitcast(&mut self, x: Value, dtype: DType) -> Value {
        let mut ty = self.ty(x).with_dtype(dtype);
        let from = self.dtype(x).bits();
        let to = dtype.bits();
        if from > to {
            ty.shape.push((from / to.max(1)).into());
        } else if from < to {
            ty.shape.pop();
        }
        if self.dtype(x) == dtype { x } else { self.emit(Op::Bitcast, &[x], ty) }
    }
}

/// Movement.
impl Builder {
    /// An operation that gives an array of `x`'s element type and of this shape.
    fn shaped(&mut self, op: Op, operands: &[Value], shape: &[u64]) -> Value {
        self.emit(op, operands, self.ty(operands[0]).with_shape(shape))
    }

    /// Dimension `i` of `x` becomes dimension `dims[i]` of `shape`.
    pub fn broadcast(&mut self, x: Value, shape: &[u64], dims: &[usize]) -> Value {
        let unchanged = self.shape(x) == shape && dims.iter().copied().eq(0..shape.len());
        if unchanged { x } else { self.shaped(Op::Broadcast { dims: dims.into() }, &[x], shape) }
    }

    pub fn reshape(&mut self, x: Value, shape: &[u64]) -> Value {
        if self.shape(x) == shape { x } else { self.shaped(Op::Reshape, &[x], shape) }
    }

    pub fn transpose(&mut self, x: Value, permutation: &[usize]) -> Value {
        let unchanged = permutation.iter().copied().eq(0..self.ty(x).rank());
        if unchanged { x } else { self.infer(Op::Transpose { permutation: permutation.into() }, &[x]) }
    }

    /// Makes dimension `from` dimension `to`, and keeps the order of the others.
    pub fn move_dim(&mut self, x: Value, from: usize, to: usize) -> Value {
        let mut permutation: Dims = crate::other_dims(self.ty(x).rank(), &[from]);
        permutation.insert(to.min(permutation.len()), from);
        self.transpose(x, &permutation)
    }

    pub fn reverse(&mut self, x: Value, dims: &[usize]) -> Value {
        if dims.is_empty() { x } else { self.infer(Op::Reverse { dims: dims.into() }, &[x]) }
    }

    /// The block of this shape that begins at `starts`.
    pub fn slice(&mut self, x: Value, starts: &[u64], shape: &[u64]) -> Value {
        let unchanged = self.shape(x) == shape && starts.iter().all(|&start| start == 0);
        let op = Op::Slice { starts: starts.into(), strides: vec![1; starts.len()] };
        if unchanged { x } else { self.shaped(op, &[x], shape) }
    }

    /// The positions `range` of one dimension.
    pub fn slice_dim(&mut self, x: Value, dim: usize, range: std::ops::Range<u64>) -> Value {
        let (starts, shape): (Shape, Shape) = (self.shape(x).iter().enumerate())
            .map(|(d, &extent)| if d == dim { (range.start, range.end.wrapping_sub(range.start)) } else { (0, extent) })
            .unzip();
        self.slice(x, &starts, &shape)
    }

    /// Surrounds `x` with the scalar `padding`, `low` of it before each dimension, up to this shape.
    pub fn pad(&mut self, x: Value, padding: Value, low: &[i64], shape: &[u64]) -> Value {
        let unchanged = self.shape(x) == shape && low.iter().all(|&low| low == 0);
        let op = Op::Pad { low: low.into(), interior: vec![0; low.len()] };
        if unchanged { x } else { self.shaped(op, &[x, padding], shape) }
    }

    /// Puts `low` and `high` copies of the scalar `padding` at the ends of one dimension.
    pub fn pad_dim(&mut self, x: Value, padding: Value, dim: usize, low: i64, high: i64) -> Value {
        let grown = |extent: u64| extent.wrapping_add_signed(low.saturating_add(high));
        let (lows, shape): (Vec<i64>, Shape) = (self.shape(x).iter().enumerate())
            .map(|(d, &extent)| if d == dim { (low, grown(extent)) } else { (0, extent) })
            .unzip();
        self.pad(x, padding, &lows, &shape)
    }

    pub fn concatenate(&mut self, parts: &[Value], dim: usize) -> Value {
        match *parts {
            [only] if dim < self.ty(only).rank() => only,
            _ => self.infer(Op::Concatenate { dim }, parts),
        }
    }

    pub fn dynamic_slice(&mut self, x: Value, starts: &[Value], shape: &[u64]) -> Value {
        self.shaped(Op::DynamicSlice, &[&[x], starts].concat(), shape)
    }

    pub fn dynamic_update_slice(&mut self, x: Value, update: Value, starts: &[Value]) -> Value {
        self.infer(Op::DynamicUpdateSlice, &[&[x, update], starts].concat())
    }
}

/// Reductions and products.
impl Builder {
    /// The region that applies `op` to two scalars.
    pub fn combiner(&mut self, op: BinaryOp, dtype: DType) -> Region {
        let scalar = TensorType::scalar(dtype);
        self.region(&[scalar.clone(), scalar], |b, x| vec![b.binary(op, x[0], x[1])])
    }

    /// A combiner with a `Bool` before its other values, which ignores those where that is false. It needs no
    /// identity.
    pub fn flagged_combiner(&mut self, combine: &Graph) -> Region {
        let mut types = vec![TensorType::scalar(DType::Bool)];
        types.extend(combine.results.iter().map(|&result| combine.ty(result).clone()));
        self.region(&[&types[..], &types].concat(), |b, parameters| {
            let (left, right) = parameters.split_at(types.len());
            let combined = b.inline(combine, &[&left[1..], &right[1..]].concat());
            let mut results = vec![b.or(left[0], right[0])];
            for (number, both) in (1..).zip(combined) {
                let with_right = b.select(left[0], both, right[number]);
                results.push(b.select(right[0], with_right, left[number]));
            }
            results
        })
    }

    /// Reduces the ascending `dims` with an operation that has an identity.
    pub fn reduce(&mut self, op: BinaryOp, x: Value, dims: &[usize]) -> Value {
        let dtype = self.dtype(x);
        let initial = self.scalar(dtype, op.identity(dtype).expect("a reduction's operation has an identity"));
        let combine = self.combiner(op, dtype);
        self.infer(Op::Reduce { dims: dims.into(), combine }, &[x, initial])
    }

    /// The products of the matrices in the last two dimensions.
    pub fn matmul(&mut self, a: Value, b: Value) -> Value {
        let batch = self.ty(a).rank().saturating_sub(2);
        let dims = DotDims {
            lhs_batch: (0..batch).collect(),
            rhs_batch: (0..batch).collect(),
            lhs_contracting: [batch + 1][..].into(),
            rhs_contracting: [batch][..].into(),
            ..DotDims::default()
        };
        self.infer(Op::Dot(Box::new(dims)), &[a, b])
    }
}

/// Elementwise regions.
impl Builder {
    /// Applies a region to arrays of another shape than its own, if it holds only elementwise operations.
    pub fn map(&mut self, region: &Graph, arrays: &[Value]) -> Option<Vec<Value>> {
        let shape = Shape::from(self.shape(*arrays.first()?));
        let own = region.shape(*region.parameters().first()?);
        let pointwise = |node: &Node| {
            let alike = node.results.iter().all(|&result| region.shape(result) == own);
            let splat = matches!(&node.op, Op::Constant(literal) if literal.is_splat());
            alike && (splat || node.op.is_elementwise() || matches!(node.op, Op::Parameter(_) | Op::Bitcast))
        };
        region.nodes().all(|(_, node)| pointwise(node)).then(|| {
            self.inline_with(region, arrays, |b, node, operands| {
                let ty = region.ty(node.results[0]).with_shape(&shape);
                let op = match &node.op {
                    Op::Constant(scalar) => Op::Constant(Literal { ty: ty.clone(), bytes: scalar.bytes.clone() }),
                    other => other.clone(),
                };
                b.emit_many(op, operands, &[ty])
            })
        })
    }
}
