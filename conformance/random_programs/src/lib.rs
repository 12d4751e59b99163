//! Runs seeded random programs three ways: interpreted as they are, interpreted after the passes, and as kernels.
//!
//! `RANDOM_PROGRAMS=FIRST..END` chooses the seeds. They take turns on the devices of `PJRT_ROCM_SIMULATE`, and every
//! other one takes some candidate for each kernel in place of the best. Every third moves arrays to host memory, and
//! some are compiled for less device memory than they want.
#![cfg(test)]

mod combining;
mod control;
mod generator;
mod memory;
mod movement;
mod products;
mod tiles;

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use compiler::Options;
use executable::{Executable, Variant};
use ir::{Literal, Module};
use runtime::{Device, Runtime};

const QUICK_SEEDS: &str = "0..60";
/// The last two GPUs are so small that modest arrays fill them, and take the paths that others keep for large ones.
const DEFAULTS: [(&str, &str); 3] = [
    ("PJRT_ROCM_SIMULATE", "gfx906,gfx942,gfx1030,gfx1151,gfx1201,gfx90a,gfx950,gfx909,gfx1153"),
    ("PJRT_ROCM_SANITIZE", "strict"),
    ("PJRT_ROCM_HIP_LIBRARY", concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/release/libpjrt_rocm_simulator.so")),
];

fn compare(actual: &[Literal], expected: &[Literal]) -> Result<()> {
    for (number, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let mut pairs = actual.numbers().zip(expected.numbers()).enumerate();
        if let Some((position, pair)) = pairs.find(|(_, (ours, theirs))| ours.as_i128() != theirs.as_i128()) {
            return Err(anyhow!("element {position} of result {number} is {:?}, not {:?}", pair.0, pair.1));
        }
    }
    ensure!(actual.iter().map(|x| &x.ty).eq(expected.iter().map(|x| &x.ty)), "the results have other types");
    Ok(())
}

/// The seed decides on the limit of memory.
fn check(module: &Module, inputs: &[Literal], device: &Device, options: &Options, seed: u64) -> Result<()> {
    let expected = ir::interpret(&module.main, inputs).context("the interpreter gave up")?;
    let program = compiler::Program::new(module.clone(), options)?;
    let simplified = ir::interpret(program.graph(), inputs).context("the interpreter gave up after the passes")?;
    compare(&simplified, &expected).context("after the passes")?;

    let target = device.target().to_string();
    let description = device.compile_target().describe().context("unknown target")?;
    let plan = program.plan(&description)?;
    let mut lowered = program.lower(&plan, &description)?;
    if let Some(limit) = memory::limit(seed, program.signature(), &lowered.schedule) {
        let program = compiler::Program::new(module.clone(), &Options { memory: Some(limit), ..options.clone() })?;
        lowered = program.lower(&plan, &description)?;
    }
    lowered.verify().with_context(|| format!("on {target}, as\n{}", lowered.kernel_text()))?;
    let compiler::Lowered { schedule, kernels, .. } = lowered;
    let steps = schedule.to_string();
    let code_object = if kernels.is_empty() { Vec::new() } else { llvm::build(&kernels, &target)? };
    let variants = vec![Variant { target: target.clone(), code_object, schedule }];
    let compiled = Executable { signature: program.signature().clone(), variants, source: None, options: Vec::new() };
    let actual = cli::execute(&RUNTIME, compiled, device, std::slice::from_ref(device), inputs)?;
    compare(&actual, &expected).with_context(|| format!("on {target}, as\n{plan}\n{steps}"))
}

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    for (name, default) in DEFAULTS {
        if std::env::var_os(name).is_none() {
            // SAFETY: every test waits for this before it does anything else.
            unsafe { std::env::set_var(name, default) };
        }
    }
    let options = runtime::Options { platform_allocator: true, host_spill: Some(1 << 30), ..Default::default() };
    Runtime::new(&options).expect("`make setup` builds the simulator")
});

fn seeds() -> Result<Range<u64>> {
    let seeds = std::env::var("RANDOM_PROGRAMS").unwrap_or(QUICK_SEEDS.into());
    let (first, end) = seeds.split_once("..").context("RANDOM_PROGRAMS has the form FIRST..END")?;
    Ok(first.parse()?..end.parse()?)
}

#[test]
fn kernels_and_passes_agree_with_the_interpreter() -> Result<()> {
    let runtime = &*RUNTIME;
    let run = || {
        let mut failed = Vec::new();
        for seed in seeds()? {
            let device = &runtime.devices()[seed as usize % runtime.devices().len()];
            let outcome = std::panic::catch_unwind(AssertUnwindSafe(|| {
                let (module, inputs) = generator::program(seed)?;
                let candidate = seed.is_multiple_of(2).then_some(seed as usize / 2);
                check(&module, &inputs, device, &Options { candidate, ..Options::default() }, seed)
            }));
            println!("seed {seed} ran on {}", device.target());
            if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("a panic"))) {
                eprintln!("seed {seed}: {error:?}");
                failed.push(seed);
            }
        }
        ensure!(failed.is_empty(), "these seeds failed: {failed:?}");
        Ok(())
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(256 << 20).spawn_scoped(scope, run)?;
        thread.join().expect("panics are caught")
    })
}
