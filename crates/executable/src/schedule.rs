//! The steps that one device takes to run a program.

use std::ops::Range;
use std::slice::from_ref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Callee, Exchange, TensorType};

/// Every allocation, and every [`Slice`] that a kernel is given, starts at a multiple of this many bytes.
pub const ALIGNMENT: u64 = 16;

/// The most members of a group for which an [`ExchangeKernel`] takes a pointer each.
pub const MAX_PEERS: usize = 64;

/// The size of an entry in the table of an [`Exchange::RaggedAllToAll`].
pub const SLICE_BYTES: u64 = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    pub kernels: Vec<Kernel>,
    /// The contents of [`Base::Constants`].
    #[serde(with = "serde_bytes")]
    pub constants: Vec<u8>,
    /// The size of [`Base::Temporaries`].
    pub temporary_bytes: u64,
    pub steps: Vec<Step>,
    /// The size of [`Base::Host`].
    #[serde(default)]
    pub host_bytes: u64,
    /// The size of [`Base::Spill`].
    #[serde(default)]
    pub spill_bytes: u64,
    /// For each result, whether the steps work with it in pinned host memory too. Atomics do not.
    #[serde(default)]
    pub pinnable_results: Vec<bool>,
    /// Present if values are computed again or spilled, so as to stay within this.
    #[serde(default)]
    pub fitted_to: Option<MemoryLimit>,
    /// Those that hold the most device memory when the most is in use, for the error of a run that finds too little.
    #[serde(default)]
    pub largest_arrays: Vec<NamedArray>,
    /// One for each custom call of the program.
    #[serde(default)]
    pub calls: Vec<Call>,
}

/// A function that is looked up by its name when the executable is loaded, and the types of what it is given.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub callee: Arc<Callee>,
    pub operands: Vec<TensorType>,
    pub results: Vec<TensorType>,
    pub has_side_effect: bool,
}

impl Call {
    pub fn buffers(&self) -> impl Iterator<Item = &TensorType> {
        self.operands.iter().chain(&self.results)
    }
}

/// The memory that a program may take on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MemoryLimit {
    /// For its arguments, results, constants and temporaries.
    pub device_bytes: u64,
    /// Whether pinned host memory may stand in for more.
    pub may_spill: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedArray {
    pub bytes: u64,
    /// Its type, and where it comes from.
    pub description: String,
}

/// An entry point of the code object. Its arguments are all pointers, and its LDS is static.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    pub symbol: String,
    /// The size of its one-dimensional workgroups.
    pub threads: u32,
}

/// An allocation that exists for the whole of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Base {
    /// Never written.
    Parameter(u32),
    Result(u32),
    /// Never written, so it is uploaded once for each device.
    Constants,
    /// Holds nothing when a run starts.
    Temporaries,
    /// Four bytes that hold `replica * partitions + partition`. Never written.
    DeviceIndex,
    /// Temporaries that the program has asked to have in pinned host memory.
    Host,
    /// Temporaries in pinned host memory for which the device has no room.
    Spill,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slice {
    pub base: Base,
    pub offset: u64,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Launch {
        /// An index into [`Schedule::kernels`].
        kernel: u32,
        /// The number of workgroups along each axis.
        grid: [u32; 3],
        arguments: Vec<Slice>,
        /// The frontend's name for the work, for traces and errors.
        label: String,
    },
    /// Has a user's function enqueue its work.
    Call {
        /// An index into [`Schedule::calls`].
        call: u32,
        /// Its operands and then its results. An operand that a result starts as has that result's slice.
        arguments: Vec<Slice>,
        label: String,
    },
    /// The slices have one size and do not overlap.
    Copy { from: Slice, to: Slice },
    /// A copy to or from pinned host memory.
    Transfer {
        from: Slice,
        to: Slice,
        /// Only in a step that stands directly in a `Repeat`.
        sweep: Option<Sweep>,
        /// With a ticket it runs beside the kernels, and its slices are in use until the `Done` that has the same.
        ticket: Option<u32>,
    },
    /// A counted loop, which never waits for the device.
    Repeat { count: u64, body: Vec<Step> },
    /// Runs `condition`, then `body` if the byte at `predicate` is not zero, until it is.
    While { condition: Vec<Step>, predicate: Slice, body: Vec<Step> },
    /// Runs the branch that the `i32` or the single byte at `index` names, or the last one if it names none.
    Case { index: Slice, branches: Vec<Vec<Step>> },
    /// Hands bytes to the host's callback for the channel.
    Send { channel: i64, from: Slice },
    /// Takes bytes from the host's callback for the channel.
    Receive { channel: i64, to: Slice },
    /// Every device of the run reaches its exchanges in the same order. The slices do not overlap.
    Exchange {
        exchange: Exchange,
        from: Slice,
        to: Slice,
        #[serde(default)]
        kernels: ExchangeKernels,
        /// With a ticket, this only starts the exchange, and its slices are in use until the `Done` that has the same.
        #[serde(default)]
        ticket: Option<u32>,
    },
    /// Later steps wait for an exchange or a transfer that an earlier step of the same list has started.
    Done { ticket: u32 },
}

/// How a transfer goes through an array as its loop runs. Its slices are those of the first of `iterations`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sweep {
    /// In the others it copies nothing.
    pub iterations: Range<u64>,
    /// The bytes by which its source and its destination move on with each.
    pub strides: [i64; 2],
}

impl Sweep {
    /// The source and the destination in one iteration, unless that copies nothing or an offset overflows.
    pub fn at(&self, iteration: u64, [from, to]: [Slice; 2]) -> Option<[Slice; 2]> {
        let steps = self.iterations.contains(&iteration).then(|| iteration - self.iterations.start)?;
        let moved = |slice: Slice, stride: i64| {
            let offset = slice.offset.checked_add_signed(stride.checked_mul(steps.try_into().ok()?)?)?;
            Some(Slice { offset, ..slice })
        };
        Some([moved(from, self.strides[0])?, moved(to, self.strides[1])?])
    }
}

/// What an exchange needs to be carried out by the devices themselves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeKernels {
    /// Puts the members' rows one after another. Without it they are copied.
    pub gather: Option<ExchangeKernel>,
    /// Adds the members' rows. For more than [`MAX_PEERS`] members it takes them as one array.
    pub sum: Option<ExchangeKernel>,
    /// Of the size that [`scratch_bytes`] gives.
    pub scratch: Option<Slice>,
    /// That of a ragged exchange, whose `gather` takes it after the members' operands.
    #[serde(default)]
    pub table: Option<Slice>,
}

/// The scratch of a sum of operands of this size. An all-reduce in parts keeps its own part there. The others keep a
/// row from each member, at multiples of [`ALIGNMENT`].
pub fn scratch_bytes(exchange: &Exchange, operand: u64) -> Option<u64> {
    let members = exchange.groups().first().map_or(1, Vec::len).max(1) as u64;
    match exchange {
        Exchange::AllReduce { in_parts: true, .. } => Some(operand / members),
        Exchange::AllReduce { .. } => Some(operand.next_multiple_of(ALIGNMENT).saturating_mul(members)),
        Exchange::ReduceScatter { .. } => Some(operand),
        _ => None,
    }
}

/// A kernel that takes a pointer to a row of each member of a group, and then one to its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeKernel {
    /// An index into [`Schedule::kernels`].
    pub kernel: u32,
    pub workgroups: u32,
}

impl Step {
    /// The lists of steps that this one holds.
    pub fn nested(&self) -> impl Iterator<Item = &[Step]> {
        let (first, rest): (_, &[Vec<Step>]) = match self {
            Step::Repeat { body, .. } => (Some(body), &[]),
            Step::While { condition, body, .. } => (Some(condition), from_ref(body)),
            Step::Case { branches, .. } => (None, branches),
            _ => (None, &[]),
        };
        first.into_iter().chain(rest).map(Vec::as_slice)
    }
}

impl Schedule {
    pub fn is_pinnable(&self, result: usize) -> bool {
        self.pinnable_results.get(result) == Some(&true)
    }

    pub fn reads_device_index(&self) -> bool {
        self.any(|step| {
            let read = match step {
                Step::Launch { arguments, .. } | Step::Call { arguments, .. } => arguments.as_slice(),
                Step::Copy { from, .. } | Step::Transfer { from, .. } => from_ref(from),
                Step::Send { from, .. } | Step::Exchange { from, .. } => from_ref(from),
                Step::While { predicate: slice, .. } | Step::Case { index: slice, .. } => from_ref(slice),
                Step::Repeat { .. } | Step::Receive { .. } | Step::Done { .. } => &[],
            };
            read.iter().any(|slice| slice.base == Base::DeviceIndex)
        })
    }

    /// Whether any step, however deeply nested, passes the test.
    pub fn any(&self, test: impl Fn(&Step) -> bool) -> bool {
        self.all_steps().any(test)
    }

    /// The steps of every list, in no particular order.
    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        let mut pending = Vec::from_iter(&self.steps);
        std::iter::from_fn(move || pending.pop().inspect(|step| pending.extend(step.nested().flatten())))
    }
}
