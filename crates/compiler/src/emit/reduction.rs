//! The kernel in which a thread group takes a row through several reductions and whatever lies between them.

use ir::{Graph, Node};
use kernel::{Index, Val, delinearize};

use super::combining::{GroupLayout, PartialReduction};
use super::{EmitContext, KernelBuilder};
use crate::analysis::{ReductionDomain, combined_shape};
use crate::fuse::{RowOp, RowTask};
use crate::generate::{At, Variables, choose, select_all};
use crate::plan::ReductionConfig;
use crate::scalar::Element;

pub fn emit(cx: &EmitContext, domain: ReductionDomain, tasks: &[RowTask], config: &ReductionConfig) {
    let ReductionConfig { group_size, spacing, threads, groups, .. } = *config;
    cx.launch(config.workgroups(), threads, |k| {
        let layout = GroupLayout::new(k, group_size, spacing);
        let number = k.workgroup() * (u64::from(threads) / group_size) + &layout.group;
        // Spare groups go over the last row again, so that they can take part in shuffles and barriers.
        let is_real = k.less(&number, groups);
        let wave_size = cx.target.wave_size;
        let first_of_wave = k.global_thread() / wave_size * wave_size / (group_size * spacing) * spacing;
        let has_work = if layout.spans_waves() { k.bool(true) } else { k.less(first_of_wave, groups) };
        let kernel = RowKernel { k, domain, config, layout, tasks, is_real };
        k.when(has_work, || kernel.write(&k.min_index(number, groups - 1)));
    });
}

struct RowKernel<'a> {
    k: &'a KernelBuilder<'a>,
    domain: ReductionDomain,
    config: &'a ReductionConfig,
    layout: GroupLayout,
    tasks: &'a [RowTask],
    is_real: Val,
}

/// The rows that a group is working on: one outer coordinate, and the first of its inner ones.
struct Rows {
    outer: Index,
    inner: Index,
}

/// A place along a row, and whether it counts. Threads beyond a row's end go over its last vector again.
type Column = (Index, Val);

impl<'a> RowKernel<'a> {
    fn node(&self, task: &RowTask) -> &'a Node {
        self.k.cx.graph.node(task.node)
    }

    fn combiner(&self, task: &RowTask) -> &'a Graph {
        self.node(task).op.regions()[0]
    }

    fn initial(&self, task: &RowTask) -> Vec<Element> {
        self.k.generator().initial(self.k, self.node(task))
    }

    fn write(&self, group: &Index) {
        let Self { k, config, .. } = *self;
        let across = self.tasks.iter().filter(|task| task.rows_across().is_some());
        let start = |task| self.all_columns(task).map(|_| Variables::new(k, &self.initial(task))).collect();
        let totals: Vec<(&RowTask, Vec<Variables>)> = across.map(|task| (task, start(task))).collect();
        k.repeat(config.iterations, |iteration| {
            let first = (group * config.iterations + &iteration) * config.width;
            let rows = Rows { outer: &first / self.domain.inner, inner: first % self.domain.inner };
            for phase in 0..=self.tasks.iter().map(|task| task.phase).max().unwrap_or(0) {
                self.phase(&rows, phase);
                for (task, totals) in totals.iter().filter(|(task, _)| task.phase == phase) {
                    for ((column, inside), total) in self.all_columns(task).zip(totals) {
                        let terms = self.terms(task, &(group * task.length + column), &iteration, inside);
                        total.set(k, &k.apply(self.combiner(task), &[total.get(k), terms].concat()));
                    }
                }
            }
            if config.iterations > 1 && self.layout.spans_waves() {
                k.barrier();
            }
        });
        for (task, totals) in totals {
            for ((column, inside), total) in self.all_columns(task).zip(totals) {
                self.store(task, k.and(self.is_real, inside), &(group * task.length + column), &total.get(k));
            }
        }
    }

    /// The steps through a row of this length. In each, every member of the group takes one vector.
    fn steps(&self, length: u64) -> u64 {
        length.div_ceil(self.config.group_size * self.config.vector(length))
    }

    /// This thread's columns in some of those steps.
    fn columns(&self, length: u64, first_step: Index, steps: u64) -> impl Iterator<Item = Column> {
        let Self { k, config, .. } = *self;
        let vector = config.vector(length);
        let first = first_step * config.group_size + &self.layout.member;
        (0..steps).flat_map(move |step| {
            let number = &first + step * config.group_size;
            let inside = k.less(&number, length / vector);
            let column = k.min_index(number, length / vector - 1) * vector;
            (0..vector).map(move |lane| (&column + lane, inside))
        })
    }

    fn all_columns(&self, task: &RowTask) -> impl Iterator<Item = Column> {
        self.columns(task.length, Index::zero(), self.steps(task.length))
    }

    /// The inputs of a reduction for one step towards the result at `position`; its initial values outside the row.
    fn terms(&self, task: &RowTask, position: &Index, step: &Index, inside: Val) -> Vec<Element> {
        let k = self.k;
        let node = self.node(task);
        let at = At::position(k, k.bool(true), position, k.cx.graph.shape(node.results[0]));
        let terms = k.generator().terms(k, node, &at, &delinearize(step, &combined_shape(k.cx.graph, node)));
        // A product that is not selected fuses with the sum.
        if k.as_constant(inside) == Some(1) { terms } else { select_all(k, inside, &terms, &self.initial(task)) }
    }

    fn store(&self, task: &RowTask, mask: Val, position: &Index, elements: &[Element]) {
        for (&result, &element) in self.node(task).results.iter().zip(elements) {
            if let Some(array) = self.k.cx.stored[result] {
                self.k.output(array).store_if(self.k, mask, position, element);
            }
        }
    }

    /// The positions of one column of the group's rows, in an array with rows of this length.
    fn positions(&self, rows: &Rows, length: u64, column: &Index) -> impl Iterator<Item = Index> + use<> {
        let first = (&rows.outer * length + column) * self.domain.inner + &rows.inner;
        (0..self.config.width).map(move |n| &first + n)
    }

    /// Computes one column of a root, and stores it where `mask` holds.
    fn map(&self, task: &RowTask, rows: &Rows, column: &Index, mask: Val) {
        let k = self.k;
        let results = &self.node(task).results;
        for position in self.positions(rows, task.length, column) {
            let at = At::position(k, k.bool(true), &position, k.cx.graph.shape(results[0]));
            let elements: Vec<Element> = results.iter().map(|&result| k.element(result, &at)).collect();
            self.store(task, mask, &position, &elements);
        }
    }

    fn phase(&self, rows: &Rows, phase: u32) {
        let k = self.k;
        let is_due = |task: &&RowTask| task.phase == phase && task.rows_across().is_none();
        let (single, mut long): (Vec<&RowTask>, Vec<&RowTask>) =
            self.tasks.iter().filter(is_due).partition(|task| task.length == 1);
        let is_first = k.and(self.is_real, k.equal(&self.layout.member, 0));
        for task in single {
            self.map(task, rows, &Index::zero(), is_first);
        }

        let is_stored = |task: &RowTask| self.node(task).results.iter().any(|&result| k.cx.stored[result].is_some());
        long.retain(|task| task.op == RowOp::Reduce || is_stored(task));
        long.sort_by_key(|task| task.length);
        let partials: Vec<PartialReduction> =
            long.chunk_by(|a, b| a.length == b.length).flat_map(|tasks| self.sweep(tasks, rows)).collect();
        let totals = self.layout.reduce(k, &partials);

        let width = self.config.width;
        let reductions = long.iter().filter(|task| task.op == RowOp::Reduce);
        for (task, totals) in reductions.zip(totals.chunks(width as usize)) {
            for (position, total) in self.positions(rows, 1, &Index::zero()).zip(totals) {
                self.store(task, is_first, &position, total);
            }
            for (number, &result) in self.node(task).results.iter().enumerate() {
                let elements: Vec<Element> = totals.iter().map(|total| total[number]).collect();
                k.generator().hold(result, move |k, at| choose(k.builder(), &elements, &(&at.position % width)));
            }
        }
    }

    /// Goes once through rows of one length. Gives this thread's part of each reduction, for each of its rows.
    fn sweep(&self, tasks: &[&RowTask], rows: &Rows) -> Vec<PartialReduction<'a>> {
        let Self { k, config, .. } = *self;
        let length = tasks[0].length;
        let (reductions, maps): (Vec<&RowTask>, Vec<&RowTask>) =
            tasks.iter().partition(|task| task.op == RowOp::Reduce);
        let slots =
            || reductions.iter().flat_map(|&task| self.positions(rows, 1, &Index::zero()).map(move |at| (task, at)));
        let advance = |totals: &mut Vec<Vec<Element>>, first_step: Index, steps: u64| {
            for (column, inside) in self.columns(length, first_step, steps) {
                for ((task, position), total) in slots().zip(&mut *totals) {
                    let terms = self.terms(task, &position, &column, inside);
                    *total = k.apply(self.combiner(task), &[&total[..], &terms].concat());
                }
                for task in &maps {
                    self.map(task, rows, &column, k.and(self.is_real, inside));
                }
            }
        };
        let mut totals: Vec<Vec<Element>> = slots().map(|(task, _)| self.initial(task)).collect();
        let steps = self.steps(length);
        let mut done = 0;
        if steps * config.vector(length) > config.unrolled {
            let stride = config.loop_vectors(length);
            let iterations = length / (config.group_size * config.vector(length)) / stride;
            let variables: Vec<Variables> = totals.iter().map(|total| Variables::new(k, total)).collect();
            let current = || variables.iter().map(|variable| variable.get(k)).collect::<Vec<_>>();
            k.repeat(iterations, |iteration| {
                let mut totals = current();
                advance(&mut totals, iteration * stride, stride);
                for (variable, total) in variables.iter().zip(totals) {
                    variable.set(k, &total);
                }
            });
            totals = current();
            done = iterations * stride;
        }
        advance(&mut totals, done.into(), steps - done);
        slots()
            .zip(totals)
            .map(|((task, _), total)| PartialReduction::of_region(k, total, self.combiner(task)))
            .collect()
    }
}
