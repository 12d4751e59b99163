//! A kernel, decoded once and run many times.

use crate::decode::{self, Site};
use crate::descriptor::Descriptor;
use crate::family::Family;
use crate::fault::FaultKind;
use crate::listing::{Line, reachable};
use crate::memory::waits;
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
                    let instruction = line.text.clone();
                    Err(DecodeError::Instruction { kernel: name.into(), instruction, offset: line.offset, reason })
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
