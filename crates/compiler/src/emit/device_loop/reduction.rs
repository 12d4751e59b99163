//! The reductions and products in a loop whose rows each have a workgroup.

use ir::{BinaryOp, DType, Op};
use kernel::{Index, delinearize};

use super::Writer;
use super::rows::KeptRow;
use crate::analysis::{combined_shape, may_repeat};
use crate::emit::combining::{GroupLayout, PartialReduction};
use crate::fuse::device_loop::LoopBlock;
use crate::fuse::{Root, Symbol};
use crate::generate::{Generator, Variables, select_all};
use crate::scalar::Element;

impl Writer<'_> {
    /// Threads that the results leave over share the steps of each.
    pub(super) fn reduction(&self, block: &LoopBlock, root: &Root, generator: &Generator) -> Vec<KeptRow> {
        let k = self.k;
        let graph = &block.graph;
        let threads = self.config.group_size;
        let node = graph.node(root.node);
        let results: Vec<KeptRow> = node.results.iter().map(|&result| self.keep(block, result)).collect();
        let distribution = results[0].distribution;
        let share = results[0].share;
        let shape = graph.shape(node.results[0]);
        let loop_shape = combined_shape(graph, node);
        let steps: u64 = loop_shape.iter().product();
        let dtype = graph.dtype(node.results[0]);
        let sum = ir::Builder::new().combiner(if dtype == DType::Bool { BinaryOp::Or } else { BinaryOp::Add }, dtype);
        let combine = node.op.regions().first().map_or(&*sum, |region| &***region);
        // Otherwise each thread starts from its first term, and the initial values enter once, at the end.
        let starts_from_initial =
            matches!(node.op, Op::Dot(_)) || may_repeat(graph, combine, &node.operands[node.results.len()..]);
        let size = match self.is_copied(share) {
            true if starts_from_initial => threads,
            true => threads.min(1 << steps.ilog2()),
            false => (threads / share.next_power_of_two()).clamp(1, steps.next_power_of_two() / 4),
        };
        // Neighbouring threads take whatever is adjacent in the largest array.
        let largest = root.reads.iter().max_by_key(|read| graph.ty(read.value).elements());
        let steps_are_adjacent =
            largest.is_some_and(|read| read.contiguous_digit(Symbol::Step).is_some_and(|digit| digit.stride == 1));
        let layout = GroupLayout::new(k, size, if steps_are_adjacent { 1 } else { threads / size });
        let groups = threads / size;
        let unroll = self.config.unroll;

        let total = |local: &Index| {
            let at = self.at(distribution, local, shape);
            let advance = |totals: Vec<Element>, iteration: Index| {
                let step = iteration * size + &layout.member;
                let place = delinearize(&k.min_index(&step, steps - 1), &loop_shape);
                select_all(k, k.less(step, steps), &generator.advance(k, node, &at, &place, &totals), &totals)
            };
            let initial = generator.initial(k, node);
            let (first, mut totals) = match starts_from_initial {
                true => (0, initial.clone()),
                false => (1, generator.terms(k, node, &at, &delinearize(&layout.member, &loop_shape))),
            };
            let iterations = steps.div_ceil(size);
            let looped = if self.config.unrolls { 0 } else { (iterations - first) / unroll * unroll };
            if looped > 0 {
                let variables = Variables::new(k, &totals);
                k.repeat(looped / unroll, |iteration| {
                    let start = iteration * unroll + first;
                    variables.set(k, &(0..unroll).map(|n| &start + n).fold(variables.get(k), &advance));
                });
                totals = variables.get(k);
            }
            let totals = (first + looped..iterations).map(Index::from).fold(totals, &advance);
            let totals = layout.reduce_one(k, PartialReduction::of_region(k, totals, combine));
            if starts_from_initial { totals } else { k.apply(combine, &[initial, totals].concat()) }
        };
        let is_writer = k.equal(&layout.member, 0);
        let write = |local: Index| {
            let mask = k.and(is_writer, k.less(&local, share));
            let local = k.min_index(local, share - 1);
            for (kept, x) in results.iter().zip(total(&local)) {
                self.put(kept, &[(local.clone(), mask, x)]);
            }
        };
        if self.is_copied(share) {
            let totals: Vec<Vec<Element>> = (0..share).map(|local| total(&local.into())).collect();
            for (result, kept) in results.iter().enumerate() {
                self.put(kept, &totals.iter().map(|each| (Index::zero(), is_writer, each[result])).collect::<Vec<_>>());
            }
        } else if self.config.unrolls {
            for iteration in 0..share.div_ceil(groups) {
                write(&layout.group + iteration * groups);
            }
        } else {
            k.repeat(share.div_ceil(groups), |iteration| write(iteration * groups + &layout.group));
        }
        results
    }
}
