//! Finds the instructions that use a register while a load into it may still be in flight, and the barriers that a
//! store to LDS may outlast.
//!
//! A simulated access is over at once, so running the code cannot show a missing `s_waitcnt`. This follows the accesses
//! along every path of the listing instead, as the compiler that placed the waits did.

use std::collections::BTreeMap;

use super::take_cache_policy;
use crate::family::Family;
use crate::fault::FaultKind;
use crate::listing::{Line, branch_target, index_at};
use crate::registers::NULL;
use crate::syntax::{Syntax, Value, parse_integer, split_mnemonic};
use crate::wave::{Instruction, failing};

/// What counts the accesses in flight. Those of vector memory and of LDS each end in order, and scalar ones in any.
#[derive(Clone, Copy, PartialEq)]
enum Counter {
    Vector,
    Lds,
    Scalar,
}

/// What one instruction means to the accesses in flight.
#[derive(Default)]
struct Effect {
    /// It waits until at most this many accesses are in flight.
    waits: Vec<(Counter, i64)>,
    operands: Vec<Value>,
    /// The counters that it adds to. The first is that of its result.
    counters: &'static [Counter],
    /// Whether its first operand takes a result from memory.
    loads: bool,
    /// Whether that result is half a register. The other half may be used meanwhile, so such a load is not followed.
    loads_half: bool,
    /// Whether it loads from global memory straight into LDS.
    loads_into_lds: bool,
    writes_lds: bool,
    /// Whether it tells the other waves that this one has reached a barrier.
    arrives: bool,
    /// The index of the line that it may branch to.
    target: Option<usize>,
    /// Whether the next line is reached only from elsewhere. A function waits for everything before it returns.
    ends_path: bool,
}

/// By the line of each access in flight, the fewest accesses that its counter may have counted since.
type InFlight = BTreeMap<usize, i64>;

/// Makes the instructions of a listing fail where they come too early.
pub(crate) fn add_checks(listing: &[Line], family: Family, instructions: &mut [Option<Instruction>]) {
    let effects: Vec<_> = listing.iter().map(|line| Effect::of(line, listing, family)).collect();
    if effects.iter().any(|effect| effect.loads_into_lds) {
        for (effect, instruction) in effects.iter().zip(&mut *instructions) {
            *instruction = effect.counting(instruction.take());
        }
    }
    for (index, access) in early_uses(&effects) {
        let Line { text, offset, .. } = &listing[access];
        let outcome = if effects[index].arrives { "written to LDS" } else { "delivered its result" };
        let detail = format!("`{text}` at {offset:#x} may not have {outcome} yet");
        instructions[index] = Some(failing(FaultKind::MissingWait, detail));
    }
}

/// The index of each line that comes too early, with that of the access which it should have waited for.
fn early_uses(effects: &[Effect]) -> BTreeMap<usize, usize> {
    let (mut found, mut arriving) = (BTreeMap::new(), BTreeMap::<usize, InFlight>::new());
    loop {
        let mut in_flight = InFlight::new();
        let mut is_settled = true;
        for (index, effect) in effects.iter().enumerate() {
            if let Some(by_branch) = arriving.get(&index) {
                join(&mut in_flight, by_branch);
            }
            if let Some(&access) = in_flight.keys().find(|&&access| effect.needs(&effects[access])) {
                found.insert(index, access);
            }
            in_flight.retain(|&access, since| effect.leaves_in_flight(effects[access].counters[0], since));
            if effect.fills_registers() || effect.writes_lds {
                in_flight.insert(index, 0);
            }
            if let Some(target) = effect.target {
                let has_changed = join(arriving.entry(target).or_default(), &in_flight);
                is_settled &= !has_changed || target > index;
            }
            if effect.ends_path {
                in_flight.clear();
            }
        }
        if is_settled {
            return found;
        }
    }
}

/// Adds what is in flight on another path, and tells whether that was news.
fn join(known: &mut InFlight, other: &InFlight) -> bool {
    let mut has_changed = false;
    for (&access, &since) in other {
        let fewest = known.entry(access).or_insert(i64::MAX);
        has_changed |= since < *fewest;
        *fewest = since.min(*fewest);
    }
    has_changed
}

impl Effect {
    fn of(line: &Line, listing: &[Line], family: Family) -> Self {
        let (mnemonic, rest) = split_mnemonic(&line.text);
        if mnemonic.starts_with("s_wait") {
            return Self { waits: waits(mnemonic, rest), ..Self::default() };
        }
        let branches = mnemonic == "s_branch" || mnemonic.starts_with("s_cbranch_");
        let departures = ["s_branch", "s_endpgm", "s_trap", "s_setpc_b64", "s_swappc_b64", "s_call_b64"];
        let mut effect = Self {
            target: branches.then(|| index_at(listing, branch_target(line))).flatten(),
            ends_path: departures.contains(&mnemonic),
            arrives: matches!(mnemonic, "s_barrier" | "s_barrier_signal"),
            ..Self::default()
        };
        for mut syntax in line.text.split(" :: ").flat_map(Syntax::parse) {
            effect.operands.extend(syntax.operands.iter().map(|operand| operand.value));
            effect.note_access(&mut syntax, family);
        }
        effect.loads &= !effect.operands.is_empty();
        effect
    }

    /// Notes what an instruction does in memory.
    fn note_access(&mut self, syntax: &mut Syntax, family: Family) {
        let mnemonic = syntax.mnemonic;
        let has = |parts: &[&str]| parts.iter().any(|part| mnemonic.contains(part));
        self.loads_half = has(&["_d16"]);
        match mnemonic.split_once('_').unwrap_or_default().0 {
            "s" if has(&["_load_"]) => {
                self.counters = &[Counter::Scalar];
                self.loads = true;
            }
            "ds" => {
                let only_reads = has(&["read", "load", "permute", "swizzle"]);
                self.counters = &[Counter::Lds];
                self.loads = only_reads || has(&["_rtn"]);
                self.writes_lds = !only_reads && mnemonic != "ds_nop";
            }
            unit @ ("global" | "scratch" | "buffer" | "flat") => {
                let returns = has(&["load"]) || has(&["atomic"]) && take_cache_policy(syntax).returns;
                // RDNA counts what returns nothing apart.
                let is_apart = family.is_rdna() && !returns && has(&["store", "atomic"]);
                let counters = if unit == "flat" { &[Counter::Vector, Counter::Lds][..] } else { &[Counter::Vector] };
                self.counters = &counters[is_apart.into()..];
                self.loads_into_lds = has(&["_lds"]) || syntax.flag("lds");
                self.loads = returns && !self.loads_into_lds;
            }
            _ => {}
        }
    }

    fn fills_registers(&self) -> bool {
        self.loads && !self.loads_half
    }

    /// Whether an earlier access must have ended. A load may overwrite the result of one that is sure to end first.
    fn needs(&self, earlier: &Effect) -> bool {
        if self.arrives {
            return earlier.writes_lds;
        }
        let counter = earlier.counters[0];
        let follows = self.loads && self.counters[0] == counter && counter != Counter::Scalar;
        let used = &self.operands[follows.into()..];
        earlier.fills_registers() && used.iter().any(|&operand| overlap(operand, earlier.operands[0]))
    }

    /// Makes an instruction keep `vmcnt` as it runs, which the check of loads into LDS needs.
    fn counting(&self, instruction: Option<Instruction>) -> Option<Instruction> {
        if let Some(&(_, in_flight)) = self.waits.iter().find(|(counter, _)| *counter == Counter::Vector) {
            return Some(Box::new(move |wave, workgroup| {
                workgroup.lds.loads.wait(wave.index, in_flight as u64);
                instruction.as_ref().map_or(Ok(()), |instruction| instruction(wave, workgroup))
            }));
        }
        let instruction = instruction?;
        if !self.counters.contains(&Counter::Vector) {
            return Some(instruction);
        }
        Some(Box::new(move |wave, workgroup| {
            workgroup.lds.loads.count_access(wave.index);
            instruction(wave, workgroup)
        }))
    }

    /// Brings the count of an access up to date, and tells whether the access may still be in flight afterwards.
    fn leaves_in_flight(&self, counter: Counter, since: &mut i64) -> bool {
        *since += i64::from(counter != Counter::Scalar && self.counters.contains(&counter));
        !self.waits.iter().any(|&(waited, most)| waited == counter && most <= *since)
    }
}

/// From `s_waitcnt vmcnt(1) lgkmcnt(0)`, gfx10's `s_waitcnt_vmcnt null, 0x1`, or gfx12's `s_wait_loadcnt 0x1`.
fn waits(mnemonic: &str, operands: &str) -> Vec<(Counter, i64)> {
    let number = operands.rsplit(' ').next().and_then(parse_integer).unwrap_or(0);
    let named = |name: &str| parse_integer(operands.split_once(name)?.1.strip_prefix('(')?.split_once(')')?.0);
    let (vector, lds, scalar) = match mnemonic {
        "s_waitcnt" => (named("vmcnt"), named("lgkmcnt"), named("lgkmcnt")),
        "s_waitcnt_vmcnt" | "s_wait_loadcnt" => (Some(number), None, None),
        "s_waitcnt_lgkmcnt" => (None, Some(number), Some(number)),
        "s_wait_dscnt" => (None, Some(number), None),
        "s_wait_kmcnt" => (None, None, Some(number)),
        "s_wait_loadcnt_dscnt" => (Some(number >> 8 & 63), Some(number & 63), None),
        "s_wait_storecnt_dscnt" => (None, Some(number & 63), None),
        "s_wait_idle" => (Some(0), Some(0), Some(0)),
        _ => (None, None, None),
    };
    let limits = [(Counter::Vector, vector), (Counter::Lds, lds), (Counter::Scalar, scalar)];
    limits.into_iter().filter_map(|(counter, most)| Some((counter, most?))).collect()
}

fn overlap(a: Value, b: Value) -> bool {
    match (a, b) {
        (Value::Scalar { first, .. }, _) if first == NULL.into() => false,
        (Value::Vector { first: a, count: m }, Value::Vector { first: b, count: n })
        | (Value::Scalar { first: a, count: m }, Value::Scalar { first: b, count: n }) => a < b + n && b < a + m,
        _ => false,
    }
}
