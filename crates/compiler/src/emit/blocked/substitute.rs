//! Substitution with one block on the diagonal of a triangle.
//!
//! A thread holds a row of the triangle's panel and of a strip of the right-hand side. The first threads have the block's
//! own rows, and each in turn gives its unknowns to all. The others have rows beyond the block, which they update.

use kernel::Index;

use super::Task;
use super::task::{divide, either};
use crate::emit::number::{Divisor, Total};
use crate::plan::PanelShape;
use crate::plan::blocked::{Diagonal, Triangle, View};

/// The steps that are written out. After each run of them, the coefficients move up that many registers.
const RUN: u64 = 16;

pub fn emit(task: &Task, triangle: Triangle, [from, to]: [View; 2], shape: PanelShape, strip: u64) {
    let k = task.k;
    let PanelShape { width, threads, .. } = shape;
    let dtype = to.batch.dtype;
    let [start, end, rest_start, rest_end, first_column, end_column, first_tau] = task.arguments();
    let [tile, strip_number] = match threads > width {
        true => divide(k, &task.number, &((&end_column - &first_column + (strip - 1)) / strip)),
        false => [Index::zero(), task.number.clone()],
    };
    let columns = first_column + strip_number * strip..end_column;
    let thread = k.thread();
    let is_in_block = k.less(&thread, width);
    let own_row = &start + &thread;
    let further_row = rest_start + &tile * (threads - width) + &thread - width;
    let solves = k.and(is_in_block, k.less(&own_row, &end));
    let updates = k.and(k.not(is_in_block), k.less(&further_row, &rest_end));
    let rows = triangle.view.batch.rows;
    let row = either(k, solves, &own_row, &either(k, updates, &further_row, &start, rows), rows);

    let matrix = task.reader(triangle.view);
    let mut coefficients = matrix.run(&row, &(start.clone()..end.clone()), width);
    if !triangle.is_lower {
        coefficients.reverse();
    }
    let divisor = match triangle.diagonal {
        Diagonal::Unit => None,
        Diagonal::Stored => Some(Divisor::of(matrix.get(&row, &row))),
        Diagonal::Inverse(taus) => {
            let tau = task.reader(taus).get(0, k.min_index(first_tau + &row, taus.batch.columns - 1));
            Some(Divisor::with_reciprocal(tau))
        }
    };
    let given = task.reader(from).run(&row, &columns, strip);
    let [coefficients, sides] =
        [coefficients, given].map(|all| Vec::from_iter(all.into_iter().map(|x| Total::new(dtype, x))));

    let solved = task.shared(dtype, width * strip);
    let place = |step: Index| if triangle.is_lower { step } else { -step + (width - 1) };
    k.repeat(width / RUN, |run| {
        let lowest = place(&run * RUN + if triangle.is_lower { 0 } else { RUN - 1 });
        k.when(k.less(&start + lowest, &end), || {
            for (step, coefficient) in (0..RUN).zip(&coefficients) {
                let owner = place(&run * RUN + step);
                k.when(k.equal(&thread, &owner), || {
                    for (column, side) in sides.iter().enumerate() {
                        let unknown = divisor.map_or(side.get(), |divisor| divisor.apply(side.get()));
                        solved.set(&owner * strip + column, unknown.only_if(solves));
                    }
                });
                k.barrier();
                for (column, side) in sides.iter().enumerate() {
                    side.update(|rest| rest.less_product(coefficient.get(), solved.get(&owner * strip + column)));
                }
            }
        });
        for (coefficient, later) in coefficients.iter().zip(&coefficients[RUN as usize..]) {
            coefficient.set(later.get());
        }
    });

    k.when(updates, || task.writer(from).set_run(&row, &columns, sides.iter().map(Total::get).collect()));
    k.when(k.and(solves, k.equal(tile, 0)), || {
        let unknowns = (0..strip).map(|column| solved.get(&thread % width * strip + column));
        task.writer(to).set_run(&row, &columns, unknowns.collect());
    });
}
