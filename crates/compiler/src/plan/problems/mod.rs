//! Describes a fusion to the cost model, and takes the configuration that it chooses.

mod contraction;
mod operands;

use cranelift_entity::EntitySet;
use ir::{Graph, Linalg, Node, Op, TensorType, Value, WindowDim};
use rustc_hash::FxHashMap;

use super::Config;
use super::blocked::{self, Storage, View};
use crate::analysis::{Lines, MatrixBatch, ReductionDomain, ScatterCombiner, ScatterShape};
use crate::analysis::{counting_type, fourier_passes, sort_keys};
use crate::context::CompileContext;
use crate::cost::elementwise::{self, ElementwiseProblem};
use crate::cost::fft::FftProblem;
use crate::cost::linalg::LinalgProblem;
use crate::cost::pooling::PoolingProblem;
use crate::cost::random_bits::RandomBitsProblem;
use crate::cost::reduction::ReductionProblem;
use crate::cost::scan::ScanProblem;
use crate::cost::scatter::ScatterProblem;
use crate::cost::sort::{self, SortProblem};
use crate::cost::top_k::TopKProblem;
use crate::cost::{Choice, Costly, Problem, VECTOR_BYTES, horizontal, instructions};
use crate::fuse::{Epilogue, Fusion, FusionKind, RowOp, RowTask, Symbol};
use crate::scalar::in_registers;

/// For a fusion that is no step of the host's.
pub fn choose(graph: &Graph, fusion: &Fusion, stored: &EntitySet<Value>, context: CompileContext) -> Choice<Config> {
    let outputs = fusion.roots.iter().filter(|&&root| stored.contains(root)).map(|&root| graph.ty(root)).collect();
    let described = Described { graph, fusion, node: graph.node(fusion.node), outputs, stored, context };
    match &fusion.kind {
        FusionKind::Elementwise { elements } => {
            described.elementwise(*elements).choose(context).map(Config::Elementwise)
        }
        FusionKind::Rows(domain, tasks) => described.reduction(*domain, tasks).choose(context).map(Config::Reduction),
        FusionKind::Hero(hero, epilogues) => match &hero.device_loop {
            Some(device_loop) => device_loop.choice.clone().map(Config::Loop),
            None => described.hero(epilogues),
        },
        FusionKind::Host => unreachable!("the host's steps have no kernels"),
    }
}

struct Described<'a> {
    graph: &'a Graph,
    fusion: &'a Fusion,
    node: &'a Node,
    /// The roots that are written to memory.
    outputs: Vec<&'a TensorType>,
    stored: &'a EntitySet<Value>,
    context: CompileContext<'a>,
}

/// Fusions without a hero.
impl Described<'_> {
    fn arrays(&self) -> impl Iterator<Item = &TensorType> {
        self.fusion.reads.iter().map(|read| self.graph.ty(read.value)).chain(self.outputs.iter().copied())
    }

    /// What moves to and from memory, if the fusion goes through this many elements.
    fn bytes(&self, elements: u64) -> u64 {
        let mut reads: FxHashMap<Value, u64> = FxHashMap::default();
        for read in &self.fusion.reads {
            *reads.entry(read.value).or_default() += 1;
        }
        let inputs = reads.into_iter().map(|(value, count)| (self.graph.ty(value), count));
        let all = inputs.chain(self.outputs.iter().map(|&output| (output, 1)));
        let bytes = all.map(|(ty, count)| ty.elements().min(elements.saturating_mul(count)) * ty.dtype.bytes());
        bytes.fold(0, u64::saturating_add)
    }

    /// The most neighbours that a thread takes at once, going by the widest type among the large arrays.
    fn max_vector(&self, elements: u64) -> u64 {
        let widest = self.arrays().filter(|ty| ty.elements() >= elements / 4).map(|ty| ty.dtype.bytes()).max();
        elementwise::max_vector(widest.unwrap_or(4), self.fusion.instructions)
    }

    fn elementwise(&self, elements: u64) -> ElementwiseProblem {
        let large = self.fusion.reads.iter().filter(|read| self.graph.ty(read.value).elements() >= elements / 2);
        let mut digits = large.clone().filter_map(|read| read.contiguous_digit(Symbol::Position));
        let crosswise = digits.find(|digit| digit.stride > 1 && elements.is_multiple_of(digit.stride * digit.count));
        ElementwiseProblem {
            elements,
            max_vector: self.max_vector(elements),
            instructions: self.fusion.instructions,
            bytes: self.bytes(elements),
            transposed: crosswise.map(|rows| [elements / (rows.stride * rows.count), rows.count, rows.stride]),
            only_transposes: large.count() == 1 && self.outputs.len() == 1 && self.fusion.placing.is_empty(),
        }
    }

    fn reduction(&self, domain: ReductionDomain, tasks: &[RowTask]) -> ReductionProblem {
        let length = tasks.iter().map(|task| task.length).max().unwrap_or(1);
        let elements = domain.rows().saturating_mul(length);
        let phases = tasks.iter().filter(|task| task.length > 1).map(|task| task.phase);
        let rows_across = tasks.iter().find_map(RowTask::rows_across);
        let shared = tasks.iter().filter(|task| task.op == RowOp::Reduce);
        let accumulators = shared.flat_map(|task| &self.graph.node(task.node).results);
        ReductionProblem {
            domain,
            length,
            rows_across: rows_across.unwrap_or(1),
            reductions: tasks.iter().filter(|task| task.op != RowOp::Map).count(),
            accumulator_bytes: accumulators.map(|&result| in_registers(self.graph.dtype(result)).bytes()).sum(),
            is_reread: rows_across.is_some() || phases.clone().min() != phases.max(),
            is_stored: self.outputs.iter().any(|ty| ty.elements() == elements),
            is_broadcast: self.arrays().all(|ty| ty.elements() <= elements / 8),
            max_vector: self.max_vector(elements),
            reads: self.fusion.reads.iter().filter(|read| self.graph.ty(read.value).elements() > domain.rows()).count()
                as u64,
            instructions: self.fusion.instructions,
            bytes: self.bytes(elements),
        }
    }
}

/// Heroes.
impl Described<'_> {
    fn operand(&self, number: usize) -> &TensorType {
        self.graph.ty(self.node.operands[number])
    }

    fn result(&self, number: usize) -> &TensorType {
        self.graph.ty(self.node.results[number])
    }

    /// Of one element of every result.
    fn element_bytes(&self) -> u64 {
        self.node.results.iter().map(|&result| self.graph.dtype(result).bytes()).sum()
    }

    fn hero(&self, epilogues: &[Epilogue]) -> Choice<Config> {
        let Self { graph, node, context, .. } = *self;
        match &node.op {
            Op::Dot(_) | Op::RaggedDot { .. } | Op::Convolution(_) => self.contraction(&epilogues[0]),
            Op::ScaledDot => self.scaled_gemm().choose_once(context).map(Config::ScaledGemm),
            Op::Attention(_) => self.attention().choose_once(context).map(Config::Attention),
            Op::Concatenate { .. } => self.concatenation(),
            Op::Scan { dim, combine, .. } => {
                let lines = Lines::along(&self.operand(0).shape, *dim);
                let instructions = instructions::of_region(combine);
                ScanProblem { lines, element_bytes: self.element_bytes(), instructions }
                    .choose(context)
                    .map(Config::Scan)
            }
            Op::Sort { dim, less, .. } => self.sort(*dim, less),
            Op::TopK => self.top_k().choose(context).map(Config::TopK),
            Op::Scatter { unique_indices, combine, .. } => {
                self.scatter(*unique_indices, combine).choose(context).map(Config::Scatter)
            }
            Op::SelectAndScatter { window, .. } => self.pooling(window).choose(context).map(Config::Pooling),
            &Op::RngBits(algorithm) => {
                RandomBitsProblem { algorithm, bytes: self.result(1).bytes() }.choose(context).map(Config::RandomBits)
            }
            Op::Fft { .. } => {
                let transforms = fourier_passes(graph, node).iter().map(|pass| pass.lines).collect();
                let element_bytes = 2 * self.result(0).dtype.real().bytes();
                FftProblem { transforms, element_bytes }.choose(context).map(Config::Fft)
            }
            &Op::Linalg(op) => self.linalg(op),
            other => unreachable!("{} is no hero", other.name()),
        }
    }

    fn linalg(&self, op: Linalg) -> Choice<Config> {
        let problem = LinalgProblem { op, batch: MatrixBatch::of(self.result(0)) };
        if !problem.is_blocked(self.context.target) {
            return problem.choose(self.context).map(Config::Linalg);
        }
        let view = |storage, ty| View::new(storage, MatrixBatch::with_count(ty, problem.batch.count));
        let operand = |number: usize| {
            let ty = self.operand(number);
            let is_column_major = self.contiguous_dim(number).is_some_and(|dim| dim + 2 == ty.rank());
            view(Storage::Operand { number, is_column_major, is_plain: self.is_plain(number) }, ty)
        };
        let operands: Vec<View> = (0..self.node.operands.len()).map(operand).collect();
        let results: Vec<View> =
            (0..self.node.results.len()).map(|number| view(Storage::Result(number), self.result(number))).collect();
        blocked::plan(op, &operands, &results, self.context).map(Config::Blocked)
    }

    fn concatenation(&self) -> Choice<Config> {
        let mut parts = Vec::new();
        let mut estimates = Vec::new();
        for number in (0..self.node.operands.len()).filter(|&number| self.operand(number).elements() > 0) {
            let part = self.operand(number);
            let problem = ElementwiseProblem {
                elements: part.elements(),
                max_vector: VECTOR_BYTES / part.dtype.bytes(),
                instructions: self.fusion.instructions,
                bytes: 2 * part.bytes(),
                transposed: None,
                only_transposes: false,
            };
            let choice = problem.choose(self.context);
            parts.push((number, choice.config));
            estimates.push(choice.estimate);
        }
        let estimate = horizontal::shared_time(self.context.target, &estimates, 2 * self.result(0).bytes());
        Choice::new(estimate, Config::Concatenate(parts))
    }

    fn sort(&self, dim: usize, less: &Graph) -> Choice<Config> {
        let lines = Lines::along(&self.operand(0).shape, dim);
        let keys = sort_keys(less);
        let key_bytes = keys.iter().map(|&key| self.operand(key).dtype.bytes()).sum();
        let moves_keys = sort::moves_keys(key_bytes);
        let element_bytes = match moves_keys {
            true if keys.len() == self.node.operands.len() => key_bytes,
            true => key_bytes + counting_type(lines.length).bytes(),
            false => counting_type(lines.elements()).bytes(),
        };
        let instructions = instructions::of_region(less);
        let problem = SortProblem { lines: lines.count(), length: lines.length, element_bytes, instructions };
        problem.choose(self.context).map(|config| Config::Sort { config, moves_keys })
    }

    fn top_k(&self) -> TopKProblem {
        let input = self.operand(0);
        let last = input.rank() - 1;
        TopKProblem {
            rows: Lines::along(&input.shape, last).count(),
            length: input.shape[last],
            wanted: self.result(0).shape[last],
            element_bytes: input.dtype.bytes(),
        }
    }

    fn scatter(&self, has_unique_indices: bool, combine: &Graph) -> ScatterProblem {
        let shape = ScatterShape::of(self.graph, self.node);
        ScatterProblem {
            batches: shape.batches(),
            rivals: shape.rivals(),
            lanes: shape.lanes(),
            slots: shape.slots(),
            elements: self.result(0).elements(),
            dtype: self.result(0).dtype,
            element_bytes: self.element_bytes(),
            may_collide: !has_unique_indices && !shape.has_one_window(),
            combiner: ScatterCombiner::of(combine),
            is_deterministic: self.context.options.deterministic,
        }
    }

    fn pooling(&self, window: &[WindowDim]) -> PoolingProblem {
        let [input, windows] = [0, 1].map(|number| self.operand(number));
        let is_untouched = |dim: &WindowDim| (dim.size, dim.stride, dim.pad_low, dim.base_dilation) == (1, 1, 0, 1);
        let has_channels = window.last().is_some_and(is_untouched) && input.shape.last() == windows.shape.last();
        PoolingProblem {
            elements: input.elements(),
            windows: windows.elements(),
            taps: window.iter().map(|dim| dim.size).product(),
            channels: input.shape.last().copied().filter(|_| has_channels).unwrap_or(1),
            element_bytes: input.dtype.bytes(),
        }
    }
}
