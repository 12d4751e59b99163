//! Branches, barriers, waits and the hardware registers.

use std::sync::atomic::{Ordering, fence};

use super::Uniform;
use crate::bits::low_bits;
use crate::decode::{Decoded, MISSING, Site};
use crate::family::Family;
use crate::fault::FaultKind;
use crate::listing::{Line, branch_target, index_at};
use crate::memory::{PRIVATE_APERTURE, SHARED_APERTURE};
use crate::registers::{M0, MODE, VCC};
use crate::syntax::Syntax;
use crate::wave::{Instruction, Stop, Wave, failing, mode};

/// RDNA's waits for stores. Compilers wait for all stores or for none, so the count is not looked at.
const STORE_WAITS: [&str; 4] = ["s_waitcnt_vscnt", "s_wait_storecnt", "s_wait_storecnt_dscnt", "s_wait_idle"];

fn target_index(site: &Site) -> Result<usize, String> {
    index_at(site.listing, branch_target(site.line)).ok_or_else(|| "it leads to no instruction".into())
}

fn branch(site: &Site, taken: impl Fn(&Wave) -> bool + Send + Sync + 'static) -> Decoded {
    let target = target_index(site)?;
    Ok(Box::new(move |wave, _| {
        if taken(wave) {
            wave.pc = target;
        }
        Ok(())
    }))
}

/// Whether an instruction has no effect here.
pub(crate) fn does_nothing(mnemonic: &str, site: &Site) -> bool {
    const DEALLOCATE_VGPRS: u32 = 3;
    match mnemonic {
        "s_sendmsg" => site.family >= Family::Gfx11 && site.line.word & 0xffff == DEALLOCATE_VGPRS,
        // A wave counts as arrived only when it waits, which is one of the orders that a split barrier allows.
        "s_barrier_signal" => site.line.text.ends_with(" -1"),
        // Every instruction completes before the next starts. `memory::waits` looks for the waits that are missing.
        _ if mnemonic.starts_with("s_wait") => !STORE_WAITS.contains(&mnemonic),
        "s_nop" | "v_nop" | "ds_nop" | "s_delay_alu" | "s_clause" | "s_setprio" | "s_version" | "s_wakeup" => true,
        "s_incperflevel" | "s_decperflevel" | "s_icache_inv" | "v_pipeflush" => true,
        _ => mnemonic.contains("prefetch"),
    }
}

/// The instructions that name no register. Their constants have notations of their own, and are read from the encoding.
pub(crate) fn without_operands(mnemonic: &str, site: &Site) -> Option<Decoded> {
    const WORKGROUP_BARRIER: u32 = 0xffff;
    let constant = site.line.word & 0xffff;
    Some(Ok(match mnemonic {
        "buffer_wbinvl1" | "buffer_wbinvl1_vol" | "buffer_wbl2" | "buffer_invl2" | "buffer_inv" | "buffer_gl0_inv"
        | "buffer_gl1_inv" | "global_inv" | "global_wb" | "global_wbinv" | "s_dcache_inv" | "s_dcache_inv_vol"
        | "s_dcache_wb" | "s_dcache_wb_vol" | "s_gl1_inv" => cache_control(mnemonic, site),
        _ if STORE_WAITS.contains(&mnemonic) => Box::new(|wave, workgroup| {
            workgroup.global.timeline.wait_for_stores(wave.index);
            Ok(())
        }),
        "s_endpgm" => Box::new(|_, _| Err(Stop::End)),
        "s_sleep" | "s_sleep_var" => Box::new(|_, _| Err(Stop::Sleep)),
        "s_barrier" => Box::new(|_, _| Err(Stop::Barrier)),
        "s_barrier_wait" if constant == WORKGROUP_BARRIER => Box::new(|_, _| Err(Stop::Barrier)),
        "s_trap" => failing(FaultKind::Trap, "the kernel aborted"),
        "s_code_end" => failing(FaultKind::Trap, "the wave ran past the end of the code"),
        ".long" => failing(FaultKind::Unsupported, "these bytes are no instruction of this processor"),
        "s_branch" => return Some(branch(site, |_| true)),
        "s_cbranch_scc0" => return Some(branch(site, |wave| !wave.scc())),
        "s_cbranch_scc1" => return Some(branch(site, Wave::scc)),
        "s_cbranch_vccz" => return Some(branch(site, |wave| wave.mask(VCC) == 0)),
        "s_cbranch_vccnz" => return Some(branch(site, |wave| wave.mask(VCC) != 0)),
        "s_cbranch_execz" => return Some(branch(site, |wave| wave.exec() == 0)),
        "s_cbranch_execnz" => return Some(branch(site, |wave| wave.exec() != 0)),
        "s_round_mode" => set_mode(mode::ROUNDING, Uniform::constant(constant.into())),
        "s_denorm_mode" => set_mode(mode::DENORMALS, Uniform::constant(constant.into())),
        "s_set_gpr_idx_off" => set_mode(mode::INDEX_VGPRS, Uniform::constant(0)),
        _ => return None,
    }))
}

/// An instruction that writes a cache back or invalidates it. There are no caches, but it shows where a fence was.
fn cache_control(mnemonic: &str, site: &Site) -> Instruction {
    let is_device_wide = ["sc1", "SCOPE_DEV", "SCOPE_SYS"].iter().any(|scope| site.line.text.contains(scope));
    let acquires = match mnemonic {
        "buffer_wbinvl1" | "buffer_wbinvl1_vol" | "buffer_invl2" | "buffer_gl1_inv" => true,
        "buffer_inv" | "global_inv" | "global_wbinv" => is_device_wide,
        _ => false,
    };
    Box::new(move |_, workgroup| {
        fence(Ordering::SeqCst);
        if acquires {
            workgroup.global.timeline.acquire();
        }
        Ok(())
    })
}

fn set_mode(field: u32, value: Uniform) -> Instruction {
    Box::new(move |wave, _| {
        wave.set_word(MODE, wave.mode() & !field | (value.read(wave) as u32) << field.trailing_zeros() & field);
        Ok(())
    })
}

pub(super) fn decode(syntax: &Syntax, site: &Site) -> Option<Decoded> {
    Some(match syntax.mnemonic {
        "s_getpc_b64" | "s_setpc_b64" | "s_swappc_b64" | "s_call_b64" => program_counter(syntax, site),
        "s_getreg_b32" => read_hardware_register(syntax, site),
        "s_setreg_b32" | "s_setreg_imm32_b32" => write_hardware_register(syntax, site),
        "s_set_gpr_idx_on" => index_vgprs(syntax, site),
        "s_memtime" | "s_memrealtime" => clock(syntax, u64::MAX),
        "s_sendmsg_rtn_b32" | "s_sendmsg_rtn_b64" if site.line.text.contains("REALTIME") => clock(syntax, u64::MAX),
        _ => return None,
    })
}

fn program_counter(syntax: &Syntax, site: &Site) -> Decoded {
    let next = site.image_address + site.line.offset + 4;
    let register = |index: usize| syntax.operands.get(index).ok_or(MISSING)?.scalar();
    let (link, target) = match syntax.mnemonic {
        "s_getpc_b64" => (Some(register(0)?), None),
        "s_setpc_b64" => (None, Some(Uniform::register(register(0)?, true))),
        "s_swappc_b64" => (Some(register(0)?), Some(Uniform::register(register(1)?, true))),
        _ => (Some(register(0)?), Some(Uniform::constant(site.image_address.wrapping_add(branch_target(site.line))))),
    };
    Ok(Box::new(move |wave, _| {
        let target = target.map(|target| target.read(wave));
        if let Some(link) = link {
            wave.set_double(link, next);
        }
        target.map_or(Ok(()), |address| Err(Stop::Jump(address)))
    }))
}

const MODE_REGISTER: u32 = 1;

/// The register that `hwreg(..)` names, and the mask of its field.
fn hardware_field(line: &Line) -> (u32, u32) {
    let register = line.word & 63;
    let first = line.word >> 6 & 31;
    let width = (line.word >> 11 & 31) + 1;
    (register, (low_bits(width) << first) as u32)
}

fn read_hardware_register(syntax: &Syntax, site: &Site) -> Decoded {
    const MEMORY_BASES: u32 = 15;
    const CYCLES: u32 = 29;
    const CYCLES_HIGH: u32 = 30;
    let destination = syntax.exactly::<2>()?[0].scalar()?;
    let (register, field) = hardware_field(site.line);
    let has_cycles = site.family >= Family::Gfx103;
    let read: fn(&Wave) -> u32 = match register {
        CYCLES if has_cycles => return clock(syntax, field.into()),
        CYCLES_HIGH if has_cycles => return clock(syntax, u64::from(field) << 32),
        MODE_REGISTER => Wave::mode,
        MEMORY_BASES => |_| (SHARED_APERTURE >> 32 | PRIVATE_APERTURE >> 48) as u32,
        _ => return Err("that hardware register is not simulated".into()),
    };
    Ok(Box::new(move |wave, _| {
        wave.set_word(destination, (read(wave) & field) >> field.trailing_zeros());
        Ok(())
    }))
}

fn write_hardware_register(syntax: &Syntax, site: &Site) -> Decoded {
    const FLAT_SCRATCH: [u32; 2] = [20, 21];
    let value = Uniform::word(&syntax.exactly::<2>()?[1])?;
    match hardware_field(site.line) {
        (MODE_REGISTER, field) => Ok(set_mode(field, value)),
        // Scratch is addressed without this base.
        (register, _) if site.family.is_rdna() && FLAT_SCRATCH.contains(&register) => Ok(Box::new(|_, _| Ok(()))),
        _ => Err("that hardware register is not simulated".into()),
    }
}

/// Puts an index and the set of operands that it applies to in M0.
fn index_vgprs(syntax: &Syntax, site: &Site) -> Decoded {
    let index = Uniform::word(&syntax.exactly::<2>()?[0])?;
    let operands = site.line.word >> 8 & 15;
    Ok(Box::new(move |wave, _| {
        wave.set_word(M0, wave.word(M0) & !0xf0ff | operands << 12 | index.read(wave) as u32 & 0xff);
        wave.set_word(MODE, wave.mode() | mode::INDEX_VGPRS);
        Ok(())
    }))
}

/// Reads a field of the time, which is counted in instructions so that results repeat.
fn clock(syntax: &Syntax, field: u64) -> Decoded {
    let destination = syntax.operands.first().ok_or(MISSING)?;
    let first = destination.scalar()?;
    let is_double = destination.count() == 2;
    Ok(Box::new(move |wave, workgroup| {
        let time = (workgroup.counters.instructions & field) >> field.trailing_zeros();
        if is_double {
            wave.set_double(first, time)
        } else {
            wave.set_word(first, time as u32)
        }
        // The count is brought up to date between turns.
        Err(Stop::Sleep)
    }))
}
