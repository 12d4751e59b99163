//! A call of a function that the user has registered under a name, and that enqueues its own work.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{DType, Dims, TensorType, extents, inverse_permutation};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CustomCall {
    pub callee: Arc<Callee>,
    /// It runs even if nothing reads its results, and in order with the others that have one.
    pub has_side_effect: bool,
    /// For each result, the operand that it starts as.
    pub aliases: Vec<Option<usize>>,
    /// For each operand and then each result.
    pub buffers: Vec<BufferView>,
    /// Along this many first dimensions of all its buffers, each part may be computed by itself.
    pub batch_dims: usize,
}

/// How the function sees an array of the graph.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum BufferView {
    /// Dimension `i` of the array is dimension `dims[i]` of the buffer.
    Transposed(Dims),
    /// The array is the bytes of a buffer of this type, which has two elements in each. Only the compiler makes it.
    Packed(TensorType),
}

impl BufferView {
    pub fn buffer_type(&self, array: &TensorType) -> TensorType {
        match self {
            BufferView::Transposed(dims) => array.with_shape(&extents(&array.shape, &inverse_permutation(dims))),
            BufferView::Packed(ty) => ty.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Callee {
    pub target: String,
    pub config: CallConfig,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CallConfig {
    /// For a handler of XLA's FFI.
    Typed(Attributes),
    /// For a plain function of a stream, pointers and these bytes.
    Legacy(#[serde(with = "serde_bytes")] Vec<u8>),
}

pub type Attributes = BTreeMap<String, Attribute>;

/// Numbers are little-endian.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Attribute {
    Scalar(DType, u64),
    Array(DType, #[serde(with = "serde_bytes")] Vec<u8>),
    String(#[serde(with = "serde_bytes")] Vec<u8>),
    Dictionary(Attributes),
}
