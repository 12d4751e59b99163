//! Orders the commands of each list for little memory, by list scheduling.
//!
//! A command that frees as much as it allocates runs as soon as it can. Otherwise the next is the first in a base order.
//! Either way, what reads an array goes before what would write over it, where it can. No strategy always wins, so the
//! caller tries them all beside the source's order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::command::{ArrayId, Arrays, Command, any};

/// These keep the time in proportion to the program: how many commands ahead a gain is looked for, how many readers of an
/// array are brought forward, and how many commands for each of those.
const LOOKAHEAD: usize = 4;
const MAX_READERS: usize = 32;
const MAX_PULLED: usize = 64;
/// A smaller array is as soon copied as its readers are moved.
pub const MIN_COPY_BYTES: u64 = 16 << 10;
/// A command that shrinks an array by this much runs early even if that frees nothing yet, so that the last reader can.
const SHRINKAGE: u64 = 16;

#[derive(Clone, Copy)]
pub struct Strategy {
    /// The base order computes each result in turn, its longest chain first. Otherwise it is the source's.
    is_depth_first: bool,
    /// Whether writing a result counts as allocating, since its memory could shelter temporaries until then.
    counts_results: bool,
}

pub const STRATEGIES: [Strategy; 4] = [
    Strategy { is_depth_first: false, counts_results: false },
    Strategy { is_depth_first: true, counts_results: false },
    Strategy { is_depth_first: false, counts_results: true },
    Strategy { is_depth_first: true, counts_results: true },
];

/// The commands in a strategy's order, or else as they are, and without their barriers. `trace` gets numbers that differ
/// if the orders do.
pub fn reorder(
    commands: &[Command],
    arrays: &Arrays,
    strategy: Option<Strategy>,
    trace: &mut Vec<usize>,
) -> Vec<Command> {
    let order = match strategy {
        Some(strategy) => Scheduler::new(&Dependences::new(commands, arrays, strategy), strategy).run(),
        None => (0..commands.len()).collect(),
    };
    let mut ordered = Vec::new();
    for number in order.into_iter().filter(|&number| !matches!(commands[number], Command::Barrier(_))) {
        trace.push(number);
        let mut command = commands[number].clone();
        for inner in command.nested_mut() {
            *inner = reorder(inner, arrays, strategy, trace);
        }
        ordered.push(command);
    }
    ordered
}

#[derive(Clone, Default)]
struct Task {
    predecessors: Vec<usize>,
    successors: Vec<usize>,
    /// Those that had better come first, since an array must be copied otherwise.
    readers_first: Vec<usize>,
    /// The bytes of the arrays whose lives it begins.
    allocates: u64,
    /// The arrays that it touches, of those that are freed after their last use.
    uses: Vec<ArrayId>,
}

/// What one list does with an array.
#[derive(Default)]
struct Usage {
    /// In order, each with whether it writes.
    commands: Vec<(usize, bool)>,
    /// Whether it outlives the list, or is copied to an array that does.
    is_delivered: bool,
    freed_bytes: u64,
}

struct Dependences {
    tasks: Vec<Task>,
    usages: FxHashMap<ArrayId, Usage>,
}

impl Dependences {
    fn new(commands: &[Command], arrays: &Arrays, strategy: Strategy) -> Self {
        let mut own = Self { tasks: vec![Task::default(); commands.len()], usages: FxHashMap::default() };
        let footprints = Vec::from_iter(commands.iter().map(Command::footprint));
        own.link(commands, &footprints);
        own.weigh(commands, &footprints, arrays, strategy);
        for (number, command) in commands.iter().enumerate() {
            if let &Command::Copy { from, to } = command
                && arrays.bytes(to) >= MIN_COPY_BYTES
            {
                own.spare_copy(commands, number, from, to);
            }
        }
        own
    }

    fn link(&mut self, commands: &[Command], footprints: &[Vec<(ArrayId, bool)>]) {
        let mut last_meeting = None;
        // For each array, its last writer and its readers since.
        let mut hazards = FxHashMap::<ArrayId, (Option<usize>, Vec<usize>)>::default();
        for (number, command) in commands.iter().enumerate() {
            let is_barrier = matches!(command, Command::Barrier(_));
            let mut earlier = Vec::new();
            for &(id, is_written) in &footprints[number] {
                let (writer, readers) = hazards.entry(id).or_default();
                earlier.extend(*writer);
                if is_written || is_barrier {
                    earlier.append(readers);
                    *writer = Some(number);
                } else {
                    readers.push(number);
                }
                self.usages.entry(id).or_default().commands.extend((!is_barrier).then_some((number, is_written)));
            }
            if any(std::slice::from_ref(command), &Command::is_ordered) {
                earlier.extend(last_meeting.replace(number));
            }
            earlier.sort_unstable();
            earlier.dedup();
            for &predecessor in &earlier {
                self.tasks[predecessor].successors.push(number);
            }
            self.tasks[number].predecessors = earlier;
        }
    }

    fn weigh(
        &mut self,
        commands: &[Command],
        footprints: &[Vec<(ArrayId, bool)>],
        arrays: &Arrays,
        strategy: Strategy,
    ) {
        for (number, command) in commands.iter().enumerate().rev() {
            let &Command::Copy { from, to } = command else { continue };
            let is_last = |usage: &Usage| usage.commands.last().is_some_and(|last| last.0 == number);
            let is_delivered = self.usages[&to].is_delivered || is_last(&self.usages[&to]);
            self.usages.entry(to).or_default().is_delivered = is_delivered;
            let source = self.usages.entry(from).or_default();
            if is_last(source) {
                source.is_delivered = is_delivered;
            }
        }
        for (number, footprint) in
            footprints.iter().enumerate().filter(|it| !matches!(commands[it.0], Command::Barrier(_)))
        {
            for &(id, _) in footprint {
                let usage = self.usages.entry(id).or_default();
                let bytes = arrays.temporary_bytes(id);
                // A delivered array is allocated once, by the first of those that it is handed through.
                let is_handed_on = usage.is_delivered && matches!(commands[number], Command::Copy { .. });
                if usage.commands[0] == (number, true) && !is_handed_on {
                    self.tasks[number].allocates +=
                        if usage.is_delivered && !strategy.counts_results { 0 } else { bytes };
                    usage.freed_bytes = if usage.is_delivered { 0 } else { bytes };
                }
                if usage.freed_bytes > 0 {
                    self.tasks[number].uses.push(id);
                }
            }
        }
    }

    /// Notes the readers that would keep the two arrays of a copy from sharing their memory.
    fn spare_copy(&mut self, commands: &[Command], number: usize, from: ArrayId, to: ArrayId) {
        let readers = |id: ArrayId, wanted: &dyn Fn(usize) -> bool| {
            let all = self.usages[&id].commands.iter().rev().take(MAX_READERS);
            Vec::from_iter(all.filter(|&&(other, is_written)| !is_written && wanted(other)).map(|it| it.0).rev())
        };
        let is_updated = self.usages[&to].commands.iter().any(|&(other, is_written)| is_written && other > number);
        let later = readers(from, &|other| is_updated && other > number);
        let earlier = readers(to, &|other| other < number);

        let mut origin = Some(from);
        let mut writer = None;
        for _ in 0..LOOKAHEAD {
            let Some(&(first, true)) = origin.and_then(|id| self.usages[&id].commands.first()) else { break };
            writer = Some(first);
            origin = if let Command::Copy { from, .. } = commands[first] { Some(from) } else { None };
        }
        self.tasks[number].readers_first.extend(later);
        if let Some(writer) = writer {
            self.tasks[writer].readers_first.extend(earlier);
        }
    }

    /// Each command after all that it depends on, and no earlier than a result needs it.
    fn depth_first(&self) -> Vec<usize> {
        let mut depths = Vec::<usize>::new();
        for task in &self.tasks {
            depths.push(task.predecessors.iter().map(|&earlier| depths[earlier] + 1).max().unwrap_or(0));
        }
        let sinks = (0..self.tasks.len()).rev().filter(|&number| self.tasks[number].successors.is_empty());
        let mut stack = Vec::from_iter(sinks.map(|sink| (sink, false)));
        let mut is_seen = vec![false; self.tasks.len()];
        let mut order = Vec::new();
        while let Some((number, is_expanded)) = stack.pop() {
            if is_expanded {
                order.push(number);
            } else if !std::mem::replace(&mut is_seen[number], true) {
                let mut earlier = self.tasks[number].predecessors.clone();
                earlier.sort_by_key(|&earlier| (depths[earlier], Reverse(earlier)));
                stack.push((number, true));
                stack.extend(earlier.into_iter().map(|earlier| (earlier, false)));
            }
        }
        order
    }
}

struct Scheduler<'a> {
    tasks: &'a [Task],
    usages: &'a FxHashMap<ArrayId, Usage>,
    base: Vec<usize>,
    ranks: Vec<usize>,
    /// For each command, how many that it depends on have yet to run.
    waits: Vec<usize>,
    has_run: Vec<bool>,
    /// For each array, how many commands have yet to use it.
    remaining: FxHashMap<ArrayId, usize>,
    /// The ranks of the commands that may have come to pay.
    changed: BinaryHeap<Reverse<usize>>,
    order: Vec<usize>,
}

impl<'a> Scheduler<'a> {
    fn new(dependences: &'a Dependences, strategy: Strategy) -> Self {
        let Dependences { tasks, usages } = dependences;
        let base = if strategy.is_depth_first { dependences.depth_first() } else { (0..tasks.len()).collect() };
        Self {
            tasks,
            usages,
            ranks: ir::inverse_permutation(&base).to_vec(),
            base,
            waits: tasks.iter().map(|task| task.predecessors.len()).collect(),
            has_run: vec![false; tasks.len()],
            remaining: usages.iter().map(|(&id, usage)| (id, usage.commands.len())).collect(),
            changed: BinaryHeap::new(),
            order: Vec::new(),
        }
    }

    fn run(mut self) -> Vec<usize> {
        for rank in 0..self.base.len() {
            self.take(self.base[rank]);
            while let Some(Reverse(rank)) = self.changed.pop() {
                let number = self.base[rank];
                if !self.has_run[number] && self.waits[number] == 0 && self.pays(number) {
                    self.take(number);
                }
            }
        }
        self.order
    }

    /// Whether a command, alone or with a few that wait only for it, frees as much as it allocates.
    fn pays(&self, mut number: usize) -> bool {
        let mut used = FxHashMap::<ArrayId, usize>::default();
        let mut allocated = 0;
        let mut freed = 0;
        let read =
            self.tasks[number].uses.iter().map(|id| &self.usages[id]).filter(|usage| usage.commands[0].0 != number);
        let slack = read.map(|usage| usage.freed_bytes).max().unwrap_or(0) / SHRINKAGE;
        for _ in 0..LOOKAHEAD {
            let task = &self.tasks[number];
            allocated += task.allocates;
            for id in &task.uses {
                let count = used.entry(*id).or_default();
                *count += 1;
                freed += if *count == self.remaining[id] { self.usages[id].freed_bytes } else { 0 };
            }
            if allocated <= freed + slack {
                return true;
            }
            let mut followers = task.successors.iter().take(MAX_READERS).filter(|&&next| self.waits[next] == 1);
            let Some(&next) = followers.next() else { break };
            number = next;
        }
        false
    }

    /// Runs a command that can run, unless it has.
    fn take(&mut self, number: usize) {
        if self.has_run[number] {
            return;
        }
        for &reader in &self.tasks[number].readers_first {
            for needed in self.ancestors_without(reader, number) {
                self.append(needed);
            }
        }
        self.append(number);
    }

    /// In order, what has yet to run for a command, and itself. There are none if `avoided` is among them, or too many.
    fn ancestors_without(&self, number: usize, avoided: usize) -> Vec<usize> {
        let mut found = FxHashSet::default();
        let mut open = vec![number];
        while let Some(next) = open.pop() {
            if next == avoided || found.len() > MAX_PULLED {
                return Vec::new();
            }
            if !self.has_run[next] && found.insert(next) {
                open.extend(&self.tasks[next].predecessors);
            }
        }
        let mut found = Vec::from_iter(found);
        found.sort_unstable();
        found
    }

    fn append(&mut self, number: usize) {
        self.has_run[number] = true;
        self.order.push(number);
        let task = &self.tasks[number];
        for &next in &task.successors {
            self.waits[next] -= 1;
            if self.waits[next] == 0 {
                self.changed.push(Reverse(self.ranks[next]));
            } else if self.waits[next] == 1 {
                let last = self.tasks[next].predecessors.iter().find(|&&earlier| !self.has_run[earlier]);
                self.changed.extend(last.map(|&last| Reverse(self.ranks[last])));
            }
        }
        for id in &task.uses {
            let remaining = self.remaining.entry(*id).or_default();
            *remaining -= 1;
            if *remaining == 1 {
                let last = self.usages[id].commands.iter().find(|&&(other, _)| !self.has_run[other]);
                self.changed.extend(last.map(|&(last, _)| Reverse(self.ranks[last])));
            }
        }
    }
}
