//! Tensor IR into a schedule and LLVM IR.
//!
//! For each target, [`expand`] rewrites operations into those that have kernels, [`fuse`] groups them, [`emit`]
//! writes each group's kernels around the elements that [`generate`] computes, and [`schedule`] orders the
//! launches and gives every array a place.
#![forbid(unsafe_code)]

mod contraction;
mod cost;
mod emit;
mod error;
mod expand;
mod fuse;
mod generate;
mod rates;
mod rewrite;
mod scalar;
mod schedule;
mod signature;

pub use error::Error;
use executable::{Schedule, Signature};
use ir::{Graph, Module};
use target::Target;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    pub replicas: u32,
    pub partitions: u32,
    /// The devices of a run are of several targets.
    pub mixed: bool,
    /// Makes floating-point scatters with colliding indices repeat bit for bit, at a cost in speed.
    pub deterministic: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { replicas: 1, partitions: 1, mixed: false, deterministic: false }
    }
}

/// What a program is being compiled for.
#[derive(Clone, Copy)]
struct Setting<'a> {
    target: &'a Target,
    options: &'a Options,
}

/// One device's share of a program, before any target is chosen.
pub struct Program {
    main: Graph,
    signature: Signature,
    options: Options,
}

/// A program for one target.
pub struct Lowered {
    pub schedule: Schedule,
    /// A module of LLVM IR for each kernel of the schedule.
    pub kernels: Vec<String>,
    /// Each distinct kernel that was written, with the number of the schedule's kernel that it first went into.
    pub kernel_ir: Vec<(u32, std::rc::Rc<kernel::Kernel>)>,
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

    /// The simplified program, on arrays as they lie in memory.
    pub fn graph(&self) -> &Graph {
        &self.main
    }

    pub fn lower(&self, target: &Target) -> Result<Lowered, Error> {
        let setting = Setting { target, options: &self.options };
        schedule::lower(&self.main, &self.signature, setting)
    }
}
