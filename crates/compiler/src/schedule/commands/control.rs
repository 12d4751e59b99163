//! The loops and branches that the host runs.

use ir::{Literal, Node, Op, Value};

use super::{Lowering, TO_HOST, of_plan};
use crate::analysis::{Counter, overwritten_carries, unshaped};
use crate::command::{Array, Command, Tier};
use crate::cost::fusion::SMALL_ARRAY;
use crate::plan::Plan;

impl Lowering<'_> {
    fn region(&self, plan: &Plan, parameters: &[Array], results: &[Array]) -> Vec<Command> {
        of_plan(plan, parameters, results, self.arrays, self.target)
    }

    pub(super) fn case(&mut self, node: &Node, branches: &[Plan]) {
        let operands = self.operands(node);
        let is_in_host = |branch: &Plan, number: usize| match branch
            .graph
            .def(unshaped(&branch.graph, branch.graph.results[number]))
            .op
        {
            Op::Parameter(own) => self.arrays.tier(operands[1 + own].id) == Tier::Host,
            ref op => *op == TO_HOST || matches!(op, Op::Transfer(ir::Transfer::Store { .. })),
        };
        let result = |(number, &result): (usize, &Value)| {
            let in_host = branches.iter().any(|branch| is_in_host(branch, number));
            self.temporary_in(if in_host { Tier::Host } else { Tier::Device }, result)
        };
        let results = Vec::from_iter(node.results.iter().enumerate().map(result));
        self.set_results(node, &results);
        let branches = branches.iter().map(|branch| self.region(branch, &operands[1..], &results)).collect();
        self.commands.push(Command::Case { index: operands[0].id, branches, is_exit: false });
    }

    /// The arrays of a loop's operands, of which the first are its carries. An `idle` counter has its last value.
    fn loop_operands(&mut self, node: &Node, idle: Option<Counter>) -> Vec<Array> {
        let overwritten = overwritten_carries(self.graph, node);
        let mut operands = Vec::new();
        for (number, &operand) in node.operands.iter().enumerate() {
            operands.push(match idle {
                Some(counter) if counter.carry == number => {
                    self.arrays.constant(&Literal::scalar(self.graph.dtype(operand), counter.last))
                }
                // A small one is computed anew from the old in each iteration.
                _ if number < node.results.len() => {
                    self.carry(operand, overwritten[number] && self.graph.ty(operand).elements() > SMALL_ARRAY)
                }
                _ => self.array(operand),
            });
        }
        self.set_results(node, &operands);
        operands
    }

    pub(super) fn counted_loop(&mut self, node: &Node, counter: Counter, is_idle: bool, body: &Plan) {
        let operands = self.loop_operands(node, is_idle.then_some(counter));
        let carries = &operands[..node.results.len()];
        let count = counter.trips;
        if count > 0 {
            let body =
                Lowering { trips: count, ..Lowering::new(body, self.arrays, self.target) }.run(&operands, carries);
            self.commands.push(Command::Repeat {
                count,
                body,
                carries: carries.iter().map(|carry| carry.id).collect(),
            });
        }
    }

    pub(super) fn conditional_loop(&mut self, node: &Node, condition: &Plan, body: &Plan, body_tests: bool) {
        let operands = self.loop_operands(node, None);
        let types = condition.graph.results.iter().map(|&flag| condition.graph.ty(flag));
        let flags: Vec<Array> = types.map(|ty| self.arrays.temporary(ty.dtype, ty.elements())).collect();
        let mut test = self.region(condition, &operands, &flags);
        let mut results = operands[..node.results.len()].to_vec();
        let carries = results.iter().chain(&flags).map(|carry| carry.id).collect();
        if body_tests {
            self.commands.append(&mut test);
            results.extend(&flags);
        }
        let body = self.region(body, &[&operands[..], &flags].concat(), &results);
        self.commands.push(Command::While { condition: test, predicate: flags[0].id, body, carries });
    }
}
