//! A tile of Philox's random bits, which are the same as those of the whole array.

use ir::{Axis, BinaryOp, Builder, DType, Sharding, TensorType, Value, Values};

use super::axes::local_type;
use super::reshard::Mesh;

impl Mesh<'_> {
    /// The next state, and this partition's tile of an array of integers of type `whole`.
    pub fn random_bits(&mut self, state: Value, whole: &TensorType, sharding: &Sharding) -> Values {
        let shape = local_type(whole, &sharding.dims).shape;
        let strides = ir::strides(&whole.shape);
        let dims = 0..shape.len();
        let start =
            |each| dims.clone().map(|dim| Axis::position(&sharding.dims[dim], each) * shape[dim] * strides[dim]).sum();
        let mut position = self.look_up(DType::U64, start);
        let b = &mut *self.b;
        for dim in dims {
            let coordinate = b.iota(DType::U64, &shape, dim);
            let offset = with(b, BinaryOp::Multiply, coordinate, strides[dim]);
            position = b.add(position, offset);
        }

        // Without a third word of state, the key doubles as the counter's upper half.
        let words = b.shape(state)[0];
        let [key, low, high] = [0, 1, 2 % words].map(|word| {
            let word = b.slice_dim(state, 0, word..word + 1);
            b.reshape(word, &[])
        });
        let counter = |b: &mut Builder, steps: Value| {
            let sum = b.add(low, steps);
            let wraps = b.lt(sum, low);
            let carry = b.convert(wraps, DType::U64);
            [sum, b.add(high, carry)]
        };
        let per_block = if whole.dtype.bits() == 64 { 2 } else { 4 };
        let blocks = b.scalar(DType::U64, whole.elements().div_ceil(per_block));
        let [next_low, next_high] = counter(b, blocks);
        let next = [key, next_low, next_high].map(|word| b.reshape(word, &[1]));

        let block = with(b, BinaryOp::ShiftRightLogical, position, per_block.ilog2().into());
        let [[x0, x1], [x2, x3]] = counter(b, block).map(|word| halves(b, word));
        let key = halves(b, key);
        let mut items = philox(b, [x0, x1, x2, x3], key).to_vec();
        if per_block == 2 {
            items = items.chunks(2).map(|pair| joined(b, pair[0], pair[1])).collect();
        }
        let item = with(b, BinaryOp::And, position, per_block - 1);
        let bits = (1..).zip(&items[1..]).fold(items[0], |chosen, (number, &own)| {
            let number = b.scalar(DType::U64, number);
            let is_own = b.equal(item, number);
            b.select(is_own, own, chosen)
        });
        [b.concatenate(&next[..words as usize], 0), b.convert(bits, whole.dtype)][..].into()
    }
}

fn with(b: &mut Builder, op: BinaryOp, x: Value, constant: u64) -> Value {
    let constant = b.full_like(x, constant);
    b.binary(op, x, constant)
}

/// The low and the high word.
fn halves(b: &mut Builder, x: Value) -> [Value; 2] {
    [x, with(b, BinaryOp::ShiftRightLogical, x, 32)].map(|half| b.convert(half, DType::U32))
}

fn joined(b: &mut Builder, low: Value, high: Value) -> Value {
    let [low, high] = [low, high].map(|half| b.convert(half, DType::U64));
    let high = with(b, BinaryOp::ShiftLeft, high, 32);
    b.or(low, high)
}

/// Philox-4x32 with 10 rounds.
fn philox(b: &mut Builder, counter: [Value; 4], key: [Value; 2]) -> [Value; 4] {
    (0..10u32).fold(counter, |x, round| {
        let mut half = |multiplied: Value, factor: u64, mixed: Value, key: Value, increment: u32| {
            let wide = b.convert(multiplied, DType::U64);
            let product = with(b, BinaryOp::Multiply, wide, factor);
            let [low, high] = halves(b, product);
            let key = with(b, BinaryOp::Add, key, round.wrapping_mul(increment).into());
            let high = b.xor(high, mixed);
            [b.xor(high, key), low]
        };
        let [y0, y1] = half(x[2], 0xcd9e_8d57, x[1], key[0], 0x9e37_79b9);
        let [y2, y3] = half(x[0], 0xd251_1f53, x[3], key[1], 0xbb67_ae85);
        [y0, y1, y2, y3]
    })
}
