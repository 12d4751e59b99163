//! The configurations of a GEMM that fit a target.

use ir::Ragged;
use target::Target;
use tile::{Axis, Interleave, SLOT_GROUP};

use super::{GemmConfig, GemmProblem, resources, stage_bytes};
use crate::cost::mma::{Mma, TileProduct};
use crate::cost::split_k::SplitK;
use crate::cost::tile_load::{MAX_STAGED_BYTES, OperandSource, STAGED_STAGES, TileLoad};
use crate::cost::{MAX_REGISTERS, Machine};

/// Those that are no power of two even out the last round of workgroups.
const TILE_SIDES: [u32; 7] = [16, 32, 64, 96, 128, 192, 256];
const WAVE_GRIDS: [[u32; 2]; 9] = [[1, 1], [2, 1], [1, 2], [4, 1], [2, 2], [1, 4], [8, 1], [4, 2], [2, 4]];
/// The K of an iteration, in planes of an LDS tile.
const PLANES: [u32; 4] = [1, 2, 4, 8];
const DIRECT_STAGES: [u32; 4] = [2, 3, 4, 6];
/// Plain FMAs gain nothing from more K in an iteration, unless the tile is small.
const MAX_FMA_STAGE_BYTES: u32 = 32 << 10;
/// What a thread loads in one iteration.
const MAX_LOADED_BYTES: u32 = 256;
const MIN_ITERATIONS_PER_SPLIT: u64 = 4;
/// A wave on each SIMD.
const MIN_THREADS_WITH_AGPRS: u32 = 256;
const MAX_TILE_GROUP: u64 = 8;
/// A tile that has rows of two groups is multiplied for both, so larger ones would waste too much.
const MAX_RAGGED_ROWS: u32 = 128;
/// An epilogue that moves more bytes than this for each result goes through them in batches.
const MAX_UNBATCHED_BYTES: f64 = 10.0;
const EPILOGUE_BATCH: u32 = 16;
/// The iterations and the accumulator from which a faster loop is worth twice the code.
const MIN_UNROLLED_ITERATIONS: u64 = 32;
const MIN_UNROLLED_AREA: u32 = 128 * 128;

impl GemmProblem {
    /// Every configuration that fits the target. There is always one.
    pub(super) fn configurations(&self, target: &Target) -> Vec<GemmConfig> {
        let mma = Mma::select(target, self.operands, self.result, self.precision);
        let sizes = self.sizes.swapped_if(self.is_result_transposed);
        let mut longest = [u32::MAX; 2];
        if matches!(self.ragged, Some((Ragged::Rows, _))) {
            longest[usize::from(self.is_result_transposed)] = MAX_RAGGED_ROWS;
        }
        let mut whole = Vec::new();
        for m in tile_sides(sizes.m.min(longest[0].into())) {
            for n in tile_sides(sizes.n.min(longest[1].into())) {
                for waves in WAVE_GRIDS {
                    for planes in PLANES {
                        let product = TileProduct { mma, tile: [m, n, planes * mma.k_per_plane()], waves };
                        if has_whole_atoms(&product)
                            && (planes == 1 || self.wastes_little(product.tile[2]))
                            && is_modest(&product)
                        {
                            self.configure(target, &product, &mut whole);
                        }
                    }
                }
            }
        }
        let mut candidates = Vec::new();
        for config in &whole {
            candidates.extend(self.splits(target, config).into_iter().map(|parts| self.split(target, config, parts)));
        }
        candidates
    }

    /// Whether iterations over this much K take in little that is beyond a ragged product's groups.
    fn wastes_little(&self, depth: u32) -> bool {
        match self.ragged {
            None => true,
            Some((Ragged::Rows, groups)) => (self.sizes.k / groups).is_multiple_of(depth.into()),
            Some((Ragged::Contracted, groups)) => u64::from(depth) * 8 <= self.sizes.k / groups,
        }
    }

    /// The configurations of one tile that fit the target, with K in one part.
    fn configure(&self, target: &Target, product: &TileProduct, found: &mut Vec<GemmConfig>) {
        let &TileProduct { mut mma, tile, waves } = product;
        if !self.piece_ends.iter().all(|end| end.is_multiple_of(tile[usize::from(!self.is_result_transposed)].into())) {
            return;
        }
        let mut sources = self
            .sources
            .map(|source| OperandSource { is_plain: source.is_plain && mma.operand == self.operands, ..source });
        if self.is_result_transposed {
            sources.reverse();
        }
        let interleave = [
            Interleave::of_rows(if sources[0].contiguity.axis == Axis::Row {
                1 << (tile[0] / SLOT_GROUP).trailing_zeros()
            } else {
                1
            }),
            mma.atom.interleave_for_stores(tile[1] / waves[1], self.result.bytes() as u32),
        ];
        let mut loads = [0, 1].map(|side| {
            TileLoad::new(target, mma, sources[side], [tile[side], tile[2]], product.threads(), interleave[side])
        });
        let staged_bytes: u32 =
            (0..2).filter(|&side| !loads[side].is_direct).map(|side| product.operand_bytes(side)).sum();
        let is_awkward = |side: usize| !tile[side].is_power_of_two() && !loads[side].is_direct;
        if staged_bytes / product.threads() > MAX_STAGED_BYTES || is_awkward(0) || is_awkward(1) {
            return;
        }
        // A transposing read has no interleave that would give a lane neighbouring results.
        let is_direct = loads.iter().any(|load| load.is_direct);
        let drains = (loads[1].is_transposed || is_direct && mma.atom.is_matrix_unit())
            && !loads[0].is_transposed_in_registers();
        if drains {
            mma.atom = mma.atom.with_rows_in_lanes();
            if !loads[1].is_transposed && !loads[1].is_transposed_in_registers() {
                loads[1].interleave = Interleave::NONE;
            }
        }
        let sizes = self.sizes.swapped_if(self.is_result_transposed);
        let tiles_along_m = sizes.m.div_ceil(tile[0].into());
        let iterations = self.iterations(tile);
        let all_stages: &[u32] = if staged_bytes == 0 { &DIRECT_STAGES } else { &[STAGED_STAGES] };
        for &stages in all_stages.iter().filter(|&&stages| stages == STAGED_STAGES || u64::from(stages) <= iterations) {
            let stages = if self.sizes.k <= tile[2].into() { 1 } else { stages };
            let mut config = GemmConfig {
                mma,
                tile,
                waves,
                split_k: SplitK::new(target, 1, sizes.batch * sizes.m * sizes.n, mma.accumulator),
                tile_group: (1..=MAX_TILE_GROUP).rfind(|&group| tiles_along_m.is_multiple_of(group)).unwrap_or(1),
                dies: 1,
                stages,
                reads_ahead: mma.atom.is_matrix_unit() && stages > 1 && staged_bytes == 0,
                has_sums_apart: false,
                unroll: 1,
                swap_operands: self.is_result_transposed,
                innermost: self.contiguous_dims,
                loads,
                epilogue_batch: (target.schedules_greedily() && !drains && self.epilogue.1 > MAX_UNBATCHED_BYTES)
                    .then_some(EPILOGUE_BATCH),
                piece_ends: self.piece_ends.clone(),
                drain: drains.then(|| product.drain(self.result.bytes() as u32, stages * stage_bytes(product))),
            };
            // With a wave to each SIMD, the sums can have the accumulation registers to themselves.
            let limit = |config: &GemmConfig| match config.reads_ahead
                && product.sum_registers() <= MAX_REGISTERS
                && product.threads() >= MIN_THREADS_WITH_AGPRS
            {
                true => target.register_limit(product.threads()).min(product.sum_registers() + MAX_REGISTERS),
                false => MAX_REGISTERS,
            };
            config.reads_ahead &= resources(&config).registers <= limit(&config);
            let resources = resources(&config);
            config.has_sums_apart = resources.registers > MAX_REGISTERS;
            // Unless it is told when to, such a scheduler reads the next step's fragments early.
            let slack = if is_direct && !config.reads_ahead && target.schedules_greedily() {
                product.fragment_registers()
            } else {
                0
            };
            if resources.registers + slack <= limit(&config) && target.occupancy(resources) > 0 {
                found.push(config);
            }
        }
    }

    /// The numbers of parts that K may be split into: about each power of two until the device is full, and those that
    /// fill its compute units once, twice or three times.
    fn splits(&self, target: &Target, config: &GemmConfig) -> Vec<u64> {
        let iterations = self.iterations(config.tile);
        let workgroups = config.workgroups(self.sizes);
        let max_parts = (iterations / MIN_ITERATIONS_PER_SPLIT).min(target.filling_workgroups() / workgroups).max(1);
        let filling = (1..=3).map(|rounds| (rounds * target.units() / workgroups).clamp(1, max_parts));
        let wanted = (0..=max_parts.ilog2()).map(|bits| 1 << bits).chain(filling);
        let mut splits: Vec<u64> = wanted.map(|parts| iterations.div_ceil(iterations.div_ceil(parts))).collect();
        splits.sort_unstable();
        splits.dedup();
        splits
    }

    /// Makes the choices that follow from the split.
    fn split(&self, target: &Target, whole: &GemmConfig, parts: u64) -> GemmConfig {
        let mut config = GemmConfig { split_k: SplitK { parts, ..whole.split_k }, ..whole.clone() };
        let dies = target.dies.into();
        if config.workgroups(self.sizes).is_multiple_of(dies) && self.ragged.is_none() {
            config.dies = dies;
        }
        if self.is_worth_unrolling(&config) {
            config.unroll = config.stages;
        }
        if parts > 1 && config.drain.is_none() && !config.loads[1].is_transposed {
            let bytes = config.mma.accumulator.bytes() as u32;
            config.loads[1].interleave = config.mma.atom.interleave_for_stores(config.tile[1] / config.waves[1], bytes);
        }
        config
    }

    /// With an iteration for each stage in one trip, the addresses in LDS never change.
    fn is_worth_unrolling(&self, config: &GemmConfig) -> bool {
        let iterations = config.iterations(self.sizes);
        let is_long = iterations >= MIN_UNROLLED_ITERATIONS && config.product().area() >= MIN_UNROLLED_AREA;
        let is_even =
            iterations.is_multiple_of(config.stages.into()) && self.sizes.k.is_multiple_of(config.tile[2].into());
        // The second iteration's addresses and masks are computed early, and only plain 16-bit operands leave room.
        let is_plain = !self.is_convolution && self.ragged.is_none() && config.mma.operand_bytes() == 2;
        let is_aligned = self.sources.iter().all(|source| source.contiguity.run >= 8);
        // LLVM would move sums between accumulation registers from one iteration to the next.
        is_long && is_even && is_plain && is_aligned && config.stages == STAGED_STAGES && !config.has_sums_apart
    }
}

/// Below two slot groups a side, a tile reads its operands nearly as often as no tile does.
fn tile_sides(extent: u64) -> impl Iterator<Item = u32> {
    let covering = extent.next_power_of_two().max(SLOT_GROUP.into());
    let sides = covering.min(2 * u64::from(SLOT_GROUP))..=covering;
    TILE_SIDES.into_iter().filter(move |&side| sides.contains(&side.into()))
}

fn has_whole_atoms(product: &TileProduct) -> bool {
    let TileProduct { mma, tile, waves } = product;
    tile[0].is_multiple_of(waves[0] * mma.atom.shape()[0]) && tile[1].is_multiple_of(waves[1] * SLOT_GROUP)
}

fn is_modest(product: &TileProduct) -> bool {
    let bytes = stage_bytes(product);
    bytes / product.threads() <= MAX_LOADED_BYTES && (product.mma.atom.is_matrix_unit() || bytes <= MAX_FMA_STAGE_BYTES)
}
