//! The largest elements of each row.
//!
//! A workgroup raises a threshold, a digit at a time, by histograms of its row, until few elements reach it. It
//! collects those in LDS and ranks them by counting. Equal values are told apart by the digits of their positions.
//! Rows too few to fill the device are cut into chunks, whose winners then compete. Short rows, and rows of which
//! much is wanted, are sorted.

use ir::DType;
use kernel::{Atomic, Binary, Buffer, Cast, Compare, Index, Scalar, Var};

use super::sort::Sort;
use super::thread_group::{ThreadGroup, ThreadGroups};
use super::tuple::{self, LdsTuples, Tuple};
use crate::analysis::Lines;
use crate::context::THREADS;
use crate::emit::{EmitContext, KernelBuilder};
use crate::plan::TopKConfig;
use crate::scalar::{self, Element, Expr};

const DIGIT_BITS: i64 = 11;
const BINS: u64 = 1 << DIGIT_BITS;

pub fn emit(cx: &EmitContext, config: &TopKConfig) {
    let shape = &cx.operand_type(0).shape;
    let rows = Lines::along(shape, shape.len() - 1);
    let wanted = cx.result_type(0).shape[shape.len() - 1];
    let read = |k: &KernelBuilder, row: &Index, at: &Index| {
        vec![k.operand_at(0, rows.place(row, at)), scalar::from_integer(k, k.value(at), DType::I32)]
    };
    let write = |k: &KernelBuilder, position: &Index, tuple: &[Element]| k.write_tuple(k.bool(true), position, tuple);
    match config {
        TopKConfig::Select { chunks } => {
            Selection { rows: rows.count(), length: rows.length, wanted, read: &read, write: &write }.run(cx, chunks);
        }
        TopKConfig::Sort(config) => Sort {
            lines: rows.count(),
            length: rows.length,
            dtypes: &cx.result_dtypes(),
            less: &|k, x, y| scalar::order_key(k, x[0]).gt(scalar::order_key(k, y[0])).val,
            read: &read,
            write: &|k, row, at, tuple| k.within(at, wanted, |at| write(k, &(row * wanted + at), tuple)),
        }
        .run(cx, config),
    }
}

type WriteWinner<'a> = &'a dyn Fn(&KernelBuilder, &Index, &[Element]);

/// `read` gives a value and its original position.
#[derive(Clone, Copy)]
struct Selection<'a> {
    rows: u64,
    length: u64,
    wanted: u64,
    read: &'a dyn Fn(&KernelBuilder, &Index, &Index) -> Tuple,
    write: WriteWinner<'a>,
}

impl Selection<'_> {
    fn run(self, cx: &EmitContext, chunks: &[u64]) {
        if chunks[0] == 1 {
            return self.launch(cx, 1);
        }
        let length = chunks[0] * self.wanted;
        let winners = cx.scratch_tuples(&cx.result_dtypes(), self.rows * length);
        Selection { write: &|k, at, tuple| k.store_tuple(k.bool(true), &winners, at, tuple), ..self }
            .launch(cx, chunks[0]);
        Selection { length, read: &|k, row, at| k.load_tuple(&winners, &(row * length + at)), ..self }
            .run(cx, &chunks[1..]);
    }

    fn launch(self, cx: &EmitContext, chunks: u64) {
        let groups = ThreadGroups::new(self.rows * chunks, THREADS, THREADS);
        groups.launch(cx, |group| {
            let k = group.k;

            let row = &group.task / chunks;
            let chunk = &group.task % chunks;
            let [start, end] = [0, 1].map(|edge| (&chunk + edge) * self.length / chunks);
            let run = if chunks == 1 && self.length.is_multiple_of(4) { 4 } else { 1 };
            let scan_row = |run: u64, visit: &dyn Fn(Tuple)| {
                group.each(&start / run, &end / run, |at| {
                    let tuples: Vec<_> = (0..run).map(|item| (self.read)(k, &row, &(&at * run + item))).collect();
                    for tuple in tuples {
                        visit(tuple);
                    }
                });
            };
            let search = Search {
                group,
                wanted: self.wanted as i64,
                capacity: (2 * self.wanted).max(THREADS / 2),
                histogram: k.shared(Scalar::I32, BINS),
                verdict: k.shared(Scalar::I32, 2),
                reaching: k.var(k.int(Scalar::I32, i32::MAX.into())),
            };
            let width = if cx.result_type(0).dtype.bits() == 64 { Scalar::I64 } else { Scalar::I32 };
            let least = search.threshold(width, |count| scan_row(run, &|tuple| count(magnitude(k, tuple[0]))));
            let earliest = search.threshold(Scalar::I32, |count| {
                scan_row(1, &|tuple| {
                    let value = magnitude(k, tuple[0]);
                    k.when(least.compare(Compare::ULe, value).val, || count(tie_break(k, &tuple, least)));
                })
            });

            let candidates = LdsTuples::new(k, &cx.result_dtypes(), search.capacity);
            let found = k.shared(Scalar::I32, 1);
            k.when(k.equal(&group.lane, 0), || k.store(found, 0, k.int(Scalar::I32, 0)));
            k.barrier();
            scan_row(run, &|tuple| {
                let reaches = least.compare(Compare::ULe, magnitude(k, tuple[0]))
                    & earliest.compare(Compare::ULe, tie_break(k, &tuple, least));
                k.when(reaches.val, || {
                    let place = least.with(k.atomic(Atomic::Add, found, 0, k.int(Scalar::I32, 1)));
                    candidates
                        .set(place.binary(Binary::SMin, search.capacity as i64 - 1).below(search.capacity), &tuple);
                });
            });
            k.barrier();
            let found = least.with(k.load(found, 0)).binary(Binary::SMin, search.capacity as i64);
            self.write_ranked(k, group, &candidates, found.below(search.capacity + 1));
        });
    }

    fn write_ranked(self, k: &KernelBuilder, group: &ThreadGroup, candidates: &LdsTuples, count: Index) {
        group.each(0, &count, |number| {
            let own = candidates.get(number);
            let rank = k.var(k.int(Scalar::I32, 0));
            k.repeat(&count, |other| {
                let other = candidates.get(other);
                let theirs = scalar::order_key(k, other[0]);
                let ours = scalar::order_key(k, own[0]);
                let ahead = theirs.gt(ours).unless(theirs.eq(ours), other[1].expr(k).lt(own[1].expr(k)));
                k.set(rank, k.add(k.get(rank), ahead.cast(Cast::Unsigned, Scalar::I32).val));
            });
            let rank = k.index(k.get(rank), 0, count.max());
            k.within(&rank, self.wanted, |rank| (self.write)(k, &(&group.task * self.wanted + rank), &own));
        });
    }
}

/// An integer whose unsigned order is the elements' total order.
fn magnitude<'k>(k: &'k KernelBuilder, element: Element) -> Expr<'k> {
    let key = scalar::order_key(k, element);
    key ^ (1 << (key.scalar().bits() - 1))
}

/// The unsigned order among the elements that reach `least`: greater ones first, then the equal ones by position.
fn tie_break<'k>(k: &'k KernelBuilder, tuple: &[Element], least: Expr<'k>) -> Expr<'k> {
    (!tuple[1].expr(k)).unless(magnitude(k, tuple[0]).ne(least), -1)
}

struct Search<'a, 'k, 'j> {
    group: &'a ThreadGroup<'k, 'j>,
    wanted: i64,
    capacity: u64,
    histogram: Buffer,
    /// The chosen bin, and how many elements reach it.
    verdict: Buffer,
    /// How many elements reach the threshold so far.
    reaching: Var,
}

impl<'k> Search<'_, 'k, '_> {
    /// Raises an unsigned threshold that at least `wanted` of the keys reach, until no more than `capacity` do or
    /// it can rise no further. `each_key` hands every key to its argument.
    fn threshold(&self, width: Scalar, each_key: impl FnOnce(&dyn Fn(Expr))) -> Expr<'k> {
        let k = self.group.k;
        let group = self.group;
        let get = |var| Expr::new(k, k.get(var));
        let least = k.var(k.int(width, 0));
        let unknown_bits = k.var(k.int(width, width.bits().into()));
        k.repeat_while(
            || (get(unknown_bits).gt(0) & get(self.reaching).gt(self.capacity as i64)).val,
            || {
                let floor = get(least);
                let shift = (get(unknown_bits) - DIGIT_BITS).binary(Binary::SMax, 0);
                group.each(0, BINS, |bin| k.store(self.histogram, bin, k.int(Scalar::I32, 0)));
                k.barrier();
                each_key(&|key| {
                    k.when(floor.compare(Compare::ULe, key).val, || {
                        let bin = ((key - floor) >> shift).binary(Binary::UMin, BINS as i64 - 1);
                        k.atomic(Atomic::Add, self.histogram, bin.below(BINS), k.int(Scalar::I32, 1));
                    });
                });
                k.barrier();
                self.choose_bin();
                k.barrier();
                k.set(least, (floor + (floor.with(k.load(self.verdict, 0)).cast(Cast::Unsigned, width) << shift)).val);
                k.set(self.reaching, k.load(self.verdict, 1));
                k.set(unknown_bits, shift.val);
            },
        );
        get(least)
    }

    /// Finds the highest bin that, with those above it, holds at least `wanted` elements.
    fn choose_bin(&self) {
        let k = self.group.k;
        let lane = &self.group.lane;
        let bins: Vec<_> = (0..BINS / THREADS).map(|item| -(lane * (BINS / THREADS) + item) + (BINS - 1)).collect();
        let counts: Vec<_> = bins.iter().map(|bin| Expr::new(k, k.load(self.histogram, bin))).collect();
        let own = counts[1..].iter().fold(counts[0], |sum, &count| sum + count);
        let add = |x: &[Element], y: &[Element]| vec![tuple::integer(x[0].expr(k) + y[0].expr(k))];
        let above = self.group.scan(vec![tuple::integer(own)], add).0[0].expr(k).unless(own.with(k.equal(lane, 0)), 0);
        k.when((above.lt(self.wanted) & (above + own).ge(self.wanted)).val, || {
            let mut chosen = above.constant(0);
            let mut reaching = above;
            for (bin, &count) in bins.iter().zip(&counts) {
                let too_few = reaching.lt(self.wanted);
                chosen = chosen.unless(too_few, Expr::of(k, bin, Scalar::I32));
                reaching = reaching.unless(too_few, reaching + count);
            }
            k.store(self.verdict, 0, chosen.val);
            k.store(self.verdict, 1, reaching.val);
        });
    }
}
