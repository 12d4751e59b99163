//! Cuppen's divide and conquer for a symmetric tridiagonal matrix, with Gu and Eisenstat's orthogonal vectors.
//!
//! Two blocks whose eigenvectors are known make a diagonal matrix of *poles* plus `w wᵀ`, where `w` has their *weights*.
//! A pole with a negligible weight is an eigenvalue already. The others are parted by the roots of the secular equation
//! `1 + Σ w² / (pole - root) = 0`.
//!
//! LAPACK rotates close poles together, one pair after another. Here each pole counts as a little greater than its value,
//! in proportion to its rank, and by less than a rounding error in all. So no two are equal, and all steps are parallel.

use ir::DType;
use kernel::{Binary, Cast, Index, Scalar, Unary, Val};

use super::Task;
use super::task::{divide, either, in_batches};
use crate::emit::KernelBuilder;
use crate::emit::combining::{GroupLayout, PartialReduction};
use crate::emit::number::{Number, roundoff};
use crate::plan::blocked::{Merge, MergeStep, View};
use crate::scalar::Expr;

/// The terms of a sum that a lane has under way at once.
const LOADS: u64 = 4;

/// Each coupling is taken out of the two diagonal elements that it joins.
pub fn tear(task: &Task, merge: &Merge, to: View) {
    let k = task.k;
    let n = merge.values.batch.columns;
    let [column] = task.arguments();
    k.within(&task.thread(), n, |i| {
        let coupling = |at: Index| {
            let size = task.reader(merge.couplings).get(0, k.min_index(&at, n - 1)).map(Expr::abs);
            size.only_if(k.and(k.less(0, &at), k.less(&at, n)))
        };
        let value = task.reader(merge.diagonal).get(0, &i) - coupling(i.clone()) - coupling(&i + 1);
        task.writer(merge.values).set(0, &i, value);
        task.writer(to).set(&i, column, value.constant(1.0));
    });
}

/// The two blocks that a row is in one of.
struct Segment {
    start: Index,
    /// The first row of the second block, which may be beyond the matrix.
    middle: Index,
    end: Index,
}

impl Segment {
    fn of(k: &KernelBuilder, row: &Index, half: &Index, n: u64) -> Self {
        let start = Expr::of(k, row, Scalar::I32) & -Expr::of(k, half * 2, Scalar::I32);
        let start = start.below(n);
        Self { middle: &start + half, end: k.min_index(&start + half * 2, n), start }
    }
}

/// Some lanes at work on one row of a segment.
struct Merger<'t, 'k, 'j> {
    task: &'t Task<'k, 'j>,
    k: &'k KernelBuilder<'j>,
    merge: &'t Merge,
    layout: GroupLayout,
    lanes: u64,
    n: u64,
    /// The last, in lanes that are beyond it.
    row: Index,
    exists: Val,
    segment: Segment,
    roundoff: f64,
}

pub fn step(task: &Task, merge: &Merge, step: MergeStep, lanes: u64) {
    let k = task.k;
    let n = merge.values.batch.columns;
    let [half, _, first] = task.arguments();
    let wanted = first + task.thread() / lanes;
    let row = k.min_index(&wanted, n - 1);
    let merger = Merger {
        task,
        k,
        merge,
        layout: GroupLayout::new(k, lanes, 1),
        lanes,
        n,
        segment: Segment::of(k, &row, &half, n),
        row,
        exists: k.less(wanted, n),
        roundoff: roundoff(merge.values.batch.dtype),
    };
    match step {
        MergeStep::Rank => merger.rank(),
        MergeStep::Roots => merger.find_root(),
        MergeStep::Weights => merger.recover_weight(),
        MergeStep::Rotations => merger.write_vector(),
    }
}

impl<'k> Merger<'_, 'k, '_> {
    fn get(&self, vector: View, at: &Index) -> Expr<'k> {
        self.task.reader(vector).get(0, at).re
    }

    fn give(&self, vector: View, at: &Index, value: Expr<'k>) {
        self.task.writer(vector).set_if(self.k.and(self.exists, self.k.equal(&self.layout.member, 0)), 0, at, value);
    }

    fn word(&self, index: impl Into<Index>) -> Expr<'k> {
        Expr::of(self.k, index, Scalar::I32)
    }

    /// Combines a term for each position from the segment's start up to `end`. All lanes of a wave must reach it.
    fn fold(&self, op: Binary, identity: Expr<'k>, end: &Index, term: impl Fn(&Index) -> Expr<'k>) -> Expr<'k> {
        let k = self.k;
        let dtype = if identity.scalar() == Scalar::I32 { DType::I32 } else { self.merge.values.batch.dtype };
        let total = k.var(identity.val);
        in_batches(k, [&(&self.segment.start + &self.layout.member), end], [self.lanes, LOADS], |places| {
            let terms = places.iter().map(|(at, exists)| identity.unless(identity.with(*exists), term(at)));
            k.set(total, terms.fold(Expr::new(k, k.get(total)), |sum, term| sum.binary(op, term)).val);
        });
        let element = |x: Expr| Number::from(x).element(dtype);
        let own = vec![element(Expr::new(k, k.get(total)))];
        let partial = PartialReduction::new(own, true, |x, y| vec![element(x[0].expr(k).binary(op, y[0].expr(k)))]);
        self.layout.reduce_one(k, partial)[0].expr(k)
    }

    /// The one that joins the two blocks, or zero.
    fn coupling(&self) -> Expr<'k> {
        let middle = &self.segment.middle;
        let coupling = self.task.reader(self.merge.couplings).get(0, self.k.min_index(middle, self.n - 1));
        coupling.only_if(self.k.less(middle, self.n)).re
    }

    /// Sorts the poles that take part to the front of the segment.
    fn rank(&self) {
        let Self { k, merge, n, ref row, ref segment, .. } = *self;
        let [_, first_column] = self.task.arguments();
        let coupling = self.coupling();
        // From the last row of the first block's vectors, and the first row of the second's.
        let component = |at: &Index| {
            let is_first = k.less(at, &segment.middle);
            let edge = either(k, is_first, &k.min_index(&segment.middle - 1, n - 1), &segment.middle, n);
            let [own, other] = [&segment.start, &segment.middle].map(|start| &first_column + at - start);
            let column = either(k, is_first, &own, &other, merge.vectors.batch.columns);
            let element = self.task.reader(merge.vectors).get(edge, column).re;
            element.unless(!element.with(is_first) & coupling.lt(0.0), -element)
        };
        let takes_part = |at: &Index| (component(at) * coupling).abs().gt(self.roundoff);
        let value = self.get(merge.values, row);
        let is_active = takes_part(row);
        let count = |holds: &dyn Fn(&Index) -> Expr<'k>| {
            self.fold(Binary::Add, self.word(0), &segment.end, |at| self.word(0).unless(holds(at), 1))
        };
        let before = count(&|at| {
            let other = self.get(merge.values, at);
            let is_less = other.lt(value).unless(other.eq(value), other.with(k.less(at, row)));
            is_less.unless(takes_part(at) ^ is_active, !is_active)
        });
        let rank = self.word(&segment.start) + before;
        self.give(merge.ranks, row, rank);
        self.give(merge.active, row, count(&takes_part));
        self.give(merge.poles, &rank.below(n), value);
        self.give(merge.weights, &rank.below(n), component(row) * coupling.abs().sqrt());
    }

    /// The end of the poles that take part.
    fn active_end(&self) -> Index {
        (self.word(&self.segment.start) + self.get(self.merge.active, &self.row)).below(self.n + 1)
    }

    /// One pole less another, with an error that is small beside that.
    fn distance(&self, pole: &Index, other: &Index) -> Expr<'k> {
        let spacing = self.roundoff / (2 * self.n.next_power_of_two()) as f64;
        let difference = self.get(self.merge.poles, pole) - self.get(self.merge.poles, other);
        self.word(pole - other).cast(Cast::Signed, difference.scalar()).fma(spacing, difference)
    }

    /// The root after this row's pole, as its offset from the nearer of the two poles around it. Bisecting the offset's
    /// encoding finds it to the last bit, in a fixed number of steps, however small it is.
    fn find_root(&self) {
        let Self { k, merge, n, ref row, .. } = *self;
        let end = self.active_end();
        let is_active = k.less(row, &end);
        let end = either(k, is_active, &end, &self.segment.start, n + 1);
        let secular = |origin: &Index, offset: Expr<'k>| {
            let term = |at: &Index| {
                let weight = self.get(merge.weights, at);
                weight * weight * reciprocal(self.distance(at, origin) - offset)
            };
            self.fold(Binary::Add, offset.constant(0.0), &end, term) + 1.0
        };
        let next = k.min_index(row + 1, &self.segment.end - 1);
        let is_last = Expr::new(k, k.less(&end, row + 2));
        // The weights' squares add up to twice the coupling.
        let reach = (self.distance(&next, row) * 0.5).unless(is_last, self.coupling().abs() * 4.0);
        let is_nearer_next = !is_last & secular(row, reach).lt(0.0);
        let origin = either(k, is_nearer_next.val, &next, row, n);
        let signed = |encoding: Expr<'k>| {
            let size = encoding.cast(Cast::Bits, reach.scalar());
            size.unless(is_nearer_next, -size)
        };
        let [low, high] = [reach.bits().constant(0), reach.bits()].map(|bound| k.var(bound.val));
        k.repeat(reach.scalar().bits() - 1, |_| {
            let [below, above] = [low, high].map(|bound| Expr::new(k, k.get(bound)));
            let middle = above - ((above - below) >> 1);
            let is_further = secular(&origin, signed(middle)).lt(0.0) ^ is_nearer_next;
            k.set(low, below.unless(is_further, middle).val);
            k.set(high, middle.unless(is_further, above).val);
        });
        let offset = Number::from(signed(Expr::new(k, k.get(high)))).only_if(is_active).re;
        self.give(merge.origins, row, self.word(&origin));
        self.give(merge.offsets, row, offset);
        self.give(merge.values, row, self.get(merge.poles, &origin) + offset);
    }

    /// A pole less a root.
    fn gap(&self, pole: &Index, root: &Index) -> Expr<'k> {
        self.distance(pole, &self.get(self.merge.origins, root).below(self.n)) - self.get(self.merge.offsets, root)
    }

    /// By Löwner's formula. Each root is paired with the pole just beyond it, so that no factor exceeds 1.
    fn recover_weight(&self) {
        let Self { k, merge, n, ref row, .. } = *self;
        let end = self.active_end();
        let weight = self.get(merge.weights, row);
        let one = weight.constant(1.0);
        let product = self.fold(Binary::Mul, one, &end, |root| {
            let beyond = either(k, k.less(root, row), root, &k.min_index(root + 1, &self.segment.end - 1), n);
            self.gap(row, root) / self.distance(row, &beyond).unless(one.with(k.equal(root + 1, &end)), one)
        });
        self.give(
            merge.exact_weights,
            row,
            Number::from(product.abs().sqrt().copysign(weight)).only_if(k.less(row, &end)).re,
        );
    }

    /// The eigenvector for this row's root, with its elements in the order that the poles had before they were sorted.
    fn write_vector(&self) {
        let Self { k, merge, n, ref row, ref segment, .. } = *self;
        let end = self.active_end();
        let offset = self.get(merge.offsets, row);
        let element = |at: &Index| {
            let pole = self.get(merge.ranks, at).below(n);
            let own = self.get(merge.exact_weights, &pole) * (offset / self.gap(&pole, row));
            let both_take_part = k.and(k.less(row, &end), k.less(&pole, &end));
            Number::identity(k, merge.values.batch.dtype, &pole, row).unless(both_take_part, own.into()).re
        };
        let square = self.fold(Binary::Add, offset.constant(0.0), &segment.end, |at| element(at) * element(at));
        let factor = square.sqrt().recip();
        in_batches(k, [&(&segment.start + &self.layout.member), &segment.end], [self.lanes, LOADS], |places| {
            for (at, exists) in places {
                let column = k.index(k.value(at - &segment.start), 0, n as i64 - 1);
                self.task.writer(merge.rotations).set_if(
                    k.and(self.exists, *exists),
                    row,
                    column,
                    element(at) * factor,
                );
            }
        });
    }
}

/// To about a unit in the last place.
fn reciprocal(x: Expr) -> Expr {
    if x.scalar() == Scalar::F32 { x.unary(Unary::ApproxRcp) } else { x.recip() }
}

pub fn combine(task: &Task, merge: &Merge, to: View) {
    let k = task.k;
    let n = merge.values.batch.columns;
    let [half, from_column, to_column] = task.arguments();
    let [row, column] = divide(k, &task.thread(), &(&half * 2));
    k.within(&row, n, |row| {
        let segment = Segment::of(k, &row, &half, n);
        let root = &segment.start + &column;
        k.when(k.less(&root, &segment.end), || {
            let first = either(k, k.less(&row, &segment.middle), &segment.start, &segment.middle, n);
            let inside = |index: Index, extent: u64| k.index(k.value(index), 0, extent as i64 - 1);
            let sum = k.var(Number::zero(k, to.batch.dtype).re.val);
            k.repeat(k.min_index(&half, -&first + n), |p| {
                let x = task.reader(merge.vectors).get(&row, inside(&from_column + &p, merge.vectors.batch.columns));
                let y =
                    task.reader(merge.rotations).get(inside(root.clone(), n), inside(&first - &segment.start + p, n));
                k.set(sum, x.re.fma(y.re, Expr::new(k, k.get(sum))).val);
            });
            task.writer(to).set(&row, inside(to_column + &column, to.batch.columns), Expr::new(k, k.get(sum)));
        });
    });
}
