//! Regions of scalars, such as combiners and comparators, as one thread evaluates them.

use ir::{Graph, Op, Region};
use kernel::{Compare, Scalar, Val};

use super::{At, Generator, KernelArrays, Variables, zero};
use crate::rewrite::ExcessPrecision;
use crate::scalar::Element;

/// The results of a region of scalars.
pub fn apply(kernel: &dyn KernelArrays, region: &Graph, arguments: &[Element]) -> Vec<Element> {
    let b = kernel.builder();
    let excess = ExcessPrecision::of_combiner(region);
    let generator = Generator::new(region, &excess, |_| None);
    let hold = |values: &[_], elements: &[Element]| {
        for (&value, &element) in values.iter().zip(elements) {
            generator.hold(value, move |_, _| element);
        }
    };
    let elements = |values: &[_]| -> Vec<_> {
        values.iter().map(|&value| generator.element(kernel, value, &At::scalar(b))).collect()
    };
    hold(region.parameters(), arguments);
    for (_, node) in region.nodes() {
        let results = match &node.op {
            Op::While { condition, body } => {
                let operands = elements(&node.operands);
                let (initial, invariants) = operands.split_at(node.results.len());
                let carries = Variables::new(b, initial);
                let run = |graph| apply(kernel, graph, &[&carries.get(b), invariants].concat());
                let rounded = |next: Vec<Element>| next.iter().map(|carry| carry.rounded(b)).collect::<Vec<_>>();
                b.repeat_while(|| run(condition)[0].parts()[0], || carries.set(b, &rounded(run(body))));
                carries.get(b)
            }
            Op::Case { branches } => {
                let operands = elements(&node.operands);
                let zeros: Vec<_> = node.results.iter().map(|&result| zero(b, region.dtype(result))).collect();
                let results = Variables::new(b, &zeros);
                take_branch(kernel, operands[0].parts()[0], branches, |branch| {
                    results.set(b, &apply(kernel, branch, &operands[1..]));
                });
                results.get(b)
            }
            _ => continue,
        };
        hold(&node.results, &results);
    }
    elements(&region.results).into_iter().map(Element::unfused).collect()
}

/// An index out of range takes the last branch.
fn take_branch(kernel: &dyn KernelArrays, index: Val, branches: &[Region], run: impl Fn(&Graph)) {
    let b = kernel.builder();
    for (number, branch) in branches.iter().enumerate() {
        let own = b.int(Scalar::I32, number as i64);
        let test = if number + 1 == branches.len() { Compare::ULe } else { Compare::Eq };
        b.when(b.compare(test, own, index), || run(branch));
    }
}
