//! `PJRT_LoadedExecutable_Execute`.

use std::mem::offset_of;
use std::sync::Arc;

use pjrt_sys::*;
use runtime::{RunOptions, Share};
use smallvec::SmallVec;

use crate::abi::{self, Handle};
use crate::buffer::{self, Buffer};
use crate::custom_call::ExecuteContext;
use crate::device::Device;
use crate::error::{Result, invalid, unsupported};
use crate::event;
use crate::host_transfer::Callbacks;
use crate::loaded::LoadedExecutable;

type PerDevice<T> = SmallVec<[T; 1]>;

pub unsafe fn execute(args: &mut PJRT_LoadedExecutable_Execute_Args) -> Result<()> {
    let loaded = LoadedExecutable::get(args.executable)?;
    let program = loaded.program()?;
    let chosen = chosen_device(loaded, args)?;
    let devices = chosen.as_ref().map_or(&loaded.local_devices[..], std::slice::from_ref);
    if args.num_devices != devices.len() {
        return Err(invalid!("the program runs on {} devices, and was given {}", devices.len(), args.num_devices));
    }

    let arguments_of = |share| arguments(args, share)?.iter().map(|&raw| Ok(&Buffer::get(raw)?.inner)).collect();
    let mut repacked = Vec::new();
    let mut arguments = (0..devices.len()).map(arguments_of).collect::<Result<PerDevice<SmallVec<[_; 8]>>>>()?;
    for &number in &loaded.four_bit_parameters {
        let wanted = &program.executable().signature.parameters[number].array;
        for (share, buffers) in arguments.iter().enumerate() {
            let Some(buffer) = buffers.get(number) else { continue };
            repacked.extend(runtime::Buffer::repacked_for(buffer, wanted)?.map(|copy| (share, number, copy)));
        }
    }
    for (share, number, copy) in &repacked {
        arguments[*share][*number] = copy;
    }
    let shares =
        devices.iter().zip(&arguments).map(|(device, arguments)| Ok(Share { device: device.local()?, arguments }));
    let shares = shares.collect::<Result<PerDevice<_>>>()?;
    let lists = abi::slice(
        args.output_lists,
        if program.executable().signature.results.is_empty() { 0 } else { devices.len() },
    )?;
    if lists.iter().any(|list| list.is_null()) {
        return Err(invalid!("a list for the results is null"));
    }

    let options = read_options(args.options)?;
    let kept = abi::slice(options.non_donatable_input_indices.cast(), options.num_non_donatable_input_indices)?;
    let callbacks = Callbacks::new(&options, devices.len())?;
    let user_data = options.context.cast::<ExecuteContext>().as_ref().map(|context| &context.0);
    let options = RunOptions { kept, host: Some(&callbacks), user_data };
    let outcomes = match loaded.placement.as_ref().filter(|_| chosen.is_none()) {
        Some(placement) => program.run_in(placement, &shares, &options)?,
        None => program.run(&shares, &options)?,
    };

    for (share, outcome) in outcomes.into_iter().enumerate() {
        for (index, result) in outcome.results.into_iter().enumerate() {
            lists[share].add(index).write(buffer::give(result, devices[share].clone()));
        }
        if !args.device_complete_events.is_null() {
            args.device_complete_events.add(share).write(event::give(outcome.done));
        }
    }
    Ok(())
}

unsafe fn arguments(args: &PJRT_LoadedExecutable_Execute_Args, share: usize) -> Result<&[*mut PJRT_Buffer]> {
    if args.num_args == 0 {
        return Ok(&[]);
    }
    abi::slice(abi::slice(args.argument_lists, args.num_devices)?[share], args.num_args)
}

/// The device that the call names or, for a program that belongs to none, the one that holds its arguments.
unsafe fn chosen_device(
    loaded: &LoadedExecutable,
    args: &PJRT_LoadedExecutable_Execute_Args,
) -> Result<Option<Arc<Device>>> {
    if args.execute_device.is_null() {
        let first = if loaded.is_portable && args.num_devices == 1 { arguments(args, 0)?.first() } else { None };
        return first.map(|&first| Ok(Buffer::get(first)?.device.clone())).transpose();
    }
    if loaded.program()?.executable().signature.devices() > 1 {
        return Err(unsupported!("a program for several devices must be run on all of them in one call"));
    }
    Device::get(args.execute_device)?.share().map(Some)
}

unsafe fn read_options(options: *const PJRT_ExecuteOptions) -> Result<PJRT_ExecuteOptions> {
    if options.is_null() {
        return Ok(abi::sized());
    }
    Ok(abi::read_sized(options, offset_of!(PJRT_ExecuteOptions, launch_id))?.0)
}
