//! What a program for several devices holds until it is partitioned: shardings, manual regions and collectives.
//! None of it reaches a code generator.

use std::sync::Arc;

use crate::{BinaryOp, Dims, Region};

/// The most devices of one program: far more than a machine has, and few enough to keep tables of.
pub const MAX_DEVICES: u64 = 1 << 12;

/// A way to tell partitions apart. Meshes, their device orders and lists of tiles all come down to such axes, of
/// prime sizes, so shardings compare alike however they were written.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Axis {
    pub size: u32,
    /// The coordinate of each partition. Every coordinate occurs equally often.
    pub coordinates: Arc<[u32]>,
}

/// Axes that count together, major to minor.
pub type Axes = Vec<Axis>;

impl Axis {
    /// The prime factors of the axis on which the partitions have these coordinates, all below `size`.
    pub fn factors(size: u32, coordinates: &[u32]) -> Axes {
        let mut axes = Vec::new();
        let mut stride = size;
        while let Some(size) = (2..=stride).find(|&factor| stride.is_multiple_of(factor)) {
            stride /= size;
            axes.push(Axis { size, coordinates: coordinates.iter().map(|each| each / stride % size).collect() });
        }
        axes
    }

    /// The number of positions along `axes` together.
    pub fn count<'a>(axes: impl IntoIterator<Item = &'a Axis>) -> u64 {
        axes.into_iter().fold(1, |count, axis| count.saturating_mul(axis.size.into()))
    }

    /// The position of a partition along `axes` together.
    pub fn position<'a>(axes: impl IntoIterator<Item = &'a Axis>, partition: usize) -> u64 {
        axes.into_iter().fold(0, |major, axis| major * u64::from(axis.size) + u64::from(axis.coordinates[partition]))
    }

    /// Deals all the partitions, in the given order, into groups that run along `axes`, which are independent.
    pub fn groups(axes: &[Axis], partitions: &[u32]) -> Vec<Vec<u32>> {
        let size = Axis::count(axes) as usize;
        let mut groups = vec![vec![0; size]; partitions.len() / size];
        let mut filled = vec![0; size];
        for &partition in partitions {
            let position = Axis::position(axes, partition as usize) as usize;
            groups[filled[position]][position] = partition;
            filled[position] += 1;
        }
        groups
    }

    /// Whether every position along `axes` has equally many partitions, as the axes of one sharding must.
    pub fn independent<'a>(axes: impl IntoIterator<Item = &'a Axis> + Clone) -> bool {
        let Some(partitions) = axes.clone().into_iter().next().map(|axis| axis.coordinates.len()) else { return true };
        let count = Axis::count(axes.clone());
        let alike = axes.clone().into_iter().all(|axis| axis.coordinates.len() == partitions);
        if !alike || !(partitions as u64).is_multiple_of(count) {
            return false;
        }
        let mut members = vec![0; count as usize];
        for partition in 0..partitions {
            members[Axis::position(axes.clone(), partition) as usize] += 1;
        }
        members.iter().all(|&each| each == members[0])
    }
}

/// How a program asks for an array to be spread over the partitions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sharding {
    /// The axes that cut each dimension.
    pub dims: Vec<Axes>,
    /// The dimensions to which the compiler may add axes.
    pub open: Dims,
    /// The axes along which partitions hold terms that `reduction` has yet to combine.
    pub unreduced: Axes,
    pub reduction: BinaryOp,
}

impl Sharding {
    pub fn new(dims: Vec<Axes>) -> Self {
        Self { dims, open: Dims::new(), unreduced: Axes::new(), reduction: BinaryOp::Add }
    }

    pub fn replicated(rank: usize) -> Self {
        Self::new(vec![Axes::new(); rank])
    }

    pub fn axes(&self) -> impl Iterator<Item = &Axis> + Clone {
        self.dims.iter().flatten().chain(&self.unreduced)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Spmd {
    ReplicaId,
    PartitionId,
    /// Returns its operand, sharded so.
    Constrain(Sharding),
    /// Returns its operand. All the arrays with one number are to be sharded alike.
    Alike(i64),
    /// `I32[partitions, rank]`: which tile of its operand each partition holds, along each dimension.
    TileIndices,
    Manual(Manual),
    Collective(Collective),
}

/// A region that sees only its own partition's part of each array along some axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Manual {
    pub axes: Axes,
    /// One for each operand. In each dimension, those of `axes` come first.
    pub inputs: Vec<Sharding>,
    /// One for each result, likewise.
    pub outputs: Vec<Sharding>,
    pub body: Region,
}

/// StableHLO's collectives, on one array.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Collective {
    pub kind: CollectiveKind,
    /// None at all stands for one group of all.
    pub groups: Vec<Vec<u32>>,
    pub members: Members,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CollectiveKind {
    AllReduce(Region),
    ReduceScatter {
        dim: usize,
        combine: Region,
    },
    AllGather {
        dim: usize,
    },
    AllToAll {
        split: usize,
        concatenate: usize,
    },
    /// As [`Exchange::RaggedAllToAll`](crate::Exchange::RaggedAllToAll), with its three operands.
    RaggedAllToAll,
    /// From the first of each group. A device in no group gets zeros.
    Broadcast,
    /// Each group is a source and a destination.
    Permute,
}

/// What the numbers in a collective's groups stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Members {
    /// Replicas, within each partition.
    Replicas,
    /// Partitions, within each replica.
    Partitions,
    /// Replicas with all their partitions.
    WholeReplicas,
    /// Devices, by their [`Op::DeviceIndex`](crate::Op::DeviceIndex).
    Devices,
}
