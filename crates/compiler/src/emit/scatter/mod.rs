//! Scatter, in place.
//!
//! What differs from one strategy to the next is how collisions are settled. Only atomic float addition leaves
//! their order open; with every other strategy results repeat, and the last of several overwrites wins.

mod atomic;

use ir::{BinaryOp, DType, Graph, Op, UnaryOp};
use kernel::{Atomic, Compare, Index, Scalar};

use super::scan::Scan;
use super::sort::Sort;
use super::tuple::{self, Tuple};
use super::{EmitContext, KernelBuilder};
use crate::analysis::{Lines, ScatterCombiner, ScatterShape, Update, counting_type};
use crate::command::Array;
use crate::generate::{Variables, select_all};
use crate::plan::{AtomicConfig, ScanConfig, ScatterConfig, SortConfig};
use crate::scalar::{self, Element, Expr};

pub fn emit(cx: &EmitContext, config: &ScatterConfig) {
    let combine = cx.node.op.regions()[0];
    let results: Vec<_> = (0..cx.node.results.len()).map(|number| cx.result(number)).collect();
    let scatter = Scatter { shape: &ScatterShape::of(cx.graph, cx.node), results: &results, combine };
    match config {
        ScatterConfig::Unique => scatter.without_collisions(cx),
        ScatterConfig::FirstRival => scatter.by_first_rival(cx),
        ScatterConfig::Atomic(config) => scatter.atomically(cx, config),
        ScatterConfig::Election => scatter.by_election(cx),
        ScatterConfig::Sorted(sort, scan) => scatter.by_sorting(cx, sort, scan.as_ref()),
    }
}

/// The element that an update is meant for. Where it is not `valid`, it is some element of the operand.
struct UpdateTarget<'k> {
    valid: Expr<'k>,
    slot: Index,
    place: Index,
}

fn locate<'k>(k: &'k KernelBuilder, update: &Update) -> UpdateTarget<'k> {
    let mut valid = Expr::new(k, k.bool(true));
    let (slot, place) = update.target(|position, last| {
        let start = k.operand_at(k.cx.node.results.len(), position);
        let scalar = if start.dtype.bits() == 64 || last >= 1 << 31 { Scalar::I64 } else { Scalar::I32 };

        let start = start.expr(k).cast(scalar::extension(start.dtype), scalar);
        let fits = start.compare(Compare::ULe, last as i64);
        valid = valid & fits;
        start.unless(!fits, 0).below(last + 1)
    });
    UpdateTarget { valid, slot, place }
}

struct Scatter<'a> {
    shape: &'a ScatterShape<'a>,
    results: &'a [Array],
    combine: &'a Graph,
}

impl Scatter<'_> {
    fn each_update(&self, cx: &EmitContext, body: impl Fn(&KernelBuilder, Update)) {
        cx.each(self.shape.updates(), |k, position| body(k, self.shape.at(&position)));
    }

    fn values(&self, k: &KernelBuilder, update: &Update) -> Tuple {
        let count = self.results.len();
        (0..count).map(|number| k.operand(count + 1 + number, &update.coordinates)).collect()
    }

    fn load(&self, k: &KernelBuilder, place: &Index) -> Tuple {
        self.results.iter().map(|&result| k.output(result).load(k, place)).collect()
    }

    fn store(&self, k: &KernelBuilder, place: &Index, tuple: &[Element]) {
        k.store_tuple(k.bool(true), self.results, place, tuple);
    }

    fn combined(&self, k: &KernelBuilder, old: &[Element], update: &Update) -> Tuple {
        k.apply(self.combine, &[old, &self.values(k, update)].concat())
    }

    fn apply(&self, k: &KernelBuilder, place: &Index, update: &Update) {
        self.store(k, place, &self.combined(k, &self.load(k, place), update));
    }

    fn without_collisions(&self, cx: &EmitContext) {
        self.each_update(cx, |k, update| {
            let target = locate(k, &update);
            k.when(target.valid.val, || self.apply(k, &target.place, &update));
        });
    }

    /// The first update that is meant for an element applies all that are, in order.
    fn by_first_rival(&self, cx: &EmitContext) {
        self.each_update(cx, |k, update| {
            let own = locate(k, &update);
            let number = update.rival();
            let collides = |rival: &Update| {
                let target = locate(k, rival);
                k.and(target.valid.val, k.equal(&target.slot, &own.slot))
            };
            let leads = k.var(own.valid.val);
            k.repeat(&number, |earlier| {
                k.set(leads, k.and(k.get(leads), k.not(collides(&update.with_rival(&earlier)))));
            });
            k.when(k.get(leads), || {
                let value = Variables::new(k, &self.load(k, &own.place));
                k.repeat(-&number + self.shape.rivals(), |later| {
                    let rival = update.with_rival(&(&number + later));
                    k.when(collides(&rival), || value.set(k, &self.combined(k, &value.get(k), &rival)));
                });
                self.store(k, &own.place, &value.get(k));
            });
        });
    }

    fn atomically(&self, cx: &EmitContext, config: &AtomicConfig) {
        let ScatterCombiner::Associative { op, negated } = ScatterCombiner::of(self.combine) else {
            unreachable!("the combiner has no atomic form")
        };
        let wide = config.dtype;
        let result = self.results[0];
        let op = if op == BinaryOp::Add && result.dtype == DType::Bool { BinaryOp::Or } else { op };
        let sums = if wide == result.dtype { result } else { cx.scratch(wide, result.length) };
        cx.convert(result, sums);
        atomic::accumulate(cx, op, sums, self.shape.updates(), config, |k, position| {
            let update = self.shape.at(position);
            (locate(k, &update), negate_if(k, negated, scalar::convert(k, self.values(k, &update)[0], wide)))
        });
        cx.convert(sums, result);
    }

    /// Each slot that is overwritten first learns which of its rivals comes last.
    fn by_election(&self, cx: &EmitContext) {
        let shape = self.shape;
        let rivals = self.shape.rivals();
        let winners = cx.scratch(counting_type(rivals), shape.slots());
        // The first round leaves some rival's number in each slot that has any, and the second the greatest.
        for round in [Atomic::Exchange, Atomic::SMax] {
            cx.each(shape.batches() * rivals, |k, item| {
                let rival = &item % rivals;
                let buffer = k.output(winners).buffer;
                let target = locate(k, &shape.update(&(item / rivals), &rival, &Index::zero()));
                k.when(target.valid.val, || {
                    _ = k.atomic(round, buffer, &target.slot, k.value_as(rival, buffer.scalar))
                });
            });
        }
        self.each_update(cx, |k, update| {
            let target = locate(k, &update);
            k.when(target.valid.val, || {
                let winner = k.input(winners).load(k, &target.slot).expr(k).below(rivals);
                k.when(k.equal(winner, update.rival()), || self.apply(k, &target.place, &update));
            });
        });
    }

    /// Sorts each batch's items by slot, so that those which collide are neighbours, in their order.
    fn by_sorting(&self, cx: &EmitContext, sort: &SortConfig, scan: Option<&ScanConfig>) {
        let shape = self.shape;
        let rivals = self.shape.rivals();
        let dtypes = [counting_type(shape.slots()), counting_type(rivals)];
        let arrays = cx.scratch_tuples(&dtypes, shape.batches() * rivals);
        Sort {
            lines: shape.batches(),
            length: rivals,
            dtypes: &dtypes,
            less: &|k, x, y| x[0].expr(k).lt(y[0].expr(k)).val,
            read: &|k, batch, rival| {
                let target = locate(k, &shape.update(batch, rival, &Index::zero()));
                let [slot, rival] = [(&target.slot, dtypes[0]), (rival, dtypes[1])]
                    .map(|(index, dtype)| Expr::of(k, index, scalar::register(dtype).0));
                vec![tuple::integer(slot.unless(!target.valid, -1)), tuple::integer(rival)]
            },
            write: &|k, batch, at, tuple| k.store_tuple(k.bool(true), &arrays, &(batch * rivals + at), tuple),
        }
        .run(cx, sort);
        let sorted = Sorted { shape, slots: arrays[0], rivals: arrays[1] };
        let Some(scan) = scan else { return self.walk_segments(cx, &sorted) };
        let combiner = ScatterCombiner::of(self.combine);
        self.scan_segments(cx, &sorted, scan, &|k, earlier, later| match combiner {
            ScatterCombiner::Associative { op, .. } => {
                vec![scalar::apply(k, &Op::Binary(op), &[earlier[0], later[0]], later[0].dtype)]
            }
            _ => later.into(),
        });
    }

    /// A combiner that may not be associative leaves no choice: the first item of each slot applies all in turn.
    fn walk_segments(&self, cx: &EmitContext, sorted: &Sorted) {
        let rivals = self.shape.rivals();
        let lanes = self.shape.lanes();
        cx.each(self.shape.updates(), |k, position| {
            let line = &position / (rivals * lanes) * lanes + &position % lanes;
            let first = position / lanes % rivals;
            let slot = sorted.slot(k, &line, &first);
            k.when((slot.ge(0) & slot.ne(sorted.slot(k, &line, &(&first - 1)))).val, || {
                let place = locate(k, &sorted.update(k, &line, &first)).place;
                let value = Variables::new(k, &self.load(k, &place));
                let next = k.var(k.value_as(&first, scalar::register(sorted.rivals.dtype).0));
                let at = || slot.with(k.get(next));
                k.repeat_while(
                    || sorted.slot(k, &line, &at().below(rivals + 1)).eq(slot).val,
                    || {
                        value.set(k, &self.combined(k, &value.get(k), &sorted.update(k, &line, &at().below(rivals))));
                        k.set(next, (at() + 1).val);
                    },
                );
                self.store(k, &place, &value.get(k));
            });
        });
    }

    /// Merges the updates of each slot by a segmented scan, and applies what the last of them ends up with.
    fn scan_segments(&self, cx: &EmitContext, sorted: &Sorted, config: &ScanConfig, merge: super::scan::Combine) {
        let shape = self.shape;
        Scan {
            lines: Lines { outer: shape.batches(), length: shape.rivals(), inner: shape.lanes() },
            dtypes: &[&[sorted.slots.dtype], &cx.result_dtypes()[..]].concat(),
            combine: &|k, earlier, later| {
                let continues = earlier[0].expr(k).eq(later[0].expr(k)).val;
                [&later[..1], &select_all(k, continues, &merge(k, &earlier[1..], &later[1..]), &later[1..])].concat()
            },
            read: &|k, line, at| {
                let values = self.values(k, &sorted.update(k, line, at));
                [vec![tuple::integer(sorted.slot(k, line, at))], values].concat()
            },
            write: &|k, mask, line, at, total| {
                let slot = total[0].expr(k);
                k.when((slot.with(mask) & slot.ge(0) & slot.ne(sorted.slot(k, line, &(at + 1)))).val, || {
                    let place = locate(k, &sorted.update(k, line, at)).place;
                    let arguments = [&self.load(k, &place), &total[1..]].concat();
                    self.store(k, &place, &k.apply(self.combine, &arguments));
                });
            },
        }
        .run(cx, &config.levels);
    }
}

fn negate_if(k: &KernelBuilder, negated: bool, x: Element) -> Element {
    if negated { scalar::apply(k, &Op::Unary(UnaryOp::Negate), &[x], x.dtype) } else { x }
}

/// The items of each batch in the order of their slots. A line is one lane of one batch.
struct Sorted<'a> {
    shape: &'a ScatterShape<'a>,
    slots: Array,
    rivals: Array,
}

impl Sorted<'_> {
    fn read<'k>(&self, k: &'k KernelBuilder, array: Array, line: &Index, at: &Index) -> Expr<'k> {
        k.input(array).load(k, line / self.shape.lanes() * self.shape.rivals() + at).expr(k)
    }

    /// Negative for an item that is dropped, and beyond either end.
    fn slot<'k>(&self, k: &'k KernelBuilder, line: &Index, at: &Index) -> Expr<'k> {
        let rivals = self.shape.rivals();
        let slot = self.read(k, self.slots, line, &k.min_index(k.max_index(at, 0), rivals - 1));
        slot.unless(!slot.with(k.in_range(at, rivals)), -1)
    }

    fn update(&self, k: &KernelBuilder, line: &Index, at: &Index) -> Update<'_> {
        let rival = self.read(k, self.rivals, line, at).below(self.shape.rivals());
        let lanes = self.shape.lanes();
        self.shape.update(&(line / lanes), &rival, &(line % lanes))
    }
}
