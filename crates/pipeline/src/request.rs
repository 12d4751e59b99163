//! What a frontend's compile options ask for.

use std::collections::HashSet;

use pjrt_sys::proto::{CompileOptions, DeviceAssignment, Message, OptionOverride};

use crate::{Error, Result, table};

/// XLA's names for the switch, which `jax.jit(compiler_options=...)` takes.
const DETERMINISTIC: [&str; 2] = ["xla_gpu_deterministic_ops", "xla_gpu_exclude_nondeterministic_ops"];

#[derive(Clone, Debug)]
pub struct Request {
    replicas: u32,
    partitions: u32,
    /// Device IDs, by replica and then by partition, if the options name any.
    pub devices: Option<Vec<u32>>,
    /// The program is to run on any device.
    pub portable: bool,
    deterministic: bool,
}

/// Whether `PJRT_ROCM_DETERMINISTIC` is on.
pub fn deterministic_by_environment() -> bool {
    is_switched_on("PJRT_ROCM_DETERMINISTIC")
}

/// Whether `PJRT_ROCM_AUTOTUNE` is on.
pub fn autotunes_by_environment() -> bool {
    is_switched_on("PJRT_ROCM_AUTOTUNE")
}

/// Whether `PJRT_ROCM_VERIFY` is on.
pub(crate) fn verifies_by_environment() -> bool {
    is_switched_on("PJRT_ROCM_VERIFY")
}

fn is_switched_on(variable: &str) -> bool {
    std::env::var(variable).is_ok_and(|value| is_on(&value))
}

/// How the value of a switch is read.
pub fn is_on(text: &str) -> bool {
    !["", "0", "false", "no", "off"].contains(&text.to_lowercase().as_str())
}

impl Request {
    /// From a serialized `CompileOptionsProto`. No bytes mean one replica of one partition, on no particular device.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let options = CompileOptions::decode(bytes).map_err(|error| Error::Options(error.to_string()))?;
        let ordinal = options.build.as_ref().map(|build| build.device_ordinal);
        let build = options.build.unwrap_or_default();
        let replicas = build.replicas.max(1);
        let partitions = build.partitions.max(1);
        if build.replicas < 0 || build.partitions < 0 || replicas.saturating_mul(partitions) > ir::MAX_DEVICES as i64 {
            return Err(Error::Options(format!("{} replicas of {} partitions", build.replicas, build.partitions)));
        }
        let devices = match build.assignment {
            Some(assignment) => Some(device_order(&assignment, replicas as usize, partitions as usize)?),
            // Zero is also what a frontend sends when it leaves the field out.
            None => ordinal.filter(|&ordinal| ordinal > 0 && replicas * partitions == 1).map(|id| vec![id as u32]),
        };

        // XLA's options all start so. Most mean nothing here, and programs that give them must run all the same.
        if let Some(name) = options.overrides.keys().find(|name| !name.starts_with("xla_")) {
            return Err(Error::Options(format!("No such compile option: '{}'", name.escape_debug())));
        }
        let is_set = |value: &OptionOverride| {
            value.flag.or(value.integer.map(|number| number != 0)).or(value.text.as_deref().map(is_on)) == Some(true)
        };
        let deterministic = deterministic_by_environment()
            || build.debug.is_some_and(|debug| debug.deterministic_ops || debug.exclude_nondeterministic_ops)
            || DETERMINISTIC.iter().filter_map(|&name| options.overrides.get(name)).any(is_set);
        let replicas = replicas as u32;
        let partitions = partitions as u32;
        Ok(Self { replicas, partitions, devices, portable: options.portable, deterministic })
    }

    pub(crate) fn compiler_options(&self, mixed: bool) -> Result<compiler::Options> {
        let Self { replicas, partitions, deterministic, .. } = *self;
        Ok(compiler::Options {
            replicas,
            partitions,
            mixed,
            deterministic,
            tuning: table::current()?,
            ..Default::default()
        })
    }

    /// The number of devices that one run takes.
    pub fn size(&self) -> usize {
        self.replicas as usize * self.partitions as usize
    }
}

fn device_order(assignment: &DeviceAssignment, replicas: usize, partitions: usize) -> Result<Vec<u32>> {
    let columns = &assignment.partitions;
    let misfit = || {
        Error::Options(format!(
            "the devices do not suit {replicas} replicas of {partitions} partitions: {assignment:?}"
        ))
    };
    if columns.len() != partitions || columns.iter().any(|column| column.devices.len() != replicas) {
        return Err(misfit());
    }
    let ids = (0..replicas).flat_map(|replica| columns.iter().map(move |column| column.devices[replica]));
    let ids = ids.map(|id| u32::try_from(id).map_err(|_| misfit())).collect::<Result<Vec<_>>>()?;
    if ids.iter().collect::<HashSet<_>>().len() == ids.len() { Ok(ids) } else { Err(misfit()) }
}
