//! The description of each GPU, as data, and AMD's rules for which code runs where.
//!
//! A new target is a row in `table.rs`.
#![forbid(unsafe_code)]

mod device;
mod id;
mod layout;
mod matrix;
mod table;

pub use device::DeviceTarget;
pub use id::{Fit, ParseError, TargetId};
pub use layout::{Axis, Digit, FragmentLayout};
pub use matrix::{Call, FragmentLoad, InputType, MatrixInstruction, ScaledFormat};

/// A generation of the instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    /// GCN 5 and all of CDNA.
    Gfx9,
    /// RDNA 1 and 2.
    Gfx10,
    /// RDNA 3 and 3.5.
    Gfx11,
    /// RDNA 4.
    Gfx12,
    /// The benchmark rig, whose row exists only with the feature `nvptx`.
    Nvidia,
}

/// The encoding of the 8-bit floats that the hardware converts and multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fp8 {
    Fnuz,
    Ocp,
}

/// What one compute unit holds and moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ComputeUnit {
    /// The 32-bit vector registers of all its lanes together.
    pub register_file: u32,
    /// The most threads that are resident at once.
    pub max_threads: u32,
    /// The waves that keep its matrix units busy.
    pub saturating_waves: u32,
    /// The f32 operations in a cycle, where a multiply-add is two.
    pub flops_per_cycle: u32,
    /// The peak rates at which it reads LDS, and the cache that all compute units share.
    pub lds_bytes_per_cycle: u32,
    pub cache_bytes_per_cycle: u32,
}

/// How long things take that a thread or the host has to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Latencies {
    /// An instruction that needs the result of the one before it.
    pub instruction_cycles: u32,
    /// A barrier, with the trip through LDS that it orders.
    pub barrier_cycles: u32,
    /// A load from device memory, while the device is busy.
    pub memory_ns: u32,
    /// From the end of one kernel to the start of the next in its stream.
    pub launch_ns: u32,
    /// The host's wait for a value that decides what to launch next.
    pub host_wait_ns: u32,
}

/// One GPU architecture. Counts and rates are those of a typical product, and serve only the cost model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// LLVM's name for the processor.
    pub name: &'static str,
    pub family: Family,
    /// The generic target whose code also runs here.
    pub generic: Option<&'static str>,
    pub has_xnack: bool,
    pub has_sramecc: bool,
    /// The lanes of a wave in the code that we generate.
    pub wave_size: u32,
    /// The most LDS that one workgroup may use.
    pub lds_bytes: u32,
    /// The most 32-bit vector registers that one lane may use, accumulation registers included.
    pub registers: u32,
    pub compute_unit: ComputeUnit,
    pub compute_units: u32,
    /// The dies among which the compute units are divided. Each has a shared cache of its own.
    pub dies: u32,
    pub latencies: Latencies,
    /// Memory bandwidth in GB/s, which is also bytes a nanosecond.
    pub bandwidth: u32,
    /// The f32 rate of plain multiply-adds, neither packed nor dual-issued, in GFLOP/s: operations a nanosecond.
    pub gflops: u32,
    /// Whether a lane can load 16 bytes straight into LDS.
    pub copies_to_lds: bool,
    /// Whether one instruction rounds `f32` to `bf16`.
    pub rounds_to_bf16: bool,
    /// Whether one instruction adds or multiplies two pairs of f32.
    pub has_paired_floats: bool,
    pub fp8: Option<Fp8>,
    pub matrix: &'static [MatrixInstruction],
}

impl Target {
    /// Every target that the compiler knows, the generic ones included.
    pub fn all() -> &'static [Target] {
        table::TARGETS
    }

    /// The row for a processor's name, such as `gfx90a`.
    pub fn find(processor: &str) -> Option<&'static Target> {
        Self::all().iter().find(|target| target.name == processor)
    }

    /// Whether this stands for several processors, at some cost in speed.
    pub fn is_generic(&self) -> bool {
        self.name.ends_with("-generic")
    }

    /// The cycles in a nanosecond.
    pub fn clock(&self) -> f64 {
        f64::from(self.gflops) / f64::from(self.compute_units) / f64::from(self.compute_unit.flops_per_cycle)
    }

    /// The matrix instruction that multiplies operands of this type.
    pub fn matrix_instruction(&self, input: InputType) -> Option<&'static MatrixInstruction> {
        self.matrix.iter().find(|instruction| instruction.input == input)
    }
}
