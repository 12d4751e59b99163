//! The problems of products, convolutions and attention.

use ir::{Op, Value};
use tile::{Axis, Contiguity};

use super::Described;
use crate::analysis::contraction::{Contraction, GemmDim, GemmSizes, LHS, RHS};
use crate::analysis::unshaped;
use crate::cost::attention::AttentionProblem;
use crate::cost::direct_convolution::{self, DirectConvolutionProblem};
use crate::cost::gemm::{GemmProblem, PIECE_UNIT};
use crate::cost::scaled_gemm::ScaledGemmProblem;
use crate::cost::{Choice, Costly, Problem, instructions};
use crate::fuse::{Epilogue, Read, Symbol};
use crate::plan::Config;

impl Described<'_> {
    pub(super) fn contraction(&self, epilogue: &Epilogue) -> Choice<Config> {
        let Self { graph, node, context, .. } = *self;
        if matches!(node.op, Op::Convolution(_)) && direct_convolution::suits(Contraction::of(graph, node).sizes()) {
            return DirectConvolutionProblem::of(graph, node).choose(context).map(Config::DirectConvolution);
        }
        let shape = &self.result(0).shape;
        let written_along = match &epilogue.permutation {
            Some(permutation) => permutation.contiguous_dim(shape),
            None => shape.iter().rposition(|&extent| extent > 1),
        };
        let contiguous_dims = [self.contiguous_dim(LHS), self.contiguous_dim(RHS), written_along];
        let pieces = self.pieces();
        let is_rhs_plain = match &pieces[..] {
            [] => self.is_plain(RHS),
            pieces => pieces.iter().all(|&(piece, _)| self.is_plain_array(RHS, piece)),
        };
        let mut problem = GemmProblem::of(graph, node, contiguous_dims, [self.is_plain(LHS), is_rhs_plain]);
        problem.piece_ends = pieces.into_iter().map(|(_, end)| end).collect();
        let results = self.result(0).elements();
        let is_of_epilogue = |read: &&Read| read.contiguous_digit(Symbol::Position).is_some();
        let read = self.fusion.reads.iter().filter(is_of_epilogue).map(|read| graph.ty(read.value));
        let bytes: u64 =
            read.chain(self.outputs.iter().copied()).map(|ty| ty.elements().min(results) * ty.dtype.bytes()).sum();
        let later = self.fusion.nodes.iter().filter(|(id, _)| *id > self.fusion.node);
        let instructions: u64 = later.map(|&(id, _)| instructions::of_node(graph, graph.node(id))).sum();
        problem.prologues = [LHS, RHS].map(|operand| self.prologue_instructions(operand));
        problem.epilogue = (instructions as f64, bytes as f64 / results as f64);
        problem.choose_once(context).map(Config::Gemm)
    }

    /// The arrays that a `Dot`'s right operand has side by side, each with the N at which it ends.
    fn pieces(&self) -> Vec<(Value, u64)> {
        let graph = self.graph;
        let whole = unshaped(graph, self.node.operands[RHS]);
        let (Op::Dot(_), &Op::Concatenate { dim }, false) =
            (&self.node.op, &graph.def(whole).op, self.stored.contains(whole))
        else {
            return Vec::new();
        };
        let contraction = Contraction::of(graph, self.node);
        let shape = &self.operand(RHS).shape;
        let run = (graph.shape(whole)[dim], ir::strides(graph.shape(whole))[dim]);
        let along = shape.iter().copied().zip(ir::strides(shape)).position(|own| own == run);
        let is_all_of_n = along.and_then(|dim| contraction.gemm_dim_along(RHS, dim)) == Some(GemmDim::N)
            && contraction.sizes().n == run.0;
        let mut end = 0;
        let with_end = |&piece: &Value| {
            end += graph.shape(piece)[dim];
            (piece, end)
        };
        let pieces: Vec<(Value, u64)> = graph.def(whole).operands.iter().map(with_end).collect();
        if is_all_of_n && pieces.iter().all(|(_, end)| end.is_multiple_of(PIECE_UNIT)) { pieces } else { Vec::new() }
    }

    pub(super) fn scaled_gemm(&self) -> ScaledGemmProblem {
        ScaledGemmProblem {
            sizes: GemmSizes::of_scaled_dot(self.graph, self.node),
            operands: [LHS, RHS].map(|operand| self.operand(operand).dtype),
            result: self.result(0).dtype,
        }
    }

    pub(super) fn attention(&self) -> AttentionProblem {
        let mut problem = AttentionProblem::of(self.graph, self.node);
        for (operand, source) in problem.sources.iter_mut().enumerate() {
            if self.contiguous_dim(operand) == Some(1) {
                source.contiguity = Contiguity::along(Axis::Row, self.operand(operand).shape[1]);
            }
            source.is_plain = self.is_plain(operand);
        }
        problem
    }
}
