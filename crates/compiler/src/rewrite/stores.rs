//! The scatter that `vmap` makes of an update of a loop's carry, as stores that a loop's kernel can make in device memory.
//!
//! Those are a scatter too: of values `[rows, window]` to positions `[rows, window, 1]` in the flat carry, or to -1.

use ir::{Builder, DType, Dims, Graph, IndexedDims, Node, Op, Shape, TensorType, Value};

use super::in_place::gather_windows;
use super::parameters_like;
use crate::analysis::{ScatterCombiner, use_counts};

/// A shorter row is better kept in the kernel.
const MIN_ROW: u64 = 32;

/// A loop's body in that form, and for each carry whether it has become such stores.
pub fn with_row_stores(body: &Graph) -> Option<(Graph, Vec<bool>)> {
    let uses = use_counts(body);
    let is_stored = |(&result, &carry): (&Value, &Value)| {
        let node = body.def(result);
        uses[result] == 1 && node.operands.first() == Some(&carry) && rows(body, node).is_some()
    };
    let stored = Vec::from_iter(body.results.iter().zip(body.parameters()).map(is_stored));
    let mut b = Builder::new();
    let parameters = parameters_like(&mut b, body);
    let mut results = b.inline(body, &parameters);
    for (result, _) in results.iter_mut().zip(&stored).filter(|pair| *pair.1) {
        let node = b.def(*result).clone();
        b.location = node.location.clone();
        *result = as_stores(&mut b, &node)?;
    }
    Some((b.finish(&results).ok()?, stored))
}

/// The rows of a scatter, if it has one window in each and they come first in all its arrays.
fn rows(graph: &Graph, node: &Node) -> Option<u64> {
    let (Op::Scatter { dims, combine, .. }, &[whole, indices, updates]) = (&node.op, &node.operands[..]) else {
        return None;
    };
    let batch = graph.shape(indices).split_last()?.1;
    let rows: u64 = batch.iter().product();
    let leads = |dims: &Dims| dims.iter().copied().eq(0..dims.len());
    let is_plain = ScatterCombiner::of(combine) != ScatterCombiner::Other
        && [graph.dtype(updates), combine.dtype(combine.results[0])] == [graph.dtype(whole); 2];
    let [elements, written] = [whole, updates].map(|array| graph.ty(array).elements());
    let is_by_rows = leads(&dims.operand_batch)
        && leads(&dims.indices_batch)
        && batch[..dims.indices_batch.len()].iter().product::<u64>() == rows
        && dims.window.iter().all(|&dim| dim >= batch.len());
    let is_worth_it =
        rows > 1 && (rows * MIN_ROW..=i32::MAX as u64).contains(&elements) && (1..=elements / 2).contains(&written);
    (is_plain && is_by_rows && is_worth_it).then_some(rows)
}

fn as_stores(b: &mut Builder, node: &Node) -> Option<Value> {
    let (Op::Scatter { dims, combine, .. }, &[whole, indices, updates]) = (&node.op, &node.operands[..]) else {
        return None;
    };
    let rows = rows(b, node)?;
    let [shape, update_shape, index_shape] = [whole, updates, indices].map(|array| Shape::from(b.shape(array)));
    let strides = ir::strides(&shape);
    let last = index_shape.len() - 1;
    let mut window = Shape::from_elem(1, shape.len());
    let mut terms = Vec::from_iter(dims.operand_batch.iter().map(|&dim| (dim, b.iota(DType::I32, &update_shape, dim))));
    for (dim, &own) in dims.operand_window(shape.len()).into_iter().zip(&dims.window) {
        window[dim] = update_shape[own];
        terms.push((dim, b.iota(DType::I32, &update_shape, own)));
    }
    let mut inside = b.splat(DType::Bool, &update_shape, 1);
    for (number, &dim) in (0..).zip(&dims.index_map) {
        let start = b.slice_dim(indices, last, number..number + 1);
        let start = b.reshape(start, &index_shape[..last]);
        let start = b.broadcast(start, &update_shape, &Vec::from_iter(0..last));
        // A negative one becomes very large.
        let unsigned = b.convert(start, DType::U64);
        let most = b.scalar(DType::U64, shape[dim] - window[dim]);
        let fits = b.le(unsigned, most);
        inside = b.and(inside, fits);
        terms.push((dim, b.convert(start, DType::I32)));
    }
    let mut position = b.splat(DType::I32, &update_shape, 0);
    for (dim, coordinate) in terms {
        let stride = b.scalar(DType::I32, strides[dim]);
        let offset = b.mul(coordinate, stride);
        position = b.add(position, offset);
    }
    let nowhere = b.scalar(DType::I32, -1);
    let position = b.select(inside, position, nowhere);
    let values = match ScatterCombiner::of(combine) {
        ScatterCombiner::Overwrite => updates,
        _ => {
            let old = gather_windows(b, node, whole);
            b.map(combine, &[old, updates])?[0]
        }
    };

    let each = b.ty(updates).elements() / rows;
    let flat = TensorType::new(b.dtype(whole), &[b.ty(whole).elements()]);
    let operands =
        [b.reshape(whole, &flat.shape), b.reshape(position, &[rows, each, 1]), b.reshape(values, &[rows, each])];
    let dims = IndexedDims { collapsed: [0][..].into(), index_map: [0][..].into(), ..IndexedDims::default() };
    let combine = b.region(&vec![TensorType::scalar(flat.dtype); 2], |_, x| vec![x[1]]);
    let stores = b.emit(Op::Scatter { dims: dims.into(), unique_indices: false, combine }, &operands, flat);
    Some(b.reshape(stores, &shape))
}
