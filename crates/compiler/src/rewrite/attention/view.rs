//! An array of the pattern, with the axis that each of its dimensions runs along.

use ir::{BinaryOp, DType, Graph, Op, Value};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AxisView {
    pub value: Value,
    /// `None` for a dimension of one element.
    pub axes: Vec<Option<usize>>,
}

impl AxisView {
    pub fn new(graph: &Graph, value: Value, axis: impl Fn(usize) -> Option<usize>) -> AxisView {
        let axes = graph.shape(value).iter().enumerate().map(|(dim, &extent)| axis(dim).filter(|_| extent > 1));
        AxisView { value, axes: axes.collect() }
    }

    pub fn has(&self, axis: usize) -> bool {
        self.axes.contains(&Some(axis))
    }

    /// An operand of the elementwise operation that computes this.
    pub fn operand(&self, graph: &Graph, number: usize) -> AxisView {
        AxisView { value: graph.def(self.value).operands[number], axes: self.axes.clone() }
    }

    /// What this is a transposed, broadcast or squeezed form of.
    pub fn unmoved(&self, graph: &Graph) -> AxisView {
        let node = graph.def(self.value);
        let long = |value| graph.shape(value).iter().copied().filter(|&extent| extent != 1);
        let view = |axis: &dyn Fn(usize) -> Option<usize>| AxisView::new(graph, node.operands[0], axis).unmoved(graph);
        match &node.op {
            Op::Broadcast { dims } => view(&|dim| self.axes[dims[dim]]),
            Op::Transpose { permutation } => {
                view(&|dim| self.axes[permutation.iter().position(|&from| from == dim)?])
            }
            Op::Reshape if long(self.value).eq(long(node.operands[0])) => view(&|dim| {
                let before = graph.shape(node.operands[0])[..dim].iter().filter(|&&extent| extent != 1).count();
                self.axes.iter().flatten().nth(before).copied()
            }),
            _ => self.clone(),
        }
    }

    /// The same, and before any changes between float types.
    pub fn origin(&self, graph: &Graph) -> AxisView {
        let view = self.unmoved(graph);
        let node = graph.def(view.value);
        let converted = node.op == Op::Convert && [view.value, node.operands[0]].iter().all(|&x| is_float(graph, x));
        if converted { view.operand(graph, 0).origin(graph) } else { view }
    }

    /// The operands of the operation at the origin, if it is `op`.
    pub fn of<const N: usize>(&self, graph: &Graph, op: Op) -> Option<[AxisView; N]> {
        let origin = self.origin(graph);
        (graph.def(origin.value).op == op).then(|| std::array::from_fn(|number| origin.operand(graph, number)))
    }

    /// The same, and before any conversions that lose nothing.
    pub fn exact_origin(&self, graph: &Graph) -> AxisView {
        let view = self.unmoved(graph);
        let node = graph.def(view.value);
        let widens =
            node.op == Op::Convert && graph.dtype(view.value) == DType::F32 && is_float(graph, node.operands[0]);
        if widens { view.operand(graph, 0).exact_origin(graph) } else { view }
    }

    /// What this is the reduction of by `op` along `axis`, and the initial value.
    pub fn reduced(&self, graph: &Graph, op: BinaryOp, axis: usize) -> Option<(AxisView, f64)> {
        let node = graph.def(self.value);
        let Op::Reduce { dims, combine } = &node.op else { return None };
        let [dim] = dims[..] else { return None };
        let [input, initial] = node.operands[..] else { return None };
        let mut axes = self.axes.clone();
        axes.insert(dim, Some(axis));
        let initial = splat(graph, initial)?;
        (combine.as_binary() == Some(op)).then(|| (AxisView::new(graph, input, |dim| axes[dim]), initial))
    }
}

pub fn splat(graph: &Graph, value: Value) -> Option<f64> {
    Some(graph.literal(value)?.as_splat()?.as_f64())
}

pub fn is_float(graph: &Graph, value: Value) -> bool {
    matches!(graph.dtype(value), DType::F16 | DType::BF16 | DType::F32)
}
