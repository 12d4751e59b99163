//! What GEMM and attention share: the MMA atom for a pair of types, one product of tiles, and the main loop's time.

use ir::{DType, OperandPrecision};
use target::{Fp8, InputType, Target};
use tile::{Axis, CHUNK_BYTES, Contiguity, MmaAtom, PLANE_BYTES};

use super::{Machine, Resources};
use crate::analysis::contraction::accumulator_type;

/// What a phase of the main loop waits for its barrier and its first fragments, in barriers.
const STALL_BARRIERS: f64 = 5.0;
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
        let atom = |instruction| MmaAtom { instruction, wave_size: target.wave_size };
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

    fn is_plain_fma(&self) -> bool {
        self.atom.instruction.is_none()
    }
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
        (F32, F32, _) if precision == OperandPrecision::Tf32 => vec![(InputType::Tf32, F32), SINGLE],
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
    pub fn atoms_per_wave(&self, side: usize) -> u32 {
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

    /// The registers of a lane for the accumulator and for the fragments that are read at once.
    pub fn registers(&self) -> u32 {
        let accumulator = self.area() * self.mma.accumulator.bytes() as u32 / self.threads();
        let min_read = if self.mma.is_plain_fma() { CHUNK_BYTES } else { CHUNK_BYTES / 2 };
        let read = (self.mma.atom.k_per_lane() * self.mma.operand_bytes()).max(min_read);
        (accumulator + self.rows_per_lane() * read) / 4
    }

    /// For how long it keeps a compute unit busy, if `loaded_bytes` come from memory into LDS meanwhile.
    pub fn busy_time(&self, target: &Target, loaded_bytes: u32) -> f64 {
        let speedup = match self.mma.atom.instruction {
            Some(instruction) => instruction.speedup.into(),
            None if self.mma.operand_bytes() > 4 => F64_FMA_RATE,
            None => 1.0,
        };
        let products = f64::from(self.area()) * f64::from(self.tile[2]);
        let arithmetic = target.compute_time(products * target.units() as f64) / speedup;
        let read_per_lane = self.rows_per_lane() * self.tile[2] * self.mma.operand_bytes() / self.mma.atom.k_groups();
        // Lanes that read the same chunk are served together.
        let sharing = if self.mma.is_plain_fma() { 2.0 } else { 1.0 };
        let read = f64::from(read_per_lane) * f64::from(self.threads()) / sharing;
        let loaded = f64::from(loaded_bytes);
        // About half of the time that data takes to move is hidden by the arithmetic.
        arithmetic + ((read + loaded) / target.lds_rate() + loaded / target.cache_rate()) / 2.0
    }
}

/// The time of a launch of workgroups that each run a pipelined loop, whose phases keep a compute unit busy for
/// `phase_times` in each iteration.
pub fn main_loop_time(
    target: &Target,
    mma: &Mma,
    workgroups: u64,
    resources: Resources,
    iterations: u64,
    phase_times: &[f64],
) -> f64 {
    let per_unit = workgroups.div_ceil(target.units()) as f64;
    let resident = f64::from(target.occupancy(resources)).min(per_unit);
    let waves = resident * f64::from(resources.threads) / f64::from(target.wave_size);
    // Plain FMAs wait more than matrix instructions, and take twice the waves.
    let saturating_waves = target.compute_unit.saturating_waves * if mma.is_plain_fma() { 2 } else { 1 };
    let utilisation = (waves / f64::from(saturating_waves)).min(1.0);
    // Other workgroups fill the gap while one stalls.
    let stall = STALL_BARRIERS * target.barrier_time() / resident;
    let phase = |busy: &f64| (resident * busy / utilisation).max(target.memory_latency()) + stall;
    let iteration: f64 = phase_times.iter().map(phase).sum();
    target.launch_time() + per_unit / resident * (iterations as f64 * iteration + 2.0 * target.memory_latency())
}

/// The axis of a load and its longest vector, such as `k8`, given the names of a tile's rows and columns.
pub(super) fn describe_load(contiguity: Contiguity, [rows, columns]: [&str; 2]) -> String {
    let axis = if contiguity.axis == Axis::Row { rows } else { columns };
    format!("{axis}{}", contiguity.run)
}
