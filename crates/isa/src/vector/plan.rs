//! Executes a vector operation. Whatever the operands allow is decided once, so that the usual instruction is one
//! loop from registers to a register.

use super::alu::Alu;
use super::operand::{Origin, Place};
use super::operation::{Inputs, LaneFunction, MAX_SOURCES, Outcome, Type};
use super::rounding;
use super::stage::{Stage, merge};
use crate::registers::{FIRST_AGPR, Half, M0, NULL, RESULT, SCC, SOURCES};
use crate::scalar::Uniform;
use crate::simd::vectorized;
use crate::wave::{Instruction, Wave, mode};

/// A row to fill with `register | constant`.
struct Broadcast {
    row: u16,
    register: u8,
    constant: u32,
}

pub(super) struct Plan {
    /// The bits of MODE that the plan relies on, and their values.
    mode_mask: u32,
    mode: u32,
    /// Where the function finds each source.
    rows: [u16; MAX_SOURCES],
    /// The source that is a lane mask, if one is.
    mask: Uniform,
    broadcasts: Vec<Broadcast>,
    /// What converts the sources, and what converts and stores a result that was left in the result rows.
    before: Vec<Stage>,
    after: Vec<Stage>,
    /// The destination, if it can take the function's result as it is.
    direct: Option<u16>,
    alu: Alu,
}

impl Plan {
    /// A plan for a MODE, but with rounding to nearest and no indexing.
    pub fn new(alu: Alu, mode: u32) -> Self {
        let mut types = alu.sources.iter().map(|source| source.ty).chain(alu.destination.map(|it| it.ty));
        let float_bits = if types.any(Type::is_float) { mode::FLOATS } else { 0 };
        let mut rows = [0; MAX_SOURCES];
        let mut mask = Uniform::ZERO;
        let mut broadcasts = vec![];
        let mut before = vec![];
        for ((source, row), slot) in alu.sources.iter().zip(&mut rows).zip((SOURCES..).step_by(2)) {
            let stages = source.stages(mode, slot);
            *row = slot;
            match source.origin {
                Origin::Uniform(uniform) if source.ty == Type::Mask => mask = uniform,
                _ if !stages.is_empty() => before.extend(stages),
                Origin::Rows(first) => *row = first,
                Origin::Uniform(uniform) => {
                    let words = uniform.words().into_iter().take(source.ty.bits() as usize / 32).zip(slot..);
                    broadcasts.extend(words.map(|((register, constant), row)| Broadcast { row, register, constant }));
                }
            }
        }
        let direct = alu.destination.and_then(|destination| destination.plain_rows(mode));
        let after = alu.destination.filter(|_| direct.is_none()).map_or(Vec::new(), |it| it.stages(mode));
        let mode_mask = mode::INDEX_VGPRS | float_bits;
        let mode = mode & float_bits & !mode::ROUNDING;
        Self { mode_mask, mode, rows, mask, broadcasts, before, after, direct, alu }
    }

    #[inline(always)]
    fn holds(&self, wave: &Wave) -> bool {
        wave.mode() & self.mode_mask == self.mode
    }

    #[inline(always)]
    fn stage(&self, wave: &mut Wave) {
        for broadcast in &self.broadcasts {
            let word = wave.word(broadcast.register) | broadcast.constant;
            *wave.half_mut(broadcast.row, 0) = [word; 32];
            if wave.lanes == 64 {
                *wave.half_mut(broadcast.row, 1) = [word; 32];
            }
        }
        for stage in &self.before {
            stage(wave);
        }
    }

    #[inline(always)]
    fn inputs<'a>(&self, wave: &'a Wave, count: usize) -> Inputs<'a> {
        let mut rows = [wave.pair(0); MAX_SOURCES];
        for (input, &row) in rows.iter_mut().zip(&self.rows).take(count) {
            *input = wave.pair(row);
        }
        Inputs { rows, mask: self.mask.read(wave) }
    }

    /// Puts the first `count` words of a result in the destination, or else in the result rows.
    #[inline(always)]
    fn store(&self, wave: &mut Wave, half: usize, words: [&Half; 2], count: usize) {
        let active = if self.direct.is_some() { (wave.exec() >> (32 * half)) as u32 } else { u32::MAX };
        for (row, words) in (self.direct.unwrap_or(RESULT)..).zip(&words[..count]) {
            let row = wave.half_mut(row, half);
            if active == u32::MAX { *row = **words } else { merge(row, words, 0, active) }
        }
    }

    #[inline(always)]
    fn write_flags(&self, wave: &mut Wave, flags: u64) {
        let active = flags & wave.exec();
        match self.alu.flags {
            [Some(SCC), _] => wave.set_scc(flags & 1 == 1),
            [first, second] => {
                wave.set_mask(first.unwrap_or(NULL), active);
                wave.set_mask(second.unwrap_or(NULL), active);
            }
        }
    }

    /// An instruction that uses the function's portable loop.
    pub fn serial(self) -> Instruction {
        Box::new(move |wave, _| {
            if self.holds(wave) {
                self.run_serially(wave)
            } else {
                self.run_in_another_mode(wave)
            }
            Ok(())
        })
    }

    fn run_serially(&self, wave: &mut Wave) {
        self.stage(wave);
        let Alu { function, error, destination, is_sum, .. } = &self.alu;
        let inputs = self.inputs(wave, self.alu.sources.len());
        let mode = wave.mode();
        let mut results = function.run(&inputs, wave.halves());
        if let (Some(error), Some(destination), 1..) = (error, destination, mode & mode::ROUNDING) {
            rounding::direct(&mut results.rows, &error.run(&inputs, wave.halves()).rows, destination.ty, mode, *is_sum);
        }
        for half in 0..wave.halves() {
            let [low, high] = results.rows.each_ref().map(|row| &row.as_chunks().0[half]);
            self.store(wave, half, [low, high], destination.map_or(0, |it| it.ty.bits().div_ceil(32) as usize));
        }
        for stage in &self.after {
            stage(wave);
        }
        self.write_flags(wave, results.flags);
    }

    #[cold]
    fn run_in_another_mode(&self, wave: &mut Wave) {
        let mut alu = self.alu.clone();
        if wave.mode() & mode::INDEX_VGPRS != 0 {
            index(&mut alu, wave);
        }
        Self::new(alu, wave.mode()).run_serially(wave);
    }
}

/// Adds M0's index to the VGPRs that it selects. Past the last one, they read `v0` and write nothing.
fn index(alu: &mut Alu, wave: &Wave) {
    let index = wave.word(M0) as u16 & 0xff;
    let selected = wave.word(M0) >> 12;
    let offset = |row: u16| Some(row + index).filter(|&row| row < wave.vgprs);
    for (position, source) in alu.sources.iter_mut().enumerate().take(3) {
        if let (Origin::Rows(row @ ..FIRST_AGPR), 1) = (source.origin, selected >> position & 1) {
            source.origin = Origin::Rows(offset(row).unwrap_or(0));
        }
    }
    if let Some(destination) = &mut alu.destination
        && let (Place::Rows(row @ ..FIRST_AGPR), 1) = (destination.place, selected >> 3 & 1)
    {
        destination.place = offset(row).map_or(Place::Scalar(NULL), Place::Rows);
    }
}

vectorized! {
    /// An instruction that runs on the host's vector units. The closure has the features of the function around it.
    pub(super) fn vectorize[P, F: LaneFunction<P>](function: F, plan: Plan) -> Instruction {
        Box::new(move |wave, _| {
            if !plan.holds(wave) {
                plan.run_in_another_mode(wave);
                return Ok(());
            }
            plan.stage(wave);
            let mut flags = 0;
            for half in 0..wave.halves() {
                let inputs = plan.inputs(wave, F::SOURCES.len());
                let mut low = [0; 32];
                let mut high = [0; 32];
                let mut half_flags = 0;
                for lane in 0..32 {
                    let result = function.at(&inputs, half, lane);
                    (low[lane], high[lane]) = (result.low, result.high);
                    half_flags |= u32::from(result.flag).wrapping_neg() & 1 << lane;
                }
                flags |= u64::from(half_flags) << (32 * half);
                plan.store(wave, half, [&low, &high], F::Result::VALUE.map_or(0, |ty| ty.bits() as usize / 32));
            }
            for stage in &plan.after {
                stage(wave);
            }
            if F::Result::FLAG {
                plan.write_flags(wave, flags);
            }
            Ok(())
        })
    }
}
