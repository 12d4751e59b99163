//! `PJRT_Client`.

use std::sync::Arc;

use pjrt_sys::*;
use runtime::Runtime;

use crate::compile::unless_forked;
use crate::device::Device;
use crate::error::{Result, invalid, unsupported};
use crate::executable::{Executable, read_program};
use crate::ffi::{self, Handle, handle};
use crate::loaded::LoadedExecutable;
use crate::plugin;
use crate::topology::Topology;
use crate::values::Options;

pub struct Client {
    pub runtime: Runtime,
    devices: Vec<Arc<Device>>,
    topology: Topology,
    raw_devices: Vec<*mut PJRT_Device>,
    raw_memories: Vec<*mut PJRT_Memory>,
}
handle!(Client, PJRT_Client);

impl Client {
    fn device(&self, id: i64) -> Result<&Arc<Device>> {
        let device = self.devices.iter().find(|device| i64::from(device.inner.id()) == id);
        device.ok_or_else(|| invalid!("there is no device {id}"))
    }

    fn first_devices(&self, count: usize) -> Result<&[Arc<Device>]> {
        let present = self.devices.len();
        self.devices.get(..count).ok_or_else(|| invalid!("the program needs {count} devices, and there are {present}"))
    }

    /// The devices that the options name or else the first ones, by replica and then by partition.
    pub fn assigned(&self, request: &pipeline::Request, count: usize) -> Result<Vec<Arc<Device>>> {
        let Some(ids) = &request.devices else { return Ok(self.first_devices(count)?.to_vec()) };
        if ids.len() != count {
            return Err(invalid!("the program needs {count} devices, and its options assign {}", ids.len()));
        }
        ids.iter().map(|&id| self.device(id.into()).cloned()).collect()
    }
}

/// Options that are not ours are ignored, since frontends send those of XLA's GPU plugin.
pub fn start_runtime(options: &Options) -> Result<Runtime> {
    plugin::start_logging();
    let directories = options.text("library_directories").into_iter().flat_map(std::env::split_paths).collect();
    let runtime = Runtime::new(&runtime::Options {
        search: hip::Search { directories },
        visible_devices: options.list("visible_devices")?,
        memory_fraction: options.get("memory_fraction")?,
        preallocate: options.get("preallocate")?.unwrap_or(false),
        platform_allocator: options.text("allocator") == Some("platform"),
    })?;
    if let Some(processes @ 2..) = options.get::<i64>("num_nodes")? {
        return Err(unsupported!(
            "pjrt-rocm does not support multi-process runs, and this one has {processes} processes. Use one process \
             for all the GPUs of a machine, without jax.distributed.initialize()"
        ));
    }
    Ok(runtime)
}

pub unsafe fn create(args: &mut PJRT_Client_Create_Args) -> Result<()> {
    let runtime = start_runtime(&Options::read(args.create_options, args.num_options)?)?;
    let devices = Vec::from_iter(runtime.devices().iter().map(Device::new));
    let client = Client {
        topology: Topology::of(&runtime),
        raw_devices: devices.iter().map(|device| device.as_raw()).collect(),
        raw_memories: devices.iter().flat_map(|device| device.raw_memories.clone()).collect(),
        devices,
        runtime,
    };
    args.client = client.into_raw();
    Ok(())
}

pub unsafe fn destroy(args: &mut PJRT_Client_Destroy_Args) -> Result<()> {
    Client::destroy(args.client)
}

pub fn platform_name(args: &mut PJRT_Client_PlatformName_Args) -> Result<()> {
    (args.platform_name, args.platform_name_size) = ffi::lend_text(plugin::PLATFORM);
    Ok(())
}

pub fn platform_version(args: &mut PJRT_Client_PlatformVersion_Args) -> Result<()> {
    (args.platform_version, args.platform_version_size) = ffi::lend_text(&plugin::PLATFORM_VERSION);
    Ok(())
}

pub fn process_index(args: &mut PJRT_Client_ProcessIndex_Args) -> Result<()> {
    args.process_index = 0;
    Ok(())
}

/// A client is one process, so the state of others does not concern it.
pub fn update_process_info(_: &mut PJRT_Client_UpdateGlobalProcessInfo_Args) -> Result<()> {
    Ok(())
}

pub unsafe fn topology(args: &mut PJRT_Client_TopologyDescription_Args) -> Result<()> {
    args.topology = Client::get(args.client)?.topology.as_raw();
    Ok(())
}

pub unsafe fn devices(args: &mut PJRT_Client_Devices_Args) -> Result<()> {
    (args.devices, args.num_devices) = ffi::lend(&Client::get(args.client)?.raw_devices);
    Ok(())
}

pub unsafe fn addressable_devices(args: &mut PJRT_Client_AddressableDevices_Args) -> Result<()> {
    (args.addressable_devices, args.num_addressable_devices) = ffi::lend(&Client::get(args.client)?.raw_devices);
    Ok(())
}

pub unsafe fn lookup_device(args: &mut PJRT_Client_LookupDevice_Args) -> Result<()> {
    args.device = Client::get(args.client)?.device(args.id.into())?.as_raw();
    Ok(())
}

pub unsafe fn lookup_addressable_device(args: &mut PJRT_Client_LookupAddressableDevice_Args) -> Result<()> {
    args.addressable_device = Client::get(args.client)?.device(args.local_hardware_id.into())?.as_raw();
    Ok(())
}

pub unsafe fn memories(args: &mut PJRT_Client_AddressableMemories_Args) -> Result<()> {
    (args.addressable_memories, args.num_addressable_memories) = ffi::lend(&Client::get(args.client)?.raw_memories);
    Ok(())
}

pub unsafe fn default_assignment(args: &mut PJRT_Client_DefaultDeviceAssignment_Args) -> Result<()> {
    let (replicas, partitions, room) = (args.num_replicas, args.num_partitions, args.default_assignment_size);
    let count = replicas.max(0) as usize * partitions.max(0) as usize;
    if count == 0 || count > room || args.default_assignment.is_null() {
        return Err(invalid!("cannot assign {replicas} replicas of {partitions} partitions to {room} places"));
    }
    for (place, device) in Client::get(args.client)?.first_devices(count)?.iter().enumerate() {
        args.default_assignment.add(place).write(device.inner.id() as i32);
    }
    Ok(())
}

pub unsafe fn compile(args: &mut PJRT_Client_Compile_Args) -> Result<()> {
    let client = Client::get(args.client)?;
    let options = ffi::bytes(args.compile_options, args.compile_options_size)?;
    let request = pipeline::Request::decode(options)?;
    let devices = if request.portable { client.devices.clone() } else { client.assigned(&request, request.size())? };
    let targets = Vec::from_iter(devices.iter().map(|device| device.inner.compile_target()));
    let source = read_program(args.program)?;
    let compiled = unless_forked(|| pipeline::compile(source, &targets, options))?;
    args.executable = LoadedExecutable::new(client, compiled.into(), options, &devices)?.into_raw();
    Ok(())
}

pub unsafe fn load(args: &mut PJRT_Client_Load_Args) -> Result<()> {
    let compiled = Executable::get(args.executable)?.compiled().clone();
    let options = ffi::bytes(args.compile_options, args.compile_options_size)?;
    let client = Client::get(args.client)?;
    args.loaded_executable = LoadedExecutable::new(client, compiled, options, &client.devices)?.into_raw();
    Ok(())
}

pub unsafe fn deserialize_and_load(args: &mut PJRT_Executable_DeserializeAndLoad_Args) -> Result<()> {
    let bytes = ffi::bytes(args.serialized_executable, args.serialized_executable_size)?;
    let compiled = ::executable::Executable::from_bytes(bytes)?.into();
    let options =
        ffi::bytes(args.overridden_serialized_compile_options, args.overridden_serialized_compile_options_size)?;
    let client = Client::get(args.client)?;
    args.loaded_executable = LoadedExecutable::new(client, compiled, options, &client.devices)?.into_raw();
    Ok(())
}
