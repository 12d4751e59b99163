//! How a thread group keeps its row of an array, and how its threads share the elements.

use ir::Value;
use kernel::{Index, Val};

use super::Writer;
use crate::fuse::device_loop::{Distribution, LoopBlock};
use crate::generate::{ArrayView, At, Generator, Variables, choose, zero};
use crate::scalar::Element;

/// Where a group keeps its row of an array that changes.
#[derive(Clone)]
pub enum RowStorage {
    /// Each thread has the whole row.
    Registers(Variables),
    Lds(ArrayView),
}

#[derive(Clone)]
pub struct KeptRow {
    pub storage: RowStorage,
    pub distribution: Distribution,
    pub share: u64,
}

/// An element that a thread has computed: its number in the row, and whether it is this thread's to write.
pub type Piece = (Index, Val, Element);

/// The carries that a group keeps, each with its number.
pub fn kept_carries(carries: &[Option<KeptRow>]) -> impl Iterator<Item = (usize, &KeptRow)> {
    carries.iter().enumerate().filter_map(|(number, kept)| Some((number, kept.as_ref()?)))
}

impl Writer<'_> {
    pub(super) fn is_copied(&self, share: u64) -> bool {
        share <= self.config.max_copied
    }

    pub(super) fn keep(&self, block: &LoopBlock, value: Value) -> KeptRow {
        let k = self.k;
        let ty = block.graph.ty(value);
        let distribution = self.plan.split.or_whole(block, value);
        let share = ty.elements() / distribution.rows;
        let storage = match self.is_copied(share) {
            true => RowStorage::Registers(Variables::new(k, &vec![zero(k, ty.dtype); share as usize])),
            false => RowStorage::Lds(k.shared_elements(ty.dtype, share)),
        };
        KeptRow { storage, distribution, share }
    }

    /// Makes what `kept` holds now the elements of `value`.
    pub(super) fn bind(&self, generator: &Generator, value: Value, kept: &KeptRow) {
        let distribution = kept.distribution;
        match &kept.storage {
            RowStorage::Registers(variables) => {
                let elements = variables.get(self.k);
                if self.config.group_size > 1 {
                    for &part in elements.iter().flat_map(Element::parts) {
                        self.k.assume_uniform(part);
                    }
                }
                generator.hold(value, move |k, at| choose(k.builder(), &elements, &distribution.local(&at.position)));
            }
            &RowStorage::Lds(view) => {
                generator
                    .hold(value, move |k, at| view.load_if(k.builder(), at.mask, distribution.local(&at.position)));
            }
        }
    }

    /// This thread's elements of a row: their numbers, and whether each is its to write.
    pub(super) fn own_elements(&self, share: u64) -> Vec<(Index, Val)> {
        let k = self.k;
        let group = self.config.group_size;
        if self.is_copied(share) {
            return (0..share).map(|local| (local.into(), k.equal(&self.member, 0))).collect();
        }
        let locals = (0..share.div_ceil(group)).map(|step| &self.member + step * group);
        locals.map(|local| (k.min_index(&local, share - 1), k.less(local, share))).collect()
    }

    pub(super) fn at(&self, distribution: Distribution, local: &Index, shape: &[u64]) -> At {
        At::position(self.k, self.k.bool(true), &distribution.position(&self.row, local), shape)
    }

    /// Computes this thread's part of a row.
    pub(super) fn gather(&self, generator: &Generator, value: Value, distribution: Distribution) -> Vec<Piece> {
        let ty = generator.graph().ty(value);
        let piece = |(local, is_own): (Index, Val)| {
            let element = generator.element(self.k, value, &self.at(distribution, &local, &ty.shape));
            (local, is_own, element)
        };
        self.own_elements(ty.elements() / distribution.rows).into_iter().map(piece).collect()
    }

    pub(super) fn put(&self, kept: &KeptRow, pieces: &[Piece]) {
        match &kept.storage {
            RowStorage::Registers(variables) => {
                variables.set(self.k, &pieces.iter().map(|piece| piece.2).collect::<Vec<_>>())
            }
            RowStorage::Lds(view) => {
                for (local, is_own, x) in pieces {
                    view.store_if(self.k, *is_own, local, *x);
                }
            }
        }
    }

    /// Fills a new place for `value` of `block` from a value of another graph.
    pub(super) fn start(&self, block: &LoopBlock, value: Value, from: &Generator, source: Value) -> KeptRow {
        let kept = self.keep(block, value);
        self.put(&kept, &self.gather(from, source, kept.distribution));
        kept
    }

    /// Of the groups that all have an array which is not distributed, the first writes it to memory.
    pub(super) fn writes(&self, distribution: Distribution) -> Val {
        if distribution.rows == self.plan.split.rows { self.k.bool(true) } else { self.k.equal(&self.row, 0) }
    }
}
