//! Substitution. An upper triangle is a lower one read backwards.

use kernel::Index;

use super::matrix::MatrixGroup;
use crate::analysis::MatrixBatch;
use crate::plan::STRIP;

/// A triangle too large for LDS is read from device memory, each element once for all of a group's columns.
pub fn emit(group: &MatrixGroup, sides: MatrixBatch, lower: bool, unit_diagonal: bool) {
    let k = group.k;
    let n = sides.rows;
    let triangle = sides.with_sides(n, n);
    let share = sides.in_strips(STRIP);
    let groups = share.count / sides.count;
    let x = group.shared(share);
    let matrix = &group.threads.task / groups;
    let first = &group.threads.task % groups * share.columns;
    let place = |i: &Index| if lower { i.clone() } else { -i + (n - 1) };
    let operand = |i: &Index, j: &Index| triangle.operand(k, 0, &matrix, &place(i), &place(j));
    let held = group.config.triangle_loads.map(|loads| {
        let held = group.shared(triangle);
        group.fill(triangle, &held, loads, operand);
        held
    });
    let a = |i: &Index, j: &Index| held.as_ref().map_or_else(|| operand(i, j), |held| held.get(i, j));
    let solved = |i: &Index, c: &Index| if unit_diagonal { x.get(i, c) } else { x.get(i, c) / a(i, i) };
    group.fill(share, &x, group.config.operand_loads, |i, c| {
        sides.operand(k, 1, &matrix, &place(i), &k.min_index(&first + c, sides.columns - 1))
    });
    k.barrier();
    // A row is divided by its diagonal element each time it is read, which saves a barrier.
    k.repeat(n - 1, |j| {
        let below = [&j + 1, n.into()];
        let all = [Index::zero(), share.columns.into()];
        group.subtract_outer_product(&x, below, all, |i| a(i, &j), |c| solved(&j, c));
        k.barrier();
    });
    group.each_element(share, |i, c| {
        let is_needed = k.and(group.threads.is_needed, k.less(&first + c, sides.columns));
        k.when(is_needed, || sides.write(k, 0, [&matrix, &place(i), &(&first + c)], solved(i, c)));
    });
}
