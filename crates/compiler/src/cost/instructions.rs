//! Roughly how many instructions an element takes.

use ir::{BinaryOp, DType, Graph, Node, Op, UnaryOp};

use crate::analysis::is_movement;

/// For one element of a node, or for one step of its loop, its operands aside.
pub fn of_node(graph: &Graph, node: &Node) -> u64 {
    match &node.op {
        Op::Pad { .. } | Op::Concatenate { .. } | Op::DynamicUpdateSlice => 2 * node.operands.len() as u64,
        Op::Gather { .. } => 4,
        Op::Dot(_) => 2,
        op if is_movement(op) || node.operands.is_empty() => 0,
        op if op.is_elementwise() => of_elementwise(op, graph.dtype(node.operands[0])),
        op => 1 + op.regions().into_iter().map(|region| of_region(region)).sum::<u64>(),
    }
}

/// For one application of a combiner or a comparator.
pub fn of_region(region: &Graph) -> u64 {
    region.nodes().map(|(_, node)| of_node(region, node)).sum()
}

/// For an elementwise operation on operands of this type.
fn of_elementwise(op: &Op, dtype: DType) -> u64 {
    use {BinaryOp::*, UnaryOp::*};
    let real = match op {
        Op::Bitcast | Op::Binary(Complex) | Op::Unary(Real | Imag) => return 0,
        Op::Unary(Exp | Exp2 | Log | Log2 | Rsqrt | Sqrt) | Op::ReducePrecision { .. } => 10,
        Op::Unary(Log1p | Logistic | Tanh) => 16,
        Op::Unary(Acos | Asin | Cbrt | Cos | Erf | Expm1 | Sin | Tan) | Op::Binary(Atan2 | Remainder) => 40,
        Op::Unary(Acosh | Asinh | Atanh | Cosh | Sinh) | Op::Binary(Power) => 100,
        Op::Unary(Abs | Sign) if dtype.is_complex() => 10,
        Op::Binary(Divide) if dtype.is_integer() => 25,
        Op::Binary(Divide) => 10,
        _ => 1,
    };
    let width = if dtype.real().bits() == 64 { 2 } else { 1 };
    let parts = if dtype.is_complex() { 4 } else { 1 };
    let rounding = if dtype.is_float() && dtype.bits() < 16 { 20 } else { 0 };
    real * width * parts + rounding
}
