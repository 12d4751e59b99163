//! Proves that an index is not negative: states what is known as inequalities, adds the opposite, and looks for a
//! contradiction.

use rustc_hash::FxHashMap;

use super::enumeration;
use super::inequalities::{Inequalities, Linear};
use crate::{Atom, Binary, Cast, Compare, Index, Kernel, Op, Scalar, Val};

/// What is known inside a loop or a branch, or under a mask.
#[derive(Clone, Copy)]
pub(super) enum Fact {
    Is(Val, bool),
    Counts {
        counter: Val,
        count: Val,
    },
    /// In the head of a `While` with this condition, of which nothing is known yet.
    Repeats(Val),
}

impl Fact {
    /// The value that decides whether, or how often, a thread gets here.
    pub fn control(&self) -> Val {
        match *self {
            Fact::Is(control, _) | Fact::Counts { count: control, .. } | Fact::Repeats(control) => control,
        }
    }
}

/// The divisions that a proof ties to their dividends. Of the others it knows only the bounds.
#[derive(Clone, Copy, PartialEq)]
enum Defined {
    Nothing,
    Quotients,
    QuotientsAndRemainders,
}

pub(super) fn is_not_negative<'a>(
    kernel: &Kernel,
    index: &Index,
    facts: impl Iterator<Item = &'a Fact> + Clone,
) -> bool {
    // Most proofs need only the bounds of quotients and remainders, and their definitions would drown the rest.
    let attempts = [Defined::Nothing, Defined::Quotients, Defined::QuotientsAndRemainders];
    index.min() >= 0
        || attempts.into_iter().any(|defined| prove(kernel, index, facts.clone(), defined))
        || enumeration::is_not_negative(kernel, index, facts)
}

fn prove<'a>(kernel: &Kernel, index: &Index, facts: impl Iterator<Item = &'a Fact>, defined: Defined) -> bool {
    let mut known = Knowledge {
        kernel,
        defined,
        inequalities: Inequalities::default(),
        values: FxHashMap::default(),
        atoms: FxHashMap::default(),
        unknowns: 0,
    };
    for fact in facts {
        match *fact {
            Fact::Is(condition, holds) => known.assume(condition, holds),
            Fact::Counts { counter, count } => known.assume_order(counter, 1, count),
            Fact::Repeats(_) => {}
        }
    }
    let sum = known.index(index);
    known.at_most(&sum, &Linear::constant(-1));
    known.inequalities.contradict()
}

/// Integer values and indices as sums of unknowns, with the inequalities among those. Values are taken as signed.
struct Knowledge<'a> {
    kernel: &'a Kernel,
    defined: Defined,
    inequalities: Inequalities,
    values: FxHashMap<Val, Linear>,
    atoms: FxHashMap<Atom, Linear>,
    unknowns: usize,
}

impl Knowledge<'_> {
    fn unknown(&mut self) -> Linear {
        self.unknowns += 1;
        Linear::unknown(self.unknowns)
    }

    /// A sum that overflows becomes an unknown.
    fn combination(&mut self, parts: &[(&Linear, i128)]) -> Linear {
        Linear::combination(parts).unwrap_or_else(|| self.unknown())
    }

    fn at_most(&mut self, a: &Linear, b: &Linear) {
        let margin = self.combination(&[(b, 1), (a, -1)]);
        self.inequalities.add(margin);
    }

    fn between(&mut self, sum: &Linear, min: i64, max: i64) {
        self.at_most(&Linear::constant(min), sum);
        self.at_most(sum, &Linear::constant(max));
    }

    /// `a + gap <= b`.
    fn assume_order(&mut self, a: Val, gap: i64, b: Val) {
        let a = self.value(a);
        let b = self.value(b);
        let margin = self.combination(&[(&b, 1), (&a, -1)]);
        self.at_most(&Linear::constant(gap), &margin);
    }

    fn constant(&self, value: Val) -> Option<i64> {
        self.kernel.as_constant(value).map(|bits| self.kernel.values[value].ty.scalar.sign_extend(bits))
    }

    fn assume(&mut self, condition: Val, holds: bool) {
        match (&self.kernel.values[condition].op, holds) {
            (Op::NonNegative(index), _) => {
                let sum = self.index(&if holds { index.clone() } else { -index - 1 });
                self.inequalities.add(sum);
            }
            (&Op::Binary(Binary::And, a, b), true) | (&Op::Binary(Binary::Or, a, b), false) => {
                self.assume(a, holds);
                self.assume(b, holds);
            }
            (&Op::Binary(Binary::Xor, a, b), _) if self.constant(b) == Some(-1) => self.assume(a, !holds),
            (&Op::Compare(op, a, b), _) if !self.kernel.values[a].ty.scalar.is_float() => {
                self.assume_comparison(op, a, b, holds)
            }
            _ => {}
        }
    }

    fn assume_comparison(&mut self, op: Compare, a: Val, b: Val, holds: bool) {
        match (op, holds) {
            (Compare::Eq, true) | (Compare::Ne, false) => {
                self.assume_order(a, 0, b);
                self.assume_order(b, 0, a);
            }
            (Compare::Lt, true) => self.assume_order(a, 1, b),
            (Compare::Le, true) => self.assume_order(a, 0, b),
            (Compare::Lt, false) => self.assume_order(b, 0, a),
            (Compare::Le, false) => self.assume_order(b, 1, a),
            (Compare::ULt | Compare::ULe, true) => {
                if let Some(limit @ 0..) = self.constant(b) {
                    let sum = self.value(a);
                    self.between(&sum, 0, limit - i64::from(op == Compare::ULt));
                }
            }
            _ => {}
        }
    }

    fn index(&mut self, index: &Index) -> Linear {
        let mut sum = Linear::constant(index.offset());
        for (atom, factor) in index.terms() {
            let term = self.atom(atom);
            sum = self.combination(&[(&sum, 1), (&term, (*factor).into())]);
        }
        sum
    }

    fn atom(&mut self, atom: &Atom) -> Linear {
        if let Some(known) = self.atoms.get(atom) {
            return known.clone();
        }
        let sum = match atom {
            Atom::Symbol { value, .. } => self.value(*value),
            _ if self.defined == Defined::Nothing => self.unknown(),
            Atom::Remainder(..) if self.defined == Defined::Quotients => self.unknown(),
            Atom::Quotient(dividend, divisor) => {
                let quotient = self.unknown();
                self.remainder(dividend, *divisor, &quotient);
                quotient
            }
            // The quotient is simplified as the emitter's was, so both name the same unknowns.
            Atom::Remainder(dividend, divisor) => {
                let quotient = self.index(&(dividend / *divisor));
                self.remainder(dividend, *divisor, &quotient)
            }
        };
        let (min, max) = atom.bounds();
        self.between(&sum, min, max);
        self.atoms.insert(atom.clone(), sum.clone());
        sum
    }

    /// What the quotient leaves of the dividend, which is less than the divisor.
    fn remainder(&mut self, dividend: &Index, divisor: i64, quotient: &Linear) -> Linear {
        let dividend = self.index(dividend);
        let remainder = self.combination(&[(&dividend, 1), (quotient, (-divisor).into())]);
        self.between(&remainder, 0, divisor - 1);
        remainder
    }

    fn value(&mut self, value: Val) -> Linear {
        if let Some(known) = self.values.get(&value) {
            return known.clone();
        }
        let values = &self.kernel.values;
        let scalar = values[value].ty.scalar;
        let widens =
            |source: Val| !values[source].ty.scalar.is_float() && values[source].ty.scalar.bits() < scalar.bits();
        let sum = match values[value].op {
            Op::Constant(bits) => Linear::constant(scalar.sign_extend(bits)),
            Op::Index(ref index) if scalar == Scalar::I64 || index.fits_32_bits() => self.index(index),
            Op::Cast(Cast::Signed, source) if widens(source) => self.value(source),
            Op::Binary(op @ (Binary::SMin | Binary::SMax), a, b) => {
                let extreme = self.unknown();
                for operand in [a, b] {
                    let operand = self.value(operand);
                    if op == Binary::SMin { self.at_most(&extreme, &operand) } else { self.at_most(&operand, &extreme) }
                }
                extreme
            }
            _ => self.unknown(),
        };
        self.values.insert(value, sum.clone());
        sum
    }
}
