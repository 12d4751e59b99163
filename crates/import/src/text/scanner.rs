//! The words of MLIR's text. Every method skips the space and the comments before what it reads.

use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub(crate) struct Scanner<'a> {
    text: &'a str,
    /// A byte offset, always between two characters.
    pub position: usize,
}

fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$')
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, position: 0 }
    }

    /// A syntax error at a byte offset.
    pub fn error_at(&self, position: usize, message: impl ToString) -> Error {
        let before = &self.text[..position];
        let line = before.rsplit('\n').next().unwrap_or_default();
        Error::Syntax {
            line: before.matches('\n').count() + 1,
            column: line.chars().count() + 1,
            message: message.to_string(),
        }
    }

    /// A syntax error at the next word.
    pub fn expected(&mut self, what: &str) -> Error {
        let next: String = self.rest().chars().take_while(|c| !c.is_ascii_whitespace()).take(24).collect();
        let found = if next.is_empty() { "the end of the text".into() } else { format!("`{}`", next.escape_debug()) };
        self.error_at(self.position, format!("expected {what}, and found {found}"))
    }

    /// The text from the next word on.
    pub fn rest(&mut self) -> &'a str {
        loop {
            let rest = self.text[self.position..].trim_start();
            self.position = self.text.len() - rest.len();
            if !rest.starts_with("//") {
                return rest;
            }
            self.position += rest.find(['\n', '\r']).unwrap_or(rest.len());
        }
    }

    /// The offset of the next word.
    pub fn start(&mut self) -> usize {
        self.rest();
        self.position
    }

    pub fn peek(&mut self) -> Option<u8> {
        self.rest().bytes().next()
    }

    pub fn at(&mut self, symbol: &str) -> bool {
        self.rest().starts_with(symbol)
    }

    pub fn eat(&mut self, symbol: &str) -> bool {
        let found = self.at(symbol);
        self.position += if found { symbol.len() } else { 0 };
        found
    }

    pub fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    /// The longest run of ASCII characters that `accepts`, from right here.
    fn run(&mut self, accepts: impl Fn(u8) -> bool) -> &'a str {
        let rest = &self.text[self.position..];
        let run = &rest[..rest.bytes().position(|byte| !accepts(byte)).unwrap_or(rest.len())];
        self.position += run.len();
        run
    }

    /// The next identifier, or nothing, without taking it.
    pub fn peek_word(&mut self) -> &'a str {
        let begins = self.peek().is_some_and(|byte| byte.is_ascii_alphabetic() || byte == b'_');
        if begins { self.clone().run(in_word) } else { "" }
    }

    pub fn word(&mut self) -> Result<&'a str> {
        let word = self.peek_word();
        self.position += word.len();
        if word.is_empty() { Err(self.expected("a name")) } else { Ok(word) }
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.peek_word() == word && self.eat(word)
    }

    pub fn expect_word(&mut self, word: &str) -> Result<()> {
        if self.eat_word(word) { Ok(()) } else { Err(self.expected(&format!("`{word}`"))) }
    }

    /// The name after a sigil such as `%`.
    pub fn prefixed(&mut self, sigil: &str) -> Result<&'a str> {
        self.expect(sigil)?;
        let name = self.run(|byte| in_word(byte) || byte == b'-');
        if name.is_empty() {
            Err(self.error_at(self.position, format!("expected a name after `{sigil}`")))
        } else {
            Ok(name)
        }
    }

    /// Decimal digits, with an optional minus.
    pub fn integer<T: std::str::FromStr>(&mut self) -> Result<T> {
        let start = self.start();
        self.eat("-");
        if self.run(|byte| byte.is_ascii_digit()).is_empty() {
            return Err(self.expected("an integer"));
        }
        self.text[start..self.position].parse().map_err(|_| self.error_at(start, "the integer is out of range"))
    }

    /// The characters of an integer or a float in any notation.
    pub fn number(&mut self) -> Result<&'a str> {
        let start = self.start();
        self.eat("-");
        let digits = self.run(|byte| byte.is_ascii_alphanumeric() || byte == b'.');
        if !digits.starts_with(|c: char| c.is_ascii_digit()) {
            self.position = start;
            return Err(self.expected("a number"));
        }
        if digits.ends_with(['e', 'E'])
            && !digits.starts_with("0x")
            && self.text[self.position..].starts_with(['+', '-'])
        {
            self.position += 1;
            self.run(|byte| byte.is_ascii_digit());
        }
        Ok(&self.text[start..self.position])
    }

    /// What stands between a pair of quotes, with its escapes as written.
    pub fn raw_string(&mut self) -> Result<&'a str> {
        self.expect("\"")?;
        let start = self.position;
        let bytes = self.text.as_bytes();
        let mut end = start;
        loop {
            match bytes.get(end) {
                Some(b'"') => break,
                Some(b'\\') => end += 2,
                Some(b'\n') | None => return Err(self.error_at(start - 1, "the string has no end")),
                Some(_) => end += 1,
            }
        }
        self.position = end + 1;
        Ok(&self.text[start..end])
    }

    pub fn string(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.string_bytes()?).into())
    }

    pub fn string_bytes(&mut self) -> Result<Vec<u8>> {
        let start = self.start();
        let raw = self.raw_string()?;
        let mut rest = raw.as_bytes();
        let mut bytes = Vec::new();
        while !rest.is_empty() {
            let (byte, length) = match rest {
                [b'\\', b'n', ..] => (Some(b'\n'), 2),
                [b'\\', b't', ..] => (Some(b'\t'), 2),
                [b'\\', itself @ (b'"' | b'\\'), ..] => (Some(*itself), 2),
                [b'\\', after @ ..] => (after.get(..2).and_then(hex_byte), 3),
                _ => (Some(rest[0]), 1),
            };
            bytes.push(byte.ok_or_else(|| self.error_at(start, "the string has an unknown escape"))?);
            rest = &rest[length..];
        }
        Ok(bytes)
    }

    /// A name, in quotes or not.
    pub fn key(&mut self) -> Result<String> {
        if self.at("\"") { self.string() } else { self.word().map(String::from) }
    }

    pub fn symbol(&mut self) -> Result<String> {
        if self.at("@\"") {
            self.expect("@").and_then(|()| self.string())
        } else {
            self.prefixed("@").map(String::from)
        }
    }

    /// Steps over a pair of brackets of any kind, and all within it.
    pub fn skip_brackets(&mut self) -> Result<()> {
        let start = self.start();
        let mut depth = 0usize;
        loop {
            match self.rest().chars().next() {
                None => return Err(self.error_at(start, "the bracket is never closed")),
                Some('"') => self.raw_string().map(drop)?,
                Some('-') if self.eat("->") => {}
                Some(next) => {
                    self.position += next.len_utf8();
                    match next {
                        '<' | '(' | '[' | '{' => depth += 1,
                        '>' | ')' | ']' | '}' => depth = depth.saturating_sub(1),
                        _ => _ = self.run(|byte| in_word(byte) || matches!(byte, b',' | b' ')),
                    }
                }
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }

    /// Items with commas between them, up to `close`.
    pub fn list<T>(&mut self, open: &str, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        while self.goes_on(close, items.is_empty())? {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Takes the comma before a list's next item, or the end of the list.
    pub fn goes_on(&mut self, close: &str, first: bool) -> Result<bool> {
        if self.eat(close) {
            return Ok(false);
        }
        if first || self.eat(",") { Ok(true) } else { Err(self.expected(&format!("`,` or `{close}`"))) }
    }
}

pub(super) fn hex_byte(digits: &[u8]) -> Option<u8> {
    let digit = |index: usize| char::from(*digits.get(index)?).to_digit(16);
    Some((digit(0)? << 4 | digit(1)?) as u8)
}
