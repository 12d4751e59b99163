//! `PJRT_LoadedExecutable`: a compiled program and the devices that it runs on.

use std::sync::Arc;

use parking_lot::RwLock;
use pjrt_sys::proto::{DeviceAssignment, Message, PartitionDevices};
use pjrt_sys::*;
use runtime::{Placement, Program};

use crate::abi::{self, Handle, handle};
use crate::client::Client;
use crate::compile;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::executable::Executable;

pub struct LoadedExecutable {
    executable: Executable,
    /// `None` once deleted.
    program: RwLock<Option<Arc<Program>>>,
    /// By replica, and then by partition.
    devices: Vec<Arc<Device>>,
    /// Those of this process, in the same order.
    pub local_devices: Vec<Arc<Device>>,
    /// Present if some devices are of other processes.
    pub placement: Option<Placement>,
    /// The options named no device for a program of one, so each run may choose.
    pub is_portable: bool,
    /// The numbers of the parameters whose arguments may have to be [repacked](runtime::Buffer::repacked_for).
    pub four_bit_parameters: Vec<usize>,
    raw_devices: Vec<*mut PJRT_Device>,
    logical_ids: Vec<PJRT_LogicalDeviceIds>,
}
handle!(LoadedExecutable, PJRT_LoadedExecutable);

impl LoadedExecutable {
    /// Loads on the devices that `options` name or, if those are empty, the options that it was compiled with. A program
    /// that they leave free is loaded on each of `candidates`.
    pub fn new(
        client: &Client,
        compiled: Arc<executable::Executable>,
        options: &[u8],
        candidates: &[Arc<Device>],
    ) -> Result<Self> {
        let request = pipeline::Request::decode(if options.is_empty() { &compiled.options } else { options })?;
        let count = compiled.signature.devices();
        let partitions = compiled.signature.partitions as i32;
        let is_portable = request.devices.is_none() && count == 1;
        let has_code =
            |device: &&Arc<Device>| device.as_local().is_some_and(|it| it.best_variant(&compiled.variants).is_some());
        let devices = match candidates.iter().find(has_code) {
            Some(device) if is_portable => vec![device.clone()],
            _ => client.assigned(&request, count)?,
        };

        let candidates = if is_portable { candidates } else { &devices };
        let targets = Vec::from_iter(candidates.iter().map(|device| device.description.target.clone()));
        let candidates = Vec::from_iter(candidates.iter().filter_map(|device| device.as_local().cloned()));
        let program = compile::load(&client.runtime, compiled.clone(), &targets, &candidates)?;

        let local = Vec::from_iter((0..).zip(&devices).filter(|(_, device)| device.as_local().is_some()));
        let place = || {
            let ids = Vec::from_iter(devices.iter().map(|device| device.id()));
            Ok::<_, Error>(client.cluster()?.place(program.executable(), &ids)?)
        };
        let placement = (local.len() < devices.len()).then(place).transpose()?;
        let logical = |index| PJRT_LogicalDeviceIds { replica: index / partitions, partition: index % partitions };
        let parameters = &compiled.signature.parameters;
        let four_bit_parameters =
            (0..parameters.len()).filter(|&number| parameters[number].array.ty.dtype.bits() == 4).collect();
        Ok(Self {
            executable: Executable::new(compiled, Some(devices[0].description.target.id.clone()))?,
            program: RwLock::new(Some(program)),
            raw_devices: local.iter().map(|(_, device)| device.as_raw()).collect(),
            logical_ids: local.iter().map(|&(index, _)| logical(index)).collect(),
            local_devices: local.iter().map(|&(_, device)| device.clone()).collect(),
            placement,
            devices,
            is_portable,
            four_bit_parameters,
        })
    }

    pub fn program(&self) -> Result<Arc<Program>> {
        let deleted = || Error::new(PJRT_Error_Code_FAILED_PRECONDITION, "the executable has been deleted".into());
        self.program.read().clone().ok_or_else(deleted)
    }

    fn assignment(&self) -> DeviceAssignment {
        let signature = &self.executable.compiled().signature;
        let partitions = signature.partitions as usize;
        let replicas_of = |partition| self.devices.iter().skip(partition).step_by(partitions);
        let ids_of = |partition| replicas_of(partition).map(|device| device.id().into()).collect();
        DeviceAssignment {
            replica_count: signature.replicas as i32,
            partition_count: partitions as i32,
            partitions: (0..partitions).map(|partition| PartitionDevices { devices: ids_of(partition) }).collect(),
        }
    }
}

pub unsafe fn destroy(args: &mut PJRT_LoadedExecutable_Destroy_Args) -> Result<()> {
    LoadedExecutable::destroy(args.executable)
}

pub unsafe fn delete(args: &mut PJRT_LoadedExecutable_Delete_Args) -> Result<()> {
    LoadedExecutable::get(args.executable)?.program.write().take();
    Ok(())
}

pub unsafe fn is_deleted(args: &mut PJRT_LoadedExecutable_IsDeleted_Args) -> Result<()> {
    args.is_deleted = LoadedExecutable::get(args.executable)?.program.read().is_none();
    Ok(())
}

pub unsafe fn executable(args: &mut PJRT_LoadedExecutable_GetExecutable_Args) -> Result<()> {
    args.executable = LoadedExecutable::get(args.loaded_executable)?.executable.clone().into_raw();
    Ok(())
}

pub unsafe fn devices(args: &mut PJRT_LoadedExecutable_AddressableDevices_Args) -> Result<()> {
    (args.addressable_devices, args.num_addressable_devices) =
        abi::lend(&LoadedExecutable::get(args.executable)?.raw_devices);
    Ok(())
}

pub unsafe fn logical_ids(args: &mut PJRT_LoadedExecutable_AddressableDeviceLogicalIds_Args) -> Result<()> {
    let ids = &LoadedExecutable::get(args.executable)?.logical_ids;
    (args.addressable_device_logical_ids, args.num_addressable_device_logical_ids) =
        (ids.as_ptr().cast_mut(), ids.len());
    Ok(())
}

pub unsafe fn assignment(args: &mut PJRT_LoadedExecutable_GetDeviceAssignment_Args) -> Result<()> {
    let (start, size, owner, deleter) =
        abi::give_bytes(LoadedExecutable::get(args.executable)?.assignment().encode_to_vec());
    (args.serialized_bytes, args.serialized_bytes_size) = (start, size);
    (args.serialized_device_assignment, args.serialized_device_assignment_deleter) = (owner, deleter);
    Ok(())
}

pub unsafe fn fingerprint(args: &mut PJRT_LoadedExecutable_Fingerprint_Args) -> Result<()> {
    (args.executable_fingerprint, args.executable_fingerprint_size) =
        abi::lend_text(LoadedExecutable::get(args.executable)?.executable.fingerprint());
    Ok(())
}
