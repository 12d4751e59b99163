//! The panels of LU with partial pivoting, and their exchanges of rows.

use ir::DType;
use kernel::{Binary, Builder, Index, Scalar, Val};

use super::Task;
use super::spread::PanelThreads;
use super::task::{either, in_batches};
use crate::emit::combining::{GroupLayout, PartialReduction};
use crate::emit::number::{Divisor, Number, Total, better_pivot};
use crate::emit::tuple::{self, Tuple};
use crate::generate::Variables;
use crate::plan::PanelShape;
use crate::plan::blocked::{COLUMN_GROUP, Handover, View};
use crate::scalar::Expr;

fn word<'b>(b: &'b Builder, index: impl Into<Index>) -> Expr<'b> {
    Expr::of(b, index, Scalar::I32)
}

/// A row as a candidate for the pivot. One that is not `eligible` loses to all that are.
fn candidate(element: Number, row: Expr, eligible: Val) -> Tuple {
    let key = element.pivot_key();
    [key.constant(-1).unless(key.with(eligible), key), row].map(tuple::integer).into()
}

/// A thread holds whole rows, which stay with it and only change their numbers. Their elements rotate by one register in
/// each step, so that all steps are the same code. Steps beyond the panel's last column find zeros, and change nothing.
pub fn panel(task: &Task, view: View, pivots: View, PanelShape { width, threads, rows: held }: PanelShape) {
    let k = task.k;
    let rows = view.batch.rows;
    let dtype = view.batch.dtype;
    let [start, end] = task.arguments();
    let columns = start.clone()..end.clone();
    let load = |own: u64| {
        let row = &start + own * threads + k.thread();
        let elements = task.reader(view).run(&k.min_index(&row, rows - 1), &columns, width);
        k.pin();
        let place = word(k, -1).unless(Expr::new(k, k.less(&row, rows)), word(k, row));
        (k.var(place.val), Vec::from_iter(elements.into_iter().map(|x| Total::new(dtype, x))))
    };
    let own: Vec<_> = (0..held).map(load).collect();
    let layout = GroupLayout::new(k, threads, 1);
    // The pivot's row, with zeros for the columns that are done.
    let pivot_row = task.shared(dtype, width);

    k.repeat(width, |step| {
        let j = word(k, &start + &step);
        let places: Vec<Expr> = own.iter().map(|(place, _)| Expr::new(k, k.get(*place))).collect();
        let candidates =
            own.iter().zip(&places).map(|((_, row), &place)| candidate(row[0].get(), place, place.ge(j).val));
        let best = candidates.reduce(|x, y| better_pivot(k, &x, &y)).expect("a thread has a row");
        let best = layout.reduce_one(k, PartialReduction::new(best, true, |x, y| better_pivot(k, x, y)));
        let chosen = best[1].expr(k).binary(Binary::SMax, j);
        if !layout.spans_waves() {
            k.barrier();
        }
        for ((_, row), &place) in own.iter().zip(&places) {
            k.when(place.eq(chosen).val, || {
                for (c, element) in row.iter().enumerate() {
                    pivot_row.set(c, element.get().only_if(k.less(&step + c, width)));
                }
            });
        }
        task.writer(pivots).set_if(
            k.and(k.equal(k.thread(), 0), k.less(&start + &step, &end)),
            0,
            &start + &step,
            chosen,
        );
        k.barrier();

        let upper: Vec<Number> = (0..width).map(|c| pivot_row.get(c)).collect();
        let divisor = Divisor::of(upper[0]);
        for ((variable, row), &place) in own.iter().zip(&places) {
            let place = place.unless(place.eq(j), chosen).unless(place.eq(chosen), j);
            k.set(*variable, place.val);
            let changes = (place.gt(j) & upper[0].size().ne(0.0)).val;
            let element = row[0].get();
            let multiplier = divisor.apply(element).only_if(changes);
            for c in 1..row.len() {
                row[c - 1].set(row[c].get().less_product(multiplier, upper[c]));
            }
            row[row.len() - 1].set(element.unless(changes, multiplier));
            k.pin();
        }
    });
    for (place, row) in &own {
        let place = Expr::new(k, k.get(*place));
        k.when(place.ge(0).val, || {
            task.writer(view).set_run(&place.below(rows), &columns, row.iter().map(Total::get).collect())
        });
    }
}

/// Each workgroup hands over its best row for the next pivot with that row's number, which is -1 if it has none.
pub fn column(task: &Task, view: View, pivots: View, shape: PanelShape, handover: Handover) {
    const LOADS: u64 = 2;
    let k = task.k;
    let rows = view.batch.rows;
    let dtype = view.batch.dtype;
    let slots = handover.numbers.batch.columns;
    let threads = PanelThreads::new(task, shape);
    let [start, end, next] = task.arguments();
    let eliminates = k.less(&start, &next);
    let j = threads.nearest(&(&next - 1));
    let zero = Number::zero(k, dtype);
    let nobody = || [candidate(zero, word(k, -1), k.bool(false)), vec![tuple::integer(word(k, 0))]].concat();

    // This thread's elements of the pivot's row and of the row that it trades places with, and the pivot.
    let [upper, lower, pivot] = [(); 3].map(|()| Total::new(dtype, zero));
    let chosen = k.var(word(k, -1).val);
    k.when(eliminates, || {
        let [given, numbers] = [handover.rows, handover.numbers].map(|view| task.reader(view));
        let first = &j % 2 * (slots + 1);
        let best = Variables::new(k, &nobody());
        in_batches(k, [&k.thread(), &task.workgroups], [shape.threads, LOADS], |places| {
            for (slot, _) in places {
                let row = numbers.get(&j % 2, slot).re;
                let own = candidate(given.get(&first + slot, threads.lane_of(&j)), row, row.ge(0).val);
                best.set(k, &better_pivot(k, &best.get(k), &[own, vec![tuple::integer(word(k, slot))]].concat()));
            }
        });
        let partial = PartialReduction::new(best.get(k), true, |x, y| better_pivot(k, x, y));
        let best = GroupLayout::new(k, shape.threads, 1).reduce_one(k, partial);
        let winner = &first + best[2].expr(k).below(slots);
        upper.set(given.get(&winner, &threads.lane));
        pivot.set(given.get(&winner, threads.lane_of(&j)));
        lower.set(given.get(&first + slots, &threads.lane));
        k.set(chosen, best[1].expr(k).val);
        task.writer(pivots).set_if(k.equal(task.thread(), 0), 0, &j, best[1].expr(k));
    });
    let [upper, lower, pivot] = [upper, lower, pivot].map(|number| number.get());
    let chosen = Expr::new(k, k.get(chosen));
    let divisor = Divisor::of(pivot);
    let lower_at_j = threads.of_lane(lower, &threads.lane_of(&j));

    let a = task.writer(view);
    let best = Variables::new(k, &nobody()[..2]);
    let handed = task.writer(handover.rows);
    let first = &next % 2 * (slots + 1);
    threads.each_chunk(rows, |own| {
        let loaded: Vec<_> =
            own.iter().map(|row| [&threads.column, &j].map(|column| a.get(&row.number, column))).collect();
        k.barrier();
        for (row, [element, at_j]) in own.iter().zip(loaded) {
            let is_chosen = word(k, &row.number).eq(chosen).val;
            let [element, at_j] = [element.unless(is_chosen, lower), at_j.unless(is_chosen, lower_at_j)];
            let multiplier = divisor.apply(at_j);
            let is_below = k.and(row.exists, k.less(&next, &row.number + 1));
            let updated = element.less_product(multiplier, upper).unless(k.equal(&threads.column, &j), multiplier);
            let changes = k.and(pivot.size().ne(0.0).val, k.less(&j, &threads.column + 1));
            let is_pivot = k.and(row.exists, k.equal(&row.number + 1, &next));
            let value = element.unless(changes, updated).unless(is_pivot, upper);
            let is_written = k.and(k.and(eliminates, threads.has_column), k.or(is_below, is_pivot));
            a.set_if(is_written, &row.number, &threads.column, value);
            best.set(k, &better_pivot(k, &best.get(k), &candidate(value, word(k, &row.number), is_below)));
        }
    });

    k.when(k.less(&next, &end), || {
        k.barrier();
        let best = threads.reduce(best.get(k), |x, y| better_pivot(k, x, y));
        let row = best[1].expr(k).unless(best[0].expr(k).lt(0), -1);
        let row = threads.of_lane(row.into(), &threads.lane_of(&next)).re;
        k.when(k.equal(&threads.group, 0), || {
            let element = a.get_if(row.ge(0).val, row.binary(Binary::SMax, 0).below(rows), &threads.column);
            handed.set(&first + &task.number, &threads.lane, element);
            task.writer(handover.numbers).set_if(k.equal(k.thread(), 0), &next % 2, &task.number, row);
            k.when(k.equal(&task.number, 0), || {
                handed.set(&first + slots, &threads.lane, a.get(&next, &threads.column))
            });
        });
    });
}

/// The exchanges move at most twice as many rows as there are pivots. Each goes straight to its last place.
pub fn swap_rows(task: &Task, view: View, pivots: View, width: u64) {
    let k = task.k;
    let rows = view.batch.rows;
    let [start, end] = task.arguments();
    let moves = task.shared(DType::I32, 4 * width);
    k.within(&k.thread(), 2 * width, |slot| {
        let pivot = |step: &Index| {
            let own = &start + step;
            word(k, &own)
                .unless(Expr::new(k, k.less(&own, &end)), task.reader(pivots).get(0, k.min_index(&own, &end - 1)).re)
        };
        let step = &slot % width;
        let is_pivot = Expr::new(k, k.less(width - 1, &slot));
        let to = word(k, &start + &step).unless(is_pivot, pivot(&step));
        let mut is_first = Expr::new(k, k.less(&start + &step, &end)) & (!is_pivot | to.ge(word(k, &end)));
        let mut from = to;
        for earlier in (0..width).rev() {
            let [upper, lower] = [word(k, &start + earlier), pivot(&earlier.into())];
            is_first = is_first & !(is_pivot & Expr::new(k, k.less(earlier, &step)) & lower.eq(to));
            from = from.unless(from.eq(upper), lower).unless(from.eq(lower), upper);
        }
        let stays = !is_first | from.eq(to);
        moves.set(&slot * 2, from.unless(stays, word(k, &start)));
        moves.set(&slot * 2 + 1, to.unless(stays, -1));
    });
    k.barrier();

    let wanted = &task.number * COLUMN_GROUP + k.thread() % COLUMN_GROUP;
    let column = k.min_index(&wanted, view.batch.columns - 1);
    let is_outside =
        k.and(k.less(&wanted, view.batch.columns), k.or(k.less(&column, &start), k.less(&end, &column + 1)));
    let groups = u64::from(k.threads()) / COLUMN_GROUP;
    let a = task.writer(view);
    let load = |round: u64| {
        let slot = k.thread() / COLUMN_GROUP + round * groups;
        let exists = k.less(&slot, 2 * width);
        let slot = either(k, exists, &slot, &Index::zero(), 2 * width);
        (a.get(moves.get(&slot * 2).re.below(rows), &column), moves.get(&slot * 2 + 1).re, exists)
    };
    let loaded: Vec<_> = (0..(2 * width).div_ceil(groups)).map(load).collect();
    k.barrier();
    for (element, to, exists) in loaded {
        k.when(k.and(k.and(exists, is_outside), to.ge(0).val), || a.set(to.below(rows), &column, element));
    }
}
