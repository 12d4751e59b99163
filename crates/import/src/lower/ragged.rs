//! The all-to-all of slices whose sizes are computed.
//!
//! Each sender cuts its slices to what lies within the operand and the output, and tells their receivers. So both ends
//! of a slice agree on it, whatever the program has computed.

use ir::{BinaryOp, Collective, CollectiveKind, DType, Members, Op, Spmd, Values};

use super::{Lowering, Site, one};
use crate::error::{Result, ensure, invalid};

impl Lowering<'_> {
    pub(super) fn ragged_all_to_all(&mut self, site: &Site) -> Result<Values> {
        let [operand, output, input_offsets, sizes, output_offsets, _received_sizes] = site.exactly()?;
        let config = site.backend_config()?;
        let groups = self.groups(config.get("replica_groups"))?;
        let members = if config.int_or("channel_id", 0i64)? > 0 { Members::Partitions } else { Members::Replicas };
        let b = &mut self.builder;
        let devices = groups.first().map_or(0, Vec::len) as u64;
        let (&[sent_rows, ..], &[rows, ..], &[slices]) = (b.shape(operand), b.shape(output), b.shape(sizes)) else {
            return Err(invalid!("it takes arrays of rows, and lists of offsets and sizes"));
        };
        ensure!(devices > 0 && slices.is_multiple_of(devices), "{slices} slices do not go to {devices} devices");
        if slices == 0 || b.ty(operand).bytes() == 0 || b.ty(output).bytes() == 0 {
            return one(output);
        }

        let column = [1, slices, 1];
        let [from, to, size] = [input_offsets, output_offsets, sizes].map(|list| {
            let wide = b.convert(list, DType::I64);
            b.reshape(wide, &column)
        });
        let [zero, operand_rows, output_rows] = [0, sent_rows, rows].map(|number| b.splat(DType::I64, &column, number));
        // The rows of a slice that lie before either array, as a negative number.
        let lowest = b.binary(BinaryOp::Min, from, to);
        let before = b.binary(BinaryOp::Min, lowest, zero);
        let [from, to] = [from, to].map(|start| b.binary(BinaryOp::Subtract, start, before));
        let mut size = b.binary(BinaryOp::Add, size, before);
        for (extent, start) in [(operand_rows, from), (output_rows, to)] {
            let room = b.binary(BinaryOp::Subtract, extent, start);
            size = b.binary(BinaryOp::Min, size, room);
        }
        let size = b.binary(BinaryOp::Max, size, zero);
        let sent = b.concatenate(&[from, size, to, zero], 2);
        b.status()?;

        let collective = |kind| Op::Spmd(Spmd::Collective(Collective { kind, groups: groups.clone(), members }).into());
        let swap = collective(CollectiveKind::AllToAll { split: 1, concatenate: 1 });
        let received = b.emit(swap, &[sent], b.ty(sent).clone());
        let table = b.concatenate(&[sent, received], 0);
        one(b.emit(collective(CollectiveKind::RaggedAllToAll), &[operand, output, table], b.ty(output).clone()))
    }
}
