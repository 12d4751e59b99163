//! How long a GEMM takes in one configuration, and how much code it has.

use target::Target;
use tile::CHUNK_BYTES;

use super::{GemmConfig, GemmProblem, STREAMED_TILE_SIDE, resources, streamed_operand};
use crate::analysis::contraction::GemmSizes;
use crate::cost::mma::{MainLoop, TileProduct, Work};
use crate::cost::{MAX_REGISTERS, Machine, VECTOR_BYTES};

/// What giving one result is charged, in instructions.
const EPILOGUE_INSTRUCTIONS: f64 = 8.0;
/// A workgroup of plain FMAs hides its epilogue's waits if a thread has no more results than this, and it has enough threads.
const OVERLAPPED_RESULTS: f64 = 32.0;
const OVERLAPPING_THREADS: f64 = 128.0;
/// Of a main loop that has no registers left for its addresses, and computes them again in each iteration.
const REGISTER_PRESSURE_SLOWDOWN: f64 = 1.0625;
const MIN_UNPACKING_THREADS: u32 = 128;
const NARROW_UNPACKING_SLOWDOWN: f64 = 2.0;

impl GemmProblem {
    pub(super) fn time(&self, target: &Target, config: &GemmConfig) -> f64 {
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
}

/// Roughly the instructions of the kernel: its MMAs, a load and a store for each element staged, and the epilogue.
pub(super) fn code_size(config: &GemmConfig) -> f64 {
    let product = config.product();
    let moved = |side: usize| {
        let bytes = if config.loads[side].is_direct { CHUNK_BYTES / 2 } else { config.mma.operand_bytes() };
        2 * product.operand_bytes(side) / bytes
    };
    let per_result = if config.drain.is_some() { 1 } else { 4 };
    f64::from(product.instructions().min(128))
        + f64::from(moved(0) + moved(1) + per_result * product.area()) / f64::from(product.threads())
}
