//! Random operations that move elements.

use ir::{BinaryOp, DType, Dims, IndexedDims, Op, Shape, TensorType, Value, other_dims};

use crate::generator::Generator;

impl Generator<'_> {
    /// Cuts, repeats or pads `x` to the given shape.
    pub fn fit(&mut self, x: Value, shape: &[u64]) -> Value {
        let dims: Dims = (0..shape.len()).filter(|_| !self.chance(4)).collect();
        let part: Shape = dims.iter().map(|&dim| shape[dim]).collect();
        let (have, need) = (self.b.ty(x).elements(), part.iter().product::<u64>());
        let flat = self.b.reshape(x, &[have]);
        let padding = self.b.scalar(DType::I32, 5);
        let repeated = self.b.broadcast(flat, &[(need / have).max(1), have], &[1]);
        let flat = self.b.reshape(repeated, &[self.b.ty(repeated).elements()]);
        let cut = self.b.pad(flat, padding, &[0], &[need]);
        let shaped = self.b.reshape(cut, &part);
        self.b.broadcast(shaped, shape, &dims)
    }

    fn window(&mut self, shape: &[u64]) -> Shape {
        let extent = |&extent: &u64| match self.rng.u32(..4) {
            0 => 1,
            1 => self.rng.u64(1..=extent),
            _ => extent,
        };
        shape.iter().map(extent).collect()
    }

    fn starts(&mut self, rank: usize) -> Vec<Value> {
        (0..rank).map(|_| self.of_shape(&[])).collect()
    }

    /// Indices along one dimension of `shape`, alone or for each position along another, and what they select.
    fn indexing(&mut self, shape: &[u64]) -> (IndexedDims, Value, Shape) {
        let dim = self.rng.usize(..shape.len());
        let batch = self.rng.usize(..shape.len());
        let operand_batch: Dims = (batch != dim).then_some(batch).into_iter().collect();
        let mut selected: Shape = operand_batch.iter().map(|&dim| shape[dim]).collect();
        selected.push(if self.chance(2) { 1 } else { self.rng.u64(1..=shape[dim]) });
        let indices = self.of_shape(&[&selected[..], &[1]].concat());
        let indices = if self.chance(2) { self.small(indices, DType::I32) } else { indices };
        let first = selected.len();
        selected.extend(other_dims(shape.len(), &[dim, batch]).iter().map(|&dim| shape[dim]));
        let dims = IndexedDims {
            window: (first..selected.len()).collect(),
            collapsed: [dim][..].into(),
            index_map: [dim][..].into(),
            indices_batch: (0..operand_batch.len()).collect(),
            operand_batch,
        };
        (dims, indices, selected)
    }

    pub fn movement(&mut self, x: Value) -> Value {
        let shape = Shape::from(self.b.shape(x));
        let rank = shape.len();
        let dim = self.rng.usize(..shape.len());
        let typed = |shape: &[u64]| TensorType::new(DType::I32, shape);
        match self.rng.u32(..15) {
            0 | 1 => {
                let mut order: Vec<usize> = (0..rank).collect();
                self.rng.shuffle(&mut order);
                self.b.transpose(x, &order)
            }
            2 => {
                let elements = self.b.ty(x).elements();
                let divisors: Vec<u64> = (1..=elements.min(600)).filter(|&d| elements.is_multiple_of(d)).collect();
                let divisor = self.one_of(&divisors);
                let shape = self.one_of(&[[divisor, elements / divisor], [elements / divisor, divisor]]);
                self.b.reshape(x, &shape)
            }
            3 => {
                let mut starts = vec![0; rank];
                let mut strides = vec![1; rank];
                let mut part = shape.clone();
                starts[dim] = self.rng.u64(..shape[dim].div_ceil(2));
                strides[dim] = self.one_of(&[1, 1, 2, 3]);
                part[dim] = (shape[dim] - starts[dim]).div_ceil(strides[dim]);
                self.b.emit(Op::Slice { starts, strides }, &[x], typed(&part))
            }
            4 => self.b.reverse(x, &[dim]),
            5 => {
                let mut low = vec![0; rank];
                let mut interior = vec![0; rank];
                let mut padded = shape.clone();
                low[dim] = self.rng.i64(-2..5);
                interior[dim] = self.one_of(&[0, 0, 1]);
                padded[dim] = (shape[dim] * (interior[dim] + 1)).saturating_add_signed(self.rng.i64(-2..6)).max(3);
                let padding = self.of_shape(&[]);
                self.b.emit(Op::Pad { low, interior }, &[x, padding], typed(&padded))
            }
            6 => {
                let mut parts = vec![x];
                for _ in 0..self.one_of(&[1, 1, 2, 5, 17]) {
                    let mut part = shape.clone();
                    part[dim] = self.rng.u64(1..=shape[dim].div_ceil(3));
                    let value = self.of_shape(&part);
                    parts.insert(self.rng.usize(..=parts.len()), value);
                }
                self.b.concatenate(&parts, dim)
            }
            7 => {
                let window = self.window(&shape);
                let starts = self.starts(rank);
                self.b.dynamic_slice(x, &starts, &window)
            }
            8 | 9 => self.update(x),
            12 => {
                let parts: Vec<Value> = (0..self.one_of(&[2, 2, 3, 6])).map(|_| self.elementwise(x)).collect();
                self.b.concatenate(&parts, dim)
            }
            13 => self.sum_of_padded(x, dim),
            14 => {
                let mut larger = shape.clone();
                larger[dim] *= 2;
                let whole = self.of_shape(&larger);
                let starts = self.starts(rank);
                self.b.dynamic_update_slice(whole, x, &starts)
            }
            10 => {
                let (dims, indices, selected) = self.indexing(&shape);
                let whole = dims.operand_window(rank);
                let slice_sizes = (0..rank).map(|dim| if whole.contains(&dim) { shape[dim] } else { 1 }).collect();
                self.b.emit(Op::Gather { dims: Box::new(dims), slice_sizes }, &[x, indices], typed(&selected))
            }
            _ => {
                let (dims, indices, selected) = self.indexing(&shape);
                let updates = self.of_shape(&selected);
                let combine = self.b.combiner(BinaryOp::Add, DType::I32);
                let op = Op::Scatter { dims: Box::new(dims), unique_indices: false, combine };
                self.b.emit(op, &[x, indices, updates], typed(&shape))
            }
        }
    }

    /// Adds up padded parts of `x`, as the gradient of slicing does. Most of them follow each other without a gap.
    fn sum_of_padded(&mut self, x: Value, dim: usize) -> Value {
        let extent = self.b.shape(x)[dim];
        let zero = self.b.scalar(DType::I32, 0);
        let length = (extent / self.rng.u64(2..5)).max(1);
        let mut sum = None;
        for number in (0..(extent / length).min(4)).rev() {
            let start = (number * length).saturating_sub(self.chance(8).into());
            let part = self.b.slice_dim(x, dim, 0..length);
            let part = self.elementwise(part);
            let padded = self.b.pad_dim(part, zero, dim, start as i64, (extent - start - length) as i64);
            sum = Some(sum.map_or(padded, |sum| self.b.add(sum, padded)));
        }
        sum.unwrap_or(x)
    }

    /// Replaces a part of `x`.
    pub fn update(&mut self, x: Value) -> Value {
        let window = self.window(&Shape::from(self.b.shape(x)));
        let update = self.of_shape(&window);
        let starts = self.starts(window.len());
        self.b.dynamic_update_slice(x, update, &starts)
    }
}
