//! Gathers and scatters of a single window, which are slices.

use ir::{DType, Graph, IndexedDims, Op, Shape, TensorType, Value, Values};

use super::Simplifier;

impl Simplifier {
    /// The start along each dimension of `operand`, if `indices` hold one index vector.
    fn starts(&mut self, dims: &IndexedDims, operand: Value, indices: Value) -> Option<Values> {
        let components = dims.index_map.len() as u64;
        if self.b.ty(indices).elements() != components {
            return None;
        }
        let vector = self.reshape(indices, &[components]);
        let mut starts = Values::from_elem(self.b.scalar(DType::I32, 0), self.b.ty(operand).rank());
        for (component, &dim) in (0..).zip(&dims.index_map) {
            let start = self.slice(vector, vec![component], vec![1], &[1]);
            starts[dim] = self.reshape(start, &[]);
        }
        Some(starts)
    }

    pub(super) fn rewrite_gather(
        &mut self,
        dims: &IndexedDims,
        sizes: &[u64],
        x: &[Value],
        ty: &TensorType,
    ) -> Option<Value> {
        self.resized_splat(x[0], &ty.shape).or_else(|| {
            let starts = self.starts(dims, x[0], x[1]).filter(|_| !sizes.contains(&0))?;
            let window = self.single(Op::DynamicSlice, &[&x[..1], &starts].concat(), ty.with_shape(sizes));
            Some(self.reshape(window, &ty.shape))
        })
    }

    /// A window that is known to be in range, and that is overwritten or is most of the array.
    pub(super) fn rewrite_scatter(&mut self, dims: &IndexedDims, combine: &Graph, x: &[Value]) -> Option<Value> {
        let &[input, indices, updates] = x.try_into().ok()?;
        let ty = self.b.ty(x[0]).clone();
        self.b.literal(indices)?;
        let starts = self.starts(dims, input, indices)?;
        let mut window = Shape::from_elem(1, ty.rank());
        for (&dim, &own) in dims.operand_window(ty.rank()).iter().zip(&dims.window) {
            window[dim] = self.b.shape(updates)[own];
        }
        let inside = |dim: usize| {
            let room = i128::from(ty.shape[dim]) - i128::from(window[dim]);
            self.splat(starts[dim]).is_some_and(|start| (0..=room).contains(&start.as_i128()))
        };
        if !(0..ty.rank()).all(inside) {
            return None;
        }
        let updates = self.reshape(updates, &window);
        if window == ty.shape {
            return Some(self.map(combine, &[input, updates])?[0]);
        }
        let new = if combine.results[0] == combine.parameters()[1] {
            updates
        } else if 2 * self.b.ty(updates).elements() > ty.elements() {
            let old = self.single(Op::DynamicSlice, &[&[input], &starts[..]].concat(), ty.with_shape(&window));
            self.map(combine, &[old, updates])?[0]
        } else {
            return None;
        };
        Some(self.single(Op::DynamicUpdateSlice, &[&[input, new], &starts[..]].concat(), ty))
    }
}
