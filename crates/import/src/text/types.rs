//! Types.

use super::{Alias, Parser};
use crate::error::Result;
use crate::limits::Nested;
use crate::syntax::{DYNAMIC, Type};

impl Parser<'_> {
    pub(super) fn ty(&mut self) -> Result<Type> {
        let start = self.s.start();
        let ty = self.nested(Self::unplaced_type);
        self.placed(start, ty)
    }

    fn unplaced_type(&mut self) -> Result<Type> {
        if self.s.at("(") {
            self.list("(", ")", Self::ty)?;
            self.s.expect("->")?;
            return self.result_types().map(|_| Type::FUNCTION);
        }
        if self.s.at("!") {
            return self.dialect_type();
        }
        let word = self.s.peek_word();
        let element = Type::named(word);
        if element.is_none() && !matches!(word, "tensor" | "tuple" | "complex" | "none" | "memref" | "vector") {
            return Err(self.s.expected("a type"));
        }
        self.s.eat(word);
        match word {
            "tensor" | "memref" => self.tensor_type(),
            "tuple" => Type::tuple(self.list("<", ">", Self::ty)?),
            "complex" => {
                self.s.expect("<")?;
                let part = self.ty()?;
                self.s.expect(">").map(|()| Type::complex(&part))
            }
            "vector" => self.s.skip_brackets().map(|()| Type::UNKNOWN),
            _ => Ok(element.unwrap_or(Type::UNKNOWN)),
        }
    }

    fn dialect_type(&mut self) -> Result<Type> {
        let start = self.s.start();
        let name = self.alias_name()?;
        match (name, self.alias(name)?) {
            (_, Some(Alias::Type(ty))) => Ok(ty),
            ("!stablehlo.token" | "!mhlo.token", _) => Ok(Type::token()),
            ("!stablehlo.future", _) => Type::tuple(self.list("<", ">", Self::ty)?),
            _ if !name.contains('.') => Err(self.s.error_at(start, format!("`{name}` is not defined"))),
            _ => {
                if self.s.at("<") {
                    self.s.skip_brackets()?;
                }
                Ok(if name.starts_with("!quant.") { Type::QUANTIZED } else { Type::UNKNOWN })
            }
        }
    }

    fn tensor_type(&mut self) -> Result<Type> {
        self.s.expect("<")?;
        let mut extents = Vec::new();
        while let Some(next @ (b'0'..=b'9' | b'?' | b'*')) = self.s.peek() {
            extents.push(if next.is_ascii_digit() { self.s.integer()? } else { DYNAMIC });
            _ = self.s.eat("?") || self.s.eat("*");
            self.s.expect("x")?;
        }
        let element = self.ty()?;
        while self.s.eat(",") {
            self.attribute()?;
        }
        self.s.expect(">")?;
        Type::tensor(&extents, &element)
    }

    /// One type, or a list in parentheses.
    pub(super) fn result_types(&mut self) -> Result<Vec<Type>> {
        if self.s.at("(") { self.list("(", ")", Self::ty) } else { Ok(vec![self.ty()?]) }
    }

    /// One type or more, with commas between them.
    pub(super) fn type_list(&mut self) -> Result<Vec<Type>> {
        let mut types = vec![self.ty()?];
        while self.s.eat(",") {
            types.push(self.ty()?);
        }
        Ok(types)
    }
}
