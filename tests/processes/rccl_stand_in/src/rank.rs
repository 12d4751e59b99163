//! One rank of a communicator. A group's work on a stream is copies to pinned memory, a host function that writes and
//! reads the messages, and copies back.

use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use std::{fs, ptr, slice, thread};

use half::bf16;

use crate::bindings::*;

const MEMCPY_DEFAULT: usize = 4;
const GARBAGE: u8 = 0x41;

static HIP: LazyLock<libloading::Library> = LazyLock::new(|| {
    // SAFETY: it is the simulator, which the plugin has loaded already.
    unsafe { libloading::Library::new(std::env::var_os("STAND_IN_HIP").unwrap()) }.unwrap()
});

/// Calls a function of HIP, all of whose arguments are passed as integers are.
unsafe fn hip(name: &str, [a, b, c, d, e]: [usize; 5]) {
    let function = HIP.get::<unsafe extern "C" fn(usize, usize, usize, usize, usize) -> u32>(name.as_bytes()).unwrap();
    assert_eq!(function(a, b, c, d, e), 0, "{name} failed");
}

pub fn folder() -> PathBuf {
    std::env::var_os("STAND_IN_FOLDER").unwrap().into()
}

fn has_fault(name: &str) -> bool {
    std::env::var("STAND_IN_FAULT").is_ok_and(|fault| fault == name)
}

#[derive(Clone, Copy)]
pub enum Kind {
    Send(usize),
    Receive(usize),
    AllGather,
    AllReduce,
    ReduceScatter,
}

pub struct Call {
    kind: Kind,
    from: usize,
    to: usize,
    /// The bytes of one message.
    bytes: usize,
    ty: ncclDataType_t,
    stream: usize,
}

impl Call {
    pub fn new(
        kind: Kind,
        from: *const c_void,
        to: *const c_void,
        count: usize,
        ty: ncclDataType_t,
        stream: hipStream_t,
    ) -> Self {
        let width = match ty {
            ncclInt8 | ncclUint8 => 1,
            ncclBfloat16 => 2,
            ncclInt32 | ncclUint32 | ncclFloat32 => 4,
            _ => 8,
        };
        Self { kind, from: from as usize, to: to as usize, bytes: count * width, ty, stream: stream as usize }
    }
}

/// A call's part in the host function.
struct Work {
    call: Call,
    input: &'static [u8],
    output: &'static mut [u8],
    /// The files of its messages, by rank.
    sends: Vec<PathBuf>,
    receives: Vec<PathBuf>,
}

pub struct Rank {
    name: String,
    size: usize,
    rank: usize,
    is_aborted: AtomicBool,
    state: Mutex<State>,
}

struct State {
    has_joined: bool,
    deferred: Vec<Call>,
    /// How many messages have gone to each rank, and how many have come from it.
    counts: Vec<[u64; 2]>,
}

impl Rank {
    pub fn join(name: String, size: usize, rank: usize) -> Self {
        fs::write(folder().join(format!("{name}-{rank}")), "").unwrap();
        let state = State { has_joined: false, deferred: Vec::new(), counts: vec![[0; 2]; size] };
        Self { name, size, rank, is_aborted: AtomicBool::new(false), state: Mutex::new(state) }
    }

    pub fn is_idle(&self) -> bool {
        let state = self.state.lock().unwrap();
        state.has_joined && state.deferred.is_empty()
    }

    pub fn defer(&self, call: Call) {
        self.state.lock().unwrap().deferred.push(call);
    }

    pub fn abort(&self) {
        self.is_aborted.store(true, Ordering::Relaxed);
    }

    pub unsafe fn poll(&'static self) -> ncclResult_t {
        assert!(!self.is_aborted.load(Ordering::Relaxed), "a communicator is used after its abort");
        let state = &mut *self.state.lock().unwrap();
        if !state.has_joined {
            state.has_joined = (0..self.size).all(|rank| folder().join(format!("{}-{rank}", self.name)).exists());
            return ncclInProgress;
        }
        if state.deferred.is_empty() {
            return ncclSuccess;
        }
        if has_fault("launch") {
            return ncclUnhandledCudaError;
        }
        let work = Vec::from_iter(std::mem::take(&mut state.deferred).into_iter().map(|call| self.stage(call, state)));
        let stream = work[0].call.stream;
        let results = Vec::from_iter(work.iter().map(|it| (it.call.to, it.output.as_ptr() as usize, it.output.len())));
        let argument = Box::into_raw(Box::new((self, work)));
        hip("hipLaunchHostFunc", [stream, exchange as *const () as usize, argument as usize, 0, 0]);
        for (to, from, bytes) in results.into_iter().filter(|result| result.2 > 0) {
            hip("hipMemcpyAsync", [to, from, bytes, MEMCPY_DEFAULT, stream]);
        }
        ncclInProgress
    }

    unsafe fn stage(&self, call: Call, state: &mut State) -> Work {
        let all = 0..self.size;
        let (receivers, senders, inputs, outputs) = match call.kind {
            Kind::Send(peer) => (peer..peer + 1, 0..0, 1, 0),
            Kind::Receive(peer) => (0..0, peer..peer + 1, 0, 1),
            Kind::AllGather => (all.clone(), all, 1, self.size),
            Kind::AllReduce => (all.clone(), all, 1, 1),
            Kind::ReduceScatter => (all.clone(), all, self.size, 1),
        };
        let mut pinned = ptr::null_mut::<u8>();
        hip("hipHostMalloc", [&raw mut pinned as usize, (inputs + outputs) * call.bytes, 0, 0, 0]);
        let (input, output) =
            slice::from_raw_parts_mut(pinned, (inputs + outputs) * call.bytes).split_at_mut(inputs * call.bytes);
        if !input.is_empty() {
            hip("hipMemcpyAsync", [pinned as usize, call.from, input.len(), MEMCPY_DEFAULT, call.stream]);
        }
        let mut file = |peer: usize, direction: usize| {
            state.counts[peer][direction] += 1;
            let ends = [[self.rank, peer], [peer, self.rank]][direction];
            folder().join(format!("{}-{}-{}-{}", self.name, ends[0], ends[1], state.counts[peer][direction]))
        };
        let sends = receivers.map(|peer| file(peer, 0)).collect();
        let receives = senders.map(|peer| file(peer, 1)).collect();
        Work { call, input, output, sends, receives }
    }

    fn receive(&self, file: &PathBuf) -> Option<Vec<u8>> {
        while !self.is_aborted.load(Ordering::Relaxed) {
            if let Ok(bytes) = fs::read(file) {
                fs::remove_file(file).unwrap();
                return Some(bytes);
            }
            thread::sleep(Duration::from_millis(1));
        }
        None
    }
}

unsafe extern "C" fn exchange(argument: *mut (&Rank, Vec<Work>)) {
    let (rank, work) = *Box::from_raw(argument);
    for Work { call, input, sends, .. } in &work {
        for (file, bytes) in sends.iter().zip(input.chunks(call.bytes).cycle()) {
            fs::write(file.with_extension("part"), bytes).unwrap();
            fs::rename(file.with_extension("part"), file).unwrap();
        }
    }
    for Work { call, output, receives, .. } in work {
        let messages = receives.iter().map(|file| rank.receive(file)).collect::<Option<Vec<_>>>();
        match (messages.filter(|_| !has_fault("bytes")), call.kind) {
            (None, _) => output.fill(GARBAGE),
            (Some(messages), Kind::AllReduce | Kind::ReduceScatter) => {
                output.copy_from_slice(&messages.into_iter().reduce(|a, b| add(call.ty, &a, &b)).unwrap());
            }
            (Some(messages), _) => output.copy_from_slice(&messages.concat()),
        }
    }
}

fn add(ty: ncclDataType_t, a: &[u8], b: &[u8]) -> Vec<u8> {
    macro_rules! sum {
        ($ty:ty, $add:expr) => {{
            let terms = a.as_chunks().0.iter().zip(b.as_chunks().0);
            terms.flat_map(|(&a, &b)| $add(<$ty>::from_le_bytes(a), <$ty>::from_le_bytes(b)).to_le_bytes()).collect()
        }};
    }
    match ty {
        ncclInt8 | ncclUint8 => sum!(u8, u8::wrapping_add),
        ncclInt32 | ncclUint32 => sum!(u32, u32::wrapping_add),
        ncclInt64 | ncclUint64 => sum!(u64, u64::wrapping_add),
        ncclBfloat16 => sum!(bf16, std::ops::Add::add),
        ncclFloat32 => sum!(f32, std::ops::Add::add),
        ncclFloat64 => sum!(f64, std::ops::Add::add),
        _ => panic!("RCCL is asked to sum the type {ty}"),
    }
}
