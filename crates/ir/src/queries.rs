//! Questions that passes ask of types, operations and regions.

use cranelift_entity::SecondaryMap;
use smallvec::{SmallVec, smallvec};

use crate::{
    Attention, BinaryOp, Collective, CollectiveKind, DType, Dims, Graph, IndexedDims, Literal, Manual, Node, Number,
    Op, Region, Shape, Spmd, TensorType, Value,
};

/// The dimensions below `rank` that are not among `dims`, ascending.
pub fn other_dims(rank: usize, dims: &[usize]) -> Dims {
    (0..rank).filter(|dim| !dims.contains(dim)).collect()
}

/// The extents of some dimensions of a shape.
pub fn extents(shape: &[u64], dims: &[usize]) -> Shape {
    dims.iter().map(|&dim| shape[dim]).collect()
}

/// Whether `dims` has each dimension below `rank` once.
pub fn is_permutation(dims: &[usize], rank: usize) -> bool {
    dims.len() == rank && (0..rank).all(|dim| dims.contains(&dim))
}

/// The permutation that undoes this one.
pub fn inverse_permutation(permutation: &[usize]) -> Dims {
    let mut inverse = Dims::from_elem(0, permutation.len());
    for (to, &from) in permutation.iter().enumerate() {
        inverse[from] = to;
    }
    inverse
}

/// The distance in elements between neighbours along each dimension of a row-major array.
pub fn strides(shape: &[u64]) -> Shape {
    (0..shape.len()).map(|dim| shape[dim + 1..].iter().product()).collect()
}

impl DType {
    /// The complex type with parts of this type; a complex type is its own.
    pub fn complex(self) -> Option<DType> {
        match self.real() {
            DType::F32 => Some(DType::C64),
            DType::F64 => Some(DType::C128),
            _ => None,
        }
    }
}

impl TensorType {
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self::new(dtype, &self.shape)
    }

    pub fn with_shape(&self, shape: &[u64]) -> Self {
        Self::new(self.dtype, shape)
    }
}

impl BinaryOp {
    /// The number that changes nothing, for the operations that are associative and commutative.
    pub fn identity(self, dtype: DType) -> Option<Number> {
        match self {
            BinaryOp::Add | BinaryOp::Or | BinaryOp::Xor => Some(0.into()),
            BinaryOp::Multiply => Some(1.into()),
            BinaryOp::And => Some((-1).into()),
            BinaryOp::Max => Some(dtype.lowest()),
            BinaryOp::Min => Some(dtype.highest()),
            _ => None,
        }
    }
}

impl IndexedDims {
    /// The operand dimension that each of `window` runs along.
    pub fn operand_window(&self, operand_rank: usize) -> Dims {
        other_dims(operand_rank, &[&self.collapsed[..], &self.operand_batch].concat())
    }
}

macro_rules! regions {
    ($op:expr, $unbox:ident) => {
        match $op {
            Op::Reduce { combine, .. }
            | Op::ReduceWindow { combine, .. }
            | Op::Scatter { combine, .. }
            | Op::Scan { combine, .. } => smallvec![combine],
            Op::Attention(attention) => {
                let Attention { weights, .. } = attention.$unbox();
                smallvec![weights]
            }
            Op::Sort { less, .. } => smallvec![less],
            Op::SelectAndScatter { select, scatter, .. } => smallvec![select, scatter],
            Op::While { condition, body } => smallvec![condition, body],
            Op::Case { branches } => branches.into_iter().collect(),
            Op::Spmd(op) => match op.$unbox() {
                Spmd::Manual(Manual { body, .. }) => smallvec![body],
                Spmd::Collective(Collective {
                    kind: CollectiveKind::AllReduce(combine) | CollectiveKind::ReduceScatter { combine, .. },
                    ..
                }) => smallvec![combine],
                _ => smallvec![],
            },
            _ => smallvec![],
        }
    };
}

impl Op {
    pub fn regions(&self) -> SmallVec<[&Region; 2]> {
        regions!(self, as_ref)
    }

    pub fn regions_mut(&mut self) -> SmallVec<[&mut Region; 2]> {
        regions!(self, as_mut)
    }

    pub fn spmd(&self) -> Option<&Spmd> {
        if let Op::Spmd(op) = self { Some(op) } else { None }
    }

    /// Whether each element of the result depends only on the operands' elements at the same position. That also
    /// holds of a `Bitcast` between types of one width, which this does not cover.
    pub fn is_elementwise(&self) -> bool {
        use Op::*;
        matches!(self, Unary(_) | Binary(_) | Compare { .. } | Select | Fma | Convert | ReducePrecision { .. })
    }

    /// Whether tokens may be among the operands and results.
    pub fn takes_tokens(&self) -> bool {
        use Op::*;
        matches!(self, Parameter(_) | While { .. } | Case { .. } | Barrier | AfterAll | Send { .. } | Receive { .. })
            || matches!(self, CustomCall(_))
            || matches!(self.spmd(), Some(crate::Spmd::Manual(_)))
    }

    /// Whether two nodes of this operation on the same operands may become one.
    pub fn is_shareable(&self) -> bool {
        match self {
            Op::CustomCall(call) => !call.has_side_effect,
            Op::Exchange(_) | Op::Transfer(_) | Op::Access(_) => false,
            // Comparing loops and branches would cost as much as their size at each level of nesting.
            other => !other.takes_tokens(),
        }
    }

    /// Whether the operation must run even if nothing reads its results.
    pub fn has_effects(&self) -> bool {
        matches!(self, Op::Send { .. } | Op::Receive { .. } | Op::Sink)
            || matches!(self, Op::CustomCall(call) if call.has_side_effect)
            || matches!(self, Op::Access(access) if access.kind != crate::AccessKind::Load)
            || self.regions().iter().any(|region| region.nodes().any(|(_, node)| node.op.has_effects()))
    }
}

impl Graph {
    /// Visits each node of this graph and of the graphs within it, with the graph that it belongs to.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Graph, &'a Node)) {
        for (_, node) in self.nodes() {
            visit(self, node);
            for region in node.op.regions() {
                region.walk(visit);
            }
        }
    }

    /// Whether any operation of this graph, or of the graphs within it, passes the test.
    pub fn any_op(&self, test: &impl Fn(&Op) -> bool) -> bool {
        self.nodes().any(|(_, node)| test(&node.op) || node.op.regions().iter().any(|region| region.any_op(test)))
    }

    /// How often each value is an operand or a result of the graph.
    pub fn reader_counts(&self) -> SecondaryMap<Value, u32> {
        let mut counts = SecondaryMap::new();
        for &value in self.nodes().flat_map(|(_, node)| &node.operands).chain(&self.results) {
            counts[value] += 1;
        }
        counts
    }

    /// The constant that `value` is, if it is one.
    pub fn literal(&self, value: Value) -> Option<&Literal> {
        match &self.def(value).op {
            Op::Constant(literal) => Some(literal),
            _ => None,
        }
    }

    /// The associative and commutative operation that this combiner applies to its two parameters, if that is all
    /// that it does.
    pub fn as_binary(&self) -> Option<BinaryOp> {
        let (&[a, b], &[result]) = (self.parameters(), &self.results[..]) else { return None };
        let node = self.def(result);
        let Op::Binary(op) = node.op else { return None };
        let direct = node.operands[..] == [a, b] || node.operands[..] == [b, a];
        (direct && op.identity(self.dtype(a)).is_some()).then_some(op)
    }
}
