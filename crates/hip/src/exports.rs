//! Judges a library by its file, without loading it.
//!
//! Every HIP needs a `libhsa-runtime64.so.1`. One that was loaded only to be rejected would leave its own behind, and
//! the next would be bound to that.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, ReadCache};

use crate::sys;

/// The first function of ours that the file is seen to lack. A file whose symbols cannot be read is for the system's
/// loader to judge.
pub fn missing_function(path: &Path) -> Option<&'static str> {
    let cache = ReadCache::new(File::open(path).ok()?);
    let library = ElfFile64::<Endianness, _>::parse(&cache).ok()?;
    library.dynamic_symbol_table()?;
    let defined = library.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
    let names: HashSet<&str> = defined.filter_map(|symbol| symbol.name().ok()).collect();
    sys::FUNCTIONS.iter().map(|&(name, _)| name).find(|name| !names.contains(name))
}
