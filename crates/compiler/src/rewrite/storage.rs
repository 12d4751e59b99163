//! Chooses how the arrays around a large product lie in memory, where fusion would leave them in a slow form.

use ir::{DotDims, Graph, Node, Op, Value};

use super::Rewriter;
use super::axes::{Space, View};
use crate::analysis::contraction::Contraction;
use crate::cost::gemm::is_worth_transposing;

fn is_product(op: &Op) -> bool {
    matches!(op, Op::Dot(_) | Op::RaggedDot { .. } | Op::ScaledDot | Op::Convolution(_) | Op::Attention(_))
}

/// A conversion to a narrower type, ahead of the transposes and reshapes between it and a product. It can then be that
/// product's epilogue.
pub fn narrow_early(x: &mut Rewriter, node: &Node) -> Option<Value> {
    let graph = x.old;
    let to = graph.dtype(node.results[0]);
    let mut moves = Vec::new();
    let mut source = node.operands[0];
    while matches!(graph.def(source).op, Op::Transpose { .. } | Op::Reshape) && x.has_one_reader(source) {
        moves.push(graph.def(source));
        source = graph.def(source).operands[0];
    }
    let transposes = moves.iter().any(|step| step.op != Op::Reshape);
    if !transposes
        || to.bytes() >= graph.dtype(source).bytes()
        || !is_product(&graph.def(source).op)
        || !x.has_one_reader(source)
    {
        return None;
    }
    let copy = x.copy_of(source);
    let narrow = x.convert(copy, to);
    Some(
        moves
            .iter()
            .rev()
            .fold(narrow, |array, step| x.emit(step.op.clone(), &[array], graph.ty(step.results[0]).with_dtype(to))),
    )
}

/// A conversion to a narrower type, ahead of a concatenation. If that is then stored, each part can go straight into
/// its place, as the halves of a rotary embedding do.
pub fn narrow_parts(x: &mut Rewriter, node: &Node) -> Option<Value> {
    let graph = x.old;
    let joined = node.operands[0];
    let Op::Concatenate { dim } = graph.def(joined).op else { return None };
    let to = graph.dtype(node.results[0]);
    (to.bytes() < graph.dtype(joined).bytes() && x.has_one_reader(joined)).then(|| {
        let narrow = |&part: &Value| {
            let copy = x.copy_of(part);
            x.convert(copy, to)
        };
        let parts = Vec::from_iter(graph.def(joined).operands.iter().map(narrow));
        x.concatenate(&parts, dim)
    })
}

/// The dimension of an array along which what it is moved from lies in memory.
fn contiguous_dim(graph: &Graph, value: Value) -> Option<usize> {
    let space = Space::new(graph, graph.shape(value));
    let view = View { value, axes: space.own_axes() };
    let last = *space.unmoved(&view).axes.last()?;
    space.by_dim(&view)?.iter().position(|axes| axes.contains(&last))
}

/// The product of operands that are first stored with their batch outermost, where they are contiguous along it. No
/// two elements of a tile would be neighbours.
pub fn batch_outermost(x: &mut Rewriter, node: &Node, dims: &DotDims, mut operands: [Value; 2]) -> Option<Value> {
    if dims.lhs_batch.is_empty() || !is_worth_transposing(Contraction::of(x.old, node).sizes()) {
        return None;
    }
    let mut changed = false;
    for (side, batch) in [&dims.lhs_batch, &dims.rhs_batch].into_iter().enumerate() {
        if contiguous_dim(x.old, node.operands[side]).is_some_and(|dim| batch.contains(&dim)) {
            let order = [&batch[..], &ir::other_dims(x.ty(operands[side]).rank(), batch)].concat();
            let transposed = x.transpose(operands[side], &order);
            let stored = x.stored(transposed);
            operands[side] = x.transpose(stored, &ir::inverse_permutation(&order));
            changed = true;
        }
    }
    let old = x.old;
    changed.then(|| x.copy_node(old, node, &operands)[0])
}

/// A transpose of a product that makes its batch contiguous, in a kernel of its own. Its readers would take one element
/// from each line of memory.
pub fn batch_innermost(x: &mut Rewriter, node: &Node, permutation: &[usize], operand: Value) -> Option<Value> {
    let product = x.old.def(node.operands[0]);
    let Op::Dot(dims) = &product.op else { return None };
    let is_stored = x.readers(node.results[0]).iter().all(|&reader| x.old.node(reader).op == Op::Barrier);
    if *permutation.last()? >= dims.lhs_batch.len()
        || is_stored
        || !is_worth_transposing(Contraction::of(x.old, product).sizes())
    {
        return None;
    }
    let transposed = x.transpose(operand, permutation);
    Some(x.stored(transposed))
}
