//! A pass over attention's scores, in which a workgroup takes a tile of rows past the columns.

mod config;

pub use config::{AttentionConfig, ValueTile};
use ir::{AttentionKind, DType, Graph, Node, OperandPrecision};
use target::Target;
use tile::{Axis, Contiguity, Interleave, MmaGrid, SLOT_GROUP};

use super::mma::{MainLoop, Mma, Work};
use super::tile_load::{OperandSource, TileLoad};
use super::{Costly, MAX_REGISTERS, Machine, Problem, Resources, instructions};
use crate::analysis::attention::{AttentionSizes, attention_of, varies_along};
use crate::scalar::storage;

/// With fewer keys the scores are small, and separate kernels have more to do side by side.
pub const MIN_KEYS: u64 = 16;
/// A product that contracts more is no attention's, but such as a classifier's.
pub const MAX_HEAD: u64 = 640;
/// With no more keys than this, a mask rules out too few tiles to pay for finding them.
pub const MAX_UNSKIPPED_KEYS: u64 = 128;
/// The rows of a workgroup, and the waves that share them.
const ROW_TILES: [(u32, u32); 10] =
    [(256, 8), (128, 4), (128, 8), (64, 4), (64, 8), (32, 2), (32, 4), (32, 8), (16, 1), (16, 4)];
const COLUMN_TILES: [u32; 4] = [128, 64, 32, 16];
const MAX_SCORES_PER_LANE: u32 = 64;
/// The slices of the values that workgroups may take, each computing the scores again, where all would not fit.
const VALUE_SLICES: [u32; 4] = [1, 2, 4, 8];
/// A lane's registers for addresses and fragments, and for what it knows of each of its rows besides the extras.
const SPARE_REGISTERS: u32 = 40;
/// What a greedy scheduler takes besides, with a second copy of the scores.
const SLACK_REGISTERS: u32 = 24;
/// The same for the second form of an iteration, in which the mask is computed.
const MASK_REGISTERS: u32 = 28;
const REGISTERS_PER_ROW: u32 = 3;
/// What a softmax adds for each score and for each row of a lane.
const SOFTMAX_INSTRUCTIONS: u32 = 6;
const INSTRUCTIONS_PER_ROW: u32 = 16;
/// The share of the tiles that a mask is expected to leave.
const LIVE_SHARE: f64 = 0.5;
/// The bytes of columns and values that workgroups which run together should have between them.
const CACHED_BYTES: u64 = 16 << 20;
/// Even so a group has this many workgroups for each compute unit, or its longest would still run when the rest are done.
const MIN_ROUNDS_IN_GROUP: u64 = 8;
const MAX_BATCH_GROUP: u64 = 128;
/// The fewest columns of one part of a row, and the most parts.
const MIN_PART: u64 = 128;
const MAX_PARTS: u64 = 64;
/// The parts' results take memory, so they must be this much faster.
const MIN_SPLIT_GAIN: f64 = 1.3;

#[derive(Clone, Debug, PartialEq)]
pub struct AttentionProblem {
    pub kind: AttentionKind,
    pub sizes: AttentionSizes,
    pub operands: DType,
    pub precision: OperandPrecision,
    pub parts: u64,
    pub has_mask: bool,
    /// For one score.
    pub instructions: u32,
    /// The extras that vary along the rows alone, and along the columns.
    pub extras: [u32; 2],
    /// Of the operands that are matrices, whose columns are their features.
    pub sources: Vec<OperandSource>,
    /// For each kind of value, the product whose columns it is.
    pub twins: Vec<Option<usize>>,
    /// Of a weighted sum, as it is stored.
    pub result_bytes: u32,
}

impl AttentionProblem {
    /// With operands as they usually lie, and nothing shared.
    pub fn new(kind: AttentionKind, sizes: AttentionSizes, operands: DType, precision: OperandPrecision) -> Self {
        let widths = sizes.heads.iter().flat_map(|&head| [head; 2]).chain(sizes.value_heads.iter().copied());
        let source = |width| OperandSource { contiguity: Contiguity::along(Axis::Column, width), is_plain: false };
        Self {
            kind,
            operands,
            precision,
            parts: 1,
            has_mask: false,
            instructions: 0,
            extras: [0; 2],
            sources: widths.map(source).collect(),
            twins: vec![None; sizes.value_heads.len()],
            result_bytes: operands.bytes() as u32,
            sizes,
        }
    }

    pub fn of(graph: &Graph, node: &Node) -> Self {
        let op = attention_of(node);
        let mut problem =
            Self::new(op.kind, AttentionSizes::of(graph, node), graph.dtype(node.operands[0]), op.precision);
        problem.parts = op.parts;
        problem.has_mask = op.has_mask;
        problem.instructions =
            op.weights.nodes().filter(|(_, inner)| instructions::of_node(&op.weights, inner) > 0).count() as u32;
        for operand in op.extra_operands() {
            problem.count_extra(varies_along(graph, node, operand));
        }
        let twin = |value: usize| {
            (0..op.products).find(|&product| node.operands[op.factors(product)[1]] == node.operands[value])
        };
        problem.twins = op.value_operands().map(twin).collect();
        problem
    }

    pub fn count_extra(&mut self, [along_rows, along_columns]: [bool; 2]) {
        self.extras[0] += u32::from(along_rows && !along_columns);
        self.extras[1] += u32::from(along_columns);
    }

    /// The kind and the number of parts with which it is fastest, counting what it takes to join them. `None` if no
    /// kernel fits the target.
    pub fn best_split(&self, target: &Target) -> Option<(AttentionKind, u64)> {
        let candidates = self.candidates(target);
        let AttentionSizes { batch, rows, columns, .. } = self.sizes;
        let fewest_workgroups = candidates.iter().map(|config| config.workgroups(self)).min()?;
        let max_parts = (target.filling_workgroups() / fewest_workgroups).clamp(1, MAX_PARTS);
        let mut best = (f64::INFINITY, self.kind, 1);
        for ways in
            (1..=max_parts).filter(|&ways| ways.is_power_of_two() || ways % 3 == 0 && (ways / 3).is_power_of_two())
        {
            let (split, results) = match self.kind {
                AttentionKind::Scores { group } if group.is_multiple_of(ways) => (
                    Self { kind: AttentionKind::Scores { group: group / ways }, ..self.clone() },
                    batch / group * rows * columns,
                ),
                AttentionKind::Softmax { .. } | AttentionKind::Sums if ways == 1 || columns / ways >= MIN_PART => {
                    (Self { parts: ways, ..self.clone() }, batch * rows * self.sizes.value_heads.iter().sum::<u64>())
                }
                _ => continue,
            };
            let joining = 2.0 * (target.launch_time() + target.memory_time((4 * ways * results) as f64));
            let fastest = candidates.iter().map(|config| split.estimate(target, config)).fold(f64::INFINITY, f64::min);
            let time = if ways > 1 { MIN_SPLIT_GAIN * (fastest + joining) } else { fastest };
            if time < best.0 {
                best = (time, split.kind, split.parts);
            }
        }
        Some((best.1, best.2))
    }

    /// With the rows in LDS, one stage, and no prefetch.
    fn configure(
        &self,
        target: &Target,
        mut mma: Mma,
        [rows, columns]: [u32; 2],
        waves: u32,
        slices: u32,
    ) -> Option<AttentionConfig> {
        let scalar = storage(mma.operand).0;
        let threads = waves * target.wave_size;
        let pad = |length: u64, unit: u32| Some(u32::from(u16::try_from(length).ok()?).next_multiple_of(unit));
        let heads: Vec<u32> =
            self.sizes.heads.iter().map(|&head| pad(head, mma.k_per_plane())).collect::<Option<_>>()?;
        let is_stored_so = mma.operand == self.operands;
        let source = |operand: usize| {
            let source = self.sources[operand];
            OperandSource { is_plain: source.is_plain && is_stored_so, ..source }
        };
        let column_load = |mma, product: usize, interleave| {
            TileLoad::new(target, mma, source(2 * product + 1), [columns, heads[product]], threads, interleave)
        };
        let chained = Mma { atom: mma.atom.with_rows_in_lanes(), ..mma };
        let mut interleave = chained.atom.interleave_for_operands(scalar);
        // All the products must come out in one layout, and a transposing read has no interleave.
        if (0..heads.len()).any(|product| self.sources[2 * product + 1].contiguity.axis == Axis::Row) {
            interleave = Interleave::NONE;
        }
        let weights_in_registers = hands_on_in_registers(chained, interleave);
        if weights_in_registers {
            mma = chained;
        } else if self.sources.iter().all(|source| source.contiguity.axis == Axis::Column) {
            interleave = mma.atom.interleave_for_stores(columns, mma.operand_bytes());
        } else {
            interleave = Interleave::NONE;
        }
        let column_loads: Vec<TileLoad> =
            (0..heads.len()).map(|product| column_load(mma, product, interleave)).collect();
        let mut values = Vec::new();
        for (number, &length) in self.sizes.value_heads.iter().enumerate() {
            let twin = self.twins[number].filter(|_| mma.atom.reads_transposed() && slices == 1);
            values.push(match twin {
                Some(product) => (heads[product], ValueTile::Columns(product)),
                None => {
                    let width = pad(length.div_ceil(slices.into()), SLOT_GROUP)?;
                    let interleave = mma.atom.interleave_for_stores(width, self.result_bytes);
                    let own = source(2 * heads.len() + number).transposed();
                    (width, ValueTile::Own(TileLoad::new(target, mma, own, [width, columns], threads, interleave)))
                }
            });
        }
        let row_load = |product: usize| {
            TileLoad::new(target, mma, source(2 * product), [rows, heads[product]], threads, Interleave::NONE)
        };
        let streamed_bytes = self.sizes.columns * u64::from(heads[0]) * 2 * u64::from(mma.operand_bytes());
        let long_enough =
            (MIN_ROUNDS_IN_GROUP * target.units()).div_ceil(self.sizes.rows.div_ceil(rows.into()) * self.parts);
        let most = (CACHED_BYTES / streamed_bytes).max(long_enough).min(MAX_BATCH_GROUP);
        let batch_group = (1..=most).rfind(|&group| self.batches().is_multiple_of(group))?;
        Some(AttentionConfig {
            mma,
            tile: [rows, columns],
            waves,
            stages: 1,
            prefetches: false,
            row_loads: Some((0..heads.len()).map(row_load).collect()),
            column_loads,
            heads,
            values,
            value_slices: slices,
            weights_in_registers,
            drain: None,
            batch_group,
        })
    }

    /// The results' batch.
    fn batches(&self) -> u64 {
        if let AttentionKind::Scores { group } = self.kind { self.sizes.batch / group } else { self.sizes.batch }
    }

    fn streams_rows(&self) -> bool {
        matches!(self.kind, AttentionKind::Scores { .. })
    }

    /// The ways to feed one tile that fit the target.
    fn variants(&self, target: &Target, plain: &AttentionConfig, found: &mut Vec<AttentionConfig>) {
        let can_keep_rows = plain.mma.atom.is_matrix_unit() && !self.streams_rows();
        for keeps_rows in [true, false].into_iter().filter(|&keeps| can_keep_rows || !keeps) {
            for (stages, prefetches) in [(3, true), (2, true), (1, true), (1, false)] {
                let mut config = AttentionConfig { stages, prefetches, ..plain.clone() };
                config.row_loads = config.row_loads.filter(|_| !keeps_rows);
                let is_direct = stages > 1 && config.column_loads.iter().any(|load| load.is_direct);
                if !is_direct {
                    config.stage_all();
                }
                if config.values.iter().any(|(_, tile)| tile.is_read_transposed()) {
                    config.drain = Some(config.output_products().fold(config.tile[0], |rows, product| {
                        rows.min(product.drain(self.result_bytes, self.resources(&config).lds_bytes).rows)
                    }));
                }
                let resources = self.resources(&config);
                let scores = config.tile[0] * config.tile[1] / resources.threads * config.heads.len() as u32;
                let masking = if self.has_mask { MASK_REGISTERS.min(scores) } else { 0 };
                let slack = if target.schedules_greedily() { SLACK_REGISTERS + scores + masking } else { 0 };
                let fits = resources.registers <= MAX_REGISTERS
                    && resources.registers + slack <= target.register_limit(resources.threads);
                if (stages < 3 || is_direct) && fits && target.occupancy(resources) > 0 {
                    found.push(config);
                }
            }
        }
    }

    fn resources(&self, config: &AttentionConfig) -> Resources {
        let AttentionConfig { mma, tile: [rows, columns], .. } = *config;
        let threads = config.threads();
        let scores = rows * columns / threads;
        let mut registers = SPARE_REGISTERS + scores * (config.heads.len() as u32 + u32::from(self.streams_rows()));
        let rows_per_lane = config.rows_per_lane();
        registers +=
            rows_per_lane * (REGISTERS_PER_ROW + self.extras[0]) + scores / rows_per_lane * self.extras[1].min(4);
        registers += config.output_products().map(|product| product.sum_registers()).sum::<u32>();
        if !mma.atom.is_matrix_unit() || mma.atom.k_groups() == 1 {
            registers +=
                config.all_products().map(|product| product.registers() - product.sum_registers()).max().unwrap_or(0);
        }
        let mut lds_bytes = 0;
        for (load, bytes) in config.streamed(self.streams_rows()) {
            lds_bytes += config.stages * bytes;
            registers += if config.prefetches { load.staging_registers(mma, bytes, threads) } else { 0 };
        }
        let row_bytes: u32 = config.score_products().map(|product| product.operand_bytes(0)).sum();
        match config.row_loads {
            None => registers += row_bytes / 4 / threads * config.lhs_copies(),
            Some(_) if self.streams_rows() => {}
            Some(_) => lds_bytes += row_bytes,
        }
        if !config.weights_in_registers {
            lds_bytes += config.output_products().map(|product| product.operand_bytes(0)).sum::<u32>();
        }
        let drained = config
            .output_products()
            .filter_map(|product| Some(config.drain_of(&product)?.lds_bytes(4 * product.tile[1])));
        // The rest is for what the waves tell each other of their maxima.
        let exchanged = if self.has_mask && matches!(self.kind, AttentionKind::Softmax { .. }) { threads } else { 0 };
        Resources { threads, registers, lds_bytes: drained.fold(lds_bytes, u32::max) + exchanged }
    }
}

/// Whether the results of a product whose B has this interleave are in the lanes that need them as another's A.
fn hands_on_in_registers(mma: Mma, interleave: Interleave) -> bool {
    let extents = [mma.atom.shape()[0], mma.k_per_plane()];
    let grid = MmaGrid { atom: mma.atom, extents, waves: [1; 2], interleave: [Interleave::NONE, interleave] };
    mma.atom.is_matrix_unit()
        && grid.layout().registers_for(&grid.lhs_layout(storage(mma.operand).0, extents[1])).is_some()
}

impl Costly for AttentionProblem {}

impl Problem for AttentionProblem {
    type Config = AttentionConfig;

    /// The configurations that fit the target. Those whose tiles are mostly empty, that have one slot group a side, or
    /// that compute scores more than once are left out if there are others.
    fn candidates(&self, target: &Target) -> Vec<AttentionConfig> {
        let mma = Mma::select(target, self.operands, DType::F32, self.precision);
        let mut candidates = Vec::new();
        for slices in VALUE_SLICES {
            for (rows, waves) in ROW_TILES {
                for columns in COLUMN_TILES {
                    let has_whole_atoms = rows / waves >= mma.atom.shape()[0] && columns >= mma.k_per_plane();
                    if has_whole_atoms
                        && rows * columns <= MAX_SCORES_PER_LANE * waves * target.wave_size
                        && let Some(plain) = self.configure(target, mma, [rows, columns], waves, slices)
                    {
                        self.variants(target, &plain, &mut candidates);
                    }
                }
            }
            if !candidates.is_empty() {
                break;
            }
        }
        let faults = |config: &AttentionConfig| {
            let [rows, columns] = config.tile;
            let is_too_large = u64::from(rows) > self.sizes.rows.max(16).next_power_of_two()
                || u64::from(columns) > self.sizes.columns.max(32).next_power_of_two();
            (is_too_large, rows == SLOT_GROUP && self.sizes.rows > 16, columns == SLOT_GROUP)
        };
        let least = candidates.iter().map(faults).min();
        candidates.retain(|config| Some(faults(config)) == least);
        candidates
    }

    fn estimate(&self, target: &Target, config: &AttentionConfig) -> f64 {
        let [rows, columns] = config.tile;
        let mut work = Work::default();
        for product in config.score_products() {
            work.add(product.work(target, [config.row_loads.is_some(), true]));
        }
        for product in config.output_products() {
            work.add(product.work(target, [!config.weights_in_registers, true]));
        }
        for (load, bytes) in config.streamed(self.streams_rows()) {
            work.add(Work::of_load(&load, bytes));
        }
        let outputs: u32 = config.output_products().map(|product| product.area()).sum();
        let mut elementwise = self.instructions * rows * columns;
        if let AttentionKind::Softmax { .. } = self.kind {
            elementwise += SOFTMAX_INSTRUCTIONS * rows * columns + outputs;
            elementwise += INSTRUCTIONS_PER_ROW * config.rows_per_lane() * config.threads();
        }
        work.arithmetic += target.compute_time(f64::from(elementwise) * target.units() as f64);

        let iterations = match self.kind {
            AttentionKind::Scores { group } => group as f64,
            _ => {
                let all = self.sizes.columns.div_ceil(columns.into()) as f64;
                // A tile on the edge of a mask is as costly as any.
                let live = LIVE_SHARE * (all + f64::from(rows.max(columns) / columns));
                (if self.has_mask && self.sizes.rows > rows.into() { live.min(all) } else { all } / self.parts as f64)
                    .max(1.0)
            }
        };
        let barriers = 1 + u32::from(config.stages == 1) + u32::from(!config.weights_in_registers);
        let unhidden = if config.prefetches { 0.0 } else { 4.0 };
        let main_loop = MainLoop {
            mma: config.mma,
            workgroups: config.workgroups(self),
            resources: self.resources(config),
            iterations,
            work,
            stages: config.stages,
            reads_ahead: false,
            stalls: f64::from(barriers) + unhidden,
            epilogue: target.compute_time(f64::from(8 * outputs) * target.units() as f64),
        };
        main_loop.time(target)
    }

    fn rank(&self, target: &Target, _: usize, config: &AttentionConfig) -> f64 {
        self.estimate(target, config)
    }
}
