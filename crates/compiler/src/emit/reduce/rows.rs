//! The kernel in which a team of threads takes a row through several reductions and whatever lies between them.

use ir::{Graph, Node};
use kernel::{Index, Val, delinearize};

use super::layout::Layout;
use crate::emit::combining::Partial;
use crate::emit::{Code, Job};
use crate::fuse::{Frame, Member, Task};
use crate::generate::{At, Variables, choose, combined_shape, select_all};
use crate::scalar::Element;

/// The accesses that a thread has in flight in a loop over a long row.
const LOOP_VECTORS: u64 = 4;

pub fn emit(job: &Job, frame: Frame, members: &[Member]) {
    let layout = Layout::choose(job, frame, members);
    job.launch(layout.workgroups(), layout.threads, |k| {
        let (team, wave_size) = (layout.team, job.target.wave_size);
        let number = team.number(k);
        // Spare teams go over the last row again, so that they can take part in shuffles and barriers.
        let kernel = RowKernel { k, frame, layout: &layout, members, is_real: k.less(&number, layout.teams) };
        let first_of_wave = k.global_thread() / wave_size * wave_size / (team.size * team.spacing) * team.spacing;
        let has_work = if team.spans_waves(wave_size) { k.bool(true) } else { k.less(first_of_wave, layout.teams) };
        k.when(has_work, || kernel.write(&k.min_index(number, layout.teams - 1)));
    });
}

struct RowKernel<'a> {
    k: &'a Code<'a>,
    frame: Frame,
    layout: &'a Layout,
    members: &'a [Member],
    is_real: Val,
}

/// The rows that a team is working on: one outer coordinate, and the first of its inner ones.
struct Rows {
    outer: Index,
    inner: Index,
}

/// A place along a row, and whether it counts. Threads beyond a row's end go over its last vector again.
type Column = (Index, Val);

impl<'a> RowKernel<'a> {
    fn node(&self, member: &Member) -> &'a Node {
        self.k.job.graph.node(member.node)
    }

    fn combiner(&self, member: &Member) -> &'a Graph {
        self.node(member).op.regions()[0]
    }

    fn initial(&self, member: &Member) -> Vec<Element> {
        self.k.generator().initial(self.k, self.node(member))
    }

    fn write(&self, team: &Index) {
        let (k, layout) = (self.k, self.layout);
        let across = self.members.iter().filter(|member| matches!(member.task, Task::Across { .. }));
        let start = |member| self.all_columns(member).map(|_| Variables::new(k, &self.initial(member))).collect();
        let totals: Vec<(&Member, Vec<Variables>)> = across.map(|member| (member, start(member))).collect();
        k.repeat(layout.turns, |turn| {
            let first = (team * layout.turns + &turn) * layout.width;
            let rows = Rows { outer: &first / self.frame.inner, inner: first % self.frame.inner };
            for phase in 0..=self.members.iter().map(|member| member.phase).max().unwrap_or(0) {
                self.phase(&rows, phase);
                for (member, totals) in totals.iter().filter(|(member, _)| member.phase == phase) {
                    for ((column, inside), total) in self.all_columns(member).zip(totals) {
                        let terms = self.terms(member, &(team * member.length + column), &turn, inside);
                        total.set(k, &k.apply(self.combiner(member), &[total.get(k), terms].concat()));
                    }
                }
            }
            if layout.turns > 1 && layout.team.spans_waves(k.job.target.wave_size) {
                k.barrier();
            }
        });
        for (member, totals) in totals {
            for ((column, inside), total) in self.all_columns(member).zip(totals) {
                self.store(member, k.and(self.is_real, inside), &(team * member.length + column), &total.get(k));
            }
        }
    }

    /// The steps through a row of this length. In each, every member of the team takes one vector.
    fn steps(&self, length: u64) -> u64 {
        length.div_ceil(self.layout.team.size * self.layout.lanes(length))
    }

    /// This thread's columns in some of those steps.
    fn columns(&self, length: u64, first_step: Index, steps: u64) -> impl Iterator<Item = Column> {
        let (k, team, lanes) = (self.k, self.layout.team, self.layout.lanes(length));
        let first = first_step * team.size + team.member(k);
        (0..steps).flat_map(move |step| {
            let vector = &first + step * team.size;
            let (inside, column) = (k.less(&vector, length / lanes), k.min_index(vector, length / lanes - 1) * lanes);
            (0..lanes).map(move |lane| (&column + lane, inside))
        })
    }

    fn all_columns(&self, member: &Member) -> impl Iterator<Item = Column> {
        self.columns(member.length, Index::zero(), self.steps(member.length))
    }

    /// The inputs of a reduction for one step towards the result at `position`; its initial values outside the row.
    fn terms(&self, member: &Member, position: &Index, step: &Index, inside: Val) -> Vec<Element> {
        let (k, node) = (self.k, self.node(member));
        let at = At::position(k, k.bool(true), position, k.job.graph.shape(node.results[0]));
        let sources = k.generator().sources(k, node, &at, &delinearize(step, &combined_shape(k.job.graph, node)));
        let terms: Vec<Element> =
            sources.iter().filter_map(|source| k.generator().source(k, source, at.mask).1).collect();
        // A product that is not selected fuses with the sum.
        if k.as_constant(inside) == Some(1) { terms } else { select_all(k, inside, &terms, &self.initial(member)) }
    }

    fn store(&self, member: &Member, mask: Val, position: &Index, elements: &[Element]) {
        for (&result, &element) in self.node(member).results.iter().zip(elements) {
            if let Some(array) = self.k.job.stored[result] {
                self.k.output(array).store_if(self.k, mask, position, element);
            }
        }
    }

    /// The positions of one column of the team's rows, in an array with rows of this length.
    fn positions(&self, rows: &Rows, length: u64, column: &Index) -> impl Iterator<Item = Index> + use<> {
        let first = (&rows.outer * length + column) * self.frame.inner + &rows.inner;
        (0..self.layout.width).map(move |n| &first + n)
    }

    /// Computes one column of a root, and stores it where `mask` holds.
    fn map(&self, member: &Member, rows: &Rows, column: &Index, mask: Val) {
        let (k, results) = (self.k, &self.node(member).results);
        for position in self.positions(rows, member.length, column) {
            let at = At::position(k, k.bool(true), &position, k.job.graph.shape(results[0]));
            let elements: Vec<Element> = results.iter().map(|&result| k.element(result, &at)).collect();
            self.store(member, mask, &position, &elements);
        }
    }

    fn phase(&self, rows: &Rows, phase: u32) {
        let (k, team) = (self.k, self.layout.team);
        let is_due = |member: &&Member| member.phase == phase && !matches!(member.task, Task::Across { .. });
        let (single, mut long): (Vec<&Member>, Vec<&Member>) =
            self.members.iter().filter(is_due).partition(|member| member.length == 1);
        let is_first = k.and(self.is_real, k.equal(team.member(k), 0));
        single.iter().for_each(|member| self.map(member, rows, &Index::zero(), is_first));

        long.retain(|member| {
            member.task == Task::Reduce || self.node(member).results.iter().any(|&r| k.job.stored[r].is_some())
        });
        long.sort_by_key(|member| member.length);
        let mut partials: Vec<Partial> =
            long.chunk_by(|a, b| a.length == b.length).flat_map(|members| self.sweep(members, rows)).collect();
        team.combine(k, &mut partials);

        let reductions = long.iter().filter(|member| member.task == Task::Reduce);
        for (member, totals) in reductions.zip(partials.chunks(self.layout.width as usize)) {
            for (position, total) in self.positions(rows, 1, &Index::zero()).zip(totals) {
                self.store(member, is_first, &position, &total.elements);
            }
            for (number, &result) in self.node(member).results.iter().enumerate() {
                let (elements, width): (Vec<Element>, _) =
                    (totals.iter().map(|total| total.elements[number]).collect(), self.layout.width);
                k.generator().hold(result, move |k, at| choose(k.builder(), &elements, &(&at.position % width)));
            }
        }
    }

    /// Goes once through rows of one length. Gives this thread's part of each reduction, for each of its rows.
    fn sweep(&self, members: &[&Member], rows: &Rows) -> Vec<Partial<'a>> {
        let (k, layout, length) = (self.k, self.layout, members[0].length);
        let (reductions, maps): (Vec<&Member>, Vec<&Member>) =
            members.iter().partition(|member| member.task == Task::Reduce);
        let slots = || {
            reductions.iter().flat_map(|&member| self.positions(rows, 1, &Index::zero()).map(move |at| (member, at)))
        };
        let advance = |totals: &mut Vec<Vec<Element>>, column: Column| {
            for ((member, position), total) in slots().zip(totals) {
                let terms = self.terms(member, &position, &column.0, column.1);
                *total = k.apply(self.combiner(member), &[&total[..], &terms].concat());
            }
            maps.iter().for_each(|member| self.map(member, rows, &column.0, k.and(self.is_real, column.1)));
        };
        let mut totals: Vec<Vec<Element>> = slots().map(|(member, _)| self.initial(member)).collect();
        let lanes = layout.lanes(length);
        let (steps, whole_steps) = (self.steps(length), length / (layout.team.size * lanes));
        let mut done = 0;
        if steps * lanes > layout.unrolled {
            let stride = (layout.unrolled / lanes).clamp(1, LOOP_VECTORS);
            let variables: Vec<Variables> = totals.iter().map(|total| Variables::new(k, total)).collect();
            let current = || variables.iter().map(|variable| variable.get(k)).collect::<Vec<_>>();
            k.repeat(whole_steps / stride, |turn| {
                let mut totals = current();
                self.columns(length, turn * stride, stride).for_each(|column| advance(&mut totals, column));
                variables.iter().zip(totals).for_each(|(variable, total)| variable.set(k, &total));
            });
            (totals, done) = (current(), whole_steps / stride * stride);
        }
        self.columns(length, done.into(), steps - done).for_each(|column| advance(&mut totals, column));
        slots().zip(totals).map(|((member, _), total)| Partial::of_region(k, total, self.combiner(member))).collect()
    }
}
