//! Turns an imported program into the one that each device runs: partitioned, and simplified to a canonical form.
//!
//! Nothing here depends on a target, so all the variants of an executable share one order of collectives.
#![forbid(unsafe_code)]

mod collectives;
mod offload;
mod partition;
mod rewrite;
mod shapes;
mod simplify;
mod sweep;
#[cfg(test)]
mod tests;

use ir::{MAX_DEVICES, Module, Tiling};
pub use partition::group_tilings;
pub use simplify::simplify;

type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("invalid program: {0}")]
    Invalid(String),
    #[error(transparent)]
    Rule(#[from] ir::Error),
    #[error("{0} is not supported")]
    Unimplemented(String),
}

impl Error {
    pub fn is_unimplemented(&self) -> bool {
        matches!(self, Error::Unimplemented(_))
    }
}

/// The devices that run a program together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Devices {
    pub replicas: u32,
    pub partitions: u32,
    /// Whether they are of several targets, which round differently.
    pub mixed: bool,
}

impl Devices {
    fn count(&self) -> usize {
        self.replicas as usize * self.partitions as usize
    }

    fn check(&self) -> Result<()> {
        if !(1..=MAX_DEVICES).contains(&(self.count() as u64)) {
            return Err(Error::Invalid(format!("a program runs on 1 to {MAX_DEVICES} devices, not {}", self.count())));
        }
        Ok(())
    }
}

/// How each parameter and result is spread over the partitions; `None` in a program of one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tilings {
    pub parameters: Vec<Option<Tiling>>,
    pub results: Vec<Option<Tiling>>,
}

/// The simplified program of one device, with that device's shapes and no [`ir::Op::Spmd`].
pub fn prepare(module: Module, devices: &Devices) -> Result<(Module, Tilings)> {
    let (mut module, tilings) = distribute(module, devices)?;
    if module.main.any_op(&|op| op.spmd().is_some()) {
        module.main = collectives::expand(&module.main, devices)?;
    }
    module.main = simplify(&module.main)?;
    if let Some(placed) = offload::place(&module)? {
        module.main = simplify(&placed)?;
    }
    Ok((module, tilings))
}

/// As [`prepare`], for people to read: collectives, and the numbers of the replica and the partition, stay as such.
pub fn outline(module: Module, devices: &Devices) -> Result<Module> {
    let (module, _) = distribute(module, devices)?;
    Ok(Module { main: simplify(&collectives::without_annotations(&module.main)?)?, ..module })
}

/// Partitions a program, and keeps its devices in step.
fn distribute(mut module: Module, devices: &Devices) -> Result<(Module, Tilings)> {
    devices.check()?;
    let tilings = match devices.partitions {
        1 => Tilings {
            parameters: vec![None; module.main.parameters().len()],
            results: vec![None; module.main.results.len()],
        },
        _ => partition::partition(&mut module, devices.partitions)?,
    };
    if devices.count() > 1 {
        module.main = collectives::agree(&simplify(&module.main)?, &tilings.results, devices)?;
    }
    Ok((module, tilings))
}
