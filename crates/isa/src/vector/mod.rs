//! The vector ALU.
//!
//! An [`operation`] is a function of one lane, named by a table. [`form`] and [`packed`] bind it to an encoding's
//! operands, selects and modifiers, and a [`plan`] applies it to whole rows in one vectorised loop. Values of 16 bits
//! are widened on the way in and narrowed on the way out, so they share the 32-bit functions.

mod alu;
mod arithmetic;
mod compare;
mod convert;
mod division;
mod dot;
mod dpp;
mod form;
mod integer;
mod lanes;
mod operand;
mod operation;
mod packed;
mod plan;
mod rounding;
mod stage;
mod transcendental;

pub(crate) use lanes::through_crossbar;

use self::alu::Alu;
use self::operation::Operation;
use crate::decode::{Decoded, Site, UNKNOWN};
use crate::family::Family;
use crate::registers::SCC;
use crate::syntax::{Syntax, Value};

/// The operation of a mnemonic without its `v_`.
fn lookup(name: &str, family: Family) -> Result<Operation, String> {
    let tables = [compare::lookup, convert::lookup, dot::lookup, arithmetic::lookup, integer::lookup];
    tables.iter().find_map(|table| table(name, family)).ok_or_else(|| UNKNOWN.into())
}

pub(crate) fn decode(syntax: &mut Syntax, site: &Site) -> Decoded {
    let name = &syntax.mnemonic["v_".len()..];
    if let Some(instruction) = lanes::decode(name, syntax, site).or_else(|| packed::decode(name, syntax, site)) {
        return instruction;
    }
    // `v_s_exp_f32` and its kin differ from `v_exp_f32` only in their scalar destination.
    let name = name.strip_prefix("s_").unwrap_or(name);
    form::single(name, lookup(name, site.family)?, syntax, site)
}

/// The two halves of a VOPD instruction.
pub(crate) fn dual(halves: &mut [Syntax; 2], site: &Site) -> Decoded {
    let [first, second] = halves.each_mut().map(|syntax| {
        let name = syntax.mnemonic.strip_prefix("v_dual_").ok_or(UNKNOWN)?;
        form::ordinary(name, lookup(name, site.family)?, syntax, site)
    });
    Alu::together([first?, second?], site)
}

/// A scalar floating-point instruction, which computes what the vector one of the same name does.
pub(crate) fn scalar_float(syntax: &mut Syntax, site: &Site) -> Decoded {
    let mut name = &syntax.mnemonic["s_".len()..];
    if name.starts_with("cmp_") {
        syntax.operands.insert(0, Value::Scalar { first: SCC.into(), count: 1 }.into());
    } else if name == "cvt_hi_f32_f16" {
        name = "cvt_f32_f16";
        for operand in syntax.operands.iter_mut().skip(1) {
            operand.high = true;
        }
    }
    form::single(name, lookup(name, site.family)?, syntax, site)
}
