//! Divides the sinks of some scores among passes over them, each of which is one kernel.

use ir::{AttentionKind, BinaryOp, DType, Op, OperandPrecision};

use super::formula::Formula;
use super::mask::Mask;
use super::scores::{Kept, Scores, Sink, SinkKind};
use super::softmax::Softmax;
use crate::analysis::attention::AttentionSizes;
use crate::context::CompileContext;
use crate::cost::attention::{AttentionProblem, MIN_KEYS};
use crate::rewrite::axes::{Axes, View, only};

pub struct Pass<'s, 'a> {
    pub kind: AttentionKind,
    /// Its sinks, by their numbers, in the order of its results. A softmax has its own list.
    pub sinks: Vec<usize>,
    pub softmax: Option<Softmax>,
    pub formula: Formula<'s, 'a>,
    pub values: Vec<View>,
    pub kept: Kept,
    /// The axes of the batch, the rows and the columns.
    pub axes: [Axes; 3],
    pub mask: Option<&'s Mask>,
    pub parts: u64,
}

pub struct Planner<'s, 'a> {
    pub scores: &'s Scores<'a>,
    pub mask: Option<&'s Mask>,
    pub context: CompileContext<'s>,
    pub operands: DType,
    pub precision: OperandPrecision,
    /// Whether some arrays can be computed before a sink.
    pub is_ready: &'s dyn Fn(&[&View], &Sink) -> bool,
}

impl<'s, 'a> Planner<'s, 'a> {
    /// Or why there are none.
    pub fn passes(&self) -> Result<Vec<Pass<'s, 'a>>, String> {
        let Scores { space, sinks, keys, queries, .. } = self.scores;
        if space.size(keys) < MIN_KEYS || queries.is_empty() {
            return Err(format!("it has fewer than {MIN_KEYS} keys, or one query for each"));
        }
        let too_large =
            || format!("its heads are too large for the registers and the LDS of {}", self.context.target.name);
        let mut passes = Vec::new();
        let mut rest: Vec<usize> = (0..sinks.len()).collect();
        if let Some(softmax) = Softmax::find(self.scores, self.is_ready) {
            rest.retain(|number| softmax.uses.iter().all(|(served, _)| served != number));
            passes.push(self.fitted(self.softmax(softmax)).ok_or_else(too_large)?);
        }
        if rest.iter().any(|&number| matches!(sinks[number].kind, SinkKind::Maximum { .. })) {
            return Err("a maximum of the scores is not the one that the softmax subtracts".into());
        }
        while !rest.is_empty() {
            let first = rest.remove(0);
            // The gradients of the keys and of the values share their scores.
            let is_of_keys =
                |number: usize| sinks[number].kept == Kept::Keys && matches!(sinks[number].kind, SinkKind::Weighted(_));
            let joins = |&other: &usize| match &sinks[other].kind {
                SinkKind::Weighted(values) if is_of_keys(first) && is_of_keys(other) => {
                    (self.is_ready)(&[&sinks[other].weights, values], &sinks[first])
                }
                _ => false,
            };
            let pair = rest
                .iter()
                .position(joins)
                .and_then(|place| Some((place, self.fitted(self.sums(&[first, rest[place]]))?)));
            passes.push(match pair {
                Some((place, pass)) => {
                    rest.remove(place);
                    pass
                }
                None => self.fitted(self.sums(&[first])).ok_or_else(too_large)?,
            });
        }
        Ok(passes)
    }

    fn empty(&self, kind: AttentionKind, kept: Kept, mask: Option<&'s Mask>) -> Pass<'s, 'a> {
        let Scores { batch, queries, keys, .. } = self.scores;
        let axes = if kept == Kept::Keys { [batch, keys, queries] } else { [batch, queries, keys] }.map(Axes::clone);
        let formula = Formula::new(self.scores, mask.map_or(&[], |mask| &mask.conditions));
        Pass { kind, sinks: Vec::new(), softmax: None, formula, values: Vec::new(), kept, axes, mask, parts: 1 }
    }

    fn softmax(&self, softmax: Softmax) -> Pass<'s, 'a> {
        let floor = self.mask.map_or(f32::NEG_INFINITY, |mask| mask.floor).to_bits();
        let mut pass = self.empty(AttentionKind::Softmax { floor }, Kept::Queries, self.mask);
        let formula = &mut pass.formula;
        let score = formula.term(&self.scores.score);
        formula.results.push(score);
        if let Some((values, factors)) = &softmax.weighted {
            let others: Vec<usize> = factors.others.iter().map(|other| formula.term(other)).collect();
            let product =
                others.into_iter().reduce(|x, y| formula.apply(Op::Binary(BinaryOp::Multiply), DType::F32, &[x, y]));
            let mut factor = product.unwrap_or_else(|| formula.single(1.0));
            for gate in &factors.gates {
                let operands = [formula.term(gate), factor, formula.single(0.0)];
                factor = formula.apply(Op::Select, DType::F32, &operands);
            }
            formula.results.push(factor);
            pass.values.push(values.clone());
        }
        Pass { softmax: Some(softmax), ..pass }
    }

    fn sums(&self, numbers: &[usize]) -> Pass<'s, 'a> {
        let scores = self.scores;
        let sinks = || numbers.iter().map(|&number| &scores.sinks[number]);
        let first = &scores.sinks[numbers[0]];
        let mask =
            self.mask.filter(|mask| first.kept != Kept::Both && sinks().all(|sink| mask.zeroes(scores, &sink.weights)));
        let mut pass = self.empty(AttentionKind::Sums, first.kept, mask);
        if first.kept == Kept::Both {
            // Queries along which the result is summed become a part of the batch, whose last axes the kernel adds up.
            let [batch, queries, _] = &mut pass.axes;
            let summed = only(&[&batch[..], queries].concat(), |axis| !first.result.has(axis));
            batch.retain(|axis| !summed.contains(axis));
            queries.retain(|axis| !summed.contains(axis));
            batch.extend(summed.iter().copied());
            pass.kind = AttentionKind::Scores { group: scores.space.size(&summed) };
        }
        for sink in sinks() {
            let weight = pass.formula.term(&sink.weights);
            pass.formula.results.push(weight);
            if let SinkKind::Weighted(values) = &sink.kind {
                pass.values.push(values.clone());
            }
        }
        Pass { sinks: numbers.into(), ..pass }
    }

    /// The pass in as many parts as fill the device, if a kernel for it fits the target.
    fn fitted(&self, pass: Pass<'s, 'a>) -> Option<Pass<'s, 'a>> {
        let space = self.scores.space;
        let [batch, rows, columns] = pass.axes.each_ref().map(|axes| space.size(axes));
        let width = |view: &View| space.size(&space.features_of(view));
        let sizes = AttentionSizes {
            batch,
            rows,
            columns,
            heads: pass.formula.products.iter().map(|product| width(&self.scores.products[product].keys)).collect(),
            value_heads: pass.values.iter().map(width).collect(),
        };
        let mut problem = AttentionProblem::new(pass.kind, sizes, self.operands, self.precision);
        problem.has_mask = pass.mask.is_some();
        problem.instructions = pass.formula.operations();
        for extra in &pass.formula.extras {
            problem.count_extra([1, 2].map(|side| extra.axes().iter().any(|axis| pass.axes[side].contains(axis))));
        }
        let (kind, parts) = self
            .context
            .memo
            .remembered(format!("split of {problem:?}"), || problem.best_split(self.context.target))?;
        Some(Pass { kind, parts, ..pass })
    }
}
