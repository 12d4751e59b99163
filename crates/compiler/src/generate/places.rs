//! Where a kernel keeps elements: arrays in memory, variables, and the registers of other lanes.

use ir::DType;
use kernel::{Buffer, Builder, Index, Val, Var};
use smallvec::SmallVec;

use crate::scalar::{self, Element};

/// An array of elements in device memory or LDS, in their stored form.
#[derive(Clone, Copy, Debug)]
pub struct ArrayView {
    pub buffer: Buffer,
    pub dtype: DType,
}

impl ArrayView {
    pub fn load(self, b: &Builder, position: impl Into<Index>) -> Element {
        self.load_if(b, b.bool(true), position)
    }

    /// All bits are zero where `mask` is false.
    pub fn load_if(self, b: &Builder, mask: Val, position: impl Into<Index>) -> Element {
        let parts = scalar::storage(self.dtype).1;
        let first = position.into() * parts;
        let stored: SmallVec<[Val; 2]> = (0..parts).map(|part| b.load_if(mask, self.buffer, &first + part)).collect();
        Element::from_storage(b, self.dtype, &stored)
    }

    pub fn store(self, b: &Builder, position: impl Into<Index>, element: Element) {
        self.store_if(b, b.bool(true), position, element);
    }

    pub fn store_if(self, b: &Builder, mask: Val, position: impl Into<Index>, element: Element) {
        assert_eq!(element.dtype, self.dtype, "an element is stored as another type");
        let stored = element.to_storage(b);
        let first = position.into() * stored.len();
        for (part, &value) in stored.iter().enumerate() {
            b.store_if(mask, self.buffer, &first + part, value);
        }
    }
}

/// An element in one thread's registers that can be assigned again.
#[derive(Clone)]
pub struct Variable {
    dtype: DType,
    parts: SmallVec<[Var; 2]>,
}

impl Variable {
    pub fn new(b: &Builder, initial: Element) -> Self {
        Self { dtype: initial.dtype, parts: initial.parts().iter().map(|&part| b.var(part)).collect() }
    }

    pub fn get(&self, b: &Builder) -> Element {
        let parts: SmallVec<[Val; 2]> = self.parts.iter().map(|&part| b.get(part)).collect();
        Element::from_parts(self.dtype, &parts)
    }

    pub fn set(&self, b: &Builder, element: Element) {
        for (&part, &value) in self.parts.iter().zip(element.parts()) {
            b.set(part, value);
        }
    }
}

/// Several variables that change together, such as the accumulators of a reduction with several inputs.
#[derive(Clone)]
pub struct Variables(Vec<Variable>);

impl Variables {
    pub fn new(b: &Builder, initial: &[Element]) -> Self {
        Self(initial.iter().map(|&element| Variable::new(b, element)).collect())
    }

    pub fn get(&self, b: &Builder) -> Vec<Element> {
        self.0.iter().map(|variable| variable.get(b)).collect()
    }

    pub fn set(&self, b: &Builder, elements: &[Element]) {
        for (variable, &element) in self.0.iter().zip(elements) {
            variable.set(b, element);
        }
    }
}

/// The element whose parts are what `change`, such as a shuffle, makes of this one's.
pub fn map_parts(element: Element, change: impl Fn(Val) -> Val) -> Element {
    let parts: SmallVec<[Val; 2]> = element.parts().iter().map(|&part| change(part)).collect();
    Element::from_parts(element.dtype, &parts)
}

pub fn select_all(b: &Builder, condition: Val, on_true: &[Element], on_false: &[Element]) -> Vec<Element> {
    on_true.iter().zip(on_false).map(|(&x, &y)| scalar::select(b, condition, x, y)).collect()
}

/// The one of `elements` with the given number; any of them if that is out of range.
pub fn choose(b: &Builder, elements: &[Element], number: &Index) -> Element {
    let choices = elements.iter().enumerate().skip(1);
    choices.fold(elements[0], |chosen, (own, &element)| scalar::select(b, b.equal(number, own), element, chosen))
}

pub fn zero(b: &Builder, dtype: DType) -> Element {
    scalar::constant(b, dtype, &[0; 16][..dtype.bytes() as usize])
}
