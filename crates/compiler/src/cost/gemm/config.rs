//! Every choice that a GEMM's kernel is written from.

use std::fmt;

use tile::Drain;

use crate::analysis::contraction::GemmSizes;
use crate::cost::mma::{Mma, TileProduct};
use crate::cost::split_k::SplitK;
use crate::cost::tile_load::TileLoad;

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
    /// The dies that the hardware deals workgroups to in turn, if each is to get neighbouring tiles; otherwise 1.
    pub dies: u64,
    pub stages: u32,
    /// Whether fragments are read a step before they are multiplied.
    pub reads_ahead: bool,
    /// Whether the sums are in the accumulation registers.
    pub has_sums_apart: bool,
    /// The iterations in one trip of the main loop.
    pub unroll: u32,
    /// Whether A is the right operand. Lanes lie along N, so that has to go the way that the result does in memory.
    pub swap_operands: bool,
    /// The dimension of the left operand, the right one and the result whose loop is made innermost.
    pub innermost: [Option<usize>; 3],
    /// Of A and of B.
    pub loads: [TileLoad; 2],
    /// How the results pass through LDS, if they do.
    pub drain: Option<Drain>,
    /// The most results of a lane whose epilogues may run interleaved, if all of them would take too many registers.
    pub epilogue_batch: Option<u32>,
    /// Where along the problem's N the ranges end that each get code of their own, if there are several.
    pub piece_ends: Vec<u64>,
}

impl GemmConfig {
    pub fn product(&self) -> TileProduct {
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
        if self.dies > 1 {
            write!(f, " dies={}", self.dies)?;
        }
        write!(
            f,
            " stages={} unroll={}{}",
            self.stages,
            self.unroll,
            if self.reads_ahead { " read_ahead" } else { "" }
        )?;
        f.write_str(if self.has_sums_apart { " agprs" } else { "" })?;
        write!(f, " loads={},{}", self.loads[0].describe(["m", "k"]), self.loads[1].describe(["n", "k"]))?;
        write!(f, " interleave={}x{}", self.loads[0].interleave, self.loads[1].interleave)?;
        if let Some(drain) = self.drain {
            write!(f, " drain={}", drain.rows)?;
        }
        if let Some(results) = self.epilogue_batch {
            write!(f, " epilogue_batch={results}")?;
        }
        if !self.piece_ends.is_empty() {
            write!(f, " pieces={}", self.piece_ends.len())?;
        }
        f.write_str(if self.swap_operands { " swapped" } else { "" })
    }
}
