//! The devices that meet in one exchange.

use executable::{ALIGNMENT, Exchange, ExchangeKernel, ExchangeKernels};
use hip::Address;

use super::frame::Frame;
use crate::queue::StreamKind;
use crate::transfer::Place;
use crate::{Device, Result};

/// A device of this process that has arrived at an exchange.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    /// Its position among the devices of this process that take part in the run.
    pub share: usize,
    pub frame: &'a Frame,
    pub from: Address,
    pub to: Address,
    /// The size of the result.
    pub to_size: u64,
    pub scratch: Address,
    pub table: Address,
    pub kernels: &'a ExchangeKernels,
    pub ticket: Option<u32>,
}

impl<'a> Member<'a> {
    pub fn device(&self) -> &'a Device {
        self.frame.device()
    }

    pub fn place(&self, address: Address) -> Place {
        Place { device: self.share, memory: self.frame.memory_at(address), address }
    }

    /// Launches one of its kernels on these rows.
    pub fn launch(
        &self,
        stream: StreamKind,
        label: &str,
        kernel: Option<ExchangeKernel>,
        rows: impl Iterator<Item = Address>,
        result: Address,
    ) -> Result<()> {
        let ExchangeKernel { kernel, workgroups } = kernel.expect("a valid exchange has the kernels that are chosen");
        let mut arguments = Vec::from_iter(rows.chain([result]));
        let stream = self.device().queue_for(stream).stream()?;
        self.frame.loaded.launch(stream, kernel, [workgroups, 1, 1], &mut arguments, label)
    }
}

/// What a device of the run is to an exchange.
#[derive(Clone, Copy)]
pub enum Seat<'a> {
    Present(Member<'a>),
    /// It is of this process, and somewhere else in its schedule.
    Absent,
    /// It is of another process, and has this ID.
    Remote(u32),
}

impl<'a> Seat<'a> {
    pub fn member(&self) -> Option<&Member<'a>> {
        match self {
            Seat::Present(member) => Some(member),
            _ => None,
        }
    }
}

/// Makes absent the members that have a partner in this process who has not arrived.
pub fn keep_complete(exchange: &Exchange, seats: &mut [Seat]) {
    let mut dismiss_unless_whole = |group: &[u32]| {
        let mut dismissed = false;
        if group.iter().any(|&device| matches!(seats[device as usize], Seat::Absent)) {
            for &device in group {
                if let seat @ Seat::Present(_) = &mut seats[device as usize] {
                    *seat = Seat::Absent;
                    dismissed = true;
                }
            }
        }
        dismissed
    };
    for group in exchange.groups() {
        dismiss_unless_whole(group);
    }
    if let Exchange::Permute { pairs } = exchange {
        while pairs.iter().any(|&(from, to)| dismiss_unless_whole(&[from, to])) {}
    }
}

/// One group of an exchange or, for a permutation, all the devices of the run.
pub struct Group<'a> {
    pub exchange: &'a Exchange,
    /// The bytes of a member's operand.
    pub size: u64,
    /// The devices by their indices in the run. Empty for a permutation.
    pub devices: &'a [u32],
    /// By rank.
    pub seats: Vec<Seat<'a>>,
}

impl<'a> Group<'a> {
    /// The members in this process, with their ranks.
    pub fn members(&self) -> impl Iterator<Item = (usize, &Member<'a>)> + Clone {
        self.seats.iter().enumerate().filter_map(|(rank, seat)| Some((rank, seat.member()?)))
    }

    /// The bytes that go from one member to another.
    pub fn row(&self) -> u64 {
        if self.exchange.splits() { self.size / self.seats.len() as u64 } else { self.size }
    }

    /// How far apart the rows lie once they have been copied to a member.
    pub fn stride(&self) -> u64 {
        if self.exchange.summed().is_some() { self.row().next_multiple_of(ALIGNMENT) } else { self.row() }
    }

    /// Whether bytes pass between this process and another.
    pub fn spans_processes(&self) -> bool {
        let is_remote = |seat: &Seat| matches!(seat, Seat::Remote(_));
        let crosses = |one: u32, other: u32| {
            self.seats[one as usize].member().is_some() && is_remote(&self.seats[other as usize])
        };
        self.size > 0
            && match self.exchange {
                Exchange::Permute { pairs } => pairs.iter().any(|&(from, to)| crosses(from, to) || crosses(to, from)),
                _ => self.seats.iter().any(is_remote),
            }
    }
}
