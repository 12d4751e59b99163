//! Element types and array types.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// The extents of an array, outermost first.
pub type Shape = SmallVec<[u64; 4]>;

/// A list of dimension numbers.
pub type Dims = SmallVec<[usize; 4]>;

/// The type of one element.
///
/// A type narrower than a byte takes a whole one: its bits are the low ones and the rest are zero. It is the compiler
/// that packs arrays of 4-bit elements into pairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DType {
    Bool,
    I2,
    I4,
    I8,
    I16,
    I32,
    I64,
    U2,
    U4,
    U8,
    U16,
    U32,
    U64,
    F4E2M1FN,
    F6E2M3FN,
    F6E3M2FN,
    F8E3M4,
    F8E4M3,
    F8E4M3FN,
    F8E4M3FNUZ,
    F8E4M3B11FNUZ,
    F8E5M2,
    F8E5M2FNUZ,
    F8E5M3FNU,
    F8E8M0FNU,
    BF16,
    F16,
    F32,
    F64,
    C64,
    C128,
    /// Orders side effects and holds no data. Always of rank 0.
    Token,
}

#[rustfmt::skip]
const XLA_NUMBERS: &[(u32, DType)] = {
    use DType::*;
    &[
        (1, Bool), (2, I8), (3, I16), (4, I32), (5, I64), (6, U8), (7, U16), (8, U32), (9, U64), (10, F16), (11, F32),
        (12, F64), (15, C64), (16, BF16), (17, Token), (18, C128), (19, F8E5M2), (20, F8E4M3FN), (21, I4), (22, U4),
        (23, F8E4M3B11FNUZ), (24, F8E5M2FNUZ), (25, F8E4M3FNUZ), (26, I2), (27, U2), (28, F8E4M3), (29, F8E3M4),
        (32, F4E2M1FN), (33, F8E8M0FNU), (35, F6E3M2FN), (36, F6E2M3FN), (37, F8E5M3FNU),
    ]
};

impl DType {
    /// Its number as XLA's `PrimitiveType`.
    pub fn xla_number(self) -> u32 {
        XLA_NUMBERS.iter().find(|row| row.1 == self).map_or(0, |row| row.0)
    }

    pub fn from_xla_number(number: u32) -> Option<Self> {
        XLA_NUMBERS.iter().find(|row| row.0 == number).map(|row| row.1)
    }

    /// The number of significant bits.
    pub fn bits(self) -> u32 {
        use DType::*;
        match self {
            Token => 0,
            Bool => 1,
            I2 | U2 => 2,
            I4 | U4 | F4E2M1FN => 4,
            F6E2M3FN | F6E3M2FN => 6,
            I8 | U8 | F8E3M4 | F8E4M3 | F8E4M3FN | F8E4M3FNUZ | F8E4M3B11FNUZ | F8E5M2 | F8E5M2FNUZ | F8E5M3FNU
            | F8E8M0FNU => 8,
            I16 | U16 | BF16 | F16 => 16,
            I32 | U32 | F32 => 32,
            I64 | U64 | F64 | C64 => 64,
            C128 => 128,
        }
    }

    /// The bytes that one element takes, unless it is packed.
    pub fn bytes(self) -> u64 {
        self.bits().div_ceil(8).into()
    }

    pub fn is_signed(self) -> bool {
        (DType::I2..=DType::I64).contains(&self)
    }

    pub fn is_unsigned(self) -> bool {
        (DType::U2..=DType::U64).contains(&self)
    }

    pub fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// Whether this is a real floating-point type.
    pub fn is_float(self) -> bool {
        (DType::F4E2M1FN..=DType::F64).contains(&self)
    }

    pub fn is_complex(self) -> bool {
        matches!(self, DType::C64 | DType::C128)
    }

    /// The type of a complex number's parts; any other type is its own.
    pub fn real(self) -> DType {
        match self {
            DType::C64 => DType::F32,
            DType::C128 => DType::F64,
            other => other,
        }
    }
}

/// The type of an array. Arrays are dense and row-major.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorType {
    pub dtype: DType,
    pub shape: Shape,
}

impl TensorType {
    pub fn new(dtype: DType, shape: &[u64]) -> Self {
        Self { dtype, shape: shape.into() }
    }

    pub fn scalar(dtype: DType) -> Self {
        Self::new(dtype, &[])
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn elements(&self) -> u64 {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> u64 {
        self.elements() * self.dtype.bytes()
    }
}
