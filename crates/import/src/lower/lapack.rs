//! The routines of linear algebra that have LAPACK's conventions, and no operation in StableHLO.

use ir::{Builder, DType, Linalg, Op, SingularVectors, Value};

use super::Site;
use super::linalg::{adjoint, eigenpairs, hermitian, positions, rows};
use crate::error::{Result, ensure, invalid};

pub(super) fn apply(b: &mut Builder, op: Linalg, operands: &[Value]) -> Result<Vec<Value>> {
    b.status()?;
    Ok(b.try_node(Op::Linalg(op), operands, None)?.to_vec())
}

/// The vectors, and the ascending values.
pub(super) fn syevd(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let [a] = site.exactly()?;
    Ok(eigenpairs(b, a, site.backend_config()?.flag("lower")?, true)?.to_vec())
}

/// As [`Linalg::Svd`].
pub(super) fn gesvd(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    let config = site.backend_config()?;
    let vectors = match (config.flag("compute_uv")?, config.flag("full_matrices")?) {
        (false, _) => SingularVectors::None,
        (true, false) => SingularVectors::Thin,
        (true, true) => SingularVectors::Full,
    };
    apply(b, Linalg::Svd(vectors), &site.operands)
}

/// Each row is traced back through the exchanges. One with a row that does not exist is passed over.
pub(super) fn pivots_to_permutation(b: &mut Builder, site: &Site) -> Result<Value> {
    let [pivots] = site.exactly()?;
    let shape = site.ty()?.shape.to_vec();
    let given = b.shape(pivots).to_vec();
    let ((&size, batch), (&steps, own_batch)) =
        shape.split_last().zip(given.split_last()).ok_or_else(|| invalid!("it takes and gives vectors"))?;
    ensure!(batch == own_batch && steps <= size && b.dtype(pivots) == DType::I32, "the pivots do not match the result");
    let operands = [b.scalar(DType::I32, 0), b.iota(DType::I32, &shape, batch.len()), pivots];
    let types = b.types(&operands);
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
pub(super) fn ormqr(b: &mut Builder, site: &Site) -> Result<Value> {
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
pub(super) fn sytrd(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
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
    Ok([packed, diagonal, couplings, taus].map(|x| as_lower(b, x)).into())
}

pub(super) fn gtsv(b: &mut Builder, site: &Site, perturb_singular: bool) -> Result<Vec<Value>> {
    let [below, diagonal, above, sides] = site.exactly()?;
    apply(b, Linalg::TridiagonalSolve { perturb_singular }, &[sides, below, diagonal, above])
}
