//! The rules of shardings, manual regions and collectives.

use smallvec::smallvec;

use super::regions::{check_combiner, check_region};
use super::{Signature, Types, Verdict, check_dims, require};
use crate::{Axis, CollectiveKind, DType, Manual, Sharding, Spmd, TensorType};

/// Checks that `sharding` can be asked of an array of this type.
pub fn check_sharding(sharding: &Sharding, ty: &TensorType) -> Result<(), String> {
    require!(sharding.dims.len() == ty.rank(), "a sharding of {} dimensions is asked of {ty}", sharding.dims.len());
    require!(Axis::independent(sharding.axes()), "a sharding uses an axis twice");
    check_dims(&sharding.open, ty.rank())
}

impl Signature<'_> {
    pub(super) fn spmd(&self, op: &Spmd) -> Verdict {
        let single = match op {
            Spmd::ReplicaId | Spmd::PartitionId => self.exactly::<0>().map(|[]| TensorType::scalar(DType::U32))?,
            Spmd::Alike(_) => self.alike::<1>()?.clone(),
            Spmd::TileIndices => {
                TensorType::new(DType::I32, &[self.stated_shape(2)?[0], self.alike::<1>()?.rank() as u64])
            }
            Spmd::Constrain(sharding) => {
                let [operand] = self.exactly()?;
                check_sharding(sharding, operand)?;
                operand.clone()
            }
            Spmd::Manual(manual) => {
                let takes = local_types(manual, &manual.inputs, self.operands.iter().copied())?;
                check_region(&manual.body, &takes, &local_types(manual, &manual.outputs, self.stated.iter())?)?;
                return Ok(self.stated.into());
            }
            Spmd::Collective(collective) => self.collective(&collective.kind)?,
        };
        Ok(smallvec![single])
    }

    /// The size of a group may depend on the number of devices, so the extents that follow from it are checked when
    /// the collective is expanded.
    fn collective(&self, kind: &CollectiveKind) -> Verdict<TensorType> {
        if *kind == CollectiveKind::RaggedAllToAll {
            return self.ragged_all_to_all();
        }
        let [operand] = self.exactly()?;
        if let CollectiveKind::AllReduce(combine) | CollectiveKind::ReduceScatter { combine, .. } = kind {
            check_combiner(combine, &[operand])?;
        }
        let resized = match *kind {
            CollectiveKind::ReduceScatter { dim, .. } | CollectiveKind::AllGather { dim } => [dim, dim],
            CollectiveKind::AllToAll { split, concatenate } => [split, concatenate],
            _ => return Ok(operand.clone()),
        };
        let shape = self.stated_shape(operand.rank())?;
        let mut result = operand.clone();
        for dim in resized {
            check_dims(&[dim], operand.rank())?;
            result.shape[dim] = shape[dim];
        }
        Ok(result)
    }
}

/// The types that a manual region sees of arrays with these shardings.
fn local_types<'a>(
    manual: &Manual,
    shardings: &[Sharding],
    types: impl ExactSizeIterator<Item = &'a TensorType>,
) -> Verdict<Types> {
    require!(shardings.len() == types.len(), "each operand and result needs a sharding");
    let local = |(sharding, ty): (&Sharding, &TensorType)| {
        check_sharding(sharding, ty)?;
        let free = sharding.axes().filter(|axis| !manual.axes.contains(axis));
        require!(Axis::independent(free.chain(&manual.axes)), "a sharding's axes overlap the manual ones");
        let mut local = ty.clone();
        for (extent, axes) in local.shape.iter_mut().zip(&sharding.dims) {
            require!(axes.is_sorted_by_key(|axis| !manual.axes.contains(axis)), "manual axes must come first");
            let parts = Axis::count(axes.iter().filter(|axis| manual.axes.contains(axis)));
            require!(extent.is_multiple_of(parts), "{ty} cannot be cut into {parts} equal parts");
            *extent /= parts;
        }
        Ok(local)
    };
    shardings.iter().zip(types).map(local).collect()
}
