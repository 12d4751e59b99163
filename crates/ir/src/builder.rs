//! Builds graphs: checks each node, infers what it can, and merges common subexpressions.
//!
//! [`Builder::try_node`] reports a node that breaks its rule at once. Every other method keeps the first such error
//! for [`Builder::status`] and [`Builder::finish`] and carries on with a placeholder, so that formulas read as such.

use std::hash::BuildHasher;
use std::ops::Deref;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::{DType, Error, Graph, Location, Node, NodeId, Op, Region, TensorType, Value, Values, result_types};

#[derive(Debug, Default)]
pub struct Builder {
    graph: Graph,
    /// The origin of the nodes that are added next.
    pub location: Location,
    /// The nodes that may be shared, by the hash of their operation, operands and types.
    known: FxHashMap<u64, SmallVec<[NodeId; 1]>>,
    error: Option<Error>,
}

impl Deref for Builder {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn parameter(&mut self, ty: TensorType) -> Value {
        if let Err(error) = result_types(&Op::Parameter(0), &[], Some(std::slice::from_ref(&ty)), &self.location) {
            self.error.get_or_insert(error);
            return self.graph.add_parameter(TensorType::scalar(ty.dtype));
        }
        self.graph.add_parameter(ty)
    }

    /// Adds a parameter for each of those of `graph`.
    pub fn copy_parameters(&mut self, graph: &Graph) -> Values {
        graph.parameters().iter().map(|&parameter| self.parameter(graph.ty(parameter).clone())).collect()
    }

    /// Adds a node, or finds its twin. `types` may be left out where the rule of `op` determines them.
    pub fn try_node(&mut self, op: Op, operands: &[Value], types: Option<&[TensorType]>) -> Result<Values, Error> {
        let operand_types: SmallVec<[_; 4]> = operands.iter().map(|&operand| self.graph.ty(operand)).collect();
        let types = result_types(&op, &operand_types, types, &self.location)?;
        drop(operand_types);
        let Self { graph, known, location, .. } = self;
        let twins =
            op.is_shareable().then(|| known.entry(FxBuildHasher.hash_one((&op, operands, &types))).or_default());
        let same = |node: &&Node| {
            node.op == op && *node.operands == *operands && node.results.iter().map(|&v| graph.ty(v)).eq(&types)
        };
        if let Some(twin) = twins.iter().flat_map(|twins| twins.iter()).map(|&id| graph.node(id)).find(same) {
            return Ok(twin.results.clone());
        }
        let id = graph.push(op, operands, types, location.clone());
        if let Some(twins) = twins {
            twins.push(id);
        }
        Ok(graph.node(id).results.clone())
    }

    /// Adds a node with the given result types.
    pub fn emit_many(&mut self, op: Op, operands: &[Value], types: &[TensorType]) -> Values {
        self.try_node(op, operands, Some(types)).unwrap_or_else(|error| {
            self.error.get_or_insert(error);
            types.iter().map(|ty| self.placeholder(ty.clone())).collect()
        })
    }

    /// Adds a node with one result, of the given type.
    pub fn emit(&mut self, op: Op, operands: &[Value], ty: TensorType) -> Value {
        self.emit_many(op, operands, &[ty])[0]
    }

    /// Adds a node whose result types follow from its operands.
    pub fn infer_many(&mut self, op: Op, operands: &[Value]) -> Values {
        self.try_node(op, operands, None).unwrap_or_else(|error| {
            self.error.get_or_insert(error);
            let stand_in =
                operands.last().copied().unwrap_or_else(|| self.placeholder(TensorType::scalar(DType::Bool)));
            // No operation has more results than this.
            Values::from_elem(stand_in, operands.len() + 2)
        })
    }

    /// Adds a node with one result, whose type follows from its operands.
    pub fn infer(&mut self, op: Op, operands: &[Value]) -> Value {
        self.infer_many(op, operands)[0]
    }

    fn placeholder(&mut self, ty: TensorType) -> Value {
        let ty = if crate::check_type(&ty).is_ok() { ty } else { TensorType::scalar(ty.dtype) };
        let id = self.graph.push(Op::Barrier, &[], [ty], Location::default());
        self.graph.node(id).results[0]
    }

    /// Adds the like of a node of another graph, on other operands of the same types, and takes on its location.
    pub fn copy_node(&mut self, from: &Graph, node: &Node, operands: &[Value]) -> Values {
        if node.location.name.is_some() || node.location.source.is_some() {
            self.location = node.location.clone();
        }
        let types = from.types(&node.results);
        self.emit_many(node.op.clone(), operands, &types)
    }

    /// Adds the nodes of `graph`, with `arguments` for its parameters, and returns its results.
    pub fn inline(&mut self, graph: &Graph, arguments: &[Value]) -> Vec<Value> {
        self.inline_with(graph, arguments, |builder, node, operands| builder.copy_node(graph, node, operands))
    }

    /// As [`Builder::inline`], with `rewrite` giving what stands for each node's results, from its new operands.
    pub fn inline_with(
        &mut self,
        graph: &Graph,
        arguments: &[Value],
        mut rewrite: impl FnMut(&mut Self, &Node, &[Value]) -> Values,
    ) -> Vec<Value> {
        assert_eq!(arguments.len(), graph.parameters().len(), "each parameter needs an argument");
        let outer = self.location.clone();
        let mut copies: FxHashMap<Value, Value> = graph.parameters().iter().copied().zip(arguments.to_vec()).collect();
        for (_, node) in graph.nodes().filter(|(_, node)| !matches!(node.op, Op::Parameter(_))) {
            let operands: Values = node.operands.iter().map(|operand| copies[operand]).collect();
            copies.extend(node.results.iter().copied().zip(rewrite(self, node, &operands)));
        }
        self.location = outer;
        graph.results.iter().map(|result| copies[result]).collect()
    }

    /// Builds a nested graph from a function of its parameters. An error within it becomes this builder's.
    pub fn region(
        &mut self,
        parameters: &[TensorType],
        body: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> Region {
        let mut inner = Builder { location: self.location.clone(), ..Builder::default() };
        let parameters: Values = parameters.iter().map(|ty| inner.parameter(ty.clone())).collect();
        inner.graph.results = body(&mut inner, &parameters);
        self.error = self.error.take().or(inner.error);
        Arc::new(inner.graph)
    }

    /// The first rule that was broken so far.
    pub fn status(&self) -> Result<(), Error> {
        self.error.clone().map_or(Ok(()), Err)
    }

    pub fn finish(mut self, results: &[Value]) -> Result<Graph, Error> {
        self.status()?;
        self.graph.results = results.to_vec();
        Ok(self.graph)
    }
}
