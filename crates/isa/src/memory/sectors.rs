//! Counts the distinct 32-byte sectors that one instruction touches.

use crate::bits::GOLDEN_RATIO;

const SECTOR_BYTES: u64 = 32;

/// The sectors that hold some bytes.
#[inline(always)]
fn sectors_of(address: u64, bytes: usize) -> [u64; 2] {
    [address, address.wrapping_add(bytes as u64 - 1)].map(|address| address / SECTOR_BYTES)
}

/// The bytes of the sectors that hold one run of bytes.
#[inline(always)]
pub(super) fn run_traffic(address: u64, bytes: usize) -> u64 {
    let [first, last] = sectors_of(address, bytes);
    (last - first + 1) * SECTOR_BYTES
}

/// The bytes of the distinct sectors that up to 64 accesses of at most 32 bytes touch.
#[inline(always)]
pub(super) fn scattered_traffic(addresses: impl Iterator<Item = u64> + Clone, bytes: usize) -> u64 {
    let mut count = 0;
    let mut next = 0;
    let mut previous = 0;
    let mut is_ascending = true;
    for address in addresses.clone() {
        let [first, last] = sectors_of(address, bytes);
        is_ascending &= address >= previous;
        count += (last + 1).saturating_sub(first.max(next));
        next = last + 1;
        previous = address;
    }
    SECTOR_BYTES * if is_ascending { count } else { count_distinct(addresses.flat_map(|at| sectors_of(at, bytes))) }
}

/// For at most 128 sectors.
fn count_distinct(sectors: impl Iterator<Item = u64>) -> u64 {
    // An open hash table whose entries are positions in `seen`, counted from one.
    let mut table = [0u8; 512];
    let mut seen = [0; 129];
    let mut count = 0;
    for sector in sectors {
        let mut slot = (sector.wrapping_mul(GOLDEN_RATIO) >> 55) as usize;
        while table[slot] != 0 && seen[usize::from(table[slot])] != sector {
            slot = (slot + 1) % table.len();
        }
        if table[slot] == 0 {
            count += 1;
            table[slot] = count;
            seen[usize::from(count)] = sector;
        }
    }
    count.into()
}
