//! Finds the rows of every array that a loop keeps, such that no row reads another.

use ir::{Op, Value};
use kernel::Index;
use rustc_hash::FxHashMap;

use super::block::{Loop, LoopBlock, Nested};
use crate::analysis::{count_uses, unshaped};
use crate::fuse::{Read, Root, RootKind, Symbol};

const MAX_CANDIDATES: usize = 8;

/// How an array is dealt out: position `p` belongs to row `p / stride % rows`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Distribution {
    pub stride: u64,
    pub rows: u64,
}

impl Distribution {
    /// An array of which every thread group has the whole.
    const WHOLE: Distribution = Distribution { stride: 1, rows: 1 };

    /// The position of one of a row's elements.
    pub fn position(self, row: &Index, local: &Index) -> Index {
        if self.rows == 1 {
            local.clone()
        } else {
            (local / self.stride * self.rows + row) * self.stride + local % self.stride
        }
    }

    /// The number of an element within its row.
    pub fn local(self, position: &Index) -> Index {
        if self.rows == 1 {
            position.clone()
        } else {
            position / (self.stride * self.rows) * self.stride + position % self.stride
        }
    }
}

/// A value of one of the loop's blocks.
type BlockValue = (usize, Value);

#[derive(Clone)]
pub struct RowSplit {
    pub rows: u64,
    /// The stride of each array that is distributed.
    strides: FxHashMap<BlockValue, u64>,
}

/// An array that the loop keeps, by the shape that its rows are looked for in.
#[derive(Clone, Copy)]
struct KeptArray<'a> {
    key: BlockValue,
    shape: &'a [u64],
}

enum Link<'a> {
    /// The two are one array, at different times or in different blocks.
    Same(KeptArray<'a>, KeptArray<'a>),
    /// The first is computed from the second.
    Reads(KeptArray<'a>, KeptArray<'a>, &'a Read),
}

#[derive(Default)]
struct Links<'a> {
    all: Vec<Link<'a>>,
    /// The arrays that decide what a whole thread group does next.
    deciders: Vec<BlockValue>,
    /// The roots that update a carry in place.
    updates: Vec<(&'a LoopBlock, &'a Root)>,
    /// The carries that are updated by row stores, each with the positions of those.
    stored: Vec<[KeptArray<'a>; 2]>,
    /// Whether any other array that is updated in place is also read.
    reads_updated: bool,
}

impl RowSplit {
    pub fn of(&self, block: &LoopBlock, value: Value) -> Option<Distribution> {
        self.strides.get(&(block.number, value)).map(|&stride| Distribution { stride, rows: self.rows })
    }

    pub fn or_whole(&self, block: &LoopBlock, value: Value) -> Distribution {
        self.of(block, value).unwrap_or(Distribution::WHOLE)
    }

    /// The ways of cutting the loop into rows, the most rows first.
    pub fn candidates(outer: &Loop) -> impl Iterator<Item = RowSplit> {
        let mut links = Links::default();
        let is_kept: Vec<bool> = (0..outer.body.graph.parameters().len())
            .map(|number| number < outer.body.graph.results.len() && has_rows(&outer.body, number))
            .collect();
        links.add_loop(outer, &is_kept);
        let carries = (0..outer.body.graph.results.len()).map(|carry| match outer.body.is_in_place(carry) {
            false => kept(&outer.body, outer.body.parameter(carry)),
            true => KeptArray {
                shape: outer.body.graph.shape(outer.body.graph.def(outer.body.result(carry)).operands[1]),
                ..kept(&outer.body, outer.body.result(carry))
            },
        });
        let mut carries: Vec<KeptArray> = carries.collect();
        carries.sort_by_key(|carry| std::cmp::Reverse(carry.elements()));

        let mut seeds: Vec<(u64, Vec<(BlockValue, u64)>)> = Vec::new();
        let rows_of = |each: &Loop| kept(&each.condition, each.condition.result(0)).elements();
        let mut batches = outer.body.open_loops();
        batches.push(outer);
        batches.retain(|&each| rows_of(each) > 1);
        if let Some(rows) = batches.first().map(|&first| rows_of(first)) {
            // Each carry's rows are the ones that its mask was taken away from. Any other has no mask.
            let leading = |Loop { condition, body, .. }: &Loop| {
                let carries = (0..body.graph.results.len()).map(|carry| kept(body, body.parameter(carry)));
                let arrays = carries.chain([kept(condition, condition.result(0))]);
                Vec::from_iter(arrays.map(|array| (array.key, array.elements() / rows)))
            };
            if batches.iter().all(|&each| {
                rows_of(each) == rows && (0..each.body.updates.len()).all(|carry| has_rows(&each.body, carry))
            }) {
                seeds.push((rows, batches.into_iter().flat_map(leading).collect()));
            }
        } else if let Some(largest) = carries.first() {
            let bounds = largest.boundaries();
            for (number, &stride) in bounds.iter().enumerate() {
                seeds.extend(bounds[number + 1..].iter().map(|&end| (end / stride, vec![(largest.key, stride)])));
            }
            seeds.sort_by_key(|seed| std::cmp::Reverse(seed.0));
            seeds.truncate(MAX_CANDIDATES);
            seeds.push((1, Vec::new()));
        }
        seeds.into_iter().filter_map(move |(rows, seed)| links.solve(rows, &seed, &carries))
    }
}

/// Whether a carry can be dealt out by rows, in the kernel or in device memory.
fn has_rows(body: &LoopBlock, carry: usize) -> bool {
    !body.is_in_place(carry) || body.row_stores(carry).is_some()
}

fn kept(block: &LoopBlock, value: Value) -> KeptArray<'_> {
    KeptArray { key: (block.number, value), shape: block.graph.shape(value) }
}

impl KeptArray<'_> {
    fn elements(self) -> u64 {
        self.shape.iter().product()
    }

    /// The strides of its dimensions and its size, ascending.
    fn boundaries(self) -> Vec<u64> {
        let long = self.shape.iter().rev().filter(|&&extent| extent > 1);
        long.fold(vec![1], |sizes, extent| [&sizes[..], &[sizes[sizes.len() - 1] * extent]].concat())
    }

    fn strides(self, rows: u64) -> impl Iterator<Item = u64> {
        let whole = self.elements();
        let leading = whole.is_multiple_of(rows).then_some(whole / rows);
        leading
            .into_iter()
            .chain(self.boundaries())
            .filter(move |&stride| whole.is_multiple_of(stride.saturating_mul(rows)))
    }
}

impl<'a> Links<'a> {
    /// `is_kept` tells the parameters that the loop changes from those that it reads from device memory.
    fn add_loop(&mut self, inner: &'a Loop, is_kept: &[bool]) {
        let Loop { condition, body, .. } = inner;
        for number in (0..is_kept.len()).filter(|&number| is_kept[number]) {
            let carry = kept(body, body.parameter(number));
            self.all.push(Link::Same(carry, kept(condition, condition.parameter(number))));
            if number >= body.graph.results.len() {
                continue;
            }
            match body.row_stores(number) {
                Some(stores) => {
                    let shape = body.graph.shape(stores.operands[1]);
                    self.stored.push([carry, KeptArray { shape, ..kept(body, stores.results[0]) }]);
                }
                None => self.add_same(carry, body, body.result(number), is_kept),
            }
        }
        let in_place: Vec<usize> = (0..body.graph.results.len()).filter(|&carry| !has_rows(body, carry)).collect();
        for block in [condition, body] {
            self.add_block(block, is_kept);
            let uses = |&carry: &usize| count_uses(&block.graph, block.parameter(carry));
            self.reads_updated |= in_place.iter().any(|carry| uses(carry) > usize::from(block.number == body.number));
        }
    }

    /// Whether the loop keeps a value, which is a parameter or a root.
    fn keeps(block: &LoopBlock, value: Value, is_kept: &[bool]) -> bool {
        match block.graph.def(value).op {
            Op::Parameter(number) => is_kept[number],
            Op::Constant(_) | Op::Iota { .. } => false,
            _ => true,
        }
    }

    fn add_same(&mut self, array: KeptArray<'a>, block: &'a LoopBlock, value: Value, is_kept: &[bool]) {
        if Self::keeps(block, value, is_kept) {
            self.all.push(Link::Same(array, kept(block, value)));
        }
    }

    fn add_block(&mut self, block: &'a LoopBlock, is_kept: &[bool]) {
        for root in &block.roots {
            let node = block.graph.node(root.node);
            let own = KeptArray { shape: block.graph.shape(root.domain(&block.graph)), ..kept(block, node.results[0]) };
            for read in root.reads.iter().filter(|read| Self::keeps(block, read.value, is_kept)) {
                self.all.push(Link::Reads(own, kept(block, read.value), read));
            }
            if matches!(root.kind, RootKind::Placing) && node.op == Op::DynamicUpdateSlice {
                self.updates.push((block, root));
            }
            let operands = || node.operands.iter().map(|&operand| unshaped(&block.graph, operand));
            let passed: Vec<bool> = operands().map(|operand| Self::keeps(block, operand, is_kept)).collect();
            match block.nested.get(&root.node) {
                None => self.all.extend(node.results[1..].iter().map(|&other| Link::Same(own, kept(block, other)))),
                Some(Nested::Loop(inner)) => {
                    for (number, operand) in operands().enumerate() {
                        self.add_same(kept(&inner.body, inner.body.parameter(number)), block, operand, is_kept);
                    }
                    for (number, &result) in node.results.iter().enumerate() {
                        self.all.push(Link::Same(kept(block, result), kept(&inner.body, inner.body.parameter(number))));
                    }
                    let inner_kept: Vec<bool> =
                        (0..passed.len()).map(|n| n < node.results.len() || passed[n]).collect();
                    self.add_loop(inner, &inner_kept);
                }
                Some(Nested::Case(branches)) => {
                    self.deciders.extend(operands().next().map(|index| (block.number, index)));
                    for branch in branches {
                        for (number, operand) in operands().skip(1).enumerate() {
                            self.add_same(kept(branch, branch.parameter(number)), block, operand, is_kept);
                        }
                        for (number, &result) in node.results.iter().enumerate() {
                            self.add_same(kept(block, result), branch, branch.result(number), &passed[1..]);
                        }
                        self.add_block(branch, &passed[1..]);
                    }
                }
            }
        }
    }

    /// Carries the seeds' strides along the links, and then those of any carries that they did not reach.
    fn solve(&self, rows: u64, seeds: &[(BlockValue, u64)], carries: &[KeptArray]) -> Option<RowSplit> {
        // `None` is an array that is known not to be distributed.
        let mut known: FxHashMap<BlockValue, Option<u64>> =
            seeds.iter().map(|&(key, stride)| (key, Some(stride))).collect();
        if rows > 1 {
            if self.reads_updated {
                return None;
            }
            for (array, rows_written) in self.stored.iter().flat_map(|pair| pair.map(|array| (array, pair[1].shape[0])))
            {
                let stride = Some(array.elements() / rows);
                if !rows_written.is_multiple_of(rows) || *known.entry(array.key).or_insert(stride) != stride {
                    return None;
                }
            }
            known.extend(self.deciders.iter().map(|&key| (key, None)));
            self.propagate(rows, &mut known)?;
            for carry in carries {
                let attempt = |stride| {
                    let mut more = known.clone();
                    more.insert(carry.key, Some(stride));
                    self.propagate(rows, &mut more).map(|()| more)
                };
                if let Some(more) = carry.strides(rows).filter(|_| !known.contains_key(&carry.key)).find_map(attempt) {
                    known = more;
                }
            }
        }
        let split =
            RowSplit { rows, strides: known.into_iter().filter_map(|(key, stride)| Some((key, stride?))).collect() };
        // The place of an update may move only along dimensions that all of a row's elements share.
        let stays_in_row = |&(block, root): &(&LoopBlock, &Root)| {
            let result = block.graph.node(root.node).results[0];
            let whole = block.graph.shape(result);
            let part = block.graph.shape(root.domain(&block.graph));
            split.of(block, result).is_none()
                || whole.iter().zip(part).all(|(&whole, &part)| part == whole || part == 1)
        };
        self.updates.iter().all(stays_in_row).then_some(split)
    }

    fn propagate(&self, rows: u64, known: &mut FxHashMap<BlockValue, Option<u64>>) -> Option<()> {
        let mut open: Vec<&Link> = self.all.iter().collect();
        loop {
            let before = open.len();
            let mut still_open = Vec::new();
            // Turning round at each pass carries what is known both ways through a chain.
            for link in open.into_iter().rev() {
                let (Link::Same(a, b) | Link::Reads(a, b, ..)) = link;
                let states = (known.get(&a.key).copied(), known.get(&b.key).copied());
                let (key, stride) = match (link, states) {
                    (_, (None, None)) => {
                        still_open.push(link);
                        continue;
                    }
                    (Link::Reads(..), (_, Some(None))) => continue,
                    (Link::Same(..), (Some(stride), _)) | (Link::Reads(..), (Some(stride @ None), _)) => {
                        (b.key, stride)
                    }
                    (Link::Same(..), (None, Some(stride))) => (a.key, stride),
                    (&Link::Reads(_, _, read), (Some(Some(stride)), source)) => {
                        let fits = |&other: &u64| is_in_row(rows, (*a, stride), read, other);
                        (
                            b.key,
                            source
                                .flatten()
                                .into_iter()
                                .chain([stride])
                                .chain(b.strides(rows))
                                .filter(|&s| b.elements().is_multiple_of(s * rows))
                                .find(fits),
                        )
                    }
                    (&Link::Reads(_, _, read), (None, Some(Some(other)))) => {
                        let fits = |&stride: &u64| {
                            a.elements().is_multiple_of(stride * rows) && is_in_row(rows, (*a, stride), read, other)
                        };
                        (a.key, Some([other].into_iter().chain(a.strides(rows)).find(fits)?))
                    }
                };
                if *known.entry(key).or_insert(stride) != stride {
                    return None;
                }
            }
            open = still_open;
            if open.len() == before {
                return Some(());
            }
        }
    }
}

/// Whether a reader with the given stride reads only its own row of an array with the stride `other`.
fn is_in_row(rows: u64, (reader, stride): (KeptArray, u64), read: &Read, other: u64) -> bool {
    let row = Symbol::Row.below(rows);
    let place = Distribution { stride, rows }.position(&row, &Symbol::Local.below(reader.elements() / rows));
    read.position_at(&[(Symbol::Position, &place)]) / other % rows == row
}
