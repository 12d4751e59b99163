//! Scalar integer instructions.

use super::Uniform;
use crate::bits::low_bits;
use crate::decode::{Decoded, UNKNOWN};
use crate::registers::{EXEC, M0, NULL, VCC};
use crate::syntax::{Operand, Syntax, Value};
use crate::wave::{Instruction, Wave};

/// The sources of an instruction, extended to 64 bits as the type in its mnemonic says.
#[derive(Clone, Copy)]
struct Inputs {
    a: u64,
    b: u64,
    scc: bool,
    /// The width of that type.
    bits: u32,
}

impl Inputs {
    fn shift(self) -> u32 {
        self.b as u32 & (self.bits - 1)
    }

    fn signed(self) -> (i64, i64) {
        (self.a as i64, self.b as i64)
    }

    /// The field of `a` that `b` describes, and its width.
    fn field(self, shifted: u64) -> (u64, u32) {
        let width = (self.b as u32 >> 16 & 0x7f).min(self.bits);
        (shifted & low_bits(width), width)
    }
}

/// The registers that take a result. A result of one word sends its other half to `null`.
#[derive(Clone, Copy)]
struct Destination([u8; 2]);

impl Destination {
    fn new(first: u8, is_double: bool) -> Self {
        Self([first, if is_double { first + 1 } else { NULL }])
    }

    #[inline(always)]
    fn write(self, wave: &mut Wave, value: u64) {
        wave.set_word(self.0[0], value as u32);
        wave.set_word(self.0[1], (value >> 32) as u32);
    }
}

/// The operands of an instruction. Its methods make the instruction, and differ in what that does to SCC.
#[derive(Clone, Copy)]
struct Operands {
    sources: [Uniform; 2],
    /// How far to shift a source up and down to extend its sign.
    extension: u32,
    bits: u32,
    destination: Destination,
}

impl Operands {
    fn flagged(self, compute: impl Fn(Inputs) -> (u64, bool) + Send + Sync + 'static) -> Instruction {
        Box::new(move |wave, _| {
            let [a, b] =
                self.sources.map(|source| ((source.read(wave) << self.extension) as i64 >> self.extension) as u64);
            let (result, flag) = compute(Inputs { a, b, scc: wave.scc(), bits: self.bits });
            self.destination.write(wave, result);
            wave.set_scc(flag);
            Ok(())
        })
    }

    fn plain(self, compute: impl Fn(Inputs) -> u64 + Send + Sync + 'static) -> Instruction {
        self.flagged(move |inputs| (compute(inputs), inputs.scc))
    }

    /// SCC tells whether the result is not zero.
    fn tested(self, compute: impl Fn(Inputs) -> u64 + Send + Sync + 'static) -> Instruction {
        self.flagged(move |inputs| {
            let result = compute(inputs);
            (result, result << (64 - inputs.bits) != 0)
        })
    }

    /// SCC is the only result.
    fn compare(self, holds: impl Fn(Inputs) -> bool + Send + Sync + 'static) -> Instruction {
        self.flagged(move |inputs| (0, holds(inputs)))
    }
}

fn with_carry(sum: u64) -> (u64, bool) {
    (sum, sum >> 32 != 0)
}

fn with_overflow(sum: u64) -> (u64, bool) {
    (sum, sum as i32 as u64 != sum)
}

fn choose(first: bool, inputs: Inputs) -> (u64, bool) {
    (if first { inputs.a } else { inputs.b }, first)
}

fn first_one(value: u64) -> u64 {
    if value == 0 { u64::MAX } else { value.trailing_zeros().into() }
}

fn leading_zeros(value: u64, bits: u32) -> u64 {
    if value == 0 { u64::MAX } else { (value.leading_zeros() - (64 - bits)).into() }
}

/// Gathers `count` values of `width` bits.
fn pack(count: u32, width: u32, value: impl Fn(u32) -> u64) -> u64 {
    (0..count).fold(0, |packed, index| packed | value(index) << (index * width))
}

/// A function of two bits, as a mask for each of its four cases.
#[derive(Clone, Copy)]
struct Logic([u64; 4]);

impl Logic {
    fn parse(stem: &str) -> Option<Self> {
        let (a, b) = (0b1100, 0b1010);
        let table: u64 = match stem {
            "and" => a & b,
            "or" => a | b,
            "xor" => a ^ b,
            "nand" => !(a & b),
            "nor" => !(a | b),
            "xnor" => !(a ^ b),
            "andn1" | "and_not0" => !a & b,
            "orn1" | "or_not0" => !a | b,
            "andn2" | "and_not1" => a & !b,
            "orn2" | "or_not1" => a | !b,
            _ => return None,
        };
        Some(Self([0, 1, 2, 3].map(|case| (table >> case & 1).wrapping_neg())))
    }

    #[inline(always)]
    fn apply(self, a: u64, b: u64) -> u64 {
        let [neither, second, first, both] = self.0;
        !a & (!b & neither | b & second) | a & (!b & first | b & both)
    }
}

/// The instruction of a mnemonic `s_STEM_TYPE`.
fn operation(stem: &str, signed: bool, on: Operands) -> Option<Instruction> {
    if let Some(condition) = stem.strip_prefix("cmp_").or(stem.strip_prefix("cmpk_")) {
        return Some(match condition {
            "eq" => on.compare(|x| x.a == x.b),
            "lg" => on.compare(|x| x.a != x.b),
            "lt" => on.compare(|x| x.signed().0 < x.signed().1),
            "le" => on.compare(|x| x.signed().0 <= x.signed().1),
            "gt" => on.compare(|x| x.signed().0 > x.signed().1),
            "ge" => on.compare(|x| x.signed().0 >= x.signed().1),
            _ => return None,
        });
    }
    Some(match stem {
        "mov" | "movk" => on.plain(|x| x.a),
        "cmov" | "cmovk" => on.plain(|x| if x.scc { x.b } else { x.a }),
        "cselect" => on.plain(|x| if x.scc { x.a } else { x.b }),
        "add" | "add_co" | "addk" | "addk_co" if signed => on.flagged(|x| with_overflow(x.a.wrapping_add(x.b))),
        "sub" | "sub_co" if signed => on.flagged(|x| with_overflow(x.a.wrapping_sub(x.b))),
        "add" | "add_co" => on.flagged(|x| with_carry(x.a + x.b)),
        "sub" | "sub_co" => on.flagged(|x| with_carry(x.a.wrapping_sub(x.b))),
        "addc" | "add_co_ci" => on.flagged(|x| with_carry(x.a + x.b + u64::from(x.scc))),
        "subb" | "sub_co_ci" => on.flagged(|x| with_carry(x.a.wrapping_sub(x.b + u64::from(x.scc)))),
        "add_nc" => on.plain(|x| x.a.wrapping_add(x.b)),
        "sub_nc" => on.plain(|x| x.a.wrapping_sub(x.b)),
        "lshl1_add" => on.flagged(|x| with_carry((x.a << 1) + x.b)),
        "lshl2_add" => on.flagged(|x| with_carry((x.a << 2) + x.b)),
        "lshl3_add" => on.flagged(|x| with_carry((x.a << 3) + x.b)),
        "lshl4_add" => on.flagged(|x| with_carry((x.a << 4) + x.b)),
        "mul" | "mulk" => on.plain(|x| x.a.wrapping_mul(x.b)),
        "mul_hi" => on.plain(|x| x.a.wrapping_mul(x.b) >> 32),
        "min" => on.flagged(|x| choose(x.signed().0 < x.signed().1, x)),
        "max" => on.flagged(|x| choose(x.signed().0 > x.signed().1, x)),
        "abs" => on.tested(|x| x.signed().0.unsigned_abs()),
        "absdiff" => on.tested(|x| (x.a.wrapping_sub(x.b) as i32).unsigned_abs().into()),
        "not" => on.tested(|x| !x.a),
        "lshl" => on.tested(|x| x.a << x.shift()),
        "lshr" => on.tested(|x| x.a >> x.shift()),
        "ashr" => on.tested(|x| (x.signed().0 >> x.shift()) as u64),
        "bfm" => on.plain(|x| low_bits(x.a as u32 & (x.bits - 1)) << x.shift()),
        "bfe" if signed => on.tested(|x| match x.field((x.signed().0 >> x.shift()) as u64) {
            (_, 0) => 0,
            (field, width) => ((field << (64 - width)) as i64 >> (64 - width)) as u64,
        }),
        "bfe" => on.tested(|x| x.field(x.a >> x.shift()).0),
        "brev" => on.plain(|x| x.a.reverse_bits() >> (64 - x.bits)),
        "bcnt0_i32" => on.tested(|x| (x.bits - x.a.count_ones()).into()),
        "bcnt1_i32" => on.tested(|x| x.a.count_ones().into()),
        "ff0_i32" => on.plain(|x| first_one(!x.a & low_bits(x.bits))),
        "ff1_i32" | "ctz_i32" => on.plain(|x| first_one(x.a)),
        "flbit" | "flbit_i32" | "cls" | "cls_i32" if signed => {
            on.plain(|x| leading_zeros(x.a ^ (x.signed().0 >> 63) as u64, x.bits))
        }
        "flbit_i32" | "clz_i32" => on.plain(|x| leading_zeros(x.a, x.bits)),
        "sext_i32" => on.plain(|x| x.a),
        "bitset0" => on.plain(|x| x.a & !(1 << x.shift())),
        "bitset1" => on.plain(|x| x.a | 1 << x.shift()),
        "bitcmp0" => on.compare(|x| x.a >> x.shift() & 1 == 0),
        "bitcmp1" => on.compare(|x| x.a >> x.shift() & 1 == 1),
        "pack_ll_b32" => on.plain(|x| x.a & 0xffff | x.b << 16),
        "pack_lh_b32" => on.plain(|x| x.a & 0xffff | x.b & 0xffff_0000),
        "pack_hl_b32" => on.plain(|x| x.a >> 16 | x.b << 16),
        "pack_hh_b32" => on.plain(|x| x.a >> 16 | x.b & 0xffff_0000),
        "bitreplicate_b64" => on.plain(|x| pack(32, 2, |bit| (x.a >> bit & 1) * 3)),
        "quadmask" => on.tested(|x| pack(16, 1, |quad| (x.a >> (4 * quad) & 15 != 0).into())),
        "wqm" => on.tested(|x| pack(16, 4, |quad| u64::from(x.a >> (4 * quad) & 15 != 0) * 15)),
        _ => Logic::parse(stem).map(|logic| on.tested(move |x| logic.apply(x.a, x.b)))?,
    })
}

fn source(operand: &Operand, bits: u32) -> Result<Uniform, String> {
    if bits == 64 { Uniform::new(operand, f64::to_bits) } else { Uniform::word(operand) }
}

pub(super) fn decode(syntax: &Syntax) -> Decoded {
    let (stem, suffix) = syntax.mnemonic["s_".len()..].rsplit_once('_').ok_or(UNKNOWN)?;
    let signed = suffix.starts_with('i');
    let bits: u32 = suffix.get(1..).and_then(|bits| bits.parse().ok()).ok_or(UNKNOWN)?;
    let (first, rest) = syntax.operands.split_first().ok_or(UNKNOWN)?;
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| stem.starts_with(prefix));
    let compares = starts(&["cmp", "bitcmp"]);
    let destination = Destination::new(if compares { NULL } else { first.scalar()? }, !compares && first.count() == 2);

    if let Some((logic, form @ ("saveexec" | "wrexec"))) = stem.rsplit_once('_') {
        let mask = source(rest.first().ok_or(UNKNOWN)?, bits)?;
        return Ok(with_exec(Logic::parse(logic).ok_or(UNKNOWN)?, form == "saveexec", destination, mask, bits));
    }
    if let "movrels" | "movreld" = stem {
        return move_relative(first.scalar()?, rest.first().ok_or(UNKNOWN)?, stem == "movrels", bits);
    }

    let written = if compares || starts(&["cmov", "addk", "mulk", "bitset"]) { &syntax.operands[..] } else { rest };
    let has_short_constant = starts(&["movk", "cmovk", "cmpk", "addk", "mulk"]);
    let mut sources = [Uniform::ZERO; 2];
    for (uniform, operand) in sources.iter_mut().zip(written) {
        *uniform = match operand.value {
            Value::Integer(short) if has_short_constant && signed => Uniform::constant(short as i16 as u64),
            Value::Integer(short) if has_short_constant => Uniform::constant(short as u64 & 0xffff),
            Value::Integer(word) if signed => Uniform::constant(word as i32 as u64),
            _ => source(operand, bits)?,
        };
    }
    let extension = if signed { 64 - bits } else { 0 };
    operation(stem, signed, Operands { sources, extension, bits, destination }).ok_or_else(|| UNKNOWN.into())
}

/// Combines a mask with EXEC, and keeps either the old EXEC or the new.
fn with_exec(logic: Logic, keeps_old: bool, destination: Destination, mask: Uniform, bits: u32) -> Instruction {
    let exec = Uniform::register(EXEC, bits == 64);
    let all = low_bits(bits);
    Box::new(move |wave, _| {
        let old = exec.read(wave);
        let new = logic.apply(mask.read(wave), old) & all;
        Destination::new(EXEC, bits == 64).write(wave, new);
        destination.write(wave, if keeps_old { old } else { new });
        wave.set_scc(new != 0);
        Ok(())
    })
}

/// A move whose source or destination is offset by M0. Past the last SGPR, it reads `s0` and writes nothing.
fn move_relative(destination: u8, from: &Operand, indexes_source: bool, bits: u32) -> Decoded {
    let offset = |register: u8, wave: &Wave| {
        u8::try_from(wave.word(M0)).ok().and_then(|index| register.checked_add(index)).filter(|&sum| sum < VCC)
    };
    let to = move |register| Destination::new(register, bits == 64);
    if indexes_source {
        let base = from.scalar()?;
        return Ok(Box::new(move |wave, _| {
            to(destination).write(wave, wave.double(offset(base, wave).unwrap_or(0)));
            Ok(())
        }));
    }
    let from = source(from, bits)?;
    Ok(Box::new(move |wave, _| {
        to(offset(destination, wave).unwrap_or(NULL)).write(wave, from.read(wave));
        Ok(())
    }))
}
