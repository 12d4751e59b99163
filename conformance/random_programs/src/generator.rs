//! Grows a graph from a pool of values. All of them are `I32`, so that results are exact in any order of summation;
//! other types appear between conversions.

use fastrand::Rng;
use ir::{BinaryOp, Builder, DType, Donation, Literal, Module, Op, Placement, Shape, TensorType, Value};

pub struct Generator<'a> {
    pub b: &'a mut Builder,
    pub rng: &'a mut Rng,
    pub pool: Vec<Value>,
    /// The most elements of an array.
    pub limit: u64,
    /// How many loops and branches are around this graph.
    pub depth: u32,
    /// Whether arrays may lie in host memory.
    pub offloads: bool,
}

pub fn program(seed: u64) -> Result<(Module, Vec<Literal>), ir::Error> {
    let mut b = Builder::new();
    let mut rng = Rng::with_seed(seed);
    // A few programs are large enough for the paths that only large arrays take.
    let (limit, steps) = match seed % 20 {
        19 => (300_000, 3),
        12.. => (20_000, 8),
        _ => (1500, 16),
    };
    let mut g = Generator { b: &mut b, rng: &mut rng, pool: Vec::new(), limit, depth: 0, offloads: seed % 3 == 1 };
    let mut inputs = Vec::new();
    let mut shape = g.shape();
    for _ in 0..g.rng.u32(1..4) {
        if g.chance(3) {
            shape = g.shape();
        }
        inputs.push(g.literal(&shape));
        g.pool.push(g.b.parameter(TensorType::new(DType::I32, &shape)));
    }
    g.grow(steps);
    let mut results: Vec<Value> = (0..g.rng.u32(0..4)).map(|_| g.pick()).collect();
    results.extend(g.pool.last());
    let donations = inputs.iter().map(|_| if g.chance(2) { Donation::Any } else { Donation::Kept }).collect();
    let mut placements =
        |count| Vec::from_iter((0..count).map(|_| Placement { memory: g.memory(), ..Default::default() }));
    let module = Module {
        parameters: placements(inputs.len()),
        results: placements(results.len()),
        donations,
        main: b.finish(&results)?,
        ..Module::default()
    };
    Ok((module, inputs))
}

impl Generator<'_> {
    pub fn chance(&mut self, one_in: u32) -> bool {
        self.rng.u32(..one_in) == 0
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    pub fn shape(&mut self) -> Shape {
        let mut shape = Shape::new();
        let mut room = self.limit;
        for dim in (0..self.rng.u32(1..5)).rev() {
            let most = if dim == 0 || self.chance(4) { room } else { room.isqrt() };
            let extent = match self.rng.u32(..6) {
                0 => self.rng.u64(1..=most.min(4)),
                1 | 2 => 1 << self.rng.u64(1..=most).ilog2(),
                3 => self.rng.u64(1..=most.div_ceil(4)) * most.min(4),
                _ => self.rng.u64(1..=most),
            };
            room = (room / extent).max(1);
            shape.insert(self.rng.usize(..=shape.len()), extent);
        }
        shape
    }

    pub fn literal(&mut self, shape: &[u64]) -> Literal {
        let numbers: Vec<i32> = (0..shape.iter().product()).map(|_: u64| self.rng.i32(-99..100)).collect();
        Literal::from_numbers(TensorType::new(DType::I32, shape), numbers)
    }

    /// A value from the pool, most likely a recent one.
    pub fn pick(&mut self) -> Value {
        let reach = if self.chance(3) { self.pool.len() } else { self.pool.len().min(2) };
        self.pool[self.pool.len() - 1 - self.rng.usize(..reach)]
    }

    /// Some value with the given shape: one from the pool that has it, or else one that is made to.
    pub fn of_shape(&mut self, shape: &[u64]) -> Value {
        let alike: Vec<Value> = self.pool.iter().copied().filter(|&value| self.b.shape(value) == shape).collect();
        match self.rng.u32(..12) {
            0 => self.b.splat(DType::I32, shape, self.rng.i32(-3..4)),
            1 if !shape.is_empty() => self.b.iota(DType::I32, shape, self.rng.usize(..shape.len())),
            2 => {
                let literal = self.literal(shape);
                self.b.constant(literal)
            }
            3..10 if !alike.is_empty() => self.one_of(&alike),
            _ => {
                let value = self.pick();
                self.fit(value, shape)
            }
        }
    }

    /// Integers from -3 to 4, which every type holds, with their products and the sums of those.
    pub fn small(&mut self, x: Value, dtype: DType) -> Value {
        let mask = self.b.full_like(x, 7);
        let offset = self.b.full_like(x, 3);
        let low = self.b.and(x, mask);
        let centred = self.b.sub(low, offset);
        self.b.convert(centred, dtype)
    }

    pub fn elementwise(&mut self, x: Value) -> Value {
        use BinaryOp::*;
        let y = self.of_shape(&Shape::from(self.b.shape(x)));
        match self.rng.u32(..8) {
            0 => {
                let less = self.b.lt(x, y);
                let z = self.of_shape(&Shape::from(self.b.shape(x)));
                self.b.select(less, z, x)
            }
            1 => {
                let dtype = self.one_of(&[DType::I8, DType::I64, DType::F16, DType::BF16, DType::F32, DType::F64]);
                let factors = [x, y].map(|x| self.small(x, dtype));
                let product = self.b.mul(factors[0], factors[1]);
                self.b.convert(product, DType::I32)
            }
            _ => {
                let op = self.one_of(&[Add, Add, Add, Subtract, Subtract, Xor, Xor, Multiply, Max, Divide]);
                self.b.binary(op, x, y)
            }
        }
    }

    pub fn grow(&mut self, most_steps: u32) {
        for _ in 0..self.rng.u32(1..=most_steps) {
            let x = self.pick();
            let value = match self.rng.u32(..23) {
                _ if self.b.shape(x).is_empty() => self.elementwise(x),
                20 if self.offloads => self.moved(x),
                20 | 21 if self.depth == 0 && self.limit < 100_000 => self.there_and_back(x),
                20.. => self.wrapped_update(x),
                0..5 => self.elementwise(x),
                5..11 => self.movement(x),
                11..17 => self.combining(x),
                17 if self.depth == 0 && self.chance(2) => self.b.infer(Op::Barrier, &[x]),
                _ if self.depth < 2 && self.limit < 100_000 => self.control(x),
                _ => self.normalise(x),
            };
            if self.b.ty(value).elements() <= 2 * self.limit {
                self.pool.push(value);
            }
        }
    }
}
