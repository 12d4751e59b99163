//! Attention with an online softmax: a workgroup takes a tile of queries past all the keys, and stores no scores.

use ir::{DType, Graph, Op};
use kernel::{Binary, Builder, Index, Scalar, Unary, Val};
use tile::{
    Accumulator, Axis, Contiguity, Input, Iteration, Layout, LdsShape, LdsTile, Masked, Phase, Source, Tile, TileVar,
    Window, clamp_run, pipelined_loop,
};

use super::{from_accumulator, operand_as};
use crate::analysis::attention::{AttentionSizes, EXTRAS, KEYS, QUERIES, VALUES};
use crate::emit::{EmitContext, KernelBuilder};
use crate::plan::AttentionConfig;
use crate::scalar::{Element, storage};

pub fn emit(cx: &EmitContext, config: &AttentionConfig) {
    let Op::Attention { score, .. } = &cx.node.op else { unreachable!("{:?} is no attention", cx.node.op) };
    let sizes = AttentionSizes::of(cx.graph, cx.node);
    cx.launch(config.workgroups(sizes), config.threads(), |k| {
        let batch = k.workgroup() / config.query_tiles(sizes);
        let first_query = k.workgroup() % config.query_tiles(sizes) * config.queries;
        let workgroup = AttentionWorkgroup { k, config, sizes, score, batch, first_query };
        workgroup.write(&workgroup.attend(), cx.graph.dtype(cx.node.results[0]));
    });
}

struct AttentionWorkgroup<'a, 'cx> {
    k: &'a KernelBuilder<'cx>,
    config: &'a AttentionConfig,
    sizes: AttentionSizes,
    score: &'a Graph,
    batch: Index,
    first_query: Index,
}

impl AttentionWorkgroup<'_, '_> {
    /// The results of this workgroup's queries.
    fn attend(&self) -> Tile {
        let Self { k, config, sizes, .. } = *self;
        let queries = self.lds_tile([config.queries, config.head], 1, config.loads[QUERIES]);
        let keys = self.lds_tile([config.keys, config.head], config.interleave[0], config.loads[KEYS]);
        let weights = self.lds_tile([config.queries, config.keys], 1, Contiguity::NONE);
        let values = self.lds_tile([config.value_head, config.keys], config.interleave[1], config.loads[VALUES]);

        let zero = Index::zero();
        let query = |[query, feature]: &[Index; 2]| self.element(QUERIES, query, feature);
        let window = Window::new([&self.first_query, &zero], [sizes.queries, sizes.head]);
        queries.store(k, &zero, &queries.fetch(k, &Source::Generator(&query), &window));
        let key_input = Input {
            tile: &keys,
            source: Source::Generator(&|[key, feature]| self.element(KEYS, key, feature)),
            window: Window::new([&zero, &zero], [sizes.keys, sizes.head]),
            axis: Axis::Row,
        };
        let value_input = Input {
            tile: &values,
            source: Source::Generator(&|[feature, key]| self.element(VALUES, key, feature)),
            window: Window::new([&zero, &zero], [sizes.value_head, sizes.keys]),
            axis: Axis::Column,
        };

        let accumulator = |operands| Accumulator::new(k, config.mma.atom, Scalar::F32, [config.waves, 1], operands);
        let output = accumulator([&weights, &values]);
        let softmax = OnlineSoftmax::new(k, output.layout());
        let weigh = |iteration: &Iteration| {
            let products = accumulator([&queries, &keys]);
            products.mma(k, [&queries, &keys], &iteration.stage);
            let scores = self.scores(&products.get(k), &(&iteration.number * config.keys));
            let (new_weights, decay) = softmax.update(k, &scores);
            let to_operand = |weight| from_accumulator(k, weight, DType::F32, config.mma.operand).to_storage(k)[0];
            weights.store(k, &iteration.stage, &new_weights.map(to_operand));
            output.set(k, &scale_rows(k, &output.get(k), &decay));
        };
        let add_values = |iteration: &Iteration| output.mma(k, [&weights, &values], &iteration.stage);
        let phases =
            [Phase { inputs: &[key_input], compute: &weigh }, Phase { inputs: &[value_input], compute: &add_values }];
        pipelined_loop(k, zero..config.iterations(sizes).into(), 1, &phases);
        softmax.normalize(k, &output.get(k))
    }

    fn write(&self, output: &Tile, result: DType) {
        let k = self.k;
        let window = Window::new([&self.first_query, &Index::zero()], [self.sizes.queries, self.sizes.value_head]);
        output.store(k, &window, |mask, [query, feature], value| {
            let at = [self.batch.clone(), query.clone(), feature.clone()];
            k.write_if(mask, 0, &at, from_accumulator(k, value, DType::F32, result));
        });
    }

    fn lds_tile(&self, [rows, k]: [u32; 2], interleave: u32, contiguity: Contiguity) -> LdsTile {
        let mma = self.config.mma;
        let shape = LdsShape { scalar: storage(mma.operand).0, rows, k, stages: 1, interleave };
        LdsTile::new(self.k, mma.atom.wave_size, shape, contiguity)
    }

    /// An element of the queries, the keys or the values.
    fn element(&self, operand: usize, position: &Index, feature: &Index) -> Masked {
        let at = [self.batch.clone(), position.clone(), feature.clone()];
        Masked { value: operand_as(self.k, operand, &at, self.config.mma.operand), mask: self.k.bool(true) }
    }

    /// Applies the score's region to the products with the keys from `first_key`. Past the last key it gives -inf.
    fn scores(&self, products: &Tile, first_key: &Index) -> Tile {
        let Self { k, sizes, score, .. } = *self;
        products.map_indexed(k, |product, [row, column]| {
            let query = clamp_run(k, &(&self.first_query + row), sizes.queries, 1);
            let key = first_key + column;
            let inside = k.less(&key, sizes.keys);
            let at = [self.batch.clone(), query, key];
            let mut arguments: Vec<Element> =
                vec![from_accumulator(k, product, DType::F32, score.dtype(score.parameters()[0]))];
            for extra in 0..score.parameters().len() - 1 {
                arguments.push(k.operand_if(inside, EXTRAS + extra, &at));
            }
            k.select(inside, k.apply(score, &arguments)[0].parts()[0], single(k, f64::NEG_INFINITY))
        })
    }
}

/// The softmax of each row over the keys so far.
struct OnlineSoftmax {
    /// The greatest score that is not NaN. A NaN reaches the result through its weight.
    max: TileVar,
    /// Each lane's share of the sum of the weights, which are relative to `max`.
    total: TileVar,
}

impl OnlineSoftmax {
    /// For tiles whose rows are held as those of `layout` are.
    fn new(b: &Builder, layout: &Layout) -> Self {
        let max = Tile::splat(&layout.reduced(Axis::Column), single(b, f64::NEG_INFINITY));
        let total = Tile::splat(&layout.reduced_in_registers(Axis::Column), single(b, 0.0));
        Self { max: TileVar::new(b, &max), total: TileVar::new(b, &total) }
    }

    /// Gives the weights of some more scores, and the factor by which each row's earlier weights shrink.
    fn update(&self, b: &Builder, scores: &Tile) -> (Tile, Tile) {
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
        let exp = |[x, shift]: [Val; 2]| {
            b.unary(Unary::ApproxExp2, b.mul(b.sub(x, shift), single(b, std::f64::consts::LOG2_E)))
        };
        let decay = Tile::zip([&old_max, &shift], exp);
        let weights = Tile::zip([scores, &shift.broadcast(Axis::Column, scores.layout())], exp);

        let added = weights.reduce_registers(Axis::Column, |x, y| b.add(x, y));
        let terms = [&self.total.get(b), &per_lane(&decay), &added];
        self.total.set(b, &Tile::zip(terms, |[total, decay, added]| b.fma(total, decay, added)));
        (weights, decay)
    }

    /// Divides weighted sums by the totals of their rows. A row whose scores were all -inf becomes NaN.
    fn normalize(&self, b: &Builder, sums: &Tile) -> Tile {
        let total = self.total.get(b).reduce(b, Axis::Column, |x, y| b.add(x, y));
        scale_rows(b, sums, &total.map(|total| b.div(single(b, 1.0), total)))
    }
}

fn scale_rows(b: &Builder, tile: &Tile, factors: &Tile) -> Tile {
    Tile::zip([tile, &factors.broadcast(Axis::Column, tile.layout())], |[x, factor]| b.mul(x, factor))
}

fn single(b: &Builder, value: f64) -> Val {
    b.float(Scalar::F32, value)
}
