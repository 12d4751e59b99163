//! Finds the code objects behind a bare pointer: one ELF file, or an offload bundle of several.

use object::elf::{self, FileHeader64, SectionHeader64};
use object::{LittleEndian as LE, Pod, pod};

use crate::error::{Result, ensure, error};
use crate::memory::read_untrusted;

const BUNDLE_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const MAX_BUNDLE_ENTRIES: u64 = 4096;

/// Bytes that a code object may be in.
#[derive(Clone, Copy)]
pub enum Container<'a> {
    /// The caller's memory. HIP is not told its length.
    Address(u64),
    File(&'a [u8]),
}

impl Container<'_> {
    pub fn code_objects(self) -> Result<Vec<Vec<u8>>> {
        if self.bytes(0, 4)? == elf::ELFMAG {
            return Ok(vec![self.bytes(0, self.elf_size()?)?]);
        }
        let is_bundle = self.bytes(0, BUNDLE_MAGIC.len() as u64)? == BUNDLE_MAGIC;
        ensure!(is_bundle, InvalidImage, "the image is neither an ELF file nor an uncompressed offload bundle");
        let count: u64 = self.value(BUNDLE_MAGIC.len() as u64)?;
        ensure!(count <= MAX_BUNDLE_ENTRIES, InvalidImage, "the bundle claims {count} entries");
        let mut position = BUNDLE_MAGIC.len() as u64 + 8;
        let mut found = Vec::new();
        for _ in 0..count {
            let [offset, size, name_length]: [u64; 3] = self.value(position)?;
            if !self.bytes(position + 24, name_length)?.starts_with(b"host-") {
                found.push(self.bytes(offset, size)?);
            }
            position += 24 + name_length;
        }
        Ok(found)
    }

    fn elf_size(self) -> Result<u64> {
        let header: FileHeader64<LE> = self.value(0)?;
        let table = header.e_shoff.get(LE);
        let count = header.e_shnum.get(LE);
        let sections = self.bytes(table, u64::from(count) * size_of::<SectionHeader64<LE>>() as u64)?;
        let table_end = table + sections.len() as u64;
        let sections = sections.chunks(size_of::<SectionHeader64<LE>>()).map(read::<SectionHeader64<LE>>);
        let stored = sections.filter(|section| section.sh_type.get(LE) != elf::SHT_NOBITS);
        let ends = stored.map(|section| section.sh_offset.get(LE).saturating_add(section.sh_size.get(LE)));
        Ok(ends.fold(table_end, u64::max))
    }

    fn value<T: Pod>(self, offset: u64) -> Result<T> {
        self.bytes(offset, size_of::<T>() as u64).map(|bytes| read(&bytes))
    }

    fn bytes(self, offset: u64, size: u64) -> Result<Vec<u8>> {
        let bytes = offset.checked_add(size).filter(|&end| end <= super::MAX_IMAGE_BYTES).and_then(|end| match self {
            Self::Address(address) => read_untrusted(address.checked_add(offset)?, size).ok(),
            Self::File(file) => file.get(offset as usize..end as usize).map(<[u8]>::to_vec),
        });
        bytes.ok_or_else(|| error!(InvalidImage, "the image is cut short: it has no {size} bytes at offset {offset}"))
    }
}

/// A value from exactly as many bytes, at any alignment.
fn read<T: Pod>(bytes: &[u8]) -> T {
    // SAFETY: any bytes are a valid `Pod`.
    let mut value: T = unsafe { std::mem::zeroed() };
    pod::bytes_of_mut(&mut value).copy_from_slice(bytes);
    value
}
