//! Runs kernels that are written with the tile layer, in the ways that the compiler's own do not use it.

use executable::{Base, Executable, Schedule, Slice, Step, Variant};
use ir::{DType, Literal, Module, TensorType};
use kernel::{Buffer, Builder, Index, Scalar, Space, print};
use runtime::Device;
use target::{InputType, Target};
use tile::{
    Accumulator, Axis, Combiner, Contiguity, Edge, Fill, Input, Interleave, Layout, LdsPool, LdsShape, LdsTile,
};
use tile::{MmaAtom, MmaGrid, PLANE_BYTES, PipelinedLoop, Source, Tile, Window};

use crate::RUNTIME;

const THREADS: u32 = 128;

/// One GPU for each size of wave, with and without a matrix instruction for `F32`.
fn devices() -> impl Iterator<Item = (&'static Device, &'static Target)> {
    RUNTIME.devices().iter().take(3).map(|device| (device, device.target().target().unwrap()))
}

fn numbers(count: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(count);
    (0..count).map(|_| rng.i8(-5..6).into()).collect()
}

/// Runs one workgroup, which has passed the verifier, from an array of `F32` to one of `length`.
fn run(device: &Device, input: &[f32], length: u64, write: impl FnOnce(&Builder, Buffer, Buffer)) -> Vec<f32> {
    let b = Builder::new(1, THREADS);
    let types = [input.len() as u64, length].map(|length| TensorType::new(DType::F32, &[length]));
    let from = b.memory(Space::Input, Scalar::F32, types[0].elements());
    write(&b, from, b.memory(Space::Output, Scalar::F32, length));
    let kernel = b.finish();
    kernel.verify().unwrap();

    let mut graph = ir::Builder::new();
    graph.parameter(types[0].clone());
    let result = graph.splat(DType::F32, &[length], 0);
    let module = Module {
        parameters: vec![Default::default()],
        results: vec![Default::default()],
        donations: vec![ir::Donation::Kept],
        main: graph.finish(&[result]).unwrap(),
        ..Module::default()
    };
    let signature = compiler::Program::new(module, &Default::default()).unwrap().signature().clone();
    let whole = |base, ty: &TensorType| Slice { base, offset: 0, size: ty.bytes() };
    let arguments = vec![whole(Base::Parameter(0), &types[0]), whole(Base::Result(0), &types[1])];
    let schedule = Schedule {
        kernels: vec![executable::Kernel { symbol: print::NAME.into(), threads: THREADS }],
        steps: vec![Step::Launch { kernel: 0, grid: [1; 3], arguments, label: "tiles".into() }],
        ..Schedule::default()
    };
    let target = device.target().to_string();
    let text = print::llvm(&kernel, &[], &*print::dialect(device.target().target().unwrap()));
    let variants = vec![Variant { code_object: llvm::build(&[text], &target).unwrap(), target, schedule }];
    let compiled = Executable { signature, variants, source: None, options: Vec::new() };
    let input = Literal::from_numbers(types[0].clone(), input.iter().map(|&x| f64::from(x)));
    let results = cli::execute(&RUNTIME, compiled, device, std::slice::from_ref(device), &[input]).unwrap();
    results[0].numbers().map(|number| number.as_f64() as f32).collect()
}

fn row_major(buffer: Buffer, start: u64, columns: u64) -> Source<'static> {
    Source::Address { buffer, start: start.into(), strides: [columns, 1] }
}

fn whole(extents: [u64; 2]) -> Window {
    Window::new([&Index::zero(); 2], extents)
}

fn store(b: &Builder, tile: &Tile, output: Buffer, extents: [u64; 2]) {
    tile.store(b, &whole(extents), |mask, [row, column], value| {
        b.store_if(mask, output, row * extents[1] + column, value)
    });
}

#[test]
fn a_tile_keeps_its_elements_through_other_layouts_and_at_ragged_edges() {
    let input = numbers(13 * 30);
    for (device, target) in devices() {
        let output = run(device, &input, 13 * 30, |b, from, to| {
            let blocked = |run, threads| Layout::blocked([16, 32], run, threads, target.wave_size);
            let tile = Tile::load(b, &blocked(4, [16, 8]), &row_major(from, 0, 30), &whole([13, 30]), [Edge::Zero; 2]);
            let layouts =
                [blocked(1, [4, 32]), blocked(2, [2, 16]).dealt_to(THREADS), blocked(1, [16, 16]).dealt_to(THREADS)];
            let moved = layouts.iter().fold(tile, |tile, layout| tile.convert_layout(b, layout));
            store(b, &moved, to, [13, 30]);
        });
        assert_eq!(output, input, "{}", target.name);
    }
}

#[test]
fn tuples_are_reduced_along_either_axis_across_registers_lanes_and_waves() {
    let input = numbers(32 * 64);
    for (device, target) in devices() {
        for (axis, extents) in [(Axis::Row, [1, 64]), (Axis::Column, [32, 1])] {
            let output = run(device, &input, extents[0] * extents[1], |b, from, to| {
                let layout = Layout::blocked([32, 64], 2, [8, 16], target.wave_size);
                let tile = Tile::load(b, &layout, &row_major(from, 0, 64), &whole([32, 64]), [Edge::Repeat; 2]);
                let sums = Combiner::new(|x, y| vec![b.add(x[0], y[0]), b.add(x[1], y[1])]);
                let totals = tile::reduce(b, &[&tile, &tile.map(|x| b.mul(x, x))], axis, &sums);
                store(b, &Tile::zip([&totals[0], &totals[1]], |[sum, squares]| b.sub(squares, sum)), to, extents);
            });
            let mut expected = vec![0.0; output.len()];
            for (position, x) in input.iter().enumerate() {
                expected[if axis == Axis::Row { position % 64 } else { position / 64 }] += x * x - x;
            }
            assert_eq!(output, expected, "{} {axis:?}", target.name);
        }
    }
}

#[test]
fn the_pipelined_loop_takes_a_range_that_is_known_only_at_run_time() {
    const SIDE: u64 = 32;
    const K: u64 = 70;
    const STEP: u64 = 16;
    for (device, target) in devices() {
        let cases = [(0, 5, 2, 1), (1, 4, 1, 1), (2, 5, 2, 2), (3, 3, 2, 1), (4, 2, 2, 2), (0, 5, 3, 1), (3, 5, 4, 1)];
        for (start, end, stages, unroll) in cases {
            let range = start..end;
            let operands = numbers(2 * SIDE * K);
            let input = [&operands[..], &[range.start as f32, range.end as f32]].concat();
            let output = run(device, &input, SIDE * SIDE, |b, from, to| {
                let atom = MmaAtom::new(target.matrix_instruction(InputType::F32), target.wave_size);
                let shape = LdsShape {
                    scalar: Scalar::F32,
                    rows: SIDE as u32,
                    columns: STEP as u32,
                    plane_bytes: PLANE_BYTES,
                    stages,
                    interleave: Interleave::of_rows(1),
                };
                let pool = LdsPool::new(b);
                let tiles = [(); 2]
                    .map(|()| LdsTile::new(b, &pool, target.wave_size, shape, Contiguity::along(Axis::Column, K)));
                let inputs = [0, 1].map(|side| {
                    let source = row_major(from, side as u64 * SIDE * K, K);
                    let fill = Fill {
                        tile: &tiles[side],
                        source,
                        window: whole([SIDE, K]),
                        edges: [Edge::Repeat, Edge::Zero],
                        is_direct: false,
                    };
                    Input { fill, axis: Axis::Column }
                });
                let of_stage = |stage: &Index| tiles.each_ref().map(|tile| tile.operand(stage, false));
                let grid = MmaGrid::of(atom, [2, THREADS / 2 / target.wave_size], &of_stage(&Index::zero()));
                let accumulator = Accumulator::new(b, grid, Scalar::F32);
                let bound = |number: u64| {
                    b.index(b.cast(kernel::Cast::Signed, b.load(from, 2 * SIDE * K + number), Scalar::I32), 0, 5)
                };
                PipelinedLoop { inputs: &inputs, unroll, prefetches: true }.multiply(
                    b,
                    bound(0)..bound(1),
                    &accumulator,
                    &of_stage,
                    false,
                );
                store(b, &accumulator.get(b), to, [SIDE; 2]);
            });
            let rows: Vec<&[f32]> = operands.chunks(K as usize).collect();
            let product = |x: &[f32], y: &[f32]| {
                (range.start * STEP..K.min(range.end * STEP)).map(|k| x[k as usize] * y[k as usize]).sum::<f32>()
            };
            let (lhs, rhs) = rows.split_at(SIDE as usize);
            let expected: Vec<f32> = lhs.iter().flat_map(|x| rhs.iter().map(|y| product(x, y))).collect();
            assert_eq!(output, expected, "{} {range:?}", target.name);
        }
    }
}

#[test]
fn more_loads_than_the_counter_holds_are_waited_for_after_a_barrier() {
    const ROWS: u64 = 70;
    let width = u64::from(THREADS);
    let input = numbers(ROWS * width);
    for device in RUNTIME.devices() {
        let output = run(device, &input, ROWS * width, |b, from, to| {
            let own = |row: u64| b.thread() + row * width;
            (0..ROWS).for_each(|row| b.store(to, own(row), b.load(from, own(row))));
            b.barrier();
            let neighbours = Vec::from_iter((0..ROWS).map(|row| b.load(to, (b.thread() + 1) % width + row * width)));
            b.barrier();
            (0..ROWS).zip(neighbours).for_each(|(row, value)| b.store(to, own(row), value));
        });
        let mut expected = input.clone();
        expected.chunks_mut(THREADS as usize).for_each(|row| row.rotate_left(1));
        assert_eq!(output, expected, "{}", device.target());
    }
}
