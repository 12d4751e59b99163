//! How a hero's operands lie in memory, and what is computed on their way from there.

use cranelift_entity::EntitySet;
use ir::{Op, Value};
use kernel::linearize;

use super::Described;
use crate::analysis::{dim_with_stride, is_movement};
use crate::cost::{VECTOR_BYTES, instructions};
use crate::fuse::{Read, Symbol};

impl Described<'_> {
    /// The dimension of an operand along which the largest array that it is computed from lies in memory.
    pub(super) fn contiguous_dim(&self, operand: usize) -> Option<usize> {
        let shape = &self.operand(operand).shape;
        let reads = self.fusion.reads.iter();
        let digits = reads.filter_map(|read| Some((read, read.contiguous_digit(Symbol::Operand(operand))?)));
        let (_, digit) = digits.max_by_key(|(read, _)| self.graph.ty(read.value).bytes())?;
        // Two 4-bit neighbours have one address.
        dim_with_stride(shape, digit.stride).or_else(|| dim_with_stride(shape, digit.stride / 2))
    }

    /// Whether an operand's elements are those of an array in memory, in aligned chunks along its contiguous dimension.
    pub(super) fn is_plain(&self, operand: usize) -> bool {
        self.is_plain_array(operand, self.node.operands[operand])
    }

    /// The same for those that come from one array of which the operand is made.
    pub(super) fn is_plain_array(&self, operand: usize, mut array: Value) -> bool {
        while !self.stored.contains(array) {
            let node = self.graph.def(array);
            let is_zero =
                |value| self.graph.literal(value).is_some_and(|literal| literal.bytes.iter().all(|&byte| byte == 0));
            match node.op {
                Op::Pad { .. } if is_zero(node.operands[1]) => {}
                Op::Pad { .. } | Op::Concatenate { .. } | Op::DynamicUpdateSlice => return false,
                ref op if is_movement(op) => {}
                _ => return false,
            }
            array = node.operands[0];
        }
        let shape = &self.operand(operand).shape;
        let chunk = VECTOR_BYTES / self.operand(operand).dtype.bytes();
        let Some(along) = self.contiguous_dim(operand).filter(|&dim| shape[dim].is_multiple_of(chunk)) else {
            return false;
        };
        let symbol = Symbol::Operand(operand);
        let is_chunk = |read: &Read| {
            let coordinate = |dim: usize| match dim == along {
                true => Symbol::Coordinate(dim).below(shape[dim] / chunk) * chunk,
                false => Symbol::Coordinate(dim).below(shape[dim]),
            };
            let first = linearize(&Vec::from_iter((0..shape.len()).map(coordinate)), shape);
            let [start, last] =
                [0, chunk - 1].map(|step| read.position_at(&[(symbol, &(&first + step * ir::strides(shape)[along]))]));
            (&start % chunk).as_constant() == Some(0) && (last - start).as_constant() == Some(chunk as i64 - 1)
        };
        self.fusion
            .reads
            .iter()
            .any(|read| read.value == array && read.contiguous_digit(symbol).is_some() && is_chunk(read))
    }

    /// For one element of an operand.
    pub(super) fn prologue_instructions(&self, operand: usize) -> u64 {
        let mut seen = EntitySet::new();
        let mut open = vec![self.node.operands[operand]];
        let mut total = 0;
        while let Some(value) = open.pop() {
            let node = self.graph.def(value);
            if !self.stored.contains(value) && seen.insert(value) {
                total += if is_movement(&node.op) { 0 } else { instructions::of_node(self.graph, node) };
                open.extend(&node.operands);
            }
        }
        total
    }
}
