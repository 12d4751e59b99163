//! The rule of a custom call.

use super::{Signature, Verdict, require};
use crate::{BufferView, CustomCall, DType, is_permutation};

impl Signature<'_> {
    pub(super) fn custom_call(&self, call: &CustomCall) -> Verdict {
        let arrays = Vec::from_iter(self.operands.iter().copied().chain(self.stated));
        require!(
            call.buffers.len() == arrays.len() && call.aliases.len() == self.stated.len(),
            "it has another number of buffers"
        );
        let mut batch = None;
        for (view, array) in call.buffers.iter().zip(&arrays) {
            if let BufferView::Transposed(dims) = view {
                require!(is_permutation(dims, array.rank()), "{dims:?} is no layout of {array}");
            }
            if array.dtype != DType::Token {
                let buffer = view.buffer_type(array);
                let own = buffer.shape.get(..call.batch_dims).map(<[u64]>::to_vec);
                require!(own.is_some() && *batch.get_or_insert(own.clone()) == own, "{buffer} has another batch");
            }
        }
        for (number, (alias, result)) in call.aliases.iter().zip(self.stated).enumerate() {
            let Some(operand) = *alias else { continue };
            let fits = self.operands.get(operand).is_some_and(|operand| operand.bytes() == result.bytes());
            require!(fits && !call.aliases[..number].contains(alias), "result {number} cannot be operand {operand}");
        }
        Ok(self.stated.into())
    }
}
