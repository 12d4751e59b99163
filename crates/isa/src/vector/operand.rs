//! The sources and the destination of a vector instruction, and the conversions that each needs.

use std::convert::identity;

use super::operation::{Denormals, Type};
use super::stage::{self, Stage};
use crate::bits::low_bits;
use crate::float::{Real, from_f16, to_bf16, to_f16};
use crate::registers::RESULT;
use crate::scalar::Uniform;
use crate::syntax::{Operand, Value};
use crate::wave::mode;

/// Bits of a register.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Field {
    first: u32,
    width: u32,
}

impl Field {
    pub const WORD: Self = Self { first: 0, width: 32 };

    pub fn half(high: bool) -> Self {
        Self { first: 16 * u32::from(high), width: 16 }
    }

    pub fn byte(index: u32) -> Self {
        Self { first: 8 * (index % 4), width: 8 }
    }

    fn mask(self) -> u32 {
        (low_bits(self.width) << self.first) as u32
    }
}

/// Whether MODE flushes the denormals of a type. `f32_bit` is the bit that keeps those of f32.
fn flushes(ty: Type, denormals: Denormals, mode: u32, f32_bit: u32) -> bool {
    let bit = match ty {
        Type::F32 => f32_bit,
        Type::F16 | Type::F64 => f32_bit << 2,
        _ => return false,
    };
    denormals == Denormals::ByMode && mode & bit == 0
}

/// Flushes the denormals in some rows. An f16 is still, or already, in the low half of its word.
fn flush(ty: Type, row: u16) -> Stage {
    let (exponent, sign) = match ty {
        Type::F64 => return stage::update_doubles(row, Real::flushed),
        Type::F32 => (0x7f80_0000, 1 << 31),
        _ => (0x7c00, 1 << 15),
    };
    stage::map(Origin::Rows(row), 0, row, move |word| if word & exponent == 0 { word & sign } else { word })
}

/// Where a source's bits come from.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    Rows(u16),
    Uniform(Uniform),
}

#[derive(Clone, Copy)]
pub(super) struct Source {
    pub origin: Origin,
    pub ty: Type,
    field: Field,
    /// The field of the highest word is sign-extended, and then becomes `field & keep ^ flip`.
    keep: u32,
    flip: u32,
    denormals: Denormals,
}

impl Source {
    pub fn new(operand: &Operand, ty: Type, field: Field, denormals: Denormals) -> Result<Self, String> {
        let origin = match operand.value {
            Value::Vector { first, .. } => Origin::Rows(first),
            _ => Origin::Uniform(uniform(operand, ty)?),
        };
        let type_width = ty.bits().min(32);
        let field = Field { width: field.width.min(type_width), ..field };
        let is_signed = ty == Type::I16 && (field.width == 16 || operand.sext);
        let keep = low_bits(if is_signed {
            32
        } else if operand.sext {
            type_width
        } else {
            field.width
        }) as u32;
        let sign = 1 << (type_width - 1);
        Ok(Self {
            origin,
            ty,
            field,
            keep: if operand.abs { keep & !sign } else { keep },
            flip: if operand.neg { sign } else { 0 },
            denormals,
        })
    }

    /// A word that no operand names.
    pub fn implicit(origin: Origin) -> Self {
        Self { origin, ..Self::of_field(0, Type::U32, Field::WORD) }
    }

    /// Some bits of a row, as they are.
    pub fn of_field(row: u16, ty: Type, field: Field) -> Self {
        Self { origin: Origin::Rows(row), ty, field, keep: u32::MAX, flip: 0, denormals: Denormals::Untouched }
    }

    /// Whether it reads anything that a destination of one register writes.
    pub fn reads(&self, destination: &Destination) -> bool {
        matches!((self.origin, destination.place), (Origin::Rows(read), Place::Rows(written)) if read == written)
            && self.field.mask() & destination.field.mask() != 0
    }

    /// What puts its value in the two rows from `slot` on, or nothing if its bits need no conversion.
    pub fn stages(&self, mode: u32, slot: u16) -> Vec<Stage> {
        let Self { origin, ty, field, keep, flip, denormals } = *self;
        let is_flushed = flushes(ty, denormals, mode, mode::F32_DENORMAL_INPUTS);
        if field == Field::WORD && keep == u32::MAX && flip == 0 && !is_flushed {
            return Vec::new();
        }
        let (left, right) = (32 - field.width - field.first, 32 - field.width);
        let select = move |word: u32| ((word << left) as i32 >> right) as u32 & keep ^ flip;
        let mut stages = match (ty, denormals) {
            (Type::F16, Denormals::ByMode) if !is_flushed => {
                vec![stage::map(
                    origin,
                    0,
                    slot,
                    #[inline(always)]
                    move |word| from_f16(select(word)).to_bits(),
                )]
            }
            (Type::Bf16, Denormals::ByMode) => vec![stage::map(origin, 0, slot, move |word| select(word) << 16)],
            _ if ty.bits() == 64 => {
                vec![stage::map(origin, 0, slot, identity), stage::map(origin, 1, slot + 1, select)]
            }
            _ => vec![stage::map(origin, 0, slot, select)],
        };
        if is_flushed {
            stages.push(flush(ty, slot));
            stages.extend(
                (ty == Type::F16).then(|| stage::map(Origin::Rows(slot), 0, slot, |word| from_f16(word).to_bits())),
            );
        }
        stages
    }
}

/// A scalar register or a constant, as an operand of a given type sees it.
fn uniform(operand: &Operand, ty: Type) -> Result<Uniform, String> {
    match (operand.value, ty) {
        (Value::Integer(word @ 0..=0xffff_ffff), Type::F64) if operand.literal => {
            Ok(Uniform::constant((word as u64) << 32))
        }
        (Value::Integer(word), Type::I64) if operand.literal => Ok(Uniform::constant(word as i32 as u64)),
        _ => Uniform::new(operand, |float| match ty {
            Type::F16 => to_f16(float as f32).into(),
            Type::Bf16 => u64::from((float as f32).to_bits() >> 16),
            _ if ty.bits() == 64 => float.to_bits(),
            _ => (float as f32).to_bits().into(),
        }),
    }
}

/// What becomes of the bits of a register that a narrow result does not fill.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rest {
    Zero,
    /// Those above it copy its sign, and those below are zero.
    Sign,
    Keep,
}

#[derive(Clone, Copy)]
pub(super) enum Place {
    Rows(u16),
    /// Lane 0 goes to a scalar register.
    Scalar(u8),
}

#[derive(Clone, Copy)]
pub(super) struct Destination {
    pub place: Place,
    pub ty: Type,
    pub field: Field,
    pub rest: Rest,
    /// The output modifier's factor.
    pub scale: f32,
    pub clamp: bool,
    denormals: Denormals,
}

impl Destination {
    pub fn new(operand: &Operand, ty: Type, high: bool, denormals: Denormals) -> Result<Self, String> {
        let place = operand.row().map(Place::Rows).or_else(|_| operand.scalar().map(Place::Scalar))?;
        Ok(Self {
            place,
            ty,
            field: if ty.bits() == 16 { Field::half(high || operand.high) } else { Field::WORD },
            rest: if matches!(place, Place::Rows(_)) { Rest::Keep } else { Rest::Zero },
            scale: 1.0,
            clamp: false,
            denormals,
        })
    }

    pub fn moved_to(self, place: Place) -> Self {
        Self { place, ..self }
    }

    /// The same bits, for a result that is already an integer `ty` of their width.
    pub fn as_bits(self, ty: Type) -> Self {
        Self { ty, scale: 1.0, clamp: false, ..self }
    }

    /// Its first row, if a result needs no conversion.
    pub fn plain_rows(&self, mode: u32) -> Option<u16> {
        let is_whole = self.field == Field::WORD && self.ty.bits() >= 32;
        let is_plain = is_whole && !self.clamp && self.scale == 1.0 && !self.is_flushed(mode);
        if let (Place::Rows(first), true) = (self.place, is_plain) { Some(first) } else { None }
    }

    fn is_flushed(&self, mode: u32) -> bool {
        flushes(self.ty, self.denormals, mode, mode::F32_DENORMAL_RESULTS)
    }

    /// What converts the result rows and writes them to the active lanes.
    pub fn stages(&self, mode: u32) -> Vec<Stage> {
        let Self { place, ty, field, rest, .. } = *self;
        let mut stages = Vec::from_iter(self.modifiers(mode));
        let is_flushed = self.is_flushed(mode);
        if is_flushed {
            stages.extend((ty == Type::F16).then(|| update_result(|word| to_f16(f32::from_bits(word)))));
            stages.push(flush(ty, RESULT));
        }
        let unused = 32 - field.width.min(ty.bits());
        let filled = if rest == Rest::Sign { u32::MAX } else { u32::MAX >> unused << field.first };
        let kept = if rest == Rest::Keep { !field.mask() } else { 0 };
        let position = move |word: u32| (((word << unused) as i32 >> unused) << field.first) as u32 & filled;
        stages.push(match ty {
            Type::F16 if !is_flushed => stage::store(
                RESULT,
                place,
                kept,
                #[inline(always)]
                move |word| position(to_f16(f32::from_bits(word))),
            ),
            Type::Bf16 => stage::store(RESULT, place, kept, move |word| position(to_bf16(f32::from_bits(word)))),
            _ => stage::store(RESULT, place, kept, position),
        });
        if let (Place::Rows(first), 64) = (place, ty.bits()) {
            stages.push(stage::store(RESULT + 1, Place::Rows(first + 1), 0, position));
        }
        stages
    }

    /// What applies the output modifier, `clamp`, and MODE's saturation of f16.
    fn modifiers(&self, mode: u32) -> Option<Stage> {
        const LARGEST_F16: f32 = 65504.0;
        let Self { ty, scale, clamp, .. } = *self;
        let saturates = ty == Type::F16 && mode & mode::SATURATE_NARROW != 0;
        let limit = if saturates { LARGEST_F16 } else { f32::MAX };
        let nan_to_zero = mode & mode::CLAMP_NAN_TO_ZERO != 0;
        (clamp || saturates || scale != 1.0).then(|| match ty {
            Type::F64 => stage::update_doubles(RESULT, move |value| {
                if clamp { clamped(value * f64::from(scale), nan_to_zero) } else { value * f64::from(scale) }
            }),
            Type::F16 | Type::Bf16 | Type::F32 => update_result(move |word| {
                let scaled = f32::from_bits(word) * scale;
                let limited = if scaled.is_finite() & (scaled.abs() > limit) { limit.copysign(scaled) } else { scaled };
                if clamp { clamped(scaled, nan_to_zero) } else { limited }.to_bits()
            }),
            Type::U16 => update_result(|word| word.min(0xffff)),
            Type::I16 => update_result(|word| (word as i32).clamp(-0x8000, 0x7fff) as u32),
            // Wider integers have been saturated by the operation.
            _ => update_result(identity),
        })
    }
}

fn update_result(function: impl stage::WordFunction) -> Stage {
    stage::map(Origin::Rows(RESULT), 0, RESULT, function)
}

#[inline(always)]
fn clamped<T: Real>(value: T, nan_to_zero: bool) -> T {
    let at_most_one = if value > T::ONE { T::ONE } else { value };
    if (value <= T::ZERO) | (value.is_nan() & nan_to_zero) { T::ZERO } else { at_most_one }
}
