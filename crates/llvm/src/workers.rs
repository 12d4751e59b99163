//! The threads that LLVM runs on.
//!
//! LLVM ends the process if its fatal-error handler returns, and cannot be unwound. So it runs only on threads of its
//! own: the handler sends the message to the caller and puts its thread to sleep for good. The threads also have the
//! deep stacks that LLVM needs, and none outlives a build, which keeps a later `fork` safe.

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use crate::Error;

const STACK_BYTES: usize = 64 << 20;

type Report = Result<(usize, Vec<u8>), Error>;

thread_local! {
    static CALLER: RefCell<Option<mpsc::Sender<Report>>> = const { RefCell::new(None) };
}

/// Applies `work` to every job, on as many threads as there are cores, and keeps the order.
pub(crate) fn map<Job: Send + Sync + 'static>(
    jobs: Vec<Job>,
    work: impl Fn(&Job) -> Result<Vec<u8>, Error> + Send + Sync + 'static,
) -> Result<Vec<Vec<u8>>, Error> {
    let count = jobs.len();
    let shared = Arc::new((jobs, work, AtomicUsize::new(0)));
    let (sender, receiver) = mpsc::channel::<Report>();
    let mut threads = Vec::new();
    for _ in 0..thread::available_parallelism().map_or(1, usize::from).min(count) {
        let shared = Arc::clone(&shared);
        let sender = sender.clone();
        let spawned = thread::Builder::new().name("pjrt-rocm-llvm".into()).stack_size(STACK_BYTES).spawn(move || {
            CALLER.set(Some(sender.clone()));
            let (jobs, work, next) = &*shared;
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(job) = jobs.get(index) else { break };
                if sender.send(work(job).map(|bytes| (index, bytes))).is_err() {
                    break;
                }
            }
        });
        threads.extend(spawned);
    }
    drop(sender);
    let mut results = vec![Vec::new(); count];
    for _ in 0..count {
        let (index, bytes) =
            receiver.recv().map_err(|_| Error::CodeGeneration("its threads could not run".into()))??;
        results[index] = bytes;
    }
    for thread in threads {
        // Every job has reported, so a thread has nothing left to say.
        let _ = thread.join();
    }
    Ok(results)
}

pub(crate) extern "C" fn on_fatal_error(message: *const c_char) {
    // SAFETY: LLVM passes a string that ends in NUL.
    let message = unsafe { CStr::from_ptr(message) }.to_string_lossy().into_owned();
    if let Some(caller) = CALLER.take() {
        // The caller may have left already, with another job's error.
        let _ = caller.send(Err(Error::CodeGeneration(message)));
        loop {
            thread::park();
        }
    }
}
