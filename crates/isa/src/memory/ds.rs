//! The `ds_` instructions.

use super::atomic::Atomic;
use super::banks::Banks;
use super::lds;
use super::transfer::{Shape, Transfer};
use crate::bits::{join_words, low_bits};
use crate::decode::{Decoded, Site, UNKNOWN};
use crate::registers::Row;
use crate::syntax::{Operand, Syntax};
use crate::wave::{Instruction, Wave};

pub(crate) fn decode(syntax: &mut Syntax, site: &Site) -> Decoded {
    let name = &syntax.mnemonic["ds_".len()..];
    let rows = syntax.operands.iter().map(Operand::row).collect::<Result<Vec<_>, _>>()?;
    let mut offset = |name| syntax.integer(name).unwrap_or(0) as u32;
    let banks = Banks::of(site.family);
    let verbs = [("read", true), ("load", true), ("write", false), ("store", false)];
    let verb = verbs.into_iter().find_map(|(verb, is_load)| Some((name.strip_prefix(verb)?, is_load)));
    let Some((form, is_load)) = verb.filter(|(form, _)| !form.starts_with("xchg")) else {
        let (address, atomic) = atomic(name, &rows)?;
        return Ok(accesses(address, [(Transfer::Atomic(atomic), offset("offset"))], banks));
    };

    let pairs = [("2st64_", 64), ("2_", 1), ("_2addr_stride64_", 64), ("_2addr_", 1)];
    if let Some((shape, stride)) =
        pairs.into_iter().find_map(|(infix, stride)| Some((form.strip_prefix(infix)?, stride)))
    {
        let shape = Shape::parse(shape)?;
        let (address, transfers) = match rows[..] {
            [row, address] => (address, [row, row + shape.bytes as u16 / 4].map(|row| Transfer::Load { row, shape })),
            [address, first, second] => (address, [first, second].map(|row| Transfer::Store { row, shape })),
            _ => return Err(UNKNOWN.into()),
        };
        let offsets = ["offset0", "offset1"].map(|name| offset(name) * stride * shape.bytes as u32);
        return Ok(accesses(address, [(transfers[0], offsets[0]), (transfers[1], offsets[1])], banks));
    }

    let form = form.trim_start_matches('_');
    let (form, element_bits) = match form.split_once("_tr_b") {
        Some(("b64", bits)) => ("b64", Some(bits.parse().map_err(|_| UNKNOWN)?)),
        _ => (form, None),
    };
    let shape = Shape::parse(form)?;
    let (address, transfer) = match rows[..] {
        [row, address] if is_load => (address, Transfer::Load { row, shape }),
        [address, row] => (address, Transfer::Store { row, shape }),
        _ => return Err(UNKNOWN.into()),
    };
    let access = accesses(address, [(transfer, offset("offset"))], banks);
    let Some(element_bits) = element_bits else { return Ok(access) };
    Ok(Box::new(move |wave, workgroup| {
        access(wave, workgroup)?;
        transpose(wave, rows[0], element_bits);
        Ok(())
    }))
}

/// The row of the address, and the update.
fn atomic(name: &str, rows: &[u16]) -> Result<(u16, Atomic), String> {
    let (result, rest) = rows.split_at_checked(name.contains("_rtn").into()).ok_or(UNKNOWN)?;
    let &[address, first, ref second @ ..] = rest else { return Err(UNKNOWN.into()) };
    let mut atomic = Atomic::parse(&name.replace("_rtn", ""), first, result.first().copied())?;
    atomic.operands[1] = second.first().copied().unwrap_or(first);
    // Before gfx11, the expected value comes first.
    if name.starts_with("cmpst_") {
        atomic.operands.reverse();
    }
    Ok((address, atomic))
}

/// Transfers at constant offsets from the addresses in a row, which a transfer may overwrite.
fn accesses<const N: usize>(address: u16, transfers: [(Transfer, u32); N], banks: Banks) -> Instruction {
    Box::new(move |wave, workgroup| {
        let mut offsets: Row = *wave.row(address);
        let mut added = 0;
        for (transfer, constant) in &transfers {
            let step = constant.wrapping_sub(std::mem::replace(&mut added, *constant));
            for offset in &mut offsets[..wave.lanes] {
                *offset = offset.wrapping_add(step);
            }
            lds::access(workgroup, wave, transfer, &offsets, wave.exec(), banks)?;
        }
        Ok(())
    })
}

/// Each 16 lanes have read a matrix with rows of 16 elements, 64 bits a lane. This leaves each lane a column.
fn transpose(wave: &mut Wave, row: u16, element_bits: usize) {
    let [low, high] = *wave.pair(row);
    let count = 64 / element_bits;
    for lane in 0..wave.lanes {
        let element = |index: usize| {
            let position = index * 16 + lane % 16;
            let from = (lane & !15) + position / count;
            let read = join_words(low[from], high[from]);
            read >> (position % count * element_bits) & low_bits(element_bits as u32)
        };
        let column = (0..count).fold(0, |column, index| column | element(index) << (index * element_bits));
        wave.row_mut(row)[lane] = column as u32;
        wave.row_mut(row + 1)[lane] = (column >> 32) as u32;
    }
}
