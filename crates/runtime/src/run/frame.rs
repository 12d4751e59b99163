//! The memory of one device's share of a run.

use std::sync::Arc;

use executable::{Array, Base, MemoryKind, Slice};
use hip::Address;
use smallvec::SmallVec;

use super::Share;
use crate::buffer::Storage;
use crate::error::require;
use crate::fence::Fence;
use crate::memory::Allocation;
use crate::profiler::{self, Activity, Route};
use crate::program::Loaded;
use crate::{Buffer, Device, Error, Program, Result};

/// Until [`Self::commit`], dropping it gives donated arguments back to their buffers.
pub struct Frame<'a> {
    program: &'a Program,
    pub loaded: &'a Loaded,
    pub device: &'a Device,
    pub index: usize,
    arguments: SmallVec<[Argument<'a>; 4]>,
    results: SmallVec<[Output; 2]>,
    temporaries: Allocation,
    inputs: Fence,
}

/// A program's kernels on one device.
#[derive(Clone, Copy)]
pub struct Launcher<'a> {
    program: &'a Program,
    loaded: &'a Loaded,
    pub device: &'a Device,
}

impl Launcher<'_> {
    #[inline]
    pub fn launch(
        self,
        stream: &hip::Stream,
        kernel: u32,
        grid: [u32; 3],
        arguments: &mut [Address],
        label: &str,
    ) -> Result<()> {
        let function = self.loaded.functions[kernel as usize];
        let kernel = &self.loaded.schedule().kernels[kernel as usize];
        let activity = Activity::Kernel { program: self.program.name(), label, kernel, grid };
        profiler::record(self.device, stream, activity, || stream.launch(function, grid, kernel.threads, arguments))
            .map_err(|why| Error::Internal(format!("{label} could not be run on {}: {why}", self.device)))
    }
}

struct Argument<'a> {
    buffer: &'a Buffer,
    storage: Arc<Storage>,
    /// Whether the storage was taken from the buffer, and nothing has been done to it yet.
    returnable: bool,
}

impl Drop for Argument<'_> {
    fn drop(&mut self) {
        if self.returnable {
            self.buffer.restore(Arc::clone(&self.storage));
        }
    }
}

struct Output {
    storage: Arc<Storage>,
    /// The device memory that kernels write in place of a result in pinned memory.
    stand_in: Option<Allocation>,
}

impl Output {
    #[inline]
    fn address(&self) -> Address {
        self.stand_in.as_ref().map_or_else(|| self.storage.address(), Allocation::address)
    }
}

impl<'a> Frame<'a> {
    /// Checks the arguments and allocates everything, but enqueues nothing.
    pub fn new(program: &'a Program, index: usize, share: &Share<'a>, kept: &[usize]) -> Result<Self> {
        let signature = &program.executable().signature;
        let device = share.device;
        let wanted = signature.parameters.len();
        let given = share.arguments.len();
        require!(given == wanted, "{} takes {wanted} arguments, not {given}", program.name());
        let loaded = program.on(device)?;

        let mut inputs = loaded.constants_ready(device)?;
        let mut arguments = SmallVec::<[Argument; 4]>::with_capacity(given);
        for (position, (&buffer, parameter)) in share.arguments.iter().zip(&signature.parameters).enumerate() {
            let refuse = |why| Error::InvalidArgument(format!("argument {position} of {} {why}", program.name()));
            if buffer.device() != device {
                return Err(refuse(format!("is on {}, not on {device}", buffer.device())));
            }
            check_type(buffer.array(), &parameter.array).map_err(refuse)?;
            inputs.extend(buffer.fence());
            let is_donated = parameter.donated && !kept.contains(&position);
            arguments.push(Argument::new(buffer, is_donated, &arguments).map_err(refuse)?);
        }

        let mut results = SmallVec::with_capacity(signature.results.len());
        for executable::Output { array, alias } in &signature.results {
            let size = array.bytes();
            let inherited = alias.map(|alias| &arguments[alias as usize]).filter(|from| from.can_become(array));
            let storage = match inherited {
                Some(argument) => Arc::clone(&argument.storage),
                None => Arc::new(Storage::Own(device.allocate(array.memory, size)?)),
            };
            let stand_in = (array.memory != MemoryKind::Device).then(|| device.allocate(MemoryKind::Device, size));
            results.push(Output { storage, stand_in: stand_in.transpose()? });
        }
        let temporaries = device.allocate(MemoryKind::Device, loaded.schedule().temporary_bytes)?;
        Ok(Self { program, loaded, device, index, arguments, results, temporaries, inputs })
    }

    pub fn program(&self) -> &'a Program {
        self.program
    }

    #[inline]
    pub fn launcher(&self) -> Launcher<'a> {
        Launcher { program: self.program, loaded: self.loaded, device: self.device }
    }

    /// The work that the arguments and the constants come from.
    pub fn inputs(&self) -> &Fence {
        &self.inputs
    }

    #[inline]
    pub fn address(&self, slice: &Slice) -> Address {
        let base = match slice.base {
            Base::Parameter(index) => self.arguments[index as usize].storage.address(),
            Base::Result(index) => self.results[index as usize].address(),
            Base::Constants => self.loaded.constants(),
            Base::Temporaries => self.temporaries.address(),
            Base::DeviceIndex => self.loaded.device_index(self.index),
        };
        base.offset(slice.offset)
    }

    /// Consumes the donated arguments.
    pub fn commit(&mut self) {
        for argument in &mut self.arguments {
            argument.returnable = false;
        }
    }

    /// Copies the donated arguments that their results could not take over.
    pub fn begin(&self) -> Result<()> {
        for (output, result) in self.results.iter().zip(&self.program.executable().signature.results) {
            let Some(argument) = result.alias.map(|alias| &self.arguments[alias as usize]) else { continue };
            if !Arc::ptr_eq(&argument.storage, &output.storage) {
                let route = Route::new(MemoryKind::Device, argument.buffer.array().memory);
                self.device.copy(output.address(), argument.storage.address(), result.array.bytes(), route)?;
            }
        }
        Ok(())
    }

    /// Moves the results that belong in pinned memory there.
    pub fn end(&self) -> Result<()> {
        for (output, array) in self.results.iter().zip(&self.program.results) {
            if let Some(stand_in) = &output.stand_in {
                self.device.copy(output.storage.address(), stand_in.address(), array.bytes(), Route::Download)?;
            }
        }
        Ok(())
    }

    pub fn into_results(self, ready: &Fence) -> Vec<Buffer> {
        let results = self.results.into_iter().zip(&self.program.results);
        results
            .map(|(output, array)| Buffer::new(self.device, Arc::clone(array), output.storage, ready.clone()))
            .collect()
    }
}

impl<'a> Argument<'a> {
    /// Takes a buffer's storage if it is donated, and otherwise shares it.
    #[inline]
    fn new(buffer: &'a Buffer, is_donated: bool, earlier: &[Argument]) -> std::result::Result<Self, String> {
        let storage = if is_donated { buffer.take_storage() } else { buffer.storage() };
        let argument = storage.ok().map(|storage| Self { buffer, storage, returnable: is_donated });
        // A buffer that was donated earlier has no storage now, and one that was passed earlier shares it.
        let may_clash = argument.as_ref().is_none_or(|own| is_donated && Arc::strong_count(&own.storage) > 1);
        if may_clash && let Some(twin) = earlier.iter().position(|other| std::ptr::eq(other.buffer, buffer)) {
            return Err(format!("is also argument {twin}, and a buffer to donate may be passed only once"));
        }
        argument.ok_or_else(|| "is a buffer that has been deleted or donated".into())
    }

    /// Whether a result may be written over this: it was donated, and no other library or pending copy can see it.
    fn can_become(&self, result: &Array) -> bool {
        self.returnable
            && Arc::strong_count(&self.storage) == 1
            && matches!(*self.storage, Storage::Own(_))
            && [self.buffer.array().memory, result.memory] == [MemoryKind::Device; 2]
    }
}

/// Dimensions of extent one make no difference to the bytes, and neither does anything about an array that has none.
#[inline]
fn check_type(given: &Array, wanted: &Array) -> std::result::Result<(), String> {
    if (given.ty == wanted.ty && given.layout == wanted.layout && given.is_packed == wanted.is_packed)
        || (given.ty.bytes() == 0 && wanted.ty.bytes() == 0)
    {
        return Ok(());
    }
    let extents = |array: &Array| array.ty.shape.iter().copied().filter(|&extent| extent != 1).collect::<Vec<_>>();
    if given.ty.dtype != wanted.ty.dtype || extents(given) != extents(wanted) {
        return Err(format!("is {}, not {}", given.ty, wanted.ty));
    }
    let order = |array: &Array| {
        let shape = &array.ty.shape;
        let layout = array.layout.clone().unwrap_or_else(|| (0..shape.len()).rev().collect());
        let rank_among_others = |dim: usize| shape[..dim].iter().filter(|&&extent| extent != 1).count();
        layout.into_iter().filter(|&dim| shape[dim] != 1).map(rank_among_others).collect::<Vec<_>>()
    };
    if order(given) != order(wanted) {
        return Err(format!("has the layout {:?}, not {:?}", order(given), order(wanted)));
    }
    Ok(())
}
