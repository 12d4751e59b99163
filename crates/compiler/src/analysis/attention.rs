//! The sizes of an `Attention`.

use ir::{Attention, Graph, Node, Op};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttentionSizes {
    pub batch: u64,
    pub rows: u64,
    pub columns: u64,
    /// What each product contracts, and the length of each kind of value.
    pub heads: Vec<u64>,
    pub value_heads: Vec<u64>,
}

impl AttentionSizes {
    pub fn of(graph: &Graph, node: &Node) -> Self {
        let op = attention_of(node);
        let shape = |operand: usize| graph.shape(node.operands[operand]);
        Self {
            batch: shape(0)[0],
            rows: shape(0)[1],
            columns: shape(1)[1],
            heads: (0..op.products).map(|product| shape(op.factors(product)[0])[2]).collect(),
            value_heads: op.value_operands().map(|operand| shape(operand)[2]).collect(),
        }
    }
}

pub fn attention_of(node: &Node) -> &Attention {
    let Op::Attention(op) = &node.op else { unreachable!("{} is no attention", node.op.name()) };
    op
}

/// Whether an extra varies along the rows, and along the columns.
pub fn varies_along(graph: &Graph, node: &Node, operand: usize) -> [bool; 2] {
    [1, 2].map(|dim| graph.shape(node.operands[operand])[dim] > 1)
}
