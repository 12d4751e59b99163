//! The pieces of the factorisations of large matrices, which advance a panel of columns at a time, in place.

use ir::DType;
use kernel::{Index, Scalar, Val, delinearize};

use super::matrix::{DeviceMatrices, Matrix, Total};
use super::number::Number;
use crate::analysis::MatrixBatch;
use crate::command::Array;
use crate::emit::thread_group::{strided, strided_deep};
use crate::emit::tuple;
use crate::emit::{EmitContext, KernelBuilder};
use crate::plan::PANEL;
use crate::scalar::Expr;

/// The panel that an iteration of the host's loop is at. Its number is on the device, so every iteration runs the same kernels.
#[derive(Clone, Copy)]
pub struct Panel {
    /// This iteration's number, and where its kernels leave the next one's.
    number: Array,
    next: Array,
    step: i64,
    length: u64,
}

impl Panel {
    /// Repeats the launches of `body` for each panel of `0..length`.
    pub fn each(cx: &EmitContext, length: u64, backwards: bool, body: impl Fn(Panel)) {
        let count = length.div_ceil(PANEL);
        let [number, next] = [(); 2].map(|()| cx.scratch(DType::I32, 1));
        let (first, step) = if backwards { (count - 1, -1) } else { (0, 1) };
        cx.launch(1, 1, |k| k.output(number).store(k, 0, tuple::integer(Expr::of(k, first, Scalar::I32))));
        let even = Panel { number, next, step, length };
        cx.repeat(count / 2, || {
            body(even);
            body(Panel { number: next, next: number, ..even });
        });
        cx.repeat(count % 2, || body(even));
    }

    /// Where the panel starts and ends. The grid's first thread has to reach this in some kernel of each iteration.
    pub fn range(self, k: &KernelBuilder) -> [Index; 2] {
        let number = k.input(self.number).load(k, 0).expr(k);
        k.output(self.next).store_if(k, k.equal(k.global_thread(), 0), 0, tuple::integer(number + self.step));
        let start = number.below(self.length.div_ceil(PANEL)) * PANEL;
        let end = k.min_index(&start + PANEL, self.length);
        [start, end]
    }
}

impl DeviceMatrices {
    /// Sets every element, by its matrix, row and column.
    pub fn fill(
        self,
        cx: &EmitContext,
        element: impl for<'k> FnOnce(&'k KernelBuilder, &Index, &Index, &Index) -> Number<'k>,
    ) {
        self.each_element(cx, |k, [n, i, j]| self.matrix(k, n).set(i, j, element(k, n, i, j)));
    }

    pub fn load(self, cx: &EmitContext, operand: usize) {
        self.fill(cx, |k, n, i, j| self.batch.operand(k, operand, n, i, j));
    }

    /// Gives a result, unless this is that result's memory.
    pub fn store(self, cx: &EmitContext, result: usize) {
        cx.convert(self.array, cx.result(result));
    }

    pub fn each_element(self, cx: &EmitContext, body: impl FnOnce(&KernelBuilder, [&Index; 3])) {
        let MatrixBatch { count, rows, columns, .. } = self.batch;
        cx.each(self.batch.elements(), |k, position| {
            let at = delinearize(&position, &[count, rows, columns]);
            body(k, [&at[0], &at[1], &at[2]]);
        });
    }
}

/// One thread's vector in a solve with a triangle of the panel's size.
pub struct Substitution<'k, 'j> {
    pub k: &'k KernelBuilder<'j>,
    pub matrix: Index,
    pub vector: Index,
    /// False in a thread beyond the last vector.
    pub exists: Val,
    /// Row `j` has the coefficients of unknown `j` in the equations after its own, and last that in its own.
    triangle: Matrix<'k>,
}

const SOLVING_THREADS: u64 = 64;

impl<'k> Substitution<'k, '_> {
    /// Launches a thread for each of the `columns` of each matrix.
    pub fn launch(cx: &EmitContext, batch: MatrixBatch, body: impl FnOnce(&Substitution)) {
        let groups = batch.columns.div_ceil(SOLVING_THREADS);
        cx.launch(batch.count * groups, SOLVING_THREADS as u32, |k| {
            let matrix = k.workgroup() / groups;
            let vector = k.workgroup() % groups * SOLVING_THREADS + k.thread();
            let triangle = Matrix::shared(k, MatrixBatch { rows: PANEL, columns: PANEL, ..batch }, &Index::zero(), 1);
            let exists = k.less(&vector, batch.columns);
            body(&Substitution { k, matrix, vector: k.min_index(&vector, batch.columns - 1), exists, triangle });
        });
    }

    /// The whole workgroup fetches `coefficient(i, j)`, for `j <= i` in `start..end`.
    pub fn fetch(&self, [start, end]: &[Index; 2], coefficient: impl Fn(&Index, &Index) -> Number<'k>) {
        let k = self.k;
        let all = [self.k.thread(), (PANEL * PANEL).into()];
        let load = |at: &Index| {
            let j = start + at / PANEL;
            coefficient(&k.min_index(&j + (at + 1) % PANEL, end - 1), &k.min_index(j, end - 1))
        };
        strided_deep(k, all, [SOLVING_THREADS, 8], load, |at, x| self.triangle.set(at / PANEL, at % PANEL, x));
        k.barrier();
    }

    /// For each `i` of `start..end` in turn, `finish` takes `given(i)` less the sum of `coefficient(i, j)` times
    /// what it gave for each earlier `j`, and `coefficient(i, i)`.
    pub fn solve(
        &self,
        is_needed: Val,
        [start, end]: &[Index; 2],
        given: impl Fn(&Index) -> Number<'k>,
        finish: impl FnOnce(&Index, Number<'k>, Number<'k>) -> Number<'k>,
    ) {
        let k = self.k;
        k.when(k.and(self.exists, is_needed), || {
            let rest = |i| Total::new(self.triangle.dtype(), given(&k.min_index(start + i, end - 1)));
            let rests: Vec<Total> = (0..PANEL).map(rest).collect();
            // The equations move up one register in each iteration, so that all iterations are the same code.
            k.repeat(k.min_index(end - start, PANEL), |j| {
                let known = finish(&k.min_index(start + &j, end - 1), rests[0].get(), self.triangle.get(&j, PANEL - 1));
                for (i, pair) in rests.windows(2).enumerate() {
                    pair[0].update(|_| pair[1].get() - self.triangle.get(&j, i) * known);
                }
            });
        });
    }
}

/// One workgroup's tile of a matrix product.
pub struct UpdateTile<'k, 'j> {
    pub k: &'k KernelBuilder<'j>,
    pub matrix: Index,
    /// The tile's first row and column, counted from the corner that [`UpdateTile::multiply`] is given.
    pub offset: [Index; 2],
    batch: MatrixBatch,
    shape: [u64; 2],
}

/// The threads form a square of this side, and this much of K is in LDS at a time.
const SIDE: u64 = 16;

impl<'k> UpdateTile<'k, '_> {
    /// Launches enough tiles to cover each matrix.
    pub fn launch(cx: &EmitContext, batch: MatrixBatch, body: impl FnOnce(&UpdateTile)) {
        let shape = [batch.rows, batch.columns].map(|extent| extent.next_multiple_of(SIDE).min(4 * SIDE));
        let grid = [batch.count, batch.rows.div_ceil(shape[0]), batch.columns.div_ceil(shape[1])];
        cx.launch(grid.iter().product(), (SIDE * SIDE) as u32, |k| {
            let at = delinearize(&k.workgroup(), &grid);
            body(&UpdateTile {
                k,
                matrix: at[0].clone(),
                offset: [&at[1] * shape[0], &at[2] * shape[1]],
                batch,
                shape,
            });
        });
    }

    /// Gives `finish` the sum of `left(i, p) * right(p, j)` over the `p` of `start..end`, for each row `i` and column `j`
    /// from `corner` on.
    pub fn multiply(
        &self,
        corner: [&Index; 2],
        [start, end]: &[Index; 2],
        left: impl Fn(&Index, &Index) -> Number<'k>,
        right: impl Fn(&Index, &Index) -> Number<'k>,
        finish: impl Fn(&Index, &Index, Number<'k>),
    ) {
        let k = self.k;
        let MatrixBatch { rows, columns, dtype, .. } = self.batch;
        let [top, first] = [0, 1].map(|side| corner[side] + &self.offset[side]);
        let y = k.thread() / SIDE;
        let x = k.thread() % SIDE;
        let zero = Number::zero(k, dtype);
        let [lefts, rights] = self
            .shape
            .map(|columns| Matrix::shared(k, MatrixBatch { rows: SIDE, columns, ..self.batch }, &Index::zero(), 1));
        let stage = |into: &Matrix, p: &Index, at: Index, is_inside, element: &dyn Fn() -> Number<'k>| {
            k.branch(is_inside, || into.set(p, &at, element()), || into.set(p, &at, zero));
        };
        let own = |side: usize, lane: &Index| (0..self.shape[side] / SIDE).map(|i| lane + i * SIDE).collect::<Vec<_>>();
        let own_rows = own(0, &y);
        let own_columns = own(1, &x);
        k.when(k.and(k.less(&top, rows), k.less(&first, columns)), || {
            let cells = own_rows.iter().flat_map(|i| own_columns.iter().map(move |j| (i, j)));
            let sums: Vec<_> = cells.clone().map(|_| Total::new(dtype, zero)).collect();
            strided(k, start.clone(), end.clone(), SIDE, |chunk| {
                strided(k, y.clone(), self.shape[0].into(), SIDE, |at| {
                    let i = &top + &at;
                    let p = &chunk + &x;
                    stage(&lefts, &x, at, k.and(k.less(&i, rows), k.less(&p, end)), &|| left(&i, &p));
                });
                strided(k, x.clone(), self.shape[1].into(), SIDE, |at| {
                    let p = &chunk + &y;
                    let j = &first + &at;
                    stage(&rights, &y, at, k.and(k.less(&j, columns), k.less(&p, end)), &|| right(&p, &j));
                });
                k.barrier();
                k.repeat(SIDE, |p| {
                    let factors: Vec<_> = own_columns.iter().map(|j| rights.get(&p, j)).collect();
                    for (i, sums) in own_rows.iter().zip(sums.chunks(factors.len())) {
                        let left = lefts.get(&p, i);
                        for (sum, &right) in sums.iter().zip(&factors) {
                            sum.update(|sum| sum + left * right);
                        }
                    }
                });
                k.barrier();
            });
            for ((i, j), sum) in cells.zip(&sums) {
                let i = &top + i;
                let j = &first + j;
                k.when(k.and(k.less(&i, rows), k.less(&j, columns)), || finish(&i, &j, sum.get()));
            }
        });
    }
}
