//! The pretty forms of operations with regions.

use super::{Argument, Draft, Entries, Parser, dialects};
use crate::error::Result;
use crate::syntax::{Attribute, Operation, Region, Type};

fn dictionaries(each: impl IntoIterator<Item = Entries>) -> Attribute {
    Attribute::Array(each.into_iter().map(|entries| Attribute::Dictionary(entries.into_iter().collect())).collect())
}

impl Parser<'_> {
    pub(super) fn module(&mut self, draft: &mut Draft) -> Result<()> {
        if self.s.at("@") {
            draft.set("sym_name", Attribute::text(&self.s.symbol()?));
        }
        self.announced_dictionary(draft)?;
        draft.regions.push(self.region(&[])?);
        Ok(())
    }

    pub(super) fn function(&mut self, draft: &mut Draft) -> Result<()> {
        if matches!(self.s.peek_word(), "public" | "private" | "nested") {
            draft.set("sym_visibility", Attribute::text(self.s.word()?));
        }
        draft.set("sym_name", Attribute::text(&self.s.symbol()?));
        // A declaration has no names for its arguments.
        let arguments = self.list("(", ")", |this| {
            if this.s.at("%") { this.argument().map(Some) } else { this.attributed_type().map(|_| None) }
        })?;
        let arguments: Vec<Argument> = arguments.into_iter().flatten().collect();
        let start = self.s.start();
        let results = match self.s.eat("->") {
            true if self.s.at("(") => self.list("(", ")", Self::attributed_type)?,
            true => vec![(self.ty()?, Entries::new())],
            false => Vec::new(),
        };
        let (types, attributes): (Vec<_>, Vec<_>) = results.into_iter().unzip();
        draft.set("arg_attrs", dictionaries(arguments.iter().map(|argument| argument.attributes.clone())));
        draft.set("res_attrs", dictionaries(attributes));
        self.announced_dictionary(draft)?;
        if self.s.at("{") && !self.s.at("{-#") {
            let body = self.region(&arguments)?;
            let returned = body.operations.last().filter(|last| last.is_return()).map(|last| &last.operands);
            if returned.is_some_and(|returned| !returned.iter().map(|&id| &self.types[id]).eq(&types)) {
                return Err(self.s.error_at(start, "these are not the types that the function returns"));
            }
            draft.regions.push(body);
        }
        Ok(())
    }

    fn attributed_type(&mut self) -> Result<(Type, Entries)> {
        Ok((self.ty()?, if self.s.at("{") { self.dictionary()? } else { Entries::new() }))
    }

    /// `(%name = %initial, ...) : types cond {...} do {...}`.
    pub(super) fn repeat(&mut self, draft: &mut Draft) -> Result<()> {
        let arguments = self.list("(", ")", |this| {
            let name = this.name()?;
            this.s.expect("=")?;
            let initial = this.operand()?;
            draft.operands.push(initial);
            Ok(Argument { name, ty: this.types[initial].clone(), attributes: Entries::new() })
        })?;
        if self.s.eat(":") {
            let start = self.s.start();
            draft.results = self.type_list()?;
            self.check_operands(start, &draft.operands, &draft.results)?;
        }
        self.announced_dictionary(draft)?;
        for word in ["cond", "do"] {
            self.s.expect_word(word)?;
            draft.regions.push(self.region(&arguments)?);
        }
        Ok(())
    }

    /// `(%input init: %initial), ... [applies op] across dimensions = [...] : type [reducer(...) ... {...}]`.
    pub(super) fn reduce(&mut self, draft: &mut Draft) -> Result<()> {
        let mut initial = Vec::new();
        while initial.is_empty() || self.s.eat(",") {
            self.s.expect("(")?;
            draft.operands.push(self.operand()?);
            self.s.expect_word("init")?;
            self.s.expect(":")?;
            initial.push(self.operand()?);
            self.s.expect(")")?;
        }
        draft.operands.extend(&initial);
        let applied = if self.s.eat_word("applies") { Some(self.s.word()?) } else { None };
        ["across", "dimensions", "="].into_iter().try_for_each(|word| self.s.expect(word))?;
        draft.set("dimensions", self.bare_value()?);
        self.optional_dictionary(draft)?;
        self.s.expect(":")?;
        self.functional_type(draft)?;
        if let Some(name) = applied {
            let region = self.application(name, self.types[initial[0]].clone())?;
            draft.regions.push(region);
            return Ok(());
        }
        // Each input has its two arguments together here, and apart in the region.
        self.s.expect_word("reducer")?;
        let mut firsts = Vec::new();
        let mut seconds = Vec::new();
        while self.s.eat("(") {
            firsts.push(self.argument()?);
            self.s.expect(",")?;
            seconds.push(self.argument()?);
            self.s.expect(")")?;
        }
        firsts.append(&mut seconds);
        draft.regions.push(self.region(&firsts)?);
        Ok(())
    }

    /// The region that applies one operation to two values of a type.
    fn application(&mut self, name: &str, ty: Type) -> Result<Region> {
        let [first, second, result] = [(); 3].map(|()| self.types.define(ty.clone()));
        let arguments = vec![first?, second?];
        let result = result?;
        let name = name.replacen("mhlo.", "stablehlo.", 1).into();
        let apply = Operation { name, operands: arguments.clone(), results: vec![result], ..Operation::default() };
        let end = Operation { name: "return".into(), operands: vec![result], ..Operation::default() };
        Ok(Region { arguments, operations: vec![apply, end] })
    }

    /// `(inputs) inits (initial values) dimension=N attributes {...} {...} : type`.
    pub(super) fn scan(&mut self, draft: &mut Draft) -> Result<()> {
        draft.operands = self.list("(", ")", Self::operand)?;
        self.s.expect_word("inits")?;
        draft.operands.extend(self.list("(", ")", Self::operand)?);
        ["dimension", "="].into_iter().try_for_each(|word| self.s.expect(word))?;
        draft.set("dimension", Attribute::Int(self.s.integer()?));
        self.announced_dictionary(draft)?;
        draft.regions.push(self.region(&[])?);
        self.s.expect(":")?;
        self.functional_type(draft)
    }

    /// Shardy's `[<"name">](operands) in_shardings=[...] ... (arguments) {...} : type`.
    pub(super) fn computation(&mut self, draft: &mut Draft) -> Result<()> {
        if self.s.at("<") {
            self.s.skip_brackets()?;
        }
        draft.operands = self.list("(", ")", Self::operand)?;
        while !self.s.at("(") {
            let name = self.s.word()?;
            self.s.expect("=")?;
            let value = if name == "manual_axes" { dialects::manual_axes } else { dialects::shardings };
            draft.set(name, value(&mut self.s)?);
        }
        let arguments = self.list("(", ")", Self::argument)?;
        draft.regions.push(self.region(&arguments)?);
        self.optional_dictionary(draft)?;
        self.s.expect(":")?;
        self.functional_type(draft)
    }
}
