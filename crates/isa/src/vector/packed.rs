//! VOP3P: packed pairs, mixed precision and dot products.

use super::alu::Alu;
use super::operand::{Destination, Field, Source};
use super::operation::{Implicit, Operation, Type};
use super::{dot, form, lookup};
use crate::decode::{Decoded, Site, UNKNOWN};
use crate::registers::NULL;
use crate::syntax::{Operand, Syntax, Value};

/// What picks and negates the sources of the low and the high result, with a bit for each source.
struct Modifiers {
    select: [u8; 2],
    negate: [u8; 2],
    clamp: bool,
}

impl Modifiers {
    fn take(syntax: &mut Syntax, default_high_selects: u8) -> Self {
        Self {
            select: [syntax.bits("op_sel").unwrap_or(0), syntax.bits("op_sel_hi").unwrap_or(default_high_selects)],
            negate: [syntax.bits("neg_lo").unwrap_or(0), syntax.bits("neg_hi").unwrap_or(0)],
            clamp: syntax.flag("clamp"),
        }
    }

    fn selects(&self, half: usize, index: usize) -> bool {
        self.select[half] >> index & 1 == 1
    }

    /// What the low or the high result reads of a packed operand.
    fn source(&self, operand: &Operand, index: usize, half: usize, ty: Type, of: &Operation) -> Result<Source, String> {
        let operand = Operand { neg: operand.neg ^ (self.negate[half] >> index & 1 == 1), ..*operand };
        let high = self.selects(half, index);
        if ty.bits() == 16 {
            Source::new(&operand, ty, Field::half(high), of.denormals)
        } else {
            Source::new(&word_of(&operand, high), ty, Field::WORD, of.denormals)
        }
    }
}

/// One word of a 64-bit operand.
fn word_of(operand: &Operand, high: bool) -> Operand {
    let value = match operand.value {
        Value::Vector { first, .. } => Value::Vector { first: first + u16::from(high), count: 1 },
        Value::Scalar { first, .. } if first != NULL.into() => {
            Value::Scalar { first: first + u16::from(high), count: 1 }
        }
        Value::Integer(integer) if high => Value::Integer(integer >> 32),
        Value::Float(_) if high => Value::Integer(0),
        other => other,
    };
    Operand { value, ..*operand }
}

pub(super) fn decode(name: &str, syntax: &mut Syntax, site: &Site) -> Option<Decoded> {
    Some(if let Some(name) = name.strip_prefix("pk_") {
        pair(name, syntax, site)
    } else if let Some((stem, form)) = name.split_once("_mix") {
        mixed(stem, form, syntax, site)
    } else if let Some(operation) = dot::of_pairs(name) {
        pair_dot(operation, syntax, site)
    } else if let Some((_, bits)) = name.split_once("_i32_iu") {
        mixed_sign_dot(name, bits, syntax, site)
    } else {
        return None;
    })
}

/// The same operation on two halves, or on two words.
fn pair(name: &str, syntax: &mut Syntax, site: &Site) -> Decoded {
    let mut modifiers = Modifiers::take(syntax, u8::MAX);
    let (result, written) = syntax.operands.split_first().ok_or(UNKNOWN)?;
    let is_move = name == "mov_b32";
    if is_move {
        modifiers.select[1] = modifiers.select[0];
    }
    let [low, high] = [0, 1].map(|half| {
        let operation = lookup(name, site.family)?;
        let ty = operation.result.ok_or(UNKNOWN)?;
        let accumulator = (operation.implicit == Some(Implicit::Destination)).then_some(result);
        // A move takes its low word from the first source, and its high word from the second.
        let operands = written.iter().chain(accumulator).enumerate().skip(if is_move { half } else { 0 });
        let sources = operands.zip(&operation.sources);
        let sources = sources.map(|((index, operand), &ty)| modifiers.source(operand, index, half, ty, &operation));
        let sources = sources.collect::<Result<_, _>>()?;
        let place = word_of(result, half == 1 && ty.bits() == 32);
        let destination = Destination::new(&place, ty, half == 1, operation.denormals)?;
        operation.bind(sources, Some(destination), modifiers.clamp)
    });
    Alu::together([low?, high?], site)
}

/// A multiply-add in f32 whose sources are each an f32 or either half's f16.
fn mixed(stem: &str, form: &str, syntax: &mut Syntax, site: &Site) -> Decoded {
    let modifiers = Modifiers::take(syntax, 0);
    let [result, written @ ..] = syntax.exactly::<4>()?;
    let operation = lookup(&format!("{stem}_f32"), site.family)?;
    let sources = written.iter().enumerate().map(|(index, operand)| match modifiers.selects(1, index) {
        true => Source::new(operand, Type::F16, Field::half(modifiers.selects(0, index)), operation.denormals),
        false => Source::new(operand, Type::F32, Field::WORD, operation.denormals),
    });
    let sources = sources.collect::<Result<_, _>>()?;
    let ty = match form {
        "_f32" => Type::F32,
        "lo_f16" | "hi_f16" => Type::F16,
        _ => return Err(UNKNOWN.into()),
    };
    let destination = Destination::new(&result, ty, form == "hi_f16", operation.denormals)?;
    operation.bind(sources, Some(destination), modifiers.clamp)?.finish(0..1, syntax, site)
}

/// A dot product of two pairs of 16-bit numbers.
fn pair_dot(operation: Operation, syntax: &mut Syntax, site: &Site) -> Decoded {
    let modifiers = Modifiers::take(syntax, u8::MAX);
    let (result, a, b, addend) = match syntax.operands[..] {
        [result, a, b] => (result, a, b, result),
        [result, a, b, addend] => (result, a, b, addend),
        _ => return Err(UNKNOWN.into()),
    };
    let element = operation.sources[0];
    let ty = operation.result.ok_or(UNKNOWN)?;
    let mut sources = Vec::new();
    for (index, operand) in [a, b].iter().enumerate() {
        for half in 0..2 {
            sources.push(modifiers.source(operand, index, half, element, &operation)?);
        }
    }
    let addend = Operand { neg: addend.neg ^ (modifiers.negate[0] >> 2 & 1 == 1), ..addend };
    let field = if ty.bits() == 16 { Field::half(addend.high || modifiers.selects(0, 2)) } else { Field::WORD };
    sources.push(Source::new(&addend, ty, field, operation.denormals)?);
    let destination = Destination::new(&result, ty, modifiers.selects(0, 3), operation.denormals)?;
    operation.bind(sources, Some(destination), modifiers.clamp)?.finish(0..2, syntax, site)
}

/// A dot product of integers in which `neg_lo` tells which operands are signed.
fn mixed_sign_dot(name: &str, bits: &str, syntax: &mut Syntax, site: &Site) -> Decoded {
    let signed = syntax.bits("neg_lo").unwrap_or(0);
    let operation = dot::of_integers(bits.parse().map_err(|_| UNKNOWN)?, [signed & 1 != 0, signed & 2 != 0], true);
    form::single(name, operation, syntax, site)
}
