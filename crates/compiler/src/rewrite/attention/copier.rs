//! Copies a graph with passes in place of its scores and their sinks.

use cranelift_entity::SecondaryMap;
use cranelift_entity::packed_option::PackedOption;
use ir::{Builder, Graph, NodeId, Value, Values};
use rustc_hash::{FxHashMap, FxHashSet};

use super::passes::Pass;
use super::scores::{Scores, SinkKind};
use super::write::{SoftmaxResults, Writer};
use crate::analysis::live_nodes;
use crate::error::Error;
use crate::rewrite::axes::{Axes, View};

/// Copies a graph in its own order, but for what a pass needs sooner.
pub struct Copier<'s, 'a> {
    old: &'a Graph,
    pub builder: Builder,
    copies: SecondaryMap<Value, PackedOption<Value>>,
    is_copied: SecondaryMap<NodeId, bool>,
    /// For each sink's node: its scores, its pass and its number.
    sinks: FxHashMap<NodeId, (&'s Scores<'a>, &'s Pass<'s, 'a>, usize)>,
    scores: FxHashSet<NodeId>,
    /// By the exponential.
    softmaxes: FxHashMap<Value, SoftmaxResults>,
    /// For the results of some sinks, by their exponential, an array of the new graph with the same elements, and its axes.
    pub unmoved: FxHashMap<(Value, View), (Value, Axes)>,
}

impl<'s, 'a> Copier<'s, 'a> {
    pub fn new(old: &'a Graph, sites: &'s [(&'s Scores<'a>, Vec<Pass<'s, 'a>>)]) -> Self {
        let mut sinks = FxHashMap::default();
        for &(scores, ref passes) in sites {
            for pass in passes {
                let served = pass.softmax.iter().flat_map(|softmax| &softmax.uses).map(|(number, _)| number);
                sinks.extend(
                    served.chain(&pass.sinks).map(|&number| (scores.sinks[number].node, (scores, pass, number))),
                );
            }
        }
        Self {
            old,
            builder: Builder::new(),
            copies: SecondaryMap::new(),
            is_copied: SecondaryMap::new(),
            sinks,
            scores: sites
                .iter()
                .flat_map(|(scores, _)| scores.members.keys())
                .map(|&member| old.producer(member))
                .collect(),
            softmaxes: FxHashMap::default(),
            unmoved: FxHashMap::default(),
        }
    }

    pub fn copy_all(mut self) -> Result<Graph, Error> {
        let old = self.old;
        for &parameter in old.parameters() {
            self.copies[parameter] = self.builder.parameter(old.ty(parameter).clone()).into();
            self.is_copied[old.producer(parameter)] = true;
        }
        let live = live_nodes(old);
        for (id, _) in old.nodes().filter(|(id, _)| live[*id]) {
            if !self.scores.contains(&id) {
                self.copy_node(id);
            }
        }
        let results: Vec<Value> = old.results.iter().map(|&result| self.copy_of(result)).collect();
        Ok(self.builder.finish(&results)?)
    }

    pub fn copy_of(&mut self, old: Value) -> Value {
        let location = self.builder.location.clone();
        self.copy_node(self.old.producer(old));
        self.builder.location = location;
        self.copies[old].expect("no value depends on itself")
    }

    fn copy_node(&mut self, id: NodeId) {
        if std::mem::replace(&mut self.is_copied[id], true) {
            return;
        }
        let node = self.old.node(id);
        self.builder.location = node.location.clone();
        if let Some(&(scores, pass, number)) = self.sinks.get(&id) {
            return self.replace(scores, pass, number);
        }
        let operands: Values = node.operands.iter().map(|&operand| self.copy_of(operand)).collect();
        for (&old, new) in node.results.iter().zip(self.builder.copy_node(self.old, node, &operands)) {
            self.copies[old] = new.into();
        }
    }

    fn replace(&mut self, scores: &'s Scores<'a>, pass: &Pass, number: usize) {
        // A kernel is named for its product.
        let mut served =
            pass.softmax.iter().flat_map(|softmax| &softmax.uses).map(|(number, _)| &scores.sinks[*number]);
        if let Some(product) = served.find(|sink| matches!(sink.kind, SinkKind::Weighted(_))) {
            self.builder.location = self.old.node(product.node).location.clone();
        }
        let (operands, precision) = scores.operand_type();
        let mut writer = Writer { copier: self, scores, operands, precision };
        let replacements: Vec<(usize, Value)> = match &pass.softmax {
            None => pass.sinks.iter().copied().zip(writer.sums(pass)).collect(),
            Some(softmax) => {
                let known = writer.copier.softmaxes.get(&scores.exp.value).copied();
                let found = known.unwrap_or_else(|| writer.softmax(pass, softmax));
                writer.copier.softmaxes.insert(scores.exp.value, found);
                let (_, usage) = softmax.uses.iter().find(|(own, _)| *own == number).expect("the pass serves the sink");
                vec![(number, writer.use_softmax(pass, found, number, usage))]
            }
        };
        for (number, value) in replacements {
            self.is_copied[scores.sinks[number].node] = true;
            self.copies[scores.sinks[number].result.value] = value.into();
        }
    }
}
