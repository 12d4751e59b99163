//! Prints the kernels, each distinct one once, and writes the steps with the places of their arrays.

use std::ptr;
use std::rc::Rc;

use executable::{Kernel, Schedule, Slice, Step};
use kernel::MemoryId;
use kernel::print::{self, Dialect};
use rustc_hash::{FxHashMap, FxHashSet};
use target::Target;

use super::assign::Places;
use super::{ArrayId, Launch, Part, Work};
use crate::Lowered;

/// The parts of a launch: each one's interned kernel, and its arguments that overlap.
type Identity = Vec<(*const kernel::Kernel, Vec<MemoryId>)>;

struct Linker<'a> {
    places: &'a Places,
    dialect: Box<dyn Dialect>,
    printed: FxHashMap<Identity, (u32, Vec<usize>)>,
    /// By their text, in which kernels that were written differently may still agree.
    numbers: FxHashMap<String, u32>,
    kernels: Vec<Kernel>,
    texts: Vec<String>,
    kernel_ir: Vec<(u32, Rc<kernel::Kernel>)>,
}

pub fn link(work: &[Work], places: &Places, constants: Vec<u8>, target: &Target) -> Lowered {
    let (dialect, (printed, numbers)) = (print::dialect(target), Default::default());
    let mut linker =
        Linker { places, dialect, printed, numbers, kernels: Vec::new(), texts: Vec::new(), kernel_ir: Vec::new() };
    let steps = linker.steps(work);
    let schedule = Schedule { kernels: linker.kernels, constants, temporary_bytes: places.temporary_bytes, steps };
    let mut seen = FxHashSet::default();
    linker.kernel_ir.retain(|(_, kernel)| seen.insert(Rc::as_ptr(kernel)));
    Lowered { schedule, kernels: linker.texts, kernel_ir: linker.kernel_ir }
}

impl Linker<'_> {
    fn place(&self, id: &ArrayId) -> Slice {
        self.places.slices[*id]
    }

    fn steps(&mut self, list: &[Work]) -> Vec<Step> {
        let mut steps = Vec::new();
        for work in list {
            match self.step(work) {
                Some(Step::Repeat { count: 1, body }) => steps.extend(body),
                step => steps.extend(step),
            }
        }
        steps
    }

    fn step(&mut self, work: &Work) -> Option<Step> {
        Some(match work {
            Work::Launch(launch) => self.launch(launch),
            Work::Copy { from, to } if self.place(from) == self.place(to) => return None,
            Work::Copy { from, to } => Step::Copy { from: self.place(from), to: self.place(to) },
            Work::Repeat { count, body } => {
                Step::Repeat { count: *count, body: Some(self.steps(body)).filter(|body| !body.is_empty())? }
            }
            Work::While { condition, predicate, body } => Step::While {
                condition: self.steps(condition),
                predicate: self.place(predicate),
                body: self.steps(body),
            },
            Work::Case { index, branches } => Step::Case {
                index: self.place(index),
                branches: branches.iter().map(|list| self.steps(list)).collect(),
            },
            Work::Send { channel, from } => Step::Send { channel: *channel, from: self.place(from) },
            Work::Receive { channel, to } => Step::Receive { channel: *channel, to: self.place(to) },
            Work::Exchange { exchange, from, to } => {
                Step::Exchange { exchange: exchange.clone(), from: self.place(from), to: self.place(to) }
            }
        })
    }

    /// The arguments that share their memory with another, of which one is written.
    fn overlapping(&self, part: &Part) -> Vec<MemoryId> {
        let mut users: FxHashMap<Slice, (u32, bool)> = FxHashMap::default();
        for (id, is_written) in part.accesses() {
            let (count, any_writes) = users.entry(self.place(&id)).or_default();
            (*count, *any_writes) = (*count + 1, *any_writes || is_written);
        }
        let is_shared = |(_, id): &(MemoryId, &ArrayId)| matches!(users[&self.place(id)], (2.., true));
        part.kernel.arguments().zip(&part.arguments).filter(is_shared).map(|(memory, _)| memory).collect()
    }

    fn launch(&mut self, Launch { parts, label }: &Launch) -> Step {
        let kernels: Vec<_> = parts.iter().map(|part| (&*part.kernel, self.overlapping(part))).collect();
        let identity =
            kernels.iter().map(|(kernel, overlapping)| (ptr::from_ref(*kernel), overlapping.clone())).collect();
        let (kernel, order) = match self.printed.get(&identity) {
            Some(known) => known.clone(),
            None => {
                let printed = self.print(&kernels, label);
                self.kernel_ir.extend(parts.iter().map(|part| (printed.0, part.kernel.clone())));
                self.printed.entry(identity).or_insert(printed).clone()
            }
        };
        let arguments = order.iter().flat_map(|&part| &parts[part].arguments).map(|id| self.place(id)).collect();
        let workgroups = parts.iter().map(|part| part.kernel.workgroups).sum();
        Step::Launch { kernel, grid: [workgroups, 1, 1], arguments, label: label.clone() }
    }

    /// The number of the kernel that runs these parts, and the order in which it takes their arguments.
    fn print(&mut self, parts: &[(&kernel::Kernel, Vec<MemoryId>)], label: &str) -> (u32, Vec<usize>) {
        let (text, order) = match parts {
            [(kernel, overlapping)] => (print::llvm(kernel, overlapping, &*self.dialect), vec![0]),
            _ => print::llvm_packed(parts, &*self.dialect),
        };
        let number = *self.numbers.entry(text).or_insert_with_key(|text| {
            let symbol = symbol(label, self.kernels.len());
            self.texts.push(text.replace(print::NAME, &symbol));
            self.kernels.push(Kernel { symbol, threads: parts[0].0.threads });
            self.kernels.len() as u32 - 1
        });
        (number, order)
    }
}

/// A name for other people's tools to show. Of the user's text it keeps a few letters and digits.
fn symbol(label: &str, number: usize) -> String {
    let last = label.rsplit('/').next().unwrap_or_default();
    let letters = last.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '_').take(32);
    format!("k{number}_{}", letters.collect::<String>().to_ascii_lowercase())
}
