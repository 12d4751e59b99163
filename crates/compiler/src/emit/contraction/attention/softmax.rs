//! The online softmax: each row's maximum and total over the columns so far.

use std::f64::consts::LOG2_E;

use kernel::{Binary, Builder, Cast, Compare, Scalar, Unary, Val};
use tile::{Axis, Layout, Tile, TileVar};

use crate::emit::KernelBuilder;

pub struct OnlineSoftmax {
    /// The greatest score that is not NaN. A NaN reaches the result through its weight.
    max: TileVar,
    /// Each lane's share of the sum of the weights, which are relative to `max`.
    total: TileVar,
}

impl OnlineSoftmax {
    /// For tiles whose rows are held as those of `layout` are.
    pub fn new(b: &Builder, layout: &Layout) -> Self {
        let max = Tile::splat(&layout.reduced(Axis::Column), single(b, f64::NEG_INFINITY));
        let total = Tile::splat(&layout.reduced_in_registers(Axis::Column), single(b, 0.0));
        Self { max: TileVar::new(b, &max), total: TileVar::new(b, &total) }
    }

    /// Gives the weights of some more scores, and the factor by which each row's earlier weights shrink. The scores
    /// may be yet to be multiplied by a positive `scale`, which then costs nothing for each of them.
    pub fn update(&self, b: &KernelBuilder, scores: &Tile, scale: Option<Val>) -> (Tile, Tile) {
        let per_lane = |rows: &Tile| rows.broadcast(Axis::Column, self.total.layout());
        let old_max = self.max.get(b);
        let old_in_lanes = per_lane(&old_max);
        let larger_number = |x, y| b.binary(Binary::MaxOfNumbers, x, y);
        // Starting from a number leaves no NaN, and spares LLVM the instructions that would quiet the first two scores.
        let start =
            if scale.is_some() { old_in_lanes.map(|_| single(b, f64::NEG_INFINITY)) } else { old_in_lanes.clone() };
        let unscaled_max = scores.fold_registers(Axis::Column, &start, |x, y| b.binary(Binary::MaxNum, x, y));
        let lane_max = unscaled_max.map(|max| scale.map_or(max, |scale| b.mul(max, scale)));
        let max = Tile::zip([&lane_max, &old_in_lanes], |[new, old]| scale.map_or(new, |_| larger_number(new, old)));
        let max = max.reduce(b, Axis::Column, larger_number);
        self.max.set(b, &max);

        // While every score is -inf, the weights are zero and not NaN.
        let shift = max.map(|max| larger_number(max, single(b, f32::MIN.into())));
        // The difference is taken by itself, so that it is exactly zero at the maximum however large that is.
        let shifted_exp = |[x, shift]: [Val; 2]| exp(b, b.sub(x, shift));
        let decay = Tile::zip([&old_max, &shift], shifted_exp);
        let per_score = |rows: &Tile| rows.broadcast(Axis::Column, scores.layout());
        let log2_e = single(b, LOG2_E);
        let exponents = match scale {
            None => {
                let differences = combine(b, Binary::Sub, scores, &per_score(&shift));
                combine(b, Binary::Mul, &differences, &Tile::splat(scores.layout(), log2_e))
            }
            // From a score to the lane's greatest, and from that to the row's.
            Some(scale) => {
                let base = unscaled_max.map(|max| larger_number(max, single(b, f32::MIN.into())));
                let differences = combine(b, Binary::Sub, scores, &per_score(&base));
                let rest = combine(b, Binary::Sub, &lane_max, &per_lane(&shift));
                let rest = combine(b, Binary::Mul, &rest, &Tile::splat(rest.layout(), log2_e));
                multiply_add(b, &differences, b.mul(scale, log2_e), &per_score(&rest))
            }
        };
        let weights = exponents.map(|exponent| b.unary(Unary::ApproxExp2, exponent));

        let added = match b.cx.target.has_paired_floats {
            true => weights.add_rows_in_pairs(b),
            false => weights.reduce_registers(Axis::Column, |x, y| b.add(x, y)),
        };
        let terms = [&self.total.get(b), &per_lane(&decay), &added];
        self.total.set(b, &Tile::zip(terms, |[total, decay, added]| b.fma(total, decay, added)));
        (weights, decay)
    }

    /// Whether the maximum of any row of the workgroup is at most `floor`. It takes a barrier.
    pub fn has_row_below(&self, b: &Builder, floor: f32) -> Val {
        let negated = self.max.get(b).map(|max| b.unary(Unary::Neg, max));
        let least =
            b.unary(Unary::Neg, negated.reduce(b, Axis::Row, |x, y| b.binary(Binary::MaxNum, x, y)).values()[0]);
        let is_low = b.compare(Compare::Le, least, single(b, floor.into()));
        b.assume_uniform(is_low);
        is_low
    }

    /// Each row's maximum and total. If the row `is_whole`, one whose scores were all -inf has a total of NaN.
    pub fn finish(&self, b: &Builder, is_whole: bool) -> [Tile; 2] {
        let nan = single(b, f64::NAN);
        let max = self.max.get(b);
        let total = self.total.get(b).reduce(b, Axis::Column, |x, y| b.add(x, y));
        let reported_max = Tile::zip([&max, &total], |[max, total]| {
            let has_nan = b.and(
                b.compare(Compare::Unordered, total, total),
                b.compare(Compare::Lt, max, single(b, f64::INFINITY)),
            );
            b.select(has_nan, nan, max)
        });
        let reported_total = Tile::zip([&max, &total], |[max, total]| {
            b.select(b.and(b.bool(is_whole), b.compare(Compare::Eq, max, single(b, f64::NEG_INFINITY))), nan, total)
        });
        [reported_max, reported_total]
    }
}

/// By the hardware's instruction, which gives zero for a denormal.
pub fn exp(b: &Builder, x: Val) -> Val {
    b.unary(Unary::ApproxExp2, b.mul(x, single(b, LOG2_E)))
}

/// The `BF16` that is nearest to a weight of at most one, in a third of a conversion's instructions. A NaN may be lost,
/// but it is in the row's total too.
pub fn round_power(b: &Builder, x: Val) -> Val {
    let raised = b.add(b.bitcast(x, Scalar::I32), b.bits(Scalar::I32, 0x8000));
    let high = b.binary(Binary::LShr, raised, b.bits(Scalar::I32, 16));
    b.bitcast(b.cast(Cast::Unsigned, high, Scalar::I16), Scalar::BF16)
}

pub fn combine(k: &KernelBuilder, op: Binary, x: &Tile, y: &Tile) -> Tile {
    if k.cx.target.has_paired_floats { x.in_pairs(k, op, y) } else { Tile::zip([x, y], |[x, y]| k.binary(op, x, y)) }
}

fn multiply_add(k: &KernelBuilder, x: &Tile, factor: Val, y: &Tile) -> Tile {
    match k.cx.target.has_paired_floats {
        true => x.fma_in_pairs(k, factor, y),
        false => Tile::zip([x, y], |[x, y]| k.fma(x, factor, y)),
    }
}

pub fn scale_rows(k: &KernelBuilder, tile: &Tile, factors: &Tile) -> Tile {
    combine(k, Binary::Mul, tile, &factors.broadcast(Axis::Column, tile.layout()))
}

pub fn single(b: &Builder, value: f64) -> Val {
    b.float(Scalar::F32, value)
}
