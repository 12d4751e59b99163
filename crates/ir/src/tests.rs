//! The builder, the rules, the printer and the interpreter, together.

use crate::*;

fn numbers(b: &mut Builder, dtype: DType, shape: &[u64], elements: &[i32]) -> Value {
    b.constant(Literal::from_numbers(TensorType::new(dtype, shape), elements.iter().copied()))
}

#[track_caller]
fn check(build: impl FnOnce(&mut Builder) -> Value, expected: &str) {
    let mut b = Builder::new();
    let result = build(&mut b);
    let outcome = match b.finish(&[result]) {
        Ok(graph) => interpret(&graph, &[]).map_or("not interpreted".into(), |results| results[0].to_string()),
        Err(error) => error.reason,
    };
    assert_eq!(outcome, expected);
}

#[test]
fn twins_merge_and_graphs_print() {
    let mut b = Builder::new();
    let x = b.parameter(TensorType::new(DType::F32, &[2, 3]));
    let (square, again) = (b.mul(x, x), b.mul(x, x));
    assert_eq!(square, again);
    let sum = b.reduce(BinaryOp::Add, square, &[1]);
    let graph = b.finish(&[sum]).unwrap();
    assert_eq!(verify(&graph), Ok(()));
    let text = "(%0: f32[2,3]) {
  %1: f32[2,3] = multiply(%0, %0)
  %2: f32[] = constant() 0.0
  %3: f32[2] = reduce(%1, %2) dims=[1] { add }
  return %3
}";
    assert_eq!(graph.to_string(), text);
}

#[test]
fn integer_edge_cases_are_xlas() {
    let binary = |op, dtype, a: &'static [i32], b: &'static [i32]| {
        move |builder: &mut Builder| {
            let [a, b] = [a, b].map(|elements| numbers(builder, dtype, &[3], elements));
            builder.binary(op, a, b)
        }
    };
    check(binary(BinaryOp::Divide, DType::I8, &[7, -128, -7], &[0, -1, 2]), "[-1, -128, -3]");
    check(binary(BinaryOp::Remainder, DType::I8, &[7, -128, -7], &[0, -1, 2]), "[7, 0, -1]");
    check(binary(BinaryOp::ShiftRightArithmetic, DType::U4, &[8, 8, 7], &[1, 9, 9]), "[12, 15, 0]");
    check(binary(BinaryOp::Power, DType::I32, &[3, -1, 2], &[4, -3, -1]), "[81, -1, 0]");
}

#[test]
fn movement_and_products() {
    check(
        |b| {
            let x = numbers(b, DType::I32, &[3], &[1, 2, 3]);
            let nine = b.scalar(DType::I32, 9);
            b.emit(Op::Pad { low: vec![-1], interior: vec![1] }, &[x, nine], TensorType::new(DType::I32, &[5]))
        },
        "[9, 2, 9, 3, 9]",
    );
    check(
        |b| {
            let x = numbers(b, DType::F16, &[2, 3], &[1, 2, 3, 4, 5, 6]);
            let transposed = b.transpose(x, &[1, 0]);
            b.matmul(x, transposed)
        },
        "[14.0, 32.0, 32.0, 77.0]",
    );
}

#[test]
fn a_scatter_drops_whole_windows() {
    check(
        |b| {
            let zeros = b.splat(DType::I32, &[4], 0);
            let indices = numbers(b, DType::I32, &[4, 1], &[1, 3, 2, -1]);
            let updates = numbers(b, DType::I32, &[4, 2], &[1, 2, 3, 4, 5, 6, 7, 8]);
            let dims = IndexedDims { window: [1][..].into(), index_map: [0][..].into(), ..Default::default() };
            let combine = b.combiner(BinaryOp::Add, DType::I32);
            b.infer(Op::Scatter { dims: dims.into(), unique_indices: false, combine }, &[zeros, indices, updates])
        },
        "[0, 1, 7, 6]",
    );
}

#[test]
fn hostile_attributes_are_refused() {
    let on_vector = |op: Op, shape: &'static [u64]| {
        move |b: &mut Builder| {
            let x = b.splat(DType::F32, &[4], 1);
            b.emit(op, &[x], TensorType::new(DType::F32, shape))
        }
    };
    check(on_vector(Op::Slice { starts: vec![u64::MAX], strides: vec![1] }, &[2]), "dimension 0 is overrun");
    check(on_vector(Op::Slice { starts: vec![0], strides: vec![0] }, &[2]), "a stride is 0");
    check(on_vector(Op::Reverse { dims: [7][..].into() }, &[4]), "[7] are not distinct dimensions below 1");
    check(on_vector(Op::Reshape, &[1 << 40, 1 << 40]), "f32[1099511627776,1099511627776] is too large");
    check(on_vector(Op::Unary(UnaryOp::Not), &[4]), "it is not defined on f32");
    check(on_vector(Op::Unary(UnaryOp::Exp), &[5]), "it gives (f32[4]), not (f32[5])");
}
