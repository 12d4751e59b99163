//! Proves that a kernel may write an output over one of its inputs.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Access, Block, Index, Kernel, MemoryId, Op, Stmt, Val};

/// The byte offsets of the elements that a thread has read and not yet overwritten, with the masks of the reads.
type Pending = FxHashMap<Index, FxHashSet<Option<Val>>>;

impl Kernel {
    /// Whether `output` may be the same memory as `input`, given that each of its elements is stored just once.
    ///
    /// It may if every element that a thread loads is stored later by that same thread, for certain, since then
    /// no other thread stores it and no load comes after the store.
    pub fn can_overwrite(&self, input: MemoryId, output: MemoryId) -> bool {
        self.unmatched_loads(&self.body, input, output).is_some_and(|pending| pending.is_empty())
    }

    fn unmatched_loads(&self, block: &Block, input: MemoryId, output: MemoryId) -> Option<Pending> {
        let elements = |access: &Access, value: Val| {
            let first = access.index.clone();
            let size = access.buffer.scalar.bytes();
            (0..self.values[value].ty.lanes).map(move |lane| (&first + lane) * size)
        };
        let mut pending = Pending::default();
        let mut input_size = None;
        for stmt in block {
            match stmt {
                Stmt::Define(value) => match &self.values[*value].op {
                    Op::Load(access) if access.buffer.memory == input => {
                        input_size = Some(access.buffer.scalar.bytes());
                        for element in elements(access, *value) {
                            pending.entry(element).or_default().insert(access.mask);
                        }
                    }
                    op if op.access().is_some_and(|access| access.buffer.memory == output) => return None,
                    _ => {}
                },
                Stmt::Copy { from, .. } if from.buffer.memory == input => return None,
                Stmt::Store(access, value) if access.buffer.memory == output => {
                    if input_size.is_some_and(|size| size != access.buffer.scalar.bytes()) {
                        return None;
                    }
                    for element in elements(access, *value) {
                        let masks = pending.remove(&element).unwrap_or_default();
                        if access.mask.is_some() && masks.iter().any(|mask| *mask != access.mask) {
                            return None;
                        }
                    }
                }
                _ => {
                    for inner in stmt.blocks() {
                        if !self.unmatched_loads(inner, input, output)?.is_empty() {
                            return None;
                        }
                    }
                }
            }
        }
        Some(pending)
    }
}
