//! The routines that have a thread for each element of a matrix.

use kernel::Index;

use super::Task;
use crate::emit::linalg::origin;
use crate::emit::number::Number;
use crate::plan::blocked::View;

fn fill<'k>(task: &Task<'k, '_>, to: View, element: impl FnOnce(&Index, &Index) -> Number<'k>) {
    let columns = to.batch.columns;
    task.k.within(&task.thread(), to.batch.rows * columns, |position| {
        let [row, column] = [&position / columns, &position % columns];
        task.writer(to).set(&row, &column, element(&row, &column));
    });
}

/// A transposed source is square.
pub fn copy(task: &Task, from: View, to: View) {
    let k = task.k;
    let [rows, columns] = [from.batch.rows, from.batch.columns];
    fill(task, to, |row, column| {
        let element = task.reader(from).get(k.min_index(row, rows - 1), k.min_index(column, columns - 1));
        element.only_if(k.and(k.less(row, rows), k.less(column, columns)))
    });
}

pub fn identity(task: &Task, to: View) {
    fill(task, to, |row, column| Number::identity(task.k, to.batch.dtype, row, column));
}

pub fn permutation(task: &Task, pivots: View, to: View) {
    fill(task, to, |_, row| origin(task.k, pivots.batch.columns, row, |j| task.reader(pivots).get(0, j).re).into());
}
