//! Lets exchanges and transfers run beside kernels: each starts as early, and is waited for as late, as its arrays and
//! memory allow.
//!
//! So a gradient is reduced while the backward pass goes on, and a weight is gathered while earlier layers compute.
//! Kernels keep their order. So do the starts of exchanges, which every variant of a program must reach alike.
//!
//! A position here is the gap before the command of that number.

use std::ops::Range;

use ir::Exchange;
use rustc_hash::FxHashMap;

use super::prefetch::sweeping;
use crate::command::{ArrayId, Arrays, Command, Tier, any};

/// A smaller one is over sooner than the events that would order it.
const MIN_BYTES: u64 = 16 << 10;
/// The most commands that a start or its end is moved over.
const MAX_DISTANCE: usize = 512;

type Accesses = Vec<(ArrayId, bool)>;

/// Where an exchange or a transfer goes.
struct Span {
    start: usize,
    done: usize,
    /// The launch that writes its operand, if that moves with it.
    feeder: Option<usize>,
}

struct List<'a> {
    commands: &'a [Command],
    arrays: &'a Arrays,
    /// Of each command, with all that it holds.
    accesses: Vec<Accesses>,
    /// The commands from the first use of each temporary to its last.
    lives: FxHashMap<ArrayId, Range<usize>>,
    /// How many more bytes may be live during each command.
    room: Vec<u64>,
    /// For each array of an earlier exchange or transfer, the first position at which it may be read, and written.
    free_from: FxHashMap<ArrayId, [usize; 2]>,
}

fn is_exchange(command: &Command) -> bool {
    matches!(command, Command::Exchange { .. })
}

fn moves_bytes(command: &Command) -> bool {
    matches!(command, Command::Exchange { .. } | Command::Transfer { .. })
}

pub fn has_exchange(commands: &[Command]) -> bool {
    any(commands, &is_exchange)
}

/// The device memory that lets transfers overlap: that of the largest or, if more, of all the slots of one loop.
pub fn transfer_bytes(commands: &[Command], arrays: &Arrays) -> u64 {
    let mut largest = 0;
    let mut slots = 0;
    for command in commands {
        if let Command::Transfer { transfer, .. } = command {
            let bytes = arrays.bytes(transfer.from).min(arrays.bytes(transfer.to));
            largest = bytes.max(largest);
            slots += if sweeping(command).is_some() { bytes } else { 0 };
        }
        largest = command.nested().into_iter().map(|inner| transfer_bytes(inner, arrays)).fold(largest, u64::max);
    }
    largest.max(slots)
}

/// The commands with their exchanges and transfers spread out, so that about `allowance` more bytes are live at the peak.
pub fn spread(commands: &[Command], arrays: &Arrays, allowance: u64) -> Vec<Command> {
    spread_list(commands, arrays, allowance, &mut 0)
}

fn spread_list(commands: &[Command], arrays: &Arrays, allowance: u64, tickets: &mut u32) -> Vec<Command> {
    if !any(commands, &moves_bytes) {
        return commands.to_vec();
    }
    let mut list = List::new(commands, arrays, allowance);
    let mut dones = vec![Vec::new(); commands.len() + 1];
    let mut starts = vec![Vec::new(); commands.len() + 1];
    let mut has_moved = vec![false; commands.len()];
    // Each stream takes its work in order: that of exchanges, and those of transfers to the device and from it.
    let mut earliest = [0; 3];
    for (number, command) in commands.iter().enumerate() {
        let (stream, ends) = match command {
            Command::Exchange { collective, .. } => (0, [collective.from, collective.to]),
            Command::Transfer { transfer, .. } => {
                (if arrays.tier(transfer.to) == Tier::Device { 1 } else { 2 }, [transfer.from, transfer.to])
            }
            _ => continue,
        };
        let Span { start, done, feeder } = list.span(number, ends, earliest[stream]);
        earliest[stream] = start;
        for moved in feeder.into_iter().chain([number]) {
            has_moved[moved] = true;
        }
        starts[start].extend(feeder.map(|feeder| commands[feeder].clone()));
        let is_work = |other: usize| match &commands[other] {
            Command::Allocate(_) => false,
            Command::Copy { .. } => is_exchange(command),
            own => Some(other) != feeder && !moves_bytes(own),
        };
        let mut started = command.clone();
        if let Command::Exchange { ticket, .. } | Command::Transfer { ticket, .. } = &mut started
            && (start..done).any(is_work)
        {
            let arrays = list.accesses[number].iter().map(|access| access.0).collect();
            dones[done].push(Command::Done { arrays, ticket: *ticket.insert(*tickets) });
            *tickets += 1;
        }
        starts[start].push(started);
    }

    let mut spread = Vec::new();
    for (position, (dones, starts)) in dones.into_iter().zip(starts).enumerate() {
        spread.extend(dones.into_iter().chain(starts));
        if let Some(mut command) = commands.get(position).filter(|_| !has_moved[position]).cloned() {
            for inner in command.nested_mut() {
                *inner = spread_list(inner, arrays, allowance, tickets);
            }
            spread.push(command);
        }
    }
    spread
}

fn conflict(one: &[(ArrayId, bool)], other: &[(ArrayId, bool)]) -> bool {
    one.iter().any(|&(id, writes)| other.iter().any(|&(same, also_writes)| id == same && (writes || also_writes)))
}

impl<'a> List<'a> {
    fn new(commands: &'a [Command], arrays: &'a Arrays, allowance: u64) -> Self {
        let mut accesses = Vec::new();
        let mut lives = FxHashMap::<ArrayId, Range<usize>>::default();
        for (number, command) in commands.iter().enumerate() {
            let mut own = command.footprint();
            // The fetches of two iterations stay apart, as their stores do. Otherwise two slots would not be enough.
            own.extend(
                sweeping(command).filter(|(_, window)| window.is_of_source).map(|(fetch, _)| (fetch.from, true)),
            );
            for &(id, _) in own.iter().filter(|(id, _)| arrays.temporary_bytes(*id) > 0) {
                lives.entry(id).or_insert(number..number).end = number + 1;
            }
            accesses.push(own);
        }
        let mut changes = vec![0; commands.len() + 1];
        for (&id, life) in &lives {
            changes[life.start] += i128::from(arrays.bytes(id));
            changes[life.end] -= i128::from(arrays.bytes(id));
        }
        let live = Vec::from_iter(changes.iter().scan(0, |live, change| {
            *live += change;
            Some(*live)
        }));
        let limit = live.iter().max().copied().unwrap_or(0) + i128::from(allowance);
        let room = live.iter().map(|live| u64::try_from(limit - live).unwrap_or(u64::MAX)).collect();
        Self { commands, arrays, accesses, lives, room, free_from: FxHashMap::default() }
    }

    /// Places the command of this number, which moves bytes between `ends`, no earlier than `earliest`.
    fn span(&mut self, number: usize, ends: [ArrayId; 2], earliest: usize) -> Span {
        let mut span = Span { start: number, done: number + 1, feeder: None };
        if ends.iter().any(|&id| self.arrays.bytes(id) >= MIN_BYTES) {
            self.hoist(&mut span, earliest.max(number.saturating_sub(MAX_DISTANCE)));
            let own = self.accesses[number].clone();
            let last = self.commands.len().min(number + MAX_DISTANCE);
            while span.done < last && self.try_to_pass(span.done, &own) {
                span.done += 1;
            }
        }
        for &(id, is_written) in &self.accesses[number] {
            for free_from in &mut self.free_from.entry(id).or_default()[usize::from(!is_written)..] {
                *free_from = span.done.max(*free_from);
            }
        }
        span
    }

    fn hoist(&mut self, span: &mut Span, earliest: usize) {
        let started = &self.commands[span.start];
        let mut own = self.accesses[span.start].clone();
        while span.start > earliest.max(self.first_position_for(&own)) {
            let before = span.start - 1;
            if span.feeder.is_none() && self.only_feeds(before, started) {
                span.feeder = Some(before);
                own.extend(&self.accesses[before]);
            } else if !self.try_to_pass(before, &own) {
                break;
            }
            span.start = before;
        }
    }

    fn first_position_for(&self, accesses: &[(ArrayId, bool)]) -> usize {
        let limit = |&(id, is_written): &(ArrayId, bool)| Some(self.free_from.get(&id)?[usize::from(is_written)]);
        accesses.iter().filter_map(limit).max().unwrap_or(0)
    }

    /// Whether a command does nothing but prepare the operand of an all-gather, as one that casts a weight does.
    fn only_feeds(&self, number: usize, started: &Command) -> bool {
        let Command::Exchange { collective, .. } = started else { return false };
        let mut written = self.accesses[number].iter().filter(|access| access.1).peekable();
        matches!((&self.commands[number], &collective.exchange), (Command::Launch(_), Exchange::AllGather { .. }))
            && !self.free_from.contains_key(&collective.from)
            && written.peek().is_some()
            && written.all(|&(id, _)| id == collective.from)
    }

    /// Keeps these arrays in use during a command, if the command and the memory allow.
    fn try_to_pass(&mut self, number: usize, own: &[(ArrayId, bool)]) -> bool {
        let is_passable = match &self.commands[number] {
            Command::Exchange { .. } => true,
            // A handler may have collectives of its own.
            Command::Call(_) | Command::Send { .. } | Command::Receive { .. } | Command::Done { .. } => false,
            other => !has_exchange(std::slice::from_ref(other)),
        };
        let is_dead = |id: &ArrayId| self.lives.get(id).is_some_and(|life| !life.contains(&number));
        let mut revived = Vec::from_iter(own.iter().map(|access| access.0).filter(is_dead));
        revived.sort_unstable();
        revived.dedup();
        let bytes = revived.iter().fold(0, |sum: u64, &id| sum.saturating_add(self.arrays.bytes(id)));
        if !is_passable || bytes > self.room[number] || conflict(own, &self.accesses[number]) {
            return false;
        }
        self.room[number] -= bytes;
        true
    }
}
