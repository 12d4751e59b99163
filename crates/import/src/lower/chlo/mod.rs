//! The functions of CHLO that JAX prints in text and the IR has no operation for. Bytecode has them expanded.

mod complex;
mod special;

use ir::{BinaryOp, Builder, DType, UnaryOp, Value};

use super::Site;
use super::formula::{Term, formula};

/// `None` for any other operation.
pub(super) fn lower(b: &mut Builder, site: &Site) -> Option<Value> {
    function(b, site.op.name.strip_prefix("chlo.")?, &site.operands)
}

pub(super) fn function(b: &mut Builder, name: &str, operands: &[Value]) -> Option<Value> {
    let dtype = b.dtype(*operands.first()?);
    Some(match (name, operands) {
        ("square", &[x]) => b.mul(x, x),
        ("conj", &[x]) => b.conj(x),
        (_, &[z]) if dtype.is_complex() => {
            let function = complex::function(name)?;
            formula(b, [z], |[z]| function(z))
        }
        _ if !dtype.is_float() => return None,
        ("atan", &[x]) => formula(b, [x], |[x]| x.combine(BinaryOp::Atan2, 1.0)),
        ("next_after", &[x, y]) if dtype.bits() >= 16 => formula(b, [x, y], next_after),
        ("erfc", &[x]) => in_f64(b, [x], |[x]| special::erfc(x)),
        ("erf_inv", &[x]) => in_f64(b, [x], |[x]| special::inverse_erf(x)),
        ("lgamma", &[x]) => in_f64(b, [x], |[x]| special::log_gamma(x)),
        ("digamma", &[x]) => in_f64(b, [x], |[x]| special::digamma(x)),
        ("bessel_i1e", &[x]) => in_f64(b, [x], |[x]| special::bessel_i1e(x)),
        ("zeta", &[s, q]) => in_f64(b, [s, q], |[s, q]| special::zeta(s, q)),
        ("polygamma", &[n, x]) => in_f64(b, [n, x], |[n, x]| special::polygamma(n, x)),
        _ => return None,
    })
}

fn in_f64<const N: usize>(b: &mut Builder, operands: [Value; N], function: fn([Term; N]) -> Term) -> Value {
    formula(b, operands, |terms| function(terms.map(|term| term.to(DType::F64))).to(terms[0].dtype()))
}

/// The encodings of the floats of one sign count up with their magnitudes.
fn next_after([x, towards]: [Term; 2]) -> Term {
    let integer = match x.dtype().bits() {
        16 => DType::I16,
        32 => DType::I32,
        _ => DType::I64,
    };
    let bits = x.bits_as(integer);
    let grows = x.lt(towards).equals(x.gt(0.0));
    let neighbour = grows.select(bits + 1.0, bits - 1.0);
    let least = (towards.apply(UnaryOp::Sign) * 0.0).bits_as(integer) + 1.0;
    let next = x.equals(0.0).select(least, neighbour).bits_as(x.dtype());
    let differ = x.lt(towards) | x.gt(towards);
    differ.select(next, x.equals(x).select(towards, x))
}
