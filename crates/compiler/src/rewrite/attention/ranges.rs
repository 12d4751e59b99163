//! Computes from a mask which columns of each row a pass has to go through.
//!
//! That takes one look at each element of the mask, which the heads share, and so do layers with the same mask.

use ir::{BinaryOp, Builder, DType, Direction, Op, TensorType, Value};

use super::formula::Formula;
use super::mask::Mask;
use super::passes::Pass;
use super::scores::{Kept, Scores};
use super::write::Writer;
use crate::rewrite::axes::{Axes, View, only};

/// The formula that all of some conditions pass, and the axes that it varies along.
pub fn conjunction<'s, 'a>(scores: &'s Scores<'a>, conditions: &[(&View, bool)]) -> (Formula<'s, 'a>, Axes) {
    let mut formula = Formula::new(scores, &[]);
    let mut all = None;
    for &(condition, passes) in conditions {
        let term = formula.term(condition);
        let term = if passes { term } else { formula.not(term) };
        all = Some(all.map_or(term, |all| formula.apply(Op::Binary(BinaryOp::And), DType::Bool, &[all, term])));
    }
    formula.results.extend(all);
    let axes = only(&scores.exp.axes, |axis| formula.extras.iter().any(|extra| extra.axes().contains(&axis)));
    (formula, axes)
}

impl Mask {
    pub fn formula<'s, 'a>(&self, scores: &'s Scores<'a>) -> (Formula<'s, 'a>, Axes) {
        conjunction(scores, &Vec::from_iter(self.conditions.iter().map(|each| (&each.condition, each.passes))))
    }
}

impl Writer<'_, '_, '_> {
    /// A formula of extras alone, as a matrix.
    pub fn evaluate(&mut self, formula: &Formula, groups: [&[usize]; 2]) -> Value {
        let extras: Vec<Value> = formula.extras.iter().map(|extra| self.extra(extra, &groups)).collect();
        let shape = groups.map(|axes| self.scores.space.size(axes));
        let is_inside = self.b().splat(DType::Bool, &shape, 0);
        formula.write(self.b(), &shape, &[], is_inside, &extras)[0]
    }

    /// The last four operands of a pass with a mask.
    pub fn ranges(&mut self, pass: &Pass, mask: &Mask) -> [Value; 4] {
        let space = self.scores.space;
        let [batch, rows, columns] = &pass.axes;
        let (formula, varying) = mask.formula(self.scores);
        let lines = only(&[&batch[..], rows].concat(), |axis| varying.contains(&axis));
        // Along the last axes of the columns it may be the same, as it is for heads that share their keys.
        let (searched, alike) =
            columns.split_at(columns.iter().rposition(|axis| varying.contains(axis)).map_or(0, |last| last + 1));
        let passes = self.evaluate(&formula, [&lines, searched]);

        let b = self.b();
        let [start, end, count] = span(b, passes);
        let length = b.sub(end, start);
        let is_solid = b.compare(Direction::Eq, count, length);
        let none = b.full_like(end, 0);
        let solid_end = b.select(is_solid, end, none);
        let [start, end, solid_end] = [start, end, solid_end].map(|bound| {
            let each = b.full_like(bound, space.size(alike) as i64);
            let scaled = if alike.is_empty() { bound } else { b.mul(bound, each) };
            space.arrange(b, scaled, &lines, &[batch, rows])
        });
        let [live_start, live_end] =
            if pass.softmax.is_some() { [start, end] } else { self.widened(pass, mask, [start, end]) };
        [live_start, live_end, start, solid_end]
    }

    /// A query whose shift is as low as a masked score, as where all its keys are masked, has weights for every key.
    fn widened(&mut self, pass: &Pass, mask: &Mask, [start, end]: [Value; 2]) -> [Value; 2] {
        let Scores { space, shift, queries, keys, .. } = self.scores;
        let shift = self.arranged(shift.as_ref().expect("a mask has a shift"), DType::F32, &[&pass.axes[0], queries]);
        let b = self.b();
        let floor = b.full_like(shift, f64::from(mask.floor));
        let is_above = b.compare(Direction::Gt, shift, floor);
        if pass.kept == Kept::Queries {
            let [first, last] = [0, space.size(keys) as i64].map(|bound| b.full_like(start, bound));
            return [b.select(is_above, start, first), b.select(is_above, end, last)];
        }
        let is_low = b.not(is_above);
        let shape = b.shape(start).to_vec();
        let [low_start, low_end, _] = span(b, is_low).map(|bound| b.broadcast(bound, &shape, &[0]));
        [b.binary(BinaryOp::Min, start, low_start), b.binary(BinaryOp::Max, end, low_end)]
    }
}

/// For each row of a matrix of `Bool`: the first that is true, one past the last, and their number.
fn span(b: &mut Builder, holds: Value) -> [Value; 3] {
    let shape = b.shape(holds).to_vec();
    let neutral = [i32::MAX, i32::MIN, 0].map(i64::from);
    let column = b.iota(DType::I32, &shape, 1);
    let one = b.full_like(column, 1);
    let mut operands = Vec::new();
    for (value, otherwise) in [column, b.add(column, one), one].into_iter().zip(neutral) {
        let otherwise = b.full_like(column, otherwise);
        operands.push(b.select(holds, value, otherwise));
    }
    operands.extend(neutral.map(|initial| b.scalar(DType::I32, initial)));
    let combine = b.region(&vec![TensorType::scalar(DType::I32); 6], |b, x| {
        [BinaryOp::Min, BinaryOp::Max, BinaryOp::Add]
            .into_iter()
            .enumerate()
            .map(|(i, op)| b.binary(op, x[i], x[i + 3]))
            .collect()
    });
    let results = b.infer_many(Op::Reduce { dims: [1][..].into(), combine }, &operands);
    let [first, last] = [0, shape[1] as i64].map(|bound| b.full_like(results[0], bound));
    [b.binary(BinaryOp::Min, results[0], last), b.binary(BinaryOp::Max, results[1], first), results[2]]
}
