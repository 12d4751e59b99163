//! Bounds on what a program may hold. They lie far above real programs, and keep a damaged one from exhausting
//! the stack or the memory.

use crate::error::{Error, Result};

pub(crate) struct Limit {
    what: &'static str,
    pub max: u64,
}

impl Limit {
    pub fn check(&self, amount: impl TryInto<u64>) -> Result<()> {
        match amount.try_into() {
            Ok(amount) if amount <= self.max => Ok(()),
            _ => Err(Error::TooLarge { what: self.what, limit: self.max }),
        }
    }
}

pub(crate) const PROGRAM_BYTES: Limit = Limit { what: "its size in bytes", max: 1 << 34 };
pub(crate) const OPERATIONS: Limit = Limit { what: "operations, with calls inlined", max: 4_000_000 };
pub(crate) const VALUES: Limit = Limit { what: "operands and results, with calls inlined", max: 32_000_000 };
pub(crate) const REGION_DEPTH: Limit = Limit { what: "the nesting of regions", max: 256 };
pub(crate) const CALL_DEPTH: Limit = Limit { what: "the nesting of calls and regions together", max: 2048 };
pub(crate) const ATTRIBUTE_DEPTH: Limit = Limit { what: "the nesting of attributes and types", max: 256 };
pub(crate) const RANK: Limit = Limit { what: "an array's rank", max: ir::MAX_RANK as u64 };
pub(crate) const ELEMENTS: Limit = Limit { what: "an array's elements", max: ir::MAX_ELEMENTS };
pub(crate) const TUPLE_SIZE: Limit = Limit { what: "a tuple's elements", max: 1 << 20 };
pub(crate) const DEVICES: Limit = Limit { what: "devices", max: ir::MAX_DEVICES };
pub(crate) const OPEN_SENDS: Limit = Limit { what: "sends that wait for their `recv`", max: 1 << 12 };
pub(crate) const NAMED_AXES: Limit = Limit { what: "the axes of all meshes", max: 1 << 10 };
pub(crate) const LIST_LENGTH: Limit = Limit { what: "the length of a list of integers", max: 1 << 17 };
pub(crate) const CALL_ATTRIBUTE_DEPTH: Limit = Limit { what: "the nesting of a custom call's attributes", max: 32 };
pub(crate) const CALL_ATTRIBUTE_BYTES: Limit = Limit { what: "the bytes of custom calls' attributes", max: 1 << 30 };

/// The longest name or file name that a location keeps, in characters.
pub(crate) const LOCATION_LENGTH: usize = 1024;

/// Enough stack for the deepest nesting allowed, even in an unoptimised build. Only what is touched is backed.
pub(crate) const STACK_BYTES: usize = 128 << 20;

/// How deep the attributes and types that are being read lie. One that is read once and used again counts each time.
#[derive(Default)]
pub(crate) struct Nesting {
    pub depth: usize,
    /// The greatest depth since the innermost [`Nested::measured`] began.
    reached: usize,
}

impl Nesting {
    /// Accounts for something of this height at the present depth.
    pub fn add(&mut self, height: usize) -> Result<()> {
        ATTRIBUTE_DEPTH.check(self.depth + height)?;
        self.reached = self.reached.max(self.depth + height);
        Ok(())
    }
}

/// A reader of attributes and types.
pub(crate) trait Nested: Sized {
    fn nesting(&mut self) -> &mut Nesting;

    /// Reads one level further down.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.nesting().add(1)?;
        self.nesting().depth += 1;
        let read = read(self);
        self.nesting().depth -= 1;
        read
    }

    /// Reads something, and gives its height too.
    fn measured<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, usize)> {
        let Nesting { depth, reached } = *self.nesting();
        self.nesting().reached = depth;
        let read = read(self)?;
        let height = self.nesting().reached - depth;
        self.nesting().reached = reached.max(depth + height);
        Ok((read, height))
    }
}
