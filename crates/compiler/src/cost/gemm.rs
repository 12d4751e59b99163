//! The tiled GEMM, which also runs convolutions, as implicit GEMMs.

use std::fmt;

use ir::{DType, Graph, Node, Op, OperandPrecision};
use target::Target;
use tile::{Axis, Contiguity, SLOT_GROUP};

use super::mma::{Mma, TileProduct, describe_load, main_loop_time};
use super::split_k::SplitK;
use super::{MAX_REGISTERS, Machine, Problem, Resources, SPARE_REGISTERS, VECTOR_BYTES};
use crate::analysis::contraction::{Contraction, GemmDim, GemmSizes, LHS, RESULT, RHS};

const MAX_TILE_SIDE: u32 = 256;
const WAVE_GRIDS: [[u32; 2]; 9] = [[1, 1], [2, 1], [1, 2], [4, 1], [2, 2], [1, 4], [8, 1], [4, 2], [2, 4]];
/// The K of an iteration, in planes of an LDS tile.
const PLANES: [u32; 3] = [1, 2, 4];
/// One stage is filled while the other is multiplied.
const STAGES: u32 = 2;
/// What a thread loads in one iteration.
const MAX_STAGED_BYTES: u32 = 192;
const MIN_ITERATIONS_PER_SPLIT: u64 = 4;
const MAX_TILE_GROUP: u64 = 8;
/// The iterations and the accumulator from which a faster loop is worth twice the code.
const MIN_UNROLLED_ITERATIONS: u64 = 32;
const MIN_UNROLLED_AREA: u32 = 128 * 128;
/// What an instruction of a kernel's code is charged, so that a small problem gets a kernel that compiles quickly.
const CODE_PENALTY: f64 = 4.0;
/// Of a main loop that has no registers left for its addresses, and computes them again in each iteration.
const REGISTER_PRESSURE_SLOWDOWN: f64 = 1.0625;
/// With fewer multiplications, the launches that split a convolution over a dilated input cost more than they save.
pub const MIN_PRODUCTS_FOR_PHASES: u64 = 1 << 22;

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
    pub contiguity: [Contiguity; 2],
    /// Whether the result is contiguous along M.
    pub is_result_transposed: bool,
}

/// M, N and pairs for A and B are meant as they are after any swap.
#[derive(Clone, Debug, PartialEq)]
pub struct GemmConfig {
    pub mma: Mma,
    /// The M and N of a workgroup's accumulator, and the K of an iteration.
    pub tile: [u32; 3],
    /// The waves that share the accumulator, along M and N.
    pub waves: [u32; 2],
    pub split_k: SplitK,
    /// How many tiles along M take turns, so that workgroups that run together share their operands in the cache.
    pub tile_group: u64,
    pub stages: u32,
    /// The iterations in one trip of the main loop.
    pub unroll: u32,
    /// Whether A is the right operand. Lanes lie along N, so that has to go the way that the result does in memory.
    pub swap_operands: bool,
    /// The dimension of the left operand, the right one and the result whose loop is made innermost.
    pub innermost: [Option<usize>; 3],
    /// The axis and the longest vector of the loads of A and of B.
    pub loads: [Contiguity; 2],
    /// Of the rows of their LDS tiles.
    pub interleave: [u32; 2],
}

impl GemmConfig {
    fn product(&self) -> TileProduct {
        TileProduct { mma: self.mma, tile: self.tile, waves: self.waves }
    }

    pub fn threads(&self) -> u32 {
        self.product().threads()
    }

    /// The tiles along M and N. Here and below, `sizes` are the problem's own.
    pub fn tiles(&self, sizes: GemmSizes) -> [u64; 2] {
        let sizes = sizes.swapped_if(self.swap_operands);
        [0, 1].map(|side| sizes.free(side).div_ceil(self.tile[side].into()))
    }

    pub fn workgroups(&self, sizes: GemmSizes) -> u64 {
        let [along_m, along_n] = self.tiles(sizes);
        sizes.batch * self.split_k.parts * along_m * along_n
    }

    /// Of one workgroup.
    pub fn iterations(&self, sizes: GemmSizes) -> u64 {
        sizes.k.div_ceil(self.tile[2].into()).div_ceil(self.split_k.parts)
    }

    /// How many workgroups load each element of the left or the right operand's matrix.
    pub fn loads_per_element(&self, sizes: GemmSizes, operand: usize) -> u64 {
        self.tiles(sizes)[if self.swap_operands { operand } else { 1 - operand }]
    }
}

impl fmt::Display for GemmConfig {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [m, n, k] = self.tile;
        write!(f, "gemm tile={m}x{n}x{k} waves={}x{} {}", self.waves[0], self.waves[1], self.split_k)?;
        write!(f, " atom={} tile_group={}", self.mma.atom, self.tile_group)?;
        write!(f, " stages={} unroll={}", self.stages, self.unroll)?;
        write!(f, " loads={},{}", describe_load(self.loads[0], ["m", "k"]), describe_load(self.loads[1], ["n", "k"]))?;
        write!(f, " interleave={}x{}", self.interleave[0], self.interleave[1])?;
        f.write_str(if self.swap_operands { " swapped" } else { "" })
    }
}

/// Whether a tile would save no reads, or be nearly empty.
pub fn is_thin(GemmSizes { m, n, k, .. }: GemmSizes) -> bool {
    m.min(n) == 1 || k <= 4 || m.saturating_mul(n) <= 64
}

impl GemmProblem {
    /// `contiguous_dims` are those of the two operands and of the result, as far as they are known.
    pub fn of(graph: &Graph, node: &Node, contiguous_dims: [Option<usize>; 3]) -> Self {
        let contraction = Contraction::of(graph, node).with_innermost(contiguous_dims);
        let along_result = contiguous_dims[RESULT].and_then(|dim| contraction.gemm_dim_along(RESULT, dim));
        Self {
            sizes: contraction.sizes(),
            operands: graph.dtype(node.operands[LHS]),
            result: graph.dtype(node.results[0]),
            precision: match &node.op {
                Op::Dot(dims) => dims.precision,
                _ => OperandPrecision::Full,
            },
            is_convolution: matches!(node.op, Op::Convolution(_)),
            contiguous_dims,
            contiguity: [LHS, RHS].map(|operand| contraction.contiguity(operand, contiguous_dims[operand])),
            is_result_transposed: along_result == Some(GemmDim::M),
        }
    }

    /// A convolution would keep an address for each vector that a lane loads of its image.
    fn window_registers(&self, product: &TileProduct) -> u32 {
        let image_bytes = product.operand_bytes(usize::from(self.is_result_transposed));
        if self.is_convolution { image_bytes / product.threads() / VECTOR_BYTES as u32 } else { 0 }
    }
}

impl Problem for GemmProblem {
    type Config = GemmConfig;

    /// Every configuration that fits the target. There is always one.
    fn candidates(&self, target: &Target) -> Vec<GemmConfig> {
        let mma = Mma::select(target, self.operands, self.result, self.precision);
        let sizes = self.sizes.swapped_if(self.is_result_transposed);
        let mut candidates = Vec::new();
        for m in tile_sides(sizes.m) {
            for n in tile_sides(sizes.n) {
                for waves in WAVE_GRIDS {
                    for planes in PLANES {
                        let product = TileProduct { mma, tile: [m, n, planes * mma.k_per_plane()], waves };
                        if fits(target, sizes, &product) {
                            let splits = splits(target, sizes, product.tile);
                            candidates.extend(splits.map(|parts| configure(target, self, &product, parts)));
                        }
                    }
                }
            }
        }
        candidates
    }

    fn estimate(&self, target: &Target, config: &GemmConfig) -> f64 {
        let product = config.product();
        let workgroups = config.workgroups(self.sizes);
        let iterations = config.iterations(self.sizes);
        let busy = product.busy_time(target, stage_bytes(&product));
        let mut resources = resources(self.sizes, &product);
        let wanted_registers = resources.registers + self.window_registers(&product);
        resources.registers = wanted_registers.min(MAX_REGISTERS);
        let slowdown = if wanted_registers > MAX_REGISTERS { REGISTER_PRESSURE_SLOWDOWN } else { 1.0 };
        let partial_bytes = workgroups as f64 * f64::from(product.area()) * config.mma.accumulator.bytes() as f64;
        slowdown * main_loop_time(target, &config.mma, workgroups, resources, iterations, &[busy])
            + config.split_k.time(target, partial_bytes)
    }

    /// The time, with a small penalty for long code.
    fn rank(&self, target: &Target, _: usize, config: &GemmConfig) -> f64 {
        self.estimate(target, config) + CODE_PENALTY * code_size(&config.product())
    }
}

/// Below two slot groups a side, a tile reads its operands nearly as often as no tile does.
fn tile_sides(extent: u64) -> impl Iterator<Item = u32> {
    let covering = extent.next_power_of_two().clamp(SLOT_GROUP.into(), MAX_TILE_SIDE.into()) as u32;
    (covering.min(2 * SLOT_GROUP).ilog2()..=covering.ilog2()).map(|bits| 1 << bits)
}

/// The numbers of parts that K may be split into: about each power of two, until the device is full.
fn splits(target: &Target, sizes: GemmSizes, [m, n, k]: [u32; 3]) -> impl Iterator<Item = u64> {
    let iterations = sizes.k.div_ceil(k.into());
    let workgroups = sizes.batch * sizes.m.div_ceil(m.into()) * sizes.n.div_ceil(n.into());
    let max_parts = (iterations / MIN_ITERATIONS_PER_SPLIT).min(target.filling_workgroups() / workgroups).max(1);
    (0..=max_parts.ilog2()).map(move |bits| iterations.div_ceil(iterations.div_ceil(1 << bits)))
}

/// Makes the choices that follow from the tile and the split.
fn configure(target: &Target, problem: &GemmProblem, product: &TileProduct, parts: u64) -> GemmConfig {
    let &TileProduct { mma, tile, waves } = product;
    let sizes = problem.sizes.swapped_if(problem.is_result_transposed);
    let mut loads = problem.contiguity;
    if problem.is_result_transposed {
        loads.reverse();
    }
    let tiles_along_m = sizes.m.div_ceil(tile[0].into());
    let iterations = sizes.k.div_ceil(tile[2].into()).div_ceil(parts);
    let stored = if parts > 1 { mma.accumulator } else { problem.result };
    GemmConfig {
        mma,
        tile,
        waves,
        split_k: SplitK::new(target, parts, sizes.batch * sizes.m * sizes.n, mma.accumulator),
        tile_group: (1..=MAX_TILE_GROUP).rfind(|&group| tiles_along_m.is_multiple_of(group)).unwrap_or(1),
        stages: iterations.min(STAGES.into()) as u32,
        unroll: if is_worth_unrolling(problem, product, iterations) { STAGES } else { 1 },
        swap_operands: problem.is_result_transposed,
        innermost: problem.contiguous_dims,
        loads,
        interleave: [
            if loads[0].axis == Axis::Row { tile[0] / SLOT_GROUP } else { 1 },
            mma.atom.interleave_for_stores(tile[1] / waves[1], stored.bytes() as u32),
        ],
    }
}

/// With an iteration for each stage in one trip, the addresses in LDS never change.
fn is_worth_unrolling(problem: &GemmProblem, product: &TileProduct, iterations: u64) -> bool {
    let is_long = iterations >= MIN_UNROLLED_ITERATIONS && product.area() >= MIN_UNROLLED_AREA;
    let is_even = iterations.is_multiple_of(STAGES.into()) && problem.sizes.k.is_multiple_of(product.tile[2].into());
    // The second iteration's addresses and masks are computed early, and only plain 16-bit operands leave room for that.
    let is_plain = !problem.is_convolution && product.mma.operand_bytes() == 2;
    let is_aligned = problem.contiguity.iter().all(|contiguity| contiguity.run >= 8);
    is_long && is_even && is_plain && is_aligned
}

/// The bytes of both operands in one iteration.
fn stage_bytes(product: &TileProduct) -> u32 {
    product.operand_bytes(0) + product.operand_bytes(1)
}

fn resources(sizes: GemmSizes, product: &TileProduct) -> Resources {
    // Where rows are not aligned, each loaded element takes a register, and many have an address of their own.
    let is_ragged = [sizes.m, sizes.n, sizes.k].iter().any(|&size| size % 4 != 0 && size > 16);
    let bytes_per_register = if is_ragged { product.mma.operand_bytes().min(2) } else { 4 };
    let staging = stage_bytes(product) / product.threads() / bytes_per_register;
    Resources {
        threads: product.threads(),
        registers: product.registers() + staging + SPARE_REGISTERS,
        lds_bytes: STAGES * stage_bytes(product),
    }
}

fn fits(target: &Target, sizes: GemmSizes, product: &TileProduct) -> bool {
    let has_whole_atoms = product.atoms_per_wave(0) > 0 && product.tile[1] / product.waves[1] >= SLOT_GROUP;
    if !has_whole_atoms || stage_bytes(product) / product.threads() > MAX_STAGED_BYTES {
        return false;
    }
    let resources = resources(sizes, product);
    resources.registers <= MAX_REGISTERS && target.occupancy(resources) > 0
}

/// Roughly the instructions of the kernel: its MMAs, a load and a store for each element staged, and the epilogue.
fn code_size(product: &TileProduct) -> f64 {
    let staged = stage_bytes(product) / product.mma.operand_bytes();
    f64::from(product.instructions().min(128))
        + f64::from(2 * staged + 4 * product.area()) / f64::from(product.threads())
}
