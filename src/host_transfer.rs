//! The client's callbacks for `send` and `recv`, and `PJRT_CopyToDeviceStream`, through which it answers a `recv`.

use std::ffi::c_void;
use std::sync::mpsc;

use parking_lot::Mutex;
use pjrt_sys::*;

use crate::abi::{self, Handle, handle};
use crate::error::{Error, Result, invalid, make_error};
use crate::event;

/// The callbacks of one run: for each device, a list of each kind.
pub struct Callbacks<'a> {
    sends: Vec<&'a [PJRT_SendCallbackInfo]>,
    receives: Vec<&'a [PJRT_RecvCallbackInfo]>,
}

impl<'a> Callbacks<'a> {
    pub unsafe fn new(options: &'a PJRT_ExecuteOptions, devices: usize) -> Result<Self> {
        unsafe fn lists<'a, T>(start: *const *mut T, devices: usize, length: usize) -> Result<Vec<&'a [T]>> {
            let starts = abi::slice(start, if length == 0 { 0 } else { devices })?;
            starts.iter().map(|&list| abi::slice(list, length)).collect()
        }
        Ok(Self {
            sends: lists(options.send_callbacks, devices, options.num_send_ops)?,
            receives: lists(options.recv_callbacks, devices, options.num_recv_ops)?,
        })
    }
}

fn missing(channel: i64) -> Error {
    invalid!("the program talks to the host on channel {channel}, and the run has no callback for it")
}

impl runtime::HostChannels for Callbacks<'_> {
    fn send(&self, share: usize, channel: i64, bytes: &[u8]) -> runtime::Result<()> {
        let mut infos = self.sends.get(share).copied().unwrap_or_default().iter();
        let found =
            infos.find(|info| info.channel_id == channel).and_then(|info| Some((info.send_callback?, info.user_arg)));
        let (callback, argument) = found.ok_or_else(|| missing(channel))?;
        let (data, size, owner, _) = abi::give_bytes::<c_void>(bytes.to_vec());
        let mut chunk =
            PJRT_Chunk { data: data.cast_mut().cast(), size, deleter: Some(free_chunk), deleter_arg: owner };
        let mut make_error: PJRT_CallbackError = Some(make_error);
        // SAFETY: the callback outlives the run, takes over the chunk, and returns null or what `make_error` gave it.
        let error = unsafe { Error::take(callback(&mut chunk, &mut make_error, size, true, argument)) };
        error.map_or(Ok(()), |error| Err((*error).into()))
    }

    fn receive(&self, share: usize, channel: i64, into: &mut [u8]) -> runtime::Result<()> {
        let mut infos = self.receives.get(share).copied().unwrap_or_default().iter();
        let found =
            infos.find(|info| info.channel_id == channel).and_then(|info| Some((info.recv_callback?, info.user_arg)));
        let (callback, argument) = found.ok_or_else(|| missing(channel))?;
        let (chunks, arrivals) = mpsc::channel();
        // SAFETY: the callback outlives the run, and takes over the stream.
        unsafe { callback(Stream { total: into.len(), current: Mutex::new(0), chunks }.into_raw(), argument) };
        let mut filled = 0;
        while filled < into.len() {
            let cut_short = |_| invalid!("the host sent {filled} of {} bytes on channel {channel}", into.len());
            let chunk = arrivals.recv().map_err(cut_short)?;
            into[filled..][..chunk.len()].copy_from_slice(&chunk);
            filled += chunk.len();
        }
        Ok(())
    }
}

unsafe extern "C" fn free_chunk(_: *mut c_void, owner: *mut c_void) {
    abi::free_bytes(owner);
}

struct Stream {
    total: usize,
    current: Mutex<usize>,
    chunks: mpsc::Sender<Vec<u8>>,
}
handle!(Stream, PJRT_CopyToDeviceStream);

impl Stream {
    fn add(&self, bytes: &[u8]) -> Result<()> {
        let mut current = self.current.lock();
        if bytes.len() > self.total - *current {
            return Err(invalid!("a chunk of {} bytes overflows a transfer of {}", bytes.len(), self.total));
        }
        *current += bytes.len();
        // The run stops listening once it has all the bytes, and then this chunk is empty.
        let _ = self.chunks.send(bytes.to_vec());
        Ok(())
    }
}

pub unsafe fn add_chunk(args: &mut PJRT_CopyToDeviceStream_AddChunk_Args) -> Result<()> {
    let chunk = *args.chunk.as_ref().ok_or_else(|| invalid!("the chunk is null"))?;
    let added = Stream::get(args.stream)?.add(abi::bytes(chunk.data.cast(), chunk.size)?);
    if let Some(deleter) = chunk.deleter {
        deleter(chunk.data, chunk.deleter_arg);
    }
    let done = added.map_or_else(|error| runtime::Event::failed(error.into()), |()| runtime::Event::ready());
    args.transfer_complete = event::give(done);
    Ok(())
}

pub unsafe fn total_bytes(args: &mut PJRT_CopyToDeviceStream_TotalBytes_Args) -> Result<()> {
    args.total_bytes = Stream::get(args.stream)?.total as i64;
    Ok(())
}

pub unsafe fn current_bytes(args: &mut PJRT_CopyToDeviceStream_CurrentBytes_Args) -> Result<()> {
    args.current_bytes = *Stream::get(args.stream)?.current.lock() as i64;
    Ok(())
}

pub fn granule_size(args: &mut PJRT_CopyToDeviceStream_GranuleSize_Args) -> Result<()> {
    args.granule_size_in_bytes = 1;
    Ok(())
}

pub unsafe fn destroy(args: &mut PJRT_CopyToDeviceStream_Destroy_Args) -> Result<()> {
    Stream::destroy(args.stream)
}
