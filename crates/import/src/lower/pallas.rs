//! The custom calls that the Python package lowers a Pallas kernel to. Exports hold them, so their forms must stay.

use ir::{Access, AccessKind, AtomicOp, Grid, Op, Values};

use super::{Lowering, Site};
use crate::error::{Result, ensure, invalid};

const MAX_WAVES: u32 = 32;

impl<'a> Lowering<'a> {
    /// Its function takes the program's number, and then arrays that only say of which types the scratch is.
    pub(super) fn pallas_call(&mut self, site: &Site<'a>) -> Result<Values> {
        let config = site.backend_config()?;
        let called = site.attributes.array("called_computations")?;
        let [function] = called else { return Err(invalid!("it takes one function")) };
        let function = self.function_region(function.as_text()?)?;
        let types = function.types(function.parameters());
        ensure!(!types.is_empty(), "its function takes a program's number");
        let body = self.builder.region(&types[..1], |b, number| {
            let unused = types[1..].iter().map(|ty| b.splat(ty.dtype, &ty.shape, 0));
            let arguments = Vec::from_iter(number.iter().copied().chain(unused));
            b.inline(&function, &arguments)
        });
        let chosen = |name| config.int_or::<u32>(name, 0).map(|number| (number > 0).then_some(number));
        let (waves, stages) = (chosen("waves")?, chosen("stages")?);
        let is_possible = |waves: u32| waves.is_power_of_two() && waves <= MAX_WAVES;
        ensure!(waves.is_none_or(is_possible), "`num_warps` must be a power of two, up to {MAX_WAVES}");
        let (programs, updated) = (config.int("programs")?, config.int("updated")?);
        let grid = Grid { programs, updated, scratch: types[1..].into(), body, waves, stages };
        self.emit(Op::Grid(grid.into()), site)
    }

    pub(super) fn pallas_access(&mut self, site: &Site<'a>) -> Result<Values> {
        let config = site.backend_config()?;
        let kind = match config.text("kind")? {
            "load" => AccessKind::Load,
            "store" => AccessKind::Store,
            atomic => AccessKind::Atomic(match atomic {
                "add" => AtomicOp::Add,
                "max" => AtomicOp::Max,
                "min" => AtomicOp::Min,
                "and" => AtomicOp::And,
                "or" => AtomicOp::Or,
                "xor" => AtomicOp::Xor,
                "xchg" => AtomicOp::Exchange,
                "cas" => AtomicOp::CompareExchange,
                other => return Err(invalid!("no access is called `{}`", other.escape_debug())),
            }),
        };
        let access = Access { memory: config.int("memory")?, kind };
        self.emit(Op::Access(access), site)
    }
}
