//! Inverse and hyperbolic trigonometric functions of complex numbers. The inverse ones are in Kahan's forms, which
//! keep the sign of a zero and so the side of a branch cut.

use ir::BinaryOp::{Atan2, Complex};
use ir::UnaryOp::{Asinh, Cos, Log1p, Sin};

use crate::lower::formula::Term;

pub(super) fn function(name: &str) -> Option<fn(Term) -> Term> {
    Some(match name {
        "acos" => acos,
        "acosh" => acosh,
        "asin" => asin,
        "asinh" => |z| over_i(asin(times_i(z))),
        "atan" => |z| over_i(atanh(times_i(z))),
        "atanh" => atanh,
        "cosh" => |z| times_i(z).apply(Cos),
        "sinh" => |z| over_i(times_i(z).apply(Sin)),
        _ => return None,
    })
}

fn times_i(z: Term) -> Term {
    (-z.imag()).combine(Complex, z.real())
}

fn over_i(z: Term) -> Term {
    z.imag().combine(Complex, -z.real())
}

/// The real and imaginary parts of the square root of `z + shift`.
fn root(z: Term, shift: f64) -> (Term, Term) {
    let root = (z.real() + shift).combine(Complex, z.imag()).sqrt();
    (root.real(), root.imag())
}

fn asin(z: Term) -> Term {
    let (a, b) = root(-z, 1.0);
    let (c, d) = root(z, 1.0);
    z.real().combine(Atan2, a * c - b * d).combine(Complex, (a * d - b * c).apply(Asinh))
}

fn acos(z: Term) -> Term {
    let (a, b) = root(-z, 1.0);
    let (c, d) = root(z, 1.0);
    (a.combine(Atan2, c) * 2.0).combine(Complex, (b * c - a * d).apply(Asinh))
}

fn acosh(z: Term) -> Term {
    let (a, b) = root(z, -1.0);
    let (c, d) = root(z, 1.0);
    (a * c + b * d).apply(Asinh).combine(Complex, b.combine(Atan2, c) * 2.0)
}

fn atanh(z: Term) -> Term {
    let twice = z.apply(Log1p) - (-z).apply(Log1p);
    (twice.real() * 0.5).combine(Complex, twice.imag() * 0.5)
}
