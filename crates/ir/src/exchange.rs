//! What collectives become, and what a schedule stores of them.

use serde::{Deserialize, Serialize};

use crate::DType;

/// Data movement between devices, which are named by their [`Op::DeviceIndex`](crate::Op::DeviceIndex).
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Exchange {
    /// `[...]` to `[group size, ...]`: every member's array, in the group's order.
    AllGather { groups: Vec<Vec<u32>> },
    /// `[group size, ...]` to the same: row `j` of member `i` becomes row `i` of member `j`.
    AllToAll { groups: Vec<Vec<u32>> },
    /// Each `(source, destination)` pair moves the array. A source may repeat; a device that is no
    /// destination gets zeros.
    Permute { pairs: Vec<(u32, u32)> },
    /// `[group size, ...]` to `[...]`: member `j` gets the sum of every member's row `j`.
    ReduceScatter { groups: Vec<Vec<u32>>, dtype: DType },
    /// The sum of every member's array. `in_parts`, that is `[group size, ...]`, and each member adds up one row for all.
    /// Otherwise each adds up the whole, in one step.
    AllReduce { groups: Vec<Vec<u32>>, dtype: DType, in_parts: bool },
    /// An operand, an output and a table to that output, with slices of the members' operands written over it.
    ///
    /// The table is `i64[2, slices, 4]`: the slices that this member sends, and then those that it gets, with equally
    /// many for each member in turn. A slice is its first row in the operand, its number of rows, its first row in the
    /// output, and padding.
    RaggedAllToAll { groups: Vec<Vec<u32>>, row_bytes: u64 },
}

impl Exchange {
    /// A permutation has none.
    pub fn groups(&self) -> &[Vec<u32>] {
        match self {
            Exchange::AllGather { groups }
            | Exchange::AllToAll { groups }
            | Exchange::RaggedAllToAll { groups, .. }
            | Exchange::ReduceScatter { groups, .. }
            | Exchange::AllReduce { groups, .. } => groups,
            Exchange::Permute { .. } => &[],
        }
    }

    /// The type of the elements that it sums, unless it only moves bytes.
    pub fn summed(&self) -> Option<DType> {
        match *self {
            Exchange::ReduceScatter { dtype, .. } | Exchange::AllReduce { dtype, .. } => Some(dtype),
            _ => None,
        }
    }

    /// Whether the operand has a row for each member. Otherwise the whole of it goes to each that gets any.
    pub fn splits(&self) -> bool {
        matches!(
            self,
            Exchange::AllToAll { .. } | Exchange::ReduceScatter { .. } | Exchange::AllReduce { in_parts: true, .. }
        )
    }

    pub fn name(&self) -> &'static str {
        match self {
            Exchange::AllGather { .. } => "all_gather",
            Exchange::AllToAll { .. } => "all_to_all",
            Exchange::Permute { .. } => "collective_permute",
            Exchange::RaggedAllToAll { .. } => "ragged_all_to_all",
            Exchange::ReduceScatter { .. } => "reduce_scatter",
            Exchange::AllReduce { .. } => "all_reduce",
        }
    }
}
