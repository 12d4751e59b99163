//! Kernels that Triton has compiled, which the Python package puts into the attributes of a custom call.
//!
//! The attributes are a `name`, and `targets` with a dictionary of candidates for each processor. Stored programs hold
//! them, so their form must stay.

use std::ffi::CString;
use std::sync::OnceLock;
use std::time::Duration;

use executable::{Attribute, Attributes, Call, CallConfig, DType, is_whole_elf};
use hip::Address;

use super::scratch::Scratch;
use crate::{Device, Error, Result};

pub const TARGET: &str = "TritonKernel";

/// Each candidate is launched again until it has taken this long, or this often.
const TRIAL_TIME: Duration = Duration::from_millis(10);
const MAX_TRIALS: u32 = 20;

/// An address and a size.
type Buffer = (Address, u64);

pub struct Kernel {
    name: String,
    device: Device,
    operands: usize,
    candidates: Vec<Candidate>,
    /// The number of the fastest.
    chosen: OnceLock<usize>,
}

/// One configuration of a kernel.
struct Candidate {
    description: String,
    function: hip::Function,
    grid: [u32; 3],
    threads: u32,
    lds_bytes: u32,
    /// For each workgroup.
    scratch_bytes: u64,
    parameters: Vec<Parameter>,
    _module: hip::Module,
}

enum Parameter {
    Scalar(u64),
    Buffer { number: usize, is_zeroed: bool },
}

fn dictionary(attribute: &Attribute) -> Option<&Attributes> {
    if let Attribute::Dictionary(entries) = attribute { Some(entries) } else { None }
}

fn string<'a>(attributes: &'a Attributes, name: &str) -> Option<&'a [u8]> {
    if let Attribute::String(bytes) = attributes.get(name)? { Some(bytes) } else { None }
}

fn numbers(attributes: &Attributes, name: &str) -> Option<Vec<i64>> {
    let Attribute::Array(DType::I64, bytes) = attributes.get(name)? else { return None };
    Some(bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect())
}

impl Candidate {
    /// `None` if the attributes are malformed.
    fn load(attributes: &Attributes, buffers: usize, device: &Device) -> Option<Result<Self>> {
        let launch = numbers(attributes, "launch")?.into_iter().map(|number| u32::try_from(number).ok());
        let [x, y, z, waves, lds_bytes, scratch_bytes] = launch.collect::<Option<Vec<_>>>()?[..] else { return None };
        // A pair for each: a buffer's number and whether to zero it, or else -1 and a scalar's bits.
        let parameter = |&[number, value]: &[i64; 2]| match usize::try_from(number) {
            Ok(number) => (number < buffers).then_some(Parameter::Buffer { number, is_zeroed: value != 0 }),
            Err(_) => Some(Parameter::Scalar(value as u64)),
        };
        let parameters =
            numbers(attributes, "parameters")?.as_chunks().0.iter().map(parameter).collect::<Option<_>>()?;
        let code = string(attributes, "code").filter(|code| is_whole_elf(code))?;
        let symbol = CString::new(string(attributes, "symbol")?).ok()?;
        let description = String::from_utf8_lossy(string(attributes, "description")?).into_owned();
        let threads = waves.checked_mul(device.properties().wave_size)?;
        let load = || {
            let module = hip::Module::load(device.hip(), code.to_vec())?;
            Ok(Self {
                description,
                function: module.function(&symbol)?,
                grid: [x, y, z],
                threads,
                lds_bytes,
                scratch_bytes: scratch_bytes.into(),
                parameters,
                _module: module,
            })
        };
        Some(load())
    }

    fn launch(&self, stream: &hip::Stream, buffers: &[Buffer], scratch: &Scratch) -> Result<()> {
        let mut words = Vec::with_capacity(self.parameters.len() + 2);
        for parameter in &self.parameters {
            words.push(match *parameter {
                Parameter::Scalar(bits) => bits,
                Parameter::Buffer { number, is_zeroed } => {
                    let (address, size) = buffers[number];
                    if is_zeroed && size > 0 {
                        stream.zero(address, size)?;
                    }
                    address.raw() as u64
                }
            });
        }
        if self.grid.contains(&0) {
            return Ok(());
        }
        let scratch_bytes =
            self.grid.iter().fold(self.scratch_bytes, |bytes, &extent| bytes.saturating_mul(extent.into()));
        let own = if scratch_bytes > 0 { scratch.temporary(scratch_bytes)?.raw() } else { 0 };
        // The last is the memory of Triton's profiler.
        words.extend([own as u64, 0]);
        Ok(stream.launch_with_lds(self.function, self.grid, self.threads, self.lds_bytes, &mut words)?)
    }
}

impl Kernel {
    pub fn load(call: &Call, device: &Device) -> Result<Self> {
        let malformed = || Error::InvalidArgument(format!("the attributes of a {TARGET} are malformed"));
        let CallConfig::Typed(attributes) = &call.callee.config else { return Err(malformed()) };
        let name = String::from_utf8_lossy(string(attributes, "name").ok_or_else(malformed)?).into_owned();
        let targets = attributes.get("targets").and_then(dictionary).ok_or_else(malformed)?;
        let own = targets.get(&device.target().processor).and_then(dictionary).ok_or_else(|| {
            let offered = Vec::from_iter(targets.keys().map(String::as_str)).join(", ");
            Error::Unfit(format!(
                "the Triton kernel {name} has no code for {device}: it was compiled for {offered}; trace the program \
                 again for this device"
            ))
        })?;
        let load = |candidate| Candidate::load(dictionary(candidate)?, call.buffers().count(), device);
        let candidates = own.values().map(|candidate| load(candidate).ok_or_else(malformed)?);
        let candidates: Vec<_> = candidates.collect::<Result<_>>()?;
        let chosen = if candidates.len() == 1 { OnceLock::from(0) } else { OnceLock::new() };
        Ok(Self { name, device: device.clone(), operands: call.operands.len(), candidates, chosen })
    }

    /// The first launch waits for the device, if there are candidates to choose among.
    pub fn launch(&self, buffers: &[Buffer], scratch: &Scratch) -> Result<()> {
        let stream = self.device.queue().stream()?;
        let chosen = match self.chosen.get() {
            Some(&known) => known,
            None => {
                let fastest = self.tune(stream, buffers, scratch)?;
                *self.chosen.get_or_init(|| fastest)
            }
        };
        self.candidates[chosen].launch(stream, buffers, scratch).map_err(|why| self.explain(why))
    }

    fn explain(&self, why: Error) -> Error {
        let message = format!("the Triton kernel {} could not be run on {}: {why}", self.name, self.device);
        Error::Frontend { code: why.code(), message }
    }

    /// Times the candidates on the run's own data, and leaves the operands as they were. One that HIP refuses to launch,
    /// for want of LDS or registers, is passed over.
    fn tune(&self, stream: &hip::Stream, buffers: &[Buffer], scratch: &Scratch) -> Result<usize> {
        let (operands, results) = buffers.split_at(self.operands);
        let mut saved = Vec::new();
        for &(address, size) in results.iter().filter(|result| result.1 > 0 && operands.contains(result)) {
            let copy = scratch.temporary(size)?;
            stream.copy(copy, address, size)?;
            saved.push((address, copy, size));
        }
        let start = hip::Event::timed(self.device.hip())?;
        let end = hip::Event::timed(self.device.hip())?;
        let mut refusal = Error::InvalidArgument("it has no configuration".into());
        let mut best = None;
        for (number, candidate) in self.candidates.iter().enumerate() {
            let mut spent = Duration::ZERO;
            // The first launch also loads the code, so it counts for nothing.
            for trial in 0..=MAX_TRIALS {
                stream.record(&start)?;
                let launched = candidate.launch(stream, buffers, scratch);
                stream.record(&end)?;
                for &(address, copy, size) in &saved {
                    stream.copy(address, copy, size)?;
                }
                if let Err(why) = launched {
                    tracing::info!("{}: {} cannot be launched: {why}", self.name, candidate.description);
                    refusal = why;
                    break;
                }
                end.synchronize()?;
                if trial > 0 {
                    let time = end.since(&start)?;
                    best = Some(best.map_or((time, number), |known: (Duration, usize)| known.min((time, number))));
                    spent += time;
                }
                if spent >= TRIAL_TIME {
                    break;
                }
            }
        }
        let (time, number) = best.ok_or_else(|| self.explain(refusal))?;
        tracing::info!("{} takes {time:?} on {} with {}", self.name, self.device, self.candidates[number].description);
        Ok(number)
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        self.device.queue().retire(std::mem::take(&mut self.candidates));
    }
}
