//! The loops and branches of a user's kernel.

use ir::{Graph, Node, Op, Region, Value};

use super::reads::Scope;
use super::steps::Planner;
use super::{Action, Block, Place, Step, Uses};
use crate::analysis::counts_up;
use crate::error::Error;

/// Gives each of some slots a value, in the slot's own sweep.
pub struct Assignment {
    pub values: Vec<(Value, usize)>,
    pub uses: Uses,
}

/// Its carries are the slots that its step keeps.
pub struct Loop {
    pub first: Assignment,
    pub condition: Block,
    /// What the condition's result reads.
    pub test: Uses,
    pub body: Block,
    /// The body's results go to slots of their own, since they may be made of the carries that they replace.
    pub next: Assignment,
    /// The carry that counts up by one, and the value in the condition that it stays below.
    pub counter: Option<(usize, Value)>,
    /// The copies in LDS of each operand that is loaded ahead, or zero.
    pub stages: u32,
}

pub struct Branch {
    pub block: Block,
    pub results: Assignment,
}

impl Loop {
    /// All that an iteration reads and writes.
    pub fn uses(&self) -> Uses {
        let mut all = self.body.uses();
        for uses in [&self.condition.uses(), &self.test, &self.next.uses] {
            all.add(uses);
        }
        all.reads.extend(&self.next.uses.writes);
        all.writes.extend(&self.first.uses.writes);
        all
    }
}

impl Planner<'_> {
    fn assign(&self, scope: &Scope, values: &[Value], slots: &[usize]) -> Assignment {
        let mut uses = Uses::default();
        for (&value, &slot) in values.iter().zip(slots) {
            self.read(scope, &[value], &self.sweep_of(slot), &mut uses);
            uses.writes.insert(Place::Slot(slot));
        }
        Assignment { values: values.iter().copied().zip(slots.iter().copied()).collect(), uses }
    }

    fn slots_for(&self, graph: &Graph, values: &[Value]) -> Vec<usize> {
        values.iter().map(|&value| self.slot(graph.ty(value), graph.def(value))).collect()
    }

    pub(super) fn repeat(
        &self,
        scope: &Scope,
        node: &Node,
        [condition, body]: [&Region; 2],
        step: &mut Step,
    ) -> Result<(), Error> {
        let first_slot = self.slots.borrow().len();
        let [carries, following] = [(); 2].map(|()| self.slots_for(scope.graph, &node.results));
        self.twins.borrow_mut().extend(carries.iter().zip(&following).map(|(&carry, &next)| [carry, next]));
        let first = self.assign(scope, &node.operands[..carries.len()], &carries);
        let outside = Some((scope, &node.operands[..], &carries[..]));
        let (condition, test) = self.block(condition, outside, |own| {
            let mut uses = Uses::default();
            self.read(own, &own.graph.results, &self.sweeps.natural(&[]), &mut uses);
            Ok(uses)
        })?;
        let (mut body, next) = self.block(body, outside, |own| Ok(self.assign(own, &own.graph.results, &following)))?;
        let counter = counter(&condition.graph, &body.graph).filter(|_| condition.steps.is_empty());
        let stages = counter.map_or(0, |(carry, _)| self.pipeline(&mut body, first_slot, carries[carry]));
        step.kept = node.results.iter().copied().zip(carries).collect();
        let own = Loop { first, condition, test, body, next, counter, stages };
        step.uses = own.uses();
        step.uses.add(&own.first.uses);
        step.action = Action::Loop(own.into());
        Ok(())
    }

    pub(super) fn branch(&self, scope: &Scope, node: &Node, regions: &[Region], step: &mut Step) -> Result<(), Error> {
        self.read(scope, &node.operands[..1], &self.sweeps.natural(&[]), &mut step.uses);
        let slots = self.slots_for(scope.graph, &node.results);
        let mut branches = Vec::new();
        for region in regions {
            let outside = Some((scope, &node.operands[1..], &[][..]));
            let (block, results) =
                self.block(region, outside, |own| Ok(self.assign(own, &own.graph.results, &slots)))?;
            step.uses.add(&block.uses());
            step.uses.add(&results.uses);
            branches.push(Branch { block, results });
        }
        step.kept = node.results.iter().copied().zip(slots).collect();
        step.action = Action::Branch(branches);
        Ok(())
    }
}

/// As [`counts_up`], if the bound never changes.
fn counter(condition: &Graph, body: &Graph) -> Option<(usize, Value)> {
    counts_up(condition, body).filter(|&(_, bound)| match condition.def(bound).op {
        Op::Parameter(number) => number >= body.results.len(),
        ref op => matches!(op, Op::Constant(_)),
    })
}
