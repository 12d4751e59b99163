//! How the workgroups that share a panel lie on it. Each thread has one column of a few rows at a time.

use std::ops::Range;

use kernel::{Index, Val};

use super::Task;
use super::task::{divide, either};
use crate::emit::combining::{GroupLayout, PartialReduction};
use crate::emit::number::Number;
use crate::emit::tuple::Tuple;
use crate::plan::PanelShape;
use crate::scalar::Element;

pub struct PanelThreads<'t, 'k, 'j> {
    task: &'t Task<'k, 'j>,
    pub shape: PanelShape,
    /// Of the panel. Its first row is its first column.
    pub columns: Range<Index>,
    /// This thread's place along a row and down the rows.
    pub lane: Index,
    pub group: Index,
    /// Its column in the matrix, which is the panel's last unless it `has_column`.
    pub column: Index,
    pub has_column: Val,
}

/// A row that a thread takes. One that does not exist has the number of another that the workgroup has.
pub struct Row {
    pub number: Index,
    pub exists: Val,
}

impl<'t, 'k, 'j> PanelThreads<'t, 'k, 'j> {
    pub fn new(task: &'t Task<'k, 'j>, shape: PanelShape) -> Self {
        let k = task.k;
        let [start, end] = task.arguments();
        let lane = k.thread() % shape.width;
        let column = k.min_index(&start + &lane, &end - 1);
        let has_column = k.less(&start + &lane, &end);
        Self { task, shape, columns: start..end, lane, group: k.thread() / shape.width, column, has_column }
    }

    pub fn groups(&self) -> u64 {
        self.shape.threads / self.shape.width
    }

    /// This thread's rows among those that the workgroup takes from `top` on, in a matrix of `rows`.
    pub fn rows_from(&self, top: &Index, rows: u64) -> Vec<Row> {
        let k = self.task.k;
        let row = |own: u64| {
            let number = top + &self.group + own * self.groups();
            Row { exists: k.less(&number, rows), number: k.min_index(number, rows - 1) }
        };
        (0..self.shape.rows).map(row).collect()
    }

    /// The workgroups take the rows in turn.
    pub fn each_chunk(&self, rows: u64, body: impl FnOnce(&[Row])) {
        let Task { k, number, workgroups, .. } = self.task;
        let height = self.shape.rows_by_columns();
        let chunks = (-&self.columns.start + (rows + height - 1)) / height;
        let [rounds, _] = divide(k, &k.max_index(chunks - number + workgroups - 1, 0), workgroups);
        k.repeat(rounds, |round| {
            let chunk = k.add(k.mul(k.value(round), k.value(workgroups)), k.value(number));
            let chunk = k.index(chunk, 0, rows.div_ceil(height) as i64 - 1);
            body(&self.rows_from(&(&self.columns.start + chunk * height), rows));
        });
    }

    /// The panel's column that is nearest to this one.
    pub fn nearest(&self, column: &Index) -> Index {
        let k = self.task.k;
        let Range { start, end } = &self.columns;
        either(k, k.less(column, start), start, &k.min_index(column, end - 1), end.max() as u64)
    }

    /// The place of one of the panel's columns along a row.
    pub fn lane_of(&self, column: &Index) -> Index {
        let k = self.task.k;
        k.index(k.value(column - &self.columns.start), 0, self.shape.width as i64 - 1)
    }

    /// What the thread beside this one has that is in the given lane.
    pub fn of_lane(&self, value: Number<'k>, lane: &Index) -> Number<'k> {
        let k = self.task.k;
        let first = k.thread() % k.cx.target.wave_size / self.shape.width * self.shape.width;
        value.map(|part| part.with(k.shuffle(part.val, &first + lane)))
    }

    /// Combines the threads that have one column. A barrier has to come before it runs again.
    pub fn reduce(&self, own: Tuple, combine: impl Fn(&[Element], &[Element]) -> Tuple) -> Tuple {
        let k = self.task.k;
        GroupLayout::new(k, self.groups(), self.shape.width).reduce_one(k, PartialReduction::new(own, true, combine))
    }
}
