//! The kernels of the blocked algorithms. The arguments that each gets at run time are in brackets, and a range is two.

use std::fmt;

use super::View;
use crate::context::THREADS;
use crate::cost::linalg::panels::{MatrixVectorShape, PanelShape};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// Sets a whole matrix to another, with zeros beyond that one's edges.
    Copy {
        from: View,
        to: View,
    },
    Identity(View),
    /// `[rows and columns of C, rows and K of A, rows and K of B]`
    Product(Product),
    /// `[rows, columns, parts]`: adds to the first `rows` rows the further parts, which lie below them.
    SumParts(View),
    /// `[rows, the rows to update, columns, the place of row 0's tau]`: solves with a block on the diagonal.
    Substitute {
        triangle: Triangle,
        from: View,
        to: View,
        shape: PanelShape,
        strip: u64,
    },

    /// `[panel, workgroups below its diagonal]`. Further workgroups store the diagonal blocks of the panels before it,
    /// which nothing reads any more.
    CholeskyPanel {
        a: View,
        shape: PanelShape,
    },
    /// Makes a whole matrix NaN if its last element is.
    SpreadNan(View),

    /// `[columns]`
    LuPanel {
        a: View,
        pivots: View,
        shape: PanelShape,
    },
    /// `[columns, next]`: eliminates the column before `next` if that is in the panel, and looks for the next pivot.
    LuColumn {
        a: View,
        pivots: View,
        shape: PanelShape,
        handover: Handover,
    },
    /// `[columns]`: applies a panel's exchanges to the columns outside it.
    SwapRows {
        a: View,
        pivots: View,
        width: u64,
    },
    Permutation {
        pivots: View,
        to: View,
    },

    /// `[columns]`
    QrPanel {
        a: View,
        taus: View,
        shape: PanelShape,
    },
    /// `[columns, next]`: reflects by the column before `next` if that is in the panel, and sums for the next reflector.
    QrColumn {
        a: View,
        taus: View,
        shape: PanelShape,
        handover: Handover,
    },

    /// `[row, first, pending]`: multiplies the rows from `row` on, and the pending vectors, by that row after `first`.
    Project {
        condensation: Condensation,
        shape: MatrixVectorShape,
    },
    /// `[row, first, pending, whether to update the next row]`: makes that row's reflector and its pending vectors.
    Advance(Condensation),
    /// Gives the diagonal, and the parts of the results that no reflector has.
    Diagonal(Condensation),

    /// Tears a tridiagonal matrix into blocks of one element.
    Tear {
        merge: Merge,
        to: View,
    },
    /// `[half, the first column of the halves' vectors, the first row]`: a step of merging each two blocks of `half` rows.
    Merge {
        step: MergeStep,
        merge: Merge,
        lanes: u64,
    },
    /// `[half, that column, the first column to write]`: the product of a merge of blocks too small for a GEMM.
    Combine {
        merge: Merge,
        to: View,
    },
}

/// `C = A Bᵀ`, or `C -= A Bᵀ`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    /// It is not transposed.
    pub c: View,
    pub factors: [View; 2],
    pub subtracts: bool,
    pub part: Part,
}

/// The elements of a matrix that are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    All,
    Lower,
    Upper,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Triangle {
    pub view: View,
    pub is_lower: bool,
    pub diagonal: Diagonal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Diagonal {
    Unit,
    Stored,
    /// The reciprocals of these taus.
    Inverse(View),
}

/// What the workgroups that share a panel leave for the next launch. Even and odd columns use a half each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handover {
    /// A row of the panel's width from each workgroup, and last the row on the diagonal.
    pub rows: View,
    /// A number from each.
    pub numbers: View,
}

/// One side of the reduction to a condensed form, which reflects the rows of its own matrix.
///
/// That matrix has vectors pending: from element `(i, j)`, the sum over `k` of `conj(partners[k, i]) * own[k, j]` is yet
/// to be subtracted. Both lists lie below a matrix, from row `side` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Condensation {
    pub side: u64,
    pub own: View,
    /// Its adjoint, with the partners. A Hermitian matrix is its own, and has them below the first list.
    pub other: View,
    /// Which of the results' two halves it writes.
    pub number: u64,
    /// For each row of `own`, its sum from [`Routine::Project`], and below that its element in column `first`.
    pub sums: View,
    /// The operation's.
    pub results: [View; 4],
}

impl Condensation {
    pub fn is_hermitian(&self) -> bool {
        self.own == self.other
    }
}

/// The arrays of divide and conquer. A *segment* is the rows of two blocks that are being merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Merge {
    pub diagonal: View,
    pub couplings: View,
    pub values: View,
    /// Each row has its part of its block's eigenvectors.
    pub vectors: View,
    /// Each row has an eigenvector of its segment's diagonal matrix and rank-one update.
    pub rotations: View,
    /// For each row, its place among its segment's poles, and how many of those take part in the secular equation.
    pub ranks: View,
    pub active: View,
    /// For each pole, its value, its weight, and the weight that makes the computed roots exact.
    pub poles: View,
    pub weights: View,
    pub exact_weights: View,
    /// For each root, the pole that is nearest, and how far it is from that.
    pub origins: View,
    pub offsets: View,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MergeStep {
    Rank,
    Roots,
    Weights,
    Rotations,
}

/// The columns of a workgroup of [`Routine::SwapRows`] or [`Routine::Advance`].
pub const COLUMN_GROUP: u64 = 32;

impl Routine {
    /// Of a workgroup, unless it is a product.
    pub fn threads(&self) -> u64 {
        match self {
            Self::Substitute { shape, .. }
            | Self::CholeskyPanel { shape, .. }
            | Self::LuPanel { shape, .. }
            | Self::LuColumn { shape, .. }
            | Self::QrPanel { shape, .. }
            | Self::QrColumn { shape, .. } => shape.threads,
            _ => THREADS,
        }
    }
}

impl fmt::Display for Routine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, shape) = match self {
            Self::Copy { .. } => ("copy", None),
            Self::Identity(_) => ("identity", None),
            Self::Product(_) => ("gemm", None),
            Self::SumParts(_) => ("sum_parts", None),
            Self::Substitute { shape, .. } => ("substitute", Some(shape)),
            Self::CholeskyPanel { shape, .. } => ("cholesky_panel", Some(shape)),
            Self::SpreadNan(_) => ("spread_nan", None),
            Self::LuPanel { shape, .. } => ("lu_panel", Some(shape)),
            Self::LuColumn { shape, .. } => ("lu_column", Some(shape)),
            Self::SwapRows { .. } => ("swap_rows", None),
            Self::Permutation { .. } => ("permutation", None),
            Self::QrPanel { shape, .. } => ("qr_panel", Some(shape)),
            Self::QrColumn { shape, .. } => ("qr_column", Some(shape)),
            Self::Project { .. } => ("project", None),
            Self::Advance(_) => ("advance", None),
            Self::Diagonal(_) => ("diagonal", None),
            Self::Tear { .. } => ("tear", None),
            Self::Merge { step: MergeStep::Rank, .. } => ("rank", None),
            Self::Merge { step: MergeStep::Roots, .. } => ("roots", None),
            Self::Merge { step: MergeStep::Weights, .. } => ("weights", None),
            Self::Merge { step: MergeStep::Rotations, .. } => ("rotations", None),
            Self::Combine { .. } => ("combine", None),
        };
        f.write_str(name)?;
        match shape {
            Some(PanelShape { width, threads, rows }) => write!(f, "(width={width},threads={threads},rows={rows})"),
            None => Ok(()),
        }
    }
}
