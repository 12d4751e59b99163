//! One kernel being written: its arguments, and the elements of the values that are fused into it.

use std::cell::RefCell;
use std::ops::Deref;

use ir::{DType, Graph, Literal, Value};
use kernel::{Buffer, Builder, Index, Space, Val, delinearize};
use rustc_hash::FxHashMap;

use super::EmitContext;
use super::output::Output;
use crate::command::{Array, ArrayId, Part};
use crate::fuse::FusionKind;
use crate::generate::{ArrayView, At, Generator, KernelArrays};
use crate::scalar::{self, Element};

/// Dereferences to the kernel's builder.
///
/// Where a mask is false, coordinates may be anything, nothing out of range is touched, and the element that comes
/// back means nothing. The bounds of an [`Index`] must be true whatever the mask.
pub struct KernelBuilder<'a> {
    pub cx: &'a EmitContext<'a>,
    builder: Builder,
    generator: Generator<'a>,
    arguments: RefCell<Vec<ArrayId>>,
    /// By their array, and whether they are [apart](KernelBuilder::input_apart).
    buffers: RefCell<FxHashMap<(ArrayId, bool), (Buffer, Space)>>,
}

impl Deref for KernelBuilder<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl<'a> KernelBuilder<'a> {
    pub(super) fn new(cx: &'a EmitContext<'a>, workgroups: u64, threads: u32) -> Self {
        let in_memory = |value| cx.stored[value].filter(|_| !cx.fusion.roots.contains(&value));
        Self {
            cx,
            builder: Builder::new(workgroups, threads),
            generator: Generator::new(cx.graph, cx.excess, in_memory),
            arguments: RefCell::default(),
            buffers: RefCell::default(),
        }
    }

    pub(super) fn finish(self) -> Part {
        Part { kernel: self.cx.arrays.intern(self.builder.finish()), arguments: self.arguments.into_inner() }
    }

    fn argument(&self, array: Array, space: Space, is_apart: bool) -> ArrayView {
        let (scalar, parts) = scalar::storage(array.dtype);
        let (buffer, declared) = *self.buffers.borrow_mut().entry((array.id, is_apart)).or_insert_with(|| {
            self.arguments.borrow_mut().push(array.id);
            (self.memory(space, scalar, array.length * parts as u64), space)
        });
        assert!(space == Space::Input || declared == Space::Output, "an input of a kernel is written");
        ArrayView { buffer: buffer.view(scalar), dtype: array.dtype }
    }

    /// An array that this kernel only reads.
    pub fn input(&self, array: Array) -> ArrayView {
        self.argument(array, Space::Input, false)
    }

    /// An array that this kernel may also write, but no element of it before all reads of that element through this view.
    pub fn input_apart(&self, array: Array) -> ArrayView {
        self.argument(array, Space::Input, true)
    }

    /// An array that this kernel writes, and may read.
    pub fn output(&self, array: Array) -> ArrayView {
        self.argument(array, Space::Output, false)
    }

    /// A new array in LDS.
    pub fn shared_elements(&self, dtype: DType, length: u64) -> ArrayView {
        let (scalar, parts) = scalar::storage(dtype);
        ArrayView { buffer: self.shared(scalar, length * parts as u64), dtype }
    }

    pub fn generator(&self) -> &Generator<'a> {
        &self.generator
    }

    /// An element of any value that the fusion depends on.
    pub fn element(&self, value: Value, at: &At) -> Element {
        self.generator.element(self, value, at)
    }

    pub fn operand(&self, number: usize, coordinates: &[Index]) -> Element {
        self.operand_if(self.bool(true), number, coordinates)
    }

    pub fn operand_if(&self, mask: Val, number: usize, coordinates: &[Index]) -> Element {
        let value = self.cx.node.operands[number];
        self.element(value, &At::new(self, mask, coordinates, self.cx.graph.shape(value)))
    }

    /// Gives an element of one of the hero's results where `mask` holds. It goes through the result's epilogue, so each
    /// element of a streamed result is given once.
    pub fn write_if(&self, mask: Val, number: usize, coordinates: &[Index], element: Element) {
        let cx = self.cx;
        let FusionKind::Hero(_, epilogues) = &cx.fusion.kind else { unreachable!("only a hero gives its results") };
        let result = cx.node.results[number];
        let shape = cx.graph.shape(result);
        let at = At::new(self, mask, coordinates, shape);
        self.generator.given(result, element, || {
            for output in Output::all(cx, &epilogues[number].roots) {
                let permutation = epilogues[number].permutation.as_ref().filter(|_| !output.is_whole(result));
                let at = match (cx.graph.shape(output.value), permutation) {
                    (own, Some(permutation)) => At::new(self, mask, &permutation.place(coordinates, shape, own), own),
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

impl KernelArrays for KernelBuilder<'_> {
    fn builder(&self) -> &Builder {
        self
    }

    fn array(&self, array: Array) -> ArrayView {
        self.input(array)
    }

    fn literal(&self, literal: &Literal) -> ArrayView {
        self.input(self.cx.constant(literal))
    }
}
