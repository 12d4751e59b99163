//! Prints the kernels, each distinct one once, and writes the steps with the places of their arrays.

use std::ptr;
use std::rc::Rc;

use executable::{ALIGNMENT, Base, ExchangeKernel, ExchangeKernels, Kernel, Schedule, Slice, Step, Sweep};
use kernel::MemoryId;
use kernel::print::{self, Dialect};
use rustc_hash::{FxHashMap, FxHashSet};
use target::Target;

use super::Lowered;
use super::assign::Places;
use crate::command::{ArrayId, Call, Collective, Command, Launch, MAX_ARGUMENTS, Part, Transfer};
use crate::error::Error;

const POINTER_BYTES: u64 = 8;

/// The parts of a launch: each one's interned kernel, and its arguments that overlap.
type Identity = Vec<(*const kernel::Kernel, Vec<MemoryId>)>;

struct Linker<'a> {
    places: &'a Places,
    target: &'a Target,
    dialect: Box<dyn Dialect>,
    printed: FxHashMap<Identity, (u32, Vec<usize>)>,
    /// By their text, in which kernels that were written differently may still agree.
    numbers: FxHashMap<String, u32>,
    sites: FxHashMap<*const executable::Call, u32>,
    lowered: Lowered,
}

pub fn link(commands: &[Command], places: &Places, constants: Vec<u8>, target: &Target) -> Result<Lowered, Error> {
    let Places { temporary_bytes, host_bytes, spill_bytes, .. } = *places;
    let schedule = Schedule { constants, temporary_bytes, host_bytes, spill_bytes, ..Schedule::default() };
    let mut linker = Linker {
        places,
        target,
        dialect: print::dialect(target),
        printed: FxHashMap::default(),
        numbers: FxHashMap::default(),
        sites: FxHashMap::default(),
        lowered: Lowered { schedule, kernels: Vec::new(), fits: true, kernel_ir: Vec::new() },
    };
    linker.lowered.schedule.steps = linker.steps(commands)?;
    let mut seen = FxHashSet::default();
    linker.lowered.kernel_ir.retain(|(_, kernel)| seen.insert(Rc::as_ptr(kernel)));
    Ok(linker.lowered)
}

impl Linker<'_> {
    fn place(&self, id: &ArrayId) -> Slice {
        self.places.slices[*id]
    }

    fn steps(&mut self, commands: &[Command]) -> Result<Vec<Step>, Error> {
        let mut steps = Vec::new();
        for command in commands {
            match command {
                Command::Launch(launch) => self.launch(launch, &mut steps)?,
                Command::Call(call) => steps.push(self.call(call)),
                Command::Copy { from, to } if self.place(from) == self.place(to) => {}
                Command::Copy { from, to } => steps.push(Step::Copy { from: self.place(from), to: self.place(to) }),
                Command::Transfer { transfer, ticket } => steps.push(self.transfer(transfer, *ticket)),
                Command::Allocate(_) | Command::Barrier(_) => {}
                Command::Repeat { count, body, .. } => match self.steps(body)? {
                    body if *count == 1 || body.is_empty() => steps.extend(body),
                    body => steps.push(Step::Repeat { count: *count, body }),
                },
                Command::While { condition, predicate, body, .. } => steps.push(Step::While {
                    condition: self.steps(condition)?,
                    predicate: self.place(predicate),
                    body: self.steps(body)?,
                }),
                Command::Case { index, branches, .. } => steps.push(Step::Case {
                    index: self.place(index),
                    branches: branches.iter().map(|branch| self.steps(branch)).collect::<Result<_, _>>()?,
                }),
                Command::Send { channel, from } => steps.push(Step::Send { channel: *channel, from: self.place(from) }),
                Command::Receive { channel, to } => steps.push(Step::Receive { channel: *channel, to: self.place(to) }),
                Command::Exchange { collective, ticket } => {
                    let Collective { exchange, from, to, scratch, table, gather, sum } = &**collective;
                    let mut link = |kernel: &Option<Rc<kernel::Kernel>>| {
                        kernel.as_ref().map(|kernel| self.exchange_kernel(kernel, exchange.name())).transpose()
                    };
                    let sum = link(sum)?;
                    let gather = link(gather)?;
                    steps.push(Step::Exchange {
                        exchange: exchange.clone(),
                        from: self.place(from),
                        to: self.place(to),
                        kernels: ExchangeKernels {
                            gather,
                            sum,
                            scratch: scratch.map(|id| self.place(&id)),
                            table: table.map(|id| self.place(&id)),
                        },
                        ticket: *ticket,
                    });
                }
                Command::Done { ticket, .. } => steps.push(Step::Done { ticket: *ticket }),
            }
        }
        Ok(steps)
    }

    fn call(&mut self, call: &Call) -> Step {
        let calls = &mut self.lowered.schedule.calls;
        let number = *self.sites.entry(Rc::as_ptr(&call.site)).or_insert_with(|| {
            calls.push(executable::Call::clone(&call.site));
            calls.len() as u32 - 1
        });
        let arguments = call.arrays().map(|id| self.place(&id)).collect();
        Step::Call { call: number, arguments, label: call.label.clone() }
    }

    fn transfer(&self, Transfer { from, to, window }: &Transfer, ticket: Option<u32>) -> Step {
        let mut ends = [from, to].map(|id| self.place(id));
        let mut sweep = None;
        if let Some(window) = window {
            let own = usize::from(!window.is_of_source);
            let first = window.iterations.as_ref().map_or(0, |iterations| iterations.start as i64);
            ends[own].offset += (window.offset + first * window.stride) as u64;
            ends[own].size = ends[1 - own].size;
            let strides = if window.is_of_source { [window.stride, 0] } else { [0, window.stride] };
            sweep = window.iterations.clone().map(|iterations| Sweep { iterations, strides });
        }
        Step::Transfer { from: ends[0], to: ends[1], sweep, ticket }
    }

    fn exchange_kernel(&mut self, kernel: &Rc<kernel::Kernel>, label: &str) -> Result<ExchangeKernel, Error> {
        let identity = vec![(Rc::as_ptr(kernel), Vec::new())];
        if !self.printed.contains_key(&identity) {
            let printed = self.print(&[(kernel, Vec::new())], label)?;
            self.lowered.kernel_ir.push((printed.0, kernel.clone()));
            self.printed.insert(identity.clone(), printed);
        }
        Ok(ExchangeKernel { kernel: self.printed[&identity].0, workgroups: kernel.workgroups })
    }

    /// The arguments that share their memory with another, of which one is written.
    fn overlapping(&self, part: &Part) -> Vec<MemoryId> {
        let mut users: FxHashMap<Slice, (u32, bool)> = FxHashMap::default();
        for (id, is_written) in part.accesses() {
            let (count, any_writes) = users.entry(self.place(&id)).or_default();
            *count += 1;
            *any_writes |= is_written;
        }
        let is_shared = |(_, id): &(MemoryId, &ArrayId)| matches!(users[&self.place(id)], (2.., true));
        part.kernel.arguments().zip(&part.arguments).filter(is_shared).map(|(memory, _)| memory).collect()
    }

    fn launch(&mut self, Launch { parts, label, workgroups, .. }: &Launch, steps: &mut Vec<Step>) -> Result<(), Error> {
        let kernels: Vec<_> = parts.iter().map(|part| (&*part.kernel, self.overlapping(part))).collect();
        let identity =
            kernels.iter().map(|(kernel, overlapping)| (ptr::from_ref(*kernel), overlapping.clone())).collect();
        let (kernel, order) = match self.printed.get(&identity) {
            Some(known) => known.clone(),
            None => {
                let printed = self.print(&kernels, label)?;
                self.lowered.kernel_ir.extend(parts.iter().map(|part| (printed.0, part.kernel.clone())));
                self.printed.entry(identity).or_insert(printed).clone()
            }
        };
        let mut arguments: Vec<Slice> =
            order.iter().flat_map(|&part| &parts[part].arguments).map(|id| self.place(id)).collect();
        if arguments.len() > MAX_ARGUMENTS {
            arguments = vec![self.write_table(&arguments, label, steps)];
        }
        let workgroups = workgroups.unwrap_or_else(|| parts.iter().map(|part| part.kernel.workgroups).sum());
        steps.push(Step::Launch { kernel, grid: [workgroups, 1, 1], arguments, label: label.clone() });
        Ok(())
    }

    /// Appends the launches that put these arguments in a table after the temporaries, and gives the table.
    fn write_table(&mut self, arguments: &[Slice], label: &str, steps: &mut Vec<Step>) -> Slice {
        let start = self.places.temporary_bytes.next_multiple_of(ALIGNMENT);
        let entries = |first: usize, count: usize| Slice {
            base: Base::Temporaries,
            offset: start + first as u64 * POINTER_BYTES,
            size: count as u64 * POINTER_BYTES,
        };
        for (number, chunk) in arguments.chunks(MAX_ARGUMENTS).enumerate() {
            let kernel = self.number(print::llvm_table_writer(chunk.len(), &*self.dialect), "arguments", 1);
            let arguments = [&[entries(number * MAX_ARGUMENTS, chunk.len())], chunk].concat();
            steps.push(Step::Launch { kernel, grid: [1, 1, 1], arguments, label: label.into() });
        }
        let table = entries(0, arguments.len());
        let temporary_bytes = &mut self.lowered.schedule.temporary_bytes;
        *temporary_bytes = (table.offset + table.size).max(*temporary_bytes);
        table
    }

    /// The number of the kernel that runs these parts, and the order in which it takes their arguments.
    fn print(&mut self, parts: &[(&kernel::Kernel, Vec<MemoryId>)], label: &str) -> Result<(u32, Vec<usize>), Error> {
        let needed = parts.iter().map(|(kernel, _)| kernel.shared_bytes()).sum();
        if needed > self.target.lds_bytes.into() {
            return Err(Error::TooMuchLds { label: label.into(), needed, available: self.target.lds_bytes });
        }
        let (text, order) = match parts {
            [(kernel, overlapping)] if kernel.arguments().count() > MAX_ARGUMENTS => {
                (print::llvm_indirect(kernel, overlapping, &*self.dialect), vec![0])
            }
            [(kernel, overlapping)] => (print::llvm(kernel, overlapping, &*self.dialect), vec![0]),
            _ => print::llvm_horizontal(parts, &*self.dialect),
        };
        Ok((self.number(text, label, parts[0].0.threads), order))
    }

    /// The number of the kernel with this text.
    fn number(&mut self, text: String, label: &str, threads: u32) -> u32 {
        let Lowered { schedule, kernels: texts, .. } = &mut self.lowered;
        *self.numbers.entry(text).or_insert_with_key(|text| {
            let symbol = symbol(label, texts.len());
            texts.push(text.replace(print::NAME, &symbol));
            schedule.kernels.push(Kernel { symbol, threads });
            texts.len() as u32 - 1
        })
    }
}

/// A name for other people's tools to show. Of the user's text it keeps a few letters and digits.
fn symbol(label: &str, number: usize) -> String {
    let last = label.rsplit('/').next().unwrap_or_default();
    let letters = last.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '_').take(32);
    format!("k{number}_{}", letters.collect::<String>().to_ascii_lowercase())
}
