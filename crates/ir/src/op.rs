//! The operations. Where one has a StableHLO namesake it has that one's meaning.
//!
//! Result types are stored with the values, so no operation repeats its own shape or element type. The operands
//! of an elementwise operation all have the result's shape.

use std::sync::Arc;

use crate::{Access, Attention, CustomCall, Dims, Exchange, Graph, Grid, Linalg, Literal, Spmd};

/// A nested graph. It is closed: all that it reads comes through its parameters.
pub type Region = Arc<Graph>;

/// The channel on which the runtime itself answers each [`Op::Receive`], with a `U64` that it has not given before.
pub const SEED_CHANNEL: i64 = i64::MAX;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Parameter(usize),
    Constant(Literal),
    Iota {
        dim: usize,
    },

    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare {
        direction: Direction,
        /// Order floats as IEEE 754's `totalOrder` does.
        total_order: bool,
    },
    /// `(predicate, on_true, on_false)`.
    Select,
    /// `a * b + c`, rounded once.
    Fma,
    Convert,
    /// Between types of different widths, the narrower side has one more dimension, last, low bits first.
    Bitcast,
    ReducePrecision {
        exponent_bits: u32,
        mantissa_bits: u32,
    },

    /// Operand dimension `i` becomes result dimension `dims[i]`.
    Broadcast {
        dims: Dims,
    },
    Reshape,
    /// Result dimension `i` is operand dimension `permutation[i]`.
    Transpose {
        permutation: Dims,
    },
    Slice {
        starts: Vec<u64>,
        strides: Vec<u64>,
    },
    Reverse {
        dims: Dims,
    },
    /// `(operand, scalar)`. The high padding is what the result's shape leaves; either edge may be negative.
    Pad {
        low: Vec<i64>,
        interior: Vec<u64>,
    },
    Concatenate {
        dim: usize,
    },
    /// `(operand, starts...)`. Starts are clamped.
    DynamicSlice,
    /// `(operand, update, starts...)`. Starts are clamped.
    DynamicUpdateSlice,
    /// `(operand, indices)`. Starts are clamped.
    Gather {
        dims: Box<IndexedDims>,
        slice_sizes: Vec<u64>,
    },

    /// `(inputs..., initial scalars...)`. `dims` ascend. Each initial value enters once.
    Reduce {
        dims: Dims,
        combine: Region,
    },
    /// `(inputs..., initial scalars...)`.
    ReduceWindow {
        window: Vec<WindowDim>,
        combine: Region,
    },
    /// `(operand, source, initial scalar)`.
    SelectAndScatter {
        window: Vec<WindowDim>,
        select: Region,
        scatter: Region,
    },
    /// `(inputs..., indices, updates...)`. An update whose window is out of range is dropped.
    Scatter {
        dims: Box<IndexedDims>,
        unique_indices: bool,
        combine: Region,
    },
    /// `(inputs...)`. An inclusive scan with an associative `combine(earlier..., later...)`.
    Scan {
        dim: usize,
        reverse: bool,
        combine: Region,
    },
    /// `(inputs...)`. `less` takes `(a0, b0, a1, b1, ...)`.
    Sort {
        dim: usize,
        stable: bool,
        less: Region,
    },
    /// The largest elements of the last dimension in total order, descending, and their `I32` positions; the
    /// lower position comes first among equals.
    TopK,
    /// `(lhs, rhs)`, of one element type. The result is `[batch..., lhs free..., rhs free...]`.
    Dot(Box<DotDims>),
    /// `(input, kernel)`, of one element type.
    Convolution(Box<Convolution>),
    /// A product in which each group `g` has the positions `starts[b, g]..ends[b, g]` along `m`. Its last two operands
    /// are those, as `I32`. Only the compiler makes it.
    RaggedDot {
        kind: Ragged,
        precision: OperandPrecision,
    },
    /// `([b, m, k], [b, n, k], scales of each)` to `[b, m, n]`. An operand has 8-bit floats, or is `U8` with two 4-bit floats
    /// in each, and its scales are `F8E8M0FNU`, one for each 32 elements along `k`. Only the compiler makes it.
    ScaledDot,
    /// Sums over scores that are never stored. Only the compiler makes it.
    Attention(Box<Attention>),
    /// Over the last `lengths.len()` dimensions.
    Fft {
        kind: FftKind,
        lengths: Vec<u64>,
    },
    Linalg(Linalg),
    /// A user's kernel.
    Grid(Box<Grid>),
    /// Only in the body of a [`Op::Grid`].
    Access(Access),
    CustomCall(Box<CustomCall>),
    /// `(state)` to `(state, bits)`.
    RngBits(RngAlgorithm),

    /// `(carries..., invariants...)` to `(carries...)`. Both regions take all the operands.
    While {
        condition: Region,
        body: Region,
    },
    /// `(I32 index, arguments...)`. Each branch takes all the arguments; an index out of range takes the last.
    Case {
        branches: Vec<Region>,
    },
    /// Returns its operands; nothing is shared, folded or fused across it.
    Barrier,
    /// Moves an array between the device's memory and the host's. No two are shared.
    Transfer(Transfer),
    /// Gives nothing, and has its operand computed although nothing may read it.
    Sink,
    /// A token that comes after all of its operands.
    AfterAll,
    /// `(data, token)` to `(token)`: hands an array to the host.
    Send {
        channel: i64,
    },
    /// `(token)` to `(data, token)`: takes an array from the host.
    Receive {
        channel: i64,
    },

    /// This device's number among all that run the program, `replica * partitions + partition`, as a `U32`.
    DeviceIndex,
    /// Moves one array between devices.
    Exchange(Exchange),
    /// Only in a program that has not been partitioned yet.
    Spmd(Box<Spmd>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    Abs,
    Acos,
    Acosh,
    Asin,
    Asinh,
    Atanh,
    Cbrt,
    Ceil,
    Cos,
    Cosh,
    CountLeadingZeros,
    Erf,
    Exp,
    Exp2,
    Expm1,
    Floor,
    Imag,
    IsFinite,
    Log,
    Log1p,
    Log2,
    Logistic,
    Negate,
    Not,
    PopulationCount,
    Real,
    RoundAwayFromZero,
    RoundToEven,
    Rsqrt,
    Sign,
    Sin,
    Sinh,
    Sqrt,
    Tan,
    Tanh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    Add,
    And,
    Atan2,
    Complex,
    Divide,
    Max,
    Min,
    Multiply,
    /// The upper half of an integer product.
    MultiplyHigh,
    Or,
    Power,
    Remainder,
    ShiftLeft,
    ShiftRightArithmetic,
    ShiftRightLogical,
    Subtract,
    Xor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

/// How a gather's result, or a scatter's updates, map to the operand. The index vector is always the last
/// dimension of the indices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct IndexedDims {
    /// The dimensions of the result or updates that run over a window, ascending.
    pub window: Dims,
    /// The operand dimensions with a window of one element that is not among `window`.
    pub collapsed: Dims,
    /// The operand dimension that each component of the index vector addresses.
    pub index_map: Dims,
    pub operand_batch: Dims,
    pub indices_batch: Dims,
}

/// One dimension of a sliding window. The high padding is what the result's shape leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowDim {
    pub size: u64,
    pub stride: u64,
    pub pad_low: i64,
    pub base_dilation: u64,
    pub window_dilation: u64,
}

/// The least precision that a program accepts for the operands of an `F32` product, from the most to the least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OperandPrecision {
    #[default]
    Full,
    /// Each is the sum of two `BF16`s, and the product of the smaller two may be left out.
    SplitBf16,
    Tf32,
}

/// What the dimension `m` of a ragged product is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ragged {
    /// `([b, m, k], [b, g, k, n])` to `[b, m, n]`: each row by the matrices of the groups that have it.
    Rows,
    /// `([b, m, k], [b, m, n])` to `[b, g, k, n]`: for each group, the sum over its rows.
    Contracted,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DotDims {
    pub lhs_batch: Dims,
    pub rhs_batch: Dims,
    pub lhs_contracting: Dims,
    pub rhs_contracting: Dims,
    pub precision: OperandPrecision,
}

/// The roles of one convolution array's dimensions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvolutionDims {
    /// The batch of the input and the output; the output feature of the kernel.
    pub outer: usize,
    /// The feature of the input and the output; the input feature of the kernel.
    pub feature: usize,
    pub spatial: Dims,
}

/// A convolution. Window reversal is a `Reverse` of the kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub input: ConvolutionDims,
    pub kernel: ConvolutionDims,
    pub output: ConvolutionDims,
    pub window: Vec<WindowDim>,
    pub feature_groups: u64,
    pub batch_groups: u64,
    pub precision: OperandPrecision,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FftKind {
    Forward,
    Inverse,
    RealForward,
    RealInverse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RngAlgorithm {
    ThreeFry,
    Philox,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transfer {
    /// Returns its operand, in this memory.
    To(crate::MemoryKind),
    /// `(array)` to a run of its elements, on the device. In iteration `i` of the loop whose body this is in, the run begins
    /// at element `first + i * step`. Only the compiler makes it.
    Load { first: u64, step: i64 },
    /// `(array, part)` to the array with the part written over such a run. Only the compiler makes it.
    Store { first: u64, step: i64 },
}
