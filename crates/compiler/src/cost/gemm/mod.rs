//! The tiled GEMM, which also runs convolutions, as implicit GEMMs.

mod config;
mod sizes;

pub use config::GemmConfig;
use ir::{DType, Graph, Node, Op, OperandPrecision, Ragged};
pub use sizes::*;
use target::Target;
use tile::{Axis, CHUNK_BYTES, Contiguity, Interleave, SLOT_GROUP};

use super::mma::{MainLoop, Mma, TileProduct, Work};
use super::split_k::SplitK;
use super::tile_load::{MAX_STAGED_BYTES, OperandSource, STAGED_STAGES, TileLoad};
use super::{Costly, MAX_REGISTERS, Machine, Problem, Resources, SPARE_REGISTERS, VECTOR_BYTES};
use crate::analysis::contraction::{Contraction, GROUP_BOUNDS, GemmDim, GemmSizes, LHS, RESULT, RHS, precision_of};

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
/// What giving one result is charged, in instructions.
const EPILOGUE_INSTRUCTIONS: f64 = 8.0;
/// A workgroup of plain FMAs hides its epilogue's waits if a thread has no more results than this, and it has enough threads.
const OVERLAPPED_RESULTS: f64 = 32.0;
const OVERLAPPING_THREADS: f64 = 128.0;
/// An epilogue that moves more bytes than this for each result goes through them in batches.
const MAX_UNBATCHED_BYTES: f64 = 10.0;
const EPILOGUE_BATCH: u32 = 16;
/// The iterations and the accumulator from which a faster loop is worth twice the code.
const MIN_UNROLLED_ITERATIONS: u64 = 32;
const MIN_UNROLLED_AREA: u32 = 128 * 128;
/// What an instruction of a kernel's code is charged, so that a small problem gets a kernel that compiles quickly.
const CODE_PENALTY: f64 = 4.0;
/// Of a main loop that has no registers left for its addresses, and computes them again in each iteration.
const REGISTER_PRESSURE_SLOWDOWN: f64 = 1.0625;
/// The most arrays that a right operand is read from side by side, and what their widths are multiples of.
pub const MAX_PIECES: usize = 4;
pub const PIECE_UNIT: u64 = 64;
const MIN_UNPACKING_THREADS: u32 = 128;
const NARROW_UNPACKING_SLOWDOWN: f64 = 2.0;

#[derive(Clone, Debug, PartialEq)]
pub struct GemmProblem {
    pub sizes: GemmSizes,
    pub operands: DType,
    pub result: DType,
    pub precision: OperandPrecision,
    /// Whether the left operand is windows on an image, and no plain matrix.
    pub is_convolution: bool,
    /// The dimension of each operand, and of the result, that is contiguous in memory.
    pub contiguous_dims: [Option<usize>; 3],
    /// How each operand's tiles lie in memory, with the loops along those dimensions innermost.
    pub sources: [OperandSource; 2],
    /// If it is ragged, with the number of its groups. `sizes` are then those of the dense product.
    pub ragged: Option<(Ragged, u64)>,
    /// Whether the result is contiguous along M.
    pub is_result_transposed: bool,
    /// Where along N each of the arrays ends that the right operand is made of, if there are several.
    pub piece_ends: Vec<u64>,
    /// The instructions that compute one element of each operand.
    pub prologues: [u64; 2],
    /// The instructions of the epilogue for one result, and the bytes that it moves for one.
    pub epilogue: (f64, f64),
}

impl GemmProblem {
    /// `contiguous_dims` are those of the two operands and of the result, as far as they are known. Operands that are
    /// `plain` come from memory as they are, in aligned chunks along that dimension.
    pub fn of(graph: &Graph, node: &Node, contiguous_dims: [Option<usize>; 3], plain: [bool; 2]) -> Self {
        let contraction = Contraction::of(graph, node).with_innermost(contiguous_dims);
        let along_result = contiguous_dims[RESULT].and_then(|dim| contraction.gemm_dim_along(RESULT, dim));
        let operands = graph.dtype(node.operands[LHS]);
        let ragged = match node.op {
            Op::RaggedDot { kind, .. } => Some((kind, graph.shape(node.operands[GROUP_BOUNDS[0]])[1])),
            _ => None,
        };
        let source = |operand: usize| {
            let mut contiguity = contraction.contiguity(operand, contiguous_dims[operand]);
            if matches!(ragged, Some((Ragged::Contracted, _))) && contiguity.axis == Axis::Column {
                contiguity = Contiguity::NONE;
            }

            OperandSource { contiguity, is_plain: plain[operand] && contiguity.has_chunks(operands.bytes()) }
        };
        Self {
            sizes: contraction.sizes(),
            operands,
            result: graph.dtype(node.results[0]),
            precision: precision_of(&node.op),
            is_convolution: matches!(node.op, Op::Convolution(_)),
            contiguous_dims,
            sources: [LHS, RHS].map(source),
            ragged,
            is_result_transposed: along_result == Some(GemmDim::M),
            piece_ends: Vec::new(),
            prologues: [0; 2],
            epilogue: (0.0, graph.dtype(node.results[0]).bytes() as f64),
        }
    }

    /// A product of plain matrices that is no node of a graph. `types` are those of the operands and of the result.
    pub fn of_arrays(sizes: GemmSizes, [operands, result]: [DType; 2], sources: [OperandSource; 2]) -> Self {
        Self {
            sizes,
            operands,
            result,
            precision: OperandPrecision::Full,
            is_convolution: false,
            contiguous_dims: [None; 3],
            sources,
            ragged: None,
            is_result_transposed: false,
            piece_ends: Vec::new(),
            prologues: [0; 2],
            epilogue: (0.0, result.bytes() as f64),
        }
    }

    /// The K that a tile with this many rows of the left operand goes through, on average.
    fn live_k(&self, rows: u32) -> u64 {
        let GemmSizes { m, k, .. } = self.sizes;
        match self.ragged {
            None => k,
            Some((Ragged::Contracted, groups)) => k.div_ceil(groups),
            Some((Ragged::Rows, groups)) => {
                let tiles = m.div_ceil(rows.into());
                (k / groups * (tiles + groups.min(m) - 1)).div_ceil(tiles)
            }
        }
    }

    /// Whether iterations over this much K take in little that is beyond a ragged product's groups.
    fn wastes_little(&self, depth: u32) -> bool {
        match self.ragged {
            None => true,
            Some((Ragged::Rows, groups)) => (self.sizes.k / groups).is_multiple_of(depth.into()),
            Some((Ragged::Contracted, groups)) => u64::from(depth) * 8 <= self.sizes.k / groups,
        }
    }

    fn iterations(&self, tile: [u32; 3]) -> u64 {
        self.live_k(tile[usize::from(self.is_result_transposed)]).div_ceil(tile[2].into())
    }

    /// For how long a workgroup's results keep a compute unit busy.
    fn epilogue_time(&self, target: &Target, config: &GemmConfig) -> f64 {
        let (instructions, bytes) = if config.split_k.parts > 1 { (0.0, 4.0) } else { self.epilogue };
        let results = f64::from(config.product().area()) * target.units() as f64;
        let time = target
            .compute_time((EPILOGUE_INSTRUCTIONS + instructions) * results)
            .max(target.memory_time(bytes * results));
        if !config.mma.is_plain_fma() {
            return time;
        }
        let threads = f64::from(config.threads());
        let in_turn = (f64::from(config.product().area()) / threads / OVERLAPPED_RESULTS).max(1.0);
        time * (in_turn * (OVERLAPPING_THREADS / threads).max(1.0)).sqrt()
    }

    /// Whether it streams an operand that a prologue unpacks, in short pieces of memory or with few threads.
    fn unpacks_narrowly(&self, config: &GemmConfig) -> bool {
        streamed_operand(self.sizes, self.operands).is_some_and(|large| {
            let side = config.tile[large ^ usize::from(config.swap_operands)];
            self.prologues[large] > 0
                && (u64::from(side) < STREAMED_TILE_SIDE || config.threads() < MIN_UNPACKING_THREADS)
        })
    }

    /// A convolution would keep an address for each vector that a lane loads of its image.
    fn window_registers(&self, product: &TileProduct) -> u32 {
        let image_bytes = product.operand_bytes(usize::from(self.is_result_transposed));
        if self.is_convolution { image_bytes / product.threads() / VECTOR_BYTES as u32 } else { 0 }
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

impl Costly for GemmProblem {}

impl Problem for GemmProblem {
    type Config = GemmConfig;

    /// Every configuration that fits the target. There is always one.
    fn candidates(&self, target: &Target) -> Vec<GemmConfig> {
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

    fn estimate(&self, target: &Target, config: &GemmConfig) -> f64 {
        let product = config.product();
        let workgroups = config.workgroups(self.sizes);
        let mut work = product.work(target, [true; 2]);
        for side in 0..2 {
            work.add(Work::of_load(&config.loads[side], product.operand_bytes(side)));
            let instructions = self.prologues[side ^ usize::from(config.swap_operands)]
                * u64::from(config.tile[side] * config.tile[2]);
            work.prologue += target.compute_time((instructions * target.units()) as f64);
        }
        let mut resources = resources(config);
        let wanted_registers = resources.registers + self.window_registers(&product);
        let limit = if config.has_sums_apart { target.register_limit(product.threads()) } else { MAX_REGISTERS };
        resources.registers = wanted_registers.min(limit);
        let slowdown = if wanted_registers > limit { REGISTER_PRESSURE_SLOWDOWN } else { 1.0 };
        let main_loop = MainLoop {
            mma: config.mma,
            workgroups,
            resources,
            iterations: self.iterations(config.tile).div_ceil(config.split_k.parts) as f64,
            work,
            stages: config.stages,
            reads_ahead: config.reads_ahead,
            stalls: if config.reads_ahead { 0.25 } else { 1.0 },
            epilogue: self.epilogue_time(target, config),
        };
        let GemmSizes { batch, m, n, k } = self.sizes;
        let partial_bytes = (config.split_k.parts * batch * m * n * config.mma.accumulator.bytes()) as f64;
        let least_bytes =
            if self.is_convolution || self.ragged.is_some() { 0 } else { batch * (m + n) * k * self.operands.bytes() };
        let streaming = target.launch_time() + target.memory_time(least_bytes as f64);
        // Where both the loop and the memory are near their limits, each holds the other up.
        let unpacking = if self.unpacks_narrowly(config) { NARROW_UNPACKING_SLOWDOWN } else { 1.0 };
        let looping = slowdown * unpacking * main_loop.time(target);
        (looping.powi(3) + streaming.powi(3)).cbrt() + config.split_k.time(target, partial_bytes)
    }

    /// The time, with a small penalty for long code.
    fn rank(&self, target: &Target, _: usize, config: &GemmConfig) -> f64 {
        self.estimate(target, config) + CODE_PENALTY * code_size(config)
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

/// The bytes of both operands in one iteration.
fn stage_bytes(product: &TileProduct) -> u32 {
    product.operand_bytes(0) + product.operand_bytes(1)
}

fn resources(config: &GemmConfig) -> Resources {
    let product = config.product();
    let threads = product.threads();
    let staging = |side: usize| config.loads[side].staging_registers(config.mma, product.operand_bytes(side), threads);
    let multiplying = match config.reads_ahead {
        true => product.sum_registers() + 2 * product.fragment_registers(),
        false => product.registers(),
    };
    let drained =
        config.drain.map_or(0, |drain| drain.lds_bytes(config.tile[1] * config.mma.accumulator.bytes() as u32));
    Resources {
        threads,
        registers: multiplying + staging(0) + staging(1) + SPARE_REGISTERS,
        lds_bytes: (config.stages * stage_bytes(&product)).max(drained),
    }
}

/// Roughly the instructions of the kernel: its MMAs, a load and a store for each element staged, and the epilogue.
fn code_size(config: &GemmConfig) -> f64 {
    let product = config.product();
    let moved = |side: usize| {
        let bytes = if config.loads[side].is_direct { CHUNK_BYTES / 2 } else { config.mma.operand_bytes() };
        2 * product.operand_bytes(side) / bytes
    };
    let per_result = if config.drain.is_some() { 1 } else { 4 };
    f64::from(product.instructions().min(128))
        + f64::from(moved(0) + moved(1) + per_result * product.area()) / f64::from(product.threads())
}
