//! Orders a program's launches, and gives every array a place in memory.

mod assign;
mod commands;
mod double_buffer;
mod exchange;
mod horizontal;
mod link;
mod liveness;
mod overlap;
mod trial;

use std::rc::Rc;

use executable::{Base, Schedule, Signature};
use target::Target;
pub use trial::{Trial, trials};

use crate::command::{Array, ArrayId, Arrays, Command};
use crate::error::Error;
use crate::plan::Plan;

/// Exchanges that overlap kernels may add this part to a program's memory, or [`MIN_OVERLAP_BYTES`] if that is more.
const OVERLAP_FRACTION: u64 = 8;
const MIN_OVERLAP_BYTES: u64 = 16 << 20;

/// A program for one target.
pub struct Lowered {
    pub schedule: Schedule,
    /// A module of LLVM IR for each kernel of the schedule.
    pub kernels: Vec<String>,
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

pub fn lower(plan: &Plan, signature: &Signature, target: &Target) -> Result<Lowered, Error> {
    let arrays = Arrays::default();
    let place = |array: &executable::Array, base| match array.is_packed {
        true => arrays.placed(ir::DType::U8, array.bytes(), base),
        false => arrays.placed(array.ty.dtype, array.ty.elements(), base),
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
    let mut commands = horizontal::fuse(commands, &arrays);
    let result_ids: Vec<ArrayId> = results.iter().map(|result| result.id).collect();
    let assign = |commands: &[Command]| assign::assign(&arrays.storage(), liveness::analyse(commands, &result_ids));
    let mut places = assign(&commands)?;
    if overlap::has_exchange(&commands) {
        let fixed = parameters.iter().chain(&results).map(|array| arrays.bytes(array.id));
        let budget =
            (fixed.fold(places.temporary_bytes, u64::saturating_add) / OVERLAP_FRACTION).max(MIN_OVERLAP_BYTES);
        // The pass counts live bytes, and the gaps between arrays come on top.
        for allowance in [budget, budget / 2, 0] {
            let spread = overlap::spread(&commands, &arrays, allowance);
            if let Some(wider) = assign(&spread).ok().filter(|it| it.temporary_bytes <= places.temporary_bytes + budget)
            {
                commands = spread;
                places = wider;
                break;
            }
        }
    }
    link::link(&commands, &places, arrays.finish(), target)
}
