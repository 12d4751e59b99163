//! The positions that fusion reasons about, before any kernel has values for them.

use cranelift_entity::EntityRef;
use ir::Value;
use kernel::{Atom, Index, Val};

/// A variable of the analysis. In an [`Index`] it has the place of a kernel's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symbol {
    /// The position in a root's domain.
    Position,
    /// The step of a reduction that threads share.
    Step,
    /// The coordinates of a position in a [`ReductionDomain`](crate::analysis::ReductionDomain).
    Outer,
    Column,
    Inner,
    /// A row of a loop, and the number of an element in that.
    Row,
    Local,
    /// The position in one of a hero's operands.
    Operand(usize),
    /// A coordinate in one of a hero's operands.
    Coordinate(usize),
    /// An index that is read from memory, or the step of one thread's own loop.
    Unknown(usize),
}

impl Symbol {
    fn value(self) -> Val {
        Val::new(match self {
            Symbol::Position => 0,
            Symbol::Step => 1,
            Symbol::Outer => 2,
            Symbol::Column => 3,
            Symbol::Inner => 4,
            Symbol::Row => 5,
            Symbol::Local => 6,
            Symbol::Operand(number) => 8 + 3 * number,
            Symbol::Unknown(number) => 9 + 3 * number,
            Symbol::Coordinate(dim) => 10 + 3 * dim,
        })
    }

    /// This symbol, as it runs through `0..count`.
    pub fn below(self, count: u64) -> Index {
        Index::symbol(self.value(), 0, count.max(1) as i64 - 1)
    }

    /// The digit of this symbol that an atom is. Where a sum is divided, `part` picks the term to follow.
    pub fn digit(self, atom: &Atom, part: fn(&Index, Symbol) -> Option<SymbolDigit>) -> Option<SymbolDigit> {
        match atom {
            Atom::Symbol { value, max, .. } => {
                (*value == self.value()).then_some(SymbolDigit { stride: 1, count: *max as u64 + 1 })
            }
            Atom::Quotient(x, by) => part(x, self)
                .map(|low| SymbolDigit { stride: low.stride * *by as u64, count: low.count.div_ceil(*by as u64) }),
            Atom::Remainder(x, by) => part(x, self).map(|whole| SymbolDigit { count: *by as u64, ..whole }),
        }
    }
}

/// `symbol / stride % count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SymbolDigit {
    pub stride: u64,
    pub count: u64,
}

/// A read of memory, at a position that depends on symbols.
#[derive(Clone)]
pub struct Read {
    pub value: Value,
    pub position: Index,
}

impl Read {
    /// The digit of a symbol with which the read moves from one address to the next.
    pub fn contiguous_digit(&self, symbol: Symbol) -> Option<SymbolDigit> {
        fn first_unscaled(index: &Index, symbol: Symbol) -> Option<SymbolDigit> {
            symbol.digit(&index.terms().iter().find(|term| term.1 == 1)?.0, first_unscaled)
        }
        let mut unscaled = self.position.terms().iter().filter(|term| term.1.abs() == 1);
        unscaled.find_map(|term| symbol.digit(&term.0, first_unscaled))
    }

    /// The position that is read where some symbols have the given values.
    pub fn position_at(&self, given: &[(Symbol, &Index)]) -> Index {
        self.position.substitute(&|value, min, max| match given.iter().find(|(symbol, _)| symbol.value() == value) {
            Some(&(_, index)) => index.clone(),
            None => Index::symbol(value, min, max),
        })
    }
}
