//! The devices that take part in a collective together.

use ir::{Collective, CollectiveKind, Members};

use crate::{Devices, Error, Result};

/// Groups of device numbers, each in the order of its members. Those of a permutation are its pairs.
#[derive(Clone, PartialEq)]
pub(super) struct Groups(pub Vec<Vec<u32>>);

impl Groups {
    pub fn new(collective: &Collective, devices: &Devices) -> Result<Self> {
        let &Devices { replicas, partitions, .. } = devices;
        let pairs = collective.kind == CollectiveKind::Permute;
        let count = match collective.members {
            Members::Replicas | Members::WholeReplicas => replicas,
            Members::Partitions => partitions,
            Members::Devices => replicas * partitions,
        };
        let everyone = [(0..count).collect()];
        let stated = if collective.groups.is_empty() && !pairs { &everyone[..] } else { &collective.groups };
        let mut members = stated.concat();
        members.sort_unstable();
        let valid = match collective.kind {
            CollectiveKind::Permute => stated.iter().all(|pair| pair.len() == 2),
            CollectiveKind::Broadcast => members.windows(2).all(|pair| pair[0] != pair[1]),
            _ => members == everyone[0],
        };
        if !valid || members.last().is_some_and(|&last| last >= count) || stated.iter().any(Vec::is_empty) {
            return Err(Error::Invalid(format!("a collective among {count} members has the groups {stated:?}")));
        }

        let copies = |copies: u32, device: &dyn Fn(u32, u32) -> u32| {
            let copy =
                |copy| stated.iter().map(move |group| group.iter().map(|&member| device(copy, member)).collect());
            (0..copies).flat_map(copy).collect()
        };
        let groups = match collective.members {
            Members::Replicas => copies(partitions, &|partition, replica| replica * partitions + partition),
            Members::Partitions => copies(replicas, &|replica, partition| replica * partitions + partition),
            Members::Devices => stated.to_vec(),
            Members::WholeReplicas => {
                let within = |group: &[u32], partition| {
                    group.iter().map(|replica| replica * partitions + partition).collect::<Vec<_>>()
                };
                stated
                    .iter()
                    .map(|group| (0..partitions).flat_map(|partition| within(group, partition)).collect())
                    .collect()
            }
        };
        Ok(Self(groups))
    }

    /// The size that all the groups have, if there is one.
    pub fn size(&self) -> Option<u64> {
        let size = self.0.first()?.len();
        self.0.iter().all(|group| group.len() == size).then_some(size as u64)
    }

    /// The first device of each group as a source, with each from the position `first` on as its destination.
    pub fn pairs(&self, first: usize) -> Vec<(u32, u32)> {
        self.0.iter().flat_map(|group| group[first..].iter().map(|&to| (group[0], to))).collect()
    }
}
