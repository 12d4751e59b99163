//! `PJRT_DeviceDescription`: a GPU, which need not be present.

use pjrt_sys::*;
use target::DeviceTarget;

use crate::abi::{self, Handle, handle};
use crate::error::Result;
use crate::values::{Attributes, Value};

pub struct Description {
    pub id: u32,
    pub site: Site,
    pub target: DeviceTarget,
    /// The product's name.
    pub kind: String,
    attributes: Attributes,
    name: String,
    debug: String,
}
handle!(Description, PJRT_DeviceDescription);

/// Where in a cluster a device is.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Site {
    pub process: u32,
    pub partition: i64,
}

impl Description {
    pub fn new(id: u32, site: Site, target: DeviceTarget, kind: &str, cores: Option<u32>) -> Self {
        let mut attributes = vec![
            ("compute_capability", Value::Text(target.id.processor.clone())),
            ("target_id", Value::Text(target.id.to_string())),
            ("device_vendor", Value::Text("AMD".into())),
            ("slice_index", Value::Integer(site.partition)),
            ("partition_index", Value::Integer(site.partition)),
        ];
        attributes.extend(cores.map(|count| ("core_count", Value::Integer(count.into()))));
        attributes.extend(target.compute_units.map(|count| ("compute_units", Value::Integer(count.into()))));
        let lds_bytes = target.describe().map(|known| Value::Integer(known.lds_bytes.into()));
        attributes.extend(lds_bytes.map(|bytes| ("shared_memory_per_block_optin", bytes)));
        let name = format!("RocmDevice(id={id})");
        let debug = format!("rocm:{id}");
        Self { id, site, target, kind: kind.into(), attributes: Attributes::new(attributes), name, debug }
    }

    /// A process on its own keeps HIP's ordinals as IDs.
    pub fn of(device: &runtime::Device) -> Self {
        let properties = device.properties();
        let cores = Some(properties.multiprocessors);
        Self::new(device.id(), Site::default(), device.compile_target(), &properties.name, cores)
    }

    pub fn in_cluster(id: u32, device: &runtime::GlobalDevice) -> Self {
        let site = Site { process: device.process, partition: device.partition };
        Self::new(id, site, device.target.clone(), &device.name, Some(device.multiprocessors))
    }

    pub fn attributes(&self) -> &Attributes {
        &self.attributes
    }
}

pub unsafe fn id(args: &mut PJRT_DeviceDescription_Id_Args) -> Result<()> {
    args.id = Description::get(args.device_description)?.id as i32;
    Ok(())
}

pub unsafe fn process_index(args: &mut PJRT_DeviceDescription_ProcessIndex_Args) -> Result<()> {
    args.process_index = Description::get(args.device_description)?.site.process as i32;
    Ok(())
}

pub unsafe fn attributes(args: &mut PJRT_DeviceDescription_Attributes_Args) -> Result<()> {
    (args.attributes, args.num_attributes) = Description::get(args.device_description)?.attributes.lend();
    Ok(())
}

pub unsafe fn kind(args: &mut PJRT_DeviceDescription_Kind_Args) -> Result<()> {
    (args.device_kind, args.device_kind_size) = abi::lend_text(&Description::get(args.device_description)?.kind);
    Ok(())
}

pub unsafe fn debug_string(args: &mut PJRT_DeviceDescription_DebugString_Args) -> Result<()> {
    (args.debug_string, args.debug_string_size) = abi::lend_text(&Description::get(args.device_description)?.debug);
    Ok(())
}

pub unsafe fn to_string(args: &mut PJRT_DeviceDescription_ToString_Args) -> Result<()> {
    (args.to_string, args.to_string_size) = abi::lend_text(&Description::get(args.device_description)?.name);
    Ok(())
}
