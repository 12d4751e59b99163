//! Finds the commands' order and places that take the least memory, and makes them fit a limit.

use executable::{Base, MemoryLimit, Signature};

use super::assign::{self, Places};
use super::evict::{self, Means};
use super::order::{self, MIN_COPY_BYTES, STRATEGIES};
use super::scopes::Scopes;
use super::{double_buffer, horizontal, liveness, overlap};
use crate::command::{ArrayId, Arrays, Command};
use crate::error::Error;

/// Another order than the source's has to save this part of the temporaries, and this many bytes.
const MIN_SAVED_FRACTION: u64 = 32;
const MIN_SAVED_BYTES: u64 = 256 << 10;
/// In such an order, small launches that wait to share a dispatch may keep this much alive.
const HELD_BYTES: u64 = 8 << 20;
/// Exchanges that overlap kernels may add this part to a program's memory, or [`MIN_OVERLAP_BYTES`] if that is more.
const OVERLAP_FRACTION: u64 = 8;
const MIN_OVERLAP_BYTES: u64 = 16 << 20;
/// A program that is made to fit leaves this part of the limit for the allocator's rounding.
const SLACK_FRACTION: u64 = 64;
/// Eviction counts live bytes, and the gaps between arrays come on top. It is tried with these shares of the room.
const SHARES: [f64; 7] = [1.0, 0.92, 0.82, 0.7, 0.55, 0.4, 0.25];

/// Commands in their final form, with their arrays' places.
pub struct Placed {
    pub commands: Vec<Command>,
    pub places: Places,
    /// Whether values are computed again or spilled.
    pub is_squeezed: bool,
    pub fits: bool,
}

pub struct Search<'a> {
    pub arrays: &'a Arrays,
    pub signature: &'a Signature,
    pub results: &'a [ArrayId],
    /// Whether temporaries may lie in the memory of results.
    pub shelters: bool,
}

impl Search<'_> {
    pub fn run(mut self, source: &[Command], limit: Option<MemoryLimit>) -> Result<Placed, Error> {
        let (ordered, best) = self.best_order(source)?;
        let fixed = self.signature.memory_use().on_device().saturating_add(self.arrays.constant_bytes());
        let limit = limit.unwrap_or(MemoryLimit { device_bytes: u64::MAX, may_spill: false });
        let usable = limit.device_bytes - limit.device_bytes / SLACK_FRACTION;
        let room = usable.saturating_sub(fixed);
        if fixed.saturating_add(best.places.temporary_bytes) <= limit.device_bytes {
            return Ok(self.overlap(best, room));
        }
        let means = if limit.may_spill { Means::CheapRecomputing } else { Means::Recomputing };
        if fixed < usable
            && let Some(squeezed) = self.squeeze(&ordered, room, means)?
        {
            return Ok(self.overlap(squeezed, room));
        }
        if limit.may_spill {
            // Results may be spilled as the program runs, and temporaries are better off than arguments on the device.
            self.shelters = false;
            let plain = self.place(ordered.clone(), HELD_BYTES)?;
            let pinnable = pinnable_results(&plain, self.results.len());
            let staying = self.results.iter().zip(pinnable).filter(|(_, is_pinnable)| !is_pinnable);
            let staying =
                staying.fold(self.arrays.constant_bytes(), |sum, (&id, _)| sum.saturating_add(self.arrays.bytes(id)));
            let most = usable.saturating_sub(staying);
            for room in [room.max(most / 2), most].into_iter().filter(|_| most > 0) {
                if plain.places.temporary_bytes <= room {
                    return Ok(self.overlap(plain, room));
                }
                if let Some(squeezed) = self.squeeze(&ordered, room, Means::Spilling)? {
                    return Ok(self.overlap(squeezed, room));
                }
            }
            self.shelters = true;
        }
        Ok(Placed { fits: false, ..self.overlap(best, u64::MAX) })
    }

    fn assign(&self, commands: &[Command], shelters: bool) -> Result<Places, Error> {
        assign::assign(&self.arrays.storage(), liveness::analyse(commands, self.results), shelters)
    }

    /// `held_bytes` is for [`horizontal::fuse`].
    fn place(&self, ordered: Vec<Command>, held_bytes: u64) -> Result<Placed, Error> {
        let commands = double_buffer::alternate(horizontal::fuse(ordered, self.arrays, held_bytes), self.arrays);
        Ok(Placed { places: self.assign(&commands, self.shelters)?, commands, is_squeezed: false, fits: true })
    }

    /// The commands in the best order, and what they then come to.
    fn best_order(&self, source: &[Command]) -> Result<(Vec<Command>, Placed), Error> {
        let mut ordered = order::reorder(source, self.arrays, None, &mut Vec::new());
        let mut best = self.place(ordered.clone(), u64::MAX)?;
        let first = best.places.temporary_bytes;
        let first_copied = copied_bytes(&best.commands, &best.places);
        let mut best_copied = first_copied;
        let mut tried = Vec::new();
        for strategy in STRATEGIES.into_iter().filter(|_| first > MIN_SAVED_BYTES || first_copied > 0.0) {
            let mut trace = Vec::new();
            let other = order::reorder(source, self.arrays, Some(strategy), &mut trace);
            if tried.contains(&trace) {
                continue;
            }
            tried.push(trace);
            let Ok(placed) = self.place(other.clone(), HELD_BYTES) else { continue };
            let bytes = placed.places.temporary_bytes;
            let least = best.places.temporary_bytes;
            let margin = (least / MIN_SAVED_FRACTION).max(MIN_SAVED_BYTES);
            let copied = copied_bytes(&placed.commands, &placed.places);
            // A copy that a loop makes in every iteration is too high a price for one array.
            let saves_memory = bytes + margin <= least && copied <= first_copied + 2.0 * (first - bytes) as f64;
            if saves_memory || bytes <= least && copied < best_copied {
                ordered = other;
                best = placed;
                best_copied = copied;
            }
        }
        Ok((ordered, best))
    }

    /// The commands with temporaries of no more than `room`, if eviction can do that.
    fn squeeze(&self, ordered: &[Command], room: u64, means: Means) -> Result<Option<Placed>, Error> {
        let places = self.assign(ordered, false)?;
        let scopes = Scopes::new(ordered, self.arrays, &places);
        for share in SHARES {
            let budget = (room as f64 * share) as u64;
            let commands = if means == Means::Spilling {
                let rest = scopes.banish(ordered.to_vec(), budget, &atomic_arrays(ordered));
                evict::evict(&rest, &Scopes::new(&rest, self.arrays, &places), budget, means)
            } else {
                evict::evict(ordered, &scopes, budget, means)
            };
            let placed = self.place(commands, room / SLACK_FRACTION)?;
            if placed.places.temporary_bytes <= room {
                return Ok(Some(Placed { is_squeezed: true, ..placed }));
            }
        }
        Ok(None)
    }

    /// Lets exchanges and transfers run beside kernels, with temporaries of no more than `room`.
    fn overlap(&self, placed: Placed, room: u64) -> Placed {
        let least = placed.places.temporary_bytes;
        let has_exchange = overlap::has_exchange(&placed.commands);
        let mut wanted = overlap::transfer_bytes(&placed.commands, self.arrays);
        if has_exchange {
            let used = self.signature.memory_use();
            let total = used.arguments.saturating_add(used.results).saturating_add(least);
            wanted = wanted.max(total / OVERLAP_FRACTION).max(MIN_OVERLAP_BYTES);
        } else if wanted == 0 {
            return placed;
        }
        let budget = wanted.min(room.saturating_sub(least));
        // The pass counts live bytes, and the gaps between arrays come on top.
        let most = if has_exchange { wanted + wanted / 4 } else { 2 * wanted };
        let most = most.min(room.saturating_sub(least));
        for allowance in [budget, budget / 2, 0] {
            let commands = overlap::spread(&placed.commands, self.arrays, allowance);
            let places = self.assign(&commands, self.shelters).ok();
            if let Some(places) = places.filter(|places| places.temporary_bytes <= least + most) {
                return Placed { commands, places, ..placed };
            }
        }
        placed
    }
}

/// What the larger copies move in a run, if each loop that the host decides takes a few iterations.
fn copied_bytes(commands: &[Command], places: &Places) -> f64 {
    const ITERATIONS: f64 = 8.0;
    let of_command = |command: &Command| {
        let times = match *command {
            Command::Copy { from, to } if places.slices[from] != places.slices[to] => {
                let bytes = places.slices[to].size;
                return if bytes >= MIN_COPY_BYTES { bytes as f64 } else { 0.0 };
            }
            Command::Repeat { count, .. } => count as f64,
            Command::While { .. } => ITERATIONS,
            _ => 1.0,
        };
        times * command.nested().into_iter().map(|inner| copied_bytes(inner, places)).sum::<f64>()
    };
    commands.iter().map(of_command).sum()
}

fn atomic_arrays(commands: &[Command]) -> Vec<ArrayId> {
    let mut found = Vec::new();
    for command in commands {
        command.walk(&mut |inner| match inner {
            Command::Launch(launch) => found.extend(launch.parts.iter().flat_map(|part| part.atomic_arguments())),
            // Its kernels are not known.
            Command::Call(call) => found.extend(call.arrays()),
            _ => {}
        });
    }
    found
}

/// For each result, whether no atomic touches its memory.
pub fn pinnable_results(placed: &Placed, count: usize) -> Vec<bool> {
    let mut are_pinnable = vec![true; count];
    for id in atomic_arrays(&placed.commands) {
        if let Base::Result(number) = placed.places.slices[id].base {
            are_pinnable[number as usize] = false;
        }
    }
    are_pinnable
}
