//! Copies between devices, in the order of their queues and with no wait on the host.
//!
//! A round has three parts. Each sender marks its data as written, having first copied to pinned memory what its
//! receiver cannot reach; each receiver waits for its senders' marks and copies; and each sender waits for its
//! receivers, after which its data and its pinned memory may change. A stream only ever waits for a mark that has
//! already been enqueued, so copies started by any number of threads cannot form a cycle.

use executable::MemoryKind;
use hip::Address;
use smallvec::SmallVec;

use super::chunks;
use crate::fence::Fence;
use crate::memory::Allocation;
use crate::profiler::{self, Activity, Route};
use crate::queue::StreamKind;
use crate::{Device, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// An index into the copier's devices.
    pub device: usize,
    pub memory: MemoryKind,
    pub address: Address,
}

#[derive(Clone, Copy)]
pub struct Move {
    pub from: Place,
    pub to: Place,
    pub size: u64,
}

impl Move {
    fn part(self, offset: u64, size: u64) -> Self {
        let shift = |place: Place| Place { address: place.address.offset(offset), ..place };
        Self { from: shift(self.from), to: shift(self.to), size }
    }
}

pub struct PeerCopier<'a> {
    stations: SmallVec<[Station<'a>; 2]>,
}

struct Station<'a> {
    device: &'a Device,
    /// The end of its queue before the first copy.
    begun: u64,
    /// For the compute stream and the collective one, pinned memory with its size, the last being the largest.
    /// Earlier rounds may still be using the others.
    outboxes: [Vec<(Allocation, u64)>; 2],
}

impl<'a> PeerCopier<'a> {
    /// The devices are all different.
    pub fn new(devices: impl Iterator<Item = &'a Device>) -> Self {
        let station =
            |device: &'a Device| Station { device, begun: device.queue().end(), outboxes: Default::default() };
        Self { stations: devices.map(station).collect() }
    }

    pub fn device(&self, index: usize) -> &'a Device {
        self.stations[index].device
    }

    /// Enqueues moves, none of which writes what another touches.
    pub fn copy(&mut self, stream: StreamKind, moves: &[Move]) -> Result<()> {
        let mut direct = Vec::new();
        let mut staged = Vec::<Vec<Move>>::new();
        for &one in moves.iter().filter(|one| one.size > 0) {
            let sender = self.device(one.from.device);
            let receiver = self.device(one.to.device);
            if sender == receiver {
                sender.copy_on(
                    stream,
                    one.to.address,
                    one.from.address,
                    one.size,
                    Route::new(one.to.memory, one.from.memory),
                )?;
            } else if [one.from.memory, one.to.memory] == [MemoryKind::Device; 2] && receiver.reaches(sender) {
                direct.push(one);
            } else {
                for (round, (offset, size)) in chunks(one.size).enumerate() {
                    staged.resize_with(staged.len().max(round + 1), Vec::new);
                    staged[round].push(one.part(offset, size));
                }
            }
        }
        let mut staged = staged.iter();
        self.round(stream, &direct, staged.next().map_or(&[], Vec::as_slice))?;
        staged.try_for_each(|staged| self.round(stream, &[], staged))
    }

    fn round(&mut self, stream: StreamKind, direct: &[Move], staged: &[Move]) -> Result<()> {
        let stopovers = self.stage(stream, staged)?;
        let mut links: Vec<_> = direct.iter().chain(staged).map(|one| (one.from.device, one.to.device)).collect();
        self.order(stream, &mut links)?;
        for one in direct {
            let sender = self.device(one.from.device);
            let receiver = self.device(one.to.device);
            let to = (receiver.hip(), one.to.address);
            let from = (sender.hip(), one.from.address);
            let stream = receiver.queue_for(stream).stream()?;
            let activity = Activity::Copy(Route::Peer, one.size);
            profiler::record(receiver, stream, activity, || stream.copy_between(to, from, one.size))?;
        }
        for (one, stopover) in staged.iter().zip(stopovers) {
            self.device(one.to.device).copy_on(stream, one.to.address, stopover, one.size, Route::Upload)?;
        }
        for link in &mut links {
            *link = (link.1, link.0);
        }
        self.order(stream, &mut links)
    }

    /// Copies the source of each move to its sender's outbox, once however many receive it, and says where it is.
    fn stage(&mut self, stream: StreamKind, moves: &[Move]) -> Result<Vec<Address>> {
        let mut stopovers = vec![Address::default(); moves.len()];
        for (index, station) in self.stations.iter_mut().enumerate() {
            let outgoing = || moves.iter().enumerate().filter(|(_, one)| one.from.device == index);
            let mut sources: Vec<_> = outgoing().map(|(_, one)| (one.from.address, one.size)).collect();
            sources.sort_unstable();
            sources.dedup();
            let mut stopover = station.outbox(stream, sources.iter().map(|&(_, size)| size).sum())?;
            for (address, size) in sources {
                station.device.copy_on(stream, stopover, address, size, Route::Download)?;
                for (position, _) in outgoing().filter(|(_, one)| (one.from.address, one.size) == (address, size)) {
                    stopovers[position] = stopover;
                }
                stopover = stopover.offset(size);
            }
        }
        Ok(stopovers)
    }

    /// For each link, makes later work on its second device wait for the work so far on its first.
    fn order(&self, stream: StreamKind, links: &mut Vec<(usize, usize)>) -> Result<()> {
        links.sort_unstable();
        links.dedup();
        let by_first =
            || links.chunk_by(|a, b| a.0 == b.0).map(|links| (self.device(links[0].0).queue_for(stream), links));
        // All marks come first, lest one stand for the waits of this very call too.
        let marks = by_first().map(|(queue, _)| queue.mark()).collect::<Result<Vec<_>>>()?;
        for ((queue, links), mark) in by_first().zip(marks) {
            for &(_, second) in links {
                self.device(second).queue_for(stream).stream()?.wait(&mark)?;
            }
            queue.recycle(mark);
        }
        Ok(())
    }

    /// The end of a device's queue before the first copy.
    pub fn begun(&self, index: usize) -> u64 {
        self.stations[index].begun
    }

    /// Submits every device's work. After a failure it waits for all of it, as a sender may not have been told to.
    pub fn finish(self, outcome: Result<()>) -> Result<Fence> {
        if outcome.is_err() {
            for station in &self.stations {
                station.device.drain_run_queues();
            }
        }
        let mut done = Fence::default();
        for Station { device, begun, .. } in &self.stations {
            done.extend(&Fence::submit(device.queue(), *begun));
        }
        if outcome.is_err() && self.stations.len() > 1 {
            for timepoint in done.timepoints() {
                drop(timepoint.queue.wait(timepoint.tick));
            }
        }
        outcome.map(|()| done)
    }
}

impl Station<'_> {
    fn outbox(&mut self, stream: StreamKind, size: u64) -> Result<Address> {
        let outboxes = &mut self.outboxes[stream as usize];
        if size > outboxes.last().map_or(0, |&(_, size)| size) {
            let size = size.next_power_of_two();
            outboxes.push((self.device.allocate(MemoryKind::PinnedHost, size)?, size));
        }
        Ok(outboxes.last().map_or(Address::default(), |(allocation, _)| allocation.address()))
    }
}
