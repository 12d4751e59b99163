//! The conditions without which a score is so low that its exponential is zero.

use ir::{BinaryOp, Op, UnaryOp};

use super::scores::Scores;
use crate::cost::attention::MAX_UNSKIPPED_KEYS;
use crate::rewrite::axes::View;

/// A constant that stands for masked scores is at most this.
const HIGHEST_MASKED: f64 = -1e3;
/// A number below this swamps whatever finite score or bias is added to it.
const SWAMPING: f64 = -1e30;
/// `exp` of minus this is zero, even as a denormal.
const UNDERFLOW: f64 = 105.0;
/// What is left of a constant at least, after any roundings to 16 bits.
const AFTER_ROUNDING: f64 = 0.98;

/// Unless `condition` has the value `passes`, a score is at most `bound`.
#[derive(Clone)]
pub struct Condition {
    pub condition: View,
    pub passes: bool,
    bound: f64,
}

pub struct Mask {
    pub conditions: Vec<Condition>,
    /// In a row whose shift is above this, the exponential is zero wherever a condition fails.
    pub floor: f32,
}

impl Mask {
    pub fn of(scores: &Scores) -> Option<Mask> {
        if scores.shift.is_none() || scores.space.size(&scores.keys) <= MAX_UNSKIPPED_KEYS {
            return None;
        }
        let conditions = conditions_of(scores, &scores.score, 0);
        let bound = conditions.iter().map(|condition| condition.bound).reduce(f64::max)?;
        Some(Mask { conditions, floor: (AFTER_ROUNDING * bound + UNDERFLOW) as f32 })
    }

    /// Whether a weight is zero wherever a condition fails and the exponential is zero.
    pub fn zeroes(&self, scores: &Scores, weight: &View) -> bool {
        self.zeroes_within(scores, weight, &mut { MAX_STEPS })
    }

    fn zeroes_within(&self, scores: &Scores, weight: &View, budget: &mut u32) -> bool {
        let space = scores.space;
        let view = space.origin(weight);
        if view == scores.exp || space.splat(&view) == Some(0.0) {
            return true;
        }
        let Some(rest) = budget.checked_sub(1) else { return false };
        *budget = rest;
        let mut zero = |number| self.zeroes_within(scores, &space.operand(&view, number), budget);
        match (&space.node(&view).op, &self.conditions[..]) {
            (Op::Binary(BinaryOp::Multiply), _) => zero(0) || zero(1),
            (Op::Binary(BinaryOp::Divide) | Op::Unary(UnaryOp::Negate), _) => zero(0),
            (Op::Binary(BinaryOp::Add | BinaryOp::Subtract), _) => zero(0) && zero(1),
            (Op::Select, [only]) if only.condition == space.operand(&view, 0) => zero(if only.passes { 2 } else { 1 }),
            (Op::Select, _) => zero(1) && zero(2),
            _ => false,
        }
    }
}

const MAX_STEPS: u32 = 200;
const MAX_DEPTH: u32 = 10;

fn conditions_of(scores: &Scores, view: &View, depth: u32) -> Vec<Condition> {
    let space = scores.space;
    let view = space.origin(view);
    let operand = |number| space.operand(&view, number);
    let inner =
        |number| if depth < MAX_DEPTH { conditions_of(scores, &operand(number), depth + 1) } else { Vec::new() };
    let constant = |number| space.splat(&operand(number));
    let scaled = |conditions: Vec<Condition>, factor: f64| -> Vec<Condition> {
        conditions.into_iter().map(|each| Condition { bound: each.bound * factor, ..each }).collect()
    };
    let mut conditions = match space.node(&view).op {
        Op::Select if !scores.is_member(&operand(0)) => {
            let low = [2, 1]
                .into_iter()
                .find_map(|number| Some((number, constant(number).filter(|&c| c <= HIGHEST_MASKED)?)));
            let Some((number, bound)) = low else { return Vec::new() };
            let mut all = inner(3 - number);
            for each in &mut all {
                each.bound = each.bound.max(bound);
            }
            all.push(Condition { condition: operand(0), passes: number == 2, bound });
            all
        }
        Op::Binary(BinaryOp::Multiply) => constant(1).filter(|&c| c > 0.0).map_or(Vec::new(), |c| scaled(inner(0), c)),
        Op::Binary(BinaryOp::Divide) => {
            constant(1).filter(|&c| c > 0.0).map_or(Vec::new(), |c| scaled(inner(0), c.recip()))
        }
        Op::Binary(BinaryOp::Add) => {
            let all = inner(0).into_iter().chain(inner(1));
            scaled(all.filter(|each| each.bound <= SWAMPING).collect(), 0.5)
        }
        _ => Vec::new(),
    };
    conditions.retain(|each| each.bound <= HIGHEST_MASKED);
    conditions
}
