//! Matrices in LDS, and the threads that work on one together.

use ir::{BinaryOp, DType, Op};
use kernel::{Index, Val};

use crate::analysis::MatrixBatch;
use crate::emit::number::Number;
use crate::emit::thread_group::{ThreadGroup, ThreadGroups, strided};
use crate::emit::{EmitContext, KernelBuilder};
use crate::generate::{ArrayView, Variable};
use crate::plan::MatrixGroupConfig;
use crate::scalar::{self, Expr};

impl MatrixBatch {
    /// An element of an operand of this shape.
    pub fn operand<'k>(
        self,
        k: &'k KernelBuilder,
        number: usize,
        matrix: &Index,
        row: &Index,
        column: &Index,
    ) -> Number<'k> {
        Number::of(k, k.operand_at(number, self.place(matrix, row, column)))
    }

    /// Gives an element of a result of this shape.
    pub fn write(self, k: &KernelBuilder, number: usize, [matrix, row, column]: [&Index; 3], value: Number) {
        let element = value.element(k.cx.result_type(number).dtype);
        k.write_at(k.bool(true), number, self.place(matrix, row, column), element);
    }
}

pub struct Matrix<'b> {
    b: &'b kernel::Builder,
    view: ArrayView,
    first: Index,
    pitch: u64,
}

impl<'b> Matrix<'b> {
    pub fn dtype(&self) -> DType {
        self.view.dtype
    }

    pub fn get(&self, row: impl Into<Index>, column: impl Into<Index>) -> Number<'b> {
        Number::of(self.b, self.view.load(self.b, &self.first + row.into() * self.pitch + column))
    }

    pub fn set(&self, row: impl Into<Index>, column: impl Into<Index>, value: Number) {
        self.view.store(self.b, &self.first + row.into() * self.pitch + column, value.element(self.view.dtype));
    }

    pub fn swap_rows(&self, rows: [&Index; 2], column: &Index) {
        let [upper, lower] = rows.map(|row| self.get(row, column));
        self.set(rows[0], column, lower);
        self.set(rows[1], column, upper);
    }
}

/// A thread group at work on one matrix.
pub struct MatrixGroup<'k, 'j> {
    pub k: &'k KernelBuilder<'j>,
    pub threads: &'k ThreadGroup<'k, 'j>,
    pub config: MatrixGroupConfig,
}

impl<'k> MatrixGroup<'k, '_> {
    pub fn launch(cx: &EmitContext, &config: &MatrixGroupConfig, body: impl FnOnce(&MatrixGroup)) {
        let groups =
            ThreadGroups { tasks: config.matrices, size: config.size, per_workgroup: config.groups_per_workgroup };
        groups.launch(cx, |threads| body(&MatrixGroup { k: threads.k, threads, config }));
    }

    /// Room for this group's matrix.
    pub fn shared(&self, batch: MatrixBatch) -> Matrix<'k> {
        let length = batch.rows * batch.lds_pitch();
        let view = self.k.shared_elements(batch.dtype, self.threads.groups.per_workgroup * length);
        Matrix { b: self.k, view, first: &self.threads.slot * length, pitch: batch.lds_pitch() }
    }

    /// Shares out the elements of a whole matrix in the order of memory.
    pub fn each_element(&self, batch: MatrixBatch, body: impl FnOnce(&Index, &Index)) {
        self.threads.each(0, batch.rows * batch.columns, |at| body(&(&at / batch.columns), &(at % batch.columns)));
    }

    /// Shares out some rows among the threads that lie in the same column as this one.
    pub fn down_column(&self, [top, bottom]: [Index; 2], body: impl FnOnce(Index)) {
        let first = top + &self.threads.lane / self.config.width;
        let height = self.config.size / self.config.width;
        strided(self.k, first, bottom, height, body);
    }

    /// Subtracts `left(i) * right(j)` from each element of a block.
    pub fn subtract_outer_product(
        &self,
        a: &Matrix<'k>,
        rows: [Index; 2],
        [start, end]: [Index; 2],
        left: impl Fn(&Index) -> Number<'k>,
        right: impl FnOnce(&Index) -> Number<'k>,
    ) {
        strided(self.k, start + &self.threads.lane % self.config.width, end, self.config.width, |j| {
            let factor = right(&j);
            self.down_column(rows, |i| a.set(&i, &j, a.get(&i, &j) - left(&i) * factor));
        });
    }

    /// Fills a workspace with elements that come from device memory.
    pub fn fill(
        &self,
        batch: MatrixBatch,
        into: &Matrix<'k>,
        loads: u64,
        element: impl Fn(&Index, &Index) -> Number<'k>,
    ) {
        let columns = batch.columns;
        let load = |at: &Index| element(&(at / columns), &(at % columns));
        let all = [Index::zero(), (batch.rows * columns).into()];
        self.threads.each_deep(all, loads, load, |at, value| into.set(at / columns, at % columns, value));
    }

    /// Copies this group's matrix of the first operand into a workspace.
    pub fn load(&self, batch: MatrixBatch, into: &Matrix<'k>) {
        self.fill(batch, into, self.config.operand_loads, |i, j| batch.operand(self.k, 0, &self.threads.task, i, j));
    }

    /// Gives this group's matrix of a result.
    pub fn store(&self, batch: MatrixBatch, result: usize, element: impl FnOnce(&Index, &Index) -> Number<'k>) {
        self.k.when(self.threads.is_needed, || {
            self.each_element(batch, |i, j| batch.write(self.k, result, [&self.threads.task, i, j], element(i, j)));
        });
    }

    pub fn is_leader(&self) -> Val {
        self.k.equal(&self.threads.lane, 0)
    }

    /// The sum or the maximum of real terms that are not negative, over some rows, in every thread.
    pub fn reduce(
        &self,
        op: BinaryOp,
        dtype: DType,
        [top, bottom]: [Index; 2],
        term: impl Fn(&Index) -> Expr<'k>,
    ) -> Expr<'k> {
        let k = self.k;
        let dtype = dtype.real();
        let combine = |x, y| scalar::apply(k, &Op::Binary(op), &[x, y], dtype);
        let own = Variable::new(k, crate::generate::zero(k, dtype));
        self.threads.each(top, bottom, |i| own.set(k, combine(own.get(k), Number::from(term(&i)).element(dtype))));
        self.threads.reduce(vec![own.get(k)], |x, y| vec![combine(x[0], y[0])])[0].expr(k)
    }
}
