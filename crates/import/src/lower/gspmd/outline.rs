//! Turns the custom calls around a manual region into attributes of its call.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::syntax::{Attribute, Id, Operation, Region};

/// The name that [`outline`] gives to the call of a manual region.
pub(crate) const MANUAL_CALL: &str = "gspmd.manual_call";

fn target(op: &Operation) -> &str {
    op.attributes.text("call_target_name").unwrap_or_default()
}

/// Finds the calls whose operands come through `Sharding` and `SPMDFullToShardShape`, and whose results go through
/// `Sharding` and `SPMDShardToFullShape`, and makes each one operation with the shardings as its attributes.
pub(crate) fn outline(region: &mut Region) {
    for inner in region.operations.iter_mut().flat_map(|op| &mut op.regions) {
        outline(inner);
    }
    if !region.operations.iter().any(|op| target(op).starts_with("SPMD")) {
        return;
    }
    let sharding = |op: &Operation| op.annotation("mhlo.sharding").cloned().unwrap_or(Attribute::text(""));
    // For each local value at a border: the global one, the global sharding, and the manual one.
    let mut borders: FxHashMap<Id, (Id, Attribute, Attribute)> = FxHashMap::default();
    let mut constraints = FxHashMap::default();
    let mut dropped = FxHashSet::default();
    for op in &region.operations {
        let (&[operand], &[result]) = (&op.operands[..], &op.results[..]) else { continue };
        match (target(op), constraints.get(&operand)) {
            ("Sharding", _) => _ = constraints.insert(result, op),
            ("SPMDFullToShardShape", Some(before)) => {
                borders.insert(result, (operand, sharding(before), sharding(op)));
                dropped.insert(result);
            }
            ("SPMDShardToFullShape", Some(before)) => {
                borders.insert(before.operands[0], (result, sharding(op), sharding(before)));
                dropped.extend([operand, result]);
            }
            _ => {}
        }
    }
    region.operations.retain(|op| !op.results.first().is_some_and(|result| dropped.contains(result)));
    for op in region.operations.iter_mut().filter(|op| op.kind() == "call") {
        let Some((_, _, manual)) = op.operands.iter().chain(&op.results).find_map(|id| borders.get(id)) else {
            continue;
        };
        let [inputs, outputs] = [&mut op.operands, &mut op.results].map(|ids| {
            let globalise = |id: &mut Id| {
                let (global, sharding, _) = borders.get(id)?;
                *id = *global;
                Some(sharding.clone())
            };
            Attribute::Array(
                ids.iter_mut().map(globalise).map(|each| each.unwrap_or(Attribute::text("{replicated}"))).collect(),
            )
        });
        let added = [("in_shardings", inputs), ("out_shardings", outputs), ("manual", manual.clone())];
        op.attributes =
            op.attributes.entries().iter().cloned().chain(added.map(|(name, value)| (name.into(), value))).collect();
        op.name = MANUAL_CALL.into();
    }
}
