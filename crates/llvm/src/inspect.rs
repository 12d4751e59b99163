//! What is in a code object: each kernel's resources, and its assembly.

use std::collections::HashSet;
use std::fmt::{Display, Write};

use disassembler::Disassembler;
use object::read::elf::{ElfFile64, SectionHeader};
use object::{Endianness, Object, ObjectSection, ObjectSymbol};
use serde::Deserialize;

use crate::Error;

const NT_AMDGPU_METADATA: u32 = 32;

/// The resources of one kernel, as its metadata states them.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct KernelInfo {
    #[serde(rename = ".name")]
    pub name: String,
    /// Accumulation registers included.
    #[serde(rename = ".vgpr_count")]
    pub vector_registers: u32,
    #[serde(rename = ".sgpr_count")]
    pub scalar_registers: u32,
    #[serde(rename = ".vgpr_spill_count", default)]
    pub spilled_vector_registers: u32,
    #[serde(rename = ".group_segment_fixed_size")]
    pub lds_bytes: u32,
    /// For each lane.
    #[serde(rename = ".private_segment_fixed_size")]
    pub scratch_bytes: u32,
    #[serde(rename = ".max_flat_workgroup_size")]
    pub workgroup_size: u32,
    #[serde(rename = ".wavefront_size")]
    pub wave_size: u32,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.target")]
    target: String,
    #[serde(rename = "amdhsa.kernels", default)]
    kernels: Vec<KernelInfo>,
}

fn invalid(error: impl Display) -> Error {
    Error::InvalidCodeObject(error.to_string())
}

/// One note for each object that was linked.
fn metadata(file: &ElfFile64<'_, Endianness>) -> Result<Vec<Metadata>, Error> {
    let mut found = Vec::new();
    for section in file.elf_section_table().iter() {
        for note in section.notes(file.endian(), file.data()).map_err(invalid)?.into_iter().flatten() {
            let note = note.map_err(invalid)?;
            if note.name() == b"AMDGPU" && note.n_type(file.endian()) == NT_AMDGPU_METADATA {
                found.push(rmp_serde::from_slice(note.desc()).map_err(invalid)?);
            }
        }
    }
    Ok(found)
}

/// The kernels of a code object, by name.
pub fn kernels(code_object: &[u8]) -> Result<Vec<KernelInfo>, Error> {
    let file = ElfFile64::parse(code_object).map_err(invalid)?;
    let mut kernels: Vec<_> = metadata(&file)?.into_iter().flat_map(|note| note.kernels).collect();
    kernels.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(kernels)
}

/// The disassembly of every kernel of a code object, each under its name and resources.
pub fn assembly(code_object: &[u8]) -> Result<String, Error> {
    let file = ElfFile64::parse(code_object).map_err(invalid)?;
    let mut text = String::new();
    for Metadata { target, kernels } in metadata(&file)? {
        let processor = target.split_once("--").and_then(|(_, id)| id.split(':').next()).unwrap_or(&target);
        for kernel in kernels {
            let disassembler = Disassembler::with_wave_size(processor, kernel.wave_size).map_err(invalid)?;
            let KernelInfo { name, vector_registers, scalar_registers, lds_bytes, scratch_bytes, .. } = &kernel;
            let code = machine_code(&file, name).ok_or_else(|| invalid(format!("the code of `{name}` is missing")))?;
            let _ = writeln!(
                text,
                "; {vector_registers} VGPRs, {scalar_registers} SGPRs, {lds_bytes} bytes of LDS, \
                 {scratch_bytes} bytes of scratch\n{name}:"
            );
            list(&mut text, &disassembler, code);
            text.push('\n');
        }
    }
    Ok(text)
}

/// Appends a line for each instruction, and a label wherever a branch leads.
fn list(text: &mut String, disassembler: &Disassembler, code: &[u8]) {
    let mut lines = Vec::new();
    let mut labels = HashSet::new();
    let mut offset = 0;
    while offset < code.len() {
        let (length, mut line) = disassembler.decode(&code[offset..]).unwrap_or((4, "; not an instruction".into()));
        if let Some((name, _)) =
            line.split_once(' ').filter(|_| line.starts_with("s_cbranch") || line.starts_with("s_branch"))
        {
            let words = i16::from_le_bytes([code[offset], code[offset + 1]]);
            let destination = (offset + length).wrapping_add_signed(4 * isize::from(words));
            labels.insert(destination);
            line = format!("{name} .L{destination:04x}");
        }
        lines.push((offset, line));
        offset += length;
    }
    for (offset, line) in lines {
        if labels.contains(&offset) {
            let _ = writeln!(text, ".L{offset:04x}:");
        }
        let _ = writeln!(text, "    {line:<80} ; {offset:#06x}");
    }
}

fn machine_code<'a>(file: &ElfFile64<'a, Endianness>, name: &str) -> Option<&'a [u8]> {
    let symbol = file.dynamic_symbols().find(|symbol| symbol.name() == Ok(name))?;
    file.section_by_index(symbol.section_index()?).ok()?.data_range(symbol.address(), symbol.size()).ok()?
}
