//! An estimate of a program's work, counted as XLA counts it: a loop's body once, and a multiply-add as two.

use std::collections::HashSet;

use executable::Step;
use ir::{BinaryOp, Graph, Node, Op, UnaryOp};

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub flops: f64,
    pub transcendentals: f64,
    /// The sizes of the arrays that each kernel and copy is given.
    pub bytes: f64,
}

impl Cost {
    pub(crate) fn of(graph: &Graph, steps: &[Step]) -> Self {
        let mut cost = Self { bytes: bytes(steps), ..Self::default() };
        cost.add_graph(graph, 1.0);
        cost
    }

    fn add_graph(&mut self, graph: &Graph, times: f64) {
        for (_, node) in graph.nodes() {
            let count = times * repeats(graph, node);
            match &node.op {
                op if is_transcendental(op) => self.transcendentals += count,
                Op::Dot(_) | Op::Convolution(_) | Op::Fma => self.flops += 2.0 * count,
                Op::Fft { .. } | Op::Linalg(_) => self.flops += count,
                op if op.is_elementwise() => self.flops += count,
                op => {
                    for region in op.regions() {
                        self.add_graph(region, count);
                    }
                }
            }
        }
    }
}

/// How often a node's innermost step runs.
fn repeats(graph: &Graph, node: &Node) -> f64 {
    let size =
        |values: &[ir::Value], index: usize| values.get(index).map_or(0.0, |&value| graph.ty(value).elements() as f64);
    let extent = |operand: usize, dim: usize| graph.shape(node.operands[operand])[dim] as f64;
    let input = size(&node.operands, 0);
    let output = size(&node.results, 0);
    match &node.op {
        Op::While { .. } | Op::Case { .. } => 1.0,
        Op::Reduce { .. } => (input - output).max(0.0),
        Op::ReduceWindow { window, .. } => output * window.iter().map(|dim| dim.size as f64).product::<f64>(),
        Op::Scatter { .. } => size(&node.operands, node.operands.len() - 1),
        Op::Sort { dim, .. } => input * extent(0, *dim).max(1.0).log2().ceil(),
        Op::Dot(dims) => output * dims.lhs_contracting.iter().map(|&dim| extent(0, dim)).product::<f64>(),
        Op::Convolution(dims) => output * size(&node.operands, 1) / extent(1, dims.kernel.outer).max(1.0),
        Op::Fft { lengths, .. } => {
            5.0 * input * lengths.iter().map(|&length| (length.max(1) as f64).log2()).sum::<f64>()
        }
        Op::Linalg(_) => output * extent(0, graph.ty(node.operands[0]).rank() - 1),
        _ => output,
    }
}

fn is_transcendental(op: &Op) -> bool {
    use UnaryOp::*;
    match op {
        Op::Unary(Abs | Ceil | CountLeadingZeros | Floor | Imag | IsFinite | Negate | Not | PopulationCount) => false,
        Op::Unary(Real | RoundAwayFromZero | RoundToEven | Sign) => false,
        other => matches!(other, Op::Unary(_) | Op::Binary(BinaryOp::Atan2 | BinaryOp::Power)),
    }
}

fn bytes(steps: &[Step]) -> f64 {
    let of_step = |step: &Step| match step {
        Step::Launch { arguments, .. } | Step::Call { arguments, .. } => {
            HashSet::<_>::from_iter(arguments).iter().map(|slice| slice.size).sum::<u64>() as f64
        }
        Step::Copy { from, to } | Step::Transfer { from, to, .. } | Step::Exchange { from, to, .. } => {
            (from.size + to.size) as f64
        }
        Step::Send { from: slice, .. } | Step::Receive { to: slice, .. } => slice.size as f64,
        Step::Done { .. } => 0.0,
        Step::Repeat { body, .. } => bytes(body),
        Step::While { condition, body, .. } => bytes(condition) + bytes(body),
        Step::Case { branches, .. } => branches.iter().map(|branch| bytes(branch)).fold(0.0, f64::max),
    };
    steps.iter().map(of_step).sum()
}
