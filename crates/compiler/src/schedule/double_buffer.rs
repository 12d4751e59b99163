//! Runs loops without copying their carries.
//!
//! A carry that is still read while its next value is written needs two arrays. Two iterations at a time, the second of
//! which writes where the first one read, swap their roles instead of copying one to the other.

use rustc_hash::{FxHashMap, FxHashSet};

use super::prefetch;
use crate::command::{ArrayId, Arrays, Command, Transfer};

/// The most commands of a body with loops or branches in it that is written twice. Each level would double them.
const MAX_NESTED_COMMANDS: usize = 2000;

/// The array that holds each carry, where that is not the carry's own.
type Names = FxHashMap<ArrayId, ArrayId>;

pub fn alternate(commands: Vec<Command>, arrays: &Arrays) -> Vec<Command> {
    let mut list = Vec::new();
    for mut command in commands {
        for inner in command.nested_mut() {
            *inner = alternate(std::mem::take(inner), arrays);
        }
        match command {
            Command::Repeat { count, body, carries } if !carries.is_empty() => {
                let prefetch::Pipelined { before, body, carries, after } =
                    prefetch::pipeline(count, body, carries, arrays);
                list.extend(before);
                list.extend(counted(count, Loop::new(body, &carries, arrays)));
                list.extend(after);
            }
            Command::While { condition, predicate, body, carries } => {
                let own = Loop::new([&body[..], &condition].concat(), &carries, arrays);
                if own.copies_a_carry() && own.is_short() {
                    list.extend(condition);
                    list.push(conditional(predicate, &own));
                } else {
                    list.push(Command::While { condition, predicate, body, carries });
                }
            }
            other => list.push(other),
        }
    }
    list
}

fn counted(count: u64, own: Loop) -> Vec<Command> {
    let repeat = |count, body| match count {
        1 => prefetch::in_iteration(body, 0),
        _ => vec![Command::Repeat { count, body, carries: Vec::new() }],
    };
    let is_flat = own.body.iter().all(|command| matches!(command, Command::Launch(_) | Command::Copy { .. }));
    // Such a transfer will hold on to its carry for the whole iteration.
    let sweeps = own.body.iter().any(|command| prefetch::sweeping(command).is_some());
    if count < 2 || !(is_flat || (sweeps || own.copies_a_carry()) && own.is_short()) {
        return repeat(count, own.body);
    }
    let (first, between) = own.iteration(&Names::default(), false);
    let (second, _) = own.iteration(&between, true);
    let pair = [prefetch::in_every_other(first, 0), prefetch::in_every_other(second, 1)].concat();
    let mut commands = repeat(count / 2, pair);
    if count % 2 == 1 {
        commands.extend(prefetch::in_iteration(own.body, count - 1));
    }
    commands
}

/// Each iteration ends with the test. Where the first of two is the last, the carries are copied back, once.
fn conditional(predicate: ArrayId, own: &Loop) -> Command {
    let (mut body, between) = own.iteration(&Names::default(), false);
    let (second, _) = own.iteration(&between, true);
    let mut moved = Vec::from_iter(between.iter());
    moved.sort_unstable();
    let exit = moved.into_iter().map(|(&to, &from)| Command::Copy { from, to }).collect();
    let index = between.get(&predicate).copied().unwrap_or(predicate);
    body.push(Command::Case { index, branches: vec![exit, second], is_exit: true });
    Command::While { condition: Vec::new(), predicate, body, carries: Vec::new() }
}

struct Loop<'a> {
    body: Vec<Command>,
    carries: FxHashSet<ArrayId>,
    arrays: &'a Arrays,
}

impl<'a> Loop<'a> {
    fn new(body: Vec<Command>, carries: &[ArrayId], arrays: &'a Arrays) -> Self {
        Self { body, carries: carries.iter().copied().collect(), arrays }
    }

    fn is_short(&self) -> bool {
        let mut count = 0;
        for command in &self.body {
            command.walk(&mut |inner| count += usize::from(!inner.nested().is_empty()) * 4 + 1);
        }
        count <= MAX_NESTED_COMMANDS || self.body.iter().all(|command| command.nested().is_empty())
    }

    /// Whether the next value of some carry may be written while the last is still needed.
    fn copies_a_carry(&self) -> bool {
        // For each array, the one that it began as a copy of, or itself, and where that was first written.
        let mut origins = FxHashMap::<ArrayId, (ArrayId, usize)>::default();
        let mut last_reads = FxHashMap::default();
        for (position, command) in self.body.iter().enumerate() {
            if let &Command::Copy { from, to } = command {
                let (origin, written) = origins.get(&from).copied().unwrap_or((from, position));
                if self.carries.contains(&to) && origin != to {
                    let clashes =
                        |&read: &usize| read > written || read == written && !self.overwrites(read, to, origin);
                    if self.carries.contains(&origin) || last_reads.get(&to).is_some_and(clashes) {
                        return true;
                    }
                }
                origins.insert(to, (origin, written));
            }
            for (id, is_written) in command.footprint() {
                if is_written {
                    origins.entry(id).or_insert((id, position));
                } else {
                    last_reads.insert(origins.get(&id).map_or(id, |origin| origin.0), position);
                }
            }
        }
        false
    }

    fn overwrites(&self, position: usize, input: ArrayId, output: ArrayId) -> bool {
        matches!(&self.body[position], Command::Launch(launch) if super::assign::may_overwrite(launch, input, output))
    }

    /// The body on arrays of its own, and where it leaves the carries. If it `is_last`, that is in their own arrays.
    fn iteration(&self, carries: &Names, is_last: bool) -> (Vec<Command>, Names) {
        let mut names = carries.clone();
        let mut body = self.body.clone();
        for command in &mut body {
            let mut replaced = None;
            for (id, _) in command.footprint().into_iter().filter(|access| access.1) {
                if self.carries.contains(&id) {
                    replaced = Some(id);
                } else {
                    names.entry(id).or_insert_with(|| self.arrays.twin(id));
                }
            }
            command.rename(&mut |id| names.get(&id).copied().unwrap_or(id));
            let (Command::Copy { to, .. } | Command::Transfer { transfer: Transfer { to, .. }, .. }) = command else {
                continue;
            };
            if let Some(carry) = replaced {
                *to = if is_last { carry } else { self.arrays.twin(carry) };
                names.insert(carry, *to);
            }
        }
        names.retain(|id, _| self.carries.contains(id));
        (body, names)
    }
}
