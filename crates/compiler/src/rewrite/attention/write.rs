//! Adds a pass to the new graph, and makes of its results what stands for its sinks.

use ir::{
    Attention, AttentionKind, BinaryOp, Builder, DType, Op, OperandPrecision, TensorType, UnaryOp, Value, Values,
};

use super::copier::Copier;
use super::formula::{Extra, WORD_BITS};
use super::passes::Pass;
use super::ranges::conjunction;
use super::scores::{Kept, Scores, SinkKind};
use super::softmax::{Factors, Softmax, Use};
use crate::rewrite::axes::{Axes, Axis, View, only};

pub struct Writer<'c, 's, 'a> {
    pub copier: &'c mut Copier<'s, 'a>,
    pub scores: &'s Scores<'a>,
    pub operands: DType,
    pub precision: OperandPrecision,
}

/// What a softmax's pass has found, by batch and query. The sums are divided by the total.
#[derive(Clone, Copy)]
pub struct SoftmaxResults {
    maximum: Value,
    total: Value,
    weighted: Option<Value>,
}

/// Operands.
impl Writer<'_, '_, '_> {
    pub fn b(&mut self) -> &mut Builder {
        &mut self.copier.builder
    }

    /// The copy of a view's array, with a dimension for each group of axes.
    pub fn arranged(&mut self, view: &View, dtype: DType, groups: &[&[Axis]]) -> Value {
        let space = self.scores.space;
        let view = space.unmoved(view);
        let copy = self.copier.copy_of(view.value);
        // Where a sink was only moved, its kernel's own result lies better.
        let (array, axes) =
            self.copier.unmoved.get(&(self.scores.exp.value, view.clone())).cloned().unwrap_or((copy, view.axes));
        let converted = self.b().convert(array, dtype);
        space.arrange(self.b(), converted, &axes, groups)
    }

    pub fn extra(&mut self, extra: &Extra, groups: &[&[Axis]]) -> Value {
        let space = self.scores.space;
        match extra {
            Extra::Array(view) => self.arranged(view, space.dtype(view), groups),
            Extra::Reciprocal(view) => {
                let divisor = self.arranged(view, DType::F32, &[&groups.concat()]);
                let one = self.b().full_like(divisor, 1.0);
                let inverse = self.b().div(one, divisor);
                space.arrange(self.b(), inverse, &groups.concat(), groups)
            }
            Extra::Packed(view) => {
                let keys = &self.scores.keys;
                let lines = only(&self.scores.exp.axes, |axis| view.has(axis) && !keys.contains(&axis));
                let conditions = self.arranged(view, DType::Bool, &[&lines, keys]);
                let words = packed(self.b(), conditions);
                space.arrange(self.b(), words, &[&lines[..], keys].concat(), groups)
            }
            Extra::Iota(dtype, axes) => {
                let iota = self.b().iota(*dtype, &[space.size(axes)], 0);
                space.arrange(self.b(), iota, axes, groups)
            }
        }
    }

    /// Queries, keys or values.
    fn matrices(&mut self, view: &View, batch: &[Axis], positions: &[Axis]) -> Value {
        let space = self.scores.space;
        self.arranged(&space.exact_origin(view), self.operands, &[batch, positions, &space.features_of(view)])
    }

    fn emit(&mut self, pass: &Pass, dtypes: &[DType]) -> Values {
        let space = self.scores.space;
        let [batch, rows, columns] = &pass.axes;
        let formula = &pass.formula;
        let mut operands = Vec::new();
        for product in formula.products.iter().map(|product| &self.scores.products[product]) {
            let factors = if pass.kept == Kept::Keys {
                [&product.keys, &product.queries]
            } else {
                [&product.queries, &product.keys]
            };
            operands.push(self.matrices(factors[0], batch, rows));
            operands.push(self.matrices(factors[1], batch, columns));
        }
        operands.extend(pass.values.iter().map(|values| self.matrices(values, batch, columns)));
        let mut parameters = vec![DType::F32; formula.products.len()];
        parameters.push(DType::Bool);
        for extra in &formula.extras {
            let if_varying = |axes: &'_ Axes| {
                if axes.iter().any(|axis| extra.axes().contains(axis)) { axes.clone() } else { Axes::new() }
            };
            let array = self.extra(extra, &[batch, &if_varying(rows), &if_varying(columns)]);
            parameters.push(self.b().dtype(array));
            operands.push(array);
        }
        if let Some(mask) = pass.mask {
            operands.extend(self.ranges(pass, mask));
        }
        let weights =
            self.b().region(&Vec::from_iter(parameters.into_iter().map(TensorType::scalar)), |b, parameters| {
                let (products, rest) = parameters.split_at(formula.products.len());
                formula.write(b, &[], products, rest[0], &rest[1..])
            });
        let op = Attention {
            kind: pass.kind,
            products: formula.products.len(),
            values: pass.values.len(),
            extras: formula.extras.len(),
            weights,
            has_mask: pass.mask.is_some(),
            parts: pass.parts,
            grows: pass.kept == Kept::Queries,
            precision: self.precision,
        };
        let widths: Vec<u64> = pass.values.iter().map(|values| space.size(&space.features_of(values))).collect();
        let shapes = op.result_shapes(pass.axes.each_ref().map(|axes| space.size(axes)), &widths);
        let types: Vec<_> = dtypes.iter().zip(shapes).map(|(&dtype, shape)| TensorType::new(dtype, &shape)).collect();
        self.b().emit_many(Op::Attention(op.into()), &operands, &types)
    }
}

/// Passes that only sum.
impl Writer<'_, '_, '_> {
    /// What stands for each of its sinks.
    pub fn sums(&mut self, pass: &Pass) -> Vec<Value> {
        let Scores { space, sinks, .. } = self.scores;
        let [batch, rows, columns] = &pass.axes;
        let sinks = || pass.sinks.iter().map(|&number| &sinks[number]);
        let results = self.emit(pass, &vec![DType::F32; pass.sinks.len()]);
        let mut restored = Vec::new();
        for (sink, mut result) in sinks().zip(results) {
            let mut axes = [&batch[..], rows].concat();
            if let AttentionKind::Scores { .. } = pass.kind {
                // What the kernel left of the sum over the batch comes after the rest of the batch.
                let kept = only(batch, |axis| sink.result.has(axis));
                let lines = space.size(&kept);
                let elements = space.size(rows) * space.size(columns);
                let parts = self.b().ty(result).elements() / lines / elements;
                result = self.b().reshape(result, &[lines, parts, elements]);
                result = if parts > 1 { self.b().reduce(BinaryOp::Add, result, &[1]) } else { result };
                axes = [&kept[..], rows, columns].concat();
            } else if pass.parts > 1 {
                result = self.b().reduce(BinaryOp::Add, result, &[0]);
            }
            axes.extend(space.features_of(&sink.result));
            restored.push(space.restore(self.b(), result, &axes, &sink.result));
        }
        restored
    }
}

/// The pass with an online softmax.
impl Writer<'_, '_, '_> {
    pub fn softmax(&mut self, pass: &Pass, softmax: &Softmax) -> SoftmaxResults {
        let Scores { space, sinks, .. } = self.scores;
        // A gradient reads the sums as they are stored for the forward pass.
        let forward = softmax
            .uses
            .iter()
            .map(|(number, _)| &sinks[*number])
            .find(|sink| matches!(sink.kind, SinkKind::Weighted(_)));
        let stored = forward.map_or(self.operands, |sink| space.dtype(&sink.result));
        let results = self.emit(pass, &[DType::F32, DType::F32, if pass.parts > 1 { DType::F32 } else { stored }]);
        let mut found = SoftmaxResults { maximum: results[0], total: results[1], weighted: results.get(2).copied() };
        if pass.parts > 1 {
            found = joined(self.b(), found, stored);
        }
        found
    }

    pub fn use_softmax(&mut self, pass: &Pass, found: SoftmaxResults, number: usize, usage: &Use) -> Value {
        let Scores { space, sinks, .. } = self.scores;
        let result = &sinks[number].result;
        let [batch, queries, _] = &pass.axes;
        let mut axes: Axes = [&batch[..], queries].concat().into();
        let array = match usage {
            Use::Maximum => found.maximum,
            Use::Total => found.total,
            Use::Weighted(factors) => {
                axes.extend(space.features_of(result));
                self.scaled(pass, found, factors, found.weighted.expect("the pass has values"), &axes)
            }
            Use::Projected(factors, rows) => {
                let features = space.features_of(rows);
                let rows = self.arranged(rows, DType::F32, &[&axes, &features]);
                let b = self.b();
                let weighted = b.convert(found.weighted.expect("the pass has values"), DType::F32);
                let weighted = b.reshape(weighted, &[space.size(&axes), space.size(&features)]);
                let terms = b.mul(weighted, rows);
                let sums = b.reduce(BinaryOp::Add, terms, &[1]);
                self.scaled(pass, found, factors, sums, &axes)
            }
        };
        if result.has_all(&axes) && space.dtype(result) == self.b().dtype(array) {
            self.copier.unmoved.insert((self.scores.exp.value, result.clone()), (array, axes.clone()));
        }
        space.restore(self.b(), array, &axes, result)
    }

    /// A normalised sum along `axes`, times the total and the factors of its row.
    fn scaled(&mut self, pass: &Pass, found: SoftmaxResults, factors: &Factors, sums: Value, axes: &[Axis]) -> Value {
        let Scores { space, sinks, keys, .. } = self.scores;
        let rows = [&pass.axes[0][..], &pass.axes[1]].concat();
        let totals =
            pass.softmax.iter().flat_map(|softmax| &softmax.uses).filter(|(_, usage)| matches!(usage, Use::Total));
        let totals: Vec<&View> = totals.map(|(number, _)| &sinks[*number].result).collect();
        let cancelled =
            factors.of_row.iter().position(|(view, divides)| *divides && totals.contains(&&space.origin(view)));
        let mut scales = Vec::new();
        if cancelled.is_none() {
            scales.push((BinaryOp::Multiply, space.arrange(self.b(), found.total, &rows, &[axes])));
        }
        for (_, (view, divides)) in factors.of_row.iter().enumerate().filter(|(place, _)| Some(*place) != cancelled) {
            let scale = match space.splat(view) {
                Some(constant) => self.b().splat(DType::F32, &[space.size(axes)], constant),
                None => self.arranged(view, DType::F32, &[axes]),
            };
            scales.push((if *divides { BinaryOp::Divide } else { BinaryOp::Multiply }, scale));
        }
        let b = self.b();
        let mut array = b.reshape(sums, &[space.size(axes)]);
        for (op, scale) in scales {
            let wide = b.convert(array, DType::F32);
            array = b.binary(op, wide, scale);
        }
        if factors.is_negated {
            array = b.unary(UnaryOp::Negate, array);
        }
        if factors.gates.is_empty() {
            return array;
        }
        // A row of NaNs gives zero if no gate lets one of them through.
        let (formula, varying) =
            conjunction(self.scores, &Vec::from_iter(factors.gates.iter().map(|gate| (gate, true))));
        let lines = only(&rows, |axis| varying.contains(&axis));
        let is_open = self.evaluate(&formula, [&lines, &only(keys, |axis| varying.contains(&axis))]);
        let b = self.b();
        let any = b.reduce(BinaryOp::Or, is_open, &[1]);
        let any = space.arrange(b, any, &lines, &[axes]);
        let zero = b.full_like(array, 0.0);
        b.select(any, array, zero)
    }
}

/// The results of all the keys, from those of each part of them.
fn joined(b: &mut Builder, parts: SoftmaxResults, stored: DType) -> SoftmaxResults {
    let (maximum, _, total) = rescaled(b, parts.maximum, parts.total);
    // Each feature finds its row's maximum and total again, so that one kernel does it all.
    let weighted = parts.weighted.map(|sums| {
        let shape = b.shape(sums).to_vec();
        let [maxima, totals] = [parts.maximum, parts.total].map(|rows| b.broadcast(rows, &shape, &[0, 1, 2]));
        let (_, scales, total) = rescaled(b, maxima, totals);
        let terms = b.mul(sums, scales);
        let sums = b.reduce(BinaryOp::Add, terms, &[0]);
        let normalized = b.div(sums, total);
        b.convert(normalized, stored)
    });
    SoftmaxResults { maximum, total, weighted }
}

/// The maximum over the parts, the factor that makes each part's sums relative to that, and the total.
fn rescaled(b: &mut Builder, maxima: Value, totals: Value) -> (Value, Value, Value) {
    let shape = b.shape(maxima).to_vec();
    let maximum = b.reduce(BinaryOp::Max, maxima, &[0]);
    let shift = b.broadcast(maximum, &shape, &Vec::from_iter(1..shape.len()));
    let below = b.sub(maxima, shift);
    let scales = b.unary(UnaryOp::Exp, below);
    let terms = b.mul(totals, scales);
    (maximum, scales, b.reduce(BinaryOp::Add, terms, &[0]))
}

/// For each element of a matrix of `Bool`, the word that has it and its neighbours in the row as bits.
fn packed(b: &mut Builder, conditions: Value) -> Value {
    let &[lines, length] = b.shape(conditions) else { unreachable!("the conditions are a matrix") };
    let shape = [lines, length.div_ceil(WORD_BITS), WORD_BITS];
    let none = b.scalar(DType::Bool, 0);
    let whole = b.pad_dim(conditions, none, 1, 0, (shape[1] * WORD_BITS - length) as i64);
    let by_word = b.reshape(whole, &shape);
    let bits = b.convert(by_word, DType::U32);
    let places = b.iota(DType::U32, &shape, 2);
    let shifted = b.binary(BinaryOp::ShiftLeft, bits, places);
    let words = b.reduce(BinaryOp::Or, shifted, &[2]);
    let repeated = b.broadcast(words, &shape, &[0, 1]);
    let rows = b.reshape(repeated, &[lines, shape[1] * WORD_BITS]);
    b.slice_dim(rows, 1, 0..length)
}
