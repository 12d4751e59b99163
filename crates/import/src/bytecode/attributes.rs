//! The encodings of attributes and locations.

use std::rc::Rc;

use ir::{BinaryOp, DType, Location};

use super::cursor::{Cursor, entry};
use super::tables::{Dialect, Entry, Tables};
use crate::error::{Result, invalid};
use crate::limits::{self, Nested};
use crate::syntax::{Attribute, AxisName, Mesh, NamedSharding, Type, location};

fn enumerator(input: &mut Cursor, names: &[&str]) -> Result<Attribute> {
    entry(names, input.unsigned()?, "enumerator").map(|name| Attribute::text(name))
}

/// The two parts of an attribute that is only ever a field of another.
fn pair(attribute: &Attribute) -> Result<(&Attribute, i64)> {
    match attribute.as_array()? {
        [first, second] => Ok((first, second.as_int()?)),
        _ => Err(invalid!("a mesh or a sharding is malformed")),
    }
}

fn axis(name: Rc<str>, part: Option<Attribute>) -> Result<Attribute> {
    let part = part.map(|part| pair(&part).and_then(|(before, size)| Ok((before.as_int()?, size)))).transpose()?;
    Ok(Attribute::Axis(AxisName { name, part }.into()))
}

fn mesh(axes: &[Attribute], devices: Vec<i64>) -> Result<Attribute> {
    limits::RANK.check(axes.len())?;
    let axis = |axis| pair(axis).and_then(|(name, size)| Ok((name.as_text()?.clone(), size)));
    Ok(Attribute::Mesh(Mesh { axes: axes.iter().map(axis).collect::<Result<_>>()?, devices }.into()))
}

impl Tables<'_> {
    pub(super) fn decode_attribute(&mut self, dialect: Dialect, mut input: Cursor) -> Result<Attribute> {
        use Dialect::*;
        let input = &mut input;
        let with_size = |first, size| Attribute::Array([first, Attribute::Int(size)].into());
        Ok(match (dialect, input.unsigned()?) {
            (Builtin, 0) | (Vhlo, 1) | (Shardy, 0 | 7 | 11 | 12 | 16) => {
                Attribute::Array(self.attribute_list(input)?.into())
            }
            (Builtin, 1) | (Vhlo, 6) => {
                let entries =
                    input.list(|input| Ok((self.attribute(input)?.as_text()?.clone(), self.attribute(input)?)))?;
                Attribute::Dictionary(entries.into_iter().collect())
            }
            (Builtin, 2 | 3) | (Vhlo, 14) => self.string_attribute(input)?.clone(),
            (Builtin, 4) => self.attribute(input)?,
            (Builtin, 6) | (Vhlo, 17) => Attribute::Type(self.ty(input)?),
            (Builtin, 7) => Attribute::Int(1),
            (Builtin, 8 | 9) | (Vhlo, 8 | 9) => self.number(input)?,
            (Builtin, 16) => {
                let ty = self.ty(input)?;
                let mut resource = *entry(&self.resources, input.unsigned()?, "resource")?;
                let (alignment, length) = (resource.unsigned()?, resource.unsigned()?);
                resource.align(alignment)?;
                Attribute::tensor(&ty, resource.take(length)?.rest().to_vec())?
            }
            (Builtin, 17) => {
                let element = self.ty(input)?;
                let ty = Type::tensor(&[input.unsigned()? as i64], &element)?;
                Attribute::tensor(&ty, input.blob()?.rest().to_vec())?
            }
            (Builtin, 18) | (Vhlo, 15) => Attribute::dense(&self.ty(input)?, input.blob()?.rest())?,

            (Vhlo, 2) => Attribute::Number(DType::Bool, (input.unsigned()? != 0).into()),
            (Vhlo, 3) => enumerator(input, &["EQ", "NE", "GE", "GT", "LE", "LT"])?,
            (Vhlo, 4) => enumerator(input, &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"])?,
            (Vhlo, 5) => Attribute::Int(input.unsigned()? as i64),
            (Vhlo, 7) => enumerator(input, &["FFT", "IFFT", "RFFT", "IRFFT"])?,
            (Vhlo, 10) => {
                let output = input.list(Cursor::signed)?;
                let operand = input.signed()?;
                Attribute::alias(output, operand, input.list(Cursor::signed)?)
            }
            (Vhlo, 11) => enumerator(input, &["DEFAULT", "HIGH", "HIGHEST"])?,
            (Vhlo, 12) => enumerator(input, &["DEFAULT", "THREE_FRY", "PHILOX"])?,
            (Vhlo, 13) => enumerator(input, &["INVALID", "UNIFORM", "NORMAL"])?,
            (Vhlo, 16) => enumerator(input, &["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])?,

            (Vhlo, 21) | (Shardy, 3) => Attribute::ints([input.signed()?, input.signed()?]),
            (Vhlo, 22) => {
                let name = self.attribute(input)?.as_text()?.clone();
                axis(name, if input.unsigned()? != 0 { Some(self.attribute(input)?) } else { None })?
            }
            (Vhlo, 23) => Attribute::MeshGroups(
                (self.attribute(input)?, Attribute::axes(self.attribute(input)?.as_array()?)?).into(),
            ),
            (Vhlo, 24) => with_size(self.attribute(input)?, input.signed()?),
            (Vhlo, 25) => {
                let axes = self.attribute(input)?;
                mesh(axes.as_array()?, self.optional_attribute(input)?.map_or(Ok(Vec::new()), |ids| ids.as_ints())?)?
            }
            (Shardy, 1) => with_size(Attribute::Text(self.string(input)?), input.signed()?),
            (Shardy, 2) => mesh(&self.attribute_list(input)?, input.list(Cursor::signed)?)?,
            (Shardy, 4) => axis(self.string(input)?, self.optional_attribute(input)?)?,
            (Shardy, 5) => with_size(Attribute::Array(self.attribute_list(input)?.into()), input.byte()?.into()),
            (Shardy, code @ (6 | 15 | 17)) => self.sharding(input, code)?,
            _ => Attribute::Opaque,
        })
    }

    fn attribute_list(&mut self, input: &mut Cursor) -> Result<Vec<Attribute>> {
        input.list(|input| self.attribute(input))
    }

    fn number(&mut self, input: &mut Cursor) -> Result<Attribute> {
        let Type::Element(dtype) = self.ty(input)? else { return Ok(Attribute::Opaque) };
        let bits = if dtype.bits() <= 8 { input.byte()?.into() } else { input.signed()? as u64 };
        Ok(if dtype.is_complex() { Attribute::Opaque } else { Attribute::Number(dtype, bits) })
    }

    /// Code 15 adds unreduced axes to code 6, and code 17 adds how they are to be reduced.
    fn sharding(&mut self, input: &mut Cursor, code: u64) -> Result<Attribute> {
        let mesh = self.attribute(input)?;
        let dims = self.attribute_list(input)?;
        limits::RANK.check(dims.len())?;
        let dim = |dim| pair(dim).and_then(|(names, closed)| Ok((Attribute::axes(names.as_array()?)?, closed == 0)));
        let dims = dims.iter().map(dim).collect::<Result<_>>()?;
        let _replicated = self.attribute_list(input)?;
        let unreduced = if code >= 15 { Attribute::axes(&self.attribute_list(input)?)? } else { Vec::new() };
        let reduction = if code == 17 { input.signed()? as u64 } else { 0 };
        let reduction = *entry(&[BinaryOp::Add, BinaryOp::Max, BinaryOp::Min], reduction, "reduction")?;
        Ok(Attribute::Sharding(NamedSharding { mesh, dims, unreduced, reduction }.into()))
    }

    /// A location only serves messages, so one that is malformed or too deep is unknown rather than an error.
    pub(super) fn location(&mut self, index: u64) -> Location {
        let Ok(&Entry { dialect: Dialect::Builtin, custom: true, data, .. }) =
            entry(&self.attributes, index, "location")
        else {
            return Location::default();
        };
        if let Some(known) = &self.locations[index as usize] {
            return known.clone();
        }
        self.locations[index as usize] = Some(Location::default());
        let decoded = self.nested(|tables| tables.decode_location(data)).unwrap_or_default();
        self.locations[index as usize].insert(decoded).clone()
    }

    fn decode_location(&mut self, mut input: Cursor) -> Result<Location> {
        let input = &mut input;
        Ok(match input.unsigned()? {
            10 => location::either(self.location(input.unsigned()?), self.location(input.unsigned()?)),
            11 => location::file(self.attribute(input)?.as_text()?, input.unsigned()?),
            12 | 13 => {
                let parts = input.list(|input| Ok(self.location(input.unsigned()?)))?;
                parts.into_iter().reduce(location::either).unwrap_or_default()
            }
            14 => location::named(self.attribute(input)?.as_text()?, self.location(input.unsigned()?)),
            22 => {
                let path = self.attribute(input)?;
                location::file(path.as_text()?, input.list(Cursor::unsigned)?.first().copied().unwrap_or(0))
            }
            _ => Location::default(),
        })
    }
}
