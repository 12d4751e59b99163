//! The products of a user's kernel: how each operand reaches the matrix unit.

use std::fmt;

use ir::{BinaryOp, DType, Dims, Graph, Node, NodeId, Op, Shape, Value, extents};
use kernel::{Atom, Index};
use rustc_hash::FxHashMap;
use target::Target;
use tile::{Axis, Contiguity, MmaGrid};

use super::reads::{Reads, Scope, symbols};
use super::steps::Planner;
use super::sweep::{place, varying};
use super::{Action, Step, Sweep, Uses};
use crate::analysis::contraction::OperandDims;
use crate::analysis::count_uses;
use crate::cost::mma::Mma;
use crate::cost::tile_load::{OperandSource, TileLoad};
use crate::scalar::storage;

/// The LDS that is left for reductions and small slots, whatever the products take.
pub const RESERVED_LDS: u32 = 4 << 10;
/// The most that one part of K takes, if the whole does not fit.
const PART_BYTES: u32 = 32 << 10;

pub struct Product {
    pub mma: Mma,
    pub grid: MmaGrid,
    /// The K that is multiplied at once.
    pub tile_k: u32,
    pub matrices: Matrices,
    pub operands: [Operand; 2],
    /// What the sums start from.
    pub addend: Option<Value>,
    /// Over one matrix of the result.
    pub sweep: Sweep,
}

pub struct Operand {
    pub value: Value,
    pub staging: Staging,
    pub timing: Timing,
    pub(super) reads: Uses,
}

pub enum Staging {
    /// The workgroup fills a tile in LDS as suits device memory.
    Filled(TileLoad),
    /// The threads have it in this sweep, which is of its transpose if that is said, and store it to a tile in LDS.
    Stored { sweep: Sweep, is_transposed: bool, load: TileLoad },
    /// The lanes have what they multiply.
    Registers(Sweep),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timing {
    /// As the product begins.
    Now,
    /// Before the loop that the product is in.
    Once,
    /// Some iterations ahead.
    Ahead,
}

/// The operands of a `Dot` as batches of matrices whose columns are K.
pub struct Matrices {
    pub batch: u64,
    /// M and N.
    pub sizes: [u64; 2],
    pub k: u64,
    pub(super) shapes: [Shape; 2],
    /// Each operand's dimensions for the batch, for its rows and for K.
    dims: [[Dims; 3]; 2],
}

impl Matrices {
    pub fn of(graph: &Graph, node: &Node) -> Self {
        let Op::Dot(dot) = &node.op else { unreachable!("{} is no product", node.op.name()) };
        let shapes = [0, 1].map(|side| Shape::from(graph.shape(node.operands[side])));
        let dims = [0, 1].map(|side| {
            let OperandDims { batch, contracting, free } = OperandDims::of(dot, side, shapes[side].len());
            [batch.into(), free, contracting.into()]
        });
        let size = |side: usize, role: usize| extents(&shapes[side], &dims[side][role]).iter().product();
        Self { batch: size(0, 0), sizes: [size(0, 1), size(1, 1)], k: size(0, 2), shapes, dims }
    }

    /// Those of an operand in a matrix of the batch, at a row and a K.
    pub fn coordinates(&self, side: usize, position: [&Index; 3]) -> Vec<Index> {
        let mut coordinates = vec![Index::zero(); self.shapes[side].len()];
        for (dims, position) in self.dims[side].iter().zip(position) {
            place(&mut coordinates, &self.shapes[side], dims, position);
        }
        coordinates
    }

    /// Sets the coordinates of the result that say which matrix of the batch an element is in.
    pub fn place_in_batch(&self, coordinates: &mut [Index], shape: &[u64], matrix: &Index) {
        place(coordinates, shape, &Vec::from_iter(0..self.dims[0][0].len()), matrix);
    }

    /// An operand's dimensions for its rows and for K, as a sweep has them.
    pub(super) fn axes(&self, side: usize) -> [Dims; 2] {
        [1, 2].map(|role| varying(&self.shapes[side], self.dims[side][role].iter().copied()))
    }
}

/// How a node multiplies, if it is a product of real numbers.
pub fn mma_of(graph: &Graph, node: &Node, target: &Target) -> Option<Mma> {
    let Op::Dot(dot) = &node.op else { return None };
    let operands = graph.dtype(node.operands[0]);
    let result = graph.dtype(node.results[0]);
    let is_real = |dtype: DType| dtype.is_float() || dtype.is_integer();
    let mma = (is_real(operands) && is_real(result)).then(|| Mma::select(target, operands, result, dot.precision))?;
    Some(Mma { atom: mma.atom.with_rows_in_lanes(), ..mma })
}

/// The additions that a product's sums can start from, each with that product.
pub fn additions(graph: &Graph, target: &Target) -> FxHashMap<NodeId, NodeId> {
    let is_only_added = |&&value: &&Value| {
        mma_of(graph, graph.def(value), target).is_some_and(|mma| mma.accumulator == graph.dtype(value))
            && count_uses(graph, value) == 1
    };
    let additions = graph.nodes().filter(|(_, node)| node.op == Op::Binary(BinaryOp::Add));
    additions.filter_map(|(id, node)| Some((id, graph.producer(*node.operands.iter().rfind(is_only_added)?)))).collect()
}

impl Product {
    /// The rows and the K of an operand's tile.
    pub fn tile(&self, side: usize) -> [u32; 2] {
        [self.grid.extents[side], self.tile_k]
    }

    pub(super) fn tile_bytes(&self, side: usize) -> u32 {
        self.grid.extents[side] * self.tile_k * self.mma.operand_bytes()
    }

    /// Whether it is one product of two tiles.
    pub(super) fn is_single(&self) -> bool {
        self.matrices.batch == 1 && self.sweep.is_whole() && self.matrices.k <= self.tile_k.into()
    }

    /// The LDS of one stage of the operands that have this timing.
    pub fn lds_bytes(&self, timing: Timing) -> u32 {
        let takes_lds =
            |operand: &Operand| operand.timing == timing && !matches!(operand.staging, Staging::Registers(_));
        (0..2).filter(|&side| takes_lds(&self.operands[side])).map(|side| self.tile_bytes(side)).sum()
    }
}

impl Planner<'_> {
    pub(super) fn product(&self, scope: &Scope, dot: NodeId, addition: Option<NodeId>) -> Step {
        let graph = scope.graph;
        let node = graph.node(dot);
        let mma = mma_of(graph, node, self.target).expect("it is a product of real numbers");
        let matrices = Matrices::of(graph, node);
        let grid = self.sweeps.mma_grid(mma, matrices.sizes);
        let plane = mma.k_per_plane();
        let bytes_per_k = (grid.extents[0] + grid.extents[1]) * mma.operand_bytes();
        let tile_k = match matrices.k.next_multiple_of(plane.into()) {
            whole if whole * u64::from(bytes_per_k) <= (self.target.lds_bytes - RESERVED_LDS).into() => whole as u32,
            _ => (PART_BYTES / bytes_per_k / plane).max(1) * plane,
        };
        let shape = graph.shape(node.results[0]);
        let rows = matrices.dims[0][0].len()..matrices.dims[0][0].len() + matrices.dims[0][1].len();
        let sweep = Sweep {
            shape: shape.into(),
            dims: [varying(shape, rows.clone()), varying(shape, rows.end..shape.len())],
            layout: grid.layout(),
        };

        let result = graph.node(addition.unwrap_or(dot)).results[0];
        let addend = addition.and_then(|id| graph.node(id).operands.iter().copied().find(|&x| x != node.results[0]));
        let unplanned = |side: usize| Operand {
            value: node.operands[side],
            staging: Staging::Registers(sweep.clone()),
            timing: Timing::Now,
            reads: Uses::default(),
        };
        let mut product = Product { mma, grid, tile_k, operands: [0, 1].map(unplanned), matrices, addend, sweep };
        let mut step = Step { node: dot, action: Action::Compute, kept: Vec::new(), uses: Uses::default() };
        for side in 0..2 {
            product.operands[side] = self.operand(scope, &product, side);
            step.uses.add(&product.operands[side].reads);
        }
        let own = (product.matrices.batch == 1).then_some(&product.sweep);
        if let Some(addend) = addend {
            let mut found = Reads::default();
            let mut at = product.sweep.coordinates(&symbols(product.sweep.extents()));
            product.matrices.place_in_batch(&mut at, shape, &found.unknown(product.matrices.batch));
            found.follow(scope, addend, &at);
            self.note(&found, own, &mut step.uses);
        }
        self.keep(scope, result, own, &mut step);
        step.action = Action::Product(product.into());
        step
    }

    fn operand(&self, scope: &Scope, product: &Product, side: usize) -> Operand {
        let Product { mma, grid, ref matrices, .. } = *product;
        let value = product.operands[side].value;
        let mut found = Reads::default();
        let [row, column] = symbols([matrices.sizes[side], matrices.k]);
        let matrix = found.unknown(matrices.batch);
        found.follow(scope, value, &matrices.coordinates(side, [&matrix, &row, &column]));
        let load = |source| {
            TileLoad::new(self.target, mma, source, product.tile(side), self.sweeps.threads, grid.interleave[side])
        };

        let sweep = self.sweeps.natural(scope.graph.shape(value));
        let [rows, k] = matrices.axes(side);
        let [height, tile_k] = product.tile(side);
        let orientation = [(false, [rows.clone(), k.clone()], [height, tile_k]), (true, [k, rows], [tile_k, height])]
            .into_iter()
            .find(|(_, dims, shape)| sweep.dims == *dims && sweep.layout.shape() == *shape);
        let is_at_hand = found.slots.iter().any(|(slot, _)| self.sweep_of(*slot).extents() != [1, 1]);
        let mut reads = Uses::default();
        let staging = match orientation.filter(|_| is_at_hand && product.is_single()) {
            None => {
                self.note(&found, None, &mut reads);
                let source = self.source(&found, [&row, &column], scope.graph.dtype(value) == mma.operand);
                Staging::Filled(load(source))
            }
            Some((is_transposed, ..)) => {
                self.read(scope, &[value], &sweep, &mut reads);
                let is_ready = side == 0
                    && !is_transposed
                    && mma.atom.is_matrix_unit()
                    && sweep.layout.registers_for(&grid.lhs_layout(storage(mma.operand).0, tile_k)).is_some();
                let axis = if is_transposed { Axis::Row } else { Axis::Column };
                let load = load(OperandSource { contiguity: Contiguity { axis, run: 1 }, is_plain: true });
                if is_ready { Staging::Registers(sweep) } else { Staging::Stored { sweep, is_transposed, load } }
            }
        };
        Operand { value, staging, timing: Timing::Now, reads }
    }

    /// How an operand lies in memory, if the first input that it is loaded from runs along the load's last dimension.
    fn source(&self, found: &Reads, axes: [&Index; 2], has_own_type: bool) -> OperandSource {
        let along = |(memory, position, length): &(usize, Index, u64)| {
            let is_step = |axis: &Axis| {
                let own = axes[*axis as usize].terms().first();
                own.is_some_and(|own: &(Atom, i64)| position.terms().contains(own))
            };
            let memory = &self.memories[*memory];
            let contiguity = Contiguity::along(Axis::BOTH.into_iter().find(is_step)?, length | memory.shape.last()?);
            let has_chunks = contiguity.has_chunks(memory.dtype.bytes());
            Some(OperandSource { contiguity, is_plain: has_chunks && has_own_type && !found.is_computed })
        };
        found.loads.iter().find_map(along).unwrap_or(OperandSource { contiguity: Contiguity::NONE, is_plain: false })
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { grid: MmaGrid { extents: [m, n], waves, atom, .. }, tile_k, .. } = self;
        let [a, b] = [0, 1].map(|side| {
            let how = match &self.operands[side].staging {
                Staging::Filled(load) => load.describe([["m", "k"], ["n", "k"]][side]),
                Staging::Stored { .. } => "stored".into(),
                Staging::Registers(_) => "registers".into(),
            };
            how + match self.operands[side].timing {
                Timing::Now => "",
                Timing::Once => ":once",
                Timing::Ahead => ":ahead",
            }
        });
        write!(f, "tile={m}x{n}x{tile_k} waves={}x{} atom={atom} loads={a},{b}", waves[0], waves[1])
    }
}
