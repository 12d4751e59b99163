//! The tiled GEMM. A convolution is the same kernel, whose left operand is windows on the image.

use std::ops::Range;

use ir::{Op, Ragged};
use kernel::{Builder, Index, delinearize};
use tile::{LdsPool, Masked, Tile, Window};

use super::operand_at;
use super::ragged::Groups;
use super::split_k::Destination;
use super::tile_product::TileProduct;
use crate::analysis::contraction::{Contraction, GemmDim, GemmSizes, LHS, RHS};
use crate::emit::{EmitContext, KernelBuilder};
use crate::plan::GemmConfig;

pub fn emit(cx: &EmitContext, config: &GemmConfig) {
    let contraction = Contraction::of(cx.graph, cx.node).with_innermost(config.innermost);
    let sizes = contraction.sizes();
    let destination = Destination::new(cx, config.mma.accumulator, config.split_k);
    cx.launch(config.workgroups(sizes), config.threads(), |k| {
        let operands = if config.swap_operands { [RHS, LHS] } else { [LHS, RHS] };
        if config.has_sums_apart {
            k.keep_sums_apart();
        }
        let pool = LdsPool::new(k);
        Place::of(k, config, sizes).in_each_piece(k, config, |place| {
            let workgroup = GemmWorkgroup { k, config, contraction: &contraction, sizes, operands, place };
            pool.clear();
            let product = TileProduct { b: k, config, pool: &pool };
            workgroup.write(&product, &workgroup.multiply(&product), &destination);
        });
    });
    destination.finish();
}

/// The part of the problem that a workgroup has.
#[derive(Clone)]
pub(super) struct Place {
    pub batch: Index,
    /// Its part of K.
    split: Index,
    /// The first M and N of its tile.
    pub origin: [Index; 2],
}

impl Place {
    pub fn of(b: &Builder, config: &GemmConfig, sizes: GemmSizes) -> Place {
        let [along_m, along_n] = config.tiles(sizes);
        let grid = [sizes.batch, config.split_k.parts, along_m / config.tile_group, along_n, config.tile_group];
        // The hardware deals workgroups to the dies in turn. Each die is to have neighbouring tiles in its cache.
        let per_die = config.workgroups(sizes) / config.dies;
        let number = b.workgroup() % config.dies * per_die + b.workgroup() / config.dies;
        let [batch, split, group, n, in_group] = &delinearize(&number, &grid)[..] else {
            unreachable!("there is a coordinate for each extent")
        };
        let m = group * config.tile_group + in_group;
        Place { batch: batch.clone(), split: split.clone(), origin: [m * config.tile[0], n * config.tile[1]] }
    }

    /// Writes `work` once for each piece of the right operand. Knowing which it has, the code reads no other.
    fn in_each_piece(self, b: &Builder, config: &GemmConfig, work: impl Fn(Place)) {
        if config.piece_ends.is_empty() {
            return work(self);
        }
        let side = usize::from(!config.swap_operands);
        let width = u64::from(config.tile[side]);
        let mut start = 0;
        for &end in &config.piece_ends {
            b.within(&(&self.origin[side] / width - start / width), (end - start) / width, |tile| {
                let mut place = self.clone();
                place.origin[side] = tile * width + start;
                work(place);
            });
            start = end;
        }
    }
}

struct GemmWorkgroup<'a, 'cx> {
    k: &'a KernelBuilder<'cx>,
    config: &'a GemmConfig,
    contraction: &'a Contraction,
    sizes: GemmSizes,
    /// The node's operands that are A and B.
    operands: [usize; 2],
    place: Place,
}

impl GemmWorkgroup<'_, '_> {
    fn multiply(&self, product: &TileProduct) -> Tile {
        let Self { sizes, operands, ref place, .. } = *self;
        let (columns, iterations) = self.own_k();
        let windows = [0, 1].map(|side| Window {
            origin: [place.origin[side].clone(), columns.start.clone()],
            extents: [sizes.free(operands[side]).into(), columns.end.clone()],
        });
        product.multiply(windows, iterations, |side, row, column| self.element(operands[side], row, column), |_| {})
    }

    fn element(&self, operand: usize, row: &Index, column: &Index) -> Masked {
        let Self { k, config, contraction, sizes, ref place, .. } = *self;
        let positions = [(GemmDim::Batch, &place.batch), (GemmDim::free(operand), row), (GemmDim::K, column)];
        let mut element = operand_at(k, contraction, operand, &contraction.counters(&positions), config.mma.operand);
        if operand == LHS && self.ragged() == Some(Ragged::Rows) {
            let groups = Groups::new(k, |_| place.batch.clone());
            element.mask = k.and(element.mask, groups.has(&(column / (sizes.k / groups.count)), row));
        }
        element
    }

    fn ragged(&self) -> Option<Ragged> {
        if let Op::RaggedDot { kind, .. } = self.k.cx.node.op { Some(kind) } else { None }
    }

    /// The columns of the operands, and the iterations over them that this workgroup has.
    fn own_k(&self) -> (Range<Index>, Range<Index>) {
        let Self { k, config, sizes, ref place, .. } = *self;
        let depth = config.tile[2];
        let all = Index::zero()..sizes.k.into();
        let (columns, live) = match self.ragged() {
            None => {
                let iterations = config.iterations(sizes);
                return (all, &place.split * iterations..(&place.split + 1) * iterations);
            }
            Some(Ragged::Rows) => {
                let side = usize::from(config.swap_operands);
                let groups = Groups::new(k, |_| place.batch.clone());
                let live = groups.meeting(place.origin[side].clone()..&place.origin[side] + config.tile[side]);
                let each = sizes.k / groups.count;
                (all, live.start * each / depth..(live.end * each + depth - 1) / depth)
            }
            Some(Ragged::Contracted) => {
                let groups = Groups::new(k, |count| &place.batch / count);
                let rows = groups.rows_of(&(&place.batch % groups.count));
                let iterations = (k.max_index(&rows.end - &rows.start, 0) + depth - 1) / depth;
                (rows.start..k.max_index(rows.end, 1), Index::zero()..iterations)
            }
        };
        (columns, super::share_of(k, live, &place.split, config.split_k.parts))
    }

    fn write(&self, product: &TileProduct, sums: &Tile, destination: &Destination) {
        let Self { k, contraction, sizes, operands, ref place, .. } = *self;
        let window = Window::new(place.origin.each_ref(), operands.map(|operand| sizes.free(operand)));
        let [rows, columns] = operands.map(GemmDim::free);
        product.store(sums, &window, |mask, [row, column], sum| {
            let counters = contraction.counters(&[(GemmDim::Batch, &place.batch), (rows, row), (columns, column)]);
            destination.write(k, mask, &place.split, &contraction.result_coordinates(&counters), sum);
        });
    }
}
