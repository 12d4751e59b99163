//! Which launches are worth sharing a dispatch, and how much one dispatch takes.

use kernel::{Kernel, Op};
use target::Target;

use super::Machine;

/// A launch whose arguments have more bytes than this hides its own fixed cost.
pub const SMALL_BYTES: u64 = 16 << 20;
/// With no more threads it touches little of larger arrays, as the update of a cache does.
const FEW_THREADS: u64 = 1 << 13;
/// Holding launches back keeps their arrays alive, so there is a limit to it.
pub const MAX_HELD_BYTES: u64 = 1 << 30;
pub const MAX_HELD_LEVELS: usize = 64;
pub const MAX_WORKGROUPS: u64 = 1 << 20;
/// A dispatch reserves the registers and the LDS of its most demanding part, and is compiled by one thread.
pub const MAX_LDS_BYTES: u64 = 16 << 10;
pub const MAX_INSTRUCTIONS: usize = 3000;
/// The most parts of a dispatch that has reached that size, and so takes only those that share their code.
pub const MAX_PARTS: usize = 128;

const MAX_PART_INSTRUCTIONS: usize = 1000;
/// About what a function of the maths library comes to when it is inlined.
const CALL_INSTRUCTIONS: usize = 20;

/// The size of a kernel's code.
pub fn instructions(kernel: &Kernel) -> usize {
    let calls = kernel.values.values().filter(|value| matches!(value.op, Op::Library(..))).count();
    kernel.values.len() + calls * CALL_INSTRUCTIONS
}

/// Whether a launch of these kernels, on arrays of this many bytes, should wait for others to share its dispatch.
pub fn is_small<'a>(mut kernels: impl Iterator<Item = &'a Kernel>, bytes: u64) -> bool {
    let is_light =
        |kernel: &Kernel| kernel.values.len() <= MAX_PART_INSTRUCTIONS && kernel.shared_bytes() <= MAX_LDS_BYTES / 2;
    let has_few_threads = |kernel: &Kernel| u64::from(kernel.workgroups) * u64::from(kernel.threads) <= FEW_THREADS;
    kernels.all(|kernel| is_light(kernel) && (bytes <= SMALL_BYTES || has_few_threads(kernel)))
}

/// The time of one dispatch of kernels that would take these times by themselves, and move this many bytes in all.
pub fn shared_time(target: &Target, times: &[f64], bytes: u64) -> f64 {
    times.iter().copied().fold(target.launch_time() + target.memory_time(bytes as f64), f64::max)
}
