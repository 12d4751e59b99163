//! DPP: an instruction's first source comes from another lane.

use crate::bits::lanes_of;
use crate::registers::GATHERED;
use crate::syntax::Syntax;
use crate::wave::Wave;

pub(super) struct Dpp {
    first_row: u16,
    rows: u16,
    /// The lane that each lane reads.
    from: [u8; 64],
    /// The lanes that have a lane to read.
    in_range: u64,
    /// The lanes that `row_mask` and `bank_mask` let write.
    enabled: u64,
    /// Whether a lane with nothing to read takes zero, instead of being disabled.
    reads_zero: bool,
    reads_inactive: bool,
}

type Pattern = Box<dyn Fn(usize) -> Option<usize>>;

/// The lane that each lane reads, for the patterns that act on groups of up to 16 lanes or on the whole wave.
fn pattern(syntax: &mut Syntax) -> Option<Pattern> {
    /// From a lane and the modifier's number.
    type Rule = fn(usize, usize) -> Option<usize>;
    const RULES: [(&str, Rule); 13] = [
        ("row_shl", |lane, by| (lane % 16 + by < 16).then_some(lane + by)),
        ("row_shr", |lane, by| (lane % 16 >= by).then(|| lane - by)),
        ("row_ror", |lane, by| Some(lane & !15 | lane.wrapping_sub(by) & 15)),
        ("row_mirror", |lane, _| Some(lane ^ 15)),
        ("row_half_mirror", |lane, _| Some(lane ^ 7)),
        ("row_share", |lane, source| Some(lane & !15 | source)),
        ("row_newbcast", |lane, source| Some(lane & !15 | source)),
        ("row_xmask", |lane, mask| Some(lane ^ mask)),
        ("row_bcast", |lane, source| (lane & !source).checked_sub(1)),
        ("wave_shl", |lane, _| (lane < 63).then_some(lane + 1)),
        ("wave_shr", |lane, _| lane.checked_sub(1)),
        ("wave_rol", |lane, _| Some((lane + 1) % 64)),
        ("wave_ror", |lane, _| Some((lane + 63) % 64)),
    ];
    if let Some(group) = syntax.list("quad_perm") {
        return Some(within_groups(group));
    }
    RULES.into_iter().find_map(|(name, rule)| {
        let number = syntax.take(name)?.parse().unwrap_or(0);
        Some(Box::new(move |lane| rule(lane, number)) as Pattern)
    })
}

fn within_groups(group: Vec<u8>) -> Pattern {
    Box::new(move |lane| Some(lane - lane % group.len() + usize::from(group[lane % group.len()])))
}

impl Dpp {
    pub fn decode(syntax: &mut Syntax, first_row: u16, rows: u16, lanes: usize) -> Result<Option<Self>, String> {
        let (pattern, enabled, reads_zero) = if let Some(group) = syntax.list("dpp8") {
            (within_groups(group), u64::MAX, true)
        } else if let Some(row_mask) = syntax.integer("row_mask") {
            let banks = syntax.integer("bank_mask").unwrap_or(15);
            let is_enabled = |lane: &usize| row_mask >> (lane / 16) & banks >> (lane / 4 % 4) & 1 == 1;
            let enabled = (0..lanes).filter(is_enabled).fold(0, |mask, lane| mask | 1 << lane);
            (pattern(syntax).ok_or("its DPP pattern is not simulated")?, enabled, syntax.flag("bound_ctrl"))
        } else {
            return Ok(None);
        };
        let mut from = [0; 64];
        let mut in_range = 0;
        for (lane, source) in (0..lanes).filter_map(|lane| Some((lane, pattern(lane)?))) {
            from[lane] = source as u8;
            in_range |= 1 << lane;
        }
        Ok(Some(Self { first_row, rows, from, in_range, enabled, reads_zero, reads_inactive: syntax.flag("fi") }))
    }

    /// Fills the gathered rows, and returns the lanes that write a result.
    pub fn gather(&self, wave: &mut Wave) -> u64 {
        let exec = wave.exec();
        let mut readable = self.in_range;
        if exec != wave.all_lanes && !self.reads_inactive {
            readable &= lanes_of(exec).fold(0, |mask, lane| mask | (exec >> (self.from[lane] % 64) & 1) << lane);
        }
        for word in 0..self.rows {
            let row = *wave.row(self.first_row + word);
            let lanes = wave.lanes;
            let gathered = wave.row_mut(GATHERED + word);
            for (word, &from) in gathered[..lanes].iter_mut().zip(&self.from) {
                *word = row[usize::from(from % 64)];
            }
            for lane in lanes_of(exec & !readable) {
                gathered[lane] = 0;
            }
        }
        exec & self.enabled & if self.reads_zero { u64::MAX } else { readable }
    }
}
