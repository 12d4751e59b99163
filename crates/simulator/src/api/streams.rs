//! Streams, events and host functions.

use super::{Out, export};
use crate::error::{Result, Status, ensure, error};
use crate::event::Event;
use crate::handles::Handle;
use crate::machine::machine;
use crate::stream::StreamKind;

const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;

fn create_stream(flags: u32) -> Result<Handle> {
    let kind = match flags {
        0 => StreamKind::Blocking,
        STREAM_NON_BLOCKING => StreamKind::NonBlocking,
        _ => return Err(error!(InvalidValue, "{flags:#x} are not flags of a stream")),
    };
    let machine = machine()?;
    Ok(machine.streams.insert(machine.create_stream(kind)?))
}

fn create_event(flags: u32) -> Result<Handle> {
    let machine = machine()?;
    Ok(machine.events.insert(Event::new(machine.current()?, flags & EVENT_DISABLE_TIMING == 0)))
}

/// Queues a callback, which runs after a failure too. The host is presumably waiting for it, so it is not held back.
fn call_back(stream: Handle, callback: impl FnOnce(Status) + Send + 'static) -> Result<()> {
    let called = machine()?.stream(stream)?.submit_always(|before| {
        callback(before.map_or_else(|error| error.status, |()| Status::Success));
        Ok(())
    });
    called.request();
    Ok(())
}

export! {
    fn hipStreamCreate(stream: Out<Handle>) {
        stream.create(|| create_stream(0))
    }

    fn hipStreamCreateWithFlags(stream: Out<Handle>, flags: u32) {
        stream.create(|| create_stream(flags))
    }

    fn hipStreamCreateWithPriority(stream: Out<Handle>, flags: u32, _priority: i32) {
        stream.create(|| create_stream(flags))
    }

    fn hipStreamDestroy(stream: Handle) {
        machine()?.streams.remove(stream).map(|stream| stream.destroy())
    }

    fn hipStreamSynchronize(stream: Handle) {
        machine()?.stream(stream)?.synchronize()
    }

    fn hipStreamQuery(stream: Handle) {
        machine()?.stream(stream)?.end().query()
    }

    fn hipStreamWaitEvent(stream: Handle, event: Handle, flags: u32) {
        ensure!(flags == 0, InvalidValue, "the flags must be 0");
        let machine = machine()?;
        let stream = machine.stream(stream)?;
        if let Some(point) = machine.events.get(event)?.point() {
            stream.wait_for(point);
        }
        Ok(())
    }

    fn hipLaunchHostFunc(stream: Handle, function: Option<unsafe extern "C" fn(usize)>, data: usize) {
        let function = function.ok_or_else(|| error!(InvalidValue, "the function is null"))?;
        // SAFETY: the caller vouches for the function and its argument.
        call_back(stream, move |_| unsafe { function(data) })
    }

    fn hipStreamAddCallback(
        stream: Handle,
        function: Option<unsafe extern "C" fn(Handle, Status, usize)>,
        data: usize,
        flags: u32,
    ) {
        ensure!(flags == 0, InvalidValue, "the flags must be 0");
        let function = function.ok_or_else(|| error!(InvalidValue, "the function is null"))?;
        // SAFETY: the caller vouches for the function and its argument.
        call_back(stream, move |status| unsafe { function(stream, status, data) })
    }

    fn hipEventCreate(event: Out<Handle>) {
        event.create(|| create_event(0))
    }

    fn hipEventCreateWithFlags(event: Out<Handle>, flags: u32) {
        event.create(|| create_event(flags))
    }

    fn hipEventDestroy(event: Handle) {
        machine()?.events.remove(event).map(drop)
    }

    fn hipEventRecord(event: Handle, stream: Handle) {
        let machine = machine()?;
        machine.events.get(event)?.record(&machine.stream(stream)?)
    }

    fn hipEventQuery(event: Handle) {
        machine()?.events.get(event)?.point().map_or(Ok(()), |point| point.query())
    }

    fn hipEventSynchronize(event: Handle) {
        machine()?.events.get(event)?.synchronize()
    }

    fn hipEventElapsedTime(milliseconds: Out<f32>, start: Handle, stop: Handle) {
        let events = &machine()?.events;
        milliseconds.set(events.get(stop)?.milliseconds_since(&*events.get(start)?)?)
    }
}
