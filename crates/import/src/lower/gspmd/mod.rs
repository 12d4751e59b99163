//! XLA's older annotations, which list devices rather than name axes, and mark manual regions with custom calls.

mod outline;
mod tiles;

use ir::{Axes, Axis, Manual, Op, Sharding, Spmd, TensorType, Values};

pub(super) use self::outline::{MANUAL_CALL, outline};
pub(super) use self::tiles::{Tiles, parse, unspecified_dims};
use super::{Lowering, Site};
use crate::error::{Result, ensure};
use crate::limits;
use crate::syntax::Attribute;

impl Lowering<'_> {
    pub(super) fn partitions(&self) -> Result<u32> {
        let count = self.program.module.annotation("mhlo.num_partitions").map_or(Ok(1), Attribute::as_int)?;
        ensure!(count > 0, "the program has {count} partitions");
        limits::DEVICES.check(count).map(|()| count as u32)
    }

    fn tiles(&self, attribute: &Attribute) -> Result<Tiles> {
        Ok(parse(attribute.as_text()?, self.partitions()?)?.pop().unwrap_or_default())
    }

    fn border_shardings(&self, list: &Attribute, types: &[TensorType]) -> Result<Vec<Sharding>> {
        let each = |(attribute, ty): (&Attribute, &TensorType)| {
            let sharding = self.tiles(attribute)?.sharding(ty)?.unwrap_or_else(|| Sharding::replicated(ty.rank()));
            Ok(Sharding { open: (0..ty.rank()).collect(), ..sharding })
        };
        list.as_array()?.iter().zip(types).map(each).collect()
    }

    pub(super) fn manual_call(&mut self, site: &Site) -> Result<Values> {
        let inputs =
            self.border_shardings(site.attributes.require("in_shardings")?, &self.builder.types(&site.operands))?;
        let outputs = self.border_shardings(site.attributes.require("out_shardings")?, &site.types)?;
        let axes = match self.tiles(site.attributes.require("manual")?)?.manual {
            Some(axes) => axes,
            None => completed(inputs.iter().chain(&outputs).flat_map(Sharding::axes), self.partitions()?),
        };
        let body = self.function_region(site.attributes.text("callee")?)?;
        self.emit(Op::Spmd(Spmd::Manual(Manual { axes, inputs, outputs, body }).into()), site)
    }
}

/// The given axes, and further ones until they tell all the partitions apart.
fn completed<'a>(given: impl Iterator<Item = &'a Axis>, partitions: u32) -> Axes {
    let mut axes = Axes::new();
    for axis in given.filter(|axis| axis.coordinates.len() == partitions as usize) {
        if Axis::independent(axes.iter().chain([axis])) {
            axes.push(axis.clone());
        }
    }
    let mut seen = vec![0; Axis::count(&axes) as usize];
    let rank = |partition| {
        let count = &mut seen[Axis::position(&axes, partition) as usize];
        *count += 1;
        *count - 1
    };
    let ranks: Vec<u32> = (0..partitions as usize).map(rank).collect();
    axes.extend(Axis::factors(seen[0], &ranks));
    axes
}
