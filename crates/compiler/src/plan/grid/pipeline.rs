//! Which operands of a loop's products are loaded before it or ahead, and the LDS that products then take.

use super::product::RESERVED_LDS;
use super::steps::Planner;
use super::{Action, Block, Place, Product, Staging, Sweep, Timing};
use crate::cost::tile_load::{MAX_STAGED_BYTES, STAGED_STAGES};
use crate::scalar::storage;

/// The most that a thread holds of a left operand that stays in registers.
const MAX_HELD_BYTES: u32 = 256;
const DIRECT_STAGES: u32 = 3;

impl Planner<'_> {
    /// Decides which operands of a counted loop's products are loaded before it or ahead, and gives the stages of those.
    /// The slots from `first_slot` on change as it runs.
    pub(super) fn pipeline(&self, body: &mut Block, first_slot: usize, counter: usize) -> u32 {
        let mut has_pipeline = false;
        body.each_step(&mut |step| has_pipeline |= matches!(&step.action, Action::Loop(inner) if inner.stages > 0));
        if has_pipeline {
            return 0;
        }
        let threads = self.sweeps.threads;
        let mut staged = 0;
        for product in products(body).filter(|product| product.is_single()) {
            for side in 0..2 {
                let Staging::Filled(load) = product.operands[side].staging else { continue };
                let mut changing = product.operands[side].reads.reads.range(Place::Slot(first_slot)..);
                let bytes = if load.is_direct { 0 } else { product.tile_bytes(side) / threads };
                product.operands[side].timing = match (changing.next(), changing.next()) {
                    (None, _) => Timing::Once,
                    (Some(&only), None) if only == Place::Slot(counter) && staged + bytes <= MAX_STAGED_BYTES => {
                        staged += bytes;
                        Timing::Ahead
                    }
                    _ => Timing::Now,
                };
            }
            self.hold_left_operand(product);
        }
        let budget = self.target.lds_bytes - RESERVED_LDS;
        let most = self.grid.stages.unwrap_or(if staged == 0 { DIRECT_STAGES } else { STAGED_STAGES });
        let most = most.min(if staged == 0 { 2 * DIRECT_STAGES } else { STAGED_STAGES });
        if let Some(stages) = (1..=most).rev().find(|&stages| lds_bytes(body, stages) <= budget) {
            let is_early = |product: &mut Product| product.operands.iter().any(|operand| operand.timing != Timing::Now);
            return if products(body).any(is_early) { stages } else { 0 };
        }
        for operand in products(body).flat_map(|product| &mut product.operands) {
            operand.timing = Timing::Now;
        }
        0
    }

    /// A left operand that never changes stays in registers, if no two waves would hold the same.
    fn hold_left_operand(&self, product: &mut Product) {
        let Product { mma, grid, tile_k, .. } = *product;
        let bytes = product.tile_bytes(0) / self.sweeps.threads;
        if product.operands[0].timing == Timing::Once
            && mma.atom.is_matrix_unit()
            && grid.waves[1] == 1
            && bytes <= MAX_HELD_BYTES
        {
            let layout = grid.lhs_layout(storage(mma.operand).0, tile_k);
            let sweep = Sweep { shape: product.matrices.shapes[0].clone(), dims: product.matrices.axes(0), layout };
            product.operands[0].staging = Staging::Registers(sweep);
        }
    }
}

fn products(block: &mut Block) -> impl Iterator<Item = &mut Product> {
    block
        .steps
        .iter_mut()
        .filter_map(|step| if let Action::Product(product) = &mut step.action { Some(&mut **product) } else { None })
}

/// The most LDS that a block's products take at once, if it is the body of a loop with this many stages.
pub fn lds_bytes(block: &Block, stages: u32) -> u32 {
    let mut lasting = 0;
    let mut passing = 0;
    for step in &block.steps {
        passing = passing.max(match &step.action {
            Action::Product(product) => {
                lasting += product.lds_bytes(Timing::Once) + stages * product.lds_bytes(Timing::Ahead);
                product.lds_bytes(Timing::Now)
            }
            Action::Loop(inner) => lds_bytes(&inner.body, inner.stages).max(lds_bytes(&inner.condition, 0)),
            Action::Branch(branches) => branches.iter().map(|branch| lds_bytes(&branch.block, 0)).max().unwrap_or(0),
            _ => 0,
        });
    }
    lasting + passing
}
