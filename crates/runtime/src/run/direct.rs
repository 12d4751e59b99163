//! Exchanges among devices that can all read each other: each runs one kernel that reads all its peers at once.
//!
//! Events order the kernels, so none waits for another's memory. The devices meet before each kernel, since its operands
//! must be ready, and after the last, since then they may change. To meet, the first device waits for all the others and
//! they wait for it, which takes a number of calls in proportion to the devices and not to their pairs.

use executable::{Exchange, MAX_PEERS};

use super::group::{Group, Member};
use crate::Result;
use crate::queue::StreamKind;

pub fn is_possible(group: &Group) -> bool {
    let has_kernels = |member: &Member| match group.exchange {
        Exchange::ReduceScatter { .. } | Exchange::AllReduce { in_parts: false, .. } => group.seats.len() <= MAX_PEERS,
        _ => member.kernels.gather.is_some(),
    };
    let reaches_all = |member: &Member| {
        group.members().all(|(_, peer)| peer.share == member.share || member.device().reaches(peer.device()))
    };
    group.seats.iter().all(|seat| seat.member().is_some_and(has_kernels))
        && group.members().all(|(_, member)| reaches_all(member))
}

pub fn enqueue(group: &Group, stream: StreamKind) -> Result<()> {
    let label = group.exchange.name();
    let members = Vec::from_iter(group.members().map(|(_, member)| member));
    let in_parts = matches!(group.exchange, Exchange::AllReduce { in_parts: true, .. });
    in_step(&members, stream, if in_parts { 2 } else { 1 }, |phase, rank| {
        let own = members[rank];
        let offset = if group.exchange.splits() { rank as u64 * group.row() } else { 0 };
        let rows = members.iter().map(|member| member.from.offset(offset));
        match (in_parts, phase) {
            (true, 0) => own.launch(stream, label, own.kernels.sum, rows, own.scratch),
            (true, _) => own.launch(stream, label, own.kernels.gather, members.iter().map(|it| it.scratch), own.to),
            _ if group.exchange.summed().is_some() => own.launch(stream, label, own.kernels.sum, rows, own.to),
            _ => {
                own.launch(stream, label, own.kernels.gather, rows.chain(own.kernels.table.map(|_| own.table)), own.to)
            }
        }
    })
}

/// Has `work` enqueue each phase for each rank. The members meet before every phase, and after the last.
fn in_step(
    members: &[&Member],
    stream: StreamKind,
    phases: usize,
    work: impl Fn(usize, usize) -> Result<()>,
) -> Result<()> {
    let queues = Vec::from_iter(members.iter().map(|member| member.device().queue_for(stream)));
    let (hub, others) = queues.split_first().expect("a group has members");
    let _scope = hub.device().enter()?;
    let mut arrivals = others.iter().map(|queue| queue.mark()).collect::<Result<Vec<_>>>()?;
    for phase in 0..=phases {
        for (queue, arrival) in others.iter().zip(std::mem::take(&mut arrivals)) {
            hub.stream()?.wait(&arrival)?;
            queue.recycle(arrival);
        }
        let all_there = hub.mark()?;
        if phase < phases {
            work(phase, 0)?;
        }
        for (rank, queue) in (1..).zip(others) {
            let _scope = queue.device().enter()?;
            queue.stream()?.wait(&all_there)?;
            if phase < phases {
                work(phase, rank)?;
                arrivals.push(queue.mark()?);
            }
        }
        hub.recycle(all_there);
    }
    Ok(())
}
