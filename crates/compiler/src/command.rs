//! A program's steps on arrays that have no place in memory yet.

use std::cell::{Ref, RefCell};
use std::ops::Range;
use std::rc::Rc;

use cranelift_entity::{PrimaryMap, entity_impl};
use executable::{ALIGNMENT, Base, Slice};
use ir::{DType, Exchange, Literal, Location, MemoryKind, TensorType};
use kernel::{Kernel, Op, Space};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ArrayId(u32);
entity_impl!(ArrayId, "array");

/// An array in memory. It starts at a multiple of 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Array {
    pub id: ArrayId,
    pub dtype: DType,
    pub length: u64,
}

/// Arrays of at least this size start at a multiple of it, so that no access straddles more cache lines than it must.
/// So do all those of a custom call, as XLA's do.
pub const LINE_BYTES: u64 = 256;

pub fn alignment(bytes: u64) -> u64 {
    if bytes >= LINE_BYTES { LINE_BYTES } else { ALIGNMENT }
}

/// Which memory an array is in. Kernels reach all, but their atomics only the device's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Device,
    /// Pinned host memory, as the program asks.
    Host,
    /// Pinned host memory, for want of room.
    Spill,
}

impl From<MemoryKind> for Tier {
    fn from(kind: MemoryKind) -> Self {
        if kind == MemoryKind::Device { Tier::Device } else { Tier::Host }
    }
}

/// What an array holds, for messages.
#[derive(Clone, Default)]
pub struct Origin {
    /// `None` for a kernel's scratch.
    pub ty: Option<TensorType>,
    pub location: Location,
}

#[derive(Clone)]
pub struct Storage {
    pub bytes: u64,
    pub tier: Tier,
    pub origin: Origin,
    /// Where the array has to be, unless it is a temporary.
    pub place: Option<Slice>,
}

type Address = (*const u8, TensorType);

/// All the arrays of a program, and its distinct kernels.
#[derive(Default)]
pub struct Arrays {
    storage: RefCell<PrimaryMap<ArrayId, Storage>>,
    constants: RefCell<Vec<u8>>,
    literals: RefCell<FxHashMap<Literal, Array>>,
    /// Spares hashing a large constant at every read of it. Each entry keeps its address from being used again.
    by_address: RefCell<FxHashMap<Address, (Literal, Array)>>,
    kernels: RefCell<FxHashSet<Rc<Kernel>>>,
    /// Of the operation whose arrays are made next.
    pub location: RefCell<Location>,
}

impl Arrays {
    fn add(&self, dtype: DType, length: u64, tier: Tier, ty: Option<&TensorType>, place: Option<(Base, u64)>) -> Array {
        let bytes = length * dtype.bytes();
        let place = place.map(|(base, offset)| Slice { base, offset, size: bytes });
        let origin = Origin { ty: ty.cloned(), location: self.location.borrow().clone() };
        Array { id: self.storage.borrow_mut().push(Storage { bytes, tier, origin, place }), dtype, length }
    }

    /// Scratch in device memory.
    pub fn temporary(&self, dtype: DType, length: u64) -> Array {
        self.add(dtype, length, Tier::Device, None, None)
    }

    pub fn temporary_in(&self, tier: Tier, ty: &TensorType) -> Array {
        self.add(ty.dtype, ty.elements(), tier, Some(ty), None)
    }

    /// A temporary like another array.
    pub fn twin(&self, id: ArrayId) -> ArrayId {
        self.twin_in(self.tier(id), id)
    }

    pub fn twin_in(&self, tier: Tier, id: ArrayId) -> ArrayId {
        let storage = &mut *self.storage.borrow_mut();
        storage.push(Storage { tier, place: None, ..storage[id].clone() })
    }

    pub fn placed(&self, tier: Tier, ty: &TensorType, base: Base) -> Array {
        self.add(ty.dtype, ty.elements(), tier, Some(ty), Some((base, 0)))
    }

    pub fn constant(&self, literal: &Literal) -> Array {
        let address = (literal.bytes.as_ptr(), literal.ty.clone());
        if let Some(&(_, array)) = self.by_address.borrow().get(&address) {
            return array;
        }
        let array = *self.literals.borrow_mut().entry(literal.clone()).or_insert_with(|| {
            let constants = &mut *self.constants.borrow_mut();
            let offset = constants.len().next_multiple_of(alignment(literal.ty.bytes()) as usize);
            constants.resize(offset, 0);
            for _ in 0..literal.ty.bytes() as usize / literal.bytes.len().max(1) {
                constants.extend(&*literal.bytes);
            }
            self.add(
                literal.ty.dtype,
                literal.ty.elements(),
                Tier::Device,
                None,
                Some((Base::Constants, offset as u64)),
            )
        });
        self.by_address.borrow_mut().insert(address, (literal.clone(), array));
        array
    }

    /// The one copy of a kernel, which an unrolled program may write thousands of times.
    pub fn intern(&self, kernel: Kernel) -> Rc<Kernel> {
        let kernels = &mut *self.kernels.borrow_mut();
        kernels.get(&kernel).cloned().unwrap_or_else(|| {
            let first = Rc::new(kernel);
            kernels.insert(first.clone());
            first
        })
    }

    pub fn bytes(&self, id: ArrayId) -> u64 {
        self.storage.borrow()[id].bytes
    }

    pub fn tier(&self, id: ArrayId) -> Tier {
        self.storage.borrow()[id].tier
    }

    /// Whether it is in device memory, and can be given a place at a multiple of [`LINE_BYTES`].
    pub fn suits_custom_call(&self, id: ArrayId) -> bool {
        let array = &self.storage.borrow()[id];
        let is_aligned = |place: Slice| place.base != Base::DeviceIndex && place.offset.is_multiple_of(LINE_BYTES);
        array.tier == Tier::Device && array.place.is_none_or(is_aligned)
    }

    /// What it takes of the device's temporaries, unless it comes to share a result's memory.
    pub fn temporary_bytes(&self, id: ArrayId) -> u64 {
        let array = &self.storage.borrow()[id];
        if array.place.is_none() && array.tier == Tier::Device { array.bytes } else { 0 }
    }

    pub fn constant_bytes(&self) -> u64 {
        self.constants.borrow().len() as u64
    }

    pub fn storage(&self) -> Ref<'_, PrimaryMap<ArrayId, Storage>> {
        self.storage.borrow()
    }

    /// The contents of the constants.
    pub fn finish(self) -> Vec<u8> {
        self.constants.into_inner()
    }
}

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
    pub has_side_effect: bool,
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
            Command::Call(call) => call.has_side_effect,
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
