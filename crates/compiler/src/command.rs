//! A program's steps on arrays that have no place in memory yet.

use std::cell::{Ref, RefCell};
use std::rc::Rc;

use cranelift_entity::{PrimaryMap, entity_impl};
use executable::{ALIGNMENT, Base, Slice};
use ir::{DType, Exchange, Literal, Location, TensorType};
use kernel::{Kernel, Space};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ArrayId(u32);
entity_impl!(ArrayId, "array");

/// An array in device memory. It starts at a multiple of 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Array {
    pub id: ArrayId,
    pub dtype: DType,
    pub length: u64,
}

#[derive(Clone, Copy)]
pub struct Storage {
    pub bytes: u64,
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
}

impl Arrays {
    fn add(&self, dtype: DType, length: u64, place: Option<(Base, u64)>) -> Array {
        let size = length * dtype.bytes();
        let place = place.map(|(base, offset)| Slice { base, offset, size });
        Array { id: self.storage.borrow_mut().push(Storage { bytes: size, place }), dtype, length }
    }

    pub fn temporary(&self, dtype: DType, length: u64) -> Array {
        self.add(dtype, length, None)
    }

    /// A temporary of the same size as another array.
    pub fn twin(&self, id: ArrayId) -> ArrayId {
        self.temporary(DType::U8, self.bytes(id)).id
    }

    pub fn placed(&self, dtype: DType, length: u64, base: Base) -> Array {
        self.add(dtype, length, Some((base, 0)))
    }

    pub fn constant(&self, literal: &Literal) -> Array {
        let address = (literal.bytes.as_ptr(), literal.ty.clone());
        if let Some(&(_, array)) = self.by_address.borrow().get(&address) {
            return array;
        }
        let array = *self.literals.borrow_mut().entry(literal.clone()).or_insert_with(|| {
            let constants = &mut *self.constants.borrow_mut();
            let offset = constants.len().next_multiple_of(ALIGNMENT as usize);
            constants.resize(offset, 0);
            for _ in 0..literal.ty.bytes() as usize / literal.bytes.len().max(1) {
                constants.extend(&*literal.bytes);
            }
            self.add(literal.ty.dtype, literal.ty.elements(), Some((Base::Constants, offset as u64)))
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

    pub fn is_temporary(&self, id: ArrayId) -> bool {
        self.storage.borrow()[id].place.is_none()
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
}

impl Launch {
    pub fn new(part: Part, location: &Location) -> Self {
        Self { parts: vec![part], label: location.name.as_deref().unwrap_or("kernel").into(), workgroups: None }
    }
}

/// As [`executable::Step`]. A copy replaces the whole of an array; so does the first launch that writes it.
#[derive(Clone)]
pub enum Command {
    Launch(Launch),
    Copy { from: ArrayId, to: ArrayId },
    Repeat { count: u64, body: Vec<Command> },
    While { condition: Vec<Command>, predicate: ArrayId, body: Vec<Command> },
    Case { index: ArrayId, branches: Vec<Vec<Command>> },
    Send { channel: i64, from: ArrayId },
    Receive { channel: i64, to: ArrayId },
    Exchange { collective: Rc<Collective>, ticket: Option<u32> },
    Done { collective: Rc<Collective>, ticket: u32 },
}

/// An exchange with its arrays, and with what [`executable::ExchangeKernels`] will hold.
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
            Command::Copy { from, to } => vec![(from, false), (to, true)],
            Command::Exchange { ref collective, .. } => collective.accesses().collect(),
            // This keeps them alive for as long as the exchange may be running.
            Command::Done { ref collective, .. } => collective.accesses().map(|(id, _)| (id, false)).collect(),
            Command::While { predicate: read, .. }
            | Command::Case { index: read, .. }
            | Command::Send { from: read, .. } => {
                vec![(read, false)]
            }
            Command::Receive { to, .. } => vec![(to, true)],
            Command::Repeat { .. } => Vec::new(),
        }
    }

    /// Visits this and all the commands inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Command)) {
        visit(self);
        for inner in self.nested().into_iter().flatten() {
            inner.walk(visit);
        }
    }

    /// Replaces the arrays of a launch or a copy by what `name` gives for each, and whether it is written.
    pub fn rename(&mut self, mut name: impl FnMut(ArrayId, bool) -> ArrayId) {
        match self {
            Command::Launch(launch) => {
                for part in &mut launch.parts {
                    part.arguments = part.accesses().map(|(id, is_written)| name(id, is_written)).collect();
                }
            }
            Command::Copy { from, to } => {
                *from = name(*from, false);
                *to = name(*to, true);
            }
            _ => unreachable!("only launches and copies are renamed"),
        }
    }
}
