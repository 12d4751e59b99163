//! Integer arithmetic, logic and moves.

use super::operation::{Denormals, Implicit, Lane, Operation, Outcome, Type, fast, rare};
use crate::family::Family;

#[inline(always)]
fn unsigned24(word: u32) -> u32 {
    word & 0xff_ffff
}

#[inline(always)]
fn signed24(word: i32) -> i32 {
    word << 8 >> 8
}

#[inline(always)]
fn ones(count: u32) -> u32 {
    (1 << (count & 31)) - 1
}

fn saturate_unsigned(value: u64) -> u32 {
    value.min(u32::MAX.into()) as u32
}

fn saturate_signed(value: i64) -> i32 {
    value.clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

#[inline(always)]
fn add_with_carry(a: u32, b: u32, carry: bool) -> (u32, bool) {
    let sum = a.wrapping_add(b);
    let first = a > !b;
    (sum.wrapping_add(carry.into()), first | (carry & (sum == u32::MAX)))
}

#[inline(always)]
fn subtract_with_borrow(a: u32, b: u32, borrow: bool) -> (u32, bool) {
    (a.wrapping_sub(b).wrapping_sub(borrow.into()), (a < b) | (borrow & (a == b)))
}

/// One byte of `v_perm_b32`.
#[inline(always)]
fn permuted_byte(high: u32, low: u32, selector: u32) -> u32 {
    let byte = (if selector & 4 == 0 { low } else { high }) >> (8 * (selector & 3));
    let sign = (if selector & 2 == 0 { low } else { high }) >> (15 + 16 * (selector & 1)) & 1;
    let constant = if selector == 12 { 0 } else { 0xff };
    let special = if selector < 12 { sign * 0xff } else { constant };
    (if selector < 8 { byte } else { special }) & 0xff
}

/// Joins a function of the four bytes' positions.
#[inline(always)]
fn bytewise(byte: impl Fn(u32) -> u32) -> u32 {
    byte(0) | byte(8) << 8 | byte(16) << 16 | byte(24) << 24
}

/// The sum of the absolute differences of bytes. `masked` leaves out those whose second byte is zero.
fn byte_differences(a: u32, b: u32, masked: bool) -> u32 {
    let pairs = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
    pairs.filter(|&(_, b)| !masked || b != 0).map(|(a, b)| u32::from(a.abs_diff(b))).sum()
}

#[inline(always)]
fn by_truth_table(a: u32, b: u32, c: u32, table: u32) -> u32 {
    let entry = |index: u32| (table >> index & 1).wrapping_neg();
    let select = |bits: u32, set: u32, clear: u32| bits & set | !bits & clear;
    let by_c = |index| select(c, entry(index + 1), entry(index));
    select(a, select(b, by_c(6), by_c(4)), select(b, by_c(2), by_c(0)))
}

fn ordering<T: Lane + Outcome + Ord>(stem: &str) -> Option<Operation> {
    Some(match stem {
        "min" => fast(|a: T, b: T| a.min(b)),
        "max" => fast(|a: T, b: T| a.max(b)),
        "min3" => fast(|a: T, b: T, c: T| a.min(b).min(c)),
        "max3" => fast(|a: T, b: T, c: T| a.max(b).max(c)),
        "med3" => fast(|a: T, b: T, c: T| a.min(b).max(a.max(b).min(c))),
        "minmax" => fast(|a: T, b: T, c: T| a.min(b).max(c)),
        "maxmin" => fast(|a: T, b: T, c: T| a.max(b).min(c)),
        _ => return None,
    })
}

/// The operations that have both a 16-bit and a 32-bit form, by the first letter of their type.
fn either_width(stem: &str, kind: char) -> Option<Operation> {
    let add = || fast(|a: u32, b: u32| a.wrapping_add(b));
    let subtract = || fast(|a: u32, b: u32| a.wrapping_sub(b));
    let multiply_add = || fast(|a: u32, b: u32, c: u32| a.wrapping_mul(b).wrapping_add(c));
    let signed = |operation: Operation| operation.from(&[Type::I32; 2]).to(Type::I32);
    Some(match (stem, kind) {
        ("add" | "add_nc", 'u') => add().saturating(u32::saturating_add),
        ("add" | "add_nc", 'i') => signed(add()).saturating(i32::saturating_add),
        ("sub" | "sub_nc", 'u') => subtract().saturating(u32::saturating_sub),
        ("sub" | "sub_nc", 'i') => signed(subtract()).saturating(i32::saturating_sub),
        ("subrev" | "subrev_nc", 'u') => either_width("sub", kind)?.reversed(),
        ("mul_lo", _) => fast(|a: u32, b: u32| a.wrapping_mul(b)),
        ("mad" | "mad_legacy", 'u') => multiply_add()
            .saturating(|a: u32, b: u32, c: u32| saturate_unsigned(u64::from(a) * u64::from(b) + u64::from(c))),
        ("mad" | "mad_legacy", 'i') => signed(multiply_add().from(&[Type::I32; 3]))
            .saturating(|a: i32, b: i32, c: i32| saturate_signed(i64::from(a) * i64::from(b) + i64::from(c))),
        ("mov" | "accvgpr_read" | "accvgpr_write" | "accvgpr_mov", 'b') => fast(|a: u32| a),
        ("not", 'b') => fast(|a: u32| !a),
        ("and", 'b') => fast(|a: u32, b: u32| a & b),
        ("or", 'b') => fast(|a: u32, b: u32| a | b),
        ("xor", 'b') => fast(|a: u32, b: u32| a ^ b),
        ("bitop3", 'b') => fast(by_truth_table).with(Implicit::TruthTable),
        // Its sources are floats to the modifiers and the inline constants.
        ("cndmask", 'b') => fast(|a: u32, b: u32, second: bool| if second { b } else { a })
            .from(&[Type::F32; 2])
            .denormals(Denormals::Untouched),
        (_, 'u') => ordering::<u32>(stem)?,
        (_, 'i') => ordering::<i32>(stem)?,
        _ => return None,
    })
}

fn with_carry(name: &str) -> Option<Operation> {
    Some(match name {
        "add_co_u32" => fast(|a: u32, b: u32| add_with_carry(a, b, false))
            .saturating(|a: u32, b: u32| (a.saturating_add(b), a > !b)),
        "sub_co_u32" => fast(|a: u32, b: u32| subtract_with_borrow(a, b, false))
            .saturating(|a: u32, b: u32| (a.saturating_sub(b), a < b)),
        "addc_co_u32" | "add_co_ci_u32" => fast(add_with_carry),
        "subb_co_u32" | "sub_co_ci_u32" => fast(subtract_with_borrow),
        "subrev_co_u32" => with_carry("sub_co_u32")?.reversed(),
        "subbrev_co_u32" | "subrev_co_ci_u32" => with_carry("subb_co_u32")?.reversed(),
        "mad_u64_u32" | "mad_co_u64_u32" => fast(|a: u32, b: u32, c: u64| {
            let sum = (u64::from(a) * u64::from(b)).wrapping_add(c);
            (sum, sum < c)
        }),
        // The flag is the sign of the 65-bit sum.
        "mad_i64_i32" | "mad_co_i64_i32" => fast(|a: i32, b: i32, c: i64| {
            let product = i64::from(a) * i64::from(b);
            let sum = product.wrapping_add(c);
            (sum, (product & c | (product | c) & sum) < 0)
        }),
        _ => return None,
    })
}

fn multiplication(name: &str) -> Option<Operation> {
    let unsigned = |a: u32, b: u32| u64::from(unsigned24(a)) * u64::from(unsigned24(b));
    let signed = |a: i32, b: i32| i64::from(signed24(a)) * i64::from(signed24(b));
    Some(match name {
        "mul_hi_u32" => fast(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        "mul_hi_i32" => fast(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
        "mul_u32_u24" => fast(move |a: u32, b: u32| unsigned(a, b) as u32)
            .saturating(move |a: u32, b: u32| saturate_unsigned(unsigned(a, b))),
        "mul_i32_i24" => fast(move |a: i32, b: i32| signed(a, b) as i32)
            .saturating(move |a: i32, b: i32| saturate_signed(signed(a, b))),
        "mul_hi_u32_u24" => fast(move |a: u32, b: u32| (unsigned(a, b) >> 32) as u32),
        "mul_hi_i32_i24" => fast(move |a: i32, b: i32| (signed(a, b) >> 32) as i32),
        "mad_u32_u24" => fast(move |a: u32, b: u32, c: u32| c.wrapping_add(unsigned(a, b) as u32))
            .saturating(move |a: u32, b: u32, c: u32| saturate_unsigned(unsigned(a, b) + u64::from(c))),
        "mad_i32_i24" => fast(move |a: i32, b: i32, c: i32| c.wrapping_add(signed(a, b) as i32))
            .saturating(move |a: i32, b: i32, c: i32| saturate_signed(signed(a, b) + i64::from(c))),
        "mad_u32_u16" => either_width("mad", 'u')?.from(&[Type::U16; 2]),
        "mad_i32_i16" => either_width("mad", 'i')?.from(&[Type::I16; 2]),
        _ => return None,
    })
}

fn shift(name: &str) -> Option<Operation> {
    let left = |limit: u32| fast(move |count: u32, a: u32| a << (count & limit & 31));
    let right = |limit: u32| fast(move |count: u32, a: u32| a >> (count & limit & 31));
    let arithmetic = |limit: u32| fast(move |count: u32, a: i32| a >> (count & limit & 31));
    Some(match name {
        "lshlrev_b16" => left(15).narrow(),
        "lshrrev_b16" => right(15).narrow(),
        "ashrrev_i16" => arithmetic(15).narrow(),
        "lshlrev_b32" => left(31),
        "lshrrev_b32" => right(31),
        "ashrrev_i32" => arithmetic(31),
        "lshlrev_b64" => fast(|count: u32, a: u64| a << (count & 63)),
        "lshrrev_b64" => fast(|count: u32, a: u64| a >> (count & 63)),
        "ashrrev_i64" => fast(|count: u32, a: i64| a >> (count & 63)),
        "lshl_add_u32" => fast(|a: u32, count: u32, c: u32| (a << (count & 31)).wrapping_add(c)),
        "lshl_add_u64" => fast(|a: u64, count: u32, c: u64| (a << (count & 7)).wrapping_add(c)),
        "add_lshl_u32" => fast(|a: u32, b: u32, count: u32| a.wrapping_add(b) << (count & 31)),
        "lshl_or_b32" => fast(|a: u32, count: u32, c: u32| a << (count & 31) | c),
        "alignbit_b32" => fast(|high: u32, low: u32, count: u32| high << 1 << (!count & 31) | low >> (count & 31)),
        "alignbyte_b32" => {
            fast(|high: u32, low: u32, count: u32| high << 1 << (31 - 8 * (count & 3)) | low >> (8 * (count & 3)))
        }
        "ashr_pk_i8_i32" | "ashr_pk_u8_i32" => {
            let (least, most) = if name == "ashr_pk_i8_i32" { (-128, 127) } else { (0, 255) };
            let byte = move |a: i32, count: u32| (a >> (count & 31)).clamp(least, most) as u32 & 0xff;
            rare(move |a: i32, b: i32, count: u32| byte(a, count) | byte(b, count) << 8).to(Type::U16)
        }
        _ => return None,
    })
}

fn bit_manipulation(name: &str) -> Option<Operation> {
    let or_none = |word: u32, count: u32| if word == 0 { u32::MAX } else { count };
    Some(match name {
        "mov_b64" => fast(|a: u64| a),
        "add3_u32" => fast(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c)),
        "xad_u32" => fast(|a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c)),
        "xnor_b32" => fast(|a: u32, b: u32| !(a ^ b)),
        "or3_b32" => fast(|a: u32, b: u32, c: u32| a | b | c),
        "xor3_b32" => fast(|a: u32, b: u32, c: u32| a ^ b ^ c),
        "and_or_b32" => fast(|a: u32, b: u32, c: u32| a & b | c),
        "bfi_b32" => fast(|mask: u32, a: u32, b: u32| mask & a | !mask & b),
        "bfm_b32" => fast(|width: u32, first: u32| ones(width) << (first & 31)),
        "bfe_u32" => fast(|a: u32, first: u32, width: u32| a >> (first & 31) & ones(width)),
        "bfe_i32" => fast(|a: i32, first: u32, width: u32| {
            let field = (a >> (first & 31)) as u32 & ones(width);
            let sign = 1 << (width & 31) >> 1;
            (field ^ sign).wrapping_sub(sign)
        }),
        "bfrev_b32" => fast(u32::reverse_bits),
        "bcnt_u32_b32" => fast(|a: u32, b: u32| a.count_ones().wrapping_add(b)),
        "ffbh_u32" | "clz_i32_u32" => fast(move |a: u32| or_none(a, a.leading_zeros())),
        "ffbl_b32" | "ctz_i32_b32" => fast(move |a: u32| or_none(a, a.trailing_zeros())),
        "ffbh_i32" | "cls_i32" => rare(move |a: i32| or_none((a ^ a >> 31) as u32, (a ^ a >> 31).leading_zeros())),
        "mbcnt_lo_u32_b32" => fast(|mask: u32, b: u32, lane: u32| {
            (mask & if lane < 32 { ones(lane) } else { u32::MAX }).count_ones().wrapping_add(b)
        })
        .with(Implicit::LaneIndex),
        "mbcnt_hi_u32_b32" => {
            fast(|mask: u32, b: u32, lane: u32| (mask & ones(lane.saturating_sub(32))).count_ones().wrapping_add(b))
                .with(Implicit::LaneIndex)
        }
        "perm_b32" => fast(
            #[inline(always)]
            |a: u32, b: u32, selectors: u32| {
                bytewise(
                    #[inline(always)]
                    |at| permuted_byte(a, b, selectors >> at & 0xff),
                )
            },
        ),
        "lerp_u8" => {
            rare(|a: u32, b: u32, c: u32| bytewise(|at| ((a >> at & 0xff) + (b >> at & 0xff) + (c >> at & 1)) >> 1))
        }
        "sad_u8" => rare(|a: u32, b: u32, c: u32| byte_differences(a, b, false).wrapping_add(c)),
        "sad_hi_u8" => rare(|a: u32, b: u32, c: u32| (byte_differences(a, b, false) << 16).wrapping_add(c)),
        "msad_u8" => rare(|a: u32, b: u32, c: u32| byte_differences(a, b, true).wrapping_add(c)),
        "sad_u16" => rare(|a: u32, b: u32, c: u32| {
            c.wrapping_add((a & 0xffff).abs_diff(b & 0xffff) + (a >> 16).abs_diff(b >> 16))
        }),
        "sad_u32" => rare(|a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c)),
        "sat_pk_u8_i16" => {
            rare(|a: i32| ((a << 16 >> 16).clamp(0, 255) | (a >> 16).clamp(0, 255) << 8) as u32).to(Type::U16)
        }
        "prng_b32" => rare(|a: u32| a << 1 ^ if a >> 31 == 1 { 197 } else { 0 }),
        _ => return None,
    })
}

pub(super) fn lookup(name: &str, _: Family) -> Option<Operation> {
    [with_carry, multiplication, shift, bit_manipulation].iter().find_map(|table| table(name)).or_else(|| {
        let (stem, suffix) = name.rsplit_once('_')?;
        let operation = either_width(stem, suffix.chars().next()?)?;
        match suffix.get(1..)? {
            "16" => Some(operation.narrow()),
            "32" => Some(operation),
            _ => None,
        }
    })
}
