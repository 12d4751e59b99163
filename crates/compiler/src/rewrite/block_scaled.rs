//! Finds products of block-scaled operands, which JAX writes as products of the operands times their repeated scales.

use ir::{BinaryOp, Builder, DType, DotDims, Graph, Node, Op, TensorType, Value, other_dims, strides};
use tile::SCALE_BLOCK;

use super::Rewriter;
use super::packing::as_bytes;
use crate::analysis::contraction::Contraction;
use crate::analysis::dim_with_stride;
use crate::cost::gemm::streamed_operand;
use crate::cost::scaled_gemm;

const BLOCK: u64 = SCALE_BLOCK as u64;

/// An array as it is before some movement, which is listed from the last step to the first.
#[derive(Clone)]
struct Moved<'a> {
    source: Value,
    moves: Vec<&'a Node>,
}

/// An operand as `elements * scales`.
struct Scaled<'a> {
    elements: Moved<'a>,
    scales: Option<Moved<'a>>,
}

/// What stands for a `Dot`, if it is such a product and the target has an instruction for it.
pub fn recognize(x: &mut Rewriter, node: &Node, dims: &DotDims) -> Option<Value> {
    let graph = x.old;
    scaled_gemm::instruction(x.context.target, [DType::F4E2M1FN; 2])?;
    let result = graph.ty(node.results[0]);
    let (&[lhs_dim], &[rhs_dim]) = (&dims.lhs_contracting[..], &dims.rhs_contracting[..]) else { return None };
    let sizes = Contraction::of(graph, node).sizes();
    let sides = [(node.operands[0], lhs_dim, &dims.lhs_batch), (node.operands[1], rhs_dim, &dims.rhs_batch)];
    let [lhs, rhs] = sides.map(|(operand, dim, _)| {
        scaled(graph, Moved { source: operand, moves: Vec::new() }, strides(graph.shape(operand))[dim])
    });
    let found = [lhs?, rhs?];
    scaled_gemm::instruction(x.context.target, found.each_ref().map(|side| graph.dtype(side.elements.source)))?;
    // A few rows leave the matrix unit idle anyway, and have a kernel that cuts K.
    if found.iter().all(|side| side.scales.is_none())
        || !sizes.k.is_multiple_of(BLOCK)
        || !is_wide(result.dtype)
        || streamed_operand(sizes, DType::I8).is_some()
    {
        return None;
    }

    let mut operands = [Vec::new(), Vec::new()];
    for (number, (side, (operand, dim, batch))) in found.iter().zip(sides).enumerate() {
        let free = other_dims(graph.ty(operand).rank(), &[&batch[..], &[dim]].concat());
        let shape = [sizes.batch, sizes.free(number), sizes.k];
        let mut arranged = |moved: &Moved| {
            let mut array = x.copy_of(moved.source);
            for step in moved.moves.iter().rev() {
                let ty = graph.ty(step.results[0]).with_dtype(x.dtype(array));
                array = x.emit(step.op.clone(), &[array], ty);
            }
            let ordered = x.transpose(array, &[&batch[..], &free, &[dim]].concat());
            x.reshape(ordered, &shape)
        };
        let elements = arranged(&side.elements);
        let scales = side.scales.as_ref().map(arranged);
        operands[0].push(if x.dtype(elements).bits() == 4 { as_bytes(x, elements) } else { elements });
        operands[1].push(one_for_each_block(x, scales, shape));
    }
    let ty = result.with_shape(&[sizes.batch, sizes.m, sizes.n]);
    let product = x.emit(Op::ScaledDot, &operands.concat(), ty);
    Some(x.reshape(product, &result.shape))
}

fn one_for_each_block(b: &mut Builder, scales: Option<Value>, [batch, rows, k]: [u64; 3]) -> Value {
    let ty = TensorType::new(DType::F8E8M0FNU, &[batch, rows, k / BLOCK]);
    let Some(scales) = scales else { return b.splat(ty.dtype, &ty.shape, 1) };
    b.emit(Op::Slice { starts: vec![0; 3], strides: vec![1, 1, BLOCK] }, &[scales], ty)
}

/// Whether the type holds every such element times its scale.
fn is_wide(dtype: DType) -> bool {
    matches!(dtype, DType::BF16 | DType::F32)
}

/// For a move that keeps blocks along a stride whole, the stride that they have in its operand.
fn stride_before(graph: &Graph, node: &Node, stride: u64) -> Option<u64> {
    let shape = graph.shape(node.results[0]);
    match &node.op {
        Op::Reshape => Some(stride),
        Op::Transpose { permutation } => {
            let dim = dim_with_stride(shape, stride).filter(|&dim| shape[dim].is_multiple_of(BLOCK))?;
            Some(strides(graph.shape(node.operands[0]))[permutation[dim]])
        }
        _ => None,
    }
}

/// Looks through conversions and movement, for the elements or their product with scales. `stride` is that of K.
fn scaled<'a>(graph: &'a Graph, at: Moved<'a>, stride: u64) -> Option<Scaled<'a>> {
    let node = graph.def(at.source);
    match node.op {
        _ if graph.dtype(at.source).bits() <= 8 => Some(Scaled { elements: at, scales: None }),
        _ if !is_wide(graph.dtype(at.source)) => None,
        Op::Binary(BinaryOp::Multiply) => (0..2).find_map(|side| {
            let [elements, scales] = [side, 1 - side].map(|own| Moved { source: node.operands[own], ..at.clone() });
            let elements = scaled(graph, elements, stride).filter(|inner| inner.scales.is_none())?.elements;
            Some(Scaled { elements, scales: Some(block_scales(graph, scales, Some(stride))?) })
        }),
        Op::Convert => scaled(graph, at.before(node), stride),
        _ => scaled(graph, at.before(node), stride_before(graph, node, stride)?),
    }
}

/// The `F8E8M0FNU`s that an array comes from, if it is the same in each block along `stride`. That is `None` once known.
fn block_scales<'a>(graph: &'a Graph, at: Moved<'a>, stride: Option<u64>) -> Option<Moved<'a>> {
    let node = graph.def(at.source);
    let TensorType { dtype, shape } = graph.ty(at.source);
    let stride = match (&node.op, stride) {
        (_, None) if *dtype == DType::F8E8M0FNU => return Some(at),
        _ if !is_wide(*dtype) && *dtype != DType::F8E8M0FNU => return None,
        (Op::Convert, _) | (Op::Reshape | Op::Transpose { .. } | Op::Broadcast { .. }, None) => stride,
        (Op::Broadcast { dims }, Some(stride)) => {
            let dim = dim_with_stride(shape, stride).filter(|&dim| shape[dim].is_multiple_of(BLOCK))?;
            let own = dims.iter().position(|&place| place == dim);
            own.is_none_or(|own| graph.shape(node.operands[0])[own] == 1).then_some(None)?
        }
        (_, stride) => Some(stride_before(graph, node, stride?)?),
    };
    block_scales(graph, at.before(node), stride)
}

impl<'a> Moved<'a> {
    /// One step further back, through the conversion or the movement that gives the source.
    fn before(mut self, node: &'a Node) -> Self {
        self.moves.extend((node.op != Op::Convert).then_some(node));
        self.source = *node.operands.first().unwrap_or(&self.source);
        self
    }
}
