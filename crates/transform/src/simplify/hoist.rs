//! Moves work that is the same in every iteration out of a loop.
//!
//! What fuses into its readers for nothing stays inside, since it would have to be stored and read back.

use cranelift_entity::SecondaryMap;
use ir::{Graph, Node, Op, Value, Values};
use rustc_hash::FxHashMap;

use super::Simplifier;

/// An elementwise operation that saves fewer bytes of reading is not worth a launch of its own.
const MIN_SAVING: u64 = 4096;

impl Simplifier {
    /// Computes some values of `body` before the loop, and returns them with their stand-ins. `stays` tells which of
    /// the loop's operands are invariant.
    pub(super) fn hoist(&mut self, body: &Graph, operands: &[Value], stays: &[bool]) -> (Vec<Value>, Vec<Value>) {
        // For each invariant value, the bytes that computing it inside the loop would read.
        let mut reads = SecondaryMap::<Value, Option<u64>>::new();
        let mut hoisted = Vec::new();
        for (_, node) in body.nodes() {
            let size: u64 = node.results.iter().fold(0, |sum, &result| body.ty(result).bytes().saturating_add(sum));
            let read = node.operands.iter().try_fold(0u64, |sum, &operand| Some(sum.saturating_add(reads[operand]?)));
            let cost = match (&node.op, read) {
                (&Op::Parameter(number), _) if stays[number] => size,
                (_, None) | (Op::Exchange(_) | Op::Spmd(_) | Op::Access(_), _) => continue,
                (op, _) if op.takes_tokens() => continue,
                (_, Some(read)) if pays(node, size, read) => {
                    hoisted.extend(&node.results);
                    size
                }
                (_, Some(read)) => read,
            };
            for &result in &node.results {
                reads[result] = Some(cost);
            }
        }

        let mut needed = SecondaryMap::<Value, bool>::new();
        for &value in &hoisted {
            needed[value] = true;
        }
        let mut nodes = Vec::new();
        for (_, node) in body.nodes().rev() {
            if node.results.iter().any(|&result| needed[result]) {
                for &operand in &node.operands {
                    needed[operand] = true;
                }
                nodes.push(node);
            }
        }
        let mut copies: FxHashMap<Value, Value> = body.parameters().iter().copied().zip(operands.to_vec()).collect();
        for node in nodes.into_iter().rev().filter(|node| !matches!(node.op, Op::Parameter(_))) {
            let operands: Values = node.operands.iter().map(|operand| copies[operand]).collect();
            let types = body.types(&node.results);
            self.b.location = node.location.clone();
            let results = self.node(node.op.clone(), &operands, &types);
            self.shared.extend(&results);
            copies.extend(node.results.iter().copied().zip(results));
        }
        let outside = hoisted.iter().map(|value| copies[value]).collect();
        (hoisted, outside)
    }
}

/// Whether to store the `size` bytes that a node gives, rather than read `read` bytes to compute them each time.
fn pays(node: &Node, size: u64, read: u64) -> bool {
    match node.op {
        Op::Dot(_) | Op::Convolution(_) | Op::Fft { .. } | Op::Linalg(_) | Op::RngBits(_) | Op::TopK => true,
        ref op if op.is_elementwise() => size.saturating_add(MIN_SAVING) <= read,
        ref op => !op.regions().is_empty(),
    }
}
