//! The data of a finished kernel.

use std::collections::BTreeSet;

use cranelift_entity::{PrimaryMap, entity_impl};
use smallvec::SmallVec;
use target::{FragmentLoad, MatrixInstruction};

use crate::{Index, Scalar, Type};

/// A value that is assigned once. It can be used in the block that defines it and in the blocks inside that.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Val(u32);
entity_impl!(Val, "v");

/// A register of one thread that can be assigned again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Var(u32);
entity_impl!(Var, "var");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MemoryId(u32);
entity_impl!(MemoryId, "mem");

/// A piece of memory that starts at a multiple of 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Memory {
    pub space: Space,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// A kernel argument that nothing writes before the kernel has read it.
    Input,
    /// A kernel argument that may be read and written.
    Output,
    /// LDS, shared by a workgroup. It holds nothing at first.
    Shared,
}

/// Memory seen as an array of one scalar type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Buffer {
    pub memory: MemoryId,
    pub scalar: Scalar,
}

impl Buffer {
    /// The same memory as an array of another type.
    pub fn view(self, scalar: Scalar) -> Buffer {
        Buffer { scalar, ..self }
    }
}

/// A place in memory. Where `mask` is false a store does nothing, a load gives zero, and `index` may be anything.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub buffer: Buffer,
    pub index: Index,
    pub mask: Option<Val>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// Of a float.
    Neg,
    /// Of a float.
    Abs,
    /// Correctly rounded.
    Sqrt,
    Floor,
    Ceil,
    RoundEven,
    /// Halves go away from zero.
    Round,
    /// The type's width for zero.
    LeadingZeros,
    PopCount,
    /// The hardware's `F32` forms: good to about an ulp, with denormal inputs and results taken as zero.
    ApproxRcp,
    ApproxExp2,
    ApproxLog2,
}

/// Integer division by zero, signed overflow in it, and shifts by the width or more are undefined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    /// `Add`, `Sub` and `Mul` take integers, which wrap, or floats, which round: only [`Op::Fma`] fuses.
    Add,
    Sub,
    Mul,
    /// Of floats, correctly rounded.
    Div,
    SDiv,
    UDiv,
    SRem,
    URem,
    And,
    Or,
    Xor,
    Shl,
    LShr,
    AShr,
    SMin,
    SMax,
    UMin,
    UMax,
    /// Of floats; a NaN operand is ignored.
    MaxNum,
    /// Of floats that are never NaN, which saves quieting them.
    MaxOfNumbers,
    /// Of floats; NaN wins, and -0 is less than +0.
    Minimum,
    Maximum,
    CopySign,
}

/// Comparisons of floats are false for NaN, but for `Ne` and `Unordered`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Eq,
    Ne,
    /// Of floats or signed integers.
    Lt,
    Le,
    /// Of unsigned integers.
    ULt,
    ULe,
    /// Either float is NaN.
    Unordered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cast {
    /// Between integers, floats, or one of each, with integers taken as signed. Integers truncate, floats round
    /// to even, and a float that becomes an integer saturates, with NaN as zero.
    Signed,
    /// The same with integers taken as unsigned.
    Unsigned,
    /// The same bits as another type of the same size.
    Bits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atomic {
    /// Of integers or floats.
    Add,
    SMin,
    SMax,
    UMin,
    UMax,
    And,
    Or,
    Xor,
    Exchange,
    /// Of integers. Its operand is a vector of the expected value and the new one.
    CompareExchange,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The bits of every lane. Constants belong to no block.
    Constant(u64),
    Thread,
    Workgroup,
    /// The counter of a [`Stmt::For`].
    Counter,
    Index(Index),
    NonNegative(Index),
    Unary(Unary, Val),
    Binary(Binary, Val, Val),
    Fma(Val, Val, Val),
    Compare(Compare, Val, Val),
    Select(Val, Val, Val),
    Cast(Cast, Val),
    /// A function of the device's maths library, by its C name for `double`.
    Library(&'static str, SmallVec<[Val; 2]>),
    Vector(Vec<Val>),
    Extract(Val, u32),
    Get(Var),
    /// As many consecutive elements as the result has lanes, aligned to their whole size.
    Load(Access),
    /// The whole wave's read of LDS, whose `I32`s go to other lanes than those that name their place.
    LoadFragments(FragmentLoad, Access),
    /// Gives the old contents.
    Atomic(Atomic, Access, Val),
    /// The `I32` of the lane whose number differs from this one's in the given bits.
    ShuffleXor(Val, u32),
    /// `(I32 value, lane)`.
    Shuffle(Val, Val),
    /// `(a, b, c)`: the whole wave's `c + a * b`. The operands come packed in `I32`s.
    Matrix(&'static MatrixInstruction, Val, Val, Val),
}

impl Op {
    pub fn access(&self) -> Option<&Access> {
        match self {
            Op::Load(access) | Op::LoadFragments(_, access) | Op::Atomic(_, access, _) => Some(access),
            _ => None,
        }
    }

    pub fn writes(&self) -> bool {
        matches!(self, Op::Atomic(..))
    }

    pub(crate) fn each_operand(&self, visit: &mut impl FnMut(Val)) {
        if let Some(access) = self.access() {
            access.each_operand(visit);
        }
        match self {
            Op::Constant(_) | Op::Thread | Op::Workgroup | Op::Counter | Op::Get(_) => {}
            Op::Load(_) | Op::LoadFragments(..) => {}
            Op::Index(index) | Op::NonNegative(index) => index.each_symbol(visit),
            Op::Unary(_, a) | Op::Cast(_, a) | Op::Extract(a, _) | Op::Atomic(_, _, a) | Op::ShuffleXor(a, _) => {
                visit(*a)
            }
            Op::Binary(_, a, b) | Op::Compare(_, a, b) | Op::Shuffle(a, b) => [*a, *b].into_iter().for_each(visit),
            Op::Fma(a, b, c) | Op::Select(a, b, c) | Op::Matrix(_, a, b, c) => [*a, *b, *c].into_iter().for_each(visit),
            Op::Library(_, values) => values.iter().copied().for_each(visit),
            Op::Vector(values) => values.iter().copied().for_each(visit),
        }
    }
}

impl Access {
    pub(crate) fn each_operand(&self, visit: &mut impl FnMut(Val)) {
        self.index.each_symbol(visit);
        self.mask.into_iter().for_each(visit);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inst {
    pub op: Op,
    pub ty: Type,
}

pub type Block = Vec<Stmt>;

/// What one lane moves in a [`Stmt::Copy`].
pub const COPY_BYTES: u32 = 16;
/// The bytes of the largest input that a copy with a mask can read: AMD's masks are offsets of 32 bits beyond the end.
pub const MAX_MASKED_COPY_SOURCE: u64 = (1 << 31) - 1;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Stmt {
    Define(Val),
    Set(Var, Val),
    Store(Access, Val),
    /// Starts to copy [`COPY_BYTES`] for each of a wave's `lanes` from an input straight into LDS, where they lie lane
    /// after lane. So `to` is the same in the whole wave, and has no mask. A lane whose `from` is masked gets zeros.
    Copy {
        from: Access,
        to: Access,
        lanes: u32,
    },
    /// Makes one batch of the copies that were started since the last.
    EndBatch,
    /// Waits for the wave's copies, but for the newest `batches`, which have this many `copies` in all. Other waves see
    /// what was copied after the next barrier.
    AwaitCopies {
        batches: u32,
        copies: u32,
    },
    /// Waits for the whole workgroup, whose earlier writes are then visible to all of it.
    Barrier,
    /// Orders this thread's accesses to device memory, and those that it has seen, for all other workgroups.
    Fence,
    /// Does nothing, but the code generator moves no instruction across it.
    Pin,
    /// Does nothing, but the code generator puts one read of LDS and one of memory, as far as there are any since the
    /// last [`Stmt::Pin`], after each of this many groups of matrix instructions.
    Interleave {
        groups: u32,
        matrix_instructions: u32,
    },
    If {
        condition: Val,
        then: Block,
        otherwise: Block,
    },
    /// Runs `body` with `counter` from zero up to `count`.
    For {
        counter: Val,
        count: Val,
        body: Block,
    },
    /// Runs `head`, then `body` if `condition` holds, until it does not. `body` sees the values of `head`.
    While {
        head: Block,
        condition: Val,
        body: Block,
    },
}

impl Stmt {
    pub(crate) fn blocks(&self) -> impl Iterator<Item = &Block> {
        match self {
            Stmt::If { then: a, otherwise: b, .. } | Stmt::While { head: a, body: b, .. } => [Some(a), Some(b)],
            Stmt::For { body, .. } => [Some(body), None],
            _ => [None, None],
        }
        .into_iter()
        .flatten()
    }

    pub(crate) fn blocks_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut Block> {
        match self {
            Stmt::If { then: a, otherwise: b, .. } | Stmt::While { head: a, body: b, .. } => [Some(a), Some(b)],
            Stmt::For { body, .. } => [Some(body), None],
            _ => [None, None],
        }
        .into_iter()
        .flatten()
    }

    /// Visits the values that the statement itself uses, apart from the blocks that it holds.
    pub(crate) fn each_operand(&self, values: &PrimaryMap<Val, Inst>, visit: &mut impl FnMut(Val)) {
        match self {
            Stmt::Define(value) => values[*value].op.each_operand(visit),
            Stmt::Store(access, value) => {
                visit(*value);
                access.each_operand(visit);
            }
            Stmt::Copy { from, to, .. } => {
                from.each_operand(visit);
                to.each_operand(visit);
            }
            Stmt::Set(_, value)
            | Stmt::If { condition: value, .. }
            | Stmt::For { count: value, .. }
            | Stmt::While { condition: value, .. } => visit(*value),
            Stmt::EndBatch
            | Stmt::AwaitCopies { .. }
            | Stmt::Barrier
            | Stmt::Fence
            | Stmt::Pin
            | Stmt::Interleave { .. } => {}
        }
    }

    /// Visits this statement and all inside it.
    pub(crate) fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Stmt)) {
        visit(self);
        for inner in self.blocks().flatten() {
            inner.walk(visit);
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub threads: u32,
    pub workgroups: u32,
    /// The kernel's arguments are the entries that are not shared, in order.
    pub memories: PrimaryMap<MemoryId, Memory>,
    pub vars: PrimaryMap<Var, Type>,
    pub values: PrimaryMap<Val, Inst>,
    pub body: Block,
    /// The values that the emitter claims are the same in all threads of a workgroup.
    pub uniform: BTreeSet<Val>,
    /// Whether the sums of matrix instructions are to be in the accumulation registers.
    pub has_sums_apart: bool,
}

impl Kernel {
    pub fn arguments(&self) -> impl Iterator<Item = MemoryId> {
        self.memories.iter().filter(|(_, memory)| memory.space != Space::Shared).map(|(id, _)| id)
    }

    pub fn shared_bytes(&self) -> u64 {
        let shared = self.memories.values().filter(|memory| memory.space == Space::Shared);
        shared.map(|memory| memory.bytes.next_multiple_of(16)).sum()
    }

    /// The bits of a constant.
    pub(crate) fn as_constant(&self, value: Val) -> Option<u64> {
        match self.values[value].op {
            Op::Constant(bits) => Some(bits),
            _ => None,
        }
    }

    /// Whether a barrier can follow a write to device memory.
    pub(crate) fn writes_before_barrier(&self) -> bool {
        let mut has_written = false;
        for outer in &self.body {
            let mut has_barrier = false;
            // Whatever is nested may be in a loop, so its order does not count.
            outer.walk(&mut |stmt| {
                has_barrier |= matches!(stmt, Stmt::Barrier);
                if let Some((access, true)) = self.access(stmt) {
                    has_written |= self.memories[access.buffer.memory].space != Space::Shared;
                }
            });
            if has_written && has_barrier {
                return true;
            }
        }
        false
    }

    pub(crate) fn has_copies(&self) -> bool {
        let mut found = false;
        for outer in &self.body {
            outer.walk(&mut |stmt| found |= matches!(stmt, Stmt::Copy { .. }));
        }
        found
    }

    /// The memory that a statement itself touches, and whether it writes there. Of a copy, it is the destination.
    pub(crate) fn access<'a>(&'a self, stmt: &'a Stmt) -> Option<(&'a Access, bool)> {
        match stmt {
            Stmt::Store(access, _) | Stmt::Copy { to: access, .. } => Some((access, true)),
            Stmt::Define(value) => {
                let op = &self.values[*value].op;
                op.access().map(|access| (access, op.writes()))
            }
            _ => None,
        }
    }
}
