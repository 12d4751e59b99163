//! The scalar unit: integer arithmetic, the EXEC mask, and control flow.

mod arithmetic;
mod control;

pub(crate) use control::{does_nothing, without_operands};

use crate::bits::join_words;
use crate::decode::{Decoded, Site};
use crate::registers::{NULL, ZERO};
use crate::syntax::{Operand, Syntax, Value};
use crate::vector;
use crate::wave::Wave;

/// A value that all lanes share: two registers or a constant, in a form that is read without a branch.
#[derive(Clone, Copy)]
pub(crate) struct Uniform {
    registers: [u8; 2],
    constant: u64,
}

impl Uniform {
    pub const ZERO: Self = Self::constant(0);

    pub const fn constant(constant: u64) -> Self {
        Self { registers: [ZERO; 2], constant }
    }

    pub fn register(first: u8, is_double: bool) -> Self {
        Self { registers: [first, if is_double { first + 1 } else { ZERO }], constant: 0 }
    }

    /// An operand of 32 bits.
    pub fn word(operand: &Operand) -> Result<Self, String> {
        let uniform = Self::new(operand, |float| (float as f32).to_bits().into())?;
        Ok(Self { constant: uniform.constant & 0xffff_ffff, ..uniform })
    }

    /// An operand as wide as it is written. `encode` gives the bits of an inline float.
    pub fn new(operand: &Operand, encode: impl Fn(f64) -> u64) -> Result<Self, String> {
        Ok(match operand.value {
            Value::Scalar { first, count } if first != NULL.into() => Self::register(first as u8, count > 1),
            Value::Scalar { .. } | Value::Off => Self::ZERO,
            Value::Integer(integer) => Self::constant(integer as u64),
            Value::Float(float) => Self::constant(encode(float)),
            Value::Vector { .. } => return Err("a scalar operand is a vector register".into()),
        })
    }

    /// The register and the constant that make up each of its words.
    pub fn words(self) -> [(u8, u32); 2] {
        [0, 1].map(|word| (self.registers[word], (self.constant >> (32 * word)) as u32))
    }

    #[inline(always)]
    pub fn read(self, wave: &Wave) -> u64 {
        join_words(wave.word(self.registers[0]), wave.word(self.registers[1])) | self.constant
    }
}

pub(crate) fn decode(syntax: &mut Syntax, site: &Site) -> Decoded {
    if syntax.mnemonic.contains("_f32") || syntax.mnemonic.contains("_f16") {
        return vector::scalar_float(syntax, site);
    }
    control::decode(syntax, site).unwrap_or_else(|| arithmetic::decode(syntax))
}
