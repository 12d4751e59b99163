//! The kernel descriptor: what a kernel asks the hardware to allocate and to initialise.

use crate::bits::join_words;
use crate::family::Family;
use crate::wave::mode;

/// The stack of a kernel whose need is not known, since it recurses or calls through pointers.
const DYNAMIC_STACK_BYTES: u32 = 16 << 10;

/// The most scratch that a wave can address.
const MAX_WAVE_SCRATCH_BYTES: u64 = 64 << 20;

/// Where the code starts for hardware that preloads arguments. What comes before loads them for hardware that does not.
const PRELOAD_PROLOGUE_BYTES: u64 = 256;

pub(crate) struct Descriptor {
    pub lds_bytes: u32,
    pub scratch_bytes: u32,
    /// The offset in the image of the first instruction.
    pub entry: u64,
    pub lanes: u32,
    pub vgprs: u16,
    pub agprs: u16,
    /// The first value of the MODE register.
    pub mode: u32,
    /// A bit for each kind of user SGPR that is wanted, in the order in which they arrive.
    pub user_sgpr_kinds: u32,
    pub user_sgpr_count: usize,
    /// The words of the arguments that arrive in SGPRs.
    pub preloaded: std::ops::Range<usize>,
    pub wants_workgroup_id: [bool; 3],
    pub wants_workgroup_info: bool,
    pub wants_scratch_offset: bool,
    /// How many of the work-item's ids are wanted.
    pub work_item_ids: usize,
    /// Whether a workgroup may span the two compute units of an RDNA workgroup processor, each with its own cache.
    pub is_wgp_mode: bool,
}

impl Descriptor {
    pub fn parse(image: &[u8], offset: u64, family: Family) -> Result<Self, String> {
        let bytes = usize::try_from(offset).ok().and_then(|offset| image.get(offset..)?.first_chunk::<64>());
        let words = bytes.ok_or("it lies outside the code object")?.as_chunks::<4>().0;
        let word = |index: usize| u32::from_le_bytes(words[index]);
        let field = |word: u32, first: u32, count: u32| word >> first & ((1 << count) - 1);
        let flag = |word: u32, bit: u32| field(word, bit, 1) == 1;
        let resources3 = word(11);
        let resources1 = word(12);
        let resources2 = word(13);
        let properties = word(14);

        let lanes = if family.is_rdna() && flag(properties, 10) { 32 } else { 64 };
        let granule = if family.has_unified_registers() || lanes == 32 { 8 } else { 4 };
        let registers = (field(resources1, 0, 6) + 1) * granule;
        let (vgprs, agprs) = if family.has_unified_registers() {
            let first_agpr = (field(resources3, 0, 6) + 1) * 4;
            (first_agpr, registers.saturating_sub(first_agpr))
        } else {
            (registers, if family == Family::Gfx908 { registers } else { 0 })
        };

        let scratch_bytes = u64::from(word(1)) + u64::from(if flag(properties, 11) { DYNAMIC_STACK_BYTES } else { 0 });
        if scratch_bytes * u64::from(lanes) > MAX_WAVE_SCRATCH_BYTES {
            return Err(format!("{scratch_bytes} bytes of scratch a work-item are more than a wave can address"));
        }

        let preload_count = field(properties, 16, 7) as usize;
        let preload_first = field(properties, 23, 9) as usize;
        let prologue = if preload_count > 0 { PRELOAD_PROLOGUE_BYTES } else { 0 };
        let entry = offset.wrapping_add(join_words(word(4), word(5))).wrapping_add(prologue);
        if entry >= image.len() as u64 || !entry.is_multiple_of(4) {
            return Err(format!("its entry point {entry:#x} is not in the code object"));
        }

        let mut initial_mode = field(resources1, 12, 8);
        for (enabled, bit) in [
            (family >= Family::Gfx12 || flag(resources1, 21), mode::CLAMP_NAN_TO_ZERO),
            (family < Family::Gfx12 && flag(resources1, 23), mode::IEEE),
            (flag(resources1, 26), mode::SATURATE_NARROW),
        ] {
            initial_mode |= if enabled { bit } else { 0 };
        }

        Ok(Self {
            lds_bytes: word(0),
            scratch_bytes: scratch_bytes as u32,
            entry,
            lanes,
            vgprs: vgprs.min(256) as u16,
            agprs: agprs.min(256) as u16,
            mode: initial_mode,
            user_sgpr_kinds: field(properties, 0, 7),
            user_sgpr_count: field(resources2, 1, 5) as usize,
            preloaded: preload_first..preload_first + preload_count,
            wants_workgroup_id: [7, 8, 9].map(|bit| flag(resources2, bit)),
            wants_workgroup_info: flag(resources2, 10),
            wants_scratch_offset: flag(resources2, 0) && !family.has_architected_scratch(),
            work_item_ids: field(resources2, 11, 2).min(2) as usize + 1,
            is_wgp_mode: family.is_rdna() && flag(resources1, 29),
        })
    }
}
