//! Random reductions, windows, scans and products.

use ir::{BinaryOp, DType, Dims, DotDims, Op, Shape, TensorType, Value, WindowDim, other_dims};

use crate::generator::Generator;

impl Generator<'_> {
    fn reduce(&mut self, x: Value, dims: &[usize]) -> Value {
        let op = self.one_of(&[BinaryOp::Add, BinaryOp::Add, BinaryOp::Max, BinaryOp::Xor]);
        if !self.chance(4) {
            return self.b.reduce(op, x, dims);
        }
        let initial = self.of_shape(&[]);
        let combine = self.b.combiner(op, DType::I32);
        self.b.infer(Op::Reduce { dims: dims.into(), combine }, &[x, initial])
    }

    /// Reduces rows and applies the results to them, once or more, as normalisations do.
    pub fn normalise(&mut self, mut x: Value) -> Value {
        let shape = Shape::from(self.b.shape(x));
        let dim = if self.chance(3) { self.rng.usize(..shape.len()) } else { shape.len() - 1 };
        let kept = other_dims(shape.len(), &[dim]);
        for _ in 0..self.rng.u32(1..4) {
            let total = self.reduce(x, &[dim]);
            let total = if self.chance(2) { self.elementwise(total) } else { total };
            let spread = self.b.broadcast(total, &shape, &kept);
            x = self.b.sub(x, spread);
            self.pool.extend([total, x]);
            x = self.elementwise(x);
        }
        if self.chance(3) { self.reduce(x, &kept) } else { x }
    }

    /// Multiplies the last dimension of `x` by a matrix with this many columns.
    pub fn product(&mut self, x: Value, columns: u64) -> Value {
        let shape = Shape::from(self.b.shape(x));
        let last = shape.len() - 1;
        let batch = usize::from(shape.len() > 1 && self.chance(4));
        let mut other = Shape::from(&shape[..batch]);
        let contracted = batch + self.rng.usize(..2);
        other.push(columns);
        other.insert(contracted, shape[last]);
        let (factor, sum) = self.one_of(&[
            (DType::I32, DType::I32),
            (DType::I8, DType::I32),
            (DType::F32, DType::F32),
            (DType::F16, DType::F32),
            (DType::BF16, DType::F32),
        ]);
        let y = self.of_shape(&other);
        let factors = [x, y].map(|x| self.small(x, factor));
        let dims = DotDims {
            lhs_batch: (0..batch).collect(),
            rhs_batch: (0..batch).collect(),
            lhs_contracting: [last][..].into(),
            rhs_contracting: [contracted][..].into(),
            ..DotDims::default()
        };
        let ty = TensorType::new(sum, &[&shape[..last], &[columns]].concat());
        let product = self.b.emit(Op::Dot(Box::new(dims)), &factors, ty);
        self.b.convert(product, DType::I32)
    }

    pub fn combining(&mut self, x: Value) -> Value {
        let shape = Shape::from(self.b.shape(x));
        let dim = self.rng.usize(..shape.len());
        let elements = self.b.ty(x).elements();
        match self.rng.u32(..12) {
            0..3 => {
                let dims: Dims = (0..shape.len()).filter(|&own| own == dim || self.chance(3)).collect();
                self.reduce(x, &dims)
            }
            3..6 if elements <= 20_000 => {
                let columns = self.rng.u64(1..=(100_000 / elements).clamp(1, 70));
                self.product(x, columns)
            }
            6 if elements <= 20_000 => {
                let plain = WindowDim { size: 1, stride: 1, pad_low: 0, base_dilation: 1, window_dilation: 1 };
                let mut window = vec![plain; shape.len()];
                let mut result = shape.clone();
                let size = self.one_of(&[2, 3, 19]);
                let stride = self.rng.u64(1..4);
                window[dim] = WindowDim { size, stride, pad_low: self.rng.i64(0..3), ..plain };
                result[dim] = shape[dim].div_ceil(stride);
                let combine = self.b.combiner(BinaryOp::Add, DType::I32);
                let zero = self.b.scalar(DType::I32, 0);
                self.b.emit(Op::ReduceWindow { window, combine }, &[x, zero], TensorType::new(DType::I32, &result))
            }
            7 if self.depth == 0 || self.chance(3) => {
                let combine = self.b.combiner(BinaryOp::Add, DType::I32);
                self.b.infer(Op::Scan { dim, reverse: self.rng.bool(), combine }, &[x])
            }
            _ => self.normalise(x),
        }
    }
}
