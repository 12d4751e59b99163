//! `PJRT_TopologyDescription`: a list of GPUs to compile for, which need not be present.

use std::ffi::c_int;

use executable::MemoryKind;
use pjrt_sys::*;
use target::DeviceTarget;

use crate::abi::{self, Handle, handle};
use crate::compile::unless_forked;
use crate::description::{Description, Site};
use crate::error::{Result, invalid};
use crate::executable::{Executable, read_program};
use crate::values::{Attributes, Options, Value};
use crate::{client, plugin};

/// The most that one program can run on.
const MAX_DEVICES: u32 = executable::MAX_DEVICES as u32;

pub struct Topology {
    devices: Vec<Description>,
    raw_devices: Vec<*mut PJRT_DeviceDescription>,
    attributes: Attributes,
}
handle!(Topology, PJRT_TopologyDescription);

impl Topology {
    pub fn new(devices: Vec<Description>) -> Self {
        let targets = Vec::from_iter(devices.iter().map(|device| device.target.id.to_string())).join(",");
        let attributes =
            Attributes::new(vec![("targets", Value::Text(targets)), ("target_config", Value::Text(to_text(&devices)))]);
        Self { raw_devices: devices.iter().map(Description::as_raw).collect(), devices, attributes }
    }

    fn of(runtime: &runtime::Runtime) -> Self {
        Self::new(runtime.devices().iter().map(Description::of).collect())
    }

    /// One device for each target in a list such as `gfx906,gfx90a:xnack-`.
    fn from_name(name: &str) -> Result<Self> {
        let describe = |(id, typical): (u32, DeviceTarget)| {
            let compute_units = typical.id.target().map(|row| row.compute_units);
            Description::new(
                id,
                Site::default(),
                DeviceTarget { id: typical.id.clone(), compute_units },
                &typical.id.processor,
                compute_units,
            )
        };
        Ok(Self::new((0..).zip(pipeline::parse_targets(name)?).map(describe).collect()))
    }

    /// XLA's way to name GPUs: the `target_config` of another topology, and how many partitions, hosts in each and devices
    /// in each there are, as in `1x2x8`. Each host has the devices of the configuration, again and again.
    fn from_config(config: &str, shape: Option<&str>) -> Result<Self> {
        let like = Self::from_text(config).ok_or_else(|| invalid!("the `target_config` is not one of pjrt-rocm's"))?;
        let Some(shape) = shape else { return Ok(like) };
        let counts = shape.split('x').map(|count| count.parse::<u32>().ok().filter(|&count| count > 0));
        let counts = counts.collect::<Option<Vec<_>>>().unwrap_or_default();
        let total = counts.iter().try_fold(1u32, |total, &count| total.checked_mul(count));
        let (&[_, hosts, per_host], Some(total @ ..=MAX_DEVICES)) = (&counts[..], total) else {
            return Err(invalid!(
                "a topology is PARTITIONSxHOSTSxDEVICES, of at most {MAX_DEVICES} devices, not {shape:?}"
            ));
        };
        let describe = |id: u32| {
            let Description { target, kind, .. } = &like.devices[(id % per_host) as usize % like.devices.len()];
            let site = Site { process: id / per_host, partition: (id / per_host / hosts).into() };
            Description::new(id, site, target.clone(), kind, None)
        };
        Ok(Self::new((0..total).map(describe).collect()))
    }

    fn from_text(text: &str) -> Option<Self> {
        let describe = |line: &str| {
            let mut words = line.splitn(3, ' ');
            let mut numbers = words.next()?.splitn(3, '@');
            let id = numbers.next()?.parse().ok()?;
            let site = match numbers.next() {
                Some(process) => Site { process: process.parse().ok()?, partition: numbers.next()?.parse().ok()? },
                None => Site::default(),
            };
            let mut parts = words.next()?.splitn(2, '/');
            let target = DeviceTarget {
                id: parts.next()?.parse().ok()?,
                compute_units: parts.next().map(str::parse).transpose().ok()?,
            };
            Some(Description::new(id, site, target, words.next()?, None))
        };
        text.lines().map(describe).collect::<Option<Vec<_>>>().filter(|devices| !devices.is_empty()).map(Self::new)
    }

    /// Compiles for the devices that the options name. If they name none, the result runs on any of these.
    unsafe fn compile(&self, program: *const PJRT_Program, options: &[u8]) -> Result<::executable::Executable> {
        let request = pipeline::Request::decode(options)?;
        let targets = match &request.devices {
            Some(ids) => ids.iter().map(|&id| self.target_of(id)).collect::<Result<_>>()?,
            None => self.devices.iter().map(|device| device.target.clone()).collect::<Vec<_>>(),
        };
        let source = read_program(program)?;
        unless_forked(|| pipeline::compile(source, &targets, options))
    }

    fn target_of(&self, id: u32) -> Result<DeviceTarget> {
        let device = self.devices.iter().find(|device| device.id == id);
        device.map(|device| device.target.clone()).ok_or_else(|| invalid!("the topology has no device {id}"))
    }
}

/// A line for each device: its ID with its process and partition unless both are 0, its target with its compute units if
/// they are known, and its name.
fn to_text(devices: &[Description]) -> String {
    let line = |Description { id, site, target, kind, .. }: &Description| {
        let site =
            if *site == Site::default() { String::new() } else { format!("@{}@{}", site.process, site.partition) };
        let compute_units = target.compute_units.map(|count| format!("/{count}")).unwrap_or_default();
        format!("{id}{site} {}{compute_units} {kind}\n", target.id)
    };
    devices.iter().map(line).collect()
}

pub unsafe fn create(args: &mut PJRT_TopologyDescription_Create_Args) -> Result<()> {
    let name = abi::text(args.topology_name, args.topology_name_size)?;
    let options = Options::read(args.create_options, args.num_options)?;
    let topology = match (options.text("target_config"), options.text("topology")) {
        (Some(config), shape) => Topology::from_config(config, shape)?,
        (None, Some(_)) => return Err(invalid!("the option `topology` needs a `target_config` beside it")),
        (None, None) if name.is_empty() => Topology::of(&client::start_runtime(&options)?),
        (None, None) => Topology::from_name(&name)?,
    };
    args.topology = topology.into_raw();
    Ok(())
}

pub unsafe fn destroy(args: &mut PJRT_TopologyDescription_Destroy_Args) -> Result<()> {
    Topology::destroy(args.topology)
}

pub fn platform_name(args: &mut PJRT_TopologyDescription_PlatformName_Args) -> Result<()> {
    (args.platform_name, args.platform_name_size) = abi::lend_text(plugin::PLATFORM);
    Ok(())
}

pub fn platform_version(args: &mut PJRT_TopologyDescription_PlatformVersion_Args) -> Result<()> {
    (args.platform_version, args.platform_version_size) = abi::lend_text(&plugin::PLATFORM_VERSION);
    Ok(())
}

pub unsafe fn descriptions(args: &mut PJRT_TopologyDescription_GetDeviceDescriptions_Args) -> Result<()> {
    (args.descriptions, args.num_descriptions) = abi::lend(&Topology::get(args.topology)?.raw_devices);
    Ok(())
}

pub unsafe fn attributes(args: &mut PJRT_TopologyDescription_Attributes_Args) -> Result<()> {
    (args.attributes, args.num_attributes) = Topology::get(args.topology)?.attributes.lend();
    Ok(())
}

pub fn memory_kind_ids(args: &mut PJRT_TopologyDescription_GetMemorySpaceKindIds_Args) -> Result<()> {
    static IDS: [c_int; 2] = [MemoryKind::Device as c_int, MemoryKind::PinnedHost as c_int];
    (args.memory_space_kind_ids, args.num_memory_space_kind_ids) = abi::lend(&IDS);
    Ok(())
}

pub unsafe fn serialize(args: &mut PJRT_TopologyDescription_Serialize_Args) -> Result<()> {
    (args.serialized_bytes, args.serialized_bytes_size, args.serialized_topology, args.serialized_topology_deleter) =
        abi::give_bytes(to_text(&Topology::get(args.topology)?.devices).into());
    Ok(())
}

pub unsafe fn deserialize(args: &mut PJRT_TopologyDescription_Deserialize_Args) -> Result<()> {
    let topology = Topology::from_text(&abi::text(args.serialized_topology, args.serialized_topology_size)?);
    args.topology = topology.ok_or_else(|| invalid!("this is not a topology that pjrt-rocm serialized"))?.into_raw();
    Ok(())
}

pub unsafe fn fingerprint(args: &mut PJRT_TopologyDescription_Fingerprint_Args) -> Result<()> {
    args.fingerprint = xxhash_rust::xxh3::xxh3_64(to_text(&Topology::get(args.topology)?.devices).as_bytes());
    Ok(())
}

pub unsafe fn compile(args: &mut PJRT_Compile_Args) -> Result<()> {
    let options = abi::bytes(args.compile_options, args.compile_options_size)?;
    let compiled = Topology::get(args.topology)?.compile(args.program, options)?;
    args.executable = Executable::new(compiled.into(), None)?.into_raw();
    Ok(())
}
