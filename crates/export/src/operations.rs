//! StableHLO's name and attributes for each operation.

use ir::{
    BinaryOp, Collective, CollectiveKind, Convolution, ConvolutionDims, FftKind, Graph, IndexedDims, Linalg, Members,
    Node, Op, RngAlgorithm, Spmd, Transfer, UnaryOp, WindowDim,
};

use crate::spelling::{array, constant, list, matrix, memory_space};

pub enum Form {
    /// A name and attributes.
    Operation(&'static str, String),
    /// A target and its configuration.
    CustomCall(String, String),
}

pub fn describe(graph: &Graph, node: &Node) -> Form {
    let shape = |values: &[ir::Value], number: usize| values.get(number).map_or(&[][..], |&value| graph.shape(value));
    let (input, output) = (shape(&node.operands, 0), shape(&node.results, 0));
    let name = node.op.name();
    let custom = |config| Form::CustomCall(node.op.name().into(), config);
    let attributes = match &node.op {
        Op::Constant(literal) => format!("value = {}", constant(literal)),
        Op::Iota { dim } => format!("iota_dimension = {dim}"),
        Op::Unary(op) if !is_standard(*op) => return custom(String::new()),
        Op::Compare { direction, total_order } => {
            let direction = enumerator("comparison_direction", &format!("{direction:?}").to_uppercase());
            let total = (*total_order && graph.dtype(node.operands[0]).is_float())
                .then(|| format!("compare_type = {}", enumerator("comparison_type", "TOTALORDER")));
            list([format!("comparison_direction = {direction}")].into_iter().chain(total))
        }
        Op::ReducePrecision { exponent_bits, mantissa_bits } => {
            format!("exponent_bits = {exponent_bits} : i32, mantissa_bits = {mantissa_bits} : i32")
        }

        Op::Broadcast { dims } => format!("broadcast_dimensions = {}", array(dims)),
        Op::Transpose { permutation } => format!("permutation = {}", array(permutation)),
        Op::Slice { starts, strides } => slice(starts, strides, output),
        Op::Reverse { dims } | Op::Reduce { dims, .. } => format!("dimensions = {}", array(dims)),
        Op::Pad { low, interior } => pad(low, interior, input, output),
        Op::Concatenate { dim } => format!("dimension = {dim}"),
        Op::DynamicSlice => format!("slice_sizes = {}", array(output)),
        Op::Gather { dims, slice_sizes } => {
            let numbers = indexed(GATHER, dims, shape(&node.operands, 1));
            format!("dimension_numbers = #stablehlo.gather<{numbers}>, slice_sizes = {}", array(slice_sizes))
        }

        Op::ReduceWindow { window, .. } => {
            format!("{}, {}", pooling(window, input, output), dilations(["base_dilations", "window_dilations"], window))
        }
        Op::SelectAndScatter { window, .. } => pooling(window, input, shape(&node.operands, 1)),
        Op::Scatter { dims, unique_indices, .. } => {
            let numbers = indexed(SCATTER, dims, shape(&node.operands, node.results.len()));
            format!("scatter_dimension_numbers = #stablehlo.scatter<{numbers}>, unique_indices = {unique_indices}")
        }
        Op::Scan { dim, reverse, .. } => return custom(format!("dimension={dim},reverse={reverse}")),
        Op::Sort { dim, stable, .. } => format!("dimension = {dim}, is_stable = {stable}"),
        Op::TopK => return Form::CustomCall("TopK".into(), String::new()),
        Op::CustomCall(call) => return Form::CustomCall(call.callee.target.clone(), String::new()),
        Op::Dot(dims) => {
            let fields = lists([
                ("lhs_batching_dimensions", &dims.lhs_batch),
                ("rhs_batching_dimensions", &dims.rhs_batch),
                ("lhs_contracting_dimensions", &dims.lhs_contracting),
                ("rhs_contracting_dimensions", &dims.rhs_contracting),
            ]);
            format!("dot_dimension_numbers = #stablehlo.dot<{}>", list(fields))
        }
        Op::Convolution(dims) => convolution(dims, input, output),
        Op::Fft { kind, lengths } => {
            let kind = match kind {
                FftKind::Forward => "FFT",
                FftKind::Inverse => "IFFT",
                FftKind::RealForward => "RFFT",
                FftKind::RealInverse => "IRFFT",
            };
            format!("fft_type = {}, fft_length = {}", enumerator("fft_type", kind), array(lengths))
        }
        Op::Linalg(Linalg::Cholesky) => "lower = true".into(),
        Op::Linalg(Linalg::TriangularSolve { lower, unit_diagonal }) => {
            let form = enumerator("transpose", "NO_TRANSPOSE");
            format!("left_side = true, lower = {lower}, unit_diagonal = {unit_diagonal}, transpose_a = {form}")
        }
        Op::RngBits(algorithm) => {
            let algorithm = if *algorithm == RngAlgorithm::Philox { "PHILOX" } else { "THREE_FRY" };
            format!("rng_algorithm = {}", enumerator("rng_algorithm", algorithm))
        }

        Op::AfterAll if node.operands.is_empty() => return Form::Operation("create_token", String::new()),
        Op::Send { channel } => format!("{}, is_host_transfer = true", handle(*channel, TO_HOST)),
        Op::Receive { channel } => format!("{}, is_host_transfer = true", handle(*channel, FROM_HOST)),
        Op::Spmd(op) => match &**op {
            Spmd::Collective(op) => return collective(op),
            Spmd::ReplicaId | Spmd::PartitionId => String::new(),
            _ => return custom(String::new()),
        },

        Op::Binary(BinaryOp::MultiplyHigh)
        | Op::Fma
        | Op::Linalg(_)
        | Op::Attention(_)
        | Op::RaggedDot { .. }
        | Op::ScaledDot
        | Op::Grid(_)
        | Op::Access(_)
        | Op::Sink => {
            return custom(String::new());
        }
        Op::Transfer(Transfer::To(memory)) => return custom(format!("to={}", memory_space(*memory))),
        Op::Transfer(transfer) => return custom(format!("{transfer:?}")),
        Op::Parameter(_) | Op::DeviceIndex | Op::Exchange(_) => return custom(String::new()),
        Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Convert | Op::Bitcast | Op::Reshape => String::new(),
        Op::DynamicUpdateSlice | Op::While { .. } | Op::Case { .. } | Op::Barrier | Op::AfterAll => String::new(),
    };
    Form::Operation(name, attributes)
}

/// Whether every version of StableHLO has it.
fn is_standard(op: UnaryOp) -> bool {
    use UnaryOp::*;
    !matches!(op, Acos | Acosh | Asin | Asinh | Atanh | Cosh | Erf | Exp2 | Log2 | Sinh)
}

fn enumerator(kind: &str, name: &str) -> String {
    format!("#stablehlo<{kind} {name}>")
}

/// The fields of dimension numbers that are not empty.
fn lists<const N: usize>(fields: [(&str, &ir::Dims); N]) -> Vec<String> {
    let stated = fields.into_iter().filter(|(_, dims)| !dims.is_empty());
    stated.map(|(name, dims)| format!("{name} = [{}]", list(dims))).collect()
}

/// The distance from the first of `count` positions to just after the last.
fn span(count: u64, step: u64) -> i64 {
    count.checked_sub(1).map_or(0, |steps| steps * step + 1) as i64
}

fn slice(starts: &[u64], strides: &[u64], output: &[u64]) -> String {
    let limits = (0..starts.len()).map(|dim| starts[dim] as i64 + span(output[dim], strides[dim]));
    format!("start_indices = {}, limit_indices = {}, strides = {}", array(starts), array(limits), array(strides))
}

fn pad(low: &[i64], interior: &[u64], input: &[u64], output: &[u64]) -> String {
    let high = (0..low.len()).map(|dim| output[dim] as i64 - low[dim] - span(input[dim], interior[dim] + 1));
    let (low, high, interior) = (array(low), array(high), array(interior));
    format!("edge_padding_low = {low}, edge_padding_high = {high}, interior_padding = {interior}")
}

const GATHER: [&str; 5] =
    ["offset_dims", "collapsed_slice_dims", "operand_batching_dims", "start_indices_batching_dims", "start_index_map"];
const SCATTER: [&str; 5] = [
    "update_window_dims",
    "inserted_window_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
    "scatter_dims_to_operand_dims",
];

fn indexed(names: [&str; 5], dims: &IndexedDims, indices: &[u64]) -> String {
    let values = [&dims.window, &dims.collapsed, &dims.operand_batch, &dims.indices_batch, &dims.index_map];
    let mut fields = lists::<5>(std::array::from_fn(|field| (names[field], values[field])));
    fields.push(format!("index_vector_dim = {}", indices.len() - 1));
    list(fields)
}

/// The strides and the padding with which a window slides over `input` to `output`.
fn sliding(window: &[WindowDim], input: &[u64], output: &[u64]) -> String {
    let edges = |(dim, each): (usize, &WindowDim)| {
        let reach = span(output[dim], each.stride) - 1 + span(each.size, each.window_dilation);
        let high = reach - each.pad_low - span(input[dim], each.base_dilation);
        // Positions that no further window would fit into need not be cut off.
        vec![each.pad_low, if (1 - each.stride as i64..0).contains(&high) { 0 } else { high }]
    };
    let padding = matrix(&Vec::from_iter(window.iter().enumerate().map(edges)), 2);
    format!("window_strides = {}, padding = {padding}", array(window.iter().map(|each| each.stride)))
}

fn pooling(window: &[WindowDim], input: &[u64], output: &[u64]) -> String {
    format!("window_dimensions = {}, {}", array(window.iter().map(|each| each.size)), sliding(window, input, output))
}

fn dilations([of_base, of_window]: [&str; 2], window: &[WindowDim]) -> String {
    let base = array(window.iter().map(|each| each.base_dilation));
    format!("{of_base} = {base}, {of_window} = {}", array(window.iter().map(|each| each.window_dilation)))
}

fn convolution(dims: &Convolution, input: &[u64], output: &[u64]) -> String {
    let labels = |roles: &ConvolutionDims, outer: &str, feature: &str| {
        let label = |dim| match roles.spatial.iter().position(|&each| each == dim) {
            Some(number) => number.to_string(),
            None => if dim == roles.outer { outer } else { feature }.into(),
        };
        list((0..input.len()).map(label))
    };
    let (from, kernel, to) =
        (labels(&dims.input, "b", "f"), labels(&dims.kernel, "o", "i"), labels(&dims.output, "b", "f"));
    let (input, output) = (ir::extents(input, &dims.input.spatial), ir::extents(output, &dims.output.spatial));
    list([
        format!("dimension_numbers = #stablehlo.conv<[{from}]x[{kernel}]->[{to}]>"),
        sliding(&dims.window, &input, &output),
        dilations(["lhs_dilation", "rhs_dilation"], &dims.window),
        format!("feature_group_count = {}, batch_group_count = {}", dims.feature_groups, dims.batch_groups),
    ])
}

const BETWEEN_DEVICES: u32 = 1;
const TO_HOST: u32 = 2;
const FROM_HOST: u32 = 3;

fn handle(channel: i64, kind: u32) -> String {
    format!("channel_handle = #stablehlo.channel_handle<handle = {channel}, type = {kind}>")
}

fn collective(Collective { kind, groups, members }: &Collective) -> Form {
    let rows = Vec::from_iter(groups.iter().map(|group| Vec::from_iter(group.iter().map(|&member| member.into()))));
    let size = groups.iter().map(Vec::len).max().unwrap_or(0);
    let mut attributes = vec![match kind {
        CollectiveKind::Permute => format!("source_target_pairs = {}", matrix(&rows, 2)),
        _ => format!("replica_groups = {}", matrix(&rows, size)),
    }];
    let name = match *kind {
        CollectiveKind::AllReduce(_) => "all_reduce",
        CollectiveKind::ReduceScatter { dim, .. } => {
            attributes.push(format!("scatter_dimension = {dim}"));
            "reduce_scatter"
        }
        CollectiveKind::AllGather { dim } => {
            attributes.push(format!("all_gather_dim = {dim}"));
            "all_gather"
        }
        CollectiveKind::AllToAll { split, concatenate } => {
            attributes
                .push(format!("split_dimension = {split}, concat_dimension = {concatenate}, split_count = {size}"));
            "all_to_all"
        }
        CollectiveKind::RaggedAllToAll => {
            return Form::CustomCall("ragged-all-to-all".into(), format!("replica_groups={groups:?}"));
        }
        CollectiveKind::Broadcast => "collective_broadcast",
        CollectiveKind::Permute if repeats_a_source(groups) => {
            return Form::CustomCall("collective-permute".into(), format!("source_target_pairs={groups:?}"));
        }
        CollectiveKind::Permute => "collective_permute",
    };
    if *members != Members::Replicas {
        attributes.push(handle(1, BETWEEN_DEVICES));
    }
    // Without the flag, the groups of these three would be of whole replicas.
    let has_flag = matches!(name, "all_reduce" | "reduce_scatter" | "all_gather");
    if has_flag && matches!(members, Members::Partitions | Members::Devices) {
        attributes.push("use_global_device_ids".into());
    }
    Form::Operation(name, list(attributes))
}

/// StableHLO's permutation does not allow that.
fn repeats_a_source(pairs: &[Vec<u32>]) -> bool {
    let mut sources = Vec::from_iter(pairs.iter().map(|pair| pair.first()));
    sources.sort_unstable();
    sources.windows(2).any(|neighbours| neighbours[0] == neighbours[1])
}
