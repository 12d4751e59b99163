//! Joins roots into fusions, and orders the fusions.
//!
//! A root may join those that compute what it reads, and those that read the same. The pairs with the most work are
//! tried first, so that a join of small roots never stands in the way of a large one. Every cluster has a level above
//! those that it depends on, which keeps the search for a cycle short.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cranelift_entity::{EntitySet, SecondaryMap};
use ir::{Graph, Value};
use rustc_hash::FxHashSet;
use target::Target;

use super::sharing::Roots;
use super::{Fusion, FusionKind, Fusions, OperandUse, Read, Refusal, Root, RootKind};
use crate::analysis::{is_ordered, unshaped};

/// These keep the time of the search in proportion to the graph.
const MAX_CANDIDATES: usize = 12;
const MAX_SIBLINGS: usize = 4;
const MAX_VISITS: usize = 500;
/// Leaves room between the first levels, so that raising one seldom raises the next.
const LEVEL_SPACING: u64 = 1 << 16;

/// Roots that are joined so far. It is known by the number of one of them.
#[derive(Default)]
struct Cluster {
    members: Vec<usize>,
    /// `None` once it has become part of another.
    kind: Option<FusionKind>,
    level: u64,
    /// Roots that have to wait for this cluster.
    followers: Vec<usize>,
}

struct Merger<'a> {
    roots: Roots<'a>,
    cluster_of: Vec<usize>,
    clusters: Vec<Cluster>,
    /// The roots so far that read each value.
    readers: SecondaryMap<Value, Vec<usize>>,
    /// For each root, the earlier ones that it could not join.
    refusals: Vec<Vec<(usize, Refusal)>>,
}

pub fn merge(graph: &Graph, roots: &[Root], target: &Target) -> Fusions {
    let mut merger = Merger {
        roots: Roots::new(graph, roots, target),
        cluster_of: Vec::new(),
        clusters: Vec::new(),
        readers: SecondaryMap::new(),
        refusals: vec![Vec::new(); roots.len()],
    };
    // Devices meet in their exchanges, so all targets have to keep those in one order.
    let mut last_ordered = None;
    let mut pairs = Vec::new();
    for (number, root) in roots.iter().enumerate() {
        let earlier = if is_ordered(graph.node(root.node)) { last_ordered.replace(number) } else { None };
        merger.add(number, earlier);
        pairs.extend(merger.candidates(number).into_iter().map(|candidate| [number, candidate]));
        for read in &root.reads {
            merger.readers[read.value].push(number);
        }
    }
    let magnitude = |root: usize| merger.roots.terms(root).max(1).ilog(4);
    pairs.sort_by_cached_key(|&[root, candidate]| Reverse(magnitude(root).max(magnitude(candidate))));
    pairs.retain(|&pair| merger.try_merge(pair).is_err());
    // A pair may have failed only for a root in between, which has since joined one of the two.
    for [root, candidate] in pairs {
        if let Err(refusal) = merger.try_merge([root, candidate]) {
            merger.refusals[root].push((candidate, refusal));
        }
    }
    merger.finish()
}

impl Merger<'_> {
    fn add(&mut self, number: usize, earlier: Option<usize>) {
        let root = &self.roots.list[number];
        let node = self.roots.node(number);
        let values = root.reads.iter().map(|read| read.value).chain(root.needs.iter().copied());
        let mut leaders: Vec<usize> = values.filter_map(|value| self.roots.producer(value)).chain(earlier).collect();
        // What reads an array before it is updated in place stays before.
        for (operand, &value) in node.operands.iter().enumerate() {
            if root.kind.operand_use(node, operand) == OperandUse::Updated {
                leaders.extend(&self.readers[unshaped(self.roots.graph, value)]);
            }
        }
        leaders.sort_unstable();
        leaders.dedup();
        for leader in leaders {
            self.clusters[leader].followers.push(number);
        }
        self.cluster_of.push(number);
        self.clusters.push(Cluster {
            members: vec![number],
            kind: Some(self.roots.kind_alone(number)),
            level: number as u64 * LEVEL_SPACING,
            followers: Vec::new(),
        });
    }

    /// The roots that this one might join, the most rewarding first.
    fn candidates(&self, number: usize) -> Vec<usize> {
        let graph = self.roots.graph;
        let root = &self.roots.list[number];
        if !root.kind.is_fusible() {
            return Vec::new();
        }
        let elements = |read: &Read| graph.ty(read.value).elements();
        let largest = root.reads.iter().map(elements).fold(self.roots.elements(number), u64::max);
        let mut savings: Vec<(u64, usize)> = Vec::new();
        for read in &root.reads {
            let bytes = graph.ty(read.value).bytes();
            savings.extend(self.roots.producer(read.value).map(|producer| (2 * bytes, producer)));
            if elements(read) == largest {
                let siblings = self.readers[read.value].iter().rev().take(MAX_SIBLINGS);
                let fusible = siblings.filter(|&&sibling| self.roots.list[sibling].kind.is_fusible());
                savings.extend(fusible.map(|&sibling| (bytes, sibling)));
            }
        }
        savings.sort_unstable_by_key(|&saving| Reverse(saving));
        let mut seen = FxHashSet::default();
        let distinct = savings.into_iter().map(|(_, other)| other).filter(|&other| seen.insert(other));
        distinct.take(MAX_CANDIDATES).collect()
    }

    /// Makes the clusters of two roots one.
    fn try_merge(&mut self, pair: [usize; 2]) -> Result<(), Refusal> {
        let [a, b] = pair.map(|root| self.cluster_of[root]);
        if a == b {
            return Ok(());
        }
        let mut members = [&self.clusters[a].members[..], &self.clusters[b].members].concat();
        members.sort_unstable();
        let domain = |cluster: usize| match self.clusters[cluster].kind {
            Some(FusionKind::Rows(domain, _)) => Some(domain),
            _ => None,
        };
        let domains: Vec<_> = [a, b].into_iter().filter_map(domain).collect();
        let kind = self.roots.kind_together(&members, &domains)?;
        let (low, high) = if self.clusters[a].level <= self.clusters[b].level { (a, b) } else { (b, a) };
        if self.may_reach_indirectly(low, high) {
            return Err(Refusal::Cycle);
        }

        for &member in &members {
            self.cluster_of[member] = high;
        }
        let level = self.clusters[high].level;
        let mut followers = std::mem::take(&mut self.clusters[low]).followers;
        let raised = followers.iter().map(|&follower| (follower, level + 1)).collect();
        followers.append(&mut self.clusters[high].followers);
        followers.retain(|&follower| self.cluster_of[follower] != high);
        self.clusters[high] = Cluster { members, kind: Some(kind), level, followers };
        self.raise(raised, high);
        Ok(())
    }

    /// Lifts the clusters of some roots, and all that follow them, to the given levels. `kept` stays where it is.
    fn raise(&mut self, mut raised: Vec<(usize, u64)>, kept: usize) {
        while let Some((root, level)) = raised.pop() {
            let cluster = &mut self.clusters[self.cluster_of[root]];
            if self.cluster_of[root] != kept && cluster.level < level {
                cluster.level = level;
                raised.extend(cluster.followers.iter().map(|&follower| (follower, level + 1)));
            }
        }
    }

    fn following(&self, cluster: usize) -> impl Iterator<Item = usize> {
        self.clusters[cluster].followers.iter().map(|&follower| self.cluster_of[follower])
    }

    /// Whether a path leads from `low` to `high` through a third cluster, or there are too many to tell.
    fn may_reach_indirectly(&self, low: usize, high: usize) -> bool {
        let mut seen = FxHashSet::default();
        let mut open = vec![low];
        let mut visits = 0;
        while let Some(cluster) = open.pop() {
            for next in self.following(cluster) {
                visits += 1;
                if next == high && cluster != low || visits > MAX_VISITS {
                    return true;
                }
                if self.clusters[next].level < self.clusters[high].level && seen.insert(next) {
                    open.push(next);
                }
            }
        }
        false
    }

    /// The clusters in the graph's own order, as far as their dependences allow.
    fn order(&self) -> Vec<usize> {
        let all: Vec<usize> = (0..self.clusters.len()).filter(|&number| self.clusters[number].kind.is_some()).collect();
        let mut waits = vec![0; self.clusters.len()];
        for follower in all.iter().flat_map(|&cluster| self.following(cluster)) {
            waits[follower] += 1;
        }
        let key = |cluster: usize| Reverse((self.clusters[cluster].members.last().copied(), cluster));
        let mut ready: BinaryHeap<_> = all.iter().copied().filter(|&cluster| waits[cluster] == 0).map(key).collect();
        let mut order = Vec::new();
        while let Some(Reverse((_, cluster))) = ready.pop() {
            order.push(cluster);
            for follower in self.following(cluster) {
                waits[follower] -= 1;
                if waits[follower] == 0 {
                    ready.push(key(follower));
                }
            }
        }
        assert_eq!(order.len(), all.len(), "fusion made a cycle");
        order
    }

    fn fusion(&self, cluster: usize, kind: FusionKind) -> Fusion {
        let members = &self.clusters[cluster].members;
        let roots = || members.iter().map(|&member| &self.roots.list[member]);
        let results = |root: &Root| self.roots.graph.node(root.node).results.clone();
        let shaping = roots().find(|root| !matches!(root.kind, RootKind::Pointwise | RootKind::Placing));

        let mut nodes: Vec<_> = roots().map(|root| (root.node, Some(root.cut))).collect();
        nodes.extend(roots().flat_map(|root| &root.inlined).map(|&node| (node, None)));
        nodes.sort_by_key(|&(node, _)| node);
        nodes.dedup_by_key(|&mut (node, _)| node);

        let mut seen = FxHashSet::from_iter([cluster]);
        let refusals = members.iter().flat_map(|&member| &self.refusals[member]);
        let refusals = refusals.filter(|&&(other, _)| seen.insert(self.cluster_of[other]));
        Fusion {
            node: shaping.or(roots().next_back()).expect("a cluster has members").node,
            kind,
            roots: roots().flat_map(results).collect(),
            placing: roots().filter(|root| matches!(root.kind, RootKind::Placing)).flat_map(results).collect(),
            reads: self.roots.outer_reads(members).map(|(_, read)| read.clone()).collect(),
            instructions: self.roots.size(members).instructions,
            nodes,
            refusals: refusals.map(|&(other, refusal)| (self.roots.node(other).results[0], refusal)).collect(),
        }
    }

    fn finish(mut self) -> Fusions {
        let graph = self.roots.graph;
        let mut list = Vec::new();
        for cluster in self.order() {
            let kind = self.clusters[cluster].kind.take().expect("only whole clusters are ordered");
            list.push(self.fusion(cluster, kind));
        }
        let read = list.iter().flat_map(|fusion| &fusion.reads).map(|read| read.value);
        let needed = self.roots.list.iter().flat_map(|root| &root.needs).copied();
        let results = graph.results.iter().map(|&result| unshaped(graph, result));
        let mut stored = EntitySet::new();
        for value in read.chain(needed).chain(results) {
            stored.insert(value);
        }
        Fusions { list, stored }
    }
}
