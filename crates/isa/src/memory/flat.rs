//! The `global_`, `scratch_` and `flat_` instructions.

use super::atomic::Atomic;
use super::banks::Banks;
use super::global::{self, Addresses};
use super::transfer::{Shape, Transfer};
use super::{CachePolicy, PRIVATE_APERTURE, SHARED_APERTURE, lds, scratch, take_cache_policy};
use crate::bits::{join_words, lanes_of};
use crate::decode::{Decoded, Site, UNKNOWN};
use crate::family::Family;
use crate::registers::TRANSIT;
use crate::scalar::Uniform;
use crate::simd::vectorized;
use crate::syntax::{Operand, Syntax, Value};
use crate::wave::{Step, Wave};
use crate::workgroup::Workgroup;

/// The sum of a constant, a scalar base, and an offset or an address in each lane.
#[derive(Clone, Copy)]
struct Address {
    constant: u64,
    base: Uniform,
    row: Option<u16>,
    is_double: bool,
}

vectorized! {
    fn evaluate(address: &Address, wave: &Wave, addresses: &mut Addresses) {
        let uniform = address.constant.wrapping_add(address.base.read(wave));
        let Some(row) = address.row else { return addresses.fill(uniform) };
        let [low, high] = wave.pair(row);
        let high_mask = if address.is_double { u32::MAX } else { 0 };
        for lane in 0..wave.halves() * 32 {
            addresses[lane] = uniform.wrapping_add(join_words(low[lane], high[lane] & high_mask));
        }
    }
}

/// The transfer of the end of a mnemonic, such as `load_dword`. `data` is what a
/// store or an atomic reads, and `result` what a load or an atomic writes. A load with none goes to the transit rows.
pub(super) fn transfer(
    name: &str,
    data: Option<&Operand>,
    result: Option<&Operand>,
    policy: CachePolicy,
    family: Family,
) -> Result<Transfer, String> {
    let result = result.map(Operand::row).transpose()?;
    let parse = |name| {
        let mut shape = Shape::parse(name)?;
        shape.is_coherent = policy.is_coherent;
        Ok::<_, String>(shape)
    };
    let transfer = match (name.split_once('_').ok_or(UNKNOWN)?, data) {
        (("load", shape), None) => Transfer::Load { row: result.unwrap_or(TRANSIT), shape: parse(shape)? },
        (("store", shape), Some(data)) => Transfer::Store { row: data.row()?, shape: parse(shape)? },
        (("atomic", name), Some(data)) => {
            let flushes = matches!(family, Family::Gfx908 | Family::Gfx90a);
            Transfer::Atomic(Atomic::parse(name, data.row()?, result)?.in_global_memory(name, data.count(), flushes))
        }
        _ => return Err(UNKNOWN.into()),
    };
    Ok(transfer)
}

pub(crate) fn decode(syntax: &mut Syntax, site: &Site) -> Decoded {
    let (segment, name) = syntax.mnemonic.split_once('_').ok_or(UNKNOWN)?;
    let policy = take_cache_policy(syntax);
    let returns = policy.returns && name.starts_with("atomic");
    let into_lds = syntax.flag("lds") || name.starts_with("load_lds");
    let constant = syntax.integer("offset").unwrap_or(0) as u64;

    let is_load = name.starts_with("load");
    let mut operands = syntax.operands.iter();
    let result = (is_load && !into_lds || returns).then(|| operands.next()).flatten();
    let vector = operands.next().ok_or(UNKNOWN)?;
    let data = (!is_load).then(|| operands.next()).flatten();
    let base = Uniform::new(operands.next().unwrap_or(&Value::Off.into()), f64::to_bits)?;
    let address = Address { constant, base, row: vector.row().ok(), is_double: vector.count() == 2 };
    let transfer = transfer(&name.replace("_lds", ""), data, result, policy, site.family)?;

    let banks = Banks::of(site.family);
    let access: fn(&mut Workgroup, &mut Wave, &Transfer, &Addresses, Banks) -> Step = match segment {
        "global" => {
            |workgroup, wave, transfer, addresses, _| global::access(workgroup, wave, transfer, addresses, wave.exec())
        }
        "scratch" => |_, wave, transfer, addresses, _| {
            scratch::access(wave, transfer, &addresses.map(|at| at as u32), wave.exec())
        },
        _ => by_aperture,
    };
    Ok(Box::new(move |wave, workgroup| {
        let mut addresses = [0; 64];
        evaluate(&address, wave, &mut addresses);
        access(workgroup, wave, &transfer, &addresses, banks)?;
        if into_lds { lds::store_transit(workgroup, wave, transfer.bytes(), constant as u32, banks) } else { Ok(()) }
    }))
}

/// Sends each lane to the memory that its address is in.
fn by_aperture(
    workgroup: &mut Workgroup,
    wave: &mut Wave,
    transfer: &Transfer,
    addresses: &Addresses,
    banks: Banks,
) -> Step {
    let exec = wave.exec();
    let [shared, private] = [SHARED_APERTURE, PRIVATE_APERTURE].map(|aperture| {
        lanes_of(exec).fold(0, |mask, lane| mask | u64::from(addresses[lane] >> 32 == aperture >> 32) << lane)
    });
    if shared | private != 0 {
        let offsets = addresses.map(|address| address as u32);
        lds::access(workgroup, wave, transfer, &offsets, shared, banks)?;
        scratch::access(wave, transfer, &offsets, private)?;
    }
    global::access(workgroup, wave, transfer, addresses, exec & !shared & !private)
}
