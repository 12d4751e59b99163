//! The StableHLO name and attributes of each HLO instruction.

use super::proto::{IndexedDims, Instruction, Sharding, WindowDim};
use crate::error::{Result, invalid};
use crate::limits;
use crate::syntax::Attribute::{self, Int};
use crate::syntax::{AxisName, GATHER_DIMS, Mesh, SCATTER_DIMS, transposed_devices};

pub(super) type Entries = Vec<(&'static str, Attribute)>;

fn ints(values: &[i64]) -> Attribute {
    Attribute::ints(values.iter().copied())
}

fn column<T>(rows: &[T], field: impl Fn(&T) -> i64) -> Attribute {
    Attribute::ints(rows.iter().map(field))
}

fn flag(value: bool) -> Attribute {
    Int(value.into())
}

fn enumerator(number: i32, names: &[&str]) -> Attribute {
    Attribute::text(names.get(number as usize).unwrap_or(&"UNKNOWN"))
}

fn indexed(dims: &Option<IndexedDims>, names: [&'static str; 5]) -> Entries {
    let dims = dims.clone().unwrap_or_default();
    let lists = [&dims.window, &dims.collapsed, &dims.index_map, &dims.operand_batch, &dims.indices_batch];
    names
        .into_iter()
        .zip(lists.map(|list| ints(list)))
        .chain([("index_vector_dim", Int(dims.index_vector_dim))])
        .collect()
}

fn window(dims: &[WindowDim], [base_dilations, window_dilations]: [&'static str; 2]) -> Entries {
    vec![
        ("window_dimensions", column(dims, |dim| dim.size)),
        ("window_strides", column(dims, |dim| dim.stride)),
        ("window_reversal", column(dims, |dim| dim.reversal.into())),
        ("padding", Attribute::ints(dims.iter().flat_map(|dim| [dim.padding_low, dim.padding_high]))),
        (base_dilations, column(dims, |dim| dim.base_dilation)),
        (window_dilations, column(dims, |dim| dim.window_dilation)),
    ]
}

impl Instruction {
    pub fn operation_name(&self) -> String {
        let renamed = match self.opcode.as_str() {
            "broadcast" => "broadcast_in_dim",
            "dot" => "dot_general",
            "fusion" => "call",
            "opt-barrier" => "optimization_barrier",
            "domain" | "all-reduce-done" | "collective-permute-done" | "send-done" | "recv-done" => "copy",
            "all-reduce-start" => "all_reduce",
            "topk" if self.largest => return "chlo.top_k".into(),
            "scan" => return "chlo.scan".into(),
            other => &other.replace('-', "_"),
        };
        format!("stablehlo.{renamed}")
    }

    pub fn attributes(&self, payloads: &[Vec<u8>]) -> Result<Entries> {
        let dimensions = ints(&self.dimensions);
        let windows = self.window.as_ref().map_or(&[][..], |all| &all.dimensions);
        let dimension = Int(self.dimensions.first().copied().unwrap_or(-1));
        Ok(match self.opcode.as_str() {
            "constant" => {
                vec![("value", self.literal.as_ref().map_or(Ok(Attribute::Opaque), |literal| literal.attribute())?)]
            }
            "iota" => vec![("iota_dimension", dimension)],
            "broadcast" => vec![("broadcast_dimensions", dimensions)],
            "transpose" => vec![("permutation", dimensions)],
            "reverse" | "reduce" => vec![("dimensions", dimensions)],
            "concatenate" | "get-dimension-size" => vec![("dimension", dimension)],
            "sort" => vec![("dimension", dimension), ("is_stable", flag(self.is_stable))],
            // One of three states, of which 1 is true.
            "scan" => vec![
                ("dimension", dimension),
                ("is_reverse", flag(self.is_reverse)),
                ("is_associative", flag(self.is_associative == 1)),
            ],
            "get-tuple-element" => vec![("index", Int(self.tuple_index))],
            "compare" => {
                let kind = if self.comparison_order == "TOTAL" { "TOTALORDER" } else { &self.comparison_type };
                vec![
                    ("comparison_direction", Attribute::text(&self.comparison_direction)),
                    ("compare_type", Attribute::text(kind)),
                ]
            }
            "reduce-precision" => vec![
                ("exponent_bits", Int(self.exponent_bits.into())),
                ("mantissa_bits", Int(self.mantissa_bits.into())),
            ],
            "slice" => vec![
                ("start_indices", column(&self.slice, |dim| dim.start)),
                ("limit_indices", column(&self.slice, |dim| dim.limit)),
                ("strides", column(&self.slice, |dim| dim.stride)),
            ],
            "pad" => {
                let dims = self.padding.as_ref().map_or(&[][..], |all| &all.dimensions);
                vec![
                    ("edge_padding_low", column(dims, |dim| dim.low)),
                    ("edge_padding_high", column(dims, |dim| dim.high)),
                    ("interior_padding", column(dims, |dim| dim.interior)),
                ]
            }
            "gather" => {
                [indexed(&self.gather, GATHER_DIMS), vec![("slice_sizes", ints(&self.gather_slice_sizes))]].concat()
            }
            "scatter" => {
                [indexed(&self.scatter, SCATTER_DIMS), vec![("unique_indices", flag(self.unique_indices))]].concat()
            }
            "reduce-window" | "select-and-scatter" => window(windows, ["base_dilations", "window_dilations"]),
            "convolution" => {
                [window(windows, ["lhs_dilation", "rhs_dilation"]), self.convolution_roles(), vec![self.precision()]]
                    .concat()
            }
            "dot" => {
                let dims = self.dot.clone().unwrap_or_default();
                vec![
                    ("lhs_batching_dimensions", ints(&dims.lhs_batch)),
                    ("rhs_batching_dimensions", ints(&dims.rhs_batch)),
                    ("lhs_contracting_dimensions", ints(&dims.lhs_contracting)),
                    ("rhs_contracting_dimensions", ints(&dims.rhs_contracting)),
                    self.precision(),
                ]
            }
            "fft" => vec![
                ("fft_type", enumerator(self.fft_type, &["FFT", "IFFT", "RFFT", "IRFFT"])),
                ("fft_length", ints(&self.fft_length)),
            ],
            "cholesky" => vec![("lower", flag(self.cholesky.as_ref().is_some_and(|options| options.lower)))],
            "triangular-solve" => {
                let options = self.triangular_solve.clone().unwrap_or_default();
                vec![
                    ("left_side", flag(options.left_side)),
                    ("lower", flag(options.lower)),
                    ("unit_diagonal", flag(options.unit_diagonal)),
                    (
                        "transpose_a",
                        enumerator(options.transpose_a, &["INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]),
                    ),
                ]
            }
            "rng" => vec![("rng_distribution", enumerator(self.distribution, &["INVALID", "UNIFORM", "NORMAL"]))],
            "rng-bit-generator" => {
                vec![("rng_algorithm", enumerator(self.rng_algorithm, &["DEFAULT", "THREE_FRY", "PHILOX"]))]
            }
            "batch-norm-inference" | "batch-norm-training" | "batch-norm-grad" => {
                vec![
                    ("epsilon", Attribute::Number(ir::DType::F32, self.epsilon.to_bits().into())),
                    ("feature_index", Int(self.feature_index)),
                ]
            }
            "custom-call" => self.custom_call(payloads)?,
            "send" | "recv" => {
                vec![("channel_id", Int(self.channel_id)), ("is_host_transfer", flag(self.is_host_transfer))]
            }
            opcode if opcode.starts_with("all-") || opcode.starts_with("collective-") || opcode == "reduce-scatter" => {
                let dims = ["all_gather_dim", "scatter_dimension", "split_dimension", "concat_dimension"]
                    .map(|name| (name, dimension.clone()));
                let rest = [
                    ("channel_id", Int(self.channel_id)),
                    ("use_global_device_ids", flag(self.use_global_device_ids)),
                    ("has_dynamic_root", flag(self.has_dynamic_root)),
                    ("replica_groups", self.groups()?),
                    (
                        "source_target_pairs",
                        Attribute::Array(self.pairs.iter().map(|pair| ints(&[pair.source, pair.target])).collect()),
                    ),
                ];
                dims.into_iter().chain(rest).collect()
            }
            _ => Entries::new(),
        })
    }

    fn precision(&self) -> (&'static str, Attribute) {
        let sides = self.precision.iter().flat_map(|config| &config.operands);
        (
            "precision_config",
            Attribute::Array(sides.map(|&side| enumerator(side, &["DEFAULT", "HIGH", "HIGHEST"])).collect()),
        )
    }

    fn convolution_roles(&self) -> Entries {
        let dims = self.convolution.clone().unwrap_or_default();
        vec![
            ("input_batch_dimension", Int(dims.input_batch)),
            ("input_feature_dimension", Int(dims.input_feature)),
            ("input_spatial_dimensions", ints(&dims.input_spatial)),
            ("kernel_input_feature_dimension", Int(dims.kernel_input_feature)),
            ("kernel_output_feature_dimension", Int(dims.kernel_output_feature)),
            ("kernel_spatial_dimensions", ints(&dims.kernel_spatial)),
            ("output_batch_dimension", Int(dims.output_batch)),
            ("output_feature_dimension", Int(dims.output_feature)),
            ("output_spatial_dimensions", ints(&dims.output_spatial)),
            ("feature_group_count", Int(self.feature_group_count.max(1))),
            ("batch_group_count", Int(self.batch_group_count.max(1))),
        ]
    }

    /// XLA has written groups as lists, as a transposed range, and as axes of a mesh.
    fn groups(&self) -> Result<Attribute> {
        if let Some(groups) = &self.mesh_groups {
            let mesh = groups.mesh.clone().unwrap_or_default();
            limits::RANK.check(mesh.axes.len().max(groups.axes.len()))?;
            let devices = mesh.iota.map_or(Ok(mesh.devices), |iota| transposed_devices(&iota.shape, &iota.order))?;
            let axes =
                mesh.axes.iter().enumerate().map(|(number, axis)| (number.to_string().into(), axis.size)).collect();
            let names = groups.axes.iter().map(|axis| AxisName {
                name: axis.index.to_string().into(),
                part: axis.part.as_ref().map(|part| (part.pre_size, part.size)),
            });
            return Ok(Attribute::MeshGroups((Attribute::Mesh(Mesh { axes, devices }.into()), names.collect()).into()));
        }
        if let Some(iota) = self.iota_groups.as_ref().or(self.device_list.as_ref().and_then(|list| list.iota.as_ref()))
        {
            let devices =
                transposed_devices(&iota.shape, &iota.order.iter().map(|&dim| dim.into()).collect::<Vec<_>>())?;
            let size = usize::try_from(iota.group_size)
                .ok()
                .filter(|&size| size > 0)
                .ok_or_else(|| invalid!("a group is empty"))?;
            return Ok(Attribute::Array(devices.chunks(size).map(ints).collect()));
        }
        let lists = self.device_list.as_ref().map_or(&self.replica_groups, |list| &list.groups);
        Ok(Attribute::Array(lists.iter().map(|group| ints(&group.members)).collect()))
    }
}

impl Sharding {
    /// As `mhlo.sharding` spells it.
    pub fn text(&self) -> String {
        fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
            items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
        }
        let name = |kind: &i32| {
            ["replicated", "maximal", "", "", "manual", "unknown", "unreduced"].get(*kind as usize).unwrap_or(&"")
        };
        let body = match self.kind {
            1 => format!("maximal device={}", self.devices.first().unwrap_or(&0)),
            2 => list(self.tuple.iter().map(Sharding::text)),
            3 => {
                let devices = match self.devices.is_empty() {
                    true => format!("<=[{}]T({})", list(&self.iota_shape), list(&self.iota_order)),
                    false => list(&self.devices),
                };
                let last =
                    if self.replicate_last { "replicated".into() } else { list(self.last_tile_dims.iter().map(name)) };
                format!("devices=[{}]{devices} last_tile_dims={{{last}}}", list(&self.tiles))
            }
            kind => name(&kind).to_string(),
        };
        format!("{{{body}}}")
    }
}
