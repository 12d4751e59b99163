//! The tiled GEMM. A convolution is the same kernel, whose left operand is windows on the image.

use kernel::{Builder, Index, delinearize};
use tile::{Accumulator, Axis, Input, Iteration, LdsShape, LdsTile, Phase, Source, Window, pipelined_loop};

use super::operand_at;
use super::split_k::Destination;
use crate::analysis::contraction::{Contraction, GemmDim, GemmSizes, LHS, RHS};
use crate::emit::{EmitContext, KernelBuilder};
use crate::plan::GemmConfig;
use crate::scalar::storage;

pub fn emit(cx: &EmitContext, config: &GemmConfig) {
    let contraction = Contraction::of(cx.graph, cx.node).with_innermost(config.innermost);
    let sizes = contraction.sizes();
    let destination = Destination::new(cx, config.mma.accumulator, config.split_k);
    cx.launch(config.workgroups(sizes), config.threads(), |k| {
        let operands = if config.swap_operands { [RHS, LHS] } else { [LHS, RHS] };
        let workgroup =
            GemmWorkgroup { k, config, contraction: &contraction, sizes, operands, place: Place::of(k, config, sizes) };
        workgroup.write(&workgroup.multiply(), &destination);
    });
    destination.finish();
}

/// The part of the problem that a workgroup has.
struct Place {
    batch: Index,
    /// Its part of K.
    split: Index,
    /// The first M and N of its tile.
    origin: [Index; 2],
}

impl Place {
    fn of(b: &Builder, config: &GemmConfig, sizes: GemmSizes) -> Place {
        let [along_m, along_n] = config.tiles(sizes);
        let grid = [sizes.batch, config.split_k.parts, along_m / config.tile_group, along_n, config.tile_group];
        let [batch, split, group, n, in_group] = &delinearize(&b.workgroup(), &grid)[..] else {
            unreachable!("there is a coordinate for each extent")
        };
        let m = group * config.tile_group + in_group;
        Place { batch: batch.clone(), split: split.clone(), origin: [m * config.tile[0], n * config.tile[1]] }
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
    fn multiply(&self) -> Accumulator {
        let Self { k, config, contraction, sizes, operands, ref place } = *self;
        let tiles = [0, 1].map(|side| {
            let shape = LdsShape {
                scalar: storage(config.mma.operand).0,
                rows: config.tile[side],
                k: config.tile[2],
                stages: config.stages,
                interleave: config.interleave[side],
            };
            LdsTile::new(k, config.mma.atom.wave_size, shape, config.loads[side])
        });
        let generators = operands.map(|operand| {
            move |[row, column]: &[Index; 2]| {
                let positions = [(GemmDim::Batch, &place.batch), (GemmDim::free(operand), row), (GemmDim::K, column)];
                operand_at(k, contraction, operand, &contraction.counters(&positions), config.mma.operand)
            }
        });
        let inputs = [0, 1].map(|side| Input {
            tile: &tiles[side],
            source: Source::Generator(&generators[side]),
            window: Window::new([&place.origin[side], &Index::zero()], [sizes.free(operands[side]), sizes.k]),
            axis: Axis::Column,
        });

        let scalar = storage(config.mma.accumulator).0;
        let accumulator = Accumulator::new(k, config.mma.atom, scalar, config.waves, tiles.each_ref());
        let compute = |iteration: &Iteration| accumulator.mma(k, tiles.each_ref(), &iteration.stage);
        let iterations = config.iterations(sizes);
        let range = &place.split * iterations..(&place.split + 1) * iterations;
        pipelined_loop(k, range, config.unroll, &[Phase { inputs: &inputs, compute: &compute }]);
        accumulator
    }

    fn write(&self, accumulator: &Accumulator, destination: &Destination) {
        let Self { k, contraction, sizes, operands, ref place, .. } = *self;
        let window = Window::new(place.origin.each_ref(), operands.map(|operand| sizes.free(operand)));
        let [rows, columns] = operands.map(GemmDim::free);
        accumulator.get(k).store(k, &window, |mask, [row, column], sum| {
            let counters = contraction.counters(&[(GemmDim::Batch, &place.batch), (rows, row), (columns, column)]);
            destination.write(k, mask, &place.split, &contraction.result_coordinates(&counters), sum);
        });
    }
}
