//! Reads a matrix instruction's shape and types from its mnemonic, and its options from its modifiers.

use std::array;

use super::format::Format;
use super::layout::Layout;
use super::{Addend, Factor, Matrix, Words};
use crate::family::Family;
use crate::minifloat::Minifloat;
use crate::syntax::{Syntax, Value};

/// The parts of a name such as `v_mfma_f32_16x16x4_4b_f16`, `v_mfma_f32_16x16x16bf16_1k` or
/// `v_wmma_f32_16x16x16_fp8_bf8`.
struct Name<'a> {
    is_wmma: bool,
    result: &'a str,
    size: usize,
    k: usize,
    factors: [&'a str; 2],
}

impl<'a> Name<'a> {
    fn parse(mnemonic: &'a str) -> Option<Self> {
        let rest = ["v_mfma_scale_", "v_mfma_", "v_wmma_"].iter().find_map(|prefix| mnemonic.strip_prefix(prefix))?;
        let (result, rest) = rest.split_once('_')?;
        let (size, rest) = rest.split_once('x')?;
        let rest = rest.strip_prefix(size)?.strip_prefix('x')?;
        let (k, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        let mut types = rest.split('_').filter(|part| part.starts_with(char::is_alphabetic));
        let a = types.next()?;
        let is_wmma = mnemonic.starts_with("v_wmma");
        let factors = [a, types.next().unwrap_or(a)];
        Some(Self { is_wmma, result, size: size.parse().ok()?, k: k.parse().ok()?, factors })
    }
}

fn format(name: &str, family: Family) -> Result<Format, String> {
    Ok(match name {
        "f64" => Format::F64,
        "f32" => Format::F32,
        "xf32" => Format::Xf32,
        "f16" => Format::F16,
        "bf16" => Format::Bf16,
        // Its modifiers replace this.
        "f8f6f4" => Format::Small(Minifloat::E4M3),
        "i32" => Format::Integer { bits: 32, signed: true },
        "i8" => Format::Integer { bits: 8, signed: true },
        "iu8" => Format::Integer { bits: 8, signed: false },
        "iu4" => Format::Integer { bits: 4, signed: false },
        _ => Format::Small(Minifloat::named(name, family).ok_or(format!("matrices of {name} are not simulated"))?),
    })
}

/// The first row and the number of rows of an operand.
fn registers(syntax: &Syntax, index: usize) -> Result<(usize, usize), String> {
    match syntax.operands.get(index).map(|operand| operand.value) {
        Some(Value::Vector { first, count }) => Ok((first.into(), count.into())),
        _ => Err(format!("operand {index} is not in vector registers")),
    }
}

/// An operand that may be a constant, which then has this format.
fn words(syntax: &Syntax, index: usize, format: Format) -> Result<Words, String> {
    let bits = match syntax.operands.get(index).map(|operand| operand.value) {
        Some(Value::Integer(value)) => value as u64,
        Some(Value::Float(value)) => match format.bits() {
            64 => value.to_bits(),
            16 => format.round_to_16_bits(value as f32).into(),
            _ => (value as f32).to_bits().into(),
        },
        _ => return registers(syntax, index).map(|(first, _)| Words::Rows(first)),
    };
    Ok(Words::Constant(match format.bits() {
        64 => [bits as u32, (bits >> 32) as u32],
        16 => [(bits as u32 & 0xffff) * 0x1_0001; 2],
        _ => [bits as u32; 2],
    }))
}

fn bit(bits: u8, index: usize) -> bool {
    bits >> index & 1 == 1
}

impl Matrix {
    /// Decodes a `v_mfma*`, `v_smfmac*`, `v_wmma*` or `v_swmmac*` for waves of `lanes` lanes, or says what it lacks.
    pub fn decode(syntax: &mut Syntax, family: Family, lanes: usize) -> Result<Self, String> {
        let name = Name::parse(syntax.mnemonic).ok_or("only dense matrix instructions are simulated")?;
        let result = format(name.result, family)?;
        let factor = |index: usize| -> Result<Factor, String> {
            let first_row = registers(syntax, 1 + index)?.0;
            let format = format(name.factors[index], family)?;
            Ok(Factor { first_row, format, negated: [false; 2], split: false, scale: None })
        };
        let (a, b) = (factor(0)?, factor(1)?);
        let (d, result_rows) = registers(syntax, 0)?;
        let layout = match family {
            _ if !name.is_wmma => mfma_layout(syntax, &name, result, result_rows)?,
            Family::Gfx11 => Layout::wmma_gfx11(lanes),
            _ => Layout::wmma_gfx12(lanes, name.k, a.format.bits()),
        };
        let mut matrix = Self {
            flushes_denormals: family == Family::Gfx90a && a.format.bits() == 16,
            layout,
            a,
            b,
            c: Addend { words: words(syntax, 3, result)?, absolute: false, negated: false },
            d,
            result,
            upper_half: None,
            b_lanes: None,
            saturates: false,
        };
        match name.factors[0] {
            _ if name.is_wmma => matrix.take_wmma_modifiers(syntax, family),
            "f8f6f4" => matrix.take_formats_and_scales(syntax)?,
            "f64" => matrix.take_negations(syntax),
            _ => matrix.take_lane_pattern(syntax),
        }
        for (index, factor) in [(1, &matrix.a), (2, &matrix.b)] {
            if matrix.layout.factors_per_lane * factor.format.bits() > 32 * registers(syntax, index)?.1 {
                return Err(format!("operand {index} has too few registers for its format"));
            }
        }
        Ok(matrix)
    }

    fn take_wmma_modifiers(&mut self, syntax: &mut Syntax, family: Family) {
        let [low, high] = ["neg_lo", "neg_hi"].map(|name| syntax.bits(name).unwrap_or(0));
        for (index, factor) in [&mut self.a, &mut self.b].into_iter().enumerate() {
            match &mut factor.format {
                Format::Integer { signed, .. } => *signed = bit(low, index),
                _ => factor.negated = [bit(low, index), bit(high, index)],
            }
        }
        self.c.negated = bit(low, 2);
        self.c.absolute = bit(high, 2);
        self.saturates = matches!(self.result, Format::Integer { .. }) && syntax.flag("clamp");
        if family == Family::Gfx11 && self.result.bits() == 16 {
            self.upper_half = Some(bit(syntax.bits("op_sel").unwrap_or(0), 2));
        }
    }

    /// In the `f8f6f4` instructions, `cbsz` and `blgp` choose the formats of A and B.
    fn take_formats_and_scales(&mut self, syntax: &mut Syntax) -> Result<(), String> {
        const FORMATS: [Minifloat; 5] =
            [Minifloat::E4M3, Minifloat::E5M2, Minifloat::E2M3, Minifloat::E3M2, Minifloat::E2M1];
        let [low, high] = ["op_sel", "op_sel_hi"].map(|name| syntax.bits(name).unwrap_or(0));
        for (index, (factor, modifier)) in [(&mut self.a, "cbsz"), (&mut self.b, "blgp")].into_iter().enumerate() {
            let code = syntax.integer(modifier).unwrap_or(0);
            let format = FORMATS.get(code as usize).ok_or_else(|| format!("{modifier}:{code} is not a format"))?;
            factor.format = Format::Small(*format);
            factor.split = factor.format.bits() == 8;
            if syntax.operands.len() > 4 {
                let byte = u32::from(bit(low, index)) + 2 * u32::from(bit(high, index));
                factor.scale = Some((words(syntax, 4 + index, Format::F32)?, 8 * byte));
            }
        }
        Ok(())
    }

    fn take_negations(&mut self, syntax: &mut Syntax) {
        let bits = syntax.bits("neg").unwrap_or(0);
        self.a.negated = [bit(bits, 0); 2];
        self.b.negated = [bit(bits, 1); 2];
        self.c.negated = bit(bits, 2);
    }

    fn take_lane_pattern(&mut self, syntax: &mut Syntax) {
        self.b_lanes = syntax.integer("blgp").filter(|&pattern| pattern != 0).map(|pattern| {
            Box::new(array::from_fn(|lane| match pattern {
                1 | 2 => lane % 32 + 32 * (pattern as usize - 1),
                3 => (lane + 16) % 64,
                _ => lane % 16 + 16 * (pattern as usize % 4),
            } as u8))
        });
    }
}

fn mfma_layout(syntax: &mut Syntax, name: &Name, result: Format, result_rows: usize) -> Result<Layout, String> {
    // Before gfx942 the mnemonic does not state the number of blocks.
    let blocks = result_rows * 32 * 64 / (result.bits() * name.size * name.size);
    // Each run of 2^cbsz blocks uses the A of its block number `abid`.
    let mut field = |name| if blocks > 1 && result != Format::F64 { syntax.integer(name).unwrap_or(0) } else { 0 };
    let run = 1 << field("cbsz");
    let chosen = field("abid") as usize;
    if run > blocks || chosen >= run {
        return Err(format!("cbsz and abid do not fit {blocks} blocks"));
    }
    let height = if result == Format::F64 { 1 } else { 4 };
    Ok(Layout::mfma(name.size, name.k, blocks, height, |block| block / run * run + chosen))
}
