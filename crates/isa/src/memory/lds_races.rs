//! Finds races in LDS: two waves touch one byte with no barrier between them, and at least one changes it.
//!
//! Atomics do not race with each other. Nor do stores of the value that another wave has just stored, which Triton
//! emits wherever a tensor is replicated over waves. A compare-and-swap counts as a read, since LLVM starts its loops
//! with a plain load of what other waves may be swapping.

use super::lds::Access;
use super::transfer::{Kind, Shape, Transfer};
use crate::bits::{lanes_of, low_bits};
use crate::fault::FaultKind;
use crate::registers::Row;
use crate::wave::{Step, Stop};

/// Who has touched a byte: nobody, a wave's index plus one, or several waves.
type Party = u8;
const NOBODY: Party = 0;
const SEVERAL: Party = 0xff;

/// What has happened to the four bytes of a word since the last barrier.
#[derive(Clone, Copy, Default)]
struct History {
    epoch: u32,
    readers: [Party; 4],
    writers: [Party; 4],
    updaters: [Party; 4],
}

#[derive(Default)]
pub(super) struct Shadow {
    words: Vec<History>,
    /// A history of any other epoch is stale.
    epoch: u32,
    /// LDS is cut into 64 blocks of `1 << block_shift` bytes. These masks have those that may have been changed in
    /// this epoch, and those that the deferred reads may touch.
    block_shift: u32,
    changed: u64,
    deferred_blocks: u64,
    /// Reads that cannot race with anything so far. Most never need to enter the histories.
    deferred: Vec<Read>,
}

struct Read {
    offsets: Row,
    lanes: u64,
    bytes: usize,
    wave: u32,
    blocks: u64,
}

const MAX_DEFERRED: usize = 4096;

fn join(party: &mut Party, wave: Party) {
    *party = if *party == NOBODY || *party == wave { wave } else { SEVERAL };
}

impl Shadow {
    pub fn cover(&mut self, bytes: usize) {
        self.words.resize(self.words.len().max(bytes.div_ceil(4)), History::default());
        self.block_shift = bytes.div_ceil(64).next_power_of_two().trailing_zeros();
    }

    /// Nothing before this point races with anything after it.
    pub fn forget(&mut self) {
        self.changed = 0;
        self.deferred_blocks = 0;
        self.deferred.clear();
        self.epoch = self.epoch.wrapping_add(1);
        if self.epoch == 0 {
            self.words.fill(History::default());
        }
    }

    /// Checks and notes a transfer that is about to happen, whose offsets lie in `span`. `repeats` tells whether a
    /// lane's store leaves the byte at an offset as it is.
    #[inline(always)]
    pub fn record(&mut self, access: &Access, span: [u32; 2], repeats: &dyn Fn(usize, usize) -> bool) -> Step {
        let Access { transfer, offsets, lanes, wave } = *access;
        let block = |offset: usize| (offset >> self.block_shift).min(63) as u32;
        let blocks = low_bits(block(span[1] as usize + transfer.bytes()) + 1) & !low_bits(block(span[0] as usize));
        if transfer.writes() {
            self.changed |= blocks;
            if self.deferred_blocks & blocks != 0 {
                self.enter_deferred(blocks)?;
            }
        } else if self.changed & blocks == 0 && self.deferred.len() < MAX_DEFERRED {
            self.deferred_blocks |= blocks;
            self.deferred.push(Read { offsets: *offsets, lanes, bytes: transfer.bytes(), wave, blocks });
            return Ok(());
        }
        self.enter(access, repeats)
    }

    /// Enters the deferred reads that may touch some blocks.
    fn enter_deferred(&mut self, blocks: u64) -> Step {
        let mut deferred = std::mem::take(&mut self.deferred);
        for Read { offsets, lanes, bytes, wave, .. } in deferred.extract_if(.., |read| read.blocks & blocks != 0) {
            let transfer = Transfer::Load { row: 0, shape: Shape::plain(bytes) };
            self.enter(&Access { transfer: &transfer, offsets: &offsets, lanes, wave }, &|_, _| false)?;
        }
        self.deferred = deferred;
        self.deferred_blocks &= !blocks;
        Ok(())
    }

    fn enter(&mut self, access: &Access, repeats: &dyn Fn(usize, usize) -> bool) -> Step {
        let Access { transfer, offsets, lanes, wave } = *access;
        let me = wave as Party + 1;
        let bytes = transfer.bytes();
        let epoch = self.epoch;
        for lane in lanes_of(lanes) {
            let start = offsets[lane] as usize;
            let is_plain = if (start | bytes).is_multiple_of(4) {
                let words = &mut self.words[start / 4..][..bytes / 4];
                words.iter_mut().all(|word| word.of(epoch).record_plainly(transfer, me, u32::MAX))
            } else {
                let mask = (low_bits(8 * bytes.min(4) as u32) as u32) << (8 * (start % 4));
                start % 4 + bytes <= 4 && self.words[start / 4].of(epoch).record_plainly(transfer, me, mask)
            };
            for offset in (start..start + bytes).take_while(|_| !is_plain) {
                let history = self.words[offset / 4].of(epoch);
                let outcome = history.record_byte(transfer, me, offset % 4, || repeats(lane, offset));
                outcome.map_err(|(kind, other)| race(transfer, lane, start, kind, other))?;
            }
        }
        Ok(())
    }
}

#[cold]
fn race(transfer: &Transfer, lane: usize, offset: usize, kind: Kind, other: Party) -> Stop {
    let other = if other == SEVERAL { "another wave".into() } else { format!("wave {}", other - 1) };
    let access = transfer.describe();
    Stop::fault(
        FaultKind::LdsRace,
        lane,
        format!("{access} at offset {offset} follows {kind} by {other} with no barrier"),
    )
}

impl History {
    #[inline(always)]
    fn of(&mut self, epoch: u32) -> &mut Self {
        if self.epoch != epoch {
            *self = Self { epoch, ..Self::default() };
        }
        self
    }

    /// Deals with all the bytes of `mask` at once, if they plainly do not race. Tells whether it did.
    #[inline(always)]
    fn record_plainly(&mut self, transfer: &Transfer, me: Party, mask: u32) -> bool {
        let mine = u32::from_le_bytes([me; 4]) & mask;
        let [readers, writers, updaters] = [self.readers, self.writers, self.updaters].map(u32::from_le_bytes);
        let is_private = |parties: u32| (parties & mask == 0) | (parties & mask == mine);
        if !is_private(writers) | (updaters & mask != 0) {
            return false;
        }
        match transfer {
            Transfer::Load { .. } if is_private(readers) => self.readers = (readers | mine).to_le_bytes(),
            Transfer::Load { .. } if mask == u32::MAX && readers == readers.rotate_left(8) => {
                self.readers = [SEVERAL; 4]
            }
            Transfer::Load { .. } => return readers & mask == mask,
            Transfer::Store { .. } if is_private(readers) => self.writers = (writers | mine).to_le_bytes(),
            _ => return false,
        }
        true
    }

    /// On a race, gives what the other party did. `repeats` tells whether a store leaves the byte as it is.
    fn record_byte(
        &mut self,
        transfer: &Transfer,
        me: Party,
        byte: usize,
        repeats: impl Fn() -> bool,
    ) -> Result<(), (Kind, Party)> {
        let reader = &mut self.readers[byte];
        let writer = &mut self.writers[byte];
        let updater = &mut self.updaters[byte];
        let alone = |kind, party: Party| if party == NOBODY || party == me { Ok(()) } else { Err((kind, party)) };
        match transfer {
            Transfer::Load { .. } => {
                alone(Kind::Update, *updater)?;
                // Several writers all wrote one value, and the reader may be any of them.
                if *writer != SEVERAL {
                    alone(Kind::Write, *writer)?;
                }
                join(reader, me);
            }
            Transfer::Store { .. } => {
                alone(Kind::Update, *updater)?;
                if *writer == NOBODY || !repeats() {
                    alone(Kind::Write, *writer)?;
                    alone(Kind::Read, *reader)?;
                }
                join(writer, me);
            }
            Transfer::Atomic(atomic) if atomic.is_compare_and_swap => {
                alone(Kind::Write, *writer)?;
                join(reader, me);
            }
            Transfer::Atomic(_) => {
                alone(Kind::Write, *writer)?;
                alone(Kind::Read, *reader)?;
                join(updater, me);
            }
        }
        Ok(())
    }
}
