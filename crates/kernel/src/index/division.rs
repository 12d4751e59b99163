//! The rules that simplify quotients and remainders, and that put them together again.

use super::memo::{Question, remembered};
use super::{Atom, Index, Terms};

pub(super) fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

impl Index {
    /// `(whole, rest)` with `self == whole * divisor + rest`, where `rest` starts in `0..divisor`.
    fn split(&self, divisor: i64) -> (Index, Index) {
        let mut whole = Terms::new();
        let mut rest = Terms::new();
        for (atom, factor) in self.terms() {
            match factor % divisor {
                0 => whole.push((atom.clone(), factor / divisor)),
                _ => rest.push((atom.clone(), *factor)),
            }
        }
        let rest = Index::from_sorted(rest, self.offset());
        let shift = rest.min().div_euclid(divisor);
        (Index::from_sorted(whole, shift), rest.with_offset(rest.offset() - shift * divisor))
    }

    /// `(unit, high, low)` with `self == high * unit + low`, `low < unit`, and `unit` a proper factor of `divisor`.
    fn split_at_factor(&self, divisor: i64) -> Option<(i64, Index, Index)> {
        let mut factors: Vec<i64> = self.terms().iter().map(|(_, factor)| factor.abs()).collect();
        factors.sort_unstable();
        let units = factors.iter().rev().scan(divisor, |unit, &factor| {
            *unit = gcd(*unit, factor);
            Some(*unit)
        });
        units.take_while(|&unit| unit > 1).find_map(|unit| {
            let (high, low) = self.split(unit);
            (low.max() < unit).then_some((unit, high, low))
        })
    }

    /// `(x, modulus)` if this is just `x % modulus`, and `divisor` divides that modulus.
    fn as_wider_remainder(&self, divisor: i64) -> Option<(&Index, i64)> {
        match self.terms() {
            [(Atom::Remainder(x, modulus), 1)] if self.offset() == 0 && modulus % divisor == 0 => Some((x, *modulus)),
            _ => None,
        }
    }

    pub(super) fn quotient(&self, divisor: i64) -> Index {
        assert!(divisor > 0, "an index is divided by {divisor}");
        if divisor == 1 {
            return self.clone();
        }
        remembered(self, Question::Quotient(divisor), || self.simplest_quotient(divisor))
    }

    fn simplest_quotient(&self, divisor: i64) -> Index {
        let (whole, rest) = self.split(divisor);
        if rest.max() < divisor {
            return whole;
        }
        if let Some((unit, high, _)) = rest.split_at_factor(divisor) {
            return whole + high.quotient(divisor / unit);
        }
        if let Some((x, modulus)) = rest.as_wider_remainder(divisor) {
            return whole + x.quotient(divisor).remainder(modulus / divisor);
        }
        for (atom, factor) in rest.terms() {
            if let (Atom::Quotient(x, inner), 1) = (atom, factor) {
                let others = rest.plus_multiple(&Index::atom(atom.clone()), -1);
                return whole + x.plus_multiple(&others, *inner).quotient(inner * divisor);
            }
        }
        whole + Index::atom(Atom::Quotient(rest, divisor))
    }

    pub(super) fn remainder(&self, divisor: i64) -> Index {
        assert!(divisor > 0, "an index is divided by {divisor}");
        remembered(self, Question::Remainder(divisor), || self.simplest_remainder(divisor))
    }

    fn simplest_remainder(&self, divisor: i64) -> Index {
        let (_, rest) = self.split(divisor);
        if rest.max() < divisor {
            return rest;
        }
        if let Some((unit, high, low)) = rest.split_at_factor(divisor) {
            return low.plus_multiple(&high.remainder(divisor / unit), unit);
        }
        if let Some((x, _)) = rest.as_wider_remainder(divisor) {
            return x.remainder(divisor);
        }
        Index::atom(Atom::Remainder(rest, divisor))
    }

    fn contains_multiple(&self, part: &Index, factor: i64) -> bool {
        let has = |(atom, scale): &(Atom, i64)| self.terms().iter().any(|(a, s)| a == atom && *s == scale * factor);
        !part.terms().is_empty() && part.terms().iter().all(has)
    }

    /// Joins neighbouring digits of one number: `x / c * c + x % c` is `x`.
    pub(super) fn recombined(self) -> Index {
        if self.terms().len() < 2 || !self.terms().iter().any(|(atom, _)| matches!(atom, Atom::Remainder(..))) {
            return self;
        }
        let variable = self.variable_part();
        let joined = remembered(&variable, Question::Recombined, || variable.clone().with_digits_joined());
        if joined == variable { self } else { joined.with_offset(joined.offset() + self.offset()) }
    }

    fn with_digits_joined(self) -> Index {
        for (atom, factor) in self.terms() {
            let Atom::Remainder(x, modulus) = atom else { continue };
            let unit = factor * modulus;
            if !self.terms().iter().any(|(_, other)| other % unit == 0) {
                continue;
            }
            let digit = Index::atom(atom.clone());
            let above = x.quotient(*modulus);
            let others = self.plus_multiple(&digit, -factor);
            if others.contains_multiple(&above, unit) {
                return others.plus_multiple(&above, -unit).plus_multiple(x, *factor).recombined();
            }
            for (next, _) in others.terms().iter().filter(|(_, scale)| *scale == unit) {
                let Atom::Remainder(y, radix) = next else { continue };
                if y.contains_multiple(&above, 1) {
                    let both = x.plus_multiple(&y.plus_multiple(&above, -1), *modulus).remainder(modulus * radix);
                    let joined = others.plus_multiple(&Index::atom(next.clone()), -unit).plus_multiple(&both, *factor);
                    return if joined.terms().len() < self.terms().len() { joined.recombined() } else { joined };
                }
            }
        }
        self
    }
}
