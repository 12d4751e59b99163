//! The GEMM of block-scaled operands. Their bytes go through LDS, and each lane loads its own scales an iteration ahead.

use ir::DType;
use kernel::{Cast, Index, Scalar, Val, Var};
use tile::{Accumulator, Axis, LdsPool, Masked, MmaGrid, PipelinedLoop, SCALE_BLOCK, Window};

use super::from_accumulator;
use super::gemm::Place;
use super::operand_tile::OperandTile;
use super::tile_product::TileProduct;
use crate::analysis::contraction::{GemmSizes, SCALES};
use crate::emit::EmitContext;
use crate::plan::ScaledGemmConfig;

pub fn emit(cx: &EmitContext, &ScaledGemmConfig { instruction, bytes: ref config }: &ScaledGemmConfig) {
    let result = cx.result_type(0);
    let blocks = cx.operand_type(SCALES).shape[2];
    let sizes = GemmSizes::of_scaled_dot(cx.graph, cx.node);
    let steps = config.tile[2] / instruction.k;
    cx.launch(config.workgroups(sizes), config.threads(), |k| {
        let place = &Place::of(k, config, sizes);
        let byte = |operand: usize, row: &Index, column: &Index| {
            k.operand(operand, &[place.batch.clone(), row.clone(), column.clone()]).to_storage(k)[0]
        };
        let pool = &LdsPool::new(k);
        let tiles = [0, 1].map(|side| {
            let per_byte = if cx.operand_type(side).dtype == DType::U8 { 2 } else { 1 };
            let extents = [config.tile[side], config.tile[2] / per_byte];
            let element =
                move |row: &Index, column: &Index| Masked { value: byte(side, row, column), mask: k.bool(true) };
            OperandTile::new(k, pool, (config.mma, config.loads[side]), extents, config.stages, element)
        });
        let inputs = [0, 1].map(|side| {
            let window =
                Window::new([&place.origin[side], &Index::zero()], [sizes.free(side), cx.operand_type(side).shape[2]]);
            tiles[side].input(window, Axis::Column)
        });
        let grid =
            MmaGrid::of(config.mma.atom, config.waves, &tiles.each_ref().map(|tile| tile.operand(&Index::zero())));
        let accumulator = Accumulator::new(k, grid, Scalar::F32);

        // For each step, those of each operand. Beyond the edges the elements are zero or unused, so any scale will do.
        let load_scales = |iteration: &Index| -> Vec<Vec<Val>> {
            let of_operand = |(step, side): (u32, usize)| {
                let first_block = (iteration * steps + step) * (instruction.k / SCALE_BLOCK);
                let load = |[row, block]: [Index; 2]| {
                    let row = k.min_index(&place.origin[side] + row, sizes.free(side) - 1);
                    k.cast(
                        Cast::Unsigned,
                        byte(SCALES + side, &row, &k.min_index(&first_block + block, blocks - 1)),
                        Scalar::I32,
                    )
                };
                accumulator.scale_positions(k, side).into_iter().map(load).collect()
            };
            (0..steps).flat_map(|step| [(step, 0), (step, 1)]).map(of_operand).collect()
        };
        let declare = |scales: Vec<Val>| Vec::from_iter(scales.into_iter().map(|scale| k.var(scale)));
        let carried: Vec<Vec<Var>> = load_scales(&Index::zero()).into_iter().map(declare).collect();
        let iterations = Index::zero()..config.iterations(sizes).into();
        PipelinedLoop { inputs: &inputs, unroll: 1, prefetches: true }.run(k, iterations, |iteration| {
            let scales: Vec<Vec<Val>> =
                carried.iter().map(|vars| vars.iter().map(|&var| k.get(var)).collect()).collect();
            for (&var, scale) in
                carried.iter().flatten().zip(load_scales(&(&iteration.number + 1)).into_iter().flatten())
            {
                k.set(var, scale);
            }
            for (step, own) in (0..).zip(scales.chunks(2)) {
                let lds = tiles.each_ref().map(|tile| &tile.tile);
                accumulator.mma_scaled(k, instruction, lds, (&iteration.stage, step), [&own[0], &own[1]]);
            }
        });

        let window = Window::new(place.origin.each_ref(), [sizes.m, sizes.n]);
        TileProduct { b: k, config, pool }.store(&accumulator.get(k), &window, |mask, [row, column], sum| {
            let at = [place.batch.clone(), row.clone(), column.clone()];
            k.write_if(mask, 0, &at, from_accumulator(k, sum, DType::F32, result.dtype));
        });
    });
}
