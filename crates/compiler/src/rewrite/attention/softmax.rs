//! Recognises a softmax that the kernel computes with the same NaNs and infinities.

use ir::{BinaryOp, DType, Graph, Op, UnaryOp};

use super::view::{AxisView, splat};

/// The input of the softmax along `key` that gives `weights`.
pub fn softmax_input(graph: &Graph, weights: &AxisView, key: usize) -> Option<AxisView> {
    let [powers, total] = weights.of(graph, Op::Binary(BinaryOp::Divide))?;
    let [shifted] = powers.of(graph, Op::Unary(UnaryOp::Exp))?;
    let [scores, shift] = shifted.of(graph, Op::Binary(BinaryOp::Subtract))?;
    let (terms, initial) = total.origin(graph).reduced(graph, BinaryOp::Add, key)?;
    let is_normalised = initial == 0.0 && terms.origin(graph) == powers.origin(graph);
    (is_normalised && is_row_maximum(graph, &shift, &scores, key)).then_some(scores)
}

/// Whether `shift` is the greatest of the `scores` along `key`, wherever that is finite.
///
/// The kernel subtracts that maximum. Any other shift cancels only while it is finite and near the scores: otherwise
/// the program's exponentials overflow or all vanish, and its NaN would be lost.
fn is_row_maximum(graph: &Graph, shift: &AxisView, scores: &AxisView, key: usize) -> bool {
    let shift = shift.exact_origin(graph);
    let node = graph.def(shift.value);
    let operand = |number| shift.operand(graph, number);
    let least_finite = match graph.dtype(shift.value) {
        DType::F16 => -65504.0,
        DType::BF16 => f32::from_bits(f32::MIN.to_bits() & 0xffff_0000),
        _ => f32::MIN,
    };
    let is_least = |bound: f64| bound <= least_finite.into();
    match node.op {
        Op::Binary(BinaryOp::Max) => {
            splat(graph, node.operands[1]).is_some_and(is_least) && is_row_maximum(graph, &operand(0), scores, key)
        }
        // A row whose maximum is not finite gives NaN, whatever is subtracted from it.
        Op::Select => {
            let test = operand(0).of(graph, Op::Unary(UnaryOp::IsFinite));
            test.is_some_and(|[tested]| tested.exact_origin(graph) == operand(1).exact_origin(graph))
                && is_row_maximum(graph, &operand(1), scores, key)
        }
        _ => shift.reduced(graph, BinaryOp::Max, key).is_some_and(|(input, initial)| {
            is_least(initial) && input.exact_origin(graph) == scores.exact_origin(graph)
        }),
    }
}
