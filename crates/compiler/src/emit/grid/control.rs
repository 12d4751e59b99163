//! A program's loops and branches. All of its threads take them together.

use ir::{Node, Value};
use kernel::Index;

use super::Program;
use super::product::Early;
use crate::generate::{At, Generator, Variables, takes_branch};
use crate::plan::grid::{Assignment, Branch, Loop, Place, Step, Uses};

impl Program<'_, '_> {
    /// Gives slots their values, and saves those that are in registers.
    fn give(&self, generator: &Generator, assignment: &Assignment, variables: &[Variables]) {
        self.before(&assignment.uses);
        self.assign(generator, &assignment.values);
        self.pending.borrow_mut().add(&assignment.uses);
        for (&(_, slot), variables) in assignment.values.iter().zip(variables) {
            self.slots.save(slot, variables);
        }
    }

    /// Puts what was saved back into the slots that a step keeps.
    fn restore(&self, step: &Step, variables: &[Variables]) {
        for (&(_, slot), variables) in step.kept.iter().zip(variables) {
            self.slots.restore(slot, variables);
        }
    }

    /// Runs a block that may be skipped, after which whatever was pending before it or within it still is.
    fn maybe(&self, run: impl FnOnce()) {
        let pending = self.pending.borrow().clone();
        let is_pool_read = self.is_pool_read.get();
        run();
        self.pending.borrow_mut().add(&pending);
        self.is_pool_read.set(self.is_pool_read.get() || is_pool_read);
    }

    pub(super) fn repeat(&self, outside: &Generator, node: &Node, own: &Loop, step: &Step) {
        let k = self.k;
        let variables = Vec::from_iter(step.kept.iter().map(|&(_, slot)| self.slots.variables(slot)));

        self.give(outside, &own.first, &variables);
        let uses = own.uses();
        self.before(&uses);
        let enter = |generator: &Generator| {
            for (&parameter, &(_, slot)) in generator.graph().parameters().iter().zip(&step.kept) {
                self.slots.hold(generator, parameter, slot);
            }
        };
        let iterate = |counter: Option<(Value, Index)>, early: &Early| {
            // The iteration before may have left it so.
            self.is_pool_read.set(!early.is_pipelined());
            self.restore(step, &variables);
            let body = Generator::nested(&own.body.graph, &own.body.excess, outside, &node.operands);
            enter(&body);
            if let Some((value, index)) = counter {
                body.hold_index(k, value, index);
            }
            self.run(&own.body, &body, early);
            self.give(&body, &own.next, &variables);
            self.advance(own, step);
            if !early.is_pipelined() {
                self.before(&uses);
            }
        };
        let condition = || Generator::nested(&own.condition.graph, &own.condition.excess, outside, &node.operands);
        self.maybe(|| match own.counter {
            Some((carry, bound)) => {
                let first = outside.index(k, node.operands[carry], &At::scalar(k));
                let count = k.max_index(condition().index(k, bound, &At::scalar(k)) - &first, 0);
                let counter = own.body.graph.parameters()[carry];
                self.count(outside, node, own, [&first, &count], |number, early| {
                    iterate(Some((counter, &first + number)), early)
                });
            }
            None => {
                let test = || {
                    self.restore(step, &variables);
                    let condition = condition();
                    enter(&condition);
                    self.is_pool_read.set(true);
                    self.run(&own.condition, &condition, &Early::default());
                    self.before(&own.test);
                    self.pending.borrow_mut().add(&own.test);
                    condition.element(k, own.condition.graph.results[0], &At::scalar(k)).parts()[0]
                };
                k.repeat_while(test, || self.maybe(|| iterate(None, &Early::default())));
            }
        });
        self.restore(step, &variables);
    }

    /// Copies the next values of the carries that are in memory into their places.
    fn advance(&self, own: &Loop, step: &Step) {
        let pairs = own.next.values.iter().zip(&step.kept).map(|(next, carry)| [next.1, carry.1]);
        for [next, carry] in pairs.filter(|&[next, _]| !self.slots.is_in_registers(next)) {
            let uses = Uses { reads: [Place::Slot(next)].into(), writes: [Place::Slot(carry)].into() };
            self.before(&uses);
            let (array, start) = self.slots.array(next).expect("it is in memory");
            let sweep = self.slots.sweep(carry);
            self.each_tile(sweep, |origin| {
                let points = self.points(sweep, origin, |_| {});
                let elements =
                    self.map(&points, |point| array.load_if(self.k, point.is_own, start + &point.at.position));
                self.slots.put(carry, &points, &elements);
            });
            self.pending.borrow_mut().add(&uses);
        }
    }

    pub(super) fn branch(&self, outside: &Generator, node: &Node, branches: &[Branch], step: &Step) {
        let k = self.k;
        let variables = Vec::from_iter(step.kept.iter().map(|&(_, slot)| self.slots.variables(slot)));
        let index = outside.element(k, node.operands[0], &At::scalar(k)).parts()[0];
        self.pending.borrow_mut().reads.extend(&step.uses.reads);
        for (number, Branch { block, results }) in branches.iter().enumerate() {
            let take = || {
                let generator = Generator::nested(&block.graph, &block.excess, outside, &node.operands[1..]);
                self.run(block, &generator, &Early::default());
                self.give(&generator, results, &variables);
            };
            self.maybe(|| k.when(takes_branch(k, index, number, branches.len()), take));
        }
        self.restore(step, &variables);
    }
}
