//! The online softmax: each row's maximum and total over the columns so far.

use kernel::{Binary, Builder, Cast, Compare, Scalar, Unary, Val};
use tile::{Axis, Layout, Tile, TileVar};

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

    /// Gives the weights of some more scores, and the factor by which each row's earlier weights shrink.
    pub fn update(&self, b: &Builder, scores: &Tile) -> (Tile, Tile) {
        let larger = |x, y| b.binary(Binary::MaxNum, x, y);
        let per_lane = |rows: &Tile| rows.broadcast(Axis::Column, self.total.layout());
        let old_max = self.max.get(b);
        let lane_max = scores.reduce_registers(Axis::Column, larger);
        let lane_max = Tile::zip([&lane_max, &per_lane(&old_max)], |[new, old]| larger(new, old));
        let max = lane_max.reduce(b, Axis::Column, larger);
        self.max.set(b, &max);

        // While every score is -inf, the weights are zero and not NaN.
        let shift = max.map(|max| larger(max, single(b, f32::MIN.into())));
        // The difference is taken by itself, so that it is exactly zero at the maximum however large that is.
        let shifted_exp = |[x, shift]: [Val; 2]| exp(b, b.sub(x, shift));
        let decay = Tile::zip([&old_max, &shift], shifted_exp);
        let weights = Tile::zip([scores, &shift.broadcast(Axis::Column, scores.layout())], shifted_exp);

        let added = weights.reduce_registers(Axis::Column, |x, y| b.add(x, y));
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
    b.unary(Unary::ApproxExp2, b.mul(x, single(b, std::f64::consts::LOG2_E)))
}

/// The `BF16` that is nearest to a weight of at most one, in a third of a conversion's instructions. A NaN may be lost,
/// but it is in the row's total too.
pub fn round_power(b: &Builder, x: Val) -> Val {
    let raised = b.add(b.bitcast(x, Scalar::I32), b.bits(Scalar::I32, 0x8000));
    let high = b.binary(Binary::LShr, raised, b.bits(Scalar::I32, 16));
    b.bitcast(b.cast(Cast::Unsigned, high, Scalar::I16), Scalar::BF16)
}

pub fn scale_rows(b: &Builder, tile: &Tile, factors: &Tile) -> Tile {
    Tile::zip([tile, &factors.broadcast(Axis::Column, tile.layout())], |[x, factor]| b.mul(x, factor))
}

pub fn single(b: &Builder, value: f64) -> Val {
    b.float(Scalar::F32, value)
}
