//! Attention with an online softmax, in which a workgroup takes a tile of queries past all the keys.

use std::fmt;

use ir::{DType, Graph, Node, Op, OperandPrecision};
use target::Target;
use tile::{Axis, Contiguity, SLOT_GROUP};

use super::mma::{Mma, TileProduct, describe_load, main_loop_time};
use super::{MAX_REGISTERS, Machine, Problem, Resources, SPARE_REGISTERS};
use crate::analysis::attention::{AttentionSizes, KEYS, QUERIES, VALUES};

/// With fewer queries or keys the scores are small, and separate kernels have more to do side by side.
const MIN_LENGTH: u64 = 16;
/// The queries of a workgroup, and the waves that share them.
const QUERY_TILES: [(u32, u32); 9] =
    [(128, 4), (128, 8), (64, 4), (64, 8), (32, 2), (32, 4), (32, 8), (16, 1), (16, 4)];
const KEY_TILES: [u32; 3] = [64, 32, 16];
const MAX_SCORES_PER_LANE: u32 = 64;
/// Each row of a lane has its query, its maximum, its total and its decay.
const REGISTERS_PER_ROW: u32 = 4;
/// What scales, masks, exponentiates, adds and stores one score, and what a lane does for each of its rows.
const INSTRUCTIONS_PER_SCORE: u32 = 10;
const INSTRUCTIONS_PER_ROW: u32 = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct AttentionProblem {
    pub sizes: AttentionSizes,
    pub operands: DType,
    pub result: DType,
    pub precision: OperandPrecision,
    /// How the tiles of the queries, the keys and the values lie in memory. The columns of the last are its keys.
    pub contiguity: [Contiguity; 3],
}

#[derive(Clone, Debug, PartialEq)]
pub struct AttentionConfig {
    pub mma: Mma,
    /// The queries of a workgroup.
    pub queries: u32,
    /// The keys of an iteration.
    pub keys: u32,
    /// The two lengths, padded to fill their LDS tiles.
    pub head: u32,
    pub value_head: u32,
    /// Each wave has queries of its own.
    pub waves: u32,
    /// The axis and the longest vector of the loads of the queries, the keys and the values.
    pub loads: [Contiguity; 3],
    /// Of the rows of the LDS tiles of the keys and of the values.
    pub interleave: [u32; 2],
}

impl AttentionConfig {
    /// Queries by keys, and then their weights by values.
    fn products(&self) -> [TileProduct; 2] {
        let product = |n, k| TileProduct { mma: self.mma, tile: [self.queries, n, k], waves: [self.waves, 1] };
        [product(self.keys, self.head), product(self.value_head, self.keys)]
    }

    pub fn threads(&self) -> u32 {
        self.waves * self.mma.atom.wave_size
    }

    /// The workgroups of one attention of the batch, each of which loads all its keys and values.
    pub fn query_tiles(&self, sizes: AttentionSizes) -> u64 {
        sizes.queries.div_ceil(self.queries.into())
    }

    pub fn workgroups(&self, sizes: AttentionSizes) -> u64 {
        sizes.batch * self.query_tiles(sizes)
    }

    pub fn iterations(&self, sizes: AttentionSizes) -> u64 {
        sizes.keys.div_ceil(self.keys.into())
    }

    fn rows_per_lane(&self) -> u32 {
        self.queries * self.mma.atom.lanes_in_row() / self.threads()
    }

    fn resources(&self) -> Resources {
        let [scores, output] = self.products();
        let threads = self.threads();
        let multiplying = (scores.registers() + output.area() / threads).max(output.registers());
        let staging = scores.operand_bytes(1).max(output.operand_bytes(1)) / threads / 4;
        let registers = multiplying + staging + REGISTERS_PER_ROW * self.rows_per_lane() + SPARE_REGISTERS;
        let lds_bytes =
            [scores, output].iter().map(|product| product.operand_bytes(0) + product.operand_bytes(1)).sum();
        Resources { threads, registers, lds_bytes }
    }

    fn fits(&self, target: &Target) -> bool {
        let has_whole_atoms = self.queries / self.waves >= self.mma.atom.shape()[0];
        if !has_whole_atoms || self.keys < self.mma.k_per_plane() {
            return false;
        }
        let resources = self.resources();
        self.queries * self.keys / self.threads() <= MAX_SCORES_PER_LANE
            && resources.registers <= MAX_REGISTERS
            && target.occupancy(resources) > 0
    }
}

impl fmt::Display for AttentionConfig {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { queries, keys, head, value_head, waves, interleave, .. } = self;
        write!(f, "attention tile={queries}x{keys} heads={head},{value_head} waves={waves} atom={}", self.mma.atom)?;
        let q = describe_load(self.loads[0], ["query", "head"]);
        let k = describe_load(self.loads[1], ["key", "head"]);
        let v = describe_load(self.loads[2], ["head", "key"]);
        write!(f, " loads={q},{k},{v} interleave={},{}", interleave[0], interleave[1])
    }
}

/// Whether it is large enough and a configuration fits the target, whatever the result's type and the layouts are.
pub fn is_worth_a_kernel(target: &Target, sizes: AttentionSizes, operands: DType, precision: OperandPrecision) -> bool {
    let problem =
        AttentionProblem { sizes, operands, result: DType::F32, precision, contiguity: [Contiguity::NONE; 3] };
    sizes.queries.min(sizes.keys) >= MIN_LENGTH && !problem.candidates(target).is_empty()
}

impl AttentionProblem {
    /// `contiguous_dims` are those of the queries, the keys and the values, as far as they are known.
    pub fn of(graph: &Graph, node: &Node, contiguous_dims: [Option<usize>; 3]) -> Self {
        let Op::Attention { precision, .. } = node.op else { unreachable!("{} is no attention", node.op.name()) };
        let contiguity = |operand: usize, [rows, columns]: [usize; 2]| {
            let shape = graph.shape(node.operands[operand]);
            match contiguous_dims[operand] == Some(rows) {
                true => Contiguity::along(Axis::Row, shape[rows]),
                false => Contiguity::along(Axis::Column, shape[columns]),
            }
        };
        Self {
            sizes: AttentionSizes::of(graph, node),
            operands: graph.dtype(node.operands[QUERIES]),
            result: graph.dtype(node.results[0]),
            precision,
            contiguity: [contiguity(QUERIES, [1, 2]), contiguity(KEYS, [1, 2]), contiguity(VALUES, [2, 1])],
        }
    }
}

impl Problem for AttentionProblem {
    type Config = AttentionConfig;

    /// The configurations that fit the target. Those whose tiles are mostly empty, or have one slot group a side, are
    /// left out if there are others.
    fn candidates(&self, target: &Target) -> Vec<AttentionConfig> {
        let sizes = self.sizes;
        let (Ok(head), Ok(value_head)) = (u16::try_from(sizes.head), u16::try_from(sizes.value_head)) else {
            return Vec::new();
        };
        let mma = Mma::select(target, self.operands, DType::F32, self.precision);
        let head = u32::from(head).next_multiple_of(mma.k_per_plane());
        let value_head = u32::from(value_head).next_multiple_of(SLOT_GROUP);
        let mut candidates = Vec::new();
        for (queries, waves) in QUERY_TILES {
            for keys in KEY_TILES {
                let interleave = [
                    mma.atom.interleave_for_stores(keys, mma.operand_bytes()),
                    mma.atom.interleave_for_stores(value_head, self.result.bytes() as u32),
                ];
                let loads = self.contiguity;
                candidates.push(AttentionConfig { mma, queries, keys, head, value_head, waves, loads, interleave });
            }
        }
        candidates.retain(|config| config.fits(target));
        let faults = |config: &AttentionConfig| {
            let is_too_large = u64::from(config.queries) > sizes.queries.next_power_of_two()
                || u64::from(config.keys) > sizes.keys.max(32).next_power_of_two();
            (is_too_large, config.queries == SLOT_GROUP, config.keys == SLOT_GROUP)
        };
        let least = candidates.iter().map(faults).min();
        candidates.retain(|config| Some(faults(config)) == least);
        candidates
    }

    fn estimate(&self, target: &Target, config: &AttentionConfig) -> f64 {
        let [scores, output] = config.products();
        let for_rows = INSTRUCTIONS_PER_ROW * config.rows_per_lane() * config.threads();
        let softmax = INSTRUCTIONS_PER_SCORE * scores.area() + for_rows + output.area();
        let softmax_time = target.compute_time(f64::from(softmax) * target.units() as f64);
        // The values load while the scores are computed, and the next keys while the values are added up.
        let phases = [
            scores.busy_time(target, output.operand_bytes(1)) + softmax_time,
            output.busy_time(target, scores.operand_bytes(1)),
        ];
        let workgroups = config.workgroups(self.sizes);
        main_loop_time(target, &config.mma, workgroups, config.resources(), config.iterations(self.sizes), &phases)
    }

    fn rank(&self, target: &Target, _: usize, config: &AttentionConfig) -> f64 {
        self.estimate(target, config)
    }
}
