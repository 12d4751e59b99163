//! A program's steps on arrays that have no place in memory yet.

mod arrays;

use std::ops::Range;
use std::rc::Rc;

pub use arrays::*;
use ir::{Exchange, Location};
use kernel::{Kernel, Op, Space};
use rustc_hash::FxHashSet;

/// A kernel with its arguments.
#[derive(Clone)]
pub struct Part {
    pub kernel: Rc<Kernel>,
    pub arguments: Vec<ArrayId>,
}

impl Part {
    /// Each argument, and whether the kernel may write it.
    pub fn accesses(&self) -> impl Iterator<Item = (ArrayId, bool)> {
        let writes = self.kernel.arguments().map(|memory| self.kernel.memories[memory].space == Space::Output);
        self.arguments.iter().copied().zip(writes)
    }

    /// The arguments that the kernel updates with atomics.
    pub fn atomic_arguments(&self) -> impl Iterator<Item = ArrayId> {
        let targets = self.kernel.values.values().filter_map(|value| match &value.op {
            Op::Atomic(_, access, _) => Some(access.buffer.memory),
            _ => None,
        });
        let targets: FxHashSet<_> = targets.collect();
        self.kernel.arguments().zip(&self.arguments).filter(move |(memory, _)| targets.contains(memory)).map(|it| *it.1)
    }
}

/// The most arguments that a launch passes directly, of the 512 pointers that fit HIP's 4 KiB. A kernel with more
/// reads them from a table.
pub const MAX_ARGUMENTS: usize = 500;

/// Kernels that run side by side in one dispatch.
#[derive(Clone, Default)]
pub struct Launch {
    pub parts: Vec<Part>,
    pub label: String,
    /// How many of its one kernel's workgroups run, if that is not all.
    pub workgroups: Option<u32>,
    /// Its share of its fusion's estimate, in nanoseconds.
    pub time: f64,
}

impl Launch {
    pub fn new(part: Part, location: &Location) -> Self {
        Self {
            parts: vec![part],
            label: location.name.as_deref().unwrap_or("kernel").into(),
            workgroups: None,
            time: 0.0,
        }
    }
}

/// As [`executable::Step`]. A copy replaces the whole of an array; so does the first launch that writes it.
#[derive(Clone)]
pub enum Command {
    Launch(Launch),
    Call(Call),
    Copy {
        from: ArrayId,
        to: ArrayId,
    },
    Transfer {
        transfer: Transfer,
        ticket: Option<u32>,
    },
    /// Begins the life of an array that holds nothing yet, and takes no step.
    Allocate(ArrayId),
    /// Only for ordering: what uses one of these arrays later waits for them all.
    Barrier(Vec<ArrayId>),
    /// The `carries` of a loop are written only by copies and transfers that stand directly in its lists.
    Repeat {
        count: u64,
        body: Vec<Command>,
        carries: Vec<ArrayId>,
    },
    While {
        condition: Vec<Command>,
        predicate: ArrayId,
        body: Vec<Command>,
        carries: Vec<ArrayId>,
    },
    /// If it `is_exit`, its first branch is the last thing that a loop does.
    Case {
        index: ArrayId,
        branches: Vec<Vec<Command>>,
        is_exit: bool,
    },
    Send {
        channel: i64,
        from: ArrayId,
    },
    Receive {
        channel: i64,
        to: ArrayId,
    },
    Exchange {
        collective: Rc<Collective>,
        ticket: Option<u32>,
    },
    /// It keeps the arrays of an exchange or a transfer alive for as long as that may be running.
    Done {
        arrays: Vec<ArrayId>,
        ticket: u32,
    },
}

/// A custom call with its arrays. An operand that a result starts as is that result's array.
#[derive(Clone)]
pub struct Call {
    /// The copies of a command share it, and with it their handler's state.
    pub site: Rc<executable::Call>,
    pub operands: Vec<ArrayId>,
    pub results: Vec<ArrayId>,
    pub label: String,
}

impl Call {
    pub fn arrays(&self) -> impl Iterator<Item = ArrayId> {
        self.operands.iter().chain(&self.results).copied()
    }
}

/// A copy between the device's memory and the host's.
#[derive(Clone)]
pub struct Transfer {
    pub from: ArrayId,
    pub to: ArrayId,
    /// Without one, both arrays are whole.
    pub window: Option<Window>,
}

/// The part of one of a transfer's arrays that the whole of the other comes from, or goes to.
#[derive(Clone)]
pub struct Window {
    pub is_of_source: bool,
    /// In bytes. Where it has `iterations`, this is as it would be in the loop's first, and moves on by `stride`.
    pub offset: i64,
    pub stride: i64,
    /// Those of the counted loop that it stands directly in, during which the transfer takes place.
    pub iterations: Option<Range<u64>>,
}

impl Transfer {
    pub fn whole(from: ArrayId, to: ArrayId) -> Self {
        Self { from, to, window: None }
    }

    fn replaces_destination(&self) -> bool {
        self.window.as_ref().is_none_or(|window| window.is_of_source)
    }
}

impl From<Transfer> for Command {
    fn from(transfer: Transfer) -> Self {
        Command::Transfer { transfer, ticket: None }
    }
}

/// An exchange with its arrays, and with what [`executable::ExchangeKernels`] will hold.
#[derive(Clone)]
pub struct Collective {
    pub exchange: Exchange,
    pub from: ArrayId,
    pub to: ArrayId,
    pub scratch: Option<ArrayId>,
    /// With a table, only a part of `to` is written.
    pub table: Option<ArrayId>,
    pub gather: Option<Rc<Kernel>>,
    pub sum: Option<Rc<Kernel>>,
}

impl Collective {
    fn accesses(&self) -> impl Iterator<Item = (ArrayId, bool)> {
        let ragged = self.table.into_iter().flat_map(|table| [(table, false), (self.to, false)]);
        [(self.from, false), (self.to, true)]
            .into_iter()
            .chain(ragged)
            .chain(self.scratch.map(|scratch| (scratch, true)))
    }
}

impl Command {
    /// The lists of commands that this holds, in the order in which they first run.
    pub fn nested(&self) -> Vec<&[Command]> {
        match self {
            Command::Repeat { body, .. } => vec![body],
            Command::While { condition, body, .. } => vec![condition, body],
            Command::Case { branches, .. } => branches.iter().map(Vec::as_slice).collect(),
            _ => Vec::new(),
        }
    }

    pub fn nested_mut(&mut self) -> Vec<&mut Vec<Command>> {
        match self {
            Command::Repeat { body, .. } => vec![body],
            Command::While { condition, body, .. } => vec![condition, body],
            Command::Case { branches, .. } => branches.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    /// The arrays that this touches, apart from the commands that it holds, and whether it writes them.
    pub fn accesses(&self) -> Vec<(ArrayId, bool)> {
        match *self {
            Command::Launch(ref launch) => launch.parts.iter().flat_map(Part::accesses).collect(),
            Command::Call(ref call) => {
                call.operands.iter().map(|&id| (id, false)).chain(call.results.iter().map(|&id| (id, true))).collect()
            }
            Command::Copy { from, to } => vec![(from, false), (to, true)],
            Command::Exchange { ref collective, .. } => collective.accesses().collect(),
            Command::Transfer { ref transfer, .. } => {
                let kept = (!transfer.replaces_destination()).then_some((transfer.to, false));
                [(transfer.from, false), (transfer.to, true)].into_iter().chain(kept).collect()
            }
            Command::Done { ref arrays, .. } | Command::Barrier(ref arrays) => {
                arrays.iter().map(|&id| (id, false)).collect()
            }
            Command::While { predicate: read, .. }
            | Command::Case { index: read, .. }
            | Command::Send { from: read, .. } => {
                vec![(read, false)]
            }
            Command::Receive { to, .. } | Command::Allocate(to) => vec![(to, true)],
            Command::Repeat { .. } => Vec::new(),
        }
    }

    /// Whether it has to stay in its order with all others that do.
    pub fn is_ordered(&self) -> bool {
        match self {
            Command::Call(call) => call.site.has_side_effect,
            other => matches!(other, Command::Exchange { .. } | Command::Send { .. } | Command::Receive { .. }),
        }
    }

    /// Visits this and all the commands inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Command)) {
        visit(self);
        for inner in self.nested().into_iter().flatten() {
            inner.walk(visit);
        }
    }

    /// Each array that this or a command inside it touches, once and in order, and whether any writes it.
    pub fn footprint(&self) -> Vec<(ArrayId, bool)> {
        let mut all = Vec::new();
        self.walk(&mut |inner| all.extend(inner.accesses()));
        all.sort_unstable_by_key(|&(id, is_written)| (id, !is_written));
        all.dedup_by_key(|access| access.0);
        all
    }

    /// Replaces each array, here and in the commands inside, by what `name` gives for it.
    pub fn rename(&mut self, name: &mut impl FnMut(ArrayId) -> ArrayId) {
        let ids: Vec<&mut ArrayId> = match self {
            Command::Launch(launch) => launch.parts.iter_mut().flat_map(|part| &mut part.arguments).collect(),
            Command::Call(call) => call.operands.iter_mut().chain(&mut call.results).collect(),
            Command::Copy { from, to } | Command::Transfer { transfer: Transfer { from, to, .. }, .. } => {
                vec![from, to]
            }
            Command::Barrier(arrays) | Command::Done { arrays, .. } | Command::Repeat { carries: arrays, .. } => {
                arrays.iter_mut().collect()
            }
            Command::While { predicate, carries, .. } => carries.iter_mut().chain([predicate]).collect(),
            Command::Allocate(id)
            | Command::Case { index: id, .. }
            | Command::Send { from: id, .. }
            | Command::Receive { to: id, .. } => vec![id],
            Command::Exchange { collective, .. } => {
                let Collective { from, to, scratch, table, .. } = Rc::make_mut(collective);
                [from, to].into_iter().chain(scratch).chain(table).collect()
            }
        };
        for id in ids {
            *id = name(*id);
        }
        for inner in self.nested_mut().into_iter().flatten() {
            inner.rename(name);
        }
    }
}

/// Whether any of these commands, or of those inside them, passes a test.
pub fn any(commands: &[Command], test: &impl Fn(&Command) -> bool) -> bool {
    commands.iter().any(|command| test(command) || command.nested().into_iter().any(|inner| any(inner, test)))
}
