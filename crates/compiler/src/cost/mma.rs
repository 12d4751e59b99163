//! What GEMM and attention share: the MMA atom for a pair of types, one product of tiles, and the main loop's time.

use ir::{DType, OperandPrecision};
use target::{Fp8, InputType, Target};
use tile::{BANK_BYTES, CHUNK_BYTES, Drain, MmaAtom, PLANE_BYTES};

use super::tile_load::TileLoad;
use super::{Machine, Resources};
use crate::analysis::contraction::{GemmSizes, accumulator_type};
use crate::scalar::storage;

/// The share of the time that operands take to move that the arithmetic does not hide: where they go straight to LDS
/// and are read ahead, where they only go straight to LDS, and where they pass through registers.
const EXPOSED_READ_AHEAD: f64 = 0.1;
const EXPOSED_DIRECT: f64 = 0.25;
const EXPOSED_STAGED: f64 = 0.5;
/// Of loops that wait for the cache alike, the one that reads less from LDS is a little faster.
const TIE_BREAK: f64 = 0.02;
/// What a workgroup loses that has a compute unit to itself, and whose waves therefore all load, or all multiply, at once.
const LOCKSTEP_LOSS: f64 = 0.15;
/// What each stage costs, for the cache that its LDS could have been and for its share of filling the pipeline.
const STAGE_LOSS: f64 = 0.015;
/// What the main loop waits for its barrier and its first fragments, in barriers.
const STALL_BARRIERS: f64 = 5.0;
/// The runs of results that a thread takes from LDS in one trip of the epilogue's loop.
const DRAIN_UNROLL: u32 = 2;
const PIECEMEAL_SLOWDOWN: f64 = 1.25;
/// The rate of plain f64 FMAs, as a share of the f32 rate.
const F64_FMA_RATE: f64 = 0.25;

/// An MMA atom, with the types that it works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mma {
    pub atom: MmaAtom,
    /// The type that operands are converted to.
    pub operand: DType,
    pub accumulator: DType,
}

impl Mma {
    /// The fastest that gives the right product of `operands`.
    pub fn select(target: &Target, operands: DType, result: DType, precision: OperandPrecision) -> Mma {
        let accumulator = accumulator_type(operands, result);
        let atom = |instruction| MmaAtom::new(instruction, target.wave_size);
        for (input, operand) in suitable_inputs(target, operands, result, precision) {
            if let Some(instruction) = target.matrix_instruction(input) {
                return Mma { atom: atom(Some(instruction)), operand, accumulator };
            }
        }
        Mma { atom: atom(None), operand: accumulator, accumulator }
    }

    pub fn operand_bytes(&self) -> u32 {
        self.operand.bytes() as u32
    }

    /// The K of one plane of an LDS tile.
    pub fn k_per_plane(&self) -> u32 {
        PLANE_BYTES / self.operand_bytes()
    }

    pub fn is_plain_fma(&self) -> bool {
        !self.atom.is_matrix_unit()
    }

    /// Its rate, as a multiple of that of plain f32 FMAs.
    fn speedup(&self) -> f64 {
        match self.atom.instruction {
            Some(instruction) => instruction.speedup.into(),
            None if self.operand_bytes() > 4 => F64_FMA_RATE,
            None => 1.0,
        }
    }
}

/// Whether three products of `BF16`s beat one of `F32`s that accepts this precision, with what it takes to split them.
pub fn is_faster_split(target: &Target, sizes: GemmSizes, precision: OperandPrecision) -> bool {
    let GemmSizes { batch, m, n, k } = sizes;
    let time = |operands, passes: f64| {
        let speedup = Mma::select(target, operands, DType::F32, precision).speedup();
        target.compute_time(passes * batch as f64 * m as f64 * n as f64 * k as f64) / speedup
    };
    // Each element is read, written as three halves, and read again in place of four bytes.
    let splitting = target.memory_time(12.0 * batch as f64 * (m + n) as f64 * k as f64);
    time(DType::BF16, 3.0) + splitting < time(DType::F32, 1.0)
}

/// The inputs of matrix instructions that give the right product of `operands`, the fastest first.
fn suitable_inputs(
    target: &Target,
    operands: DType,
    result: DType,
    precision: OperandPrecision,
) -> Vec<(InputType, DType)> {
    use DType::*;
    const SINGLE: (InputType, DType) = (InputType::F32, F32);
    match (accumulator_type(operands, result), operands, target.fp8) {
        (F64, ..) => vec![(InputType::F64, F64)],
        (F32, F32, _) if precision >= OperandPrecision::Tf32 => vec![(InputType::Tf32, F32), SINGLE],
        (F32, F16, _) => vec![(InputType::F16, F16)],
        (F32, F8E4M3FN, Some(Fp8::Ocp)) | (F32, F8E4M3FNUZ, Some(Fp8::Fnuz)) => vec![(InputType::F8E4M3, operands)],
        (F32, F8E5M2, Some(Fp8::Ocp)) | (F32, F8E5M2FNUZ, Some(Fp8::Fnuz)) => vec![(InputType::F8E5M2, operands)],
        // Its least value is a denormal bf16, which some matrix units flush.
        (F32, F8E8M0FNU, _) => vec![SINGLE],
        (F32, ..) if operands == BF16 || operands.bits() <= 8 => vec![(InputType::BF16, BF16)],
        (F32, ..) => vec![SINGLE],
        // The sign of a byte does not reach the low byte of a product.
        (I32, U8, _) if result.bits() > 8 || result == Bool => vec![],
        (I32, ..) if operands.bits() <= 8 && !operands.is_float() => vec![(InputType::I8, I8)],
        _ => vec![],
    }
}

/// A workgroup's product of two LDS tiles.
#[derive(Clone, Copy, Debug)]
pub struct TileProduct {
    pub mma: Mma,
    /// M, N and K.
    pub tile: [u32; 3],
    /// The waves along M and N.
    pub waves: [u32; 2],
}

impl TileProduct {
    pub fn threads(&self) -> u32 {
        self.waves[0] * self.waves[1] * self.mma.atom.wave_size
    }

    /// The elements of the accumulator.
    pub fn area(&self) -> u32 {
        self.tile[0] * self.tile[1]
    }

    /// The bytes of one operand's tile.
    pub fn operand_bytes(&self, side: usize) -> u32 {
        self.tile[side] * self.tile[2] * self.mma.operand_bytes()
    }

    /// The atoms of one wave along M or N.
    fn atoms_per_wave(&self, side: usize) -> u32 {
        self.tile[side] / self.waves[side] / self.mma.atom.shape()[side]
    }

    /// The matrix instructions or FMAs of one wave.
    pub fn instructions(&self) -> u32 {
        self.atoms_per_wave(0) * self.atoms_per_wave(1) * self.tile[2] / self.mma.atom.shape()[2]
    }

    /// The rows of both operands that a lane reads.
    fn rows_per_lane(&self) -> u32 {
        let atom = self.mma.atom;
        let elements = |side| self.atoms_per_wave(side) * atom.operand_elements(side);
        (elements(0) + elements(1)) / atom.k_per_lane()
    }

    /// The registers of a lane for the accumulator.
    pub fn sum_registers(&self) -> u32 {
        self.area() * self.mma.accumulator.bytes() as u32 / self.threads() / 4
    }

    /// The registers of a lane for the fragments of one step.
    pub fn fragment_registers(&self) -> u32 {
        self.rows_per_lane() * self.step() / self.mma.atom.k_groups() * self.mma.operand_bytes() / 4
    }

    /// The registers of a lane for the accumulator, and for the fewest fragments that are read at once.
    pub fn registers(&self) -> u32 {
        let min_read = if self.mma.is_plain_fma() { CHUNK_BYTES } else { CHUNK_BYTES / 2 };
        let read = (self.mma.atom.k_per_lane() * self.mma.operand_bytes()).max(min_read);
        self.sum_registers() + self.rows_per_lane() * read / 4
    }

    /// How the sums pass through this much LDS in the fewest passes, on their way to results of `result_bytes`.
    pub fn drain(&self, result_bytes: u32, lds_bytes: u32) -> Drain {
        let [m, n, _] = self.tile;
        let least = self.waves[0] * self.mma.atom.shape()[0];
        let with_rows = |rows| Drain { rows, run: (CHUNK_BYTES / result_bytes).min(8), unroll: DRAIN_UNROLL };
        let row_bytes = n * self.mma.accumulator.bytes() as u32;
        let suits = |drain: &Drain| m.is_multiple_of(drain.rows) && drain.lds_bytes(row_bytes) <= lds_bytes;
        (1..=m / least).rev().map(|count| with_rows(count * least)).find(suits).unwrap_or(with_rows(least))
    }

    pub fn step(&self) -> u32 {
        self.mma.atom.step(storage(self.mma.operand).0)
    }

    /// What it asks of a compute unit, if it reads these operands from LDS.
    pub fn work(&self, target: &Target, is_in_lds: [bool; 2]) -> Work {
        let products = f64::from(self.area()) * f64::from(self.tile[2]);
        let atom = self.mma.atom;
        let per_atom =
            |side: usize| u32::from(is_in_lds[side]) * self.atoms_per_wave(side) * atom.operand_elements(side);
        let read_per_lane = (per_atom(0) + per_atom(1)) * self.tile[2] / atom.shape()[2] * self.mma.operand_bytes();
        // Lanes that read the same chunk are served together.
        let sharing = if self.mma.is_plain_fma() { 2.0 } else { 1.0 };
        Work {
            arithmetic: target.compute_time(products * target.units() as f64) / self.mma.speedup(),
            lds_bytes: f64::from(read_per_lane) * f64::from(self.threads()) / sharing,
            ..Work::default()
        }
    }
}

/// What one iteration of a workgroup asks of its compute unit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// The time of its instructions.
    pub arithmetic: f64,
    /// The time of those that compute its operands, which cannot start until their loads have ended.
    pub prologue: f64,
    pub lds_bytes: f64,
    /// What comes from memory straight into LDS, and through registers.
    pub direct_bytes: f64,
    pub staged_bytes: f64,
}

impl Work {
    pub fn add(&mut self, other: Work) {
        self.arithmetic += other.arithmetic;
        self.prologue += other.prologue;
        self.lds_bytes += other.lds_bytes;
        self.direct_bytes += other.direct_bytes;
        self.staged_bytes += other.staged_bytes;
    }

    pub fn of_load(load: &TileLoad, bytes: u32) -> Work {
        // A piece of a line of the cache takes nearly as long as the whole.
        let is_piecemeal = load.is_transposed && load.plane_bytes < BANK_BYTES && load.is_direct;
        let bytes = f64::from(bytes) * if is_piecemeal { PIECEMEAL_SLOWDOWN } else { 1.0 };
        let [direct_bytes, staged_bytes] = if load.is_direct { [bytes, 0.0] } else { [0.0, bytes] };
        Work { direct_bytes, staged_bytes, ..Work::default() }
    }

    /// For how long it keeps a compute unit busy.
    fn time(&self, target: &Target, reads_ahead: bool) -> f64 {
        let loaded = self.direct_bytes + self.staged_bytes;
        let in_lds = (self.lds_bytes + loaded) / target.lds_rate();
        let from_cache = loaded / target.cache_rate();
        let direct = if reads_ahead { EXPOSED_READ_AHEAD } else { EXPOSED_DIRECT };
        let exposed = direct + (EXPOSED_STAGED - direct) * self.staged_bytes / loaded.max(1.0);
        (self.arithmetic + self.prologue + exposed * (in_lds + from_cache))
            .max(in_lds)
            .max(from_cache + TIE_BREAK * in_lds)
    }
}

/// A launch of workgroups that each run a pipelined loop.
pub struct MainLoop {
    pub mma: Mma,
    pub workgroups: u64,
    pub resources: Resources,
    pub iterations: f64,
    pub work: Work,
    pub stages: u32,
    pub reads_ahead: bool,
    /// The barriers of an iteration at which every wave stalls.
    pub stalls: f64,
    /// For how long a workgroup keeps its compute unit busy after the loop.
    pub epilogue: f64,
}

impl MainLoop {
    pub fn time(&self, target: &Target) -> f64 {
        let Self { mma, workgroups, resources, .. } = *self;
        let per_unit = workgroups.div_ceil(target.units());
        let occupancy = u64::from(target.occupancy(resources).max(1));
        let busy = self.work.time(target, self.reads_ahead) * (1.0 + STAGE_LOSS * f64::from(self.stages));
        // The time of this many workgroups that share a compute unit.
        let round = |resident: u64| {
            let resident = resident as f64;
            let waves = resident * f64::from(resources.threads) / f64::from(target.wave_size);
            // Plain FMAs wait more than matrix instructions, and take twice the waves.
            let saturating_waves = target.compute_unit.saturating_waves * if mma.is_plain_fma() { 2 } else { 1 };
            let utilisation = (waves / f64::from(saturating_waves)).min(1.0);
            // Other workgroups fill the gap while one stalls.
            let stall = self.stalls * STALL_BARRIERS * target.barrier_time() / resident;
            let waiting = target.memory_latency() / f64::from((self.stages - 1).max(1));
            let working = resident * busy / utilisation;
            let iteration = stall
                + match self.reads_ahead {
                    // The barrier comes early, and so does the wait for the loads.
                    true => (working.powi(3) + waiting.powi(3)).cbrt(),
                    false => (working * (1.0 + LOCKSTEP_LOSS / resident.powi(2))).max(waiting),
                };
            // Only other workgroups can hide a prologue's wait.
            let iteration = iteration.max(waiting + self.work.prologue * resident / utilisation / 2.0);
            self.iterations * iteration
                + self.epilogue * resident.sqrt()
                + 2.0 * target.memory_latency() / resident.sqrt()
        };
        let last = if per_unit.is_multiple_of(occupancy) { 0.0 } else { round(per_unit % occupancy) };
        target.launch_time() + (per_unit / occupancy) as f64 * round(occupancy) + last
    }
}
