//! One launch of a transform: several Stockham stages, with the values in LDS between them.

use kernel::{Index, Val, delinearize};

use super::{Transform, butterfly};
use crate::analysis::Lines;
use crate::emit::tuple::LdsTuples;
use crate::emit::{EmitContext, KernelBuilder};
use crate::plan::PassConfig;
use crate::scalar::{self, Complex};

/// The pass multiplies the length of the finished sub-transforms, `done`, by its `size`. Each short transform of
/// that size is a *strand*.
pub struct Pass<'a> {
    transform: Transform<'a>,
    done: u64,
    size: u64,
    /// The distance in a line between the inputs of a strand.
    spacing: u64,
    strands: u64,
    /// The strands of one workgroup.
    held: u64,
    radices: &'a [u64],
    threads: u64,
}

/// One butterfly of a stage. A thread that has none repeats the last, and stores nothing.
struct Task {
    exists: Val,
    /// Whether its strand exists as well.
    is_needed: Val,
    /// The strand's number in the workgroup, its line, and the position of its first input.
    strand: Index,
    line: Index,
    start: Index,
    /// The butterfly's number in the strand.
    number: Index,
}

impl<'a> Pass<'a> {
    pub fn new(transform: Transform<'a>, done: u64, config: &'a PassConfig) -> Self {
        let PassConfig { size, ref radices, held, threads } = *config;
        let spacing = transform.lines.length / size;
        Self { transform, done, size, spacing, strands: transform.lines.count() * spacing, held, radices, threads }
    }

    pub fn launch(&self, cx: &EmitContext) {
        cx.launch(self.strands.div_ceil(self.held), self.threads as u32, |k| {
            let last = self.radices.len() - 1;
            let shared = (last > 0).then(|| LdsTuples::new(k, &[self.transform.dtype], self.held * self.pitch()));
            for stage in 0..=last {
                self.stage(k, stage, shared.as_ref().filter(|_| stage > 0), shared.as_ref().filter(|_| stage < last));
            }
        });
    }

    /// The padding spreads over the banks both the strided stores of a strand and neighbouring strands.
    fn pitch(&self) -> u64 {
        (self.size + self.size / 16) | 1
    }

    fn cell(&self, task: &Task, at: Index) -> Index {
        &task.strand * self.pitch() + &at / 16 + at
    }

    /// Reads from LDS, or else from the line, and writes likewise.
    fn stage(&self, k: &KernelBuilder, stage: usize, from: Option<&LdsTuples>, to: Option<&LdsTuples>) {
        let Transform { lines, dtype, read, write } = self.transform;
        let radix = self.radices[stage];
        let finished = self.radices[..stage].iter().product::<u64>();
        let butterflies = self.size / radix;
        let across = lines.inner * if to.is_some() { self.spacing } else { self.done } > 1;
        let iterations = (self.held * butterflies).div_ceil(k.threads().into());
        let tasks: Vec<_> = (0..iterations).map(|iteration| self.task(k, iteration, butterflies, across)).collect();
        let compute = |task: &Task| {
            let load = |at: Index| match from {
                Some(shared) => Complex::of(k, shared.get(self.cell(task, at))[0]),
                None => read(k, &task.line, &(at * self.spacing + &task.start)),
            };
            let mut values: Vec<_> = (0..radix).map(|i| load(&task.number + i * butterflies)).collect();
            let phase = &task.number % finished * self.done + &task.start % self.done;
            if phase.max() > 0 {
                let root = butterfly::root(k, scalar::register(dtype).0, &phase, self.done * finished * radix);
                butterfly::twist(&mut values, root);
            }
            butterfly::transform(&values)
        };
        let results: Vec<_> = tasks.iter().map(compute).collect();
        if from.is_some() && to.is_some() {
            k.barrier();
        }
        for (task, values) in tasks.iter().zip(results) {
            let first = &task.number / finished * (finished * radix) + &task.number % finished;
            let origin = &task.start / self.done * (self.size * self.done) + &task.start % self.done;
            let store = |i: u64, value| match (to, &first + i * finished) {
                (Some(shared), at) => shared.set(self.cell(task, at), &[Complex::element(value, dtype)]),
                (None, at) => write(k, &task.line, &(at * self.done + &origin), value),
            };
            k.when(if to.is_some() { task.exists } else { task.is_needed }, || {
                for (i, value) in (0..).zip(values) {
                    store(i, value);
                }
            });
        }
        if to.is_some() {
            k.barrier();
        }
    }

    /// Neighbouring threads take whichever are neighbours in memory: strands if `across`, or else butterflies.
    fn task(&self, k: &KernelBuilder, iteration: u64, butterflies: u64, across: bool) -> Task {
        let Lines { outer, inner, .. } = self.transform.lines;
        let count = self.held * butterflies;
        let task = k.thread() + iteration * u64::from(k.threads());
        let exists = k.less(&task, count);
        let task = k.min_index(&task, count - 1);
        let (strand, number) =
            if across { (&task % self.held, task / self.held) } else { (&task / butterflies, task % butterflies) };
        let in_grid = k.workgroup() * self.held + &strand;
        let is_needed = k.and(exists, k.less(&in_grid, self.strands));
        let origin = delinearize(&k.min_index(in_grid, self.strands - 1), &[outer, self.spacing, inner]);
        Task { exists, is_needed, strand, line: &origin[0] * inner + &origin[2], start: origin[1].clone(), number }
    }
}
