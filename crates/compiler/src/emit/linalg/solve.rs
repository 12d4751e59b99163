//! Forward substitution.

use kernel::Index;

use super::blocked::{Panel, Substitution, UpdateTile};
use super::matrix::MatrixGroup;
use crate::analysis::MatrixBatch;
use crate::emit::EmitContext;
use crate::plan::STRIP;

/// A triangle too large for LDS is read from device memory, each element once for all of a group's columns.
pub fn in_one_launch(group: &MatrixGroup, sides: MatrixBatch, unit_diagonal: bool) {
    let k = group.k;
    let n = sides.rows;
    let triangle = sides.with_sides(n, n);
    let share = sides.in_strips(STRIP);
    let groups = share.count / sides.count;
    let x = group.shared(share);
    let matrix = &group.threads.task / groups;
    let first = &group.threads.task % groups * share.columns;
    let operand = |i: &Index, j: &Index| triangle.operand(k, 0, &matrix, i, j);
    let held = group.config.triangle_loads.map(|loads| {
        let held = group.shared(triangle);
        group.fill(triangle, &held, loads, operand);
        held
    });
    let a = |i: &Index, j: &Index| held.as_ref().map_or_else(|| operand(i, j), |held| held.get(i, j));
    let solved = |i: &Index, c: &Index| if unit_diagonal { x.get(i, c) } else { x.get(i, c) / a(i, i) };
    group.fill(share, &x, group.config.operand_loads, |i, c| {
        sides.operand(k, 1, &matrix, i, &k.min_index(&first + c, sides.columns - 1))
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
        k.when(is_needed, || sides.write(k, 0, [&matrix, i, &(&first + c)], solved(i, c)));
    });
}

pub fn in_panels(cx: &EmitContext, sides: MatrixBatch, unit_diagonal: bool) {
    let triangle = MatrixBatch { columns: sides.rows, ..sides };
    let work = sides.stored(cx, Some(0));
    work.load(cx, 1);
    Panel::each(cx, sides.rows, false, |panel| {
        Substitution::launch(cx, sides, |solver| {
            let k = solver.k;
            let column = &solver.vector;
            let range = panel.range(solver.k);
            let x = work.matrix(k, &solver.matrix);
            let finish = |i: &Index, rest, own| x.keep(i, column, if unit_diagonal { rest } else { rest / own });
            solver.fetch(&range, |i, j| triangle.operand(k, 0, &solver.matrix, i, j));
            solver.solve(k.bool(true), &range, |i| x.get(i, column), finish);
        });
        UpdateTile::launch(cx, sides, |tile| {
            let k = tile.k;
            let x = work.matrix(tile.k, &tile.matrix);
            let range = panel.range(tile.k);
            let a = |i: &Index, p: &Index| triangle.operand(k, 0, &tile.matrix, i, p);
            let subtract = |i: &Index, j: &Index, sum| x.set(i, j, x.get(i, j) - sum);
            tile.multiply([&range[1], &Index::zero()], &range, a, |p, j| x.get(p, j), subtract);
        });
    });
    work.store(cx, 0);
}
