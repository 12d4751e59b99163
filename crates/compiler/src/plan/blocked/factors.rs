//! Triangular solves, and the factorisations of Cholesky, LU and QR.
//!
//! Each splits its columns in two, does the first part, updates the second with a GEMM, and does that. A first part is
//! at most a [block](panels::block), and the splitting ends at a panel.

use std::ops::Range;

use super::calls::{Calls, Load};
use super::{COLUMN_GROUP, Diagonal, Handover, Part, Routine, Triangle, View};
use crate::analysis::MatrixBatch;
use crate::cost::linalg::panels::{self, PanelShape};

fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

/// Into a power of two up to `block`, and the rest.
fn split(range: &Range<u64>, block: u64) -> [Range<u64>; 2] {
    let middle = range.start + (length(range).next_power_of_two() / 2).min(block);
    [range.start..middle, middle..range.end]
}

/// Consecutive pieces of a range.
fn pieces(range: Range<u64>, size: u64, forwards: bool) -> Vec<Range<u64>> {
    let mut all: Vec<_> =
        range.clone().step_by(size as usize).map(|start| start..range.end.min(start + size)).collect();
    if !forwards {
        all.reverse();
    }
    all
}

/// Some columns of a matrix, which are solved for in place.
struct Sides {
    view: View,
    columns: Range<u64>,
    /// The place of row 0's tau, where the triangle has those.
    first_tau: u64,
}

/// Triangular solves.
impl Calls<'_> {
    pub fn triangular_solve(&mut self, triangle: Triangle, given: View, x: View) {
        let MatrixBatch { rows, columns, .. } = x.batch;
        if !panels::has_few_sides(self.target, x.batch) {
            self.copy(given, x);
            return self.solve(triangle, 0..rows, &Sides { view: x, columns: 0..columns, first_tau: 0 });
        }
        // Every workgroup reads the block's own rows, so their solution has to go elsewhere.
        let from = self.scratch(x.batch);
        self.copy(given, from);
        let strip = panels::strip(x.batch);
        let strips = columns.div_ceil(strip);
        let shape = panels::beyond_triangle(self.target, x.batch, self.count * strips * rows);
        for own in pieces(0..rows, shape.width, triangle.is_lower) {
            let rest = if triangle.is_lower { own.end..rows } else { 0..own.start };
            let workgroups = strips * length(&rest).div_ceil(shape.threads - shape.width).max(1);
            let load = Load { workgroups, steps: shape.width / 2, elements: shape.width };
            let routine = Routine::Substitute { triangle, from, to: x, shape, strip };
            self.call(routine, x, load, &[own.start, own.end, rest.start, rest.end, 0, columns, 0]);
        }
    }

    fn solve(&mut self, triangle: Triangle, rows: Range<u64>, sides: &Sides) {
        let Sides { view: x, ref columns, first_tau } = *sides;
        let width = panels::triangle_side(self.target, x.batch);
        if length(&rows) <= width {
            let strip = panels::strip(x.batch);
            let shape = PanelShape { width, threads: width, rows: 1 };
            let load = Load { workgroups: length(columns).div_ceil(strip), steps: length(&rows) / 2, elements: width };
            let routine = Routine::Substitute { triangle, from: x, to: x, shape, strip };
            return self.call(routine, x, load, &[rows.start, rows.end, 0, 0, columns.start, columns.end, first_tau]);
        }
        let [mut first, mut second] = split(&rows, u64::MAX);
        if !triangle.is_lower {
            std::mem::swap(&mut first, &mut second);
        }
        self.solve(triangle, first.clone(), sides);
        let blocks = [[second.clone(), columns.clone()], [second.clone(), first.clone()], [first, columns.clone()]];
        self.subtract([x, triangle.view, x], Part::All, blocks);
        self.solve(triangle, second, sides);
    }
}

/// Cholesky.
impl Calls<'_> {
    pub fn cholesky(&mut self, a: View) {
        let n = a.batch.rows;
        let shape = panels::beyond_triangle(self.target, a.batch, self.count * n);
        self.cholesky_columns(a, shape, 0..n);
        let count = n.div_ceil(shape.width);
        self.cholesky_panel(a, shape, count, [0, count.min(2)]);
        self.call(Routine::SpreadNan(a), a, Load { workgroups: n.div_ceil(COLUMN_GROUP), steps: 0, elements: 0 }, &[]);
    }

    fn cholesky_columns(&mut self, a: View, shape: PanelShape, columns: Range<u64>) {
        let n = a.batch.rows;
        if length(&columns) <= shape.width {
            let below = (n - columns.end).div_ceil(shape.threads - shape.width);
            if below > 0 {
                self.cholesky_panel(a, shape, columns.start / shape.width, [below, u64::from(columns.start > 0)]);
            }
            return;
        }
        let [left, right] = split(&columns, panels::block(n));
        self.cholesky_columns(a, shape, left.clone());
        let blocks = [[right.start..n, right.clone()], [right.start..n, left.clone()], [left, right.clone()]];
        self.subtract([a, a, a.adjoint()], Part::Lower, blocks);
        self.cholesky_columns(a, shape, right);
    }

    fn cholesky_panel(&mut self, a: View, shape: PanelShape, number: u64, [below, earlier]: [u64; 2]) {
        let load = Load { workgroups: below + earlier, steps: shape.width, elements: 2 * shape.width };
        self.call(Routine::CholeskyPanel { a, shape }, a, load, &[number, below]);
    }
}

/// The launches for a panel that many workgroups share.
struct SpreadPanels {
    shape: PanelShape,
    max_workgroups: u64,
    handover: Handover,
}

impl SpreadPanels {
    /// `numbers` has the type of those that the workgroups hand over.
    fn new(calls: &mut Calls, a: View, numbers: MatrixBatch) -> Self {
        let (shape, max_workgroups) = panels::spread(calls.target, a.batch);
        let rows = calls.scratch(a.batch.with_sides(2 * (max_workgroups + 1), shape.width));
        let numbers = calls.scratch(numbers.with_sides(2, max_workgroups));
        Self { shape, max_workgroups, handover: Handover { rows, numbers } }
    }

    fn call(&self, calls: &mut Calls, routine: &Routine, a: View, columns: &Range<u64>) {
        let chunks = (a.batch.rows - columns.start).div_ceil(self.shape.rows_by_columns());
        let workgroups = chunks.min(self.max_workgroups);
        for next in columns.start..=columns.end {
            let load = Load { workgroups, steps: 4, elements: 2 * self.shape.rows * chunks.div_ceil(workgroups) };
            calls.call(routine.clone(), a, load, &[columns.start, columns.end, next]);
        }
    }
}

struct Lu {
    a: View,
    pivots: View,
    spread: SpreadPanels,
}

/// LU.
impl Calls<'_> {
    pub fn lu(&mut self, a: View, pivots: View, permutation: View) {
        let steps = a.batch.steps();
        let lu = Lu { a, pivots, spread: SpreadPanels::new(self, a, pivots.batch) };
        self.lu_columns(&lu, 0..steps);
        if a.batch.columns > steps {
            self.lu_update(a, 0..steps, steps..a.batch.columns);
        }
        self.call(Routine::Permutation { pivots, to: permutation }, pivots, Load::each(a.batch.rows), &[]);
    }

    fn lu_columns(&mut self, lu: &Lu, columns: Range<u64>) {
        let Lu { a, pivots, ref spread } = *lu;
        let held = panels::held_by_rows(self.target, a.batch, a.batch.rows - columns.start);
        if length(&columns) > held.unwrap_or(spread.shape).width {
            let [left, right] = split(&columns, panels::block(a.batch.steps()));
            self.lu_columns(lu, left.clone());
            self.lu_update(a, left, right.clone());
            return self.lu_columns(lu, right);
        }
        match held {
            Some(shape) => {
                let load = Load { workgroups: 1, steps: 2 * shape.width, elements: 2 * shape.rows * shape.width };
                self.call(Routine::LuPanel { a, pivots, shape }, a, load, &[columns.start, columns.end]);
            }
            None => {
                let routine = Routine::LuColumn { a, pivots, shape: spread.shape, handover: spread.handover };
                spread.call(self, &routine, a, &columns);
            }
        }
        if length(&columns) < a.batch.columns {
            let load = Load { workgroups: a.batch.columns.div_ceil(COLUMN_GROUP), steps: 2, elements: 16 };
            self.call(
                Routine::SwapRows { a, pivots, width: spread.shape.width },
                a,
                load,
                &[columns.start, columns.end],
            );
        }
    }

    fn lu_update(&mut self, a: View, left: Range<u64>, right: Range<u64>) {
        let triangle = Triangle { view: a, is_lower: true, diagonal: Diagonal::Unit };
        self.solve(triangle, left.clone(), &Sides { view: a, columns: right.clone(), first_tau: 0 });
        let below = left.end..a.batch.rows;
        self.subtract([a; 3], Part::All, [[below.clone(), right.clone()], [below, left.clone()], [left, right]]);
    }
}

/// Householder reflectors, and the matrix that they are applied to.
struct Reflectors {
    vectors: View,
    taus: View,
    c: View,
    block: u64,
    /// For a block of the vectors `V`, it has `V^H V`, and `V^H C` from column `block` on. Parts of K lie below those.
    sums: View,
}

impl Reflectors {
    fn new(calls: &mut Calls, packed: View, taus: View, c: View) -> Self {
        let block = panels::block(taus.batch.columns).min(taus.batch.columns.next_power_of_two());
        let columns = block + c.batch.columns;
        let parts = panels::parts_of_k(calls.target, calls.count, [block, columns, c.batch.rows]);
        let sums = calls.scratch(c.batch.with_sides(parts * block, columns));
        Self { vectors: packed.reflectors(), taus, c, block, sums }
    }

    /// Applies some at once to some columns, as `C -= V W`. The weights `W` follow from `V^H C` by substitution with
    /// `V^H V`, from the first reflector on if it is the `adjoint` that is applied, and otherwise from the last.
    fn apply(&self, calls: &mut Calls, own: Range<u64>, columns: Range<u64>, adjoint: bool) {
        let Self { vectors, taus, c, block, sums } = *self;
        let rows = own.start..c.batch.rows;
        let count = length(&own);
        let weights = block..block + length(&columns);
        let wanted = panels::parts_of_k(calls.target, calls.count, [count, count + length(&columns), length(&rows)]);
        let part_length = length(&rows).div_ceil(wanted.min(sums.batch.rows / count)).next_multiple_of(64);
        let parts = pieces(rows.clone(), part_length, true);
        for (right, from, to) in [(vectors, &own, 0..count), (c, &columns, weights.clone())] {
            let of_part = |(part, k): (u64, &Range<u64>)| {
                [[part * count..(part + 1) * count, to.clone()], [own.clone(), k.clone()], [k.clone(), from.clone()]]
            };
            calls.multiply([sums, vectors.adjoint(), right], (0..).zip(&parts).map(of_part).collect());
        }
        if parts.len() > 1 {
            let lists = [0..count, weights.clone()].map(|to| vec![count, to.start, to.end, parts.len() as u64]);
            let load = Load { elements: parts.len() as u64, ..Load::each(count * count.max(length(&columns))) };
            calls.call_on_each(Routine::SumParts(sums), sums, load, lists.into());
        }
        let diagonal = Diagonal::Inverse(if adjoint { taus.conjugated() } else { taus });
        let sides = Sides { view: sums, columns: weights.clone(), first_tau: own.start };
        calls.solve(Triangle { view: sums, is_lower: adjoint, diagonal }, 0..count, &sides);
        calls.subtract([c, vectors, sums], Part::All, [[rows.clone(), columns], [rows, own], [0..count, weights]]);
    }

    /// In the order in which they are applied.
    fn blocks(&self, adjoint: bool) -> Vec<Range<u64>> {
        pieces(0..self.taus.batch.columns, self.block, adjoint)
    }
}

/// QR.
impl Calls<'_> {
    pub fn qr(&mut self, a: View, taus: View) {
        let steps = a.batch.steps();
        let reflectors = Reflectors::new(self, a, taus, a);
        let spread = SpreadPanels::new(self, a, MatrixBatch { dtype: a.batch.dtype.real(), ..a.batch });
        self.qr_columns(&reflectors, &spread, 0..steps);
        if a.batch.columns > steps {
            for own in reflectors.blocks(true) {
                reflectors.apply(self, own, steps..a.batch.columns, true);
            }
        }
    }

    fn qr_columns(&mut self, reflectors: &Reflectors, spread: &SpreadPanels, columns: Range<u64>) {
        let Reflectors { c: a, taus, block, .. } = *reflectors;
        if length(&columns) > spread.shape.width {
            let [left, right] = split(&columns, block);
            self.qr_columns(reflectors, spread, left.clone());
            reflectors.apply(self, left, right.clone(), true);
            return self.qr_columns(reflectors, spread, right);
        }
        match panels::held_by_columns(self.target, a.batch, a.batch.rows - columns.start) {
            Some(shape) => {
                let load = Load { workgroups: 1, steps: 3 * length(&columns), elements: 2 * shape.rows };
                self.call(Routine::QrPanel { a, taus, shape }, a, load, &[columns.start, columns.end]);
            }
            None => {
                let routine = Routine::QrColumn { a, taus, shape: spread.shape, handover: spread.handover };
                spread.call(self, &routine, a, &columns);
            }
        }
    }

    /// The product is built from the last reflector to the first, so that each touches only the corner that it starts.
    pub fn householder_product(&mut self, packed: View, taus: View, q: View) {
        self.call(Routine::Identity(q), q, Load::each(q.batch.rows * q.batch.columns), &[]);
        let reflectors = Reflectors::new(self, packed, taus, q);
        for own in reflectors.blocks(false) {
            reflectors.apply(self, own.clone(), own.start..q.batch.columns, false);
        }
    }

    pub fn reflect(&mut self, packed: View, taus: View, c: View, adjoint: bool) {
        let reflectors = Reflectors::new(self, packed, taus, c);
        for own in reflectors.blocks(adjoint) {
            reflectors.apply(self, own, 0..c.batch.columns, adjoint);
        }
    }
}
