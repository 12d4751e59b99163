//! Random loops and branches.

use ir::{BinaryOp, DType, Dims, Op, Region, Shape, TensorType, Value};

use crate::generator::Generator;

impl Generator<'_> {
    pub fn region(&mut self, operands: &[Value], body: impl FnOnce(&mut Generator, &[Value]) -> Vec<Value>) -> Region {
        let types: Vec<TensorType> = operands.iter().map(|&operand| self.b.ty(operand).clone()).collect();
        let (rng, limit, depth, offloads) = (&mut *self.rng, self.limit, self.depth + 1, self.offloads);
        self.b.region(&types, |b, parameters| {
            body(&mut Generator { b, rng, pool: parameters.to_vec(), limit, depth, offloads }, parameters)
        })
    }

    /// A new value in the place of `old`. Most ways keep its rows apart, as a loop in a kernel needs.
    pub fn successor(&mut self, old: Value) -> Value {
        let shape = Shape::from(self.b.shape(old));
        let value = match (self.rng.u32(..13), shape.last()) {
            (0, _) => self.of_shape(&shape),
            (1, Some(_)) => {
                self.grow(4);
                let last = self.pool[self.pool.len() - 1];
                if self.b.shape(last) == &shape[..] { last } else { self.fit(last, &shape) }
            }
            (2, Some(_)) => return self.update(old),
            (3 | 4, Some(&columns)) if self.b.ty(old).elements() * columns < 50_000 => self.product(old, columns),
            (5 | 6, Some(_)) => Some(self.normalise(old)).filter(|&new| self.b.shape(new) == &shape[..]).unwrap_or(old),
            (10, Some(_)) => return self.wrapped_update(old),
            (11, _) => return self.moved(old),
            (7 | 12, Some(_)) if self.depth < 2 => self.control(old),
            _ => old,
        };
        let value = if self.chance(5) { value } else { self.elementwise(value) };
        self.pool.push(value);
        value
    }

    /// A value of the shape of `x`.
    pub fn control(&mut self, x: Value) -> Value {
        let shape = Shape::from(self.b.shape(x));
        let other = if self.chance(2) { self.of_shape(&shape) } else { self.pick() };
        let invariant = self.pick();
        let results = match self.rng.u32(..5) {
            0 => {
                let operands = [x, other, invariant];
                let index = self.of_shape(&[]);
                let branch = |_| self.region(&operands, |g, p| vec![g.successor(p[0]), g.successor(p[1])]);
                let branches = (0..3).map(branch).collect();
                let index = self.small(index, DType::I32);
                self.b.infer_many(Op::Case { branches }, &[&[index], &operands[..]].concat())
            }
            1 => {
                let rows = self.rng.usize(1..=shape.len());
                self.batched_loop(x, &shape[..rows], invariant)
            }
            kind => {
                let start = if kind == 2 { self.of_shape(&[]) } else { self.b.scalar(DType::I32, self.rng.i32(0..8)) };
                let operands = [x, other, self.small(start, DType::I32), invariant];
                let condition = self.region(&operands, |g, p| vec![g.is_below_limit(p[2])]);
                let body = self.region(&operands, |g, p| vec![g.successor(p[0]), g.successor(p[1]), g.next(p[2])]);
                self.b.infer_many(Op::While { condition, body }, &operands)
            }
        };
        self.pool.push(results[1]);
        results[0]
    }

    fn is_below_limit(&mut self, counter: Value) -> Value {
        let limit = self.b.full_like(counter, 3);
        self.b.lt(counter, limit)
    }

    pub fn next(&mut self, counter: Value) -> Value {
        let one = self.b.full_like(counter, 1);
        self.b.add(counter, one)
    }

    /// A loop for each of `rows`, in the form that `vmap` gives them.
    fn batched_loop(&mut self, x: Value, rows: &[u64], invariant: Value) -> ir::Values {
        let starts = self.of_shape(rows);
        let dims: Dims = (0..rows.len()).collect();
        let operands = [x, self.small(starts, DType::I32), invariant];
        let condition = self.region(&operands, |g, p| {
            let goes_on = g.is_below_limit(p[1]);
            vec![g.b.reduce(BinaryOp::Or, goes_on, &dims)]
        });
        let body = self.region(&operands, |g, p| {
            let goes_on = g.is_below_limit(p[1]);
            let news = [g.successor(p[0]), g.next(p[1])];
            let masked = |(new, &old)| {
                let mask = g.b.broadcast(goes_on, &Shape::from(g.b.shape(old)), &dims);
                g.b.select(mask, new, old)
            };
            news.into_iter().zip(p).map(masked).collect()
        });
        self.b.infer_many(Op::While { condition, body }, &operands)
    }
}
