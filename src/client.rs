//! `PJRT_Client`.

use std::sync::Arc;

use pjrt_sys::*;
use runtime::{Cluster, Membership, Runtime};

use crate::abi::{self, Handle, handle};
use crate::compile::unless_forked;
use crate::description::Description;
use crate::device::Device;
use crate::error::{Result, invalid, unsupported};
use crate::executable::{Executable, read_program};
use crate::loaded::LoadedExecutable;
use crate::plugin;
use crate::store::Store;
use crate::topology::Topology;
use crate::values::Options;

pub struct Client {
    pub runtime: Runtime,
    /// Present if there are several processes.
    pub cluster: Option<Cluster>,
    store: Option<Arc<Store>>,
    devices: Vec<Arc<Device>>,
    /// Those of this process.
    local_devices: Vec<Arc<Device>>,
    topology: Topology,
    raw_devices: Vec<*mut PJRT_Device>,
    raw_local_devices: Vec<*mut PJRT_Device>,
    raw_memories: Vec<*mut PJRT_Memory>,
}
handle!(Client, PJRT_Client);

impl Client {
    fn new(runtime: Runtime, cluster: Option<Cluster>, store: Option<Arc<Store>>) -> Self {
        let list = || match &cluster {
            Some(cluster) => Vec::from_iter(
                (0..)
                    .zip(cluster.devices())
                    .map(|(id, device)| (Description::in_cluster(id, device), device.local.clone())),
            ),
            None => runtime.devices().iter().map(|device| (Description::of(device), Some(device.clone()))).collect(),
        };
        let devices = Vec::from_iter(list().into_iter().map(|(description, local)| Device::new(description, local)));
        let local_devices = Vec::from_iter(devices.iter().filter(|device| device.as_local().is_some()).cloned());
        Self {
            topology: Topology::new(list().into_iter().map(|(description, _)| description).collect()),
            raw_devices: devices.iter().map(|device| device.as_raw()).collect(),
            raw_local_devices: local_devices.iter().map(|device| device.as_raw()).collect(),
            raw_memories: local_devices.iter().flat_map(|device| device.raw_memories.clone()).collect(),
            devices,
            local_devices,
            runtime,
            cluster,
            store,
        }
    }

    pub fn cluster(&self) -> Result<&Cluster> {
        self.cluster.as_ref().ok_or_else(|| invalid!("there is no other process"))
    }

    fn device(&self, id: i64) -> Result<&Arc<Device>> {
        let device = self.devices.iter().find(|device| i64::from(device.id()) == id);
        device.ok_or_else(|| invalid!("there is no device {id}"))
    }

    /// Those of this process if it has enough.
    fn first_devices(&self, count: usize) -> Result<&[Arc<Device>]> {
        let present = self.devices.len();
        let first = self.local_devices.get(..count).or(self.devices.get(..count));
        first.ok_or_else(|| invalid!("the program needs {count} devices, and there are {present}"))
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

impl Drop for Client {
    fn drop(&mut self) {
        if let Some(store) = self.store.as_ref().filter(|_| hip::process::check().is_ok()) {
            store.close();
        }
    }
}

/// Options that are not ours are ignored, since frontends send those of XLA's GPU plugin.
pub fn start_runtime(options: &Options) -> Result<Runtime> {
    plugin::start_logging();
    let directories = options.text("library_directories").into_iter().flat_map(std::env::split_paths).collect();
    Ok(Runtime::new(&runtime::Options {
        search: hip::Search { directories },
        visible_devices: options.list("visible_devices")?,
        memory_fraction: options.get("memory_fraction")?,
        preallocate: options.get("preallocate")?.unwrap_or(false),
        platform_allocator: options.text("allocator") == Some("platform"),
        host_spill: None,
    })?)
}

pub unsafe fn create(args: &mut PJRT_Client_Create_Args) -> Result<()> {
    let options = Options::read(args.create_options, args.num_options)?;
    let runtime = start_runtime(&options);
    let Some(processes @ 2..) = options.get::<u32>("num_nodes")? else {
        args.client = Client::new(runtime?, None, None).into_raw();
        return Ok(());
    };
    // Without a store, jaxlib leaves its callbacks uninitialised. With one, it always gives a `node_id`.
    let process = options.get("node_id")?.filter(|_| options.text("has_store") != Some("false"));
    let Some((process, store)) = process.and_then(|process| Some((process, Arc::new(Store::new(args)?)))) else {
        runtime?;
        return Err(unsupported!(
            "{processes} processes need a key-value store and a node_id. In JAX, call \
             jax.distributed.initialize(); mock processes are not supported"
        ));
    };
    let membership = Membership {
        process,
        processes,
        partition: options.get("partition_index")?,
        version: plugin::PLATFORM_VERSION.clone(),
        store: store.clone(),
    };
    let runtime = runtime.map_err(runtime::Error::from);
    let cluster = Cluster::join(membership, runtime.as_ref().map_err(Clone::clone)).inspect_err(|_| store.close())?;
    args.client = Client::new(runtime?, Some(cluster), Some(store)).into_raw();
    Ok(())
}

pub unsafe fn destroy(args: &mut PJRT_Client_Destroy_Args) -> Result<()> {
    Client::destroy(args.client)
}

pub fn platform_name(args: &mut PJRT_Client_PlatformName_Args) -> Result<()> {
    (args.platform_name, args.platform_name_size) = abi::lend_text(plugin::PLATFORM);
    Ok(())
}

pub fn platform_version(args: &mut PJRT_Client_PlatformVersion_Args) -> Result<()> {
    (args.platform_version, args.platform_version_size) = abi::lend_text(&plugin::PLATFORM_VERSION);
    Ok(())
}

pub unsafe fn process_index(args: &mut PJRT_Client_ProcessIndex_Args) -> Result<()> {
    args.process_index = Client::get(args.client)?.cluster.as_ref().map_or(0, Cluster::process) as i32;
    Ok(())
}

/// A process that has left in good order has done its part, so only an error is news.
pub unsafe fn update_process_info(args: &mut PJRT_Client_UpdateGlobalProcessInfo_Args) -> Result<()> {
    let Some(cluster) = &Client::get(args.client)?.cluster else { return Ok(()) };
    // jaxlib aborts if this fails.
    for info in abi::slice(args.process_infos, args.num_process_infos).unwrap_or_default() {
        if info.state == PJRT_ProcessState_kError {
            let why = abi::text(info.error_message, info.error_message_size).unwrap_or_default();
            // The rest is advice on reading logs.
            cluster.report_death(info.task_id as u32, why.split(['.', '\n']).next().unwrap_or_default());
        }
    }
    Ok(())
}

pub unsafe fn topology(args: &mut PJRT_Client_TopologyDescription_Args) -> Result<()> {
    args.topology = Client::get(args.client)?.topology.as_raw();
    Ok(())
}

pub unsafe fn devices(args: &mut PJRT_Client_Devices_Args) -> Result<()> {
    (args.devices, args.num_devices) = abi::lend(&Client::get(args.client)?.raw_devices);
    Ok(())
}

pub unsafe fn addressable_devices(args: &mut PJRT_Client_AddressableDevices_Args) -> Result<()> {
    (args.addressable_devices, args.num_addressable_devices) = abi::lend(&Client::get(args.client)?.raw_local_devices);
    Ok(())
}

pub unsafe fn lookup_device(args: &mut PJRT_Client_LookupDevice_Args) -> Result<()> {
    args.device = Client::get(args.client)?.device(args.id.into())?.as_raw();
    Ok(())
}

pub unsafe fn lookup_addressable_device(args: &mut PJRT_Client_LookupAddressableDevice_Args) -> Result<()> {
    let ordinal = args.local_hardware_id;
    let mut devices = Client::get(args.client)?.local_devices.iter();
    let device = devices.find(|device| device.as_local().is_some_and(|local| local.id() as i32 == ordinal));
    args.addressable_device = device.ok_or_else(|| invalid!("there is no device {ordinal}"))?.as_raw();
    Ok(())
}

pub unsafe fn memories(args: &mut PJRT_Client_AddressableMemories_Args) -> Result<()> {
    (args.addressable_memories, args.num_addressable_memories) = abi::lend(&Client::get(args.client)?.raw_memories);
    Ok(())
}

pub unsafe fn default_assignment(args: &mut PJRT_Client_DefaultDeviceAssignment_Args) -> Result<()> {
    let (replicas, partitions, room) = (args.num_replicas, args.num_partitions, args.default_assignment_size);
    let count = replicas.max(0) as usize * partitions.max(0) as usize;
    if count == 0 || count > room || args.default_assignment.is_null() {
        return Err(invalid!("cannot assign {replicas} replicas of {partitions} partitions to {room} places"));
    }
    for (place, device) in Client::get(args.client)?.first_devices(count)?.iter().enumerate() {
        args.default_assignment.add(place).write(device.id() as i32);
    }
    Ok(())
}

pub unsafe fn compile(args: &mut PJRT_Client_Compile_Args) -> Result<()> {
    let client = Client::get(args.client)?;
    let options = abi::bytes(args.compile_options, args.compile_options_size)?;
    let request = pipeline::Request::decode(options)?;
    let devices =
        if request.portable { client.local_devices.clone() } else { client.assigned(&request, request.size())? };
    let targets = Vec::from_iter(devices.iter().map(|device| device.description.target.clone()));
    let source = read_program(args.program)?;
    if pipeline::autotunes_by_environment() {
        if client.cluster.is_some() {
            return Err(invalid!(
                "PJRT_ROCM_AUTOTUNE cannot be used with several processes, which must all make the same choices. Tune in \
                 one process, and give its table to all with PJRT_ROCM_TUNING"
            ));
        }
        crate::compile::autotune(&client.runtime, &source, &targets, &request)?;
    }
    // Processes must compile alike, and do not know each other's limits. Each then fits the program when it first runs.
    let limits = devices.iter().map(|device| device.as_local().map(runtime::Device::memory_limit));
    let limit = limits.collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().min_by_key(|it| it.device_bytes));
    let compiled = unless_forked(|| pipeline::compile_within(source, &targets, options, limit))?;
    args.executable = LoadedExecutable::new(client, compiled.into(), options, &devices)?.into_raw();
    Ok(())
}

pub unsafe fn load(args: &mut PJRT_Client_Load_Args) -> Result<()> {
    let compiled = Executable::get(args.executable)?.compiled().clone();
    let options = abi::bytes(args.compile_options, args.compile_options_size)?;
    let client = Client::get(args.client)?;
    args.loaded_executable = LoadedExecutable::new(client, compiled, options, &client.local_devices)?.into_raw();
    Ok(())
}

pub unsafe fn deserialize_and_load(args: &mut PJRT_Executable_DeserializeAndLoad_Args) -> Result<()> {
    let bytes = abi::bytes(args.serialized_executable, args.serialized_executable_size)?;
    let compiled = ::executable::Executable::from_bytes(bytes)?.into();
    let options =
        abi::bytes(args.overridden_serialized_compile_options, args.overridden_serialized_compile_options_size)?;
    let client = Client::get(args.client)?;
    args.loaded_executable = LoadedExecutable::new(client, compiled, options, &client.local_devices)?.into_raw();
    Ok(())
}
