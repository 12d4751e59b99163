//! Masked broadcasts, such as a ragged product's operand. To reshard one, only what it is broadcast from is moved.

use ir::{DType, Op, Sharding, Value, Values};

use super::axes::local_type;
use super::local::Partitioner;

const MAX_MASK_DEPTH: u32 = 3;

impl Partitioner<'_> {
    pub(super) fn is_masked_broadcast(&self, value: Value) -> bool {
        let node = self.graph.def(value);
        node.op == Op::Select && node.operands.iter().all(|&operand| self.is_expansion(value, operand, MAX_MASK_DEPTH))
    }

    /// Whether an array of the shape of `whole` is made from nothing, is a broadcast, or is a mask of those.
    fn is_expansion(&self, whole: Value, value: Value, depth: u32) -> bool {
        let graph = self.graph;
        let node = self.graph.def(value);
        let is_mask = depth > 0 && node.op.is_elementwise() && graph.dtype(value) == DType::Bool;
        graph.shape(value) == graph.shape(whole)
            && match (self.held(value), &node.op) {
                (None, _) => true,
                (Some(_), Op::Broadcast { .. }) => graph.ty(node.operands[0]).elements() < graph.ty(value).elements(),
                _ => is_mask && node.operands.iter().all(|&operand| self.is_expansion(whole, operand, depth - 1)),
            }
    }

    /// This partition's part of a masked broadcast, or of one of its operands.
    pub(super) fn expand(&mut self, value: Value, wanted: &Sharding) -> Value {
        let graph = self.graph;
        let node = self.graph.def(value);
        let operands: Values = match &node.op {
            _ if self.held(value).is_none() => return self.tile(value, wanted),
            Op::Broadcast { dims } => {
                let axes = |(&dim, &extent): (&usize, &u64)| match extent == graph.shape(value)[dim] {
                    true => wanted.dims[dim].clone(),
                    false => Default::default(),
                };
                let source = Sharding::new(dims.iter().zip(graph.shape(node.operands[0])).map(axes).collect());
                [self.tile(node.operands[0], &source)][..].into()
            }
            _ => node.operands.iter().map(|&operand| self.expand(operand, wanted)).collect(),
        };
        self.mesh.b.emit(node.op.clone(), &operands, local_type(graph.ty(value), &wanted.dims))
    }
}
