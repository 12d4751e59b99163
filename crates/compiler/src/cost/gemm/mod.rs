//! The tiled GEMM, which also runs convolutions, as implicit GEMMs.

mod candidates;
mod config;
mod estimate;
mod sizes;

pub use config::GemmConfig;
use ir::{DType, Graph, Node, Op, OperandPrecision, Ragged};
pub use sizes::*;
use target::Target;
use tile::{Axis, Contiguity};

use super::mma::TileProduct;
use super::tile_load::OperandSource;
use super::{Costly, Problem, Resources, SPARE_REGISTERS};
use crate::analysis::contraction::{Contraction, GROUP_BOUNDS, GemmDim, GemmSizes, LHS, RESULT, RHS, precision_of};

/// What an instruction of a kernel's code is charged, so that a small problem gets a kernel that compiles quickly.
const CODE_PENALTY: f64 = 4.0;
/// The most arrays that a right operand is read from side by side, and what their widths are multiples of.
pub const MAX_PIECES: usize = 4;
pub const PIECE_UNIT: u64 = 64;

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

    fn iterations(&self, tile: [u32; 3]) -> u64 {
        self.live_k(tile[usize::from(self.is_result_transposed)]).div_ceil(tile[2].into())
    }
}

impl Costly for GemmProblem {}

impl Problem for GemmProblem {
    type Config = GemmConfig;

    fn candidates(&self, target: &Target) -> Vec<GemmConfig> {
        self.configurations(target)
    }

    fn estimate(&self, target: &Target, config: &GemmConfig) -> f64 {
        self.time(target, config)
    }

    /// The time, with a small penalty for long code.
    fn rank(&self, target: &Target, _: usize, config: &GemmConfig) -> f64 {
        self.estimate(target, config) + CODE_PENALTY * estimate::code_size(config)
    }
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
