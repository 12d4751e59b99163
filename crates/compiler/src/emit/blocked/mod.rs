//! The kernels of the [blocked algorithms](crate::plan::blocked).
//!
//! Each routine is written once, and each of its calls gives it a table of constants. What all calls have in common,
//! such as a bound or an alignment, is known to the kernel.

mod access;
mod cholesky;
mod condense;
mod lu;
mod merge;
mod product;
mod qr;
mod spread;
mod substitute;
mod task;
mod whole;

use task::{Table, Task};

use super::EmitContext;
use crate::command::{Array, Launch};
use crate::plan::GemmConfig;
use crate::plan::blocked::{BlockedConfig, Call, Routine};

pub fn emit(cx: &EmitContext, config: &BlockedConfig) {
    let scratch: Vec<Array> = config.scratch.iter().map(|batch| cx.scratch(batch.dtype, batch.elements())).collect();
    let mut calls: Vec<Vec<&Call>> = vec![Vec::new(); config.routines.len()];
    for call in &config.calls {
        calls[call.routine].push(call);
    }
    let workgroups = |call: &Call| config.count * call.workgroups * call.arguments.len() as u64;

    let mut kernels = Vec::new();
    for ((routine, gemm), calls) in config.routines.iter().zip(calls) {
        let table = Table::of(cx, &calls);
        let most = calls.iter().map(|call| workgroups(call)).max().expect("a routine is called");
        let threads = gemm.as_ref().map_or(routine.threads() as u32, GemmConfig::threads);
        let mut launch = cx.prepare(most, threads, |k| {
            Task::each(k, &scratch, config.count, &table, |task| write(task, routine, gemm.as_ref()));
        });
        launch.label = format!("{}/{routine}", launch.label);
        kernels.push((launch, table, most));
    }
    for call in &config.calls {
        let (launch, table, most) = &kernels[call.routine];
        let mut parts = launch.parts.clone();
        for argument in parts[0].arguments.iter_mut().filter(|argument| **argument == table.array.id) {
            *argument = cx.constant(&task::literal(call)).id;
        }
        // In a grid too large for one dispatch, each workgroup has several tasks, and all must run.
        let whole = parts[0].kernel.workgroups;
        let workgroups = if u64::from(whole) == *most { workgroups(call) as u32 } else { whole };
        cx.append(Launch { parts, label: launch.label.clone(), workgroups: Some(workgroups), time: 0.0 });
    }
}

fn write(task: &Task, routine: &Routine, gemm: Option<&GemmConfig>) {
    match *routine {
        Routine::Copy { from, to } => whole::copy(task, from, to),
        Routine::Identity(to) => whole::identity(task, to),
        Routine::Product(ref product) => product::multiply(task, product, gemm.expect("a product has a configuration")),
        Routine::SumParts(sums) => product::sum_parts(task, sums),
        Routine::Substitute { triangle, from, to, shape, strip } => {
            substitute::emit(task, triangle, [from, to], shape, strip);
        }
        Routine::CholeskyPanel { a, shape } => cholesky::panel(task, a, shape),
        Routine::SpreadNan(a) => cholesky::spread_nan(task, a),
        Routine::LuPanel { a, pivots, shape } => lu::panel(task, a, pivots, shape),
        Routine::LuColumn { a, pivots, shape, handover } => lu::column(task, a, pivots, shape, handover),
        Routine::SwapRows { a, pivots, width } => lu::swap_rows(task, a, pivots, width),
        Routine::Permutation { pivots, to } => whole::permutation(task, pivots, to),
        Routine::QrPanel { a, taus, shape } => qr::panel(task, a, taus, shape),
        Routine::QrColumn { a, taus, shape, handover } => qr::column(task, a, taus, shape, handover),
        Routine::Project { ref condensation, shape } => condense::project(task, condensation, shape),
        Routine::Advance(ref condensation) => condense::advance(task, condensation),
        Routine::Diagonal(ref condensation) => condense::diagonal(task, condensation),
        Routine::Tear { ref merge, to } => merge::tear(task, merge, to),
        Routine::Merge { step, ref merge, lanes } => merge::step(task, merge, step, lanes),
        Routine::Combine { ref merge, to } => merge::combine(task, merge, to),
    }
}
