//! The shapes that factorisations and solves work on.

use ir::{DType, TensorType};
use kernel::Index;

/// The shape of a batch of matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixBatch {
    pub count: u64,
    pub rows: u64,
    pub columns: u64,
    /// The type that is computed in.
    pub dtype: DType,
}

impl MatrixBatch {
    pub fn of(ty: &TensorType) -> Self {
        let (batch, &[rows, columns]) = ty.shape.split_last_chunk().expect("the rule asks for matrices");
        let dtype = if ty.dtype.bits() < 32 { DType::F32 } else { ty.dtype };
        Self { count: batch.iter().product(), rows, columns, dtype }
    }

    /// An array of `count` matrices or vectors. Each vector is one row.
    pub fn with_count(ty: &TensorType, count: u64) -> Self {
        let columns = *ty.shape.last().expect("the rule asks for vectors at least");
        Self { count, rows: ty.elements() / count / columns, columns, dtype: ty.dtype }
    }

    pub fn with_sides(self, rows: u64, columns: u64) -> Self {
        Self { rows, columns, ..self }
    }

    /// One row of `length` for each matrix.
    pub fn vectors(self, length: u64) -> Self {
        self.with_sides(1, length)
    }

    /// The same, of row numbers.
    pub fn row_numbers(self, length: u64) -> Self {
        Self { dtype: DType::I32, ..self.vectors(length) }
    }

    /// The columns that a factorisation eliminates.
    pub fn steps(self) -> u64 {
        self.rows.min(self.columns)
    }

    /// The right-hand sides, cut into matrices of at most this many columns.
    pub fn in_strips(self, columns: u64) -> Self {
        let columns = self.columns.min(columns);
        Self { count: self.count * self.columns.div_ceil(columns), columns, ..self }
    }

    /// Jacobi's rotations play a round-robin tournament, so an odd side gains an index that never rotates.
    pub fn with_even_sides(self) -> Self {
        self.with_sides(self.rows.next_multiple_of(2), self.columns.next_multiple_of(2))
    }

    /// Two numbers for each of a round's rotations.
    pub fn rotations(self) -> Self {
        self.with_sides(2, self.rows.div_ceil(2))
    }

    pub fn elements(self) -> u64 {
        self.count * self.rows * self.columns
    }

    /// An odd distance between rows keeps the elements of a column in different banks.
    pub fn lds_pitch(self) -> u64 {
        self.columns | 1
    }

    /// Of one matrix.
    pub fn lds_bytes(self) -> u64 {
        self.rows * self.lds_pitch() * self.dtype.bytes()
    }

    pub fn place(self, matrix: &Index, row: &Index, column: &Index) -> Index {
        (matrix * self.rows + row) * self.columns + column
    }
}
