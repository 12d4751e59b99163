//! Operands, results and tuples of arrays by row-major position.

use ir::{DType, TensorType};
use kernel::{Index, Val, delinearize};

use super::tuple::Tuple;
use crate::command::Array;
use crate::context::THREADS;
use crate::emit::{EmitContext, KernelBuilder};
use crate::scalar::{self, Element};

impl EmitContext<'_> {
    pub(super) fn operand_type(&self, number: usize) -> &TensorType {
        self.graph.ty(self.node.operands[number])
    }

    pub(super) fn result_type(&self, number: usize) -> &TensorType {
        self.graph.ty(self.node.results[number])
    }

    pub(super) fn result_dtypes(&self) -> Vec<DType> {
        self.node.results.iter().map(|&result| self.graph.dtype(result)).collect()
    }

    pub(super) fn scratch_tuples(&self, dtypes: &[DType], length: u64) -> Vec<Array> {
        dtypes.iter().map(|&dtype| self.scratch(dtype, length)).collect()
    }

    /// Launches a thread for each position up to `count`.
    pub(super) fn each(&self, count: u64, body: impl FnOnce(&KernelBuilder, Index)) {
        let threads = count.min(THREADS);
        self.launch(count.div_ceil(threads), threads as u32, |k| {
            k.within(&k.global_thread(), count, |position| body(k, position));
        });
    }

    /// Fills one array with the converted elements of another, unless the two are one.
    pub(super) fn convert(&self, from: Array, to: Array) {
        if from != to {
            self.each(from.length, |k, at| {
                k.output(to).store(k, &at, scalar::convert(k, k.input(from).load(k, &at), to.dtype));
            });
        }
    }
}

impl KernelBuilder<'_> {
    pub(super) fn operand_at(&self, number: usize, position: impl Into<Index>) -> Element {
        self.operand(number, &delinearize(&position.into(), &self.cx.operand_type(number).shape))
    }

    pub(super) fn write_at(&self, mask: Val, number: usize, position: impl Into<Index>, element: Element) {
        self.write_if(mask, number, &delinearize(&position.into(), &self.cx.result_type(number).shape), element);
    }

    /// Gives an element of each result.
    pub(super) fn write_tuple(&self, mask: Val, position: &Index, tuple: &[Element]) {
        for (number, &element) in tuple.iter().enumerate() {
            self.write_at(mask, number, position, element);
        }
    }

    /// From arrays that this kernel does not write.
    pub(super) fn load_tuple(&self, arrays: &[Array], position: &Index) -> Tuple {
        arrays.iter().map(|&array| self.input(array).load(self, position)).collect()
    }

    pub(super) fn store_tuple(&self, mask: Val, arrays: &[Array], position: &Index, tuple: &[Element]) {
        for (&array, &x) in arrays.iter().zip(tuple) {
            self.output(array).store_if(self, mask, position, x);
        }
    }
}
