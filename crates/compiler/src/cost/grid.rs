//! Users' kernels, whose sizes are the user's choice.

use target::Target;

use super::Machine;

/// The workspace of all workgroups together, beyond which there are fewer of them.
const WORKSPACE_BUDGET: u64 = 512 << 20;
const WORKGROUPS_PER_UNIT: u64 = 2;

/// One for each program, unless each needs this many bytes of workspace.
pub fn workgroups(target: &Target, programs: u64, workspace: u64) -> u64 {
    let affordable = WORKSPACE_BUDGET.checked_div(workspace);
    affordable.map_or(programs, |most| programs.min(most.clamp(1, WORKGROUPS_PER_UNIT * target.units())))
}

/// The least that it takes, if it touches all these bytes.
pub fn estimate(target: &Target, bytes: f64) -> f64 {
    target.launch_time() + target.memory_time(bytes)
}
