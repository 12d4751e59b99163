//! The counter-based bit generators of Salmon et al., with their output laid out as JAX's CPU backend does.

use ir::{DType, RngAlgorithm, TensorType};
use kernel::{Cast, Compare, Index, Scalar, delinearize, linearize};

use crate::emit::{EmitContext, KernelBuilder};
use crate::plan::RandomBitsConfig;
use crate::scalar::{self, Element, Expr};

pub fn emit(cx: &EmitContext, &RandomBitsConfig { algorithm }: &RandomBitsConfig) {
    let TensorType { dtype, ref shape } = *cx.result_type(1);
    let state_words = cx.operand_type(0).shape[0];
    let block_words = if algorithm == RngAlgorithm::ThreeFry { 2 } else { 4 };
    let element_words = if dtype.bits() == 64 { 2 } else { 1 };
    let per_block = block_words / element_words;
    // Seen as `[outer, length, inner]`, each block gives neighbours along `length`.
    let split = (algorithm == RngAlgorithm::ThreeFry).then(|| split_dim(shape)).flatten();
    let [outer, length, inner] = match split {
        Some(dim) => [&shape[..dim], &shape[dim..=dim], &shape[dim + 1..]].map(|dims| dims.iter().product()),
        None => [1, shape.iter().product(), 1],
    };
    let block_shape = [outer, u64::div_ceil(length, per_block), inner];
    let blocks: u64 = block_shape.iter().product();

    cx.each(blocks, |k, block| {
        let word = |i: u64| k.operand_at(0, i % state_words).expr(k);
        // Without a third word of state, the key doubles as the counter's upper half.
        let counter = |steps: &Index| {
            let low = word(1) + Expr::of(k, steps, Scalar::I64);
            [low, word(2) + low.compare(Compare::ULt, word(1)).cast(Cast::Unsigned, Scalar::I64)]
        };
        k.when(k.equal(&block, 0), || {
            for (i, next) in [word(0)].iter().chain(&counter(&blocks.into())).take(state_words as usize).enumerate() {
                k.write_at(k.bool(true), 0, i, Element::from_parts(DType::U64, &[next.val]));
            }
        });
        let key = halves(word(0));
        let [low, high] = counter(&block).map(halves);
        let words = match algorithm {
            RngAlgorithm::ThreeFry => threefry(low, key).to_vec(),
            RngAlgorithm::Philox => philox([low[0], low[1], high[0], high[1]], key).to_vec(),
        };
        let origin = delinearize(&block, &block_shape);
        for (item, words) in words.chunks(element_words as usize).enumerate() {
            let along = &origin[1] * per_block + item;
            let place = linearize(&[origin[0].clone(), along.clone(), origin[2].clone()], &[outer, length, inner]);
            k.write_at(k.less(along, length), 1, place, element(k, words, dtype));
        }
    });
}

/// The first dimension of even extent, or else the longest.
fn split_dim(shape: &[u64]) -> Option<usize> {
    let longest = shape.iter().max();
    shape.iter().position(|extent| extent % 2 == 0).or_else(|| shape.iter().position(|extent| Some(extent) == longest))
}

fn element(k: &KernelBuilder, words: &[Expr], dtype: DType) -> Element {
    let whole = match *words {
        [low, high] => low.cast(Cast::Unsigned, Scalar::I64) | high.cast(Cast::Unsigned, Scalar::I64) << 32,
        _ => words[0],
    };
    let stored = scalar::storage(dtype).0;
    Element::from_storage(k, dtype, &[whole.cast(Cast::Unsigned, stored.as_integer()).cast(Cast::Bits, stored).val])
}

/// The low and the high word.
fn halves(x: Expr) -> [Expr; 2] {
    [x, x >> 32].map(|half| half.cast(Cast::Unsigned, Scalar::I32))
}

/// Threefry-2x32 with 20 rounds.
fn threefry<'b>(counter: [Expr<'b>; 2], key: [Expr<'b>; 2]) -> [Expr<'b>; 2] {
    const ROTATIONS: [[i64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [key[0], key[1], key[0] ^ key[1] ^ 0x1bd1_1bda];
    let inject = |[x, y]: [Expr<'b>; 2], i: usize| [x + keys[i % 3], y + keys[(i + 1) % 3] + i as i64];
    let round = |[x, y]: [Expr<'b>; 2], &bits: &i64| [x + y, (y << bits | y >> (32 - bits)) ^ (x + y)];
    (0..5).fold(inject(counter, 0), |words, i| inject(ROTATIONS[i % 2].iter().fold(words, round), i + 1))
}

/// Philox-4x32 with 10 rounds.
fn philox<'b>(counter: [Expr<'b>; 4], key: [Expr<'b>; 2]) -> [Expr<'b>; 4] {
    let product = |x: Expr<'b>, factor: i64| halves(x.cast(Cast::Unsigned, Scalar::I64) * factor);
    (0..10).fold(counter, |x, round: i64| {
        let [low0, high0] = product(x[0], 0xd251_1f53);
        let [low2, high2] = product(x[2], 0xcd9e_8d57);
        [high2 ^ x[1] ^ (key[0] + round * 0x9e37_79b9), low2, high0 ^ x[3] ^ (key[1] + round * 0xbb67_ae85), low0]
    })
}
