//! Loads, stores and what orders them.

use super::{Builder, State};
use crate::{Access, Atomic, Buffer, Index, Memory, Op, Scalar, Space, Stmt, Val, prune};

impl Builder {
    /// Declares the next argument, or a piece of LDS.
    pub fn memory(&self, space: Space, scalar: Scalar, length: u64) -> Buffer {
        let memory = Memory { space, bytes: length * scalar.bytes() };
        assert_ne!(scalar, Scalar::Bool, "a truth value is stored as a byte");
        Buffer { memory: self.state.borrow_mut().kernel.memories.push(memory), scalar }
    }

    pub fn shared(&self, scalar: Scalar, length: u64) -> Buffer {
        self.memory(Space::Shared, scalar, length)
    }

    /// The access, unless its mask is known to be false.
    fn access(&self, buffer: Buffer, index: Index, mask: Option<Val>) -> Option<Access> {
        match mask.and_then(|mask| self.as_constant(mask)) {
            Some(0) => None,
            Some(_) => Some(Access { buffer, index, mask: None }),
            None => Some(Access { buffer, index, mask }),
        }
    }

    pub fn load(&self, buffer: Buffer, index: impl Into<Index>) -> Val {
        self.load_vector(None, buffer, index, 1)
    }

    /// Zero where `mask` is false.
    pub fn load_if(&self, mask: Val, buffer: Buffer, index: impl Into<Index>) -> Val {
        self.load_vector(Some(mask), buffer, index, 1)
    }

    /// Consecutive elements from an index that is a multiple of `lanes`.
    pub fn load_vector(&self, mask: Option<Val>, buffer: Buffer, index: impl Into<Index>, lanes: u32) -> Val {
        let ty = buffer.scalar.vector(lanes);
        let never_changes = self.state.borrow().kernel.memories[buffer.memory].space == Space::Input;
        match self.access(buffer, index.into(), mask) {
            None => self.bits(ty, 0),
            Some(access) if never_changes => self.pure(Op::Load(access), ty),
            Some(access) => self.effect(Op::Load(access), ty),
        }
    }

    /// Stores a scalar, or a vector at an index that is a multiple of its lanes.
    pub fn store(&self, buffer: Buffer, index: impl Into<Index>, value: Val) {
        self.store_if(self.bool(true), buffer, index, value);
    }

    pub fn store_if(&self, mask: Val, buffer: Buffer, index: impl Into<Index>, value: Val) {
        assert_eq!(self.scalar(value), buffer.scalar, "a store has the wrong type");
        if let Some(access) = self.access(buffer, index.into(), Some(mask)) {
            self.push(Stmt::Store(access, value));
        }
    }

    pub fn atomic(&self, op: Atomic, buffer: Buffer, index: impl Into<Index>, value: Val) -> Val {
        self.effect(Op::Atomic(op, Access { buffer, index: index.into(), mask: None }, value), buffer.scalar)
    }

    pub fn barrier(&self) {
        self.push(Stmt::Barrier);
    }

    /// Starts the loads of `fetch`, runs `meanwhile` as they travel, and only then does the arithmetic of `fetch`.
    pub fn overlap<T>(&self, fetch: impl FnOnce() -> T, meanwhile: impl FnOnce()) -> T {
        let length = || self.state.borrow().open.last().map_or(0, |(_, block)| block.len());
        let start = length();
        let fetched = fetch();
        let middle = length();
        meanwhile();
        let State { kernel, open, .. } = &mut *self.state.borrow_mut();
        let block = &mut open.last_mut().expect("the outermost block is open").1;
        let later = block.split_off(middle);
        let mut early = block.split_off(start);
        let postponed = prune::take_postponable(&mut early, &later, &kernel.values);
        block.extend(early.into_iter().chain([Stmt::Pin]).chain(later).chain([Stmt::Pin]).chain(postponed));
        fetched
    }
}
