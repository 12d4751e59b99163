//! The configuration of a pass over attention's scores.

use std::fmt;

use ir::AttentionKind;
use tile::Drain;

use super::AttentionProblem;
use crate::cost::mma::{Mma, TileProduct};
use crate::cost::tile_load::TileLoad;

/// Where a kind of value is in LDS.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValueTile {
    Own(TileLoad),
    /// It is this product's columns, which are read a second time, transposed.
    Columns(usize),
}

impl ValueTile {
    pub(super) fn is_read_transposed(&self) -> bool {
        !matches!(self, ValueTile::Own(load) if !load.is_transposed)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct AttentionConfig {
    pub mma: Mma,
    /// The rows of a workgroup, and the columns of an iteration.
    pub tile: [u32; 2],
    /// Each wave has rows of its own.
    pub waves: u32,
    pub stages: u32,
    /// Whether the next tiles are on their way while these are multiplied.
    pub prefetches: bool,
    /// For each product: its head, padded to fill its tiles, and how its operands reach LDS. Rows that do not are kept
    /// in registers.
    pub heads: Vec<u32>,
    pub row_loads: Option<Vec<TileLoad>>,
    pub column_loads: Vec<TileLoad>,
    /// For each kind of value, the padded width of a workgroup's slice.
    pub values: Vec<(u32, ValueTile)>,
    pub value_slices: u32,
    /// Whether the weights go from one product to the next without passing through LDS.
    pub weights_in_registers: bool,
    /// The rows of the sums that pass through LDS at once, if they do.
    pub drain: Option<u32>,
    /// How many of the batch take turns, tile by tile, so that the longest rows come first and share the cache.
    pub batch_group: u64,
}

impl AttentionConfig {
    fn product(&self, n: u32, k: u32) -> TileProduct {
        TileProduct { mma: self.mma, tile: [self.tile[0], n, k], waves: [self.waves, 1] }
    }

    pub(super) fn score_products(&self) -> impl Iterator<Item = TileProduct> {
        self.heads.iter().map(|&head| self.product(self.tile[1], head))
    }

    pub(super) fn output_products(&self) -> impl Iterator<Item = TileProduct> {
        self.values.iter().map(|&(width, _)| self.product(width, self.tile[1]))
    }

    pub(super) fn all_products(&self) -> impl Iterator<Item = TileProduct> {
        self.score_products().chain(self.output_products())
    }

    pub(super) fn drain_of(&self, product: &TileProduct) -> Option<Drain> {
        Some(Drain { rows: self.drain?, ..product.drain(self.mma.operand_bytes(), 0) })
    }

    /// How the sums of one kind of value pass through LDS, if they do.
    pub fn drain(&self, value: usize) -> Option<Drain> {
        self.drain_of(&self.product(self.values[value].0, self.tile[1]))
    }

    /// The tiles that each iteration loads, with their bytes.
    pub(super) fn streamed(&self, with_rows: bool) -> Vec<(TileLoad, u32)> {
        let mut tiles = Vec::new();
        for (number, product) in self.score_products().enumerate() {
            tiles.extend(
                self.row_loads.iter().filter(|_| with_rows).map(|loads| (loads[number], product.operand_bytes(0))),
            );
            tiles.push((self.column_loads[number], product.operand_bytes(1)));
        }
        for (product, (_, tile)) in self.output_products().zip(&self.values) {
            if let ValueTile::Own(load) = tile {
                tiles.push((*load, product.operand_bytes(1)));
            }
        }
        tiles
    }

    /// Has every tile go through registers.
    pub(super) fn stage_all(&mut self) {
        let values = self
            .values
            .iter_mut()
            .filter_map(|(_, tile)| if let ValueTile::Own(load) = tile { Some(load) } else { None });
        for load in self.row_loads.iter_mut().flatten().chain(&mut self.column_loads).chain(values) {
            load.is_direct = false;
        }
    }

    pub fn threads(&self) -> u32 {
        self.waves * self.mma.atom.wave_size
    }

    pub(super) fn rows_per_lane(&self) -> u32 {
        self.tile[0] * self.mma.atom.lanes_in_row() / self.threads()
    }

    /// How many lanes hold each element of an A that is in registers.
    pub(super) fn lhs_copies(&self) -> u32 {
        let [m, _, k] = self.mma.atom.shape();
        self.mma.atom.operand_elements(0) * self.mma.atom.wave_size / (m * k)
    }

    /// The workgroups that share the rows of one matrix of scores, each of which loads all its columns.
    pub fn row_tiles(&self, rows: u64) -> u64 {
        rows.div_ceil(self.tile[0].into())
    }

    pub(super) fn workgroups(&self, problem: &AttentionProblem) -> u64 {
        let across = match problem.kind {
            AttentionKind::Scores { .. } => problem.sizes.columns.div_ceil(self.tile[1].into()),
            _ => problem.parts * u64::from(self.value_slices),
        };
        problem.batches() * self.row_tiles(problem.sizes.rows) * across
    }
}

impl fmt::Display for AttentionConfig {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { tile: [rows, columns], waves, stages, .. } = self;
        let list = |items: Vec<String>| items.join(",");
        let loads = |loads: &[TileLoad], name| list(loads.iter().map(|load| load.describe([name, "head"])).collect());
        write!(f, "attention tile={rows}x{columns} waves={waves} atom={} stages={stages}", self.mma.atom)?;
        f.write_str(if self.prefetches { "" } else { " no_prefetch" })?;
        write!(f, " heads={}", list(self.heads.iter().map(u32::to_string).collect()))?;
        write!(f, " rows={}", self.row_loads.as_ref().map_or("registers".into(), |own| loads(own, "row")))?;
        write!(f, " columns={}", loads(&self.column_loads, "column"))?;
        if !self.values.is_empty() {
            let describe = |(width, tile): &(u32, ValueTile)| match tile {
                ValueTile::Own(load) => format!("{width}/{}", load.describe(["head", "column"])),
                ValueTile::Columns(product) => format!("{width}/columns{product}"),
            };
            write!(f, " values={}", list(self.values.iter().map(describe).collect()))?;
            write!(f, " weights={}", if self.weights_in_registers { "registers" } else { "lds" })?;
        }
        if self.value_slices > 1 {
            write!(f, " slices={}", self.value_slices)?;
        }
        if let Some(rows) = self.drain {
            write!(f, " drain={rows}")?;
        }
        write!(f, " batch_group={}", self.batch_group)
    }
}
