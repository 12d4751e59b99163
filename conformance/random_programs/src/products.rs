//! Products that are large enough to have every kind of tile, each with one of its many candidates.

use anyhow::{Context, Result};
use compiler::Options;
use ir::Literal;

use crate::{RUNTIME, check, seeds};

/// The types of the factors and of the result.
const TYPES: [[&str; 2]; 7] = [
    ["bf16", "f32"],
    ["bf16", "f32"],
    ["bf16", "f32"],
    ["f16", "f32"],
    ["f32", "f32"],
    ["i8", "i32"],
    ["f8E4M3FN", "f32"],
];
/// One seed in this many has a product.
const SPARSITY: usize = 5;

fn product(rng: &mut fastrand::Rng) -> String {
    let [element, sum] = TYPES[rng.usize(..TYPES.len())];
    let [m, n, k] = [200, 200, 300].map(|most| match rng.u8(..4) {
        0 => rng.u64(1..most),
        _ => 16 * rng.u64(1..=most / 16),
    });
    let [left, right] = [(); 2].map(|()| rng.usize(..2));
    let factor = |free: u64, contracted: usize| match contracted {
        0 => format!("tensor<{k}x{free}x{element}>"),
        _ => format!("tensor<{free}x{k}x{element}>"),
    };
    let a = factor(m, left);
    let b = factor(n, right);
    let c = format!("tensor<{m}x{n}x{sum}>");
    format!(
        "func.func @main(%a: {a}, %b: {b}) -> {c} {{
           %c = stablehlo.dot_general %a, %b, contracting_dims = [{left}] x [{right}] : ({a}, {b}) -> {c}
           return %c : {c}
         }}"
    )
}

#[test]
fn every_candidate_of_a_product_is_exact() -> Result<()> {
    // Those that copy straight to LDS have the most kinds of candidate.
    let copying = RUNTIME.devices().iter().filter(|device| device.target().target().is_some_and(|it| it.copies_to_lds));
    let devices = Vec::from_iter(RUNTIME.devices().iter().chain(copying.cycle().take(4)));
    for seed in seeds()?.step_by(SPARSITY) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let text = product(&mut rng);
        let module = import::import("mlir", text.as_bytes())?;
        let mut random = |&parameter: &ir::Value| {
            let ty = module.main.ty(parameter).clone();
            let numbers = Vec::from_iter((0..ty.elements()).map(|_| f64::from(rng.i8(-4..5))));
            Literal::from_numbers(ty, numbers)
        };
        let inputs = Vec::from_iter(module.main.parameters().iter().map(&mut random));
        let options = Options { candidate: Some(rng.usize(..)), ..Options::default() };
        let device = devices[rng.usize(..devices.len())];
        check(&module, &inputs, device, &options, seed).with_context(|| format!("seed {seed}:\n{text}"))?;
    }
    Ok(())
}
