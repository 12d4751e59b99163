//! A program's loads, stores and atomics, none of which touches anything outside its array.

use ir::{AccessKind, AtomicOp, Grid, Node, Op};
use kernel::{Atomic, Builder, Compare, Index, Val, linearize};

use super::Program;
use super::slots::Slots;
use crate::emit::KernelBuilder;
use crate::generate::{ArrayView, Generator, Variable, zero};
use crate::plan::grid::{Step, Sweep};
use crate::scalar::{self, Element};

/// No position may be larger, even where it is masked.
const MAX_POSITION: i64 = 1 << 60;

pub struct Memories<'a, 'cx> {
    pub k: &'a KernelBuilder<'cx>,
    pub grid: &'a Grid,
    pub slots: &'a Slots<'a, 'cx>,
}

/// Which of its node's arrays a memory is.
enum Memory {
    Result(usize),
    Operand(usize),
    Scratch(usize),
}

impl Memories<'_, '_> {
    fn find(&self, memory: usize) -> (Memory, &[u64]) {
        let cx = self.k.cx;
        let Some(input) = memory.checked_sub(cx.node.results.len()) else {
            return (Memory::Result(memory), cx.graph.shape(cx.node.results[memory]));
        };
        let operand = input + self.grid.updated;
        match operand.checked_sub(cx.node.operands.len()) {
            None => (Memory::Operand(operand), cx.graph.shape(cx.node.operands[operand])),
            Some(scratch) => (Memory::Scratch(scratch), &self.grid.scratch[scratch].shape),
        }
    }

    /// The mask with the array's bounds in it, and coordinates whose position cannot overflow.
    fn guard(&self, shape: &[u64], mut mask: Val, coordinates: &[Index]) -> (Val, Vec<Index>) {
        let k = self.k;
        let mut guarded = Vec::new();
        for ((coordinate, &extent), stride) in coordinates.iter().zip(shape).zip(ir::strides(shape)) {
            let is_huge = coordinate.max().max(-coordinate.min()).saturating_mul(stride as i64) > MAX_POSITION;
            let coordinate =
                if is_huge { k.max_index(k.min_index(coordinate, extent), -1) } else { coordinate.clone() };
            mask = k.and(mask, k.and(k.bool(extent > 0), k.in_range(&coordinate, extent)));
            guarded.push(coordinate);
        }
        (mask, guarded)
    }

    /// An element of a result or of scratch: its array, whether it is accessed, and its position.
    fn locate(&self, memory: usize, mask: Val, coordinates: &[Index]) -> Option<(ArrayView, Val, Index)> {
        let (memory, shape) = self.find(memory);
        let (mask, coordinates) = self.guard(shape, mask, coordinates);
        let (array, start) = match memory {
            _ if self.k.as_constant(mask) == Some(0) => return None,
            Memory::Result(number) => (self.k.output(self.k.cx.result(number)), Index::zero()),
            Memory::Scratch(slot) => self.slots.array(slot).expect("scratch is in memory").clone(),
            Memory::Operand(_) => unreachable!("an input is only loaded"),
        };
        Some((array, mask, start + linearize(&coordinates, shape)))
    }

    pub fn load(&self, memory: usize, mask: Val, coordinates: &[Index]) -> Element {
        let k = self.k;
        let cx = k.cx;
        let (found, shape) = self.find(memory);
        let dtype = match found {
            Memory::Result(number) => cx.graph.dtype(cx.node.results[number]),
            Memory::Scratch(number) => self.grid.scratch[number].dtype,
            Memory::Operand(number) => {
                let (mask, coordinates) = self.guard(shape, mask, coordinates);
                let nothing = zero(k, cx.graph.dtype(cx.node.operands[number]));
                if k.as_constant(mask) == Some(0) {
                    return nothing;
                }
                return scalar::select(k, mask, k.operand_if(mask, number, &coordinates), nothing);
            }
        };
        self.locate(memory, mask, coordinates)
            .map_or_else(|| zero(k, dtype), |(array, mask, position)| array.load_if(k, mask, position))
    }
}

impl Program<'_, '_> {
    pub(super) fn write(&self, generator: &Generator, node: &Node, sweep: &Sweep, step: &Step) {
        let k = self.k;
        let Op::Access(access) = node.op else { unreachable!("a write is an access") };
        // Locks and counters are single elements, or are exchanged. Programs order their other accesses by them.
        let orders = match access.kind {
            AccessKind::Atomic(op) => {
                sweep.extents() == [1, 1] || matches!(op, AtomicOp::Exchange | AtomicOp::CompareExchange)
            }
            _ => false,
        };
        if orders {
            self.barrier();
        }
        self.each_tile(sweep, |origin| {
            let points = self.points(sweep, origin, |_| {});
            let writes = self.map(&points, |point| {
                let (mask, coordinates) = generator.accessed(k, node, &point.at);
                let values = node.operands[1..access.first_coordinate()]
                    .iter()
                    .map(|&value| generator.element(k, value, &point.at));
                (self.memories.locate(access.memory, k.and(mask, point.is_own), &coordinates), Vec::from_iter(values))
            });
            let mut olds = Vec::new();
            for (place, values) in writes {
                let old = Variable::new(k, zero(k, values[0].dtype));
                match (place, access.kind) {
                    (None, _) => {}
                    (Some((array, mask, position)), AccessKind::Atomic(op)) => k.when(mask, || {
                        let fence = || {
                            if orders {
                                k.fence()
                            }
                        };
                        fence();
                        old.set(k, atomic(k, op, array, &position, &values));
                        fence();
                    }),
                    (Some((array, mask, position)), _) => array.store_if(k, mask, position, values[0]),
                }
                olds.extend(step.kept.first().map(|_| old.get(k)));
            }
            for &(_, slot) in &step.kept {
                self.slots.put(slot, &points, &olds);
            }
        });
        if orders {
            self.barrier();
        }
    }
}

/// Gives the old element.
fn atomic(b: &Builder, op: AtomicOp, array: ArrayView, position: &Index, values: &[Element]) -> Element {
    let dtype = array.dtype;
    let stored = |element: Element| element.to_storage(b)[0];
    let words = array.buffer.view(array.buffer.scalar.as_integer());
    let word = |element: Element| b.bitcast(stored(element), words.scalar);
    let element = |word: Val| Element::from_storage(b, dtype, &[b.bitcast(word, array.buffer.scalar)]);
    let swap = |expected: Val, new: Val| b.atomic(Atomic::CompareExchange, words, position, b.vector(&[expected, new]));
    let on_words = match op {
        AtomicOp::Add => {
            return Element::from_storage(
                b,
                dtype,
                &[b.atomic(Atomic::Add, array.buffer, position, stored(values[0]))],
            );
        }
        AtomicOp::CompareExchange => return element(swap(word(values[0]), word(values[1]))),
        AtomicOp::Max | AtomicOp::Min if dtype.is_float() => {
            let extreme = Op::Binary(if op == AtomicOp::Max { ir::BinaryOp::Max } else { ir::BinaryOp::Min });
            let seen = b.var(b.bits(words.scalar, 0));
            let attempt = || {
                let expected = b.get(seen);
                let found = swap(expected, word(scalar::apply(b, &extreme, &[element(expected), values[0]], dtype)));
                b.set(seen, found);
                b.compare(Compare::Ne, found, expected)
            };
            b.repeat_while(attempt, || {});
            return element(b.get(seen));
        }
        AtomicOp::Max if dtype.is_signed() => Atomic::SMax,
        AtomicOp::Min if dtype.is_signed() => Atomic::SMin,
        AtomicOp::Max => Atomic::UMax,
        AtomicOp::Min => Atomic::UMin,
        AtomicOp::And => Atomic::And,
        AtomicOp::Or => Atomic::Or,
        AtomicOp::Xor => Atomic::Xor,
        AtomicOp::Exchange => Atomic::Exchange,
    };
    element(b.atomic(on_words, words, position, word(values[0])))
}
