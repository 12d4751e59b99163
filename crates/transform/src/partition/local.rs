//! The walk over one graph that gives each array its tile, and each reader the tile that it wants.

use cranelift_entity::SecondaryMap;
use ir::{Axis, Builder, DType, Graph, Literal, Node, Op, Sharding, Spmd, TensorType, Value, Values};

use super::propagate::{Plan, Slot};
use super::reshard::Mesh;
use super::warnings::Warnings;

/// What is the same for all the graphs of a program.
pub(super) struct Context<'a> {
    pub partitions: u32,
    pub slots: &'a [Slot],
    pub channels: &'a [(i64, u32)],
    pub warnings: Warnings,
}

/// One partition's part of an array. An unreduced one may be in [another type](super::terms).
#[derive(Clone)]
pub(super) struct Tile {
    pub value: Value,
    pub sharding: Sharding,
}

pub(super) fn tiles(values: Values, shardings: Vec<Sharding>) -> Vec<Tile> {
    values.into_iter().zip(shardings).map(|(value, sharding)| Tile { value, sharding }).collect()
}

pub(super) struct Partitioner<'a> {
    pub context: &'a Context<'a>,
    pub graph: &'a Graph,
    pub plan: &'a Plan,
    pub mesh: Mesh<'a>,
    /// The forms in which each array exists so far. The first is that in which it was computed.
    tiles: SecondaryMap<Value, Vec<Tile>>,
    pub readers: SecondaryMap<Value, u32>,
}

/// A sharding with nothing left open, so that equal ones compare equal.
pub(super) fn closed(sharding: &Sharding) -> Sharding {
    let unreduced = Sharding { open: Default::default(), ..sharding.clone() };
    if sharding.unreduced.is_empty() { Sharding::new(unreduced.dims) } else { unreduced }
}

impl<'a> Partitioner<'a> {
    pub fn new(context: &'a Context, graph: &'a Graph, plan: &'a Plan, b: &'a mut Builder, manual: &'a [Axis]) -> Self {
        let readers = graph.reader_counts();
        let mesh = Mesh { b, partitions: context.partitions, manual, warnings: &context.warnings };
        Self { context, graph, plan, mesh, tiles: SecondaryMap::new(), readers }
    }

    /// Adds the graph's local work on tiles with the shardings `parameters`, and gives tiles with the shardings `results`.
    pub fn run(mut self, arguments: &[Value], parameters: &[Sharding], results: &[Sharding]) -> Values {
        for (id, node) in self.graph.nodes() {
            self.mesh.b.location = node.location.clone();
            let tiles = match &node.op {
                _ if node.results.iter().any(|&result| self.plan.slots[result].is_none()) => continue,
                &Op::Parameter(number) => {
                    vec![Tile { value: arguments[number], sharding: closed(&parameters[number]) }]
                }
                Op::While { .. } | Op::Case { .. } | Op::Barrier => self.control_flow(id, node),
                Op::Send { channel } | Op::Receive { channel } => self.host_transfer(node, *channel),
                Op::Sink => self.sink(node),
                op => {
                    let mut planned: Vec<_> = node.results.iter().map(|&result| self.planned(result)).collect();
                    match op.spmd() {
                        Some(Spmd::Manual(region)) => self.manual(id, node, region),
                        Some(Spmd::TileIndices) => self.tile_indices(node),
                        Some(Spmd::Constrain(_) | Spmd::Alike(_)) => {
                            vec![Tile { value: self.tile(node.operands[0], &planned[0]), sharding: planned.remove(0) }]
                        }
                        _ if matches!(op, Op::CustomCall(_)) => self.custom_call(node, &planned),
                        _ => self.compute(node, &planned),
                    }
                }
            };
            for (&result, tile) in node.results.iter().zip(tiles) {
                self.tiles[result].push(tile);
            }
        }
        self.tiles_of(&self.graph.results, results)
    }

    /// The sharding that propagation chose for an array.
    pub fn planned(&self, value: Value) -> Sharding {
        planned(self.context, self.plan, self.graph, value)
    }

    /// The sharding in which an array was computed, unless it is made anew for each reader.
    pub fn held(&self, value: Value) -> Option<&Sharding> {
        self.plan.slots[value].and(self.tiles[value].first()).map(|tile| &tile.sharding)
    }

    /// Whether an array was computed as terms of its own type, which other operations can work on.
    pub fn has_plain_terms(&self, value: Value) -> bool {
        self.tiles[value].first().is_some_and(|tile| self.has_own_type(value, tile))
    }

    fn has_own_type(&self, value: Value, tile: &Tile) -> bool {
        self.mesh.b.dtype(tile.value) == self.graph.dtype(value)
    }

    pub fn tiles_of(&mut self, values: &[Value], shardings: &[Sharding]) -> Values {
        values.iter().zip(shardings).map(|(&value, sharding)| self.tile(value, sharding)).collect()
    }

    /// This partition's part of an array under the sharding `wanted`.
    pub fn tile(&mut self, value: Value, wanted: &Sharding) -> Value {
        let wanted = closed(wanted);
        let is_ready = |tile: &&Tile| tile.sharding == wanted && self.has_own_type(value, tile);
        if let Some(tile) = self.tiles[value].iter().find(is_ready) {
            return tile.value;
        }
        let planned = Sharding::new(self.planned(value).dims);
        let source = match self.held(value) {
            None => self.remake(self.graph.def(value), &wanted),
            Some(held) if *held != wanted && wanted.unreduced.is_empty() && self.is_masked_broadcast(value) => {
                Tile { value: self.expand(value, &wanted), sharding: wanted.clone() }
            }
            // Terms are summed once, however many shardings are wanted of their sum.
            Some(held) if !held.unreduced.is_empty() && wanted.unreduced.is_empty() && wanted != planned => {
                Tile { value: self.tile(value, &planned), sharding: planned }
            }
            Some(_) => self.tiles[value][0].clone(),
        };
        let local = self.mesh.reshard(source, self.graph.ty(value), &wanted);
        self.tiles[value].push(Tile { value: local, sharding: wanted });
        local
    }

    fn sink(&mut self, node: &Node) -> Vec<Tile> {
        let tile = self.tile(node.operands[0], &self.planned(node.operands[0]));
        tiles(self.mesh.b.emit_many(Op::Sink, &[tile], &[]), Vec::new())
    }

    fn tile_indices(&mut self, node: &Node) -> Vec<Tile> {
        let dims = self.planned(node.operands[0]).dims;
        let of = |partition| dims.iter().map(move |axes| Axis::position(axes, partition));
        let ty = TensorType::new(DType::I32, &[self.context.partitions.into(), dims.len() as u64]);
        let table = Literal::from_numbers(ty, (0..self.context.partitions as usize).flat_map(of));
        // The builder refuses a table of another size than the program states.
        let value = self.mesh.b.emit(Op::Constant(table), &[], self.graph.ty(node.results[0]).clone());
        vec![Tile { value, sharding: Sharding::replicated(2) }]
    }

    fn remake(&mut self, node: &Node, wanted: &Sharding) -> Tile {
        let reader = std::mem::replace(&mut self.mesh.b.location, node.location.clone());
        let tile = self.compute(node, &[Sharding::new(wanted.dims.clone())]).remove(0);
        self.mesh.b.location = reader;
        tile
    }
}

pub(super) fn planned(context: &Context, plan: &Plan, graph: &Graph, value: Value) -> Sharding {
    plan.slots[value]
        .map_or_else(|| Sharding::replicated(graph.ty(value).rank()), |slot| closed(&context.slots[slot].sharding))
}
