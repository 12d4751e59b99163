//! Converts integers of a few bits to floats where they lie in their word, as quantised weights need.
//!
//! Masked in place and given the exponent at which its lowest bit counts 1, such a field is a float that exceeds it by a
//! constant. That is one instruction, and subtracting the constant takes a zero point with it.

use super::{Operand, Printer, instruction};
use crate::{Binary, Cast, Op, Scalar, Val};

const MANTISSA_BITS: u32 = 23;
const BIAS: u32 = 127;
/// Whole numbers up to this size add up exactly with any such constant.
const MAX_ADDEND: f32 = 256.0;

/// Some bits of a vector of bytes, extended to the width of an integer.
#[derive(Clone, Copy)]
struct Field {
    vector: Val,
    first: u32,
    width: u32,
    is_signed: bool,
}

impl Printer<'_> {
    /// The instruction, if it is such a conversion, or that plus or minus a whole number.
    pub(super) fn field_as_float(&mut self, op: &Op) -> Option<Operand> {
        let (conversion, addend) = match *op {
            Op::Binary(op @ (Binary::Add | Binary::Sub), x, y) if self.kernel.values[y].ty == Scalar::F32.into() => {
                let addend =
                    f32::from_bits(self.kernel.as_constant(y)? as u32) * if op == Binary::Sub { -1.0 } else { 1.0 };
                (&self.kernel.values[x].op, Some(addend).filter(|x| x.fract() == 0.0 && x.abs() <= MAX_ADDEND)?)
            }
            _ => (op, 0.0),
        };
        let &Op::Cast(cast @ (Cast::Signed | Cast::Unsigned), integer) = conversion else { return None };
        let field =
            self.field(integer).filter(|field| field.width < 8 && (cast == Cast::Signed || !field.is_signed))?;

        let bytes = self.operand(field.vector);
        let words = Scalar::I32.vector(bytes.ty.lanes / 4);
        let mut word = self.define(words, format_args!("bitcast {bytes} to {words}"));
        if words.lanes > 1 {
            word = self.define(Scalar::I32, format_args!("extractelement {word}, i32 {}", field.first / 32));
        }
        // A field in the upper half has to come down into the mantissa first.
        let word = self.define(Scalar::I32, format_args!("lshr {word}, {}", field.first % 32 / 16 * 16));
        let place = field.first % 16;
        let offset = if field.is_signed { 1 << (field.width - 1) } else { 0 };
        let anchor = (BIAS + MANTISSA_BITS - place) << MANTISSA_BITS;
        let bits = self.dialect.mask_and_flip(self, &word, ((1 << field.width) - 1) << place, anchor | offset << place);
        let raised = self.define(Scalar::F32, format_args!("bitcast {bits} to float"));
        let excess = f32::from_bits(anchor) + offset as f32 - addend;
        let excess = instruction::constant(Scalar::F32.into(), excess.to_bits().into());
        Some(self.define(Scalar::F32, format_args!("fsub {raised}, {}", excess.name)))
    }

    fn field(&self, value: Val) -> Option<Field> {
        let values = &self.kernel.values;
        let ty = values[value].ty;
        if ty.lanes > 1 || ty.scalar.is_float() {
            return None;
        }
        let unsigned = |x: Val| self.field(x).filter(|field| !field.is_signed);
        let shift = |amount: Val| self.kernel.as_constant(amount).filter(|&bits| bits < 8).map(|bits| bits as u32);
        match values[value].op {
            Op::Extract(vector, lane) if ty.scalar == Scalar::I8 && values[vector].ty.lanes.is_multiple_of(4) => {
                Some(Field { vector, first: 8 * lane, width: 8, is_signed: false })
            }
            Op::Cast(Cast::Unsigned, x) if ty.scalar.bits() >= 8 => unsigned(x),
            Op::Cast(Cast::Signed, x) if ty.scalar.bits() >= 8 => self.field(x).filter(|field| field.width < 8),
            Op::Binary(Binary::And, x, mask) => {
                let mask =
                    self.kernel.as_constant(mask).filter(|&mask| mask > 0 && mask & mask.wrapping_add(1) == 0)?;
                let field = self.field(x).filter(|field| !field.is_signed || mask.count_ones() <= field.width)?;
                Some(Field { width: field.width.min(mask.count_ones()), is_signed: false, ..field })
            }
            Op::Binary(Binary::LShr, x, amount) => {
                let field = unsigned(x)?;
                let amount = shift(amount)?;
                (amount < field.width).then(|| Field {
                    first: field.first + amount,
                    width: field.width - amount,
                    ..field
                })
            }
            Op::Binary(Binary::AShr, x, amount) if ty.scalar == Scalar::I8 => {
                let amount = shift(amount)?;
                let (field, raised) = match values[x].op {
                    Op::Binary(Binary::Shl, y, raised) => (unsigned(y)?, shift(raised)?),
                    _ => (unsigned(x)?, 0),
                };
                (raised <= amount && field.width + raised >= 8).then(|| Field {
                    first: field.first + amount - raised,
                    width: 8 - amount,
                    is_signed: true,
                    ..field
                })
            }
            _ => None,
        }
    }
}
