//! The primitive encodings of MLIR bytecode.

use crate::error::{Result, ensure, invalid};

/// The unread part of a range of the file.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor<'a> {
    bytes: &'a [u8],
    /// The distance from the start of the file, from which alignment is measured.
    offset: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self { bytes: file, offset: 0 }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn finish(&self) -> Result<()> {
        ensure!(self.is_empty(), "the bytecode has stray bytes at offset {}", self.offset);
        Ok(())
    }

    pub fn take(&mut self, length: u64) -> Result<Cursor<'a>> {
        ensure!(length <= self.bytes.len() as u64, "the bytecode is cut short at offset {}", self.offset);
        let (head, tail) = self.bytes.split_at(length as usize);
        let taken = Cursor { bytes: head, offset: self.offset };
        *self = Cursor { bytes: tail, offset: self.offset + head.len() };
        Ok(taken)
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.bytes[0])
    }

    /// A varint whose first byte's trailing zeros count the bytes that follow.
    pub fn unsigned(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros();
        let high = self.take(more.into())?.bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
        Ok(if first == 0 { high } else { (high << 8 | u64::from(first)) >> (more + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        let zigzag = self.unsigned()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn flagged(&mut self) -> Result<(u64, bool)> {
        let value = self.unsigned()?;
        Ok((value >> 1, value & 1 == 1))
    }

    pub fn blob(&mut self) -> Result<Cursor<'a>> {
        let length = self.unsigned()?;
        self.take(length)
    }

    /// A count and that many items. Each item must read a byte at least, which bounds the list by the file.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.unsigned()?).map(|_| item(self)).collect()
    }

    pub fn align(&mut self, alignment: u64) -> Result<()> {
        ensure!(alignment.is_power_of_two(), "the bytecode asks for an alignment of {alignment}");
        self.take((self.offset as u64).wrapping_neg() % alignment).map(drop)
    }

    /// A section's ID and payload.
    pub fn section(&mut self) -> Result<(u8, Cursor<'a>)> {
        let id = self.byte()?;
        let length = self.unsigned()?;
        if id & 0x80 != 0 {
            let alignment = self.unsigned()?;
            self.align(alignment)?;
        }
        Ok((id & 0x7f, self.take(length)?))
    }

    /// The bytes before the next NUL.
    pub fn terminated(&mut self) -> Result<&'a [u8]> {
        let length = self.bytes.iter().position(|&byte| byte == 0).unwrap_or(self.bytes.len());
        Ok(&self.take(length as u64 + 1)?.bytes[..length])
    }
}

/// The entry that an index from the file names.
pub(super) fn entry<'t, T>(table: &'t [T], index: u64, what: &str) -> Result<&'t T> {
    let found = usize::try_from(index).ok().and_then(|index| table.get(index));
    found.ok_or_else(|| invalid!("the bytecode names {what} {index}, and has only {}", table.len()))
}
