//! The text form of graphs, for dumps and tests.

use std::fmt::{self, Formatter};

use crate::names::joined;
use crate::{
    Attention, AttentionKind, Convolution, DotDims, Graph, IndexedDims, Linalg, Literal, Module, Node, NodeId, Number,
    Op, OperandPrecision, Value, WindowDim,
};

/// How many elements of a constant are shown.
const SHOWN_ELEMENTS: usize = 16;

impl fmt::Display for Number {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Number::Int(value) => write!(f, "{value}"),
            Number::Float(value) => write!(f, "{value:?}"),
            Number::Complex(real, imaginary) => write!(f, "{real:?}{imaginary:+?}i"),
        }
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(number) = self.as_splat() {
            return number.fmt(f);
        }
        let rest = if self.ty.elements() > SHOWN_ELEMENTS as u64 { ", ..." } else { "" };
        write!(f, "[{}{rest}]", joined(self.numbers().take(SHOWN_ELEMENTS), ", "))
    }
}

impl fmt::Display for WindowDim {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { size, stride, pad_low, base_dilation, window_dilation } = self;
        write!(f, "(size={size} stride={stride} pad={pad_low} dilation={base_dilation},{window_dilation})")
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "module {:?} {}", self.name, self.main)
    }
}

/// The alternate form, `{:#}`, adds each node's location.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        print(self, f, 0)
    }
}

impl Graph {
    /// One node as it stands in the graph's text. `indent` is that of its first line, which is left to the caller.
    pub fn node_text(&self, node: NodeId, indent: usize) -> impl fmt::Display {
        NodeText { graph: self, node: self.node(node), indent }
    }
}

struct NodeText<'a> {
    graph: &'a Graph,
    node: &'a Node,
    indent: usize,
}

impl fmt::Display for NodeText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { graph, node, indent } = *self;
        write!(f, "{} = {}({})", typed(graph, &node.results), node.op.name(), joined(&node.operands, ", "))?;
        if let Some(attributes) = attributes(&node.op) {
            write!(f, " {attributes}")?;
        }
        let body = if let Op::Grid(grid) = &node.op { Some(&grid.body) } else { None };
        for region in node.op.regions().into_iter().chain(body) {
            f.write_str(" ")?;
            match region.as_binary() {
                Some(op) => write!(f, "{{ {op} }}")?,
                None => print(region, f, indent)?,
            }
        }
        if f.alternate() {
            write!(f, "  // {}", node.location.to_string().escape_debug())?;
        }
        Ok(())
    }
}

fn typed(graph: &Graph, values: &[Value]) -> String {
    joined(values.iter().map(|&value| format!("{value}: {}", graph.ty(value))), ", ")
}

fn print(graph: &Graph, f: &mut Formatter<'_>, indent: usize) -> fmt::Result {
    let inner = indent + 2;
    writeln!(f, "({}) {{", typed(graph, graph.parameters()))?;
    for (_, node) in graph.nodes().filter(|(_, node)| !matches!(node.op, Op::Parameter(_))) {
        write!(f, "{:inner$}", "")?;
        fmt::Display::fmt(&NodeText { graph, node, indent: inner }, f)?;
        writeln!(f)?;
    }
    write!(f, "{:inner$}return {}\n{:indent$}}}", "", joined(&graph.results, ", "), "")
}

/// The lists of dimensions that are not empty, by name.
fn named_dims(lists: &[(&str, &[usize])]) -> String {
    joined(lists.iter().filter(|(_, dims)| !dims.is_empty()).map(|(name, dims)| format!("{name}={dims:?}")), " ")
}

fn indexed(dims: &IndexedDims) -> String {
    named_dims(&[
        ("window", &dims.window),
        ("collapsed", &dims.collapsed),
        ("index_map", &dims.index_map),
        ("operand_batch", &dims.operand_batch),
        ("indices_batch", &dims.indices_batch),
    ])
}

fn dot(dims: &DotDims) -> String {
    let mut text = format!("contracting={:?}x{:?}", dims.lhs_contracting, dims.rhs_contracting);
    if !dims.lhs_batch.is_empty() {
        text += &format!(" batch={:?}x{:?}", dims.lhs_batch, dims.rhs_batch);
    }
    text + &precision(dims.precision)
}

fn precision(precision: OperandPrecision) -> String {
    if precision == OperandPrecision::Full { String::new() } else { format!(" precision={precision:?}") }
}

fn attention(op: &Attention) -> String {
    let kind = match op.kind {
        AttentionKind::Softmax { .. } => "softmax".into(),
        AttentionKind::Sums => "sums".into(),
        AttentionKind::Scores { group } => format!("scores group={group}"),
    };
    format!("{kind} products={} values={} parts={}{}", op.products, op.values, op.parts, precision(op.precision))
}

/// Each array's dimensions are listed as: the batch or the filters, the features, and the spatial ones.
fn convolution(dims: &Convolution) -> String {
    let [input, kernel, output] = [&dims.input, &dims.kernel, &dims.output]
        .map(|array| [&[array.outer, array.feature], &array.spatial[..]].concat());
    let arrays = named_dims(&[("input", &input), ("kernel", &kernel), ("output", &output)]);
    format!("{arrays} groups={},{} {}", dims.feature_groups, dims.batch_groups, joined(&dims.window, " "))
        + &precision(dims.precision)
}

fn attributes(op: &Op) -> Option<String> {
    Some(match op {
        Op::Constant(literal) => literal.to_string(),
        Op::Iota { dim } | Op::Concatenate { dim } => format!("dim={dim}"),
        Op::Compare { direction, total_order } => format!("{direction:?}{}", if *total_order { " total" } else { "" }),
        Op::ReducePrecision { exponent_bits, mantissa_bits } => format!("e{exponent_bits}m{mantissa_bits}"),
        Op::Broadcast { dims } | Op::Reverse { dims } | Op::Reduce { dims, .. } => format!("dims={dims:?}"),
        Op::Transpose { permutation } => format!("permutation={permutation:?}"),
        Op::Slice { starts, strides } => format!("starts={starts:?} strides={strides:?}"),
        Op::Pad { low, interior } => format!("low={low:?} interior={interior:?}"),
        Op::Gather { dims, slice_sizes } => format!("{} sizes={slice_sizes:?}", indexed(dims)),
        Op::ReduceWindow { window, .. } | Op::SelectAndScatter { window, .. } => joined(window, " "),
        Op::Scatter { dims, unique_indices, .. } => format!("{} unique={unique_indices}", indexed(dims)),
        Op::Scan { dim, reverse, .. } => format!("dim={dim} reverse={reverse}"),
        Op::Sort { dim, stable, .. } => format!("dim={dim} stable={stable}"),
        Op::Dot(dims) => dot(dims),
        Op::RaggedDot { kind, precision: least } => format!("{kind:?}{}", precision(*least)),
        Op::Attention(op) => attention(op),
        Op::Convolution(dims) => convolution(dims),
        Op::Fft { kind, lengths } => format!("{kind:?} lengths={lengths:?}"),
        Op::Linalg(Linalg::TriangularSolve { lower, unit_diagonal }) => {
            format!("lower={lower} unit_diagonal={unit_diagonal}")
        }
        Op::Linalg(Linalg::TridiagonalSolve { perturb_singular }) => format!("perturb_singular={perturb_singular}"),
        Op::Linalg(Linalg::Reflect { adjoint }) => format!("adjoint={adjoint}"),
        Op::Grid(grid) => {
            format!("programs={} updated={} scratch=[{}]", grid.programs, grid.updated, joined(&grid.scratch, ", "))
        }
        Op::Access(crate::Access { memory, kind: crate::AccessKind::Atomic(op) }) => format!("memory={memory} {op:?}"),
        Op::Access(access) => format!("memory={}", access.memory),
        Op::CustomCall(call) => format!("{:?}", call.callee.target),
        Op::RngBits(algorithm) => format!("{algorithm:?}"),
        Op::Send { channel } | Op::Receive { channel } => format!("channel={channel}"),
        Op::Transfer(transfer) => format!("{transfer:?}"),
        Op::Exchange(exchange) => format!("{exchange:?}"),
        _ => return None,
    })
}
