//! The rules of exchanges between devices.

use super::{Signature, Verdict, require};
use crate::{DType, Exchange, TensorType};

impl Signature<'_> {
    pub(super) fn ragged_all_to_all(&self) -> Verdict<TensorType> {
        let [operand, output, table] = self.exactly()?;
        let has_like_rows = operand.rank() > 0 && operand.shape.get(1..) == output.shape.get(1..);
        require!(
            has_like_rows && operand.dtype == output.dtype,
            "the operand and the output must have rows of one type"
        );
        require!(
            table.dtype == DType::I64 && matches!(table.shape[..], [2, _, 4]),
            "the table must be i64[2, slices, 4]"
        );
        Ok(output.clone())
    }

    pub(super) fn exchange(&self, exchange: &Exchange) -> Verdict<TensorType> {
        if let Exchange::RaggedAllToAll { .. } = exchange {
            return self.ragged_all_to_all();
        }
        let [operand] = self.exactly()?;
        let mut result = operand.clone();
        let mut receivers: Vec<u32> = match exchange {
            Exchange::Permute { pairs } => pairs.iter().map(|pair| pair.1).collect(),
            _ => {
                let groups = exchange.groups();
                let size = groups.first().map_or(0, Vec::len);
                require!(size > 0 && groups.iter().all(|group| group.len() == size), "the groups must be of one size");
                if matches!(exchange, Exchange::AllGather { .. }) {
                    result.shape.insert(0, size as u64);
                }
                let has_rows = operand.shape.first() == Some(&(size as u64));
                require!(has_rows || !exchange.splits(), "there must be a row for each member");
                require!(exchange.summed().is_none_or(|dtype| dtype == operand.dtype), "it sums another type");
                if matches!(exchange, Exchange::ReduceScatter { .. }) {
                    result.shape.remove(0);
                }
                groups.concat()
            }
        };
        receivers.sort_unstable();
        require!(receivers.windows(2).all(|pair| pair[0] != pair[1]), "a device receives twice");
        Ok(result)
    }
}
