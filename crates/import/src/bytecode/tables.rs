//! The tables that operations refer to. Attributes and types are decoded on first use.

use std::rc::Rc;

use ir::Location;

use super::cursor::{Cursor, entry};
use super::properties::Schema;
use crate::error::{Result, ensure};
use crate::limits::{Nested, Nesting};
use crate::syntax::{Attribute, Type};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    Builtin,
    Vhlo,
    Shardy,
    StableHlo,
    Other,
}

/// An attribute or a type.
pub(super) struct Entry<'a, T> {
    pub dialect: Dialect,
    /// Whether `data` is in the dialect's own encoding, rather than MLIR text.
    pub custom: bool,
    pub data: Cursor<'a>,
    /// With its height.
    decoded: Option<(T, usize)>,
}

#[derive(Default)]
pub(super) struct Tables<'a> {
    strings: Vec<Attribute>,
    pub operations: Vec<Rc<Schema>>,
    pub properties: Vec<Cursor<'a>>,
    pub resources: Vec<Cursor<'a>>,
    pub attributes: Vec<Entry<'a, Attribute>>,
    types: Vec<Entry<'a, Type>>,
    /// Beside `attributes`.
    pub locations: Vec<Option<Location>>,
    /// Entries that refer to each other in a cycle run into its limit.
    nesting: Nesting,
}

impl Nested for Tables<'_> {
    fn nesting(&mut self) -> &mut Nesting {
        &mut self.nesting
    }
}

impl<'a> Tables<'a> {
    pub fn read(sections: &[Cursor<'a>; 9]) -> Result<Self> {
        let [strings, dialects, data, offsets, _, resource_data, resource_index, _, mut properties] = *sections;
        let mut tables = Tables { strings: read_strings(strings)?, ..Tables::default() };
        let dialects = tables.read_dialects(dialects)?;
        tables.read_entries(offsets, data, &dialects)?;
        if !properties.is_empty() {
            tables.properties = properties.list(Cursor::blob)?;
        }
        if !resource_index.is_empty() {
            tables.resources = read_resources(resource_index, resource_data)?;
        }
        Ok(tables)
    }

    fn read_dialects(&mut self, mut input: Cursor<'a>) -> Result<Vec<Dialect>> {
        let names = input.list(|input| {
            let (name, has_version) = input.flagged()?;
            if has_version {
                input.section()?;
            }
            entry(&self.strings, name, "string")?.as_text().cloned()
        })?;
        input.unsigned()?;
        while !input.is_empty() {
            let dialect = entry(&names, input.unsigned()?, "dialect")?;
            let group = input
                .list(|input| Schema::new(dialect, entry(&self.strings, input.flagged()?.0, "string")?.as_text()?))?;
            self.operations.extend(group.into_iter().map(Rc::new));
        }
        let known = |name: &Rc<str>| match &**name {
            "builtin" => Dialect::Builtin,
            "vhlo" => Dialect::Vhlo,
            "sdy" => Dialect::Shardy,
            "stablehlo" => Dialect::StableHlo,
            _ => Dialect::Other,
        };
        Ok(names.iter().map(known).collect())
    }

    fn read_entries(&mut self, mut offsets: Cursor<'a>, mut data: Cursor<'a>, dialects: &[Dialect]) -> Result<()> {
        let (attributes, types) = (offsets.unsigned()?, offsets.unsigned()?);
        while !offsets.is_empty() {
            let dialect = *entry(dialects, offsets.unsigned()?, "dialect")?;
            for _ in 0..offsets.unsigned()? {
                let (size, custom) = offsets.flagged()?;
                ensure!(size > 0, "the bytecode has an empty attribute or type");
                let data = data.take(size)?;
                if (self.attributes.len() as u64) < attributes {
                    self.attributes.push(Entry { dialect, custom, data, decoded: None });
                } else {
                    self.types.push(Entry { dialect, custom, data, decoded: None });
                }
            }
        }
        ensure!(self.types.len() as u64 == types, "the bytecode miscounts its types");
        self.locations = vec![None; self.attributes.len()];
        Ok(())
    }

    pub fn string(&self, input: &mut Cursor) -> Result<Rc<str>> {
        self.string_attribute(input)?.as_text().cloned()
    }

    pub fn string_attribute(&self, input: &mut Cursor) -> Result<&Attribute> {
        entry(&self.strings, input.unsigned()?, "string")
    }

    pub fn attribute(&mut self, input: &mut Cursor) -> Result<Attribute> {
        self.attribute_at(input.unsigned()?)
    }

    pub fn optional_attribute(&mut self, input: &mut Cursor) -> Result<Option<Attribute>> {
        let (index, present) = input.flagged()?;
        present.then(|| self.attribute_at(index)).transpose()
    }

    fn attribute_at(&mut self, index: u64) -> Result<Attribute> {
        let &Entry { dialect, custom, data, ref decoded } = entry(&self.attributes, index, "attribute")?;
        if let Some((attribute, height)) = decoded.clone() {
            return self.nesting.add(height).map(|()| attribute);
        }
        let attribute = match custom {
            true => self.measured(|all| all.nested(|all| all.decode_attribute(dialect, data)))?,
            false => (Attribute::Opaque, 0),
        };
        Ok(self.attributes[index as usize].decoded.insert(attribute).0.clone())
    }

    pub fn ty(&mut self, input: &mut Cursor) -> Result<Type> {
        self.type_at(input.unsigned()?)
    }

    pub fn type_at(&mut self, index: u64) -> Result<Type> {
        let &Entry { dialect, custom, mut data, ref decoded } = entry(&self.types, index, "type")?;
        if let Some((ty, height)) = decoded.clone() {
            return self.nesting.add(height).map(|()| ty);
        }
        let ty = match custom {
            true => self.measured(|all| all.nested(|all| all.decode_type(dialect, data)))?,
            false => (Type::named(&String::from_utf8_lossy(data.terminated()?)).unwrap_or(Type::UNKNOWN), 0),
        };
        Ok(self.types[index as usize].decoded.insert(ty).0.clone())
    }
}

fn read_strings(mut input: Cursor) -> Result<Vec<Attribute>> {
    let lengths = input.list(Cursor::unsigned)?;
    let string = |length| {
        let (_nul, text) = input.take(length)?.rest().split_last().unwrap_or((&0, &[]));
        Ok(Attribute::string(text))
    };
    lengths.into_iter().rev().map(string).collect()
}

/// The dialects' resources, in the order in which attributes number them.
fn read_resources<'a>(mut index: Cursor<'a>, mut data: Cursor<'a>) -> Result<Vec<Cursor<'a>>> {
    let external_groups = index.unsigned()?;
    let mut resources = Vec::new();
    let mut group = 0;
    while !index.is_empty() {
        index.unsigned()?;
        let entries = index.list(|index| {
            let _key = index.unsigned()?;
            let size = index.unsigned()?;
            let _kind = index.byte()?;
            data.take(size)
        })?;
        if group >= external_groups {
            resources.extend(entries);
        }
        group += 1;
    }
    Ok(resources)
}
