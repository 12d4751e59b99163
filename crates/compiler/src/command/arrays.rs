//! A program's arrays and constants, before its temporaries have places in memory.

use std::cell::{Ref, RefCell};
use std::rc::Rc;

use cranelift_entity::{PrimaryMap, entity_impl};
use executable::{ALIGNMENT, Base, Slice};
use ir::{DType, Literal, Location, MemoryKind, TensorType};
use kernel::Kernel;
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
