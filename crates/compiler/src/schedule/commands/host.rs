//! The host's other steps: transfers, custom calls, exchanges, sends and receives.

use ir::{CustomCall, Node, Op, Value};

use super::{Lowering, exchange};
use crate::command::{Array, Call, Command, Tier, Transfer, Window};

impl Lowering<'_> {
    pub(super) fn transfer(&mut self, node: &Node, transfer: ir::Transfer) {
        let result = node.results[0];
        let bytes = self.graph.dtype(result).bytes() as i64;
        let trips = self.trips;
        let window = |is_of_source, first: u64, step: i64| {
            let iterations = (step != 0).then_some(0..trips);
            Some(Window { is_of_source, offset: first as i64 * bytes, stride: step * bytes, iterations })
        };
        let array = match transfer {
            ir::Transfer::To(_) if self.filling(result).is_some() => self.array(result),
            ir::Transfer::To(kind) => {
                let from = self.array(node.operands[0]);
                if self.arrays.tier(from.id) == kind.into() {
                    from
                } else {
                    let to = self.temporary_in(kind.into(), result);
                    self.copy(from, to);
                    to
                }
            }
            ir::Transfer::Load { first, step } => {
                let from = self.array(node.operands[0]).id;
                let to = self.temporary(result);
                self.commands.push(Transfer { from, to: to.id, window: window(true, first, step) }.into());
                to
            }
            ir::Transfer::Store { first, step } => {
                let from = self.array(node.operands[1]).id;
                let to = self.own_copy(node.operands[0], Some(Tier::Host));
                self.commands.push(Transfer { from, to: to.id, window: window(false, first, step) }.into());
                to
            }
        };
        self.stored[result] = Some(array);
    }

    pub(super) fn custom_call(&mut self, node: &Node, call: &CustomCall) {
        let mut operands = Vec::new();
        for (number, &operand) in node.operands.iter().enumerate() {
            let mut array = self.array(operand);
            if call.aliases.contains(&Some(number)) || !self.arrays.suits_custom_call(array.id) {
                let own = self.temporary_in(Tier::Device, operand);
                self.copy(array, own);
                array = own;
            }
            operands.push(array.id);
        }
        let result = |(&value, alias): (&Value, &Option<usize>)| {
            let ty = self.graph.ty(value);
            let aliased = |operand: usize| Array { id: operands[operand], dtype: ty.dtype, length: ty.elements() };
            alias.map_or_else(|| self.temporary_in(Tier::Device, value), aliased)
        };
        let results = Vec::from_iter(node.results.iter().zip(&call.aliases).map(result));
        self.set_results(node, &results);
        let arrays = node.operands.iter().chain(&node.results).zip(&call.buffers);
        let mut types = Vec::from_iter(arrays.map(|(&array, view)| view.buffer_type(self.graph.ty(array))));
        let result_types = types.split_off(operands.len());
        self.commands.push(Command::Call(Call {
            site: executable::Call {
                callee: call.callee.clone(),
                operands: types,
                results: result_types,
                has_side_effect: call.has_side_effect,
            }
            .into(),
            operands,
            results: results.iter().map(|result| result.id).collect(),
            label: node.location.name.as_deref().unwrap_or(&call.callee.target).into(),
        }));
    }

    /// A node in which devices or the host meet, or one that only orders others.
    pub(super) fn meeting(&mut self, node: &Node) {
        if let (Op::Exchange(op), &[operand, output, table]) = (&node.op, &node.operands[..]) {
            let operands = [self.array(operand), self.array(table)];
            let result = self.own_copy(output, Some(Tier::Device));
            self.commands.push(exchange::command(op, &operands, result, self.arrays));
            return self.set_results(node, &[result]);
        }
        let operands = self.operands(node);
        if node.op == Op::Barrier {
            if operands.len() > 1 {
                self.commands.push(Command::Barrier(operands.iter().map(|operand| operand.id).collect()));
            }
            return self.set_results(node, &operands);
        }
        let results = self.new_results(node);
        self.commands.push(match &node.op {
            &Op::Send { channel } => Command::Send { channel, from: operands[0].id },
            &Op::Receive { channel } => Command::Receive { channel, to: results[0].id },
            Op::Exchange(op) => exchange::command(op, &operands, results[0], self.arrays),
            _ => return,
        });
    }

    fn new_results(&mut self, node: &Node) -> Vec<Array> {
        let arrays: Vec<Array> = node.results.iter().map(|&result| self.temporary(result)).collect();
        self.set_results(node, &arrays);
        arrays
    }
}
