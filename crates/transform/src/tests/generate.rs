//! Seeded random programs on integers, whose results no order of summation changes.

use ir::{
    Axes, Axis, BinaryOp, Builder, Convolution, ConvolutionDims, DType, Dims, DotDims, IndexedDims, Literal, Module,
    extents,
};
use ir::{Op, Placement, Sharding, Spmd, TensorType, Value, WindowDim, other_dims};

const DTYPE: DType = DType::I32;
const MAX_ELEMENTS: u64 = 400;

pub struct Generator {
    state: u64,
    /// The axes that shardings are drawn from. Some overlap.
    axes: Axes,
}

impl Generator {
    pub fn new(seed: u64, partitions: u32) -> Self {
        let mut generator = Self { state: seed, axes: Axes::new() };
        let shuffled: Vec<u32> = generator.order(partitions as usize).iter().map(|&each| each as u32).collect();
        generator.axes = Axis::factors(partitions, &(0..partitions).collect::<Vec<_>>());
        if seed.is_multiple_of(3) {
            generator.axes.extend(Axis::factors(partitions, &shuffled));
        }
        generator
    }

    fn below(&mut self, bound: u64) -> u64 {
        self.state = self.state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        (self.state >> 33) % bound.max(1)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize].clone()
    }

    fn order(&mut self, count: usize) -> Dims {
        let mut order: Dims = (0..count).collect();
        order.sort_by_cached_key(|_| self.below(1 << 20));
        order
    }

    fn some_dims(&mut self, rank: usize) -> Dims {
        (0..rank).filter(|_| self.below(2) == 0).collect()
    }

    fn extent(&mut self) -> u64 {
        if self.below(60) == 0 { 0 } else { self.pick(&[1, 2, 3, 4, 4, 5, 6, 8, 8, 12]) }
    }

    fn shape(&mut self) -> Vec<u64> {
        (0..self.pick(&[1, 2, 2, 2, 3])).map(|_| self.extent()).collect()
    }

    pub fn literal(&mut self, ty: &TensorType) -> Literal {
        Literal::from_numbers(ty.clone(), (0..ty.elements()).map(|_| self.below(13) as i64 - 3).collect::<Vec<_>>())
    }

    /// With `even`, one whose tiles are equal.
    fn sharding(&mut self, shape: &[u64], even: bool) -> Sharding {
        let mut sharding = Sharding::replicated(shape.len());
        for number in self.order(self.axes.len()) {
            let axis = self.axes[number].clone();
            let dim = self.below(shape.len() as u64 + 1) as usize;
            let fits =
                |&extent: &u64| !even || extent.is_multiple_of(Axis::count(sharding.dims[dim].iter().chain([&axis])));
            if shape.get(dim).is_some_and(fits) && Axis::independent(sharding.axes().chain([&axis])) {
                sharding.dims[dim].push(axis);
            }
        }
        sharding
    }

    pub fn module(&mut self) -> Module {
        let mut b = Builder::new();
        let parameters: Vec<Value> = (0..3).map(|_| b.parameter(TensorType::new(DTYPE, &self.shape()))).collect();
        let mut pool = parameters.clone();
        self.extend(&mut b, &mut pool, 8, 2);
        let results = &pool[pool.len() - 3..];
        let mut placement = |&value: &Value| Placement {
            sharding: (self.below(4) > 0).then(|| self.sharding(b.shape(value), true)),
            ..Placement::default()
        };
        let (parameters, placed) =
            (parameters.iter().map(&mut placement).collect(), results.iter().map(&mut placement).collect());
        Module { parameters, results: placed, main: b.finish(results).unwrap(), ..Module::default() }
    }

    fn extend(&mut self, b: &mut Builder, pool: &mut Vec<Value>, count: usize, nesting: u32) {
        for _ in 0..count {
            let x = if self.below(2) == 0 { pool[pool.len() - 1] } else { self.pick(pool) };
            let made = match self.below(if b.shape(x).is_empty() { 2 } else { 10 }) {
                0 if nesting > 0 => self.control_flow(b, pool, x, nesting - 1),
                0..=2 => self.elementwise(b, pool, x),
                3..=6 => self.movement(b, pool, x),
                _ => self.combining(b, pool, x),
            };
            if b.ty(made).elements() <= MAX_ELEMENTS && b.ty(made).rank() <= 4 {
                pool.push(made);
            }
        }
    }

    /// Some array of the given shape.
    fn shaped(&mut self, b: &mut Builder, pool: &[Value], shape: &[u64]) -> Value {
        let x = self.pick(pool);
        let ty = TensorType::new(DTYPE, shape);
        match self.below(6) {
            0 => b.splat(DTYPE, shape, self.below(3)),
            1 if !shape.is_empty() => b.iota(DTYPE, shape, self.below(shape.len() as u64) as usize),
            2 => b.constant(self.literal(&ty)),
            _ => {
                let dims = if self.below(3) == 0 { self.some_dims(shape.len()) } else { (0..shape.len()).collect() };
                let source = extents(shape, &dims);
                let filler = b.scalar(DTYPE, 7);
                let flat = b.reshape(x, &[b.ty(x).elements()]);
                let fitted = b.pad(flat, filler, &[0], &[source.iter().product()]);
                let source = b.reshape(fitted, &source);
                let whole = b.broadcast(source, shape, &dims);
                self.constrain(b, whole)
            }
        }
    }

    fn constrain(&mut self, b: &mut Builder, x: Value) -> Value {
        let mut sharding = self.sharding(b.shape(x), false);
        sharding.open = self.some_dims(b.ty(x).rank());
        let spare = self.axes.iter().find(|axis| Axis::independent(sharding.axes().chain([*axis]))).cloned();
        sharding.unreduced.extend(spare.filter(|_| self.below(6) == 0));
        if self.axes.is_empty() { x } else { b.infer(Op::Spmd(Spmd::Constrain(sharding).into()), &[x]) }
    }

    fn elementwise(&mut self, b: &mut Builder, pool: &[Value], x: Value) -> Value {
        use BinaryOp::*;
        let shape = b.shape(x).to_vec();
        let y = self.shaped(b, pool, &shape);
        match self.below(8) {
            0 => self.constrain(b, x),
            1 => {
                let less = b.lt(y, x);
                b.select(less, x, y)
            }
            2 => {
                let other = b.convert(x, self.pick(&[DType::I8, DType::I64, DType::U32, DType::Bool]));
                b.convert(other, DTYPE)
            }
            3 => b.binary(self.pick(&[Add, Multiply, Max, Divide]), y, x),
            _ => b.binary(self.pick(&[Add, Subtract, Multiply, Min, And, Or, Xor, Divide]), x, y),
        }
    }

    fn movement(&mut self, b: &mut Builder, pool: &[Value], x: Value) -> Value {
        let mut shape = b.shape(x).to_vec();
        let rank = b.ty(x).rank();
        let dim = self.below(rank as u64) as usize;
        match self.below(9) {
            0 => b.transpose(x, &self.order(rank)),
            1 => b.reverse(x, &self.some_dims(rank)),
            2 => {
                let elements = b.ty(x).elements();
                let first = self.extent().max(1);
                let regrouped =
                    if elements.is_multiple_of(first) { vec![first, 1, elements / first] } else { vec![elements] };
                b.reshape(x, &regrouped)
            }
            3 => {
                shape.push(self.extent());
                let order = self.order(rank + 1);
                b.broadcast(x, &extents(&shape, &order), &ir::inverse_permutation(&order)[..rank])
            }
            4 => {
                let (starts, strides): (Vec<_>, Vec<_>) =
                    shape.iter().map(|&n| (self.below(n) * self.below(2), self.pick(&[1, 1, 2, 3]))).unzip();
                for dim in 0..rank {
                    shape[dim] = (shape[dim] - starts[dim]).div_ceil(strides[dim]);
                }
                shape[dim] -= self.below(shape[dim]);
                b.emit(Op::Slice { starts, strides }, &[x], TensorType::new(DTYPE, &shape))
            }
            5 => {
                let (low, interior) =
                    (0..rank).map(|_| (self.pick(&[0, 0, -2, 1, 5]), self.pick(&[0, 0, 0, 1, 2]))).unzip();
                shape[dim] += self.below(8);
                let filler = self.shaped(b, pool, &[]);
                b.emit(Op::Pad { low, interior }, &[x, filler], TensorType::new(DTYPE, &shape))
            }
            6 => {
                shape[dim] = self.extent();
                let y = self.shaped(b, pool, &shape);
                b.concatenate(&[y, x, y][self.below(2) as usize..], dim)
            }
            kind => {
                shape[dim] -= self.below(shape[dim]);
                let starts: Vec<Value> = (0..rank).map(|_| self.shaped(b, pool, &[])).collect();
                let update = self.shaped(b, pool, &shape);
                if kind == 7 { b.dynamic_slice(x, &starts, &shape) } else { b.dynamic_update_slice(x, update, &starts) }
            }
        }
    }

    fn window(&mut self, extent: u64) -> (WindowDim, u64) {
        let unit = WindowDim { size: 1, stride: 1, pad_low: 0, base_dilation: 1, window_dilation: 1 };
        let [size, stride, base_dilation, window_dilation] = [3, 2, 2, 2].map(|most| 1 + self.below(most));
        match self.below(5) {
            0 | 1 => (unit, extent),
            2 => (WindowDim { size: extent.max(1), pad_low: self.pick(&[0, extent as i64 - 1]), ..unit }, extent),
            _ => (
                WindowDim { size, stride, pad_low: self.below(4) as i64 - 1, base_dilation, window_dilation },
                self.extent().min(6),
            ),
        }
    }

    fn combining(&mut self, b: &mut Builder, pool: &[Value], x: Value) -> Value {
        let shape = b.shape(x).to_vec();
        let rank = b.ty(x).rank();
        let dim = self.below(rank as u64) as usize;
        let op = self.pick(&[BinaryOp::Add, BinaryOp::Max]);
        let combine = b.combiner(op, DTYPE);
        let identity = b.scalar(DTYPE, op.identity(DTYPE).unwrap());
        let initial = if self.below(3) == 0 { identity } else { self.shaped(b, pool, &[]) };
        let scalars = vec![TensorType::scalar(DTYPE); 4];
        let both = b.region(&scalars, |b, x| vec![b.binary(op, x[0], x[2]), b.xor(x[1], x[3])]);
        match self.below(9) {
            0 => b.infer(Op::Reduce { dims: self.some_dims(rank), combine }, &[x, initial]),
            1 => {
                let operands = [x, self.shaped(b, pool, &shape), initial, self.shaped(b, pool, &[])];
                let op = Op::Reduce { dims: self.some_dims(rank), combine: both };
                self.pick(&b.infer_many(op, &operands))
            }
            2 => {
                let (window, result): (_, Vec<_>) = shape.iter().map(|&extent| self.window(extent)).unzip();
                let ty = TensorType::new(DTYPE, &result);
                if self.below(2) == 0 {
                    return b.emit(Op::ReduceWindow { window, combine }, &[x, initial], ty);
                }
                let operands = [x, self.shaped(b, pool, &shape), initial, self.shaped(b, pool, &[])];
                self.pick(&b.emit_many(Op::ReduceWindow { window, combine: both }, &operands, &[ty.clone(), ty]))
            }
            3 => {
                let less = b.region(&scalars, |b, x| vec![b.lt(x[0], x[1])]);
                let y = self.shaped(b, pool, &shape);
                self.pick(&b.infer_many(Op::Sort { dim, stable: true, less }, &[x, y]))
            }
            4 | 5 if rank == 3 => self.convolution(b, pool, x),
            4..=6 => {
                let batch: Dims = other_dims(rank, &[dim]).into_iter().filter(|_| self.below(3) == 0).collect();
                let other = [&[self.extent().min(4), shape[dim]], &extents(&shape, &batch)[..]].concat();
                let y = self.shaped(b, pool, &other);
                let rhs_batch = (2..other.len()).collect();
                let dims = DotDims {
                    lhs_batch: batch,
                    rhs_batch,
                    lhs_contracting: only(dim),
                    rhs_contracting: only(1),
                    ..DotDims::default()
                };
                b.infer(Op::Dot(dims.into()), &[x, y])
            }
            _ if shape.contains(&0) => x,
            kind => {
                let batch: Dims = other_dims(rank, &[dim]).into_iter().take(self.below(2) as usize).collect();
                let listed = [&extents(&shape, &batch)[..], &[self.extent() * self.below(2) + self.below(2)]].concat();
                let others = other_dims(rank, &[&batch[..], &[dim]].concat());
                let index_map =
                    self.pick(&[Dims::new(), others.into_iter().chain([dim]).collect(), only(dim), only(dim)]);
                let indices = self.shaped(b, pool, &[&listed[..], &[index_map.len() as u64]].concat());
                let window = (listed.len()..rank).collect();
                let dims = IndexedDims {
                    window,
                    collapsed: only(dim),
                    index_map,
                    indices_batch: (0..batch.len()).collect(),
                    operand_batch: batch,
                };
                let spanned = dims.operand_window(rank);
                if kind == 7 {
                    let slice_sizes = (0..rank)
                        .map(|dim| if spanned.contains(&dim) { shape[dim] - self.below(2) } else { 1 })
                        .collect();
                    return b.infer(Op::Gather { dims: dims.into(), slice_sizes }, &[x, indices]);
                }
                let updates = self.shaped(b, pool, &[&listed[..], &extents(&shape, &spanned)].concat());
                let filled = b.full_like(x, 1);
                let x = self.pick(&[x, x, filled]);
                b.infer(Op::Scatter { dims: dims.into(), unique_indices: false, combine }, &[x, indices, updates])
            }
        }
    }

    fn convolution(&mut self, b: &mut Builder, pool: &[Value], x: Value) -> Value {
        let [batch, features, length] = b.shape(x).try_into().unwrap();
        let (mut window, outputs) = self.window(length);
        window.size *= self.pick(&[1, 4]);
        let half = |extent: u64| if extent.is_multiple_of(2) { 2 } else { 1 };
        let (feature_groups, batch_groups) = self.pick(&[(1, 1), (half(features), 1), (1, half(batch))]);
        let kernel = self.shaped(b, pool, &[4, features / feature_groups, window.size]);
        let [input, filter, output] = [(); 3].map(|()| ConvolutionDims { outer: 0, feature: 1, spatial: only(2) });
        let dims = Convolution {
            input,
            kernel: filter,
            output,
            window: vec![window],
            feature_groups,
            batch_groups,
            precision: Default::default(),
        };
        b.emit(Op::Convolution(dims.into()), &[x, kernel], TensorType::new(DTYPE, &[batch / batch_groups, 4, outputs]))
    }

    fn control_flow(&mut self, b: &mut Builder, pool: &[Value], x: Value, nesting: u32) -> Value {
        let operands = [self.shaped(b, pool, &[]), x, self.pick(pool), self.pick(pool)];
        let types: Vec<TensorType> = operands.iter().map(|&operand| b.ty(operand).clone()).collect();
        let mut step = |b: &mut Builder, parameters: &[Value]| {
            let mut pool = parameters.to_vec();
            self.extend(b, &mut pool, 3, nesting);
            let mut next = |old: Value| match self.below(4) {
                0 => old,
                _ => {
                    let shape = b.shape(old).to_vec();
                    let term = self.shaped(b, &pool[pool.len() - 2..], &shape);
                    b.add(old, term)
                }
            };
            vec![next(parameters[1]), next(parameters[2])]
        };
        if x.as_u32().is_multiple_of(2) {
            let branches = vec![b.region(&types, &mut step), b.region(&types, &mut step)];
            return b.infer_many(Op::Case { branches }, &[&operands[..1], &operands].concat())[0];
        }
        let condition = b.region(&types, |b, x| {
            let end = b.scalar(DTYPE, 2);
            vec![b.lt(x[0], end)]
        });
        let body = b.region(&types, |b, x| {
            let one = b.scalar(DTYPE, 1);
            [vec![b.add(x[0], one)], step(b, x)].concat()
        });
        let start = b.scalar(DTYPE, self.below(3));
        b.infer_many(Op::While { condition, body }, &[&[start], &operands[1..]].concat())[1]
    }
}

fn only(dim: usize) -> Dims {
    Dims::from_elem(dim, 1)
}
