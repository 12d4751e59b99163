//! Orders a program's launches, and gives every array a place in memory.
//!
//! [`commands`] lowers a plan in the source's order. [`search`] tries other [orders](order) and, over a limit,
//! [evicts](evict) arrays. Each try has its small launches [joined](horizontal), its loops' transfers
//! [pipelined](prefetch) and their carries [alternated](double_buffer), and is [assigned](assign) places. In the one that
//! is chosen, exchanges and transfers [overlap] the kernels, and [`link`] writes the steps.

mod assign;
mod commands;
mod double_buffer;
mod evict;
mod horizontal;
mod largest;
mod link;
mod liveness;
mod order;
mod overlap;
mod pack;
mod prefetch;
mod scopes;
mod search;
mod trial;

use std::rc::Rc;

use executable::{Base, MemoryLimit, Schedule, Signature};
use target::Target;
pub use trial::{Trial, trials};

use self::search::Search;
use crate::command::{Array, ArrayId, Arrays};
use crate::error::Error;
use crate::plan::Plan;

/// A program for one target.
pub struct Lowered {
    pub schedule: Schedule,
    /// A module of LLVM IR for each kernel of the schedule.
    pub kernels: Vec<String>,
    /// Whether it stays within the memory that it was compiled for.
    pub fits: bool,
    /// Each distinct kernel that was written, with the number of the schedule's kernel that it first went into.
    kernel_ir: Vec<(u32, Rc<kernel::Kernel>)>,
}

impl Lowered {
    /// Each distinct kernel that was written, with the symbol that it first went into.
    pub fn named_kernels(&self) -> impl Iterator<Item = (&str, &kernel::Kernel)> {
        self.kernel_ir.iter().map(|(number, kernel)| (&*self.schedule.kernels[*number as usize].symbol, &**kernel))
    }

    /// The text form of the kernels.
    pub fn kernel_text(&self) -> String {
        Vec::from_iter(self.named_kernels().map(|(symbol, kernel)| kernel.text(symbol))).join("\n")
    }

    /// Holds each kernel to the [rules of its IR](kernel::verify).
    pub fn verify(&self) -> Result<(), Error> {
        for (symbol, kernel) in self.named_kernels() {
            kernel.verify().map_err(|source| Error::Unverified { symbol: symbol.into(), source })?;
        }
        Ok(())
    }
}

pub fn lower(
    plan: &Plan,
    signature: &Signature,
    target: &Target,
    limit: Option<MemoryLimit>,
) -> Result<Lowered, Error> {
    let arrays = Arrays::default();
    let place = |array: &executable::Array, base| match array.is_packed {
        true => arrays.placed(array.memory.into(), &ir::TensorType::new(ir::DType::U8, &[array.bytes()]), base),
        false => arrays.placed(array.memory.into(), &array.ty, base),
    };
    let mut parameters: Vec<Array> =
        (0..).zip(&signature.parameters).map(|(n, parameter)| place(&parameter.array, Base::Parameter(n))).collect();
    let mut results = Vec::new();
    for (number, result) in (0..).zip(&signature.results) {
        let array = place(&result.array, Base::Result(number));
        if let Some(parameter) = result.alias {
            parameters[parameter as usize].id = array.id;
        }
        results.push(array);
    }
    let commands = commands::of_plan(plan, &parameters, &results, &arrays, target);
    let results: Vec<ArrayId> = results.iter().map(|result| result.id).collect();
    let placed = Search { arrays: &arrays, signature, results: &results, shelters: true }.run(&commands, limit)?;
    let largest_arrays = largest::arrays(&plan.graph, signature, &arrays, &placed.places);
    let lowered = link::link(&placed.commands, &placed.places, arrays.finish(), target)?;
    let schedule = Schedule {
        pinnable_results: search::pinnable_results(&placed, results.len()),
        fitted_to: limit.filter(|_| placed.is_squeezed),
        largest_arrays,
        ..lowered.schedule
    };
    Ok(Lowered { schedule, fits: placed.fits, ..lowered })
}
