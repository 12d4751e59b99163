//! The extension through which `device_put` moves arrays between processes.

use executable::{Array, MemoryKind};
use pjrt_sys::cross_host::{ReceiveBuffersArgs, SendBuffersArgs};

use crate::abi::{self, Handle};
use crate::buffer::{self, Buffer};
use crate::client::Client;
use crate::device::Device;
use crate::error::{Result, invalid};
use crate::{event, types};

fn device_id(id: i32) -> Result<u32> {
    id.try_into().map_err(|_| invalid!("there is no device {id}"))
}

pub unsafe fn send(args: &mut SendBuffersArgs) -> Result<()> {
    let cluster = Client::get(args.client)?.cluster()?;
    let buffers = abi::slice(args.buffers, args.count)?;
    let destinations = abi::slice(args.destinations, args.count)?;
    let keys = abi::slice(args.keys, args.count)?;
    abi::slice(args.events, args.count)?;
    let mut events = Vec::new();
    for index in 0..args.count {
        events.push(cluster.send(&Buffer::get(buffers[index])?.inner, device_id(destinations[index])?, keys[index])?);
    }
    for (index, sent) in events.into_iter().enumerate() {
        args.events.add(index).write(event::give(sent));
    }
    Ok(())
}

/// jaxlib gives the array the layout that it had at its source, whatever it has asked for here.
pub unsafe fn receive(args: &mut ReceiveBuffersArgs) -> Result<()> {
    let cluster = Client::get(args.client)?.cluster()?;
    let device = Device::get(args.device)?.share()?;
    let ranks = abi::slice(args.ranks, args.count)?;
    let dimensions = abi::slice(args.dimensions, args.count)?;
    let element_types = abi::slice(args.element_types, args.count)?;
    let sources = abi::slice(args.sources, args.count)?;
    let keys = abi::slice(args.keys, args.count)?;
    abi::slice(args.buffers, args.count)?;
    let mut buffers = Vec::new();
    for index in 0..args.count {
        let array =
            Array::new(types::tensor_type(element_types[index], dimensions[index], ranks[index])?, MemoryKind::Device);
        buffers.push(cluster.receive(device.local()?, array, device_id(sources[index])?, keys[index])?);
    }
    for (index, received) in buffers.into_iter().enumerate() {
        args.buffers.add(index).write(buffer::give(received, device.clone()));
    }
    Ok(())
}
