//! Loads, stores and what orders them.

use target::FragmentLoad;

use super::{Builder, State};
use crate::{
    Access, Atomic, Buffer, COPY_BYTES, Index, MAX_MASKED_COPY_SOURCE, Memory, Op, Scalar, Space, Stmt, Val, prune,
};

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

    /// Makes a piece of LDS at least this long.
    pub fn reserve(&self, buffer: Buffer, bytes: u64) {
        let memory = &mut self.state.borrow_mut().kernel.memories[buffer.memory];
        memory.bytes = memory.bytes.max(bytes);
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

    /// Each lane names as many words of LDS as it gets, at an index of words that is a multiple of their number.
    pub fn load_fragments(&self, kind: FragmentLoad, buffer: Buffer, index: Index) -> Val {
        let access = Access { buffer: buffer.view(Scalar::I32), index, mask: None };
        self.effect(Op::LoadFragments(kind, access), Scalar::I32.vector(kind.words()))
    }

    /// The place that a copy could take these values from, if they are just aligned neighbours in an input or zeros in
    /// their stead. The copy gives zeros unless `mask` holds.
    pub fn copy_source(&self, values: &[Val], mask: Val) -> Option<Access> {
        if let Op::Select(condition, ..) = self.op(values[0]) {
            let chosen = |&value: &Val| match self.op(value) {
                Op::Select(own, x, y) if own == condition && self.as_constant(y) == Some(0) => Some(x),
                _ => None,
            };
            return self
                .copy_source(&values.iter().map(chosen).collect::<Option<Vec<_>>>()?, self.and(mask, condition));
        }
        let Op::Load(first) = self.op(values[0]) else { return None };
        let count = values.len() as i64;
        let follows = |(offset, &value): (i64, &Val)| {
            self.op(value) == Op::Load(Access { index: &first.index + offset, ..first.clone() })
        };
        let memory = self.state.borrow().kernel.memories[first.buffer.memory];
        let mask = first.mask.map_or(mask, |own| self.and(own, mask));
        let mask = Some(mask).filter(|&mask| self.as_constant(mask) != Some(1));
        let suits = memory.space == Space::Input
            && (mask.is_none() || memory.bytes <= MAX_MASKED_COPY_SOURCE)
            && self.ty(values[0]).bytes() * count as u64 == u64::from(COPY_BYTES)
            && first.index.stride() % count == 0
            && first.index.offset() % count == 0
            && (0..).zip(values).all(follows);
        suits.then_some(Access { mask, ..first })
    }

    /// Starts a [`Stmt::Copy`] from a [`Builder::copy_source`].
    pub fn copy(&self, from: Access, to: Buffer, index: Index, lanes: u32) {
        self.push(Stmt::Copy { from, to: Access { buffer: to, index, mask: None }, lanes });
    }

    pub fn end_batch(&self) {
        self.push(Stmt::EndBatch);
    }

    /// Waits for all copies but the newest `batches`, of `copies_in_batch` each.
    pub fn await_copies(&self, batches: u32, copies_in_batch: u32) {
        self.push(Stmt::AwaitCopies { batches, copies: batches * copies_in_batch });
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

    pub fn fence(&self) {
        self.push(Stmt::Fence);
    }

    /// Keeps the code generator from moving instructions across this place.
    pub fn pin(&self) {
        self.push(Stmt::Pin);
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
