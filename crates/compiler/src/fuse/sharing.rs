//! Whether some roots can share a kernel, and of what kind.
//!
//! Roots are known by their numbers. The *members* of a would-be fusion are a sorted list of those.

use cranelift_entity::SecondaryMap;
use ir::{Graph, Node, NodeId, Value};
use rustc_hash::FxHashMap;
use target::Target;

use super::kind::result_number;
use super::{Epilogue, FusionKind, Hero, OutputPermutation, Read, Refusal, ResultUse, Root, RootKind};
use super::{RowOp, RowTask, Symbol};
use crate::analysis::ReductionDomain;
use crate::cost::fusion::{self as model, CodeSize, RowFusion};

pub struct Roots<'a> {
    pub graph: &'a Graph,
    pub list: &'a [Root],
    target: &'a Target,
    number_of: SecondaryMap<NodeId, Option<usize>>,
}

fn require(condition: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(otherwise) }
}

impl<'a> Roots<'a> {
    pub fn new(graph: &'a Graph, list: &'a [Root], target: &'a Target) -> Self {
        let mut number_of = SecondaryMap::new();
        for (number, root) in list.iter().enumerate() {
            number_of[root.node] = Some(number);
        }
        Self { graph, list, target, number_of }
    }

    pub fn producer(&self, value: Value) -> Option<usize> {
        self.number_of[self.graph.producer(value)]
    }

    pub fn node(&self, root: usize) -> &'a Node {
        self.graph.node(self.list[root].node)
    }

    /// The elements of a root's domain.
    pub fn elements(&self, root: usize) -> u64 {
        self.graph.ty(self.list[root].domain(self.graph)).elements()
    }

    /// The elements that a root goes through.
    pub fn terms(&self, root: usize) -> u64 {
        match self.list[root].kind {
            RootKind::Reduction => self.elements(root) * ReductionDomain::of(self.graph, self.node(root)).1,
            _ => self.elements(root),
        }
    }

    pub fn size(&self, members: &[usize]) -> CodeSize {
        members.iter().map(|&member| self.list[member].size).sum()
    }

    /// The reads of `root` that are of what a member computes, each with that one's place among them.
    fn inner_reads<'s>(&'s self, root: usize, members: &'s [usize]) -> impl Iterator<Item = (&'s Read, usize)> {
        let source = move |read: &Read| members.binary_search(&self.producer(read.value)?).ok();
        self.list[root].reads.iter().filter_map(move |read| Some((read, source(read)?)))
    }

    /// The members' reads that are of what none of them computes, each with its reader.
    pub fn outer_reads<'s>(&'s self, members: &'s [usize]) -> impl Iterator<Item = (usize, &'s Read)> {
        let reads = members.iter().flat_map(|&root| self.list[root].reads.iter().map(move |read| (root, read)));
        reads.filter(|(_, read)| self.producer(read.value).is_none_or(|source| members.binary_search(&source).is_err()))
    }

    /// The kind of fusion that a root is by itself.
    pub fn kind_alone(&self, root: usize) -> FusionKind {
        let Root { kind, node, .. } = &self.list[root];
        match kind {
            RootKind::Pointwise | RootKind::Placing => FusionKind::Elementwise { elements: self.elements(root) },
            RootKind::Reduction => {
                let (domain, length) = ReductionDomain::of(self.graph, self.node(root));
                FusionKind::Rows(domain, vec![RowTask { node: *node, op: RowOp::Reduce, length, phase: 0 }])
            }
            RootKind::Hero(hero) => FusionKind::Hero(hero.clone(), self.bare_epilogues(root)),
            RootKind::Host | RootKind::Given => FusionKind::Host,
        }
    }

    /// The kind of fusion that the members make. `domains` are those that some of them work by already.
    pub fn kind_together(&self, members: &[usize], domains: &[ReductionDomain]) -> Result<FusionKind, Refusal> {
        let arguments = |&root: &usize| self.list[root].reads.len() + self.node(root).results.len();
        let is_small = members.len() <= model::MAX_ROOTS
            && !self.size(members).exceeds(model::MAX_FUSION_SIZE)
            && members.iter().map(arguments).sum::<usize>() <= model::MAX_FUSION_ARRAYS;
        let kinds = || members.iter().map(|&member| &self.list[member].kind);
        require(!kinds().any(|kind| matches!(kind, RootKind::Host)), Refusal::Host)?;
        require(is_small, Refusal::TooLarge)?;
        require(!members.iter().any(|&root| self.must_place_apart(root, members)), Refusal::UpdatedInPlace)?;
        require(kinds().skip(1).all(RootKind::is_fusible), Refusal::TwoHeroes)?;
        if let RootKind::Hero(hero) = &self.list[members[0]].kind {
            return Ok(FusionKind::Hero(hero.clone(), self.epilogues(hero, members)?));
        }

        let elements = self.elements(members[0]);
        if domains.is_empty() && members.iter().all(|&root| self.is_in_step(root, members, elements, false)) {
            return Ok(FusionKind::Elementwise { elements });
        }
        // Pointwise roots of several sizes can still pass values within the rows of the smallest.
        let mut domains = domains.to_vec();
        let passes_values = members.iter().any(|&root| self.inner_reads(root, members).next().is_some());
        if passes_values && kinds().all(|kind| matches!(kind, RootKind::Pointwise)) {
            let outer = members.iter().map(|&root| self.elements(root)).fold(elements, u64::min);
            domains.push(ReductionDomain { outer, inner: 1 });
        }
        let mut first_refusal = None;
        for domain in domains {
            match self.row_tasks(domain, members) {
                Ok(tasks) => return Ok(FusionKind::Rows(domain, tasks)),
                Err(refusal) => first_refusal = first_refusal.or(Some(refusal)),
            }
        }
        Err(first_refusal.unwrap_or(Refusal::OutOfStep))
    }

    /// Whether `root` places something in an array that a member reads, computes or updates further.
    fn must_place_apart(&self, root: usize, members: &[usize]) -> bool {
        let Root { kind: RootKind::Placing, needs: updated, .. } = &self.list[root] else { return false };
        let result = self.node(root).results[0];
        let mut reads = members.iter().flat_map(|&other| &self.list[other].reads);
        reads.any(|read| read.value == result || updated.contains(&read.value))
            || updated.iter().any(|&array| self.producer(array).is_some_and(|source| members.contains(&source)))
    }

    /// Whether a root has this many elements, and reads of the members only the one in its own place. It may read
    /// any of the first member if that `is_permuted`.
    fn is_in_step(&self, root: usize, members: &[usize], elements: u64, is_permuted: bool) -> bool {
        let own = Symbol::Position.below(elements);
        matches!(self.list[root].kind, RootKind::Pointwise | RootKind::Placing)
            && self.elements(root) == elements
            && self.inner_reads(root, members).all(|(read, source)| source == 0 && is_permuted || read.position == own)
    }
}

/// Epilogues. The first member is the hero.
impl Roots<'_> {
    fn bare_epilogues(&self, hero: usize) -> Vec<Epilogue> {
        self.node(hero).results.iter().map(|&result| Epilogue { roots: vec![result], permutation: None }).collect()
    }

    fn epilogues(&self, hero: &Hero, members: &[usize]) -> Result<Vec<Epilogue>, Refusal> {
        let rest = &members[1..];
        require(rest.iter().all(|&root| !matches!(self.list[root].kind, RootKind::Reduction)), Refusal::TwoHeroes)?;
        let owners = self.owning_results(hero, members)?;
        let mut epilogues = self.bare_epilogues(members[0]);
        for (number, epilogue) in epilogues.iter_mut().enumerate() {
            let own: Vec<usize> = (0..rest.len()).filter(|&i| owners[i] == number).map(|i| rest[i]).collect();
            if own.is_empty() {
                continue;
            }
            let ResultUse::Streamed { along } = &hero.results[number] else { return Err(Refusal::NotStreamed) };
            let result = self.graph.ty(epilogue.roots[0]);
            let is_writable = |permutation: &OutputPermutation| {
                permutation.contiguous_dim(&result.shape).is_some_and(|dim| along.contains(&dim))
            };
            epilogue.permutation = self.permutation(&own, members, result.elements()).filter(is_writable);
            for &root in &own {
                let is_in_step = self.is_in_step(root, members, result.elements(), epilogue.permutation.is_some());
                require(is_in_step, Refusal::OutOfStep)?;
                epilogue.roots.extend(&self.node(root).results);
            }
        }
        require(!self.size(rest).exceeds(model::MAX_EPILOGUE_SIZE), Refusal::EpilogueTooLarge)?;
        Ok(epilogues)
    }

    /// For each member after the hero, the result in whose epilogue it is. Members that pass values share one.
    fn owning_results(&self, hero: &Hero, members: &[usize]) -> Result<Vec<usize>, Refusal> {
        // The results come first and the other members follow. Each is labelled with the first that it is joined to.
        let results = &self.node(members[0]).results;
        let count = results.len();
        let mut labels: Vec<usize> = (0..count + members.len() - 1).collect();
        for (place, &root) in members.iter().enumerate().skip(1) {
            for (read, source) in self.inner_reads(root, members) {
                let source = if source == 0 { result_number(self.graph, read.value) } else { count + source - 1 };
                let joined = [labels[source], labels[count + place - 1]];
                let low = joined[0].min(joined[1]);
                let high = joined[0].max(joined[1]);
                require(low == high || high >= count, Refusal::TwoResults)?;
                for label in labels.iter_mut().filter(|label| **label == high) {
                    *label = low;
                }
            }
        }
        // What only shares its inputs with an epilogue goes with any result of its size.
        let owner = |&label: &usize| {
            if label < count {
                return Ok(label);
            }
            let elements = self.elements(members[label - count + 1]);
            let suits =
                |&number: &usize| hero.is_streamed(number) && self.graph.ty(results[number]).elements() == elements;
            (0..count).find(suits).ok_or(Refusal::OutOfStep)
        };
        labels[count..].iter().map(owner).collect()
    }

    /// The transpose through which all the `readers` read the hero, if there is one.
    fn permutation(&self, readers: &[usize], members: &[usize], elements: u64) -> Option<OutputPermutation> {
        let reads = readers.iter().flat_map(|&root| self.inner_reads(root, members));
        let mut positions = reads.filter(|(_, source)| *source == 0).map(|(read, _)| &read.position);
        let position = positions.next()?;
        if positions.any(|other| other != position) || *position == Symbol::Position.below(elements) {
            return None;
        }
        OutputPermutation::of(position, elements)
    }
}

/// Kernels that work row by row.
impl Roots<'_> {
    /// The members as tasks of one kernel, if they can be that and would lose nothing by it.
    fn row_tasks(&self, domain: ReductionDomain, members: &[usize]) -> Result<Vec<RowTask>, Refusal> {
        let task = |&root: &usize| RowTask::of(self.graph, &self.list[root], domain);
        let mut tasks: Vec<RowTask> = members.iter().map(task).collect::<Option<_>>().ok_or(Refusal::OtherRows)?;
        let reduced = tasks.iter().filter(|task| task.op == RowOp::Reduce).map(|task| task.length).max();
        let fusion = RowFusion { target: self.target, domain, reduced };
        require(fusion.may_read(self.elements_read(members)), Refusal::TooFewRows)?;

        let rows_across = tasks.iter().find_map(RowTask::rows_across);
        for (place, &root) in members.iter().enumerate() {
            let task = tasks[place];
            if let Some(rows) = task.rows_across() {
                require(Some(rows) == rows_across, Refusal::OtherRows)?;
                require(task.length > 1 || fusion.may_join(rows), Refusal::TooFewRows)?;
            }
            require(fusion.may_compute(task.length, self.list[root].size.instructions), Refusal::RowTooLong)?;
            for (read, source) in self.inner_reads(root, members) {
                let source = tasks[source];
                let is_at_hand = task.has_at_hand(domain, read, self.graph.ty(read.value).elements());
                require(source.rows_across().is_none() && is_at_hand, Refusal::OutOfStep)?;
                let after = source.phase + u32::from(source.op == RowOp::Reduce);
                tasks[place].phase = tasks[place].phase.max(after);
            }
        }
        Ok(tasks)
    }

    /// The elements of the arrays that the members take from memory.
    fn elements_read(&self, members: &[usize]) -> u64 {
        let mut parts: FxHashMap<Value, u64> = FxHashMap::default();
        for (root, read) in self.outer_reads(members) {
            let part = parts.entry(read.value).or_default();
            *part = self.graph.ty(read.value).elements().min(self.terms(root)).max(*part);
        }
        parts.values().fold(0, |sum, &part| sum.saturating_add(part))
    }
}
