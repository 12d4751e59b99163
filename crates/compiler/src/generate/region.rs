//! Regions of scalars, such as combiners and comparators, as one thread evaluates them.

use ir::{Graph, Op};
use kernel::{Builder, Compare, Scalar, Val};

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
                for (number, branch) in branches.iter().enumerate() {
                    b.when(takes_branch(b, operands[0].parts()[0], number, branches.len()), || {
                        results.set(b, &apply(kernel, branch, &operands[1..]));
                    });
                }
                results.get(b)
            }
            _ => continue,
        };
        hold(&node.results, &results);
    }
    elements(&region.results).into_iter().map(Element::unfused).collect()
}

/// Whether `index` takes the branch with this number, of `count`. One that is out of range takes the last.
pub fn takes_branch(b: &Builder, index: Val, number: usize, count: usize) -> Val {
    let test = if number + 1 == count { Compare::ULe } else { Compare::Eq };
    b.compare(test, b.int(Scalar::I32, number as i64), index)
}
