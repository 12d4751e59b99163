//! The custom calls that JAX has for AMD's own plugin, which programs exported there hold.
//!
//! Their layouts say how a library wants its arrays, and change no value. Most end with LAPACK's `info`.

use ir::{BinaryOp, Builder, DType, Direction, Linalg, Value, Values};

use super::lapack::{self, apply};
use super::linalg::{adjoint, positions, rows};
use super::{Site, chlo};
use crate::error::{Result, ensure, invalid};

/// `None` for any other call.
pub(super) fn lower(b: &mut Builder, site: &Site, target: &str) -> Result<Option<Values>> {
    let results = match target {
        "hipsolver_potrf_ffi" => potrf(b, site)?,
        "hipsolver_getrf_ffi" => getrf(b, site)?,
        "hip_lu_pivots_to_permutation" => vec![lapack::pivots_to_permutation(b, site)?],
        "hipsolver_geqrf_ffi" => apply(b, Linalg::Qr, &site.operands)?,
        "hipsolver_orgqr_ffi" => apply(b, Linalg::HouseholderProduct, &site.operands)?,
        "hipsolver_ormqr_ffi" => vec![lapack::ormqr(b, site)?],
        "hipsolver_syevd_ffi" => [lapack::syevd(b, site)?, vec![success(b, site.first()?)?]].concat(),
        "hipsolver_sytrd_ffi" => [lapack::sytrd(b, site)?, vec![success(b, site.first()?)?]].concat(),
        "hipsolver_gesvd_ffi" | "hipsolver_gesdd_ffi" => gesvd(b, site, true)?,
        "hipsolver_gesvdj_ffi" => gesvd(b, site, false)?,
        "hipsparse_gtsv2_ffi" => lapack::gtsv(b, site, false)?,
        "hip_tridiagonal_solve_perturbed" => lapack::gtsv(b, site, true)?,
        "hip_threefry2x32_ffi" => threefry(b, site)?,
        "hip_lgamma_ffi" => special(b, site, "lgamma")?,
        "hip_digamma_ffi" => special(b, site, "digamma")?,
        _ => return Ok(None),
    };
    Ok(Some(results.into()))
}

fn success(b: &mut Builder, matrices: Value) -> Result<Value> {
    let batch = b.shape(matrices)[..rows(b, matrices)?].to_vec();
    Ok(b.splat(DType::I32, &batch, 0))
}

/// The place, counted from 1, of the first element of each diagonal that is `faulty`, or else 0.
fn first_on_diagonal(b: &mut Builder, faulty: Value) -> Result<Value> {
    let rows = rows(b, faulty)?;
    let [row, column] = positions(b, faulty, rows);
    let on_diagonal = b.equal(row, column);
    let counts = b.and(on_diagonal, faulty);
    let [one, none] = [1, i32::MAX].map(|number| b.scalar(DType::I32, number));
    let places = b.add(row, one);
    let places = b.select(counts, places, none);
    let first = b.reduce(BinaryOp::Min, places, &[rows, rows + 1]);
    Ok(b.binary(BinaryOp::Remainder, first, none))
}

fn potrf(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let [a] = site.exactly()?;
    let rows = rows(b, a)?;
    let lower = site.backend_config()?.flag("lower")?;
    let as_lower = |b: &mut Builder, x| if lower { x } else { b.move_dim(x, rows, rows + 1) };
    let a = as_lower(b, a);
    let factor = apply(b, Linalg::Cholesky, &[a])?[0];
    let factor = as_lower(b, factor);
    let is_nan = b.compare(Direction::Ne, factor, factor);
    Ok(vec![factor, first_on_diagonal(b, is_nan)?])
}

fn getrf(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let found = apply(b, Linalg::Lu, &site.operands)?;
    let one = b.full_like(found[1], 1);
    let zero = b.full_like(found[0], 0);
    let is_zero = b.equal(found[0], zero);
    Ok(vec![found[0], b.add(found[1], one), first_on_diagonal(b, is_zero)?])
}

/// The first result stands for the operand, which the library would have overwritten.
fn gesvd(b: &mut Builder, site: &Site, gives_adjoint: bool) -> Result<Vec<Value>> {
    let [a] = site.exactly()?;
    ensure!(site.types.len() == 5, "it gives five results");
    let rows = rows(b, a)?;
    let found = lapack::gesvd(b, site)?;
    let [second, third] = match found[1..] {
        [left, right] if !gives_adjoint => [left, adjoint(b, right, rows)],
        [left, right] if site.backend_config()?.flag("transposed")? => [right, left],
        [left, right] => [left, right],
        _ => [2, 3].map(|number| b.splat(site.types[number].dtype, &site.types[number].shape, 0)),
    };
    Ok(vec![a, found[0], second, third, success(b, a)?])
}

fn special(b: &mut Builder, site: &Site, name: &str) -> Result<Vec<Value>> {
    Ok(vec![chlo::function(b, name, &site.operands).ok_or_else(|| invalid!("it takes one array of floats"))?])
}

/// Threefry's twenty rounds on pairs of 32-bit words.
fn threefry(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    const PARITY: u32 = 0x1bd1_1bda;
    let [first_key, second_key, x, y] = site.exactly()?;
    let parity = b.scalar(DType::U32, PARITY);
    let mixed = b.xor(first_key, second_key);
    let keys = [first_key, second_key, b.xor(mixed, parity)];
    let mut x = b.add(x, keys[0]);
    let mut y = b.add(y, keys[1]);
    for injection in 1..=5 {
        for bits in ROTATIONS[(injection - 1) % 2] {
            x = b.add(x, y);
            let [up, down] = [bits, 32 - bits].map(|bits| b.scalar(DType::U32, bits));
            let high = b.shl(y, up);
            let low = b.binary(BinaryOp::ShiftRightLogical, y, down);
            let rotated = b.or(high, low);
            y = b.xor(rotated, x);
        }
        let number = b.scalar(DType::U32, injection as u32);
        let key = b.add(keys[(injection + 1) % 3], number);
        x = b.add(x, keys[injection % 3]);
        y = b.add(y, key);
    }
    Ok(vec![x, y])
}
