//! The builtin attributes.

use ir::DType;

use super::{Alias, Draft, Entries, Parser, constants};
use crate::error::Result;
use crate::limits::Nested;
use crate::syntax::{Attribute, Type};

impl Parser<'_> {
    pub(super) fn attribute(&mut self) -> Result<Attribute> {
        let start = self.s.start();
        let attribute = self.nested(Self::unplaced_attribute);
        self.placed(start, attribute)
    }

    fn unplaced_attribute(&mut self) -> Result<Attribute> {
        Ok(match (self.s.peek(), self.s.peek_word()) {
            (Some(b'"'), _) => Attribute::string(&self.s.string_bytes()?),
            (Some(b'@'), _) => Attribute::text(&self.s.symbol()?),
            (Some(b'['), _) => Attribute::Array(self.list("[", "]", Self::attribute)?.into()),
            (Some(b'{'), _) => Attribute::Dictionary(self.dictionary()?.into_iter().collect()),
            (Some(b'#'), _) => self.named_attribute()?,
            (Some(b'0'..=b'9' | b'-'), _) => {
                let digits = self.s.number()?;
                let ty = if self.s.eat(":") { Some(self.ty()?) } else { None };
                constants::scalar(digits, ty.as_ref())?
            }
            (_, word @ ("true" | "false" | "unit")) => {
                self.s.eat(word);
                Attribute::Number(DType::Bool, (word != "false").into())
            }
            (_, "dense") => self.dense()?,
            (_, "dense_resource") => self.dense_resource()?,
            (_, "array") => self.dense_array()?,
            (_, "loc") => self.location().map(|_| Attribute::Opaque)?,
            (_, word @ ("affine_map" | "affine_set" | "strided")) => {
                self.s.eat(word);
                self.s.skip_brackets().map(|()| Attribute::Opaque)?
            }
            (Some(b'(' | b'!'), _) | (_, "tensor" | "tuple" | "complex" | "none") => Attribute::Type(self.ty()?),
            (_, word) if Type::named(word).is_some() => Attribute::Type(self.ty()?),
            _ => return Err(self.s.expected("an attribute")),
        })
    }

    fn named_attribute(&mut self) -> Result<Attribute> {
        let start = self.s.start();
        let name = self.alias_name()?;
        match self.alias(name)? {
            Some(Alias::Attribute(attribute)) => Ok(attribute),
            Some(_) => Ok(Attribute::Opaque),
            None if self.s.at("<") => self.dialect_attribute(&name[1..]),
            None if name.contains('.') => Ok(Attribute::Opaque),
            None => Err(self.s.error_at(start, format!("`{name}` is not defined"))),
        }
    }

    /// `array<type: elements>`.
    fn dense_array(&mut self) -> Result<Attribute> {
        self.s.expect_word("array")?;
        self.s.expect("<")?;
        let element = self.ty()?;
        let Type::Element(dtype) = element else { return Err(self.s.expected("an array of numbers")) };
        let open = if self.s.at(":") { ":" } else { "" };
        let mut bytes = Vec::new();
        let count = self.list(open, ">", |this| constants::element(&mut this.s, dtype, &mut bytes))?.len();
        Attribute::tensor(&Type::tensor(&[count as i64], &element)?, bytes)
    }

    pub(super) fn dictionary(&mut self) -> Result<Entries> {
        self.list("{", "}", |this| {
            let key = this.s.key()?;
            Ok((key.into(), if this.s.eat("=") { this.attribute()? } else { Attribute::Int(1) }))
        })
    }

    pub(super) fn optional_dictionary(&mut self, draft: &mut Draft) -> Result<()> {
        if self.s.at("{") {
            draft.attributes.extend(self.dictionary()?);
        }
        Ok(())
    }

    /// A dictionary after the word `attributes`, where a region follows.
    pub(super) fn announced_dictionary(&mut self, draft: &mut Draft) -> Result<()> {
        if self.s.eat_word("attributes") {
            draft.attributes.extend(self.dictionary()?);
        }
        Ok(())
    }

    /// A value in an operation's or a dialect's own syntax: an enumerator needs no quotes and a number has no type.
    pub(super) fn bare_value(&mut self) -> Result<Attribute> {
        self.nested(|this| match (this.s.peek(), this.s.peek_word()) {
            (Some(b'['), _) => Ok(Attribute::Array(this.list("[", "]", Self::bare_value)?.into())),
            (Some(b'<'), _) => this.fields(),
            (Some(b'0'..=b'9' | b'-'), _) => {
                let start = this.s.start();
                let digits = this.s.number()?;
                this.placed(start, constants::scalar(digits, None))
            }
            (_, "" | "true" | "false" | "dense" | "array") => this.attribute(),
            (_, word) if Type::named(word).is_some() => this.attribute(),
            _ => this.s.word().map(Attribute::text),
        })
    }

    /// `<name = value, ...>`.
    pub(super) fn fields(&mut self) -> Result<Attribute> {
        self.fields_from("<")
    }

    pub(super) fn fields_from(&mut self, open: &str) -> Result<Attribute> {
        let fields = self.list(open, ">", |this| {
            let name = this.s.word()?;
            this.s.expect("=")?;
            Ok((name, this.bare_value()?))
        })?;
        Ok(Attribute::Dictionary(fields.into_iter().collect()))
    }
}
