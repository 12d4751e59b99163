//! Sends the compute opcodes of every family through the decoder, so that what the simulator lacks is a known list.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;

use disassembler::Disassembler;

use crate::syntax::split_mnemonic;
use crate::{AddressSpace, Dispatch, Family, Image, Kernel, Region};

/// Parts of the mnemonics that are not simulated. docs/instructions.md describes them.
const LACKING: &[&str] = &[
    // Graphics and ray tracing.
    "_format_ interp v_cube v_mullit screen_partition _bvh_ pkaccum qsad ordered",
    // Trap handlers, debuggers and the driver.
    "s_rfe cdbg s_sendmsg ttrace s_sethalt s_setkill s_setvskip s_endpgm_saved s_atc_probe v_clrexcp",
    "s_get_waveid s_alloc_vgpr",
    // Append counters, named barriers and sparse matrices.
    "ds_append ds_consume barrier_init barrier_leave barrier_state barrier_signal barrier_wait",
    "smfmac swmmac",
    // Six-bit floats, stochastic rounding on gfx950, and transposing loads from global memory.
    "fp6 bf6 _tr_b6 scalef32_sr sr_f16 sr_bf16 global_load_tr",
    // What LLVM selects only for an intrinsic that names it, if at all.
    "s_store s_buffer_store s_atomic s_buffer_atomic s_scratch s_dcache_discard _fork _join subvector idx_idx",
    "idx_mode movrelsd_2 swaprel addtid _block _src2_ ds_wrap condxchg xchg2 xchg_2addr fcmpswap cmpswap_f",
    "cmpst_f cmpst_rtn_f cmpstore_f cmpstore_rtn_f",
];

/// The first two words of an instruction for each opcode, with each set of operands that some opcode accepts.
fn encodings(family: Family) -> Vec<[u32; 2]> {
    let rdna = family.is_rdna();
    let pick = |gfx9, later| if rdna { later } else { gfx9 };
    let (s2, s4, s8, v2, v4, v8) = (2, 4, 8, 258, 260, 264);
    let sources = |[a, b, c]: [u32; 3]| a | b << 9 | c << 18;
    let long =
        [[v2, v4, v8], [v2, v4, s8], [v2, s4, s8], [v2, v4, 0], [v2, s4, 0], [s2, s4, 0], [v2, 0, 0], [s2, 0, 0]];
    let long = long.map(sources);
    let no_scalar_address = if family >= Family::Gfx11 { 0x7c } else { pick(0x7f, 0x7d) };
    let segment = if family == Family::Gfx11 { 16 } else { 14 };
    let mut words = Vec::new();
    let mut sweep = |base: u32, shift: u32, opcodes: u32, firsts: &[u32], seconds: &[u32]| {
        for opcode in 0..opcodes {
            for first in firsts {
                words.extend(seconds.iter().map(|second| [base + (opcode << shift) + first, *second]));
            }
        }
    };
    sweep(0x8000_0000, 23, 96, &[s4 << 16 | s8 << 8 | s2], &[0]); // SOP2
    sweep(0xb000_0000, 23, 29, &[s4 << 16 | 1, 1], &[0]); // SOPK
    sweep(0xbe80_0000, 8, 256, &[s4 << 16 | s2, s4 << 16, s2], &[0]); // SOP1
    sweep(0xbf00_0000, 16, 256, &[s4 << 8 | s2, 0], &[0]); // SOPC and SOPP
    sweep(0, 25, 62, &[4 << 17 | 6 << 9 | v2], &[0]); // VOP2
    sweep(0x7c00_0000, 17, 256, &[4 << 9 | v2], &[0]); // VOPC
    sweep(0x7e00_0000, 9, 256, &[4 << 17 | v2, 0], &[0]); // VOP1
    sweep(pick(0xd000_0000, 0xd400_0000), 16, 1024, &[16, 126], &long); // VOP3
    sweep(pick(0xd380_0000, 0xcc00_0000), 16, pick(53, 64), &[1 << 14 | 16], &long.map(|word| word | 3 << 27)); // VOP3P
    let (first, second) = (pick(16, 1 << 14 | 16), long[0] | pick(0, 3 << 27));
    sweep(pick(0xd3b5_0000, 0xcc40_0000), 16, pick(75, 64), &[first], &[second]); // Matrices
    sweep(0xd800_0000, pick(17, 18), 256, &[0], &[0]); // DS
    if family == Family::Gfx12 {
        sweep(0xf400_0000, 13, 64, &[0], &[0]); // SMEM
        sweep(0xec00_007c, 14, 256, &[0, 1 << 24, 2 << 24], &[0, 1 << 20]); // FLAT, scratch and global
        sweep(0xc400_0000, 14, 256, &[0], &[1 << 23, 1 << 23 | 1 << 20]); // Buffers
    } else {
        sweep(pick(0xc002_0000, 0xf400_0000), 18, 256, &[0], &[0]); // SMEM
        let returns = 1 << (30 - segment);
        let firsts = [0, 1 << segment, 2 << segment, 2 << segment | returns];
        sweep(0xdc00_0000, 18, 128, &firsts, &[0, no_scalar_address << 16]); // FLAT, scratch and global
        sweep(0xe000_0000, 18, 128, &[0, 1 << 14], &[0]); // Buffers
    }
    if family >= Family::Gfx11 {
        sweep(0xc800_0000, 17, 512, &[4 << 9 | v2], &[8 << 24 | 5 << 17 | 7 << 9 | 257]); // VOPD
    }
    words
}

struct NoMemory;

// SAFETY: it has no regions.
unsafe impl AddressSpace for NoMemory {
    fn region_at_or_below(&self, _: u64) -> Option<Region> {
        None
    }
}

/// Decodes and runs a kernel of one instruction, with every register allocated. Its registers hold poison.
fn try_instruction(family: Family, disassembler: &Disassembler, instruction: &[u8]) -> Result<(), String> {
    let mut words = [0u32; 16];
    words[4] = 64; // The code follows the descriptor.
    words[11] = 63; // The AGPRs follow 256 VGPRs.
    words[12] = 63 | 0xf0 << 12;
    words[14] = 1 << 10; // 32 lanes, where there is a choice.
    let end: u32 = if family >= Family::Gfx11 { 0xbfb0_0000 } else { 0xbf81_0000 };
    let bytes =
        [words.map(u32::to_le_bytes).as_flattened(), instruction, &end.to_le_bytes(), &end.to_le_bytes()].concat();
    let image = Image { address: 0, bytes: &bytes, functions: &[] };
    let kernel = Kernel::decode(family, image, "probe", 0, true, &mut |code| disassembler.decode(code));
    let dispatch = Dispatch {
        grid: [1; 3],
        workgroup: [64, 1, 1],
        arguments: &[],
        dynamic_lds_bytes: 0,
        memory: &NoMemory,
        check_races: true,
        order: crate::Order::Ascending,
        cancel: &AtomicBool::new(false),
    };
    match kernel.map_err(|error| error.to_string())?.run(&dispatch) {
        Err(fault) if fault.detail.contains("the simulator failed") => Err(fault.to_string()),
        _ => Ok(()),
    }
}

#[test]
fn every_opcode_runs_or_is_known_to_be_lacking() {
    let mut surprises = BTreeMap::new();
    let lacking: Vec<_> = LACKING.iter().flat_map(|group| group.split(' ')).collect();
    let mut unused = lacking.clone();
    for name in ["gfx900", "gfx906", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1012", "gfx1030", "gfx1151", "gfx1201"]
    {
        let family = Family::of(name).unwrap();
        let disassembler = Disassembler::new(name).unwrap();
        let mut simulated = BTreeSet::new();
        for [first, second] in encodings(family) {
            let bytes = [first, second, 0].map(u32::to_le_bytes);
            let Some((length, text)) = disassembler.decode(bytes.as_flattened()) else { continue };
            let mnemonic = split_mnemonic(&text).0.to_owned();
            if text.contains("/*") {
                continue;
            }
            match try_instruction(family, &disassembler, &bytes.as_flattened()[..length]) {
                Ok(()) => _ = simulated.insert(mnemonic),
                Err(_) if lacking.iter().any(|part| mnemonic.contains(part)) => {
                    unused.retain(|part| !mnemonic.contains(part))
                }
                Err(error) => _ = surprises.insert(mnemonic, format!("{name}: {error}")),
            }
        }
        assert!(simulated.len() > 800, "the sweep found only {} instructions of {name}", simulated.len());
        println!("{name}: {} mnemonics", simulated.len());
    }
    assert!(surprises.is_empty(), "{:#?}", surprises.values());
    assert!(unused.is_empty(), "nothing that is lacking matches {unused:?}");
}
