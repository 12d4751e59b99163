//! The names of types and operations, as messages and printed graphs spell them.

use std::fmt;

use crate::{AccessKind, BinaryOp, DType, Op, Spmd, TensorType, UnaryOp};

/// Gives a field-less enum its list of variants and their names.
macro_rules! names {
    ($enum:ident { $($variant:ident $name:literal),* $(,)? }) => {
        impl $enum {
            pub const ALL: &[$enum] = &[$($enum::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $($enum::$variant => $name),*
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|each| each.name() == name)
            }
        }

        impl fmt::Display for $enum {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.name())
            }
        }
    };
}

names!(DType {
    Bool "bool", I2 "i2", I4 "i4", I8 "i8", I16 "i16", I32 "i32", I64 "i64",
    U2 "u2", U4 "u4", U8 "u8", U16 "u16", U32 "u32", U64 "u64",
    F4E2M1FN "f4E2M1FN", F6E2M3FN "f6E2M3FN", F6E3M2FN "f6E3M2FN", F8E3M4 "f8E3M4", F8E4M3 "f8E4M3",
    F8E4M3FN "f8E4M3FN", F8E4M3FNUZ "f8E4M3FNUZ", F8E4M3B11FNUZ "f8E4M3B11FNUZ", F8E5M2 "f8E5M2",
    F8E5M2FNUZ "f8E5M2FNUZ", F8E5M3FNU "f8E5M3FNU", F8E8M0FNU "f8E8M0FNU",
    BF16 "bf16", F16 "f16", F32 "f32", F64 "f64", C64 "c64", C128 "c128", Token "token",
});

names!(UnaryOp {
    Abs "abs", Acos "acos", Acosh "acosh", Asin "asin", Asinh "asinh", Atanh "atanh", Cbrt "cbrt", Ceil "ceil",
    Cos "cosine", Cosh "cosh", CountLeadingZeros "count_leading_zeros", Erf "erf", Exp "exponential", Exp2 "exp2",
    Expm1 "exponential_minus_one", Floor "floor", Imag "imag", IsFinite "is_finite", Log "log",
    Log1p "log_plus_one", Log2 "log2", Logistic "logistic", Negate "negate", Not "not", PopulationCount "popcnt",
    Real "real", RoundAwayFromZero "round_nearest_afz", RoundToEven "round_nearest_even", Rsqrt "rsqrt",
    Sign "sign", Sin "sine", Sinh "sinh", Sqrt "sqrt", Tan "tan", Tanh "tanh",
});

names!(BinaryOp {
    Add "add", And "and", Atan2 "atan2", Complex "complex", Divide "divide", Max "maximum", Min "minimum",
    Multiply "multiply", MultiplyHigh "mulhi", Or "or", Power "power", Remainder "remainder",
    ShiftLeft "shift_left", ShiftRightArithmetic "shift_right_arithmetic", ShiftRightLogical "shift_right_logical",
    Subtract "subtract", Xor "xor",
});

impl Op {
    /// The operation's name, which is StableHLO's where that has one.
    pub fn name(&self) -> &'static str {
        match self {
            Op::Parameter(_) => "parameter",
            Op::Constant(_) => "constant",
            Op::Iota { .. } => "iota",
            Op::Unary(op) => op.name(),
            Op::Binary(op) => op.name(),
            Op::Compare { .. } => "compare",
            Op::Select => "select",
            Op::Fma => "fma",
            Op::Convert => "convert",
            Op::Bitcast => "bitcast_convert",
            Op::ReducePrecision { .. } => "reduce_precision",
            Op::Broadcast { .. } => "broadcast_in_dim",
            Op::Reshape => "reshape",
            Op::Transpose { .. } => "transpose",
            Op::Slice { .. } => "slice",
            Op::Reverse { .. } => "reverse",
            Op::Pad { .. } => "pad",
            Op::Concatenate { .. } => "concatenate",
            Op::DynamicSlice => "dynamic_slice",
            Op::DynamicUpdateSlice => "dynamic_update_slice",
            Op::Gather { .. } => "gather",
            Op::Reduce { .. } => "reduce",
            Op::ReduceWindow { .. } => "reduce_window",
            Op::SelectAndScatter { .. } => "select_and_scatter",
            Op::Scatter { .. } => "scatter",
            Op::Scan { .. } => "scan",
            Op::Sort { .. } => "sort",
            Op::Attention(_) => "attention",
            Op::RaggedDot { .. } => "ragged_dot",
            Op::ScaledDot => "scaled_dot",
            Op::TopK => "top_k",
            Op::Dot(_) => "dot_general",
            Op::Convolution(_) => "convolution",
            Op::Fft { .. } => "fft",
            Op::Linalg(op) => op.name(),
            Op::CustomCall(_) => "custom_call",
            Op::Grid(_) => "pallas_call",
            Op::Access(access) => match access.kind {
                AccessKind::Load => "load",
                AccessKind::Store => "store",
                AccessKind::Atomic(_) => "atomic",
            },
            Op::RngBits(_) => "rng_bit_generator",
            Op::While { .. } => "while",
            Op::Case { .. } => "case",
            Op::Barrier => "optimization_barrier",
            Op::Transfer(_) => "transfer",
            Op::Sink => "dce_sink",
            Op::AfterAll => "after_all",
            Op::Send { .. } => "send",
            Op::Receive { .. } => "recv",
            Op::DeviceIndex => "device_index",
            Op::Exchange(exchange) => exchange.name(),
            Op::Spmd(op) => match **op {
                Spmd::ReplicaId => "replica_id",
                Spmd::PartitionId => "partition_id",
                Spmd::Constrain(_) => "sharding_constraint",
                Spmd::Alike(_) => "sharding_group",
                Spmd::TileIndices => "tile_indices",
                Spmd::Manual(_) => "manual_computation",
                Spmd::Collective(_) => "collective",
            },
        }
    }
}

impl fmt::Display for TensorType {
    /// As `f32[2,3]`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, joined(&self.shape, ","))
    }
}

pub(crate) fn joined<T: fmt::Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
