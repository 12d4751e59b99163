//! Operations between devices.

use ir::{Axis, Builder, Collective, CollectiveKind, Graph, Members, Op, Spmd, Value, Values};

use super::{Lowering, Site, one};
use crate::error::{Error, Result, ensure, invalid, unsupported};
use crate::limits;
use crate::syntax::{Attribute, AxisName};

impl<'a> Lowering<'a> {
    /// `None` for an operation of another kind.
    pub(super) fn collective(&mut self, site: &Site<'a>) -> Result<Option<Values>> {
        let attributes = site.attributes;
        let kind = match site.op.kind() {
            "replica_id" => return self.emit(Op::Spmd(Spmd::ReplicaId.into()), site).map(Some),
            "partition_id" => return self.emit(Op::Spmd(Spmd::PartitionId.into()), site).map(Some),
            // The members other than the root may hold anything, so they may hold the result too.
            "all_reduce" | "collective_reduce" => CollectiveKind::AllReduce(self.closed(&site.regions::<1>()?[0])?),
            "cross-replica-sum" => {
                CollectiveKind::AllReduce(self.builder.combiner(ir::BinaryOp::Add, site.ty()?.dtype))
            }
            "reduce_scatter" => CollectiveKind::ReduceScatter {
                dim: attributes.int("scatter_dimension")?,
                combine: self.closed(&site.regions::<1>()?[0])?,
            },
            "all_gather" => CollectiveKind::AllGather { dim: attributes.int("all_gather_dim")? },
            "all_to_all" => CollectiveKind::AllToAll {
                split: attributes.int("split_dimension")?,
                concatenate: attributes.int("concat_dimension")?,
            },
            "collective_broadcast" => CollectiveKind::Broadcast,
            "collective_permute" => CollectiveKind::Permute,
            _ => return Ok(None),
        };
        if attributes.flag("has_dynamic_root")? {
            return Err(unsupported!("a collective whose root is computed"));
        }
        let spans_partitions =
            matches!(site.op.kind(), "all_reduce" | "collective_reduce" | "reduce_scatter" | "all_gather");
        let members = match (attributes.int_or("channel_id", 0i64)? > 0, attributes.flag("use_global_device_ids")?) {
            (_, true) => Members::Devices,
            (false, _) => Members::Replicas,
            (true, _) if spans_partitions => Members::WholeReplicas,
            (true, _) => Members::Partitions,
        };
        let groups = match kind {
            CollectiveKind::Permute => self.groups(attributes.get("source_target_pairs"))?,
            _ => self.groups(attributes.get("replica_groups"))?,
        };
        ensure!(site.operands.len() == site.types.len(), "it gives a result for each operand");
        let op = Op::Spmd(Spmd::Collective(Collective { kind, groups, members }).into());
        let each = |(&operand, ty): (&Value, &ir::TensorType)| {
            let promoted = self.builder.convert(operand, ty.dtype);
            self.builder.emit(op.clone(), &[promoted], ty.clone())
        };
        Ok(Some(site.operands.iter().zip(&site.types).map(each).collect()))
    }

    /// A `recv` from other devices permutes what the earliest open `send` with the same pairs was given.
    pub(super) fn device_transfer(&mut self, site: &Site) -> Result<Values> {
        let groups = self.groups(site.attributes.get("source_target_pairs"))?;
        if site.op.kind() == "send" {
            let [data, token] = site.exactly()?;
            limits::OPEN_SENDS.check(self.sends.len())?;
            self.sends.push((groups, data));
            return one(token);
        }
        let sent = self.sends.iter().position(|send| send.0 == groups).ok_or_else(|| {
            Error::Unimplemented(format!("Expected send to match recv: its region has no earlier one over {groups:?}"))
        })?;
        let members =
            if site.attributes.int_or("channel_id", 0i64)? > 0 { Members::Partitions } else { Members::Replicas };
        let op = Op::Spmd(Spmd::Collective(Collective { kind: CollectiveKind::Permute, groups, members }).into());
        Ok([self.builder.infer(op, &[self.sends.remove(sent).1]), site.first()?][..].into())
    }

    /// Ends the open graph.
    pub(super) fn finish(&mut self, outer: Builder, results: &[Value]) -> Result<Graph> {
        let graph = std::mem::replace(&mut self.builder, outer).finish(results)?;
        match self.sends.first() {
            Some((pairs, _)) => Err(unsupported!("a `send` over {pairs:?} that no `recv` follows in its region")),
            None => Ok(graph),
        }
    }

    pub(super) fn groups(&mut self, attribute: Option<&Attribute>) -> Result<Vec<Vec<u32>>> {
        let rows = match attribute {
            None => Vec::new(),
            Some(Attribute::MeshGroups(groups)) => return self.mesh_groups(&groups.0, &groups.1),
            Some(matrix) => matrix.as_rows()?,
        };
        // Rows of groups of unequal sizes are filled up with -1.
        let member = |&number: &i64| {
            limits::DEVICES.check(number.max(0))?;
            u32::try_from(number).map_err(|_| invalid!("a group has the member {number}"))
        };
        rows.iter().map(|row| row.iter().filter(|&&number| number != -1).map(member).collect()).collect()
    }

    /// The devices that differ only along the named axes, in the order of those.
    fn mesh_groups(&mut self, mesh: &Attribute, names: &[AxisName]) -> Result<Vec<Vec<u32>>> {
        let mesh = self.mesh(mesh)?;
        let axes = mesh.axes(names)?;
        ensure!(Axis::independent(&axes), "a group names an axis twice");
        Ok(Axis::groups(&axes, &mesh.devices))
    }
}
