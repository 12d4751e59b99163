//! How many threads a reduction is worth: one for each result, a group for each row, or several groups for each row.

use ir::{Graph, Node, Op};
use rustc_hash::FxHashSet;
use target::Target;

use super::{Machine, instructions};
use crate::analysis::ReductionDomain;

/// The longest reduction that one thread does alone, as part of whatever kernel wants its result.
pub const SHORT_REDUCTION: u64 = 8;
/// The same where it reads only broadcasts and has at least so many results, which then need not be stored.
const SHORT_OF_BROADCASTS: u64 = 16;
const MANY_RESULTS: u64 = 1 << 14;
/// A term of this many instructions takes about as long as reading one.
const LIGHT_TERM: u64 = 32;
/// The longest row, and the longest column, that is left to one workgroup while others stand idle.
const MAX_ROW: u64 = 1 << 17;
const MAX_COLUMN: u64 = 1 << 12;
/// The fewest elements for which a second pass over an array costs more than a launch.
const MIN_FOR_ONE_PASS: u64 = 1 << 17;
/// The most rows that one group goes through to sum down its columns, and the longest such row.
const MAX_ROWS_ACROSS: u64 = 32;
const MAX_COLUMNS_ACROSS: u64 = 8192;
/// A line of the cache, and the fewest shorter runs of a row that are worth a second launch.
const LINE_BYTES: u64 = 128;
const MIN_RUNS: u64 = 256;
/// The most nodes that are searched to learn what a term is made of.
const MAX_TERM_NODES: usize = 256;

/// Whether a reduction is better computed by one thread for each result.
pub fn reduces_pointwise(graph: &Graph, node: &Node) -> bool {
    let (domain, length) = ReductionDomain::of(graph, node);
    length <= SHORT_REDUCTION
        || length <= SHORT_OF_BROADCASTS
            && domain.rows() >= MANY_RESULTS
            && ReductionTerms::of(graph, node).are_broadcast
}

/// Whether a large reduction's long rows lie in short runs along the last dimension, between those of other rows. A
/// group would then use a part of each line of memory that it loads.
pub fn has_short_runs(graph: &Graph, node: &Node) -> bool {
    let Op::Reduce { dims, .. } = &node.op else { return false };
    let input = graph.ty(node.operands[0]);
    let [.., between, run] = input.shape[..] else { return false };
    let last = input.rank() - 1;
    let is_interleaved = dims.contains(&last) && !dims.contains(&(last - 1)) && between > 1 && run > 1;
    let runs = ReductionDomain::of(graph, node).1 / run.max(1);
    is_interleaved && run * input.dtype.bytes() < LINE_BYTES && runs >= MIN_RUNS && input.elements() >= MIN_FOR_ONE_PASS
}

/// Whether a kernel over these rows can also reduce `rows` of them, of `length` elements, to one.
pub fn reduces_across(domain: ReductionDomain, rows: u64, length: u64) -> bool {
    domain.inner == 1 && rows <= MAX_ROWS_ACROSS && length <= MAX_COLUMNS_ACROSS && domain.outer.is_multiple_of(rows)
}

/// The length of the pieces that a reduction is better done in, if it is. `is_reduced` tells whether the graph has a
/// reduction of the given rows and length.
pub fn piece_length(
    target: &Target,
    graph: &Graph,
    node: &Node,
    is_reduced: impl Fn(ReductionDomain, u64) -> bool,
) -> Option<u64> {
    let (domain, length) = ReductionDomain::of(graph, node);
    let filling = target.filling_workgroups();
    // A kernel that goes through the same array by rows can reduce a few of them at a time on its way.
    let by_rows = ReductionDomain { outer: length, inner: 1 };
    if domain.outer == 1 && length * domain.inner >= MIN_FOR_ONE_PASS && is_reduced(by_rows, domain.inner) {
        let counts = (SHORT_REDUCTION + 1..length / 2).take(MAX_ROWS_ACROSS as usize);
        let fitting: Vec<u64> = counts.filter(|&rows| reduces_across(by_rows, rows, domain.inner)).collect();
        let ample = fitting.iter().rfind(|&rows| length / rows >= filling * 3 / 2);
        if let Some(&rows) = ample.or(fitting.first()) {
            return Some(rows);
        }
    }
    let (workgroups, longest, shortest) = match domain.inner {
        ..=4 => (domain.outer, MAX_ROW / domain.inner, 1024),
        _ => (domain.outer * domain.inner.div_ceil(64), MAX_COLUMN, 256),
    };
    // Heavy terms are worth a second launch sooner, if compute units would otherwise have nothing to do.
    let heaviness =
        if workgroups < target.units() { ReductionTerms::of(graph, node).instructions / LIGHT_TERM } else { 1 };
    if workgroups >= filling || length <= longest / heaviness.clamp(1, 8) {
        return None;
    }
    let wanted = (length / (2 * filling).div_ceil(workgroups)).max(shortest).min(length / 2).next_multiple_of(16);
    // Pieces that divide the length need no padding, which would keep neighbouring work out of the kernel.
    let pieces = length / wanted;
    let exact = (pieces.max(2)..=2 * pieces).find(|&count| length.is_multiple_of(count * 4));
    Some(exact.map_or(wanted, |count| length / count))
}

/// What a reduction's inputs are made of, as far as that can be told before fusion.
struct ReductionTerms {
    /// Roughly, for one element of every input.
    instructions: u64,
    /// Whether they are computed from broadcasts alone, so that no array of their size is read.
    are_broadcast: bool,
}

impl ReductionTerms {
    fn of(graph: &Graph, reduction: &Node) -> ReductionTerms {
        let mut terms = ReductionTerms { instructions: 0, are_broadcast: true };
        let mut open = reduction.operands[..reduction.results.len()].to_vec();
        let mut seen = FxHashSet::default();
        while let Some(value) = open.pop() {
            let node = graph.def(value);
            match &node.op {
                _ if !seen.insert(value) => {}
                op if op.is_elementwise() && seen.len() <= MAX_TERM_NODES => {
                    terms.instructions += instructions::of_node(graph, node);
                    open.extend(&node.operands);
                }
                Op::Bitcast | Op::Reshape if seen.len() <= MAX_TERM_NODES => open.extend(&node.operands),
                Op::Broadcast { .. } | Op::Iota { .. } => {}
                Op::Constant(literal) if literal.is_splat() => {}
                _ => terms.are_broadcast = false,
            }
        }
        terms
    }
}
