//! A pass over attention's scores: a workgroup takes a tile of rows past the columns, and stores no scores.

mod live;
mod operands;
mod softmax;
mod weights;

use std::ops::Range;

use ir::{Attention, AttentionKind, DType};
use kernel::{Index, Scalar, Val, delinearize};
use live::LiveTiles;
use operands::Operands;
use softmax::{OnlineSoftmax, round_power, scale_rows, single};
use tile::{Accumulator, Axis, Contiguity, Interleave, LdsPool, LdsShape, LdsTile, Operand, PLANE_BYTES};
use tile::{PipelinedLoop, Tile, TileVar, Window};
use weights::{Place, Weigher, Weights};

use super::{from_accumulator, share_of};
use crate::analysis::attention::{AttentionSizes, attention_of};
use crate::emit::{EmitContext, KernelBuilder};
use crate::plan::AttentionConfig;
use crate::scalar::storage;

pub fn emit(cx: &EmitContext, config: &AttentionConfig) {
    let op = attention_of(cx.node);
    let sizes = &AttentionSizes::of(cx.graph, cx.node);
    let (group, across) = match op.kind {
        AttentionKind::Scores { group } => (group, sizes.columns.div_ceil(config.tile[1].into())),
        _ => (1, op.parts),
    };
    let row_tiles = config.row_tiles(sizes.rows);
    let grid =
        [sizes.batch / group / config.batch_group, row_tiles, config.batch_group, across, config.value_slices.into()];
    cx.launch(grid.iter().product(), config.threads(), |k| {
        let [outer, row_tile, inner, part, slice] = &delinearize(&k.workgroup(), &grid)[..] else {
            unreachable!("there is a coordinate for each extent")
        };
        let row_tile = if op.grows && op.has_mask { -row_tile + row_tiles - 1 } else { row_tile.clone() };
        let first_column =
            if let AttentionKind::Scores { .. } = op.kind { part * config.tile[1] } else { Index::zero() };
        let place = &Place {
            batch: (outer * config.batch_group + inner) * group,
            origin: [row_tile * config.tile[0], first_column],
        };
        let pool = &LdsPool::new(k);
        let operands = &Operands::new(k, (op, sizes), config, pool, place);
        let weigher = &Weigher::new(k, op, sizes, &operands.scores_grid().layout());
        let workgroup = Workgroup { k, op, config, sizes, pool, operands, weigher, place, part, slice };
        match op.kind {
            AttentionKind::Softmax { floor } => workgroup.softmax(f32::from_bits(floor)),
            AttentionKind::Sums => workgroup.sums(),
            AttentionKind::Scores { group } => workgroup.scores(group),
        }
    });
}

#[derive(Clone, Copy)]
struct Workgroup<'a, 'cx> {
    k: &'a KernelBuilder<'cx>,
    op: &'a Attention,
    config: &'a AttentionConfig,
    sizes: &'a AttentionSizes,
    pool: &'a LdsPool,
    operands: &'a Operands<'a, 'cx>,
    weigher: &'a Weigher<'a, 'cx>,
    /// Of its first tile.
    place: &'a Place,
    /// Its part of the columns, and its slice of the values.
    part: &'a Index,
    slice: &'a Index,
}

/// The weighted sums of one kind of value, with the LDS that their weights pass through if they have to.
struct WeightedSums {
    accumulator: Accumulator,
    weights: Option<LdsTile>,
}

impl Workgroup<'_, '_> {
    fn softmax(&self, floor: f32) {
        let Self { k, op, .. } = *self;
        let outputs = self.weighted_sums();
        let softmax = OnlineSoftmax::new(k, &self.operands.scores_grid().layout());
        let tiles = self.live_tiles();
        let go_through = |range| {
            self.each_tile(&tiles, range, |Weights { tiles: weights, scale }, stage| {
                let (powers, decay) = softmax.update(k, &weights[0], scale);
                for output in &outputs {
                    output.accumulator.set(k, &scale_rows(k, &output.accumulator.get(k), &decay));
                    let to_operand = |[x, factor]: [Val; 2]| match factor == single(k, 1.0) {
                        true if self.config.mma.operand == DType::BF16 && !k.cx.target.rounds_to_bf16 => {
                            round_power(k, x)
                        }
                        true => self.as_operand(x),
                        false => self.as_operand(k.mul(x, factor)),
                    };
                    self.add_values(&outputs, &[Tile::zip([&powers, &weights[1]], to_operand)], stage);
                }
            });
        };
        let own = share_of(k, tiles.live.clone(), self.part, op.parts);
        if op.has_mask && floor > f32::NEG_INFINITY {
            // Masked scores count in a row that has none much higher. The first part sees to them.
            tiles.and_masked_if(k, own, go_through, || k.and(softmax.has_row_below(k, floor), k.equal(self.part, 0)));
        } else {
            go_through(own);
        }
        let [max, total] = softmax.finish(k, op.parts == 1);
        self.write_rows(0, &max);
        self.write_rows(1, &total);
        for output in &outputs {
            let sums = output.accumulator.get(k);
            self.write_sums(
                0,
                &if op.parts == 1 {
                    scale_rows(k, &sums, &total.map(|total| k.div(single(k, 1.0), total)))
                } else {
                    sums
                },
            );
        }
    }

    fn sums(&self) {
        let Self { k, op, .. } = *self;
        let outputs = self.weighted_sums();
        let zeros =
            Tile::splat(&self.operands.scores_grid().layout().reduced_in_registers(Axis::Column), single(k, 0.0));
        let totals: Vec<TileVar> = (op.values..op.weights.results.len()).map(|_| TileVar::new(k, &zeros)).collect();
        let tiles = self.live_tiles();
        self.each_tile(
            &tiles,
            share_of(k, tiles.live.clone(), self.part, op.parts),
            |Weights { tiles: weights, .. }, stage| {
                let operands = weights[..outputs.len()].iter().map(|tile| tile.map(|x| self.as_operand(x)));
                self.add_values(&outputs, &Vec::from_iter(operands), stage);
                for (total, weights) in totals.iter().zip(&weights[op.values..]) {
                    let added = weights.reduce_registers(Axis::Column, |x, y| k.add(x, y));
                    total.set(k, &Tile::zip([&total.get(k), &added], |[x, y]| k.add(x, y)));
                }
            },
        );
        for (number, output) in outputs.iter().enumerate() {
            self.write_sums(number, &output.accumulator.get(k));
        }
        for (number, total) in totals.iter().enumerate() {
            self.write_rows(op.values + number, &total.get(k).reduce(k, Axis::Column, |x, y| k.add(x, y)));
        }
    }

    /// The loop goes through neighbours in the batch, at one tile of the scores.
    fn scores(&self, group: u64) {
        let Self { k, sizes, place, .. } = *self;
        let sums = TileVar::new(k, &Tile::splat(&self.operands.scores_grid().layout(), single(k, 0.0)));
        self.run(Index::zero()..group.into(), |number, stage| {
            let place = Place { batch: &place.batch + number, origin: place.origin.clone() };
            self.weigher.load_extras(&place, false);
            let weights = self.weigher.weigh(&place, &self.operands.products(stage), k.bool(false));
            sums.set(k, &Tile::zip([&sums.get(k), &weights.tiles[0]], |[x, y]| k.add(x, y)));
        });
        sums.get(k).store(
            k,
            &Window::new(place.origin.each_ref(), [sizes.rows, sizes.columns]),
            |mask, [row, column], sum| {
                self.write(mask, 0, &[Index::zero(), &place.batch / group, row.clone(), column.clone()], sum);
            },
        );
    }

    fn live_tiles(&self) -> LiveTiles {
        self.weigher.load_extras(self.place, false);
        LiveTiles::new(self.k, self.sizes, self.config.tile, self.place)
    }

    /// Runs the pipelined loop, and gives `compute` the number and the stage of each iteration.
    fn run(&self, range: Range<Index>, compute: impl Fn(&Index, &Index)) {
        let Self { k, config, .. } = *self;
        let inputs = self.operands.inputs(self.slice);
        let main_loop = PipelinedLoop { inputs: &inputs, unroll: 1, prefetches: config.prefetches };
        main_loop.run(k, range, |iteration| compute(&iteration.number, &iteration.stage));
    }

    /// Gives `take` the weights of each tile of columns, and the stage that has its values.
    fn each_tile(&self, tiles: &LiveTiles, range: Range<Index>, take: impl Fn(Weights, &Index)) {
        let Self { k, config, place, .. } = *self;
        self.run(range, |number, stage| {
            let number = k.index(k.value(number), 0, tiles.all as i64 - 1);
            let place =
                Place { batch: place.batch.clone(), origin: [place.origin[0].clone(), &number * config.tile[1]] };
            self.weigher.load_extras(&place, true);
            take(self.weigher.weigh(&place, &self.operands.products(stage), tiles.is_inside(k, &number)), stage);
        });
    }

    fn weighted_sums(&self) -> Vec<WeightedSums> {
        let Self { k, config, .. } = *self;
        let [rows, columns] = config.tile;
        let scalar = storage(config.mma.operand).0;
        let shape =
            LdsShape { scalar, rows, columns, plane_bytes: PLANE_BYTES, stages: 1, interleave: Interleave::NONE };
        let declare = |value| WeightedSums {
            accumulator: Accumulator::new(k, self.operands.sums_grid(value), Scalar::F32),
            weights: (!config.weights_in_registers)
                .then(|| LdsTile::new(k, self.pool, config.mma.atom.wave_size, shape, Contiguity::NONE)),
        };
        (0..self.op.values).map(declare).collect()
    }

    fn as_operand(&self, weight: Val) -> Val {
        from_accumulator(self.k, weight, DType::F32, self.config.mma.operand).to_storage(self.k)[0]
    }

    fn add_values(&self, outputs: &[WeightedSums], weights: &[Tile], stage: &Index) {
        let k = self.k;
        for (output, weights) in outputs.iter().zip(weights) {
            if let Some(tile) = &output.weights {
                tile.store(k, stage, weights);
            }
        }
        if outputs.iter().any(|output| output.weights.is_some()) {
            k.barrier();
        }
        for (number, (output, weights)) in outputs.iter().zip(weights).enumerate() {
            let weights =
                output.weights.as_ref().map_or(Operand::Registers(weights), |tile| tile.operand(stage, false));
            output.accumulator.mma(k, &[weights, self.operands.value(number, stage)]);
        }
    }

    fn write(&self, mask: Val, result: usize, at: &[Index], sum: Val) {
        let k = self.k;
        k.write_if(mask, result, at, from_accumulator(k, sum, DType::F32, k.cx.graph.dtype(k.cx.node.results[result])));
    }

    fn write_rows(&self, result: usize, tile: &Tile) {
        let Self { k, sizes, place, .. } = *self;
        tile.store(k, &Window::new([&place.origin[0], &Index::zero()], [sizes.rows, 1]), |mask, [row, _], value| {
            let mask = k.and(mask, k.equal(self.slice, 0));
            self.write(mask, result, &[self.part.clone(), place.batch.clone(), row.clone()], value);
        });
    }

    fn write_sums(&self, value: usize, sums: &Tile) {
        let Self { k, op, config, sizes, place, .. } = *self;
        let window = Window::new(
            [&place.origin[0], &(self.slice * config.values[value].0)],
            [sizes.rows, sizes.value_heads[value]],
        );
        let write = |mask: Val, [row, feature]: &[Index; 2], sum: Val| {
            let at = [self.part.clone(), place.batch.clone(), row.clone(), feature.clone()];
            self.write(mask, op.first_weighted_result() + value, &at, sum);
        };
        match config.drain(value) {
            Some(drain) => sums.store_through_lds(k, self.pool, drain, &window, write),
            None => sums.store(k, &window, write),
        }
    }
}
