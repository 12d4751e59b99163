//! An executable, loaded on each device that it has code for.

use std::borrow::Cow;
use std::ffi::CString;
use std::sync::{Arc, OnceLock};

use executable::{ALIGNMENT, Array, Executable, MemoryKind, Schedule, Variant};
use hip::Address;
use parking_lot::Mutex;

use crate::fence::Fence;
use crate::memory::Allocation;
use crate::queue::Queue;
use crate::transfer::upload_bytes;
use crate::{Device, Error, Result, Runtime};

/// Compiles an executable's source for a device that none of its variants suits.
pub type Compiler = Box<dyn Fn(&Executable, &Device) -> Result<Variant> + Send + Sync>;

pub struct Program {
    executable: Arc<Executable>,
    /// The type of each result, which its buffers share.
    pub(crate) results: Vec<Arc<Array>>,
    /// One for each device of the runtime, since a program of one device may be run on any.
    slots: Vec<(Device, OnceLock<Loaded>)>,
    compiler: Option<Compiler>,
    /// The variants that were compiled late. The lock also lets only one thread load at a time.
    late: Mutex<Vec<Arc<Variant>>>,
}

/// A variant on a device.
pub(crate) struct Loaded {
    variant: Origin,
    pub functions: Vec<hip::Function>,
    /// What [`data_of`] gives, for a run on `devices` devices.
    data: Allocation,
    devices: usize,
    uploaded: Mutex<Fence>,
    module: Option<hip::Module>,
    queue: Arc<Queue>,
}

enum Origin {
    Stored(Arc<Executable>, usize),
    Late(Arc<Variant>),
}

impl Origin {
    fn get(&self) -> &Variant {
        match self {
            Origin::Stored(executable, index) => &executable.variants[*index],
            Origin::Late(variant) => variant,
        }
    }
}

impl Program {
    /// Loads a valid executable on `devices`. One that it has no code for, or that fails, holds up no other: it is
    /// skipped with a warning, and tried again when the program is run there.
    pub fn load(
        runtime: &Runtime,
        executable: Arc<Executable>,
        devices: &[Device],
        compiler: Option<Compiler>,
    ) -> Result<Self> {
        hip::process::check()?;
        let program = Self {
            results: executable.signature.results.iter().map(|result| Arc::new(result.array.clone())).collect(),
            slots: runtime.devices().iter().map(|device| (device.clone(), OnceLock::new())).collect(),
            executable,
            compiler,
            late: Mutex::default(),
        };
        for device in devices {
            if device.best_variant(&program.executable.variants).is_none() {
                tracing::warn!("{}; the device is skipped", program.mismatch(device));
            } else if let Err(why) = program.on(device) {
                tracing::warn!("{} is not loaded on {device} yet: {why}", program.name());
            }
        }
        Ok(program)
    }

    pub fn executable(&self) -> &Arc<Executable> {
        &self.executable
    }

    pub(crate) fn name(&self) -> &str {
        &self.executable.signature.name
    }

    #[inline]
    pub(crate) fn on(&self, device: &Device) -> Result<&Loaded> {
        let Some((_, slot)) = self.slots.iter().find(|(own, _)| own == device) else {
            return Err(Error::InvalidArgument(format!("{device} belongs to another client than {}", self.name())));
        };
        if let Some(loaded) = slot.get() {
            return Ok(loaded);
        }
        let mut late = self.late.lock();
        if let Some(loaded) = slot.get() {
            return Ok(loaded);
        }
        let loaded = Loaded::new(self.variant_for(device, &mut late)?, device, self.executable.signature.devices())?;
        Ok(slot.get_or_init(|| loaded))
    }

    fn variant_for(&self, device: &Device, late: &mut Vec<Arc<Variant>>) -> Result<Origin> {
        if let Some(index) = device.best_variant(&self.executable.variants) {
            return Ok(Origin::Stored(Arc::clone(&self.executable), index));
        }
        if let Some(index) = device.best_variant(late.iter().map(Arc::as_ref)) {
            return Ok(Origin::Late(Arc::clone(&late[index])));
        }
        let Some(compile) = self.compiler.as_ref().filter(|_| self.executable.source.is_some()) else {
            let target = &device.target().processor;
            return Err(Error::Unfit(format!(
                "{}, and carries no source program; compile it again for {target}, or with its source",
                self.mismatch(device)
            )));
        };
        tracing::info!("compiling {} for {device}", self.name());
        let variant = Arc::new(compile(&self.executable, device)?);
        variant.validate(&self.executable.signature).map_err(|why| Error::Internal(why.to_string()))?;
        late.push(Arc::clone(&variant));
        Ok(Origin::Late(variant))
    }

    fn mismatch(&self, device: &Device) -> String {
        let offered: Vec<_> = self.executable.variants.iter().map(|variant| &*variant.target).collect();
        let offered = if offered.is_empty() { "no target".into() } else { offered.join(", ") };
        let mismatch = format!("{} has no code for {device}: it was compiled for {offered}", self.name());
        if self.executable.variant_for(device.target()).is_none() {
            return mismatch;
        }
        let needed = hip::Version::GENERIC_TARGETS;
        format!("{mismatch} (a generic target needs HIP {needed}, and this is HIP {})", device.hip_version())
    }
}

impl Loaded {
    fn new(variant: Origin, device: &Device, devices: usize) -> Result<Self> {
        let Variant { code_object, schedule, .. } = variant.get();
        let module = (!code_object.is_empty()).then(|| hip::Module::load(device.hip(), code_object.clone()));
        let module = module.transpose()?;
        let mut functions = Vec::with_capacity(schedule.kernels.len());
        if let Some(module) = &module {
            for kernel in &schedule.kernels {
                functions.push(module.function(&CString::new(&*kernel.symbol).unwrap_or_default())?);
            }
        }

        let bytes = data_of(schedule, devices);
        let data = device.allocate(MemoryKind::Device, bytes.len() as u64)?;
        let uploaded = Mutex::new(upload_bytes(device, data.address(), &bytes)?);
        Ok(Self { variant, functions, data, devices, uploaded, module, queue: Arc::clone(device.queue()) })
    }

    /// The upload of the constants. A fault of other work fails it too if it is pending, and then it is repeated.
    #[inline]
    pub fn constants_ready(&self, device: &Device) -> Result<Fence> {
        let mut uploaded = self.uploaded.lock();
        if uploaded.check().is_err() {
            *uploaded = upload_bytes(device, self.data.address(), &data_of(self.schedule(), self.devices))?;
        }
        let mut pending = Fence::default();
        pending.extend(&uploaded);
        Ok(pending)
    }

    pub fn schedule(&self) -> &Schedule {
        &self.variant.get().schedule
    }

    pub fn constants(&self) -> Address {
        self.data.address()
    }

    /// Where the number `index` is.
    pub fn device_index(&self, index: usize) -> Address {
        let table = (self.schedule().constants.len() as u64).next_multiple_of(ALIGNMENT);
        self.data.address().offset(table + index as u64 * ALIGNMENT)
    }
}

/// The constants and then, if the schedule reads it, each device index that a run can have.
fn data_of(schedule: &Schedule, devices: usize) -> Cow<'_, [u8]> {
    let mut data = Cow::from(&schedule.constants);
    if schedule.reads_device_index() {
        let data = data.to_mut();
        for index in 0..devices as u32 {
            data.resize(data.len().next_multiple_of(ALIGNMENT as usize), 0);
            data.extend(index.to_le_bytes());
        }
    }
    data
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if let Some(module) = self.module.take() {
            self.queue.retire(module);
        }
    }
}
