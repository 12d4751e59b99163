//! Occupancy, budgets and rates, from a target's description.

use target::{Family, Target};

use super::THREADS;

/// The most threads of a workgroup, on every target.
pub const MAX_THREADS: u64 = 1024;
/// The widest access to memory.
pub const VECTOR_BYTES: u64 = 16;
/// The registers of a lane that leave room for a second wave on any target.
pub const MAX_REGISTERS: u32 = 256;
/// The registers of a lane that addresses and masks take.
pub const SPARE_REGISTERS: u32 = 48;
/// From this many elements on, a thread has several loads in flight. Fewer would not repay the longer code.
pub const MIN_FOR_DEEP_LOADS: u64 = 1 << 14;

/// The threads with which a compute unit hides the latency of memory.
const SATURATING_THREADS: u64 = 1024;
/// The shares of their peak rates that kernels get from LDS and from the shared cache.
const LDS_EFFICIENCY: f64 = 0.868;
const CACHE_EFFICIENCY: f64 = 0.395;

/// What one workgroup takes of a compute unit.
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    pub threads: u32,
    /// Of one lane.
    pub registers: u32,
    pub lds_bytes: u32,
}

/// A target, as the cost model sees it.
pub trait Machine {
    fn description(&self) -> &Target;

    fn units(&self) -> u64 {
        self.description().compute_units.into()
    }

    /// How many such workgroups a compute unit has registers and LDS for.
    fn occupancy(&self, workgroup: Resources) -> u32 {
        let target = self.description();
        let by_registers = target.compute_unit.register_file / (workgroup.registers * workgroup.threads);
        by_registers.min(target.lds_bytes / workgroup.lds_bytes.max(1))
    }

    /// The most registers that a lane of such a workgroup can have without spilling.
    fn register_limit(&self, threads: u32) -> u32 {
        let target = self.description();
        target.registers.min(target.compute_unit.register_file / threads)
    }

    /// Whether the code generator may take more registers than it needs, and spill. LLVM's moves loads far ahead.
    fn schedules_greedily(&self) -> bool {
        self.description().family != Family::Nvidia
    }

    /// The threads that the device holds at once.
    fn resident_threads(&self) -> u64 {
        self.units() * u64::from(self.description().compute_unit.max_threads)
    }

    /// The threads that fill the device: more would not make a kernel that waits on memory any faster.
    fn filling_threads(&self) -> u64 {
        self.units() * SATURATING_THREADS
    }

    /// The same in workgroups of the usual size.
    fn filling_workgroups(&self) -> u64 {
        self.filling_threads() / THREADS
    }

    fn fills_device(&self, threads: u64) -> bool {
        threads >= self.filling_threads()
    }

    /// The LDS that a kernel other than a GEMM plans with. Where there is more, it serves further workgroups.
    fn lds_budget(&self) -> u64 {
        u64::from(self.description().lds_bytes).min(64 << 10)
    }

    fn launch_time(&self) -> f64 {
        self.description().latencies.launch_ns.into()
    }

    fn host_wait_time(&self) -> f64 {
        self.description().latencies.host_wait_ns.into()
    }

    fn memory_latency(&self) -> f64 {
        self.description().latencies.memory_ns.into()
    }

    /// Of an instruction that waits for the one before it.
    fn instruction_latency(&self) -> f64 {
        f64::from(self.description().latencies.instruction_cycles) / self.description().clock()
    }

    fn barrier_time(&self) -> f64 {
        f64::from(self.description().latencies.barrier_cycles) / self.description().clock()
    }

    /// The bytes that one compute unit reads from LDS in a nanosecond.
    fn lds_rate(&self) -> f64 {
        let target = self.description();
        LDS_EFFICIENCY * f64::from(target.compute_unit.lds_bytes_per_cycle) * target.clock()
    }

    /// The bytes that one compute unit gets from the shared cache in a nanosecond.
    fn cache_rate(&self) -> f64 {
        let target = self.description();
        CACHE_EFFICIENCY * f64::from(target.compute_unit.cache_bytes_per_cycle) * target.clock()
    }

    /// The time in which the whole device reads or writes this many bytes.
    fn memory_time(&self, bytes: f64) -> f64 {
        bytes / f64::from(self.description().bandwidth)
    }

    /// The time in which the whole device runs this many instructions, counted for each lane.
    fn compute_time(&self, instructions: f64) -> f64 {
        2.0 * instructions / f64::from(self.description().gflops)
    }
}

impl Machine for Target {
    fn description(&self) -> &Target {
        self
    }
}
