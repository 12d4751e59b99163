//! Takes the devices of this process through a run, and starts each exchange once its members have arrived.

use std::sync::atomic::{AtomicI64, Ordering};

use executable::{Exchange, Step};

use super::collective::Collective;
use super::executor::{DeviceExecutor, Pause};
use super::group::{self, Group, Member, Seat};
use crate::cluster::{Placement, Progress, Session};
use crate::queue::StreamKind;
use crate::transfer::PeerCopier;
use crate::{Error, Result};

struct Driver<'r, 'a, 's> {
    executors: &'r mut [DeviceExecutor<'a>],
    copier: &'r mut PeerCopier<'a>,
    placement: Option<&'r Placement>,
    session: Option<&'r mut Session<'s>>,
    /// The exchanges that are not wholly enqueued yet, oldest first.
    under_way: Vec<Collective<'a>>,
    /// The end of each device's collective queue before the run.
    begun: Vec<u64>,
}

pub fn drive<'a>(
    executors: &mut [DeviceExecutor<'a>],
    copier: &mut PeerCopier<'a>,
    placement: Option<&Placement>,
    session: Option<&mut Session>,
) -> Result<()> {
    static RUNS: AtomicI64 = AtomicI64::new(1);
    let run = RUNS.fetch_add(1, Ordering::Relaxed);
    executors.iter_mut().try_for_each(|executor| executor.start(run))?;
    if have_ended(executors) {
        return Ok(());
    }
    let begun = executors.iter().map(|executor| executor.frame.device().collective_queue().end()).collect();
    Driver { executors, copier, placement, session, under_way: Vec::new(), begun }.run()
}

fn have_ended(executors: &[DeviceExecutor]) -> bool {
    executors.iter().all(|executor| matches!(executor.pause(), Pause::End))
}

impl<'a> Driver<'_, 'a, '_> {
    fn run(&mut self) -> Result<()> {
        while !have_ended(self.executors) {
            let mut moved = false;
            for executor in self.executors.iter_mut() {
                moved |= executor.resume()?;
            }
            if moved || self.start_exchange()? {
                continue;
            }
            let (Some(progress), Some(session)) = (self.advance()?, &mut self.session) else {
                let name = self.executors[0].frame.loaded.name();
                return Err(Error::InvalidArgument(format!(
                    "the devices that run {name} have taken different paths, and some wait in a collective that the \
                     others do not reach; the predicate of a loop or branch around a collective must agree on its devices"
                )));
            };
            session.pause(progress)?;
        }
        Ok(())
    }

    /// Advances the exchanges that are under way, and says how the best of them does.
    fn advance(&mut self) -> Result<Option<Progress>> {
        let mut best = None;
        for collective in std::mem::take(&mut self.under_way) {
            let progress = self.advance_one(collective)?;
            best = Some(best.map_or(progress, |best: Progress| best.min(progress)));
        }
        Ok(best)
    }

    fn advance_one(&mut self, mut collective: Collective<'a>) -> Result<Progress> {
        let progress = collective.advance(self.copier, self.session.as_deref_mut())?;
        if progress != Progress::Done {
            self.under_way.push(collective);
            return Ok(progress);
        }
        for (_, member) in collective.group.members() {
            let submit = || member.device().collective_queue().submit(self.begun[member.share]);
            let tick = (collective.stream == StreamKind::Collective).then(|| (collective.stream, submit()));
            self.executors[member.share].note_enqueued(member.ticket, tick);
        }
        Ok(progress)
    }

    /// Starts an exchange whose members in this process have all arrived, if there is one.
    fn start_exchange(&mut self) -> Result<bool> {
        for first in 0..self.executors.len() {
            let Pause::Peers(Step::Exchange { exchange, from, .. }) = self.executors[first].pause() else { continue };
            let mut seats = self.seats(exchange, from.size);
            group::keep_complete(exchange, &mut seats);
            let members = Vec::from_iter(seats.iter().filter_map(Seat::member).copied());
            if members.is_empty() {
                continue;
            }
            if let Exchange::Permute { .. } = exchange {
                self.start(Group { exchange, size: from.size, devices: &[], seats })?;
            } else {
                for devices in exchange.groups() {
                    let take = |&device: &u32| std::mem::replace(&mut seats[device as usize], Seat::Absent);
                    self.start(Group {
                        exchange,
                        size: from.size,
                        devices,
                        seats: devices.iter().map(take).collect(),
                    })?;
                }
                // These are in no group.
                for member in seats.iter().filter_map(Seat::member) {
                    self.executors[member.share].note_enqueued(member.ticket, None);
                }
            }
            for member in members {
                self.executors[member.share].leave_exchange()?;
            }
            return Ok(true);
        }
        Ok(false)
    }

    fn seats(&self, exchange: &Exchange, size: u64) -> Vec<Seat<'a>> {
        let mut seats = match self.placement {
            Some(placement) => placement.ids().iter().map(|&id| Seat::Remote(id)).collect(),
            None => vec![Seat::Absent; self.executors.len()],
        };
        for (share, executor) in self.executors.iter().enumerate() {
            let frame = executor.frame;
            seats[frame.index] = match executor.pause() {
                Pause::Peers(Step::Exchange { exchange: own, from, to, kernels, ticket })
                    if own == exchange && from.size == size =>
                {
                    Seat::Present(Member {
                        share,
                        frame,
                        from: frame.address(from),
                        to: frame.address(to),
                        scratch: kernels.scratch.map(|scratch| frame.address(&scratch)).unwrap_or_default(),
                        to_size: to.size,
                        table: kernels.table.map(|table| frame.address(&table)).unwrap_or_default(),
                        kernels,
                        ticket: *ticket,
                    })
                }
                _ => Seat::Absent,
            };
        }
        seats
    }

    fn start(&mut self, group: Group<'a>) -> Result<()> {
        if group.members().next().is_none() {
            return Ok(());
        }
        let mut session = None;
        if group.spans_processes() {
            let missing = || Error::Internal("an exchange with another process has no link".into());
            let session = session.insert(self.session.as_deref_mut().ok_or_else(missing)?);
            if session.agree()? {
                // Nothing that came of a failure may leave the process.
                self.executors.iter().try_for_each(|executor| executor.frame.inputs().wait())?;
            }
        }
        let collective = Collective::start(group, self.copier, session)?;
        self.advance_one(collective).map(drop)
    }
}
