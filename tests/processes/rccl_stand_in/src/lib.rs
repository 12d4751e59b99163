//! Answers the RCCL calls that the plugin makes, on the simulator. Not shipped.
//!
//! It is as awkward as RCCL may be. A group's calls take effect only when their communicator is polled, work on a
//! stream waits for its peers without end, and an abort lets it finish with bytes that mean nothing.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `STAND_IN_HIP` | The simulator's library |
//! | `STAND_IN_FOLDER` | Where messages are files. Each call adds its name to `calls` there. |
//! | `STAND_IN_FAULT` | `launch`: it has no kernels for this GPU. `bytes`: they give wrong results. |
#![allow(non_snake_case, non_upper_case_globals, reason = "the names are RCCL's")]
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc, reason = "so are the contracts")]

#[allow(dead_code, non_camel_case_types, clippy::too_many_arguments)]
#[path = "../../../../crates/transport/src/rccl/bindings.rs"]
mod bindings;
mod rank;

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_void};
use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering};

use bindings::*;
use rank::{Call, Kind, Rank};

thread_local! {
    /// The calls of the open group.
    static GROUP: RefCell<Option<Vec<(&'static Rank, Call)>>> = const { RefCell::new(None) };
}

/// Exports functions, each of which must have the type that RCCL's header gives it.
macro_rules! export {
    ($(fn $name:ident($($parameter:ident: $ty:ty),*) -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($parameter: $ty),*) -> $result $body
        const _: fn(&mut Functions) = |table| table.$name = $name;
    )*};
}

export! {
    fn ncclGetVersion(version: *mut c_int) -> ncclResult_t {
        version.write(NCCL_VERSION_CODE as c_int);
        ncclSuccess
    }

    fn ncclGetErrorString(result: ncclResult_t) -> *const c_char {
        if result == ncclUnhandledCudaError { c"invalid device function" } else { c"invalid usage" }.as_ptr()
    }

    fn ncclGetLastError(_comm: ncclComm_t) -> *const c_char {
        c"".as_ptr()
    }

    fn ncclGetUniqueId(id: *mut ncclUniqueId) -> ncclResult_t {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("{:064}{:064}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        id.write(ncclUniqueId { internal: std::array::from_fn(|place| name.as_bytes()[place] as c_char) });
        ncclSuccess
    }

    fn ncclCommInitRankConfig(
        comm: *mut ncclComm_t, size: c_int, id: ncclUniqueId, rank: c_int, config: *mut ncclConfig_t
    ) -> ncclResult_t {
        let ncclConfig_t { size: bytes, magic, version, blocking, .. } = *config;
        let is_valid = bytes <= size_of::<ncclConfig_t>() && magic == 0xcafe_beef && version <= NCCL_VERSION_CODE;
        if !is_valid || blocking != 0 || !(0..size).contains(&rank) {
            return ncclInvalidArgument;
        }
        let name = String::from_iter(id.internal.map(|byte| byte as u8 as char));
        comm.write(Box::into_raw(Box::new(Rank::join(name, size as usize, rank as usize))).cast());
        ncclInProgress
    }

    fn ncclCommGetAsyncError(comm: ncclComm_t, state: *mut ncclResult_t) -> ncclResult_t {
        state.write((*comm.cast::<Rank>()).poll());
        ncclSuccess
    }

    fn ncclCommAbort(comm: ncclComm_t) -> ncclResult_t {
        note("ncclCommAbort");
        (*comm.cast::<Rank>()).abort();
        ncclSuccess
    }

    fn ncclGroupStart() -> ncclResult_t {
        GROUP.replace(Some(Vec::new())).map_or(ncclSuccess, |_| ncclInvalidUsage)
    }

    fn ncclGroupEnd() -> ncclResult_t {
        let Some(calls) = GROUP.take() else { return ncclInvalidUsage };
        if calls.iter().any(|(rank, _)| !rank.is_idle()) {
            return ncclInvalidUsage;
        }
        for (rank, call) in calls {
            rank.defer(call);
        }
        ncclInProgress
    }

    fn ncclSend(
        from: *const c_void, count: usize, ty: ncclDataType_t, peer: c_int, comm: ncclComm_t, stream: hipStream_t
    ) -> ncclResult_t {
        add(comm, Call::new(Kind::Send(peer as usize), from, std::ptr::null(), count, ty, stream), "ncclSend")
    }

    fn ncclRecv(
        to: *mut c_void, count: usize, ty: ncclDataType_t, peer: c_int, comm: ncclComm_t, stream: hipStream_t
    ) -> ncclResult_t {
        add(comm, Call::new(Kind::Receive(peer as usize), std::ptr::null(), to, count, ty, stream), "ncclRecv")
    }

    fn ncclAllGather(
        from: *const c_void, to: *mut c_void, count: usize, ty: ncclDataType_t, comm: ncclComm_t, stream: hipStream_t
    ) -> ncclResult_t {
        add(comm, Call::new(Kind::AllGather, from, to, count, ty, stream), "ncclAllGather")
    }

    fn ncclAllReduce(
        from: *const c_void, to: *mut c_void, count: usize, ty: ncclDataType_t, op: ncclRedOp_t, comm: ncclComm_t,
        stream: hipStream_t
    ) -> ncclResult_t {
        assert_eq!(op, ncclSum);
        add(comm, Call::new(Kind::AllReduce, from, to, count, ty, stream), "ncclAllReduce")
    }

    fn ncclReduceScatter(
        from: *const c_void, to: *mut c_void, count: usize, ty: ncclDataType_t, op: ncclRedOp_t, comm: ncclComm_t,
        stream: hipStream_t
    ) -> ncclResult_t {
        assert_eq!(op, ncclSum);
        add(comm, Call::new(Kind::ReduceScatter, from, to, count, ty, stream), "ncclReduceScatter")
    }
}

unsafe fn add(comm: ncclComm_t, call: Call, name: &str) -> ncclResult_t {
    note(name);
    let added = GROUP.with_borrow_mut(|group| group.as_mut().map(|calls| calls.push((&*comm.cast::<Rank>(), call))));
    added.map_or(ncclInvalidUsage, |()| ncclSuccess)
}

fn note(name: &str) {
    let mut file = std::fs::File::options().create(true).append(true).open(rank::folder().join("calls")).unwrap();
    file.write_all(format!("{name}\n").as_bytes()).unwrap();
}
