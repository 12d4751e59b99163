//! A check of a code object's headers.

use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};

/// Whether all that the headers point to lies within the image, whose length HIP is never told.
pub fn is_whole_elf(image: &[u8]) -> bool {
    read_elf(image).is_some()
}

fn read_elf(image: &[u8]) -> Option<()> {
    let header = FileHeader64::<LittleEndian>::parse(image).ok()?;
    for segment in header.program_headers(LittleEndian, image).ok()? {
        segment.data(LittleEndian, image).ok()?;
    }
    for section in header.section_headers(LittleEndian, image).ok()? {
        section.data(LittleEndian, image).ok()?;
    }
    Some(())
}
