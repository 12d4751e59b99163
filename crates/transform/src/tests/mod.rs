mod generate;
mod machine;
mod simplifier;

use ir::{Graph, Literal, Module, Op};

use self::generate::Generator;
use self::machine::{elements, run, scatter};
use crate::rewrite::rewrite;
use crate::{Devices, prepare};

fn devices(partitions: u32) -> Devices {
    Devices { replicas: 1, partitions, mixed: false }
}

/// `PJRT_ROCM_TEST_SEEDS` asks for a longer run.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("PJRT_ROCM_TEST_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

/// Checks that each device ends with its tile of what the whole program gives.
fn check_partitioned(module: &Module, partitions: u32, seed: u64) {
    let mut generator = Generator::new(seed, 1);
    let arguments: Vec<Literal> =
        module.main.parameters().iter().map(|&each| generator.literal(module.main.ty(each))).collect();
    let whole = rewrite(&module.main, &mut |_, op, operands, _| Ok(op.spmd().map(|_| operands.into()))).unwrap();
    let expected = ir::interpret(&whole, &arguments).unwrap();

    let (local, tilings) =
        prepare(module.clone(), &devices(partitions)).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{module}"));
    ir::verify(&local.main).unwrap();
    let spread = |(array, tiling): (&Literal, &Option<_>)| {
        tiling.as_ref().map_or(vec![array.clone()], |tiling| scatter(array, tiling))
    };
    let actual = run(
        &local.main,
        &arguments.iter().zip(&tilings.parameters).map(spread).collect::<Vec<_>>(),
        partitions as usize,
    );
    for (actual, expected) in actual.iter().zip(expected.iter().zip(&tilings.results).map(spread)) {
        assert!(actual.iter().map(elements).eq(expected.iter().map(elements)), "seed {seed}:\n{module}became\n{local}");
    }
    assert_canonical(&local.main, seed);
}

fn assert_canonical(graph: &Graph, seed: u64) {
    for (_, node) in graph.nodes() {
        let empty = node.operands.iter().chain(&node.results).any(|&array| graph.ty(array).elements() == 0);
        assert!(!empty || node.op.takes_tokens() || matches!(node.op, Op::Constant(_)), "seed {seed}: {graph}");
        if let Op::Broadcast { dims } = &node.op {
            assert!(dims.is_sorted() && !graph.shape(node.operands[0]).contains(&1), "seed {seed}: {graph}");
        }
        for region in node.op.regions() {
            assert_canonical(region, seed);
        }
    }
}

#[test]
fn simplifying_keeps_the_results_of_random_programs() {
    for seed in seeds(150) {
        check_partitioned(&Generator::new(seed, 1).module(), 1, seed);
    }
}

#[test]
fn partitioning_keeps_the_results_of_random_programs() {
    for seed in seeds(100) {
        let partitions = [2, 4, 6, 8][seed as usize % 4];
        check_partitioned(&Generator::new(seed, partitions).module(), partitions, seed);
    }
}
