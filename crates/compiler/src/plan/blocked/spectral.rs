//! The reduction to a condensed form, and divide and conquer for the eigenvectors of that.

use ir::CondensedForm;

use super::calls::{Block, Calls, Load};
use super::{COLUMN_GROUP, Condensation, Merge, MergeStep, Part, Routine, View};
use crate::context::THREADS;
use crate::cost::linalg::panels::{self, PENDING_VECTORS};

/// Blocks of up to this many rows are merged without a GEMM.
const MAX_COMBINED_HALF: u64 = 8;
/// The lanes that share a root's sums, in a segment that is not short.
const LANES: u64 = 16;
/// For one term of such a sum.
const TERM_INSTRUCTIONS: u64 = 20;

impl Calls<'_> {
    /// Each reflector takes two launches. The bidiagonal form keeps the matrix and its adjoint, and reflects their rows by
    /// turns, so that both are read along their rows.
    pub fn condense(&mut self, form: CondensedForm, a: View, results: &[View]) {
        let n = a.batch.rows;
        let shape = panels::matrix_vector(self.target, a.batch);
        let pitch = n.next_multiple_of(shape.vector);
        let is_hermitian = form == CondensedForm::Tridiagonal;
        let lists = if is_hermitian { 2 } else { 1 };
        let mut matrices = Vec::new();
        for source in if is_hermitian { vec![a] } else { vec![a.adjoint(), a] } {
            let work = self.scratch(a.batch.with_sides(n + lists * PENDING_VECTORS, pitch));
            self.copy(source, work);
            matrices.push(work);
        }
        let sums = self.scratch(a.batch.with_sides(2, n + PENDING_VECTORS));
        let side = |number: usize| Condensation {
            side: n,
            own: matrices[number],
            other: matrices[matrices.len() - 1 - number],
            number: number as u64,
            sums,
            results: results.try_into().expect("the rule gives four results"),
        };

        let mut pending = 0;
        for step in 0..form.sides() * n - 1 {
            let condensation = side((step % form.sides()) as usize);
            let row = step / form.sides();
            let first = (step + 1) / form.sides();
            let is_full = pending + lists == PENDING_VECTORS;
            let arguments = [row, first, pending, u64::from(!is_full)];
            let workgroups = (n - row + pending).div_ceil(THREADS / shape.lanes * shape.rows);
            let load = Load { workgroups, steps: 1, elements: shape.rows * (n - first).div_ceil(shape.lanes) };
            self.call(Routine::Project { condensation, shape }, a, load, &arguments);
            let load = Load { workgroups: pitch.div_ceil(COLUMN_GROUP), steps: 2, elements: 8 };
            self.call(Routine::Advance(condensation), a, load, &arguments);
            pending = (pending + lists) % PENDING_VECTORS;
            for Condensation { own, other, .. } in (0..matrices.len()).filter(|_| is_full).map(side) {
                let rest = row + 1..n;
                let [list, partners] = [n, n + (lists - 1) * PENDING_VECTORS].map(|top| top..top + PENDING_VECTORS);
                // Whole vectors, which the zeros beyond the last column allow.
                let columns = rest.start..pitch;
                let blocks = [[rest.clone(), columns.clone()], [rest, partners], [list, columns]];
                self.subtract([own, other.adjoint(), own], Part::All, blocks);
            }
        }
        self.call(Routine::Diagonal(side(matrices.len() - 1)), a, Load::each(n), &[]);
    }

    /// Merges blocks of 1 row into those of 2, 4 and so on.
    pub fn tridiagonal_eigh(&mut self, [diagonal, couplings]: [View; 2], result: View, values: View) {
        let batch = result.batch;
        let n = batch.rows;
        let levels = n.next_power_of_two().ilog2();
        let widest = n.next_power_of_two() / 2;
        // The levels put their vectors in two ranges of columns by turns, and the last one reads the wider.
        let first_column = |level: u32| if (levels - level) % 2 == 1 { 0 } else { widest };
        let [ranks, active, origins] = [(); 3].map(|()| self.scratch(batch.row_numbers(n)));
        let [poles, weights, exact_weights, offsets] = [(); 4].map(|()| self.scratch(batch.vectors(n)));
        let vectors = self.scratch(batch.with_sides(n, (widest + widest / 2).max(1)));
        let rotations = self.scratch(batch);
        let merge = Merge {
            diagonal,
            couplings,
            values,
            vectors,
            rotations,
            ranks,
            active,
            poles,
            weights,
            exact_weights,
            origins,
            offsets,
        };
        let destination = |level: u32| if level == levels { (result, 0) } else { (vectors, first_column(level)) };

        let (to, column) = destination(0);
        self.call(Routine::Tear { merge, to }, result, Load::each(n), &[column]);
        for level in 0..levels {
            let half = 1 << level;
            let from = first_column(level);
            let lanes = if half > LANES { LANES } else { 1 };
            for step in [MergeStep::Rank, MergeStep::Roots, MergeStep::Weights, MergeStep::Rotations] {
                let passes = if step == MergeStep::Roots { batch.dtype.bits().into() } else { 2 };
                let size =
                    panels::rows_in_launch(self.target, self.count * 2 * half * passes * TERM_INSTRUCTIONS, THREADS);
                for first in (0..n).step_by(size as usize) {
                    let load = Load { steps: passes * half / lanes / 8, ..Load::each(size.min(n - first) * lanes) };
                    self.call(Routine::Merge { step, merge, lanes }, result, load, &[half, from, first]);
                }
            }
            let (to, column) = destination(level + 1);
            if half <= MAX_COMBINED_HALF {
                self.call(Routine::Combine { merge, to }, result, Load::each(n * 2 * half), &[half, from, column]);
                continue;
            }
            let of_block = |start: u64| -> [Block; 3] {
                let rows = start..n.min(start + half);
                let count = rows.end - start;
                let inner = start % (2 * half);
                let segment = start - inner..n.min(start - inner + 2 * half);
                let columns = column..column + segment.end - segment.start;
                [[rows.clone(), columns], [rows, from..from + count], [inner..inner + count, segment]]
            };
            self.multiply([to, vectors, rotations.transposed()], (0..n).step_by(half as usize).map(of_block).collect());
        }
    }
}
