//! The arena of nodes and values.

use cranelift_entity::{PrimaryMap, entity_impl};
use smallvec::SmallVec;

use crate::{DType, Location, Op, TensorType, Types};

/// An array that a node computes.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);
entity_impl!(Value, "%");

/// One operation of a graph.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(u32);
entity_impl!(NodeId, "node");

pub type Values = SmallVec<[Value; 4]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    pub operands: Values,
    pub results: Values,
    pub location: Location,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ValueData {
    ty: TensorType,
    node: NodeId,
}

/// A function from arrays to arrays. Nodes are only appended, so their order is an order of execution.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    nodes: PrimaryMap<NodeId, Node>,
    values: PrimaryMap<Value, ValueData>,
    parameters: Vec<Value>,
    pub results: Vec<Value>,
}

impl Graph {
    /// Appends the next parameter.
    pub fn add_parameter(&mut self, ty: TensorType) -> Value {
        let node = self.push(Op::Parameter(self.parameters.len()), &[], [ty], Location::default());
        let value = self.nodes[node].results[0];
        self.parameters.push(value);
        value
    }

    /// Appends a node with the given result types, unchecked.
    pub fn push(
        &mut self,
        op: Op,
        operands: &[Value],
        types: impl IntoIterator<Item = TensorType>,
        location: Location,
    ) -> NodeId {
        let node = self.nodes.next_key();
        let results = types.into_iter().map(|ty| self.values.push(ValueData { ty, node })).collect();
        self.nodes.push(Node { op, operands: operands.into(), results, location })
    }

    pub fn parameters(&self) -> &[Value] {
        &self.parameters
    }

    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> + ExactSizeIterator {
        self.nodes.iter()
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }

    /// The node that computes `value`.
    pub fn producer(&self, value: Value) -> NodeId {
        self.values[value].node
    }

    /// Shorthand for the node behind [`Graph::producer`].
    pub fn def(&self, value: Value) -> &Node {
        self.node(self.producer(value))
    }

    pub fn ty(&self, value: Value) -> &TensorType {
        &self.values[value].ty
    }

    pub fn types(&self, values: &[Value]) -> Types {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype
    }

    pub fn shape(&self, value: Value) -> &[u64] {
        &self.ty(value).shape
    }
}
