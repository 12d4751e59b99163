//! An order of the rows of a tile in LDS that gives a lane neighbouring columns of the product.

use std::fmt;

use kernel::Index;

use crate::SLOT_GROUP;

/// Rows are dealt as cards are, `unit` at a time, to `ways` slot groups. Both are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interleave {
    pub ways: u32,
    pub unit: u32,
}

impl Interleave {
    pub const NONE: Self = Self::of_rows(1);

    /// Of single rows.
    pub const fn of_rows(ways: u32) -> Self {
        Self { ways, unit: 1 }
    }

    /// The rows that are dealt among themselves.
    pub fn span(self) -> u32 {
        SLOT_GROUP * self.ways
    }

    pub(crate) fn slot_of(self, row: &Index) -> Index {
        let Self { ways, unit } = self;
        if ways == 1 {
            return row.clone();
        }
        let in_group = row / (unit * ways) % (SLOT_GROUP / unit) * unit + row % unit;
        row / self.span() * self.span() + row / unit % ways * SLOT_GROUP + in_group
    }

    pub(crate) fn row_of(self, slot: &Index) -> Index {
        let Self { ways, unit } = self;
        if ways == 1 {
            return slot.clone();
        }
        let in_span = slot / unit % (SLOT_GROUP / unit) * (unit * ways) + slot / SLOT_GROUP % ways * unit + slot % unit;
        slot / self.span() * self.span() + in_span
    }
}

impl fmt::Display for Interleave {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.ways.fmt(f)
    }
}
