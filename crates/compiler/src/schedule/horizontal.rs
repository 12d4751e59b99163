//! Horizontal fusion: small launches that do not depend on each other share one dispatch.
//!
//! Small launches and copies are held back, sorted into levels by their dependences, until something else needs
//! their results. Each level then becomes as few launches as the limits allow. Their arrays are all alive together, which
//! costs memory.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::command::{ArrayId, Arrays, Command, Launch, MAX_ARGUMENTS, Part};
use crate::cost::horizontal as model;

/// The newest dispatches that are searched for room.
const MAX_OPEN: usize = 4;

/// Commands of which none depends on another.
#[derive(Default)]
struct Level {
    commands: Vec<Command>,
    /// Of their arguments.
    bytes: u64,
}

#[derive(Default)]
struct Fuser {
    done: Vec<Command>,
    /// The levels that are held back. The first is numbered `first_level`.
    held: VecDeque<Level>,
    first_level: usize,
    /// For each array, the first level that may read it, and the first that may write it.
    earliest: FxHashMap<ArrayId, [usize; 2]>,
    /// The temporaries that have been touched since nothing was held, and their bytes.
    temporaries: FxHashSet<ArrayId>,
    temporary_bytes: u64,
}

/// The launches that are held back at one time touch about `allowance` bytes of temporaries at most.
pub fn fuse(commands: Vec<Command>, arrays: &Arrays, allowance: u64) -> Vec<Command> {
    // Writing what will be copied to another array counts as writing that one, so that the two can share memory.
    let mut destinations = FxHashMap::default();
    for command in &commands {
        if let &Command::Copy { from, to } = command {
            destinations.insert(from, to);
        }
    }
    let mut fuser = Fuser::default();
    for mut command in commands {
        let mut accesses = Vec::new();
        command.walk(&mut |inner| accesses.extend(inner.accesses()));
        // A small launch changes only a part of a larger array, and one that is copied on is likely to be a result.
        let temporaries = accesses.iter().map(|&(id, _)| (id, arrays.temporary_bytes(id)));
        let temporaries =
            temporaries.filter(|&(id, bytes)| bytes <= model::SMALL_BYTES && !destinations.contains_key(&id));
        match command {
            Command::Launch(_) => fuser.make_room(&Vec::from_iter(temporaries), allowance),
            // It stands where its array is needed, or is needed no longer.
            Command::Transfer { .. } => fuser.release(fuser.held.len()),
            _ => {}
        }
        let replaced = accesses.iter().filter_map(|&(id, is_written)| match command {
            Command::Copy { .. } => Some(id),
            _ => destinations.get(&id).copied().filter(|_| is_written),
        });
        let level = fuser.first_level_for(accesses.iter().copied().chain(replaced.map(|id| (id, true))));
        let bytes = accesses.iter().fold(0, |sum: u64, &(id, _)| sum.saturating_add(arrays.bytes(id)));
        match &command {
            Command::Launch(launch) if model::is_small(launch.parts.iter().map(|part| &*part.kernel), bytes) => {
                fuser.hold(command, level, &accesses, bytes);
            }
            Command::Copy { .. } if level > fuser.first_level => fuser.hold(command, level, &accesses, 0),
            _ => {
                for inner in command.nested_mut() {
                    *inner = fuse(std::mem::take(inner), arrays, allowance);
                }
                fuser.release(level - fuser.first_level);
                fuser.append(vec![command]);
            }
        }
    }
    fuser.release(fuser.held.len());
    fuser.done
}

impl Fuser {
    fn first_level_for(&self, accesses: impl Iterator<Item = (ArrayId, bool)>) -> usize {
        let limits = accesses.filter_map(|(id, is_written)| Some(self.earliest.get(&id)?[usize::from(is_written)]));
        limits.fold(self.first_level, usize::max)
    }

    /// Releases all that is held if these temporaries would be too many beside its own.
    fn make_room(&mut self, temporaries: &[(ArrayId, u64)], allowance: u64) {
        let added: u64 = temporaries.iter().filter(|(id, _)| !self.temporaries.contains(id)).map(|it| it.1).sum();
        if self.held.is_empty() || added > 0 && self.temporary_bytes + added > allowance {
            self.release(self.held.len());
            self.temporaries = FxHashSet::default();
            self.temporary_bytes = 0;
        }
        for &(id, bytes) in temporaries {
            self.temporary_bytes += if self.temporaries.insert(id) { bytes } else { 0 };
        }
    }

    fn hold(&mut self, command: Command, level: usize, accesses: &[(ArrayId, bool)], bytes: u64) {
        for &(id, is_written) in accesses {
            for earliest in &mut self.earliest.entry(id).or_default()[usize::from(!is_written)..] {
                *earliest = (level + 1).max(*earliest);
            }
        }
        self.held.resize_with(self.held.len().max(level - self.first_level + 1), Level::default);
        let held = &mut self.held[level - self.first_level];
        held.commands.push(command);
        held.bytes += bytes;
        while self.held.len() > model::MAX_HELD_LEVELS
            || self.held.iter().map(|held| held.bytes).sum::<u64>() > model::MAX_HELD_BYTES
        {
            self.release(1);
        }
    }

    fn release(&mut self, levels: usize) {
        for _ in 0..levels {
            let level = self.held.pop_front().expect("the level is held");
            self.first_level += 1;
            self.append(level.commands);
        }
    }

    /// Appends commands of which none depends on another.
    fn append(&mut self, commands: Vec<Command>) {
        let mut open: Vec<Dispatch> = Vec::new();
        for command in commands {
            let Command::Launch(Launch { parts, label, workgroups: None, .. }) = command else {
                self.done.push(command);
                continue;
            };
            for part in parts {
                match open.iter_mut().rev().take(MAX_OPEN).find(|dispatch| dispatch.has_room(&part)) {
                    Some(dispatch) => dispatch.add(part),
                    None => open.push(Dispatch::new(part, &label)),
                }
            }
        }
        self.done.extend(open.into_iter().map(|dispatch| Command::Launch(dispatch.launch)));
    }
}

/// A launch that is being filled.
#[derive(Default)]
struct Dispatch {
    launch: Launch,
    arguments: usize,
    workgroups: u64,
    instructions: usize,
    lds_bytes: u64,
    /// The sizes of its kernels. Those of one size are most likely alike, and then share their code.
    sizes: FxHashSet<(usize, u32)>,
}

impl Dispatch {
    fn new(part: Part, label: &str) -> Dispatch {
        let mut dispatch =
            Dispatch { launch: Launch { label: label.into(), ..Launch::default() }, ..Dispatch::default() };
        dispatch.add(part);
        dispatch
    }

    fn has_room(&self, Part { kernel, arguments }: &Part) -> bool {
        let is_known = self.sizes.contains(&(kernel.values.len(), kernel.workgroups));
        self.launch.parts[0].kernel.threads == kernel.threads
            && self.arguments + arguments.len() <= MAX_ARGUMENTS
            && self.workgroups + u64::from(kernel.workgroups) <= model::MAX_WORKGROUPS
            && self.lds_bytes + kernel.shared_bytes() <= model::MAX_LDS_BYTES
            && (is_known && self.launch.parts.len() < model::MAX_PARTS
                || self.instructions + model::instructions(kernel) <= model::MAX_INSTRUCTIONS)
    }

    fn add(&mut self, part: Part) {
        if self.sizes.insert((part.kernel.values.len(), part.kernel.workgroups)) {
            self.instructions += model::instructions(&part.kernel);
        }
        self.arguments += part.arguments.len();
        self.workgroups += u64::from(part.kernel.workgroups);
        self.lds_bytes += part.kernel.shared_bytes();
        self.launch.parts.push(part);
    }
}
