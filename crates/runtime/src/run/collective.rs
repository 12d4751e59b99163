//! One group's way through an exchange.
//!
//! It takes the first of three routes that is open: kernels that read their peers, the transport's own collective, or
//! stages of copies with our kernel for the sum between them. Copies reach any device of any process.

use std::collections::VecDeque;

use executable::{Exchange, MAX_PEERS};
use hip::Address;

use super::copies::Copies;
use super::direct;
use super::group::{Group, Member};
use crate::Result;
use crate::cluster::{Flight, Part, Progress, Session};
use crate::fence::Fence;
use crate::queue::StreamKind;
use crate::transfer::PeerCopier;

pub struct Collective<'a> {
    pub group: Group<'a>,
    pub stream: StreamKind,
    stages: VecDeque<Stage>,
    /// The messages of the last stage, while the host is moving them.
    flight: Option<Box<dyn Flight>>,
}

enum Stage {
    /// The host waits for the operands. A stream that waited for them would hold up the later stages of earlier exchanges.
    Operands(Fence),
    Copy(Copies),
    /// Becomes the copies of a ragged exchange.
    Slices {
        row_bytes: u64,
        key: u64,
    },
    /// Adds up the rows that have been copied.
    Sum,
}

impl<'a> Collective<'a> {
    /// `session` is there if the group spans processes.
    pub fn start(group: Group<'a>, copier: &PeerCopier, mut session: Option<&mut Session>) -> Result<Self> {
        let overlaps = session.is_some() || group.members().any(|(_, member)| member.ticket.is_some());
        let stream = if overlaps { StreamKind::Collective } else { StreamKind::Compute };
        let mut collective = Self { group, stream, stages: VecDeque::new(), flight: None };
        if collective.group.size == 0 {
            return Ok(collective);
        }
        if session.as_ref().is_some_and(|session| session.is_host_driven()) {
            let mut operands = Fence::default();
            for (_, member) in collective.group.members() {
                operands.extend(&Fence::submit(member.device().queue(), copier.begun(member.share)));
            }
            collective.stages.push_back(Stage::Operands(operands));
        } else if overlaps {
            collective.group.members().try_for_each(|(_, member)| member.device().follow_compute(stream))?;
        }

        if direct::is_possible(&collective.group) {
            direct::enqueue(&collective.group, stream)?;
        } else if !session.as_deref_mut().map_or(Ok(false), |session| collective.hand_over(session))? {
            collective.plan_copies(session);
        }
        Ok(collective)
    }

    /// Has the transport do all of it, and tells whether it could.
    fn hand_over(&self, session: &mut Session) -> Result<bool> {
        let Group { exchange, size, devices, .. } = self.group;
        let part =
            |(_, member): (usize, &Member)| Part { device: member.device().clone(), from: member.from, to: member.to };
        session.collective(exchange, devices, size, &Vec::from_iter(self.group.members().map(part)))
    }

    fn plan_copies(&mut self, mut session: Option<&mut Session>) {
        let group = &self.group;
        let mut key = |devices: &[u32]| {
            session.as_deref_mut().map_or(0, |session| session.next_key(&(group.exchange.name(), group.size, devices)))
        };
        let operand: fn(&Member) -> Address = |member| member.from;
        let result: fn(&Member) -> Address = |member| member.to;
        let scratch: fn(&Member) -> Address = |member| member.scratch;
        if let Exchange::Permute { pairs } = group.exchange {
            let mut copies = Copies::default();
            for &(sender, receiver) in pairs {
                let ends = [sender, receiver].map(|device| &group.seats[device as usize]);
                if ends.iter().any(|seat| seat.member().is_some()) {
                    copies.add(ends, operand, result, group.size, key(&[sender, receiver]));
                }
            }
            return self.stages.push_back(Stage::Copy(copies));
        }
        let key = key(group.devices);
        let rows = |splits, from, to| Stage::Copy(Copies::of_rows(group, splits, from, to, key));
        match group.exchange {
            Exchange::AllReduce { in_parts: true, .. } => {
                self.stages.extend([rows(true, operand, result), Stage::Sum, rows(false, scratch, result)]);
            }
            &Exchange::RaggedAllToAll { row_bytes, .. } => self.stages.push_back(Stage::Slices { row_bytes, key }),
            sum if sum.summed().is_some() => self.stages.extend([rows(sum.splits(), operand, scratch), Stage::Sum]),
            other => self.stages.push_back(rows(other.splits(), operand, result)),
        }
    }

    /// Enqueues what can be enqueued now. [`Progress::Done`] means that this was all.
    pub fn advance(&mut self, copier: &mut PeerCopier, mut session: Option<&mut Session>) -> Result<Progress> {
        loop {
            match self.flight.as_mut().map_or(Ok(Progress::Done), |flight| flight.poll())? {
                Progress::Done => self.flight = None,
                waiting => return Ok(waiting),
            }
            match self.stages.front() {
                None => return Ok(Progress::Done),
                Some(Stage::Operands(fence)) => match fence.poll() {
                    None => return Ok(Progress::Device),
                    Some(outcome) => outcome?,
                },
                Some(Stage::Copy(Copies { local, sends, receives })) => {
                    self.zero_the_rest()?;
                    if let Some(session) = session.as_deref_mut().filter(|_| sends.len() + receives.len() > 0) {
                        self.flight = session.transfer(sends, receives)?;
                    }
                    copier.copy(self.stream, local)?;
                }
                Some(&Stage::Slices { row_bytes, key }) => {
                    self.stages.insert(1, Stage::Copy(Copies::of_slices(&self.group, self.stream, row_bytes, key)?));
                }
                Some(Stage::Sum) => self.sum()?,
            }
            self.stages.pop_front();
        }
    }

    /// A device to which a permutation sends nothing gets zeros.
    fn zero_the_rest(&self) -> Result<()> {
        let Exchange::Permute { pairs } = self.group.exchange else { return Ok(()) };
        for (index, member) in self.group.members() {
            if pairs.iter().all(|&(_, receiver)| receiver as usize != index) {
                member.device().queue_for(self.stream).stream()?.zero(member.to, self.group.size)?;
            }
        }
        Ok(())
    }

    fn sum(&self) -> Result<()> {
        let group = &self.group;
        let pointers = if group.seats.len() <= MAX_PEERS { group.seats.len() as u64 } else { 1 };
        for (_, member) in group.members() {
            let (rows, total) = match group.exchange {
                Exchange::AllReduce { in_parts: true, .. } => (member.to, member.scratch),
                _ => (member.scratch, member.to),
            };
            let rows = (0..pointers).map(|rank| rows.offset(rank * group.stride()));
            member.launch(self.stream, group.exchange.name(), member.kernels.sum, rows, total)?;
        }
        Ok(())
    }
}
