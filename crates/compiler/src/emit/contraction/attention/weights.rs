//! Applies an `Attention`'s region to a tile of products.

use std::cell::Cell;
use std::ops::RangeInclusive;

use cranelift_entity::{EntitySet, SecondaryMap};
use ir::{Attention, AttentionKind, BinaryOp, DType, Graph, Op, UnaryOp, Value};
use kernel::{Binary, Index, Val};
use tile::{Axis, Layout, Tile, TileVar, clamp_run};

use super::softmax::{combine, exp, single};
use crate::analysis::attention::{AttentionSizes, varies_along};
use crate::emit::KernelBuilder;
use crate::scalar::{self, Element};

pub struct Weigher<'a, 'cx> {
    k: &'a KernelBuilder<'cx>,
    op: &'a Attention,
    sizes: &'a AttentionSizes,
    /// The row and the column of each register, in a tile of scores.
    positions: Vec<[Index; 2]>,
    /// What leads to an exponential or a comparison, and so must have the same bits in every kernel.
    exact: EntitySet<Value>,
    /// What is needed even where the mask is known to be true.
    always_needed: EntitySet<Value>,
}

/// The scales of a softmax's scores that can be left to it. Beyond them, a difference could overflow where a scaled one does not.
const DEFERRED_SCALES: RangeInclusive<f64> = 1e-6..=1e6;
/// That saves an instruction for each of a lane's scores in a row, and costs a few for the row.
const MIN_DEFERRED_SCORES: usize = 8;

pub struct Weights {
    /// One for each of the region's results.
    pub tiles: Vec<Tile>,
    /// What the scores of a softmax are yet to be multiplied by.
    pub scale: Option<Val>,
}

/// Where a tile of scores is.
pub struct Place {
    pub batch: Index,
    pub origin: [Index; 2],
}

/// The values that some others are computed from, themselves included. Nothing is followed into a node that `stops`.
fn needed_by(
    region: &Graph,
    values: impl IntoIterator<Item = Value>,
    stops: impl Fn(&ir::Node) -> bool,
) -> EntitySet<Value> {
    let mut needed = EntitySet::new();
    let mut open = Vec::from_iter(values);
    while let Some(value) = open.pop() {
        if needed.insert(value) && !stops(region.def(value)) {
            open.extend(&region.def(value).operands);
        }
    }
    needed
}

impl<'a, 'cx> Weigher<'a, 'cx> {
    pub fn new(k: &'a KernelBuilder<'cx>, op: &'a Attention, sizes: &'a AttentionSizes, layout: &Layout) -> Self {
        let region = &*op.weights;
        let sensitive =
            region.nodes().filter(|(_, node)| matches!(node.op, Op::Unary(UnaryOp::Exp) | Op::Compare { .. }));
        let score = matches!(op.kind, AttentionKind::Softmax { .. }).then(|| region.results[0]);
        let exact = needed_by(region, sensitive.map(|(_, node)| node.results[0]).chain(score), |_| false);
        let is_inside = region.parameters()[op.products];
        let is_known = |node: &ir::Node| node.op == Op::Binary(BinaryOp::Or) && node.operands[0] == is_inside;
        let always_needed = needed_by(region, region.results.iter().copied(), is_known);
        Self { k, op, sizes, positions: layout.positions(k), exact, always_needed }
    }

    fn extra(&self, operand: usize, place: &Place, [row, column]: &[Index; 2]) -> Element {
        let Self { k, sizes, .. } = *self;
        let [along_rows, along_columns] = varies_along(k.cx.graph, k.cx.node, operand);
        let row = if along_rows { clamp_run(k, &(&place.origin[0] + row), sizes.rows, 1) } else { Index::zero() };
        let column = if along_columns { &place.origin[1] + column } else { Index::zero() };
        k.operand_if(k.less(&column, sizes.columns), operand, &[place.batch.clone(), row, column])
    }

    /// Reads now the extras that vary along the columns, or those that do not. Whatever follows finds them at hand.
    pub fn load_extras(&self, place: &Place, along_columns: bool) {
        let parameters = &self.op.weights.parameters()[self.op.products + 1..];
        for (operand, &parameter) in self.op.extra_operands().zip(parameters) {
            let varies = varies_along(self.k.cx.graph, self.k.cx.node, operand);
            // One that varies along both would take as many registers as a product.
            let is_early = !along_columns || !varies[0] && self.always_needed.contains(parameter);
            if varies[1] == along_columns && is_early {
                for position in &self.positions {
                    self.extra(operand, place, position);
                }
            }
        }
    }

    /// A tile that `is_inside` has no masked score and no column past the last.
    pub fn weigh(&self, place: &Place, products: &[Tile], is_inside: Val) -> Weights {
        let k = self.k;
        if let Some(known) = k.as_constant(is_inside) {
            return self.evaluate(place, products, known != 0);
        }
        // A result that is a constant stays one.
        let region = &self.op.weights;
        let mut tiles = Vec::new();
        let mut vars = Vec::new();
        for (number, &result) in region.results.iter().enumerate() {
            let constant =
                region.literal(result).and_then(|literal| literal.as_splat()).filter(|_| self.is_factor(number));
            tiles.push(Tile::splat(products[0].layout(), single(k, constant.map_or(0.0, |number| number.as_f64()))));
            vars.push(constant.is_none().then(|| TileVar::new(k, &tiles[number])));
        }
        let deferred = Cell::new(None);
        let assign = |is_inside| {
            let Weights { tiles, scale } = self.evaluate(place, products, is_inside);
            deferred.set(deferred.get().or(scale));
            for (var, tile) in vars.iter().zip(tiles) {
                if let Some(var) = var {
                    var.set(k, &tile);
                }
            }
        };
        k.branch(is_inside, || assign(true), || assign(false));
        let tiles = vars.iter().zip(tiles).map(|(var, constant)| var.as_ref().map_or(constant, |var| var.get(k)));
        Weights {
            tiles: tiles.collect(),
            scale: deferred.get().map(|scale| k.select(is_inside, scale, single(k, 1.0))),
        }
    }

    fn is_factor(&self, result: usize) -> bool {
        matches!(self.op.kind, AttentionKind::Softmax { .. }) && result == 1
    }

    fn evaluate(&self, place: &Place, products: &[Tile], is_inside: bool) -> Weights {
        let Self { k, op, sizes, .. } = *self;
        let mut results = vec![Vec::new(); op.weights.results.len()];
        let scaling = self.scaling();
        let scaled = scaling.map(|(value, scale)| {
            (value, combine(k, Binary::Mul, &products[0], &Tile::splat(products[0].layout(), single(k, scale))))
        });
        for (register, position) in self.positions.iter().enumerate() {
            let mut arguments: Vec<Element> =
                products.iter().map(|tile| Element::from_parts(DType::F32, &[tile.values()[register]])).collect();
            arguments.push(Element::from_parts(DType::Bool, &[k.bool(is_inside)]));
            arguments.extend(op.extra_operands().map(|operand| self.extra(operand, place, position)));
            let exists = if is_inside { k.bool(true) } else { k.less(&place.origin[1] + &position[1], sizes.columns) };
            let known = scaled.as_ref().map(|(value, tile)| (*value, tile.values()[register]));
            for (number, weight) in self.apply(&arguments, known).into_iter().enumerate() {
                results[number].push(match op.kind {
                    _ if self.is_factor(number) && k.as_constant(weight).is_some() => weight,
                    AttentionKind::Softmax { .. } if number == 0 => {
                        k.select(exists, weight, single(k, f64::NEG_INFINITY))
                    }
                    _ => k.select(exists, weight, single(k, 0.0)),
                });
            }
        }
        let mut tiles = Vec::from_iter(results.into_iter().map(|values| Tile::new(products[0].layout(), values)));
        let is_worth_deferring = tiles[0].layout().lines(Axis::Column)[0].len() >= MIN_DEFERRED_SCORES;
        let is_only_scaled = is_inside
            && matches!(op.kind, AttentionKind::Softmax { .. })
            && scaled.is_some_and(|(_, scaled)| scaled.values() == tiles[0].values());
        let scale = scaling
            .map(|(_, scale)| scale)
            .filter(|scale| is_only_scaled && is_worth_deferring && DEFERRED_SCALES.contains(scale));
        if scale.is_some() {
            tiles[0] = products[0].clone();
        }
        Weights { tiles, scale: scale.map(|scale| single(k, scale)) }
    }

    /// The region's rounded product of the first scores with a constant, and that. A whole tile can take it at once.
    fn scaling(&self) -> Option<(Value, f64)> {
        let region = &self.op.weights;
        region.nodes().find_map(|(_, node)| {
            let is_scaling = node.op == Op::Binary(BinaryOp::Multiply) && node.operands[0] == region.parameters()[0];
            let scale = region.literal(*node.operands.get(1)?)?.as_splat()?;
            (is_scaling && self.exact.contains(node.results[0])).then(|| (node.results[0], scale.as_f64()))
        })
    }

    /// One of the region's values may be `known`.
    fn apply(&self, arguments: &[Element], known: Option<(Value, Val)>) -> Vec<Val> {
        let k = self.k;
        let region = &self.op.weights;
        let mut elements = SecondaryMap::<Value, Option<Element>>::new();
        for (_, node) in region.nodes() {
            let operands: Vec<Element> = node.operands.iter().filter_map(|&operand| elements[operand]).collect();
            let result = node.results[0];
            let dtype = region.dtype(result);
            let element = match &node.op {
                _ if known.is_some_and(|known| known.0 == result) => {
                    Element::from_parts(dtype, known.map(|known| known.1).as_slice())
                }
                Op::Parameter(number) => arguments[*number].unfused(),
                Op::Constant(literal) => scalar::constant(k, dtype, &literal.bytes),
                Op::Unary(UnaryOp::Exp) if dtype == DType::F32 => {
                    Element::from_parts(dtype, &[exp(k, operands[0].parts()[0])])
                }
                op => scalar::apply(k, op, &operands, dtype),
            };
            elements[result] = Some(if self.exact.contains(result) { element.unfused() } else { element });
        }
        region.results.iter().filter_map(|&result| elements[result]).map(|element| element.parts()[0]).collect()
    }
}
