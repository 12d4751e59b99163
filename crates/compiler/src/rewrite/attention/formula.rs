//! Elementwise functions of the scores, written out again from their products and their *extras*: the other arrays that
//! they read.
//!
//! All float arithmetic in them is `F32`. It rounds only on the way to the exponential, and there alike in every
//! kernel, so that all of them find the same score for which one of them found the maximum.

use ir::{BinaryOp, Builder, DType, Op, TensorType, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::mask::Condition;
use super::scores::Scores;
use crate::rewrite::axes::{Axes, View, is_usual_float};

/// The most operations on arrays as large as the scores that are done again for each score, where they depend on no
/// product. A costlier array, such as the random mask of a dropout, is an extra.
const MAX_INLINED: usize = 24;
pub const WORD_BITS: u64 = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extra {
    Array(View),
    /// A divisor is inverted once, and not for every score.
    Reciprocal(View),
    /// A costly condition is stored as bits. Each element is the word that has its own, along the keys.
    Packed(View),
    Iota(DType, Axes),
}

impl Extra {
    pub fn axes(&self) -> &Axes {
        match self {
            Extra::Array(view) | Extra::Reciprocal(view) | Extra::Packed(view) => &view.axes,
            Extra::Iota(_, axes) => axes,
        }
    }
}

#[derive(Clone, PartialEq)]
enum Term {
    Product(usize),
    Extra(usize),
    Constant(DType, ir::Number),
    /// That every condition of the mask is known to pass.
    IsInside,
    Apply(Op, DType, Vec<usize>),
}

/// Terms are known by their numbers.
pub struct Formula<'s, 'a> {
    scores: &'s Scores<'a>,
    /// The conditions that may be known.
    conditions: &'s [Condition],
    before_exp: FxHashSet<Value>,
    terms: Vec<Term>,
    known: FxHashMap<View, usize>,
    pub products: Vec<Value>,
    pub extras: Vec<Extra>,
    pub results: Vec<usize>,
}

fn widened(dtype: DType) -> DType {
    if is_usual_float(dtype) { DType::F32 } else { dtype }
}

fn intern<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|own| *own == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

impl<'s, 'a> Formula<'s, 'a> {
    pub fn new(scores: &'s Scores<'a>, conditions: &'s [Condition]) -> Self {
        Self {
            scores,
            conditions,
            before_exp: scores.members_under(&scores.score),
            terms: Vec::new(),
            known: FxHashMap::default(),
            products: Vec::new(),
            extras: Vec::new(),
            results: Vec::new(),
        }
    }

    pub fn apply(&mut self, op: Op, dtype: DType, operands: &[usize]) -> usize {
        intern(&mut self.terms, Term::Apply(op, dtype, operands.into()))
    }

    pub fn single(&mut self, number: f64) -> usize {
        intern(&mut self.terms, Term::Constant(DType::F32, number.into()))
    }

    fn extra(&mut self, extra: Extra, dtype: DType) -> usize {
        let number = intern(&mut self.extras, extra);
        let term = intern(&mut self.terms, Term::Extra(number));
        if widened(dtype) == dtype { term } else { self.apply(Op::Convert, DType::F32, &[term]) }
    }

    pub fn not(&mut self, term: usize) -> usize {
        self.apply(Op::Unary(ir::UnaryOp::Not), DType::Bool, &[term])
    }

    pub fn term(&mut self, view: &View) -> usize {
        let view = self.scores.space.unmoved(view);
        if let Some(&known) = self.known.get(&view) {
            return known;
        }
        let mut term = self.computed(&view);
        if let Some(passes) = self.conditions.iter().find(|each| each.condition == view).map(|each| each.passes) {
            let is_inside = intern(&mut self.terms, Term::IsInside);
            let passing = if passes { term } else { self.not(term) };
            let passing = self.apply(Op::Binary(BinaryOp::Or), DType::Bool, &[is_inside, passing]);
            term = if passes { passing } else { self.not(passing) };
        }
        if self.rounds(&view) {
            let narrow = self.apply(Op::Convert, self.scores.space.dtype(&view), &[term]);
            term = self.apply(Op::Convert, DType::F32, &[narrow]);
        }
        self.known.insert(view, term);
        term
    }

    /// The score rounds, since its maximum is of its type. So does a conversion, and a product that may overflow.
    fn rounds(&self, view: &View) -> bool {
        let Scores { space, score, products, .. } = self.scores;
        let dtype = space.dtype(view);
        let is_asked = space.node(view).op == Op::Convert || dtype == DType::F16 && products.contains_key(&view.value);
        widened(dtype) != dtype
            && (*view == space.exact_origin(score) || is_asked && self.before_exp.contains(&view.value))
    }

    fn computed(&mut self, view: &View) -> usize {
        let space = self.scores.space;
        let node = space.node(view);
        let dtype = space.dtype(view);
        if self.scores.products.contains_key(&view.value) {
            let number = intern(&mut self.products, view.value);
            return intern(&mut self.terms, Term::Product(number));
        }
        if let Some(number) = space.graph.literal(view.value).and_then(|literal| literal.as_splat()) {
            return intern(&mut self.terms, Term::Constant(widened(dtype), number));
        }
        if let Some(axes) = space.counted(view) {
            return self.extra(Extra::Iota(dtype, axes), dtype);
        }
        if !self.scores.is_member(view) && !self.is_inlined(view) {
            let is_packed = dtype == DType::Bool && self.is_step(view) && view.has_all(&self.scores.keys);
            return if is_packed { self.unpacked(view) } else { self.extra(Extra::Array(view.clone()), dtype) };
        }
        if node.op == Op::Binary(BinaryOp::Divide)
            && is_usual_float(dtype)
            && let Some(inverse) = self.inverse(&space.operand(view, 1))
        {
            let dividend = self.term(&space.operand(view, 0));
            return self.apply(Op::Binary(BinaryOp::Multiply), DType::F32, &[dividend, inverse]);
        }
        let operands: Vec<usize> = node.operands.iter().map(|&operand| self.term(&view.like(operand))).collect();
        let changes_nothing = node.op == Op::Convert && widened(space.graph.dtype(node.operands[0])) == widened(dtype);
        if changes_nothing { operands[0] } else { self.apply(node.op.clone(), widened(dtype), &operands) }
    }

    fn unpacked(&mut self, view: &View) -> usize {
        let word = self.extra(Extra::Packed(view.clone()), DType::U32);
        let key = self.extra(Extra::Iota(DType::U32, self.scores.keys.clone()), DType::U32);
        let [last, one] =
            [WORD_BITS as i64 - 1, 1].map(|number| intern(&mut self.terms, Term::Constant(DType::U32, number.into())));
        let place = self.apply(Op::Binary(BinaryOp::And), DType::U32, &[key, last]);
        let shifted = self.apply(Op::Binary(BinaryOp::ShiftRightLogical), DType::U32, &[word, place]);
        let bit = self.apply(Op::Binary(BinaryOp::And), DType::U32, &[shifted, one]);
        self.apply(Op::Convert, DType::Bool, &[bit])
    }

    fn is_matrix(&self, view: &View) -> bool {
        view.has_any(&self.scores.keys) && view.has_any(&self.scores.queries)
    }

    fn is_step(&self, view: &View) -> bool {
        self.is_matrix(view) && self.scores.space.node(view).op.is_elementwise()
    }

    fn inverse(&mut self, divisor: &View) -> Option<usize> {
        match self.scores.space.splat(divisor) {
            Some(constant) => (constant.recip() as f32).is_normal().then(|| self.single(constant.recip())),
            None if divisor.has_any(&self.scores.keys) => None,
            None => Some(self.extra(Extra::Reciprocal(divisor.clone()), DType::F32)),
        }
    }

    /// Whether an array that depends on no product is cheap enough, from vectors or from conditions.
    fn is_inlined(&self, view: &View) -> bool {
        let space = self.scores.space;
        let is_step = |view: &View| self.is_step(view);
        let mut seen = FxHashSet::from_iter([view.clone()]);
        let mut open = vec![view.clone()];
        while let Some(step) = open.pop().filter(|step| is_step(step) && seen.len() <= MAX_INLINED) {
            for number in 0..space.node(&step).operands.len() {
                let operand = space.operand(&step, number);
                let is_boundary = space.dtype(view) != DType::Bool && space.dtype(&operand) == DType::Bool;
                let is_read =
                    self.is_matrix(&operand) && !is_step(&operand) && !space.node(&operand).operands.is_empty();
                if is_read && space.dtype(view) == DType::Bool && space.dtype(&operand) != DType::Bool {
                    return false;
                }
                if is_step(&operand) && !is_boundary && seen.insert(operand.clone()) {
                    open.push(operand);
                }
            }
        }
        is_step(view) && seen.len() <= MAX_INLINED
    }

    /// Adds the results to a graph, on arrays of one shape.
    pub fn write(
        &self,
        b: &mut Builder,
        shape: &[u64],
        products: &[Value],
        is_inside: Value,
        extras: &[Value],
    ) -> Vec<Value> {
        let mut values: Vec<Value> = Vec::new();
        for term in &self.terms {
            values.push(match term {
                Term::Product(number) => products[*number],
                Term::Extra(number) => extras[*number],
                Term::Constant(dtype, number) => b.splat(*dtype, shape, *number),
                Term::IsInside => is_inside,
                Term::Apply(op, dtype, operands) => {
                    let operands: Vec<Value> = operands.iter().map(|&operand| values[operand]).collect();
                    b.emit(op.clone(), &operands, TensorType::new(*dtype, shape))
                }
            });
        }
        self.results.iter().map(|&result| values[result]).collect()
    }

    /// Roughly, for one score.
    pub fn operations(&self) -> u32 {
        self.terms.iter().filter(|term| matches!(term, Term::Apply(..))).count() as u32
    }
}
