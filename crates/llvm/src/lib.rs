//! LLVM IR in, one linked code object out; and a look inside a code object.
//!
//! LLVM and lld are part of this library. Nothing is looked up on `PATH`, no file is written, and no failure of
//! theirs ends the process.

mod inspect;
#[cfg(feature = "nvptx")]
mod libdevice;
mod lld;
mod machine;
mod module;
mod ocml;
mod signed_zeros;
mod workers;

pub use inspect::{KernelInfo, assembly, kernels};

use machine::{Machine, Processor};
use module::Context;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("LLVM cannot generate code for `{0}`")]
    UnknownTarget(String),
    #[error("invalid LLVM IR: {0}")]
    InvalidIr(String),
    #[error("LLVM failed to generate code: {0}")]
    CodeGeneration(String),
    #[error("lld failed to link the kernels: {0}")]
    Link(String),
    #[error("not a valid code object: {0}")]
    InvalidCodeObject(String),
}

/// Compiles modules of LLVM IR, in parallel, into one code object for a target ID such as `gfx90a:xnack-`.
///
/// The triple, data layout and code object version are set here, and `__ocml_*` functions need only be declared.
/// Only kernels may have external linkage, and their names must differ. The same input gives the same bytes.
pub fn build(modules: &[String], target_id: &str) -> Result<Vec<u8>, Error> {
    let processor = Processor::parse(target_id)?;
    let is_ptx = processor.is_ptx();
    let objects = workers::map(batches(modules), move |batch| compile(batch, &processor))?;
    // The rig's loader takes PTX modules as a list of C strings that ends with an empty one.
    if is_ptx { Ok([objects.join(&0), vec![0, 0]].concat()) } else { lld::link(&objects) }
}

/// Groups small modules, which then share the fixed cost of a compile. The groups do not depend on the machine.
fn batches(modules: &[String]) -> Vec<Vec<String>> {
    const MAX_BATCHES: usize = 16;
    const MIN_BYTES: usize = 12 << 10;
    const MAX_BYTES: usize = 1 << 20;
    let total: usize = modules.iter().map(String::len).sum();
    let limit = (total / MAX_BATCHES).clamp(MIN_BYTES, MAX_BYTES);
    let mut largest_first: Vec<&String> = modules.iter().collect();
    largest_first.sort_by_key(|module| std::cmp::Reverse(module.len()));
    let mut batches = vec![Vec::new()];
    let mut bytes = 0;
    for module in largest_first {
        if bytes > 0 && bytes + module.len() > limit {
            batches.push(Vec::new());
            bytes = 0;
        }
        bytes += module.len();
        batches.last_mut().expect("there is always a batch").push(module.clone());
    }
    batches
}

fn compile(batch: &[String], processor: &Processor) -> Result<Vec<u8>, Error> {
    let machine = Machine::take(processor)?;
    let context = Context::new();
    let mut module = context.empty_module(&machine)?;
    for text in batch {
        module.link(context.parse(text, &machine)?)?;
    }
    ocml::link_into(&mut module, &machine)?;
    #[cfg(feature = "nvptx")]
    libdevice::link_into(&mut module, &machine)?;
    module.optimize(&machine)?;
    if !processor.is_ptx() {
        signed_zeros::keep(&mut module);
    }
    let object = module.emit(&machine)?;
    machine.put_back();
    Ok(object)
}

#[cfg(test)]
mod tests;
