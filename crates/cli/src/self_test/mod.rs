//! A small program for each kind of kernel, to be run on a device and compared with the interpreter.
//!
//! For what the interpreter leaves out, a file has a second program after `// -----`, which gives the same results.

use anyhow::{Context, Result, bail};
use executable::Source;
use ir::{DType, Literal, Number, TensorType};
use runtime::{Device, Runtime};

pub struct Test {
    pub name: &'static str,
    text: &'static str,
    /// What stands for `ELEMENT` and `SUM` in the text.
    types: [&'static str; 2],
}

macro_rules! test {
    ($name:literal, $file:literal) => {
        test!($name, $file, "f32", "f32")
    };
    ($name:literal, $file:literal, $element:literal, $sum:literal) => {
        Test { name: $name, text: include_str!(concat!($file, ".mlir")), types: [$element, $sum] }
    };
}

pub const TESTS: &[Test] = &[
    test!("elementwise", "elementwise"),
    test!("row reduction", "softmax"),
    test!("column reduction", "column_sum"),
    test!("transpose", "transpose"),
    test!("matmul f32", "matmul"),
    test!("matmul f16", "matmul", "f16", "f32"),
    test!("matmul bf16", "matmul", "bf16", "f32"),
    test!("matmul i8", "matmul", "i8", "i32"),
    test!("matmul f64", "matmul", "f64", "f64"),
    test!("convolution", "convolution"),
    test!("attention", "attention"),
    test!("gather and scatter", "scatter"),
    test!("sort", "sort"),
    test!("scan", "scan"),
    test!("fft", "fft"),
    test!("factorisation", "cholesky"),
    test!("device loop", "loop"),
];

impl Test {
    pub fn run(&self, runtime: &Runtime, device: &Device) -> Result<()> {
        let text = self.text.replace("ELEMENT", self.types[0]).replace("SUM", self.types[1]);
        let (program, reference) = text.split_once("// -----").unwrap_or((&text, &text));
        let source = Source { format: "mlir".into(), code: program.into() };
        let compiled = pipeline::compile(source, &[device.compile_target()], &[])?;
        let parameters = (1..).zip(&compiled.signature.parameters);
        let inputs = Vec::from_iter(parameters.map(|(seed, parameter)| input(&parameter.array.ty, seed)));

        let reference = import::import("mlir", reference.as_bytes())?;
        let expected = ir::interpret(&reference.main, &inputs).context("the interpreter cannot run the program")?;
        let actual = crate::run::execute(runtime, compiled, device, std::slice::from_ref(device), &inputs)?;
        actual.iter().zip(&expected).try_for_each(|(actual, expected)| compare(actual, expected))
    }
}

/// Integers from -16 to 15, or sixteenths of those, which every type holds exactly.
fn input(ty: &TensorType, seed: u64) -> Literal {
    let scale = if ty.dtype.is_float() { 16.0 } else { 1.0 };
    let hash = |position: u64| (position + seed * 1000).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 59;
    Literal::from_numbers(ty.clone(), (0..ty.elements()).map(|position| (hash(position) as f64 - 16.0) / scale))
}

fn compare(actual: &Literal, expected: &Literal) -> Result<()> {
    let tolerance = match actual.ty.dtype {
        DType::F64 => 1e-12,
        DType::F32 => 1e-4,
        _ => 0.0,
    };
    let pairs = actual.numbers().map(Number::as_f64).zip(expected.numbers().map(Number::as_f64));
    let is_close = |ours: f64, theirs: f64| (ours - theirs).abs() <= tolerance * (1.0 + theirs.abs());
    let wrong = Vec::from_iter(pairs.enumerate().filter(|&(_, (ours, theirs))| !is_close(ours, theirs)));
    let Some((position, (ours, theirs))) = wrong.first() else { return Ok(()) };
    bail!("{} elements of {} are wrong; element {position} is {ours}, and should be {theirs}", wrong.len(), actual.ty)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_element_or_a_nan_fails_the_comparison() {
        let array = |last: f64| Literal::from_numbers(TensorType::new(DType::F32, &[2]), [1.0, last]);
        assert!(compare(&array(2.000001), &array(2.0)).is_ok());
        assert!(compare(&array(f64::NAN), &array(2.0)).is_err());
        assert!(compare(&array(2.5), &array(2.0)).unwrap_err().to_string().contains("element 1 is 2.5"));
    }
}
