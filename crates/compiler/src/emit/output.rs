//! The elements that a fusion writes to memory, and where each one goes.

use ir::{Op, Value};
use kernel::{Index, linearize};

use super::{EmitContext, KernelBuilder};
use crate::command::Array;
use crate::fuse::placed_operands;
use crate::generate::At;
use crate::scalar::Element;

/// A root that is stored or, if the root puts arrays into their places in a larger one, one of those.
pub struct Output {
    pub value: Value,
    root: Value,
    array: Array,
    /// Which operand of the root's node the value is, if it is placed.
    operand: Option<usize>,
}

impl Output {
    pub fn whole(value: Value, array: Array) -> Output {
        Output { value, root: value, array, operand: None }
    }

    pub fn placed(cx: &EmitContext, root: Value, operand: usize) -> Output {
        let array = cx.stored[root].expect("what is placed has memory");
        Output { value: cx.graph.def(root).operands[operand], root, array, operand: Some(operand) }
    }

    /// What the given roots of a fusion write.
    pub fn all(cx: &EmitContext, roots: &[Value]) -> Vec<Output> {
        let outputs = |&root: &Value| match cx.stored[root] {
            Some(_) if cx.fusion.placing.contains(&root) => {
                placed_operands(cx.graph.def(root)).map(|operand| Output::placed(cx, root, operand)).collect()
            }
            array => Vec::from_iter(array.map(|array| Output::whole(root, array))),
        };
        roots.iter().flat_map(outputs).collect()
    }

    pub fn is_whole(&self, value: Value) -> bool {
        self.root == value
    }

    /// The position in the array of the value's element at `at`.
    pub fn position(&self, k: &KernelBuilder, at: &At) -> Index {
        let Some(operand) = self.operand else { return at.position.clone() };
        let graph = k.cx.graph;
        let node = graph.def(self.root);
        let whole = graph.shape(self.root);
        let part = graph.shape(self.value);
        let start = |dim: usize| match node.op {
            Op::Concatenate { dim: joined } if dim == joined => {
                node.operands[..operand].iter().map(|&earlier| graph.shape(earlier)[dim]).sum::<u64>().into()
            }
            Op::Concatenate { .. } => Index::zero(),
            _ => k.generator().start(k, node.operands[2 + dim], &At::scalar(k), whole[dim] - part[dim]),
        };
        linearize(&at.coordinates.iter().enumerate().map(|(dim, at)| start(dim) + at).collect::<Vec<_>>(), whole)
    }

    pub fn store_if(&self, k: &KernelBuilder, mask: kernel::Val, position: Index, element: Element) {
        k.output(self.array).store_if(k, mask, position, element);
    }
}

/// Writes the elements at some positions of each output. All loads come before the first store, so that they can be
/// in flight together even where an output takes the place of an input.
pub fn store_elements(k: &KernelBuilder, outputs: &[Output], positions: &[Index]) {
    let compute = |output: &Output, position: &Index| {
        let at = At::position(k, k.bool(true), position, k.cx.graph.shape(output.value));
        (k.element(output.value, &at), output.position(k, &at))
    };
    let places = || positions.iter().flat_map(|position| outputs.iter().map(move |output| (output, position)));
    let computed: Vec<_> = places().map(|(output, position)| compute(output, position)).collect();
    for ((output, _), (x, position)) in places().zip(computed) {
        output.store_if(k, k.bool(true), position, x);
    }
}
