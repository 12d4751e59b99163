//! Loops that run inside one kernel.
//!
//! A loop whose arrays fall into rows that never read each other gives each row to one thread, which keeps it in
//! registers, or to one workgroup, which keeps it in LDS. A small loop is a single such row.

mod block;
mod distribution;
mod work;

pub use block::{Loop, LoopBlock, Nested};
pub use distribution::{Distribution, RowSplit};
use ir::{Graph, Node, Op, Value};
use target::Target;

use crate::context::CompileContext;
use crate::cost::device_loop::{LoopConfig, LoopProblem};
use crate::cost::{Choice, Problem};

pub struct DeviceLoop {
    pub outer: Loop,
    pub split: RowSplit,
    /// Fusion depends on it, since a loop that is launched several times keeps its carries in memory.
    pub choice: Choice<LoopConfig>,
}

impl DeviceLoop {
    /// How a `While` runs in a kernel, if it can and would gain by it.
    pub fn find(graph: &Graph, node: &Node, context: CompileContext) -> Option<DeviceLoop> {
        let outer = Loop::outermost(graph, node, context.target, false)?;
        // A carry that an iteration reads and partly changes can be distributed if the kernel keeps it, and be of any
        // size if it does not.
        let Op::While { body: original, .. } = &node.op else { return None };
        let body = &outer.body;
        let is_kept_update = |(carry, &result): (usize, &Value)| {
            body.graph.def(result).op == Op::DynamicUpdateSlice && !body.is_in_place(carry)
        };
        let has_choice = body.graph.results.iter().enumerate().any(is_kept_update)
            || original.nodes().any(|(_, inner)| matches!(inner.op, Op::Scatter { .. }));
        let other = has_choice.then(|| Loop::outermost(graph, node, context.target, true)).flatten();
        let found = [Some(outer), other].into_iter().filter_map(|outer| Self::fastest(outer?, context));
        found.max_by_key(|found| found.choice.config.max_iterations)
    }

    fn fastest(outer: Loop, context: CompileContext) -> Option<DeviceLoop> {
        let target = context.target;
        let (time, problem, split) = best_split(&outer, target)?;
        if time > problem.host_iteration_time(target) {
            return None;
        }
        let choice = problem.choose(context);
        // An open loop may take any number of iterations, so it must not be much faster by itself.
        let keeps_pace = |inner: &Loop| {
            let problem = work::describe(inner, &split);
            let alone = best_split(inner, target).map_or(f64::INFINITY, |(time, ..)| time);
            problem.keeps_pace(target, choice.config.group_size, alone)
        };
        outer.body.open_loops().into_iter().all(keeps_pace).then_some(DeviceLoop { outer, split, choice })
    }

    /// Whether the kernel may have to stop and be launched again.
    pub fn resumes(&self) -> bool {
        self.outer.trips.is_none_or(|trips| trips > self.choice.config.max_iterations)
    }

    /// Whether a carry lies in its result's memory, between launches or all the time.
    pub fn is_in_memory(&self, carry: usize) -> bool {
        self.resumes() || self.outer.body.is_in_place(carry)
    }
}

/// The rows with which a loop's iteration takes the least time in a kernel of its own, and that time.
fn best_split(outer: &Loop, target: &Target) -> Option<(f64, LoopProblem, RowSplit)> {
    let timed = RowSplit::candidates(outer).filter_map(|split| {
        let problem = work::describe(outer, &split);
        let time = problem.iteration_time(target, problem.candidates(target).first()?.group_size);
        Some((time, problem, split))
    });
    timed.min_by(|a, b| a.0.total_cmp(&b.0))
}
