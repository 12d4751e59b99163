//! Between symbolic indices and values.

use super::Builder;
use crate::{Atom, Binary, Cast, Compare, Index, Op, Scalar, Val};

impl Builder {
    /// The index as an `I32` where it fits one, and as an `I64` elsewhere.
    pub fn value(&self, index: impl Into<Index>) -> Val {
        let index = index.into();
        let scalar = index.natural_type();
        self.value_as(index, scalar)
    }

    /// The index as an integer of any width, wrapped if it does not fit.
    pub fn value_as(&self, index: impl Into<Index>, scalar: Scalar) -> Val {
        let index = index.into();
        match (index.terms(), index.offset()) {
            ([], constant) => self.int(scalar, constant),
            ([(Atom::Symbol { value, .. }, 1)], 0) => self.cast(Cast::Signed, *value, scalar),
            _ if scalar.bits() < 32 => self.cast(Cast::Signed, self.value_as(index, Scalar::I32), scalar),
            _ => self.pure(Op::Index(index), scalar),
        }
    }

    /// A signed integer that the caller knows to lie in `min..=max`, as an index.
    pub fn index(&self, value: Val, min: i64, max: i64) -> Index {
        let scalar = self.scalar(value);
        match self.as_constant(value) {
            Some(bits) => Index::constant(scalar.sign_extend(bits)),
            None if scalar.bits() < 32 => Index::symbol(self.cast(Cast::Signed, value, Scalar::I32), min, max),
            None => Index::symbol(value, min, max),
        }
    }

    /// `a < b`, in a form that is the same for all the elements of an aligned vector.
    pub fn less(&self, a: impl Into<Index>, b: impl Into<Index>) -> Val {
        let mut margin = b.into() - a.into() - 1;
        if margin.min() >= 0 || margin.max() < 0 {
            return self.bool(margin.min() >= 0);
        }
        margin = &margin / margin.stride();
        self.pure(Op::NonNegative(margin), Scalar::Bool)
    }

    /// `0 <= index < extent`.
    pub fn in_range(&self, index: &Index, extent: u64) -> Val {
        self.and(self.less(-1, index), self.less(index, extent))
    }

    pub fn equal(&self, a: impl Into<Index>, b: impl Into<Index>) -> Val {
        let difference = a.into() - b.into();
        if difference.min() > 0 || difference.max() < 0 {
            return self.bool(false);
        }
        let variable = difference.variable_part();
        let scalar = variable.natural_type();
        self.compare(Compare::Eq, self.value_as(variable, scalar), self.int(scalar, -difference.offset()))
    }

    /// `a ^ b` of two indices that are not negative.
    pub fn xor_index(&self, a: &Index, b: &Index) -> Index {
        let max = (a.max().max(b.max()) as u64 + 1).next_power_of_two() as i64 - 1;
        let scalar = if max <= i32::MAX.into() { Scalar::I32 } else { Scalar::I64 };
        self.index(self.xor(self.value_as(a, scalar), self.value_as(b, scalar)), 0, max)
    }

    /// The larger of two indices.
    pub fn max_index(&self, a: impl Into<Index>, b: impl Into<Index>) -> Index {
        -self.min_index(-a.into(), -b.into())
    }

    /// The smaller of two indices.
    pub fn min_index(&self, a: impl Into<Index>, b: impl Into<Index>) -> Index {
        let a = a.into();
        let b = b.into();
        if a.max() <= b.min() || b.max() <= a.min() {
            return if a.max() <= b.min() { a } else { b };
        }
        let scalar = if a.fits_32_bits() && b.fits_32_bits() { Scalar::I32 } else { Scalar::I64 };
        let least = self.binary(Binary::SMin, self.value_as(&a, scalar), self.value_as(&b, scalar));
        self.index(least, a.min().min(b.min()), a.max().min(b.max()))
    }
}
