//! Brings each form of a factorisation or a solve to the one that the IR has.

use ir::{Builder, DType, IndexedDims, Linalg, Op, TensorType, Value, Values};

use super::Site;
use crate::error::{Result, ensure, invalid};

/// The dimension of a batch of matrices that numbers the rows.
pub(super) fn rows(b: &Builder, matrices: Value) -> Result<usize> {
    b.ty(matrices).rank().checked_sub(2).ok_or_else(|| invalid!("it takes matrices"))
}

pub(super) fn adjoint(b: &mut Builder, matrices: Value, rows: usize) -> Value {
    let transposed = b.move_dim(matrices, rows, rows + 1);
    b.conj(transposed)
}

pub(super) fn cholesky(b: &mut Builder, site: &Site) -> Result<Value> {
    let [a] = site.exactly()?;
    let lower = site.attributes.flag("lower")?;
    let rows = rows(b, a)?;
    let a = if lower { a } else { adjoint(b, a, rows) };
    let factor = b.infer(Op::Linalg(Linalg::Cholesky), &[a]);
    Ok(if lower { factor } else { adjoint(b, factor, rows) })
}

pub(super) fn triangular_solve(b: &mut Builder, site: &Site) -> Result<Value> {
    let [mut a, mut x] = site.exactly()?;
    let attributes = site.attributes;
    let rows = rows(b, a)?;
    let left = attributes.flag("left_side")?;
    let form = attributes.text("transpose_a")?;
    ensure!(matches!(form, "NO_TRANSPOSE" | "TRANSPOSE" | "ADJOINT"), "`{form}` is no form of a matrix");
    // `x a = b` is the transpose of `aᵀ xᵀ = bᵀ`.
    let transposed = (form != "NO_TRANSPOSE") == left;
    let lower = attributes.flag("lower")? != transposed;
    if form == "ADJOINT" {
        a = b.conj(a);
    }
    if transposed {
        a = b.move_dim(a, rows, rows + 1);
    }
    if !left {
        x = b.move_dim(x, rows, rows + 1);
    }
    x = b.infer(
        Op::Linalg(Linalg::TriangularSolve { lower, unit_diagonal: attributes.flag("unit_diagonal")? }),
        &[a, x],
    );
    Ok(if left { x } else { b.move_dim(x, rows, rows + 1) })
}

/// The row and the column of each element.
pub(super) fn positions(b: &mut Builder, matrices: Value, rows: usize) -> [Value; 2] {
    let shape = b.shape(matrices).to_vec();
    [rows, rows + 1].map(|dim| b.iota(DType::I32, &shape, dim))
}

/// The Hermitian matrices that have one triangle of `a`.
pub(super) fn hermitian(b: &mut Builder, a: Value, lower: bool) -> Result<Value> {
    let rows = rows(b, a)?;
    let [row, column] = positions(b, a, rows);
    let stored = if lower { b.gt(row, column) } else { b.lt(row, column) };
    let mirrored = adjoint(b, a, rows);
    let mut whole = b.select(stored, a, mirrored);
    if b.dtype(a).is_complex() {
        let diagonal = b.equal(row, column);
        let real = b.real(a);
        let real = b.convert(real, b.dtype(a));
        whole = b.select(diagonal, real, whole);
    }
    b.status()?;
    Ok(whole)
}

/// The configuration begins with two flags: whether to read the lower triangle, and whether to sort.
pub(super) fn eigh(b: &mut Builder, site: &Site) -> Result<Values> {
    let [a] = site.exactly()?;
    let mut flags = site.attributes.text("backend_config")?.split(',').map(|flag| flag.trim() != "0");
    let lower = flags.next().unwrap_or(true);
    eigenpairs(b, a, lower, flags.next().unwrap_or(true))
}

/// The vectors, and then the values.
pub(super) fn eigenpairs(b: &mut Builder, a: Value, lower: bool, sorted: bool) -> Result<Values> {
    let rows = rows(b, a)?;
    let shape = b.shape(a).to_vec();
    let whole = hermitian(b, a, lower)?;
    let found = b.try_node(Op::Linalg(Linalg::Eigh), &[whole], None)?;
    if !sorted {
        return Ok(found);
    }

    let positions = b.iota(DType::I32, &shape[..=rows], rows);
    let keys = [b.dtype(found[1]), b.dtype(found[1]), DType::I32, DType::I32].map(TensorType::scalar);
    let before = Op::Compare { direction: ir::Direction::Lt, total_order: true };
    let less = b.region(&keys, |b, x| vec![b.infer(before, &x[..2])]);
    let order = b.try_node(Op::Sort { dim: rows, stable: true, less }, &[found[1], positions], None)?;
    let indices = b.reshape(order[1], &[&shape[..=rows], &[1]].concat());
    let dims = IndexedDims {
        window: [rows][..].into(),
        collapsed: [rows + 1][..].into(),
        index_map: [rows + 1][..].into(),
        operand_batch: (0..rows).collect(),
        indices_batch: (0..rows).collect(),
    };
    let slice_sizes = shape.iter().enumerate().map(|(dim, &n)| if dim == rows { n } else { n.min(1) }).collect();
    let vectors = b.infer(Op::Gather { dims: dims.into(), slice_sizes }, &[found[0], indices]);
    Ok([vectors, order[0]][..].into())
}
