//! One kernel being written: its arguments, and the elements of the values that are fused into it.

use std::cell::RefCell;
use std::ops::Deref;

use ir::{DType, Graph, Literal, Value};
use kernel::{Buffer, Builder, Index, Space, Val, delinearize};
use rustc_hash::FxHashMap;

use super::Job;
use super::output::Output;
use crate::generate::{At, Generator, Memory, View};
use crate::scalar::{self, Element};
use crate::schedule::{Array, ArrayId, Part};

/// Dereferences to the kernel's builder.
///
/// Where a mask is false, coordinates may be anything, nothing out of range is touched, and the element that comes
/// back means nothing. The bounds of an [`Index`] must be true whatever the mask.
pub struct Code<'a> {
    pub job: &'a Job<'a>,
    builder: Builder,
    generator: Generator<'a>,
    arguments: RefCell<Vec<ArrayId>>,
    buffers: RefCell<FxHashMap<ArrayId, (Buffer, Space)>>,
}

impl Deref for Code<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl<'a> Code<'a> {
    pub(super) fn new(job: &'a Job<'a>, workgroups: u64, threads: u32) -> Self {
        let in_memory = |value| job.stored[value].filter(|_| !job.group.roots.contains(&value));
        Self {
            job,
            builder: Builder::new(workgroups, threads),
            generator: Generator::new(job.graph, job.excess, in_memory),
            arguments: RefCell::default(),
            buffers: RefCell::default(),
        }
    }

    pub(super) fn finish(self) -> Part {
        Part { kernel: self.job.arrays.intern(self.builder.finish()), arguments: self.arguments.into_inner() }
    }

    fn argument(&self, array: Array, space: Space) -> View {
        let (scalar, parts) = scalar::storage(array.dtype);
        let (buffer, declared) = *self.buffers.borrow_mut().entry(array.id).or_insert_with(|| {
            self.arguments.borrow_mut().push(array.id);
            (self.memory(space, scalar, array.length * parts as u64), space)
        });
        assert!(space == Space::Input || declared == Space::Output, "an input of a kernel is written");
        View { buffer: buffer.view(scalar), dtype: array.dtype }
    }

    /// An array that this kernel only reads.
    pub fn input(&self, array: Array) -> View {
        self.argument(array, Space::Input)
    }

    /// An array that this kernel writes, and may read.
    pub fn output(&self, array: Array) -> View {
        self.argument(array, Space::Output)
    }

    /// A new array in LDS.
    pub fn shared_elements(&self, dtype: DType, length: u64) -> View {
        let (scalar, parts) = scalar::storage(dtype);
        View { buffer: self.shared(scalar, length * parts as u64), dtype }
    }

    pub fn generator(&self) -> &Generator<'a> {
        &self.generator
    }

    /// An element of any value that the job's operation depends on.
    pub fn element(&self, value: Value, at: &At) -> Element {
        self.generator.element(self, value, at)
    }

    pub fn operand(&self, number: usize, coordinates: &[Index]) -> Element {
        self.operand_if(self.bool(true), number, coordinates)
    }

    pub fn operand_if(&self, mask: Val, number: usize, coordinates: &[Index]) -> Element {
        let value = self.job.node.operands[number];
        self.element(value, &At::new(self, mask, coordinates, self.job.graph.shape(value)))
    }

    /// Gives an element of a result where `mask` holds. Each is given once.
    pub fn write_if(&self, mask: Val, number: usize, coordinates: &[Index], element: Element) {
        let (job, result) = (self.job, self.job.node.results[number]);
        let shape = job.graph.shape(result);
        let at = At::new(self, mask, coordinates, shape);
        if number > 0 {
            return self.output(job.result(number)).store_if(self, mask, &at.position, element);
        }
        self.generator.given(result, element, || {
            for output in Output::all(job, job.epilogue()) {
                let landing = job.group.landing.as_ref().filter(|_| !output.is_whole(result));
                let at = match (job.graph.shape(output.value), landing) {
                    (own, Some(landing)) => At::new(self, mask, &landing.place(coordinates, shape, own), own),
                    (own, None) if own == shape => at.clone(),
                    (own, None) => At::new(self, mask, &delinearize(&at.position, own), own),
                };
                output.store_if(self, mask, output.position(self, &at), self.element(output.value, &at));
            }
        });
    }

    /// The results of a region of scalars, such as a combiner or a comparator.
    pub fn apply(&self, region: &Graph, arguments: &[Element]) -> Vec<Element> {
        crate::generate::apply(self, region, arguments)
    }
}

impl Memory for Code<'_> {
    fn builder(&self) -> &Builder {
        self
    }

    fn array(&self, array: Array) -> View {
        self.input(array)
    }

    fn literal(&self, literal: &Literal) -> View {
        self.input(self.job.constant(literal))
    }
}
