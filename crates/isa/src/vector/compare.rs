//! Comparisons and class tests.

use super::operation::{Denormals, Lane, Operation, Type, fast};
use crate::family::Family;

const LESS: u32 = 1;
const EQUAL: u32 = 2;
const GREATER: u32 = 4;
const UNORDERED: u32 = 8;

/// The relations under which a predicate holds.
fn relations(predicate: &str) -> Option<u32> {
    Some(match predicate {
        "f" => 0,
        "lt" => LESS,
        "eq" => EQUAL,
        "le" => LESS | EQUAL,
        "gt" => GREATER,
        "lg" | "ne" => LESS | GREATER,
        "ge" => GREATER | EQUAL,
        "o" => LESS | EQUAL | GREATER,
        "u" => UNORDERED,
        "t" | "tru" => LESS | EQUAL | GREATER | UNORDERED,
        negated => 15 ^ relations(negated.strip_prefix('n')?)?,
    })
}

fn compare<T: Lane + PartialOrd>(holds: u32) -> Operation {
    // A predicate that holds for NaNs is the negation of one that does not.
    let is_negated = holds & UNORDERED != 0;
    let [less, equal, greater] = [LESS, EQUAL, GREATER].map(|relation| (holds & relation != 0) != is_negated);
    fast(move |a: T, b: T| ((a < b) & less | (a == b) & equal | (a > b) & greater) != is_negated)
}

/// Tests the bit of `classes` for a float's class. `high` is its highest word with the sign on top, in which
/// `infinity` masks the exponent.
#[inline(always)]
fn has_class(high: u32, infinity: u32, classes: u32) -> bool {
    let magnitude = high & !(1 << 31);
    let smallest_normal = infinity & infinity.wrapping_neg();
    let rank = u32::from(magnitude > 0) + u32::from(magnitude >= smallest_normal) + u32::from(magnitude == infinity);
    let number = if high >> 31 == 1 { 5 - rank } else { 6 + rank };
    let nan = u32::from(magnitude & smallest_normal >> 1 != 0);
    classes >> (if magnitude > infinity { nan } else { number }) & 1 == 1
}

fn class(suffix: &str) -> Option<Operation> {
    let operation = match suffix {
        "f16" => fast(|a: u32, classes: u32| has_class(a << 16, 0x7c00_0000, classes)).from(&[Type::F16, Type::U16]),
        "f32" => fast(|a: u32, classes: u32| has_class(a, 0x7f80_0000, classes)).from(&[Type::F32]),
        "f64" => {
            fast(|a: u64, classes: u32| has_class((a >> 32) as u32 | u32::from(a as u32 != 0), 0x7ff0_0000, classes))
                .from(&[Type::F64])
        }
        _ => return None,
    };
    Some(operation.denormals(Denormals::Untouched))
}

pub(super) fn lookup(name: &str, _: Family) -> Option<Operation> {
    let (predicate, suffix) = name.strip_prefix("cmp_").or(name.strip_prefix("cmpx_"))?.split_once('_')?;
    if predicate == "class" {
        return class(suffix);
    }
    let holds = relations(predicate)?;
    let operation = match suffix {
        "u16" | "u32" => compare::<u32>(holds),
        "i16" | "i32" => compare::<i32>(holds),
        "f16" | "f32" => compare::<f32>(holds),
        "u64" => compare::<u64>(holds),
        "i64" => compare::<i64>(holds),
        "f64" => compare::<f64>(holds),
        _ => return None,
    };
    Some(if suffix.ends_with("16") { operation.narrow() } else { operation })
}
