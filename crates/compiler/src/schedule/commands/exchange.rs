//! Gives an exchange the kernels and the scratch that it needs.

use std::rc::Rc;

use executable::{ALIGNMENT, MAX_PEERS, SLICE_BYTES};
use ir::{DType, Exchange};

use crate::command::{Array, Arrays, Collective, Command};
use crate::emit;

/// A ragged exchange has its table as a second operand, and `to` holds its output already.
pub fn command(exchange: &Exchange, operands: &[Array], to: Array, arrays: &Arrays) -> Command {
    let members = exchange.groups().first().map_or(1, Vec::len) as u64;
    let bytes = arrays.bytes(operands[0].id);
    let row = if exchange.splits() { bytes / members } else { bytes };
    let gather = match *exchange {
        _ if row == 0 || members > MAX_PEERS as u64 => None,
        Exchange::RaggedAllToAll { row_bytes, .. } => {
            let slices = arrays.bytes(operands[1].id) / (2 * SLICE_BYTES);
            Some(emit::exchange::ragged(members, row_bytes, [bytes, arrays.bytes(to.id)], slices))
        }
        Exchange::AllReduce { in_parts: true, .. } => Some(emit::exchange::gather(members, row)),
        // Two devices have one link, which a copy fills.
        _ if members <= 2 => None,
        Exchange::AllGather { .. } => Some(emit::exchange::gather(members, row)),
        Exchange::AllToAll { .. } if row.is_multiple_of(ALIGNMENT) => Some(emit::exchange::gather(members, row)),
        _ => None,
    };
    let collective = Collective {
        exchange: exchange.clone(),
        from: operands[0].id,
        to: to.id,
        scratch: executable::scratch_bytes(exchange, bytes).map(|bytes| arrays.temporary(DType::U8, bytes).id),
        table: operands.get(1).map(|table| table.id),
        gather: gather.map(|kernel| arrays.intern(kernel)),
        sum: exchange.summed().map(|dtype| arrays.intern(emit::exchange::sum(members, row, dtype))),
    };
    Command::Exchange { collective: Rc::new(collective), ticket: None }
}
