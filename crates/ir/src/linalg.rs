//! Factorisations and solves of the matrices in the last two dimensions.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Linalg {
    /// The lower factor from the lower triangle, with the upper one unchanged; all NaN if not positive definite.
    Cholesky,
    /// The same of the transpose, transposed again. Only the compiler makes it.
    UpperCholesky,
    /// `(a, b)` to the `x` of `a x = b`, from one triangle of `a`. Other forms are transposed.
    TriangularSolve { lower: bool, unit_diagonal: bool },
    /// `(b, subdiagonal, diagonal, superdiagonal)` to `x`. The bands have an element for each row. A pivot that is only
    /// a rounding error of the matrix can be raised to one.
    TridiagonalSolve { perturb_singular: bool },
    /// `(a)` to `(packed factors, I32 pivots from 0, I32 permutation)`, with partial pivoting.
    Lu,
    /// `(a)` to `(packed factors, taus)`, as LAPACK's `geqrf`.
    Qr,
    /// `(packed factors, taus)` to `q`, as LAPACK's `orgqr`.
    HouseholderProduct,
    /// `(c, packed factors, taus)` to `q c`, or to that with the adjoint of `q`, as LAPACK's `ormqr`.
    Reflect { adjoint: bool },
    /// A whole Hermitian matrix to `(vectors, values)`, in no particular order; all NaN if it is not finite.
    Eigh,
    /// `(a)` to the descending `(values)`, or to `(values, u, the adjoint of v)`; all NaN if it is not finite.
    Svd(SingularVectors),
    /// A square matrix `a` to `(a v, v)`, where `v` is unitary and the columns of `a v` are orthogonal; all NaN if
    /// it is not finite.
    Orthogonalize,
    /// [`CondensedForm::Tridiagonal`] of a matrix of any magnitude; all NaN if it is not finite.
    Tridiagonalize,
    /// A square matrix whose largest element is near 1, to `(packed factors, taus, diagonal, couplings)`. The last two
    /// are a real symmetric tridiagonal matrix, in which coupling `i` joins rows `i - 1` and `i`, and the first is zero.
    /// Only the compiler makes it.
    Condense(CondensedForm),
    /// `(diagonal, couplings)` of such a matrix, whose largest element is near 1, to `(vectors, values)` in no particular
    /// order. Only the compiler makes it.
    TridiagonalEigh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SingularVectors {
    None,
    /// As many as there are values.
    Thin,
    /// A basis for each side.
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CondensedForm {
    /// `q^H a q` of a whole Hermitian matrix.
    Tridiagonal,
    /// `q^H a p`, which is upper bidiagonal. The factors of `p` are below those of `q`, and its taus after them. It is
    /// given in Golub and Kahan's form: twice as many rows, a zero diagonal, and its elements by turns as the couplings.
    Bidiagonal,
}

impl CondensedForm {
    /// The unitary matrices that it takes.
    pub fn sides(self) -> u64 {
        if self == Self::Tridiagonal { 1 } else { 2 }
    }
}

impl Linalg {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cholesky => "cholesky",
            Self::UpperCholesky => "upper_cholesky",
            Self::TriangularSolve { .. } => "triangular_solve",
            Self::TridiagonalSolve { .. } => "tridiagonal_solve",
            Self::Lu => "lu",
            Self::Qr => "qr",
            Self::HouseholderProduct => "householder_product",
            Self::Reflect { .. } => "reflect",
            Self::Eigh => "eigh",
            Self::Svd(_) => "svd",
            Self::Orthogonalize => "orthogonalize",
            Self::Tridiagonalize => "tridiagonalize",
            Self::Condense(CondensedForm::Tridiagonal) => "condense_to_tridiagonal",
            Self::Condense(CondensedForm::Bidiagonal) => "condense_to_bidiagonal",
            Self::TridiagonalEigh => "tridiagonal_eigh",
        }
    }
}
