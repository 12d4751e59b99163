//! Counts the bank conflicts of a GEMM's main loop, from the addresses that its lanes compute.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use kernel::{Access, Binary, Index, Kernel, Op, Space, Stmt, Val};
use pjrt_rocm_compiler::{Options, Program};
use target::{Family, Target};

/// The kernel of a square product that contracts these dimensions.
fn gemm(target: &Target, dtype: &str, side: u64, [lhs, rhs]: [usize; 2]) -> Kernel {
    let ty = format!("tensor<{side}x{side}x{dtype}>");
    let source = format!(
        "func.func @main(%a: {ty}, %b: {ty}) -> {ty} {{
           %0 = stablehlo.dot_general %a, %b, contracting_dims = [{lhs}] x [{rhs}] : ({ty}, {ty}) -> {ty}
           return %0 : {ty}
         }}"
    );
    let program = Program::new(import::import("mlir", source.as_bytes()).unwrap(), &Options::default()).unwrap();
    let lowered = program.lower(&program.plan(target).unwrap(), target).unwrap();
    lowered.named_kernels().next().unwrap().1.clone()
}

fn evaluate(kernel: &Kernel, index: &Index, thread: i64) -> i64 {
    fn value(kernel: &Kernel, val: Val, thread: i64) -> i64 {
        match &kernel.values[val].op {
            Op::Thread => thread,
            Op::Counter => 1,
            Op::Constant(bits) => *bits as i64,
            Op::Index(index) => evaluate(kernel, index, thread),
            Op::Binary(Binary::Xor, x, y) => value(kernel, *x, thread) ^ value(kernel, *y, thread),
            other => panic!("{other:?} in an address of LDS"),
        }
    }
    index.substitute(&|val, _, _| value(kernel, val, thread).into()).offset()
}

/// Each access to LDS, with its bytes and whether it reads.
fn accesses<'a>(kernel: &'a Kernel, block: &'a [Stmt]) -> Vec<(&'a Access, i64, bool)> {
    let bytes = |value: &Val| kernel.values[*value].ty.bytes() as i64;
    let within = |stmt: &'a Stmt| match stmt {
        Stmt::For { body, .. } => accesses(kernel, body),
        Stmt::Store(access, value) => vec![(access, bytes(value), false)],
        Stmt::Define(value) => kernel.values[*value].op.access().map(|a| (a, bytes(value), true)).into_iter().collect(),
        _ => Vec::new(),
    };
    let shared = |(access, ..): &(&Access, _, _)| kernel.memories[access.buffer.memory].space == Space::Shared;
    block.iter().flat_map(within).filter(shared).collect()
}

/// The banks, and the groups of lanes that LDS serves at once. CDNA reads 16 bytes in groups that are not neighbours.
fn phases(target: &Target, bytes: i64, reads: bool) -> (i64, Vec<Vec<i64>>) {
    let by_fours = |groups: &[&[i64]]| {
        let lanes =
            |half: i64, starts: &[i64]| starts.iter().flat_map(|start| half + start..half + start + 4).collect();
        [0, 32].into_iter().flat_map(|half| groups.iter().map(move |starts| lanes(half, starts))).collect()
    };
    match target.family {
        _ if reads && bytes == 8 && target.name == "gfx950" => (64, vec![(0..32).collect(), (32..64).collect()]),
        _ if reads && target.name == "gfx950" => (64, by_fours(&[&[0, 12, 20, 24], &[4, 8, 16, 28]])),
        Family::Gfx9 if reads => (32, by_fours(&[&[0, 20], &[4, 16], &[8, 28], &[12, 24]])),
        _ => {
            let lanes: Vec<i64> = (0..target.wave_size.into()).collect();
            (32, lanes.chunks(128 / bytes.max(4) as usize).map(Vec::from).collect())
        }
    }
}

#[test]
fn no_access_of_the_main_loop_has_a_bank_conflict() {
    for name in ["gfx906", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1151", "gfx1201"] {
        let target = Target::find(name).unwrap();
        for (dtype, side) in [("bf16", 4096), ("bf16", 1024), ("f32", 4096), ("f64", 4096)] {
            for contracted in [[1, 0], [0, 1]] {
                let kernel = gemm(target, dtype, side, contracted);
                let main_loop = kernel.body.iter().position(|stmt| matches!(stmt, Stmt::For { .. })).unwrap();
                let mut accesses = accesses(&kernel, &kernel.body[..=main_loop]);
                // A constant moves all lanes alike.
                let mut seen = HashSet::new();
                accesses.retain(|(access, _, reads)| seen.insert((access.index.variable_part(), *reads)));
                // A copy straight to LDS writes neighbouring chunks.
                assert!(accesses.iter().any(|access| access.2));
                assert!(target.copies_to_lds || accesses.iter().any(|access| !access.2));
                for (access, bytes, reads) in accesses {
                    let (banks, phases) = phases(target, bytes, reads);
                    for lanes in phases {
                        let mut words = BTreeMap::<i64, BTreeSet<i64>>::new();
                        for &lane in &lanes {
                            let byte = evaluate(&kernel, &access.index, lane) * access.buffer.scalar.bytes() as i64;
                            for word in byte / 4..=(byte + bytes - 1) / 4 {
                                words.entry(word % banks).or_default().insert(word);
                            }
                        }
                        let ways = words.values().map(BTreeSet::len).max();
                        assert_eq!(ways, Some(1), "{name}, {dtype} {side}, {contracted:?}, {bytes} B, reads: {reads}");
                    }
                }
            }
        }
    }
}
