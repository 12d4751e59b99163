//! UCX, which moves host memory over TCP, InfiniBand or RoCE. Messages are matched by their tags alone.

/// The output of `generate.sh`.
#[allow(dead_code, non_camel_case_types, non_snake_case, non_upper_case_globals, unsafe_op_in_unsafe_fn)]
#[allow(clippy::too_many_arguments)]
mod bindings;
mod library;

use std::collections::HashMap;
use std::ffi::c_void;
use std::mem::zeroed;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI8, Ordering};

use bindings::*;
use parking_lot::Mutex;

pub use self::library::probe;
use crate::{Error, Result, text};

/// One process's end of all its connections. What UCX holds for it lasts as long as the process.
pub struct Worker {
    ucx: &'static Functions,
    address: Vec<u8>,
    state: Mutex<State>,
}

struct State {
    handle: ucp_worker_h,
    endpoints: HashMap<u32, Endpoint>,
}

// SAFETY: the worker is made for use from any thread, by one at a time, which the lock around this ensures.
unsafe impl Send for State {}

struct Endpoint {
    handle: ucp_ep_h,
    /// Where UCX's handler leaves the error that broke the connection.
    status: &'static AtomicI8,
}

unsafe extern "C" fn note_error(place: *mut c_void, _: ucp_ep_h, status: ucs_status_t) {
    // SAFETY: this is the `status` of an endpoint.
    unsafe { &*place.cast::<AtomicI8>() }.store(status, Ordering::Relaxed);
}

fn describe(ucx: &Functions, status: ucs_status_t) -> String {
    // SAFETY: the function returns a C string for any status.
    unsafe { text(ucx.ucs_status_string(status)) }
}

fn check(ucx: &Functions, function: &'static str, status: ucs_status_t) -> Result<()> {
    if status == UCS_OK { Ok(()) } else { Err(Error::Call { function, description: describe(ucx, status) }) }
}

impl Worker {
    /// UCX's own variables, such as `UCX_TLS` and `UCX_NET_DEVICES`, choose the networks.
    pub fn start() -> Result<Arc<Self>> {
        let ucx = library::load()?;
        // SAFETY: parameters are read as far as their masks say, and every other pointer is to a live place or is UCX's.
        unsafe {
            let mut config = ptr::null_mut();
            check(ucx, "ucp_config_read", ucx.ucp_config_read(ptr::null(), ptr::null(), &mut config))?;
            let wanted = ucp_params {
                field_mask: UCP_PARAM_FIELD_FEATURES.into(),
                features: UCP_FEATURE_TAG.into(),
                ..zeroed()
            };
            let mut context = ptr::null_mut();
            let status = ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wanted, config, &mut context);
            ucx.ucp_config_release(config);
            check(ucx, "ucp_init", status)?;

            let field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE.into();
            let wanted = ucp_worker_params { field_mask, thread_mode: UCS_THREAD_MODE_SERIALIZED, ..zeroed() };
            let mut handle = ptr::null_mut();
            check(ucx, "ucp_worker_create", ucx.ucp_worker_create(context, &wanted, &mut handle))?;

            let mut start = ptr::null_mut();
            let mut length = 0;
            check(ucx, "ucp_worker_get_address", ucx.ucp_worker_get_address(handle, &mut start, &mut length))?;
            let address = std::slice::from_raw_parts(start.cast::<u8>(), length).to_vec();
            ucx.ucp_worker_release_address(handle, start);
            Ok(Arc::new(Self { ucx, address, state: Mutex::new(State { handle, endpoints: HashMap::new() }) }))
        }
    }

    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// Starts to connect to a process by its worker's address, unless that has been done.
    pub fn connect(&self, peer: u32, address: &[u8]) -> Result<()> {
        let mut state = self.state.lock();
        if state.endpoints.contains_key(&peer) {
            return Ok(());
        }
        let status: &AtomicI8 = Box::leak(Box::default());
        let fields =
            UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        let mut handle = ptr::null_mut();
        // SAFETY: the address is a worker's, and the handler's argument is never freed.
        let created = unsafe {
            let wanted = ucp_ep_params {
                field_mask: fields.into(),
                address: address.as_ptr().cast(),
                // In the other mode a peer's death is undefined behaviour.
                err_mode: UCP_ERR_HANDLING_MODE_PEER,
                err_handler: ucp_err_handler { cb: Some(note_error), arg: ptr::from_ref(status).cast_mut().cast() },
                ..zeroed()
            };
            self.ucx.ucp_ep_create(state.handle, &wanted, &mut handle)
        };
        if created != UCS_OK {
            return Err(self.broken(peer, created));
        }
        state.endpoints.insert(peer, Endpoint { handle, status });
        Ok(())
    }

    /// Moves what can be moved now, and tells whether there was anything.
    pub fn progress(&self) -> bool {
        let state = self.state.lock();
        // SAFETY: the worker is live, and locked.
        unsafe { self.ucx.ucp_worker_progress(state.handle) > 0 }
    }

    /// Sends a buffer to each of some processes, under a tag for each.
    pub fn send<B: AsMut<[u8]>>(self: &Arc<Self>, buffer: B, receivers: &[(u32, u64)]) -> Result<Transfer<B>> {
        let mut transfer = Transfer::new(self, buffer);
        let bytes = transfer.bytes();
        for &(peer, tag) in receivers {
            let state = self.state.lock();
            let endpoint = self.endpoint(&state, peer)?;
            // SAFETY: the transfer keeps the bytes where they are until the request is over.
            let request =
                unsafe { self.ucx.ucp_tag_send_nbx(endpoint.handle, bytes.cast(), bytes.len(), tag, &zeroed()) };
            transfer.add(peer, request)?;
        }
        Ok(transfer)
    }

    /// Fills a buffer with the message of this tag, which `peer` is to send.
    pub fn receive<B: AsMut<[u8]>>(self: &Arc<Self>, buffer: B, peer: u32, tag: u64) -> Result<Transfer<B>> {
        let mut transfer = Transfer::new(self, buffer);
        transfer.receives = true;
        let bytes = transfer.bytes();
        let state = self.state.lock();
        // SAFETY: as in `send`.
        let request =
            unsafe { self.ucx.ucp_tag_recv_nbx(state.handle, bytes.cast(), bytes.len(), tag, u64::MAX, &zeroed()) };
        drop(state);
        transfer.add(peer, request)?;
        Ok(transfer)
    }

    fn endpoint<'a>(&self, state: &'a State, peer: u32) -> Result<&'a Endpoint> {
        let endpoint = state.endpoints.get(&peer).ok_or_else(|| self.broken(peer, UCS_ERR_NOT_CONNECTED))?;
        match endpoint.status.load(Ordering::Relaxed) {
            UCS_OK => Ok(endpoint),
            status => Err(self.broken(peer, status)),
        }
    }

    fn broken(&self, peer: u32, status: ucs_status_t) -> Error {
        Error::Broken { peer, description: format!("UCX: {}", describe(self.ucx, status)) }
    }
}

/// A buffer that is being sent or filled. If it is dropped before that is over, the buffer is leaked: UCX cannot call
/// back a message that is under way.
pub struct Transfer<B> {
    worker: Arc<Worker>,
    buffer: Option<Box<B>>,
    /// The unfinished ones, each with its peer.
    requests: Vec<(u32, *mut c_void)>,
    receives: bool,
}

// SAFETY: requests are touched only under the worker's lock.
unsafe impl<B: Send> Send for Transfer<B> {}

impl<B: AsMut<[u8]>> Transfer<B> {
    fn new(worker: &Arc<Worker>, buffer: B) -> Self {
        Self { worker: Arc::clone(worker), buffer: Some(Box::new(buffer)), requests: Vec::new(), receives: false }
    }

    fn bytes(&mut self) -> *mut [u8] {
        ptr::from_mut(self.buffer.as_deref_mut().map(B::as_mut).unwrap_or_default())
    }

    /// UCX returns null for what is over already, and a small negative number for an error.
    fn add(&mut self, peer: u32, request: ucs_status_ptr_t) -> Result<()> {
        match request.addr() as isize {
            0 => {}
            error if (UCS_ERR_LAST.into()..0).contains(&error) => return Err(self.worker.broken(peer, error as _)),
            _ => self.requests.push((peer, request)),
        }
        Ok(())
    }

    /// The buffer, the first time that the transfer is found to be over. Only [`Worker::progress`] brings that nearer.
    pub fn poll(&mut self) -> Result<Option<B>> {
        let worker = &*self.worker;
        let state = worker.state.lock();
        while let Some(&(peer, request)) = self.requests.last() {
            // SAFETY: the request is live, and the worker is locked.
            match unsafe { worker.ucx.ucp_request_check_status(request) } {
                UCS_INPROGRESS => return worker.endpoint(&state, peer).map(|_| None),
                // SAFETY: as above, and it is not used again.
                UCS_OK => unsafe { worker.ucx.ucp_request_free(request) },
                status => return Err(worker.broken(peer, status)),
            }
            self.requests.pop();
        }
        Ok(self.buffer.take().map(|buffer| *buffer))
    }
}

impl<B> Drop for Transfer<B> {
    fn drop(&mut self) {
        if self.requests.is_empty() {
            return;
        }
        std::mem::forget(self.buffer.take());
        let state = self.worker.state.lock();
        for &(_, request) in &self.requests {
            // SAFETY: the request is live and is not used again, and the worker is locked.
            unsafe {
                if self.receives {
                    self.worker.ucx.ucp_request_cancel(state.handle, request);
                }
                self.worker.ucx.ucp_request_free(request);
            }
        }
    }
}
