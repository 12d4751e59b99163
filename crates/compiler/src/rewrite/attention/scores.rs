//! Finds the scores around one exponential: all that is computed from some products, element by element, and every way
//! in which the rest of the graph reads that.

use ir::{BinaryOp, DType, Node, NodeId, Op, OperandPrecision, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::Users;
use crate::analysis::contraction::precision_of;
use crate::cost::attention::MAX_HEAD;
use crate::rewrite::axes::{Axes, Space, View, is_usual_float, only};

/// The most arrays that are searched for products, and the most that are scores.
const MAX_SEARCHED: usize = 600;
const MAX_MEMBERS: usize = 160;

/// A `Dot` of rows by keys.
#[derive(Clone)]
pub struct Product {
    pub queries: View,
    pub keys: View,
}

/// Which of a score's two indices a kernel keeps, while it goes through the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kept {
    Queries,
    Keys,
    Both,
}

/// A node that takes scores, and gives what is none.
pub struct Sink {
    pub node: NodeId,
    pub weights: View,
    pub result: View,
    pub kept: Kept,
    pub kind: SinkKind,
}

pub enum SinkKind {
    Maximum {
        initial: f64,
    },
    Sum,
    /// A product with these values.
    Weighted(View),
    /// The node is a score itself, which is wanted in memory.
    Stored,
}

/// Why an exponential is not taken for attention.
pub enum Miss {
    /// Nothing suggests that it is.
    Unrelated,
    Near(String),
}

pub struct Scores<'a> {
    pub space: &'a Space<'a>,
    /// The exponential, and its operand as `score - shift`, where the shift is the same for all keys.
    pub exp: View,
    pub score: View,
    pub shift: Option<View>,
    pub batch: Axes,
    pub queries: Axes,
    pub keys: Axes,
    pub products: FxHashMap<Value, Product>,
    /// Every array that depends on a product.
    pub members: FxHashMap<Value, View>,
    /// In the graph's order.
    pub sinks: Vec<Sink>,
    /// The axes of the keys of the main product.
    key_side: Axes,
    judged: FxHashMap<View, bool>,
    /// Members whose readers have yet to be looked at.
    open: Vec<View>,
    is_inconsistent: bool,
}

impl<'a> Scores<'a> {
    pub fn around(space: &'a Space<'a>, users: &Users, exp: Value) -> Result<Self, Miss> {
        let exp = View { value: exp, axes: space.own_axes() };
        let argument = space.operand(&exp, 0);
        let shifted = space.operands_of(&argument, Op::Binary(BinaryOp::Subtract));
        let (score, shift) = match shifted {
            Some([score, shift]) if !shift.has_all(&exp.axes) && space.splat(&shift).is_none() => (score, Some(shift)),
            _ => (argument, None),
        };
        let row = shift.clone().or_else(|| summed(space, users, &exp)).ok_or(Miss::Unrelated)?;
        let keys = only(&exp.axes, |axis| !row.has(axis));
        let key_side = main_product(space, &score, &keys).ok_or(Miss::Unrelated)?.keys.axes;
        let mut scores = Scores {
            space,
            exp,
            score,
            shift,
            batch: Axes::new(),
            queries: Axes::new(),
            keys,
            products: FxHashMap::default(),
            members: FxHashMap::default(),
            sinks: Vec::new(),
            key_side,
            judged: FxHashMap::default(),
            open: Vec::new(),
            is_inconsistent: false,
        };
        if !scores.judge(&scores.exp.clone()) {
            return Err(Miss::Unrelated);
        }
        let obstacle = scores.follow_readers(users);
        if !scores.sinks.iter().any(|sink| matches!(sink.kind, SinkKind::Weighted(_))) {
            return Err(Miss::Unrelated);
        }
        obstacle.map_or(Ok(()), |reason| Err(Miss::Near(reason)))?;
        scores.sinks.sort_by_key(|sink| sink.node);
        scores.sort_axes();
        Ok(scores)
    }

    pub fn is_member(&self, view: &View) -> bool {
        self.members.contains_key(&view.value)
    }

    /// Whether a view depends on a product. If so, it and all between become members.
    fn judge(&mut self, view: &View) -> bool {
        if let Some(&known) = self.judged.get(view) {
            return known;
        }
        if !view.has_all(&self.keys) || self.judged.len() >= MAX_SEARCHED {
            return false;
        }
        self.judged.insert(view.clone(), false);
        let node = self.space.node(view);
        let mut depends = false;
        if let Some(earlier) = self.space.moved_from(view) {
            depends = self.judge(&earlier);
        } else if node.op.is_elementwise() {
            for &operand in &node.operands {
                depends |= self.judge(&view.like(operand));
            }
        } else if let Some(product) = as_product(self.space, view, &self.keys) {
            // One whose keys vary with the query, or that several queries share, is a bias like any other.
            let own = only(&product.keys.axes, |axis| self.exp.has(axis));
            let is_main = product.keys.axes == self.key_side;
            depends = is_main || view.has_all(&self.exp.axes) && own.iter().all(|axis| self.key_side.contains(axis));
            if depends {
                self.products.insert(view.value, product);
            }
        }
        if depends {
            self.admit(view);
        }
        depends
    }

    fn admit(&mut self, view: &View) {
        self.judged.insert(view.clone(), true);
        match self.members.insert(view.value, view.clone()) {
            Some(earlier) => self.is_inconsistent |= earlier != *view,
            None => self.open.push(view.clone()),
        }
    }

    /// Finds the members that come of these, and the sinks. Gives the first thing that a kernel could not do.
    fn follow_readers(&mut self, users: &Users) -> Option<String> {
        let graph = self.space.graph;
        let mut others = Vec::new();
        while let Some(view) = self.open.pop() {
            if self.members.len() > MAX_MEMBERS {
                return Some(format!("more than {MAX_MEMBERS} operations work on the scores"));
            }
            if graph.results.contains(&view.value) {
                others.push((view.clone(), None));
            }
            for &user in users.of(view.value) {
                let node = graph.node(user);
                if node.op.is_elementwise() {
                    for &operand in &node.operands {
                        self.judge(&view.like(operand));
                    }
                    self.admit(&view.like(node.results[0]));
                } else if let Some(moved) = self.space.moved_to(&view, node) {
                    self.admit(&moved);
                } else {
                    others.push((view.clone(), Some(user)));
                }
            }
        }
        let mut obstacle = None;
        for (view, user) in others {
            let node = user.map(|user| graph.node(user));
            if node.is_some_and(|node| node.results.first().is_some_and(|result| self.members.contains_key(result))) {
                continue;
            }
            match user.and_then(|user| self.sink(&view, user)).or_else(|| self.stored_gradient(&view)) {
                Some(sink) if self.sinks.iter().any(|other| other.node == sink.node) => {}
                Some(sink) => self.sinks.push(sink),
                None => obstacle = obstacle.or(Some(describe_reader(node))),
            }
        }
        if self.is_inconsistent {
            return Some("the scores are read both as they are and transposed".into());
        }
        let is_wide = |view: &&View| self.space.dtype(view) == DType::F64 || self.space.dtype(view).is_complex();
        obstacle.or(self
            .members
            .values()
            .find(is_wide)
            .map(|view| format!("the scores are {}", self.space.dtype(view))))
    }

    fn sink(&self, weights: &View, user: NodeId) -> Option<Sink> {
        let space = self.space;
        let node = space.graph.node(user);
        let side = node.operands.iter().position(|&operand| operand == weights.value)?;
        let (result, kind) = match space.multiplied_to(weights, node, side) {
            Some([values, _]) if self.is_member(&values) => return None,
            Some([values, result]) => (result, SinkKind::Weighted(values)),
            None => match space.reduced_to(weights, node)? {
                (result, BinaryOp::Add, 0.0) => (result, SinkKind::Sum),
                (result, BinaryOp::Max, initial) => (result, SinkKind::Maximum { initial }),
                _ => return None,
            },
        };
        let sums_queries = self.exp.axes.iter().any(|&axis| !result.has(axis) && !self.key_side.contains(&axis));
        let kept = match (&kind, result.has_any(&self.keys)) {
            (_, false) => Kept::Queries,
            _ if !result.has_all(&self.keys) => return None,
            (SinkKind::Weighted(values), _) if values.has_any(&self.keys) => return None,
            (SinkKind::Weighted(_), _) => Kept::Keys,
            (SinkKind::Sum, _) if sums_queries && !result.has(self.longest_query_axis()?) => Kept::Keys,
            (SinkKind::Sum, _) => Kept::Both,
            _ => return None,
        };
        let suits =
            weights.has_all(&self.exp.axes) && [weights, &result].iter().all(|view| is_usual_float(space.dtype(view)));
        suits.then(|| Sink { node: user, weights: weights.clone(), result, kept, kind })
    }

    fn longest_query_axis(&self) -> Option<usize> {
        only(&self.exp.axes, |axis| !self.key_side.contains(&axis))
            .into_iter()
            .max_by_key(|&axis| self.space.size(&[axis]))
    }

    /// The gradient of a bias that is as large as the scores has to be stored, and nothing else need be.
    fn stored_gradient(&self, view: &View) -> Option<Sink> {
        let suits = view.has_all(&self.exp.axes) && is_usual_float(self.space.dtype(view));
        let forward = self.products_under(&self.exp);
        let is_gradient = self.products_under(view).iter().any(|product| !forward.contains(product));
        let node = self.space.graph.producer(view.value);
        (suits && is_gradient).then(|| Sink {
            node,
            weights: view.clone(),
            result: view.clone(),
            kept: Kept::Both,
            kind: SinkKind::Stored,
        })
    }

    /// The members that a view is computed from, itself included.
    pub fn members_under(&self, view: &View) -> FxHashSet<Value> {
        let mut found = FxHashSet::default();
        let mut open = vec![view.value];
        while let Some(value) = open.pop() {
            if self.members.contains_key(&value) && found.insert(value) {
                open.extend(&self.space.graph.def(value).operands);
            }
        }
        found
    }

    fn products_under(&self, view: &View) -> Vec<Value> {
        self.members_under(view).into_iter().filter(|value| self.products.contains_key(value)).collect()
    }

    /// An axis is of the batch if keys or values vary along it.
    fn sort_axes(&mut self) {
        let of_sinks = self.sinks.iter().filter_map(|sink| match (&sink.kind, sink.kept) {
            (SinkKind::Weighted(values), Kept::Queries) => Some(values),
            (_, Kept::Keys) => Some(&sink.result),
            _ => None,
        });
        let key_sides: Vec<&View> = self.products.values().map(|product| &product.keys).chain(of_sinks).collect();
        let rest = only(&self.exp.axes, |axis| !self.keys.contains(&axis));
        self.batch = only(&rest, |axis| key_sides.iter().any(|view| view.has(axis)));
        self.queries = only(&rest, |axis| !self.batch.contains(&axis));
    }

    /// The type that all the kernels' products take, and the least precision that all of them accept.
    pub fn operand_type(&self) -> (DType, OperandPrecision) {
        let graph = self.space.graph;
        let weighted = self.sinks.iter().filter(|sink| matches!(sink.kind, SinkKind::Weighted(_)));
        let products = self.products.keys().map(|&value| graph.def(value));
        let dots: Vec<&Node> = products.chain(weighted.map(|sink| graph.node(sink.node))).collect();
        let dtype = graph.dtype(dots[0].operands[0]);
        let is_uniform = dots.iter().all(|dot| graph.dtype(dot.operands[0]) == dtype);
        let singles = dots.iter().filter(|dot| graph.dtype(dot.operands[0]) == DType::F32);
        (
            if is_uniform { dtype } else { DType::F32 },
            singles.map(|dot| precision_of(&dot.op)).min().unwrap_or_default(),
        )
    }
}

fn describe_reader(node: Option<&Node>) -> String {
    match node {
        Some(node) => format!("{} at {} reads the scores", node.op.name(), node.location),
        None => "the scores are a result, of the program or of a loop's body".into(),
    }
}

/// A sum of an array, which shows where the keys are in a softmax that subtracts nothing.
fn summed(space: &Space, users: &Users, view: &View) -> Option<View> {
    users.of(view.value).iter().map(|&user| space.graph.node(user)).find_map(|node| match node.op {
        Op::Convert | Op::Reshape => summed(space, users, &view.like(node.results[0])),
        _ => space.reduced_to(view, node).filter(|(_, op, _)| *op == BinaryOp::Add).map(|(result, ..)| result),
    })
}

fn as_product(space: &Space, view: &View, keys: &[usize]) -> Option<Product> {
    let [lhs, rhs] = space.factors(view)?;
    let (queries, own_keys) = if lhs.has_any(keys) { (rhs, lhs) } else { (lhs, rhs) };
    let suits = !queries.has_any(keys)
        && space.size(&space.features_of(&queries)) <= MAX_HEAD
        && [view, &queries].iter().all(|view| is_usual_float(space.dtype(view)));
    suits.then_some(Product { queries, keys: own_keys })
}

/// Of the products that a score is computed from, the largest, and of those the one with the fewest keys.
fn main_product(space: &Space, score: &View, keys: &[usize]) -> Option<Product> {
    let mut found = Vec::new();
    let mut seen = FxHashSet::default();
    let mut open = vec![score.clone()];
    while let Some(view) = open.pop().filter(|_| seen.len() < MAX_SEARCHED) {
        if keys.is_empty() || !view.has_all(keys) || !seen.insert(view.clone()) {
            continue;
        }
        let node = space.node(&view);
        if node.op.is_elementwise() {
            open.extend((0..node.operands.len()).map(|number| space.operand(&view, number)));
        }
        found.extend(as_product(space, &view, keys).map(|product| (space.size(&view.axes), product)));
    }
    let rank = |(size, product): &(u64, Product)| (std::cmp::Reverse(*size), space.size(&product.keys.axes));
    found.into_iter().min_by_key(rank).map(|(_, product)| product)
}
