//! A kernel, decoded once and run many times.

use std::collections::BTreeMap;

use crate::decode::{self, Site};
use crate::descriptor::Descriptor;
use crate::family::Family;
use crate::fault::FaultKind;
use crate::memory::waits;
use crate::scalar::branch_target;
use crate::syntax::{Syntax, Value, split_mnemonic};
use crate::wave::{Instruction, failing};

/// Gives the length and text of the instruction that starts a slice, as LLVM's disassembler prints it.
pub type Disassemble<'a> = dyn FnMut(&[u8]) -> Option<(usize, String)> + 'a;

/// A code object whose segments are laid out at their virtual addresses, with relocations applied.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    /// Where kernels see `bytes`. The address space of a dispatch must map it there.
    pub address: u64,
    pub bytes: &'a [u8],
    /// The offsets of the functions that are not kernels, which a kernel may call.
    pub functions: &'a [u64],
}

/// Why a kernel cannot be decoded.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("kernel `{kernel}` has an invalid descriptor: {reason}")]
    Descriptor { kernel: String, reason: String },
    #[error("kernel `{kernel}` has an unsupported instruction `{instruction}` at {offset:#x}: {reason}")]
    Instruction { kernel: String, instruction: String, offset: u64, reason: String },
}

/// One instruction of the disassembly.
pub(crate) struct Line {
    /// Its offset in the image.
    pub offset: u64,
    /// The first word of its encoding.
    pub word: u32,
    pub text: String,
    /// Whether it belongs to a function, which this kernel may never call.
    is_callee: bool,
}

/// What a line of the listing does.
pub(crate) struct Slot {
    pub instruction: Instruction,
    /// The distance to the next line that has an effect. A third of RDNA's instructions have none.
    pub advance: usize,
}

/// A decoded kernel.
pub struct Kernel {
    pub(crate) name: String,
    pub(crate) family: Family,
    pub(crate) descriptor: Descriptor,
    pub(crate) image_address: u64,
    /// The instructions that the kernel can reach, by ascending offset.
    pub(crate) listing: Vec<Line>,
    pub(crate) code: Vec<Slot>,
    /// The index of the first instruction.
    pub(crate) entry: usize,
}

impl Kernel {
    /// Decodes the kernel whose 64-byte descriptor, the symbol `NAME.kd`, is at offset `descriptor` of the image.
    /// With `check_waits`, an instruction that relies on an access which may not have been waited for is a fault.
    pub fn decode(
        family: Family,
        image: Image,
        name: &str,
        descriptor: u64,
        check_waits: bool,
        disassemble: &mut Disassemble,
    ) -> Result<Self, DecodeError> {
        let descriptor = Descriptor::parse(image.bytes, descriptor, family)
            .map_err(|reason| DecodeError::Descriptor { kernel: name.into(), reason })?;
        let listing = reachable(image, descriptor.entry, disassemble);
        let decode = |line: &Line| {
            let site = Site { family, descriptor: &descriptor, image_address: image.address, listing: &listing, line };
            match decode::instruction(&site) {
                Ok(instruction) => Ok(instruction),
                Err(reason) if line.is_callee => Ok(Some(failing(FaultKind::Unsupported, reason))),
                Err(reason) => {
                    let (instruction, offset) = (line.text.clone(), line.offset);
                    Err(DecodeError::Instruction { kernel: name.into(), instruction, offset, reason })
                }
            }
        };
        let mut effects = listing.iter().map(decode).collect::<Result<Vec<_>, _>>()?;
        if check_waits {
            waits::add_checks(&listing, family, &mut effects);
        }
        let code = skipping_idle(effects);
        let entry = listing.partition_point(|line| line.offset < descriptor.entry);
        Ok(Self { name: name.into(), family, descriptor, image_address: image.address, listing, code, entry })
    }

    /// The bytes of LDS that a workgroup takes before any dynamic LDS.
    pub fn static_lds_bytes(&self) -> u32 {
        self.descriptor.lds_bytes
    }

    /// The bytes of scratch that a work-item takes.
    pub fn scratch_bytes(&self) -> u32 {
        self.descriptor.scratch_bytes
    }
}

/// Lets each instruction step over those after it that have no effect.
fn skipping_idle(effects: Vec<Option<Instruction>>) -> Vec<Slot> {
    let mut idle = 0;
    let slots = effects.into_iter().rev().map(|effect| {
        let advance = idle + 1;
        idle = if effect.is_none() { advance } else { 0 };
        Slot { instruction: effect.unwrap_or_else(|| Box::new(|_, _| Ok(()))), advance }
    });
    let mut slots: Vec<_> = slots.collect();
    slots.reverse();
    slots
}

/// The index of the instruction at an offset.
pub(crate) fn index_at(listing: &[Line], offset: u64) -> Option<usize> {
    listing.binary_search_by_key(&offset, |line| line.offset).ok()
}

/// Disassembles what control can reach from `entry`. Bytes that are no instruction become a `.long` line.
fn reachable(image: Image, entry: u64, disassemble: &mut Disassemble) -> Vec<Line> {
    let mut lines = BTreeMap::new();
    let mut pending = vec![(entry, false)];
    let mut functions = image.functions;
    while let Some((mut offset, is_callee)) = pending.pop() {
        // A far branch adds a literal to the result of `s_getpc_b64`, and jumps to the sum.
        let (mut captured_pc, mut far_target) = (None::<u64>, None);
        while !lines.contains_key(&offset) {
            let bytes = usize::try_from(offset).ok().and_then(|offset| image.bytes.get(offset..)).unwrap_or_default();
            let word = bytes.first_chunk().map_or(0, |word| u32::from_le_bytes(*word));
            let decoded = if bytes.len() < 4 { None } else { disassemble(bytes) };
            let (length, text) = decoded.unwrap_or_else(|| (4, format!(".long {word:#010x}")));
            let line = lines.entry(offset).or_insert(Line { offset, word, text, is_callee });
            offset = offset.wrapping_add(length as u64);
            match split_mnemonic(&line.text).0 {
                "s_endpgm" | "s_trap" | "s_code_end" | ".long" => break,
                "s_branch" => offset = branch_target(line),
                "s_getpc_b64" => captured_pc = Some(offset),
                "s_add_u32" | "s_add_co_u32" => {
                    if let Some(pc) = captured_pc.take() {
                        let target = added_constant(&line.text).map(|distance| pc.wrapping_add_signed(distance.into()));
                        far_target = first_scalar(&line.text).zip(target);
                    }
                }
                "s_swappc_b64" => pending.extend(std::mem::take(&mut functions).iter().map(|&offset| (offset, true))),
                "s_setpc_b64" => {
                    let target = far_target.filter(|(register, _)| first_scalar(&line.text) == Some(*register));
                    pending.extend(target.map(|(_, target)| (target, is_callee)));
                    break;
                }
                name if name.starts_with("s_cbranch_") || name == "s_call_b64" => {
                    pending.push((branch_target(line), is_callee))
                }
                _ => {}
            }
        }
    }
    lines.into_values().collect()
}

fn first_scalar(text: &str) -> Option<u8> {
    Syntax::parse(text).ok()?.operands.first()?.scalar().ok()
}

fn added_constant(text: &str) -> Option<i32> {
    match Syntax::parse(text).ok()?.operands.last()?.value {
        Value::Integer(constant) => Some(constant as i32),
        _ => None,
    }
}
