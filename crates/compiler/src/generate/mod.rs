//! Computes single elements of a graph's values in a kernel, following each one back to memory.
//!
//! An element is computed once for as long as its block stays open. A row that is unrolled over a thread's registers
//! therefore stays there from one reduction to the next, with no more said.

mod combine;
mod indices;
mod places;
mod region;

use std::cell::RefCell;
use std::rc::Rc;

use ir::{Graph, Literal, Node, Op, Value};
use kernel::{Binary, Builder, Cast, Index, Scalar, Val, delinearize, linearize};
pub use places::*;
pub use region::{apply, takes_branch};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::analysis::{SourceElement, is_movement, sources};
use crate::command::Array;
use crate::rewrite::{ExcessPrecision, Precision};
use crate::scalar::{self, Element};

/// The place of an element in its array.
#[derive(Clone)]
pub struct At {
    pub coordinates: Rc<[Index]>,
    /// In row-major order.
    pub position: Index,
    /// Holds only where the coordinates are in range. Elsewhere the element means nothing.
    pub mask: Val,
}

impl At {
    pub fn new(b: &Builder, mask: Val, coordinates: &[Index], shape: &[u64]) -> Self {
        let inside = |(at, &extent): (&Index, &u64)| at.min() >= 0 && at.max() < extent as i64;
        let mask = if coordinates.iter().zip(shape).all(inside) { b.bool(true) } else { mask };
        Self { coordinates: coordinates.into(), position: linearize(coordinates, shape), mask }
    }

    pub fn position(b: &Builder, mask: Val, position: &Index, shape: &[u64]) -> Self {
        Self::new(b, mask, &delinearize(position, shape), shape)
    }

    pub fn scalar(b: &Builder) -> Self {
        Self::new(b, b.bool(true), &[], &[])
    }
}

/// The kernel that a generator writes into.
pub trait KernelArrays {
    fn builder(&self) -> &Builder;
    fn array(&self, array: Array) -> ArrayView;
    fn literal(&self, literal: &Literal) -> ArrayView;
}

/// Gives the elements of a value that the kernel keeps at hand.
type Holder = Rc<dyn Fn(&dyn KernelArrays, &At) -> Element>;

/// An element: its value, its position and its mask.
type ElementKey = (Value, Index, Val);

/// Loads an element from one of a grid's memories, by its number, under a mask, and at coordinates that may be anything.
pub type Loader<'a> = &'a dyn Fn(usize, Val, &[Index]) -> Element;

pub struct Generator<'a> {
    graph: &'a Graph,
    excess: &'a ExcessPrecision,
    in_memory: Box<dyn Fn(Value) -> Option<Array> + 'a>,
    /// For a region: the generator of the graph around it, and what it passes for the parameters.
    outside: Option<(&'a Generator<'a>, &'a [Value])>,
    held: RefCell<FxHashMap<Value, Holder>>,
    /// Each element with the block that computed it.
    known: RefCell<FxHashMap<ElementKey, (Element, kernel::Scope)>>,
    /// Likewise for the integers that have been made into indices.
    indices: RefCell<FxHashMap<ElementKey, (Option<Index>, kernel::Scope)>>,
    loader: Option<Loader<'a>>,
}

impl<'a> Generator<'a> {
    pub fn new(graph: &'a Graph, excess: &'a ExcessPrecision, in_memory: impl Fn(Value) -> Option<Array> + 'a) -> Self {
        Self {
            graph,
            excess,
            in_memory: Box::new(in_memory),
            outside: None,
            held: RefCell::default(),
            known: RefCell::default(),
            indices: RefCell::default(),
            loader: None,
        }
    }

    /// For the body of a grid.
    pub fn of_grid(body: &'a Graph, excess: &'a ExcessPrecision, loader: Loader<'a>) -> Self {
        Self { loader: Some(loader), ..Self::new(body, excess, |_| None) }
    }

    /// For a region whose parameters are `arguments`, unless they are held.
    pub fn nested(
        region: &'a Graph,
        excess: &'a ExcessPrecision,
        outside: &'a Generator<'a>,
        arguments: &'a [Value],
    ) -> Self {
        Self { outside: Some((outside, arguments)), loader: outside.loader, ..Self::new(region, excess, |_| None) }
    }

    pub fn graph(&self) -> &'a Graph {
        self.graph
    }

    /// From now on the elements of `value` come from `holder`.
    pub fn hold(&self, value: Value, holder: impl Fn(&dyn KernelArrays, &At) -> Element + 'static) {
        self.held.borrow_mut().insert(value, Rc::new(holder));
    }

    /// Runs `write` with `element` for whichever element of `value` is asked for.
    pub fn given(&self, value: Value, element: Element, write: impl FnOnce()) {
        let known = self.known.take();
        self.hold(value, move |_, _| element);
        write();
        self.held.borrow_mut().remove(&value);
        self.known.replace(known);
    }

    pub fn element(&self, kernel: &dyn KernelArrays, value: Value, at: &At) -> Element {
        let b = kernel.builder();
        let key = (value, at.position.clone(), at.mask);
        if let Some(&(element, _)) = self.known.borrow().get(&key).filter(|(_, scope)| b.is_open(*scope)) {
            return element;
        }
        let ty = self.graph.ty(value);
        let node = self.graph.def(value);
        let holder = self.held.borrow().get(&value).cloned();
        let element = match (&node.op, holder, (self.in_memory)(value)) {
            _ if ty.elements() == 0 => zero(b, ty.dtype),
            (_, Some(holder), _) => self.settled(b, value, holder(kernel, at)),
            (Op::Constant(literal), ..) if literal.is_splat() => scalar::constant(b, ty.dtype, &literal.bytes),
            (Op::Constant(literal), ..) => kernel.literal(literal).load_if(b, at.mask, &at.position),
            (Op::Parameter(number), _, None) => {
                let (outside, arguments) = self.outside.expect("a parameter is in memory, held or passed");
                outside.element(kernel, arguments[*number], at)
            }
            (Op::Iota { dim }, ..) => scalar::from_integer(b, b.value(&at.coordinates[*dim]), ty.dtype),
            (Op::Reshape, ..) | (_, _, None) => {
                let elements = self.compute(kernel, node, at);
                let mut known = self.known.borrow_mut();
                for (&result, &element) in node.results.iter().zip(&elements) {
                    known.insert((result, key.1.clone(), key.2), (self.settled(b, result, element), b.scope()));
                }
                return known[&key].0;
            }
            (_, _, Some(array)) => kernel.array(array).load_if(b, at.mask, &at.position),
        };
        self.known.borrow_mut().insert(key, (element, b.scope()));
        element
    }

    /// A newly computed element as its readers get it.
    fn settled(&self, b: &Builder, value: Value, element: Element) -> Element {
        match self.excess.of_value(value) {
            Precision::Unrounded => element,
            Precision::Wide => element.unfused(),
            Precision::Rounded => element.rounded(b),
        }
    }

    /// An element of each of a node's results.
    fn compute(&self, kernel: &dyn KernelArrays, node: &Node, at: &At) -> SmallVec<[Element; 1]> {
        let b = kernel.builder();
        let ty = self.graph.ty(node.results[0]);
        let keeps_width = || node.op == Op::Bitcast && self.graph.ty(node.operands[0]).rank() == ty.rank();
        let element = if node.op.is_elementwise() || keeps_width() {
            let operands: SmallVec<[Element; 3]> = node.operands.iter().map(|&x| self.element(kernel, x, at)).collect();
            scalar::apply(b, &node.op, &operands, ty.dtype)
        } else if is_movement(&node.op) {
            let mut chosen = None;
            for source in self.sources(kernel, node, at, &[]) {
                let (takes_part, element) = self.source(kernel, &source, at.mask);
                if let Some(element) = element {
                    chosen = Some(chosen.map_or(element, |other| scalar::select(b, takes_part, element, other)));
                }
            }
            chosen.unwrap_or_else(|| zero(b, ty.dtype))
        } else if let Op::Access(access) = node.op {
            let (mask, coordinates) = self.accessed(kernel, node, at);
            self.loader.expect("an access is in a grid")(access.memory, mask, &coordinates)
        } else if node.op == Op::Bitcast {
            self.regroup_bits(kernel, node, at)
        } else {
            return self.combine(kernel, node, at).into();
        };
        [element].into()
    }

    pub fn sources(
        &self,
        kernel: &dyn KernelArrays,
        node: &Node,
        at: &At,
        step: &[Index],
    ) -> SmallVec<[SourceElement; 2]> {
        sources(self.graph, node, &at.coordinates, step, &mut |indices, coordinates, most| {
            self.start(
                kernel,
                indices,
                &At::new(kernel.builder(), at.mask, &coordinates, self.graph.shape(indices)),
                most,
            )
        })
    }

    /// Whether a source takes part, and its element unless it never does.
    pub fn source(&self, kernel: &dyn KernelArrays, source: &SourceElement, mask: Val) -> (Val, Option<Element>) {
        let b = kernel.builder();
        let shape = self.graph.shape(source.value);
        let in_range = source.checked.iter().map(|&dim| b.in_range(&source.coordinates[dim], shape[dim]));
        let conditions = in_range.chain(source.remainders.iter().map(|remainder| b.equal(remainder, 0)));
        let takes_part = conditions.fold(b.bool(!shape.contains(&0)), |all, condition| b.and(all, condition));
        let element = (b.as_constant(takes_part) != Some(0)).then(|| {
            self.element(kernel, source.value, &At::new(b, b.and(mask, takes_part), &source.coordinates, shape))
        });
        (takes_part, element)
    }

    /// An element of an integer array as an index, clamped to `0..=most`.
    pub fn start(&self, kernel: &dyn KernelArrays, indices: Value, at: &At, most: u64) -> Index {
        if most == 0 {
            return Index::zero();
        }
        let b = kernel.builder();
        let element = self.element(kernel, indices, at);
        let narrow = if most <= i32::MAX as u64 { Scalar::I32 } else { Scalar::I64 };
        let wide = if element.dtype.bits() == 64 { Scalar::I64 } else { narrow };
        let unsigned = match element.dtype.is_signed() {
            true => b.binary(Binary::SMax, b.cast(Cast::Signed, element.parts()[0], wide), b.int(wide, 0)),
            false => b.cast(Cast::Unsigned, element.parts()[0], wide),
        };
        let clamped = b.binary(Binary::UMin, unsigned, b.int(wide, most as i64));
        b.index(b.cast(Cast::Unsigned, clamped, narrow), 0, most as i64)
    }
}
