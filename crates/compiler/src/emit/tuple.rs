//! One element of each of several arrays.

use ir::DType;
use kernel::{Builder, Index, Scalar, Val};

use crate::emit::KernelBuilder;
use crate::generate::{ArrayView, zero};
use crate::scalar::{Element, Expr, in_registers, register};

pub type Tuple = Vec<Element>;

pub fn dtypes(tuple: &[Element]) -> Vec<DType> {
    tuple.iter().map(|element| element.dtype).collect()
}

/// The scalars of all the elements, one after another.
pub fn parts(tuple: &[Element]) -> Vec<Val> {
    tuple.iter().flat_map(Element::parts).copied().collect()
}

/// The elements whose parts these scalars start with.
pub fn from_parts(dtypes: &[DType], mut scalars: &[Val]) -> Tuple {
    let mut tuple = Vec::new();
    for &dtype in dtypes {
        let (parts, rest) = scalars.split_at(register(dtype).1);
        tuple.push(Element::from_parts(dtype, parts));
        scalars = rest;
    }
    tuple
}

pub fn zeros(b: &Builder, dtypes: &[DType]) -> Tuple {
    dtypes.iter().map(|&dtype| zero(b, dtype)).collect()
}

/// The types in which a tuple is stored without being rounded.
pub fn unrounded(dtypes: &[DType]) -> Vec<DType> {
    dtypes.iter().map(|&dtype| in_registers(dtype)).collect()
}

/// The same registers as elements of other types.
pub fn relabel(tuple: &[Element], dtypes: &[DType]) -> Tuple {
    tuple.iter().zip(dtypes).map(|(element, &dtype)| Element::from_parts(dtype, element.parts())).collect()
}

/// An `I32` or `I64` as an element.
pub fn integer(x: Expr) -> Element {
    Element::from_parts(if x.scalar() == Scalar::I64 { DType::I64 } else { DType::I32 }, &[x.val])
}

/// An array of tuples in LDS.
pub struct LdsTuples<'b> {
    b: &'b Builder,
    views: Vec<ArrayView>,
}

impl<'b> LdsTuples<'b> {
    pub fn new(k: &'b KernelBuilder, dtypes: &[DType], length: u64) -> Self {
        Self { b: k, views: dtypes.iter().map(|&dtype| k.shared_elements(dtype, length)).collect() }
    }

    pub fn get(&self, index: impl Into<Index>) -> Tuple {
        let index = index.into();
        self.views.iter().map(|view| view.load(self.b, &index)).collect()
    }

    pub fn set(&self, index: impl Into<Index>, tuple: &[Element]) {
        let index = index.into();
        for (view, &element) in self.views.iter().zip(tuple) {
            view.store(self.b, &index, element);
        }
    }
}
