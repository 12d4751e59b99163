//! The GEMM of block-scaled operands, on a matrix instruction that applies the scales.

use std::fmt;

use ir::DType;
use target::{InputType, MatrixInstruction, ScaledFormat, Target};
use tile::{Axis, Contiguity, Interleave, PLANE_BYTES};

use super::gemm::{GemmConfig, GemmProblem};
use super::tile_load::OperandSource;
use super::{Costly, Problem};
use crate::analysis::contraction::GemmSizes;

/// With more, a step's fragments and scales would leave too few registers.
const MAX_SUMS_PER_LANE: u32 = 64;

/// For operands of these types, where `U8` stands for pairs of 4-bit floats.
pub fn instruction(target: &Target, operands: [DType; 2]) -> Option<&'static MatrixInstruction> {
    let [a, b] = operands.map(|dtype| match dtype {
        DType::F8E4M3FN => Some(ScaledFormat::F8E4M3),
        DType::F8E5M2 => Some(ScaledFormat::F8E5M2),
        DType::F4E2M1FN | DType::U8 => Some(ScaledFormat::F4E2M1),
        _ => None,
    });
    target.matrix_instruction(InputType::Scaled([a?, b?]))
}

#[derive(Debug)]
pub struct ScaledGemmProblem {
    pub sizes: GemmSizes,
    pub operands: [DType; 2],
    pub result: DType,
}

#[derive(Clone, Debug)]
pub struct ScaledGemmConfig {
    pub instruction: &'static MatrixInstruction,
    /// That of a product of bytes. Its K counts elements, of which a 4-bit operand has two in a byte.
    pub bytes: GemmConfig,
}

impl ScaledGemmProblem {
    /// The product of bytes that moves as much, and whose instruction has the same rate.
    fn of_bytes(&self, target: &Target) -> GemmProblem {
        let source = OperandSource { contiguity: Contiguity::along(Axis::Column, PLANE_BYTES.into()), is_plain: true };
        // One iteration would have a single stage, whose K is the problem's own.
        let k = self.sizes.k.max(4 * u64::from(self.instruction(target).k));
        GemmProblem::of_arrays(GemmSizes { k, ..self.sizes }, [DType::I8, DType::I32], [source; 2])
    }

    fn instruction(&self, target: &Target) -> &'static MatrixInstruction {
        instruction(target, self.operands).expect("the operation is made for a target that has one")
    }
}

impl Costly for ScaledGemmProblem {}

impl Problem for ScaledGemmProblem {
    type Config = ScaledGemmConfig;

    fn candidates(&self, target: &Target) -> Vec<ScaledGemmConfig> {
        let instruction = self.instruction(target);
        let suits = |config: &GemmConfig| {
            let [m, n, k] = config.tile;
            config.split_k.parts == 1
                && (1..=2).contains(&(k / instruction.k))
                && (m * n).is_power_of_two()
                && m * n <= MAX_SUMS_PER_LANE * config.threads()
        };
        let adapted = |mut bytes: GemmConfig| {
            bytes.mma.atom = tile::MmaAtom::new(bytes.mma.atom.instruction, target.wave_size);
            bytes.reads_ahead = false;
            bytes.has_sums_apart = false;
            for load in &mut bytes.loads {
                load.interleave = Interleave::NONE;
            }
            bytes.drain = Some(bytes.product().drain(self.result.bytes() as u32, target.lds_bytes / 4));
            ScaledGemmConfig { instruction, bytes }
        };
        self.of_bytes(target).candidates(target).into_iter().filter(suits).map(adapted).collect()
    }

    fn estimate(&self, target: &Target, config: &ScaledGemmConfig) -> f64 {
        self.of_bytes(target).estimate(target, &config.bytes)
    }

    fn rank(&self, target: &Target, number: usize, config: &ScaledGemmConfig) -> f64 {
        self.of_bytes(target).rank(target, number, &config.bytes)
    }
}

impl fmt::Display for ScaledGemmConfig {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let GemmConfig { tile: [m, n, k], waves: [along_m, along_n], stages, .. } = self.bytes;
        write!(
            f,
            "scaled gemm tile={m}x{n}x{k} waves={along_m}x{along_n} atom={} stages={stages}",
            self.instruction.name()
        )
    }
}
