//! Binds an operation to an instruction's operands and modifiers.

use std::ops::Range;

use super::alu::Alu;
use super::dpp::Dpp;
use super::operand::{Destination, Field, Origin, Place, Rest, Source};
use super::operation::{Implicit, Operation, Type};
use crate::decode::{Decoded, MISSING, Site};
use crate::registers::{EXEC, GATHERED, LANE_INDEX, MODE, VCC};
use crate::scalar::Uniform;
use crate::syntax::{Syntax, Value};

impl Operation {
    /// Completes an instruction, given the sources that operands name.
    pub(super) fn bind(
        self,
        mut sources: Vec<Source>,
        destination: Option<Destination>,
        clamp: bool,
    ) -> Result<Alu, String> {
        if self.is_reversed {
            sources.swap(0, 1);
        }
        sources.extend(match self.implicit {
            Some(Implicit::Constant(word)) => Some(Source::implicit(Origin::Uniform(Uniform::constant(word.into())))),
            Some(Implicit::Mode) => Some(Source::implicit(Origin::Uniform(Uniform::register(MODE, false)))),
            Some(Implicit::LaneIndex) => Some(Source::implicit(Origin::Rows(LANE_INDEX))),
            _ => None,
        });
        if sources.len() != self.sources.len() {
            return Err("it has the wrong number of operands".into());
        }
        let function = match self.saturating {
            Some(saturating) if clamp => saturating,
            None if clamp && !self.result.is_some_and(Type::is_float) => return Err("`clamp` is not simulated".into()),
            _ => self.function,
        };
        let destination = destination.map(|mut destination| {
            destination.clamp = clamp;
            destination
        });
        Ok(Alu { function, error: self.error, is_sum: self.is_sum, sources, destination, flags: [None; 2] })
    }
}

impl Alu {
    /// The instruction, in which DPP, if it has that, applies to the sources that come from the first operand.
    pub(super) fn finish(mut self, of_first: Range<usize>, syntax: &mut Syntax, site: &Site) -> Decoded {
        let Source { origin: Origin::Rows(row), ty, .. } = self.sources[of_first.start] else {
            return Ok(self.alone(site));
        };
        let dpp = Dpp::decode(syntax, row, ty.bits().div_ceil(32) as u16, site.lanes())?;
        if dpp.is_some() {
            for source in &mut self.sources[of_first] {
                source.origin = Origin::Rows(GATHERED);
            }
        }
        Ok(self.after(dpp, site))
    }
}

/// An instruction of any encoding but VOP3P and VOPD.
pub(super) fn single(name: &str, operation: Operation, syntax: &mut Syntax, site: &Site) -> Decoded {
    let first = usize::from(operation.is_reversed);
    ordinary(name, operation, syntax, site)?.finish(first..first + 1, syntax, site)
}

fn sdwa_field(syntax: &mut Syntax, modifier: &str) -> Option<Field> {
    Some(match syntax.take(modifier)?.split_once('_') {
        Some(("BYTE", index)) => Field::byte(index.parse().ok()?),
        Some(("WORD", index)) => Field::half(index == "1"),
        _ => Field::WORD,
    })
}

/// The bits of `op_sel`: one a source, and the last for the destination.
struct Selects(Vec<u8>);

impl Selects {
    fn source(&self, index: usize) -> bool {
        self.0.get(index) == Some(&1)
    }

    fn destination(&self) -> bool {
        self.0.last() == Some(&1)
    }

    /// Two bits that number a byte.
    fn byte(&self, first: usize) -> u32 {
        u32::from(self.source(first)) + 2 * u32::from(self.source(first + 1))
    }
}

/// Whether a 16-bit result clears the high half of its register. On gfx9, those that have no `op_sel` do.
fn clears_high_half(name: &str, operation: &Operation, site: &Site) -> bool {
    let has_op_sel = operation.sources.len() - usize::from(operation.implicit == Some(Implicit::Mode)) >= 3
        || matches!(name, "add_i16" | "sub_i16")
        || ["fp8", "bf8", "cvt_sr"].iter().any(|part| name.contains(part));
    !site.family.is_rdna() && (name.contains("legacy") || !has_op_sel)
}

/// The operands are the result, the lane mask that takes the flags, and the sources.
pub(super) fn ordinary(name: &str, mut operation: Operation, syntax: &mut Syntax, site: &Site) -> Result<Alu, String> {
    let written = std::mem::take(&mut syntax.operands);
    let mut written = written.iter().copied();
    let selects = Selects(syntax.list("op_sel").unwrap_or_default());
    let byte = syntax.integer("byte_sel").map(|byte| byte as u32);

    let mut result = operation.result.map(|_| written.next().ok_or(MISSING)).transpose()?;
    let mut destination = None;
    if let (Some(operand), Some(ty)) = (&mut result, operation.result) {
        operand.high |= ty.bits() == 16 && selects.destination();
        let mut place = Destination::new(operand, ty, false, operation.denormals)?;
        if ty == Type::U8 {
            place.field = Field::byte(byte.unwrap_or(selects.byte(2)));
        } else if !operand.high && clears_high_half(name, &operation, site) {
            place.rest = Rest::Zero;
        }
        output_modifiers(&mut place, syntax);
        destination = Some(place);
    }

    let writes_exec = name.starts_with("cmpx_");
    let has_mask_operand = operation.has_flag && !(writes_exec && site.family.is_rdna());
    let mask = has_mask_operand.then(|| written.next().ok_or(MISSING)?.scalar()).transpose()?;

    if operation.implicit == Some(Implicit::TruthTable) {
        operation.implicit = Some(Implicit::Constant(syntax.integer("bitop3").unwrap_or(0) as u32));
    }
    let accumulator = result.filter(|_| operation.implicit == Some(Implicit::Destination));
    let vcc = Value::Scalar { first: VCC.into(), count: site.lanes() as u16 / 32 };
    let vcc = (operation.sources.last() == Some(&Type::Mask)).then_some(vcc.into());
    let operands: Vec<_> = written.chain(accumulator).chain(vcc).take(operation.sources.len()).collect();
    let mut sources = Vec::with_capacity(operation.sources.len());
    for (index, (operand, &ty)) in operands.iter().zip(&operation.sources).enumerate() {
        let sdwa = ["src0_sel", "src1_sel"].get(index).and_then(|modifier| sdwa_field(syntax, modifier));
        let field = match (sdwa, ty.bits()) {
            (Some(field), _) => field,
            (None, 8) => Field::byte(byte.unwrap_or(selects.byte(0))),
            (None, 16) => Field::half(operand.high || selects.source(index)),
            _ if operand.high => Field::half(true),
            _ => Field::WORD,
        };
        sources.push(Source::new(operand, ty, field, operation.denormals)?);
    }

    // A comparison's `clamp` only asks for exceptions, as does that of a conversion to an integer.
    let signals = operation.result.is_none_or(|ty| !ty.is_float()) && operation.sources[0].is_float();
    let clamp = syntax.flag("clamp") && !signals;
    let mut alu = operation.bind(sources, destination, clamp)?;
    alu.flags = [mask, writes_exec.then_some(EXEC)];
    Ok(alu)
}

/// `mul`, `div` and SDWA's choice of where the result goes.
fn output_modifiers(destination: &mut Destination, syntax: &mut Syntax) {
    if destination.ty.is_float() {
        destination.scale = syntax.integer("mul").unwrap_or(1) as f32 / syntax.integer("div").unwrap_or(1) as f32;
    }
    if let (Place::Rows(_), Some(field)) = (destination.place, sdwa_field(syntax, "dst_sel")) {
        destination.field = field;
        destination.rest = match syntax.take("dst_unused") {
            Some("UNUSED_SEXT") => Rest::Sign,
            Some("UNUSED_PRESERVE") => Rest::Keep,
            _ => Rest::Zero,
        };
    }
}
