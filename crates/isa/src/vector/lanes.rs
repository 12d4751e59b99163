//! Instructions that move words between lanes, or between registers chosen at run time.

use super::alu::Alu;
use super::{form, lookup};
use crate::bits::lanes_of;
use crate::decode::{Decoded, Site, UNKNOWN};
use crate::family::Family;
use crate::registers::{M0, Row};
use crate::scalar::Uniform;
use crate::syntax::{Operand, Syntax, Value};
use crate::wave::Wave;

pub(super) fn decode(name: &str, syntax: &mut Syntax, site: &Site) -> Option<Decoded> {
    Some(match name {
        "readlane_b32" | "readfirstlane_b32" => read_lane(syntax),
        "writelane_b32" => write_lane(syntax),
        "swap_b32" | "swap_b16" => swap(&name.replace("swap", "mov"), syntax, site),
        "movrels_b32" => move_relative(syntax, true, false),
        "movreld_b32" => move_relative(syntax, false, true),
        "movrelsd_b32" => move_relative(syntax, true, true),
        "permlane16_b32" | "permlane16_var_b32" => permute_rows(syntax, 0),
        "permlanex16_b32" | "permlanex16_var_b32" => permute_rows(syntax, 16),
        "permlane64_b32" => exchange_halves(syntax, site),
        "permlane16_swap_b32" => swap_across(syntax, 16),
        "permlane32_swap_b32" => swap_across(syntax, 32),
        _ => return None,
    })
}

fn read_lane(syntax: &Syntax) -> Decoded {
    let [destination, source, lane @ ..] = &syntax.operands[..] else { return Err(UNKNOWN.into()) };
    let destination = destination.scalar()?;
    let source = source.row()?;
    let lane = lane.first().map(Uniform::word).transpose()?;
    Ok(Box::new(move |wave, _| {
        // With no lane active, the first lane is lane 0.
        let lane = lane.map_or(wave.exec().trailing_zeros() as usize, |lane| lane.read(wave) as usize);
        wave.set_word(destination, wave.row(source)[lane & (wave.lanes - 1)]);
        Ok(())
    }))
}

fn write_lane(syntax: &Syntax) -> Decoded {
    let [destination, value, lane] = syntax.exactly()?;
    let destination = destination.row()?;
    let value = Uniform::word(&value)?;
    let lane = Uniform::word(&lane)?;
    Ok(Box::new(move |wave, _| {
        let lane = lane.read(wave) as usize & (wave.lanes - 1);
        wave.row_mut(destination)[lane] = value.read(wave) as u32;
        Ok(())
    }))
}

fn swap(mov: &str, syntax: &mut Syntax, site: &Site) -> Decoded {
    let [a, b] = syntax.exactly()?;
    let [forth, back] = [[a, b], [b, a]].map(|operands| {
        syntax.operands = operands.to_vec();
        form::ordinary(mov, lookup(mov, site.family)?, syntax, site)
    });
    Alu::together([forth?, back?], site)
}

fn write_active(wave: &mut Wave, destination: u16, values: &Row) {
    let exec = wave.exec();
    let row = wave.row_mut(destination);
    for lane in lanes_of(exec) {
        row[lane] = values[lane];
    }
}

/// A move between VGPRs offset by M0. Past the last one, it reads `v0` and writes nothing.
fn move_relative(syntax: &Syntax, indexes_source: bool, indexes_destination: bool) -> Decoded {
    let [destination, source] = syntax.exactly()?;
    let destination = destination.row()?;
    let uniform = source.row().err().map(|_| Uniform::word(&source)).transpose()?;
    let source = source.row().unwrap_or(0);
    Ok(Box::new(move |wave, _| {
        let offset = |row: u16, is_indexed: bool| {
            let index = if is_indexed { u16::try_from(wave.word(M0)).ok()? } else { 0 };
            row.checked_add(index).filter(|&row| row < wave.vgprs)
        };
        let values = match uniform {
            Some(uniform) => [uniform.read(wave) as u32; 64],
            None => *wave.row(offset(source, indexes_source).unwrap_or(0)),
        };
        if let Some(destination) = offset(destination, indexes_destination) {
            write_active(wave, destination, &values);
        }
        Ok(())
    }))
}

/// What a lane gets from a lane that is not active.
#[derive(Clone, Copy, PartialEq)]
enum Inactive {
    Value,
    Zero,
    /// It keeps what its destination held.
    Nothing,
}

/// Gives each active lane the word of the lane that `from` names.
fn gather(
    destination: &Operand,
    source: &Operand,
    inactive: Inactive,
    from: impl Fn(&Wave, usize) -> usize + Send + Sync + 'static,
) -> Decoded {
    let destination = destination.row()?;
    let source = source.row()?;
    Ok(Box::new(move |wave, _| {
        let exec = wave.exec();
        let readable = if inactive == Inactive::Value { u64::MAX } else { exec };
        let mut values = *wave.row(destination);
        let words = wave.row(source);
        for lane in lanes_of(exec) {
            let from = from(wave, lane) % 64;
            if readable >> from & 1 == 1 {
                values[lane] = words[from];
            } else if inactive == Inactive::Zero {
                values[lane] = 0;
            }
        }
        *wave.row_mut(destination) = values;
        Ok(())
    }))
}

/// Each lane reads any lane of its own row of 16, or of the other row if `across` is 16.
fn permute_rows(syntax: &mut Syntax, across: usize) -> Decoded {
    let inactive = match syntax.bits("op_sel").unwrap_or(0) & 3 {
        0 => Inactive::Nothing,
        2 => Inactive::Zero,
        _ => Inactive::Value,
    };
    let in_row = move |lane: usize, select: u64| (lane & !15 ^ across) | select as usize & 15;
    match &syntax.operands[..] {
        [destination, source, selects] => {
            let selects = selects.row()?;
            gather(destination, source, inactive, move |wave, lane| in_row(lane, wave.row(selects)[lane].into()))
        }
        [destination, source, low, high] => {
            let selects = [Uniform::word(low)?, Uniform::word(high)?];
            gather(destination, source, inactive, move |wave, lane| {
                in_row(lane, selects[lane / 8 % 2].read(wave) >> (lane % 8 * 4))
            })
        }
        _ => Err(UNKNOWN.into()),
    }
}

/// In a wave of 32 lanes it does nothing.
fn exchange_halves(syntax: &Syntax, site: &Site) -> Decoded {
    let [destination, source] = syntax.exactly()?;
    let source = if site.lanes() == 64 { source } else { destination };
    gather(&destination, &source, Inactive::Value, |wave, lane| lane ^ wave.lanes >> 6 << 5)
}

/// Swaps the odd groups of `size` lanes of the first register with the even groups of the second.
fn swap_across(syntax: &mut Syntax, size: usize) -> Decoded {
    let reads_inactive = syntax.flag("fi");
    let reads_zero = syntax.flag("bound_ctrl");
    let [first, second] = syntax.exactly()?;
    let registers = [second.row()?, first.row()?];
    Ok(Box::new(move |wave, _| {
        let exec = wave.exec();
        let old = registers.map(|row| *wave.row(row));
        for lane in lanes_of(exec) {
            let is_odd = usize::from(lane & size != 0);
            if reads_inactive || exec >> (lane ^ size) & 1 == 1 {
                wave.row_mut(registers[is_odd])[lane] = old[1 - is_odd][lane ^ size];
            } else if reads_zero {
                wave.row_mut(registers[is_odd])[lane] = 0;
            }
        }
        Ok(())
    }))
}

/// The lane that `ds_swizzle_b32` reads, within each 32.
fn swizzled(pattern: usize, lane: usize) -> usize {
    let mask = pattern & 31;
    let second = pattern >> 5 & 31;
    let third = pattern >> 10 & 31;
    let within = match pattern {
        0xe000.. => ((lane as u8).reverse_bits() as usize >> 3 >> mask.count_ones()) | lane & mask,
        0xc000.. => {
            let rotated = if third & 1 == 1 { lane.wrapping_sub(second) } else { lane + second };
            lane & mask | rotated & !mask
        }
        0x8000.. => lane & !3 | pattern >> (lane % 4 * 2) & 3,
        _ => (lane & mask | second) ^ third,
    };
    lane & 32 | within & 31
}

/// The `ds_` instructions that use LDS's crossbar but none of its memory.
pub(crate) fn through_crossbar(syntax: &mut Syntax, site: &Site) -> Decoded {
    let offset = site.line.word as usize & 0xffff;
    syntax.take("offset");
    if syntax.mnemonic == "ds_swizzle_b32" {
        let [destination, source] = syntax.exactly()?;
        let from: [u8; 64] = std::array::from_fn(|lane| swizzled(offset, lane) as u8);
        return gather(&destination, &source, Inactive::Zero, move |_, lane| from[lane].into());
    }
    let [destination, addresses, source] = syntax.exactly()?;
    let Value::Vector { first: addresses, .. } = addresses.value else { return Err(UNKNOWN.into()) };
    // On gfx10 and gfx11, each half of a wave of 64 lanes permutes on its own.
    let reach = if site.family.is_rdna() && site.family < Family::Gfx12 { 31 } else { site.lanes() - 1 };
    let other =
        move |wave: &Wave, lane: usize| lane & !reach | ((wave.row(addresses)[lane] as usize + offset) / 4) & reach;
    match syntax.mnemonic {
        "ds_bpermute_b32" => gather(&destination, &source, Inactive::Zero, other),
        "ds_bpermute_fi_b32" => gather(&destination, &source, Inactive::Value, other),
        "ds_permute_b32" => {
            let destination = destination.row()?;
            let source = source.row()?;
            Ok(Box::new(move |wave, _| {
                let mut values = [0; 64];
                for lane in lanes_of(wave.exec()) {
                    values[other(wave, lane)] = wave.row(source)[lane];
                }
                write_active(wave, destination, &values);
                Ok(())
            }))
        }
        _ => Err(UNKNOWN.into()),
    }
}
