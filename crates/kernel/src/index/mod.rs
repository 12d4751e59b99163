//! Symbolic indices: sums of bounded symbols, quotients and remainders, simplified as they are built.
//!
//! Arithmetic is exact, and division rounds down. Known bounds remove divisions, so that a chain of reshapes
//! cancels and the elements that one thread handles differ only in the constant.

mod division;
mod memo;
mod operators;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashSet};
use smallvec::SmallVec;

use crate::{Scalar, Val};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Atom {
    /// A signed integer value that lies in `min..=max`.
    Symbol {
        value: Val,
        min: i64,
        max: i64,
    },
    /// The dividend of a quotient or a remainder is never negative.
    Quotient(Index, i64),
    Remainder(Index, i64),
}

impl Atom {
    pub(crate) fn bounds(&self) -> (i64, i64) {
        match self {
            Atom::Symbol { min, max, .. } => (*min, *max),
            Atom::Quotient(x, divisor) => (x.min() / divisor, x.max() / divisor),
            Atom::Remainder(_, divisor) => (0, divisor - 1),
        }
    }

    /// The symbol that was defined last. Terms are sorted by it, which puts what a loop does not change first.
    fn latest(&self) -> Option<Val> {
        match self {
            Atom::Symbol { value, .. } => Some(*value),
            Atom::Quotient(x, _) | Atom::Remainder(x, _) => x.0.latest,
        }
    }
}

type Terms = SmallVec<[(Atom, i64); 2]>;

#[derive(Debug, PartialEq, Eq)]
struct Sum {
    hash: u64,
    constant: i64,
    min: i64,
    max: i64,
    latest: Option<Val>,
    size: u32,
    terms: Terms,
}

/// An integer expression with known bounds. Cloning is cheap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Index(Arc<Sum>);

impl Hash for Index {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl Index {
    pub fn constant(value: i64) -> Index {
        Index::from_sorted(Terms::new(), value)
    }

    pub fn zero() -> Index {
        Index::constant(0)
    }

    /// An `I32` or `I64` value that is known to lie in `min..=max`.
    pub fn symbol(value: Val, min: i64, max: i64) -> Index {
        Index::atom(Atom::Symbol { value, min, max })
    }

    fn atom(atom: Atom) -> Index {
        match atom.bounds() {
            (min, max) if min == max => Index::constant(min),
            _ => Index::from_sorted([(atom, 1)].into_iter().collect(), 0),
        }
    }

    fn from_sorted(terms: Terms, constant: i64) -> Index {
        let mut min = constant;
        let mut max = constant;
        for (atom, factor) in &terms {
            let (low, high) = atom.bounds();
            let (low, high) = if *factor < 0 { (high, low) } else { (low, high) };
            min = min.saturating_add(low.saturating_mul(*factor));
            max = max.saturating_add(high.saturating_mul(*factor));
        }
        let hash = FxBuildHasher.hash_one((&terms, constant));
        let latest = terms.last().and_then(|(atom, _)| atom.latest());
        let size = terms.iter().fold(0, |size: u32, (atom, _)| match atom {
            Atom::Symbol { .. } => size.saturating_add(1),
            Atom::Quotient(x, _) | Atom::Remainder(x, _) => size.saturating_add(x.size()).saturating_add(1),
        });
        Index(Arc::new(Sum { hash, constant, min, max, latest, size, terms }))
    }

    /// `self + other * factor`, with like terms gathered but nothing else simplified.
    fn plus_multiple(&self, other: &Index, factor: i64) -> Index {
        let mut terms = self.0.terms.clone();
        for (atom, scale) in other.terms() {
            match terms.iter_mut().find(|(known, _)| known == atom) {
                Some((_, sum)) => *sum += scale * factor,
                None => terms.push((atom.clone(), scale * factor)),
            }
        }
        terms.retain(|(_, factor)| *factor != 0);
        if !other.terms().is_empty() {
            terms.sort_by_key(|(atom, _)| (atom.latest(), FxBuildHasher.hash_one(atom)));
        }
        Index::from_sorted(terms, self.offset() + other.offset() * factor)
    }

    fn scaled(&self, factor: i64) -> Index {
        match factor {
            0 => Index::zero(),
            1 => self.clone(),
            _ => Index::from_sorted(
                self.terms().iter().map(|(atom, scale)| (atom.clone(), scale * factor)).collect(),
                self.offset() * factor,
            ),
        }
    }

    fn with_offset(&self, constant: i64) -> Index {
        if constant == self.offset() { self.clone() } else { Index::from_sorted(self.0.terms.clone(), constant) }
    }

    pub fn min(&self) -> i64 {
        self.0.min
    }

    pub fn max(&self) -> i64 {
        self.0.max
    }

    /// The number of atoms in the expression as it would be written out.
    pub fn size(&self) -> u32 {
        self.0.size
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms().is_empty().then_some(self.offset())
    }

    /// The atoms with their factors.
    pub fn terms(&self) -> &[(Atom, i64)] {
        &self.0.terms
    }

    /// The constant term.
    pub fn offset(&self) -> i64 {
        self.0.constant
    }

    /// All but the constant term.
    pub fn variable_part(&self) -> Index {
        self.with_offset(0)
    }

    /// The greatest number that is known to divide the variable part; zero for a constant.
    pub fn stride(&self) -> i64 {
        self.terms().iter().fold(0, |all, (_, factor)| division::gcd(all, *factor))
    }

    pub fn fits_32_bits(&self) -> bool {
        self.min() >= i32::MIN.into() && self.max() <= i32::MAX.into()
    }

    /// `I32` if that holds it, and otherwise `I64`.
    pub(crate) fn natural_type(&self) -> Scalar {
        if self.fits_32_bits() { Scalar::I32 } else { Scalar::I64 }
    }

    /// Visits the value of each symbol, at least once.
    pub fn each_symbol(&self, visit: &mut impl FnMut(Val)) {
        fn walk(index: &Index, seen: &mut FxHashSet<*const Sum>, visit: &mut impl FnMut(Val)) {
            for (atom, _) in index.terms() {
                match atom {
                    Atom::Symbol { value, .. } => visit(*value),
                    Atom::Quotient(x, _) | Atom::Remainder(x, _) => {
                        if seen.insert(Arc::as_ptr(&x.0)) {
                            walk(x, seen, visit);
                        }
                    }
                }
            }
        }
        walk(self, &mut FxHashSet::default(), visit);
    }

    /// The expression with each symbol replaced by what `replace` gives for its value and bounds.
    pub fn substitute(&self, replace: &impl Fn(Val, i64, i64) -> Index) -> Index {
        self.terms().iter().fold(Index::constant(self.offset()), |sum, (atom, factor)| {
            let term = match atom {
                Atom::Symbol { value, min, max } => replace(*value, *min, *max),
                Atom::Quotient(x, divisor) => x.substitute(replace).quotient(*divisor),
                Atom::Remainder(x, divisor) => x.substitute(replace).remainder(*divisor),
            };
            sum + term * *factor
        })
    }
}

/// The row-major position of `coordinates` in an array of the given shape.
pub fn linearize(coordinates: &[Index], shape: &[u64]) -> Index {
    debug_assert_eq!(coordinates.len(), shape.len());
    coordinates.iter().zip(shape).fold(Index::zero(), |position, (coordinate, &extent)| position * extent + coordinate)
}

/// The coordinates of a row-major position. The first that can vary is not wrapped, so that a position past the
/// end stays past the end.
pub fn delinearize(position: &Index, shape: &[u64]) -> Vec<Index> {
    let mut coordinates = vec![Index::zero(); shape.len()];
    let first = shape.iter().position(|&extent| extent != 1).unwrap_or(shape.len());
    let mut rest = position.clone();
    for dim in (first..shape.len()).rev() {
        if dim == first {
            coordinates[dim] = rest.clone();
        } else {
            let extent = shape[dim].max(1);
            coordinates[dim] = &rest % extent;
            rest = rest / extent;
        }
    }
    coordinates
}
