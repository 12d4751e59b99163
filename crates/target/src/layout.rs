//! Where the entries of a matrix lie among a wave's lanes and their registers.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Axis {
    Row,
    Column,
}

impl Axis {
    pub const BOTH: [Axis; 2] = [Axis::Row, Axis::Column];

    pub fn other(self) -> Axis {
        match self {
            Axis::Row => Axis::Column,
            Axis::Column => Axis::Row,
        }
    }
}

/// A digit of a thread's or a register's number, and how far each unit of it moves in a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digit {
    pub extent: u32,
    pub axis: Axis,
    /// Zero where threads hold copies.
    pub step: u32,
}

impl Digit {
    pub const fn rows(extent: u32, step: u32) -> Digit {
        Digit { extent, axis: Axis::Row, step }
    }

    pub const fn columns(extent: u32, step: u32) -> Digit {
        Digit { extent, axis: Axis::Column, step }
    }

    pub const fn copies(extent: u32) -> Digit {
        Digit::columns(extent, 0)
    }

    pub fn moves_along(&self, axis: Axis) -> bool {
        self.axis == axis && self.step > 0 && self.extent > 1
    }
}

/// Which entry of a matrix each element of each lane's fragment is. Digits come least significant first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FragmentLayout {
    pub lanes: [Digit; 2],
    pub registers: [Digit; 3],
}

impl FragmentLayout {
    pub const fn new(lanes: [Digit; 2], register: Digit) -> Self {
        Self { lanes, registers: [register, Digit::copies(1), Digit::copies(1)] }
    }

    pub fn transposed(self) -> Self {
        let turn = |digit: Digit| Digit { axis: digit.axis.other(), ..digit };
        Self { lanes: self.lanes.map(turn), registers: self.registers.map(turn) }
    }
}
