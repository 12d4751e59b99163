//! The rules of factorisations and solves.

use smallvec::smallvec;

use super::{Signature, Verdict, require};
use crate::{CondensedForm, DType, Linalg, SingularVectors, TensorType};

/// The most columns that a factorisation eliminates, since its launches grow with them. No GPU has the memory for more.
const MAX_STEPS: u64 = 1 << 18;
/// Rows and columns are numbered in 32 bits, the parts of complex numbers too.
const MAX_SIDE: u64 = 1 << 29;

impl Signature<'_> {
    pub(super) fn linalg(&self, op: Linalg) -> Verdict {
        let (a, others) = match op {
            Linalg::TridiagonalEigh => return self.tridiagonal_eigh(),
            Linalg::TriangularSolve { .. } | Linalg::HouseholderProduct => self.exactly().map(|[a, b]| (a, vec![b]))?,
            Linalg::Reflect { .. } => self.exactly().map(|[c, packed, taus]| (c, vec![packed, taus]))?,
            Linalg::TridiagonalSolve { .. } => self.exactly::<4>().map(|all| (all[0], all[1..].to_vec()))?,
            _ => self.exactly().map(|[a]| (a, Vec::new()))?,
        };
        require!(a.dtype.is_float() || a.dtype.is_complex(), "it is not defined on {}", a.dtype);
        let (batch, &[rows, columns]) = a.shape.split_last_chunk().ok_or("it takes matrices")?;
        let batched = |dtype, shape: &[u64]| TensorType::new(dtype, &[batch, shape].concat());
        let own = |shape: &[u64]| batched(a.dtype, shape);
        let real = |length: u64| batched(a.dtype.real(), &[length]);
        let last = |number: usize| others[number].shape.last().copied().unwrap_or_default();
        let steps = rows.min(columns);
        let longest = (0..others.len()).map(last).fold(rows.max(columns), u64::max);
        require!(
            steps <= MAX_STEPS && longest <= MAX_SIDE,
            "a matrix can have sides of {MAX_STEPS} and {MAX_SIDE} at most"
        );
        let may_be_oblong = matches!(
            op,
            Linalg::Lu
                | Linalg::Qr
                | Linalg::HouseholderProduct
                | Linalg::Reflect { .. }
                | Linalg::Svd(_)
                | Linalg::TridiagonalSolve { .. }
        );
        require!(may_be_oblong || rows == columns, "the matrices must be square");
        let condensed = |form: CondensedForm| {
            let length = form.sides() * rows;
            smallvec![own(&[length, rows]), own(&[length]), real(length), real(length)]
        };
        Ok(match op {
            Linalg::Cholesky | Linalg::UpperCholesky => smallvec![a.clone()],
            Linalg::TriangularSolve { .. } => {
                require!(*others[0] == own(&[rows, last(0)]), "the right-hand side does not match");
                smallvec![others[0].clone()]
            }
            Linalg::TridiagonalSolve { .. } => {
                require!(
                    others.iter().all(|&band| *band == own(&[rows])),
                    "the bands do not match the right-hand side"
                );
                smallvec![a.clone()]
            }
            Linalg::Lu => smallvec![a.clone(), batched(DType::I32, &[steps]), batched(DType::I32, &[rows])],
            Linalg::Qr => smallvec![a.clone(), own(&[steps])],
            Linalg::HouseholderProduct => {
                require!(*others[0] == own(&[last(0)]), "the scales do not match");
                require!(last(0) <= columns && columns <= rows, "it needs reflectors <= columns <= rows");
                smallvec![a.clone()]
            }
            Linalg::Reflect { .. } => {
                require!(
                    *others[0] == own(&[rows, last(0)]) && *others[1] == own(&[last(1)]),
                    "the factors do not match"
                );
                require!(last(1) <= last(0).min(rows).min(MAX_STEPS), "there are too many reflectors");
                smallvec![a.clone()]
            }
            Linalg::Eigh => smallvec![a.clone(), real(rows)],
            Linalg::Svd(SingularVectors::None) => smallvec![real(steps)],
            Linalg::Svd(SingularVectors::Thin) => smallvec![real(steps), own(&[rows, steps]), own(&[steps, columns])],
            Linalg::Svd(SingularVectors::Full) => smallvec![real(steps), own(&[rows, rows]), own(&[columns, columns])],
            Linalg::Orthogonalize => smallvec![a.clone(), a.clone()],
            Linalg::Tridiagonalize => condensed(CondensedForm::Tridiagonal),
            Linalg::Condense(form) => condensed(form),
            Linalg::TridiagonalEigh => unreachable!("it takes no matrix"),
        })
    }

    fn tridiagonal_eigh(&self) -> Verdict {
        let [diagonal, couplings] = self.exactly()?;
        let &length = diagonal.shape.last().ok_or("it takes vectors")?;
        require!(diagonal == couplings && diagonal.dtype.is_float(), "it takes real vectors of one type");
        Ok(smallvec![diagonal.with_shape(&[&diagonal.shape[..], &[length]].concat()), diagonal.clone()])
    }
}
