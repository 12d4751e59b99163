//! The tiles of an `Attention`'s matrices: the rows that a workgroup keeps, and the columns and values that pass by.

use ir::{Attention, AttentionKind};
use kernel::{Index, Scalar};
use tile::{
    Accumulator, Axis, Edge, Input, Interleave, LdsPool, Masked, MmaGrid, Operand, Source, Tile, Window, clamp_run,
};

use super::weights::Place;
use crate::analysis::attention::AttentionSizes;
use crate::emit::KernelBuilder;
use crate::emit::contraction::operand_as;
use crate::emit::contraction::operand_tile::OperandTile;
use crate::plan::{AttentionConfig, ValueTile};
use crate::scalar::storage;

enum Rows<'a> {
    Registers(Tile),
    Lds(OperandTile<'a>),
}

pub struct Operands<'a, 'cx> {
    k: &'a KernelBuilder<'cx>,
    config: &'a AttentionConfig,
    sizes: &'a AttentionSizes,
    /// Whether the loop goes through the batch, and not through the columns. It then loads the rows too.
    group: Option<u64>,
    rows: Vec<Rows<'a>>,
    columns: Vec<OperandTile<'a>>,
    values: Vec<Option<OperandTile<'a>>>,
}

impl<'a, 'cx> Operands<'a, 'cx> {
    /// Declares the tiles for a workgroup whose first scores are at `place`, and loads the rows that stay.
    pub fn new(
        k: &'a KernelBuilder<'cx>,
        (op, sizes): (&Attention, &'a AttentionSizes),
        config: &'a AttentionConfig,
        pool: &LdsPool,
        place: &'a Place,
    ) -> Self {
        let group = if let AttentionKind::Scores { group } = op.kind { Some(group) } else { None };
        let element = move |operand: usize, batch: Index, position: Index, feature: &Index| Masked {
            value: operand_as(k, operand, &[batch, position, feature.clone()], config.mma.operand),
            mask: k.bool(true),
        };
        // Going through the batch, each iteration's window is one tile further down a stack of them.
        let factor = move |operand: usize, side: usize| {
            move |position: &Index, feature: &Index| {
                let Some(_) = group else { return element(operand, place.batch.clone(), position.clone(), feature) };
                let own = &place.origin[side] + position % config.tile[side];
                let own = clamp_run(k, &own, [sizes.rows, sizes.columns][side], 1);
                element(operand, &place.batch + position / config.tile[side], own, feature)
            }
        };
        let mut operands = Self { k, config, sizes, group, rows: Vec::new(), columns: Vec::new(), values: Vec::new() };
        for (product, &head) in config.heads.iter().enumerate() {
            let [rows, columns] = op.factors(product);
            let window = Window::new([&place.origin[0], &Index::zero()], [sizes.rows, sizes.heads[product]]);
            operands.rows.push(match &config.row_loads {
                None => {
                    let layout = operands.grid(config.tile[1]).lhs_layout(storage(config.mma.operand).0, head);
                    let source = |[row, feature]: &[Index; 2]| factor(rows, 0)(row, feature);
                    Rows::Registers(Tile::load(
                        k,
                        &layout,
                        &Source::Generator(&source),
                        &window,
                        [Edge::Repeat, Edge::Zero],
                    ))
                }
                Some(loads) => {
                    let stages = if group.is_some() { config.stages } else { 1 };
                    let tile = OperandTile::new(
                        k,
                        pool,
                        (config.mma, loads[product]),
                        [config.tile[0], head],
                        stages,
                        factor(rows, 0),
                    );
                    if group.is_none() {
                        tile.fill(window).once(k);
                    }
                    Rows::Lds(tile)
                }
            });
            let load = (config.mma, config.column_loads[product]);
            operands.columns.push(OperandTile::new(
                k,
                pool,
                load,
                [config.tile[1], head],
                config.stages,
                factor(columns, 1),
            ));
        }
        for (operand, &(width, tile)) in op.value_operands().zip(&config.values) {
            let ValueTile::Own(load) = tile else {
                operands.values.push(None);
                continue;
            };
            let value =
                move |feature: &Index, column: &Index| element(operand, place.batch.clone(), column.clone(), feature);
            operands.values.push(Some(OperandTile::new(
                k,
                pool,
                (config.mma, load),
                [width, config.tile[1]],
                config.stages,
                value,
            )));
        }
        operands
    }

    /// For sums with this many columns, and no interleave.
    fn grid(&self, columns: u32) -> MmaGrid {
        let config = self.config;
        MmaGrid {
            atom: config.mma.atom,
            extents: [config.tile[0], columns],
            waves: [config.waves, 1],
            interleave: [Interleave::NONE; 2],
        }
    }

    fn grid_with(&self, rhs: &Operand) -> MmaGrid {
        MmaGrid { interleave: [Interleave::NONE, rhs.interleave()], ..self.grid(rhs.shape()[0]) }
    }

    pub fn scores_grid(&self) -> MmaGrid {
        self.grid_with(&self.columns[0].operand(&Index::zero()))
    }

    pub fn sums_grid(&self, value: usize) -> MmaGrid {
        self.grid_with(&self.value(value, &Index::zero()))
    }

    /// What the loop fills, for this slice of the values.
    pub fn inputs(&self, slice: &Index) -> Vec<Input<'_>> {
        let Self { config, sizes, .. } = *self;
        let zero = Index::zero();
        let mut inputs = Vec::new();
        for ((rows, columns), &head) in self.rows.iter().zip(&self.columns).zip(&sizes.heads) {
            let stack = |side: usize| self.group.map_or(sizes.columns, |group| group * u64::from(config.tile[side]));
            if let (Rows::Lds(rows), Some(_)) = (rows, self.group) {
                inputs.push(rows.input(Window::new([&zero; 2], [stack(0), head]), Axis::Row));
            }
            inputs.push(columns.input(Window::new([&zero; 2], [stack(1), head]), Axis::Row));
        }
        for ((tile, (width, _)), &length) in self.values.iter().zip(&config.values).zip(&sizes.value_heads) {
            let window = Window::new([&(slice * *width), &zero], [length, sizes.columns]);
            inputs.extend(tile.as_ref().map(|tile| tile.input(window, Axis::Column)));
        }
        // A tile that is read both ways has K along both of its axes.
        for input in &mut inputs {
            input.fill.edges = [Edge::Zero; 2];
        }
        inputs
    }

    pub fn products(&self, stage: &Index) -> Vec<Tile> {
        let multiply = |(rows, columns): (&Rows, &OperandTile)| {
            let rows = match rows {
                Rows::Registers(tile) => Operand::Registers(tile),
                Rows::Lds(tile) => tile.operand(stage),
            };
            let accumulator = Accumulator::new(self.k, self.scores_grid(), Scalar::F32);
            accumulator.mma(self.k, &[rows, columns.operand(stage)]);
            accumulator.get(self.k)
        };
        self.rows.iter().zip(&self.columns).map(multiply).collect()
    }

    pub fn value(&self, number: usize, stage: &Index) -> Operand<'_> {
        match (&self.values[number], self.config.values[number].1) {
            (_, ValueTile::Columns(product)) => self.columns[product].transposed_operand(stage),
            (tile, _) => tile.as_ref().expect("the value has a tile of its own").operand(stage),
        }
    }
}
