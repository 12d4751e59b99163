//! `PJRT_Event`.

use parking_lot::Mutex;
use pjrt_sys::*;

use crate::abi::{Handle, Shared, handle};
use crate::error::{Error, Result, invalid};

pub struct Event {
    inner: runtime::Event,
    /// Present in an event that the client made, until it sets it.
    promise: Mutex<Option<runtime::Promise>>,
}
handle!(Event, PJRT_Event);

pub fn give(inner: runtime::Event) -> *mut PJRT_Event {
    Event { inner, promise: Mutex::new(None) }.into_raw()
}

pub fn create(args: &mut PJRT_Event_Create_Args) -> Result<()> {
    let (promise, inner) = runtime::Event::pending();
    args.event = Event { inner, promise: Mutex::new(Some(promise)) }.into_raw();
    Ok(())
}

pub unsafe fn set(args: &mut PJRT_Event_Set_Args) -> Result<()> {
    let promise = Event::get(args.event)?.promise.lock().take();
    let promise = promise.ok_or_else(|| invalid!("only an event from PJRT_Event_Create can be set, and only once"))?;
    promise.settle(match args.error_code {
        PJRT_Error_Code_OK => Ok(()),
        code => Err(Error::from_c(code, args.error_message, args.error_message_size).into()),
    });
    Ok(())
}

pub unsafe fn destroy(args: &mut PJRT_Event_Destroy_Args) -> Result<()> {
    Event::destroy(args.event)
}

pub unsafe fn is_ready(args: &mut PJRT_Event_IsReady_Args) -> Result<()> {
    args.is_ready = Event::get(args.event)?.inner.poll().is_some();
    Ok(())
}

pub unsafe fn error(args: &mut PJRT_Event_Error_Args) -> Result<()> {
    Ok(Event::get(args.event)?.inner.wait()?)
}

pub unsafe fn wait(args: &mut PJRT_Event_Await_Args) -> Result<()> {
    Ok(Event::get(args.event)?.inner.wait()?)
}

pub unsafe fn on_ready(args: &mut PJRT_Event_OnReady_Args) -> Result<()> {
    let callback = args.callback.ok_or_else(|| invalid!("the callback is null"))?;
    let argument = Shared(args.user_arg);
    // The callback may destroy the event while we are still in this call.
    let event = Event::get(args.event)?.inner.clone();
    event.on_ready(move |result| callback(Error::to_c(result), argument.get()));
    Ok(())
}
