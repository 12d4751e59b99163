//! Scatters whose updates cannot collide because there is one for each row, written as operations that fuse.

use ir::{Builder, DType, Dims, Graph, IndexedDims, Node, Op, Shape, Value, other_dims};

use super::parameters_like;
use crate::cost::device_loop::MAX_COPIED_CARRY;
use crate::cost::fusion::SMALL_ARRAY;

struct RowScatter<'a> {
    dims: &'a IndexedDims,
    /// What combines the old element with the update, unless that replaces it.
    op: Option<&'a Op>,
    operand: Value,
    indices: Value,
    updates: Value,
    /// The extent of the window in each dimension of the operand.
    window: Shape,
}

/// What stands for a scatter, where that is faster than a kernel of its own.
pub fn if_cheap(b: &mut Builder, node: &Node, operands: &[Value]) -> Option<Value> {
    rewrite(b, node, operands, false)
}

/// A region of a loop that is to run in one kernel, with as few scatters as possible, and no barriers.
pub fn without_scatters(graph: &Graph) -> Option<Graph> {
    let mut b = Builder::new();
    let parameters = parameters_like(&mut b, graph);
    let results = b.inline_with(graph, &parameters, |b, node, operands| {
        if node.op == Op::Barrier {
            return operands.into();
        }
        match rewrite(b, node, operands, true) {
            Some(value) => [value][..].into(),
            None => b.copy_node(graph, node, operands),
        }
    });
    b.finish(&results).ok()
}

fn rewrite(b: &mut Builder, node: &Node, operands: &[Value], at_any_cost: bool) -> Option<Value> {
    let Op::Scatter { dims, combine, .. } = &node.op else { return None };
    let &[operand, indices, updates] = operands else { return None };
    let result = combine.def(combine.results[0]);
    let op = match &result.op {
        Op::Parameter(1) => None,
        op @ Op::Binary(_) if result.operands[..] == *combine.parameters() => Some(op),
        _ => return None,
    };
    let shape = Shape::from(b.shape(operand));
    let batch = b.shape(indices).split_last()?.1;
    let one_a_row = batch.iter().enumerate().all(|(dim, &extent)| extent == 1 || dims.indices_batch.contains(&dim));
    let types = [b.dtype(updates), combine.dtype(combine.results[0])];
    if !one_a_row || b.ty(updates).elements() == 0 || types != [b.dtype(operand); 2] {
        return None;
    }
    let is_single = batch.iter().all(|&extent| extent == 1);
    let mut window = Shape::from_elem(1, shape.len());
    for (&to, &from) in dims.operand_window(shape.len()).iter().zip(&dims.window) {
        window[to] = b.shape(updates)[from];
    }
    let is_aligned = (0..shape.len()).all(|dim| match dims.index_map.contains(&dim) {
        true => window[dim] == 1,
        false => window[dim] == shape[dim] || dims.operand_batch.contains(&dim),
    });
    let elements = b.ty(operand).elements();
    let is_cheap = elements <= SMALL_ARRAY || b.literal(operand).is_some_and(|literal| literal.is_splat());
    let scatter = RowScatter { dims, op, operand, indices, updates, window };
    if is_single && (at_any_cost && elements > MAX_COPIED_CARRY || elements <= SMALL_ARRAY && !is_aligned) {
        Some(scatter.as_update(b))
    } else {
        (is_aligned && (is_cheap || at_any_cost)).then(|| scatter.as_select(b))
    }
}

impl RowScatter<'_> {
    /// One component of the index vectors, in a signed type that also holds the operand's extents.
    fn component(&self, b: &mut Builder, number: usize) -> Value {
        let dtype = b.dtype(self.indices);
        let last = b.ty(self.indices).rank() - 1;
        let is_narrow = dtype.integer_range().1 <= i32::MAX.into() && b.ty(self.operand).elements() <= i32::MAX as u64;
        let part = b.slice_dim(self.indices, last, number as u64..number as u64 + 1);
        b.convert(part, if is_narrow { DType::I32 } else { DType::I64 })
    }

    fn updated(&self, b: &mut Builder, applies: Value, old: Value, update: Value) -> Value {
        let new = self.op.map_or(update, |op| b.infer(op.clone(), &[old, update]));
        b.select(applies, new, old)
    }

    /// Reads the one window, and writes it back changed.
    fn as_update(&self, b: &mut Builder) -> Value {
        let shape = Shape::from(b.shape(self.operand));
        let components: Vec<Value> = (0..self.dims.index_map.len()).map(|number| self.component(b, number)).collect();
        let dtype = components.first().map_or(DType::I32, |&component| b.dtype(component));
        let zero = b.scalar(dtype, 0);
        let mut inside = b.scalar(DType::Bool, 1);
        let mut starts = vec![zero; shape.len()];
        for (&dim, component) in self.dims.index_map.iter().zip(components) {
            starts[dim] = b.reshape(component, &[]);
            let most = b.scalar(dtype, shape[dim] - self.window[dim]);
            let bounds = [b.ge(starts[dim], zero), b.le(starts[dim], most)];
            inside = bounds.into_iter().fold(inside, |inside, bound| b.and(inside, bound));
        }
        let old = b.dynamic_slice(self.operand, &starts, &self.window);
        let update = b.reshape(self.updates, &self.window);
        let new = self.updated(b, inside, old, update);
        b.dynamic_update_slice(self.operand, new, &starts)
    }

    /// Asks of each element whether its row's index points at it.
    fn as_select(&self, b: &mut Builder) -> Value {
        let dims = self.dims;
        let shape = Shape::from(b.shape(self.operand));
        let batch_dim =
            |dim: usize| dims.indices_batch.iter().position(|&own| own == dim).map(|n| dims.operand_batch[n]);
        let spread = |b: &mut Builder, x: Value, place: &dyn Fn(usize) -> Option<usize>| {
            let long = b.shape(x).iter().enumerate().filter(|(_, extent)| **extent > 1);
            let (places, extents): (Dims, Shape) =
                long.filter_map(|(dim, &extent)| Some((place(dim)?, extent))).unzip();
            let squeezed = b.reshape(x, &extents);
            b.broadcast(squeezed, &shape, &places)
        };
        let mut hit = b.splat(DType::Bool, &shape, 1);
        for (number, &dim) in dims.index_map.iter().enumerate() {
            let component = self.component(b, number);
            let wanted = spread(b, component, &batch_dim);
            let own = b.iota(b.dtype(component), &shape, dim);
            let matches = b.equal(wanted, own);
            hit = b.and(hit, matches);
        }
        let windows = dims.operand_window(shape.len());
        let scattered = other_dims(b.ty(self.updates).rank(), &dims.window);
        let update = spread(b, self.updates, &|dim| match dims.window.iter().position(|&own| own == dim) {
            Some(number) => Some(windows[number]),
            None => batch_dim(scattered.iter().position(|&own| own == dim)?),
        });
        self.updated(b, hit, self.operand, update)
    }
}
