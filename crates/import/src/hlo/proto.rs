//! The parts of XLA's `HloModuleProto` that a compiler needs, by their field numbers.

/// Declares messages, with each field as `number name: type = its kind in protobuf`.
macro_rules! messages {
    ($($message:ident { $($tag:literal $field:ident: $ty:ty = $($kind:ident)+),* $(,)? })*) => {$(
        #[derive(Clone, prost::Message)]
        pub(super) struct $message {
            $(#[prost($($kind),+, tag = $tag)] pub $field: $ty),*
        }
    )*};
}

messages! {
    ModuleWithConfig { 1 module: Option<Module> = message optional }
    Module {
        1 name: String = string,
        3 computations: Vec<Computation> = message repeated,
        6 entry_computation_id: i64 = int64,
        8 aliases: Option<Aliases> = message optional,
        17 stack_frames: Option<StackFrames> = message optional,
        18 donors: Option<Donors> = message optional,
        22 payloads: Vec<Vec<u8>> = bytes repeated,
    }
    Aliases { 1 entries: Vec<Alias> = message repeated }
    Alias { 2 parameter: i64 = int64 }
    Donors { 1 entries: Vec<Donor> = message repeated }
    Donor { 1 parameter: i64 = int64 }
    StackFrames {
        1 files: Vec<String> = string repeated,
        3 positions: Vec<Position> = message repeated,
        4 frames: Vec<Frame> = message repeated,
    }
    Position { 1 file: i32 = int32, 3 line: i32 = int32 }
    Frame { 1 position: i32 = int32 }
    Computation { 2 instructions: Vec<Instruction> = message repeated, 5 id: i64 = int64, 6 root_id: i64 = int64 }
    Instruction {
        1 name: String = string,
        2 opcode: String = string,
        3 shape: Option<Shape> = message optional,
        7 metadata: Option<Metadata> = message optional,
        8 literal: Option<Literal> = message optional,
        9 parameter_number: i64 = int64,
        13 tuple_index: i64 = int64,
        14 dimensions: Vec<i64> = int64 repeated,
        15 window: Option<Window> = message optional,
        16 convolution: Option<ConvolutionDims> = message optional,
        17 slice: Vec<SliceDim> = message repeated,
        18 exponent_bits: i32 = int32,
        19 mantissa_bits: i32 = int32,
        21 padding: Option<Padding> = message optional,
        23 distribution: i32 = int32,
        24 epsilon: f32 = float,
        25 feature_index: i64 = int64,
        26 channel_id: i64 = int64,
        28 custom_call_target: String = string,
        30 dot: Option<DotDims> = message optional,
        31 fft_type: i32 = int32,
        32 fft_length: Vec<i64> = int64 repeated,
        33 gather: Option<IndexedDims> = message optional,
        34 gather_slice_sizes: Vec<i64> = int64 repeated,
        35 id: i64 = int64,
        36 operand_ids: Vec<i64> = int64 repeated,
        38 called_computation_ids: Vec<i64> = int64 repeated,
        40 sharding: Option<Sharding> = message optional,
        43 backend_config: Vec<u8> = bytes,
        47 is_host_transfer: bool = bool,
        48 scatter: Option<IndexedDims> = message optional,
        49 replica_groups: Vec<Group> = message repeated,
        50 feature_group_count: i64 = int64,
        52 pairs: Vec<Pair> = message repeated,
        56 constrains_layout: bool = bool,
        57 operand_shapes: Vec<Shape> = message repeated,
        58 batch_group_count: i64 = int64,
        51 precision: Option<Precision> = message optional,
        59 triangular_solve: Option<TriangularSolve> = message optional,
        60 is_stable: bool = bool,
        62 cholesky: Option<Cholesky> = message optional,
        63 comparison_direction: String = string,
        65 has_side_effect: bool = bool,
        68 frontend_attributes: Option<FrontendAttributes> = message optional,
        69 unique_indices: bool = bool,
        70 rng_algorithm: i32 = int32,
        71 use_global_device_ids: bool = bool,
        72 comparison_type: String = string,
        74 buffer_aliases: Vec<BufferAlias> = message repeated,
        77 custom_call_api_version: i32 = int32,
        85 largest: bool = bool,
        87 device_list: Option<DeviceList> = message optional,
        92 iota_groups: Option<IotaGroups> = message optional,
        93 mesh_groups: Option<MeshGroups> = message optional,
        94 is_reverse: bool = bool,
        96 is_associative: i32 = int32,
        99 backend_config_payload: Option<Payload> = message optional,
        100 has_dynamic_root: bool = bool,
        102 comparison_order: String = string,
    }
    Shape {
        2 element_type: i32 = int32,
        3 dimensions: Vec<i64> = int64 repeated,
        4 tuple_shapes: Vec<Shape> = message repeated,
        5 layout: Option<Layout> = message optional,
        6 is_dynamic: Vec<bool> = bool repeated,
    }
    BufferAlias {
        1 output_path: Vec<i64> = int64 repeated,
        2 operand: i64 = int64,
        3 operand_path: Vec<i64> = int64 repeated,
    }
    FrontendAttributes { 1 entries: Vec<Pairing> = message repeated }
    Pairing { 1 key: String = string, 2 value: String = string }
    Layout { 1 minor_to_major: Vec<i64> = int64 repeated }
    Metadata {
        2 op_name: String = string,
        3 source_file: String = string,
        4 source_line: i32 = int32,
        15 stack_frame: i32 = int32,
    }
    Literal {
        1 shape: Option<Shape> = message optional,
        2 preds: Vec<bool> = bool repeated,
        3 u8s: Vec<u8> = bytes,
        4 s32s: Vec<i32> = int32 repeated,
        5 s64s: Vec<i64> = int64 repeated,
        6 u32s: Vec<u32> = uint32 repeated,
        7 u64s: Vec<u64> = uint64 repeated,
        8 f32s: Vec<u32> = fixed32 repeated,
        9 f64s: Vec<u64> = fixed64 repeated,
        10 tuple: Vec<Literal> = message repeated,
        11 f16s: Vec<u8> = bytes,
        12 c64s: Vec<u32> = fixed32 repeated,
        13 bf16s: Vec<u8> = bytes,
        15 s8s: Vec<u8> = bytes,
        16 u16s: Vec<u8> = bytes,
        17 s16s: Vec<u8> = bytes,
        18 c128s: Vec<u64> = fixed64 repeated,
        19 f8e5m2s: Vec<u8> = bytes,
        20 f8e4m3fns: Vec<u8> = bytes,
        21 s4s: Vec<u8> = bytes,
        22 u4s: Vec<u8> = bytes,
        23 f8e4m3b11fnuzs: Vec<u8> = bytes,
        24 f8e5m2fnuzs: Vec<u8> = bytes,
        25 f8e4m3fnuzs: Vec<u8> = bytes,
        26 s2s: Vec<u8> = bytes,
        27 u2s: Vec<u8> = bytes,
        28 f8e4m3s: Vec<u8> = bytes,
        29 f8e3m4s: Vec<u8> = bytes,
        32 f4e2m1fns: Vec<u8> = bytes,
        33 f8e8m0fnus: Vec<u8> = bytes,
        35 f6e3m2fns: Vec<u8> = bytes,
        36 f6e2m3fns: Vec<u8> = bytes,
    }
    Window { 1 dimensions: Vec<WindowDim> = message repeated }
    WindowDim {
        1 size: i64 = int64,
        2 stride: i64 = int64,
        3 padding_low: i64 = int64,
        4 padding_high: i64 = int64,
        5 window_dilation: i64 = int64,
        6 base_dilation: i64 = int64,
        7 reversal: bool = bool,
    }
    ConvolutionDims {
        3 kernel_input_feature: i64 = int64,
        4 kernel_output_feature: i64 = int64,
        6 kernel_spatial: Vec<i64> = int64 repeated,
        7 input_batch: i64 = int64,
        8 input_feature: i64 = int64,
        9 output_batch: i64 = int64,
        10 output_feature: i64 = int64,
        11 input_spatial: Vec<i64> = int64 repeated,
        12 output_spatial: Vec<i64> = int64 repeated,
    }
    SliceDim { 1 start: i64 = int64, 2 limit: i64 = int64, 3 stride: i64 = int64 }
    Padding { 1 dimensions: Vec<PaddingDim> = message repeated }
    PaddingDim { 1 low: i64 = int64, 2 high: i64 = int64, 3 interior: i64 = int64 }
    DotDims {
        1 lhs_contracting: Vec<i64> = int64 repeated,
        2 rhs_contracting: Vec<i64> = int64 repeated,
        3 lhs_batch: Vec<i64> = int64 repeated,
        4 rhs_batch: Vec<i64> = int64 repeated,
    }
    IndexedDims {
        1 window: Vec<i64> = int64 repeated,
        2 collapsed: Vec<i64> = int64 repeated,
        3 index_map: Vec<i64> = int64 repeated,
        4 index_vector_dim: i64 = int64,
        5 operand_batch: Vec<i64> = int64 repeated,
        6 indices_batch: Vec<i64> = int64 repeated,
    }
    TriangularSolve {
        1 left_side: bool = bool,
        2 lower: bool = bool,
        3 unit_diagonal: bool = bool,
        4 transpose_a: i32 = int32,
    }
    Precision { 1 operands: Vec<i32> = int32 repeated }
    Cholesky { 1 lower: bool = bool }
    Payload { 1 value: Vec<u8> = bytes, 2 id: Option<i64> = int64 optional }
    Sharding {
        1 kind: i32 = int32,
        3 tiles: Vec<i64> = int64 repeated,
        4 devices: Vec<i64> = int64 repeated,
        5 tuple: Vec<Sharding> = message repeated,
        6 replicate_last: bool = bool,
        8 last_tile_dims: Vec<i32> = int32 repeated,
        9 iota_shape: Vec<i64> = int64 repeated,
        10 iota_order: Vec<i32> = int32 repeated,
    }
    Group { 1 members: Vec<i64> = int64 repeated }
    Pair { 1 source: i64 = int64, 2 target: i64 = int64 }
    DeviceList { 1 groups: Vec<Group> = message repeated, 2 iota: Option<IotaGroups> = message optional }
    IotaGroups { 2 group_size: i64 = int64, 3 shape: Vec<i64> = int64 repeated, 4 order: Vec<i32> = int32 repeated }
    MeshGroups { 1 mesh: Option<Mesh> = message optional, 2 axes: Vec<AxisRef> = message repeated }
    Mesh {
        1 axes: Vec<MeshAxis> = message repeated,
        2 devices: Vec<i64> = int64 repeated,
        3 iota: Option<Iota> = message optional,
    }
    MeshAxis { 2 size: i64 = int64 }
    Iota { 1 shape: Vec<i64> = int64 repeated, 2 order: Vec<i64> = int64 repeated }
    AxisRef { 1 index: i64 = int64, 2 part: Option<SubAxis> = message optional }
    SubAxis { 1 pre_size: i64 = int64, 2 size: i64 = int64 }
}
