//! The lines that a scan, a sort or a Fourier transform runs along.

use ir::{DType, FftKind, Graph, Node, Op, Value};
use kernel::Index;
use rustc_hash::FxHashSet;

/// An array seen as `[outer, length, inner]`, whose lines run along the middle dimension.
#[derive(Clone, Copy, Debug)]
pub struct Lines {
    pub outer: u64,
    pub length: u64,
    pub inner: u64,
}

impl Lines {
    pub fn along(shape: &[u64], dim: usize) -> Self {
        Self { outer: shape[..dim].iter().product(), length: shape[dim], inner: shape[dim + 1..].iter().product() }
    }

    pub fn count(self) -> u64 {
        self.outer * self.inner
    }

    pub fn elements(self) -> u64 {
        self.count() * self.length
    }

    /// The row-major position of an element of a line.
    pub fn place(self, line: &Index, at: &Index) -> Index {
        (line / self.inner * self.length + at) * self.inner + line % self.inner
    }
}

/// The integer type for positions up to `extent`, with room for sums of a few of them.
pub fn counting_type(extent: u64) -> DType {
    if extent < 1 << 28 { DType::I32 } else { DType::I64 }
}

/// The operands of a sort that its comparator reads.
pub fn sort_keys(less: &Graph) -> Vec<usize> {
    let used = less.nodes().flat_map(|(_, node)| &node.operands).chain(&less.results);
    let used: FxHashSet<&Value> = used.collect();
    let pairs = less.parameters().chunks(2).enumerate();
    pairs.filter(|(_, pair)| pair.iter().any(|parameter| used.contains(parameter))).map(|(key, _)| key).collect()
}

/// The transforms along one dimension of an `Fft`.
pub struct FourierPass {
    /// The lines that are transformed. Those of a real signal's spectrum are shorter where they are read or written.
    pub lines: Lines,
    pub source: Lines,
    pub target: Lines,
}

/// In the order in which they are done.
pub fn fourier_passes(graph: &Graph, node: &Node) -> Vec<FourierPass> {
    let Op::Fft { kind, lengths } = &node.op else { unreachable!("{} is no Fourier transform", node.op.name()) };
    let mut shape = graph.shape(node.operands[0]).to_vec();
    let mut dims: Vec<_> = (shape.len() - lengths.len()..).zip(lengths.iter().copied()).collect();
    if !matches!(kind, FftKind::Inverse | FftKind::RealInverse) {
        dims.reverse();
    }
    let mut passes = Vec::new();
    for (dim, length) in dims {
        let source = Lines::along(&shape, dim);
        shape[dim] = graph.shape(node.results[0])[dim];
        passes.push(FourierPass { lines: Lines { length, ..source }, source, target: Lines::along(&shape, dim) });
    }
    passes
}
