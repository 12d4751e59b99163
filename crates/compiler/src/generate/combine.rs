//! Elements that one thread combines from several: short reductions, windows, products and bit casts.

use ir::{BinaryOp, DType, Node, Op};
use kernel::{Builder, Cast, Index, Scalar, Val, delinearize};

use super::{At, Generator, KernelArrays, Variables, apply, choose, select_all, zero};
use crate::analysis::{UNROLLED_STEPS, combined_shape};
use crate::scalar::{self, Element};

impl Generator<'_> {
    /// What a reduction, a window or a product starts from.
    pub fn initial(&self, kernel: &dyn KernelArrays, node: &Node) -> Vec<Element> {
        let b = kernel.builder();
        match node.op {
            Op::Dot(_) => vec![zero(b, self.graph.dtype(node.results[0]))],
            _ => node.operands[node.results.len()..].iter().map(|&x| self.element(kernel, x, &At::scalar(b))).collect(),
        }
    }

    /// The elements that a reduction takes in at one step towards the element at `at`.
    pub fn terms(&self, kernel: &dyn KernelArrays, node: &Node, at: &At, step: &[Index]) -> Vec<Element> {
        let sources = self.sources(kernel, node, at, step);
        sources.iter().filter_map(|source| self.source(kernel, source, at.mask).1).collect()
    }

    /// The totals after one more step towards the element at `at`.
    pub fn advance(
        &self,
        kernel: &dyn KernelArrays,
        node: &Node,
        at: &At,
        step: &[Index],
        totals: &[Element],
    ) -> Vec<Element> {
        let b = kernel.builder();
        let each: Vec<_> =
            self.sources(kernel, node, at, step).iter().map(|x| self.source(kernel, x, at.mask)).collect();
        let Some(terms) = each.iter().map(|term| term.1).collect::<Option<Vec<Element>>>() else {
            return totals.into();
        };
        let next = match node.op.regions().first() {
            Some(combine) => apply(kernel, combine, &[totals, &terms].concat()),
            None => vec![multiply_add(b, terms[0], terms[1], totals[0])],
        };
        select_all(b, each[0].0, &next, totals)
    }

    pub(super) fn combine(&self, kernel: &dyn KernelArrays, node: &Node, at: &At) -> Vec<Element> {
        let b = kernel.builder();
        let initial = self.initial(kernel, node);
        let shape = combined_shape(self.graph, node);
        let advance =
            |totals: Vec<Element>, step: Index| self.advance(kernel, node, at, &delinearize(&step, &shape), &totals);
        let steps: u64 = shape.iter().product();
        if steps <= UNROLLED_STEPS {
            return (0..steps).map(Index::from).fold(initial, advance);
        }
        let unrolled = [4, 3, 2].into_iter().find(|&count| steps.is_multiple_of(count)).unwrap_or(1);
        let totals = Variables::new(b, &initial);
        b.repeat(steps / unrolled, |iteration| {
            totals.set(b, &(0..unrolled).map(|step| &iteration * unrolled + step).fold(totals.get(b), &advance));
        });
        totals.get(b)
    }

    /// An element of a bit cast between types of different widths.
    pub(super) fn regroup_bits(&self, kernel: &dyn KernelArrays, node: &Node, at: &At) -> Element {
        let b = kernel.builder();
        let from = self.graph.dtype(node.operands[0]);
        let to = self.graph.dtype(node.results[0]);
        let operand = |step: &[Index]| {
            let element = self.source(kernel, &self.sources(kernel, node, at, step)[0], at.mask).1;
            element.expect("the operand of a bit cast always takes part")
        };
        let from_parts = scalar::storage(from).1 as u32;
        let to_parts = scalar::storage(to).1 as u32;
        let from_width = from.bits() / from_parts;
        let to_width = to.bits() / to_parts;
        let sources: Vec<Element> = match from.bits() < to.bits() {
            true => (0..to.bits() / from.bits()).map(|step| operand(&[step.into()])).collect(),
            false => vec![operand(&[])],
        };
        let widen = |part: Val| b.cast(Cast::Unsigned, b.bitcast(part, b.scalar(part).as_integer()), Scalar::I64);
        let words: Vec<Val> = sources.iter().flat_map(|source| source.to_storage(b)).map(widen).collect();
        let shift = |bits: u32| b.int(Scalar::I64, bits.into());
        let part = |number: u32| {
            let first = number * to_width;
            let scalar = scalar::storage(to).0;
            let pieces = (0..to_width.div_ceil(from_width)).map(|piece| {
                let word = b.lshr(words[(first / from_width + piece) as usize], shift(first % from_width));
                b.shl(word, shift(piece * from_width))
            });
            let bits = pieces.reduce(|low, high| b.or(low, high)).expect("a part has bits");
            let bits = b.and(bits, b.bits(Scalar::I64, u64::MAX >> (64 - to_width)));
            b.bitcast(b.cast(Cast::Unsigned, bits, scalar.as_integer()), scalar)
        };
        let results: Vec<Element> = (0..(from.bits() / to.bits()).max(1))
            .map(|number| (0..to_parts).map(|within| part(number * to_parts + within)).collect::<Vec<_>>())
            .map(|parts| Element::from_storage(b, to, &parts))
            .collect();
        choose(b, &results, at.coordinates.last().unwrap_or(&Index::zero()))
    }
}

fn multiply_add(b: &Builder, x: Element, y: Element, total: Element) -> Element {
    let dtype = total.dtype;
    let factors = [x, y].map(|x| x.as_type(b, dtype));
    let (multiply, add) =
        if dtype == DType::Bool { (BinaryOp::And, BinaryOp::Or) } else { (BinaryOp::Multiply, BinaryOp::Add) };
    scalar::apply(b, &Op::Binary(add), &[total, scalar::apply(b, &Op::Binary(multiply), &factors, dtype)], dtype)
}
