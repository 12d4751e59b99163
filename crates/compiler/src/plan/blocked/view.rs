//! How a routine sees a batch of matrices.

use tile::{Axis, Contiguity};

use crate::analysis::MatrixBatch;
use crate::cost::tile_load::OperandSource;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    /// It may be computed where it is read. The largest array that it comes from may lie along its columns, and be all
    /// that it is.
    Operand {
        number: usize,
        is_column_major: bool,
        is_plain: bool,
    },
    Result(usize),
    Scratch(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub storage: Storage,
    /// As it is stored. A vector is one row.
    pub batch: MatrixBatch,
    pub is_transposed: bool,
    pub is_conjugated: bool,
    /// Whether what is stored counts as 1 on its diagonal and 0 above, as the vectors of reflectors do.
    pub is_reflectors: bool,
}

impl View {
    pub fn new(storage: Storage, batch: MatrixBatch) -> Self {
        Self { storage, batch, is_transposed: false, is_conjugated: false, is_reflectors: false }
    }

    pub fn transposed(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }

    pub fn conjugated(self) -> Self {
        Self { is_conjugated: !self.is_conjugated && self.batch.dtype.is_complex(), ..self }
    }

    pub fn adjoint(self) -> Self {
        self.transposed().conjugated()
    }

    pub fn reflectors(self) -> Self {
        Self { is_reflectors: true, ..self }
    }

    /// The real numbers of an element.
    pub fn parts(self) -> u64 {
        if self.batch.dtype.is_complex() { 2 } else { 1 }
    }

    /// As A or B of a real GEMM, in which the parts of complex numbers are neighbours along K.
    pub(super) fn source(self, side: usize) -> OperandSource {
        let (is_column_major, is_plain) = match self.storage {
            Storage::Operand { is_column_major, is_plain, .. } => (is_column_major, is_plain),
            _ => (false, true),
        };
        let is_complex = self.parts() > 1;
        let extent = if is_column_major { self.batch.rows } else { self.batch.columns };
        let contiguity = match is_column_major == self.is_transposed {
            true => Contiguity::along(Axis::Column, extent * self.parts()),
            false => Contiguity::along(Axis::Row, if is_complex { 1 } else { extent }),
        };
        let has_chunks = contiguity.has_chunks(self.batch.dtype.real().bytes());
        let is_computed = self.is_reflectors || self.is_conjugated || is_complex && side == 1;
        OperandSource { contiguity, is_plain: is_plain && has_chunks && !is_computed }
    }
}
