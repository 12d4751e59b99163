//! Random uses of host memory, random updates that should stay in place, and limits on the device's memory.

use executable::{MemoryLimit, Schedule, Signature};
use ir::{DType, MemoryKind, Op, Shape, Transfer, Value};

use crate::generator::Generator;

/// For some seeds, less memory than a program has just been given.
pub fn limit(seed: u64, signature: &Signature, schedule: &Schedule) -> Option<MemoryLimit> {
    let fixed = signature.memory_use().on_device() + schedule.constants.len() as u64;
    let device_bytes = fixed + fixed / 32 + schedule.temporary_bytes * (1 + seed % 3) / 4;
    (seed % 7 < 3).then_some(MemoryLimit { device_bytes, may_spill: seed % 7 < 2 })
}

impl Generator<'_> {
    pub fn memory(&mut self) -> MemoryKind {
        if self.offloads && self.chance(2) { MemoryKind::PinnedHost } else { MemoryKind::Device }
    }

    /// The same array, perhaps in another memory.
    pub fn moved(&mut self, x: Value) -> Value {
        let memory = self.memory();
        if self.offloads { self.b.infer(Op::Transfer(Transfer::To(memory)), &[x]) } else { x }
    }

    /// A loop that stacks its carries and one that reads them back, as the gradient of a scan has them.
    pub fn there_and_back(&mut self, x: Value) -> Value {
        let trips = self.rng.u64(1..6);
        let shape = Shape::from(self.b.shape(x));
        let slot = [&[1], &shape[..]].concat();
        let stack = self.b.splat(DType::I32, &[&[trips + u64::from(self.rng.u32(..4) == 0)], &shape[..]].concat(), 7);
        let zero = self.b.scalar(DType::I32, 0);
        let forward = self.counted(trips, &[zero, x, stack], |g, p| {
            let new = g.successor(p[1]);
            let saved = g.one_of(&[new, p[1]]);
            let saved = g.moved(saved);
            let part = g.b.reshape(saved, &slot);
            let starts = g.slot_starts(p[0], trips, slot.len());
            vec![new, g.b.dynamic_update_slice(p[2], part, &starts)]
        });
        self.counted(trips, &[zero, forward[1], forward[2]], |g, p| {
            let starts = g.slot_starts(p[0], trips, slot.len());
            let part = g.b.dynamic_slice(p[2], &starts, &slot);
            let saved = g.b.reshape(part, &shape);
            let saved = g.moved(saved);
            let new = g.successor(p[1]);
            vec![g.b.sub(saved, new)]
        })[1]
    }

    /// The first operand is the counter, which `body` leaves out of its results.
    fn counted(
        &mut self,
        trips: u64,
        operands: &[Value],
        body: impl FnOnce(&mut Generator, &[Value]) -> Vec<Value>,
    ) -> ir::Values {
        let condition = self.region(operands, |g, p| {
            let limit = g.b.full_like(p[0], trips);
            vec![g.b.lt(p[0], limit)]
        });
        let body = self.region(operands, |g, p| {
            g.pool.truncate(2);
            [vec![g.next(p[0])], body(g, p)].concat()
        });
        self.b.infer_many(Op::While { condition, body }, operands)
    }

    /// Upwards or downwards.
    fn slot_starts(&mut self, counter: Value, trips: u64, rank: usize) -> Vec<Value> {
        let mut starts = vec![self.b.scalar(DType::I32, 0); rank];
        let last = self.b.full_like(counter, trips - 1);
        starts[0] = if self.chance(2) { counter } else { self.b.sub(last, counter) };
        starts
    }

    /// An update as `where`, `vmap` or `grad` wraps it.
    pub fn wrapped_update(&mut self, old: Value) -> Value {
        let shape = Shape::from(self.b.shape(old));
        if self.chance(3) {
            let zeros = self.b.full_like(old, 0);
            let sparse = self.update(zeros);
            return self.b.add(old, sparse);
        }
        let mut new = self.update(old);
        if self.chance(2) {
            self.pool.push(new);
            new = self.update(new);
        }
        let other = if self.chance(4) { self.update(old) } else { old };
        let dims = Vec::from_iter(0..self.rng.usize(..=shape.len()));
        let [left, right] = [(); 2].map(|()| self.of_shape(&shape[..dims.len()]));
        let mask = self.b.lt(left, right);
        let mask = self.b.broadcast(mask, &shape, &dims);
        if self.chance(2) { self.b.select(mask, new, other) } else { self.b.select(mask, other, new) }
    }
}
