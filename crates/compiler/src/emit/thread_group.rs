//! Thread groups: runs of consecutive threads of a workgroup that work on one task together.

use kernel::{Builder, Index, Val};

use super::combining::{GroupLayout, PartialReduction};
use super::tuple::{self, LdsTuples, Tuple};
use crate::emit::{EmitContext, KernelBuilder};
use crate::generate::{map_parts, select_all};
use crate::scalar::Element;

/// How tasks are dealt to workgroups.
#[derive(Clone, Copy)]
pub struct ThreadGroups {
    pub tasks: u64,
    /// The threads of a group. Scans and reductions need a power of two.
    pub size: u64,
    pub per_workgroup: u64,
}

impl ThreadGroups {
    /// As many groups a workgroup as fit in `threads`, and at least one.
    pub fn new(tasks: u64, size: u64, threads: u64) -> Self {
        Self { tasks, size, per_workgroup: (threads / size).clamp(1, tasks) }
    }

    pub fn launch(self, cx: &EmitContext, body: impl FnOnce(&ThreadGroup)) {
        let threads = (self.size * self.per_workgroup) as u32;
        cx.launch(self.tasks.div_ceil(self.per_workgroup), threads, |k| body(&self.join(k)));
    }

    fn join<'k, 'j>(self, k: &'k KernelBuilder<'j>) -> ThreadGroup<'k, 'j> {
        let slot = k.thread() / self.size;
        let task = k.workgroup() * self.per_workgroup + &slot;
        ThreadGroup {
            k,
            groups: self,
            wave: self.size.min(k.cx.target.wave_size.into()),
            lane: k.thread() % self.size,
            slot,
            is_needed: k.less(&task, self.tasks),
            task: k.min_index(task, self.tasks - 1),
        }
    }
}

/// Scans and reductions must be reached by the whole workgroup.
pub struct ThreadGroup<'b, 'j> {
    pub k: &'b KernelBuilder<'j>,
    pub groups: ThreadGroups,
    /// How many of the group's threads share a wave.
    wave: u64,
    /// This thread's number in the group.
    pub lane: Index,
    /// The group's number in the workgroup.
    pub slot: Index,
    /// A group beyond the last task repeats that one, so that it reaches every barrier, and must store nothing.
    pub task: Index,
    pub is_needed: Val,
}

impl ThreadGroup<'_, '_> {
    /// Shares out the positions `start..end` among the threads.
    pub fn each(&self, start: impl Into<Index>, end: impl Into<Index>, body: impl FnOnce(Index)) {
        strided(self.k, start.into() + &self.lane, end.into(), self.groups.size, body);
    }

    /// The same, with `loads` of each thread's loads in flight at a time.
    pub fn each_deep<T>(
        &self,
        [start, end]: [Index; 2],
        loads: u64,
        load: impl Fn(&Index) -> T,
        finish: impl Fn(&Index, T),
    ) {
        strided_deep(self.k, [start + &self.lane, end], [self.groups.size, loads], load, finish);
    }

    /// The combination of the values of the lanes before this one, which means nothing in the first, and of all.
    pub fn scan(&self, own: Tuple, combine: impl Fn(&[Element], &[Element]) -> Tuple) -> (Tuple, Tuple) {
        let b = self.k;
        let place = &self.lane % self.wave;
        let first = b.thread() / self.wave * self.wave;
        let from = |tuple: &[Element], place: Index| match self.wave {
            1 => tuple.to_vec(),
            _ => shuffled(tuple, |part| b.shuffle(part, (&first + &place) % b.cx.target.wave_size)),
        };
        let inclusive = (0..self.wave.ilog2()).map(|step| 1 << step).fold(own, |sum, distance: u64| {
            let earlier = from(&sum, (&place + self.wave - distance) % self.wave);
            select_all(b, b.less(&place, distance), &sum, &combine(&earlier, &sum))
        });
        let in_wave = from(&inclusive, (&place + self.wave - 1) % self.wave);
        if self.wave == self.groups.size {
            return (in_wave, from(&inclusive, Index::from(self.wave - 1)));
        }
        let totals = self.gather_waves(&inclusive);
        let mut before = totals[0].clone();
        let mut total = totals[0].clone();
        for (number, next) in (1u64..).zip(&totals[1..]) {
            before = select_all(b, b.equal(&self.lane / self.wave, number), &total, &before);
            total = combine(&total, next);
        }
        let before = select_all(b, b.equal(&place, 0), &before, &combine(&before, &in_wave));
        (select_all(b, b.less(&self.lane, self.wave), &in_wave, &before), total)
    }

    /// The combination of all lanes' values by a commutative operation, in every lane.
    pub fn reduce(&self, own: Tuple, combine: impl Fn(&[Element], &[Element]) -> Tuple) -> Tuple {
        let layout = GroupLayout::new(self.k, self.groups.size, 1);
        let total = layout.reduce_one(self.k, PartialReduction::new(own, true, combine));
        // The next iteration of a loop uses the same LDS.
        if layout.spans_waves() {
            self.k.barrier();
        }
        total
    }

    /// What the last lane of each of the group's waves holds.
    fn gather_waves(&self, own: &[Element]) -> Vec<Tuple> {
        let b = self.k;
        let waves = self.groups.size / self.wave;
        let dtypes = tuple::dtypes(own);
        let unrounded = tuple::unrounded(&dtypes);
        let shared = LdsTuples::new(b, &unrounded, waves * self.groups.per_workgroup);
        b.when(b.equal(&self.lane % self.wave, self.wave - 1), || {
            shared.set(b.thread() / self.wave, &tuple::relabel(own, &unrounded))
        });
        b.barrier();
        let all = (0..waves).map(|wave| tuple::relabel(&shared.get(&self.slot * waves + wave), &dtypes)).collect();
        b.barrier();
        all
    }
}

/// A loop over `first`, `first + step` and so on, while they are less than `end`.
pub fn strided(b: &Builder, first: Index, end: Index, step: u64, body: impl FnOnce(Index)) {
    b.repeat((&end - &first + (step - 1)) / step, |iteration| {
        body(below(b, first + iteration * step, end.max() as u64))
    });
}

/// As [`strided`], for a loop that waits on memory: `loads` positions go through `load` before any is finished.
pub fn strided_deep<T>(
    b: &Builder,
    [first, end]: [Index; 2],
    [step, loads]: [u64; 2],
    load: impl Fn(&Index) -> T,
    finish: impl Fn(&Index, T),
) {
    let count = b.max_index((&end - &first + (step - 1)) / step, 0);
    let extent = end.max() as u64;
    b.repeat(&count / loads, |iteration| {
        let places: Vec<_> = (0..loads).map(|i| below(b, &first + (&iteration * loads + i) * step, extent)).collect();
        let loaded: Vec<_> = places.iter().map(&load).collect();
        for (at, value) in places.iter().zip(loaded) {
            finish(at, value);
        }
    });
    b.repeat(&count % loads, |iteration| {
        let at = below(b, &first + (&count / loads * loads + iteration) * step, extent);
        finish(&at, load(&at));
    });
}

/// The same index, where it is known to be less than `extent`.
fn below(b: &Builder, index: Index, extent: u64) -> Index {
    if index.max() < extent as i64 { index } else { b.index(b.value(&index), index.min(), extent as i64 - 1) }
}

fn shuffled(tuple: &[Element], shuffle: impl Fn(Val) -> Val) -> Tuple {
    tuple.iter().map(|&element| map_parts(element, &shuffle)).collect()
}
