//! An executable, loaded on each device that it has code for.

use std::sync::Arc;

use executable::{Array, Executable, MemoryLimit, Variant};
use parking_lot::{Mutex, RwLock};

use crate::calls::Sites;
use crate::error::Bytes;
use crate::loaded::{Loaded, Origin, Pace};
use crate::{Device, Error, Result, Runtime};

/// Compiles an executable's source for a device. With a limit, it gives only a variant that stays within that.
pub type Compiler = Box<dyn Fn(&Executable, &Device, Option<MemoryLimit>) -> Result<Option<Variant>> + Send + Sync>;

pub struct Program {
    executable: Arc<Executable>,
    /// The type of each result, which its buffers share.
    pub(crate) results: Vec<Arc<Array>>,
    /// One for each device of the runtime, since a program of one device may be run on any.
    slots: Vec<(Device, RwLock<Option<Arc<Loaded>>>)>,
    compiler: Option<Compiler>,
    /// The lock also lets only one thread load at a time.
    late: Mutex<Late>,
}

/// What has been made since the executable was compiled.
#[derive(Default)]
struct Late {
    /// For targets that it lacks.
    variants: Vec<Arc<Variant>>,
    /// For less memory.
    fitted: Vec<Arc<Variant>>,
    /// The most memory that it is known not to fit.
    too_little: u64,
    sites: Sites,
}

impl Program {
    /// Loads a valid executable on `devices`. One that it has no code for, or that fails, holds up no other: it is
    /// skipped with a warning, and tried again when the program is run there. A custom call that has no handler is
    /// an error at once.
    pub fn load(
        runtime: &Runtime,
        executable: Arc<Executable>,
        devices: &[Device],
        compiler: Option<Compiler>,
    ) -> Result<Arc<Self>> {
        hip::process::check()?;
        let program = Self {
            results: executable.signature.results.iter().map(|result| Arc::new(result.array.clone())).collect(),
            slots: runtime.devices().iter().map(|device| (device.clone(), RwLock::new(None))).collect(),
            compiler: compiler.filter(|_| executable.source.is_some()),
            executable,
            late: Mutex::default(),
        };
        for variant in &program.executable.variants {
            program.late.lock().sites.instantiate(&variant.schedule.calls)?;
        }
        for device in devices {
            if device.best_variant(&program.executable.variants).is_none() {
                tracing::warn!("{}; the device is skipped", program.mismatch(device));
            } else if let Err(why) = program.on(device) {
                tracing::warn!("{} is not loaded on {device} yet: {why}", program.name());
            }
        }
        Ok(Arc::new(program))
    }

    pub fn executable(&self) -> &Arc<Executable> {
        &self.executable
    }

    pub(crate) fn name(&self) -> &str {
        &self.executable.signature.name
    }

    #[inline]
    fn slot(&self, device: &Device) -> Result<&RwLock<Option<Arc<Loaded>>>> {
        let foreign = || Error::InvalidArgument(format!("{device} belongs to another client than {}", self.name()));
        self.slots.iter().find(|(own, _)| own == device).map(|(_, slot)| slot).ok_or_else(foreign)
    }

    #[inline]
    pub(crate) fn pace_on(&self, device: &Device) -> Result<Pace> {
        let known = self.slot(device)?.read().as_ref().map(|loaded| loaded.pace);
        known.map_or_else(|| Ok(self.on(device)?.pace), Ok)
    }

    #[inline]
    pub(crate) fn on(&self, device: &Device) -> Result<Arc<Loaded>> {
        let slot = self.slot(device)?;
        if let Some(loaded) = slot.read().clone() {
            return Ok(loaded);
        }
        let mut late = self.late.lock();
        if let Some(loaded) = slot.read().clone() {
            return Ok(loaded);
        }
        let variant = self.variant_for(device, &mut late.variants)?;
        let loaded = Arc::new(Loaded::new(&self.executable, variant, device, &mut late.sites)?);
        Ok(Arc::clone(slot.write().insert(loaded)))
    }

    fn variant_for(&self, device: &Device, late: &mut Vec<Arc<Variant>>) -> Result<Origin> {
        // A cache may offer a variant that saves memory which this device has, at a cost in time.
        let is_too_frugal = |&index: &usize| {
            let fitted_to = self.executable.variants[index].schedule.fitted_to;
            self.compiler.is_some()
                && self.executable.signature.devices() == 1
                && fitted_to.is_some_and(|limit| limit.device_bytes < device.memory_limit().device_bytes / 8 * 7)
        };
        if let Some(index) = device.best_variant(&self.executable.variants).filter(|index| !is_too_frugal(index)) {
            return Ok(Origin::Stored(index));
        }
        if let Some(index) = device.best_variant(late.iter().map(Arc::as_ref)) {
            return Ok(Origin::Late(Arc::clone(&late[index])));
        }
        let Some(variant) = self.compile(device, None)? else {
            let target = &device.target().processor;
            return Err(Error::Unfit(format!(
                "{}, and carries no source program; compile it again for {target}, or with its source",
                self.mismatch(device)
            )));
        };
        late.push(Arc::clone(&variant));
        Ok(Origin::Late(variant))
    }

    fn compile(&self, device: &Device, limit: Option<MemoryLimit>) -> Result<Option<Arc<Variant>>> {
        let Some(compile) = &self.compiler else { return Ok(None) };
        let room = limit.map(|limit| format!(", within {}", Bytes(limit.device_bytes))).unwrap_or_default();
        tracing::info!("compiling {} for {device}{room}", self.name());
        let Some(variant) = compile(&self.executable, device, limit)? else { return Ok(None) };
        variant.validate(&self.executable.signature).map_err(|why| Error::Internal(why.to_string()))?;
        Ok(Some(Arc::new(variant)))
    }

    /// Replaces a variant that has found too little memory by one that fits the room which its device has now, if there
    /// can be one.
    pub(crate) fn refit(&self, loaded: &Loaded) -> Option<Arc<Loaded>> {
        let device = &loaded.device;
        let schedule = loaded.schedule();
        let used = self.executable.signature.memory_use();
        let room = match device.spill() {
            Some(spill) => spill.attainable_bytes(device, u64::MAX),
            None => device.memory().usable_bytes() + used.arguments,
        };
        let limit = MemoryLimit { device_bytes: room, ..device.memory_limit() };
        let mut late = self.late.lock();
        let may_help = limit.may_spill || used.on_device() < room;
        if !may_help || room <= late.too_little || schedule.temporary_bytes + schedule.spill_bytes == 0 {
            return None;
        }
        let suits = |variant: &&Arc<Variant>| {
            let own = variant.schedule.fitted_to.map_or(u64::MAX, |own| own.device_bytes);
            own <= room && variant.schedule != *schedule && device.best_variant([&***variant]).is_some()
        };
        let mut attempt = || {
            let variant = match late.fitted.iter().find(suits).cloned() {
                Some(known) => Some(known),
                None => self.compile(device, Some(limit))?,
            };
            let Some(variant) = variant.filter(|variant| variant.schedule.steps != schedule.steps) else {
                late.too_little = room;
                return Ok(None);
            };
            late.fitted = vec![Arc::clone(&variant)];
            // A pending run may be waiting for the lock, so this must not wait for such runs if memory is full.
            let load = || Loaded::new(&self.executable, Origin::Late(variant), device, &mut late.sites);
            let smaller = Arc::new(crate::pending::in_job(load)?);
            Ok(Some(Arc::clone(self.slot(device)?.write().insert(smaller))))
        };
        attempt().unwrap_or_else(|why: Error| {
            tracing::warn!("{} could not be compiled for less memory: {why}", self.name());
            None
        })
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
