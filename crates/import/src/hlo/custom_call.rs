//! The StableHLO attributes of a custom call.

use super::attributes::Entries;
use super::proto::{BufferAlias, Instruction, Shape};
use crate::error::Result;
use crate::syntax::{Attribute, Attributes, TYPED_FFI};
use crate::text;

impl Instruction {
    pub fn custom_call(&self, payloads: &[Vec<u8>]) -> Result<Entries> {
        let payload = self.backend_config_payload.as_ref();
        let payload = payload.map(|it| it.id.and_then(|id| payloads.get(id as usize)).unwrap_or(&it.value));
        let string = Attribute::string(payload.unwrap_or(&self.backend_config));
        let config = match &**string.as_text()? {
            _ if i64::from(self.custom_call_api_version) != TYPED_FFI => string,
            "" => Attribute::Dictionary(Attributes::default()),
            dictionary => text::read_attribute(dictionary)?,
        };
        let alias = |it: &BufferAlias| Attribute::alias(it.output_path.clone(), it.operand, it.operand_path.clone());
        let mut entries = vec![
            ("call_target_name", Attribute::text(&self.custom_call_target)),
            ("backend_config", config),
            ("api_version", Attribute::Int(self.custom_call_api_version.into())),
            ("has_side_effect", Attribute::Int(self.has_side_effect.into())),
            ("output_operand_aliases", Attribute::Array(self.buffer_aliases.iter().map(alias).collect())),
        ];
        if self.constrains_layout {
            entries.push(("operand_layouts", layouts(&self.operand_shapes)));
            entries.push(("result_layouts", layouts(self.shape.as_slice())));
        }
        Ok(entries)
    }
}

/// That of each array, minor to major.
fn layouts(shapes: &[Shape]) -> Attribute {
    let mut found = Vec::new();
    let mut pending = Vec::from_iter(shapes.iter().rev());
    while let Some(shape) = pending.pop() {
        pending.extend(shape.tuple_shapes.iter().rev());
        if !shape.is_tuple() {
            let row_major = || (0..shape.dimensions.len() as i64).rev().collect();
            found.push(Attribute::ints(shape.layout.as_ref().map_or_else(row_major, |it| it.minor_to_major.clone())));
        }
    }
    Attribute::Array(found.into())
}
