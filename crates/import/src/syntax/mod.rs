//! A program as it was written: what every reader produces and the one lowering consumes.
//!
//! Operations carry StableHLO's names. Their attributes are flat and named as in VHLO, and may be absent where
//! they have a default. A reader guarantees only that each value is defined before it is used.

mod attribute;
mod devices;
pub(crate) mod location;
mod types;

use std::rc::Rc;

pub(crate) use attribute::*;
pub(crate) use devices::*;
use ir::Location;
pub(crate) use types::*;

use crate::error::Result;
use crate::limits;

/// The attributes that hold the fields of [`ir::IndexedDims`], in their order.
pub(crate) const GATHER_DIMS: [&str; 5] =
    ["offset_dims", "collapsed_slice_dims", "start_index_map", "operand_batching_dims", "start_indices_batching_dims"];
pub(crate) const SCATTER_DIMS: [&str; 5] = [
    "update_window_dims",
    "inserted_window_dims",
    "scatter_dims_to_operand_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
];

/// A value, numbered across the whole program.
pub(crate) type Id = usize;

pub(crate) struct Program {
    /// A `builtin.module`, whose one region holds the functions and meshes.
    pub module: Operation,
    pub types: ValueTypes,
}

/// The type of each value.
#[derive(Default)]
pub(crate) struct ValueTypes(Vec<Type>);

impl ValueTypes {
    pub fn define(&mut self, ty: Type) -> Result<Id> {
        limits::VALUES.check(self.0.len())?;
        self.0.push(ty);
        Ok(self.0.len() - 1)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl std::ops::Index<Id> for ValueTypes {
    type Output = Type;

    fn index(&self, id: Id) -> &Type {
        &self.0[id]
    }
}

#[derive(Default)]
pub(crate) struct Operation {
    /// With its dialect, such as `stablehlo.add`.
    pub name: Rc<str>,
    pub operands: Vec<Id>,
    pub results: Vec<Id>,
    pub attributes: Attributes,
    /// Attributes that are no part of the operation's definition. A reader need not tell them from the others.
    pub annotations: Attributes,
    pub regions: Vec<Region>,
    pub location: Location,
}

impl Operation {
    /// The name without its dialect, for the dialects whose names do not collide.
    pub fn kind(&self) -> &str {
        ["stablehlo.", "func.", "builtin."]
            .iter()
            .find_map(|dialect| self.name.strip_prefix(dialect))
            .unwrap_or(&self.name)
    }

    pub fn is_return(&self) -> bool {
        matches!(self.kind(), "return" | "sdy.return")
    }

    /// The function that lowering this operation may inline.
    pub fn callee(&self) -> Option<&str> {
        let name = match self.kind() {
            "composite" => self.attributes.get("decomposition")?,
            "custom_call" => self.attributes.get("called_computations")?.as_array().ok()?.first()?,
            _ => self.attributes.get("callee")?,
        };
        name.as_text().ok().map(|name| &**name)
    }

    pub fn annotation(&self, name: &str) -> Option<&Attribute> {
        self.annotations.get(name).or_else(|| self.attributes.get(name))
    }
}

/// One block. The last operation returns its results.
#[derive(Default)]
pub(crate) struct Region {
    pub arguments: Vec<Id>,
    pub operations: Vec<Operation>,
}

/// The `api_version` of a custom call whose handler has XLA's typed interface.
pub(crate) const TYPED_FFI: i64 = 4;
