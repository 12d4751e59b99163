//! Reads StableHLO text, in its pretty and generic forms.

mod attributes;
mod constants;
mod dialects;
mod locations;
mod pretty;
mod scanner;
mod structured;
mod types;

use std::borrow::Cow;
use std::rc::Rc;

use ir::Location;
use rustc_hash::FxHashMap;
pub(crate) use scanner::Scanner;

use crate::error::{Error, Result};
use crate::limits::{self, Nested, Nesting};
use crate::syntax::{Attribute, Id, Operation, Program, Region, Type, ValueTypes};

pub(crate) fn read(code: &[u8]) -> Result<Program> {
    let mut text = decode(code);
    if !text.contains('\n') && text.contains('\r') {
        text = text.replace('\r', "\n").into();
    }
    let mut parser = Parser::new(text.strip_prefix('\u{feff}').unwrap_or(&text));
    if parser.s.peek_word() == "HloModule" {
        return Err(Error::Unimplemented("HLO text is not supported; give StableHLO, or a serialized proto".into()));
    }
    let mut operations = Vec::new();
    while let Some(next) = parser.s.peek() {
        match next {
            b'#' | b'!' => parser.alias_definition()?,
            b'{' if parser.s.at("{-#") => parser.s.skip_brackets()?,
            _ => operations.push(parser.operation()?),
        }
    }
    let module = match &operations[..] {
        [] => return Err(parser.s.expected("a module or a function")),
        [only] if only.kind() == "module" => operations.remove(0),
        _ => Operation { regions: vec![Region { arguments: Vec::new(), operations }], ..Operation::default() },
    };
    Ok(Program { module, types: parser.types })
}

/// Reads one attribute, which is how HLO holds the configuration of a typed custom call.
pub(crate) fn read_attribute(text: &str) -> Result<Attribute> {
    Parser::new(text).attribute()
}

/// UTF-8, or UTF-16 with a byte-order mark, which is what some shells write.
fn decode(code: &[u8]) -> Cow<'_, str> {
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&code.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).into()
    };
    match code {
        [0xff, 0xfe, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] => wide(u16::from_be_bytes),
        // A C string's terminator may have been counted in.
        _ => String::from_utf8_lossy(code.strip_suffix(&[0]).unwrap_or(code)),
    }
}

type Entries = Vec<(Rc<str>, Attribute)>;

/// What `#name` or `!name` stands for. It is read on first use, since locations are defined after theirs.
#[derive(Clone)]
enum Alias {
    Unread(usize),
    Attribute(Attribute),
    Type(Type),
    Location(Location),
}

struct Parser<'a> {
    s: Scanner<'a>,
    text: &'a str,
    types: ValueTypes,
    /// The values that each name in each open region stands for.
    scopes: Vec<FxHashMap<&'a str, std::ops::Range<Id>>>,
    /// By name, with the sigil. Each has its height.
    aliases: FxHashMap<&'a str, (Alias, usize)>,
    /// The offset of each resource's data, once one is needed.
    resources: Option<FxHashMap<String, usize>>,
    /// The start of the last operation, and its line.
    line: (usize, usize),
    operations: u64,
    nesting: Nesting,
}

impl Nested for Parser<'_> {
    fn nesting(&mut self) -> &mut Nesting {
        &mut self.nesting
    }
}

/// An operation while it is being read.
#[derive(Default)]
struct Draft {
    operands: Vec<Id>,
    attributes: Entries,
    regions: Vec<Region>,
    results: Vec<Type>,
}

impl Draft {
    fn set(&mut self, name: &str, value: Attribute) {
        self.attributes.push((name.into(), value));
    }
}

impl<'a> Parser<'a> {
    fn new(text: &'a str) -> Self {
        let mut aliases = FxHashMap::default();
        let mut offset = 0;
        for line in text.split_inclusive('\n') {
            if let Some((name, _)) = line.trim_start().starts_with(['#', '!']).then(|| line.split_once('=')).flatten() {
                aliases.insert(name.trim(), (Alias::Unread(offset + name.len() + 1), 0));
            }
            offset += line.len();
        }
        let types = ValueTypes::default();
        let scopes = vec![FxHashMap::default()];
        Self {
            s: Scanner::new(text),
            text,
            types,
            scopes,
            aliases,
            resources: None,
            line: (0, 1),
            operations: 0,
            nesting: Nesting::default(),
        }
    }

    fn alias_definition(&mut self) -> Result<()> {
        let name = self.alias_name()?;
        self.s.expect("=")?;
        self.read_alias(name).map(drop)
    }

    /// `#name` or `!name`.
    fn alias_name(&mut self) -> Result<&'a str> {
        let start = self.s.start();
        let sigil = if self.s.at("#") { "#" } else { "!" };
        self.s.prefixed(sigil)?;
        Ok(&self.text[start..self.s.position])
    }

    fn read_alias(&mut self, name: &'a str) -> Result<Alias> {
        let (value, height) = self.measured(|this| match this.s.peek_word() {
            _ if name.starts_with('!') => this.ty().map(Alias::Type),
            "loc" => this.location().map(Alias::Location),
            _ => this.attribute().map(Alias::Attribute),
        })?;
        // A location is flat once it is read.
        self.aliases.insert(name, (value.clone(), if matches!(value, Alias::Location(_)) { 0 } else { height }));
        Ok(value)
    }

    /// The meaning of an alias, if it is defined.
    fn alias(&mut self, name: &'a str) -> Result<Option<Alias>> {
        match self.aliases.get(name).cloned() {
            Some((Alias::Unread(position), _)) => {
                let resume = std::mem::replace(&mut self.s.position, position);
                let value = self.read_alias(name)?;
                self.s.position = resume;
                Ok(Some(value))
            }
            Some((value, height)) => self.nesting.add(height).map(|()| Some(value)),
            None => Ok(None),
        }
    }

    /// Gives a broken rule of what began at `start` its line and column.
    fn placed<T>(&self, start: usize, result: Result<T>) -> Result<T> {
        result
            .map_err(|error| if let Error::Invalid(message) = error { self.s.error_at(start, message) } else { error })
    }

    fn list<T>(&mut self, open: &str, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.s.expect(open)?;
        let mut items = Vec::new();
        while self.s.goes_on(close, items.is_empty())? {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn operation(&mut self) -> Result<Operation> {
        self.operations += 1;
        limits::OPERATIONS.check(self.operations)?;
        let start = self.s.start();
        let line = self.line.1 + self.text[self.line.0..start].matches('\n').count();
        self.line = (start, line);
        let mut names = Vec::new();
        while (self.s.at("%") || !names.is_empty()) && self.s.goes_on("=", names.is_empty())? {
            names.push((self.name()?, if self.s.eat(":") { self.s.integer()? } else { 1u32 }));
        }

        let generic = self.s.at("\"");
        let name =
            if generic { self.s.string()? } else { self.s.word().map_err(|_| self.s.expected("an operation"))?.into() };
        let name = name.strip_prefix("mhlo.").map_or(name.clone(), |stem| format!("stablehlo.{stem}"));
        let mut op = Operation { name: name.into(), ..Operation::default() };
        let mut draft = Draft::default();
        match generic {
            true => self.generic(&mut draft)?,
            false => self.pretty(&op, &mut draft)?,
        }
        op.location = self.trailing_location()?;
        op.location.source.get_or_insert_with(|| format!("line {line} of the program").into());

        let given = draft.results.len() as u64;
        let named = names.iter().map(|(_, count)| u64::from(*count)).sum::<u64>();
        if !names.is_empty() && named != given {
            return Err(self.s.error_at(start, format!("the operation has {given} results, and {named} are named")));
        }
        let mut first = self.types.len();
        op.results = draft.results.into_iter().map(|ty| self.types.define(ty)).collect::<Result<_>>()?;
        for (name, count) in names {
            self.declare(name, first..first + count as usize)?;
            first += count as usize;
        }
        Ok(Operation {
            operands: draft.operands,
            attributes: dialects::flatten(draft.attributes),
            regions: draft.regions,
            ..op
        })
    }

    fn generic(&mut self, draft: &mut Draft) -> Result<()> {
        draft.operands = self.list("(", ")", Self::operand)?;
        if self.s.eat("<") {
            draft.attributes = self.dictionary()?;
            self.s.expect(">")?;
        }
        self.region_list(draft)?;
        self.optional_dictionary(draft)?;
        self.s.expect(":")?;
        self.functional_type(draft)
    }

    fn region_list(&mut self, draft: &mut Draft) -> Result<()> {
        if self.s.at("(") {
            draft.regions = self.list("(", ")", |this| this.region(&[]))?;
        }
        Ok(())
    }

    /// `(operand types) -> result types`.
    fn functional_type(&mut self, draft: &mut Draft) -> Result<()> {
        let start = self.s.start();
        let operands = self.list("(", ")", Self::ty)?;
        self.check_operands(start, &draft.operands, &operands)?;
        self.s.expect("->")?;
        draft.results = self.result_types()?;
        Ok(())
    }

    fn check_operands(&self, start: usize, operands: &[Id], stated: &[Type]) -> Result<()> {
        match operands.iter().map(|&id| &self.types[id]).eq(stated) {
            true => Ok(()),
            false => Err(self.s.error_at(start, "these are not the types of the operands")),
        }
    }

    /// A value's name, and its offset.
    fn name(&mut self) -> Result<(&'a str, usize)> {
        let start = self.s.start();
        Ok((self.s.prefixed("%")?, start))
    }

    fn declare(&mut self, (name, start): (&'a str, usize), ids: std::ops::Range<Id>) -> Result<()> {
        match self.scopes.last_mut().and_then(|scope| scope.insert(name, ids)) {
            Some(_) => Err(self.s.error_at(start, format!("`%{name}` is defined twice"))),
            None => Ok(()),
        }
    }

    fn operand(&mut self) -> Result<Id> {
        let (name, start) = self.name()?;
        let number = if self.s.eat("#") { self.s.integer()? } else { 0 };
        let id = self.scopes.iter().rev().find_map(|scope| scope.get(name)).and_then(|ids| ids.clone().nth(number));
        id.ok_or_else(|| {
            self.s.error_at(start, format!("`{}` is not defined", self.text[start..self.s.position].trim()))
        })
    }

    /// `%name: type`, with optional attributes and location.
    fn argument(&mut self) -> Result<Argument<'a>> {
        let name = self.name()?;
        self.s.expect(":")?;
        let ty = self.ty()?;
        let attributes = if self.s.at("{") { self.dictionary()? } else { Entries::new() };
        self.trailing_location()?;
        Ok(Argument { name, ty, attributes })
    }

    /// A region of one block, whose arguments are given or stand after its label.
    fn region(&mut self, given: &[Argument<'a>]) -> Result<Region> {
        limits::REGION_DEPTH.check(self.scopes.len())?;
        self.s.expect("{")?;
        let mut own = Vec::new();
        if self.s.at("^") {
            self.s.prefixed("^")?;
            if self.s.at("(") {
                own = self.list("(", ")", Self::argument)?;
            }
            self.s.expect(":")?;
        }
        self.scopes.push(FxHashMap::default());
        let mut region = Region::default();
        for argument in given.iter().chain(&own) {
            let id = self.types.define(argument.ty.clone())?;
            self.declare(argument.name, id..id + 1)?;
            region.arguments.push(id);
        }
        while !self.s.eat("}") {
            region.operations.push(self.operation()?);
        }
        self.scopes.pop();
        Ok(region)
    }
}

struct Argument<'a> {
    name: (&'a str, usize),
    ty: Type,
    attributes: Entries,
}
