//! What fusion needs to know of an operation that has kernels of its own.

use ir::{AttentionKind, DType, Dims, Graph, Linalg, Node, Op};

use super::device_loop::DeviceLoop;
use crate::analysis::MatrixBatch;
use crate::analysis::attention::{attention_of, varies_along};
use crate::analysis::contraction::{Contraction, GemmDim, LHS, RESULT, RHS};
use crate::context::CompileContext;
use crate::cost::attention::AttentionProblem;
use crate::cost::gemm::{GemmProblem, streamed_operand};
use crate::cost::linalg::{LinalgProblem, STRIP};
use crate::cost::{Costly, direct_convolution, top_k};

/// How a kernel gets at an operand. Unless it says otherwise, what computes the operand may be fused in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperandUse {
    Once,
    /// Each element about this many times.
    Repeatedly(u64),
    /// The same, in the pipelined loop of a GEMM.
    InMainLoop(u64),
    /// In every iteration of a loop, where each instruction is on the critical path.
    EveryIteration,
    /// It has to be in memory.
    Stored,
    /// The result with the same number starts as a copy of it, in its memory if nothing else needs it.
    Updated,
}

/// How a kernel gives a result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ResultUse {
    /// It works in the result's memory.
    InMemory,
    /// It gives each element once and reads none back, so an epilogue may take them. That may transpose the result, if
    /// one of these dimensions becomes contiguous.
    Streamed { along: Dims },
}

/// The operation that shapes a fusion's kernels.
pub struct Hero {
    pub operands: Vec<OperandUse>,
    pub results: Vec<ResultUse>,
    /// How it runs, if it is a loop.
    pub device_loop: Option<DeviceLoop>,
}

impl Hero {
    /// `None` for an operation that never has kernels of its own.
    pub fn of(graph: &Graph, node: &Node, context: CompileContext) -> Option<Hero> {
        let mut hero = Hero {
            operands: vec![OperandUse::Once; node.operands.len()],
            results: vec![ResultUse::Streamed { along: Dims::new() }; node.results.len()],
            device_loop: None,
        };
        match node.op {
            Op::Dot(_) | Op::RaggedDot { .. } | Op::Convolution(_) => hero.describe_contraction(graph, node, context),
            Op::Attention(_) => hero.describe_attention(graph, node, context),
            Op::Linalg(op) => hero.describe_linalg(graph, node, op, context),
            Op::Scatter { .. } => {
                let count = node.results.len();
                let [indices, updates] = [count, count + 1].map(|number| graph.ty(node.operands[number]).elements());
                hero.operands[..count].fill(OperandUse::Updated);
                // An update's place is found once to settle collisions, and once to apply it.
                hero.operands[count] = OperandUse::Repeatedly(2 * updates.div_ceil(indices.max(1)));
                hero.results.fill(ResultUse::InMemory);
            }
            Op::While { .. } => hero.describe_loop(DeviceLoop::find(graph, node, context)?),
            // The first is read for the totals of its chunks too, and the second by overlapping windows.
            Op::Scan { .. } | Op::SelectAndScatter { .. } => hero.operands.fill(OperandUse::Repeatedly(2)),
            Op::TopK => hero.operands.fill(OperandUse::Repeatedly(top_k::SELECTION_PASSES)),
            Op::RngBits(_) => hero.operands.fill(OperandUse::Stored),
            Op::ScaledDot => {
                hero.operands = [[OperandUse::Stored; 2], [OperandUse::EveryIteration; 2]].concat();
            }
            Op::Grid(ref grid) => {
                hero.operands.fill(OperandUse::Stored);
                hero.operands[..grid.updated].fill(OperandUse::Updated);
                hero.results.fill(ResultUse::InMemory);
            }
            Op::Concatenate { .. } => hero.results.fill(ResultUse::InMemory),
            Op::Sort { .. } | Op::Fft { .. } => {}
            _ => return None,
        }
        Some(hero)
    }

    pub fn is_streamed(&self, result: usize) -> bool {
        self.results[result] != ResultUse::InMemory
    }

    fn describe_contraction(&mut self, graph: &Graph, node: &Node, context: CompileContext) {
        let contraction = Contraction::of(graph, node);
        let sizes = contraction.sizes();
        // A convolution's matrix has each element of its image many times.
        let reads = |operand: usize, of_matrix: u64| {
            let all = [sizes.batch, sizes.free(operand), sizes.k].into_iter().fold(of_matrix, u64::saturating_mul);
            all.div_ceil(graph.ty(node.operands[operand]).elements())
        };
        if matches!(node.op, Op::Convolution(_)) && direct_convolution::suits(sizes) {
            self.operands = [LHS, RHS].map(|own| OperandUse::Repeatedly(reads(own, sizes.free(1 - own)))).into();
            return;
        }
        let config = GemmProblem::of(graph, node, [None; 3], [false; 2]).choose_once(context).config;
        self.operands.fill(OperandUse::Stored);
        for own in [LHS, RHS] {
            self.operands[own] = OperandUse::InMainLoop(reads(own, config.loads_per_element(sizes, own)));
        }
        // Nothing may hold up the loads of the large operand, whose own prologue has their time to hide in.
        if let Some(large) =
            streamed_operand(sizes, graph.dtype(node.operands[LHS])).filter(|_| matches!(node.op, Op::Dot(_)))
        {
            self.operands[large] = OperandUse::Once;
            self.operands[1 - large] = OperandUse::EveryIteration;
        }
        let dims = 0..graph.ty(node.results[0]).rank();
        let along = dims.filter(|&dim| contraction.gemm_dim_along(RESULT, dim) != Some(GemmDim::Batch)).collect();
        self.results[0] = ResultUse::Streamed { along };
    }

    fn describe_attention(&mut self, graph: &Graph, node: &Node, context: CompileContext) {
        let op = attention_of(node);
        let problem = AttentionProblem::of(graph, node);
        let config = problem.choose_once(context).config;
        let row_tiles = config.row_tiles(problem.sizes.rows);
        self.operands[..op.value_operands().end].fill(OperandUse::InMainLoop(row_tiles));
        if !matches!(op.kind, AttentionKind::Scores { .. }) {
            for product in 0..op.products {
                self.operands[op.factors(product)[0]] = OperandUse::Repeatedly(op.parts);
            }
        }
        for operand in op.extra_operands() {
            self.operands[operand] = match varies_along(graph, node, operand) {
                // So that neighbouring columns' numbers are neighbours in memory.
                [false, true] if graph.dtype(node.operands[operand]) == DType::F32 => OperandUse::Stored,
                [_, true] => OperandUse::InMainLoop(row_tiles),
                _ => OperandUse::Once,
            };
        }
        for (usage, &result) in self.results.iter_mut().zip(&node.results) {
            *usage = ResultUse::Streamed { along: (2..graph.ty(result).rank()).rev().take(1).collect() };
        }
    }

    fn describe_linalg(&mut self, graph: &Graph, node: &Node, op: Linalg, context: CompileContext) {
        let first = graph.ty(node.results[0]);
        let batch = MatrixBatch::of(first);
        match op {
            Linalg::HouseholderProduct | Linalg::Reflect { .. } | Linalg::TridiagonalEigh => {
                self.operands.fill(OperandUse::Repeatedly(first.elements().isqrt()));
            }
            Linalg::TriangularSolve { .. } => self.operands[0] = OperandUse::Repeatedly(batch.columns.div_ceil(STRIP)),
            Linalg::Condense(_) => self.operands[0] = OperandUse::Stored,
            _ => {}
        }
        if (LinalgProblem { op, batch }).is_blocked(context.target) {
            if matches!(op, Linalg::Cholesky | Linalg::UpperCholesky | Linalg::Lu | Linalg::Qr | Linalg::Reflect { .. })
            {
                self.operands[0] = OperandUse::Updated;
            }
            self.results.fill(ResultUse::InMemory);
            return;
        }
        for (usage, &result) in self.results.iter_mut().zip(&node.results) {
            *usage = ResultUse::Streamed { along: (first.rank() - 2..graph.ty(result).rank()).collect() };
        }
    }

    fn describe_loop(&mut self, device_loop: DeviceLoop) {
        self.operands[self.results.len()..].fill(OperandUse::EveryIteration);
        for carry in (0..self.results.len()).filter(|&carry| device_loop.is_in_memory(carry)) {
            self.operands[carry] = OperandUse::Updated;
            self.results[carry] = ResultUse::InMemory;
        }
        self.device_loop = Some(device_loop);
    }
}
