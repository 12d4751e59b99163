//! Proves that an index is not negative by trying every value of its symbols. This settles the small cases in which
//! nested quotients and remainders are too much for the inequalities.

use std::collections::BTreeMap;

use super::bounds::Fact;
use crate::{Atom, Binary, Index, Kernel, Op, Val};

const MAX_POINTS: u64 = 1 << 20;

pub(super) fn is_not_negative<'a>(kernel: &Kernel, index: &Index, facts: impl Iterator<Item = &'a Fact>) -> bool {
    let mut ranges = BTreeMap::new();
    collect_ranges(index, &mut ranges);
    let length = |&(min, max): &(i64, i64)| max.abs_diff(min).saturating_add(1);
    let points = ranges.values().map(length).fold(1, u64::saturating_mul);
    let facts = Vec::from_iter(facts);
    let may_be_negative = |mut number: u64| {
        let mut point = Point::new();
        for (&symbol, range) in &ranges {
            point.insert(symbol, range.0 + (number % length(range)) as i64);
            number /= length(range);
        }
        let is_reached = |fact: &&Fact| match **fact {
            Fact::Is(condition, holds) => may_be(kernel, condition, holds, &point),
            Fact::Counts { .. } | Fact::Repeats(_) => true,
        };
        evaluate(index, &point).is_none_or(|value| value < 0) && facts.iter().all(is_reached)
    };
    points <= MAX_POINTS && !(0..points).any(may_be_negative)
}

/// A value for each symbol of the index.
type Point = BTreeMap<Val, i64>;

/// The widest bounds that the index gives each of its symbols.
fn collect_ranges(index: &Index, ranges: &mut BTreeMap<Val, (i64, i64)>) {
    for (atom, _) in index.terms() {
        match *atom {
            Atom::Symbol { value, min, max } => {
                let range = ranges.entry(value).or_insert((min, max));
                *range = (range.0.min(min), range.1.max(max));
            }
            Atom::Quotient(ref dividend, _) | Atom::Remainder(ref dividend, _) => collect_ranges(dividend, ranges),
        }
    }
}

/// Nothing, if the point lacks one of the symbols or the sum overflows.
fn evaluate(index: &Index, point: &Point) -> Option<i64> {
    index.terms().iter().try_fold(index.offset(), |sum, (atom, factor)| {
        let term = match atom {
            Atom::Symbol { value, .. } => *point.get(value)?,
            Atom::Quotient(dividend, divisor) => evaluate(dividend, point)?.div_euclid(*divisor),
            Atom::Remainder(dividend, divisor) => evaluate(dividend, point)?.rem_euclid(*divisor),
        };
        sum.checked_add(term.checked_mul(*factor)?)
    })
}

/// Whether a condition may have this outcome at the point. One that the point does not decide may have either.
fn may_be(kernel: &Kernel, condition: Val, outcome: bool, point: &Point) -> bool {
    match (&kernel.values[condition].op, outcome) {
        (Op::NonNegative(index), _) => evaluate(index, point).is_none_or(|value| (value >= 0) == outcome),
        (&Op::Binary(Binary::And, a, b), true) | (&Op::Binary(Binary::Or, a, b), false) => {
            may_be(kernel, a, outcome, point) && may_be(kernel, b, outcome, point)
        }
        _ => true,
    }
}
