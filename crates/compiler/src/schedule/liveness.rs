//! When each array holds something that is still needed.
//!
//! Steps are numbered as they stand in the text. Step `n` reads at moment `2n` and writes at moment `2n + 1`.

use std::ops::Range;

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::command::{ArrayId, Command};

pub struct Liveness<'a> {
    /// The command of each step. A loop or a branch has a step where it reads what decides it.
    pub steps: Vec<&'a Command>,
    pub ranges: SecondaryMap<ArrayId, Vec<Range<usize>>>,
}

/// Goes backwards through the steps.
struct Walk {
    ranges: SecondaryMap<ArrayId, Vec<Range<usize>>>,
    /// The arrays that are live here, each with the moment at which that ends.
    live: FxHashMap<ArrayId, usize>,
    first_write: FxHashMap<ArrayId, usize>,
    /// These may hold a donated argument before anything writes them.
    results: FxHashSet<ArrayId>,
    /// The number of the step that was visited last.
    step: usize,
}

/// `results` are needed at the end.
pub fn analyse<'a>(list: &'a [Command], results: &[ArrayId]) -> Liveness<'a> {
    let mut steps = Vec::new();
    number(list, &mut steps);
    let mut first_write = FxHashMap::default();
    for (step, command) in steps.iter().enumerate() {
        for (id, _) in command.accesses().into_iter().filter(|access| access.1) {
            first_write.entry(id).or_insert(step);
        }
    }
    let live = results.iter().map(|&result| (result, 2 * steps.len() + 1)).collect();
    let results = results.iter().copied().collect();
    let mut walk = Walk { ranges: SecondaryMap::new(), live, first_write, results, step: steps.len() };
    walk.list(list);
    let Walk { mut ranges, live, .. } = walk;
    for (id, end) in live {
        ranges[id].push(0..end);
    }
    Liveness { steps, ranges }
}

fn number<'a>(list: &'a [Command], steps: &mut Vec<&'a Command>) {
    for command in list {
        let nested = command.nested();
        let (before, after) = nested.split_at(usize::from(matches!(command, Command::While { .. })));
        for inner in before {
            number(inner, steps);
        }
        steps.push(command);
        for inner in after {
            number(inner, steps);
        }
    }
}

fn count_steps(command: &Command) -> usize {
    let mut count = 0;
    command.walk(&mut |_| count += 1);
    count
}

impl Walk {
    fn need(&mut self, id: ArrayId, until: usize) {
        self.live.entry(id).or_insert(until);
    }

    fn close(&mut self, id: ArrayId, from: usize) {
        if let Some(end) = self.live.remove(&id).filter(|&end| end > from) {
            self.ranges[id].push(from..end);
        }
    }

    fn list(&mut self, list: &[Command]) {
        for command in list.iter().rev() {
            let mut touched = FxHashSet::default();
            if !command.nested().is_empty() {
                command.walk(&mut |inner| touched.extend(inner.accesses().into_iter().map(|access| access.0)));
            }
            let after: Vec<ArrayId> = touched.iter().copied().filter(|id| self.live.contains_key(id)).collect();
            match command {
                Command::Repeat { count, body, .. } => {
                    if *count > 1 {
                        self.around_loop(command, &touched);
                    }
                    self.list(body);
                    self.own_step(command);
                }
                Command::While { condition, body, .. } => {
                    self.around_loop(command, &touched);
                    self.list(body);
                    for &id in &after {
                        self.need(id, 2 * self.step);
                    }
                    self.own_step(command);
                    self.list(condition);
                }
                Command::Case { branches, .. } => {
                    let mut before = Vec::new();
                    for branch in branches.iter().rev() {
                        for &id in &after {
                            self.need(id, 2 * self.step);
                        }
                        self.list(branch);
                        let needed = before.len();
                        before.extend(touched.iter().filter(|id| self.live.contains_key(id)));
                        for &id in &before[needed..] {
                            self.close(id, 2 * self.step);
                        }
                    }
                    for id in before {
                        self.need(id, 2 * self.step);
                    }
                    self.own_step(command);
                }
                _ => self.own_step(command),
            }
        }
    }

    /// What a loop takes from before it is needed at its end too, for the next iteration.
    fn around_loop(&mut self, command: &Command, touched: &FxHashSet<ArrayId>) {
        let first = self.step - count_steps(command);
        for &id in touched {
            let is_older = self.first_write.get(&id).is_none_or(|&step| step < first);
            if is_older || self.results.contains(&id) {
                self.need(id, 2 * self.step);
            }
        }
    }

    fn own_step(&mut self, command: &Command) {
        self.step -= 1;
        let read = 2 * self.step;
        let write = 2 * self.step + 1;
        let accesses = command.accesses();
        // Several parts of a launch may write one array, which gets one range.
        for &(id, _) in accesses.iter().filter(|access| access.1) {
            self.need(id, write + 1);
        }
        for &(id, _) in accesses.iter().filter(|access| access.1) {
            if !matches!(command, Command::Launch(_)) || self.first_write[&id] == self.step {
                self.close(id, write);
            }
        }
        for &(id, _) in accesses.iter().filter(|access| !access.1) {
            self.need(id, read + 1);
        }
    }
}
