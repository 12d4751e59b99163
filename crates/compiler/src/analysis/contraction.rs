//! A `Dot`, a `RaggedDot` or a `Convolution` as a batch of GEMMs: nested loops, and where each array is touched in them.

use ir::{Convolution, DType, Dims, DotDims, Graph, Node, Op, OperandPrecision, Ragged, other_dims};
use kernel::{Builder, Index, Val, delinearize};
use tile::{Axis, Contiguity, SCALE_BLOCK};

/// The numbers of the three arrays.
pub const LHS: usize = 0;
pub const RHS: usize = 1;
pub const RESULT: usize = 2;
/// The operands of a `RaggedDot` with the starts and the ends of its groups.
pub const GROUP_BOUNDS: [usize; 2] = [2, 3];
/// The operand of a `ScaledDot` with the left operand's scales. Those of the right one follow it.
pub const SCALES: usize = 2;

/// The dimensions of one operand of a `Dot`.
pub struct OperandDims<'a> {
    pub batch: &'a [usize],
    pub contracting: &'a [usize],
    pub free: Dims,
}

impl<'a> OperandDims<'a> {
    pub fn of(dims: &'a DotDims, operand: usize, rank: usize) -> Self {
        let batch = &[&dims.lhs_batch, &dims.rhs_batch][operand][..];
        let contracting = &[&dims.lhs_contracting, &dims.rhs_contracting][operand][..];
        Self { batch, contracting, free: other_dims(rank, &[batch, contracting].concat()) }
    }
}

/// The dimension of a batch of GEMMs that a loop is a part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GemmDim {
    Batch,
    /// Runs along the left operand and the result.
    M,
    /// Runs along the right operand and the result.
    N,
    /// Runs along both operands, and is summed over.
    K,
}

impl GemmDim {
    /// The dimension that an operand does not share with the other.
    pub fn free(operand: usize) -> GemmDim {
        [GemmDim::M, GemmDim::N][operand]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GemmSizes {
    pub batch: u64,
    pub m: u64,
    pub n: u64,
    pub k: u64,
}

impl GemmSizes {
    pub fn of_scaled_dot(graph: &Graph, node: &Node) -> Self {
        let &[batch, m, n] = graph.shape(node.results[0]) else { unreachable!("the rule gives a batch of matrices") };
        Self { batch, m, n, k: graph.shape(node.operands[SCALES])[2] * u64::from(SCALE_BLOCK) }
    }

    /// M or N, by the number of the operand that has it.
    pub fn free(&self, operand: usize) -> u64 {
        [self.m, self.n][operand]
    }

    /// The sizes once the operands have traded places, if they do.
    pub fn swapped_if(self, swap: bool) -> GemmSizes {
        if swap { GemmSizes { m: self.n, n: self.m, ..self } } else { self }
    }
}

/// The type in which products of `operands` are added, on their way to `result`.
pub fn accumulator_type(operands: DType, result: DType) -> DType {
    match result {
        DType::F64 => DType::F64,
        _ if operands == DType::F64 && result.is_float() => DType::F64,
        _ if result.is_float() => DType::F32,
        _ if result.bits() == 64 => DType::I64,
        _ => DType::I32,
    }
}

pub fn precision_of(op: &Op) -> OperandPrecision {
    match op {
        Op::Dot(dims) => dims.precision,
        Op::Convolution(dims) => dims.precision,
        Op::RaggedDot { precision, .. } => *precision,
        _ => OperandPrecision::Full,
    }
}

#[derive(Clone, Copy, Debug)]
struct GemmLoop {
    dim: GemmDim,
    extent: u64,
}

/// The counter of a loop, by the loop's number, times a step.
#[derive(Clone, Copy, Debug)]
struct Term {
    counter: usize,
    step: u64,
}

/// One coordinate of an array: `(offset + the sum of the terms) / dilation`, if that is whole and in range.
#[derive(Clone, Debug)]
struct Coordinate {
    terms: Vec<Term>,
    offset: i64,
    dilation: u64,
}

impl Coordinate {
    /// Before it is divided by the dilation.
    fn position(&self, counters: &[Index]) -> Index {
        let mut position = Index::constant(self.offset);
        for term in &self.terms {
            position = position + &counters[term.counter] * term.step;
        }
        position
    }

    /// Whether this loop moves it together with another, as a convolution's taps and positions do.
    fn shares(&self, number: usize) -> bool {
        self.terms.len() > 1 && self.terms.iter().any(|term| term.counter == number)
    }
}

/// The loop that takes the shortest steps along a dimension of an array.
#[derive(Clone, Copy)]
struct FastestLoop {
    number: usize,
    /// Whether it goes through aligned runs of neighbouring elements.
    is_dense: bool,
}

#[derive(Clone, Debug)]
pub struct Contraction {
    loops: Vec<GemmLoop>,
    /// The loops' numbers from the outermost to the innermost. Only the order within a [`GemmDim`] matters.
    order: Vec<usize>,
    /// Whether that order has to stay.
    is_ordered: bool,
    arrays: [Vec<Coordinate>; 3],
    shapes: [Vec<u64>; 3],
}

impl Contraction {
    pub fn of(graph: &Graph, node: &Node) -> Self {
        let shapes = [node.operands[LHS], node.operands[RHS], node.results[0]].map(|value| graph.shape(value));
        match &node.op {
            Op::Dot(dims) => Self::dot(dims, shapes),
            Op::Convolution(dims) => Self::convolution(dims, shapes),
            Op::RaggedDot { kind, .. } => Self::ragged(*kind, shapes),
            other => unreachable!("{other:?} is no contraction"),
        }
    }

    fn empty(shapes: [&[u64]; 3]) -> Self {
        let zero = Coordinate { terms: Vec::new(), offset: 0, dilation: 1 };
        let arrays = shapes.map(|shape| vec![zero.clone(); shape.len()]);
        Self { loops: Vec::new(), order: Vec::new(), is_ordered: false, arrays, shapes: shapes.map(Vec::from) }
    }

    /// Adds an innermost loop that runs along the given `(array, dimension)`s, inside any that run along them already.
    fn add_loop(&mut self, dim: GemmDim, extent: u64, along: &[(usize, usize)]) -> usize {
        let number = self.loops.len();
        self.loops.push(GemmLoop { dim, extent });
        self.order.push(number);
        for &(array, dim) in along {
            let terms = &mut self.arrays[array][dim].terms;
            for term in terms.iter_mut() {
                term.step *= extent;
            }
            terms.push(Term { counter: number, step: 1 });
        }
        number
    }

    pub fn dot(dims: &DotDims, shapes: [&[u64]; 3]) -> Self {
        let mut contraction = Self::empty(shapes);
        let mut result_dims = (0..).map(|dim| (RESULT, dim));
        for ((&lhs, &rhs), result) in dims.lhs_batch.iter().zip(&dims.rhs_batch).zip(&mut result_dims) {
            contraction.add_loop(GemmDim::Batch, shapes[LHS][lhs], &[(LHS, lhs), (RHS, rhs), result]);
        }

        for operand in [LHS, RHS] {
            let free = OperandDims::of(dims, operand, shapes[operand].len()).free;
            for (dim, result) in free.into_iter().zip(&mut result_dims) {
                contraction.add_loop(GemmDim::free(operand), shapes[operand][dim], &[(operand, dim), result]);
            }
        }
        for (&lhs, &rhs) in dims.lhs_contracting.iter().zip(&dims.rhs_contracting) {
            contraction.add_loop(GemmDim::K, shapes[LHS][lhs], &[(LHS, lhs), (RHS, rhs)]);
        }
        contraction
    }

    /// The dense product that a ragged one is a part of.
    fn ragged(kind: Ragged, shapes: [&[u64]; 3]) -> Self {
        let mut contraction = Self::empty(shapes);
        let loops: [(GemmDim, &[(usize, usize)]); 5] = match kind {
            Ragged::Rows => [
                (GemmDim::Batch, &[(LHS, 0), (RHS, 0), (RESULT, 0)]),
                (GemmDim::M, &[(LHS, 1), (RESULT, 1)]),
                (GemmDim::N, &[(RHS, 3), (RESULT, 2)]),
                (GemmDim::K, &[(RHS, 1)]),
                (GemmDim::K, &[(LHS, 2), (RHS, 2)]),
            ],
            Ragged::Contracted => [
                (GemmDim::Batch, &[(LHS, 0), (RHS, 0), (RESULT, 0)]),
                (GemmDim::Batch, &[(RESULT, 1)]),
                (GemmDim::M, &[(LHS, 2), (RESULT, 2)]),
                (GemmDim::N, &[(RHS, 2), (RESULT, 3)]),
                (GemmDim::K, &[(LHS, 1), (RHS, 1)]),
            ],
        };
        for (dim, along) in loops {
            contraction.add_loop(dim, shapes[along[0].0][along[0].1], along);
        }
        contraction.is_ordered = true;
        contraction
    }

    /// An implicit GEMM: M is the images and their positions, N the filters, and K the taps and the input's features.
    fn convolution(dims: &Convolution, shapes: [&[u64]; 3]) -> Self {
        let mut contraction = Self::empty(shapes);
        let Convolution { input, kernel, output, .. } = dims;
        let groups = dims.feature_groups * dims.batch_groups;
        let grouped = if dims.batch_groups > 1 { input.outer } else { input.feature };
        let filters = [(RHS, kernel.outer), (RESULT, output.feature)];
        contraction.add_loop(GemmDim::Batch, groups, &[(LHS, grouped), filters[0], filters[1]]);
        contraction.add_loop(GemmDim::N, shapes[RHS][kernel.outer] / groups, &filters);
        contraction.add_loop(GemmDim::M, shapes[RESULT][output.outer], &[(LHS, input.outer), (RESULT, output.outer)]);
        for (i, window) in dims.window.iter().enumerate() {
            let along = output.spatial[i];
            let position = contraction.add_loop(GemmDim::M, shapes[RESULT][along], &[(RESULT, along)]);
            let tap = contraction.add_loop(GemmDim::K, window.size, &[(RHS, kernel.spatial[i])]);
            let terms = vec![
                Term { counter: position, step: window.stride },
                Term { counter: tap, step: window.window_dilation },
            ];
            contraction.arrays[LHS][input.spatial[i]] =
                Coordinate { terms, offset: -window.pad_low, dilation: window.base_dilation };
        }
        // With the features innermost, a whole vector of a tile lies in the padding or outside it.
        contraction.add_loop(GemmDim::K, shapes[RHS][kernel.feature], &[(LHS, input.feature), (RHS, kernel.feature)]);
        contraction
    }

    /// The numbers of the loops of `dim` that run more than once, outermost first.
    fn loops_of(&self, dim: GemmDim) -> impl DoubleEndedIterator<Item = usize> {
        self.order.iter().copied().filter(move |&number| self.loops[number].dim == dim && self.loops[number].extent > 1)
    }

    pub fn extents_of(&self, dim: GemmDim) -> Vec<u64> {
        self.loops_of(dim).map(|number| self.loops[number].extent).collect()
    }

    pub fn sizes(&self) -> GemmSizes {
        let size = |dim| self.extents_of(dim).iter().product();
        GemmSizes { batch: size(GemmDim::Batch), m: size(GemmDim::M), n: size(GemmDim::N), k: size(GemmDim::K) }
    }

    fn extent(&self, term: &Term) -> u64 {
        self.loops[term.counter].extent
    }

    fn fastest_loop(&self, array: usize, dim: usize) -> Option<FastestLoop> {
        let coordinate = &self.arrays[array][dim];
        let moving = || coordinate.terms.iter().filter(|term| self.extent(term) > 1);
        let fastest = moving().max_by_key(|term| (term.step == 1, self.extent(term)))?;
        let extent = self.extent(fastest);
        let is_aligned = moving().all(|term| term.counter == fastest.counter || term.step.is_multiple_of(extent));
        let is_plain = coordinate.offset == 0 && coordinate.dilation == 1 && extent <= self.shapes[array][dim];
        Some(FastestLoop { number: fastest.counter, is_dense: fastest.step == 1 && is_aligned && is_plain })
    }

    /// Makes innermost the loop along one dimension of each array, where it can.
    pub fn with_innermost(mut self, dims: [Option<usize>; 3]) -> Self {
        for array in [RESULT, RHS, LHS] {
            let fastest = dims[array].and_then(|dim| self.fastest_loop(array, dim));
            let Some(FastestLoop { number, is_dense: true }) = fastest else { continue };
            let is_tap = self.loops[number].dim == GemmDim::K && self.arrays[LHS].iter().any(|at| at.shares(number));
            if !is_tap && !self.is_ordered {
                self.order.retain(|&other| other != number);
                self.order.push(number);
            }
        }
        self
    }

    /// What moves fastest along a dimension of an array.
    pub fn gemm_dim_along(&self, array: usize, dim: usize) -> Option<GemmDim> {
        self.fastest_loop(array, dim).map(|fastest| self.loops[fastest.number].dim)
    }

    /// How the tiles of an operand whose dimension `dim` is contiguous lie in memory.
    pub fn contiguity(&self, operand: usize, dim: Option<usize>) -> Contiguity {
        let Some(fastest) = dim.and_then(|dim| self.fastest_loop(operand, dim)) else { return Contiguity::NONE };
        let GemmLoop { dim, extent } = self.loops[fastest.number];
        let is_innermost = self.loops_of(dim).next_back() == Some(fastest.number);
        let run = if fastest.is_dense && is_innermost { extent } else { 1 };
        match dim {
            GemmDim::M | GemmDim::N => Contiguity::along(Axis::Row, run),
            GemmDim::K => Contiguity::along(Axis::Column, run),
            GemmDim::Batch => Contiguity::NONE,
        }
    }

    /// The counter of every loop, from positions along some dimensions. Those of the others are zero.
    pub fn counters(&self, positions: &[(GemmDim, &Index)]) -> Vec<Index> {
        let mut counters = vec![Index::zero(); self.loops.len()];
        for &(dim, position) in positions {
            for (number, counter) in self.loops_of(dim).zip(delinearize(position, &self.extents_of(dim))) {
                counters[number] = counter;
            }
        }
        counters
    }

    /// The counter of every loop, at some coordinates of the result and a position along K.
    pub fn counters_at(&self, result: &[Index], k: &Index) -> Vec<Index> {
        let mut counters = self.counters(&[(GemmDim::K, k)]);
        for (coordinate, position) in self.arrays[RESULT].iter().zip(result) {
            let extents: Vec<u64> = coordinate.terms.iter().map(|term| self.extent(term)).collect();
            for (term, counter) in coordinate.terms.iter().zip(delinearize(position, &extents)) {
                counters[term.counter] = counter;
            }
        }
        counters
    }

    pub fn result_coordinates(&self, counters: &[Index]) -> Vec<Index> {
        self.arrays[RESULT].iter().map(|coordinate| coordinate.position(counters)).collect()
    }

    /// The coordinates of an operand, which are in range, and whether the element there takes part or is padding.
    pub fn operand_coordinates(&self, b: &Builder, operand: usize, counters: &[Index]) -> (Vec<Index>, Val) {
        let mut takes_part = b.bool(true);
        let mut coordinates = Vec::new();
        for (coordinate, &extent) in self.arrays[operand].iter().zip(&self.shapes[operand]) {
            let mut position = coordinate.position(counters);
            let reach: u64 = coordinate.terms.iter().map(|term| (self.extent(term) - 1) * term.step).sum();
            let last = (extent - 1) * coordinate.dilation;
            if coordinate.offset < 0 || reach.saturating_add_signed(coordinate.offset) > last {
                let in_range = b.in_range(&position, last + 1);
                let value = b.value(&position);
                position = b.index(b.select(in_range, value, b.bits(b.ty(value), 0)), 0, last as i64);
                takes_part = b.and(takes_part, in_range);
            }
            takes_part = b.and(takes_part, b.equal(&position % coordinate.dilation, 0));
            coordinates.push(position / coordinate.dilation);
        }
        (coordinates, takes_part)
    }
}
