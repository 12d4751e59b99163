//! RCCL, whose kernels move device memory and wait for their peers. NCCL has the same ABI.

/// The output of `generate.sh`.
#[allow(dead_code, non_camel_case_types, non_snake_case, non_upper_case_globals, unsafe_op_in_unsafe_fn)]
#[allow(clippy::too_many_arguments)]
mod bindings;
mod library;

use std::ffi::{c_int, c_void};
use std::mem::offset_of;
use std::{ptr, thread};

use bindings::*;
use hip::{Address, Device, Stream};
pub use library::Rccl;
use parking_lot::Mutex;

use crate::{Error, Result};

/// What the members of a communicator find each other by.
pub type UniqueId = [u8; NCCL_UNIQUE_ID_BYTES as usize];

const CONFIG_MAGIC: u32 = 0xcafe_beef;
/// The release whose fields we fill in, which are those before `splitShare`.
const CONFIG_VERSION: u32 = 21700;
const UNSET: c_int = c_int::MIN;

/// The types that can be summed.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Element {
    I8 = ncclInt8,
    U8 = ncclUint8,
    I32 = ncclInt32,
    U32 = ncclUint32,
    I64 = ncclInt64,
    U64 = ncclUint64,
    BF16 = ncclBfloat16,
    F32 = ncclFloat32,
    F64 = ncclFloat64,
}

/// One rank's part in a collective. The caller keeps the memory alive while the stream uses it.
#[derive(Clone, Copy)]
pub enum Operation {
    Send {
        from: Address,
        bytes: u64,
        peer: usize,
    },
    Receive {
        to: Address,
        bytes: u64,
        peer: usize,
    },
    AllGather {
        from: Address,
        to: Address,
        bytes: u64,
    },
    AllReduce {
        from: Address,
        to: Address,
        count: u64,
        element: Element,
    },
    /// The count is that of the result.
    ReduceScatter {
        from: Address,
        to: Address,
        count: u64,
        element: Element,
    },
}

#[derive(Clone, Copy)]
struct Rank {
    ordinal: u32,
    handle: ncclComm_t,
}

// SAFETY: a communicator may be used from any thread, by one at a time, which the lock around the ranks ensures.
unsafe impl Send for Rank {}

/// This process's ranks of a communicator. Unless it is aborted it lasts as long as the process, since an orderly end
/// would wait for its peers.
pub struct Communicator {
    rccl: &'static Rccl,
    /// Empty once aborted.
    ranks: Mutex<Vec<Rank>>,
}

impl Communicator {
    /// Starts to join these devices, each with its rank, to `size` in all. It can be used once it [is ready](Self::is_ready).
    pub fn start(rccl: &'static Rccl, id: &UniqueId, size: usize, devices: &[(Device, usize)]) -> Result<Self> {
        let id = ncclUniqueId { internal: id.map(|byte| byte as _) };
        let mut ranks = Vec::from_iter(
            devices.iter().map(|(device, _)| Rank { ordinal: device.ordinal(), handle: ptr::null_mut() }),
        );
        let mut config = ncclConfig_t {
            size: offset_of!(ncclConfig_t, splitShare),
            magic: CONFIG_MAGIC,
            version: CONFIG_VERSION,
            blocking: 0,
            cgaClusterSize: UNSET,
            minCTAs: UNSET,
            maxCTAs: UNSET,
            // SAFETY: the other fields are integers and pointers.
            ..unsafe { std::mem::zeroed() }
        };
        let started = rccl.group(|| {
            for (place, &(device, rank)) in ranks.iter_mut().zip(devices) {
                let _scope = device.enter()?;
                // SAFETY: the handle's place and the configuration outlive the group.
                let status = unsafe {
                    rccl.functions.ncclCommInitRankConfig(
                        &mut place.handle,
                        size as c_int,
                        id,
                        rank as c_int,
                        &mut config,
                    )
                };
                rccl.check("ncclCommInitRankConfig", status)?;
            }
            Ok(())
        });
        ranks.retain(|rank| !rank.handle.is_null());
        let communicator = Self { rccl, ranks: Mutex::new(ranks) };
        if started.is_err() {
            Self::abort([&communicator]);
        }
        started.map(|()| communicator)
    }

    /// Whether the last call has taken effect. Fails if anything has gone wrong since, here or at a peer.
    pub fn is_ready(&self) -> Result<bool> {
        let ranks = self.ranks.lock();
        if ranks.is_empty() {
            return Err(aborted());
        }
        let mut is_ready = true;
        for rank in ranks.iter() {
            let mut state = ncclSuccess;
            // SAFETY: the handle is live, and the pointer is to a live integer.
            let status = unsafe { self.rccl.functions.ncclCommGetAsyncError(rank.handle, &mut state) };
            self.rccl.check("ncclCommGetAsyncError", status)?;
            self.rccl.check("a call of RCCL", state)?;
            is_ready &= state == ncclSuccess;
        }
        Ok(is_ready)
    }

    /// Enqueues operations as one, each for the rank of its stream's device. They are on the streams once the
    /// communicator [is ready](Self::is_ready) again.
    pub fn enqueue(&self, operations: &[(&Stream, Operation)]) -> Result<()> {
        let ranks = self.ranks.lock();
        self.rccl.group(|| {
            for &(stream, operation) in operations {
                let rank = ranks.iter().find(|rank| rank.ordinal == stream.device().ordinal()).ok_or_else(aborted)?;
                self.call(rank.handle, ptr::with_exposed_provenance_mut(stream.raw()), operation)?;
            }
            Ok(())
        })
    }

    fn call(&self, comm: ncclComm_t, stream: hipStream_t, operation: Operation) -> Result<()> {
        let rccl = &self.rccl.functions;
        let at = |address: Address| ptr::with_exposed_provenance_mut::<c_void>(address.raw());
        // SAFETY: both handles are live, and addresses come only from HIP's allocations.
        let (name, status) = unsafe {
            match operation {
                Operation::Send { from, bytes, peer } => {
                    ("ncclSend", rccl.ncclSend(at(from), bytes as usize, ncclUint8, peer as c_int, comm, stream))
                }
                Operation::Receive { to, bytes, peer } => {
                    ("ncclRecv", rccl.ncclRecv(at(to), bytes as usize, ncclUint8, peer as c_int, comm, stream))
                }
                Operation::AllGather { from, to, bytes } => {
                    ("ncclAllGather", rccl.ncclAllGather(at(from), at(to), bytes as usize, ncclUint8, comm, stream))
                }
                Operation::AllReduce { from, to, count, element } => (
                    "ncclAllReduce",
                    rccl.ncclAllReduce(at(from), at(to), count as usize, element as u32, ncclSum, comm, stream),
                ),
                Operation::ReduceScatter { from, to, count, element } => (
                    "ncclReduceScatter",
                    rccl.ncclReduceScatter(at(from), at(to), count as usize, element as u32, ncclSum, comm, stream),
                ),
            }
        };
        self.rccl.check(name, status)
    }

    /// Makes their kernels give up, with results that mean nothing. All are aborted at once: an abort waits for its own
    /// kernels, which may stand behind another's on a stream.
    pub fn abort<'a>(communicators: impl IntoIterator<Item = &'a Self>) {
        let take = |each: &Self| Vec::from_iter(each.ranks.lock().drain(..).map(|rank| (each.rccl, rank)));
        let ranks = Vec::from_iter(communicators.into_iter().flat_map(take));
        thread::scope(|scope| {
            for (rccl, rank) in ranks {
                let abort = move || rccl.abort(rank);
                if thread::Builder::new().name("rocm-abort".into()).spawn_scoped(scope, abort).is_err() {
                    abort();
                }
            }
        });
    }
}

fn aborted() -> Error {
    Error::Unavailable("RCCL's communicator has been aborted".into())
}
