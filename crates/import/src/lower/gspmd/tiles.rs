//! Reads the text of an `mhlo.sharding`.

use ir::{Axes, Axis, Sharding, TensorType};

use crate::error::{Error, Result, invalid};
use crate::hlo;
use crate::lower::sharding::strided_axes;
use crate::syntax::{Attributes, device_count, permutation, transposed_devices};
use crate::text::Scanner;

/// What one `mhlo.sharding` says of one array.
#[derive(Clone, Default)]
pub(crate) struct Tiles {
    /// `None` where it says nothing of the dimensions.
    dims: Option<Vec<Axes>>,
    unreduced: Axes,
    /// `None` for all axes.
    pub manual: Option<Axes>,
    /// The one device that it names.
    pub device: Option<u32>,
}

impl Tiles {
    pub fn sharding(self, ty: &TensorType) -> Result<Option<Sharding>> {
        let Some(dims) = self.dims else { return Ok(None) };
        let whole = if dims.is_empty() { Sharding::replicated(ty.rank()) } else { Sharding::new(dims) };
        let sharding = Sharding { unreduced: self.unreduced, ..whole };
        ir::check_sharding(&sharding, ty).map_err(Error::Invalid)?;
        Ok(Some(sharding))
    }
}

/// The sharding of each array of a tuple, or one for all.
pub(crate) fn parse(text: &str, partitions: u32) -> Result<Vec<Tiles>> {
    let decoded = text.starts_with('\x08').then(|| hlo::sharding_text(text.as_bytes())).flatten();
    let text = decoded.as_deref().unwrap_or(text);
    let mut s = Scanner::new(text);
    let parsed = match text.trim_start().starts_with("{{") {
        true => s.list("{", "}", |s| tiles(s, partitions)),
        false if text.is_empty() => Ok(vec![Tiles::default()]),
        false => tiles(&mut s, partitions).map(|only| vec![only]),
    };
    parsed.map_err(|error| {
        if let Error::Syntax { message, .. } = error { invalid!("in `mhlo.sharding`: {message}") } else { error }
    })
}

/// The dimensions that a `Sharding` custom call leaves to the compiler.
pub(crate) fn unspecified_dims(attributes: &Attributes) -> Result<Vec<usize>> {
    let config = attributes.text("backend_config").unwrap_or_default();
    config
        .strip_prefix("unspecified_dims=")
        .map_or(Ok(Vec::new()), |list| Scanner::new(list).list("[", "]", Scanner::integer))
}

fn every_axis(partitions: u32) -> Axes {
    Axis::factors(partitions, &(0..partitions).collect::<Vec<_>>())
}

fn tiles(s: &mut Scanner, partitions: u32) -> Result<Tiles> {
    s.expect("{")?;
    let mut tiles = Tiles { manual: Some(Axes::new()), ..Tiles::default() };
    let mut last_dims = Vec::new();
    while !s.eat("}") {
        let word = s.word()?;
        s.eat("=");
        match word {
            "replicated" | "maximal" => tiles.dims = Some(Vec::new()),
            "unreduced" => (tiles.dims, tiles.unreduced) = (Some(Vec::new()), every_axis(partitions)),
            "manual" => tiles.manual = None,
            "unknown" => {}
            "device" => tiles.device = Some(s.integer()?),
            "devices" => tiles.dims = Some(assignment(s)?),
            "last_tile_dim_replicate" => last_dims = vec!["replicated"],
            "last_tile_dims" => last_dims = s.list("{", "}", Scanner::word)?,
            "shard_as" | "shard_like" => _ = s.integer::<i64>()?,
            "metadata" => s.skip_brackets()?,
            _ => return Err(invalid!("a sharding has the unknown part `{word}`")),
        }
    }
    for kind in last_dims.into_iter().rev() {
        let axes =
            tiles.dims.as_mut().and_then(Vec::pop).ok_or_else(|| invalid!("a sharding has too few dimensions"))?;
        match kind {
            "manual" => tiles.manual = Some(axes),
            "unreduced" => tiles.unreduced = axes,
            _ => {}
        }
    }
    Ok(tiles)
}

/// `[2,2]0,1,2,3`, or `[2,2]<=[2,2]T(1,0)` for the devices in order, reshaped and transposed.
fn assignment(s: &mut Scanner) -> Result<Vec<Axes>> {
    let counts: Vec<i64> = s.list("[", "]", Scanner::integer)?;
    let total = device_count(&counts)?;
    let mut devices = Vec::new();
    if s.eat("<=") {
        let shape: Vec<i64> = s.list("[", "]", Scanner::integer)?;
        let order = if s.eat("T") { s.list("(", ")", Scanner::integer)? } else { (0..shape.len() as i64).collect() };
        devices = transposed_devices(&shape, &order)?;
    }
    while devices.is_empty() || s.eat(",") {
        devices.push(s.integer()?);
    }
    let devices = permutation(&devices, total)?;
    Ok((0..counts.len())
        .map(|dim| strided_axes(&devices, counts[dim] as u32, counts[dim + 1..].iter().product::<i64>() as u32))
        .collect())
}
