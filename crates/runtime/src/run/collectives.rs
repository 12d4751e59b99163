//! Data movement between the devices of a run.

use executable::{Exchange, MemoryKind};
use hip::Address;

use crate::Result;
use crate::transfer::{Move, PeerCopier, Place};

/// Where one device's operand and result are.
#[derive(Clone, Copy)]
pub struct Member {
    pub from: Address,
    pub to: Address,
}

/// A way to move data between devices. All that a program's collectives need from the machine is behind this.
pub trait Collectives {
    /// Enqueues an exchange of operands of `size` bytes on the members' queues, without waiting for them. `members` has
    /// an entry for each device of the run; those that are there include every partner of each other.
    fn exchange(&mut self, exchange: &Exchange, size: u64, members: &[Option<Member>]) -> Result<()>;
}

/// Leaves out the members that have a partner who has not arrived.
pub fn keep_complete(exchange: &Exchange, members: &mut [Option<Member>]) {
    let mut dismiss_unless_whole = |group: &[u32]| {
        let present = group.iter().filter(|&&device| members[device as usize].is_some()).count();
        let dismissed = present > 0 && present < group.len();
        if dismissed {
            for &device in group {
                members[device as usize] = None;
            }
        }
        dismissed
    };
    match exchange {
        Exchange::AllGather { groups } | Exchange::AllToAll { groups } => {
            for group in groups {
                dismiss_unless_whole(group);
            }
        }
        Exchange::Permute { pairs } => while pairs.iter().any(|&(from, to)| dismiss_unless_whole(&[from, to])) {},
        _ => {}
    }
}

/// Between the devices of one process, each receiver copies what it needs.
impl Collectives for PeerCopier<'_> {
    fn exchange(&mut self, exchange: &Exchange, size: u64, members: &[Option<Member>]) -> Result<()> {
        let mut moves = Vec::new();
        let mut add = |(sender, from): (u32, u64), (receiver, to): (u32, u64), size| {
            let place = |device, address| Place { device: device as usize, memory: MemoryKind::Device, address };
            if let (Some(source), Some(destination)) = (members[sender as usize], members[receiver as usize]) {
                let from = source.from.offset(from);
                let to = destination.to.offset(to);
                moves.push(Move { from: place(sender, from), to: place(receiver, to), size });
            }
        };
        match exchange {
            Exchange::AllGather { groups } | Exchange::AllToAll { groups } => {
                let splits = matches!(exchange, Exchange::AllToAll { .. });
                for group in groups {
                    let count = group.len();
                    let row = if splits { size / count as u64 } else { size };
                    // Each receiver starts at its neighbour, so that no sender serves them all at once.
                    for (j, i) in (0..count).flat_map(|j| (1..=count).map(move |step| (j, (j + step) % count))) {
                        add((group[i], if splits { j as u64 * row } else { 0 }), (group[j], i as u64 * row), row);
                    }
                }
            }
            Exchange::Permute { pairs } => {
                for &(sender, receiver) in pairs {
                    add((sender, 0), (receiver, 0), size);
                }
                for (index, member) in members.iter().enumerate() {
                    let receives = pairs.iter().any(|&(_, receiver)| receiver as usize == index);
                    if let Some(member) = member.filter(|_| !receives && size > 0) {
                        self.device(index).queue().stream()?.zero(member.to, size)?;
                    }
                }
            }
            other => return Err(crate::Error::Internal(format!("{} is not a step", other.name()))),
        }
        self.copy(&moves)
    }
}
