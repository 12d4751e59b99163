//! Scalar loads.

use super::buffer::Resource;
use super::take_cache_policy;
use super::transfer::Shape;
use crate::decode::{Decoded, UNKNOWN};
use crate::scalar::Uniform;
use crate::syntax::Syntax;

pub(crate) fn decode(syntax: &mut Syntax) -> Decoded {
    let (prefix, shape) = syntax.mnemonic.split_once("load_").ok_or(UNKNOWN)?;
    let mut shape = Shape::parse(shape)?;
    shape.is_coherent = take_cache_policy(syntax).is_coherent;
    let constant = syntax.integer("offset").unwrap_or(0) as u64;
    let [destination, base, offset] = syntax.exactly()?;
    let destination = usize::from(destination.scalar()?);
    let base = base.scalar()?;
    let offset = Uniform::new(&offset, f64::to_bits)?;
    let destination = destination..destination + shape.bytes.div_ceil(4);
    if prefix == "s_" {
        return Ok(Box::new(move |wave, workgroup| {
            let address = wave.double(base).wrapping_add(offset.read(wave)).wrapping_add(constant);
            workgroup.load_uniform(wave.index, address, shape, &mut wave.scalars[destination.clone()])
        }));
    }
    Ok(Box::new(move |wave, workgroup| {
        let resource = Resource::read(wave, base);
        let offset = offset.read(wave).wrapping_add(constant) & 0xffff_ffff;
        let size = u64::from(resource.records) * u64::from(resource.stride.max(1));
        let mut in_range = shape;
        in_range.bytes =
            (size.saturating_sub(offset) as usize).min(shape.bytes) / shape.bytes.min(4) * shape.bytes.min(4);
        let (loaded, beyond) = wave.scalars[destination.clone()].split_at_mut(in_range.bytes.div_ceil(4));
        beyond.fill(0);
        if loaded.is_empty() {
            Ok(())
        } else {
            workgroup.load_uniform(wave.index, resource.base + offset, in_range, loaded)
        }
    }))
}
