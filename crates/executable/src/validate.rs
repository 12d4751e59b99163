//! The rules that an executable obeys, on which the executor relies without checking again.
//!
//! - Sizes fit in 63 bits; layouts and tilings are permutations.
//! - A result aliases a donated parameter of its size, and no other result aliases that one.
//! - Every slice lies within its base, which is not an aliased parameter; steps write only results and temporaries.
//! - Launches name a kernel, and keep within HIP's limits.
//! - Exchanges name devices of the run, and their slices have the sizes that their groups imply.
//! - A sum has its kernel and its scratch, and rows that keep their alignment.
//! - A transfer that sweeps stands directly in a counted loop, and stays within its bases.
//! - An exchange or a transfer that is started is done in the same list of steps, and no other has its ticket meanwhile.
//! - The headers of a code object point within it.

use std::collections::HashSet;

use target::TargetId;

use crate::{
    ALIGNMENT, Array, Base, Error, Exchange, ExchangeKernels, Executable, MAX_PEERS, MemoryKind, Schedule, Signature,
    Slice, Step, Variant, is_whole_elf,
};

/// How deeply loops and branches may nest: as deeply as in any program that is read, and in the loops that its ops become.
pub const MAX_NESTING: usize = 288;

const MAX_DEVICES: usize = 1 << 16;
const MAX_BYTES: u64 = i64::MAX as u64;
/// The most workgroups along the second and third axes.
const MAX_GRID_HEIGHT: u32 = 65535;
const MAX_THREADS: u32 = 1024;
/// The pointers that fit HIP's 4 KiB of kernel arguments.
const MAX_ARGUMENTS: usize = 512;

type Verdict = Result<(), String>;

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}

impl Executable {
    pub fn validate(&self) -> Result<(), Error> {
        check_signature(&self.signature).map_err(Error::Invalid)?;
        let mut targets = HashSet::new();
        for variant in &self.variants {
            if !targets.insert(&variant.target) {
                return Err(Error::Invalid(format!("it has two variants for {}", variant.target)));
            }
            variant.validate(&self.signature)?;
        }
        Ok(())
    }
}

impl Variant {
    /// Validates this against a signature that is itself valid.
    pub fn validate(&self, signature: &Signature) -> Result<(), Error> {
        self.target.parse::<TargetId>().map_err(|why| Error::Invalid(why.to_string()))?;
        check_variant(self, signature)
            .map_err(|why| Error::Invalid(format!("in its variant for {}, {why}", self.target)))
    }
}

fn check_signature(signature: &Signature) -> Verdict {
    require!((1..=MAX_DEVICES).contains(&signature.devices()), "it runs on {} devices", signature.devices());
    let parameters = signature.parameters.iter().map(|parameter| &parameter.array);
    let mut total = 0;
    for array in parameters.chain(signature.results.iter().map(|result| &result.array)) {
        total += checked_bytes(array, signature.partitions)?;
        require!(total <= MAX_BYTES / 2, "its arrays are too large");
    }
    let mut aliased = HashSet::new();
    for (index, result) in signature.results.iter().enumerate() {
        let Some(alias) = result.alias else { continue };
        let parameter = signature.parameters.get(alias as usize);
        let fits = parameter.is_some_and(|p| p.donated && p.array.bytes() == result.array.bytes());
        require!(fits && aliased.insert(alias), "result {index} cannot take over parameter {alias}");
    }
    Ok(())
}

fn checked_bytes(array: &Array, partitions: u32) -> Result<u64, String> {
    let product = |factors: &[u64], start: u64| {
        factors.iter().try_fold(start, |total, &factor| total.checked_mul(factor.max(1)).filter(|&n| n <= MAX_BYTES))
    };
    let shape = &array.ty.shape;
    let rank = array.ty.rank();
    require!(product(shape, array.ty.dtype.bytes().max(1)).is_some(), "an array of shape {shape:?} is too large");
    if let Some(layout) = &array.layout {
        require!(is_permutation(layout.iter().copied(), rank), "{layout:?} is not a layout of rank {rank}");
    }
    if let Some(tiling) = &array.tiling {
        let divides = product(&tiling.tiles, tiling.unreduced).is_some_and(|n| u64::from(partitions).is_multiple_of(n));
        let covers = is_permutation(tiling.devices.iter().map(|&device| device as usize), partitions as usize);
        let fits = tiling.tiles.len() == rank && !tiling.tiles.contains(&0);
        require!(divides && covers && fits, "{tiling:?} does not tile rank {rank} over {partitions} partitions");
    }
    require!(!array.is_packed || array.ty.dtype.bits() == 4, "an array of {} is packed", array.ty);
    Ok(array.bytes())
}

fn is_permutation(numbers: impl Iterator<Item = usize>, count: usize) -> bool {
    let mut sorted: Vec<_> = numbers.collect();
    sorted.sort_unstable();
    sorted.into_iter().eq(0..count)
}

fn check_variant(variant: &Variant, signature: &Signature) -> Verdict {
    let Variant { code_object, schedule, .. } = variant;
    let temporaries = [schedule.temporary_bytes, schedule.host_bytes, schedule.spill_bytes];
    require!(temporaries.iter().all(|&bytes| bytes <= MAX_BYTES), "the temporaries are too large");
    require!(schedule.kernels.is_empty() || !code_object.is_empty(), "the code object is missing");
    // Anything but an ELF file is for HIP to refuse.
    if code_object.starts_with(&object::elf::ELFMAG) {
        require!(is_whole_elf(code_object), "the code object is malformed");
    }
    for kernel in &schedule.kernels {
        require!(!kernel.symbol.contains('\0'), "{:?} is not a symbol", kernel.symbol);
        require!((1..=MAX_THREADS).contains(&kernel.threads), "{} has {} threads", kernel.symbol, kernel.threads);
    }
    let aliased = signature.results.iter().filter_map(|result| result.alias).collect();
    Steps { signature, schedule, aliased }.check(&schedule.steps, None, 0, &mut HashSet::new())
}

struct Steps<'a> {
    signature: &'a Signature,
    schedule: &'a Schedule,
    aliased: HashSet<u32>,
}

impl Steps<'_> {
    /// `parent` is the step that holds them, and `tickets` are those of the exchanges and transfers that are under way.
    fn check(&self, steps: &[Step], parent: Option<&Step>, depth: usize, tickets: &mut HashSet<u32>) -> Verdict {
        require!(depth <= MAX_NESTING, "loops and branches nest more than {MAX_NESTING} deep");
        let mut started = HashSet::new();
        for step in steps {
            self.check_step(step)?;
            let sweeps = matches!(step, Step::Transfer { sweep: Some(_), .. });
            require!(
                !sweeps || matches!(parent, Some(Step::Repeat { .. })),
                "a transfer sweeps outside a counted loop"
            );
            match *step {
                Step::Exchange { ticket: Some(ticket), .. } | Step::Transfer { ticket: Some(ticket), .. } => {
                    require!(tickets.insert(ticket) && started.insert(ticket), "#{ticket} is started twice");
                }
                Step::Done { ticket } => {
                    require!(started.remove(&ticket) && tickets.remove(&ticket), "#{ticket} is not started");
                }
                _ => step.nested().try_for_each(|steps| self.check(steps, Some(step), depth + 1, tickets))?,
            }
        }
        require!(started.is_empty(), "an exchange or a transfer is started and never done");
        Ok(())
    }

    fn check_grid(&self, kernel: u32, grid: [u32; 3], label: &str) -> Verdict {
        let kernel = self.schedule.kernels.get(kernel as usize).ok_or_else(|| format!("{label} has no kernel"))?;
        let work_items = grid.iter().try_fold(kernel.threads, |count, &extent| count.checked_mul(extent));
        let fits = work_items.is_some_and(|count| count > 0) && grid[1].max(grid[2]) <= MAX_GRID_HEIGHT;
        require!(fits, "{label} has the grid {grid:?}, of {} threads each", kernel.threads);
        Ok(())
    }

    fn check_step(&self, step: &Step) -> Verdict {
        match step {
            Step::Launch { kernel, grid, arguments, label } => {
                self.check_grid(*kernel, *grid, label)?;
                require!(arguments.len() <= MAX_ARGUMENTS, "{label} has {} arguments", arguments.len());
                arguments.iter().try_for_each(|slice| self.readable(slice))
            }
            Step::Call { call, arguments, label } => self.check_call(*call, arguments, label),
            Step::Copy { from, to } => {
                require!(from.size == to.size, "a copy has the sizes {} and {}", from.size, to.size);
                self.movable(from, to)
            }
            Step::Transfer { from, to, sweep, .. } => {
                require!(from.size == to.size, "a transfer has the sizes {} and {}", from.size, to.size);
                self.movable(from, to)?;
                let Some(sweep) = sweep else { return Ok(()) };
                let last = sweep.at(sweep.iterations.end.wrapping_sub(1), [*from, *to]);
                let [from, to] =
                    last.ok_or_else(|| format!("a transfer from {from} to {to} cannot go by {sweep:?}"))?;
                self.movable(&from, &to)
            }
            Step::Repeat { .. } | Step::Done { .. } => Ok(()),
            Step::While { predicate, .. } => {
                require!(predicate.size >= 1, "a loop has an empty predicate");
                self.readable(predicate)
            }
            Step::Case { index, branches } => {
                require!(
                    matches!(index.size, 1 | 4..) && !branches.is_empty(),
                    "a case lacks its index or its branches"
                );
                self.readable(index)
            }
            Step::Send { from, .. } => self.readable(from),
            Step::Receive { to, .. } => self.writable(to),
            Step::Exchange { exchange, from, to, kernels, .. } => {
                self.check_exchange(exchange, from.size, to.size)?;
                self.movable(from, to)?;
                self.check_exchange_kernels(exchange, kernels, from, to)
            }
        }
    }

    fn check_call(&self, call: u32, arguments: &[Slice], label: &str) -> Verdict {
        let call = self.schedule.calls.get(call as usize).ok_or_else(|| format!("{label} has no call"))?;
        require!(arguments.len() == call.buffers().count(), "{label} has {} buffers", arguments.len());
        for (number, (slice, ty)) in arguments.iter().zip(call.buffers()).enumerate() {
            let bytes = checked_bytes(&Array::new(ty.clone(), MemoryKind::Device), 1)?;
            require!(slice.size == bytes, "{label} has {} bytes for {ty}", slice.size);
            if number < call.operands.len() { self.readable(slice)? } else { self.writable(slice)? }
        }
        Ok(())
    }

    fn check_exchange(&self, exchange: &Exchange, from: u64, to: u64) -> Verdict {
        let (receivers, sizes_agree): (Vec<u32>, bool) = match exchange {
            Exchange::AllGather { groups } => {
                (groups.concat(), groups.iter().all(|group| from.checked_mul(group.len() as u64) == Some(to)))
            }
            Exchange::ReduceScatter { groups, .. } => {
                (groups.concat(), groups.iter().all(|group| to.checked_mul(group.len() as u64) == Some(from)))
            }
            Exchange::RaggedAllToAll { groups, row_bytes } => {
                (groups.concat(), *row_bytes > 0 && from.is_multiple_of(*row_bytes) && to.is_multiple_of(*row_bytes))
            }
            Exchange::AllReduce { groups, in_parts: false, .. } => (groups.concat(), from == to),
            Exchange::AllToAll { groups } | Exchange::AllReduce { groups, .. } => {
                let divides = |group: &Vec<u32>| !group.is_empty() && from.is_multiple_of(group.len() as u64);
                (groups.concat(), from == to && groups.iter().all(divides))
            }
            Exchange::Permute { pairs } => {
                let known = pairs.iter().all(|&(source, _)| (source as usize) < self.signature.devices());
                require!(known, "{exchange:?} names a device that is not in the run");
                (pairs.iter().map(|&(_, destination)| destination).collect(), from == to)
            }
        };
        require!(sizes_agree, "{exchange:?} cannot turn {from} bytes into {to}");
        let mut seen = HashSet::new();
        let distinct =
            receivers.iter().all(|&device| (device as usize) < self.signature.devices() && seen.insert(device));
        require!(distinct, "{exchange:?} names a device twice, or one that is not in the run");
        Ok(())
    }

    fn check_exchange_kernels(
        &self,
        exchange: &Exchange,
        kernels: &ExchangeKernels,
        from: &Slice,
        to: &Slice,
    ) -> Verdict {
        let name = exchange.name();
        let is_ragged = matches!(exchange, Exchange::RaggedAllToAll { .. });
        require!(kernels.table.is_some() == is_ragged, "{name} lacks its table, or has one that it should not");
        if *kernels == ExchangeKernels::default() && exchange.summed().is_none() {
            return Ok(());
        }
        let members = exchange.groups().first().map_or(0, Vec::len);
        let are_alike = members > 0 && exchange.groups().iter().all(|group| group.len() == members);
        require!(are_alike, "{name} has kernels, and groups that are not of one size");
        require!(kernels.gather.is_none() || members <= MAX_PEERS, "{name} has a kernel that reads {members} peers");
        for kernel in kernels.sum.iter().chain(&kernels.gather) {
            self.check_grid(kernel.kernel, [kernel.workgroups, 1, 1], name)?;
        }
        if let Some(table) = &kernels.table {
            let fits = table.size > 0 && table.size.is_multiple_of(2 * crate::SLICE_BYTES * members as u64);
            require!(fits, "{name} has a table of {} bytes for {members} members", table.size);
            self.movable(table, to)?;
        }
        let row = from.size / members as u64;
        let is_aligned = !exchange.splits() || row.is_multiple_of(ALIGNMENT);
        require!(is_aligned, "{name} has kernels, and rows of {row} bytes");
        let Some(needed) = crate::scratch_bytes(exchange, from.size) else {
            require!(kernels.scratch.is_none(), "{name} needs no scratch");
            return Ok(());
        };
        let scratch = kernels.scratch.filter(|scratch| scratch.size == needed && kernels.sum.is_some());
        let scratch = scratch.ok_or_else(|| format!("{name} lacks its kernel, or {needed} bytes of scratch"))?;
        self.movable(from, &scratch)?;
        self.movable(to, &scratch)
    }

    fn readable(&self, slice: &Slice) -> Verdict {
        let capacity = match slice.base {
            Base::Parameter(index) if self.aliased.contains(&index) => None,
            Base::Parameter(index) => self.signature.parameters.get(index as usize).map(|p| p.array.bytes()),
            Base::Result(index) => self.signature.results.get(index as usize).map(|r| r.array.bytes()),
            Base::Constants => Some(self.schedule.constants.len() as u64),
            Base::Temporaries => Some(self.schedule.temporary_bytes),
            Base::DeviceIndex => Some(4),
            Base::Host => Some(self.schedule.host_bytes),
            Base::Spill => Some(self.schedule.spill_bytes),
        };
        let capacity = capacity.ok_or_else(|| format!("{:?} is missing or taken over by a result", slice.base))?;
        let fits = slice.offset.checked_add(slice.size).is_some_and(|end| end <= capacity);
        require!(fits, "{slice:?} lies outside its {capacity} bytes");
        Ok(())
    }

    fn writable(&self, slice: &Slice) -> Verdict {
        let is_writable = matches!(slice.base, Base::Result(_) | Base::Temporaries | Base::Host | Base::Spill);
        require!(is_writable, "{:?} is written", slice.base);
        self.readable(slice)
    }

    fn movable(&self, from: &Slice, to: &Slice) -> Verdict {
        self.readable(from)?;
        self.writable(to)?;
        let apart = from.base != to.base || from.offset + from.size <= to.offset || to.offset + to.size <= from.offset;
        require!(apart, "{from:?} overlaps {to:?}");
        Ok(())
    }
}
