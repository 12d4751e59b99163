//! Tensor IR into a schedule and LLVM IR.
//!
//! For each target the work goes one way. [`rewrite`] turns operations into those that have kernels, [`fuse`] groups
//! them, and [`plan`] gives each fusion the configuration that [`cost`] expects to be fastest. [`emit`] writes the
//! kernels, around the elements that [`generate`] computes. [`schedule`] orders the launches and places the arrays.
//!
//! A module uses only those that `tests/layers.rs` lists before it.
#![forbid(unsafe_code)]

mod analysis;
mod command;
mod context;
mod cost;
mod emit;
mod error;
mod fuse;
mod generate;
mod plan;
mod rewrite;
mod scalar;
mod schedule;
mod signature;

use context::CompileContext;
pub use context::{Options, Tuning, gpu_key};
pub use error::Error;
use executable::Signature;
use ir::{Graph, Module};
pub use plan::Plan;
pub use schedule::{Lowered, Trial, trials};
use target::Target;

/// One device's share of a program, before any target is chosen.
pub struct Program {
    main: Graph,
    signature: Signature,
    options: Options,
}

impl Program {
    pub fn new(module: Module, options: &Options) -> Result<Self, Error> {
        let Options { replicas, partitions, mixed, .. } = *options;
        let (module, tilings) = transform::prepare(module, &transform::Devices { replicas, partitions, mixed })?;
        let signature = signature::describe(&module, tilings, options);
        Ok(Self { main: signature::apply_layouts(module)?, signature, options: options.clone() })
    }

    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The same program with the signature of an earlier compile, which may have paired fewer results with arguments, and
    /// given 4-bit elements a byte each.
    pub fn with_signature(mut self, earlier: &Signature) -> Option<Self> {
        for (own, other) in self.signature.parameters.iter_mut().zip(&earlier.parameters) {
            own.donated = other.donated;
            own.array.is_packed = other.array.is_packed;
        }
        for (own, other) in self.signature.results.iter_mut().zip(&earlier.results) {
            own.alias = other.alias;
            own.array.is_packed = other.array.is_packed;
        }
        (self.signature == *earlier).then_some(self)
    }

    /// If it may spill, the same program with no atomics on floats, whose arrays have to stay on the device.
    pub fn without_float_atomics(&self) -> Option<Self> {
        let options = Options { deterministic: true, ..self.options.clone() };
        let may_help = options != self.options && options.memory.is_some_and(|limit| limit.may_spill);
        may_help.then(|| Self { main: self.main.clone(), signature: self.signature.clone(), options })
    }

    /// The simplified program, on arrays as they lie in memory.
    pub fn graph(&self) -> &Graph {
        &self.main
    }

    /// Makes every decision about the program's kernels, and writes none.
    pub fn plan(&self, target: &Target) -> Result<Plan, Error> {
        let parameters: Vec<bool> = self.signature.parameters.iter().map(|each| each.array.is_packed).collect();
        let results: Vec<bool> = self.signature.results.iter().map(|each| each.array.is_packed).collect();
        let is_packed = parameters.contains(&true) || results.contains(&true);
        let packed = is_packed.then(|| rewrite::pack(&self.main, &parameters, &results)).transpose()?;
        Plan::of(
            packed.as_ref().unwrap_or(&self.main),
            CompileContext { target, options: &self.options, memo: &Default::default() },
        )
    }

    /// Writes and schedules the kernels of a plan that was made for the same target.
    pub fn lower(&self, plan: &Plan, target: &Target) -> Result<Lowered, Error> {
        schedule::lower(plan, &self.signature, target, self.options.memory)
    }
}
