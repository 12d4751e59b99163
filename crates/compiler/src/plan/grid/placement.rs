//! Gives the slots that are not in registers their places, in LDS while it lasts.

use ir::Node;
use tile::{BANK_BYTES, CHUNK_BYTES};

use super::steps::Planner;
use super::{Action, Block, GridConfig, Home, Step, pipeline};
use crate::cost::{Choice, grid};
use crate::error::Error;
use crate::scalar::in_registers;

/// The most device memory that one program may need for what it keeps.
const MAX_WORKSPACE: u64 = 256 << 20;

pub fn place(planner: Planner, body: Block, node: &Node) -> Result<Choice<GridConfig>, Error> {
    let Planner { grid, target, sweeps, memories, .. } = planner;
    let mut slots = planner.slots.into_inner();
    for pair in planner.twins.into_inner() {
        if pair.iter().any(|&slot| slots[slot].home != Home::Registers) {
            for slot in pair {
                slots[slot].home = Home::Lds;
            }
        }
    }
    let mut used = u64::from(pipeline::lds_bytes(&body, 0) + BANK_BYTES);
    body.each_step(&mut |step| used += exchanged_bytes(step, &slots));
    if used > target.lds_bytes.into() {
        return Err(Error::unimplemented(
            node,
            format!("a Pallas kernel whose products and reductions need {used} bytes of LDS"),
        ));
    }
    let mut shared = Vec::from_iter(slots.iter_mut().filter(|slot| slot.home == Home::Lds));
    shared.sort_by_key(|slot| slot.ty.bytes());
    let mut workspace = 0u64;
    for slot in shared {
        let bytes = slot.ty.bytes().next_multiple_of(CHUNK_BYTES.into());
        if used + bytes <= target.lds_bytes.into() {
            used += bytes;
            continue;
        }
        slot.home = Home::Workspace(workspace);
        workspace += bytes;
        if workspace > MAX_WORKSPACE {
            let what = format!(
                "a Pallas kernel that keeps more than {} MiB for each program, with a block of {},",
                MAX_WORKSPACE >> 20,
                slot.ty
            );
            return Err(Error::Unimplemented { what, location: slot.location.clone() });
        }
    }
    let workgroups = grid::workgroups(target, grid.programs, workspace);
    let estimate = grid::estimate(target, memories.iter().map(|ty| ty.bytes() as f64).sum());
    Ok(Choice::new(estimate, GridConfig { threads: sweeps.threads, workgroups, body, slots, workspace }))
}

/// At least the LDS through which the waves of a reduction pass each other their parts.
fn exchanged_bytes(step: &Step, slots: &[super::Slot]) -> u64 {
    let Action::Reduce(sweep, axes) = &step.action else { return 0 };
    // A flag may come with them.
    let sizes = step.kept.iter().map(|&(_, slot)| in_registers(slots[slot].ty.dtype).bytes()).chain([1]);
    let spanning = axes.iter().filter(|&&axis| sweep.layout.spans_waves(axis));
    let arrays = spanning.flat_map(|&axis| sizes.clone().map(move |bytes| (sweep.layout.exchanged(axis), bytes)));
    arrays
        .map(|([lines, length], bytes)| {
            u64::from(lines) * (u64::from(length) * bytes).next_multiple_of(CHUNK_BYTES.into())
        })
        .sum()
}
