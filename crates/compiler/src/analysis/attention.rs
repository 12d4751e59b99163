//! The operands and the sizes of an `Attention`.

use ir::{Graph, Node};

pub const QUERIES: usize = 0;
pub const KEYS: usize = 1;
pub const VALUES: usize = 2;
/// The first of the operands that only the score's region reads, such as a bias or a mask.
pub const EXTRAS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttentionSizes {
    pub batch: u64,
    pub queries: u64,
    pub keys: u64,
    /// The length of a query or a key.
    pub head: u64,
    /// The length of a value.
    pub value_head: u64,
}

impl AttentionSizes {
    pub fn of(graph: &Graph, node: &Node) -> Self {
        let queries = graph.shape(node.operands[QUERIES]);
        let values = graph.shape(node.operands[VALUES]);
        Self { batch: values[0], queries: queries[1], keys: values[1], head: queries[2], value_head: values[2] }
    }
}
