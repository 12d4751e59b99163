//! A task's reads and writes of its matrix in a view, and of LDS.

use std::ops::Range;

use ir::DType;
use kernel::{Index, Val, delinearize};

use super::Task;
use crate::command::Array;
use crate::emit::KernelBuilder;
use crate::emit::number::Number;
use crate::generate::ArrayView;
use crate::plan::blocked::{Storage, View};

pub struct Access<'k, 'j> {
    k: &'k KernelBuilder<'j>,
    view: View,
    matrix: Index,
    /// An operand has none.
    pub memory: Option<ArrayView>,
}

impl<'k, 'j> Task<'k, 'j> {
    /// For elements that no thread writes before all have read them.
    pub fn reader(&self, view: View) -> Access<'k, 'j> {
        self.access(view, |array| self.k.input_apart(array))
    }

    pub fn writer(&self, view: View) -> Access<'k, 'j> {
        self.access(view, |array| self.k.output(array))
    }

    fn access(&self, view: View, declare: impl FnOnce(Array) -> ArrayView) -> Access<'k, 'j> {
        let array = match view.storage {
            Storage::Operand { .. } => None,
            Storage::Result(number) => Some(self.k.cx.result(number)),
            Storage::Scratch(number) => Some(self.scratch[number]),
        };
        Access { k: self.k, view, matrix: self.matrix.clone(), memory: array.map(declare) }
    }

    pub fn shared(&self, dtype: DType, length: u64) -> SharedNumbers<'k, 'j> {
        SharedNumbers { k: self.k, view: self.k.shared_elements(dtype, length) }
    }
}

impl<'k> Access<'k, '_> {
    fn stored(&self, row: impl Into<Index>, column: impl Into<Index>) -> [Index; 2] {
        if self.view.is_transposed { [column.into(), row.into()] } else { [row.into(), column.into()] }
    }

    pub fn get(&self, row: impl Into<Index>, column: impl Into<Index>) -> Number<'k> {
        let k = self.k;
        let [row, column] = self.stored(row, column);
        let place = self.view.batch.place(&self.matrix, &row, &column);
        let element = match (self.memory, self.view.storage) {
            (Some(memory), _) => memory.load(k, place),
            (None, Storage::Operand { number, .. }) if self.view.batch.rows == 1 => k.operand_at(number, place),
            (None, Storage::Operand { number, .. }) => {
                let shape = &k.cx.operand_type(number).shape;
                let batch = delinearize(&self.matrix, &shape[..shape.len() - 2]);
                k.operand(number, &[batch, vec![row.clone(), column.clone()]].concat())
            }
            (None, _) => unreachable!("all else is in memory"),
        };
        let number = Number::of(k, element);
        let number = if self.view.is_reflectors { number.of_reflector(&row, &column) } else { number };
        if self.view.is_conjugated { number.conj() } else { number }
    }

    /// Zero where `mask` is false, and the position may then be anything. It is not for an operand.
    pub fn get_if(&self, mask: Val, row: impl Into<Index>, column: impl Into<Index>) -> Number<'k> {
        let [row, column] = self.stored(row, column);
        let memory = self.memory.expect("it is in memory");
        Number::of(self.k, memory.load_if(self.k, mask, self.view.batch.place(&self.matrix, &row, &column)))
    }

    /// `length` elements of a row from the start of some columns on, with zeros beyond their end, in whole vectors.
    pub fn run(&self, row: &Index, columns: &Range<Index>, length: u64) -> Vec<Number<'k>> {
        let k = self.k;
        let bits = [&columns.start, &columns.end].map(|index| index.stride() | index.offset());
        let unit = 1u32 << (bits[0] | bits[1] | length as i64 | 4).trailing_zeros();
        let element = |offset: u64| {
            let start = &columns.start + offset / u64::from(unit) * u64::from(unit);
            let column = tile::clamp_run(k, &start, &columns.end, unit) + offset % u64::from(unit);
            self.get(row, column).only_if(k.less(&start, &columns.end))
        };
        (0..length).map(element).collect()
    }

    /// Sets neighbours in a row from the start of some columns on, as far as those go.
    pub fn set_run(&self, row: &Index, columns: &Range<Index>, values: Vec<Number<'k>>) {
        for (offset, value) in values.into_iter().enumerate() {
            let column = &columns.start + offset;
            self.set_if(self.k.less(&column, &columns.end), row, column, value);
        }
    }

    pub fn set(&self, row: impl Into<Index>, column: impl Into<Index>, value: impl Into<Number<'k>>) {
        self.set_if(self.k.bool(true), row, column, value);
    }

    pub fn set_if(&self, mask: Val, row: impl Into<Index>, column: impl Into<Index>, value: impl Into<Number<'k>>) {
        let [row, column] = self.stored(row, column);
        let memory = self.memory.expect("an operand is not written");
        let place = self.view.batch.place(&self.matrix, &row, &column);
        memory.store_if(self.k, mask, place, value.into().element(memory.dtype));
    }
}

pub struct SharedNumbers<'k, 'j> {
    k: &'k KernelBuilder<'j>,
    view: ArrayView,
}

impl<'k> SharedNumbers<'k, '_> {
    pub fn get(&self, position: impl Into<Index>) -> Number<'k> {
        Number::of(self.k, self.view.load(self.k, position))
    }

    pub fn set(&self, position: impl Into<Index>, value: impl Into<Number<'k>>) {
        self.view.store(self.k, position, value.into().element(self.view.dtype));
    }
}
