//! A kernel that the user wrote: a grid of programs, each of which reads and writes arrays through [`Access`]es.

use crate::{Region, TensorType};

/// The most programs of a grid, whose numbers are `I32`s.
pub const MAX_PROGRAMS: u64 = i32::MAX as u64;

/// Its *memories* are numbered in this order: the results, the operands after the `updated` ones, and the scratch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    /// They run in any order, or at once.
    pub programs: u64,
    /// This many results start as the operands with their numbers. The others hold nothing until they are written.
    pub updated: usize,
    /// Arrays of which each program has its own, and which hold nothing at first.
    pub scratch: Vec<TensorType>,
    /// Takes the program's number, and gives nothing. It is not among [`Op::regions`](crate::Op::regions), since the passes
    /// over a program have no business in it.
    pub body: Region,
    /// The waves of a workgroup and the most stages of a pipelined loop, if the user has chosen them.
    pub waves: Option<u32>,
    pub stages: Option<u32>,
}

/// `(mask, values..., coordinates...)`, all of one shape, with a coordinate for each dimension of the memory.
///
/// Each element is one access, which happens if the mask holds and all its coordinates are in range. Otherwise it gives
/// zero. A program's accesses happen in the order of their nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub memory: usize,
    pub kind: AccessKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccessKind {
    Load,
    Store,
    /// Gives the old contents.
    Atomic(AtomicOp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomicOp {
    Add,
    Max,
    Min,
    And,
    Or,
    Xor,
    Exchange,
    /// Its values are the expected one and the new one.
    CompareExchange,
}

impl Access {
    /// The number of the first operand that is a coordinate.
    pub fn first_coordinate(&self) -> usize {
        match self.kind {
            AccessKind::Load => 1,
            AccessKind::Atomic(AtomicOp::CompareExchange) => 3,
            _ => 2,
        }
    }
}

impl Grid {
    /// The types of its memories, from those of its node.
    pub fn memories(&self, operands: &[TensorType], results: &[TensorType]) -> Vec<TensorType> {
        [results, &operands[self.updated..], &self.scratch].concat()
    }
}
