//! Which sinks one pass with an online softmax can serve.
//!
//! That pass gives each row's maximum, the sum of its exponentials, and one weighted sum of values. The forward product
//! is that sum times some factors of the row. So is the sum over the keys of `weight * (cotangent . value)`, which every
//! gradient has, once it is multiplied by the cotangent.

use ir::{BinaryOp, DType, Op, UnaryOp};

use super::scores::{Kept, Scores, Sink, SinkKind};
use crate::rewrite::axes::View;

/// A product of scores, taken apart.
#[derive(Clone, Default)]
pub struct Factors {
    /// Those that are the same for all keys, each with whether it divides.
    pub of_row: Vec<(View, bool)>,
    pub is_negated: bool,
    /// Those that depend on no product, as a dropout's do, and conditions without which it is zero.
    pub others: Vec<View>,
    pub gates: Vec<View>,
    members: Vec<View>,
}

impl Factors {
    fn of(scores: &Scores, view: &View) -> Self {
        let mut factors = Factors::default();
        factors.add(scores, view);
        factors.others.sort_by_key(|view| view.value);
        factors.gates.sort_by_key(|view| view.value);
        factors
    }

    fn add(&mut self, scores: &Scores, view: &View) {
        let space = scores.space;
        let view = space.unmoved(view);
        if !view.has_any(&scores.keys) || space.splat(&view).is_some() {
            return self.of_row.push((view, false));
        }
        if !scores.is_member(&view) {
            return self.others.push(view);
        }
        let view = space.origin(&view);
        let operand = |number| space.operand(&view, number);
        match space.node(&view).op {
            Op::Binary(BinaryOp::Multiply) => {
                self.add(scores, &operand(0));
                self.add(scores, &operand(1));
            }
            Op::Binary(BinaryOp::Divide) if !operand(1).has_any(&scores.keys) || space.splat(&operand(1)).is_some() => {
                self.add(scores, &operand(0));
                self.of_row.push((operand(1), true));
            }
            Op::Unary(UnaryOp::Negate) => {
                self.is_negated ^= true;
                self.add(scores, &operand(0));
            }
            Op::Select if !scores.is_member(&operand(0)) && space.splat(&operand(2)) == Some(0.0) => {
                self.gates.push(operand(0));
                self.add(scores, &operand(1));
            }
            _ => self.members.push(view),
        }
    }
}

/// How a sink comes of the pass's results.
pub enum Use {
    Maximum,
    Total,
    /// The weighted sum, times the row's factors.
    Weighted(Factors),
    /// The same, times these rows, and summed over the features.
    Projected(Factors, View),
}

pub struct Softmax {
    /// Each sink that it serves, by its number. The maximum is first.
    pub uses: Vec<(usize, Use)>,
    /// The values, and what multiplies the exponentials besides.
    pub weighted: Option<(View, Factors)>,
}

impl Softmax {
    /// `None` unless the shift is each row's maximum. `is_ready` says whether some arrays can be computed before a sink.
    pub fn find(scores: &Scores, is_ready: impl Fn(&[&View], &Sink) -> bool) -> Option<Self> {
        let shift = scores.shift.as_ref()?;
        let maximum = scores.sinks.iter().position(|sink| is_row_maximum(scores, shift, sink))?;
        let mut softmax = Softmax { uses: vec![(maximum, Use::Maximum)], weighted: None };
        let later = scores.sinks.iter().enumerate().skip(maximum + 1);
        for (number, sink) in later.filter(|(_, sink)| sink.kept == Kept::Queries) {
            let Some((usage, values)) = use_by(scores, sink) else { continue };
            if let (Use::Weighted(factors) | Use::Projected(factors, _), Some(values)) = (&usage, values) {
                let needed: Vec<&View> = [&values].into_iter().chain(&factors.others).chain(&factors.gates).collect();
                match &softmax.weighted {
                    Some((own, core))
                        if *own == values && core.others == factors.others && core.gates == factors.gates => {}
                    None if is_ready(&needed, &scores.sinks[maximum]) => {
                        softmax.weighted = Some((values, factors.clone()))
                    }
                    _ => continue,
                }
            }
            softmax.uses.push((number, usage));
        }
        Some(softmax)
    }
}

/// With the values that it needs weighted.
fn use_by(scores: &Scores, sink: &Sink) -> Option<(Use, Option<View>)> {
    let space = scores.space;
    if matches!(sink.kind, SinkKind::Sum) && space.origin(&sink.weights) == scores.exp {
        return Some((Use::Total, None));
    }
    let mut factors = Factors::of(scores, &sink.weights);
    factors.members.swap_remove(factors.members.iter().position(|member| *member == scores.exp)?);
    match (&sink.kind, &factors.members[..]) {
        (SinkKind::Weighted(values), []) => Some((Use::Weighted(factors), Some(space.exact_origin(values)))),
        (SinkKind::Sum, [product]) if !scores.members_under(&scores.exp).contains(&product.value) => {
            let product = scores.products.get(&product.value)?;
            Some((Use::Projected(factors, product.queries.clone()), Some(space.exact_origin(&product.keys))))
        }
        _ => None,
    }
}

/// Whether `shift` is what a sink gives, and that is the greatest score of each row, wherever that is finite.
///
/// The kernel subtracts that maximum. Any other shift cancels only while it is finite and near the scores: otherwise
/// the program's exponentials overflow or all vanish, and its NaN would be lost.
fn is_row_maximum(scores: &Scores, shift: &View, sink: &Sink) -> bool {
    let space = scores.space;
    let shift = space.exact_origin(shift);
    let operand = |number| space.operand(&shift, number);
    let least_finite = match space.dtype(&shift) {
        DType::F16 => -65504.0,
        DType::BF16 => f32::from_bits(f32::MIN.to_bits() & 0xffff_0000),
        _ => f32::MIN,
    };
    let is_least = |bound: f64| bound <= least_finite.into();
    match (&space.node(&shift).op, &sink.kind) {
        (Op::Binary(BinaryOp::Max), _) => {
            space.splat(&operand(1)).is_some_and(is_least) && is_row_maximum(scores, &operand(0), sink)
        }
        // A row whose maximum is not finite gives NaN, whatever is subtracted from it.
        (Op::Select, _) => {
            let test = space.operands_of(&operand(0), Op::Unary(UnaryOp::IsFinite));
            test.is_some_and(|[tested]| space.exact_origin(&tested) == space.exact_origin(&operand(1)))
                && is_row_maximum(scores, &operand(1), sink)
        }
        (_, &SinkKind::Maximum { initial }) => {
            is_least(initial)
                && shift == sink.result
                && space.exact_origin(&sink.weights) == space.exact_origin(&scores.score)
        }
        _ => false,
    }
}
