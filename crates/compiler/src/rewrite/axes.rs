//! Follows arrays through transposes, broadcasts and reshapes, by the *axes* of an index space that they run along.

use std::cell::{Cell, RefCell};

use ir::{BinaryOp, Builder, DType, Graph, Node, Op, Shape, Value, other_dims};
use smallvec::SmallVec;

use crate::analysis::contraction::OperandDims;

pub type Axis = usize;
pub type Axes = SmallVec<[Axis; 6]>;

/// An array with the axes that it runs along, in the order of its elements. One dimension may have several, or none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub value: Value,
    pub axes: Axes,
}

impl View {
    pub fn has(&self, axis: Axis) -> bool {
        self.axes.contains(&axis)
    }

    pub fn has_any(&self, axes: &[Axis]) -> bool {
        axes.iter().any(|&axis| self.has(axis))
    }

    pub fn has_all(&self, axes: &[Axis]) -> bool {
        axes.iter().all(|&axis| self.has(axis))
    }

    /// Another array of the same elements' places.
    pub fn like(&self, value: Value) -> View {
        View { value, axes: self.axes.clone() }
    }
}

/// The index space of one array. It gains an axis for each *feature* that a product adds or takes away.
pub struct Space<'a> {
    pub graph: &'a Graph,
    /// None is 1.
    extents: RefCell<Vec<u64>>,
    /// How many of them are the array's own.
    rank: usize,
    /// The features' axes, by their place among the features of one array.
    features: RefCell<Vec<(usize, Axis)>>,
    /// An axis that some array has in two dimensions, with its extent in the first.
    straddled: Cell<Option<(Axis, u64)>>,
}

impl<'a> Space<'a> {
    pub fn new(graph: &'a Graph, shape: &[u64]) -> Self {
        let extents: Vec<u64> = shape.iter().copied().filter(|&extent| extent != 1).collect();
        Self {
            graph,
            rank: extents.len(),
            extents: extents.into(),
            features: RefCell::default(),
            straddled: None.into(),
        }
    }

    /// The space with an axis cut in two, if that would let it follow an array further.
    pub fn refined(&self) -> Option<Space<'a>> {
        let (axis, outer) = self.straddled.get()?;
        let mut extents = self.shape(&self.own_axes());
        extents[axis] /= outer;
        extents.insert(axis, outer);
        Some(Space::new(self.graph, &extents))
    }

    pub fn own_axes(&self) -> Axes {
        (0..self.rank).collect()
    }

    pub fn shape(&self, axes: &[Axis]) -> Shape {
        axes.iter().map(|&axis| self.extents.borrow()[axis]).collect()
    }

    pub fn size(&self, axes: &[Axis]) -> u64 {
        self.shape(axes).iter().product()
    }

    pub fn features_of(&self, view: &View) -> Axes {
        let mut features: Axes = view.axes.iter().copied().filter(|&axis| axis >= self.rank).collect();
        features
            .sort_by_key(|axis| self.features.borrow().iter().find(|(_, own)| own == axis).map(|&(place, _)| place));
        features
    }

    /// For dimensions of these extents, each one's axes. Arrays with features of one shape get the same axes.
    fn features(&self, shape: &[u64]) -> Vec<Axes> {
        let mut extents = self.extents.borrow_mut();
        let mut features = self.features.borrow_mut();
        let mut by_dim = vec![Axes::new(); shape.len()];
        for (place, dim) in (0..shape.len()).filter(|&dim| shape[dim] != 1).enumerate() {
            let known = features.iter().find(|&&(own, axis)| own == place && extents[axis] == shape[dim]);
            by_dim[dim].push(known.map_or(extents.len(), |&(_, axis)| axis));
            if known.is_none() {
                features.push((place, extents.len()));
                extents.push(shape[dim]);
            }
        }
        by_dim
    }

    /// The axes of each of an array's dimensions, unless one straddles two.
    pub fn by_dim(&self, view: &View) -> Option<Vec<Axes>> {
        let mut axes = view.axes.iter().copied();
        let mut dims = Vec::new();
        for &extent in self.graph.shape(view.value) {
            let mut own = Axes::new();
            let mut rest = extent;
            while rest != 1 {
                let axis = axes.next()?;
                let length = self.size(&[axis]);
                if !rest.is_multiple_of(length) {
                    if length.is_multiple_of(rest) && axis < self.rank && self.straddled.get().is_none() {
                        self.straddled.set(Some((axis, rest)));
                    }
                    return None;
                }
                rest /= length;
                own.push(axis);
            }
            dims.push(own);
        }
        Some(dims)
    }

    pub fn node(&self, view: &View) -> &'a Node {
        self.graph.def(view.value)
    }

    pub fn dtype(&self, view: &View) -> DType {
        self.graph.dtype(view.value)
    }

    /// The operand that this is a transpose, a broadcast or a reshape of.
    pub fn moved_from(&self, view: &View) -> Option<View> {
        let node = self.node(view);
        let places: SmallVec<[usize; 6]> = match &node.op {
            Op::Reshape => return Some(view.like(node.operands[0])),
            Op::Transpose { permutation } => ir::inverse_permutation(permutation).into_iter().collect(),
            Op::Broadcast { dims } => {
                let shape = self.graph.shape(node.operands[0]);
                dims.iter().zip(shape).filter(|(_, extent)| **extent != 1).map(|(&dim, _)| dim).collect()
            }
            _ => return None,
        };
        Some(joined(node.operands[0], &self.by_dim(view)?, &places))
    }

    /// The result of a reshape or a transpose of a view.
    pub fn moved_to(&self, view: &View, user: &Node) -> Option<View> {
        match &user.op {
            Op::Reshape => Some(view.like(user.results[0])),
            Op::Transpose { permutation } => Some(joined(user.results[0], &self.by_dim(view)?, permutation)),
            _ => None,
        }
    }

    pub fn unmoved(&self, view: &View) -> View {
        self.moved_from(view).map_or_else(|| view.clone(), |earlier| self.unmoved(&earlier))
    }

    /// An operand of the elementwise operation that computes this, from before any movement.
    pub fn operand(&self, view: &View, number: usize) -> View {
        self.unmoved(&view.like(self.node(view).operands[number]))
    }

    /// Before any movement, and any changes between the usual float types.
    pub fn origin(&self, view: &View) -> View {
        self.before_conversions(view, |_| true)
    }

    /// Before any movement, and any such conversions that lose nothing.
    pub fn exact_origin(&self, view: &View) -> View {
        self.before_conversions(view, |to| to == DType::F32)
    }

    fn before_conversions(&self, view: &View, allows: fn(DType) -> bool) -> View {
        let view = self.unmoved(view);
        let node = self.node(&view);
        let converts = node.op == Op::Convert
            && allows(self.dtype(&view))
            && [view.value, node.operands[0]].iter().all(|&value| is_usual_float(self.graph.dtype(value)));
        if converts { self.before_conversions(&view.like(node.operands[0]), allows) } else { view }
    }

    /// The operands of the operation at the origin, if it is `op`.
    pub fn operands_of<const N: usize>(&self, view: &View, op: Op) -> Option<[View; N]> {
        let origin = self.origin(view);
        (self.node(&origin).op == op).then(|| std::array::from_fn(|number| self.operand(&origin, number)))
    }

    pub fn splat(&self, view: &View) -> Option<f64> {
        Some(self.graph.literal(self.unmoved(view).value)?.as_splat()?.as_f64())
    }

    /// The axes along which an iota counts.
    pub fn counted(&self, view: &View) -> Option<Axes> {
        let Op::Iota { dim } = self.node(view).op else { return None };
        Some(self.by_dim(view)?.swap_remove(dim))
    }

    /// The result of a reduction of a view alone, its operation, and its initial value.
    pub fn reduced_to(&self, view: &View, user: &Node) -> Option<(View, BinaryOp, f64)> {
        let (Op::Reduce { dims, combine }, &[_, initial]) = (&user.op, &user.operands[..]) else { return None };
        let by_dim = self.by_dim(view)?;
        let result = joined(user.results[0], &by_dim, &other_dims(by_dim.len(), dims));
        Some((result, combine.as_binary()?, self.graph.literal(initial)?.as_splat()?.as_f64()))
    }

    /// The operands of the `Dot` that computes a view. What it contracts are features.
    pub fn factors(&self, view: &View) -> Option<[View; 2]> {
        let node = self.node(view);
        let Op::Dot(dims) = &node.op else { return None };
        let mut result = self.by_dim(view)?.into_iter();
        let batch: Vec<Axes> = result.by_ref().take(dims.lhs_batch.len()).collect();
        let contracted = self.features(&ir::extents(self.graph.shape(node.operands[0]), &dims.lhs_contracting));
        Some([0, 1].map(|side| {
            let own = OperandDims::of(dims, side, self.graph.ty(node.operands[side]).rank());
            let free: Vec<Axes> = result.by_ref().take(own.free.len()).collect();
            assembled(node.operands[side], &own, [&batch, &contracted, &free])
        }))
    }

    /// The other operand and the result of a `Dot` that takes a view on one side. What the other adds are features.
    pub fn multiplied_to(&self, view: &View, user: &Node, side: usize) -> Option<[View; 2]> {
        let Op::Dot(dims) = &user.op else { return None };
        let by_dim = self.by_dim(view)?;
        let [own, other] =
            [side, 1 - side].map(|side| OperandDims::of(dims, side, self.graph.ty(user.operands[side]).rank()));
        let [batch, contracted, free] = [own.batch, own.contracting, &own.free]
            .map(|dims| Vec::from_iter(dims.iter().map(|&dim| by_dim[dim].clone())));
        let features = self.features(&ir::extents(self.graph.shape(user.operands[1 - side]), &other.free));
        let result = if side == 0 { [&batch, &free, &features] } else { [&batch, &features, &free] };
        let result = View { value: user.results[0], axes: result.into_iter().flatten().flatten().copied().collect() };
        Some([assembled(user.operands[1 - side], &other, [&batch, &contracted, &features]), result])
    }

    /// An array of a new graph that runs along `from`, as one with a dimension for each group of axes. It is repeated
    /// along those that it lacks.
    pub fn arrange(&self, b: &mut Builder, array: Value, from: &[Axis], groups: &[&[Axis]]) -> Value {
        let axes = groups.concat();
        let shape: Shape = groups.iter().map(|group| self.size(group)).collect();
        if axes == from {
            return b.reshape(array, &shape);
        }
        let places: Vec<usize> = from.iter().filter_map(|axis| axes.iter().position(|other| other == axis)).collect();
        let apart = b.reshape(array, &self.shape(from));
        let whole = match places.len() == axes.len() {
            true => b.transpose(apart, &ir::inverse_permutation(&places)),
            false => b.broadcast(apart, &self.shape(&axes), &places),
        };
        b.reshape(whole, &shape)
    }

    /// What stands for a view, from an array that runs along `from`. It is summed along the axes that the view lacks.
    pub fn restore(&self, b: &mut Builder, array: Value, from: &[Axis], view: &View) -> Value {
        let summed: Vec<usize> = (0..from.len()).filter(|&place| !view.has(from[place])).collect();
        let mut array = b.reshape(array, &self.shape(from));
        if !summed.is_empty() {
            array = b.reduce(BinaryOp::Add, array, &summed);
        }
        let kept: Axes = from.iter().copied().filter(|&axis| view.has(axis)).collect();
        let converted = b.convert(array, self.dtype(view));
        let arranged = self.arrange(b, converted, &kept, &[&view.axes]);
        b.reshape(arranged, self.graph.shape(view.value))
    }
}

fn joined(value: Value, by_dim: &[Axes], dims: &[usize]) -> View {
    View { value, axes: dims.iter().flat_map(|&dim| by_dim[dim].clone()).collect() }
}

/// An operand of a `Dot`, from the axes of its batch, contracting and free dimensions.
fn assembled(value: Value, dims: &OperandDims, axes: [&Vec<Axes>; 3]) -> View {
    let dims = [dims.batch, dims.contracting, &dims.free].concat();
    let by_role: Vec<Axes> = axes.into_iter().flatten().cloned().collect();
    joined(value, &by_role, &ir::inverse_permutation(&dims))
}

pub fn is_usual_float(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16 | DType::F32)
}

/// Those of `axes` that pass a test.
pub fn only(axes: &[Axis], test: impl Fn(Axis) -> bool) -> Axes {
    axes.iter().copied().filter(|&axis| test(axis)).collect()
}
