//! The copies that make up one stage of an exchange, within this process and to and from others.

use executable::SLICE_BYTES;
use hip::Address;

use super::group::{Group, Member, Seat};
use crate::cluster::{self, Message};
use crate::fence::Fence;
use crate::memory::Staging;
use crate::profiler::Route;
use crate::queue::StreamKind;
use crate::transfer::Move;
use crate::{Error, Result};

#[derive(Default)]
pub struct Copies {
    pub local: Vec<Move>,
    pub sends: Vec<Message>,
    pub receives: Vec<Message>,
}

impl Copies {
    /// Adds a copy as far as it concerns this process. The functions give the addresses at each end.
    pub fn add(
        &mut self,
        ends: [&Seat; 2],
        from: impl Fn(&Member) -> Address,
        to: impl Fn(&Member) -> Address,
        size: u64,
        tag: u64,
    ) {
        let message =
            |member: &Member, address, peer| Message { device: member.device().clone(), address, size, peer, tag };
        match ends {
            [Seat::Present(sender), Seat::Present(receiver)] => {
                self.local.push(Move { from: sender.place(from(sender)), to: receiver.place(to(receiver)), size });
            }
            [Seat::Present(sender), &Seat::Remote(peer)] => self.sends.push(message(sender, from(sender), peer)),
            [&Seat::Remote(peer), Seat::Present(receiver)] => self.receives.push(message(receiver, to(receiver), peer)),
            _ => {}
        }
    }

    /// Gives each member a row from every member: the one for its own rank if it `splits`, or else the only one.
    pub fn of_rows(
        group: &Group,
        splits: bool,
        from: fn(&Member) -> Address,
        to: fn(&Member) -> Address,
        key: u64,
    ) -> Self {
        let mut copies = Self::default();
        let row = group.row();
        let count = group.seats.len();
        let mut add = |sender: usize, receiver: usize| {
            let part = if splits { receiver as u64 } else { 0 };
            copies.add(
                [&group.seats[sender], &group.seats[receiver]],
                |member| from(member).offset(part * row),
                |member| to(member).offset(sender as u64 * group.stride()),
                row,
                cluster::hash(&(key, splits, sender, part)),
            );
        };
        for (own, _) in group.members() {
            // Each starts at its neighbour, so that no sender serves them all at once.
            for other in (1..=count).map(|step| (own + step) % count) {
                add(other, own);
                if group.seats[other].member().is_none() {
                    add(own, other);
                }
            }
        }
        copies
    }

    /// The slices of a ragged exchange. This waits for the devices, since only their tables say what those are.
    pub fn of_slices(group: &Group, stream: StreamKind, row_bytes: u64, key: u64) -> Result<Self> {
        let mut copies = Self::default();
        for (own, member) in group.members() {
            let table = read_table(member, stream)?;
            let (sent, received) = table.split_at(table.len() / 2);
            let each = sent.len() / group.seats.len();
            let remote = (0..sent.len()).filter(|slice| group.seats[slice / each].member().is_none());
            let sent = remote.map(|slice| ([own, slice / each], slice % each, sent[slice]));
            let received = (0..received.len()).map(|slice| ([slice / each, own], slice % each, received[slice]));
            for (ranks, number, slice) in sent.chain(received).filter(|(_, _, [_, rows, _])| *rows > 0) {
                let [from, size, to] = slice.map(|rows| rows.saturating_mul(row_bytes));
                if from.saturating_add(size) > group.size || to.saturating_add(size) > member.to_size {
                    return Err(Error::InvalidArgument(format!(
                        "ragged_all_to_all has the slice {slice:?}, out of range"
                    )));
                }
                let ends = ranks.map(|rank| &group.seats[rank]);
                let tag = cluster::hash(&(key, ranks, number, size));
                copies.add(ends, |sender| sender.from.offset(from), |receiver| receiver.to.offset(to), size, tag);
            }
        }
        Ok(copies)
    }
}

/// Each slice's first row in the operand, number of rows, and first row in the output.
fn read_table(member: &Member, stream: StreamKind) -> Result<Vec<[u64; 3]>> {
    let device = member.device();
    let size = member.kernels.table.map_or(0, |table| table.size);
    let queue = device.queue_for(stream);
    let begun = queue.end();
    let mut staging = Staging::new(device.pinned(), size)?;
    device.copy_on(stream, staging.address(), member.table, size, Route::Download)?;
    Fence::submit(queue, begun).wait()?;
    let slice = |bytes: &[u8]| std::array::from_fn(|column| u64::from_le_bytes(bytes.as_chunks().0[column]));
    let table = staging.bytes().chunks(SLICE_BYTES as usize).map(slice).collect();
    staging.free_unused();
    Ok(table)
}
