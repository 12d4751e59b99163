//! The number formats of matrix elements.

use super::{Plane, map};
use crate::float::{Real, from_bf16, from_f16, to_bf16, to_f16};
use crate::minifloat::Minifloat;
use crate::registers::Row;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    F64,
    F32,
    /// An f32 of which only the top 10 bits of the mantissa count.
    Xf32,
    F16,
    Bf16,
    Small(Minifloat),
    Integer {
        bits: u32,
        signed: bool,
    },
}

impl Format {
    #[inline(always)]
    pub fn bits(self) -> usize {
        match self {
            Self::F64 => 64,
            Self::F32 | Self::Xf32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::Small(small) => small.bits as usize,
            Self::Integer { bits, .. } => bits as usize,
        }
    }

    /// Moves one element of each lane's packed registers to the low bits. The bits above it are unspecified.
    #[inline(always)]
    pub fn extract(self, rows: &[Row], element: usize) -> Row {
        let (index, shift) = (element * self.bits() / 32, element * self.bits() % 32);
        let mut bits = map(&rows[index], |word| word >> shift);
        if shift + self.bits() > 32 {
            for (bits, next) in bits.iter_mut().zip(&rows[index + 1]) {
                *bits |= next << (32 - shift);
            }
        }
        bits
    }

    #[inline(always)]
    pub fn to_i32(self, bits: &Row) -> Plane<i32> {
        let spare = 32 - self.bits();
        match self {
            Self::Integer { signed: true, .. } => map(bits, |bits| (bits << spare) as i32 >> spare),
            _ => map(bits, |bits| (bits << spare >> spare) as i32),
        }
    }

    /// `flushes` applies to the 16-bit formats.
    #[inline(always)]
    pub fn to_f32(self, bits: &Row, flushes: bool) -> Plane<f32> {
        match self {
            Self::Small(small) => map(
                bits,
                #[inline(always)]
                |bits| small.decode(bits),
            ),
            Self::F16 => map(
                bits,
                #[inline(always)]
                |bits| from_f16(if flushes & (bits & 0x7c00 == 0) { bits & 0x8000 } else { bits }),
            ),
            Self::Bf16 if flushes => map(bits, |bits| from_bf16(bits).flushed()),
            Self::Bf16 => map(bits, from_bf16),
            Self::Xf32 => map(bits, |bits| f32::from_bits(bits & !0x1fff)),
            _ => map(bits, f32::from_bits),
        }
    }

    /// For f16 and bf16.
    pub fn round_to_16_bits(self, value: f32) -> u32 {
        if self == Self::Bf16 { to_bf16(value) } else { to_f16(value) }
    }
}

/// The value of an E8M0 scale.
#[inline(always)]
pub fn scale_factor(biased_exponent: u8) -> f32 {
    match biased_exponent {
        0 => f32::MIN_POSITIVE / 2.0,
        255 => f32::NAN,
        _ => f32::from_bits(u32::from(biased_exponent) << 23),
    }
}
