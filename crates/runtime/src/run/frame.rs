//! The memory of one device's share of a run.

use std::fmt::Write;
use std::sync::Arc;

use executable::{Base, MemoryKind, Slice};
use hip::Address;
use smallvec::SmallVec;

use super::arguments::Arguments;
use crate::contents::{Filled, Storage};
use crate::error::Bytes;
use crate::fence::Fence;
use crate::loaded::Loaded;
use crate::memory::Allocation;
use crate::profiler::Route;
use crate::{Device, Error, Program, Result};

pub struct Frame {
    pub loaded: Arc<Loaded>,
    pub index: usize,
    arguments: SmallVec<[Arc<Storage>; 4]>,
    results: SmallVec<[Output; 2]>,
    temporaries: Allocation,
    /// Those that are offloaded and those that are spilled. Most runs have neither, and a small frame is quicker to move.
    in_host: Option<Box<[Allocation; 2]>>,
    inputs: Fence,
}

struct Output {
    storage: Arc<Storage>,
    /// The device memory that kernels write in place of a result in pinned memory, if they cannot write that.
    stand_in: Option<Box<Allocation>>,
}

impl Output {
    #[inline]
    fn address(&self) -> Address {
        self.stand_in.as_ref().map_or_else(|| self.storage.address(), |own| own.address())
    }
}

impl Frame {
    /// Allocates everything, and enqueues nothing of the run. The arguments are no longer pending.
    #[inline]
    pub fn new(program: &Program, arguments: &Arguments) -> Result<Self> {
        match Self::allocate(program.on(&arguments.device)?, arguments) {
            Err(full @ Error::OutOfMemory(_)) => Self::allocate_less(program, arguments, full),
            outcome => outcome,
        }
    }

    /// Tries a variant that fits the room which the device has now.
    #[cold]
    fn allocate_less(program: &Program, arguments: &Arguments, full: Error) -> Result<Self> {
        let loaded = &program.on(&arguments.device)?;
        let Some(smaller) = program.refit(loaded) else { return Err(explain(full, loaded)) };
        Self::allocate(Arc::clone(&smaller), arguments).map_err(|why| explain(why, &smaller))
    }

    /// Where the device spills, what must be on it is allocated first, and what else is used most comes next.
    #[inline]
    fn allocate(loaded: Arc<Loaded>, arguments: &Arguments) -> Result<Self> {
        let device = &arguments.device;
        let schedule = loaded.schedule();
        let spill = device.spill();
        let now = spill.map_or(u64::MAX, |spill| spill.now());
        if spill.is_some() {
            for argument in &arguments.list {
                argument.contents.note_use(now);
            }
        }
        let spilled = match spill {
            Some(spill) => spill.allocate(device, schedule.spill_bytes)?,
            None if schedule.spill_bytes > 0 => {
                return Err(Error::OutOfMemory(format!(
                    "Out of memory on device {}, which may not spill",
                    device.id()
                )));
            }
            None => Allocation::default(),
        };
        let temporaries = device.allocate(MemoryKind::Device, schedule.temporary_bytes)?;
        let host = device.offload().allocate(schedule.host_bytes)?;

        let in_host = (schedule.host_bytes + schedule.spill_bytes > 0).then(|| Box::new([host, spilled]));

        let count = loaded.signature().results.len();
        let mut early = Vec::new();
        if let Some(spill) = spill {
            for number in 0..count {
                early.push(
                    (!schedule.is_pinnable(number))
                        .then(|| Output::new(&loaded, number, arguments, now))
                        .transpose()?,
                );
            }
            for argument in arguments.list.iter().filter(|argument| argument.memory == MemoryKind::Device) {
                spill.bring_back(device, &argument.contents, now)?;
            }
        }
        let mut results = SmallVec::with_capacity(count);
        for number in 0..count {
            let output = early.get_mut(number).and_then(Option::take);
            results.push(output.map_or_else(|| Output::new(&loaded, number, arguments, now), Ok)?);
        }

        let mut inputs = loaded.constants_ready()?;
        let mut pinned = SmallVec::with_capacity(arguments.list.len());
        for argument in &arguments.list {
            pinned.push(argument.contents.pin(&mut inputs)?);
        }
        Ok(Self { loaded, index: arguments.index, arguments: pinned, results, temporaries, in_host, inputs })
    }

    #[inline]
    pub fn device(&self) -> &Device {
        &self.loaded.device
    }

    /// The work that the arguments and the constants come from.
    pub fn inputs(&self) -> &Fence {
        &self.inputs
    }

    #[inline]
    pub fn address(&self, slice: &Slice) -> Address {
        let base = match slice.base {
            Base::Parameter(index) => self.arguments[index as usize].address(),
            Base::Result(index) => self.results[index as usize].address(),
            Base::Constants => self.loaded.constants(),
            Base::Temporaries => self.temporaries.address(),
            Base::DeviceIndex => self.loaded.device_index(self.index),
            Base::Host | Base::Spill => {
                let number = usize::from(slice.base == Base::Spill);
                self.in_host.as_ref().map_or_else(Address::default, |own| own[number].address())
            }
        };
        base.offset(slice.offset)
    }

    /// Which memory an address of one of its slices is in.
    pub fn memory_at(&self, address: Address) -> MemoryKind {
        let has = |start: Address, size: u64| (start..start.offset(size)).contains(&address);
        if has(self.temporaries.address(), self.temporaries.size()) {
            return MemoryKind::Device;
        }
        let signature = self.loaded.signature();
        let arguments = self.arguments.iter().zip(signature.parameters.iter().map(|parameter| &parameter.array));
        let results = self.results.iter().map(|output| &output.storage);
        let mut arrays = arguments.chain(results.zip(signature.results.iter().map(|result| &result.array)));
        let is_pinned = self.in_host.iter().flat_map(|pair| pair.iter()).any(|own| has(own.address(), own.size()))
            || arrays.any(|(own, array)| own.memory() == MemoryKind::PinnedHost && has(own.address(), array.bytes()));
        if is_pinned { MemoryKind::PinnedHost } else { MemoryKind::Device }
    }

    /// Copies the donated arguments that their results could not take over.
    pub fn begin(&self) -> Result<()> {
        for (output, result) in self.results.iter().zip(&self.loaded.signature().results) {
            let Some(argument) = result.alias.map(|alias| &self.arguments[alias as usize]) else { continue };
            if !Arc::ptr_eq(argument, &output.storage) {
                let route = Route::new(self.memory_at(output.address()), argument.memory());
                self.device().copy(output.address(), argument.address(), result.array.bytes(), route)?;
            }
        }
        Ok(())
    }

    /// Moves the results that have stand-ins to their places.
    pub fn end(&self) -> Result<()> {
        for (output, result) in self.results.iter().zip(&self.loaded.signature().results) {
            if let Some(stand_in) = &output.stand_in {
                let size = result.array.bytes();
                self.device().copy(output.storage.address(), stand_in.address(), size, Route::Download)?;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn into_results(self, ready: &Fence) -> impl Iterator<Item = Filled> {
        self.results.into_iter().map(|output| Filled { storage: output.storage, ready: ready.clone() })
    }
}

impl Output {
    /// `now` is when the run has used its arguments.
    #[inline]
    fn new(loaded: &Loaded, number: usize, arguments: &Arguments, now: u64) -> Result<Self> {
        let device = &arguments.device;
        let executable::Output { array, alias } = &loaded.signature().results[number];
        let size = array.bytes();
        let is_pinnable = loaded.schedule().is_pinnable(number);
        let donated = alias.map(|alias| &arguments.list[alias as usize]);
        if let Some(argument) = donated.filter(|argument| argument.is_donated && argument.memory == array.memory) {
            if let Some(spill) = device.spill().filter(|_| !is_pinnable && array.memory == MemoryKind::Device) {
                spill.bring_back(device, &argument.contents, u64::MAX)?;
            }
            if let Some(storage) = argument.contents.exclusive(|memory| is_pinnable || memory == MemoryKind::Device) {
                return Ok(Self { storage, stand_in: None });
            }
        }
        let allocation = if is_pinnable {
            device.allocate_beside(array.memory, size, now)
        } else {
            device.allocate(array.memory, size)
        };
        let storage = Arc::new(Storage::Own(allocation?));
        let needs_stand_in = array.memory != MemoryKind::Device && !is_pinnable;
        let stand_in = needs_stand_in.then(|| device.allocate(MemoryKind::Device, size).map(Box::new)).transpose()?;
        Ok(Self { storage, stand_in })
    }
}

/// Adds what the program needs to a report of too little memory.
fn explain(error: Error, loaded: &Loaded) -> Error {
    let used = loaded.signature().memory_use();
    let schedule = loaded.schedule();
    let mut text = format!(
        "{} needs {} for its arguments, {} for new results and {} for temporaries.",
        loaded.name(),
        Bytes(used.arguments),
        Bytes(used.results - used.aliased),
        Bytes(schedule.temporary_bytes)
    );
    if loaded.device.spill().is_none() {
        text += " PJRT_ROCM_HOST_SPILL lets host memory stand in for the device's.";
    }
    if !schedule.largest_arrays.is_empty() {
        text += " Its largest arrays are:";
    }
    for array in &schedule.largest_arrays {
        let _ = write!(text, "\n  {}: {}", Bytes(array.bytes), array.description.escape_debug());
    }
    error.and(&text)
}
