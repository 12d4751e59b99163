//! One variant of a program on one device: its code, its constants and its custom calls.

use std::borrow::Cow;
use std::ffi::CString;
use std::sync::Arc;

use executable::{ALIGNMENT, Executable, MemoryKind, Schedule, Signature, Step, Variant};
use hip::Address;
use parking_lot::Mutex;

use crate::calls::{Calls, Sites};
use crate::fence::Fence;
use crate::memory::Allocation;
use crate::profiler::{self, Activity};
use crate::transfer::upload_bytes;
use crate::{Device, Error, Result};

/// Counted loops of more steps than this fill HIP's queue, and whoever enqueues them then waits for the device.
const MAX_QUEUED_STEPS: u64 = 4096;

pub struct Loaded {
    executable: Arc<Executable>,
    variant: Origin,
    pub device: Device,
    pub pace: Pace,
    pub calls: Calls,
    functions: Vec<hip::Function>,
    /// What [`data_of`] gives.
    data: Allocation,
    uploaded: Mutex<Fence>,
    module: Option<hip::Module>,
}

/// What enqueuing a schedule takes of a thread.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pace {
    Immediate,
    /// It waits for the device.
    Waiting,
    /// It serves the frontend's channels or callbacks, which last only as long as the call.
    CallsBack,
}

pub enum Origin {
    Stored(usize),
    Late(Arc<Variant>),
}

impl Origin {
    #[inline]
    fn get<'a>(&'a self, executable: &'a Executable) -> &'a Variant {
        match self {
            Origin::Stored(index) => &executable.variants[*index],
            Origin::Late(variant) => variant,
        }
    }
}

impl Pace {
    fn of(schedule: &Schedule) -> Self {
        /// How many steps the counted loops among these enqueue.
        fn looped(steps: &[Step]) -> u64 {
            let of_step = |step: &Step| match step {
                Step::Repeat { count, body } => count.saturating_mul(looped(body).saturating_add(body.len() as u64)),
                _ => 0,
            };
            steps.iter().map(of_step).fold(0, u64::saturating_add)
        }
        if schedule.any(|step| matches!(step, Step::Send { .. } | Step::Receive { .. })) {
            return Pace::CallsBack;
        }
        let decides = schedule.any(|step| matches!(step, Step::While { .. } | Step::Case { .. }));
        if decides || looped(&schedule.steps) > MAX_QUEUED_STEPS { Pace::Waiting } else { Pace::Immediate }
    }
}

impl Loaded {
    pub fn new(executable: &Arc<Executable>, variant: Origin, device: &Device, sites: &mut Sites) -> Result<Self> {
        let Variant { code_object, schedule, .. } = variant.get(executable);
        let module = (!code_object.is_empty()).then(|| hip::Module::load(device.hip(), code_object.clone()));
        let module = module.transpose()?;
        let mut functions = Vec::with_capacity(schedule.kernels.len());
        if let Some(module) = &module {
            for kernel in &schedule.kernels {
                functions.push(module.function(&CString::new(&*kernel.symbol).unwrap_or_default())?);
            }
        }

        let bytes = data_of(schedule, executable.signature.devices());
        let data = device.allocate(MemoryKind::Device, bytes.len() as u64)?;
        let uploaded = Mutex::new(upload_bytes(device, data.address(), &bytes)?);
        let calls = Calls::load(schedule, sites, device)?;
        let pace = if calls.calls_frontend() { Pace::CallsBack } else { Pace::of(schedule) };
        let executable = Arc::clone(executable);
        Ok(Self { executable, variant, device: device.clone(), pace, calls, functions, data, uploaded, module })
    }

    /// The upload of the constants. A fault of other work fails it too if it is pending, and then it is repeated.
    #[inline]
    pub fn constants_ready(&self) -> Result<Fence> {
        let mut uploaded = self.uploaded.lock();
        if uploaded.check().is_err() {
            let bytes = data_of(self.schedule(), self.signature().devices());
            *uploaded = upload_bytes(&self.device, self.data.address(), &bytes)?;
        }
        let mut pending = Fence::default();
        pending.extend(&uploaded);
        Ok(pending)
    }

    #[inline]
    pub fn launch(
        &self,
        stream: &hip::Stream,
        kernel: u32,
        grid: [u32; 3],
        arguments: &mut [Address],
        label: &str,
    ) -> Result<()> {
        let function = self.functions[kernel as usize];
        let kernel = &self.schedule().kernels[kernel as usize];
        let activity = Activity::Kernel { program: self.name(), label, kernel, grid };
        profiler::record(&self.device, stream, activity, || stream.launch(function, grid, kernel.threads, arguments))
            .map_err(|why| Error::Internal(format!("{label} could not be run on {}: {why}", self.device)))
    }

    #[inline]
    pub fn signature(&self) -> &Signature {
        &self.executable.signature
    }

    pub fn name(&self) -> &str {
        &self.signature().name
    }

    #[inline]
    pub fn schedule(&self) -> &Schedule {
        &self.variant.get(&self.executable).schedule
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
            self.device.queue().retire(module);
        }
    }
}
