//! Describes a node to the cost model, and hands the best configuration to its kernel.

use ir::{FactorPrecision, Graph, Node, Op, Value, Values};
use tile::{Axis, Contiguity};

use super::attention::{self, KEYS, QUERIES, VALUES};
use super::{direct_convolution, gemm, recognize, rewrite};
use crate::contraction::{GemmDim, Geometry, LHS, RESULT, RHS};
use crate::cost::attention::{AttentionConfig, AttentionProblem};
use crate::cost::direct_convolution::DirectConvolutionProblem;
use crate::cost::gemm::GemmProblem;
use crate::emit::{Emitter, Job, Reading};
use crate::expand::Expansion;
use crate::{Error, Setting, cost};

/// `contiguous_dims` are those of the two operands and of the result.
pub fn gemm_problem(graph: &Graph, node: &Node, contiguous_dims: [Option<usize>; 3]) -> GemmProblem {
    let geometry = Geometry::of(graph, node).with_innermost(contiguous_dims);
    let along_result = contiguous_dims[RESULT].and_then(|dim| geometry.gemm_dim_along(RESULT, dim));
    GemmProblem {
        sizes: geometry.sizes(),
        operands: graph.dtype(node.operands[LHS]),
        result: graph.dtype(node.results[0]),
        precision: match &node.op {
            Op::Dot(dims) => dims.precision,
            _ => FactorPrecision::Full,
        },
        is_convolution: matches!(node.op, Op::Convolution(_)),
        contiguous_dims,
        contiguity: [LHS, RHS].map(|operand| geometry.contiguity(operand, contiguous_dims[operand])),
        is_result_transposed: along_result == Some(GemmDim::M),
    }
}

pub fn direct_convolution_problem(graph: &Graph, node: &Node) -> DirectConvolutionProblem {
    let result = graph.ty(node.results[0]);
    DirectConvolutionProblem {
        k_loops: Geometry::of(graph, node).extents_of(GemmDim::K),
        results: result.elements(),
        row: result.shape.iter().copied().rfind(|&extent| extent > 1).unwrap_or(1),
        operands: graph.dtype(node.operands[LHS]),
        result: result.dtype,
    }
}

/// `contiguous_dims` are those of the queries, the keys and the values.
pub fn attention_problem(graph: &Graph, node: &Node, contiguous_dims: [Option<usize>; 3]) -> AttentionProblem {
    let Op::Attention { precision, .. } = node.op else { unreachable!("{:?} is no attention", node.op) };
    let contiguity = |operand: usize, [rows, columns]: [usize; 2]| {
        let shape = graph.shape(node.operands[operand]);
        match contiguous_dims[operand] == Some(rows) {
            true => Contiguity::along(Axis::Row, shape[rows]),
            false => Contiguity::along(Axis::Column, shape[columns]),
        }
    };
    AttentionProblem {
        sizes: attention::sizes(graph, node),
        operands: graph.dtype(node.operands[QUERIES]),
        result: graph.dtype(node.results[0]),
        precision,
        contiguity: [contiguity(QUERIES, [1, 2]), contiguity(KEYS, [1, 2]), contiguity(VALUES, [2, 1])],
    }
}

pub struct Contraction;

impl Emitter for Contraction {
    fn expand(&self, x: &mut Expansion, node: &Node, operands: &[Value]) -> Result<Option<Values>, Error> {
        let result = x.old.ty(node.results[0]);
        let operands = [operands[LHS], operands[RHS]];
        let rewritten = recognize::attention(x, node).or_else(|| rewrite::rewrite(x, &node.op, operands, result));
        Ok(rewritten.map(|value| Values::from_elem(value, 1)))
    }

    fn reading(&self, graph: &Graph, node: &Node, operand: usize, setting: Setting) -> Reading {
        let sizes = Geometry::of(graph, node).sizes();
        let uses = if cost::direct_convolution::suits(sizes) {
            sizes.free(1 - operand)
        } else {
            let config = cost::gemm::best(setting.target, &gemm_problem(graph, node, [None; 3]));
            // With so few waves to hide it, arithmetic on an operand costs more than elsewhere even if it is done once.
            config.loads_per_element(sizes, operand).max(2)
        };
        let reads = [sizes.batch, sizes.free(operand), sizes.k].into_iter().fold(uses, u64::saturating_mul);
        Reading::Fused(reads.div_ceil(graph.ty(node.operands[operand]).elements()))
    }

    fn has_epilogue(&self, _: &Graph, _: &Node, _: Setting) -> bool {
        true
    }

    fn can_write_along(&self, graph: &Graph, node: &Node, dim: usize) -> bool {
        let geometry = Geometry::of(graph, node);
        !cost::direct_convolution::suits(geometry.sizes())
            && geometry.gemm_dim_along(RESULT, dim) != Some(GemmDim::Batch)
    }

    fn emit(&self, job: &Job, node: &Node) -> Result<(), Error> {
        if cost::direct_convolution::suits(Geometry::of(job.graph, node).sizes()) {
            let problem = direct_convolution_problem(job.graph, node);
            direct_convolution::emit(job, node, &cost::direct_convolution::best(job.target, &problem));
        } else {
            let contiguous_dims = [job.contiguous_dim(LHS), job.contiguous_dim(RHS), job.result_contiguous_dim()];
            gemm::emit(job, node, &cost::gemm::best(job.target, &gemm_problem(job.graph, node, contiguous_dims)));
        }
        Ok(())
    }
}

pub struct Attention;

fn best_attention(setting: Setting, problem: &AttentionProblem) -> AttentionConfig {
    cost::attention::best(setting.target, problem).expect("only what has a kernel is recognised")
}

impl Emitter for Attention {
    fn reading(&self, graph: &Graph, node: &Node, operand: usize, setting: Setting) -> Reading {
        if !matches!(operand, KEYS | VALUES) {
            return Reading::Fused(1);
        }
        let problem = attention_problem(graph, node, [None; 3]);
        Reading::Fused(best_attention(setting, &problem).query_tiles(problem.sizes))
    }

    fn has_epilogue(&self, _: &Graph, _: &Node, _: Setting) -> bool {
        true
    }

    fn can_write_along(&self, _: &Graph, _: &Node, dim: usize) -> bool {
        dim == 2
    }

    fn emit(&self, job: &Job, node: &Node) -> Result<(), Error> {
        let contiguous_dims = [QUERIES, KEYS, VALUES].map(|operand| job.contiguous_dim(operand));
        attention::emit(
            job,
            node,
            &best_attention(job.setting(), &attention_problem(job.graph, node, contiguous_dims)),
        );
        Ok(())
    }
}
