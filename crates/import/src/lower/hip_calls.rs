//! The custom calls that JAX has for AMD's own plugin, which programs exported there hold.
//!
//! Their layouts say how a library wants its arrays, and change no value. Most end with LAPACK's `info`.

use ir::{BinaryOp, Builder, DType, Direction, Linalg, Op, SingularVectors, TensorType, Value, Values};

use super::linalg::{adjoint, eigenpairs, hermitian, positions, rows};
use super::{Site, chlo};
use crate::error::{Result, ensure, invalid};

/// `None` for any other call.
pub(super) fn lower(b: &mut Builder, site: &Site, target: &str) -> Result<Option<Values>> {
    let results = match target {
        "hipsolver_potrf_ffi" => potrf(b, site)?,
        "hipsolver_getrf_ffi" => getrf(b, site)?,
        "hip_lu_pivots_to_permutation" => vec![pivots_to_permutation(b, site)?],
        "hipsolver_geqrf_ffi" => apply(b, Linalg::Qr, &site.operands)?,
        "hipsolver_orgqr_ffi" => apply(b, Linalg::HouseholderProduct, &site.operands)?,
        "hipsolver_ormqr_ffi" => vec![ormqr(b, site)?],
        "hipsolver_syevd_ffi" => {
            let [a] = site.exactly()?;
            let pairs = eigenpairs(b, a, site.backend_config()?.flag("lower")?, true)?;
            vec![pairs[0], pairs[1], success(b, a)?]
        }
        "hipsolver_sytrd_ffi" => sytrd(b, site)?,
        "hipsolver_gesvd_ffi" | "hipsolver_gesdd_ffi" => gesvd(b, site, true)?,
        "hipsolver_gesvdj_ffi" => gesvd(b, site, false)?,
        "hipsparse_gtsv2_ffi" => gtsv(b, site, false)?,
        "hip_tridiagonal_solve_perturbed" => gtsv(b, site, true)?,
        "hip_threefry2x32_ffi" => threefry(b, site)?,
        "hip_lgamma_ffi" => special(b, site, "lgamma")?,
        "hip_digamma_ffi" => special(b, site, "digamma")?,
        _ => return Ok(None),
    };
    Ok(Some(results.into()))
}

fn apply(b: &mut Builder, op: Linalg, operands: &[Value]) -> Result<Vec<Value>> {
    b.status()?;
    Ok(b.try_node(Op::Linalg(op), operands, None)?.to_vec())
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

/// Each row is traced back through the exchanges. One with a row that does not exist is passed over.
fn pivots_to_permutation(b: &mut Builder, site: &Site) -> Result<Value> {
    let [pivots] = site.exactly()?;
    let shape = site.ty()?.shape.to_vec();
    let given = b.shape(pivots).to_vec();
    let ((&size, batch), (&steps, own_batch)) =
        shape.split_last().zip(given.split_last()).ok_or_else(|| invalid!("it takes and gives vectors"))?;
    ensure!(batch == own_batch && steps <= size && b.dtype(pivots) == DType::I32, "the pivots do not match the result");
    let operands = [b.scalar(DType::I32, 0), b.iota(DType::I32, &shape, batch.len()), pivots];
    let types: Vec<TensorType> = operands.iter().map(|&operand| b.ty(operand).clone()).collect();
    if steps == 0 {
        return Ok(operands[1]);
    }
    let condition = b.region(&types, |b, x| {
        let count = b.scalar(DType::I32, steps);
        vec![b.lt(x[0], count)]
    });
    let body = b.region(&types, |b, x| {
        let [zero, one, last, size] = [0, 1, steps - 1, size].map(|number| b.scalar(DType::I32, number));
        let upper = b.sub(last, x[0]);
        let starts = [vec![zero; batch.len()], vec![upper]].concat();
        let lower = b.dynamic_slice(x[2], &starts, &[batch, &[1]].concat());
        let bounds = [b.ge(lower, zero), b.lt(lower, size)];
        let exists = b.and(bounds[0], bounds[1]);
        let lower = b.select(exists, lower, upper);
        let lower = b.broadcast(lower, &shape, &Vec::from_iter(0..shape.len()));
        let [is_upper, is_lower] = [upper, lower].map(|row| b.equal(x[1], row));
        let raised = b.select(is_lower, upper, x[1]);
        vec![b.add(x[0], one), b.select(is_upper, lower, raised)]
    });
    Ok(b.emit_many(Op::While { condition, body }, &operands, &types[..2])[1])
}

/// `c q` is the adjoint of `q^H c^H`.
fn ormqr(b: &mut Builder, site: &Site) -> Result<Value> {
    let [packed, taus, c] = site.exactly()?;
    let config = site.backend_config()?;
    let left = config.flag("left")?;
    let rows = rows(b, c)?;
    let as_left = |b: &mut Builder, x| if left { x } else { adjoint(b, x, rows) };
    let c = as_left(b, c);
    let reflected = apply(b, Linalg::Reflect { adjoint: config.flag("transpose")? == left }, &[c, packed, taus])?[0];
    Ok(as_left(b, reflected))
}

/// The upper triangle is reduced from the last row on, as the lower one of the matrix read backwards is.
fn sytrd(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let [a] = site.exactly()?;
    let rows = rows(b, a)?;
    let shape = b.shape(a).to_vec();
    let side = shape[rows];
    ensure!(side > 0, "the matrices are empty");
    let lower = site.backend_config()?.flag("lower")?;
    let as_lower = |b: &mut Builder, x| if lower { x } else { b.reverse(x, &Vec::from_iter(rows..b.ty(x).rank())) };
    let a = as_lower(b, a);
    let whole = hermitian(b, a, true)?;
    let [factors, taus, diagonal, couplings] = apply(b, Linalg::Tridiagonalize, &[whole])?[..] else {
        unreachable!("the rule gives four results")
    };

    // LAPACK has each reflector one column earlier, below the bands.
    let zero = b.scalar(b.dtype(a), 0);
    let mut packed = b.pad_dim(factors, zero, rows + 1, -1, 1);
    let [row, column] = positions(b, a, rows);
    let depth = b.sub(row, column);
    for (distance, band) in [(0, diagonal), (1, couplings)] {
        let band = b.convert(band, b.dtype(a));
        let band = b.broadcast(band, &shape, &Vec::from_iter(0..=rows));
        let distance = b.scalar(DType::I32, distance);
        let is_on_band = b.equal(depth, distance);
        packed = b.select(is_on_band, band, packed);
    }
    let is_above = b.lt(row, column);
    let packed = b.select(is_above, a, packed);
    let [couplings, taus] = [couplings, taus].map(|x| b.slice_dim(x, rows, 1..side));
    let mut results = Vec::from([packed, diagonal, couplings, taus].map(|x| as_lower(b, x)));
    results.push(success(b, a)?);
    Ok(results)
}

/// The first result stands for the operand, which the library would have overwritten.
fn gesvd(b: &mut Builder, site: &Site, gives_adjoint: bool) -> Result<Vec<Value>> {
    let [a] = site.exactly()?;
    ensure!(site.types.len() == 5, "it gives five results");
    let config = site.backend_config()?;
    let vectors = match (config.flag("compute_uv")?, config.flag("full_matrices")?) {
        (false, _) => SingularVectors::None,
        (true, false) => SingularVectors::Thin,
        (true, true) => SingularVectors::Full,
    };
    let rows = rows(b, a)?;
    let found = apply(b, Linalg::Svd(vectors), &[a])?;
    let [second, third] = match found[1..] {
        [left, right] if !gives_adjoint => [left, adjoint(b, right, rows)],
        [left, right] if config.flag("transposed")? => [right, left],
        [left, right] => [left, right],
        _ => [2, 3].map(|number| b.splat(site.types[number].dtype, &site.types[number].shape, 0)),
    };
    Ok(vec![a, found[0], second, third, success(b, a)?])
}

fn gtsv(b: &mut Builder, site: &Site, perturb_singular: bool) -> Result<Vec<Value>> {
    let [below, diagonal, above, sides] = site.exactly()?;
    apply(b, Linalg::TridiagonalSolve { perturb_singular }, &[sides, below, diagonal, above])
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
